"""Curves over the threshold, and the figures that sum them up."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from partwise.core.arrays import Doubles, Ints
from partwise.evaluate.matching import IGNORED, RIGHT


@dataclass(frozen=True, eq=False)
class Curve:
    """The counts of right and wrong detections at each distinct score, from high to low."""

    thresholds: Doubles
    right: Ints
    wrong: Ints
    objects: int
    pictures: int

    @classmethod
    def from_verdicts(cls, scores: Doubles, verdicts: Ints, objects: int, pictures: int) -> Self:
        order = np.argsort(-scores, kind="stable")
        order = order[verdicts[order] != IGNORED]
        scores, right = scores[order], verdicts[order] == RIGHT
        # No threshold parts equal scores.
        ends = np.flatnonzero(np.diff(scores, append=-np.inf))
        return cls(scores[ends], np.cumsum(right)[ends], np.cumsum(~right)[ends], objects, pictures)

    @property
    def precision(self) -> Doubles:
        return self.right / (self.right + self.wrong)

    @property
    def recall(self) -> Doubles:
        return self.right / max(self.objects, 1)

    @property
    def f1(self) -> Doubles:
        return 2 * self.right / (self.right + self.wrong + self.objects)

    @property
    def miss_rate(self) -> Doubles:
        return 1 - self.recall

    @property
    def false_per_picture(self) -> Doubles:
        return self.wrong / max(self.pictures, 1)

    def average_precision(self) -> float:
        """The area under the precision envelope, as in PASCAL VOC since 2010."""
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        return float(np.sum(np.diff(self.recall, prepend=0) * envelope))

    def recall_at_equal_error(self) -> float:
        """Recall where it equals precision: with as many detections as there are objects."""
        detections = np.append(0, self.right + self.wrong)
        return float(np.interp(self.objects, detections, np.append(0, self.recall)))

    def log_average_miss_rate(self) -> float:
        """The geometric mean of the miss rate at nine rates from 0.01 to 1 false a picture.

        References
        ----------
        Dollar, Wojek, Schiele and Perona, "Pedestrian Detection: An Evaluation of the State of
        the Art", PAMI 34(4), 2012.
        """
        reached = np.searchsorted(self.false_per_picture, np.logspace(-2, 0, 9), side="right")
        return float(np.prod(np.append(1, self.miss_rate)[reached]) ** (1 / 9))

    def at(self, threshold: float) -> tuple[float, float, float]:
        """Precision, recall and F1 of the detections that score at least ``threshold``."""
        last = np.count_nonzero(self.thresholds >= threshold) - 1
        if last < 0:
            return 0.0, 0.0, 0.0
        return float(self.precision[last]), float(self.recall[last]), float(self.f1[last])

    def best_f1(self) -> tuple[float, float]:
        """The highest F1, and the threshold that gives it."""
        if not len(self.thresholds):
            return 0.0, 1.0
        best = self.f1.argmax()
        return float(self.f1[best]), float(self.thresholds[best])
