"""What each cell of a training view should vote for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Bools, Doubles, Floats, Ints
from partwise.core.boxes import (
    areas,
    around,
    bounds,
    centres,
    clip,
    from_corners,
    rotation,
    sides,
    sizes,
)
from partwise.methods.votes import turn_votes
from partwise.methods.votes.head import CELL, PATCH_SIDE, cell_centres
from partwise.methods.votes.working_scale import WorkingScale

MASK_SIDE = 48  # at which an object's mask is kept, stretched over its box
_LEAST_VISIBLE = 0.35  # of an object that a crop cuts
_TOO_SMALL = 0.4  # times the least learned size, under which an object is left out
_FADING = 1.1, 1.8  # times the most learned size, over which an object becomes background
_LEAST_HALF = 1.1 * CELL  # so that even a tiny object has central cells
_CORE = 0.4  # of the way from a box's centre to its edge, up to which centrality is 1
_RIM = 0.8  # and from which it is 0
_ON_MASK_CLAIM = 0.5  # of that way, by which a cell on an object's mask counts as nearer
_RIM_WEIGHT = 0.3  # of a cell's vote for the box, beside 1 more in the core
_ROUNDNESS = 0.6  # between a rectangle and an ellipse, when an object without a mask is turned
_PATCHES_A_CROP = 0.125  # of its cells, at the most


@dataclass(frozen=True)
class Objects:
    """A picture's labels. ``masks`` are stretched over the boxes, and blank where there is none."""

    boxes: Doubles
    labels: Ints
    ignore: Bools
    masks: NDArray[np.bool_] | None
    corners: Doubles | None = None  # if the votes are for turned boxes
    rejected: Doubles | None = None  # if not all objects are marked: the boxes that hold none


class Targets(NamedTuple):
    """A view's voting cells, as flat indices, with a column for all that each should say."""

    cells: Ints
    distances: Floats  # to the box's left, top, right and bottom
    cut: Bools  # for each of those edges, whether the object goes on beyond the crop
    labels: Ints
    turns: Floats  # without columns, for upright boxes
    centrality: Floats  # less if the object is too large for this level
    weights: Floats
    patch_rows: Ints  # those of the above that also have a patch of mask
    patches: Floats
    unsure_cells: Ints  # neither object nor background
    unmarked_cells: Ints  # of a picture in which not all objects are marked


