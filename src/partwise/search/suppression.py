"""Greedy non-maximum suppression, for upright and turned boxes."""

import math

import numpy as np
from numpy.typing import ArrayLike

from partwise.core.arrays import Doubles, Ints
from partwise.core.boxes import as_boxes, sizes
from partwise.core.errors import require
from partwise.core.kernel import kernel
from partwise.core.lanes import peek, poke
from partwise.search.turned_overlap import FIELDS, as_rows, shared_area

_FEW = 100  # boxes, which are not worth sorting into a grid


@kernel
def _assign(
    rows: Doubles,
    max_iou: float,
    max_cover: float,
    limit: int,
    spans: Ints,
    newest: Ints,
    entries: Ints,
    winners: Ints,
    overlaps: Doubles,
) -> None:
    """Each grid cell chains the winners that touch it, so a box meets only its neighbours.

    ``newest`` has each cell's last entry, and ``entries`` has rows of (winner, entry before).
    """
    count = kept = 0
    for index in range(len(rows)):
        if kept == limit:
            break
        b = index * FIELDS
        area = 4 * peek(rows, b + 2) * peek(rows, b + 3)
        winner, overlap = index, 1.0
        left, top = spans[index, 0], spans[index, 1]
        right, bottom = spans[index, 2], spans[index, 3]
        for y in range(top, bottom + 1):
            for x in range(left, right + 1):
                entry = newest[y, x]
                while entry >= 0:
                    rival, entry = entries[entry, 0], entries[entry, 1]
                    a = rival * FIELDS
                    if rival >= winner or peek(rows, a + 5) != peek(rows, b + 5):
                        continue
                    shared = shared_area(rows, a, b)
                    rival_area = 4 * peek(rows, a + 2) * peek(rows, a + 3)
                    union = area + rival_area - shared
                    if shared > max_iou * union or shared > max_cover * min(area, rival_area):
                        winner, overlap = rival, shared / union
        poke(winners, index, winner)
        poke(overlaps, index, overlap)
        if winner == index:
            kept += 1
            for y in range(top, bottom + 1):
                for x in range(left, right + 1):
                    entries[count, 0], entries[count, 1] = index, newest[y, x]
                    newest[y, x] = count
                    count += 1


def _lay_grid(rows: Doubles) -> tuple[Ints, tuple[int, int], int]:
    """Each box's first and last column and row, the grid's shape, and the cells that all touch."""
    if len(rows) <= _FEW:
        return np.zeros((len(rows), 4), np.int64), (1, 1), len(rows)
    middles, reaches = rows[:, :2], np.abs(rows[:, 2:4])
    if rows[:, 4].any():
        reaches = np.hypot(reaches[:, :1], reaches[:, 1:])
    corners = np.hstack([middles - reaches, middles + reaches])
    corners -= np.tile(corners[:, :2].min(axis=0), 2)
    # Such cells keep both the grid and the entries in proportion to the number of boxes.
    typical_side = math.sqrt(np.mean(sizes(corners).max(axis=1) ** 2))
    cell = max(typical_side, corners.max() / math.sqrt(4 * len(corners)), 1e-9)
    spans = (corners / cell).astype(np.int64)
    last_column, last_row = spans[:, 2:].max(axis=0).tolist()
    touched = np.abs(spans[:, 2:] - spans[:, :2] + 1).prod(axis=1).sum()
    return spans, (last_row + 1, last_column + 1), touched


def assign_to_winners(
    boxes: Doubles,
    max_iou: float,
    max_cover: float,
    groups: ArrayLike = 0,
    angles: ArrayLike = 0.0,
    limit: int = -1,
) -> tuple[Ints, Doubles]:
    """For boxes sorted best first: the best box that suppresses each, and their IoU.

    A box that stays names itself. Once ``limit`` boxes stay, further ones get -1.
    """
    winners = np.full(len(boxes), -1)
    overlaps = np.zeros(len(boxes))
    if not len(boxes):
        return winners, overlaps
    rows = as_rows(boxes, angles, groups)
    spans, grid_shape, entry_count = _lay_grid(rows)
    newest = np.full(grid_shape, -1)
    entries = np.empty((entry_count, 2), np.int64)
    # A limit of 1 turns its rule off, whatever the rounding.
    max_iou, max_cover = (share if share < 1 else 2 for share in (max_iou, max_cover))
    _assign(
        rows, float(max_iou), float(max_cover), limit, spans, newest, entries, winners, overlaps
    )
    return winners, overlaps


def suppress(
    boxes: ArrayLike,
    scores: ArrayLike,
    *,
    iou: float = 0.5,
    cover: float = 1.0,
    labels: ArrayLike | None = None,
    angles: ArrayLike | None = None,
) -> Ints:
    """Keep each box that no better one suppresses.

    A box goes if a better box of its label, which stayed, has ``|A & B| / |A | B| > iou`` or
    ``|A & B| / min(|A|, |B|) > cover``.

    Parameters
    ----------
    boxes : (n, 4) numbers
        ``x0, y0, x1, y1``.
    scores : (n,) numbers
    iou : float, default 0.5
    cover : float, default 1.0
        1 turns this rule off.
    labels : (n,) values, optional
        Only boxes of one label compete. Default: all do.
    angles : (n,) numbers, optional
        Degrees, counter-clockwise as seen, by which each box is turned about its centre.

    Returns
    -------
    ndarray of ints
        The indices of the boxes that stay, best first.

    References
    ----------
    Felzenszwalb, Girshick, McAllester and Ramanan, PAMI 32(9), 2010, section 7.2.

    Examples
    --------
    >>> suppress([[0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10]], [0.8, 0.9, 0.1])
    array([1, 2])
    """
    boxes = as_boxes(boxes)
    scores = np.asarray(scores, np.float64)
    count = len(boxes)
    require(np.isfinite(boxes).all(), "boxes holds values that are not finite.")
    groups = np.zeros(count) if labels is None else np.unique(labels, return_inverse=True)[1]
    turns = np.zeros(count) if angles is None else np.asarray(angles, np.float64)
    require(
        scores.shape == groups.shape == turns.shape == (count,),
        f"There are {count} boxes; scores, labels and angles need one entry for each.",
    )
    order = np.argsort(-scores, kind="stable")
    winners, _ = assign_to_winners(boxes[order], iou, cover, groups[order], turns[order])
    return order[winners == np.arange(count)]
