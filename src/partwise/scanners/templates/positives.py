"""Positive windows: jittered copies of each object, turned to face one way."""

from dataclasses import dataclass

import numpy as np

from partwise.core.arrays import Doubles, Ints
from partwise.core.boxes import centres, log_aspects, rotation, sizes
from partwise.scanners.templates.recipe import Recipe
from partwise.search.filter_bank import Template
from partwise.training.augment import draw_cuts

_MAX_COPIES = 24
_BORROW = 0.45  # in log aspect
_SHIFT, _ZOOM, _TURN = 0.5, 0.04, 4.0  # cells, log scale and degrees: the scan's own coarseness
_CUT_SHARE, _CUT_DEPTH = 0.2, 0.3


@dataclass(frozen=True)
class Placements:
    """Where one component's positive windows lie, as parallel arrays."""

    objects: Ints  # the first copy of each is the plain one
    matrices: Doubles  # from a window's cells to the picture's pixels
    cuts: Doubles  # shares of the left, top, right and bottom that are to look like padding


def place_positives(
    boxes: Doubles,
    templates: list[Template],
    component: int,
    budget: int,
    recipe: Recipe,
    rng: np.random.Generator,
) -> Placements:
    """Jitter a component's own objects, and borrow those of nearby shapes by stretching them."""
    template, extents = templates[component], sizes(boxes)
    gaps = log_aspects(extents)[:, None] - [log_aspects(sizes(other.box)) for other in templates]
    chosen = np.flatnonzero(
        (np.abs(gaps).argmin(axis=1) == component) | (np.abs(gaps[:, component]) < _BORROW)
    )
    chosen = np.sort(rng.permutation(chosen)[: 4 * budget])
    copies = min(max(round(budget / len(chosen)), 1), _MAX_COPIES) if recipe.jitter else 1
    # Features that cannot be mirrored get mirrored pictures.
    flips = 2 if recipe.mirror and not (recipe.sides or recipe.symmetric) else 1
    copies = max(copies, flips)
    objects = np.repeat(chosen, copies)
    copy = np.arange(len(objects)) % copies
    jittered = (copy >= flips) & recipe.jitter
    stretching, zoom, turn, *shift = rng.uniform(-1, 1, (5, len(objects))) * jittered
    # Part of the difference in shape is stretched away; the filter must put up with the rest.
    gap = gaps[objects, component]
    stretch = np.exp((gap - np.clip(gap * (1 - stretching) / 2, -0.2, 0.2))[:, None] * [0.5, -0.5])
    stretch[copy % flips == 1, 0] *= -1
    pixels_a_cell = np.sqrt(extents[objects].prod(axis=1) / sizes(template.box).prod()) * np.exp(
        _ZOOM * zoom
    )
    linear = rotation(_TURN * turn) * (pixels_a_cell[:, None] * stretch)[:, None, :]
    middle = centres(template.box) + _SHIFT * np.transpose(shift)
    origin = centres(boxes[objects]) - np.einsum("nij,nj->ni", linear, middle)
    cuts = draw_cuts(jittered & (rng.random(len(objects)) < _CUT_SHARE), _CUT_DEPTH, rng)
    return Placements(objects, np.concatenate([linear, origin[..., None]], axis=2), cuts)
