"""A second opinion on each hypothesis: a linear SVM and box regression on its stretched box."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import MIRRORED_OFFSETS, apply_offsets, around, sizes
from partwise.features.dense import FeatureSpace
from partwise.imaging.octaves import Octaves
from partwise.search.suppression import suppress

_CELLS = 80  # of an object
_MAX_OFFSET = 0.5
_SECOND_LOOKS = 0.4  # the share of the hypotheses that are looked at again in their better box


def plan_window(log_aspect: float, margin: int) -> tuple[tuple[int, int], Doubles]:
    """The rows and columns of a class's window, and the object's box in it."""
    extent = np.round(math.sqrt(_CELLS) * np.exp(np.array([log_aspect, -log_aspect]) / 2)).clip(
        3, 26
    )
    columns, rows = (extent + 2 * margin).astype(int).tolist()
    return (rows, columns), around(np.array([columns, rows]) / 2, extent)


def windows_of(
    picture: Octaves, space: FeatureSpace, boxes: Doubles, shape: tuple[int, ...], box: Doubles
) -> Floats:
    """Describe each box as if it were stretched to ``box``, in a window of this shape."""
    rows, columns = shape[:2]
    steps = sizes(boxes) / sizes(box)
    origins, lead = boxes[:, :2] - box[:2] * steps, 1 + space.trim / 2
    frames = np.hstack(
        [origins - lead * steps, origins + (np.array([columns, rows]) + lead) * steps]
    )
    pixels = [(side + 2 + space.trim) * space.cell for side in (rows, columns)]
    windows = np.empty((len(boxes), rows, columns, space.depth), np.float32)
    for window, frame in zip(windows, frames.tolist(), strict=True):
        window[:] = space.describe(picture.crop(frame, *pixels))[1:-1, 1:-1]
    matrices = np.concatenate([steps[:, :, None] * np.eye(2), origins[:, :, None]], axis=2)
    windows[space.outside(matrices, rows, columns, (picture.width, picture.height))] = space.padding
    return windows


@dataclass(frozen=True, eq=False)
class Rescorer:
    """``filters`` holds the SVM and four regressors, in shape (5, rows, columns, depth).

    With ``sides``, their mirror images are tried too, and the better side's offsets are taken.
    """

    space: FeatureSpace
    filters: Floats
    biases: Doubles
    box: Doubles
    sides: bool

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
        length = filters[0, 0].size
        outputs = (
            np.einsum("nd,skd->nsk", windows.reshape(-1, length), filters.reshape(-1, 5, length))
            + biases
        )
        side = outputs[:, :, 0].argmax(axis=1)
        best = outputs[np.arange(len(side)), side]
        return best[:, 0], best[:, 1:].clip(-_MAX_OFFSET, _MAX_OFFSET), side

    def look(self, picture: Octaves, boxes: Doubles) -> tuple[Doubles, Doubles]:
        """The scores of boxes, and better boxes. A batch at a time keeps memory bounded."""
        scores, better = np.empty(len(boxes)), np.empty_like(boxes)
        for start in range(0, len(boxes), 64):
            rows = slice(start, start + 64)
            scores[rows], offsets, _ = self.judge(
                windows_of(picture, self.space, boxes[rows], self.filters.shape[1:], self.box)
            )
            better[rows] = apply_offsets(boxes[rows], offsets)
        return scores, better

    def shortlist(
        self, picture: Octaves, boxes: Doubles, floors: Doubles | float = math.inf
    ) -> tuple[Ints, Doubles]:
        """The best hypotheses and all that reach their floor, with their better boxes."""
        scores, better = self.look(picture, boxes)
        kept = suppress(better, scores, iou=0.75)
        among_best = np.arange(len(kept)) < _SECOND_LOOKS * len(boxes)
        kept = kept[among_best | (scores >= floors)[kept]]
        return kept, better[kept]
