"""Histograms of gradient orientation, pooled over square tiles: the core of both kinds of HOG.

A tile's histogram has shape (bins + 1, taps). Each tap weighs the tile's pixels in its own way,
and the extra bin takes the votes that wrap around to bin 0.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Floats, aligned_empty, aligned_zeros
from partwise.core.errors import require
from partwise.core.kernel import step
from partwise.core.lanes import (
    LANES,
    WIDE,
    Lanes,
    absolute,
    floor,
    load,
    load_halves,
    load_wide,
    lower_half,
    maximum,
    minimum,
    peek,
    poke,
    prefetch,
    splat,
    sqrt,
    store,
    where,
)

BINS_IN_HALF_TURN = 9
_GROUP = 8  # tiles that are filled together


class Pooling(NamedTuple):
    """How pixels vote, with the scratch memory that one image needs."""

    rows: Floats  # a ring of three image rows
    slots: NDArray[np.int32]  # for each pixel of a strip, the place of its lower bin in a tile
    votes: Floats  # and its votes for the lower and the upper bin
    weights: Floats  # (cell, cell, taps), with 4 or 16 taps
    bins: int  # 18 over the whole turn, or 9 over half of it
    gamma: bool  # take the square root of intensities first
    first_centre: float = 0.0  # of bin 0, in bins
    interpolate: bool = True  # between the two nearest bins, or vote for the nearest alone
    lead: int = 0  # pixels by which the first tile starts before the image


def check_cell_size(cell: int) -> None:
    require(
        isinstance(cell, int) and cell in range(2, 33, 2),
        f"cell_size is {cell!r}, but it must be an even number from 2 to 32.",
    )


def widen(image: Floats) -> Floats:
    """Give the image the layout and the least width that `pool_strip` needs."""
    require(np.ndim(image) == 3, "HOG takes planes of shape (channels, height, width).")
    if image.shape[2] < WIDE:
        image = np.pad(image, ((0, 0), (0, 0), (0, WIDE - image.shape[2])), mode="edge")
    return np.ascontiguousarray(image, np.float32)


def pooling_scratch(image: Floats, cell: int) -> tuple[Floats, NDArray[np.int32], Floats]:
    """The ``rows``, ``slots`` and ``votes`` of a `Pooling`."""
    pitch = (image.shape[2] + (_GROUP + 1) * cell) // WIDE * WIDE + 4 * WIDE
    scratch = aligned_zeros(3 * (cell + len(image)), pitch)
    return scratch[3 * cell :], scratch[:cell].view(np.int32), scratch[cell : 3 * cell]


def two_strips(count: int, size: int) -> Floats:
    """Room for two rows of at least ``count`` tiles, in whole groups."""
    return aligned_empty(2, -(-count // _GROUP) * _GROUP, size)


@step
def angle_in_bins(dx: Lanes, dy: Lanes) -> Lanes:
    """The angle of (dx, dy) in 0..18, by Abramowitz and Stegun's formula 4.4.47 (error 1e-5)."""
    across, along = absolute(dx), absolute(dy)
    ratio = minimum(across, along) / maximum(maximum(across, along), 1e-20)
    square = ratio * ratio
    series = 0.1801410 + square * (square * 0.0208351 - 0.0851330)
    series = 0.9998660 + square * (square * series - 0.3302995)
    angle = ratio * (BINS_IN_HALF_TURN / math.pi) * series
    angle = where(along > across, 0.5 * BINS_IN_HALF_TURN - angle, angle)
    angle = where(dx < 0, BINS_IN_HALF_TURN - angle, angle)
    return where(dy < 0, 2 * BINS_IN_HALF_TURN - angle, angle)


@step
def _fetch_row(image: Floats, y: int, gamma: bool, rows: Floats) -> None:
    """Copy a row into the ring, with a reflected pixel at each end."""
    channels, height, width = image.shape
    for channel in range(channels):
        at = (channel * height + y) * width
        to = (y % 3 * channels + channel) * rows.shape[1] + WIDE
        for block in range(0, width, WIDE):
            x = min(block, width - WIDE)
            values = load_wide(image, at + x)
            store(rows, to + x, sqrt(maximum(values, 0)) if gamma else values)
        poke(rows, to - 1, peek(rows, to + 1))
        poke(rows, to + width, peek(rows, to + width - 2))


@step
def _gradient(rows: Floats, above: int, here: int, below: int) -> tuple[Lanes, Lanes]:
    dx = load_wide(rows, here + 1) - load_wide(rows, here - 1)
    return dx, load_wide(rows, below) - load_wide(rows, above)


