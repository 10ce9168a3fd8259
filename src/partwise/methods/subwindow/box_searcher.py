"""One class's weights, and its search in one tile."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import apply_offsets
from partwise.core.schema import Shape
from partwise.detect.reach import tail_passes
from partwise.methods.subwindow.branch_and_bound import Limits, best_boxes
from partwise.methods.subwindow.word_grids import LEVEL_STEP, SIDE, Vocabulary, WordGrid

_FLOOR = -1.0  # the SVM's margin, below which no box is sought
_BOXES_AN_OBJECT = 0.75  # for each object that a tile has room for
_MAX_IOU = 0.55  # between the boxes of one search
_SUM_SHARE = 0.35  # of the score, beside the second SVM's
_MAX_OFFSET = 0.5  # of box regression


class Subwindows(NamedTuple):
    """Boxes in steps, with their vectors and the sums that the search gave them."""

    boxes: Ints
    vectors: Floats
    sums: Doubles


def normalised(vectors: Floats) -> Floats:
    """Signed roots at unit length. They tame repeated words, but are no sum over features."""
    roots = np.copysign(np.sqrt(np.abs(vectors)), vectors)
    return roots / np.sqrt(np.einsum("nd,nd->n", roots, roots) + np.float32(1e-6))[:, None]


@dataclass(frozen=True, eq=False)
class StackedSearchers:
    """The fields of every class's `BoxSearcher`, as a model file holds them."""

    aspects: Annotated[Doubles, Shape("classes", 2, above=1e-4, below=1e4)]
    min_side: Annotated[Doubles, Shape("classes", above=0)]
    context: Annotated[Doubles, Shape("classes", least=1, most=2)]
    weights: Annotated[Floats, Shape("classes", "length")]
    bias: Annotated[Doubles, Shape("classes")]
    second: Annotated[Floats, Shape("classes", "second_rows", "length")]
    second_biases: Annotated[Doubles, Shape("classes", 5)]


@dataclass(frozen=True, eq=False)
class BoxSearcher:
    """``second`` holds an SVM and four box regressors on `normalised` vectors, or no rows."""

    vocabulary: Vocabulary
    aspects: Doubles  # the least and the most
    min_side: float  # of a searched box
    context: float  # a searched box over its object
    weights: Floats
    bias: float
    second: Floats
    second_biases: Doubles

    @cached_property
    def folded(self) -> Floats:
        return self.vocabulary.folded(self.weights)

    @property
    def longest(self) -> int:
        """The longest side of a box, in steps."""
        return math.ceil(SIDE * LEVEL_STEP * math.sqrt(max(self.aspects[1], 1 / self.aspects[0])))

    def search(self, grid: WordGrid, floor: float = _FLOOR, effort: int = 1) -> Subwindows:
        """The best boxes: as many as the tile has room for, times ``effort``."""
        limits = Limits(SIDE**2 / LEVEL_STEP, SIDE**2 * LEVEL_STEP, *self.aspects)
        count = math.ceil(2 + _BOXES_AN_OBJECT * grid.tile.rows * grid.tile.columns / SIDE**2)
        maps = self.vocabulary.maps(grid, self.folded)
        boxes, sums = best_boxes(
            maps, effort * count, floor=floor - self.bias, max_iou=_MAX_IOU, limits=limits
        )
        return Subwindows(boxes, self.vocabulary.vectors(grid, boxes), sums + self.bias)

    def rescore(self, grid: WordGrid, found: Subwindows) -> tuple[Doubles, Doubles]:
        """The final boxes, in pixels, and their scores."""
        boxes = grid.tile.in_pixels(found.boxes, self.context)
        if not len(self.second):
            return boxes, found.sums
        outputs = (
            np.einsum("nd,kd->nk", normalised(found.vectors), self.second) + self.second_biases
        )
        scores = _SUM_SHARE * found.sums + (1 - _SUM_SHARE) * outputs[:, 0]
        return apply_offsets(boxes, outputs[:, 1:].clip(-_MAX_OFFSET, _MAX_OFFSET)), scores

    def find(self, grid: WordGrid, plausible: float) -> tuple[Doubles, Doubles]:
        """`rescore` ever more boxes, as long as the last ones still have a ``plausible`` score."""
        effort = 1
        earlier_count = 0
        while True:
            boxes, scores = self.rescore(grid, self.search(grid, effort=effort))
            if len(scores) <= earlier_count or not tail_passes(scores >= plausible):
                return boxes, scores
            effort *= 4
            earlier_count = len(scores)
