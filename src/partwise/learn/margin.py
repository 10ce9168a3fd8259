"""A linear SVM whose weights cannot be negative."""

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats


def fit_non_negative_svm(rows: Floats, positive: Bools, cost: float) -> Doubles:
    """Minimise ``|w - 1|^2 / 2 + sum_i c_i max(0, 1 - y_i (w . x_i + b))^2`` over ``w >= 0``.

    Each of the two classes has ``cost`` to share among its rows.

    References
    ----------
    Maji and Malik, "Object Detection Using a Max-Margin Hough Transform", CVPR 2009.
    """
    from scipy.optimize import minimize

    signs = np.where(positive, 1.0, -1.0)
    costs = cost / np.where(positive, positive.sum(), (~positive).sum())

    def loss(parameters: Doubles) -> tuple[float, Doubles]:
        weights, bias = parameters[:-1], parameters[-1]
        slack = np.maximum(1 - signs * (rows @ weights.astype(np.float32) + bias), 0)
        pull = -2 * costs * signs * slack
        gradient = np.append(weights - 1 + pull.astype(np.float32) @ rows, pull.sum())
        return float(np.sum((weights - 1) ** 2) / 2 + costs @ slack**2), gradient

    start = np.append(np.ones(rows.shape[1]), -rows.sum(axis=1).mean())
    limits = [(0, None)] * rows.shape[1] + [(None, None)]
    fit = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=limits, options={"maxiter": 80})
    return fit.x[:-1]
