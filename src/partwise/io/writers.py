"""Labels for other tools: COCO, CSV, Pascal VOC, YOLO and LabelMe, one picture at a time."""

import csv
import io
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
from PIL import Image

from partwise.core.arrays import Doubles
from partwise.core.boxes import Size, areas, as_xywh, centres, sizes
from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import require, warn
from partwise.core.files import PathLike, replacing
from partwise.core.soft_mask import as_rle
from partwise.imaging.decode import as_image, read_header
from partwise.imaging.filters import as_colour
from partwise.io.tables import as_cell
from partwise.io.yolo import IGNORED_SUFFIX, RESERVED_STEMS

FILE_FORMATS = ("coco", "csv")
FOLDER_FORMATS = ("voc", "yolo", "labelme")
_VALIDATION_STEP = 5  # one picture in five is held out
_FOLDERS = {
    "voc": ("JPEGImages", "Annotations"),
    "yolo": ("images", "labels"),
    "labelme": (".", "."),
}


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

    "coco" and "csv" are one file that points to the pictures. "voc", "yolo" and "labelme" fill a
    new folder, with a copy of each picture. Only COCO keeps masks and points.

    Parameters
    ----------
    samples : iterable of Sample
        The pictures with their objects.
    path : str or Path
        The file or the folder to write.
    format : {"coco", "csv", "voc", "yolo", "labelme"}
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
    if format in FOLDER_FORMATS:
        _write_folder(samples, target, format, list(classes))
        return
    with replacing(target) as stream:
        located = ((sample, _relative_name(sample, target)) for sample in samples)
        pieces = _coco(located, classes, ids) if format == "coco" else _csv(located)
        stream.writelines(piece.encode(errors="surrogateescape") for piece in pieces)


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


def _objects(sample: Sample) -> Iterator[tuple[str, Doubles, bool]]:
    return zip(sample.labels.tolist(), sample.boxes, sample.ignore.tolist(), strict=True)


def _csv(samples: Iterable[tuple[Sample, str]]) -> Iterator[str]:
    yield csv_line("filename", "label", "xmin", "ymin", "xmax", "ymax", "difficult")
    for sample, name in samples:
        for label, box, ignore in _objects(sample):
            yield csv_line(name, label, *box.round(2).tolist(), int(ignore))
        if not len(sample.boxes):
            yield csv_line(name, *[None] * 6)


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
    if sample.outlines:
        row["segmentation"] = as_rle(sample.outlines[index]())
    return row


def _write_folder(samples: Iterable[Sample], folder: Path, format: str, classes: list[str]) -> None:
    require(
        not folder.exists() or (folder.is_dir() and not any(folder.iterdir())),
        f"{folder}: a new or empty folder is needed, so that no corrected label is replaced.",
    )
    for label in classes if format != "labelme" else ():
        require(label.isprintable(), f"The class {label!r} cannot be written in this format.")
    pictures, labels = (folder / name for name in _FOLDERS[format])
    suffix, as_text = {
        "voc": (".xml", _voc),
        "yolo": (".txt", _yolo),
        "labelme": (".json", _labelme),
    }[format]
    taken = set(RESERVED_STEMS if format == "yolo" else ())
    if format == "yolo":
        _write(labels / "classes.txt", "".join(f"{label}\n" for label in classes))
    copies = []
    ignored = 0
    for sample in samples:
        stem = _free_stem(sample.name, taken)
        picture = _copy_picture(sample, pictures, stem)
        size = read_header(sample.image).size
        if format == "yolo" and sample.ignore.any():
            ignored += int(sample.ignore.sum())
            rows = _yolo(sample.keep(sample.ignore), picture.name, size, classes)
            _write(labels / f"{stem}{IGNORED_SUFFIX}", rows)
            sample = sample.keep(~sample.ignore)
        _write(labels / f"{stem}{suffix}", as_text(sample, picture.name, size, classes))
        copies.append(_Copy(picture.name, sample.path, sorted(set(sample.labels.tolist()))))
    if format == "yolo":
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


def _voc(sample: Sample, name: str, size: Size, _: list[str]) -> str:
    def add(parent: Element, **children: Any) -> None:
        for tag, value in children.items():
            SubElement(parent, tag).text = str(value)

    root = Element("annotation")
    add(root, filename=name)
    add(SubElement(root, "size"), width=size[0], height=size[1], depth=3)
    for (label, box, ignore), pose in zip(_objects(sample), sample.poses, strict=True):
        node = SubElement(root, "object")
        add(node, name=label, pose=pose or "Unspecified", difficult=int(ignore))
        edges = box + np.array([1, 1, 0, 0])  # VOC counts from 1, and includes the last pixel
        x0, y0, x1, y1 = (f"{edge:.2f}".rstrip("0").rstrip(".") for edge in edges)
        add(SubElement(node, "bndbox"), xmin=x0, ymin=y0, xmax=x1, ymax=y1)
    indent(root)
    return tostring(root, "unicode") + "\n"


def _yolo(sample: Sample, _: str, size: Size, classes: list[str]) -> str:
    shares = np.hstack([centres(sample.boxes) / size, sizes(sample.boxes) / size])
    return "".join(
        f"{classes.index(label)} {' '.join(f'{share:.7f}' for share in row)}\n"
        for label, row in zip(sample.labels.tolist(), shares, strict=True)
    )


def _labelme(sample: Sample, name: str, size: Size, _: list[str]) -> str:
    shapes = [
        {
            "label": label,
            "points": box.reshape(2, 2).round(2).tolist(),
            "group_id": None,
            "shape_type": "rectangle",
            "flags": {"difficult": True} if ignore else {},
        }
        for label, box, ignore in _objects(sample)
    ]
    picture = {"imagePath": name, "imageData": None, "imageWidth": size[0], "imageHeight": size[1]}
    document: dict[str, Any] = {"version": "5.0.0", "flags": {}, "shapes": shapes, **picture}
    return json.dumps(document, indent=1) + "\n"
