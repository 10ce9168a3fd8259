"""What held-out detections in the training pictures tell: probabilities, and missing labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from partwise.core.arrays import Bools, Doubles, Ints
from partwise.core.boxes import Size, clip, share_inside
from partwise.core.dataset import Sample
from partwise.core.detections import Detections
from partwise.core.overlaps import overlapping
from partwise.detect.candidates import Candidates
from partwise.detect.scoring import ClassRule, Suspect, merge_windows
from partwise.evaluate.curves import Curve
from partwise.evaluate.matching import IGNORED, RIGHT, WRONG, rank
from partwise.learn.regression import fit_sigmoid

_SVM_CUT = -0.25  # the best raw threshold of a template, on the whole, in validation
_LEAST_SVM_CUT = -0.85  # training leaves its hard negatives in a crowd at -1
_LEAST_HEIGHT_SHARE = 0.3  # of the usual object's score above -1, if that is lower
_CUT_DOUBT = 0.2  # the deviation of the best cut from the expected one, in an SVM's margins
_USUAL_SLOPE = 6.0  # of the log odds over an SVM's score
_LEAST_EXPECTED = 0.1  # probability, for a class that is hardly ever found
_MOST_F1_WEIGHT = 50  # objects, beyond which only the count tells more about the cut
_CUTS_TRIED = 1000  # around the expected one
_ON_AN_OBJECT = 0.5  # the share of one box that lies inside another
_SUSPECT_PERCENTILE = 50  # of the scores of the objects found, which a suspect exceeds
_LEAST_FOUND = 5  # objects, against which suspects are measured
_MOST_SUSPECTS = 0.25  # an object that was found. More are the model's mistakes, not the labels'.


@dataclass(frozen=True)
class Trial:
    """One class's detections in one picture, by a model that had not seen the picture."""

    boxes: Doubles
    scores: Doubles
    verdicts: Ints
    unlabelled: Bools  # wrong, and not on any labelled object either
    objects: int

    @classmethod
    def judge(
        cls,
        boxes: Doubles,
        scores: Doubles,
        sample: Sample,
        label: str,
        corners: Doubles | None = None,
    ) -> Self:
        found = Detections(boxes, scores, np.full(len(boxes), label), corners=corners)
        verdicts = rank(found, sample, label).verdicts()
        unlabelled = verdicts == WRONG
        unlabelled[overlapping(boxes, sample.boxes, _ON_AN_OBJECT, share_inside).left] = False
        unlabelled[overlapping(sample.boxes, boxes, _ON_AN_OBJECT, share_inside).right] = False
        return cls(boxes, scores, verdicts, unlabelled, len(sample.objects(label)))

    @classmethod
    def of_windows(
        cls, windows: Candidates, rule: ClassRule, sample: Sample, label: str, size: Size
    ) -> Self:
        """Merge one class's windows, given best first, and judge the result."""
        kept, merged, _ = merge_windows(windows.boxes, windows.scores, rule)
        return cls.judge(clip(merged, size), windows.scores[kept], sample, label)


def calibrate(
    rule: ClassRule, trials: Sequence[Trial], expected_cut: float | None = None
) -> tuple[ClassRule, float]:
    """Fit a class's probabilities. Also returns its threshold, as such a probability.

    ``expected_cut`` is the raw score that usually serves best, for an SVM.
    """
    scores = np.concatenate([trial.scores for trial in trials])
    verdicts = np.concatenate([trial.verdicts for trial in trials])
    counted = verdicts != IGNORED
    slope, shift = fit_sigmoid(scores[counted], verdicts[counted] == RIGHT, expected_cut or 0.0)
    rule = replace(rule, slope=slope, shift=shift)
    return rule, choose_threshold(rule, curve_of_trials(trials), expected_cut, evened_curve(trials))


def calibrate_template(rule: ClassRule, trials: Sequence[Trial]) -> tuple[ClassRule, float]:
    """`calibrate` for the scores of a template's SVM, whose cut stays clear of its margin."""
    rule, threshold = calibrate(rule, trials, _SVM_CUT)
    found = np.concatenate([trial.scores[trial.verdicts == RIGHT] for trial in trials])
    # If objects and clutter are much alike, the SVM leaves the objects near the margin too.
    height = np.median(found) + 1 if len(found) >= _LEAST_FOUND else 1
    least_cut = min(_LEAST_SVM_CUT, -1 + _LEAST_HEIGHT_SHARE * height)
    return rule, max(threshold, as_threshold(float(rule.probability(np.array(least_cut)))))


def curve_of_trials(trials: Sequence[Trial]) -> Curve:
    scores = np.concatenate([trial.scores for trial in trials])
    verdicts = np.concatenate([trial.verdicts for trial in trials])
    return Curve.from_verdicts(
        scores, verdicts, sum(trial.objects for trial in trials), len(trials)
    )


