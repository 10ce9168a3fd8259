"""Assigning regions to the parts of a fully connected Gaussian shape, by branch and bound."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Bools, Doubles, Ints
from partwise.core.kernel import kernel, step

MAX_PARTS = 10
MAX_SHARED = 0.35  # of the smaller square, that two parts' regions may have in common


class _Conditionals(NamedTuple):
    """For each set of earlier visible parts, and each next part, its conditional Gaussian."""

    means: Doubles  # (3 * others,)
    gains: Doubles  # (sets, parts, 3, 3 * others): how its mean follows the earlier parts
    whiteners: Doubles  # (sets, parts, 3, 3)
    peaks: Doubles  # (sets, parts): the log of its highest density


@step
def _clashes(regions: Doubles, chosen: Ints, part: int, region: int) -> bool:
    for earlier in range(part):
        other = chosen[earlier]
        if other >= 0:
            small = min(regions[region, 2], regions[other, 2])
            reach = (regions[region, 2] + regions[other, 2]) / 2
            across = min(max(reach - abs(regions[region, 0] - regions[other, 0]), 0), small)
            along = min(max(reach - abs(regions[region, 1] - regions[other, 1]), 0), small)
            if across * along > MAX_SHARED * small * small:
                return True
    return False


@step
def _placing(tables: _Conditionals, seen: int, part: int, offsets: Doubles) -> float:
    """The log density of a part's offsets from the mean, given those of the visible ones."""
    first = 3 * (part - 1)
    x, y, scale = offsets[first], offsets[first + 1], offsets[first + 2]
    for k in range(first):
        x -= tables.gains[seen, part, 0, k] * offsets[k]
        y -= tables.gains[seen, part, 1, k] * offsets[k]
        scale -= tables.gains[seen, part, 2, k] * offsets[k]
    density = tables.peaks[seen, part]
    for axis in range(3):
        row = tables.whiteners[seen, part, axis]
        density -= 0.5 * (row[0] * x + row[1] * y + row[2] * scale) ** 2
    return density


@kernel
def _search(
    regions: Doubles,
    affinities: Doubles,
    ranks: Ints,
    absences: Doubles,
    tables: _Conditionals,
    bounds: Doubles,
    margins: tuple[float, float],
    state: Ints,
    totals: Doubles,
    offsets: Doubles,
    found: Ints,
    scores: Doubles,
) -> None:
    """Depth first from each landmark, likeliest first. ``bounds[p]`` bounds the parts from p on."""
    count, parts = affinities.shape
    chosen, tried, seen = state[0], state[1], state[2]
    overall = -np.inf
    for landmark in ranks[0]:
        best, worst, part = -np.inf, 0, 1
        chosen[0], tried[1], seen[1], totals[1] = landmark, 0, 0, affinities[landmark, 0]
        while part:
            needed = max(max(best - margins[0], overall - margins[1]), scores[landmark, worst])
            if part == parts:
                if totals[part] > needed:
                    scores[landmark, worst] = totals[part]
                    for k in range(parts):
                        found[landmark, worst, k] = chosen[k]
                    best, overall = max(best, totals[part]), max(overall, totals[part])
                    for k in range(scores.shape[1]):
                        worst = k if scores[landmark, k] < scores[landmark, worst] else worst
                part -= 1
                continue
            turn = tried[part]
            rest = totals[part] + bounds[part + 1]
            tried[part] += 1
            if turn > count:
                part -= 1
                continue
            region = ranks[part, turn] if turn < count else -1
            visible = seen[part]
            if region < 0:
                gain = absences[part]
            elif rest + affinities[region, part] + tables.peaks[visible, part] <= needed:
                tried[part] = count  # the regions are in order, so no later one can do better
                continue
            else:
                first = 3 * (part - 1)
                size = regions[landmark, 2]
                for axis in range(2):
                    offset = (regions[region, axis] - regions[landmark, axis]) / size
                    offsets[first + axis] = offset - tables.means[first + axis]
                offsets[first + 2] = (
                    regions[region, 3] - regions[landmark, 3] - tables.means[first + 2]
                )
                gain = affinities[region, part] + _placing(tables, visible, part, offsets)
                visible |= 1 << (part - 1)
            if rest + gain > needed and not (
                region >= 0 and _clashes(regions, chosen, part, region)
            ):
                chosen[part], totals[part + 1] = region, totals[part] + gain
                part += 1
                tried[part], seen[part] = 0, visible


