"""The sliding window: peaks of every template's score over a pyramid."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from partwise.core.arrays import Doubles, Ints
from partwise.core.boxes import apply_offsets
from partwise.core.workers import parallel_map
from partwise.detect.candidates import Candidates
from partwise.features.pyramid import Pyramid
from partwise.search.filter_bank import FilterBank, TileHits

_MAX_OFFSET = 0.7  # regression may move a box by this share of its size, or double it


def scan(
    pyramid: Pyramid, bank: FilterBank, floors: Doubles | float, jobs: int | None = 1
) -> Candidates:
    """Find the local maxima of each template's score above its floor, best first."""
    lowest = np.full(len(bank.templates), floors, np.float64)
    examine = partial(bank.examine, pyramid, lowest)
    return gather_hits(pyramid, bank, list(parallel_map(examine, range(len(pyramid.tiles)), jobs)))


def gather_hits(pyramid: Pyramid, bank: FilterBank, by_tile: Sequence[TileHits]) -> Candidates:
    nothing = np.empty(0, np.int64), np.empty(0), np.empty((0, 4 + 4 * bank.part_count))
    peaks, scores, details = map(np.concatenate, zip(nothing, *by_tile, strict=True))
    tiles = np.repeat(np.arange(len(by_tile)), [len(found) for found, _, _ in by_tile])
    shapes = np.array([(tile.rows, tile.columns) for tile in pyramid.tiles], np.int64)
    rows, columns = shapes.reshape(-1, 2)[tiles].T
    templates = peaks // (rows * columns)
    places = np.column_stack([tiles, templates, peaks // columns % rows, peaks % columns])
    boxes = window_boxes(pyramid, bank, places)
    refined = regress_boxes(boxes, details[:, :4] + bank.offset_biases[templates])
    part_cells = details[:, 4:].reshape(len(places), bank.part_count, 4)
    parts = window_boxes(pyramid, bank, places, part_cells) if bank.part_count else None
    labels = bank.labels[templates]
    hits = Candidates(
        refined, scores, labels, sources=templates, windows=boxes, places=places, parts=parts
    )
    return hits.best_first()


def regress_boxes(boxes: Doubles, offsets: Doubles) -> Doubles:
    return apply_offsets(boxes, np.clip(offsets, -_MAX_OFFSET, _MAX_OFFSET))


def window_boxes(
    pyramid: Pyramid, bank: FilterBank, places: Ints, cells: Doubles | None = None
) -> Doubles:
    """The object's box for each row of (tile, template, row, column).

    Or boxes of shape (n, k, 4), given in ``cells`` from each window's top left corner.
    """
    if cells is None:
        return window_boxes(pyramid, bank, places, bank.boxes[places[:, 1], None])[:, 0]
    origins = np.array([(tile.left, tile.top, tile.scale) for tile in pyramid.tiles]).reshape(-1, 3)
    origins = origins[places[:, 0], None]
    corners = origins[..., :2] + places[:, None, :1:-1] + pyramid.space.trim / 2
    return (cells + np.tile(corners, 2)) * (pyramid.space.cell / origins[..., 2:])
