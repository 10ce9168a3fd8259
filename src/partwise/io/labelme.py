"""LabelMe: one JSON file a picture."""

import base64
import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from partwise.core.boxes import bounds
from partwise.core.dataset import Dataset, ImageLike, Sample
from partwise.core.errors import PartwiseError, require, warn
from partwise.io.marks import IGNORE_FLAGS, Mark, Runs, as_sample, ellipse
from partwise.io.pictures import PictureFinder, as_flag, as_number, attribute_numbers
from partwise.io.text import parse_json, read_each

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_TURNED_BOXES = ("oriented_rectangle", "rotation")


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document


def read_labelme(files: list[Path], images: Path | None) -> Dataset:
    folders = {path.parent for path in files}
    finders = {folder: PictureFinder.near(folder, images) for folder in folders}
    return Dataset(read_each(lambda path: _read_file(path, finders[path.parent]), files))


def _read_file(path: Path, finder: PictureFinder) -> Sample:
    document = parse_json(path)
    require(
        is_labelme(document) and isinstance(document["shapes"], list),
        f"{path}: not a LabelMe file, which has a list of shapes.",
    )
    recorded = str(document.get("imagePath") or "")
    # The file's own name comes first: when a pair of files is renamed, imagePath goes stale.
    is_stale = Path(recorded.replace("\\", "/")).stem != path.stem
    found = finder.find(path.stem, recorded) if is_stale else finder.find(recorded)
    picture: ImageLike = found
    if not found.is_file() and document.get("imageData"):
        picture = _embedded(f"{path}: its picture is missing, and imageData", document["imageData"])
    numbered = enumerate(document["shapes"], 1)
    shapes = read_each(lambda entry: _shape(f"{path}: shape {entry[0]}", entry[1]), numbered)
    size = attribute_numbers(str(path), document, "imageWidth", "imageHeight", default=0)
    return as_sample(picture, _grouped(list(shapes)), size, name=str(found))


def _embedded(what: str, text: Any) -> Any:
    try:
        with Image.open(io.BytesIO(base64.b64decode(text))) as picture:
            return np.asarray(picture.convert("RGB"))
    except (OSError, TypeError, ValueError, Image.DecompressionBombError) as error:
        raise PartwiseError(f"{what} cannot be read.") from error


def _shape(where: str, shape: Any) -> tuple[str, str, Mark]:
    """Its kind, its group, and the shape as an object. Without a group it forms one alone."""
    label = str(shape.get("label") or "").strip() if isinstance(shape, dict) else ""
    require(label, f"{where} has no label.")
    pairs = shape.get("points")
    kind = str(shape.get("shape_type") or "polygon")
    are_pairs = isinstance(pairs, list) and all(isinstance(pair, list) for pair in pairs)
    require(are_pairs and set(map(len, pairs)) == {2}, f"{where}: points must be a list of [x, y].")
    values = [as_number(value, f"{where}: a value of points") for pair in pairs for value in pair]
    ring = np.reshape(values, (-1, 2))
    if kind == "circle":
        ring = ellipse(ring[0], [float(np.linalg.norm(ring[-1] - ring[0]))] * 2)
    flags = shape["flags"] if isinstance(shape.get("flags"), dict) else {}
    flagged = any(as_flag(notes.get(key)) for notes in (shape, flags) for key in IGNORE_FLAGS)
    mark = Mark.of_rings(where, label, [ring], ignore=flagged or label == "__ignore__")
    if kind == "rectangle":
        mark = replace(mark, outline=None)
    elif kind in _TURNED_BOXES and len(ring) == 4:
        mark = replace(mark, outline=None, corners=ring)
    elif kind == "mask":
        mark = _with_mask(mark, _embedded(f"{where}: mask", shape.get("mask")).any(axis=2))
    return kind, where if shape.get("group_id") is None else str(shape["group_id"]), mark


def _with_mask(mark: Mark, mask: Any) -> Mark:
    """The mask is a patch, which starts at the shape's first pixel."""
    left, top = (max(int(value), 0) for value in mark.box[:2])
    box = left, top, left + mask.shape[1], top + mask.shape[0]
    changes = np.flatnonzero(np.diff(mask.ravel(), prepend=False))
    return replace(mark, box=box, outline=Runs(np.diff([0, *changes, mask.size]).tolist(), box))


def _grouped(shapes: list[tuple[str, str, Mark]]) -> list[Mark]:
    """Shapes of one group and label are one object. Points belong to their group's object.

    Any other point is an object, marked by a dot.
    """
    pieces: dict[tuple[str, str], list[Mark]] = {}
    for kind, group, mark in shapes:
        if kind not in _WITHOUT_AREA:
            pieces.setdefault((group, mark.label), []).append(mark)
    points: dict[str, dict[str, Any]] = {group: {} for group, _ in pieces}
    dots = []
    for kind, group, mark in shapes:
        if kind == "point" and group in points:
            points[group][mark.label] = mark.box[:2]
        elif kind in ("point", "points"):
            places = np.reshape(mark.outline, (-1, 2))
            dots += [Mark.of_dot(mark.where, mark.label, at, ignore=mark.ignore) for at in places]
        elif kind in _WITHOUT_AREA:
            warn(f"{mark.where}: a {kind} has no area. It was left out.")
    return dots + [
        replace(
            marks[0],
            corners=marks[0].corners if len(marks) == 1 else None,
            box=bounds(np.reshape([mark.box for mark in marks], (1, -1, 2)))[0].tolist(),
            ignore=any(mark.ignore for mark in marks),
            outline=tuple(mark.outline for mark in marks if mark.outline) or None,
            points=points[group],
        )
        for (group, _), marks in pieces.items()
    ]
