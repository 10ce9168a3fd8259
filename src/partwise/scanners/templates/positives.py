"""Positive windows: jittered copies of each object."""

from dataclasses import dataclass

import numpy as np

from partwise.core.arrays import Doubles, Ints
from partwise.core.boxes import areas, log_aspects, sizes
from partwise.scanners.templates.recipe import TemplateRecipe
from partwise.search.filter_bank import Template
from partwise.training.augment import area_preserving_stretch, draw_cuts, window_matrices

_MAX_COPIES = 24  # of one object
_BORROWED_GAP = 0.45  # in log aspect: a component also learns from objects this near its shape
_MAX_TOLERATED_GAP = 0.2  # in log aspect: what is left of a gap after stretching
# The jitter matches the scan's own coarseness.
_SHIFT = 0.5  # cells
_ZOOM = 0.04  # log scale
_TURN = 4.0  # degrees
_CUT_SHARE = 0.2  # of the copies, which look as if the picture's border cut them
_CUT_DEPTH = 0.3  # the largest share of an object that is cut off


@dataclass(frozen=True)
class Placements:
    """Where one component's positive windows lie, as parallel arrays."""

    objects: Ints  # the first copy of each is the plain one
    pictures: Ints
    matrices: Doubles  # from a window's cells to the picture's pixels
    cuts: Doubles  # shares of the left, top, right and bottom that are to look like padding

    @property
    def object_count(self) -> int:
        return len(np.unique(self.objects))

    def in_picture(self, picture: int) -> tuple[Doubles, Doubles]:
        here = self.pictures == picture
        return self.matrices[here], self.cuts[here]


def place_positives(
    boxes: Doubles,
    pictures: Ints,
    templates: list[Template],
    component: int,
    budget: int,
    recipe: TemplateRecipe,
    rng: np.random.Generator,
) -> Placements:
    """Jitter a component's objects, and borrow those of nearby shapes by stretching them."""
    window_box = templates[component].box
    shapes = [log_aspects(sizes(template.box)) for template in templates]
    gaps = log_aspects(sizes(boxes))[:, None] - shapes
    nearest = np.abs(gaps).argmin(axis=1) == component
    chosen = np.flatnonzero(nearest | (np.abs(gaps[:, component]) < _BORROWED_GAP))
    chosen = np.sort(rng.permutation(chosen)[: 4 * budget])

    # Features that cannot be mirrored get mirrored pictures.
    flips = 2 if recipe.mirror and not (recipe.sides or recipe.symmetric) else 1
    copies = max(min(round(budget / len(chosen)), _MAX_COPIES) * recipe.jitter, flips)
    objects = np.repeat(chosen, copies)
    copy = np.arange(len(objects)) % copies
    jittered = (copy >= flips) & recipe.jitter
    stretching, zoom, turn, *shift = rng.uniform(-1, 1, (5, len(objects))) * jittered

    # Stretch most of the gap away, and leave the filter a little of it to learn from.
    gap = gaps[objects, component]
    tolerated = np.clip(gap * (1 - stretching) / 2, -_MAX_TOLERATED_GAP, _MAX_TOLERATED_GAP)
    pixels_a_cell = np.sqrt(areas(boxes[objects]) / areas(window_box)) * np.exp(_ZOOM * zoom)
    matrices = window_matrices(
        boxes[objects],
        window_box,
        steps=pixels_a_cell[:, None] * area_preserving_stretch(gap - tolerated),
        shifts=_SHIFT * np.transpose(shift),
        turns=_TURN * turn,
        mirrored=copy % flips == 1,
    )
    cuts = draw_cuts(jittered & (rng.random(len(objects)) < _CUT_SHARE), _CUT_DEPTH, rng)
    return Placements(objects, pictures[objects], matrices, cuts)
