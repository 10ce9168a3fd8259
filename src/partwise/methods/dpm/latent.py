"""The latent values of the positives: each object's component, side, window and parts."""

from collections.abc import Sequence

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import clip
from partwise.core.dataset import Sample
from partwise.core.overlaps import overlapping
from partwise.features.dense import FeatureSpace
from partwise.imaging.octaves import Octaves
from partwise.methods.dpm.stars import Star
from partwise.scanners.templates.examples import Harvest
from partwise.stages.outline.mean_masks import Choice
from partwise.training.augment import cut_off

_LATENT_IOU = 0.7
_LEAST_IOU = 0.45
_BORROWING_MARGIN = 1.0  # behind the best component's score


def choose_windows(
    harvest: Harvest, components: list[int], name: str, borrow: bool
) -> tuple[dict[int, list[Choice]], list[float]]:
    """Each object's best window with enough overlap, for the component that scores it highest.

    With ``borrow``, components that come close get the object too. Also returns the best score
    of each object that any window found.
    """
    hits, sample, found = harvest.hits, harvest.sample, []
    chosen: dict[int, list[Choice]] = {component: [] for component in components}
    rows = {component: harvest.rows_of(component) for component in components}
    every = np.concatenate(list(rows.values()))
    numbers = np.flatnonzero((sample.labels == name) & ~sample.ignore)
    boxes = clip(hits.column("windows")[every], harvest.pyramid.size)
    for number, near, overlaps in overlapping(sample.boxes[numbers], boxes, _LEAST_IOU).by_left():
        # An object of an odd shape makes do with about the best overlap that there is.
        needed = min(_LATENT_IOU, 0.9 * overlaps.max())
        if needed < _LEAST_IOU:
            continue
        found.append(hits.scores[every[near]].max())
        fitting = every[near[overlaps >= needed]]
        best = hits.scores[fitting].max()
        for component in components:
            first = fitting[harvest.component_of(fitting) == component][:1]
            if len(first) and hits.scores[first[0]] >= best - borrow * _BORROWING_MARGIN:
                hit, flipped = hits[first[0]], harvest.is_flipped(first[0])
                parts = (
                    np.empty((0, 4))
                    if hit.parts is None
                    else hit.parts[np.isfinite(hit.parts[:, 0])]
                )
                chosen[component].append(
                    Choice(
                        harvest.picture,
                        int(numbers[number]),
                        hit.column("windows"),
                        flipped,
                        hit.boxes,
                        parts,
                    )
                )
    return chosen, found


def labelled_windows(samples: Sequence[Sample], pictures: list[int], name: str) -> list[Choice]:
    """The labelled boxes themselves, for a component whose windows have found no object."""
    return [
        Choice(picture, number, box, False, box, np.empty((0, 4)))
        for picture in pictures
        for number, box in enumerate(samples[picture].boxes)
        if samples[picture].labels[number] == name and not samples[picture].ignore[number]
    ]


def cut_positives(
    picture: Octaves,
    star: Star,
    spaces: tuple[FeatureSpace, FeatureSpace],
    matrices: Doubles,
    cuts: Doubles,
) -> Floats:
    """The vectors of windows that lie anywhere, with the parts at their best.

    Each matrix maps the root's cells to the picture's pixels.
    """
    (rows, columns), reach, count = star.root.shape, star.reach, len(matrices)
    roots = spaces[0].cut_windows(picture, matrices, rows, columns)
    from_half_cells = np.array([[0.5, 0, -reach / 2], [0, 0.5, -reach / 2], [0, 0, 1]])
    height, width = 2 * (rows + reach), 2 * (columns + reach)
    fine = spaces[1].cut_windows(picture, matrices @ from_half_cells, height, width)
    cut_off(roots, cuts, star.root.box, spaces[0].padding)
    cut_off(fine, cuts, 2 * star.root.box + reach, spaces[1].padding)
    down = np.outer(np.arange(count), [0, 1])
    depth = roots.shape[-1]
    grids = roots.reshape(-1, columns, depth), fine.reshape(-1, width, depth)
    return star.place(grids[0], down * rows, grids[1], down * height + reach)[0]
