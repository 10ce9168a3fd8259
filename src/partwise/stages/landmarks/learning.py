"""Learning one class's structure from its labelled points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from partwise.core.arrays import Bools, Doubles, Floats, Ints
from partwise.core.boxes import centres, log_aspects, sizes
from partwise.core.dataset import Sample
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
from partwise.training.augment import area_preserving_stretch, jittered_boxes

_CELLS_A_SIDE = 20  # of an object
_WINDOW = 7  # cells, the side of a point's filter
_COPIES = 500  # of all objects together, at least
_MAX_OBJECTS = 2000
_BOX_ERROR = 0.03  # the deviation of a detector's box, in its sides
_TURN = 6.0  # the deviation of a copy's angle, in degrees
_ALIGNMENT_ERROR = 0.35  # in cells, and in cells at the object's edge
_REACH_PERCENTILE = 99.5  # of the points' distances from their means, which the search covers
_MAX_REACH = 16  # cells
_BATCH = 64  # copies that are described at once
_BACKGROUND = 12_000  # windows from which the covariance is estimated
_SHRINKAGE = 2.0  # added to the covariance's diagonal, in mean variances
_TRUST = 0.2  # neighbouring filters see the same pixels, so their evidence is not independent


class _ObjectCopies(NamedTuple):
    """Loosely boxed, turned and mirrored copies of the objects, with their points in cells."""

    pictures: Ints
    matrices: Doubles
    points: Doubles


def has_points(sample: Sample, label: str) -> Bools:
    known = np.isfinite(sample.points.sum(axis=2)).any(axis=1)
    return (sample.labels == label) & ~sample.ignore & known


@dataclass(frozen=True)
class LandmarkTrainer:
    """Without ``tree``, each point is tied to the box alone. ``realign`` adds a second search."""

    samples: Sequence[Sample]
    space: FeatureSpace
    mirror: bool
    seed: int
    jobs: int | None
    tree: bool = True
    realign: bool = True

    @cached_property
    def names(self) -> list[str]:
        """The points of all classes."""
        return list(dict.fromkeys(name for sample in self.samples for name in sample.point_names))

    def learn(self, label: str) -> Landmarks:
        pictures, boxes, points = self._objects(label)
        columns = np.flatnonzero(np.isfinite(points[..., 0]).any(axis=0))
        points = points[:, columns] + 0.5  # the middle of each labelled pixel
        extent = _CELLS_A_SIDE * area_preserving_stretch(np.median(log_aspects(sizes(boxes))))
        shares = (points - centres(boxes)[:, None]) / sizes(boxes)[:, None]
        names = [self.names[column] for column in columns]
        order = mirror_order(names, np.nanmean(shares, axis=0) * extent) if self.mirror else None
        rng = np.random.default_rng(self.seed)
        copies = _draw_copies(pictures, boxes, points, extent, order, rng)
        structures = [self._learn_structure(copies, extent)]
        if self.realign:
            aligned = _aligned(copies, structures[0].means, rng)
            structures.append(self._learn_structure(aligned, extent))
        return Landmarks(extent, columns, structures)

    def _objects(self, label: str) -> tuple[Ints, Doubles, Doubles]:
        pictures = []
        boxes = []
        points = []
        for picture, sample in enumerate(self.samples):
            labelled = has_points(sample, label)
            table = np.full((labelled.sum(), len(self.names), 2), np.nan)
            table[:, list(map(self.names.index, sample.point_names))] = sample.points[labelled]
            table[~np.isfinite(table).all(axis=2)] = np.nan
            pictures += [picture] * len(table)
            boxes.append(sample.boxes[labelled])
            points.append(table)
        return np.array(pictures, np.int64), np.concatenate(boxes), np.concatenate(points)

    def _learn_structure(self, copies: _ObjectCopies, extent: Doubles) -> Structure:
        means = np.nanmean(copies.points, axis=0).clip(-2 * extent, 2 * extent)
        farthest = np.nanpercentile(np.abs(copies.points - means), _REACH_PERCENTILE)
        reach = min(math.ceil(farthest) + 1, _MAX_REACH)
        lattice = Lattice(np.round(means).astype(np.int64), reach, _WINDOW)
        filters = self._discriminants(*self._contrasts(copies, lattice))
        springs = learn_springs(copies.points - means, self.tree)
        return Structure(means, np.array([reach]), filters, *springs)

    def _contrasts(self, copies: _ObjectCopies, lattice: Lattice) -> tuple[Doubles, Floats]:
        """Each point's mean window less that of its surroundings, and windows drawn from those."""
        count = len(lattice.homes)
        span = lattice.span
        places = np.round(copies.points - lattice.homes) + lattice.reach
        usable = (places.min(axis=2) >= 0) & (places.max(axis=2) < span)
        places = np.where(usable[..., None], places, 0).astype(int) + lattice.corners
        draws = math.ceil(_BACKGROUND / len(places))

        def describe(rows: Ints) -> tuple[Floats, Floats, Floats]:
            rng = np.random.default_rng([self.seed, rows[0]])
            picture = Octaves.of(self.samples[copies.pictures[rows[0]]].image)
            grids = lattice.describe(picture, self.space, copies.matrices[rows])
            grids = grids[..., : self.space.channels]
            windows = _windows_of(grids)
            copy = np.arange(len(rows))[:, None]
            on = windows[copy, places[rows, :, 1], places[rows, :, 0]].reshape(len(rows), count, -1)
            near = lattice.corners[rng.integers(count, size=(len(rows), draws))]
            near += rng.integers(span, size=near.shape)
            drawn = windows[copy, near[..., 1], near[..., 0]].reshape(-1, on.shape[2])
            on_sum = np.einsum("nk,nkd->kd", usable[rows].astype(np.float32), on)
            return on_sum, grids.sum(axis=0), drawn

        rows = np.arange(len(places))
        starts = np.flatnonzero(np.diff(copies.pictures) | (rows[1:] % _BATCH == 0)) + 1
        batches = parallel_map(describe, np.split(rows, starts), self.jobs, "Learning the points")
        on_total = grid_total = np.zeros(())
        background = []
        for on_sum, grid_sum, drawn in batches:
            on_total = on_total + on_sum
            grid_total = grid_total + grid_sum
            background.append(drawn)
        windows = _windows_of(grid_total / len(places))
        around = [windows[y : y + span, x : x + span].mean(axis=(0, 1)) for x, y in lattice.corners]
        seen = usable.sum(axis=0)[:, None]
        differences = on_total / np.maximum(seen, 1) - np.reshape(around, (count, -1))
        return differences * (seen > 0), np.concatenate(background)

    def _discriminants(self, differences: Doubles, background: Floats) -> Floats:
        """Linear discriminants of each point against its surroundings, with one covariance for all.

        References
        ----------
        Hariharan, Malik and Ramanan, "Discriminative Decorrelation for Clustering and
        Classification", ECCV 2012.
        """
        from scipy.linalg import cho_factor, cho_solve

        background -= background.mean(axis=0)
        covariance = background.T @ background / len(background)
        shrinkage = _SHRINKAGE * covariance.diagonal().mean() + 1e-6
        covariance[np.diag_indices_from(covariance)] += shrinkage
        solved = cho_solve(cho_factor(covariance), differences.T.astype(np.float32)).T
        filters = np.zeros((len(solved), _WINDOW, _WINDOW, self.space.depth), np.float32)
        filters[..., : self.space.channels] = _TRUST * solved.reshape(*filters.shape[:3], -1)
        return filters


