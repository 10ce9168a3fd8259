"""Searching a picture place by place, so that the objects of a crowd do not compete."""

import math
from collections.abc import Iterator

import numpy as np

from partwise.core.arrays import Doubles, Ints
from partwise.methods.constellation.constellation import Constellation, Regions

_CELL = 2  # the side of a cell, in the smallest landmarks of its octave
_CELLS_A_PICTURE = 10  # among which the regions that a training picture gets are shared out
_TILE = 3  # the side of a tile, in cells
_SLACK = 1.0  # in landmarks: how far from its mean place a part is sought
_OCTAVE_SLACK = 0.7  # the same for its size


def _implied_landmarks(model: Constellation, places: Doubles, part: int) -> Doubles:
    """The x, y and size of the landmark, if each region were this part at its mean place."""
    x, y, log_size = model.shape.places[part]
    sizes = places[:, 2:] / math.exp(log_size)
    return np.hstack([places[:, :2] - sizes * [x, y], sizes])


def _cell_numbers(landmarks: Doubles, unit: float, cells: int = 1) -> Ints:
    """One number for each square of so many cells in each octave of size."""
    octaves = np.floor(np.log2(landmarks[:, 2:] / unit) + 1e-6).clip(0)
    indices = np.hstack([octaves, landmarks[:, :2] // (cells * _CELL * unit * 2**octaves)])
    indices = (indices - indices.min(axis=0)).astype(np.int64)
    return np.asarray(np.ravel_multi_index(tuple(indices.T), indices.max(axis=0) + 1))


def _best_in_each_cell(cells: Ints, scores: Doubles, count: int) -> Ints:
    order = np.lexsort((-scores, cells))
    ranks = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    return order[ranks < count]


def _tiles(
    model: Constellation, places: Doubles, affinities: Doubles, count: int, unit: float
) -> Iterator[tuple[Ints, Ints]]:
    """For each tile: its landmarks, and the regions that may be their other parts."""
    parts = affinities.shape[1]
    quota = math.ceil(count / parts / _CELLS_A_PICTURE)
    shortlists, implied = [], []
    for part in range(parts):
        expected = _implied_landmarks(model, places, part)
        shortlists.append(
            _best_in_each_cell(_cell_numbers(expected, unit), affinities[:, part], quota)
        )
        implied.append(expected[shortlists[-1]])
    others, expected = np.concatenate(shortlists[1:]), np.concatenate(implied[1:])
    by_y = np.argsort(expected[:, 1], kind="stable")
    others = others[by_y]
    x, y, size = np.ascontiguousarray(expected[by_y].T)
    tiles = _cell_numbers(implied[0], unit, _TILE)
    order = np.argsort(tiles, kind="stable")
    for landmarks in np.split(shortlists[0][order], np.flatnonzero(np.diff(tiles[order])) + 1):
        low, high = places[landmarks].min(axis=0), places[landmarks].max(axis=0)
        slack = _SLACK * high[2]
        strip = slice(*y.searchsorted([low[1] - slack, high[1] + slack]))
        near = (x[strip] > low[0] - slack) & (x[strip] < high[0] + slack)
        alike = np.abs(np.log2(size[strip] / size[strip].clip(low[2], high[2]))) < _OCTAVE_SLACK
        yield landmarks, others[strip][near & alike]


def hypotheses_by_place(
    model: Constellation, regions: Regions, count: int, unit: float, margin: float
) -> tuple[Ints, Doubles]:
    """The best hypothesis of each likely landmark, with its log ratio.

    Regions are shortlisted about as densely as ``count`` in a training picture. ``unit`` is the
    size of the smallest. Hypotheses that fall ``margin`` behind their tile's best are dropped.
    """
    hypotheses, ratios = [np.empty((0, len(model.means)), np.int64)], [np.empty(0)]
    if len(regions.appearances):
        affinities = model.affinities(regions)
        for landmarks, others in _tiles(model, regions.places, affinities, count, unit):
            rows = np.append(landmarks, np.setdiff1d(others, landmarks))
            tile_affinities = affinities[rows]
            tile_affinities[len(landmarks) :, 0] = -np.inf
            found, scores = model.shape.search(
                regions.places[rows], tile_affinities, model.absences, 1, (0, margin)
            )
            hypotheses.append(np.where(found < 0, -1, rows[found]))
            ratios.append(scores)
    return np.concatenate(hypotheses), np.concatenate(ratios)
