"""Cell sizes, shapes and search ranges that follow the labelled boxes' widths and heights."""

import math

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import log_aspects

_MIN_AREA = 36  # of an object, in cells
_MAX_AREA = 80  # likewise
_PIXELS_A_CELL = 4  # of a small object, before any enlarging
_OBJECTS_A_COMPONENT = 25  # from which refining the shapes pays
_LOOSE_FIT = 0.13  # the mean gap in log aspect from which it does
_BAD_FIT = 0.25  # the mean gap from which another component is needed
_MISFIT = 0.7  # in log aspect: boxes of one area then have an IoU near 0.5
_MOST_MISFITS = 0.05  # the share of the objects that may be so far from every component


def small_side(extents: Doubles) -> float:
    """The side of a square as large as one of the smaller objects."""
    return float(np.percentile(np.sqrt(extents.prod(axis=1)), 10))


def area_in_cells(extents: Doubles) -> float:
    return min(max((small_side(extents) / _PIXELS_A_CELL) ** 2, _MIN_AREA), _MAX_AREA)


def choose_cell_size(extents_by_class: list[Doubles], area: float | None = None) -> int:
    """The largest cell of 8, 6 and 4 pixels at which small objects need little enlarging."""
    natural = min(
        small_side(extents) / math.sqrt(area or area_in_cells(extents))
        for extents in extents_by_class
    )
    return 8 if natural >= 7.5 else 6 if natural >= 5.5 else 4


def least_side(extents: Doubles, learned_side: float) -> float:
    """Look well below the small objects, unless that would mean enlarging every picture."""
    small = small_side(extents)
    return min(max(0.5 * small, learned_side), 0.8 * small)


def _cluster(ratios: Doubles, count: int) -> tuple[Doubles, Doubles]:
    """k-medians on a line, from two starts. Returns the medians and each ratio's distance."""
    results = []
    steps = (np.arange(count) + 0.5) / count
    for middles in (np.quantile(ratios, steps), ratios.min() + steps * np.ptp(ratios)):
        for _ in range(20):
            nearest = np.abs(ratios[:, None] - middles).argmin(axis=1)
            middles = np.array([np.median(ratios[nearest == k]) for k in np.unique(nearest)])
        results.append((middles, np.abs(ratios[:, None] - middles).min(axis=1)))
    return min(results, key=lambda result: float(np.sum(result[1] ** 2)))


def choose_aspects(extents: Doubles, count: int | None, refine: bool = True) -> Doubles:
    """Log aspect ratios of the components: as few as cover the shapes.

    Up to three ``refine`` the shapes, given enough objects. Up to five serve shapes that one window
    cannot match at all.
    """
    ratios = log_aspects(extents)
    middles, gaps = _cluster(ratios, count or 1)
    for more in () if count else range(2, 6):
        plentiful = refine and more <= 3 and len(ratios) >= more * _OBJECTS_A_COMPONENT
        worthwhile = plentiful and gaps.mean() > _LOOSE_FIT
        misfitting = gaps.mean() > _BAD_FIT or np.mean(gaps > _MISFIT) > _MOST_MISFITS
        if not (worthwhile or (misfitting and len(ratios) >= 2 * more)):
            break
        middles, gaps = _cluster(ratios, more)
    return middles
