"""YOLO: one text file a picture, in Darknet's layout or in that of Ultralytics."""

import functools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import PartwiseError, require, warn
from partwise.io.folders import (
    SPLITS,
    files_in,
    find_path,
    is_picture_name,
    list_files,
    natural_order,
    split_name,
)
from partwise.io.label_maps import warn_of_unlabelled, without_label_maps
from partwise.io.marks import as_sample
from partwise.io.pictures import PictureFinder, as_number, size_for_shares
from partwise.io.text import glimpse, numbered_lines, parse_yaml, read_each, read_text
from partwise.io.yolo_rows import Row, as_mark, columns_of, parse_row

SETTINGS_SUFFIXES = (".yaml", ".yml", ".data")
IGNORED_SUFFIX = ".ignore"  # rows beside a label file, which YOLO has no flag for
RESERVED_STEMS = ("classes", "labels", "train", "val", "valid", "validation", "test")
_TEXT = frozenset({".txt"})
_NAME_FILES = ("classes.txt", "*.names", "*.labels", "labels.txt")
_SETTINGS_KEY = re.compile(rb"(?im)(^|[\r{,])\W*(names|train)\W?\s*[:=]")
_FIRST_ROW = re.compile(rb"(?m)^\W*\d[\d.]*([ \t]+-?[\d.][\d.,eE+-]*){4}")
Pair = tuple[Path, Path | None]  # a picture and its label file


class MissingSplitError(PartwiseError):
    """A split that is named, but whose pictures or labels are not there."""


@dataclass(frozen=True)
class _Classes:
    """Without names, the numbers serve. ``point_shape`` is for pose labels."""

    names: dict[int, str]
    point_shape: tuple[int, ...] = ()


def find_settings(folder: Path) -> Path | None:
    """A data.yaml or Darknet's .data file, and not the settings of another program."""
    files = sorted(files_in(folder, *SETTINGS_SUFFIXES), key=lambda path: path.stem != "data")
    likely = (path for path in files if _SETTINGS_KEY.search(glimpse(path)))
    return next((path for path in likely if {"names", "nc"} & set(_settings(path))), None)


