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
from partwise.evaluate.masks import Encoded


def coco_average_precision(
    samples: Sequence[Sample],
    found: Sequence[Detections],
    labels: Sequence[str],
    masks: tuple[Encoded, Encoded] | None = None,
) -> Doubles:
    """AP in shape (labels, 10), for IoU 0.5, 0.55, ... 0.95. Of masks, if given.

    Ignored objects count as crowds. COCO's cap of 100 detections a picture and class is lifted,
    so that crowded pictures can reach full recall.
    """
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):  # it prints its progress
        truth = _index(
            samples, labels, "iscrowd", [sample.ignore for sample in samples], masks and masks[0]
        )
        claims = _index(
            found, labels, "score", [detections.scores for detections in found], masks and masks[1]
        )
        judge = COCOeval(truth, claims, "segm" if masks else "bbox")
        judge.params.maxDets = [max(1, *map(len, found))]
        judge.params.areaRng, judge.params.areaRngLbl = [[0, np.inf]], ["all"]
        judge.evaluate()
        judge.accumulate()
    return judge.eval["precision"][..., 0, 0].mean(axis=1).T


def _index(
    pictures: Sequence[Sample | Detections],
    labels: Sequence[str],
    key: str,
    values: Sequence[Any],
    masks: Encoded | None,
) -> Any:
    from pycocotools.coco import COCO

    ids, rows = {label: number for number, label in enumerate(labels)}, []
    for number, picture in enumerate(pictures):
        for k, box in enumerate(as_xywh(picture.boxes).tolist()):
            if picture.labels[k] in ids:
                row = {
                    "image_id": number,
                    "category_id": ids[picture.labels[k]],
                    "bbox": box,
                    "area": box[2] * box[3],
                }
                rows.append(
                    row
                    | {key: values[number][k].item(), "segmentation": masks and masks[number][k]}
                )
    index = COCO()
    index.dataset = {
        "images": [{"id": number, "width": 0, "height": 0} for number in range(len(pictures))],
        "categories": [{"id": number} for number in ids.values()],
        "annotations": [{"id": number, **row} for number, row in enumerate(rows, 1)],
    }
    index.createIndex()
    return index
