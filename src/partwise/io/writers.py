"""Labels for other tools: written one picture at a time."""

import csv
import io
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from partwise.core.boxes import areas, as_xywh, centres, from_corners, turned_corners
from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import require, warn
from partwise.core.files import PathLike, replacing
from partwise.core.soft_mask import as_rle
from partwise.imaging.decode import as_image, read_header
from partwise.imaging.filters import as_colour
from partwise.io import label_texts
from partwise.io.label_texts import objects_of
from partwise.io.masks import turned_by_masks
from partwise.io.tables import as_cell
from partwise.io.yolo import IGNORED_SUFFIX, RESERVED_STEMS

# The folders of the pictures and of the labels, the ending of a label file, and its text.
_LAYOUTS: dict[str, tuple[str, str, str, Callable[..., str]]] = {
    "voc": ("JPEGImages", "Annotations", ".xml", label_texts.voc),
    "yolo": ("images", "labels", ".txt", label_texts.yolo),
    "labelme": (".", ".", ".json", label_texts.labelme),
    "yolo-obb": ("images", "labels", ".txt", label_texts.yolo_obb),
    "dota": ("images", "labelTxt", ".txt", label_texts.dota),
    "rolabelimg": ("JPEGImages", "Annotations", ".xml", label_texts.rolabelimg),
}
FILE_FORMATS = ("coco", "csv", "cvat")
FOLDER_FORMATS = tuple(_LAYOUTS)
_OF_TURNED_BOXES = ("yolo-obb", "dota", "rolabelimg")
_WITH_ANGLES = (*FILE_FORMATS, *_OF_TURNED_BOXES)
_WITH_DOTS = (*FILE_FORMATS, "labelme")
_VALIDATION_STEP = 5  # one picture in five is held out


class _Copy(NamedTuple):
    """A picture in a folder that is being written."""

    name: str
    source: Path | None
    labels: list[str]


def write_dataset(
    samples: Iterable[Sample],
    path: PathLike,
    format: str,
    *,
    classes: Sequence[str] | None = None,
    category_ids: Mapping[str, Any] | None = None,
) -> None:
    """Write labels that `read_dataset` and labelling tools open.

    "coco", "csv" and "cvat" are one file that points to the pictures. The others fill a new
    folder, with a copy of each picture. Only COCO keeps masks and keypoints. The last three formats
    take turned boxes from masks, where there are no others.

    Parameters
    ----------
    samples : iterable of Sample
        The pictures with their objects.
    path : str or Path
        The file or the folder to write.
    format : {"coco", "csv", "cvat", "voc", "yolo", "labelme", "yolo-obb", "dota", "rolabelimg"}
        YOLO holds a fifth of the pictures out as val.
    classes : sequence of str, optional
        In the order in which they are numbered. Given these, samples are taken one by one.
    category_ids : dict, optional
        For COCO. Default: those of the data set, or 1, 2 and so on.

    Examples
    --------
    >>> pw.write_dataset(pw.read_dataset("test.json"), "for-yolo", "yolo")
    >>> pw.read_dataset("for-yolo").counts()
    {'flag': 6}
    """
    known = (*FILE_FORMATS, *FOLDER_FORMATS)
    require(format in known, f"There is no format {format!r}; choose {', '.join(known)}.")
    target = Path(path)
    ids = dict(category_ids or getattr(samples, "category_ids", {}))
    if classes is None:
        samples = Dataset(samples)
        classes = sorted({*ids, *(label for sample in samples for label in sample.labels.tolist())})
    samples = _suited(samples, format)
    if format in FOLDER_FORMATS:
        _write_folder(samples, target, format, list(classes))
        return
    with replacing(target) as stream:
        located = ((sample, _relative_name(sample, target)) for sample in samples)
        write: dict[str, Callable[..., Iterator[str]]] = {
            "coco": partial(_coco, classes=classes, ids=ids),
            "csv": _csv,
            "cvat": _cvat,
        }
        pieces = write[format](located)
        stream.writelines(piece.encode(errors="surrogateescape") for piece in pieces)


def coco_text(dataset: Dataset, target: Path) -> str:
    """What `write_dataset` would write to ``target`` as COCO."""
    labels = {label for sample in dataset for label in sample.labels.tolist()}
    located = ((sample, _relative_name(sample, target)) for sample in dataset)
    return "".join(_coco(located, sorted({*dataset.category_ids, *labels}), dataset.category_ids))


def _suited(samples: Iterable[Sample], format: str) -> Iterator[Sample]:
    """Say once what the format cannot hold."""
    losses = set()
    for sample in samples:
        if sample.angles.any() and format not in _WITH_ANGLES:
            losses.add(f"angles, so it has the upright boxes. These do: {', '.join(_WITH_ANGLES)}")
        if sample.dots is not None and format not in _WITH_DOTS:
            losses.add(f"dots, so it has nominal boxes. These do: {', '.join(_WITH_DOTS)}")
        yield turned_by_masks(sample) if format in _OF_TURNED_BOXES else sample
    for loss in sorted(losses):
        warn(f"The format {format} holds no {loss}.")


