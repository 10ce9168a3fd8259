"""What the page may ask to be changed in a picture, and what that does to its labels."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from partwise.core.arrays import Doubles
from partwise.core.boxes import Size, as_xywh, centres, clip, from_corners, sizes
from partwise.core.errors import require

Row = dict[str, Any]  # a COCO annotation
Box = tuple[float, float, float, float]
Key = Annotated[str, Meta(min_length=1, max_length=64)]


class Put(Struct, tag="put", tag_field="kind"):
    """Add a mark, or change the one with this key. The page makes the key, so it may ask twice."""

    key: Key
    label: Annotated[str, Meta(max_length=200)]
    box: Box
    dot: bool = False


class Delete(Struct, tag="delete", tag_field="kind"):
    key: Key


class Reject(Struct, tag="reject", tag_field="kind"):
    box: Box


class Finish(Struct, tag="finish", tag_field="kind"):
    done: bool


Edit = Put | Delete | Reject | Finish


def box_of(row: Row) -> list[float]:
    x, y, width, height = row["bbox"]
    return [x, y, x + width, y + height]


@dataclass(frozen=True)
class PictureLabels:
    """One picture's marks by their keys. ``entry`` is its COCO image, with whatever else it had."""

    entry: Row
    marks: dict[str, Row] = field(default_factory=dict)
    rejected: tuple[Box, ...] = ()
    done: bool = False

    @property
    def size(self) -> Size:
        return self.entry["width"], self.entry["height"]

    @property
    def boxes(self) -> Doubles:
        return np.reshape([box_of(row) for row in self.marks.values()], (-1, 4)).astype(float)

    def edited(self, edits: list[Edit]) -> "PictureLabels":
        marks, rejected, done = dict(self.marks), self.rejected, self.done
        for edit in edits:
            if isinstance(edit, Put):
                marks[edit.key] = _put(marks.get(edit.key), edit, self.size)
            elif isinstance(edit, Delete):
                marks.pop(edit.key, None)
            elif isinstance(edit, Reject):
                rejected += (edit.box,) * (edit.box not in rejected)
            else:
                done = edit.done
        return replace(self, marks=marks, rejected=rejected, done=done)


def _put(earlier: Row | None, edit: Put, size: Size) -> Row:
    """Masks, keypoints and all else stay. A turned box follows the upright one around it."""
    label = edit.label.strip()
    require(label and label.isprintable(), "A class needs a name, on one line.")
    row = (earlier or {"iscrowd": 0}) | {"label": label}
    box = np.array(edit.box)
    if earlier and np.allclose(box, box_of(earlier), atol=0.01):
        return row
    if edit.dot:
        middle = centres(box).clip(0, size)
        return row | {"dot": middle.round(2).tolist(), "bbox": [*middle.round(2).tolist(), 0, 0]}
    box = clip(box, size).round(2)
    require(sizes(box).min() >= 1, "A box needs at least one pixel inside the picture.")
    row |= {"bbox": as_xywh(box).round(2).tolist(), "area": round(float(sizes(box).prod()), 2)}
    if earlier and earlier.get("corners"):
        before = np.array(box_of(earlier))
        corners = (earlier["corners"] - before[:2]) * sizes(box) / sizes(before) + box[:2]
        angle = float(from_corners(corners[None])[1][0])
        row |= {"corners": corners.round(2).tolist(), "angle": round(angle, 2)}
    return row
