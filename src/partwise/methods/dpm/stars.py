"""Star models: a root, and parts at twice its resolution that move about their anchors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Annotated, NamedTuple, Self

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles, Floats, Ints, aligned_empty
from partwise.core.boxes import MIRRORED_OFFSETS
from partwise.core.errors import require
from partwise.core.lanes import WIDE
from partwise.core.schema import APART, Shape
from partwise.features.dense import FeatureSpace
from partwise.methods.dpm.placing import (
    MOVE_SCALE,
    gather_parts,
    gather_roots,
    multiply,
    place_parts,
)
from partwise.search.correlator import GridCorrelator, pack_rows
from partwise.search.filter_bank import MAX_WINDOW_SIDE, Score, Template

# A part's own parts, in cells of half the size of its own. Saved models rely on these.
SUBPART_SIZE = 4
SUBPART_REACH = 2

_NO_BONUSES = np.empty((0, 0, 0), np.float32)

Reach = Annotated[int, Meta(ge=0, le=16)]


def vector_length(root: Template, parts: int, size: int, subparts: int = 0) -> int:
    """``subparts`` is the number of each part's own."""
    cells = size**2 + subparts * SUBPART_SIZE**2
    used = root.weights.size + parts * (cells * root.weights.shape[2] + 4 * (1 + subparts))
    return -(-used // WIDE) * WIDE


class StarViews(NamedTuple):
    """The pieces of a star's vectors or weights. The last two are empty in a plain star."""

    root: Floats
    parts: Floats
    moves: Floats
    subparts: Floats
    submoves: Floats


class PartLayer:
    """The parts at one resolution. Each of their parents has equally many.

    ``anchors`` has shape (parents, parts of each, 2), in cells from the parent's corner.
    """

    def __init__(self, anchors: Ints, reach: int, filters: Floats, moves: Floats) -> None:
        self.anchors, self.reach, self.filters = anchors, reach, filters
        self.size = filters.shape[1]
        self.costs = moves * np.float32(MOVE_SCALE)  # for dx^2, dx, dy^2, dy
        self._packed = _aligned(pack_rows(filters))

    @cached_property
    def correlator(self) -> GridCorrelator:
        count = len(self.filters)
        return GridCorrelator(list(self.filters), [0] * count, [None] * count)

    def place(
        self, grid: Floats, parent: int, corners: Ints, bonuses: Floats = _NO_BONUSES
    ) -> tuple[Ints, Floats]:
        """The moves of one parent's parts, and their summed scores, for each corner of it."""
        count = self.anchors.shape[1]
        own = slice(parent * count, (parent + 1) * count)
        room = (2 * self.reach + 1) ** 2 + 8
        scratch = np.empty(room, np.int64), np.empty(room, np.float32)
        moves = np.empty((len(corners), count, 2), np.int64)
        totals = np.empty(len(corners), np.float32)
        parts = self._packed[own], self.size, self.anchors[parent], self.costs[own], self.reach
        place_parts(grid, *parts, corners, bonuses, *scratch, moves, totals)
        return moves, totals


@dataclass(frozen=True, eq=False)
class Star:
    """``score = weights . vector + bias``, for the placement of the parts that makes it highest.

    A placement's vector holds the root's window, each part's window, and each part's
    ``-MOVE_SCALE * (dx^2, dx, dy^2, dy)``. Then come the same for any parts of the parts.

    Attributes
    ----------
    root : the root as a detector of its own. Parts are placed at its peaks above ``floor``.
    anchors : each part's resting ``x, y``, in half cells from the root's top left corner
    size : the side of a part, in half cells
    reach : the longest move of a part along each axis
    regression, regression_bias : predictors of the offsets from the root's box to the object's
    subanchors : where any parts of the parts rest, in quarter cells from their parent's corner
    """

    root: Annotated[Template, APART]
    floor: Score
    anchors: Annotated[Ints, Shape("parts", 2, least=0, below=2 * MAX_WINDOW_SIDE)]
    size: Annotated[int, Meta(ge=1, le=2 * MAX_WINDOW_SIDE)]
    reach: Reach
    weights: Annotated[Floats, Shape("length")]
    bias: Score
    regression: Annotated[Floats | None, Shape(4, "length")] = None
    regression_bias: Annotated[Doubles, Shape(4)] = field(default_factory=lambda: np.zeros(4))
    subanchors: Annotated[
        Ints | None, Shape("parts", None, 2, least=0, below=4 * MAX_WINDOW_SIDE)
    ] = None

    def check(self) -> None:
        inside = self.anchors + self.size <= 2 * np.array(self.root.shape[::-1])
        require(len(self.anchors) and inside.all(), "a part lies outside its root")
        if self.subanchors is not None:
            inside = self.subanchors + SUBPART_SIZE <= 2 * self.size
            require(self.subanchors.size and inside.all(), "a part lies outside its parent")
        length = vector_length(self.root, len(self.anchors), self.size, self._subpart_count)
        require(len(self.weights) == length, "the weights of a star do not fit its parts")

    @property
    def _subpart_count(self) -> int:
        return 0 if self.subanchors is None else self.subanchors.shape[1]

    def split(self, vectors: Floats) -> StarViews:
        parts = len(self.anchors)
        subparts = parts * self._subpart_count
        depth = self.root.weights.shape[2]
        shapes = [
            self.root.weights.shape,
            (parts, self.size, self.size, depth),
            (parts, 4),
            (subparts, SUBPART_SIZE, SUBPART_SIZE, depth),
            (subparts, 4),
        ]
        ends = list(accumulate(map(math.prod, shapes), initial=0))
        return StarViews(
            *(
                vectors[..., start:stop].reshape(*vectors.shape[:-1], *shape)
                for shape, (start, stop) in zip(shapes, pairwise(ends), strict=True)
            )
        )

    @cached_property
    def layers(self) -> list[PartLayer]:
        """The root's parts, and then any parts of theirs."""
        views = self.split(self.weights)
        layers = [PartLayer(self.anchors[None], self.reach, views.parts, views.moves)]
        if self.subanchors is not None:
            layers.append(PartLayer(self.subanchors, SUBPART_REACH, views.subparts, views.submoves))
        return layers

    @property
    def costs(self) -> Floats:
        """Each part's price for ``dx^2, dx, dy^2, dy``."""
        return self.layers[0].costs

    @property
    def own_root(self) -> Template:
        """The root's share of ``weights``, with the star's bias."""
        weights = self.split(self.weights).root
        return replace(self.root, weights=weights, bias=self.bias, regression=None)

    @cached_property
    def _outputs(self) -> Floats:
        regression = [] if self.regression is None else [self.regression]
        return _aligned(np.vstack([self.weights, *regression]))

    def flip(self, vectors: Floats, space: FeatureSpace) -> Floats:
        """Turn vectors or weights into those of the mirrored star."""
        flipped = vectors.copy()
        views = self.split(flipped)
        for windows in (views.root, views.parts, views.subparts):
            windows[:] = space.mirrored(windows)
        for moves in (views.moves, views.submoves):
            moves[..., 1] *= -1
        return flipped

    def mirrored(self, space: FeatureSpace) -> Self:
        anchors = self.anchors.copy()
        anchors[:, 0] = 2 * self.root.shape[1] - self.size - anchors[:, 0]
        weights = self.flip(self.weights, space)
        flipped = replace(self, root=self.root.mirrored(space), anchors=anchors, weights=weights)
        if self.subanchors is not None:
            subanchors = self.subanchors.copy()
            subanchors[..., 0] = 2 * self.size - SUBPART_SIZE - subanchors[..., 0]
            flipped = replace(flipped, subanchors=subanchors)
        if self.regression is None:
            return flipped
        signs = MIRRORED_OFFSETS.astype(np.float32)
        regression = self.flip(self.regression, space) * signs[:, None]
        return replace(flipped, regression=regression, regression_bias=self.regression_bias * signs)

    def place(
        self, grid: Floats, places: Ints, finer: Sequence[tuple[Floats, Ints]]
    ) -> tuple[Floats, Ints]:
        """The vectors of the best placements, and the moves of the root's own parts.

        ``places`` are the roots' top left ``x, y`` in ``grid``. For each layer, ``finer`` has a
        grid that holds every move of its parts, and the same corners in that.
        """
        vectors = aligned_empty(len(places), len(self.weights))
        gather_roots(grid, *self.root.shape, places, vectors)
        (fine, corners), *deeper = finer
        parts = self.layers[0]
        bonuses = self._subpart_scores(*deeper[0]) if deeper else _NO_BONUSES
        moves, _ = parts.place(fine, 0, corners, bonuses)
        shifts = self.anchors + moves
        start = self.root.weights.size
        gather_parts(fine, self.size, corners[:, None] + shifts, moves, start, vectors)
        for (finest, corners), layer in zip(deeper, self.layers[1:], strict=True):
            parents = corners[:, None] + 2 * shifts
            by_part = np.ascontiguousarray(parents.transpose(1, 0, 2))
            placed = [layer.place(finest, part, own)[0] for part, own in enumerate(by_part)]
            submoves = np.concatenate(placed, axis=1)
            rests = (parents[:, :, None] + layer.anchors).reshape(submoves.shape)
            start += parts.filters.size + parts.costs.size
            gather_parts(finest, layer.size, rests + submoves, submoves, start, vectors)
        return vectors, moves

    def _subpart_scores(self, finest: Floats, corners: Ints) -> Floats:
        """What its own parts add to each part, for each root and each move of that part."""
        span = 2 * self.reach + 1
        moves = np.indices((span, span))[::-1].reshape(2, -1).T - self.reach
        scores = []
        for part, anchor in enumerate(self.anchors):
            moved = np.ascontiguousarray((corners[:, None] + 2 * (anchor + moves)).reshape(-1, 2))
            scores.append(self.layers[1].place(finest, part, moved)[1])
        return np.reshape(scores, (len(self.anchors), len(corners), len(moves)))

    def judge(self, vectors: Floats) -> Floats:
        """Rows of a score and four box offsets, without their biases."""
        out = np.zeros((5, len(vectors) + 8), np.float32)
        multiply(vectors[:, None], self._outputs, np.arange(len(vectors) + 8), out)
        return out[:, : len(vectors)].T

    def part_boxes(self, moves: Ints) -> Doubles:
        """In cells from the root's top left corner."""
        corners = self.anchors + moves
        return np.concatenate([corners, corners + self.size], axis=-1) / 2


def _aligned(array: Floats) -> Floats:
    copy = aligned_empty(*array.shape)
    copy[:] = array
    return copy
