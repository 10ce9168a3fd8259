"""The scaling rule: which stored values of a picture stand for black and for white.

All functions take stored values of shape (channels, height, width).
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Doubles

_WHITE_LEVELS = (1, 255, 1023, 4095, 65535)
_LEAST_CONTRAST = 1 / 4  # of the white level; a picture with less is stretched
_DARKEST_COPY = 1 / 16  # of the white level; darker values are counts, not an 8-bit picture
_SAMPLE_PIXELS = 4096
_BAND_VALUES = 250_000  # looked at in one go, so that a huge picture needs little memory
_TAIL = 0.01  # of the values at each end, among which hot and dead pixels may lie
_SPOT_SIDE = 5  # so many pixels in a square of this side are signal, as those of a thin line are
_NEGATIVE_NO_DATA = -99  # and anything lower, such as -9999
_POSITIVE_NO_DATA = (999, 9999, 32767, 65535)  # and anything higher
_NEGATIVE_GAP = 1 / 8  # between such a value and the data, in ranges of the data
_POSITIVE_GAP = 4  # the same for 0 and the positive ones, which may also be true values
_LEAST_DATA = 0.2  # of a picture; less is objects on an empty ground
_LEAST_TEXTURE = 0.1  # of neighbouring pixels differ in a photograph, and fewer in a mask
_NOISE_STEP = 0.8  # mean step between neighbours, in standard deviations; pure noise has 1.13


class Scale(NamedTuple):
    """The values for black and white, and whether any value is NaN or may lie beyond them."""

    black: float
    white: float
    clips: bool = False


def choose_scale(values: NDArray[Any]) -> Scale:
    """Apply the rule that `as_image` describes."""
    if values.dtype == np.uint8:
        return Scale(0, 255)
    extremes = low, high = float(values.min()), float(values.max())
    if not math.isfinite(high - low):
        low, high = _range_between(values, -math.inf, math.inf)
    if low > high:
        raise ValueError("it holds nothing but NaN, infinite or no-data values")
    white = _white_of_copy(values, low, high)
    if not white:
        data = _without_no_data(values, low, high)
        if data != (low, high):  # a mosaic of two sources may have two such values
            data = _without_no_data(values, *data)
        low, high = without_spikes(values, *data)
        white = _white_of_copy(values, low, high)
    clips = (low, high) != extremes
    if white:
        return Scale(0, white, clips)
    span = high - low
    black = min(low, 0)
    white = white_level(high - black)
    if not span or span >= _LEAST_CONTRAST * white:
        return Scale(black, black + white, clips)
    return Scale(low if low > span else black, high, clips)


def white_level(brightest: float) -> float:
    """The top of the first usual range that holds a value, or else that value."""
    return next((level for level in _WHITE_LEVELS if brightest <= level), brightest)


def _sample(values: NDArray[Any], shift: int = 0) -> Doubles:
    """The values on an even grid, or those ``shift`` pixels to their right."""
    _, height, width = values.shape
    stride = math.isqrt(height * width // _SAMPLE_PIXELS) | 1
    columns = np.minimum(np.arange(0, width, stride) + shift, width - 1)
    return values[:, ::stride, columns].astype(np.float64).ravel()


def _bands(values: NDArray[Any]) -> Iterator[tuple[NDArray[Any], int, NDArray[Any]]]:
    """Each plane with the top row and the values of each of its bands."""
    rows = _BAND_VALUES // values.shape[2] + 1
    for plane in values:
        for top in range(0, len(plane), rows):
            yield plane, top, plane[top : top + rows]


def _range_between(values: NDArray[Any], floor: float, ceiling: float) -> tuple[float, float]:
    """The lowest and the highest of the values that lie strictly between two bounds."""
    low, high = math.inf, -math.inf
    for _, _, band in _bands(values):
        if not floor < float(band.min()) <= float(band.max()) < ceiling:
            band = band[(band > np.float64(floor)) & (band < np.float64(ceiling))]
        if band.size:
            low, high = min(low, float(band.min())), max(high, float(band.max()))
    return low, high


def _bulk(sample: Doubles) -> tuple[float, float]:
    """The range of a sample without its tails."""
    ordered = np.sort(sample)
    tail = int(_TAIL * len(sample))
    return float(ordered[tail]), float(ordered[-1 - tail])


def _white_of_copy(values: NDArray[Any], low: float, high: float) -> float | None:
    """The white level at which the values are those of an 8-bit picture, if there is one."""
    sample = _sample(values)
    sample = np.append(sample[(sample > low) & (sample < high)], [low, high])
    for white in _WHITE_LEVELS:
        if low >= 0 and _DARKEST_COPY * white <= high <= white:
            step = white / 255
            rounding = 0.5 if white > 255 else step / 1000
            if np.abs(sample - step * np.round(sample / step)).max() <= rounding:
                return white
    return None


def _without_no_data(values: NDArray[Any], low: float, high: float) -> tuple[float, float]:
    """The range without an end that is a customary no-data value, far from all other values."""
    sample = _sample(values)
    between = sample[(sample > low) & (sample < high)]
    span = float(np.ptp(_bulk(between))) if between.size else 0.0
    if low <= _NEGATIVE_NO_DATA or (low <= 0 and _surrounds_picture(values, low, low, high)):
        next_low = _range_between(values, low, math.inf)[0]
        gap = _NEGATIVE_GAP if low <= _NEGATIVE_NO_DATA else _POSITIVE_GAP
        if gap * span < next_low - low < math.inf:
            low = next_low
    customary = high in _POSITIVE_NO_DATA or high > max(_POSITIVE_NO_DATA)
    if customary and _surrounds_picture(values, high, low, high):
        next_high = _range_between(values, -math.inf, high)[1]
        if high - next_high > _POSITIVE_GAP * span:
            high = next_high
    return low, high


def _surrounds_picture(values: NDArray[Any], fill: float, low: float, high: float) -> bool:
    """Whether the values between ``low`` and ``high`` are a picture, and ``fill`` a gap in it.

    They are not if they are a mask's labels, objects on a ground of ``fill``, or a ground of
    mere noise under saturated objects.
    """
    pairs = np.array([_sample(values), _sample(values, 1)])
    inside = ((pairs > low) & (pairs < high)).all(axis=0)
    if inside.mean() < _LEAST_DATA:
        return False
    left, right = pairs[:, inside].clip(*_bulk(pairs[0, inside]))
    steps = np.abs(right - left)
    is_border = (values[:, [0, 0, -1, -1], [0, -1, 0, -1]] == fill).any()
    is_noise = steps.mean() > _NOISE_STEP * left.std()
    return bool(np.mean(steps > 0) > _LEAST_TEXTURE and (is_border or not is_noise))


def without_spikes(values: NDArray[Any], low: float, high: float) -> tuple[float, float]:
    """Narrow the range from ``low`` to ``high`` so that it leaves out hot and dead pixels.

    Such a pixel lies further from the signal than the signal's range is wide. Signal is the
    bulk of the values, and any spot or line of several pixels, however rare and bright.
    """
    sample = _sample(values)
    sample = sample[(sample >= low) & (sample <= high)]
    if sample.size < _SPOT_SIDE**2:
        return low, high
    bottom, top = _bulk(sample)
    for plane, first_row, band in _bands(values):
        floor, ceiling = np.float64(2 * bottom - top), np.float64(2 * top - bottom)
        if floor <= low and high <= ceiling:
            return low, high
        far = ((band < floor) & (band >= low)) | ((band > ceiling) & (band <= high))
        if far.any():
            rows, columns = np.nonzero(far)
            spots = _squares_around(plane, first_row + rows, columns)
            spots[~((spots >= low) & (spots <= high))] = (bottom + top) / 2
            spots.sort(axis=1)
            bottom = min(bottom, float(spots[:, _SPOT_SIDE - 1].min()))
            top = max(top, float(spots[:, -_SPOT_SIDE].max()))
    if bottom == top:  # lone dots on a flat ground are all that there is to see
        return low, high
    floor = max(np.float64(2 * bottom - top), np.nextafter(low, -math.inf))
    ceiling = min(np.float64(2 * top - bottom), np.nextafter(high, math.inf))
    return _range_between(values, floor, ceiling)


def _squares_around(plane: NDArray[Any], rows: NDArray[Any], columns: NDArray[Any]) -> Doubles:
    """A row of values for each pixel. At the border, the square moves inwards."""
    height, width = (min(_SPOT_SIDE, side) for side in plane.shape)
    squares = np.lib.stride_tricks.sliding_window_view(plane, (height, width))
    tops = (rows - height // 2).clip(0, squares.shape[0] - 1)
    lefts = (columns - width // 2).clip(0, squares.shape[1] - 1)
    return squares[tops, lefts].reshape(len(rows), -1).astype(np.float64)
