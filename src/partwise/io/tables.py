"""CSV files with a box or a dot in each row: those of Open Images and VIA, and plain ones."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import around, bounds, wrapped
from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import PartwiseError, require, warn
from partwise.io import via
from partwise.io.folders import is_picture_name
from partwise.io.marks import IGNORE_FLAGS, Mark, as_sample
from partwise.io.pictures import PictureFinder, as_flag, as_number, as_pose, size_for_shares
from partwise.io.text import read_each, read_text

# Titles without case, spaces or signs. Of several, the earlier one counts.
_FILES = (
    *("filename", "file", "imagename", "imagepath", "filepath", "path", "image", "img"),
    *("imageid", "imagefile", "imagefilename", "picture", "photo"),
)
_LABELS = (
    *("label", "labelname", "classname", "class", "categoryname", "category", "name"),
    *("labels", "classes", "species", "classid", "categoryid"),
)
_CORNERS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
    ("xtl", "ytl", "xbr", "ybr"),
)
_STARTS = (("bboxx", "bboxy"), ("xmin", "ymin"), ("left", "top"), ("x", "y"))
_MIDDLES = (("xcenter", "ycenter"), ("centerx", "centery"), ("xcentre", "ycentre"), ("cx", "cy"))
_EXTENTS = (("bboxwidth", "bboxheight"), ("w", "h"), ("width", "height"))
_DOTS = (
    ("x", "y"),
    *_MIDDLES,
    ("centrex", "centrey"),
    ("xm", "ym"),
    ("col", "row"),
    ("axis0", "axis1"),
)
_CIRCLES = ("radius", "r", "diameter")
_DIRECTIONS = {"clockwise": -1, "counterclockwise": 1}  # titles of columns in degrees
_ANGLES = (*_DIRECTIONS, "degrees", "radians", "rotation", "angle", "theta")
_SPLITS = ("split", "subset", "set")
_IGNORED = (*IGNORE_FLAGS, "isgroupof")
_NO_CLASSES = ("pose", "score", "confidence", "width", "height", "imagewidth", "imageheight", "id")
_HEADER_WITHIN = 20  # rows, after titles and notes
_DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,eE+-]*")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_FORMULA = tuple("=+-@\t\r")
Row = tuple[str, dict[str, str]]  # a place for messages, and the cells by title


@dataclass(frozen=True)
class Table:
    path: Path
    titles: list[str]
    rows: list[Row]

    def first(self, names: Iterable[str]) -> str:
        return next((name for name in names if name in self.titles), "")

    def values(self, title: str) -> list[str]:
        """The distinct values of a column."""
        return list(dict.fromkeys(row[title] for _, row in self.rows if title and row.get(title)))

    @property
    def layout(self) -> tuple[str, tuple[str, ...]]:
        """How a row gives its object's place, and in which columns."""
        return _box_columns(self.titles) or ("", ())

    @property
    def label_column(self) -> str:
        return self.first(_LABELS)

    @property
    def is_of_one_picture(self) -> bool:
        return self.layout[0] == "dot" and not self.first(_FILES)

    def splits(self) -> list[str]:
        return list(dict.fromkeys(map(str.lower, self.values(self.first(_SPLITS)))))


def _title(cell: str) -> str:
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", cell.lower())


def _box_columns(titles: list[str]) -> tuple[str, tuple[str, ...]] | None:
    """Corners are numbered from 0 or 1, and there may be more than two."""
    numbers = [title[1:] for title in titles if re.fullmatch(r"x\d+", title)]
    polygon = tuple(axis + number for number in numbers for axis in "xy")
    layouts: list[tuple[str, tuple[str, ...]]] = [("corners", columns) for columns in _CORNERS]
    if len(numbers) > 2:
        layouts.insert(0, ("corners", polygon))
    for kind, places in (("start", _STARTS), ("middle", _MIDDLES)):
        layouts += [(kind, place + extent) for extent in _EXTENTS for place in places]
    layouts += [("circle", (*place, size)) for size in _CIRCLES for place in _DOTS[:-1]]
    # A size whose partner is missing is a faulty box, not a dot.
    if not {title for extent in _EXTENTS for title in extent} & set(titles):
        layouts += [("dot", place) for place in _DOTS]
    return next((layout for layout in layouts if set(layout[1]) <= set(titles)), None)


