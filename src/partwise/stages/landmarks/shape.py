"""What labelled points say of shape: which mirror one another, and which move together."""

from collections.abc import Sequence

import numpy as np

from partwise.core.arrays import Doubles, Ints
from partwise.training.augment import mirrored_name

_LEAST_VARIANCE = 0.3  # in square cells: rounding to a cell, and the labels' own noise
_MOST_CORRELATION = 0.98  # of two points, so that no spring is rigid
_ASYMMETRY = 0.06  # of the shape's size


def mirror_order(names: Sequence[str], means: Doubles) -> Ints | None:
    """The point that each becomes in a mirror: by name, or if the mean shape is symmetric."""
    from scipy.optimize import linear_sum_assignment

    twins = [mirrored_name(name) or name for name in names]
    if twins != list(names):
        return np.array(list(map(names.index, twins))) if set(twins) == set(names) else None
    centred = means - means.mean(axis=0)
    gaps = np.linalg.norm(centred[:, None] - centred * [-1, 1], axis=2)
    rows, order = linear_sum_assignment(gaps**2)
    close = gaps[rows, order].max() <= 2 * _ASYMMETRY * np.ptp(means, axis=0).max()
    return order if close and (order[order] == rows).all() else None


def learn_springs(offsets: Doubles, tree: bool) -> tuple[Ints, Doubles, Doubles]:
    """Parents, tethers and springs, from each example's points less their means; NaN if unknown.

    Each axis is a Gaussian tree, ``u_k = r u_parent + noise``, whose edges have the most mutual
    information. Its energy is a spring and two tethers::

        (u_k - r u_p)^2 = r (u_k - u_p)^2 + (1 - r) u_k^2 - r (1 - r) u_p^2

    References
    ----------
    Chow and Liu, "Approximating Discrete Probability Distributions with Dependence Trees", IEEE
    Transactions on Information Theory 14(3), 1968.
    """
    known = np.isfinite(offsets[..., 0]).astype(float)
    values = np.nan_to_num(offsets)
    products = np.einsum("nia,nja->ija", values, values)
    covariances = products / np.maximum(known.T @ known, 1)[..., None]
    variances = np.einsum("iia->ia", covariances) + _LEAST_VARIANCE
    correlations = covariances / np.sqrt(variances[:, None] * variances)
    correlations = correlations.clip(0, _MOST_CORRELATION)
    information = -np.log(1 - correlations**2).sum(axis=2)
    count = len(variances)
    parents = _spanning_tree(-information) if tree else np.full(count, -1)
    linked = correlations[np.arange(count), parents] * (parents >= 0)[:, None]
    ratios = linked * np.sqrt(variances / variances[parents])
    stiffness = 0.5 / (variances * (1 - linked**2))
    tethers = stiffness * (1 - ratios)
    np.subtract.at(tethers, parents, stiffness * ratios * (1 - ratios))
    return parents, tethers, stiffness * ratios


def _spanning_tree(lengths: Doubles) -> Ints:
    """The parents in a minimum spanning tree, hung from its middle so that it is shallow."""
    from scipy.sparse import csgraph

    positive = lengths - lengths.min() + 1  # SciPy reads 0 as no edge
    np.fill_diagonal(positive, 0)
    edges = csgraph.minimum_spanning_tree(positive)
    middle = csgraph.shortest_path(edges, directed=False, unweighted=True).max(axis=1).argmin()
    return csgraph.breadth_first_order(edges, middle, directed=False)[1].clip(-1).astype(np.int64)
