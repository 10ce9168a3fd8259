"""DOTA: one text file a picture, with rows of four corners in pixels, a class and a flag."""

import re
from pathlib import Path

import numpy as np

from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import require
from partwise.io.folders import list_files
from partwise.io.marks import Mark, as_sample
from partwise.io.pictures import PictureFinder, as_number
from partwise.io.text import glimpse, numbered_lines, read_each

_ROW = re.compile(rb"(?m)^\W*?(-?[\d.,]+[ \t]+){8}[^\s\d.-]")
_NUMBERED_ROW = re.compile(rb"(?m)^\W*?(-?[\d.,]+[ \t]+){8}\S")
_NOTES = ("imagesource:", "gsd:", "acquisition", "#")


def _is_dota(path: Path) -> bool:
    """Where classes are numbers, only the folder's name tells it from YOLO."""
    is_named = any(part.lower().startswith("labeltxt") for part in path.absolute().parts[-3:-1])
    return bool((_NUMBERED_ROW if is_named else _ROW).search(glimpse(path)))


def find_dota(source: Path) -> list[Path]:
    """The text files of every folder in which one has DOTA's rows."""
    if not source.is_dir():
        return [source] if _is_dota(source) else []
    by_folder: dict[Path, list[Path]] = {}
    for path in list_files(source, frozenset({".txt"})):
        by_folder.setdefault(path.parent, []).append(path)
    return [path for files in by_folder.values() if any(map(_is_dota, files)) for path in files]


def read_dota(files: list[Path], images: Path | None) -> Dataset:
    """A text file with neither rows nor a picture is a note."""
    finders = {path.parent: PictureFinder.near(path.parent, images) for path in files}
    pictures = {path: finders[path.parent].find(path.stem) for path in files}

    def read_picture(path: Path) -> Sample:
        lines = (entry for entry in numbered_lines(path) if not entry[1].startswith(_NOTES))
        return as_sample(pictures[path], list(read_each(lambda entry: _mark(*entry), lines)))

    labelled = [path for path in files if pictures[path].is_file() or _is_dota(path)]
    return Dataset(read_each(read_picture, labelled))


def _mark(where: str, line: str) -> Mark:
    words = line.split()
    require(
        len(words) > 8, f"{where} has {len(words)} values, but 8 numbers and a class are needed."
    )
    corners = np.reshape([as_number(word, f"{where}: a value") for word in words[:8]], (4, 2))
    name = words[8:]
    difficult = name.pop() if len(name) > 1 and name[-1] in ("0", "1", "2") else "0"
    return Mark(where, " ".join(name), (), difficult != "0").with_corners(corners)