def _lines(path: Path, text: str, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield f"{path}: line {reader.line_num}", [cell.strip() for cell in cells]
    except csv.Error as error:
        raise PartwiseError(f"{path}: line {reader.line_num} is not valid CSV: {error}.") from error


def open_table(path: Path) -> Table | None:
    """None if no early row has the titles of a box's columns."""
    text = read_text(path)
    for delimiter in _DELIMITERS:
        lines = _lines(path, text, delimiter)
        for _, header in islice(lines, _HEADER_WITHIN):
            titles = list(map(_title, header))
            if via.SHAPE_TITLE in titles:
                return _via_table(path, _rows(lines, header))
            if _box_columns(titles):
                return Table(path, titles, list(_rows(lines, header)))
    return None


def _rows(lines: Iterable[tuple[str, list[str]]], header: list[str]) -> Iterator[Row]:
    titles = list(map(_title, header))
    for where, cells in lines:
        if not any(cells) or cells == header or _is_comment(cells):
            continue
        require(
            not any(cells[len(titles) :]),
            f"{where} has {len(cells)} values, but there are {len(titles)} columns. "
            "Put quotes around a value that holds the separator.",
        )
        yield where, dict(zip(titles, cells, strict=False))


def _is_comment(cells: list[str]) -> bool:
    """CSV has no comments, so a row with a picture or a box counts, whatever it starts with."""
    if not cells[0].startswith("#") or any(map(is_picture_name, cells)):
        return False
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) < 4


def _via_table(path: Path, rows: Iterable[Row]) -> Table:
    plain = [
        (where, {_title(key): cell for key, cell in via.plain_cells(where, row).items()})
        for where, row in rows
    ]
    found = dict.fromkeys(title for _, row in plain for title in row)
    attributes = [title for title in found if title not in via.PLAIN_TITLES]
    if len(attributes) == 1 and attributes[0] not in _IGNORED:  # it is the class, by any name
        for _, row in plain:
            row["label"] = row.get(attributes[0], "")
        attributes = ["label"]
    return Table(path, [*via.PLAIN_TITLES, *attributes], plain)


def why_no_table(path: Path) -> str:
    """The message for a file that `open_table` does not take."""
    text = read_text(path)
    starts = (islice(_lines(path, text, delimiter), _HEADER_WITHIN) for delimiter in _DELIMITERS)
    widest = max((cells for lines in starts for _, cells in lines), key=len, default=[])
    example = "filename,label,xmin,ymin,xmax,ymax"
    if len(widest) < 2 or any(map(_NUMBER.fullmatch, widest)):
        return f"{path}: no row has the titles of the columns. Add one such as: {example}"
    return f"{path}: its columns ({', '.join(widest)}) give no box or dot. These would: {example}"


def as_cell(text: str) -> str:
    """Text that a spreadsheet would run gets an apostrophe."""
    return "'" * text.lstrip("'").startswith(_FORMULA) + text


def _from_cell(text: str) -> str:
    return text.removeprefix("'") if text.lstrip("'").startswith(_FORMULA) else text


def row_label(entry: Row, column: str) -> str:
    where, row = entry
    label = _from_cell(row.get(column, "")) if column else "object"
    require(label, f"{where} has no {column}.")
    return label


def _descriptions(folder: Path) -> dict[str, str]:
    """Open Images names its classes in another file."""
    places = (folder, folder / "..", folder / "../metadata")
    files = [path for place in places for path in sorted(place.glob("*class*.csv"))]
    rows = (cells for path in files for _, cells in _lines(path, read_text(path), ","))
    return {cells[0]: cells[1] for cells in rows if len(cells) == 2}


def _require_no_classes(table: Table, used: Iterable[str]) -> None:
    """Without a known column of classes all objects are of one, unless another may hold them."""
    known = {*used, *_FILES, *_ANGLES, *_SPLITS, *_IGNORED, *_NO_CLASSES}
    for title in table.titles:
        if title not in known and (values := table.values(title)):
            message = f"{table.path}: no column is called label, and {title} is not known"
            require(
                len(values) == 1 or all(map(_NUMBER.fullmatch, values)),
                f"{message}. If it holds the classes, call it label. If not, add that column.",
            )
            warn(f"{message}. It was not used, and every class is 'object'.")


def _degrees_per_unit(table: Table, title: str) -> float:
    if title == "radians":
        return math.degrees(1)
    angles = [abs(as_number(cell, f"{table.path}: {title}")) for cell in table.values(title)]
    require(
        title in ("degrees", *_DIRECTIONS) or not 0 < max(angles, default=0) <= math.tau,
        f"{table.path}: the unit of the column {title} is unclear. Call it degrees or radians.",
    )
    return 1


