"""Star models: a root, and parts at twice its resolution that move about their anchors."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles, Floats, Ints, aligned_empty
from partwise.core.boxes import MIRRORED_OFFSETS
from partwise.core.errors import require
from partwise.core.kernel import kernel, step
from partwise.core.lanes import LANES, WIDE, load, peek, poke, store
from partwise.core.schema import APART, Shape
from partwise.features.dense import FeatureSpace
from partwise.search.correlation import Correlator, pack_rows, respond
from partwise.search.filter_bank import MAX_WINDOW_SIDE, Score, Template

# Moves enter a placement's vector at this scale, which sets how firmly the SVM holds their costs.
MOVE_SCALE = 0.25

Reach = Annotated[int, Meta(ge=0, le=16)]


@kernel
def _place_parts(
    grid: Floats,
    filters: Floats,
    size: int,
    anchors: Ints,
    costs: Floats,
    reach: int,
    corners: Ints,
    places: Ints,
    sums: Floats,
    moves: Ints,
) -> None:
    """The best ``dx, dy`` of each part, for roots whose top left cells are ``corners``."""
    width = grid.shape[1]
    span = 2 * reach + 1
    for root in range(len(corners)):
        for part in range(len(anchors)):
            left = corners[root, 0] + anchors[part, 0] - reach
            top = corners[root, 1] + anchors[part, 1] - reach
            for y in range(span):
                for x in range(span):
                    poke(places, y * span + x, (top + y) * width + left + x)
            first = part * (filters.size // len(anchors))
            respond(grid, filters, first, size, size, places, span * span, sums)
            best, best_x, best_y = -np.inf, 0, 0
            for dy in range(-reach, reach + 1):
                along = (costs[part, 2] * dy + costs[part, 3]) * dy
                for dx in range(-reach, reach + 1):
                    score = peek(sums, (dy + reach) * span + dx + reach)
                    score -= along + (costs[part, 0] * dx + costs[part, 1]) * dx
                    if score > best:
                        best, best_x, best_y = score, dx, dy
            moves[root, part, 0], moves[root, part, 1] = best_x, best_y


@step
def _copy_window(
    grid: Floats, left: int, top: int, rows: int, columns: int, out: Floats, to: int
) -> int:
    _, width, depth = grid.shape
    for row in range(top, top + rows):
        at = (row * width + left) * depth
        for lane in range(0, columns * depth, LANES):
            store(out, to + lane, load(grid, at + lane))
        to += columns * depth
    return to


@kernel
def _gather(
    grid: Floats,
    fine: Floats,
    shape: tuple[int, int, int],
    places: Ints,
    corners: Ints,
    anchors: Ints,
    moves: Ints,
    out: Floats,
) -> None:
    rows, columns, size = shape
    for root in range(len(places)):
        to = root * out.shape[1]
        to = _copy_window(grid, places[root, 0], places[root, 1], rows, columns, out, to)
        for part in range(len(anchors)):
            left = corners[root, 0] + anchors[part, 0] + moves[root, part, 0]
            top = corners[root, 1] + anchors[part, 1] + moves[root, part, 1]
            to = _copy_window(fine, left, top, size, size, out, to)
        for axis in range(2 * len(anchors)):
            move = peek(moves, 2 * root * len(anchors) + axis)
            poke(out, to, -MOVE_SCALE * move * move)
            poke(out, to + 1, -MOVE_SCALE * move)
            to += 2
        for spare in range(to, (root + 1) * out.shape[1]):
            poke(out, spare, 0)


@kernel
def _multiply(vectors: Floats, filters: Floats, places: Ints, out: Floats) -> None:
    count, _, length = vectors.shape
    for k in range(len(filters)):
        respond(vectors, filters, k * length, 1, 1, places, count, out[k])


def vector_length(root: Template, parts: int, size: int) -> int:
    used = root.weights.size + parts * (size * size * root.weights.shape[2] + 4)
    return -(-used // WIDE) * WIDE


class StarViews(NamedTuple):
    """The pieces of a star's vectors or weights."""

    root: Floats
    parts: Floats
    moves: Floats


