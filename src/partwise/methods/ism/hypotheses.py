"""From matched features to hypotheses: votes in (x, y, scale), and mean shift to their modes."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints, objects
from partwise.core.boxes import Size, around
from partwise.detect.candidates import Candidates
from partwise.encode.codebook import Codebook
from partwise.features.local import Features
from partwise.methods.ism.occurrences import PLANE_STEP, Occurrences, OccurrenceTables, in_planes
from partwise.search.suppression import suppress
from partwise.search.voting import (
    VoteFinder,
    Voters,
    cast,
    empty_accumulator,
    mean_shift,
    strongest,
)
from partwise.training.augment import area_preserving_stretch

BIN_BLUR = 0.8  # the sigma, in bins, with which the accumulator is smoothed
_BIN = 1 / 12  # of the object's side
_RADIUS = 0.16  # of mean shift's kernel, in the object's side
_DEPTH = 1.3  # of that kernel, in planes
_DRIFT = 1.3  # votes are gathered this many radii wide, since the kernel moves
_LEAST_HYPOTHESES = 40
_HYPOTHESES_AN_OBJECT = 1.4  # for each object that the picture has room for
_PEAK_IOU = 0.6  # from which the weaker of two peaks is dropped


class Activations(NamedTuple):
    """One row for each word that a feature activates, sorted by y. Weights are ``p(I | e)``."""

    words: Ints
    points: Doubles
    sizes: Doubles
    weights: Floats

    def voter_table(self, rows: Ints, votes: Floats) -> Doubles:
        """Some rows' votes, summed for each row, as (x, y, size, share of the vote)."""
        voters, places = np.unique(rows[votes > 0], return_inverse=True)
        totals = np.bincount(places, votes[votes > 0])
        return np.column_stack([self.points[voters], self.sizes[voters], totals / totals.sum()])


def match_words(features: Features, codebook: Codebook) -> Activations:
    """Match features softly. Those that describe a flat area match nothing."""
    words, weights = codebook.activate(features.descriptors)
    some_channels = features.descriptors[:, :: max(features.descriptors.shape[1] // 32, 1)]
    weights[~some_channels.any(axis=1)] = 0
    order = np.argsort(features.points[:, 1], kind="stable")
    rows, ranks = np.nonzero(weights[order])
    rows = order[rows]
    return Activations(
        words[rows, ranks], features.points[rows], features.sizes[rows], weights[rows, ranks]
    )


@dataclass(eq=False)
class VotingSpace:
    """The votes of one picture for one class.

    In the picture's pixels, plane 0 holds objects of ``side`` and features of ``unit``.
    """

    label: int
    activations: Activations
    occurrences: Occurrences
    tables: OccurrenceTables
    side: float
    unit: float

    def __post_init__(self) -> None:
        words, points, sizes, weights = self.activations
        self._planes = in_planes(sizes / self.unit)
        voters = Voters.build(words, points, sizes, self._planes, weights)
        self._finder = VoteFinder(self.tables.exact, voters)
        self._stretch = math.exp(np.abs(self.occurrences.aspects[::64]).max() / 2)

    def side_at(self, plane: Any) -> Any:
        return self.side * PLANE_STEP**plane

    def bin_size(self, plane: Any) -> Any:
        return _BIN * self.side_at(plane)

    def planes(self, size: Size, least: float, most: float = math.inf) -> tuple[int, int]:
        """The first and last plane for objects with sides in a range, as far as there is room."""
        most = min(most, 1.2 * math.sqrt(size[0] * size[1]))
        first = max(round(in_planes(least / self.side)), 0)
        return first, max(round(in_planes(most / self.side)), first)

    def accumulate(self, size: Size, first: int, last: int) -> Floats:
        """The votes in some planes. A plane's bins are a fixed share of its objects."""
        words, points, sizes, weights = self.activations
        planes = np.round(self._planes)
        zooms = PLANE_STEP**-planes / self.bin_size(0)
        voters = Voters.build(
            words, points * zooms[:, None], sizes * zooms, planes - first, weights
        )
        columns, rows = (math.ceil(length / self.bin_size(first)) + 1 for length in size)
        bins = empty_accumulator(last - first + 1, rows, columns)
        cast(self.tables.binned, voters, bins)
        return bins

    def peaks(self, size: Size, first: int, last: int) -> Doubles:
        """Where mean shift may start, as rows of (x, y, plane), the strongest first."""
        peaks, heights = strongest(self.accumulate(size, first, last), 1e-9, sigma=BIN_BLUR)
        peaks[:, 2] += first
        peaks[:, :2] *= self.bin_size(peaks[:, 2:])
        squares = around(peaks[:, :2], self.side_at(peaks[:, 2:]))
        return peaks[suppress(squares, heights, iou=_PEAK_IOU)]

    def plenty(self, size: Size, first: int) -> int:
        """The modes to start with: more than the picture has room for objects."""
        room = size[0] * size[1] / self.side_at(first) ** 2
        return max(_LEAST_HYPOTHESES, round(_HYPOTHESES_AN_OBJECT * room))

    def hypotheses(self, size: Size, first: int, last: int) -> Candidates:
        return self.climb(self.peaks(size, first, last)[: self.plenty(size, first)])

    def climb(self, starts: Doubles) -> Candidates:
        """Run mean shift from rows of (x, y, plane).

        A mode's score is the sum of its votes. Its evidence is their rows of `Activations`, and
        their terms of that sum.
        """
        modes = np.empty_like(starts)
        totals, aspects = np.empty((2, len(starts)))
        evidence = []
        for row, (x, y, plane) in enumerate(starts.tolist()):
            side = self.side_at(plane)
            radius = _RADIUS * side
            reach = side * self._stretch
            support = self._finder.near(x, y, plane, _DRIFT * radius, _DRIFT * _DEPTH, reach)
            modes[row], votes = mean_shift(support.votes, starts[row], radius, _DEPTH, PLANE_STEP)
            totals[row] = votes.sum()
            aspects[row] = (votes * self.occurrences.entry_aspects[support.entries]).sum()
            evidence.append((support.voters, votes))
        aspects /= np.where(totals, totals, 1)
        boxes = around(modes[:, :2], self.side_at(modes[:, 2:]) * area_preserving_stretch(aspects))
        found = Candidates.of_class(self.label, boxes, totals, evidence=objects(evidence))
        return found.best_first()
