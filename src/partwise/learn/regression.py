"""Ridge regression and logistic regression."""

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats

_PRIOR_SLOPE = 6.0  # logits for each unit of score, before any score is seen
_PRIOR_PRECISION = np.array([0.05, 0.1])  # of the slope and of the shift
_MIN_SLOPE = 0.5  # so that a higher score always means a higher probability
_RIDGE_A_ROW = 1e-4  # the default strength of the ridge, for each row
_CONVERGED = 1e-6  # Newton's method stops at a step shorter than this


def fit_ridge(rows: Floats, targets: Doubles, strength: float) -> tuple[Floats, Doubles]:
    """Minimise ``|(X - mean X) W + b - Y|^2 + strength * var(X) * |W|^2``, in the dual.

    ``var(X)`` is the rows' mean squared distance from their mean, so that ``strength`` suits
    any feature. Returns weights (targets, features) and biases for rows that are not centred.
    """
    from scipy.linalg import cho_factor, cho_solve

    mean = rows.mean(axis=0)
    mean_target = targets.mean(axis=0)
    centred = rows - mean
    gram = centred @ centred.T
    gram[np.diag_indices_from(gram)] += strength * np.trace(gram) / len(rows) + 1e-6
    residuals = (targets - mean_target).astype(np.float32)
    duals = cho_solve(cho_factor(gram, overwrite_a=True), residuals)
    weights = duals.T @ centred
    return weights, mean_target - weights @ mean


def sigmoid(logits: Doubles) -> Doubles:
    return np.exp(-np.logaddexp(0, -logits))


def logit(probabilities: Doubles) -> Doubles:
    """The inverse of `sigmoid`, finite even at 0 and 1."""
    return np.log(probabilities + 1e-12) - np.log(1 + 1e-12 - probabilities)


def fit_logistic(
    rows: Floats | Doubles,
    positive: Bools,
    prior: Doubles | float = 0.0,
    strength: Doubles | float | None = None,
    *,
    steps: int | None = None,
    longest_step: float = np.inf,
) -> Doubles:
    """Logistic regression by Newton's method, with a ridge about ``prior``. The bias comes last.

    ``prior`` and ``strength`` are one number for all weights, or one for each.
    """
    steps = steps or (8 if strength is None else 12)
    design: Doubles = np.column_stack([rows, np.ones(len(rows))])
    weights = np.zeros(design.shape[1])
    ridge = np.eye(len(weights)) * (_RIDGE_A_ROW * len(rows) if strength is None else strength)
    for _ in range(steps):
        chance = sigmoid(design @ weights)
        gradient = design.T @ (chance - positive) + ridge @ (weights - prior)
        curvature = (design.T * chance * (1 - chance)) @ design + ridge
        step = np.linalg.solve(curvature, gradient)
        length = np.abs(step).max()
        weights -= step / max(1.0, length / longest_step)
        if length < _CONVERGED:
            break
    return weights


def fit_sigmoid(scores: Doubles, correct: Bools, even_odds: float = 0.0) -> tuple[float, float]:
    """Fit ``P(correct | score) = sigmoid(slope * score + shift)``.

    A weak Gaussian prior, with even odds at the score ``even_odds``, keeps the fit finite, and
    the slope positive, when there are few scores or they separate perfectly.

    References
    ----------
    Platt, "Probabilistic Outputs for Support Vector Machines", 1999.
    """
    prior = np.array([_PRIOR_SLOPE, 0.0])
    slope, shift = fit_logistic(
        scores - even_odds, correct, prior, _PRIOR_PRECISION, steps=100, longest_step=1.0
    ).tolist()
    slope = max(slope, _MIN_SLOPE)
    return slope, shift - slope * even_odds
