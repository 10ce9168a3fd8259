"""COCO annotation files, and the JSON that `partwise detect` writes."""

from pathlib import Path
from typing import Any

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import bounds
from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import PartwiseError, require, warn
from partwise.io.folders import find_path
from partwise.io.marks import IGNORE_FLAGS, Mark, as_sample, polygons_of, upright_size
from partwise.io.pictures import PictureFinder, as_flag, as_number, as_pose, attribute_numbers
from partwise.io.text import read_each


def read_coco(path: Path, document: dict[str, Any], images: Path | None) -> Dataset:
    categories = _by_id(path, document, "categories")
    pictures = _by_id(path, document, "images")
    names = {key: str(category.get("name") or key).strip() for key, category in categories.items()}
    marks: dict[str, list[Mark]] = {key: [] for key in pictures}
    from_label_studio = "Label Studio" in str(document.get("info"))

    def read_object(entry: tuple[int, dict[str, Any]]) -> None:
        where = f"{path}: annotation {entry[0]}"
        row = entry[1]
        category = _key(row.get("category_id"))
        require(
            category in names, f"{where} has category_id {category}, which is not in categories."
        )
        if (picture := _key(row.get("image_id"))) in marks:
            marks[picture].append(_mark(where, row, names[category], categories[category]))
        else:
            warn(f"{where} has image_id {picture}, which is not in images. It was left out.")

    def read_picture(key: str) -> Sample:
        picture = pictures[key]
        name = picture.get("file_name")
        where = f"{path}: image {picture['id']}"
        if not isinstance(name, str) or not name.strip():
            raise PartwiseError(f"{where} has no file_name.")
        size = attribute_numbers(where, picture, "width", "height", default=0)
        found = finder.find(name)
        recorded = upright_size(found, size) if from_label_studio else size
        return as_sample(found, marks[key], recorded, name=name, image_id=picture["id"])

    if isinstance(drafts := document.get("unfinished"), dict) and drafts.get("images"):
        warn(f"{path}: pictures that are not yet marked as done in partwise label were left out.")
    list(read_each(read_object, enumerate(_rows(path, document, "annotations"), 1)))
    finder = PictureFinder([images] if images else _usual_folders(path))
    ids = {names[key]: category["id"] for key, category in categories.items()}
    return Dataset(read_each(read_picture, pictures), ids)


def read_results(path: Path, rows: list[Any], images: Path | None) -> Dataset:
    """A list of detections, or of pictures with theirs, as labels."""
    marks: dict[str, list[Mark]] = {}
    for number, row in enumerate(rows, 1):
        where = f"{path}: entry {number}"
        require(
            isinstance(row, dict) and isinstance(row.get("file_name"), str),
            f"{where} has no file_name. A COCO annotation file has images, annotations and "
            "categories.",
        )
        require(
            "frame" not in row and "page" not in row,
            f"{where} belongs to a video or a stack. Detect with --format voc, which saves each "
            "frame.",
        )
        found = marks.setdefault(row["file_name"], [])
        for detection in _rows(path, row, "detections") if "detections" in row else [row]:
            require(detection.get("label"), f"{where} has no label.")
            found.append(_mark(where, detection, str(detection["label"]), {}))
    finder = PictureFinder([images] if images else [Path(), *_usual_folders(path)])
    return Dataset(as_sample(finder.find(name), marks[name], name=name) for name in marks)


def _mark(where: str, row: dict[str, Any], label: str, category: dict[str, Any]) -> Mark:
    attributes = row["attributes"] if isinstance(row.get("attributes"), dict) else {}
    ignore = any(as_flag(notes.get(key)) for notes in (row, attributes) for key in IGNORE_FLAGS)
    pose = as_pose(row.get("pose", attributes.get("pose")))
    box = _box(where, row)
    outline = row.get("segmentation")
    if row.get("dot"):
        return Mark.of_dot(where, label, _places(where, row, "dot", 2), ignore=ignore, pose=pose)
    mark = Mark(where, label, box, ignore, pose, outline, _points(where, row, category))
    if row.get("corners"):
        return mark.with_corners(_places(where, row, "corners", 4, 2))
    # CVAT gives a turned box as it was before the turn.
    clockwise = as_number(attributes.get("rotation") or 0, f"{where}: rotation")
    return mark if outline else mark.turned(-clockwise)


def _places(where: str, row: dict[str, Any], key: str, *shape: int) -> Doubles:
    try:
        return np.array(row[key], np.float64).reshape(shape)
    except (TypeError, ValueError) as error:
        raise PartwiseError(f"{where}: {key} must be numbers, in the shape {shape}.") from error


def _usual_folders(path: Path) -> list[Path]:
    """Beside the file, or as COCO itself has it: annotations/instances_val.json and val/."""
    here = path.parent
    above = path.absolute().parent.parent
    split = path.stem.split("_")[-1]
    inner = [(split,), ("images", split), ("images",), ("data",)]
    places = (find_path(base, parts) for base in (here, above) for parts in inner)
    return [here, *filter(None, places), above]


def _rows(path: Path, document: dict[str, Any], section: str) -> list[dict[str, Any]]:
    rows = document.get(section) or []
    require(
        isinstance(rows, list) and all(isinstance(row, dict) for row in rows),
        f"{path}: {section} must be a list of objects.",
    )
    return rows


def _key(identifier: Any) -> str:
    """7, 7.0 and "7" name the same thing."""
    whole = isinstance(identifier, float) and identifier.is_integer()
    return str(int(identifier) if whole else identifier)


def _by_id(path: Path, document: dict[str, Any], section: str) -> dict[str, dict[str, Any]]:
    indexed: dict[str, dict[str, Any]] = {}
    for number, row in enumerate(_rows(path, document, section), 1):
        require(row.get("id") is not None, f"{path}: entry {number} of {section} has no id.")
        key = _key(row["id"])
        require(indexed.setdefault(key, row) == row, f"{path}: two {section} have the id {key}.")
    return indexed


def _points(where: str, row: dict[str, Any], category: dict[str, Any]) -> dict[str, list[float]]:
    """COCO has x, y and a flag for each point. A flag of 0 means that it has no label."""
    flat = row.get("keypoints") or []
    names = category.get("keypoints")
    require(
        isinstance(flat, list) and len(flat) % 3 == 0,
        f"{where}: keypoints must be a list of x, y, visibility, x, y, visibility, ...",
    )
    values = np.array([as_number(value, f"{where}: a value of keypoints") for value in flat])
    triples = values.reshape(-1, 3)
    triples[triples[:, 2] <= 0] = np.nan
    names = names if isinstance(names, list) and names and flat else range(len(triples))
    named = len(set(map(str, names)))
    require(
        named == len(triples),
        f"{where} has {len(triples)} keypoints, but its category names {named}.",
    )
    return dict(zip(map(str, names), triples[:, :2].tolist(), strict=False))


def _box(where: str, row: dict[str, Any]) -> list[float]:
    box = row.get("bbox")
    outline = row.get("segmentation")
    if not box and outline and isinstance(outline, list):
        return bounds(np.concatenate(polygons_of(where, outline))[None])[0].tolist()
    if not isinstance(box, list) or len(box) != 4:
        raise PartwiseError(f"{where}: bbox is {box!r}, but [x, y, width, height] is needed.")
    x, y, width, height = (as_number(value, f"{where}: a value of bbox") for value in box)
    return [x, y, x + width, y + height]