def _rows_of(table: Table, split: str | None) -> list[Row]:
    if split is None:
        return table.rows
    column = table.first(_SPLITS)
    if unassigned := [where for where, row in table.rows if not row.get(column)]:
        warn(f"{unassigned[0]} has no {column}, like {len(unassigned) - 1} more. They are in none.")
    return [(where, row) for where, row in table.rows if row.get(column, "").lower() == split]


def read_table(table: Table, images: Path | None, split: str | None = None) -> Dataset:
    """Values are pixels, unless all of them lie in 0..1."""
    file_column, label_column, angle_column = map(table.first, (_FILES, _LABELS, _ANGLES))
    require(file_column, f"{table.path}: no column names the pictures. Call that one filename.")
    kind, columns = table.layout
    for title in filter(None, (file_column, label_column, *columns)):
        require(table.titles.count(title) == 1, f"{table.path}: two columns are called {title}.")
    if not label_column:
        _require_no_classes(table, columns)
    angle_unit = _degrees_per_unit(table, angle_column)
    direction = _DIRECTIONS.get(angle_column)
    turns = [angle_unit * as_number(cell, angle_column) for cell in table.values(angle_column)]
    if not direction and len(columns) == 4 and np.abs(wrapped(np.array(turns), 90)).sum() > 0.1:
        warn(
            f"{table.path}: {angle_column} does not say which way it turns, so only the upright "
            "boxes around the objects are used. Give degrees, and call it clockwise or "
            "counterclockwise."
        )
    cells = (cell for title in columns for cell in table.values(title))
    decimal_commas = any("," in cell and not _THOUSANDS.fullmatch(cell) for cell in cells)
    coded = any(label.startswith("/m/") for label in table.values(label_column))
    described = _descriptions(table.path.parent) if coded else {}
    prefix = "image" if "imagewidth" in table.titles or "width" in columns else ""
    objects: dict[str, list[tuple[Mark, Doubles, float]]] = {}  # with their numbers and angles
    recorded: dict[str, list[float]] = {}

    def read_row(entry: Row) -> None:
        where, row = entry

        def number(title: str, default: int | None = None) -> float:
            cell = row.get(title, "") if title else ""
            require(
                decimal_commas or not _THOUSANDS.fullmatch(cell),
                f"{where}: {title} is {cell}, whose comma may mark decimals or thousands. "
                "Write numbers without a separator of thousands, and with a point.",
            )
            return as_number(cell or default, f"{where}: {title}")

        name = _from_cell(row.get(file_column, ""))
        require(name, f"{where} names no picture.")
        objects.setdefault(name, [])
        recorded[name] = [number(prefix + side, 0) for side in ("width", "height")]
        if any(row.get(title) for title in columns):
            label = row_label(entry, label_column)
            ignore = any(as_flag(row.get(title)) for title in _IGNORED)
            mark = Mark(where, described.get(label, label), (), ignore, as_pose(row.get("pose")))
            is_turned_already = len(columns) > 4
            angle = 0 if is_turned_already else number(angle_column, 0) * angle_unit
            objects[name].append((mark, np.array([number(title) for title in columns]), angle))

    list(read_each(read_row, _rows_of(table, split)))
    in_shares = all(max(row) <= 1.1 for found in objects.values() for _, row, _ in found)
    finder = PictureFinder.near(table.path.parent, images)

    def read_picture(name: str) -> Sample:
        picture = finder.find(name)
        scale = np.resize(size_for_shares(picture) if in_shares else (1, 1), len(columns))
        marks = []
        for mark, values, angle in objects[name]:
            turned = _placed(mark, kind, columns, scale * values).turned(angle * (direction or 1))
            marks.append(replace(turned, corners=None) if angle and not direction else turned)
        return as_sample(picture, marks, (0, 0) if in_shares else recorded[name], name=name)

    return Dataset(read_each(read_picture, objects))


def _placed(mark: Mark, kind: str, columns: tuple[str, ...], values: Doubles) -> Mark:
    if kind == "dot":
        place = values[::-1] + 0.5 if columns[0] == "axis0" else values
        return Mark.of_dot(mark.where, mark.label, place, ignore=mark.ignore, pose=mark.pose)
    if kind == "circle":
        diameter = values[2] * (1 if columns[2] == "diameter" else 2)
        return replace(mark, box=around(values[:2], np.full(2, diameter)).tolist())
    pairs = values.reshape(-1, 2)
    if kind == "middle":
        return replace(mark, box=around(*pairs).tolist())
    if len(pairs) == 4:
        return mark.with_corners(pairs)
    corners = pairs.cumsum(axis=0) if kind == "start" else pairs
    return replace(mark, box=bounds(corners[None])[0].tolist())
