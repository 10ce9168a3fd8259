"""The stage that scores boxes together, and its training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.schema import Shape
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.scoring import KEEP_ALL
from partwise.detect.stage import Stage
from partwise.evaluate.matching import IGNORED, RIGHT
from partwise.imaging.octaves import Octaves
from partwise.learn.regression import fit_logistic
from partwise.stages.held_out import HeldOutPicture
from partwise.stages.layout.relations import RELATIONS, choose_greedily
from partwise.training.calibration import Trial, choose_threshold, curve_of_trials

_ROUNDS = 4  # of searching and fitting
_RIDGE = 5.0  # towards plain suppression
_SUPPRESSION = -6.0  # in log odds: what a box first loses to one of its class in its place


@dataclass(frozen=True, eq=False)
class Layout(Stage):
    """``lines`` has each class's slope and offset for its own log odds."""

    weights: Annotated[Doubles, Shape("classes", "classes", len(RELATIONS))]
    lines: Annotated[Doubles, Shape("classes", 2)]

    def gains(self, found: Candidates) -> tuple[Doubles, Doubles]:
        """What each box adds when it is taken, and the neighbours that it has by then."""
        slopes, offsets = self.lines[found.labels].T
        unary = slopes * found.scores + offsets
        return choose_greedily(found.boxes, found.labels, unary, self.weights)

    def revise(self, picture: Octaves, candidates: Candidates, search: SearchOptions) -> Candidates:
        gains, _ = self.gains(replace(candidates, boxes=candidates.bounding_boxes(picture.size)))
        return replace(candidates, scores=gains).best_first()


def learn_layout(
    pictures: Sequence[HeldOutPicture], classes: list[str]
) -> tuple[Layout, dict[str, float]]:
    """Search, judge each box in the order in which it was taken, fit, and repeat.

    Also returns each class's threshold.
    """
    count = len(classes)
    weights = np.zeros((count, count, len(RELATIONS)))
    weights[range(count), range(count), :2] = _SUPPRESSION
    layout = Layout(weights, np.tile([1.0, 0], (count, 1)))
    priors = np.hstack([weights.reshape(count, -1), layout.lines])
    for _ in range(_ROUNDS):
        fitted = []
        for prior, (trials, rows) in zip(priors, _judge(layout, pictures, classes), strict=True):
            verdicts = np.concatenate([trial.verdicts for trial in trials])
            counted = verdicts != IGNORED
            examples = rows[counted].astype(np.float32)
            fitted.append(fit_logistic(examples, verdicts[counted] == RIGHT, prior, _RIDGE))
        table = np.array(fitted)
        layout = Layout(table[:, :-2].reshape(weights.shape), table[:, -2:])
    curves = [curve_of_trials(trials) for trials, _ in _judge(layout, pictures, classes)]
    thresholds = [choose_threshold(KEEP_ALL, curve) for curve in curves]
    return layout, dict(zip(classes, thresholds, strict=True))


def _judge(
    layout: Layout, pictures: Sequence[HeldOutPicture], classes: list[str]
) -> list[tuple[list[Trial], Doubles]]:
    """For each class: its trials, and for each of their boxes its neighbours and its log odds."""
    searched = [layout.gains(picture.found) for picture in pictures]
    judged = []
    for label, name in enumerate(classes):
        trials, rows = [], []
        for (sample, _, found), (gains, neighbours) in zip(pictures, searched, strict=True):
            order = np.argsort(-gains, kind="stable")
            order = order[found.labels[order] == label]
            trials.append(Trial.judge(found.boxes[order], gains[order], sample, name))
            context = neighbours[order].reshape(-1, layout.weights[0].size)
            rows.append(np.column_stack([context, found.scores[order]]))
        judged.append((trials, np.concatenate(rows)))
    return judged
