"""From the peaks of the lines' accumulator to the pixels that each line owns."""

import math

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Doubles, Ints
from partwise.core.kernel import kernel, step
from partwise.core.lanes import WIDE, peek, poke

FRAME = WIDE // 2  # blank pixels around an edge map, which lanes may read
_ON_THE_LINE = 0.8  # pixels, across its main axis
_MOST_FITS = 4  # of a line; each may reach further pixels
_GAP_COST = 0.12  # of a step without a pixel, beside the 1 that a step with one gains
Marks = NDArray[np.uint8]


@step
def _walk(marks: Marks, steep: bool, start: float, slope: float, reach: float, hits: Ints) -> int:
    """List the pixels near ``across = start + slope * along``, as those two, by ``along``."""
    height, width = marks.shape
    length, breadth = (height, width) if steep else (width, height)
    along_pitch, across_pitch = (width, 1) if steep else (1, width)
    count = 0
    for along in range(FRAME, length - FRAME):
        middle = start + slope * along
        for across in range(
            max(math.ceil(middle - reach), 0), min(math.floor(middle + reach) + 1, breadth)
        ):
            poke(hits, 2 * count, along)
            poke(hits, 2 * count + 1, across)
            count += peek(marks, along * along_pitch + across * across_pitch)
    return count


@step
def _densest_run(hits: Ints, count: int) -> tuple[int, int]:
    """The first and the last hit of the stretch that gains most."""
    best = gain = 0.0
    first = best_first = best_last = 0
    for hit in range(count):
        steps = peek(hits, 2 * hit) - peek(hits, 2 * hit - 2) if hit else 1
        gain -= _GAP_COST * max(steps - 1, 0)
        if gain < 0:
            gain, first = 0.0, hit
        gain += steps > 0
        if gain >= best:
            best, best_first, best_last = gain, first, hit
    return best_first, best_last


@step
def _fit(hits: Ints, first: int, last: int, start: float, slope: float) -> tuple[float, float]:
    count = last + 1 - first
    sum_u = sum_v = sum_uu = sum_uv = 0.0
    for hit in range(first, last + 1):
        u, v = peek(hits, 2 * hit), peek(hits, 2 * hit + 1)
        sum_u, sum_v, sum_uu, sum_uv = sum_u + u, sum_v + v, sum_uu + u * u, sum_uv + u * v
    scatter = count * sum_uu - sum_u * sum_u
    if scatter <= 0:
        return start, slope
    slope = (count * sum_uv - sum_u * sum_v) / scatter
    return (sum_v - slope * sum_u) / count, slope


@kernel
def _trace(
    marks: Marks,
    peaks: Doubles,
    least: int,
    reach: float,
    first_reach: float,
    hits: Ints,
    out: Doubles,
) -> int:
    height, width = marks.shape
    found = 0
    for peak in range(len(peaks)):
        cosine, sine = math.cos(peek(peaks, 2 * peak + 1)), math.sin(peek(peaks, 2 * peak + 1))
        rho = peek(peaks, 2 * peak) + width // 2 * cosine + height // 2 * sine
        steep = abs(cosine) > abs(sine)
        start, slope = (rho / cosine, -sine / cosine) if steep else (rho / sine, -cosine / sine)
        slanted_reach = reach * math.hypot(1, slope)
        count = _walk(marks, steep, start, slope, first_reach, hits)
        if count < least:  # a better line took its pixels
            continue
        first = last = 0
        for _ in range(_MOST_FITS):
            first, last = _densest_run(hits, count)
            start, slope = _fit(hits, first, last, start, slope)
            earlier, count = count, _walk(marks, steep, start, slope, slanted_reach, hits)
            if count <= earlier:
                break
        votes = 0
        for hit in range(count):
            votes += hit == 0 or peek(hits, 2 * hit) != peek(hits, 2 * hit - 2)
        if votes < least:
            continue
        first, last = _densest_run(hits, count)
        for end, hit in enumerate((first, last)):
            along = peek(hits, 2 * hit)
            poke(out, 5 * found + 2 * end + steep, along)
            poke(out, 5 * found + 2 * end + 1 - steep, start + slope * along)
        poke(out, 5 * found + 4, votes)
        found += 1
        for hit in range(count):
            along, across = peek(hits, 2 * hit), peek(hits, 2 * hit + 1)
            poke(marks, along * width + across if steep else across * width + along, 0)
    return found


def trace_segments(
    marks: Marks, peaks: Doubles, least: int, width: float, rho_step: float
) -> Doubles:
    """Rows of ``x0, y0, x1, y1, votes``, from rows of ``rho, theta``. It erases what they take."""
    reach = width / 2
    first_reach = _ON_THE_LINE * max(rho_step, 1)
    hits = np.empty(
        (max(marks.shape) * (2 * math.ceil(max(1.5 * reach, first_reach)) + 2), 2), np.int64
    )
    segments = np.empty((len(peaks), 5))
    return segments[: _trace(marks, peaks, least, reach, first_reach, hits, segments)]
