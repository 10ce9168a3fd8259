"""Choosing the components and their windows from the labelled boxes."""

import math

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import around, log_aspects
from partwise.features.dense import FeatureSpace
from partwise.search.filter_bank import Template
from partwise.training.augment import area_preserving_stretch
from partwise.training.sizes import area_in_cells, choose_aspects, least_side

_MAX_SIDE = 40  # of an object, in cells
_OVERHANG = 0.35  # of the object, beyond the picture's border


def plan_templates(
    label: int,
    extents: Doubles,
    space: FeatureSpace,
    margin: int,
    components: int | None,
    window: tuple[int, int] | None,
    zoom: float = 1.0,
) -> list[Template]:
    """One class's templates with zero weights, given the widths and heights of its boxes.

    ``margin`` cells of context surround the object. ``window``, in pixels, fixes their sum.
    """
    aspects = choose_aspects(extents, 1 if window else components)
    nearest = np.abs(log_aspects(extents)[:, None] - aspects).argmin(axis=1)
    templates = []
    for index, aspect in enumerate(aspects):
        if window:
            cells = np.array(window) // space.cell - space.trim
            extent = np.maximum(cells + space.trim - 2 * margin, 1).astype(float)
        else:
            extent = area_preserving_stretch(aspect) * zoom * math.sqrt(area_in_cells(extents))
            extent *= min(max(2 / extent.min(), 1), _MAX_SIDE / extent.max())
            cells = np.maximum(np.round(extent + 2 * margin).astype(int) - space.trim, 2)
        overhang = np.minimum(np.round(margin + _OVERHANG * extent), cells - 1)
        over_x, over_y = overhang.astype(int).tolist()
        learned = math.sqrt(extent.prod()) * space.cell
        least = min(least_side(extents, learned), least_side(extents[nearest == index], learned))
        min_height = least * math.sqrt(extent[1] / extent[0])
        weights = np.zeros((cells[1], cells[0], space.depth), np.float32)
        box = around(cells / 2, extent)
        templates.append(Template(label, weights, 0.0, box, (over_y, over_x), min_height))
    return templates
