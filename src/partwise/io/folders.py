"""Folders of pictures: crops of one class, backgrounds, or pictures to search."""

import os
import re
from pathlib import Path

from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import PictureError, require, skip_picture
from partwise.imaging.decode import PICTURE_SUFFIXES, read_header
from partwise.imaging.motion import masks_from_motion


def list_files(folder: Path, suffixes: frozenset[str] = PICTURE_SUFFIXES) -> list[Path]:
    """The files below a folder, in natural order, without hidden ones and archivers' litter."""
    files, seen = [], set()
    for root, folders, names in os.walk(folder, followlinks=True):
        seen.add(Path(root).resolve())
        folders[:] = [
            name
            for name in sorted(folders)
            if _visible(name) and Path(root, name).resolve() not in seen
        ]
        files += [Path(root, name) for name in names if _visible(name)]
    return sorted((file for file in files if file.suffix.lower() in suffixes), key=_natural)


def _visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _natural(path: Path) -> tuple[str, Path]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)), path


def list_pictures(folder: Path) -> list[Path]:
    require(folder.is_dir(), f"{folder}: no such folder.")
    pictures = list_files(folder)
    require(pictures, f"{folder}: the folder holds no pictures.")
    return pictures


def class_name(folder: Path) -> str:
    return Path(os.path.abspath(folder)).name  # noqa: PTH100 (a link keeps its own name)


def read_backgrounds(folder: Path) -> Dataset:
    return Dataset(Sample(path) for path in list_pictures(folder))


def read_motion(folder: Path, labels: list[str] | None, negatives: Path | None) -> Dataset:
    """Frames of a fixed camera, labelled by what moves. The class is named after the folder."""
    require(len(labels or []) <= 1, "Motion tells no classes apart, so give at most one --label.")
    frames = masks_from_motion(list_pictures(folder), labels[0] if labels else class_name(folder))
    return frames + read_backgrounds(negatives) if negatives else frames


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
    loose = [path for path in pictures if path.parent == folder]
    require(
        len(loose) in (0, len(pictures)),
        f"{folder}: it holds both pictures and folders of pictures. Give one flat folder of crops, "
        "or a folder for each class.",
    )
    samples = []
    for path in pictures:
        label = class_name(folder) if loose else path.relative_to(folder).parts[0]
        try:
            samples.append(Sample(path, [[0, 0, *read_header(path).size]], label))
        except PictureError as error:
            skip_picture(error)
    return Dataset(samples)
