"""k-means, and average-link agglomerative clustering in linear memory."""

import warnings
from functools import partial

import numpy as np

from partwise.core.arrays import Floats, Ints
from partwise.core.workers import parallel_map
from partwise.learn.nearest import Neighbours

_BATCH = 1200


def kmeans(rows: Floats, count: int, seed: int, iterations: int = 12) -> Floats:
    """The distinct centres after a few of Lloyd's iterations. More hardly improve a vocabulary."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    model = KMeans(
        min(count, len(rows)),
        init="random",
        n_init=1,
        max_iter=iterations,
        random_state=seed % 2**32,
    )
    # Its threads would add their sums in a varying order.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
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
    variances, distances = np.zeros(len(means), np.float32), np.zeros(len(means), np.float32)
    parents, partners = np.arange(len(means)), np.arange(len(means))
    active = stale = np.arange(len(means))
    while len(active) > 1:
        search = partial(
            _nearest_others, Neighbours(means[active], variances[active]), means, active
        )
        batches = np.array_split(stale, len(stale) // _BATCH + 1)
        for batch, (found, apart) in zip(batches, parallel_map(search, batches, jobs), strict=True):
            partners[batch], distances[batch] = found, apart + variances[batch]
        open_ = active[distances[active] <= limit]
        if not len(open_):
            break
        left = open_[(partners[partners[open_]] == open_) & (open_ < partners[open_])]
        if not len(left):  # rounding broke a tie both ways
            left = open_[[distances[open_].argmin()]]
        right = partners[left]
        share = (counts[right] / (counts[left] + counts[right])).astype(np.float32)
        gap = means[right] - means[left]
        variances[left] += share * (
            variances[right] - variances[left] + (1 - share) * (gap**2).sum(axis=1)
        )
        means[left] += share[:, None] * gap
        counts[left] += counts[right]
        parents[right] = left
        active = np.union1d(np.setdiff1d(open_, right), left)
        unchanged = np.zeros(len(means), bool)
        unchanged[active], unchanged[left] = True, False
        stale = active[~(unchanged[active] & unchanged[partners[active]])]
    while (parents != parents[parents]).any():
        parents = parents[parents]
    return np.unique(parents, return_inverse=True)[1][labels.ravel()]


def _nearest_others(
    search: Neighbours, means: Floats, active: Ints, batch: Ints
) -> tuple[Ints, Floats]:
    indices, distances = search(means[batch], 2)
    rows, other = np.arange(len(batch)), (active[indices[:, 0]] == batch).astype(int)
    return active[indices[rows, other]], distances[rows, other]
