"""Kernels between histograms and between sets, and explicit maps that stand in for them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from partwise.core.arrays import Doubles, Floats, Ints, aligned_empty, aligned_zeros
from partwise.core.errors import require
from partwise.core.kernel import kernel, step
from partwise.core.lanes import WIDE, Lanes, load_wide, minimum, peek, splat_wide, store
from partwise.core.workers import parallel_map

_BLOCK = 4 * WIDE  # histograms that are compared with each row at once
_MAP_STEPS = {"chi2": 0.5, "intersection": 0.8}  # between the frequencies of an explicit map


@step
def _shared(value: float, others: Lanes, chi2: bool) -> Lanes:
    return 2 * value * others / (value + others) if chi2 else minimum(others, value)


@kernel
def _compare(
    starts: Ints, columns: Ints, values: Floats, block: Floats, chi2: bool, out: Floats
) -> None:
    """Sparse rows against 64 histograms, the columns of ``block``. Zeros share nothing."""
    for row in range(len(out)):
        a = b = c = d = splat_wide(0)
        for entry in range(peek(starts, row), peek(starts, row + 1)):
            at, value = peek(columns, entry) * _BLOCK, peek(values, entry)
            a += _shared(value, load_wide(block, at), chi2)
            b += _shared(value, load_wide(block, at + WIDE), chi2)
            c += _shared(value, load_wide(block, at + 2 * WIDE), chi2)
            d += _shared(value, load_wide(block, at + 3 * WIDE), chi2)
        for part, sums in enumerate((a, b, c, d)):
            store(out, row * _BLOCK + part * WIDE, sums)


def histogram_kernel(
    left: ArrayLike, right: ArrayLike, kind: str = "intersection", jobs: int | None = None
) -> Floats:
    """``K[i, j] = sum_w min(a, b)``, or ``sum_w 2 a b / (a + b)`` for "chi2", of non-negative rows.

    Parameters
    ----------
    left, right : arrays of shape (n, words) and (m, words)
        The histograms.
    kind : {"intersection", "chi2"}, default "intersection"
        The kernel.
    jobs : int, optional
        Threads. Default: the cores available to the process.

    Returns
    -------
    float32 ndarray of shape (n, m)

    References
    ----------
    Swain and Ballard, "Color Indexing", IJCV 7(1), 1991.

    Examples
    --------
    >>> histogram_kernel([[3, 1]], [[2, 2]])
    array([[3.]], dtype=float32)
    """
    rows, others = np.asarray(left, np.float32), np.asarray(right, np.float32)
    require(
        kind in _MAP_STEPS, f"There is no kernel {kind!r}; choose linear, intersection or chi2."
    )
    require(
        rows.ndim == others.ndim == 2 and rows.shape[1] == others.shape[1],
        "Histograms must be rows of one length.",
    )
    require(
        min(rows.min(initial=0), others.min(initial=0)) >= 0,
        f"The {kind} kernel needs values of 0 or more. Use the linear one.",
    )
    places = np.flatnonzero(rows)
    starts = np.searchsorted(places, np.arange(len(rows) + 1) * rows.shape[1])
    columns = places % max(rows.shape[1], 1)
    values = rows.take(places)

    def compare(first: int) -> Floats:
        histograms = others[first : first + _BLOCK]
        block = aligned_zeros(rows.shape[1], _BLOCK)
        block[:, : len(histograms)] = histograms.T
        out = aligned_empty(len(rows), _BLOCK)
        _compare(starts, columns, values, block, kind == "chi2", out)
        return out[:, : len(histograms)]

    blocks = parallel_map(compare, range(0, len(others), _BLOCK), jobs)
    return np.hstack([np.empty((len(rows), 0), np.float32), *blocks])


def explicit_map(rows: Floats, kind: str) -> Floats:
    """Five values for each of a histogram's, whose dot products approach `histogram_kernel`.

    References
    ----------
    Vedaldi and Zisserman, "Efficient Additive Kernels via Explicit Feature Maps", PAMI 34(3), 2012.
    """
    require(
        kind in _MAP_STEPS and rows.min(initial=0) >= 0,
        f"The {kind} kernel has no map for these values.",
    )
    turns = _MAP_STEPS[kind] * np.arange(3)
    spectrum = 1 / np.cosh(np.pi * turns) if kind == "chi2" else 2 / np.pi / (1 + 4 * turns**2)
    spectrum[1:] *= 2
    gains = np.sqrt(spectrum * _MAP_STEPS[kind]).tolist()
    roots, logs = np.sqrt(rows), np.log(np.maximum(rows, 1e-30))
    waves = [
        gains[k] * roots * wave(float(turns[k]) * logs) for k in (1, 2) for wave in (np.cos, np.sin)
    ]
    return np.hstack([gains[0] * roots, *waves])


def pyramid_match_kernel(
    left: Sequence[ArrayLike], right: Sequence[ArrayLike], finest: float
) -> Doubles:
    """How well sets of points (n, d) match one to one, from 0 to 1.

    Level i has bins of side ``finest * 2 ** i``, up to one bin for all. With ``I_i`` the
    intersection of two sets' histograms, ``K = sum_i (I_i - I_(i-1)) / 2 ** i``, divided by the
    root of the product of the sets' sizes. It suits descriptors of a few dimensions, as after PCA.

    Parameters
    ----------
    left, right : lists of arrays of shape (points, d)
        The sets.
    finest : float
        The side of a bin at level 0.

    Returns
    -------
    ndarray of shape (len(left), len(right))

    References
    ----------
    Grauman and Darrell, "The Pyramid Match Kernel", ICCV 2005.

    Examples
    --------
    >>> pw.pyramid_match_kernel([[[0], [4]]], [[[0], [5]]], finest=1)
    array([[0.75]])
    """
    sets = [np.asarray(points, np.float64) for points in (*left, *right)]
    require(
        finest > 0 and len({points.shape[1:] for points in sets}) == 1,
        "Sets need one shape (n, d), and finest must be positive.",
    )
    points = np.concatenate(sets)
    require(np.isfinite(points).all(), "Points must be finite.")
    counts = np.array(list(map(len, sets)))
    owners = np.repeat(np.arange(len(sets)), counts)
    bins = (points // finest).astype(np.int64)
    bins -= bins.min(axis=0, initial=np.iinfo(np.int64).max)
    total = np.zeros((len(left), len(right)))
    matched_before = 0
    for level in range(int(bins.max(initial=0)).bit_length() + 1 if len(points) else 0):
        codes = _unary_histograms(bins >> level, owners, len(sets))
        matched = (codes[: len(left)] @ codes[len(left) :].T).toarray()
        total += (matched - matched_before) / 2**level
        matched_before = matched
    return total / np.sqrt(np.outer(counts[: len(left)], counts[len(left) :]).clip(1))


def _unary_histograms(bins: Ints, owners: Ints, sets: int) -> Any:
    """With a column for the k-th point of a set in each bin, a product is an intersection."""
    from scipy import sparse

    cells = np.unique(bins, axis=0, return_inverse=True)[1].ravel()
    keys = np.sort(cells * sets + owners)
    ranks = np.arange(len(keys)) - np.searchsorted(keys, keys)
    columns = np.searchsorted(keys, keys // sets * sets) + ranks
    return sparse.csr_array((np.ones(len(keys)), (keys % sets, columns)), (sets, len(keys)))