@dataclass(frozen=True, eq=False)
class JointShape:
    """A Gaussian over every other part's place and log size, relative to the first part's.

    The first part is the landmark: it is never absent, and its size is the unit of length.
    """

    mean: Doubles  # x, y and log size of each other part
    covariance: Doubles

    @property
    def places(self) -> Doubles:
        """Every part's mean x, y and log size, the landmark's first."""
        return np.append(np.zeros(3), self.mean).reshape(-1, 3)

    @cached_property
    def _tables(self) -> _Conditionals:
        others = len(self.mean) // 3
        sets = 1 << others
        gains = np.zeros((sets, others + 1, 3, 3 * others))
        whiteners = np.zeros((sets, others + 1, 3, 3))
        peaks = np.full((sets, others + 1), -np.inf)
        for part in range(1, others + 1):
            rows = np.arange(3 * part - 3, 3 * part)
            for seen in range(1 << (part - 1)):
                known = np.repeat(seen >> np.arange(others) & 1, 3).astype(bool)
                gain, covariance = self.given(known)
                gains[seen, part] = gain[rows]
                root = np.linalg.cholesky(covariance[np.ix_(rows, rows)])
                whiteners[seen, part] = np.linalg.inv(root)
                peaks[seen, part] = -np.log(root.diagonal()).sum() - 1.5 * math.log(2 * math.pi)
        return _Conditionals(self.mean, gains, whiteners, peaks)

    def given(self, known: Bools) -> tuple[Doubles, Doubles]:
        """With some values known: the map from their offsets to all, and the covariance left."""
        gain = np.zeros_like(self.covariance)
        gain[:, known] = np.linalg.solve(
            self.covariance[np.ix_(known, known)], self.covariance[known]
        ).T
        return gain, self.covariance - gain @ self.covariance

    def search(
        self,
        regions: Doubles,
        affinities: Doubles,
        absences: Doubles,
        keep: int,
        margins: tuple[float, float],
    ) -> tuple[Ints, Doubles]:
        """The best assignments of distinct regions to the parts, with -1 for an absent part.

        An assignment scores ``affinities[region, part]`` for each visible part,
        ``absences[part]`` for each other, and the log density of their shape. For each landmark,
        up to ``keep`` stay. The search may drop those that fall behind that landmark's best by
        ``margins[0]``, or behind the best of all by ``margins[1]``.

        ``regions`` has rows of (x, y, size).
        """
        count, parts = affinities.shape
        tables = self._tables
        found = np.empty((count, keep, parts), np.int64)
        scores = np.full((count, keep), -np.inf)
        if count:
            best = np.maximum(affinities.max(axis=0) + tables.peaks.max(axis=0), absences)
            bounds = np.append(np.cumsum(best[::-1])[::-1], 0)
            _search(
                np.column_stack([regions, np.log(regions[:, 2])]),
                np.ascontiguousarray(affinities, np.float64),
                np.ascontiguousarray(np.argsort(-affinities, axis=0, kind="stable").T),
                absences,
                tables,
                bounds,
                (float(margins[0]), float(margins[1])),
                np.zeros((3, parts + 1), np.int64),
                np.zeros(parts + 1),
                np.zeros(len(self.mean)),
                found,
                scores,
            )
        return found[np.isfinite(scores)], scores[np.isfinite(scores)]


def relative_places(regions: Doubles, hypotheses: Ints) -> Doubles:
    """Each hypothesis's values for `JointShape`, with NaN for absent parts."""
    landmarks, others = regions[hypotheses[:, :1]], regions[hypotheses[:, 1:]]
    shifts = (others - landmarks)[..., :2] / landmarks[..., 2:]
    places = np.dstack([shifts, np.log(others[..., 2:] / landmarks[..., 2:])])
    places[hypotheses[:, 1:] < 0] = np.nan
    return places.reshape(len(hypotheses), 3 * (hypotheses.shape[1] - 1))
