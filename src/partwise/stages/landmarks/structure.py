"""One class's points: a filter for each, and the springs between them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import centres, rotation, sizes
from partwise.core.errors import require
from partwise.core.schema import APART, Shape
from partwise.features.dense import FeatureSpace
from partwise.imaging.octaves import Octaves
from partwise.search.correlator import respond_around
from partwise.search.deformation import distance_transform

# The search is repeated on grids that are shifted by parts of a cell, and the results averaged.
_SHIFTS = np.array([[-3, -1], [1, -3], [3, 1], [-1, 3]]) / 8
_STEADINESS = 30.0  # square cells: a shape that is spread less hardly turns or scales its frame
_MAX_CELLS = 1000  # from an object's centre to a point, in a file that is to be believed
_MAX_SIDE = 100  # of a filter or a reach, likewise


def depths_of(parents: Ints) -> Ints:
    """Steps from each part to its root, whose parent is -1. A cycle gives the number of parts."""
    depths = np.zeros(len(parents), np.int64)
    above = parents
    for _ in parents:
        if (above < 0).all():
            break
        depths += above >= 0
        above = np.where(above >= 0, parents[above], -1)
    return depths


def best_placement(scores: Floats, parents: Ints, costs: Floats) -> Ints:
    """Maximise ``sum_k scores[p_k, k] - costs[k] . (dx^2, dx, dy^2, dy)`` over all places ``p``.

    ``dx, dy`` is ``p_k`` less the place of its parent. Messages pass from the leaves up, with one
    distance transform for all parts of a depth, and the best moves are then read from the root
    down. ``scores`` has shape (rows, columns, parts), and the result each part's ``x, y``.

    References
    ----------
    Felzenszwalb and Huttenlocher, "Pictorial Structures for Object Recognition", IJCV 61(1), 2005.
    """
    beliefs = scores.copy()
    depths = depths_of(parents)
    levels = []
    for depth in range(depths.max(), 0, -1):
        parts = np.flatnonzero(depths == depth)
        messages, moves = distance_transform(beliefs[..., parts], costs[parts])
        for number, parent in enumerate(parents[parts].tolist()):
            beliefs[..., parent] += messages[..., number]
        levels.append((parts, moves))
    best = beliefs.reshape(-1, len(parents)).argmax(axis=0)
    places = np.column_stack(np.divmod(best, scores.shape[1])[::-1])
    for parts, moves in reversed(levels):
        above = places[parents[parts]]
        places[parts] = above + moves[above[:, 1], above[:, 0], np.arange(len(parts))]
    return places


def to_picture(boxes: Doubles, extent: Doubles, degrees: Doubles) -> Doubles:
    """Matrices from cells around an object's centre, where it has this extent, to pixels."""
    linear = rotation(degrees) * (sizes(boxes) / extent)[:, None, :]
    return np.concatenate([linear, centres(boxes)[..., None]], axis=2)


@dataclass(frozen=True)
class Lattice:
    """The cells at which each point may lie: up to ``reach`` from its home, along each axis."""

    homes: Ints  # x, y in cells from the object's centre
    reach: int
    window: int  # the side of a point's filter; odd

    @property
    def span(self) -> int:
        return 2 * self.reach + 1

    @cached_property
    def corners(self) -> Ints:
        """Of each point's first window, in the grid that `describe` gives."""
        return self.homes - self.homes.min(axis=0)

    def describe(self, picture: Octaves, space: FeatureSpace, matrices: Doubles) -> Floats:
        x, y = self.homes.min(axis=0) - self.reach - self.window / 2
        columns, rows = self.corners.max(axis=0) + 2 * self.reach + self.window
        return space.cut_windows(
            picture, matrices @ [[1, 0, x], [0, 1, y], [0, 0, 1]], rows, columns
        )