def evened_curve(trials: Sequence[Trial]) -> Curve:
    """For counts: a picture weighs by the root of its objects, so no few crowds decide."""
    objects = np.array([trial.objects for trial in trials])
    by_picture = (objects + 1) ** -0.5
    by_picture *= (by_picture @ (objects + 1)) / len(trials)  # so that chance has the usual size
    weights = np.repeat(by_picture, [len(trial.scores) for trial in trials])
    scores = np.concatenate([trial.scores for trial in trials])
    order = np.argsort(-scores, kind="stable")
    verdicts = np.concatenate([trial.verdicts for trial in trials])[order]
    right, wrong = (np.cumsum(weights[order] * (verdicts == kind)) for kind in (RIGHT, WRONG))
    return Curve(scores[order], right, wrong, by_picture @ objects, len(trials))


def choose_threshold(
    rule: ClassRule, curve: Curve, expected_cut: float | None = None, counted: Curve | None = None
) -> float:
    """A class's threshold as a probability, given the curves over raw scores of `choose_cut`.

    Without an expected cut, the probabilities give one: if they are true, F1 is best at half the
    best F1 (Lipton, Elkan and Naryanaswamy, ECML PKDD 2014).
    """
    doubt = _CUT_DOUBT
    if expected_cut is None:
        expected_cut = rule.raw_score(max(curve.best_f1()[0] / 2, _LEAST_EXPECTED))
        doubt *= _USUAL_SLOPE / rule.slope
    cut = choose_cut(curve, doubt, expected_cut, counted)
    return as_threshold(float(rule.probability(np.array(cut))))


def as_threshold(probability: float) -> float:
    """Round to two digits of the probability or of its complement, whichever is smaller."""
    return round(probability, 1 - math.floor(math.log10(min(probability, 1 - probability) + 1e-12)))


def choose_cut(curve: Curve, doubt: float, expected: float, counted: Curve | None = None) -> float:
    """The raw score from which detections should count, for true counts and a good F1.

    The best cut of ``n`` held-out objects is itself noisy, so this is the mean of all cuts ``t``
    under weights whose logarithm is::

        min(n, 50) F1(t) - (found(t) - n)^2 / (2 mistakes(t)) - (t - expected)^2 / (2 doubt^2)

    Few objects leave it near the expected cut, and many put it where their count is right. Counts
    vary much between pictures, so they may come from the ``counted`` curve of more pictures.
    """
    cuts = expected + doubt * np.linspace(-5, 5, _CUTS_TRIED)
    f1 = np.append(0, curve.f1)[np.searchsorted(-curve.thresholds, -cuts, side="right")]
    counted = counted or curve
    reached = np.searchsorted(-counted.thresholds, -cuts, side="right")
    misses = counted.objects - np.append(0, counted.right)[reached]
    false_positives = np.append(0, counted.wrong)[reached]
    miscount = (false_positives - misses) ** 2 / (false_positives + misses + 1)
    surprise = ((cuts - expected) / doubt) ** 2
    log_weights = min(curve.objects, _MOST_F1_WEIGHT) * f1 - (miscount + surprise) / 2
    return float(np.average(cuts, weights=np.exp(log_weights - log_weights.max())))


def find_suspects(trials: Sequence[Trial]) -> list[Bools]:
    """Mark the unlabelled places that outscore half of the objects found, if they are few."""
    right = np.concatenate([trial.scores[trial.verdicts == RIGHT] for trial in trials])
    bar = np.percentile(right, _SUSPECT_PERCENTILE) if len(right) >= _LEAST_FOUND else np.inf
    suspects = [trial.unlabelled & (trial.scores > bar) for trial in trials]
    are_few = sum(marked.sum() for marked in suspects) <= _MOST_SUSPECTS * len(right)
    return [marked & are_few for marked in suspects]


def list_suspects(
    samples: Sequence[Sample],
    classes: Sequence[str],
    rules: Sequence[ClassRule],
    trials: Sequence[Sequence[Trial]],
) -> list[Suspect]:
    """`find_suspects` for every class, given its trial in each sample. The likeliest come first."""
    suspects = []
    for name, rule, of_class in zip(classes, rules, trials, strict=True):
        for sample, trial, marked in zip(samples, of_class, find_suspects(of_class), strict=True):
            boxes = trial.boxes[marked]
            scores = rule.probability(trial.scores[marked])
            for box, score in zip(boxes.tolist(), scores.tolist(), strict=True):
                suspects.append(Suspect(sample.name, name, tuple(box), score))
    return sorted(suspects, key=lambda suspect: -suspect.score)
