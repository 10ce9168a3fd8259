"""How well the detections at a threshold count the objects, and which classes they confuse."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Ints
from partwise.core.dataset import Sample
from partwise.core.detections import Detections
from partwise.evaluate.matching import IGNORED, WRONG, Ranking, rank


class Counts(NamedTuple):
    """For each picture: the objects that are labelled, and those that are reported."""

    true: Ints
    found: Ints

    @classmethod
    def of(cls, rankings: Sequence[Ranking], threshold: float) -> "Counts":
        """A detection on an ignored object is not counted."""
        true = [np.count_nonzero(~ranking.ignore) for ranking in rankings]
        found = [
            np.count_nonzero((ranking.scores >= threshold) & (ranking.verdicts() != IGNORED))
            for ranking in rankings
        ]
        return cls(np.array(true), np.array(found))

    @property
    def error(self) -> float:
        """The mean absolute error of a picture's count, over the mean true count."""
        return float(np.abs(self.found - self.true).sum() / (self.true.sum() or math.nan))

    @property
    def bias(self) -> float:
        """The found total over the true total, less one."""
        return float(self.found.sum() / (self.true.sum() or math.nan) - 1)


def confusion_matrix(
    samples: Sequence[Sample], found: Sequence[Detections], thresholds: Mapping[str, float]
) -> Ints:
    """Rows are true classes, and columns reported ones. The last of each stands for nothing."""
    numbers = {label: number for number, label in enumerate(thresholds)}
    nothing = len(numbers)
    matrix = np.zeros((nothing + 1, nothing + 1), np.int64)
    for sample, detections in zip(samples, found, strict=True):
        least = np.array([thresholds.get(label, math.inf) for label in detections.labels])
        reported = detections[detections.scores >= least]
        reported = reported[np.argsort(-reported.scores, kind="stable")]
        scored = sample.keep(np.isin(sample.labels, list(numbers)))
        ranking = rank(reported, scored)
        hits, claimed = ranking.first_claims()
        rows = np.array([numbers[label] for label in scored.labels], int)
        columns = np.array([numbers[label] for label in reported.labels], int)
        taken_for = np.full(len(rows), nothing)
        taken_for[claimed] = columns[hits]
        np.add.at(matrix, (rows[~scored.ignore], taken_for[~scored.ignore]), 1)
        np.add.at(matrix[nothing], columns[ranking.verdicts() == WRONG], 1)
    return matrix
