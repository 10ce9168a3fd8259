"""Results as rows of JSON, in COCO's result format where the input was COCO."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from partwise.core.arrays import Doubles
from partwise.core.boxes import as_xywh, centres
from partwise.core.dataset import Sample
from partwise.core.detections import Detections
from partwise.core.soft_mask import as_rle


def result_rows(
    sample: Sample, found: Detections, category_ids: Mapping[str, Any], place: Mapping[str, Any]
) -> list[dict[str, Any]]:
    rows = []
    # Corners are rounded before sizes are taken, so that no box grows out of its picture.
    for index, box in enumerate(as_xywh(found.boxes.round(2)).round(2).tolist()):
        label = str(found.labels[index])
        row = {
            "file_name": sample.name,
            **place,
            "label": label,
            "score": float(found.scores[index]),
            "bbox": box,
        }
        if found.ids is not None:
            row["id"] = int(found.ids[index])
        if found.nominal:
            row["dot"] = centres(found.boxes[index]).round(2).tolist()
        if found.angles is not None and found.corners is not None:
            row["angle"] = round(float(found.angles[index]), 1)
            row["corners"] = found.corners[index].round(2).tolist()
        if found.parts is not None:
            row["parts"] = _parts(found.parts[index])
        if found.poses is not None:
            row["pose"] = str(found.poses[index])
        if found.figures is not None:
            row["segmentation"] = as_rle(found.figures[index].mask())
        if sample.image_id is not None:
            row |= {"image_id": sample.image_id, "category_id": category_ids[label]}
        rows.append(row)
    return rows


def _parts(parts: Doubles) -> list[list[float] | None]:
    """Boxes as x, y, width, height, or points as x, y. A part that was not placed is null."""
    rows = (as_xywh(parts) if parts.shape[1] == 4 else parts).round(2).tolist()
    return [None if math.isnan(row[0]) else row for row in rows]


def json_pieces(rows: Iterable[dict[str, Any]]) -> Iterator[str]:
    """A JSON list with one row a line."""
    yield "["
    for number, row in enumerate(rows):
        yield f"{',' * (number > 0)}\n{json.dumps(row)}"
    yield "\n]\n"
