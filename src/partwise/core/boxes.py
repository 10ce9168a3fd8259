"""Arithmetic on boxes: float ``x0, y0, x1, y1``, half-open and zero-based."""

import numpy as np
from numpy.typing import ArrayLike

from partwise.core.arrays import Doubles
from partwise.core.errors import PartwiseError, require

Size = tuple[int, int]  # width, height
MIRRORED_OFFSETS = np.array([-1, 1, 1, 1])  # the signs that mirror `offsets_between`


def as_boxes(boxes: ArrayLike, name: str = "boxes") -> Doubles:
    try:
        array = np.array(boxes, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise PartwiseError(f"{name} must be rows of four numbers: x0, y0, x1, y1.") from error
    if array.size == 0:
        return array.reshape(0, 4)
    require(
        array.ndim == 2 and array.shape[1] == 4,
        f"{name} has shape {array.shape}, but (n, 4) is needed: rows of x0, y0, x1, y1.",
    )
    return array


def sizes(boxes: Doubles) -> Doubles:
    """Widths and heights, in shape (n, 2)."""
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: Doubles) -> Doubles:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def areas(boxes: Doubles) -> Doubles:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def sides(boxes: Doubles) -> Doubles:
    """The root of each area."""
    return np.sqrt(areas(boxes))


def log_aspects(extents: Doubles) -> Doubles:
    return np.log(extents[..., 0] / extents[..., 1])


def around(middles: Doubles, extents: Doubles) -> Doubles:
    """Boxes with these centres and sizes."""
    return np.concatenate([middles - extents / 2, middles + extents / 2], axis=-1)


def clip(boxes: Doubles, size: Size) -> Doubles:
    return np.minimum(np.maximum(boxes, 0), np.array([*size, *size]))


def mirrored(boxes: Doubles, width: float) -> Doubles:
    """The same boxes in a picture of this width that is flipped left to right."""
    return boxes[..., [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0]


def as_xywh(boxes: Doubles) -> Doubles:
    return np.concatenate([boxes[..., :2], sizes(boxes)], axis=-1)


def corners(boxes: Doubles) -> Doubles:
    """Corners in shape (n, 4, 2), clockwise from the top left."""
    return boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)


def turned_corners(boxes: Doubles, degrees: Doubles) -> Doubles:
    """The corners of boxes that are turned about their centres, counter-clockwise as seen."""
    middles = centres(boxes)[:, None]
    return middles + np.einsum("nij,nkj->nki", rotation(degrees), corners(boxes) - middles)


def bounds(points: Doubles) -> Doubles:
    """The upright box around each set of points in an array of shape (n, k, 2)."""
    return np.concatenate([points.min(axis=1), points.max(axis=1)], axis=-1)


def from_corners(points: Doubles) -> tuple[Doubles, Doubles]:
    """The inverse of `turned_corners`. A four-sided shape gives a rectangle of about its area."""
    across = (points[:, 1] - points[:, 0] + points[:, 2] - points[:, 3]) / 2
    down = (points[:, 3] - points[:, 0] + points[:, 2] - points[:, 1]) / 2
    widths = np.hypot(across[:, 0], across[:, 1])
    area = np.abs(across[:, 0] * down[:, 1] - across[:, 1] * down[:, 0])
    extents = np.column_stack([widths, area / np.maximum(widths, 1e-12)])
    degrees = np.degrees(np.arctan2(-across[:, 1], across[:, 0]))
    return around(points.mean(axis=1), extents), wrapped(degrees)


def wrapped(degrees: Doubles, period: float = 360) -> Doubles:
    """The equal angles in (-period / 2, period / 2]."""
    return period / 2 - (period / 2 - degrees) % period


def laid_lengthwise(boxes: Doubles, degrees: Doubles, tall: bool) -> tuple[Doubles, Doubles]:
    """The same turned boxes, all at least as wide as they are high, or else all ``tall``."""
    extents = sizes(boxes)
    crosswise = (extents[:, 1] > extents[:, 0]) != tall
    extents = np.where(crosswise[:, None], extents[:, ::-1], extents)
    return around(centres(boxes), extents), wrapped(degrees + 90 * crosswise)


def intersections(left: Doubles, right: Doubles) -> Doubles:
    """The area that each pair shares, in shape (len(left), len(right))."""
    across = np.minimum.outer(left[:, 2], right[:, 2]) - np.maximum.outer(left[:, 0], right[:, 0])
    along = np.minimum.outer(left[:, 3], right[:, 3]) - np.maximum.outer(left[:, 1], right[:, 1])
    return np.maximum(across, 0) * np.maximum(along, 0)


def iou(left: Doubles, right: Doubles) -> Doubles:
    """Intersection over union of each pair."""
    shared = intersections(left, right)
    return shared / np.maximum(areas(left)[:, None] + areas(right) - shared, 1e-12)


def share_inside(left: Doubles, right: Doubles) -> Doubles:
    """The share of each left box that lies in each right box."""
    return intersections(left, right) / np.maximum(areas(left)[:, None], 1e-12)


def offsets_between(start: Doubles, goal: Doubles) -> Doubles:
    """``(dx / w, dy / h, log(w' / w), log(h' / h))``: the targets of box regression."""
    shift = (centres(goal) - centres(start)) / sizes(start)
    return np.concatenate([shift, np.log(sizes(goal) / sizes(start))], axis=-1)


def offsets_to_objects(start: Doubles, objects: Doubles, size: Size) -> Doubles:
    """`offsets_between`, where any edge beyond the picture is right for an object that it cuts."""
    cut = np.hstack([objects[:, :2] <= 1, objects[:, 2:] >= np.subtract(size, 1)])
    outer = np.hstack([np.minimum(start, objects)[:, :2], np.maximum(start, objects)[:, 2:]])
    return offsets_between(start, np.where(cut, outer, objects))


def apply_offsets(start: Doubles, offsets: Doubles) -> Doubles:
    extent = sizes(start)
    return around(centres(start) + offsets[:, :2] * extent, extent * np.exp(offsets[:, 2:]))


def rotation(degrees: ArrayLike) -> Doubles:
    """Matrices that turn column vectors (x, y) counter-clockwise as seen, with y pointing down."""
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.stack([cosine, sine, -sine, cosine], axis=-1).reshape(*np.shape(degrees), 2, 2)
