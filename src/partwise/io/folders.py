"""Folders of pictures: crops of one class, backgrounds, or pictures to search."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import PartwiseError, require
from partwise.imaging.decode import PICTURE_SUFFIXES, read_header
from partwise.imaging.samples import attempt_each
from partwise.io.label_maps import find_label_maps, without_label_maps

SPLITS = ("train", "val", "test")
_USUAL_SPLITS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def list_files(folder: Path, suffixes: frozenset[str] = PICTURE_SUFFIXES) -> list[Path]:
    """The files below a folder, in natural order, without hidden ones and archivers' litter."""
    files = []
    seen = set()
    for root, folders, names in os.walk(folder, followlinks=True):
        seen.add(Path(root).resolve())
        folders[:] = [
            name
            for name in sorted(folders)
            if _visible(name) and Path(root, name).resolve() not in seen
        ]
        files += [Path(root, name) for name in names if _visible(name)]
    return sorted((file for file in files if file.suffix.lower() in suffixes), key=natural_order)


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """The files of one folder that have such an ending, in any letter case."""
    paths = (path for path in folder.glob("*") if path.suffix.lower() in suffixes)
    return sorted(path for path in paths if _visible(path.name) and path.is_file())


def subfolders(folder: Path, *names: str) -> list[Path]:
    """Those with one of these names in any letter case, or all."""
    paths = sorted(path for path in folder.glob("*/") if _visible(path.name))
    return [path for path in paths if not names or path.name.lower() in names]


def find_path(base: Path, parts: Sequence[str]) -> Path | None:
    """A path that exists, found as Windows and macOS would: in any letter case."""
    for part in parts:
        if os.path.exists(base / part):  # noqa: PTH110 (an impossible name is no error)
            base = base / part
        elif matches := [path for path in base.glob("*") if path.name.lower() == part.lower()]:
            base = min(matches)
        else:
            return None
    return base


def split_name(name: str) -> str:
    """One spelling for "Validation", "valid" and "val", and likewise for the others."""
    name = name.strip().lower()
    return _USUAL_SPLITS.get(name, name)


def is_picture_name(name: str) -> bool:
    return Path(name).suffix.lower() in PICTURE_SUFFIXES


def require_folder(folder: Path) -> None:
    require(folder.exists(), f"{folder}: no such folder.")
    require(folder.is_dir(), f"{folder}: this is a file, but a folder of pictures is needed.")


def _visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def natural_order(path: Path | str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)), str(path)


def list_pictures(folder: Path) -> list[Path]:
    require_folder(folder)
    pictures = list_files(folder)
    require(pictures, f"{folder}: the folder holds no pictures.")
    return pictures


def class_name(folder: Path) -> str:
    return Path(os.path.abspath(folder)).name  # noqa: PTH100 (a link keeps its own name)


def read_backgrounds(folder: Path) -> Dataset:
    return Dataset(Sample(path) for path in without_label_maps(list_pictures(folder), folder))


def read_crops(folder: Path, besides: Path | None = None) -> Dataset:
    """Each picture is one object, of the class that the folder or its subfolder names."""
    pictures = [
        path
        for path in list_pictures(folder)
        if not (besides and path.resolve().is_relative_to(besides.resolve()))
    ]
    require(
        pictures, f"{folder}: every picture here is among the negatives. Keep them in two folders."
    )
    if maps := find_label_maps(pictures, folder):
        raise PartwiseError(
            f"{maps[0]}: it is a mask or a dot map, like {len(maps) - 1} more, so the pictures "
            "here are no crops. The mask of a.jpg is read if it is called a_mask.png or "
            "masks/a.png, and its dots if they are a_dots.png or dots/a.png."
        )
    loose = [path for path in pictures if path.parent == folder]
    require(
        len(loose) in (0, len(pictures)),
        f"{folder}: it holds both pictures and folders of pictures. Give one flat folder of crops, "
        "or a folder for each class.",
    )

    def as_crop(path: Path) -> Sample:
        label = class_name(folder) if loose else path.relative_to(folder).parts[0]
        return Sample(path, [[0, 0, *read_header(path).size]], label)

    return Dataset(filter(None, attempt_each(as_crop, pictures, jobs=1)))
