"""A file of dots for each picture: a table as ImageJ or napari save it, or a picture of dots."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from partwise.core.arrays import Bools, Doubles
from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import PictureError, require, skip_picture, warn
from partwise.imaging.decode import as_image, is_tiff, read_header, read_opacity
from partwise.imaging.tiff import imagej_resolution
from partwise.io.folders import is_picture_name, list_files
from partwise.io.label_maps import look_drawn
from partwise.io.marks import Mark, as_sample
from partwise.io.pictures import PictureFinder, as_number
from partwise.io.tables import Row, Table, row_label
from partwise.io.text import read_each

_DOT_WORD = re.compile(r"(?i)[ ._-]*(dot|point)s?$")
_TABLE_WORD = re.compile(
    r"(?i)^(results?( of)?|points?)[ ._-]+|[ ._-]+(results?|points?|dots?|xy)$"
)
_PICTURE_WORD = re.compile(r"(?i)[ ._-]*(cells?|im(g|age)?)$")
_IMAGEJ_CLASSES = ("counter", "type")  # of the multi-point tool, and of Cell Counter
_MOST_INK = 0.1  # the share of a picture that its dots cover
_COLOURS = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")


def read_dot_tables(tables: Sequence[Table], images: Path | None) -> Dataset:
    """These tables have no column of file names."""
    finders = {table.path.parent: PictureFinder.near(table.path.parent, images) for table in tables}
    samples = []
    for table in tables:
        finder = finders[table.path.parent]
        # ImageJ's column Label has the picture's title, and perhaps more after a colon.
        rows: dict[str, list[Row]] = {} if table.rows else {"": []}
        for where, row in table.rows:
            title = row.get("label", "").split(":")[0]
            rows.setdefault(title if is_picture_name(title) else "", []).append((where, row))
        for title, of_picture in rows.items():
            stem = table.path.stem
            picture = finder.find(title) if title else finder.find(stem, _TABLE_WORD.sub("", stem))
            require(
                title or picture.is_file(),
                f"{table.path}: no picture has its name, and no column names the pictures. Name it "
                "after its picture, or add a column called filename.",
            )
            samples.append(_dotted(table, of_picture, picture, has_titles=bool(title)))
    return Dataset(samples)


def _dotted(table: Table, rows: list[Row], picture: Path, has_titles: bool) -> Sample:
    axes = [title for title in table.titles if re.fullmatch(r"axis\d", title)]
    for title in (*axes[:-2], "slice"):
        require(
            len(table.values(title)) <= 1,
            f"{table.path}: its points lie in several slices. Save each slice as a picture, with "
            "a table of its own.",
        )
    is_from_imagej = not axes and picture.is_file() and is_tiff(picture)
    pixels_a_unit = imagej_resolution(picture) if is_from_imagej else None
    if pixels_a_unit:
        warn(f"{table.path}: {picture.name} has a scale, so the points are taken in its units.")
    label_column = table.first(_IMAGEJ_CLASSES) or ("" if has_titles else table.label_column)

    def read_row(entry: Row) -> Mark:
        where, row = entry
        titles = axes[:-3:-1] or table.layout[1]
        place = np.array([as_number(row.get(title), f"{where}: {title}") for title in titles])
        place = place + 0.5 if axes else place * (pixels_a_unit or 1)  # napari counts from centres
        return Mark.of_dot(where, row_label(entry, label_column), place)

    return as_sample(picture, list(read_each(read_row, rows)))


def pair_with_dot_pictures(folder: Path) -> list[tuple[Path, Path | None]]:
    """For ``a.jpg`` or ``a_cell.jpg``: ``a_dots.png``, or ``a.png`` in a folder of dots."""
    files = list_files(folder)
    maps = [
        path
        for path in files
        if _DOT_WORD.search(path.stem)
        or (path.parent != folder and _DOT_WORD.search(path.parent.name))
    ]
    is_map = set(maps)
    by_name: dict[str, list[Path]] = {}
    for path in maps:
        by_name.setdefault(_DOT_WORD.sub("", path.stem), []).append(path)

    def find(picture: Path) -> Path | None:
        named = by_name.get(picture.stem) or by_name.get(_PICTURE_WORD.sub("", picture.stem), [])
        beside = [path for path in named if path.parent == picture.parent]
        return next(iter(beside or named), None) if len(beside or named) == 1 else None

    pairs = [(path, find(path)) for path in files if path not in is_map]
    found = [dots for _, dots in pairs if dots]
    # Two class folders may hold the same names, and one of them may be called "dots".
    is_plain = 2 * len(found) > len(maps) and look_drawn(found) and _are_sparse(found[0])
    return pairs if is_plain else []


def _are_sparse(path: Path) -> bool:
    return bool(np.mean(_ink(path).any(axis=0)) < _MOST_INK)


def _ink(path: Path) -> Bools:
    """For each channel, where it differs from the ground: black, white or transparent."""
    planes, opacity = as_image(path), read_opacity(path)
    if opacity is not None:
        planes = np.where(opacity > 127, np.maximum(planes, planes.max(axis=0) < 128), 0)
    elif np.median(planes) > 127:
        planes = np.where(
            (planes < 128).any(axis=0), np.maximum(planes, planes.max(axis=0) < 128), 0
        )
    return np.asarray(planes > planes.max() / 2)


def read_dot_pictures(pairs: Sequence[tuple[Path, Path | None]]) -> Dataset:
    """Each spot is an object. Spots of several colours are of classes that are named after them."""
    spots = {}
    for picture, path in pairs:
        if path is None:
            warn(f"{picture}: it has no dots, and was left out. A background needs an empty map.")
            continue
        try:
            spots[picture] = _spots(path, picture)
        except PictureError as error:
            skip_picture(error)
    has_classes = len({colour for _, colours in spots.values() for colour in colours}) > 1
    return Dataset(
        Sample(picture, labels=colours if has_classes else "object", dots=places)
        for picture, (places, colours) in spots.items()
    )


def _spots(path: Path, picture: Path) -> tuple[Doubles, list[str]]:
    from scipy import ndimage

    ink = _ink(path)
    size = read_header(picture).size
    require(
        ink.shape[:0:-1] == size,
        f"{path}: the dots are {ink.shape[2]}x{ink.shape[1]} px, but their picture is "
        f"{size[0]}x{size[1]}. They must have one size.",
    )
    numbers, count = ndimage.label(ink.any(axis=0), np.ones((3, 3)))
    rows, columns = np.nonzero(numbers)
    owners = numbers[rows, columns] - 1
    areas = np.bincount(owners, minlength=count)
    values = [columns + 0.5, rows + 0.5, *ink[:3, rows, columns]]
    means = np.array([np.bincount(owners, value, count) for value in values]) / areas
    codes = [1, 2, 4] @ np.broadcast_to(means[2:] > 0.5, (3, count))
    return means[:2].T, [_COLOURS[code] for code in codes]
