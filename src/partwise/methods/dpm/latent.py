"""The latent values of the positives: each object's component, side, window and parts."""

from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.overlaps import overlapping
from partwise.features.dense import FeatureSpace
from partwise.imaging.octaves import Octaves
from partwise.methods.dpm.stars import Star
from partwise.scanners.templates.scanned import ScannedPicture
from partwise.stages.outline.mask_learning import ObjectWindow
from partwise.training.augment import cut_off

LATENT_FLOOR = -1.3  # the lowest score of a window that may stand for an object
_LATENT_IOU = 0.7  # from which a window may stand for an object
_BEST_IOU_SHARE = 0.9  # an object of an odd shape makes do with about the best overlap there is
_LEAST_IOU = 0.45  # even for such an object
_BORROWING_MARGIN = 1.0  # behind the best component's score


class ChosenWindows(NamedTuple):
    windows: list[tuple[int, ObjectWindow]]  # each with its component
    object_scores: list[float]  # the best of each object that any window found


def choose_windows(scanned: ScannedPicture, name: str, borrow: bool) -> ChosenWindows:
    """Each object's best window with enough overlap, with the component that scores it highest.

    With ``borrow``, components that come close get the object too.
    """
    sample = scanned.sample
    scores = scanned.hits.scores
    components = scanned.components
    rows = np.flatnonzero(np.array(scanned.names)[components] == name)
    numbers = np.flatnonzero((sample.labels == name) & ~sample.ignore)
    pairs = overlapping(sample.boxes[numbers], scanned.boxes[rows], _LEAST_IOU)
    chosen = []
    object_scores = []
    for index, near, overlaps in pairs.by_left():
        needed = min(_LATENT_IOU, _BEST_IOU_SHARE * overlaps.max())
        if needed < _LEAST_IOU:
            continue
        object_scores.append(scores[rows[near]].max())
        fitting = rows[near[overlaps >= needed]]
        _, firsts = np.unique(components[fitting], return_index=True)  # hits come best first
        for row in fitting[firsts]:
            if scores[row] >= scores[fitting].max() - borrow * _BORROWING_MARGIN:
                chosen.append((components[row], _object_window(scanned, row, numbers[index])))
    return ChosenWindows(chosen, object_scores)


def _object_window(scanned: ScannedPicture, row: int, number: int) -> ObjectWindow:
    hit = scanned.hits[row]
    parts = np.empty((0, 4)) if hit.parts is None else hit.parts[np.isfinite(hit.parts[:, 0])]
    flipped = scanned.is_flipped(row)
    return ObjectWindow(scanned.picture, number, hit.column("windows"), flipped, hit.boxes, parts)


def place_in_windows(
    picture: Octaves,
    star: Star,
    spaces: tuple[FeatureSpace, FeatureSpace],
    matrices: Doubles,
    cuts: Doubles,
) -> tuple[Floats, Ints]:
    """The vectors and moves of windows that lie anywhere, with the parts at their best.

    Each matrix maps the root's cells to the picture's pixels.
    """
    root_space, fine_space = spaces
    rows, columns = star.root.shape
    roots = root_space.cut_windows(picture, matrices, rows, columns)
    cut_off(roots, cuts, star.root.box, root_space.padding)
    # The windows lie one below another, as in one tall grid.
    down = np.outer(np.arange(len(matrices)), [0, 1])
    finer = []
    zoom, margin = 1, 0
    for layer in star.layers:
        zoom, margin = 2 * zoom, 2 * margin + layer.reach
        from_fine_cells = np.array([[1, 0, -margin], [0, 1, -margin], [0, 0, zoom]]) / zoom
        height, width = zoom * rows + 2 * margin, zoom * columns + 2 * margin
        fine = fine_space.cut_windows(picture, matrices @ from_fine_cells, height, width)
        cut_off(fine, cuts, zoom * star.root.box + margin, fine_space.padding)
        finer.append((fine.reshape(-1, width, fine_space.depth), down * height + margin))
    return star.place(roots.reshape(-1, columns, root_space.depth), down * rows, finer)
