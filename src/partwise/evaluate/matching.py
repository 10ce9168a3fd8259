"""Which detections are right."""

import numpy as np

from partwise.core.arrays import Bools, Doubles, Ints
from partwise.core.boxes import iou, share_inside

RIGHT, WRONG, IGNORED = 1, 0, -1


def match(found: Doubles, truth: Doubles, ignore: Bools, min_iou: float = 0.5) -> Ints:
    """Judge one class's boxes in one picture, given best first, by the PASCAL VOC rule.

    A box is `RIGHT` if it is the first to claim the object that it overlaps most. Failing that,
    it is `IGNORED` if at least ``min_iou`` of it lies in an ignored box.
    """
    verdicts = np.full(len(found), WRONG)
    verdicts[(share_inside(found, truth[ignore]) >= min_iou).any(axis=1)] = IGNORED
    overlaps = iou(found, truth[~ignore])
    if overlaps.size:
        close = np.flatnonzero(overlaps.max(axis=1) >= min_iou)
        _, first = np.unique(overlaps[close].argmax(axis=1), return_index=True)
        verdicts[close[first]] = RIGHT
    return verdicts
