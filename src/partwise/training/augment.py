"""Jitter, occlusion and mirroring of training examples."""

import re

import numpy as np
from numpy.typing import ArrayLike

from partwise.core.arrays import Bools, Doubles, Floats
from partwise.core.boxes import apply_offsets, centres, rotation, sizes
from partwise.features.dense import FeatureSpace

_GUIDES = 500  # examples that settle which way all are to face


def jittered_boxes(boxes: Doubles, deviations: ArrayLike, rng: np.random.Generator) -> Doubles:
    """Shift and resize each box by normal draws.

    ``deviations`` are of x and y, in the box's sides, and of log width and log height. They may
    be one number, four, a column with one for each box, or four for each box.
    """
    return apply_offsets(boxes, rng.normal(0, 1, boxes.shape) * np.asarray(deviations))


def area_preserving_stretch(log_aspects: ArrayLike) -> Doubles:
    """Factors for width and height, in a last axis, that change the log aspect by so much."""
    return np.exp(np.multiply.outer(log_aspects, [0.5, -0.5]))


def window_matrices(
    boxes: Doubles,
    window_box: Doubles,
    *,
    steps: Doubles | None = None,
    shifts: ArrayLike = 0,
    turns: ArrayLike = 0,
    mirrored: ArrayLike = False,
) -> Doubles:
    """Affine matrices (n, 2, 3) from a window's cells or pixels to the picture's pixels.

    By default each lays ``window_box``, the object's place in the window, exactly on its box.
    ``steps`` (n, 2) are the pixels for one unit of the window, across and down: they zoom and
    stretch. ``shifts`` (n, 2) move the object in the window, ``turns`` (n,) are in degrees, and
    windows that are ``mirrored`` (n,) are flipped left to right.
    """
    steps = sizes(boxes) / sizes(window_box) if steps is None else steps.copy()
    steps[:, 0] *= np.where(mirrored, -1, 1)
    linear = rotation(turns) * steps[:, None, :]
    middles = np.broadcast_to(centres(window_box) + np.asarray(shifts), steps.shape)
    origins = centres(boxes) - np.einsum("nij,nj->ni", linear, middles)
    return np.concatenate([linear, origins[..., None]], axis=2)


def draw_cuts(chosen: Bools, depth: float, rng: np.random.Generator) -> Doubles:
    """For each chosen window, a share of up to ``depth`` of its left, top, right or bottom."""
    sides = np.eye(4)[rng.integers(4, size=len(chosen))]
    depths = chosen * rng.uniform(0, depth, len(chosen))
    return sides * depths[:, None]


def cut_off(windows: Floats, cuts: Doubles, box: Doubles, filler: Floats) -> None:
    """Replace the cut part of each object, and all beyond it, by one cell or by other windows."""
    kept = np.round(box + cuts * np.tile(sizes(box), 2) * [1, 1, -1, -1]).astype(int).clip(0)
    for index, side in np.argwhere(cuts).tolist():
        beyond = slice(kept[index, side]) if side < 2 else slice(kept[index, side], None)
        part = (index, beyond, ...) if side % 2 else (index, slice(None), beyond)
        windows[part] = np.broadcast_to(filler, windows.shape)[part]


def face_one_way(windows: Floats, space: FeatureSpace) -> Bools:
    """Choose the windows to flip so that all look alike."""
    # Context and padding say where the object stood, not which way it faced.
    inner = windows[:, 1:-1, 1:-1] if min(windows.shape[1:3]) > 3 else windows
    return choose_flips((inner - space.mirrored(inner))[..., : space.channels])


def choose_flips(differences: Floats) -> Bools:
    """Choose the examples to flip, given each one minus its mirror image, ``d_i``.

    This maximises ``|sum_i s_i d_i|`` over signs ``s``, starting from the leading eigenvector.
    """
    rows = differences.reshape(len(differences), -1)
    guides = rows[:: len(rows) // _GUIDES + 1]
    gram = guides @ guides.T
    np.fill_diagonal(gram, 0)  # or every object would vote for the way it already faces
    signs = np.where(np.linalg.eigh(gram)[1][:, -1] < 0, -1, 1).astype(np.float32)
    for _ in range(len(guides)):
        support = signs * (gram @ signs)
        if support.min() >= 0:
            break
        signs[support.argmin()] *= -1
    return rows @ (signs * signs[0] @ guides) < 0


def mirrored_name(name: str) -> str:
    """Left becomes right. Any other name has no known mirror image, and gives ""."""
    swaps = {"left": "right", "right": "left"}
    swaps |= {
        change(key): change(value)
        for key, value in swaps.items()
        for change in (str.title, str.upper)
    }
    words = r"(?<![A-Za-z])(left|right|LEFT|RIGHT)|Left|Right"
    swapped = re.sub(words, lambda found: swaps[found[0]], name)
    return swapped if swapped != name else ""
