"""Local maxima of planes."""

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.kernel import kernel
from partwise.core.lanes import WIDE, lane_bits, load_wide, peek, poke


@kernel
def _find_peaks(scores: Floats, floors: Doubles, last_row: int, last_column: int, out: Ints) -> int:
    planes, height, width = scores.shape
    count = 0
    for plane in range(planes):
        floor = np.float32(peek(floors, plane))
        for y in range(1, min(last_row + 1, height - 1)):
            row = (plane * height + y) * width
            end = row + min(last_column + 1, width - 1)
            for block in range(row + 1, end, WIDE):
                if block + WIDE <= scores.size and not lane_bits(load_wide(scores, block) > floor):
                    continue
                for at in range(block, min(block + WIDE, end)):
                    score = peek(scores, at)
                    if (
                        score <= floor
                        or score <= peek(scores, at - 1)
                        or score < peek(scores, at + 1)
                    ):
                        continue
                    # Of equal neighbours the first wins, so a flat area has few peaks.
                    before = after = np.float32(-np.inf)
                    for shift in range(width - 1, width + 2):
                        before = max(before, peek(scores, at - shift))
                        after = max(after, peek(scores, at + shift))
                    if score > before and score >= after:
                        poke(out, count, at)
                        count += 1
    return count


def find_peaks(
    scores: Floats, floors: Doubles | float, owned: tuple[int, int] | None = None
) -> Ints:
    """Sorted flat indices of what exceeds its plane's floor and beats its eight neighbours.

    ``scores`` has shape (planes, rows, columns). The outermost rows and columns hold no peak,
    nor do those after ``owned``.
    """
    found = np.empty(scores.size // 2 + 1, np.int64)
    lowest = np.full(len(scores), floors, np.float64)
    last_row, last_column = owned or scores.shape[1:]
    return found[: _find_peaks(scores, lowest, last_row, last_column, found)]


def peak_offsets(scores: Floats, peaks: Ints, pitch: int) -> Doubles:
    """The top of a parabola through each flat index and its neighbours at ``pitch``, in steps."""
    before, here, after = (
        scores.take(peaks + shift).astype(np.float64) for shift in (-pitch, 0, pitch)
    )
    return np.clip(0.5 * (after - before) / np.maximum(2 * here - before - after, 1e-12), -0.5, 0.5)