@step
def _vote_row(image: Floats, y: int, line: int, plan: Pooling) -> None:
    """Split each pixel's gradient, taken in its strongest channel, between two bins."""
    channels, height, width = image.shape
    rows, votes = plan.rows, plan.votes
    pitch = rows.shape[1]
    here = y % 3 * channels * pitch
    above = abs(y - 1) % 3 * channels * pitch
    below = (y + 1 if y + 1 < height else y - 1) % 3 * channels * pitch
    lows, highs = line * pitch, (len(plan.slots) + line) * pitch
    # Two passes: one chain of divide, root and series would be too long to overlap.
    for x in range(WIDE, WIDE + width, WIDE):
        dx, dy = _gradient(rows, above + x, here + x, below + x)
        most = dx * dx + dy * dy
        for channel in range(1, channels):
            at = x + channel * pitch
            other_dx, other_dy = _gradient(rows, above + at, here + at, below + at)
            # Of equal gradients the last wins, as blue does in OpenCV.
            other = other_dx * other_dx + other_dy * other_dy
            weaker = other < most
            most = where(weaker, most, other)
            dx, dy = where(weaker, dx, other_dx), where(weaker, dy, other_dy)
        store(votes, lows + x, dx)
        store(votes, highs + x, dy)
    for x in range(WIDE, WIDE + width, WIDE):
        dx, dy = load_wide(votes, lows + x), load_wide(votes, highs + x)
        # This loop waits for arithmetic alone, so it has time to send for the next row.
        for channel in (0, channels // 2, channels - 1):
            prefetch(image, (channel * height + y + 2) * width + x - WIDE)
        magnitude = sqrt(dx * dx + dy * dy)
        position = angle_in_bins(dx, dy) - plan.first_centre
        position -= plan.bins * floor(position * (1 / plan.bins))
        # The clamp also turns NaN into a slot that exists.
        lower = floor(minimum(maximum(position, 0), plan.bins - 1))
        share = position - lower
        upper = magnitude * (share if plan.interpolate else floor(share + 0.5))
        store(plan.slots, lows + x, lower * plan.weights.shape[2])
        store(votes, lows + x, magnitude - upper)
        store(votes, highs + x, upper)
    for x in (lows + WIDE + width, highs + WIDE + width):
        store(votes, x, splat(0))
        store(votes, x + LANES, splat(0))


@step
def _four_slots(slots: NDArray[np.int32], at: int, cell: int) -> tuple[int, int, int, int]:
    return (
        peek(slots, at),
        peek(slots, at + cell),
        peek(slots, at + 2 * cell),
        peek(slots, at + 3 * cell),
    )


@step
def _cast(plan: Pooling, place: int, pixel: int, tiles: Floats, first: int) -> None:
    """Add the votes of the pixels at one place in each tile of a group."""
    cell, _, taps = plan.weights.shape
    size, highs = tiles.shape[2], plan.slots.size
    # All slots are read first: a load may have to wait until every earlier store has an address.
    slots = _four_slots(plan.slots, pixel, cell) + _four_slots(plan.slots, pixel + 4 * cell, cell)
    if taps == 4:
        weights = load_halves(plan.weights, place * taps, place * taps)
        front, back = where(lower_half(), weights, 0), where(lower_half(), 0, weights)
        for tile in range(_GROUP):
            at, slot = pixel + tile * cell, first + tile * size + slots[tile]
            lower, upper = peek(plan.votes, at), peek(plan.votes, highs + at)
            store(tiles, slot, load(tiles, slot) + lower * front + upper * back)
    else:
        wide = load_wide(plan.weights, place * taps)
        for tile in range(_GROUP):
            at, slot = pixel + tile * cell, first + tile * size + slots[tile]
            lower, upper = peek(plan.votes, at), peek(plan.votes, highs + at)
            store(tiles, slot, load_wide(tiles, slot) + lower * wide)
            store(tiles, slot + WIDE, load_wide(tiles, slot + WIDE) + upper * wide)


@step
def pool_strip(image: Floats, strip: int, plan: Pooling, tiles: Floats) -> None:
    """Fill ``tiles[strip % 2]`` with the histograms of one row of tiles. Call it in order.

    The image is at least sixteen pixels wide and two tall.
    """
    cell = len(plan.weights)
    height = image.shape[1]
    _, count, size = tiles.shape
    top = strip * cell - plan.lead
    first_line, last_line = max(-top, 0), min(cell, height - top)
    for y in range(top + first_line, top + last_line):
        for needed in range(y + 1 if y else 0, min(y + 2, height)):
            _fetch_row(image, needed, plan.gamma, plan.rows)
        _vote_row(image, y, y - top, plan)
    # A few tiles at a time stay in the fastest cache, and stepping from one to the next means
    # that no add waits for the one before it.
    for tile in range(0, count, _GROUP):
        first = (strip % 2 * count + tile) * size
        for at in range(first, first + _GROUP * size, LANES):
            store(tiles, at, splat(0))
        for line in range(first_line, last_line):
            for x in range(cell):
                pixel = line * plan.rows.shape[1] + WIDE - plan.lead + tile * cell + x
                _cast(plan, line * cell + x, pixel, tiles, first)
