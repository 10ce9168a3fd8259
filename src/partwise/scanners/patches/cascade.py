"""The attentional cascade: stages of small trees, run on sixteen neighbouring windows at a time."""

import functools
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Bools, Floats, Ints, aligned_empty
from partwise.core.boxes import Size
from partwise.core.errors import require
from partwise.core.kernel import kernel, step
from partwise.core.lanes import (
    WIDE,
    Lanes,
    has_bit,
    lane_bits,
    load_rectangles,
    load_wide,
    lowest_bit,
    maximum,
    peek,
    poke,
    splat_wide,
    sqrt,
    store,
    where,
)
from partwise.core.schema import Shape
from partwise.scanners.patches.haar import MID_GREY, corners_of, integrate

MAX_WINDOW = 250  # pixels a side: the sums of a larger window would overflow
_CODES = 256  # of a local binary pattern
_WORDS = _CODES // 32  # that hold a bit for each
_EVEN = 0x55555555  # every other bit
_ALL = (1 << WIDE) - 1  # a bit for each lane
NODE_COLUMNS = ("rectangles", "weights", "tilted", "thresholds", "children", "leaves")


class _PackedCascade(NamedTuple):
    """A cascade as the kernel reads it, with each tree's nodes in reverse: children come first."""

    numbers: Floats  # for each node: three weights, the threshold, and the left and right leaf
    links: NDArray[np.int32]  # its number in its tree, and those of its children, or 0
    subsets: NDArray[np.int32]  # for LBP: a bit for each code that goes left
    stage_ends: Ints  # in nodes
    stage_thresholds: Floats
    stumps: bool
    cumulative: bool


@step
def _rectangle(sums: NDArray[np.int32], at: int, corners: NDArray[np.uint32], k: int) -> Lanes:
    a, b, c, d = peek(corners, k), peek(corners, k + 1), peek(corners, k + 2), peek(corners, k + 3)
    return load_rectangles(sums, at + a, at + b, at + c, at + d)


@step
def _haar(
    sums: NDArray[np.int32], at: int, corners: NDArray[np.uint32], numbers: Floats, node: int
) -> Lanes:
    value = peek(numbers, 6 * node) * _rectangle(sums, at, corners, 12 * node)
    value += peek(numbers, 6 * node + 1) * _rectangle(sums, at, corners, 12 * node + 4)
    if peek(numbers, 6 * node + 2):
        value += peek(numbers, 6 * node + 2) * _rectangle(sums, at, corners, 12 * node + 8)
    return value


@step
def _block(sums: NDArray[np.int32], at: int, corners: NDArray[np.uint32], k: int) -> Lanes:
    """Of a grid of 4 x 4 corners. Inlined, neighbouring blocks share their loads."""
    a, b, c, d = peek(corners, k), peek(corners, k + 1), peek(corners, k + 4), peek(corners, k + 5)
    return load_rectangles(sums, at + a, at + b, at + c, at + d)


@step
def _pattern(sums: NDArray[np.int32], at: int, corners: NDArray[np.uint32], node: int) -> Lanes:
    """A bit for each block that is at least as bright as the middle, clockwise from top left."""
    k = 16 * node
    middle = _block(sums, at, corners, k + 5)
    code = where(_block(sums, at, corners, k) < middle, 0, 128)
    code += where(_block(sums, at, corners, k + 1) < middle, 0, 64)
    code += where(_block(sums, at, corners, k + 2) < middle, 0, 32)
    code += where(_block(sums, at, corners, k + 6) < middle, 0, 16)
    code += where(_block(sums, at, corners, k + 10) < middle, 0, 8)
    code += where(_block(sums, at, corners, k + 9) < middle, 0, 4)
    code += where(_block(sums, at, corners, k + 8) < middle, 0, 2)
    return code + where(_block(sums, at, corners, k + 4) < middle, 0, 1)


