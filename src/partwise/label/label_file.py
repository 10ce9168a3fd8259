"""The COCO file of a labelling project.

Only pictures that are done stand in its ``images``, so no program takes an unmarked object for
background. The others wait under ``unfinished``, in the same form.
"""

import os
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from partwise.core.dataset import Dataset
from partwise.core.errors import PartwiseError, require
from partwise.core.files import replacing
from partwise.core.ownership import real_path
from partwise.io.writers import coco_text
from partwise.label.edits import PictureLabels, Row

_WRITER = "partwise label"


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


class LabelFile:
    """``pictures`` holds the labels by each picture's real path. ``start`` is for a new file."""

    def __init__(self, path: Path, start: Dataset | None = None) -> None:
        self.path = path
        self.pictures: dict[Path, PictureLabels] = {}
        self._stamp = _stamp(path)
        self._document: dict[str, Any] = {"categories": []}
        if self._stamp and path.stat().st_size:
            require(start is None, f"{path}: it has labels already. Leave out --from to go on.")
            self._read()
        elif start is not None:
            self._take(msgspec.json.decode(coco_text(start, path)))
            # Other tools also list the pictures that nobody has looked at yet.
            for picture, labels in self.pictures.items():
                self.pictures[picture] = replace(labels, done=bool(labels.marks))

    @property
    def classes(self) -> list[str]:
        return [category["name"] for category in self._document["categories"]]

    def name_of(self, picture: Path) -> str:
        return Path(os.path.relpath(picture, real_path(self.path).parent)).as_posix()

    def _read(self) -> None:
        try:
            document = msgspec.json.decode(self.path.read_bytes())
            is_ours = document["info"]["written_by"] == _WRITER
        except (msgspec.DecodeError, KeyError, TypeError):
            is_ours = False
        require(
            is_ours,
            f"{self.path}: partwise label did not write this file, and will not replace it. To "
            "start from its labels, give it as --from, and another name as -o.",
        )
        try:
            self._take(document)
        except (KeyError, TypeError, ValueError) as error:
            raise PartwiseError(f"{self.path}: it is damaged, at {error}.") from error

    def _take(self, document: dict[str, Any]) -> None:
        self._document = document
        names = {category["id"]: category["name"] for category in document["categories"]}
        folder = real_path(self.path).parent
        for section, done in ((document, True), (document.get("unfinished", {}), False)):
            by_id = {}
            for entry in section.get("images", []):
                rejected = tuple(map(tuple, entry.pop("rejected", [])))
                labels = PictureLabels(entry, {}, rejected, done)
                picture = real_path(folder / entry["file_name"])
                by_id[entry["id"]] = self.pictures.setdefault(picture, labels)
            for row in section.get("annotations", []):
                marks = by_id[row["image_id"]].marks
                key = row.pop("key", None) or f"{row['id']}-{len(marks)}"
                marks[key] = row | {"label": names[row["category_id"]]}

    def save(self) -> None:
        """All or nothing. A file that another program has changed meanwhile stays as it is."""
        require(
            _stamp(self.path) in (self._stamp, None),
            f"{self.path}: another program has changed it. Move that file away, so that these "
            "labels can be saved.",
        )
        everything = self.pictures.values()
        ids = self._category_ids(row["label"] for one in everything for row in one.marks.values())
        sections: list[dict[str, list[Row]]] = [{"images": [], "annotations": []} for _ in "ab"]
        taken = {labels.entry.get("id") for labels in everything}
        free_ids = (number for number in count(1) if number not in taken)
        numbers = count(1)
        for labels in everything:
            if "id" not in labels.entry:
                labels.entry["id"] = next(free_ids)
            section = sections[labels.done]
            section["images"].append(labels.entry | {"rejected": labels.rejected})
            for key, mark in labels.marks.items():
                row: Row = mark | {"id": next(numbers), "image_id": labels.entry["id"], "key": key}
                row["category_id"] = ids[row.pop("label")]
                section["annotations"].append(row)
        info = self._document.get("info", {}) | {"written_by": _WRITER}
        document = self._document | sections[True] | {"info": info, "unfinished": sections[False]}
        with replacing(self.path) as stream:
            stream.write(msgspec.json.encode(document))
        self._stamp = _stamp(self.path)

    def _category_ids(self, labels: Iterable[str]) -> dict[str, Any]:
        categories = self._document["categories"]
        ids = {category["name"]: category["id"] for category in categories}
        for label in dict.fromkeys(labels):
            if label not in ids:
                ids[label] = next(number for number in count(1) if number not in ids.values())
                categories.append({"id": ids[label], "name": label})
        return ids
