"""Curves over the threshold, and the figures that sum them up."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from partwise.core.arrays import Doubles, Ints
from partwise.evaluate.matching import IGNORED, RIGHT


@dataclass(frozen=True, eq=False)
class Curve:
    """The counts of true and false positives at each distinct score, from high to low.

    Attributes
    ----------
    thresholds : ndarray of float
        The distinct scores.
    right, wrong : ndarray of int
        The true and the false positives that score at least so much.
    objects, pictures : int
        How many were scored.
    precision, recall, f1, miss_rate, false_per_picture : ndarray of float
        At each threshold.

    Examples
    --------
    >>> curve = pw.Curve(np.array([0.9, 0.5]), np.array([1, 2]), np.array([0, 2]), 2, 1)
    >>> curve.precision, curve.recall
    (array([1. , 0.5]), array([0.5, 1. ]))
    """

    thresholds: Doubles
    right: Ints
    wrong: Ints
    objects: int
    pictures: int

    @classmethod
    def from_verdicts(cls, scores: Doubles, verdicts: Ints, objects: int, pictures: int) -> Self:
        """Count up judged detections.

        Parameters
        ----------
        scores : ndarray of float
            In any order.
        verdicts : ndarray of int
            For each detection: 1 if it is right, 0 if it is wrong, and -1 if it counts neither way.
        objects, pictures : int
            How many were scored.

        Returns
        -------
        Curve

        Examples
        --------
        >>> pw.Curve.from_verdicts(np.array([0.2, 0.9]), np.array([0, 1]), 1, 1).precision
        array([1. , 0.5])
        """
        order = np.argsort(-scores, kind="stable")
        order = order[verdicts[order] != IGNORED]
        scores = scores[order]
        right = verdicts[order] == RIGHT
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
        """Measure the area under the precision envelope, as in PASCAL VOC since 2010.

        Returns
        -------
        float

        Examples
        --------
        >>> curve = pw.Curve(np.array([0.9, 0.5]), np.array([1, 2]), np.array([0, 2]), 2, 1)
        >>> curve.average_precision()
        0.75
        """
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        return float(np.sum(np.diff(self.recall, prepend=0) * envelope))

    def recall_at_equal_error(self) -> float:
        """Find recall where it equals precision: with as many detections as there are objects.

        Returns
        -------
        float

        Examples
        --------
        >>> curve = pw.Curve(np.array([0.9, 0.5]), np.array([1, 2]), np.array([0, 2]), 2, 1)
        >>> round(curve.recall_at_equal_error(), 2)
        0.67
        """
        detections = np.append(0, self.right + self.wrong)
        return float(np.interp(self.objects, detections, np.append(0, self.recall)))

    def log_average_miss_rate(self) -> float:
        """Average the miss rate geometrically, at nine rates of 0.01 to 1 false a picture.

        Returns
        -------
        float

        References
        ----------
        Dollar, Wojek, Schiele and Perona, "Pedestrian Detection: An Evaluation of the State of
        the Art", PAMI 34(4), 2012.

        Examples
        --------
        >>> curve = pw.Curve(np.array([0.9, 0.5]), np.array([1, 2]), np.array([0, 2]), 2, 1)
        >>> round(curve.log_average_miss_rate(), 2)
        0.5
        """
        reached = np.searchsorted(self.false_per_picture, np.logspace(-2, 0, 9), side="right")
        return float(np.prod(np.append(1, self.miss_rate)[reached]) ** (1 / 9))

    def at(self, threshold: float) -> tuple[float, float, float]:
        """Score the detections that reach a threshold.

        Parameters
        ----------
        threshold : float
            The lowest score that counts.

        Returns
        -------
        precision, recall, f1 : float

        Examples
        --------
        >>> curve = pw.Curve(np.array([0.9, 0.5]), np.array([1, 2]), np.array([0, 2]), 2, 1)
        >>> curve.at(0.7)[:2]
        (1.0, 0.5)
        """
        last = np.count_nonzero(self.thresholds >= threshold) - 1
        if last < 0:
            return 0.0, 0.0, 0.0
        return float(self.precision[last]), float(self.recall[last]), float(self.f1[last])

    def best_f1(self) -> tuple[float, float]:
        """Find the highest F1, and the threshold that gives it.

        Returns
        -------
        f1, threshold : float

        Examples
        --------
        >>> curve = pw.Curve(np.array([0.9, 0.5]), np.array([1, 2]), np.array([0, 2]), 2, 1)
        >>> curve.best_f1()[1]
        0.9
        """
        if not len(self.thresholds):
            return 0.0, 1.0
        best = self.f1.argmax()
        return float(self.f1[best]), float(self.thresholds[best])
