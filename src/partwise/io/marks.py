"""Objects as labelling tools draw them, and how they become a sample."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from partwise.core.arrays import Bools, Doubles
from partwise.core.boxes import Size, around, bounds, centres, corners, turned_corners
from partwise.core.dataset import UNSIZED_DOT, ImageLike, Sample
from partwise.core.errors import PartwiseError, require, warn
from partwise.io.pictures import fit_to_picture, size_for_shares

IGNORE_FLAGS = ("difficult", "ignore", "iscrowd", "is_crowd")


@dataclass(frozen=True)
class Mark:
    """One object. ``outline`` is a COCO segmentation, `Runs`, or a tuple of such pieces.

    A turned box has ``corners``, which ``box`` encloses.
    """

    where: str
    label: str
    box: Sequence[float]
    ignore: bool = False
    pose: str = ""
    outline: Any = None
    points: Mapping[str, Sequence[float]] = field(default_factory=dict)
    corners: Doubles | None = None
    is_dot: bool = False

    @classmethod
    def of_dot(cls, where: str, label: str, place: ArrayLike, **more: Any) -> "Mark":
        box = around(np.array(place, np.float64), np.full(2, UNSIZED_DOT))
        return cls(where, label, box.tolist(), is_dot=True, **more)

    def with_corners(self, corners: Doubles) -> "Mark":
        return replace(self, box=bounds(corners[None])[0].tolist(), corners=corners)

    def turned(self, degrees: float) -> "Mark":
        """About its centre, counter-clockwise as seen."""
        box = np.sort(np.reshape(self.box, (2, 2)), axis=0).reshape(1, 4)
        return self.with_corners(turned_corners(box, np.array([degrees]))[0]) if degrees else self

    @classmethod
    def of_rings(cls, where: str, label: str, rings: Sequence[Doubles], **more: Any) -> "Mark":
        corners = np.concatenate(rings)
        require(len(corners), f"{where}: the shape has no points.")
        box = [*corners.min(axis=0), *corners.max(axis=0)]
        return cls(where, label, box, outline=[ring.ravel().tolist() for ring in rings], **more)


@dataclass(frozen=True)
class Runs:
    """A mask inside a box, as the lengths of runs of 0 and 1 along its rows."""

    lengths: Sequence[int]
    box: Sequence[int]

    def mask(self, where: str, size: Size) -> Bools:
        x0, y0, x1, y1 = self.box
        mask = np.zeros(size[::-1], bool)
        require((x1 - x0) * (y1 - y0) <= mask.size, f"{where}: the mask exceeds its picture.")
        inside = np.repeat(np.arange(len(self.lengths)) % 2, self.lengths).reshape(y1 - y0, -1)
        place = mask[y0:y1, x0:x1]
        place[:] = inside[: place.shape[0], : place.shape[1]]
        return mask


def ellipse(middle: Sequence[float], radii: Sequence[float]) -> Doubles:
    turns = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    return middle + np.column_stack([np.cos(turns), np.sin(turns)]) * radii


def upright_size(picture: Path, recorded: Sequence[float]) -> Sequence[float]:
    """Label Studio records a photograph's size as stored, but draws on it upright."""
    size = size_for_shares(picture)
    return size if sorted(size) == sorted(recorded) else recorded


def as_sample(
    picture: ImageLike, marks: Sequence[Mark], recorded: Sequence[float] = (0, 0), **names: Any
) -> Sample:
    """``recorded`` is the picture's size according to the file, if it says."""
    if not all(mark.is_dot for mark in marks):
        for mark in (mark for mark in marks if mark.is_dot):
            warn(f"{mark.where}: a point among boxes has no area. It was left out.")
        marks = [mark for mark in marks if not mark.is_dot]
    boxes = np.array([mark.box for mark in marks], np.float64).reshape(-1, 4)
    shapes = zip(marks, corners(boxes), strict=True)
    turned = [upright if mark.corners is None else mark.corners for mark, upright in shapes]
    titles = list(dict.fromkeys(name for mark in marks for name in mark.points))
    points = [mark.points.get(name, (math.nan, math.nan)) for mark in marks for name in titles]
    sample = Sample(
        picture,
        boxes,
        [mark.label for mark in marks],
        ignore=[mark.ignore for mark in marks],
        poses=[mark.pose for mark in marks],
        points=np.array(points).reshape(len(marks), len(titles), 2),
        point_names=titles,
        corners=turned if any(mark.corners is not None for mark in marks) else None,
        dots=centres(boxes) if any(mark.is_dot for mark in marks) else None,
        **names,
    )
    outlined = marks if any(mark.outline for mark in marks) else []
    decoders = [partial(_decode_mask, mark.where, mark.outline) for mark in outlined]
    size = round(recorded[0]), round(recorded[1])
    return fit_to_picture(sample, size, decoders, [mark.where for mark in marks])


def polygons_of(where: str, outline: list[Any]) -> list[Any]:
    try:
        rings = outline if isinstance(outline[0], list) else [outline]
        return [np.array(ring, np.float64).reshape(-1, 2) for ring in rings]
    except (TypeError, ValueError) as error:
        raise PartwiseError(f"{where}: segmentation must hold lists of x, y, x, y, ...") from error


def _decode_mask(where: str, outline: Any, size: Size) -> Bools:
    """Polygons and both kinds of RLE. An object without an outline gets an empty mask."""
    from pycocotools import mask

    width, height = size
    if isinstance(outline, Runs):
        return outline.mask(where, size)
    if isinstance(outline, tuple):
        return np.logical_or.reduce([_decode_mask(where, piece, size) for piece in outline])
    if isinstance(outline, dict):
        require(
            outline.get("size") == [height, width],
            f"{where}: the mask has size {outline.get('size')}, but the picture has [{height}, "
            f"{width}].",
        )
        try:
            plain = isinstance(outline["counts"], list)
            return mask.decode(mask.frPyObjects(outline, height, width) if plain else outline) > 0
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise PartwiseError(f"{where}: the mask's RLE is damaged.") from error
    # pycocotools walks along every edge, so far-off points are drawn in first.
    reach = 4 * max(size)
    polygons = polygons_of(where, outline) if outline else []
    rings = [np.nan_to_num(ring).clip(-reach, reach) for ring in polygons]
    flat = [ring.ravel().tolist() for ring in rings if len(ring) >= 3]
    if not flat:
        return np.zeros((height, width), bool)
    return mask.decode(mask.merge(mask.frPyObjects(flat, height, width))) > 0
