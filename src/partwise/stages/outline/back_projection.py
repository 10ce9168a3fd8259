"""Top-down segmentation: each vote brings back the patch of mask that it was learned with."""

import math

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.kernel import kernel
from partwise.core.lanes import peek, poke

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
    out: Floats,
) -> None:
    _, height, width = out.shape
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
            for k in range(_AREA):
                poke(blend, k, peek(blend, k) + weight * np.float32(peek(patches, at + k)))
            mass += weight
            start += 1
        side = peek(squares, 3 * voter + 2)
        left, top = peek(squares, 3 * voter) - side / 2, peek(squares, 3 * voter + 1) - side / 2
        for y in range(max(math.ceil(top - 0.5), 0), min(math.ceil(top + side - 0.5), height)):
            row = min(int((y + 0.5 - top) * (PATCH_SIDE / side)), PATCH_SIDE - 1) * PATCH_SIDE
            for x in range(max(math.ceil(left - 0.5), 0), min(math.ceil(left + side - 0.5), width)):
                column = min(int((x + 0.5 - left) * (PATCH_SIDE / side)), PATCH_SIDE - 1)
                figure = peek(blend, row + column) / 255
                figure_at = y * width + x
                ground_at = figure_at + height * width
                poke(out, figure_at, peek(out, figure_at) + figure)
                poke(out, ground_at, peek(out, ground_at) + max(mass - figure, 0.0))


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
    out = np.zeros((2, *shape), np.float32)
    _project(squares, voters, sources, weights, patches, np.empty(_AREA, np.float32), out)
    return out
