"""CVAT's own XML, for pictures and for the frames of a video."""

from pathlib import Path
from typing import Any

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import rotation
from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import require, warn
from partwise.io.marks import IGNORE_FLAGS, Mark, Runs, as_sample, ellipse
from partwise.io.pictures import PictureFinder, as_flag, as_number, as_pose, attribute_numbers
from partwise.io.text import place_of, read_each

_SHAPES = ("box", "polygon", "ellipse", "mask", "points")


def subsets_of(root: Any) -> list[str]:
    names = list(dict.fromkeys(map(_subset, (*root.iterfind("image"), *root.iterfind("track")))))
    return names if len(names) > 1 else []


def _subset(node: Any) -> str:
    return node.get("subset", "default").lower()


def read_cvat(path: Path, root: Any, images: Path | None, subset: str | None = None) -> Dataset:
    finder = PictureFinder.near(path.parent, images)
    nodes = [node for node in root if subset in (None, _subset(node))]

    def read_picture(node: Any) -> Sample:
        name = node.get("name", "").strip()
        where = place_of(path, node)
        require(name, f"{where}: the <image> has no name.")
        size = attribute_numbers(where, node, "width", "height", default=0)
        shapes = _with_area(path, node)
        by_shape = read_each(lambda shape: _marks(path, shape, shape.get("label")), shapes)
        marks = [mark for of_shape in by_shape for mark in of_shape]
        return as_sample(finder.find(f"{node.get('subset', '.')}/{name}"), marks, size, name=name)

    frames: dict[str, list[Mark]] = {}
    for track in (node for node in nodes if node.tag == "track"):
        for shape in _with_area(path, track):
            number = int(*attribute_numbers(place_of(path, shape), shape, "frame"))
            marks = frames.setdefault(f"{track.get('subset', '.')}/frame_{number:06}", [])
            if not as_flag(shape.get("outside")):
                marks += _marks(path, shape, track.get("label"))
    pictures = read_each(read_picture, (node for node in nodes if node.tag == "image"))
    tracked = (as_sample(finder.find(name), frames[name]) for name in sorted(frames))
    return Dataset([*pictures, *tracked])


def _with_area(path: Path, parent: Any) -> list[Any]:
    for node in parent:
        if node.tag not in (*_SHAPES, "tag", "attribute"):
            warn(f"{place_of(path, node)}: a <{node.tag}> has no area. It was left out.")
    return [node for node in parent if node.tag in _SHAPES]


def _marks(path: Path, node: Any, label: str | None) -> list[Mark]:
    """A shape is one object, but each of its points is one too."""
    where = place_of(path, node)
    label = (label or "").strip()
    require(label, f"{where}: the <{node.tag}> has no label.")
    notes = {note.get("name", "").lower(): note.text for note in node.iterfind("attribute")}
    ignore = any(as_flag(notes.get(key)) for key in IGNORE_FLAGS)
    more: dict[str, Any] = {"ignore": ignore, "pose": as_pose(notes.get("pose"))}
    if node.tag == "points":
        return [Mark.of_dot(where, label, place, **more) for place in _points(where, node)]
    return [_mark(where, node, label, more)]


def _points(where: str, node: Any) -> Doubles:
    words = node.get("points", "").replace(";", ",").split(",")
    require(len(words) % 2 == 0, f"{where}: points must look like x,y;x,y;x,y.")
    return np.reshape([as_number(word, f"{where}: a value of points") for word in words], (-1, 2))


def _mark(where: str, node: Any, label: str, more: dict[str, Any]) -> Mark:
    (clockwise,) = attribute_numbers(where, node, "rotation", default=0)
    if node.tag == "box":
        box = attribute_numbers(where, node, "xtl", "ytl", "xbr", "ybr")
        return Mark(where, label, box, **more).turned(-clockwise)
    if node.tag == "ellipse":
        x, y, *radii = attribute_numbers(where, node, "cx", "cy", "rx", "ry")
        ring = ellipse((0, 0), radii) @ rotation(clockwise) + (x, y)
        return Mark.of_rings(where, label, [ring], **more)
    if node.tag == "polygon":
        return Mark.of_rings(where, label, [_points(where, node)], **more)
    place = attribute_numbers(where, node, "left", "top", "width", "height")
    left, top, width, height = map(int, place)
    words = node.get("rle", "").split(",")
    runs = [int(as_number(word, f"{where}: a value of rle")) for word in words]
    require(
        min(*runs, left, top, width - 1) >= 0 and height > 0 and sum(runs) == width * height,
        f"{where}: rle does not fit the mask.",
    )
    frame = left, top, left + width, top + height
    return Mark(where, label, frame, outline=Runs(runs, frame), **more)
