"""Which detections are right."""

import numpy as np

from partwise.core.arrays import Bools, Doubles, Ints
from partwise.core.boxes import share_inside
from partwise.core.dataset import Sample
from partwise.core.overlaps import overlapping

RIGHT, WRONG, IGNORED = 1, 0, -1


def match(found: Doubles, truth: Doubles, ignore: Bools, min_iou: float = 0.5) -> Ints:
    """Judge one class's boxes in one picture, given best first, by the PASCAL VOC rule.

    A box is `RIGHT` if it is the first to claim the object that it overlaps most. Failing that,
    it is `IGNORED` if at least ``min_iou`` of it lies in an ignored box.
    """
    verdicts = np.full(len(found), WRONG)
    verdicts[overlapping(found, truth[ignore], min_iou, share_inside).left] = IGNORED
    hits, _ = first_claims(found, truth[~ignore], min_iou)
    verdicts[hits] = RIGHT
    return verdicts


def first_claims(found: Doubles, objects: Doubles, min_iou: float = 0.5) -> tuple[Ints, Ints]:
    """The rows of the right boxes, and those of their objects."""
    claims = overlapping(found, objects, min_iou).best_of_left()
    claimed, first = np.unique(claims.right, return_index=True)
    return claims.left[first], claimed


def truth_of(sample: Sample, label: str) -> tuple[Doubles, Bools]:
    """All boxes of a class, and which of them are ignored."""
    return sample.boxes[sample.labels == label], sample.ignore[sample.labels == label]
