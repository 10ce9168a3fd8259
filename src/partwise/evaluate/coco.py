"""COCO's average precision, computed by pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import as_xywh
from partwise.core.dataset import Sample
from partwise.core.detections import Detections


def coco_average_precision(
    samples: Sequence[Sample], found: Sequence[Detections], labels: Sequence[str]
) -> Doubles:
    """AP in shape (labels, 10), for IoU 0.5, 0.55, ... 0.95. Every label needs an object.

    Ignored objects count as crowds. COCO's cap of 100 detections a picture and class is lifted,
    so that crowded pictures can reach full recall.
    """
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):  # it prints its progress
        truth = _index(samples, labels, "iscrowd", [sample.ignore for sample in samples])
        claims = _index(found, labels, "score", [detections.scores for detections in found])
        judge = COCOeval(truth, claims, "bbox")
        judge.params.maxDets = [max(1, *map(len, found))]
        judge.params.areaRng, judge.params.areaRngLbl = [[0, np.inf]], ["all"]
        judge.evaluate()
        judge.accumulate()
    return judge.eval["precision"][..., 0, 0].mean(axis=1).T


def _index(
    pictures: Sequence[Sample | Detections], labels: Sequence[str], key: str, values: Sequence[Any]
) -> Any:
    from pycocotools.coco import COCO

    ids = {label: number for number, label in enumerate(labels)}
    rows = [
        {
            "image_id": number,
            "category_id": ids[label],
            "bbox": box,
            "area": box[2] * box[3],
            key: value,
        }
        for number, (picture, column) in enumerate(zip(pictures, values, strict=True))
        for label, box, value in zip(
            picture.labels, as_xywh(picture.boxes).tolist(), column.tolist(), strict=True
        )
        if label in ids
    ]
    index = COCO()
    index.dataset = {
        "images": [{"id": number} for number in range(len(pictures))],
        "categories": [{"id": number} for number in ids.values()],
        "annotations": [{"id": number, **row} for number, row in enumerate(rows, 1)],
    }
    index.createIndex()
    return index