def _windows_of(grids: Floats | Doubles) -> Floats:
    """A view in shape (..., top, left, rows, columns, channels)."""
    return np.moveaxis(sliding_window_view(grids, (_WINDOW, _WINDOW), (-3, -2)), -3, -1)


def _draw_copies(
    pictures: Ints,
    boxes: Doubles,
    points: Doubles,
    extent: Doubles,
    mirrored_order: Ints | None,
    rng: np.random.Generator,
) -> _ObjectCopies:
    # Objects with the rarest points come first, so that no point is left without an example.
    known = np.isfinite(points[..., 0])
    rarity = (known / known.sum(axis=0)).max(axis=1) * rng.uniform(1, 2, len(boxes))
    chosen = np.sort(np.argsort(-rarity)[:_MAX_OBJECTS])
    objects = np.repeat(chosen, 2 * math.ceil(_COPIES / 2 / len(chosen)))
    loose_boxes = jittered_boxes(boxes[objects], _BOX_ERROR, rng)
    matrices = to_picture(loose_boxes, extent, rng.normal(0, _TURN, len(objects)))
    points = points[objects]
    if mirrored_order is not None:
        matrices[1::2, :, 0] *= -1
        points[1::2] = points[1::2, mirrored_order]
    return _ObjectCopies(pictures[objects], matrices, _in_cells(points, matrices))


def _aligned(copies: _ObjectCopies, shape: Doubles, rng: np.random.Generator) -> _ObjectCopies:
    """The copies in the frames that a first search, with its usual errors, would lead to."""
    errors = np.tile(np.eye(3), (len(copies.points), 1, 1))
    zoom, turn, *shift = rng.normal(0, _ALIGNMENT_ERROR, (4, len(errors)))
    at_the_edge = np.stack([zoom, -turn, turn, zoom], axis=1).reshape(-1, 2, 2)
    errors[:, :2, :2] += at_the_edge * 2 / _CELLS_A_SIDE
    errors[:, :2, 2] = np.transpose(shift)
    changes = alignments(shape, copies.points) @ errors
    points = _in_cells(copies.points, changes[:, :2])
    return _ObjectCopies(copies.pictures, copies.matrices @ changes, points)


def _in_cells(points: Doubles, matrices: Doubles) -> Doubles:
    inverses = np.linalg.inv(matrices[..., :2])
    return np.einsum("nij,nkj->nki", inverses, points - matrices[:, None, :, 2])
