"""The rows of YOLO's label files, whose columns have no titles.

Ultralytics writes a class, then a box, a box with keypoints, a turned box, or a polygon. A
confidence and a track id may follow. One row cannot tell these apart, so all rows of a set are
judged together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from partwise.core.boxes import Size, around
from partwise.core.errors import require
from partwise.io.marks import Mark
from partwise.io.pictures import as_number

_LARGEST_SHARE = 2  # a shape may reach over the border, but more than this is in pixels
_KEYPOINT_REACH = 0.6  # from a box's centre, in its width and height
_MOST_SKEW = 0.1  # of a turned box, in its diagonals
_LEAST_RECTANGLES = 0.7  # the share of a set's shapes, from which all are turned boxes
_VISIBLE = 2  # the flag of a keypoint; 0 is unlabelled and 1 is hidden


@dataclass(frozen=True)
class Row:
    """``values`` follow the class. A track id would be a last word of digits alone."""

    where: str
    label: str
    values: list[float]
    ends_in_id: bool


@dataclass(frozen=True)
class Columns:
    """What follows the class, in all rows of a set."""

    point_shape: tuple[int, ...] = ()
    tracked: bool = False
    turned: bool = False  # whether the polygons are turned boxes


def parse_row(where: str, line: str, names: dict[int, str]) -> Row:
    words = line.split()
    require(
        len(words) >= 5,
        f"{where} has {len(words)} values, but class, x, y, width and height are needed.",
    )
    number, *values = (as_number(word, f"{where}: a value") for word in words)
    is_class = number in names if names else number.is_integer() and number >= 0
    known = f" of the {len(names)} that are named" if names else "'s number"
    require(is_class, f"{where}: {words[0]} is no class{known}.")
    label = names.get(int(number), str(int(number)))
    return Row(where, label, values, words[-1].isdigit() and values[-1] > 0)


def columns_of(rows: Sequence[Row], point_shape: tuple[int, ...]) -> Columns:
    long_rows = [row for row in rows if len(row.values) > 5]
    if point_shape or not long_rows:
        return Columns(point_shape)
    lengths = {len(row.values) for row in long_rows}
    if len(lengths) == 1:
        table = np.array([row.values for row in long_rows])
        flags = table[:, 6::3]
        if table.shape[1] % 3 == 1 and np.isin(flags, (0, 1, 2)).all() and _VISIBLE in flags:
            return Columns((flags.shape[1], 3))
        require(
            not any(_are_keypoints(table, depth) for depth in (2, 3)),
            f"{long_rows[0].where} looks like a box with keypoints. "
            "Give their kpt_shape in a data.yaml, such as kpt_shape: [17, 3].",
        )
    # A last odd value is dropped in any case, so only rows of pairs are in doubt.
    paired = [row for row in long_rows if len(row.values) % 2 == 0]
    tracked = bool(paired) and all(row.ends_in_id for row in paired)
    require(
        not tracked or lengths == {6} or any(row.values[-1] > 1 for row in paired),
        f"{long_rows[0].where}: every polygon ends in 1, which may be a track id or a coordinate. "
        "Remove the confidence and the id, or write the coordinate as 1.0.",
    )
    return Columns(tracked=tracked, turned=_are_turned_boxes(rows, tracked))


def _are_turned_boxes(rows: Sequence[Row], tracked: bool) -> bool:
    """In shares of a picture, a rectangle is a parallelogram. The border may have cut a few."""
    if any(len(row.values) - (tracked and row.ends_in_id) not in (8, 9) for row in rows):
        return False
    first, second, third, fourth = np.reshape(
        [row.values[:8] for row in rows], (-1, 4, 2)
    ).swapaxes(0, 1)
    skews = np.linalg.norm(first + third - second - fourth, axis=1)
    diagonals = np.linalg.norm(first - third, axis=1)
    return bool(np.mean(skews <= _MOST_SKEW * diagonals) >= _LEAST_RECTANGLES)


def _are_keypoints(table: np.ndarray, depth: int) -> bool:
    """Keypoints lie in their box. Were they a polygon's, the size would be a corner near them."""
    count = (table.shape[1] - 4) // depth
    if not count:
        return False
    centre, size = table[:, None, :2], table[:, None, 2:4]
    points = table[:, 4 : 4 + count * depth].reshape(-1, count, depth)[..., :2]
    points_inside = (abs(points - centre) <= _KEYPOINT_REACH * size).all(axis=-1)
    size_inside = (abs(size - centre) <= _KEYPOINT_REACH * size).all(axis=-1)
    labelled = points.any(axis=-1)
    return bool(points_inside.sum() > 0.9 * labelled.sum() and size_inside.mean() < 0.5)


def as_mark(row: Row, columns: Columns, size: Size) -> Mark:
    values = row.values
    if columns.point_shape and len(values) > 4:
        return _with_keypoints(row, columns.point_shape, size)
    if columns.tracked and len(values) > 4 and row.ends_in_id:
        values = values[:-1]
    if len(values) % 2:
        *values, last = values
        require(
            0 <= last <= 1 or row.ends_in_id,
            f"{row.where}: the last value, {last:g}, is neither a confidence nor a track id. "
            "A turned box needs its four corners.",
        )
    require(
        max(values) <= _LARGEST_SHARE,
        f"{row.where}: {max(values):g} is no share of the picture's size. "
        "YOLO's values lie in 0..1.",
    )
    pairs = np.reshape(values, (-1, 2)) * size
    if columns.turned and len(pairs) == 4:
        return Mark(row.where, row.label, ()).with_corners(pairs)
    if len(pairs) > 2:
        return Mark.of_rings(row.where, row.label, [pairs])
    return Mark(row.where, row.label, around(*pairs).tolist())


def _with_keypoints(row: Row, point_shape: tuple[int, ...], size: Size) -> Mark:
    end = 4 + point_shape[0] * point_shape[1]
    require(
        end <= len(row.values) <= end + 2,
        f"{row.where} has {len(row.values) + 1} values, but kpt_shape asks for {end + 1}.",
    )
    keypoints = np.reshape(row.values[4:end], point_shape)
    places = np.where(keypoints[:, -1:] > 0, keypoints[:, :2] * size, np.nan)
    box = as_mark(replace(row, values=row.values[:4]), Columns(), size)
    return replace(box, points={str(number): place for number, place in enumerate(places)})