@step
def _add_trees(
    sums: NDArray[np.int32],
    at: int,
    corners: NDArray[np.uint32],
    packed: _PackedCascade,
    first: int,
    last: int,
    norm: Lanes,
    total: Lanes,
    scratch: Floats,
) -> Lanes:
    numbers, links = packed.numbers, packed.links
    if packed.stumps and packed.subsets.size:
        for node in range(first, last):
            low = has_bit(packed.subsets, _WORDS * node, _pattern(sums, at, corners, node))
            total += where(low, peek(numbers, 6 * node + 4), peek(numbers, 6 * node + 5))
        return total
    if packed.stumps:
        for node in range(first, last):
            low = _haar(sums, at, corners, numbers, node) < peek(numbers, 6 * node + 3) * norm
            total += where(low, peek(numbers, 6 * node + 4), peek(numbers, 6 * node + 5))
        return total
    for node in range(first, last):
        if packed.subsets.size:
            low = has_bit(packed.subsets, _WORDS * node, _pattern(sums, at, corners, node))
        else:
            low = _haar(sums, at, corners, numbers, node) < peek(numbers, 6 * node + 3) * norm
        # Slot 0 holds zeros, and a node with a child has a leaf of 0 on that side.
        left = peek(numbers, 6 * node + 4) + load_wide(scratch, WIDE * peek(links, 3 * node + 1))
        right = peek(numbers, 6 * node + 5) + load_wide(scratch, WIDE * peek(links, 3 * node + 2))
        if peek(links, 3 * node):
            store(scratch, WIDE * peek(links, 3 * node), where(low, left, right))
        else:
            total += where(low, left, right)
    return total


@step
def _passed_over(failed: int, first_is: int) -> int:
    """OpenCV passes over the window after one that failed the first stage, if it looked at that.

    So in each run of failing lanes it looks at every other one, from the first. Adding a run's
    first bit carries through the run, which tells the runs that start at odd lanes from the rest.
    """
    failed &= ~first_is
    odd_starts = failed & ~(failed << 1) & ~_EVEN
    odd_runs = failed & ~(failed + odd_starts)
    looked_at = (odd_runs & ~_EVEN) | (failed & ~odd_runs & _EVEN)
    return looked_at << 1 | first_is


@kernel
def _scan(
    sums: NDArray[np.int32],
    corners: NDArray[np.uint32],
    inner: NDArray[np.uint32],
    packed: _PackedCascade,
    lines: Ints,
    area: float,
    least_contrast: float,
    skips: bool,
    scratch: Floats,
    places: Ints,
    scores: Floats,
) -> int:
    """``lines`` has rows of (top, number of windows), and ``places`` gets (line, window)."""
    pitch = sums.shape[2]
    floor = (area * least_contrast) ** 2
    count = 0
    for line in range(len(lines)):
        skipped = 0
        columns = lines[line, 1]
        for column in range(0, columns, WIDE):
            at = lines[line, 0] * 3 * pitch + column
            alive = _ALL >> max(column + WIDE - columns, 0)
            norm = total = splat_wide(0)
            if least_contrast or not packed.subsets.size:
                offset = _rectangle(sums, at, inner, 0) - area * MID_GREY
                variance = area * _rectangle(sums, at + pitch, inner, 0) - offset * offset
                alive &= lane_bits(variance > floor) if least_contrast else _ALL
                norm = sqrt(maximum(variance, 0))
            first = 0
            if not alive:
                skipped = 0
            for stage in range(len(packed.stage_ends)):
                if not alive:
                    break
                last = peek(packed.stage_ends, stage)
                start = total if packed.cumulative else splat_wide(0)
                total = _add_trees(sums, at, corners, packed, first, last, norm, start, scratch)
                failed = lane_bits(total < peek(packed.stage_thresholds, stage))
                first = last
                if stage == 0 and skips:
                    skipped = _passed_over(failed & alive, skipped >> WIDE)
                    failed |= skipped
                alive &= ~failed
            store(scores, len(scores) - WIDE, total)
            while alive:
                lane = lowest_bit(alive)
                places[count, 0], places[count, 1] = line, column + lane
                poke(scores, count, peek(scores, len(scores) - WIDE + lane))
                count += 1
                alive &= alive - 1
    return count


def _empty(dtype: type, *row_shape: int) -> Any:
    return lambda: np.empty((0, *row_shape), dtype)


