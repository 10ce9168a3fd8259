"""Ridge regression for boxes, and logistic regression for scores."""

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats


def fit_ridge(rows: Floats, targets: Doubles, strength: float) -> tuple[Floats, Doubles]:
    """Minimise ``|(X - mean X) W + b - Y|^2 + strength * var(X) * |W|^2``, in the dual.

    ``var(X)`` is the rows' mean squared distance from their mean, so that ``strength`` suits
    any feature. Returns weights (targets, features) and biases for rows that are not centred.
    """
    from scipy.linalg import cho_factor, cho_solve

    mean, goal = rows.mean(axis=0), targets.mean(axis=0)
    centred = rows - mean
    gram = centred @ centred.T
    gram[np.diag_indices_from(gram)] += strength * np.trace(gram) / len(rows) + 1e-6
    duals = cho_solve(cho_factor(gram, overwrite_a=True), (targets - goal).astype(np.float32))
    weights = duals.T @ centred
    return weights, goal - weights @ mean


def sigmoid(logits: Doubles) -> Doubles:
    return np.exp(-np.logaddexp(0, -logits))


def logit(probabilities: Doubles) -> Doubles:
    """The inverse of `sigmoid`, finite even at 0 and 1."""
    return np.log(probabilities + 1e-12) - np.log(1 + 1e-12 - probabilities)


def fit_sigmoid(scores: Doubles, correct: Bools, even_odds: float = 0.0) -> tuple[float, float]:
    """Fit ``P(correct | score) = sigmoid(slope * score + shift)`` by Newton's method.

    A weak Gaussian prior at slope 6, with even odds at the score ``even_odds``, keeps the fit
    finite, and the slope positive, when there are few scores or they separate perfectly.

    References
    ----------
    Platt, "Probabilistic Outputs for Support Vector Machines", 1999.
    """
    prior, precision = np.array([6.0, 0.0]), np.diag([0.05, 0.1])
    design = np.column_stack([scores - even_odds, np.ones_like(scores)])
    fitted = np.zeros(2)
    for _ in range(100):
        chance = sigmoid(design @ fitted)
        gradient = design.T @ (chance - correct) + precision @ (fitted - prior)
        change = np.linalg.solve((design.T * chance * (1 - chance)) @ design + precision, gradient)
        fitted -= change / max(1.0, np.abs(change).max())
        if np.abs(change).max() < 1e-6:
            break
    slope = max(float(fitted[0]), 0.5)
    return slope, float(fitted[1]) - slope * even_odds