def _settings(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".data":
        pairs = (line.partition("=") for _, line in numbered_lines(path) if line[0] != "#")
        return {key.strip().lower(): value.strip() for key, _, value in pairs}
    document = parse_yaml(path)
    items = document.items() if isinstance(document, dict) else ()
    return {key.lower(): value for key, value in items}


def _parts(entry: Any) -> tuple[str, ...]:
    return Path(entry.strip().replace("\\", "/")).parts if isinstance(entry, str) else ()


def _locate(entry: Any, base: Path, rivals: tuple[str, ...] = ()) -> Path | None:
    """Paths are often another machine's, so leading folders may go.

    What is left must still tell the entry from its ``rivals``, which are the other splits.
    """
    parts = _parts(entry)
    others = [_parts(rival) for rival in rivals if _parts(rival) != parts]
    for dropped in range(len(parts)):
        tail = parts[dropped:]
        shared = any(tail in (other[-len(tail) :], ("images",)) for other in others)
        if shared and set(parts[:dropped]) - {".."}:
            return None
        if found := find_path(base, tail):
            return found
    return None


def _classes_in(path: Path) -> _Classes:
    if path.suffix.lower() not in SETTINGS_SUFFIXES:
        lines = enumerate(map(str.strip, read_text(path).strip().splitlines()))
        return _Classes({number: name for number, name in lines if name})
    settings = _settings(path)
    names = settings.get("names", [])
    shape = settings.get("kpt_shape", [])
    if listing := _locate(names, path.parent):
        is_list = listing.suffix.lower() not in SETTINGS_SUFFIXES
        require(is_list, f"{path}: names must name a list of classes.")
        return _classes_in(listing)
    require(
        isinstance(names, list | dict),
        f"{path}: names must list the classes, or name a file that does. {names!r} is neither.",
    )
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
    require(
        all(isinstance(name, str) and name.strip() for _, name in pairs),
        f"{path}: each entry of names must be text. Put quotes around one that starts with #.",
    )
    point_shape = tuple(int(as_number(side, f"{path}: kpt_shape")) for side in shape)
    require(
        not shape or (point_shape[1:] in ((2,), (3,)) and point_shape[0] > 0),
        f"{path}: kpt_shape must be the number of keypoints, then 2 or 3.",
    )
    numbered = {int(as_number(key, f"{path}: a key of names")): name.strip() for key, name in pairs}
    return _Classes(numbered, point_shape)


def _classes_near(folder: Path) -> _Classes:
    for place in (folder, _twin(folder, "images", "labels"), *folder.absolute().parents[:2]):
        files = files_in(place, ".txt", ".names", ".labels")
        listings = (
            path for name in _NAME_FILES for path in files if Path(path.name.lower()).match(name)
        )
        if path := find_settings(place) or next(listings, None):
            return _classes_in(path)
    return _Classes({})


def splits_of(path: Path) -> dict[str, Callable[[Path | None], Dataset]]:
    """Every split that a settings file names. One that is not there is refused when it is read."""
    entries = {
        key: [str(entry) for entry in value] if isinstance(value, list) else [value]
        for key, value in _settings(path).items()
        if value not in ("", "null", "None", "~", []) and _is_split(key, value)
    }
    return {name: functools.partial(_read_split, path, name, entries) for name in entries}


def _is_split(key: str, value: Any) -> bool:
    """CVAT lists each subset under the name that its user gave it."""
    if split_name(key) in SPLITS:
        return isinstance(value, str | list)
    return key != "names" and isinstance(value, str) and value.lower().endswith(f"{key}.txt")


def _root(path: Path) -> Path:
    """The folder that the key ``path`` names. If the set was moved, the file lies in it."""
    entry = str(_settings(path).get("path", ""))
    folder = path.parent
    if root := _locate(entry, folder):
        return root
    parts = _parts(entry)
    moved = not parts or PureWindowsPath(entry).anchor or parts[0] in ("..", "~", "null")
    require(
        moved or parts[-1] == folder.resolve().name,
        f"{path}: path is {entry}, which does not exist. Correct that line, or remove it.",
    )
    return folder


def _read_split(
    path: Path, name: str, entries: dict[str, list[str]], images: Path | None
) -> Dataset:
    root = _root(path)
    rivals = tuple(entry for split in entries.values() for entry in split)
    pairs: list[Pair] = []
    for entry in entries[name]:
        # An export without its pictures still has the labels.
        labels = re.sub(r"\bimages\b", "labels", entry)
        place = _locate(entry, root, rivals) or find_path(root, _parts(labels))
        if place is None:
            raise MissingSplitError(f"{path}: {name} is {entry}, which does not exist.")
        pairs += _pair(place, images, is_split=True)
    if pairs and not any(labels for _, labels in pairs):
        raise MissingSplitError(f"{path}: no picture of {name} has a label file.")
    return _read_pairs(pairs, _classes_in(path))


def read_settings(path: Path, images: Path | None) -> Dataset:
    """All splits, with each picture once."""
    splits = splits_of(path)
    samples = {}
    missing = []
    if not splits:
        classes = _classes_in(path)
        return _read_pairs(_pair(path.parent, images), classes)
    for read in splits.values():
        try:
            samples.update({Path(sample.name).absolute(): sample for sample in read(images)})
        except MissingSplitError as error:
            missing.append(str(error))
    require(samples or not missing, " ".join(missing))
    for message in missing:
        warn(f"{message} That split was left out.")
    return Dataset(samples[name] for name in sorted(samples, key=natural_order))


def read_yolo(source: Path, images: Path | None) -> Dataset:
    """``source`` is a folder of labels or pictures, one label file, or a list of pictures."""
    pairs = _pair(source, images)
    require(any(labels for _, labels in pairs), f"{source}: none of its pictures has a label file.")
    return _read_pairs(pairs, _classes_near(source if source.is_dir() else source.parent))


def holds_yolo(folder: Path) -> bool:
    """Whether a file has rows, or all are empty and stand for backgrounds."""
    files = _text_files(folder)
    if any(map(_has_rows, files)):
        return True
    paired = [labels for _, labels in _pair_files(files, None) if labels]
    return bool(paired) and not any(glimpse(path).strip() for path in paired)


def _has_rows(path: Path) -> bool:
    return bool(_FIRST_ROW.search(glimpse(path)))


def _text_files(folder: Path) -> list[Path]:
    """Those in folders called labels if there are any, since others are then notes."""
    files = list_files(_twin(folder, "images", "labels"), _TEXT) or list_files(folder, _TEXT)
    return [path for path in files if "labels" in map(str.lower, path.parts[-4:])] or files


def _twin(folder: Path, old: str, new: str) -> Path:
    """Ultralytics keeps labels where the last folder called images is called labels.

    A folder that has no such twin stands for itself.
    """
    for parts in (folder.parts, folder.absolute().parts):
        if places := [index for index, part in enumerate(parts) if part.lower() == old]:
            above, below = parts[: places[-1]], parts[places[-1] + 1 :]
            return find_path(Path(*above), (new, *below)) or folder
    return folder


def _pair(source: Path, images: Path | None, is_split: bool = False) -> list[Pair]:
    if source.is_dir():
        pairs = list(_pair_files(_text_files(source), images))
        return pairs + _backgrounds(source, pairs, is_split, images)
    if not is_split and (_has_rows(source) or not numbered_lines(source)):
        return [(_finder(source.parent, images).find(source.stem), source)]
    return list(_pair_listed(source, images))


def _finder(labels: Path, images: Path | None) -> PictureFinder:
    if images:
        inner = [images.joinpath(*labels.parts[-depth:]) for depth in (3, 2, 1)]
        return PictureFinder([*(path for path in inner if path.is_relative_to(images)), images])
    near = PictureFinder.near(labels, None).folders
    beside_labels = labels.absolute().parent.parent / "images"
    return PictureFinder([_twin(labels, "labels", "images"), *near, beside_labels])


def _pair_files(files: list[Path], images: Path | None) -> Iterator[Pair]:
    """A text file with neither rows nor a picture is a note."""
    finders = {folder: _finder(folder, images) for folder in {path.parent for path in files}}
    for path in files:
        picture = finders[path.parent].find(path.stem)
        if (picture.is_file() and path.stem.lower() not in RESERVED_STEMS) or _has_rows(path):
            yield picture, path


def _backgrounds(
    folder: Path, pairs: list[Pair], is_split: bool, images: Path | None
) -> list[Pair]:
    """Ultralytics takes a picture without a file for a background. Elsewhere it is unfinished."""
    taken = {os.path.abspath(picture) for picture, _ in pairs}  # noqa: PTH100 (links stay apart)
    pictures = list_files(_twin(folder, "labels", "images"))
    rest = [path for path in pictures if os.path.abspath(path) not in taken]  # noqa: PTH100
    rest = without_label_maps(rest, folder, among=pictures)
    parents = {path.parent for path in rest}
    finished = {path for path in parents if is_split or _twin(path, "images", "labels") != path}
    if images:
        finished = {path for path in finished if path.resolve().is_relative_to(images.resolve())}
    if skipped := [path for path in rest if path.parent not in finished]:
        warn_of_unlabelled(skipped)
    return [(path, None) for path in rest if path.parent in finished]


def _pair_listed(listing: Path, images: Path | None) -> Iterator[Pair]:
    finder = PictureFinder.near(listing.parent, images)

    @functools.cache
    def label_files(listed: Path, found: Path) -> dict[str, Path]:
        """By stem. They lie where the list says, even if the pictures do not."""
        entries = (str(listed), re.sub(r"\bimages\b", "labels", str(listed)))
        as_listed = [_locate(entry, listing.parent) for entry in entries]
        as_found = [found, _twin(found, "images", "labels")]
        folders = [*as_found, listing.parent, *as_listed] if images else [*as_listed, *as_found]
        files = (path for folder in folders if folder for path in files_in(folder, ".txt"))
        return {path.stem.casefold(): path for path in files if path != listing}

    for _, line in numbered_lines(listing):
        if line[0] != "#" or is_picture_name(line):
            picture = finder.find(line)
            files = label_files(Path(*_parts(line)[:-1]), picture.parent)
            yield picture, files.get(picture.stem.casefold())


def _read_pairs(pairs: list[Pair], classes: _Classes) -> Dataset:
    def rows_of(path: Path | None) -> list[Row]:
        lines = numbered_lines(path) if path and path.is_file() else []
        filled = ((where, line) for where, line in lines if line[0] != "#")
        return list(read_each(lambda entry: parse_row(*entry, classes.names), filled))

    def read_picture(entry: tuple[Pair, list[Row]]) -> Sample:
        (picture, labels), rows = entry
        mark = functools.partial(as_mark, columns=columns, size=size_for_shares(picture))
        ignored = read_each(mark, rows_of(labels and labels.with_suffix(IGNORED_SUFFIX)))
        marks = [*read_each(mark, rows), *(replace(item, ignore=True) for item in ignored)]
        return as_sample(picture, marks)

    entries = list(read_each(lambda pair: (pair, rows_of(pair[1])), pairs))
    columns = columns_of([row for _, rows in entries for row in rows], classes.point_shape)
    return Dataset(read_each(read_picture, entries))
