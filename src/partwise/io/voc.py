"""Pascal VOC: one XML file a picture, with optional splits in ImageSets/Main."""

import math
from pathlib import Path
from typing import Any

from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import require
from partwise.io.folders import files_in, list_files, subfolders
from partwise.io.marks import IGNORE_FLAGS, Mark, as_sample, upright_size
from partwise.io.pictures import PICTURE_FOLDERS, PictureFinder, as_flag, as_number, as_pose
from partwise.io.text import files_of, numbered_lines, parse_xml, place_of, read_each

_XML = frozenset({".xml"})


def _annotation_folder(folder: Path) -> Path:
    return next(iter(subfolders(folder, "annotations")), folder)


def find_annotations(folder: Path) -> list[Path]:
    return files_of("voc", list_files(_annotation_folder(folder), _XML))


def find_splits(folder: Path) -> dict[str, Path]:
    """The lists of a VOC folder's splits, by name."""
    sets = subfolders(folder, "imagesets")
    places = [*sets, *(main for place in sets for main in subfolders(place, "main"))]
    return {path.stem: path for place in places for path in files_in(place, ".txt")}


def read_voc_split(listing: Path, images: Path | None) -> Dataset:
    """Read the pictures that a file in ImageSets names, one a line."""
    sets = next(above for above in listing.absolute().parents if above.name.lower() == "imagesets")
    folder = _annotation_folder(sets.parent)
    by_path = {}
    by_stem = dict[str, list[Path]]()
    for path in list_files(folder, _XML):
        by_path[path.relative_to(folder).with_suffix("").as_posix().casefold()] = [path]
        by_stem.setdefault(path.stem.casefold(), []).append(path)
    files = by_stem | by_path

    def find(entry: tuple[str, str]) -> Path:
        where, line = entry
        name = line.replace("\\", "/").casefold()
        # A class's list adds a flag to each name, and some tools write the picture's path.
        names = name, name.rsplit(maxsplit=1)[0], name.rpartition(".")[0], Path(name).stem
        matches = next((files[name] for name in names if name in files), [])
        count = len(matches) or "no"
        require(count == 1, f"{where} names {line!r}, which has {count} XML files.")
        return matches[0]

    return read_voc(list(dict.fromkeys(read_each(find, numbered_lines(listing)))), images)


def read_voc(files: list[Path], images: Path | None) -> Dataset:
    folders = {file.parent for file in files}
    finders = {folder: PictureFinder(_picture_folders(folder, images)) for folder in folders}
    return Dataset(read_each(lambda file: _read_file(file, finders[file.parent]), files))


def _picture_folders(folder: Path, images: Path | None) -> list[Path]:
    """Annotations/day/1.xml belongs to JPEGImages/day/1.jpg."""
    whole = folder.absolute()
    top = next((path for path in whole.parents if path.name.lower() == "annotations"), whole.parent)
    below = whole.relative_to(top)
    if images:
        return [images / below, images]
    inside, beside = (subfolders(place, *PICTURE_FOLDERS) for place in (folder, whole.parent))
    twins = [pictures / below for pictures in subfolders(top.parent, *PICTURE_FOLDERS)]
    return [*inside, folder, *beside, *twins, whole.parent]


def _read_file(path: Path, finder: PictureFinder) -> Sample:
    root = parse_xml(path)
    require(
        root.tag == "annotation",
        f"{path}: not Pascal VOC, whose root is <annotation>, but <{root.tag}>.",
    )

    def read_object(node: Any) -> Mark:
        where = place_of(path, node)
        ignore = any(as_flag(node.findtext(tag)) for tag in IGNORE_FLAGS)
        name = (node.findtext("name") or "").strip()
        require(name, f"{where}: the object has no <name>.")
        box, clockwise = _box(where, node)
        return Mark(where, name, box, ignore, as_pose(node.findtext("pose"))).turned(-clockwise)

    # The XML's own name comes first: when a pair of files is renamed, <filename> goes stale.
    recorded = (root.findtext("filename") or "").strip()
    twin_name = path.stem + Path(recorded).suffix
    picture = finder.find(twin_name, path.stem, recorded, root.findtext("path") or "")
    size = [
        as_number((root.findtext(f"size/{side}") or "").strip() or 0, f"{path}: <{side}>")
        for side in ("width", "height")
    ]
    from_label_studio = root.findtext("owner/name") == "Label Studio"
    marks = list(read_each(read_object, root.iterfind("object")))
    return as_sample(picture, marks, upright_size(picture, size) if from_label_studio else size)


def _box(where: str, node: Any) -> tuple[list[float], float]:
    """The box before any turn, and that turn in degrees clockwise.

    VOC counts pixels from 1 and includes the last. A click without a drag has no area.
    """

    def numbers(parent: str, *tags: str) -> list[float]:
        return [as_number(node.findtext(f"{parent}/{tag}"), f"{where}: <{tag}>") for tag in tags]

    if node.find("robndbox") is not None:  # roLabelImg
        x, y, width, height, radians = numbers("robndbox", "cx", "cy", "w", "h", "angle")
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        return box, math.degrees(radians)
    x0, x1 = sorted(numbers("bndbox", "xmin", "xmax"))
    y0, y1 = sorted(numbers("bndbox", "ymin", "ymax"))
    rotation = node.findtext("attributes/attribute[name='rotation']/value")  # CVAT
    degrees = as_number(rotation or 0, f"{where}: rotation")
    return [x0 - (x1 > x0), y0 - (y1 > y0), x1, y1], degrees