@dataclass(frozen=True, eq=False)
class Star:
    """``score = weights . vector + bias``, for the placement of the parts that makes it highest.

    A placement's vector holds the root's window, each part's window, and each part's
    ``-MOVE_SCALE * (dx^2, dx, dy^2, dy)``.

    Attributes
    ----------
    root : the root as a detector of its own. Parts are placed at its peaks above ``floor``.
    anchors : each part's resting ``x, y``, in half cells from the root's top left corner
    size : the side of a part, in half cells
    reach : the longest move of a part along each axis
    regression, regression_bias : predictors of the offsets from the root's box to the object's
    """

    root: Annotated[Template, APART]
    floor: Score
    anchors: Annotated[Ints, Shape(None, 2, least=0, below=2 * MAX_WINDOW_SIDE)]
    size: Annotated[int, Meta(ge=1, le=2 * MAX_WINDOW_SIDE)]
    reach: Reach
    weights: Annotated[Floats, Shape("length")]
    bias: Score
    regression: Annotated[Floats | None, Shape(4, "length")] = None
    regression_bias: Annotated[Doubles, Shape(4)] = field(default_factory=lambda: np.zeros(4))

    def check(self) -> None:
        inside = self.anchors + self.size <= 2 * np.array(self.root.shape[::-1])
        require(len(self.anchors) and inside.all(), "a part lies outside its root")
        length = vector_length(self.root, len(self.anchors), self.size)
        require(len(self.weights) == length, "the weights of a star do not fit its parts")

    def split(self, vectors: Floats) -> StarViews:
        lead = vectors.shape[:-1]
        parts = len(self.anchors)
        part_shape = self.size, self.size, self.root.weights.shape[2]
        root_end = self.root.weights.size
        parts_end = root_end + parts * math.prod(part_shape)
        return StarViews(
            vectors[..., :root_end].reshape(*lead, *self.root.weights.shape),
            vectors[..., root_end:parts_end].reshape(*lead, parts, *part_shape),
            vectors[..., parts_end : parts_end + 4 * parts].reshape(*lead, parts, 4),
        )

    @cached_property
    def costs(self) -> Floats:
        """Each part's price for ``dx^2, dx, dy^2, dy``."""
        return self.split(self.weights).moves * np.float32(MOVE_SCALE)

    @property
    def own_root(self) -> Template:
        """The root's share of ``weights``, with the star's bias."""
        weights = self.split(self.weights).root
        return replace(self.root, weights=weights, bias=self.bias, regression=None)

    @cached_property
    def part_correlator(self) -> Correlator:
        count = len(self.anchors)
        return Correlator(list(self.split(self.weights).parts), [0] * count, [None] * count)

    @cached_property
    def _part_filters(self) -> Floats:
        return _aligned(pack_rows(self.split(self.weights).parts))

    @cached_property
    def _outputs(self) -> Floats:
        regression = [] if self.regression is None else [self.regression]
        return _aligned(np.vstack([self.weights, *regression]))

    def flip(self, vectors: Floats, space: FeatureSpace) -> Floats:
        """Turn vectors or weights into those of the mirrored star."""
        flipped = vectors.copy()
        root, parts, moves = self.split(flipped)
        root[:] = space.mirrored(root)
        parts[:] = space.mirrored(parts)
        moves[..., 1] *= -1
        return flipped

    def mirrored(self, space: FeatureSpace) -> Self:
        anchors = self.anchors.copy()
        anchors[:, 0] = 2 * self.root.shape[1] - self.size - anchors[:, 0]
        weights = self.flip(self.weights, space)
        flipped = replace(self, root=self.root.mirrored(space), anchors=anchors, weights=weights)
        if self.regression is None:
            return flipped
        signs = MIRRORED_OFFSETS.astype(np.float32)
        regression = self.flip(self.regression, space) * signs[:, None]
        return replace(flipped, regression=regression, regression_bias=self.regression_bias * signs)

    def place(self, grid: Floats, places: Ints, fine: Floats, corners: Ints) -> tuple[Floats, Ints]:
        """The vectors and the moves of the best placements.

        ``places`` are the roots' top left ``x, y`` in ``grid``, and ``corners`` the same in
        ``fine``, which must hold ``reach`` more cells all round each root.
        """
        room = (2 * self.reach + 1) ** 2 + 8
        moves = np.empty((len(places), len(self.anchors), 2), np.int64)
        scratch = np.empty(room, np.int64), np.empty(room, np.float32)
        parts = self._part_filters, self.size, self.anchors, self.costs, self.reach
        _place_parts(fine, *parts, corners, *scratch, moves)
        vectors = aligned_empty(len(places), len(self.weights))
        shape = *self.root.shape, self.size
        _gather(grid, fine, shape, places, corners, self.anchors, moves, vectors)
        return vectors, moves

    def judge(self, vectors: Floats) -> Floats:
        """Rows of a score and four box offsets, without their biases."""
        out = np.zeros((5, len(vectors) + 8), np.float32)
        _multiply(vectors[:, None], self._outputs, np.arange(len(vectors) + 8), out)
        return out[:, : len(vectors)].T

    def part_boxes(self, moves: Ints) -> Doubles:
        """In cells from the root's top left corner."""
        corners = self.anchors + moves
        return np.concatenate([corners, corners + self.size], axis=-1) / 2


def _aligned(array: Floats) -> Floats:
    copy = aligned_empty(*array.shape)
    copy[:] = array
    return copy
