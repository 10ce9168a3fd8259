"""Thin edges, placed to a fraction of a pixel."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Doubles, Floats
from partwise.core.kernel import kernel
from partwise.core.lanes import WIDE, lane_bits, load_wide, lowest_bit, peek, poke, sqrt, store
from partwise.imaging.filters import blur
from partwise.imaging.scaling import without_spikes

# Of the gradient across an edge, as a share of the picture's range of brightness a pixel.
CONTRAST = 0.02


class Edges(NamedTuple):
    """Rows of (x, y, normal x, normal y), for each pixel its row or -1, and the blurred picture."""

    rows: Floats
    lookup: NDArray[np.int32]
    blurred: Floats

    @property
    def points(self) -> Doubles:
        return self.rows[:, :2].astype(np.float64)

    @property
    def directions(self) -> Doubles:
        """Of the normals, in radians from the x axis towards the y axis."""
        return np.arctan2(self.rows[:, 3], self.rows[:, 2]).astype(np.float64)


@kernel
def _thin(
    plane: Floats, floor: float, magnitudes: Floats, index: NDArray[np.int32], out: Floats
) -> int:
    height, width = plane.shape
    first, last = width + 1, (height - 1) * width - 1 - WIDE
    for block in range(first, last + WIDE, WIDE):
        at = min(block, last)
        across = load_wide(plane, at + 1) - load_wide(plane, at - 1)
        along = load_wide(plane, at + width) - load_wide(plane, at - width)
        store(magnitudes, at, sqrt(across * across + along * along))
    count = 0
    for y in range(2, height - 2):
        for block in range(2, width - 2, WIDE):
            strong = lane_bits(load_wide(magnitudes, y * width + block) > 2 * floor)
            strong &= (1 << min(WIDE, width - 2 - block)) - 1
            while strong:
                x = block + lowest_bit(strong)
                strong &= strong - 1
                at = y * width + x
                dx = peek(plane, at + 1) - peek(plane, at - 1)
                dy = peek(plane, at + width) - peek(plane, at - width)
                sideways = abs(dx) > abs(dy)
                pitch = 1 if sideways else width
                before = peek(magnitudes, at - pitch)
                here = peek(magnitudes, at)
                after = peek(magnitudes, at + pitch)
                if here > before and here >= after:
                    offset = 0.5 * (after - before) / (2 * here - before - after)
                    poke(out, 4 * count, x + 0.5 + offset * sideways)
                    poke(out, 4 * count + 1, y + 0.5 + offset * (not sideways))
                    poke(out, 4 * count + 2, dx / here)
                    poke(out, 4 * count + 3, dy / here)
                    poke(index, at, count)
                    count += 1
    return count


def brightness_range(grey: Floats) -> float:
    darkest, brightest = without_spikes(grey[None], float(grey.min()), float(grey.max()))
    return brightest - darkest


def find_edges(
    grey: Floats, sigma: float = 1.0, contrast: float = CONTRAST, span: float | None = None
) -> Edges:
    """Maxima of the gradient across an edge, as in Canny's detector, with one threshold.

    ``span`` is the `brightness_range` of the whole picture, if this is a part of it.

    References
    ----------
    Devernay, "A Non-Maxima Suppression Method for Edge Detection with Sub-Pixel Accuracy",
    INRIA report 2724, 1995.
    """
    index, rows = np.full(grey.shape, -1, np.int32), np.empty((grey.size, 4), np.float32)
    span = brightness_range(grey) if span is None else span
    if min(grey.shape) < 7 or span < 1e-3:
        return Edges(rows[:0], index, grey)
    blurred = blur(grey, sigma)
    count = _thin(blurred, contrast * span, np.zeros(grey.size + WIDE, np.float32), index, rows)
    return Edges(rows[:count].copy(), index, blurred)
