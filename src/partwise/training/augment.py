"""Changes to training windows that several detectors make."""

import re

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats
from partwise.core.boxes import sizes
from partwise.features.dense import FeatureSpace


def draw_cuts(chosen: Bools, depth: float, rng: np.random.Generator) -> Doubles:
    """For each chosen window, a share of up to ``depth`` of its left, top, right or bottom."""
    return (
        np.eye(4)[rng.integers(4, size=len(chosen))]
        * (chosen * rng.uniform(0, depth, len(chosen)))[:, None]
    )


def cut_off(windows: Floats, cuts: Doubles, box: Doubles, filler: Floats) -> None:
    """Replace the cut part of each object, and all beyond it, by one cell or by other windows."""
    kept = np.round(box + cuts * np.tile(sizes(box), 2) * [1, 1, -1, -1]).astype(int).clip(0)
    for index, side in np.argwhere(cuts).tolist():
        beyond = slice(kept[index, side]) if side < 2 else slice(kept[index, side], None)
        part = (index, beyond, ...) if side % 2 else (index, slice(None), beyond)
        windows[part] = np.broadcast_to(filler, windows.shape)[part]


def face_one_way(windows: Floats, space: FeatureSpace) -> Bools:
    """Choose the windows to flip so that all look alike.

    With ``d`` a window minus its mirror image, this maximises ``|sum_i s_i d_i|`` over signs
    ``s``, starting from the leading eigenvector.
    """
    # Context and padding say where the object stood, not which way it faced.
    inner = windows[:, 1:-1, 1:-1] if min(windows.shape[1:3]) > 3 else windows
    rows = (inner - space.mirrored(inner))[..., : space.channels].reshape(len(inner), -1)
    guides = rows[:: len(rows) // 500 + 1]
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