def _relative_name(sample: Sample, target: Path) -> str:
    require(
        sample.path,
        f"{target}: this format points to picture files, which frames and arrays are not. "
        f"Choose {', '.join(FOLDER_FORMATS)}, which save each picture.",
    )
    picture = Path(str(sample.path)).resolve()
    return Path(os.path.relpath(picture, target.resolve().parent)).as_posix()


def csv_line(*cells: Any) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(as_cell(cell) if isinstance(cell, str) else cell for cell in cells)
    return text.getvalue()


def _csv(samples: Iterable[tuple[Sample, str]]) -> Iterator[str]:
    """The first picture with objects decides whether the rows hold dots, boxes, or corners too."""
    remaining = iter(samples)
    leading = []
    for entry in remaining:
        leading.append(entry)
        if len(entry[0].boxes):
            break
    has_dots = bool(leading) and leading[-1][0].dots is not None
    has_corners = bool(leading) and leading[-1][0].corners is not None
    titles = ["x", "y"] if has_dots else ["xmin", "ymin", "xmax", "ymax"]
    corner_titles = [f"{axis}{number}" for number in "1234" for axis in "xy"] * has_corners
    yield csv_line("filename", "label", *titles, "difficult", *corner_titles)
    for sample, name in chain(leading, remaining):
        if (sample.angles.any() and not has_corners) or (
            len(sample.boxes) and (sample.dots is not None) != has_dots
        ):
            warn(f"{sample.name}: its kind of label became the first picture's. COCO mixes kinds.")
        dots = centres(sample.boxes) if sample.dots is None else sample.dots
        places = (dots if has_dots else sample.boxes).round(2).tolist()
        corners = turned_corners(*sample.turned_boxes).reshape(-1, 8)[:, : len(corner_titles)]
        for (label, _, ignore), place, more in zip(
            objects_of(sample), places, corners, strict=True
        ):
            yield csv_line(name, label, *place, int(ignore), *more.round(2).tolist())
        if not len(sample.boxes):
            yield csv_line(name, *[None] * (len(titles) + 2 + len(corner_titles)))


def _cvat(samples: Iterable[tuple[Sample, str]]) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n'
    for number, (sample, name) in enumerate(samples):
        _require_printable([name, *sample.labels.tolist()])
        yield label_texts.cvat_image(sample, name, read_header(sample.image).size, number)
    yield "</annotations>\n"


def _require_printable(names: Iterable[str]) -> None:
    for name in names:
        require(name.isprintable(), f"The name {name!r} cannot be written in this format.")


def _coco(
    samples: Iterable[tuple[Sample, str]], classes: Sequence[str], ids: Mapping[str, Any]
) -> Iterator[str]:
    if not set(classes) <= set(ids):
        ids = {label: number for number, label in enumerate(classes, 1)}
    count = 0
    taken_ids: set[str] = set()
    point_names: dict[str, Sequence[str]] = {}
    yield '{"info": {}, "images": ['
    # The annotations wait on disk until all pictures are listed.
    with tempfile.TemporaryFile("w+") as waiting:
        for number, (sample, name) in enumerate(samples, 1):
            width, height = read_header(sample.image).size
            key = number if sample.image_id is None else sample.image_id
            while str(key) in taken_ids:  # joined data sets each count from the start
                key = key + len(taken_ids) if isinstance(key, int) else number
            taken_ids.add(str(key))
            picture = {"id": key, "file_name": name, "width": width, "height": height}
            yield f"{',' * (number > 1)}\n{json.dumps(picture)}"
            for index, label in enumerate(sample.labels.tolist()):
                count += 1
                row = {"id": count, "image_id": key, "category_id": ids[label]}
                if sample.point_names or label in point_names:
                    names = point_names.setdefault(label, sample.point_names)
                    row |= _keypoints(sample, index, names)
                row |= _coco_shape(sample, index)
                waiting.write(f"{',' * (count > 1)}\n{json.dumps(row)}")
        yield '\n], "annotations": ['
        waiting.seek(0)
        yield from waiting
    categories = [
        {"id": ids[label], "name": label}
        | ({"keypoints": point_names[label]} if label in point_names else {})
        for label in classes
    ]
    yield f'\n], "categories": {json.dumps(categories)}}}\n'


def _keypoints(sample: Sample, index: int, names: Sequence[str]) -> dict[str, Any]:
    known = dict(zip(sample.point_names, sample.points[index].round(2).tolist(), strict=True))
    points = (known.get(name, [np.nan]) for name in names)
    triples = [[*point, 2] if np.isfinite(point).all() else [0, 0, 0] for point in points]
    return {
        "keypoints": [value for triple in triples for value in triple],
        "num_keypoints": sum(triple[2] > 0 for triple in triples),
    }


