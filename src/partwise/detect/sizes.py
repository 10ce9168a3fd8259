"""Cell sizes and search ranges that follow the labelled boxes, given as widths and heights."""

import math

import numpy as np

from partwise.core.arrays import Doubles

_MIN_AREA, _MAX_AREA = 36, 80  # of an object, in cells
_PIXELS_A_CELL = 4  # of a small object, before any enlarging


def _small_side(extents: Doubles) -> float:
    """The side of a square as large as one of the smaller objects."""
    return float(np.percentile(np.sqrt(extents.prod(axis=1)), 10))


def area_in_cells(extents: Doubles) -> float:
    return min(max((_small_side(extents) / _PIXELS_A_CELL) ** 2, _MIN_AREA), _MAX_AREA)


def choose_cell_size(extents_by_class: list[Doubles], area: float | None = None) -> int:
    """The largest cell of 8, 6 and 4 pixels at which small objects need little enlarging."""
    natural = min(
        _small_side(own) / math.sqrt(area or area_in_cells(own)) for own in extents_by_class
    )
    return 8 if natural >= 7.5 else 6 if natural >= 5.5 else 4


def least_side(extents: Doubles, learned_side: float) -> float:
    """Look well below the small objects, unless that would mean enlarging every picture."""
    small = _small_side(extents)
    return min(max(0.5 * small, learned_side), 0.8 * small)
