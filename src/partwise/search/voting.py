"""The voting core: a table of displacements, a weighted accumulator, and who voted for a peak.

Lines, circles, the generalized Hough transform and the Implicit Shape Model all stand on it.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from partwise.core.arrays import Doubles, Floats, Ints, aligned_zeros
from partwise.core.errors import require
from partwise.core.kernel import kernel, step
from partwise.core.lanes import (
    LANES,
    Lanes,
    floor,
    lane_bits,
    lane_index,
    lane_numbers,
    load,
    lowest_bit,
    maximum,
    minimum,
    peek,
    poke,
    store,
    where,
)
from partwise.imaging.filters import blur
from partwise.imaging.peaks import find_peaks, peak_offsets

MAX_BINS = 1 << 24  # the whole numbers that a float32 holds exactly
_DX, _DY, _ZOOM, _PLANE, _WEIGHT = range(5)
_MAX_SHIFTS = 6  # of mean shift
_STEPS = 48  # into which a sorted table's offsets are cut along its axis
_FIRST_ROOM = 4096  # for the votes near one place; it grows when they need more


class VoteTable(NamedTuple):
    """An R-table: for each key, a run of entries in whole lanes.

    A voter at ``p`` with scale ``s`` and plane ``k`` casts, for each entry of its key, a vote at
    ``zoom * (p + s * offset)`` in plane ``k + plane``, with the product of the two weights.
    """

    starts: Ints
    columns: Floats  # (5, n): dx, dy, zoom, plane, weight
    origins: Ints  # for each entry, its place in the arrays that were given

    @classmethod
    def build(
        cls,
        keys: NDArray[np.integer],
        key_count: int,
        offsets: Doubles | Floats,
        planes: ArrayLike = 0,
        weights: ArrayLike = 1,
        zooms: ArrayLike = 1,
    ) -> Self:
        counts = np.bincount(keys, minlength=key_count)
        starts = np.append(0, np.cumsum(-(-counts // LANES) * LANES))
        places = np.empty(len(keys), np.int64)
        padding_before = np.repeat(starts[:-1] - np.cumsum(counts) + counts, counts)
        places[np.argsort(keys, kind="stable")] = np.arange(len(keys)) + padding_before
        columns = aligned_zeros(5, starts[-1])
        origins = np.zeros(starts[-1], np.int64)
        for row, values in enumerate((offsets[:, 0], offsets[:, 1], zooms, planes, weights)):
            columns[row, places] = values
        origins[places] = np.arange(len(keys))
        return cls(starts, columns, origins)

    def without(self, silenced: NDArray[np.bool_]) -> Self:
        """The same table, in which some of the given entries weigh nothing."""
        columns = self.columns.copy()
        columns[_WEIGHT, silenced[self.origins]] = 0
        return self._replace(columns=columns)


class Voters(NamedTuple):
    """A key for each row of (x, y, scale, plane, weight)."""

    keys: Ints
    rows: Floats

    @classmethod
    def build(
        cls,
        keys: Ints,
        points: Doubles,
        scales: ArrayLike = 1,
        planes: ArrayLike = 0,
        weights: ArrayLike = 1,
    ) -> Self:
        rows = np.empty((len(keys), 5), np.float32)
        rows[:, :2], rows[:, 2], rows[:, 3], rows[:, 4] = points, scales, planes, weights
        return cls(np.ascontiguousarray(keys, np.int64), rows)


@step
def deposit(
    bins: Floats, start: int, places: Lanes, weights: Floats, first: int, factor: float
) -> None:
    """Add ``factor * weights[first + i]`` at eight flat places, counted from ``start``."""
    for lane in range(LANES):
        at = start + lane_index(places, lane)
        poke(bins, at, peek(bins, at) + np.float32(factor) * peek(weights, first + lane))


@step
def _votes(columns: Floats, at: int, rows: Floats, voter: int) -> tuple[Lanes, Lanes, Lanes]:
    pitch = columns.shape[1]
    scale = peek(rows, 5 * voter + 2)
    zoom = load(columns, _ZOOM * pitch + at)
    x = zoom * (peek(rows, 5 * voter) + scale * load(columns, _DX * pitch + at))
    y = zoom * (peek(rows, 5 * voter + 1) + scale * load(columns, _DY * pitch + at))
    return x, y, peek(rows, 5 * voter + 3) + load(columns, _PLANE * pitch + at)


@kernel
def _cast(starts: Ints, columns: Floats, keys: Ints, rows: Floats, bins: Floats) -> None:
    planes, height, width = bins.shape
    for voter in range(len(keys)):
        key, weight = peek(keys, voter), peek(rows, 5 * voter + 4)
        for at in range(peek(starts, key), peek(starts, key + 1), LANES):
            x, y, plane = _votes(columns, at, rows, voter)
            # A vote beyond the accumulator, or NaN, lands in its frame, which is cleared.
            column = floor(minimum(maximum(x + 1, 0), width - 1))
            row = floor(minimum(maximum(y + 1, 0), height - 1))
            place = (plane * height + row) * width + column
            place = where(plane > -0.5, where(plane < planes - 0.5, place, 0), 0)
            place = minimum(place, bins.size - 1)
            deposit(bins, 0, place, columns, _WEIGHT * columns.shape[1] + at, weight)


@kernel
def _collect(
    steps: Ints,
    columns: Floats,
    keys: Ints,
    rows: Floats,
    first: int,
    last: int,
    goal: Doubles,
    limits: Doubles,
    lanes: Floats,
    found: Ints,
    votes: Floats,
) -> int:
    """Returns how many votes lie in the ellipsoid ``goal``, or as many as ``found`` holds."""
    x0 = peek(goal, 0)
    y0 = peek(goal, 1)
    plane0 = peek(goal, 2)
    radius = peek(goal, 3)
    depth = peek(goal, 4)
    longest, axis = peek(limits, 0), int(peek(limits, 3))
    lowest, highest = peek(limits, 1), peek(limits, 2)
    count = 0
    for voter in range(first, last):
        reach = longest * peek(rows, 5 * voter + 2)
        gap = plane0 - peek(rows, 5 * voter + 3)
        apart = max(abs(peek(rows, 5 * voter) - x0), abs(peek(rows, 5 * voter + 1) - y0))
        if apart > radius + reach or gap < lowest - depth or gap > highest + depth:
            continue
        factor = _STEPS / 2 / reach
        middle = (peek(goal, axis) - peek(rows, 5 * voter + axis)) * factor + _STEPS / 2
        low = int(min(max(0.0, middle - radius * factor), _STEPS))
        high = int(min(max(0.0, middle + radius * factor + 1), _STEPS))
        run = peek(keys, voter) * (_STEPS + 1)
        for at in range(peek(steps, run + low) // LANES * LANES, peek(steps, run + high), LANES):
            x, y, plane = _votes(columns, at, rows, voter)
            u = (x - x0) * (1 / radius)
            v = (y - y0) * (1 / radius)
            w = (plane - plane0) * (1 / depth)
            weight = load(columns, _WEIGHT * columns.shape[1] + at) * peek(rows, 5 * voter + 4)
            weight = where(u * u + v * v + w * w < 1, weight, 0)
            inside = lane_bits(weight > 0)
            if inside and count + LANES <= len(found):
                store(lanes, 0, x)
                store(lanes, LANES, y)
                store(lanes, 2 * LANES, plane)
                store(lanes, 3 * LANES, weight)
                while inside:
                    lane = lowest_bit(inside)
                    inside &= inside - 1
                    poke(found, 2 * count, voter)
                    poke(found, 2 * count + 1, at + lane)
                    for field in range(4):
                        poke(votes, 4 * count + field, peek(lanes, field * LANES + lane))
                    count += 1
    return count


def empty_accumulator(planes: int, rows: int, columns: int) -> Floats:
    """Bins for ``0 <= x < columns`` and ``0 <= y < rows``, inside a frame of one more."""
    require(
        planes * (rows + 2) * (columns + 2) <= MAX_BINS,
        f"The search needs more than the limit of {MAX_BINS:,} voting bins. Use a smaller picture, "
        "or look for larger objects.",
    )
    return aligned_zeros(planes, rows + 2, columns + 2)


def cast(table: VoteTable, voters: Voters, bins: Floats) -> None:
    """Add every vote to the bin that it falls in."""
    _check_keys(table, voters)
    _cast(table.starts, table.columns, voters.keys, voters.rows, bins)
    bins[:, [0, -1]] = bins[:, :, [0, -1]] = 0


@kernel
def _cast_rays(
    rays: Floats, scale: float, least: float, steps: int, weights: Floats, bins: Floats
) -> None:
    _, height, width = bins.shape
    for ray in range(0, rays.size, 4):
        for at in range(0, steps, LANES):
            for sign in (1, -1):
                distances = (lane_numbers() + (at + least)) * sign
                x = scale * peek(rays, ray) + 1 + distances * peek(rays, ray + 2)
                y = scale * peek(rays, ray + 1) + 1 + distances * peek(rays, ray + 3)
                column = floor(minimum(maximum(x, 0), width - 1))
                row = floor(minimum(maximum(y, 0), height - 1))
                deposit(bins, 0, row * width + column, weights, at, 1.0)


def cast_rays(rays: Floats, side: float, least: float, most: float, bins: Floats) -> None:
    """Each row of (x, y, direction x, direction y) votes both ways, in one plane of such bins."""
    steps = math.ceil((most - least) / side) + 1
    weights = (np.arange(steps + LANES) < steps).astype(np.float32)
    _cast_rays(rays, 1 / side, least / side, steps, weights, bins)
    bins[:, [0, -1]] = bins[:, :, [0, -1]] = 0


def _check_keys(table: VoteTable, voters: Voters) -> None:
    inside = voters.keys.min(initial=0) >= 0 and voters.keys.max(initial=-1) < len(table.starts) - 1
    require(inside, "A voter's key lies outside the table.")


def strongest(
    bins: Floats, floor: float, limit: int | None = None, sigma: float = 0.0
) -> tuple[Doubles, Doubles]:
    """The highest peaks of each plane, after a blur: rows of (x, y, plane), and their heights."""
    _, rows, columns = bins.shape
    if sigma:  # the frames keep the planes apart
        bins = blur(bins.reshape(-1, columns), sigma).reshape(bins.shape)
    peaks = find_peaks(bins, floor)
    heights = bins.take(peaks)
    best = np.arange(len(peaks))
    if limit is not None and len(peaks) > limit:
        best = np.argpartition(-heights, limit)[:limit]
    best = best[np.argsort(-heights[best], kind="stable")]
    peaks = peaks[best]
    x = peaks % columns - 0.5 + peak_offsets(bins, peaks, 1)
    y = peaks // columns % rows - 0.5 + peak_offsets(bins, peaks, columns)
    return np.column_stack([x, y, peaks // (rows * columns)]), heights[best].astype(np.float64)


class Support(NamedTuple):
    """Votes, as the voter, the entry as it was given, and a row of (x, y, plane, weight)."""

    voters: Ints
    entries: Ints
    votes: Floats


class SortedTable(NamedTuple):
    """A table with zooms of 1, whose runs are sorted along an axis, so that few are tried."""

    table: VoteTable
    # The longest offset, the lowest and the highest plane, and the axis.
    limits: Doubles
    # For each key, the first entry whose offset reaches each of some even steps along the axis.
    steps: Ints

    @classmethod
    def build(
        cls,
        keys: NDArray[np.integer],
        key_count: int,
        offsets: Floats,
        planes: Floats,
        weights: Floats,
    ) -> Self:
        axis = int(np.abs(offsets).sum(axis=0).argmax())
        longest = float(np.abs(offsets).max(initial=0)) * 1.001 + 1e-6
        steps = ((offsets[:, axis] / longest + 1) * (_STEPS / 2)).astype(np.int64)
        order = np.argsort(steps, kind="stable")
        table = VoteTable.build(
            keys[order], key_count, offsets[order], planes[order], weights[order]
        )
        counts = np.bincount(keys * (_STEPS + 1) + steps + 1, minlength=key_count * (_STEPS + 1))
        firsts = table.starts[:-1, None] + counts.reshape(key_count, -1).cumsum(axis=1)
        limits = np.array([longest, planes.min(initial=0), planes.max(initial=0), axis], np.float64)
        return cls(table._replace(origins=np.append(order, 0)[table.origins]), limits, firsts)

    def without(self, silenced: NDArray[np.bool_]) -> Self:
        return self._replace(table=self.table.without(silenced))


class VoteFinder:
    """Finds who voted near a place, by casting their votes again. Not for several threads.

    The voters must be sorted by y.
    """

    def __init__(self, table: SortedTable, voters: Voters) -> None:
        _check_keys(table.table, voters)
        self.table = table
        self.voters = voters
        self._ys = voters.rows[:, 1].astype(np.float64)
        self._lanes = np.empty(4 * LANES, np.float32)
        self._make_room(_FIRST_ROOM)

    def _make_room(self, count: int) -> None:
        self._found = np.empty((count, 2), np.int64)  # each vote's voter and entry
        self._votes = np.empty((count, 4), np.float32)

    def near(
        self, x: float, y: float, plane: float, radius: float, depth: float, reach: float = np.inf
    ) -> Support:
        """The votes inside an ellipsoid, from voters at most ``reach`` above or below it."""
        table, limits, steps = self.table
        keys, rows = self.voters
        goal = np.array([x, y, plane, radius, depth])
        first, last = self._ys.searchsorted((y - reach, y + reach)).tolist()
        while True:
            room = self._lanes, self._found, self._votes
            count = _collect(steps, table.columns, keys, rows, first, last, goal, limits, *room)
            if count + LANES <= len(self._found):
                voters, entries = self._found[:count].T
                return Support(voters.copy(), table.origins[entries], self._votes[:count].copy())
            self._make_room(4 * len(self._found))


@kernel
def _climb(votes: Floats, mode: Doubles, growth: float, depth: float, weights: Floats) -> None:
    x, y, plane, radius = peek(mode, 0), peek(mode, 1), peek(mode, 2), peek(mode, 3)
    for remaining in range(_MAX_SHIFTS, -1, -1):
        mass = sum_u = sum_v = sum_w = np.float32(0)
        x0, y0, plane0 = np.float32(x), np.float32(y), np.float32(plane)
        across, along = np.float32(1 / radius), np.float32(1 / depth)
        for i in range(len(votes)):
            u, v = (peek(votes, 4 * i) - x0) * across, (peek(votes, 4 * i + 1) - y0) * across
            w = (peek(votes, 4 * i + 2) - plane0) * along
            nearness = np.float32(1) - (u * u + v * v + w * w)
            weight = peek(votes, 4 * i + 3) * np.float32(nearness > 0)
            poke(weights, i, weight * nearness)
            mass = mass + weight
            sum_u = sum_u + weight * u
            sum_v = sum_v + weight * v
            sum_w = sum_w + weight * w
        if not remaining or max(abs(sum_u), max(abs(sum_v), abs(sum_w))) <= 0.02 * mass:
            break
        x = x + radius * sum_u / mass
        y = y + radius * sum_v / mass
        plane = plane + depth * sum_w / mass
        radius *= math.exp(growth * depth * sum_w / mass)
    poke(mode, 0, x)
    poke(mode, 1, y)
    poke(mode, 2, plane)


def mean_shift(
    votes: Floats, start: Doubles, radius: float, depth: float, step: float
) -> tuple[Doubles, Floats]:
    """Climb to a mode of ``sum_i weight_i max(0, 1 - d_i^2)``, from a start at (x, y, plane).

    ``d`` counts in ``radius`` across and ``depth`` in planes, and the radius grows by ``step``
    with each plane. Returns the mode, and each vote's term of the sum there.

    References
    ----------
    Leibe and Schiele, "Scale-Invariant Object Categorization Using a Scale-Adaptive Mean-Shift
    Search", DAGM 2004.
    """
    mode = np.array([*start, radius])
    weights = np.empty(len(votes), np.float32)
    _climb(votes, mode, math.log(step), float(depth), weights)
    return mode[:3], weights
