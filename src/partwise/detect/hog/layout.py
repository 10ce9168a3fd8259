"""Choosing the cell size, the components and their windows from the labelled boxes."""

import math
from dataclasses import replace

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import around, sizes
from partwise.core.dataset import Sample
from partwise.core.errors import warn
from partwise.features.dense import FeatureSpace
from partwise.search.filter_bank import Template

_MIN_AREA, _MAX_AREA = 36, 80  # of an object, in cells
_MAX_SIDE = 40
_PIXELS_A_CELL = 4  # of a small object, before any enlarging
_OVERHANG = 0.35  # of the object, beyond the picture's border
_OBJECTS_A_COMPONENT = 25
_MISFIT = 0.7  # in log aspect: boxes of one area then have an IoU near 0.5
_MIN_BOX_SIDE, _MIN_BOX_AREA = 2, 16


def without_specks(sample: Sample) -> Sample:
    """Name the boxes that are too small to learn from, and ignore them."""
    extents = sizes(sample.boxes)
    specks = (extents.min(axis=1) < _MIN_BOX_SIDE) | (extents.prod(axis=1) < _MIN_BOX_AREA)
    for index in np.flatnonzero(specks & ~sample.ignore):
        warn(
            f"{sample.name}: box {index + 1} is {extents[index, 0]:.3g}x{extents[index, 1]:.3g} "
            "px, "
            f"but at least {_MIN_BOX_AREA} px of area and {_MIN_BOX_SIDE} px a side are needed. "
            "It was left out."
        )
    return replace(sample, ignore=sample.ignore | specks) if specks.any() else sample


def log_aspects(extents: Doubles) -> Doubles:
    return np.log(extents[..., 0] / extents[..., 1])


def _small_side(extents: Doubles) -> float:
    """The side of a square as large as one of the smaller objects."""
    return float(np.percentile(np.sqrt(extents.prod(axis=1)), 10))


def _area_in_cells(extents: Doubles) -> float:
    return min(max((_small_side(extents) / _PIXELS_A_CELL) ** 2, _MIN_AREA), _MAX_AREA)


def choose_cell_size(extents_by_class: list[Doubles]) -> int:
    """The largest cell of 8, 6 and 4 pixels at which small objects need little enlarging."""
    natural = min(_small_side(own) / math.sqrt(_area_in_cells(own)) for own in extents_by_class)
    return 8 if natural >= 7.5 else 6 if natural >= 5.5 else 4


def _cluster(ratios: Doubles, count: int) -> tuple[Doubles, Doubles]:
    """k-medians on a line, from two starts. Returns the medians and each ratio's distance."""
    results, steps = [], (np.arange(count) + 0.5) / count
    for middles in (np.quantile(ratios, steps), ratios.min() + steps * np.ptp(ratios)):
        for _ in range(20):
            nearest = np.abs(ratios[:, None] - middles).argmin(axis=1)
            middles = np.array([np.median(ratios[nearest == k]) for k in np.unique(nearest)])
        results.append((middles, np.abs(ratios[:, None] - middles).min(axis=1)))
    return min(results, key=lambda result: float(np.sum(result[1] ** 2)))


def choose_aspects(extents: Doubles, count: int | None) -> Doubles:
    """Log aspect ratios of the components: as few as cover the shapes.

    Up to three refine the shapes, given enough objects. Up to five serve shapes that one window
    cannot match at all.
    """
    ratios = log_aspects(extents)
    middles, gaps = _cluster(ratios, count or 1)
    for more in () if count else range(2, 6):
        worthwhile = more <= 3 and len(ratios) >= more * _OBJECTS_A_COMPONENT and gaps.mean() > 0.13
        needed = len(ratios) >= 2 * more and (gaps.mean() > 0.25 or np.mean(gaps > _MISFIT) > 0.05)
        if not (worthwhile or needed):
            break
        middles, gaps = _cluster(ratios, more)
    return middles


def plan_templates(
    label: int,
    extents: Doubles,
    space: FeatureSpace,
    margin: int,
    components: int | None,
    window: tuple[int, int] | None,
) -> list[Template]:
    """One class's templates with zero weights, given the widths and heights of its boxes.

    ``margin`` cells of context surround the object. ``window``, in pixels, fixes their sum.
    """
    aspects = choose_aspects(extents, 1 if window else components)
    nearest = np.abs(log_aspects(extents)[:, None] - aspects).argmin(axis=1)
    templates = []
    for index, aspect in enumerate(aspects):
        unit = np.exp(np.array([aspect, -aspect]) / 2)  # an object of area 1
        if window:
            cells = np.array(window) // space.cell - space.trim
            extent = np.maximum(cells + space.trim - 2 * margin, 1).astype(float)
        else:
            extent = unit * math.sqrt(_area_in_cells(extents))
            extent *= min(max(2 / extent.min(), 1), _MAX_SIDE / extent.max())
            cells = np.maximum(np.round(extent + 2 * margin).astype(int) - space.trim, 2)
        over_x, over_y = (
            np.minimum(np.round(margin + _OVERHANG * extent), cells - 1).astype(int).tolist()
        )
        # Look well below the small objects, unless that would mean enlarging every picture.
        small = min(_small_side(extents), _small_side(extents[nearest == index]))
        least = min(max(0.5 * small, math.sqrt(extent.prod()) * space.cell), 0.8 * small)
        weights = np.zeros((cells[1], cells[0], space.depth), np.float32)
        min_height = least * math.sqrt(extent[1] / extent[0])
        templates.append(
            Template(label, weights, 0.0, around(cells / 2, extent), (over_y, over_x), min_height)
        )
    return templates
