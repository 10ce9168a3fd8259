"""Classifiers of vectors, as scikit-learn estimators whose learned state is plain arrays."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from partwise.core.arrays import Bools, Doubles, Floats, Ints
from partwise.core.errors import require
from partwise.core.lanes import LANES
from partwise.core.workers import parallel_map, single_threaded_algebra
from partwise.learn.similarity import explicit_map, histogram_kernel
from partwise.learn.svm import fit_svm

KERNEL_LIMIT = 4000  # rows, past which no matrix of all pairs is made
_COSTS = (3.0, 16.0, 80.0)
_FOLDS = 3


class Learner(ClassifierMixin, BaseEstimator):
    """``P(class | x) = softmax(mapped(x) @ weights_ + biases_)``"""

    classes_: NDArray[Any]
    weights_: Floats
    biases_: Floats

    def _mapped(self, rows: Floats) -> Floats:
        return rows

    def _numbered(self, X: ArrayLike, y: ArrayLike) -> tuple[Floats, Ints]:
        rows = np.asarray(X, np.float32)
        (self.classes_, numbers) = np.unique(y, return_inverse=True)
        require(
            len(rows) == len(numbers), f"There are {len(rows)} pictures but {len(numbers)} labels."
        )
        require(
            len(self.classes_) > 1,
            "Classifying needs pictures of at least two classes, a folder for each.",
        )
        return rows, numbers

    def decision_function(self, X: ArrayLike) -> Floats:
        return self._mapped(np.asarray(X, np.float32)) @ self.weights_ + self.biases_

    def predict_proba(self, X: ArrayLike) -> Doubles:
        return softmax(self.decision_function(X).astype(np.float64), axis=1)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        return self.classes_[self.decision_function(X).argmax(axis=1)]


class NaiveBayes(Learner):
    """``P(c | x) ~ prod_w P(w | c) ** x_w``, for word counts or ("bernoulli") their presence.

    All classes are taken to be equally likely.

    References
    ----------
    Csurka, Dance, Fan, Willamowski and Bray, "Visual Categorization with Bags of Keypoints", 2004.
    """

    def __init__(self, *, kind: str = "multinomial") -> None:
        self.kind = kind

    def _mapped(self, rows: Floats) -> Floats:
        return (rows > 0).astype(np.float32) if self.kind == "bernoulli" else rows

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        from sklearn.naive_bayes import BernoulliNB, MultinomialNB

        require(
            self.kind in ("multinomial", "bernoulli"),
            f"kind is {self.kind!r}, not multinomial or bernoulli.",
        )
        model = BernoulliNB() if self.kind == "bernoulli" else MultinomialNB()
        present = model.fit(*self._numbered(X, y)).feature_log_prob_.T
        absent = np.log1p(-np.exp(present)) if self.kind == "bernoulli" else 0 * present
        self.weights_ = (present - absent).astype(np.float32)
        self.biases_ = absent.sum(axis=0).astype(np.float32)
        return self


class SVM(Learner):
    """One SVM for each class against the rest, with every class weighing the same.

    ``kernel`` is "linear", "intersection", "chi2" or "precomputed". Past 4,000 rows, the histogram
    kernels give way to explicit maps. ``C`` is for kernels scaled to a mean of 1 on the diagonal;
    by default it is chosen by cross-validation, which also sets the softmax's temperature.
    """

    def __init__(
        self, *, kernel: str = "linear", C: float | None = None, jobs: int | None = None
    ) -> None:
        self.kernel, self.C, self.jobs = kernel, C, jobs

    def _mapped(self, rows: Floats) -> Floats:
        if self.kernel in ("linear", "precomputed"):
            return rows
        if len(self.support_):
            return histogram_kernel(rows, self.support_, self.kernel, self.jobs)
        return explicit_map(rows, self.kernel)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        rows, numbers = self._numbered(X, y)
        require(self.C is None or self.C > 0, f"C is {self.C}, but it must be positive.")
        by_pairs = len(rows) <= KERNEL_LIMIT or self.kernel == "precomputed"
        self.support_ = (
            rows if by_pairs and self.kernel not in ("linear", "precomputed") else rows[:0].copy()
        )
        with single_threaded_algebra():
            if by_pairs:
                gram = self._linear_gram(rows) if self.kernel == "linear" else self._mapped(rows)
                # The rows of its Cholesky factor have the kernel as their dot products.
                ridge = (1e-4 * np.trace(gram) / len(gram) + 1e-12) * np.eye(len(gram))
                points = np.linalg.cholesky(gram + ridge).astype(np.float32)
            else:
                points = self._mapped(rows)
            problem = _OneAgainstRest(points, numbers, self.jobs)
            self.C_, sharpness = (self.C, 4.0) if self.C else problem.cross_validate()
            duals, biases = problem.solve(self.C_, np.ones(len(rows), bool))
            weights = (
                duals
                if by_pairs and self.kernel != "linear"
                else (rows if by_pairs else points).T @ duals
            )
        self.weights_ = np.float32(sharpness) * weights
        self.biases_ = (sharpness * biases).astype(np.float32)
        return self

    def _linear_gram(self, rows: Floats) -> Floats:
        parts = np.array_split(rows, 8, axis=1)
        return sum(
            parallel_map(lambda part: part @ part.T, parts, self.jobs),
            start=np.zeros((len(rows),) * 2, np.float32),
        )


class _OneAgainstRest:
    def __init__(self, points: Floats, numbers: Ints, jobs: int | None) -> None:
        spare = -points.shape[1] % LANES
        self.points = (
            np.pad(points, ((0, 0), (0, spare))) if spare else np.ascontiguousarray(points)
        )
        self.numbers, self.jobs, self.counts = numbers, jobs, np.bincount(numbers)
        self.centre = self.points.mean(axis=0)
        self.scale = float(np.einsum("ij,ij->", points, points)) / len(points) + 1e-12
        self.alphas = np.zeros((len(self.counts), len(points)))  # each solve starts from the last

    def solve(self, cost: float, chosen: Bools) -> tuple[Floats, Doubles]:
        """``f(x) = sum_i duals[i] k(x_i, x) + bias``, with a column of duals for each class."""
        costs = chosen * cost / self.scale * self.counts.mean() / self.counts[self.numbers]

        def solve_one(number: int) -> tuple[Doubles, float]:
            signs, alphas = np.where(self.numbers == number, 1.0, -1.0), self.alphas[number]
            _, bias = fit_svm(
                self.points, signs, costs, alphas, self.centre, bias_scale=0.1 * self.scale
            )
            return alphas * signs - np.mean(alphas * signs), bias

        duals, biases = zip(
            *parallel_map(solve_one, range(len(self.counts)), self.jobs, "Training"), strict=True
        )
        return np.array(duals, np.float32).T, np.array(biases)

    def cross_validate(self) -> tuple[float, float]:
        """The cost with the best mean accuracy of the classes, and the factor for its softmax."""
        ranks = np.empty(len(self.numbers), np.int64)
        ranks[np.argsort(self.numbers, kind="stable")] = np.arange(len(ranks))
        # A class's only picture is never held out.
        folds = np.where(self.counts[self.numbers] > 1, ranks % _FOLDS, -1)
        scores, held = np.zeros((len(_COSTS), len(folds), len(self.counts))), folds >= 0
        for fold in range(_FOLDS):
            for own, cost in zip(scores, _COSTS, strict=True):
                duals, biases = self.solve(cost, folds != fold)
                own[folds == fold] = self.points[folds == fold] @ (self.points.T @ duals) + biases
        truth, scores = self.numbers[held], scores[:, held]
        best = int(
            np.argmax(
                (scores.argmax(axis=2) == truth) @ (1 / self.counts[truth])
                + 1e-9 * np.arange(len(_COSTS))
            )
        )
        factors = np.geomspace(1, 16, 25)
        fits = [
            log_softmax(own * scores[best], axis=1)[np.arange(len(truth)), truth].sum()
            - np.log(own / 4) ** 2
            for own in factors
        ]
        return _COSTS[best], float(factors[np.argmax(fits)])
