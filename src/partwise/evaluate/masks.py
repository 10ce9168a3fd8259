"""How well outlines agree with the labelled ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from partwise.core.dataset import Sample
from partwise.core.detections import Detections
from partwise.core.figure import as_rle

Encoded = list[list[dict[str, Any]]]  # for each picture, the RLE of each object


def encode_masks(
    samples: Sequence[Sample], found: Sequence[Detections]
) -> tuple[Encoded, Encoded] | None:
    """The true and the found masks, if every object on both sides has one."""
    if any(own.figures is None for own in found) or not all(
        own.outlines or not len(own.boxes) for own in samples
    ):
        return None
    truth = [[as_rle(outline()) for outline in sample.outlines or ()] for sample in samples]
    return truth, [
        [as_rle(figure.mask()) for figure in own.figures]
        for own in found
        if own.figures is not None
    ]


def mean_mask_iou(
    samples: Sequence[Sample],
    found: Sequence[Detections],
    masks: tuple[Encoded, Encoded],
    label: str,
) -> float:
    """Pair a picture's n objects with its n best detections, one to one. A miss counts 0."""
    from pycocotools.mask import iou
    from scipy.optimize import linear_sum_assignment

    total, count = 0.0, 0
    for sample, detections, true_masks, found_masks in zip(samples, found, *masks, strict=True):
        objects = [
            true_masks[index] for index in np.flatnonzero((sample.labels == label) & ~sample.ignore)
        ]
        own = np.flatnonzero(detections.labels == label)
        best = [
            found_masks[index]
            for index in own[np.argsort(-detections.scores[own], kind="stable")][: len(objects)]
        ]
        count += len(objects)
        if best:
            overlaps = iou(best, objects, [0] * len(objects))
            total += overlaps[linear_sum_assignment(overlaps, maximize=True)].sum()
    return float(total / count)