@dataclass(frozen=True, eq=False)
class Cascade:
    """A window passes a stage if the leaves that it reaches add up to the stage's threshold.

    A Haar node goes left if ``sum_k weights[k] * sum(rectangles[k]) < threshold * area * sigma``.
    An LBP node goes left if its code is in its subset.

    Attributes
    ----------
    size : the window's width and height
    rectangles, weights, tilted, thresholds : of each node. A rectangle is x, y, width, height.
    children, leaves : left and right. A child counts from its tree's root, and 0 means the leaf.
    tree_ends, stage_ends : the nodes up to each tree's end, and the trees up to each stage's
    subsets : (nodes, 256) for LBP, otherwise (0, 256)
    cumulative : each stage goes on from the sum of the one before.
    """

    size: Size
    rectangles: Annotated[Ints, Shape("nodes", 3, 4)] = field(
        default_factory=_empty(np.int64, 3, 4)
    )
    weights: Annotated[Floats, Shape("nodes", 3)] = field(default_factory=_empty(np.float32, 3))
    tilted: Annotated[Bools, Shape("nodes")] = field(default_factory=_empty(bool))
    thresholds: Annotated[Floats, Shape("nodes")] = field(default_factory=_empty(np.float32))
    children: Annotated[Ints, Shape("nodes", 2)] = field(default_factory=_empty(np.int64, 2))
    leaves: Annotated[Floats, Shape("nodes", 2)] = field(default_factory=_empty(np.float32, 2))
    tree_ends: Annotated[Ints, Shape("trees")] = field(default_factory=_empty(np.int64))
    stage_ends: Annotated[Ints, Shape("stages")] = field(default_factory=_empty(np.int64))
    stage_thresholds: Annotated[Floats, Shape("stages")] = field(default_factory=_empty(np.float32))
    subsets: Annotated[Bools, Shape(None, _CODES)] = field(default_factory=_empty(bool, _CODES))
    cumulative: bool = False

    def __post_init__(self) -> None:
        """Nothing that fails these checks can reach the kernel."""
        width, height = self.size
        require(
            min(self.size) >= 3 and max(self.size) <= MAX_WINDOW,
            f"the window is {width}x{height}, but its sides must be 3 to {MAX_WINDOW} px",
        )
        nodes = len(self.rectangles)
        require(len(self.subsets) in (0, nodes), "its nodes and their subsets differ in number")
        for ends, last in ((self.tree_ends, nodes), (self.stage_ends, len(self.tree_ends))):
            in_order = (np.diff(ends, prepend=0) > 0).all() and ends[-1:].sum() == last
            require(in_order, "a stage or a tree is empty or out of range")
        numbers, counts = self._numbers_in_trees()
        later = (self.children > numbers[:, None]) & (self.children < counts[:, None])
        for node in np.flatnonzero(~(later | (self.children == 0)).all(axis=1))[:1]:
            require(False, f"node {node} has a child that is out of range")
        xs, ys = self._corners
        outside = (xs < 0) | (xs > width) | (ys < 0) | (ys > height)
        wrong = outside.any(axis=(1, 2)) | (self.rectangles < 0).any(axis=(1, 2))
        for node in np.flatnonzero(wrong | (self.rectangles > MAX_WINDOW).any(axis=(1, 2)))[:1]:
            require(False, f"node {node} has a rectangle outside the {width}x{height} window")

    def _numbers_in_trees(self) -> tuple[Ints, Ints]:
        counts = np.diff(self.tree_ends, prepend=0)
        numbers = np.arange(len(self.rectangles)) - np.repeat(self.tree_ends - counts, counts)
        return numbers, np.repeat(counts, counts)

    @functools.cached_property
    def _corners(self) -> tuple[Ints, Ints]:
        if not len(self.subsets):
            return corners_of(self.rectangles, self.tilted[:, None])
        down, across = np.indices((4, 4))
        x, y, width, height = self.rectangles[:, 0].T[..., None, None]
        return x + across * width, y + down * height

    @functools.cached_property
    def _order(self) -> Ints:
        numbers, counts = self._numbers_in_trees()
        return np.arange(len(numbers)) + counts - 1 - 2 * numbers

    @functools.cached_property
    def _packed(self) -> _PackedCascade:
        leaves = np.where(self.children == 0, self.leaves, 0)
        numbers = np.column_stack([self.weights, self.thresholds, leaves]).astype(np.float32)
        links = np.column_stack([self._numbers_in_trees()[0], self.children]).astype(np.int32)
        subsets = np.packbits(self.subsets, axis=1, bitorder="little").view("<i4").astype(np.int32)
        return _PackedCascade(
            numbers[self._order],
            links[self._order],
            subsets[self._order[: len(subsets)]],
            self.tree_ends[self.stage_ends - 1],
            self.stage_thresholds.astype(np.float32),
            not self.children.any(),
            self.cumulative,
        )

    @functools.cached_property
    def _layouts(self) -> dict[tuple[int, int], tuple[NDArray[np.uint32], NDArray[np.uint32]]]:
        return {}

    def _offsets(self, pitch: int, stride: int) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
        """Where the nodes' corners, and those of the window's inner part, lie in `integrate`'s."""
        if (pitch, stride) not in self._layouts:

            def place(xs: Ints, ys: Ints) -> Ints:
                return ys * 3 * pitch + xs // stride + xs % stride * (pitch // 2)

            nodes = place(*self._corners) + 2 * pitch * self.tilted[:, None, None]
            inner = place(*corners_of(np.array([1, 1, self.size[0] - 2, self.size[1] - 2])))
            nodes = nodes[self._order]
            self._layouts[pitch, stride] = nodes.astype(np.uint32), inner.astype(np.uint32)
        return self._layouts[pitch, stride]

    def scan(
        self, plane: Floats, strides: tuple[int, int], least_contrast: float
    ) -> tuple[Ints, Floats]:
        """The ``x, y`` and the last sum of each window that passes. The stride in x is 1 or 2.

        A window whose standard deviation is at most ``least_contrast`` fails at once.
        """
        height, width = plane.shape
        lines = self.lines(0, height, width, strides)
        return self.scan_lines(plane, lines, strides[0], least_contrast)

    def lines(self, top: int, height: int, width: int, strides: tuple[int, int]) -> Ints:
        """Rows of (top, number of windows), for a part of a plane that starts at its left edge."""
        tops = np.arange(top, top + height - self.size[1] + 1, strides[1])
        columns = max((width - self.size[0]) // strides[0] + 1, 0)
        return np.column_stack([tops, np.full(len(tops), columns)])

    def scan_lines(
        self, plane: Floats, lines: Ints, stride: int, least_contrast: float, skip: bool = False
    ) -> tuple[Ints, Floats]:
        """`scan` along some `lines`, so that one plane can hold several small levels."""
        height, width = plane.shape
        windows = int(lines[:, 1].sum())
        if not windows:
            return np.empty((0, 2), np.int64), np.empty(0, np.float32)
        # Few pitches make few layouts, and no power of two means fewer clashes in the cache.
        pitch = (1 << (width - 1).bit_length()) + 3 * WIDE
        sums = aligned_empty(height + 1, 3, pitch).view(np.int32)
        squares = bool(least_contrast) or not len(self.subsets)
        scratch = np.zeros((5, pitch), np.int32)
        integrate(np.ascontiguousarray(plane), stride, squares, self._is_tilted, scratch, sums)
        places = np.empty((windows, 2), np.int64)
        scores = np.empty(windows + WIDE, np.float32)
        count = _scan(
            sums,
            *self._offsets(pitch, stride),
            self._packed,
            lines,
            float((self.size[0] - 2) * (self.size[1] - 2)),
            float(least_contrast),
            skip,
            np.zeros(WIDE * self._largest_tree, np.float32),
            places,
            scores,
        )
        line, column = places[:count].T
        return np.column_stack([column * stride, lines[line, 0]]), scores[:count].copy()

    @functools.cached_property
    def _is_tilted(self) -> bool:
        return bool(self.tilted.any())

    @functools.cached_property
    def _largest_tree(self) -> int:
        return int(np.diff(self.tree_ends, prepend=0).max(initial=1))

    def judge(self, windows: NDArray[np.uint8] | Floats) -> Floats:
        """The last sum of each of a stack of windows, or minus infinity if it does not pass."""
        width, height = self.size
        scores = np.full(len(windows), -np.inf, np.float32)
        for start in range(0, len(windows), 512):
            stack = windows[start : start + 512].reshape(-1, width).astype(np.float32)
            places, sums = self.scan(stack, (1, height), 0)
            scores[start + places[:, 1] // height] = sums
        return scores

    def independent(self) -> Self:
        """The same decisions from stages that each start at 0, by repeating the earlier trees."""
        if not self.cumulative:
            return self
        nodes = np.concatenate([np.arange(end) for end in self.tree_ends[self.stage_ends - 1]])
        counts = np.diff(self.tree_ends, prepend=0)
        columns = {name: getattr(self, name)[nodes] for name in NODE_COLUMNS}
        return replace(
            self,
            **columns,
            tree_ends=np.concatenate([counts[:end] for end in self.stage_ends]).cumsum(),
            stage_ends=self.stage_ends.cumsum(),
            cumulative=False,
        )
