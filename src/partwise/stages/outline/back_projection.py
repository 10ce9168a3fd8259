"""Top-down segmentation: each vote brings back the patch of mask that it was learned with."""

import math

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.kernel import kernel
from partwise.core.lanes import LANES, lane_numbers, load, maximum, peek, poke, store, where

PATCH_SIDE = 8  # of a patch of mask
_AREA = PATCH_SIDE**2


@kernel
def _project(
    squares: Doubles,
    voters: Ints,
    sources: Ints,
    weights: Floats,
    patches: NDArray[np.uint8],
    blend: Floats,
    line: Floats,
    out: Floats,
) -> None:
    """Each row of ``out``, and ``line``, has eight spare entries."""
    height, width = out.shape[1], out.shape[2] - LANES
    start = 0
    while start < len(voters):
        # All votes of one feature cover one square, so their patches are added before pasting.
        voter = peek(voters, start)
        mass = np.float32(0)
        for k in range(_AREA):
            poke(blend, k, 0)
        while start < len(voters) and peek(voters, start) == voter:
            weight = peek(weights, start)
            at = peek(sources, start) * _AREA
            for k in range(0, _AREA, LANES):
                store(blend, k, load(blend, k) + weight * load(patches, at + k))
            mass += weight
            start += 1
        side = peek(squares, 3 * voter + 2)
        left, top = peek(squares, 3 * voter) - side / 2, peek(squares, 3 * voter + 1) - side / 2
        first, last = max(math.ceil(left - 0.5), 0), min(math.ceil(left + side - 0.5), width)
        zoom = PATCH_SIDE / side
        stretched = -1  # the row of the patch that ``line`` holds
        for y in range(max(math.ceil(top - 0.5), 0), min(math.ceil(top + side - 0.5), height)):
            row = min(int((y + 0.5 - top) * zoom), PATCH_SIDE - 1) * PATCH_SIDE
            for x in range(first, last if row != stretched else first):
                column = min(int((x + 0.5 - left) * zoom), PATCH_SIDE - 1)
                poke(line, x, peek(blend, row + column) * np.float32(1 / 255))
            stretched = row
            for x in range(first, last, LANES):
                is_inside = lane_numbers() < last - x
                figure = load(line, x)
                for plane, share in enumerate((figure, maximum(mass - figure, 0))):
                    at = (plane * height + y) * (width + LANES) + x
                    store(out, at, load(out, at) + where(is_inside, share, 0))


def back_project(
    squares: Doubles,
    voters: Ints,
    sources: Ints,
    weights: Floats,
    patches: NDArray[np.uint8],
    shape: tuple[int, int],
) -> Floats:
    """``p(figure)`` and ``p(ground)``, up to one factor, in shape (2, rows, columns).

    ``p(figure | h)`` at a pixel is the sum, over the votes whose square covers it, of the vote's
    weight times its patch there; ``p(ground | h)`` takes one minus the patch.

    Parameters
    ----------
    squares : rows of (x, y, side) for each feature, in the result's pixels
    voters, sources, weights : for each vote, its feature, its patch and its weight
    patches : masks of shape (n, 8, 8), from 0 to 255

    References
    ----------
    Leibe and Schiele, "Interleaved Object Categorization and Segmentation", BMVC 2003.
    """
    rows, columns = shape
    out = np.zeros((2, rows, columns + LANES), np.float32)
    scratch = np.empty(_AREA, np.float32), np.zeros(columns + LANES, np.float32)
    _project(squares, voters, sources, weights, patches, *scratch, out)
    return np.ascontiguousarray(out[..., :columns])
