"""Learning one class's structure from its labelled points."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from partwise.core.arrays import Bools, Doubles, Floats, Ints
from partwise.core.boxes import apply_offsets, centres, log_aspects, sizes
from partwise.core.dataset import Sample
from partwise.core.errors import require
from partwise.core.workers import parallel_map
from partwise.features.dense import FeatureSpace
from partwise.imaging.octaves import Octaves
from partwise.stages.landmarks.shape import learn_springs, mirror_order
from partwise.stages.landmarks.structure import (
    Landmarks,
    Lattice,
    Structure,
    alignments,
    to_picture,
)

_CELLS_A_SIDE = 20
_WINDOW = 7
_VIEWS, _MAX_OBJECTS = 500, 2000
_BOX_ERROR, _TURN = 0.03, 6.0
_ALIGNMENT_ERROR = 0.35  # in cells, and in cells at the object's edge
_MAX_REACH = 16
_BACKGROUND = 12_000  # windows from which the covariance is estimated
_SHRINKAGE = 2.0
_TRUST = 0.2  # neighbouring filters see the same pixels, so their evidence is not independent


class _Views(NamedTuple):
    """Loosely boxed, turned and mirrored copies of the objects, with their points in cells."""

    pictures: Ints
    matrices: Doubles
    points: Doubles


def has_points(sample: Sample, label: str) -> Bools:
    known = np.isfinite(sample.points.sum(axis=2)).any(axis=1)
    return (sample.labels == label) & ~sample.ignore & known


def learn_landmarks(
    samples: Sequence[Sample],
    label: str,
    names: list[str],
    space: FeatureSpace,
    tree: bool,
    realign: bool,
    mirror: bool,
    seed: int,
    jobs: int | None,
) -> Landmarks:
    """``names`` are the points of all classes."""
    pictures, boxes, points = _objects(samples, label, names)
    columns = np.flatnonzero(np.isfinite(points[..., 0]).any(axis=0))
    require(len(columns), f"The pictures with points of {label} cannot be read.")
    aspect = np.median(log_aspects(sizes(boxes)))
    extent, points = _CELLS_A_SIDE * np.exp([aspect / 2, -aspect / 2]), points[:, columns] + 0.5
    shape = np.nanmean((points - centres(boxes)[:, None]) / sizes(boxes)[:, None], axis=0) * extent
    order = mirror_order([names[own] for own in columns], shape) if mirror else None
    rng = np.random.default_rng(seed)
    views = _draw_views(pictures, boxes, points, extent, order, rng)

    def learn(views: _Views) -> Structure:
        means = np.nanmean(views.points, axis=0).clip(-2 * extent, 2 * extent)
        farthest = np.nanpercentile(np.abs(views.points - means), 99.5)
        reach = min(math.ceil(farthest) + 1, _MAX_REACH)
        lattice = Lattice(np.round(means).astype(np.int64), reach, _WINDOW)
        filters = _learn_filters(samples, views, lattice, space, seed, jobs)
        return Structure(means, reach, filters, *learn_springs(views.points - means, tree))

    structures = [learn(views)]
    if realign:
        structures.append(learn(_aligned(views, structures[0].means, rng)))
    return Landmarks(extent, columns, structures)


def _aligned(views: _Views, shape: Doubles, rng: np.random.Generator) -> _Views:
    """The views in the frames that a first search, with its usual errors, would lead to."""
    errors = np.tile(np.eye(3), (len(views.points), 1, 1))
    zoom, turn, *shift = rng.normal(0, _ALIGNMENT_ERROR, (4, len(errors)))
    errors[:, :2, :2] += (
        np.stack([zoom, -turn, turn, zoom], axis=1).reshape(-1, 2, 2) * 2 / _CELLS_A_SIDE
    )
    errors[:, :2, 2] = np.transpose(shift)
    changes = alignments(shape, views.points) @ errors
    return _Views(views.pictures, views.matrices @ changes, _in_cells(views.points, changes[:, :2]))


def _in_cells(points: Doubles, matrices: Doubles) -> Doubles:
    inverses = np.linalg.inv(matrices[..., :2])
    return np.einsum("nij,nkj->nki", inverses, points - matrices[:, None, :, 2])


def _objects(
    samples: Sequence[Sample], label: str, names: list[str]
) -> tuple[Ints, Doubles, Doubles]:
    pictures, boxes, points = [], [], []
    for number, sample in enumerate(samples):
        own = has_points(sample, label)
        table = np.full((own.sum(), len(names), 2), np.nan)
        table[:, [names.index(name) for name in sample.point_names]] = sample.points[own]
        table[~np.isfinite(table).all(axis=2)] = np.nan
        pictures += [number] * len(table)
        boxes.append(sample.boxes[own])
        points.append(table)
    return np.array(pictures, np.int64), np.concatenate(boxes), np.concatenate(points)


def _draw_views(
    pictures: Ints,
    boxes: Doubles,
    points: Doubles,
    extent: Doubles,
    order: Ints | None,
    rng: np.random.Generator,
) -> _Views:
    # Objects with the rarest points come first, so that no point is left without an example.
    known = np.isfinite(points[..., 0])
    rarity = (known / known.sum(axis=0)).max(axis=1) * rng.uniform(1, 2, len(boxes))
    some = np.sort(np.argsort(-rarity)[:_MAX_OBJECTS])
    objects = np.repeat(some, 2 * math.ceil(_VIEWS / 2 / len(some)))
    errors = rng.normal(0, _BOX_ERROR, (len(objects), 4))
    turns = rng.normal(0, _TURN, len(objects))
    matrices, points = (
        to_picture(apply_offsets(boxes[objects], errors), extent, turns),
        points[objects],
    )
    if order is not None:
        matrices[1::2, :, 0] *= -1
        points[1::2] = points[1::2, order]
    return _Views(pictures[objects], matrices, _in_cells(points, matrices))


def _learn_filters(
    samples: Sequence[Sample],
    views: _Views,
    lattice: Lattice,
    space: FeatureSpace,
    seed: int,
    jobs: int | None,
) -> Floats:
    """Linear discriminants of each point against its surroundings, with one covariance for all.

    References
    ----------
    Hariharan, Malik and Ramanan, "Discriminative Decorrelation for Clustering and
    Classification", ECCV 2012.
    """
    from scipy.linalg import cho_factor, cho_solve

    count, span, side = len(lattice.homes), 2 * lattice.reach + 1, lattice.window
    places = np.round(views.points - lattice.homes) + lattice.reach
    usable = (places.min(axis=2) >= 0) & (places.max(axis=2) < span)
    places = np.where(usable[..., None], places, 0).astype(int) + lattice.corners
    each = math.ceil(_BACKGROUND / len(places))

    def look(rows: Ints) -> tuple[Floats, Floats, Floats]:
        rng = np.random.default_rng([seed, rows[0]])
        picture = Octaves.of(samples[views.pictures[rows[0]]].image)
        grids = lattice.describe(picture, space, views.matrices[rows])[..., : space.channels]
        windows = np.moveaxis(sliding_window_view(grids, (side, side), (1, 2)), 3, -1)
        view = np.arange(len(rows))[:, None]
        on = windows[view, places[rows, :, 1], places[rows, :, 0]].reshape(len(rows), count, -1)
        off = lattice.corners[rng.integers(count, size=(len(rows), each))]
        off += rng.integers(span, size=off.shape)
        drawn = windows[view, off[..., 1], off[..., 0]].reshape(-1, on.shape[2])
        return (
            np.einsum("nk,nkd->kd", usable[rows].astype(np.float32), on),
            grids.sum(axis=0),
            drawn,
        )

    starts = np.flatnonzero(np.diff(views.pictures) | (np.arange(1, len(places)) % 64 == 0)) + 1
    batches = np.split(np.arange(len(places)), starts)
    on, grid, drawn = np.zeros(()), np.zeros(()), []
    for own_on, own_grid, own_drawn in parallel_map(look, batches, jobs, "Learning the points"):
        on, grid = on + own_on, grid + own_grid
        drawn.append(own_drawn)
    windows = np.moveaxis(sliding_window_view(grid / len(places), (side, side), (0, 1)), 2, -1)
    around = [windows[y : y + span, x : x + span].mean(axis=(0, 1)) for x, y in lattice.corners]
    seen = usable.sum(axis=0)[:, None]
    differences = (on / np.maximum(seen, 1) - np.reshape(around, (count, -1))) * (seen > 0)
    background = np.concatenate(drawn)
    background -= background.mean(axis=0)
    covariance = background.T @ background / len(background)
    covariance[np.diag_indices_from(covariance)] += _SHRINKAGE * covariance.diagonal().mean() + 1e-6
    filters = np.zeros((count, side, side, space.depth), np.float32)
    solved = cho_solve(cho_factor(covariance), differences.T.astype(np.float32)).T
    filters[..., : space.channels] = _TRUST * solved.reshape(count, side, side, -1)
    return filters
