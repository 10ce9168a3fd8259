"""k-means, and average-link agglomerative clustering in linear memory."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from partwise.core.arrays import Floats, Ints
from partwise.core.workers import parallel_map
from partwise.learn.nearest import Neighbours

_BATCH = 1200  # clusters whose neighbours one thread seeks at a time


@contextmanager
def few_iterations() -> Iterator[None]:
    """For scikit-learn's solvers, which we stop early on purpose, and whose result must repeat."""
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    # Their threads would add their sums in a varying order.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield


def kmeans(rows: Floats, count: int, seed: int, iterations: int = 12) -> Floats:
    """The distinct centres after a few of Lloyd's iterations. More hardly improve a vocabulary."""
    from sklearn.cluster import KMeans

    count = min(count, len(rows))
    model = KMeans(count, init="random", n_init=1, max_iter=iterations, random_state=seed % 2**32)
    with few_iterations():
        model.fit(rows)
    return model.cluster_centers_[np.unique(model.labels_)].astype(np.float32)


def agglomerate(rows: Floats, limit: float, jobs: int | None = None) -> Ints:
    """Label rows by merging clusters while their mean squared distance is at most ``limit``.

    For clusters with means ``m`` and variances ``v``, that distance is
    ``|m_a - m_b|^2 + v_a + v_b``, so no matrix of distances is needed. A merger never brings a
    cluster nearer to a third, so all reciprocal nearest neighbours merge in one round, and only
    those that had pointed at them look again.

    References
    ----------
    Leibe, Leonardis and Schiele, "Robust Object Detection with Interleaved Categorization and
    Segmentation", IJCV 77(1), 2008, section 3.
    """
    means, labels, counts = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
    means = (means - means.mean(axis=0)).astype(np.float32)
    variances = np.zeros(len(means), np.float32)
    parents = np.arange(len(means))
    partners = np.arange(len(means))  # each cluster's nearest other
    distances = np.zeros(len(means), np.float32)  # to its partner
    active = stale = np.arange(len(means))
    while len(active) > 1:
        neighbours = Neighbours(means[active], variances[active])
        search = partial(_nearest_others, neighbours, means, active)
        batches = np.array_split(stale, len(stale) // _BATCH + 1)
        for batch, (found, apart) in zip(batches, parallel_map(search, batches, jobs), strict=True):
            partners[batch] = found
            distances[batch] = apart + variances[batch]
        close = active[distances[active] <= limit]
        if not len(close):
            break
        reciprocal = partners[partners[close]] == close
        left = close[reciprocal & (close < partners[close])]
        if not len(left):  # rounding broke a tie both ways
            left = close[[distances[close].argmin()]]
        right = partners[left]
        _merge(left, right, means, variances, counts)
        parents[right] = left
        active = np.union1d(np.setdiff1d(close, right), left)
        unchanged = np.zeros(len(means), bool)
        unchanged[np.setdiff1d(active, left)] = True
        stale = active[~(unchanged[active] & unchanged[partners[active]])]
    while (parents != parents[parents]).any():
        parents = parents[parents]
    return np.unique(parents, return_inverse=True)[1][labels.ravel()]


def _merge(left: Ints, right: Ints, means: Floats, variances: Floats, counts: Ints) -> None:
    """Add each right cluster to its left one, in place."""
    share = (counts[right] / (counts[left] + counts[right])).astype(np.float32)
    gap = means[right] - means[left]
    between = (1 - share) * (gap**2).sum(axis=1)
    variances[left] += share * (variances[right] - variances[left] + between)
    means[left] += share[:, None] * gap
    counts[left] += counts[right]


def _nearest_others(
    search: Neighbours, means: Floats, active: Ints, batch: Ints
) -> tuple[Ints, Floats]:
    indices, distances = search(means[batch], 2)
    rows = np.arange(len(batch))
    rank = (active[indices[:, 0]] == batch).astype(int)  # the second, if the first is itself
    return active[indices[rows, rank]], distances[rows, rank]
