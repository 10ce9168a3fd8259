"""How well outlines agree with the labelled ones. Masks are compared inside their boxes alone."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from partwise.core.arrays import Bools
from partwise.core.boxes import intersections
from partwise.core.dataset import Sample
from partwise.core.detections import Detections
from partwise.core.overlaps import Overlaps, overlapping
from partwise.evaluate.matching import Ranking


class _Patch(NamedTuple):
    """A mask's pixels inside the box ``x0, y0, x1, y1``, and their number."""

    pixels: Bools
    box: tuple[int, int, int, int]
    area: int

    @classmethod
    def at(cls, pixels: Bools, left: int, top: int) -> Self:
        height, width = pixels.shape
        return cls(pixels, (left, top, left + width, top + height), int(np.count_nonzero(pixels)))

    @classmethod
    def of_mask(cls, mask: Bools) -> Self:
        rows = np.flatnonzero(mask.any(axis=1))
        if not len(rows):
            return cls.at(np.zeros((0, 0), bool), 0, 0)
        band = mask[rows[0] : rows[-1] + 1]
        columns = np.flatnonzero(band.any(axis=0))
        pixels = band[:, columns[0] : columns[-1] + 1].copy()
        return cls.at(pixels, int(columns[0]), int(rows[0]))

    @classmethod
    def of_outline(cls, outline: Any) -> Self:
        (rows, columns), probability = outline.window()
        return cls.at(probability > 0.5, columns.start or 0, rows.start or 0)

    def _inside(self, box: tuple[int, int, int, int]) -> Bools:
        left, top = self.box[:2]
        x0, y0, x1, y1 = box
        return self.pixels[
            max(y0 - top, 0) : max(y1 - top, 0), max(x0 - left, 0) : max(x1 - left, 0)
        ]

    def shared_with(self, other: "_Patch") -> int:
        return int(np.count_nonzero(self._inside(other.box) & other._inside(self.box)))


def have_masks(samples: Sequence[Sample], found: Sequence[Detections]) -> bool:
    """Whether every object on both sides has a mask."""
    return all(detections.figures is not None for detections in found) and all(
        sample.outlines or not len(sample.boxes) for sample in samples
    )


def mask_ranking(sample: Sample, ranked: Detections, label: str) -> Ranking:
    """Compare a class's masks with ``ranked``, which holds its detections, best first."""
    assert ranked.figures is not None
    outlines = sample.outlines or ()
    rows = np.flatnonzero(sample.labels == label)
    ignore = sample.ignore[rows]
    objects = [_Patch.of_mask(outlines[row]()) for row in rows.tolist()]
    frames = np.array([outline.frame for outline in ranked.figures], float).reshape(-1, 4)
    boxes = np.array([patch.box for patch in objects], float).reshape(-1, 4)
    pairs = overlapping(frames, boxes, 1, intersections)
    values = np.zeros(len(pairs.left))
    # In order of the detections, so that only one of their masks is held at a time.
    current = None
    for pair in np.argsort(pairs.left).tolist():
        if pairs.left[pair] != current:
            current = pairs.left[pair]
            patch = _Patch.of_outline(ranked.figures[current])
        target = objects[pairs.right[pair]]
        if shared := patch.shared_with(target):
            rest_of_target = 0 if ignore[pairs.right[pair]] else target.area - shared
            values[pair] = shared / (patch.area + rest_of_target)
    touch = values > 0
    return Ranking(
        ranked.scores, ignore, Overlaps(pairs.left[touch], pairs.right[touch], values[touch])
    )


def mean_mask_iou(rankings: Sequence[Ranking]) -> float:
    """Pair a picture's n objects with its n best detections, one to one. A miss counts 0."""
    objects = sum(np.count_nonzero(~ranking.ignore) for ranking in rankings)
    return float(sum(map(_best_total_iou, rankings)) / objects)


def _best_total_iou(ranking: Ranking) -> float:
    found, truth, _ = ranking.overlaps
    among_best = found < np.count_nonzero(~ranking.ignore)
    pairs = ranking.overlaps.where(among_best & ~ranking.ignore[truth])
    return float(pairs.best_pairing().values.sum())