def _coco_shape(sample: Sample, index: int) -> dict[str, Any]:
    box = sample.boxes[index].round(2)
    row = {"bbox": as_xywh(box).round(2).tolist(), "area": round(float(areas(box)), 2)}
    row["iscrowd"] = int(sample.ignore[index])
    if sample.poses[index]:
        row["pose"] = str(sample.poses[index])
    if sample.corners is not None:
        row["angle"] = round(float(from_corners(sample.corners[[index]])[1][0]), 2)
        row["corners"] = sample.corners[index].round(2).tolist()
    if sample.dots is not None:
        row["dot"] = sample.dots[index].round(2).tolist()
    if sample.outlines:
        row["segmentation"] = as_rle(sample.outlines[index]())
    return row


def _write_folder(samples: Iterable[Sample], folder: Path, format: str, classes: list[str]) -> None:
    require(
        not folder.exists() or (folder.is_dir() and not any(folder.iterdir())),
        f"{folder}: a new or empty folder is needed, so that no corrected label is replaced.",
    )
    _require_printable(classes if format != "labelme" else ())
    picture_folder, label_folder, suffix, as_text = _LAYOUTS[format]
    pictures, labels = folder / picture_folder, folder / label_folder
    is_yolo = format.startswith("yolo")
    taken = set(RESERVED_STEMS if is_yolo else ())
    if is_yolo:
        _write(labels / "classes.txt", "".join(f"{label}\n" for label in classes))
    copies = []
    ignored = 0
    for sample in samples:
        stem = _free_stem(sample.name, taken)
        picture = _copy_picture(sample, pictures, stem)
        size = read_header(sample.image).size
        if is_yolo and sample.ignore.any():
            ignored += int(sample.ignore.sum())
            rows = as_text(sample.keep(sample.ignore), picture.name, size, classes)
            _write(labels / f"{stem}{IGNORED_SUFFIX}", rows)
            sample = sample.keep(~sample.ignore)
        _write(labels / f"{stem}{suffix}", as_text(sample, picture.name, size, classes))
        copies.append(_Copy(picture.name, sample.path, sorted(set(sample.labels.tolist()))))
    if is_yolo:
        _write_yolo_settings(folder, copies, classes)
    if ignored:
        warn(
            f"{folder}: YOLO cannot mark objects as ignored, so {ignored} are in "
            f"{IGNORED_SUFFIX} files. Programs other than partwise will take them for background."
        )


def _free_stem(name: str, taken: set[str]) -> str:
    stem = Path(name.replace("\\", "/")).stem
    wanted = stem = " ".join(stem.splitlines()).lstrip(". ").rstrip() or "picture"
    while stem.casefold() in taken:
        stem = f"{len(taken)}-{wanted}" if stem == wanted else f"{stem}_"
    taken.add(stem.casefold())
    return stem


def _held_out(copies: list[_Copy]) -> set[str]:
    """A fifth of the pictures, spread over the classes, and at least one of two."""
    if not any(copy.source for copy in copies):
        # Neighbouring frames are nearly the same picture, so the last ones are held out.
        count = len(copies[1::_VALIDATION_STEP])
        return {copy.name for copy in copies[len(copies) - count :]}
    by_class = sorted(copies, key=lambda copy: (not copy.labels, copy.labels))
    sources = list(dict.fromkeys(copy.source or copy.name for copy in by_class))
    chosen = set(sources[1::_VALIDATION_STEP])
    return {copy.name for copy in copies if (copy.source or copy.name) in chosen}


def _write_yolo_settings(folder: Path, copies: list[_Copy], classes: list[str]) -> None:
    held_out = _held_out(copies)
    for split, is_held_out in (("train", False), ("val", True)):
        names = (copy.name for copy in copies if (copy.name in held_out) == is_held_out)
        _write(folder / f"{split}.txt", "".join(f"./images/{name}\n" for name in names))
    settings = {"train": "train.txt", "val": "val.txt", "nc": len(classes), "names": classes}
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items())
    _write(folder / "data.yaml", "".join(lines))


def _write(path: Path, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode(errors="replace"))


def _copy_picture(sample: Sample, folder: Path, stem: str) -> Path:
    target = folder / f"{stem}{sample.path.suffix if sample.path else '.png'}"
    with replacing(target) as stream:
        if sample.path:
            with sample.path.open("rb") as source:
                shutil.copyfileobj(source, stream)
        else:
            pixels = as_colour(as_image(sample.image)).round().astype(np.uint8)
            Image.fromarray(pixels.transpose(1, 2, 0).copy()).save(stream, "PNG", compress_level=3)
    return target