def crop_targets(
    objects: Objects, matrix: Doubles, scale: WorkingScale, rng: np.random.Generator
) -> Targets:
    """Every cell in a box votes for it. Of several boxes it takes the one that it is deepest in."""
    corners = None
    if objects.corners is None:
        whole = shapes = boxes_in_crop(objects.boxes, matrix)
    else:
        corners = (objects.corners - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T
        whole = bounds(corners)
        shapes, angles = from_corners(corners)
    boxes = clip(whole, (scale.crop, scale.crop))
    present = np.flatnonzero(
        (sizes(boxes) > 1).all(axis=1)
        & ((sides(shapes) < _FADING[1] * scale.most) | objects.ignore)
    )
    whole, boxes, object_sides = whole[present], boxes[present], sides(shapes[present])
    usable = ~objects.ignore[present] & (areas(boxes) > _LEAST_VISIBLE * areas(whole))
    usable &= object_sides > _TOO_SMALL * scale.least

    points = cell_centres(scale.crop // CELL, scale.crop // CELL)
    if corners is None:
        extents = sizes(boxes)
        offsets = np.abs(points[:, None] - centres(boxes))
        turns = np.empty((len(boxes), 0), np.float32)
    else:  # a turned box is placed by its centre, so the crop does not cut it
        boxes = whole
        extents = sizes(shapes[present])
        offsets = np.abs((points - centres(boxes)[:, None]) @ rotation(angles[present]))
        offsets = offsets.swapaxes(0, 1)
        turns = turn_votes.encode(corners[present], scale.usual)
    depths = (offsets / np.maximum(extents / 2, _LEAST_HALF)).max(axis=2)
    inside = (offsets < (extents + CELL) / 2).all(axis=2) | (depths < _CORE + 0.1)
    claims = np.where(inside & usable, depths, np.inf)
    if objects.masks is not None:
        cells, columns = np.nonzero(inside & usable)
        claims[cells, columns] -= _ON_MASK_CLAIM * _on_masks(
            objects, present[columns], points[cells], matrix
        )
    cells = np.flatnonzero(np.isfinite(claims).any(axis=1))
    owners = claims[cells].argmin(axis=1) if len(cells) else cells
    centrality = np.clip((_RIM - depths[cells, owners]) / (_RIM - _CORE), 0, 1)
    unsure = (inside & ~usable).any(axis=1)
    unsure[cells[centrality > 0]] = False

    # A large object weighs more than a small one, but only by the root of its cells.
    shares = _RIM_WEIGHT + centrality
    fitting = np.interp(object_sides / scale.most, _FADING, (1, 0))
    weights = shares * np.sqrt(fitting / np.bincount(owners, shares, len(whole)).clip(1e-6))[owners]
    distances = (boxes[owners] - np.tile(points[cells], 2)) * [-1, -1, 1, 1]
    patch_rows, patches = np.empty(0, np.int64), np.empty((0, PATCH_SIDE**2), bool)
    if objects.masks is not None:
        outlined = np.flatnonzero(objects.masks[present].sum(axis=(1, 2))[owners])
        patch_rows = rng.permutation(outlined)[: round(_PATCHES_A_CROP * len(points))]
        patch_points = points[cells[patch_rows], None] + patch_offsets()
        patches = _on_masks(objects, present[owners[patch_rows], None], patch_points, matrix)
    return Targets(
        cells,
        distances.astype(np.float32),
        np.abs(whole - boxes)[owners] > 1,
        objects.labels[present[owners]],
        turns[owners],
        (centrality * fitting[owners]).astype(np.float32),
        weights.astype(np.float32),
        patch_rows,
        patches.astype(np.float32),
        np.flatnonzero(unsure),
        _unmarked_cells(objects, matrix, points),
    )


def _unmarked_cells(objects: Objects, matrix: Doubles, points: Doubles) -> Ints:
    if objects.rejected is None:
        return np.empty(0, np.int64)
    known = boxes_in_crop(np.vstack([objects.boxes, objects.rejected]), matrix)
    inside = np.abs(points[:, None] - centres(known)) < (sizes(known) + CELL) / 2
    return np.flatnonzero(~np.any(inside.all(axis=2), axis=1))


def join_targets(parts: Sequence[Targets], places: Sequence[Ints]) -> Targets:
    """One table, where ``places`` gives the new index of each part's cells."""
    starts = np.cumsum([0, *(len(part.cells) for part in parts)])
    moved = [
        part._replace(
            cells=place[part.cells],
            unsure_cells=place[part.unsure_cells],
            unmarked_cells=place[part.unmarked_cells],
            patch_rows=part.patch_rows + start,
        )
        for part, place, start in zip(parts, places, starts, strict=False)
    ]
    return Targets(*map(np.concatenate, zip(*moved, strict=True)))


def patch_offsets() -> Doubles:
    """From a cell's centre to each point of its patch of mask."""
    return cell_centres(PATCH_SIDE, PATCH_SIDE) * 2 / PATCH_SIDE - CELL


def boxes_in_crop(boxes: Doubles, matrix: Doubles) -> Doubles:
    """The box around a turned object lies between those of a rectangle and of an ellipse."""
    inverse = np.linalg.inv(matrix[:, :2])
    spans = np.abs(inverse) * sizes(boxes)[:, None]
    extents = (1 - _ROUNDNESS) * spans.sum(axis=2) + _ROUNDNESS * np.linalg.norm(spans, axis=2)
    return around((centres(boxes) - matrix[:, 2]) @ inverse.T, extents)


def _on_masks(objects: Objects, rows: Ints, points: Doubles, matrix: Doubles) -> Bools:
    """Whether each point of a crop lies on the mask of the object in that row."""
    assert objects.masks is not None
    boxes = objects.boxes[rows]
    shares = (points @ matrix[:, :2].T + matrix[:, 2] - boxes[..., :2]) / sizes(boxes)
    x, y = np.moveaxis((shares * MASK_SIDE).astype(np.int64).clip(0, MASK_SIDE - 1), -1, 0)
    return objects.masks[rows, y, x] & (np.abs(shares - 0.5) <= 0.5).all(axis=-1)
