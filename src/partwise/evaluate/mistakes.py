"""The objects that a detector missed, and its false positives."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.dataset import Sample
from partwise.core.detections import Detections
from partwise.evaluate.detection import best_first
from partwise.evaluate.matching import WRONG, rank


class Mistake(NamedTuple):
    """A miss has the score of the detection that would have found it, or 0."""

    sample: Sample
    label: str
    box: Doubles
    score: float


def find_mistakes(
    samples: Sequence[Sample], found: Sequence[Detections], thresholds: Mapping[str, float]
) -> tuple[list[Mistake], list[Mistake]]:
    """The misses and the false positives at each class's threshold, the worst first."""
    misses, false_positives = [], []
    for sample, detections in zip(samples, found, strict=True):
        for label, threshold in thresholds.items():
            ranked = best_first(detections, label)
            ranking = rank(ranked, sample, label)
            objects = sample.boxes[sample.labels == label]
            hits, claimed = ranking.first_claims()
            scores = np.zeros(len(objects))
            scores[claimed] = ranked.scores[hits]
            for row in np.flatnonzero(((scores < threshold) | (scores == 0)) & ~ranking.ignore):
                misses.append(Mistake(sample, label, objects[row], float(scores[row])))
            verdicts = ranking.verdicts()
            for row in np.flatnonzero((verdicts == WRONG) & (ranked.scores >= threshold)):
                score = float(ranked.scores[row])
                false_positives.append(Mistake(sample, label, ranked.boxes[row], score))
    misses.sort(key=lambda miss: miss.score)
    false_positives.sort(key=lambda mistake: -mistake.score)
    return misses, false_positives
