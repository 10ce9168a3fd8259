"""One linear filter in training: its SVM, its box regression, and its held-out copies."""

from collections.abc import Callable

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import MIRRORED_OFFSETS
from partwise.learn.regression import fit_ridge
from partwise.training.mining import ExampleCache, Negative

_BLANK_WEIGHT = 20.0  # in ordinary negatives


class LinearLearner(ExampleCache):
    """An `ExampleCache` that starts with a blank negative, and also learns box regression.

    Fill it with `add_positives` and `mining.mine_round`. `solve` gives the filter, and
    `solve_without` one that has not seen a fold.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        positives: int,
        negatives: int,
        cost: float,
        blank_weight: float = _BLANK_WEIGHT,
    ) -> None:
        super().__init__(shape, positives, negatives, cost)
        self.regression_windows: list[Floats] = []
        self.regression_offsets: list[Doubles] = []
        # A blank window is never an object, and is a negative even where pictures offer none.
        blank = Negative(np.zeros(shape, np.float32), 0, -1, np.zeros(4), "blank")
        self.add_negative(blank, blank_weight)

    def add_regression(self, windows: Floats | list[Floats], offsets: Doubles) -> None:
        """Keep windows near objects, each with the offsets that lead to its object's box."""
        self.regression_windows.extend(windows)
        self.regression_offsets.extend(offsets)

    def fit_regression(
        self,
        ridge: float,
        emphasis: Floats | None = None,
        mirror: Callable[[Floats], Floats] | None = None,
    ) -> tuple[Floats, Doubles]:
        """Four filters and four biases, which use up the examples. Without any, nothing moves.

        A feature with more ``emphasis`` is penalised less. With ``mirror``, the windows' mirror
        images are examples too.
        """
        if not self.regression_windows:
            return np.zeros((4, *self.shape), np.float32), np.zeros(4)
        windows = np.array(self.regression_windows)
        offsets = np.array(self.regression_offsets)
        self.regression_windows.clear()
        self.regression_offsets.clear()
        if mirror:
            windows = np.concatenate([windows, mirror(windows)])
            offsets = np.concatenate([offsets, offsets * MIRRORED_OFFSETS])
        rows = windows.reshape(len(windows), -1)
        scales = np.float32(1) if emphasis is None else emphasis
        rows *= scales
        weights, biases = fit_ridge(rows, offsets, ridge)
        return (weights * scales).reshape(4, *self.shape), biases
