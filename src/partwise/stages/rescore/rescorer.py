"""A second opinion on each candidate: a linear SVM and box regression on its stretched box."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import MIRRORED_OFFSETS, apply_offsets, around, sizes
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.core.schema import APART, Shape
from partwise.detect.candidates import Candidates
from partwise.features.catalogue import describe_extractor, restore_extractor
from partwise.features.dense import FeatureSpace
from partwise.imaging.octaves import Octaves
from partwise.search.suppression import suppress
from partwise.training.augment import area_preserving_stretch

OBJECT_CELLS = 80  # the area of an object in its window
_MAX_OFFSET = 0.5  # of a box's move, in its sides, and of the log of its growth
_SHORTLIST_SHARE = 0.4  # of the candidates, which are scored again in their better box
_DUPLICATE_IOU = 0.75  # from which two improved boxes count as one
_BATCH = 64  # windows, which bounds memory


@dataclass(frozen=True, eq=False)
class Rescorer:
    """``filters`` holds the SVM and four box regressors. ``box`` is the object's, in cells.

    With ``sides``, their mirror images are tried too, and the better side's offsets are taken.
    """

    space: Annotated[FeatureSpace, APART]
    filters: Annotated[Floats, Shape(5, None, None, "depth")]
    biases: Annotated[Doubles, Shape(5)]
    box: Annotated[Doubles, Shape(4, above=-100, below=100)]
    sides: bool

    @classmethod
    def blank(cls, space: FeatureSpace, log_aspect: float, context: bool, mirror: bool) -> Self:
        """An untrained one. With ``context``, its window has a cell more around the object."""
        stretch = area_preserving_stretch(log_aspect)
        extent = np.round(math.sqrt(OBJECT_CELLS) * stretch).clip(3, 26)
        window = extent + 2 * context
        filters = np.zeros((5, int(window[1]), int(window[0]), space.depth), np.float32)
        box = around(window / 2, extent)
        return cls(space, filters, np.zeros(5), box, mirror and space.can_mirror)

    def check(self) -> None:
        require(self.filters.size and sizes(self.box).min() >= 1, "a rescorer's window is empty")

    def write(self, file: ModelFile) -> dict[str, Any]:
        return file.put(self) | {"features": describe_extractor(self.space.extractor)}

    @classmethod
    def read(cls, file: ModelFile, entry: dict[str, Any], custom_grid: Any = None) -> Self:
        custom = custom_grid if entry["features"]["kind"] == "custom" else None
        space = FeatureSpace(restore_extractor(entry["features"], custom))
        return file.get(cls, entry, {"space": space}, depth=space.depth)

    def windows(self, picture: Octaves, boxes: Doubles) -> Floats:
        """Describe each box as if it were stretched to fill ``box``."""
        space = self.space
        _, rows, columns, depth = self.filters.shape
        cell_sizes = sizes(boxes) / sizes(self.box)
        origins = boxes[:, :2] - self.box[:2] * cell_sizes
        # A cell more on each side gives the outer cells their true neighbours.
        halo = 1 + space.trim / 2
        ends = origins + (np.array([columns, rows]) + halo) * cell_sizes
        frames = np.hstack([origins - halo * cell_sizes, ends])
        pixels = [(cells + 2 + space.trim) * space.cell for cells in (rows, columns)]
        windows = np.empty((len(boxes), rows, columns, depth), np.float32)
        for window, frame in zip(windows, frames.tolist(), strict=True):
            window[:] = space.describe(picture.crop(frame, *pixels))[1:-1, 1:-1]
        to_original, size = picture.turned_from or (np.eye(2, 3), picture.size)
        matrices = np.tile(np.eye(3), (len(boxes), 1, 1))
        matrices[:, [0, 1], [0, 1]] = cell_sizes
        matrices[:, :2, 2] = origins
        windows[space.outside(to_original @ matrices, rows, columns, size)] = space.padding
        return windows

    @cached_property
    def _both_ways(self) -> tuple[Floats, Doubles]:
        if not self.sides:
            return self.filters[None], self.biases[None]
        signs = np.append(1, MIRRORED_OFFSETS)
        mirrored = self.space.mirrored(self.filters) * signs.astype(np.float32)[:, None, None, None]
        return np.stack([self.filters, mirrored]), np.stack([self.biases, self.biases * signs])

    def judge(self, windows: Floats) -> tuple[Doubles, Doubles, Ints]:
        """Each window's score, its offsets, and whether it faces the mirrored way."""
        filters, biases = self._both_ways
        length = self.filters[0].size
        rows = windows.reshape(-1, length)
        outputs = np.einsum("nd,skd->nsk", rows, filters.reshape(-1, 5, length)) + biases
        side = outputs[:, :, 0].argmax(axis=1)
        best = outputs[np.arange(len(side)), side]
        return best[:, 0], best[:, 1:].clip(-_MAX_OFFSET, _MAX_OFFSET), side

    def _score_and_regress(self, picture: Octaves, boxes: Doubles) -> tuple[Doubles, Doubles]:
        scores = np.empty(len(boxes))
        offsets = np.empty_like(boxes)
        for start in range(0, len(boxes), _BATCH):
            rows = slice(start, start + _BATCH)
            scores[rows], offsets[rows], _ = self.judge(self.windows(picture, boxes[rows]))
        return scores, apply_offsets(boxes, offsets)

    def shortlist(
        self, picture: Octaves, boxes: Doubles, floors: Doubles | float = math.inf
    ) -> tuple[Ints, Doubles]:
        """The rows of the best boxes and of all that reach their floor, and their better boxes."""
        scores, better = self._score_and_regress(picture, boxes)
        kept = suppress(better, scores, iou=_DUPLICATE_IOU)
        among_best = np.arange(len(kept)) < _SHORTLIST_SHARE * len(boxes)
        kept = kept[among_best | (scores >= floors)[kept]]
        return kept, better[kept]

    def rescore(self, picture: Octaves, candidates: Candidates, plausible: float) -> Candidates:
        """Improve each box twice, and add the SVM's second score to the candidate's.

        Poor candidates are dropped after the first step, unless their sum is ``plausible``.
        """
        rows, boxes = self.shortlist(picture, candidates.boxes, plausible - candidates.scores)
        scores, boxes = self._score_and_regress(picture, boxes)
        return replace(candidates[rows], boxes=boxes, scores=scores + candidates.scores[rows])
