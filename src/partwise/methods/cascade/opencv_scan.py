"""Running a cascade on exactly the windows that ``cv2.CascadeClassifier`` looks at."""

import math
from itertools import compress

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import Size
from partwise.core.workers import parallel_map
from partwise.detect.options import SearchOptions
from partwise.imaging.filters import as_colour
from partwise.imaging.octaves import Octaves
from partwise.imaging.resample import interpolate
from partwise.scanners.patches.cascade import Cascade
from partwise.scanners.patches.patch_training import OPENCV_CONTRAST
from partwise.scanners.patches.patch_view import band_rows
from partwise.search.filter_bank import MAX_ENLARGEMENT

SCALE_STEP = 1.1
_STRIPE = 32  # columns for each stripe of rows into which OpenCV cuts its work


def _grey(planes: Floats) -> Floats:
    """OpenCV's weights have 15 bits, which float32 holds exactly, and its grey is whole."""
    if len(planes) > 1:
        weights = np.array([9798, 19235, 3735], np.float32) / 32768
        planes = np.einsum("c,cyx->yx", weights, as_colour(planes))[None]
    return np.floor(planes + np.float32(0.5))


def _factors(size: Size, window: Size, search: SearchOptions) -> list[np.float32]:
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


def raw_windows(
    cascade: Cascade, picture: Octaves, search: SearchOptions
) -> tuple[Doubles, Doubles]:
    """The boxes of the windows that pass, and by how much they pass the last stage."""
    grey = _grey(picture.planes)
    window = cascade.size
    bands = []
    stripes = 0
    for factor in _factors(picture.size, window, search):
        width, height = (round(np.float32(side) / factor) for side in picture.size)
        stride = 1 if factor >= 2 else 2
        starts = height + 1 - window[1]
        # Rounding in OpenCV's stripes can leave out the last row of windows.
        stripes = stripes or max(math.ceil((width + 1 - window[0]) / _STRIPE), 1)
        starts = min(starts, stripes * max(math.ceil(starts // stride / stripes), 1) * stride)
        for rows in band_rows(starts + window[1] - 1, width, window[1], stride):
            bands.append((factor, (width, height), stride, rows.start, rows.length))
    contrast = 0 if len(cascade.subsets) else OPENCV_CONTRAST

    def scan_band(band: tuple[np.float32, Size, int, int, int]) -> Doubles:
        factor, size, stride, top, rows = band
        plane = interpolate(grey, size, top, rows)[0]
        places, sums = cascade.scan(plane, (stride, stride), contrast, skip=True)
        corners = np.rint((places + np.array([0, top])).astype(np.float32) * factor)
        extent = np.rint(np.array(window, np.float32) * factor)
        return np.column_stack([corners, corners + extent, sums])

    found = np.concatenate([np.empty((0, 5)), *parallel_map(scan_band, bands, search.jobs)])
    return found[:, :4], found[:, 4] - cascade.stage_thresholds[-1]
