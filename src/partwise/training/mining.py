"""Hard negative mining: finding a detector's mistakes in its training pictures."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats, aligned_empty
from partwise.core.boxes import share_inside
from partwise.core.dataset import Sample
from partwise.core.overlaps import overlapping
from partwise.core.workers import parallel_map
from partwise.learn.svm import fit_svm

NEGATIVE_IOU = 0.4  # below it with every object, a window is a negative: badly placed ones count
_IGNORED_SHARE = 0.5  # of a window, inside an ignored box
_ROUND_SHARES = (0.1, 0.15, 0.25, 0.5)  # of the pictures, in each round of the first pass
_LEAST_A_ROUND = 8  # pictures
_MEAN_ROWS = 100  # that stand for all positives, or all negatives
_SUPPORT = 1e6  # added to a support vector's priority: above any score


class Negative(NamedTuple):
    window: Floats
    score: float
    picture: int
    box: Doubles
    key: Hashable  # the same for the same window in a later round


def are_negative(boxes: Doubles, sample: Sample, label: str) -> Bools:
    """Which boxes are far from every object of a class, and outside its ignored regions."""
    of_class = sample.labels == label
    negative = np.ones(len(boxes), bool)
    negative[overlapping(boxes, sample.boxes[of_class], NEGATIVE_IOU).left] = False
    ignored = sample.boxes[of_class & sample.ignore]
    negative[overlapping(boxes, ignored, _IGNORED_SHARE, share_inside).left] = False
    return negative


def plan_rounds(pictures: int, rng: np.random.Generator) -> list[list[int]]:
    """One pass over the pictures in growing batches, with retraining after each.

    Early filters are wrong everywhere, so a few pictures are enough to correct them. A small
    data set is visited more than once.
    """
    order, rounds, start = rng.permutation(pictures), [], 0
    for share in _ROUND_SHARES:
        count = min(max(int(np.ceil(share * pictures)), _LEAST_A_ROUND), pictures)
        rounds.append(order.take(range(start, start + count), mode="wrap").tolist())
        start += count
    return rounds


class ExampleCache:
    """The positives of one filter and a bounded set of its negatives, with the SVM's state.

    A new negative replaces the easiest one, and support vectors stay. That makes the loop
    approach the SVM of all windows (Felzenszwalb et al., PAMI 32(9), 2010, section 4.3).
    """

    def __init__(self, shape: tuple[int, ...], positives: int, negatives: int, cost: float) -> None:
        size = positives + negatives
        self.shape = shape
        self.cost = cost
        self._rows = aligned_empty(size, int(np.prod(shape)))
        self._signs = np.where(np.arange(size) < positives, 1.0, -1.0)
        self._costs = np.zeros(size)  # a free row has cost 0
        self._alphas = np.zeros(size)
        self._pictures = np.full(size, -1)
        self._boxes = np.zeros((size, 4))
        # The lowest gives up its row.
        self._priorities = np.where(self._signs > 0, np.inf, -np.inf)
        self._keys: list[Hashable] = [None] * size
        self.known: set[Hashable] = set()
        self._positives = 0
        self._centre: Floats | None = None

    @property
    def positives(self) -> Floats:
        """The positive windows so far, as a view."""
        return self._rows[: self._positives].reshape(-1, *self.shape)

    @property
    def negative_count(self) -> int:
        return int(np.count_nonzero(self._costs * self._signs < 0))

    def clear_positives(self) -> None:
        self._costs[: self._positives] = self._alphas[: self._positives] = 0
        self._positives = 0

    def add_positives(self, windows: Floats, weight: float, picture: int) -> None:
        rows = slice(self._positives, self._positives + len(windows))
        self._rows[rows] = windows.reshape(-1, self._rows.shape[1])
        self._costs[rows] = weight * self.cost
        self._pictures[rows] = picture
        self._positives = rows.stop

    def add_negative(self, negative: Negative, weight: float = 1.0) -> None:
        """Take a free row or that of an easier negative, if there is one."""
        row = int(self._priorities.argmin())
        if self._priorities[row] < negative.score:
            self.known.discard(self._keys[row])
            self.known.add(negative.key)
            self._rows[row] = negative.window.ravel()
            self._keys[row] = negative.key
            self._priorities[row] = negative.score
            self._alphas[row] = 0
            self._costs[row] = weight * self.cost
            self._pictures[row] = negative.picture
            self._boxes[row] = negative.box

    def add_negatives(self, negatives: Iterable[Negative]) -> None:
        for negative in negatives:
            self.add_negative(negative)

    def anchor(self) -> None:
        """Keep the negatives so far for good. Without them, training forgets plain background."""
        self._priorities[self._costs > 0] = np.inf

    def excuse(self, picture: int, boxes: Doubles) -> None:
        """Drop the negatives that lie on these boxes."""
        rows = np.flatnonzero((self._pictures == picture) & (self._signs < 0))
        rows = rows[overlapping(self._boxes[rows], boxes, NEGATIVE_IOU).left]
        self._costs[rows] = 0
        self._priorities[rows] = -np.inf

    def solve(self) -> tuple[Floats, float]:
        """Train the filter, and rank the negatives by it."""
        if self._centre is None:
            self._centre = self._midpoint(self._costs)
        weights, bias = fit_svm(self._rows, self._signs, self._costs, self._alphas, self._centre)
        self.positive_score = self._mean_positive_score(weights, self._costs) + bias
        self._solution = weights, bias
        rows = np.flatnonzero(np.isfinite(self._priorities))
        if len(rows):
            scores = (self._rows[rows[0] : rows[-1] + 1] @ weights)[rows - rows[0]] + bias
            self._priorities[rows] = np.where(self._alphas[rows] > 0, _SUPPORT + scores, scores)
        return weights.reshape(self.shape), bias

    def has_positives_outside(self, pictures: Bools) -> bool:
        return not pictures[self._pictures[: self._positives]].all()

    def solve_without(self, pictures: Bools) -> tuple[Floats, float]:
        """A trial filter that has not seen some pictures, unless they hold all the positives.

        Less data shifts an SVM's scores. The trial filter is shifted back, so that it agrees with
        the last one from `solve` on the positives that both have seen.
        """
        whole_weights, whole_bias = self._solution
        if not self.has_positives_outside(pictures):
            return whole_weights.reshape(self.shape), whole_bias
        costs = np.where(np.append(pictures, False)[self._pictures], 0, self._costs)
        # The centre enters the weights, so it must not have seen the pictures either.
        centre = self._midpoint(costs)
        weights, _ = fit_svm(self._rows, self._signs, costs, self._alphas.copy(), centre)
        bias = whole_bias + self._mean_positive_score(whole_weights - weights, costs)
        return weights.reshape(self.shape), bias

    def _mean_row(self, costs: Doubles, sign: int) -> Floats:
        rows = np.flatnonzero(costs * self._signs * sign > 0)
        return self._rows[rows[:: len(rows) // _MEAN_ROWS + 1]].mean(axis=0)

    def _midpoint(self, costs: Doubles) -> Floats:
        return (self._mean_row(costs, 1) + self._mean_row(costs, -1)) / 2

    def _mean_positive_score(self, weights: Floats, costs: Doubles) -> float:
        return float(self._mean_row(costs, 1) @ weights)


def hardest(negatives: Iterable[Negative], quota: int) -> list[Negative]:
    return sorted(negatives, key=lambda negative: -negative.score)[:quota]


class MiningRound(NamedTuple):
    reports: list[Any]  # what else the search returned, for each picture
    false_positives: int  # the most fresh negatives with a score above 0 that any cache got


def mine_round(
    search: Callable[[int], tuple[Sequence[list[Negative]], Any]],
    pictures: Sequence[int],
    caches: Sequence[ExampleCache],
    quota: int,
    jobs: int | None,
    title: str,
    client: Any = None,
    digest: Callable[[Any], Any] | None = None,
) -> MiningRound:
    """Search some pictures, and give each cache the hardest of its fresh negatives.

    ``search(picture)`` returns a list of negatives for each cache, and a report of any kind, which
    ``digest`` may reduce as it arrives. A cluster's ``client`` pickles the search, so that should
    not hold the caches. Whenever a cache has over twice ``quota`` waiting, the hardest ``quota``
    stay.
    """
    # The caches stay as they are until all pictures are searched, so threads cannot matter.
    waiting: list[list[Negative]] = [[] for _ in caches]
    reports = []
    for by_cache, report in parallel_map(search, pictures, jobs, title, client):
        reports.append(digest(report) if digest else report)
        for cache, fresh, found in zip(caches, waiting, by_cache, strict=True):
            fresh += [negative for negative in found if negative.key not in cache.known]
            if len(fresh) > 2 * quota:
                fresh[:] = hardest(fresh, quota)
    for cache, fresh in zip(caches, waiting, strict=True):
        cache.add_negatives(fresh)
    counts = [sum(negative.score > 0 for negative in fresh) for fresh in waiting]
    return MiningRound(reports, max(counts))
