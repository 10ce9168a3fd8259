"""How wrong the votes of a training view are, as the gradient of a loss.

- The confidence learns ``q``, the IoU of the cell's vote times the cell's centrality, by the
  quality focal loss ``(p - q)^2 BCE(p, q)``.
- Each edge learns by its absolute error ``e``, in sides of the box, and predicts that error's
  size ``b`` by the Laplace likelihood ``e / b + log b``.
- The class and the patch of mask learn by cross-entropy, and any turn by Huber's loss.

References
----------
Li et al., "Generalized Focal Loss", NeurIPS 2020.
He et al., "Bounding Box Regression with Uncertainty for Accurate Object Detection", CVPR 2019.
"""

import numpy as np
from scipy.special import expit, softmax

from partwise.core.arrays import Floats
from partwise.methods.votes import turn_votes
from partwise.methods.votes.head import (
    CELL,
    DISTANCES,
    ERRORS,
    LOG_ERROR_RANGE,
    MAX_LOG_DISTANCE,
    VoteContent,
    reach_unit,
)
from partwise.methods.votes.targets import Targets

# The weights of the terms, beside the confidence's 1. They are for objects of one cell.
BOX_WEIGHT = 0.6
ERROR_WEIGHT = 0.03
CLASS_WEIGHT = 0.3
PATCH_WEIGHT = 1.0
EMPHASIS = 0.5  # edges that a cell can place well count more, by this power of 1 / b
USUAL_ERROR = 0.05
EMPHASISED = 0.02, 0.3  # the range of b over which that holds
LEAST_ERROR = 0.005  # labels are no better, so no cell should claim to be
_TURN_TOLERANCE = 0.05
# The share of the cells that may be central to an object, even in a crowd. The others, which look
# least like one, are background though nobody has said so.
_MOST_UNMARKED = 0.2
_LEAST_QUALITY = 0.1  # so that confidence can start to grow before any box is right


def loss_gradient(
    votes: Floats, targets: Targets, usual_size: float, content: VoteContent
) -> Floats:
    """By ``votes``, which has a row for each cell."""
    voting = votes[targets.cells]
    weights = targets.weights[:, None] * np.float32(object_weight(usual_size))
    by_voting = np.zeros_like(voting)

    reaches = reach_unit(usual_size) * np.exp(voting[:, DISTANCES].clip(max=MAX_LOG_DISTANCE))
    # Any edge beyond the crop is right for an object that the crop cuts.
    distances = reaches - CELL
    distances = np.where(targets.cut, np.minimum(distances, targets.distances), distances)
    box_sides = np.tile(targets.distances[:, :2] + targets.distances[:, 2:], 2).clip(CELL)
    errors = (distances - targets.distances) / box_sides
    expected = np.exp(voting[:, ERRORS].clip(*LOG_ERROR_RANGE))
    emphasis = (USUAL_ERROR / expected.clip(*EMPHASISED)) ** EMPHASIS
    by_voting[:, DISTANCES] = (
        BOX_WEIGHT * weights * emphasis * np.sign(errors) * reaches / box_sides
    )
    by_voting[:, ERRORS] = (
        ERROR_WEIGHT
        * weights
        * ~targets.cut
        * (1 - (np.abs(errors) + LEAST_ERROR) / expected).clip(-4)
    )

    by_classes = softmax(voting[:, content.labels], axis=1)
    by_classes[np.arange(len(voting)), targets.labels] -= 1
    by_voting[:, content.labels] = CLASS_WEIGHT * weights * by_classes

    if content.turned:
        by_turns = ((voting[:, content.turn] - targets.turns) / _TURN_TOLERANCE).clip(-1, 1)
        by_voting[:, content.turn] = turn_votes.LOSS_WEIGHTS * weights * by_turns

    if len(targets.patch_rows):
        rows = targets.patch_rows
        by_patches = expit(voting[rows, content.patch]) - targets.patches
        share = PATCH_WEIGHT * len(voting) / by_patches.size
        by_voting[rows, content.patch] = share * weights[rows] * by_patches

    gradient = np.zeros_like(votes)
    gradient[targets.cells] = by_voting
    qualities = np.zeros(len(votes), np.float32)
    qualities[targets.cells] = targets.centrality * _iou(distances, targets.distances).clip(
        _LEAST_QUALITY
    )
    gradient[:, 0] = _focal_gradient(votes[:, 0], qualities)
    gradient[targets.unsure_cells, 0] = 0
    likeliest_first = targets.unmarked_cells[np.argsort(-votes[targets.unmarked_cells, 0])]
    gradient[likeliest_first[: round(_MOST_UNMARKED * len(likeliest_first))], 0] = 0
    return gradient


def object_weight(usual_size: float) -> float:
    """With the root in `Targets.weights`, this makes a usual object weigh as much as its core."""
    return 0.6 * max(usual_size / CELL, 2)


def _iou(left: Floats, right: Floats) -> Floats:
    """Of boxes that are given by their distances from the same points."""

    def area(distances: Floats) -> Floats:
        return (distances[:, :2] + distances[:, 2:]).clip(0).prod(axis=1)

    shared = area(np.minimum(left, right))
    union = area(left) + area(right) - shared
    return np.divide(shared, union + 1e-6, dtype=np.float32)


def _focal_gradient(logits: Floats, wanted: Floats) -> Floats:
    chances = expit(logits)
    gap = chances - wanted
    entropy = np.logaddexp(0, logits) - wanted * logits
    return np.asarray(gap**3 + 2 * gap * chances * (1 - chances) * entropy, np.float32)
