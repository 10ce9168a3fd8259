"""Histograms of gradient orientation, pooled over square tiles: the core of both kinds of HOG.

A tile's histogram has shape (bins + 1, taps). Each tap weighs the tile's pixels in its own way,
and the extra bin takes the votes that wrap around to bin 0.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Floats, aligned_zeros
from partwise.core.errors import require
from partwise.core.kernel import step
from partwise.core.lanes import (
    LANES,
    Lanes,
    absolute,
    floor,
    load,
    load_halves,
    lower_half,
    maximum,
    minimum,
    peek,
    poke,
    splat,
    sqrt,
    store,
    where,
)

BINS_IN_HALF_TURN = 9


class Pooling(NamedTuple):
    """How pixels vote, with the scratch memory that one image needs."""

    weights: Floats  # (cell, cell, taps), with 4 or 16 taps
    bins: int  # 18 over the whole turn, or 9 over half of it
    first_centre: float  # of bin 0, in bins
    interpolate: bool  # between the two nearest bins, or vote for the nearest alone
    gamma: bool  # take the square root of intensities first
    lead: int  # pixels by which the first tile starts before the image
    rows: Floats  # a ring of three image rows
    slots: NDArray[np.int32]  # for each pixel of a row, the place of its lower bin in a tile
    votes: Floats  # and its votes for the lower and the upper bin


def check_cell_size(cell: int) -> None:
    require(
        isinstance(cell, int) and cell in range(2, 65, 2),
        f"cell_size is {cell!r}, but it must be an even number from 2 to 64.",
    )


def widen(image: Floats) -> Floats:
    """Give the image the layout and the least width that `pool_strip` needs."""
    if image.shape[2] < LANES:
        image = np.pad(image, ((0, 0), (0, 0), (0, LANES - image.shape[2])), mode="edge")
    return np.ascontiguousarray(image, np.float32)


def plan_pooling(
    image: Floats,
    weights: Floats,
    *,
    bins: int,
    first_centre: float,
    interpolate: bool,
    gamma: bool,
    lead: int,
) -> Pooling:
    pitch = (image.shape[2] + 2 * len(weights)) // LANES * LANES + 3 * LANES
    scratch = aligned_zeros(3 * len(image) + 3, pitch)
    rows, slots, votes = scratch[3:], scratch[0].view(np.int32), scratch[1:3]
    return Pooling(weights, bins, first_centre, interpolate, gamma, lead, rows, slots, votes)


@step
def _angle_in_bins(dx: Lanes, dy: Lanes) -> Lanes:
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
        to = (y % 3 * channels + channel) * rows.shape[1] + LANES
        for block in range(0, width, LANES):
            x = min(block, width - LANES)
            values = load(image, at + x)
            store(rows, to + x, sqrt(maximum(values, 0)) if gamma else values)
        poke(rows, to - 1, peek(rows, to + 1))
        poke(rows, to + width, peek(rows, to + width - 2))


@step
def _vote_row(image: Floats, y: int, plan: Pooling) -> None:
    """Split each pixel's gradient, taken in its strongest channel, between two bins."""
    channels, height, width = image.shape
    rows, pitch = plan.rows, plan.rows.shape[1]
    here = y % 3 * channels * pitch + LANES
    above = abs(y - 1) % 3 * channels * pitch + LANES
    below = (y + 1 if y + 1 < height else y - 1) % 3 * channels * pitch + LANES
    # Two passes: one chain of divide, root and series would be too long to overlap.
    for x in range(0, width, LANES):
        dx = load(rows, here + x + 1) - load(rows, here + x - 1)
        dy = load(rows, below + x) - load(rows, above + x)
        energy = dx * dx + dy * dy
        at = x
        for _ in range(channels - 1):
            at += pitch
            other_dx = load(rows, here + at + 1) - load(rows, here + at - 1)
            other_dy = load(rows, below + at) - load(rows, above + at)
            other = other_dx * other_dx + other_dy * other_dy
            weaker = other < energy  # of equal ones the last wins, as blue does in OpenCV
            dx, dy = where(weaker, dx, other_dx), where(weaker, dy, other_dy)
            energy = maximum(other, energy)
        store(plan.votes, plan.lead + x, dx)
        store(plan.votes, pitch + plan.lead + x, dy)
    bins, centre, taps = splat(plan.bins), splat(plan.first_centre), splat(plan.weights.shape[2])
    for x in range(plan.lead, plan.lead + width, LANES):
        dx, dy = load(plan.votes, x), load(plan.votes, pitch + x)
        magnitude = sqrt(dx * dx + dy * dy)
        position = _angle_in_bins(dx, dy) - centre
        lower = floor(position)
        share = position - lower
        upper = magnitude * (share if plan.interpolate else floor(share + 0.5))
        lower = where(lower < 0, lower + bins, where(lower < bins, lower, lower - bins))
        # The clamp also turns NaN into a slot that exists.
        store(plan.slots, x, minimum(maximum(lower, 0), bins - 1) * taps)
        store(plan.votes, x, magnitude - upper)
        store(plan.votes, pitch + x, upper)
    store(plan.votes, plan.lead + width, splat(0))
    store(plan.votes, pitch + plan.lead + width, splat(0))


@step
def pool_strip(image: Floats, strip: int, plan: Pooling, tiles: Floats) -> None:
    """Fill ``tiles[strip % 2]`` with the histograms of one row of tiles. Call it in order.

    The image is at least eight pixels wide and two tall.
    """
    cell, _, taps = plan.weights.shape
    _, count, size = tiles.shape
    height, pitch = image.shape[1], plan.rows.shape[1]
    first = strip % 2 * count * size
    for at in range(first, first + count * size, LANES):
        store(tiles, at, splat(0))
    top = strip * cell - plan.lead
    for y in range(max(top, 0), min(top + cell, height)):
        for needed in range(y + 1 if y else 0, min(y + 2, height)):
            _fetch_row(image, needed, plan.gamma, plan.rows)
        _vote_row(image, y, plan)
        # The inner loops step from tile to tile, so that no add waits for the one before it.
        for x in range(cell):
            at = ((y - top) * cell + x) * taps
            if taps == 4:
                weights = load_halves(plan.weights, at, at)
                for tile in range(count):
                    pixel = tile * cell + x
                    slot = first + tile * size + peek(plan.slots, pixel)
                    vote = where(
                        lower_half(), peek(plan.votes, pixel), peek(plan.votes, pitch + pixel)
                    )
                    store(tiles, slot, load(tiles, slot) + vote * weights)
            else:
                front, back = load(plan.weights, at), load(plan.weights, at + LANES)
                for tile in range(count):
                    pixel = tile * cell + x
                    slot = first + tile * size + peek(plan.slots, pixel)
                    lower, upper = peek(plan.votes, pixel), peek(plan.votes, pitch + pixel)
                    store(tiles, slot, load(tiles, slot) + lower * front)
                    store(tiles, slot + 8, load(tiles, slot + 8) + lower * back)
                    store(tiles, slot + 16, load(tiles, slot + 16) + upper * front)
                    store(tiles, slot + 24, load(tiles, slot + 24) + upper * back)
