"""From the raw scores of windows to objects with probabilities."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Ints
from partwise.core.boxes import areas, intersections, turned_corners
from partwise.core.errors import require
from partwise.core.kernel import kernel
from partwise.learn.regression import sigmoid
from partwise.search.suppression import assign_to_winners
from partwise.search.turned_overlap import turned_intersections

_VOTING_IOU = 0.5  # with the winner, from which a suppressed window votes
_VOTING_ANGLE = 30  # degrees from the winner, up to which it does
_MEASURED_BOXES = 200  # of a picture, whose overlaps with the others are measured
_SAME_OBJECT_IOU = 0.9  # from which two labelled boxes are one object
_LOOSEST_IOU = 0.6  # that a class's detections may ever have


class Suspect(NamedTuple):
    """A place in a training picture that looks like an object but has no label."""

    name: str
    label: str
    box: tuple[float, ...]
    score: float


@dataclass(frozen=True, kw_only=True)
class ClassRule:
    """How one class's windows compete, and ``probability = sigmoid(slope * score + shift)``.

    Parameters
    ----------
    max_iou : float, default 0.45
        A window that overlaps a better one by more is suppressed.
    max_cover : float, default 0.85
        The same for the share of the smaller window that lies in the other.
    voting_margin : float, default 0.5
        Suppressed windows that score within this of the winner vote on its box.
    slope, shift : float, default 1 and 0
        Of the calibration.

    Examples
    --------
    >>> pw.load("model.pw").rules_[0].max_iou
    0.45
    """

    max_iou: float = 0.45
    max_cover: float = 0.85
    voting_margin: float = 0.5
    slope: float = 1.0
    shift: float = 0.0

    def __post_init__(self) -> None:
        shares = 0 <= self.max_iou <= 1 and 0 <= self.max_cover <= 1
        finite = 0 <= self.voting_margin < math.inf and 0 < self.slope < math.inf
        require(shares and finite and math.isfinite(self.shift), f"{self} is out of range.")

    def probability(self, scores: Doubles) -> Doubles:
        """Calibrate scores.

        Parameters
        ----------
        scores : array of floats
            Raw scores.

        Returns
        -------
        array of floats in 0..1

        Examples
        --------
        >>> pw.ClassRule(slope=2, shift=-2).probability(np.array([0.0, 1])).round(2)
        array([0.12, 0.5 ])
        """
        return sigmoid(self.slope * scores + self.shift)

    def raw_score(self, probability: float) -> float:
        """The inverse of `probability`, finite even at 0 and 1.

        Parameters
        ----------
        probability : float

        Returns
        -------
        float

        Examples
        --------
        >>> round(pw.ClassRule(slope=2, shift=-2).raw_score(0.5), 6)
        1.0
        """
        odds = (probability + 1e-300) / (1 - probability + 1e-16)
        return (math.log(odds) - self.shift) / self.slope


KEEP_ALL = ClassRule(max_iou=1, max_cover=1, voting_margin=0)  # for scores that are log odds


def rule_from_boxes(
    boxes_by_picture: Sequence[Doubles], vote: bool, angles: Sequence[Doubles] | None = None
) -> ClassRule:
    """Let detections overlap as much as nearly all labelled neighbours do."""
    usual = ClassRule()
    overlaps = []
    covers = []
    for number, boxes in enumerate(boxes_by_picture):
        measured = boxes[:_MEASURED_BOXES]
        shared = intersections(measured, boxes)
        if angles is not None:
            corners = turned_corners(boxes, angles[number])
            rows, columns, values = turned_intersections(corners[:_MEASURED_BOXES], corners)
            shared[:] = 0
            shared[rows, columns] = values
        overlap = shared / np.maximum(areas(measured)[:, None] + areas(boxes) - shared, 1e-12)
        distinct = overlap < _SAME_OBJECT_IOU
        cover = shared / np.minimum.outer(areas(measured), areas(boxes))
        overlaps += (overlap * distinct).max(axis=1, initial=0).tolist()
        covers += (cover * distinct).max(axis=1, initial=0).tolist()
    return ClassRule(
        max_iou=float(np.clip(np.percentile(overlaps, 95), usual.max_iou, _LOOSEST_IOU)),
        max_cover=float(np.clip(np.percentile(covers, 90), usual.max_cover, 1)),
        voting_margin=usual.voting_margin * vote,
    )


@kernel
def _add_votes(
    boxes: Doubles,
    scores: Doubles,
    turns: Doubles,
    winners: Ints,
    overlaps: Doubles,
    margin: float,
    sums: Doubles,
) -> None:
    """A winner's row gets the weighted boxes, the weighted turns from its own, and the weights."""
    for voter in range(len(boxes)):
        winner = winners[voter]
        turn = (turns[voter] - turns[winner] + 180) % 360 - 180
        weight = 1 - (scores[winner] - scores[voter]) / (margin + 1e-12) if voter != winner else 1.0
        if overlaps[voter] >= _VOTING_IOU and abs(turn) < _VOTING_ANGLE and weight > 0:
            for edge in range(4):
                sums[winner, edge] += weight * boxes[voter, edge]
            sums[winner, 4] += weight * turn
            sums[winner, 5] += weight


def merge_windows(
    boxes: Doubles, scores: Doubles, rule: ClassRule, angles: Doubles | None = None
) -> tuple[Ints, Doubles, Doubles]:
    """Suppress one class's windows, given best first, and let the suppressed ones vote.

    Returns the winners' indices, boxes and angles. Each is a mean over the winner and the
    windows that agree with it, whose weight falls to 0 at the voting margin below its score.
    """
    turns = np.zeros(len(boxes)) if angles is None else angles
    winners, overlaps = assign_to_winners(boxes, rule.max_iou, rule.max_cover, angles=turns)
    sums = np.zeros((len(boxes), 6))
    boxes, scores, turns = (
        np.require(column, float, ["C", "W"]) for column in (boxes, scores, turns)
    )
    _add_votes(boxes, scores, turns, winners, overlaps, float(rule.voting_margin), sums)
    (kept,) = sums[:, 5].nonzero()
    means = sums[kept] / sums[kept, 5:]
    return kept, means[:, :4], turns[kept] + means[:, 4]
