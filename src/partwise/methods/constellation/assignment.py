"""Assigning regions to the parts of a Gaussian shape."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from partwise.core.arrays import Bools, Doubles, Ints
from partwise.methods.constellation.graphs import Connectivity, rows_of
from partwise.methods.constellation.hypothesis_search import (
    Conditionals,
    Workspace,
    search_hypotheses,
)

GATE = 5.0  # nats. Other parts could hardly make up for more.
_FULL = Connectivity()


@dataclass(frozen=True, eq=False)
class JointShape:
    """A Gaussian over every other part's place and log size, relative to the first part's.

    The first part is the landmark: it is never absent, and its size is the unit of length. The
    ``graph`` says which of the Gaussian's dependencies count.
    """

    mean: Doubles  # x, y and log size of each other part
    covariance: Doubles
    graph: Connectivity = _FULL

    @property
    def places(self) -> Doubles:
        """Every part's mean x, y and log size, the landmark's first."""
        return np.append(np.zeros(3), self.mean).reshape(-1, 3)

    @cached_property
    def parents(self) -> list[list[int]]:
        """Of each part, without the landmark."""
        places = self.places
        return [self.graph.parents(part, places, self.covariance) for part in range(len(places))]

    @cached_property
    def _tables(self) -> Conditionals:
        parts = len(self.parents)
        counts = np.array(list(map(len, self.parents)))
        most = max(counts.max(), 1)
        parents = np.full((parts, most), -1)
        gains = np.zeros((parts, 1 << most, 3, 3 * most))
        whiteners = np.zeros((parts, 1 << most, 3, 3))
        peaks = np.full((parts, 1 << most), -np.inf)
        peaks[:, 0] = self.graph.anywhere
        for part in range(1, 1 if self.graph.name == "bag" else parts):
            own = self.parents[part]
            parents[part, : len(own)] = own
            rows = rows_of([*own, part])
            family = self.covariance[np.ix_(rows, rows)]
            for seen in range(1 << len(own)):
                known = np.repeat(seen >> np.arange(len(own) + 1) & 1, 3).astype(bool)
                gain, covariance = _condition(family, known)
                gains[part, seen, :, : 3 * len(own)] = gain[-3:, :-3]
                root = np.linalg.cholesky(covariance[-3:, -3:])
                whiteners[part, seen] = np.linalg.inv(root)
                peaks[part, seen] = -np.log(root.diagonal()).sum() - 1.5 * math.log(2 * math.pi)
        tops = peaks.max(axis=1)
        return Conditionals(self.places, parents, counts, gains, whiteners, peaks, tops)

    def given(self, known: Bools) -> tuple[Doubles, Doubles]:
        """With some values known: the map from their offsets to all, and the covariance left."""
        return _condition(self.covariance, known)

    def search(
        self,
        regions: Doubles,
        affinities: Doubles,
        absences: Doubles,
        keep: int,
        margins: tuple[float, float],
        gate: float = GATE,
    ) -> tuple[Ints, Doubles]:
        """The best assignments of distinct regions to the parts, with -1 for an absent part.

        An assignment scores ``affinities[region, part]`` for each visible part,
        ``absences[part]`` for each other, and the log density of their shape. For each landmark,
        up to ``keep`` stay. The search may drop those that fall behind that landmark's best by
        ``margins[0]``, or behind the best of all by ``margins[1]``. A region is not tried for a
        part if, tied to the landmark alone, it would fall behind that part's absence by ``gate``.

        ``regions`` has rows of (x, y, size).
        """
        count, parts = affinities.shape
        found = np.empty((count, keep, parts), np.int64)
        scores = np.full((count, keep), -np.inf)
        if count:
            search_hypotheses(
                np.column_stack([regions, np.log(regions[:, 2])]),
                np.ascontiguousarray(affinities, np.float64),
                np.argsort(-np.ascontiguousarray(affinities.T), axis=1),
                absences,
                self._tables,
                (float(margins[0]), float(margins[1])),
                float(gate),
                Workspace.allocate(parts, count),
                found,
                scores,
            )
        return found[np.isfinite(scores)], scores[np.isfinite(scores)]


def _condition(covariance: Doubles, known: Bools) -> tuple[Doubles, Doubles]:
    gain = np.zeros_like(covariance)
    gain[:, known] = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known]).T
    return gain, covariance - gain @ covariance


def relative_places(regions: Doubles, hypotheses: Ints) -> Doubles:
    """Each hypothesis's values for `JointShape`, with NaN for absent parts."""
    landmarks, others = regions[hypotheses[:, :1]], regions[hypotheses[:, 1:]]
    shifts = (others - landmarks)[..., :2] / landmarks[..., 2:]
    places = np.dstack([shifts, np.log(others[..., 2:] / landmarks[..., 2:])])
    places[hypotheses[:, 1:] < 0] = np.nan
    return places.reshape(len(hypotheses), 3 * (hypotheses.shape[1] - 1))
