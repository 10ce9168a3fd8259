"""A linear SVM over dense float32 rows, which restarts warm when rows come and go."""

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints, aligned_zeros
from partwise.core.errors import require
from partwise.core.kernel import kernel, step
from partwise.core.lanes import LANES, load, peek, poke, splat, store, total

_MAX_PASSES = 200


@step
def _centred_dot(rows: Floats, at: int, centre: Floats, weights: Floats) -> float:
    even = odd = splat(0)
    for j in range(0, len(centre), LANES):
        even, odd = odd, even + (load(rows, at + j) - load(centre, j)) * load(weights, j)
    return total(even + odd)


@step
def _add_row(rows: Floats, at: int, centre: Floats, amount: float, weights: Floats) -> None:
    for j in range(0, len(centre), LANES):
        store(weights, j, load(weights, j) + amount * (load(rows, at + j) - load(centre, j)))


@kernel
def _descend(
    rows: Floats,
    signs: Doubles,
    costs: Doubles,
    centre: Floats,
    bias_scale: float,
    tolerance: float,
    order: Ints,
    norms: Doubles,
    alphas: Doubles,
    weights: Floats,
) -> float:
    """Optimise one dual variable at a time, resting those that sit firmly at a bound."""
    width, bias = len(centre), 0.0
    for k in range(len(order)):
        i = peek(order, k)
        if peek(alphas, i):
            _add_row(rows, i * width, centre, peek(alphas, i) * peek(signs, i), weights)
            bias += bias_scale * peek(alphas, i) * peek(signs, i)
    active, firm, state = len(order), np.inf, 1
    for _ in range(_MAX_PASSES):
        everyone, worst, k = active == len(order), 0.0, 0
        while k < active:
            state = state * 48271 % 2147483647  # Park and Miller's generator shuffles as we go
            pick = k + state % (active - k)
            i = peek(order, pick)
            poke(order, pick, peek(order, k))
            poke(order, k, i)
            alpha, sign, cost = peek(alphas, i), peek(signs, i), peek(costs, i)
            slope = sign * (_centred_dot(rows, i * width, centre, weights) + bias) - 1
            if (alpha <= 0 and slope >= 0) or (alpha >= cost and slope <= 0):
                if abs(slope) > firm:
                    active -= 1
                    poke(order, k, peek(order, active))
                    poke(order, active, i)
                    continue
            else:
                if not peek(norms, i):
                    squares = splat(0)
                    for j in range(0, width, LANES):
                        value = load(rows, i * width + j) - load(centre, j)
                        squares += value * value
                    poke(norms, i, total(squares) + bias_scale)
                worst = max(worst, abs(slope))
                moved = min(max(alpha - slope / peek(norms, i), 0.0), cost)
                poke(alphas, i, moved)
                _add_row(rows, i * width, centre, (moved - alpha) * sign, weights)
                bias += bias_scale * (moved - alpha) * sign
            k += 1
        firm = 0.5 * worst
        if worst < tolerance:
            if everyone:
                break
            active = len(order)
    return bias


def fit_svm(
    rows: Floats,
    signs: Doubles,
    costs: Doubles,
    alphas: Doubles,
    centre: Floats,
    *,
    bias_scale: float = 1.0,
    tolerance: float = 0.1,
) -> tuple[Floats, float]:
    """Minimise ``|w|^2 / 2 + b^2 / (2 bias_scale) + sum_i costs_i max(0, 1 - signs_i f(rows_i))``.

    Here ``f(x) = w . (x - centre) + b``. Histograms share a large mean, and taking it away makes
    the descent converge in a few passes. Rows of cost 0 are not read. ``alphas`` holds the dual
    variables: the descent starts from them and leaves its result in them.

    Returns
    -------
    weights, bias : such that ``f(x) = weights . x + bias``

    References
    ----------
    Hsieh, Chang, Lin, Keerthi and Sundararajan, "A Dual Coordinate Descent Method for
    Large-scale Linear SVM", ICML 2008.
    """
    count, width = rows.shape
    require(
        width % LANES == 0 and centre.shape == (width,),
        f"Rows and centre must have one length, a multiple of {LANES}.",
    )
    require(
        signs.shape == costs.shape == alphas.shape == (count,),
        "Each row needs one sign, cost and alpha.",
    )
    np.minimum(alphas, costs, out=alphas)
    weights, order = aligned_zeros(width), np.flatnonzero(costs > 0)
    bias = _descend(
        rows,
        signs,
        costs,
        centre,
        float(bias_scale),
        float(tolerance),
        order,
        np.zeros(count),
        alphas,
        weights,
    )
    return weights, bias - float(np.sum(weights * centre, dtype=np.float64))
