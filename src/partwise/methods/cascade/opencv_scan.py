"""Running a cascade on exactly the windows that ``cv2.CascadeClassifier`` looks at."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import Size
from partwise.core.workers import parallel_map
from partwise.detect.options import SearchOptions, SoughtSizes
from partwise.imaging.filters import as_colour
from partwise.imaging.octaves import Octaves
from partwise.imaging.resample import interpolate
from partwise.scanners.patches.cascade import Cascade
from partwise.scanners.patches.patch_training import OPENCV_CONTRAST
from partwise.scanners.patches.patch_view import band_rows
from partwise.search.filter_bank import MAX_ENLARGEMENT

SCALE_STEP = 1.1
_STRIPE = 32  # columns for each stripe of rows into which OpenCV cuts its work
_STACK_PIXELS = 80_000  # up to which small levels share a plane


def _grey(planes: Floats) -> Floats:
    """OpenCV's weights have 15 bits, which float32 holds exactly, and its grey is whole."""
    if len(planes) > 1:
        weights = np.array([9798, 19235, 3735], np.float32) / 32768
        planes = np.einsum("c,cyx->yx", weights, as_colour(planes))[None]
    return np.floor(planes + np.float32(0.5))


def _factors(size: Size, window: Size, search: SoughtSizes) -> list[np.float32]:
    """By how much each level is shrunk. OpenCV never enlarges, but we do if asked."""
    step = search.scale_step or SCALE_STEP
    least = search.min_size or window[1]
    factor = step ** math.ceil(math.log(np.clip(least / window[1], 1 / MAX_ENLARGEMENT, 1), step))
    factors = []
    while round(window[0] * factor) <= size[0] and round(window[1] * factor) <= size[1]:
        factors.append(np.float32(factor))
        factor *= step
    heights = [round(window[1] * factor) for factor in factors]
    in_range = [least <= height <= (search.max_size or math.inf) for height in heights]
    if heights and not any(in_range):
        return [factors[int(np.abs(np.subtract(heights, least)).argmin())]]
    return list(compress(factors, in_range))


class _LevelRows(NamedTuple):
    """Some rows of a level of this size, and where they lie in their stack."""

    size: Size
    top: int
    rows: int
    place: int


class _Stack(NamedTuple):
    """Bands that lie one below the other in one plane, and are scanned in one call."""

    bands: list[_LevelRows]
    stride: int
    lines: Ints
    # For each row of the plane: its level's factor, and its row in that level.
    factors: Floats
    level_rows: Ints


def _bands(size: Size, window: Size, factors: list[np.float32]) -> Iterator[tuple[Any, _LevelRows]]:
    stripes = 0
    for factor in factors:
        width, height = (round(np.float32(side) / factor) for side in size)
        stride = _stride(factor)
        starts = height + 1 - window[1]
        # Rounding in OpenCV's stripes can leave out the last row of windows.
        stripes = stripes or max(math.ceil((width + 1 - window[0]) / _STRIPE), 1)
        starts = min(starts, stripes * max(math.ceil(starts // stride / stripes), 1) * stride)
        for rows in band_rows(starts + window[1] - 1, width, window[1], stride):
            yield factor, _LevelRows((width, height), rows.start, rows.length, 0)


def _stride(factor: np.float32) -> int:
    return 1 if factor >= 2 else 2


@lru_cache(maxsize=8)
def _plan_stacks(cascade: Cascade, size: Size, sought: SoughtSizes) -> list[_Stack]:
    groups: list[list[tuple[Any, _LevelRows]]] = []
    for factor, band in _bands(size, cascade.size, _factors(size, cascade.size, sought)):
        if groups:
            (first_factor, first), (_, last) = groups[-1][0], groups[-1][-1]
            place = last.place + last.rows
            has_room = (place + band.rows) * first.size[0] <= _STACK_PIXELS
            if has_room and _stride(factor) == _stride(first_factor):
                groups[-1].append((factor, band._replace(place=place)))
                continue
        groups.append([(factor, band)])
    return [_as_stack(cascade, group) for group in groups]


def _as_stack(cascade: Cascade, group: list[tuple[Any, _LevelRows]]) -> _Stack:
    factors, bands = map(list, zip(*group, strict=True))
    stride = _stride(factors[0])
    lines = [cascade.lines(band.place, band.rows, band.size[0], (stride, stride)) for band in bands]
    level_rows = [np.arange(band.top, band.top + band.rows) for band in bands]
    by_row = np.repeat(factors, [band.rows for band in bands])
    return _Stack(bands, stride, np.concatenate(lines), by_row, np.concatenate(level_rows))


def raw_windows(
    cascade: Cascade, picture: Octaves, search: SearchOptions
) -> tuple[Doubles, Doubles]:
    """The boxes of the windows that pass, and by how much they pass the last stage."""
    grey = _grey(picture.planes)
    contrast = 0 if len(cascade.subsets) else OPENCV_CONTRAST

    def scan_stack(stack: _Stack) -> Doubles:
        planes = [interpolate(grey, band.size, band.top, band.rows)[0] for band in stack.bands]
        plane = planes[0]
        if len(planes) > 1:
            plane = np.zeros((len(stack.factors), plane.shape[1]), np.float32)
            for band, pixels in zip(stack.bands, planes, strict=True):
                plane[band.place : band.place + band.rows, : band.size[0]] = pixels
        places, sums = cascade.scan_lines(plane, stack.lines, stack.stride, contrast, skip=True)
        if not len(places):
            return np.empty((0, 5))
        factors = stack.factors[places[:, 1:]]
        places[:, 1] = stack.level_rows[places[:, 1]]
        corners = np.rint(places.astype(np.float32) * factors)
        extents = np.rint(np.array(cascade.size, np.float32) * factors)
        return np.column_stack([corners, corners + extents, sums])

    stacks = _plan_stacks(cascade, picture.size, search.sought)
    found = np.concatenate([np.empty((0, 5)), *parallel_map(scan_stack, stacks, search.jobs)])
    return found[:, :4], found[:, 4] - cascade.stage_thresholds[-1]
