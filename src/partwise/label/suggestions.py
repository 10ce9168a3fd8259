"""From a search to what is shown: confidences, a threshold, and how right they turned out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import around, centres, iou, share_inside, sizes
from partwise.core.dataset import Sample
from partwise.core.detections import Detections
from partwise.core.overlaps import overlapping
from partwise.evaluate.matching import RIGHT, WRONG
from partwise.label.edits import PictureLabels
from partwise.training.calibration import Trial

USUAL_THRESHOLD = 0.35
_THRESHOLDS = np.linspace(0.15, 0.7, 23)
_LEANING = 20.0  # corrections that a threshold must save, for each squared unit from the usual one
_RECENT = 10  # pictures, by which the suggestions are judged
_SAME_IOU = 0.4  # with a mark or a rejected box, from which a suggestion is not shown
_DOUBTFUL = 0.2  # a confidence this near the threshold


def not_yet_judged(found: Detections, labels: PictureLabels) -> Detections:
    """Without what lies on a mark, or where one was rejected."""
    is_new = np.ones(len(found), bool)
    known = np.vstack([labels.boxes, np.reshape(labels.rejected, (-1, 4))])
    dots = around(centres(known[(sizes(known) == 0).all(axis=1)]), np.ones(2))
    is_new[overlapping(found.boxes, known, _SAME_IOU, iou).left] = False
    is_new[overlapping(dots, found.boxes, 0.5, share_inside).right] = False
    return found[is_new]


def doubt(found: Detections, threshold: float) -> float:
    """How many suggestions lie near the threshold, beside the root of those that are clear."""
    nearness = np.clip(1 - np.abs(found.scores - threshold) / _DOUBTFUL, 0, 1)
    return float(nearness.sum() / np.sqrt(1 + np.count_nonzero(found.scores > threshold)))


class Hindsight(NamedTuple):
    """A picture's first suggestions, judged by its final marks, and the threshold at that time."""

    trials: list[Trial]
    threshold: float

    @classmethod
    def of(cls, found: Detections, sample: Sample, threshold: float) -> "Hindsight":
        trials = []
        for label in {*found.labels.tolist(), *sample.labels.tolist()}:
            named = found[found.labels == label]
            trials.append(Trial.judge(named.boxes, named.scores, sample, label))
        return cls(trials, threshold)

    def tally(self, threshold: float) -> Doubles:
        """The right, the wrong and the missed."""
        counts = np.zeros(3)
        for trial in self.trials:
            shown = trial.verdicts[trial.scores >= threshold]
            right = np.count_nonzero(shown == RIGHT)
            counts += right, np.count_nonzero(shown == WRONG), trial.objects - right
        return counts


def recent_tally(hindsights: Sequence[Hindsight]) -> dict[str, int]:
    recent = hindsights[-_RECENT:]
    right, wrong, missed = sum((one.tally(one.threshold) for one in recent), np.zeros(3))
    return {
        "pictures": len(recent),
        "right": int(right),
        "wrong": int(wrong),
        "missed": int(missed),
    }


def best_threshold(hindsights: Sequence[Hindsight]) -> float:
    """The one that would have needed the fewest corrections in the last pictures."""
    corrections = [
        sum(hindsight.tally(threshold)[1:].sum() for hindsight in hindsights[-_RECENT:])
        for threshold in _THRESHOLDS
    ]
    costs = corrections + _LEANING * (_THRESHOLDS - USUAL_THRESHOLD) ** 2
    return round(float(_THRESHOLDS[costs.argmin()]), 3)