@dataclass(frozen=True, eq=False)
class Structure:
    """With ``u_k`` a point's ``x, y`` less its mean, in cells, a placement scores::

    sum_k  filters[k] . window(u_k)  -  tethers[k] . u_k^2  -  springs[k] . (u_k - u_parent)^2
    """

    means: Annotated[Doubles, Shape("points", 2, above=-_MAX_CELLS, below=_MAX_CELLS)]
    reach: Annotated[Ints, Shape(1, least=1, below=_MAX_SIDE)]
    filters: Annotated[Floats, Shape("points", "side", "side", "depth")]
    parents: Annotated[Ints, Shape("points", least=-1, below="points")]
    tethers: Annotated[Doubles, Shape("points", 2)]
    springs: Annotated[Doubles, Shape("points", 2)]

    def check(self) -> None:
        require(self.filters.size and self.filters.shape[1] < _MAX_SIDE, "a filter is out of range")
        require(depths_of(self.parents).max() < len(self.parents), "its points form no tree")

    @cached_property
    def lattice(self) -> Lattice:
        homes = np.round(self.means).astype(np.int64)
        return Lattice(homes, self.reach.item(), self.filters.shape[1])

    def locate(self, picture: Octaves, space: FeatureSpace, matrix: Doubles) -> Doubles:
        """The points in cells, of an object whose cells ``matrix`` maps to the picture."""
        lattice = self.lattice
        span = lattice.span
        matrices = np.repeat(matrix[None], len(_SHIFTS), axis=0)
        matrices[..., 2] += _SHIFTS @ matrix[:, :2].T
        grids = lattice.describe(picture, space, matrices)
        scores = respond_around(grids, self.filters, lattice.corners, span)

        # The value of u at each point's first place, on each grid.
        firsts = lattice.homes - lattice.reach - self.means + _SHIFTS[:, None]
        pulls = self.tethers * (firsts + np.arange(span)[:, None, None, None]) ** 2
        scores -= pulls[None, :, ..., 0] + pulls[:, None, ..., 1]
        slopes = 2 * self.springs * (firsts - firsts[:, self.parents])
        costs = np.stack(np.broadcast_arrays(self.springs, slopes), axis=-1).astype(np.float32)

        # The trees of all grids are solved at once, as one forest.
        starts = len(self.parents) * np.arange(len(_SHIFTS))[:, None]
        forest = np.where(self.parents < 0, -1, self.parents + starts).ravel()
        places = best_placement(scores.reshape(span, span, -1), forest, costs.reshape(-1, 4))
        return self.means + (firsts + places.reshape(firsts.shape)).mean(axis=0)


@dataclass(frozen=True, eq=False)
class Landmarks:
    """One class's structures. Each searches in a frame that is aligned to the last one's result.

    An object's box has ``extent`` cells. ``columns`` says which of the model's points these are.
    """

    extent: Annotated[Doubles, Shape(2, above=0)]
    columns: Annotated[Ints, Shape(None, least=0, below="names")]
    structures: Annotated[list[Structure], APART]

    def check(self) -> None:
        counts = {len(structure.means) for structure in self.structures}
        require(counts == {len(self.columns)}, "its points and their filters differ in number")

    def locate(self, picture: Octaves, space: FeatureSpace, box: Doubles, angle: float) -> Doubles:
        """The pixel positions of the points of an object in a box, which is turned by ``angle``."""
        matrices = to_picture(box[None], self.extent, np.array([angle]))
        for structure in self.structures:
            cells = structure.locate(picture, space, matrices[0])
            points = cells @ matrices[0, :, :2].T + matrices[0, :, 2]
            matrices = matrices @ alignments(self.structures[0].means, cells[None])
        return points - 0.5


def alignments(shape: Doubles, points: Doubles) -> Doubles:
    """The 3 x 3 similarities that best take a shape to each set of points, without NaN ones."""
    goals = points @ [1, 1j]
    starts = np.where(np.isnan(goals), np.nan, shape @ [1, 1j])
    start = np.nanmean(starts, axis=1, keepdims=True)
    goal = np.nanmean(goals, axis=1, keepdims=True)
    # A few close points say little about size and angle, which then stay as they are.
    products = np.nansum((goals - goal) * np.conj(starts - start), axis=1) + _STEADINESS
    factor = products / (np.nansum(np.abs(starts - start) ** 2, axis=1) + _STEADINESS)
    shift = goal[:, 0] - factor * start[:, 0]
    rows = np.column_stack([factor, 1j * factor, shift])
    return np.stack([rows.real, rows.imag, np.broadcast_to([0, 0, 1], rows.shape)], axis=1)
