"""AdaBoost over binned features: each round selects the features of one small tree."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Bools, Doubles, Floats, Ints
from partwise.core.kernel import kernel
from partwise.core.lanes import peek, poke

BINS = 64  # of a feature's values
_DRAWS = 4000  # examples that a tree's splits are chosen on, drawn by weight
_SMOOTHING = 2e-3  # added to both weights of a leaf


@kernel
def _best_split(
    bins: NDArray[np.uint8],
    features: Ints,
    rows: NDArray[np.uint32],
    positives: int,
    weights: Floats,
    discrete: bool,
    histogram: Floats,
) -> tuple[float, int, int]:
    """The least loss, its feature, and the first bin that goes right. Positive rows come first."""
    best, chosen, cut = np.inf, peek(features, 0), 0
    for feature in features:
        first = feature * bins.shape[1]
        for slot in range(4 * BINS):
            poke(histogram, slot, 0)
        # Two copies of each histogram, so that equal bins in a row do not wait for each other.
        for side, start, stop in ((0, 0, positives), (2 * BINS, positives, len(rows))):
            for k in range(start, stop):
                slot = side + (k & 1) * BINS + peek(bins, first + peek(rows, k))
                poke(histogram, slot, peek(histogram, slot) + peek(weights, k))
        on = off = left_on = left_off = np.float32(0)
        for slot in range(2 * BINS):
            on, off = on + peek(histogram, slot), off + peek(histogram, 2 * BINS + slot)
        for edge in range(BINS - 1):
            left_on += peek(histogram, edge) + peek(histogram, BINS + edge)
            left_off += peek(histogram, 2 * BINS + edge) + peek(histogram, 3 * BINS + edge)
            if discrete:
                loss = min(left_on + off - left_off, left_off + on - left_on)
            else:
                loss = np.sqrt(left_on * left_off) + np.sqrt(abs((on - left_on) * (off - left_off)))
            if loss < best:
                best, chosen, cut = loss, feature, edge + 1
    return best, chosen, cut


class Tree(NamedTuple):
    """One node, or a root and its two children. ``leaves`` has the left and right of each."""

    features: list[int]
    cuts: list[int]
    leaves: Doubles


def best_stump(
    bins: NDArray[np.uint8],
    features: Ints,
    rows: Ints,
    positive: Bools,
    weights: Doubles,
    discrete: bool = False,
) -> tuple[float, int, int]:
    """Search ``features`` of ``bins`` (features, examples) on some rows, the positives first.

    The loss is the weighted error, or else ``sum_leaves sqrt(W+ W-)``.
    """
    count = int(positive[rows].sum())
    histogram = np.empty(4 * BINS, np.float32)
    row_weights = weights.astype(np.float32)
    return _best_split(
        bins, features, rows.astype(np.uint32), count, row_weights, discrete, histogram
    )


def boost_once(
    bins: NDArray[np.uint8],
    features: list[Ints],
    positive: Bools,
    scores: Doubles,
    depth: int,
    rate: float | None,
    rng: np.random.Generator,
    mapper: Callable[..., Iterable[Any]] = map,
) -> Tree:
    """Add one tree to ``scores``. The two classes weigh the same, and the positives come first.

    Each example weighs ``exp(-y F)``. With a ``rate``, a leaf gives ``rate / 2 * log(W+ / W-)``;
    without, a stump votes with ``log((1 - error) / error) / 2``. ``mapper`` runs the search over
    the groups of features.

    References
    ----------
    Freund and Schapire, "A Decision-Theoretic Generalization of On-Line Learning and an
    Application to Boosting", JCSS 55(1), 1997. Schapire and Singer, "Improved Boosting Algorithms
    Using Confidence-rated Predictions", Machine Learning 37(3), 1999.
    """
    count = int(positive.sum())
    halves = [np.exp(loss - loss.max()) for loss in (-scores[:count], scores[count:])]
    weights = np.concatenate([half / (2 * half.sum()) for half in halves])
    draws = np.diff(np.floor(_DRAWS * weights.cumsum() + rng.random()), prepend=0)
    drawn = np.flatnonzero(draws)

    def split(rows: Ints) -> tuple[int, int]:
        def search(group: Ints) -> tuple[float, int, int]:
            return best_stump(bins, group, rows, positive, draws[rows], rate is None)

        return min(mapper(search, features))[1:]

    nodes = [split(drawn)]
    leaves = right = bins[nodes[0][0], : len(scores)] >= nodes[0][1]
    if depth == 2:
        nodes += [split(drawn[right[drawn] == side]) for side in (False, True)]
        below = [bins[feature, : len(scores)] >= cut for feature, cut in nodes[1:]]
        leaves = np.where(right, 4 + below[1], 2 + below[0])
    on = np.bincount(leaves[:count], weights[:count], 2 * len(nodes))
    off = np.bincount(leaves[count:], weights[count:], 2 * len(nodes))
    if rate is None:
        error = np.clip(on[0] + off[1], 1e-6, 1 - 1e-6)
        values = np.log((1 - error) / error) / 2 * np.array([-1, 1])
    else:
        values = rate / 2 * np.log((on + _SMOOTHING) / (off + _SMOOTHING))
    scores += values[leaves.astype(np.intp)]
    return Tree([node for node, _ in nodes], [cut for _, cut in nodes], values.reshape(-1, 2))
