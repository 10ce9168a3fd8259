"""Naive Bayes and the SVM, for vectors of several classes."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from partwise.core.arrays import Floats
from partwise.core.errors import PartwiseError, require
from partwise.core.workers import parallel_map, single_threaded_algebra
from partwise.learn.learner import Learner
from partwise.learn.one_against_rest import USUAL_SHARPNESS, OneAgainstRest
from partwise.learn.similarity import explicit_map, histogram_kernel

KERNEL_LIMIT = 4000  # rows, past which no matrix of all pairs is made
_HISTOGRAM_KERNELS = ("intersection", "chi2")
_GRAM_PARTS = 8  # sets of columns that threads multiply; fixed, so that jobs changes no sum
_JITTER = 1e-4  # of the mean of a Gram matrix's diagonal, added to make it positive definite


@dataclass(kw_only=True, eq=False, repr=False)
class NaiveBayes(Learner):
    """``P(c | x) ~ prod_w P(w | c) ** x_w``, with all classes taken to be equally likely.

    Parameters
    ----------
    kind : {"multinomial", "bernoulli"}, default "multinomial"
        Model the counts of words, which cannot be negative, or only their presence.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    weights_, biases_ : ndarrays of shape (words, classes) and (classes,)
        The log likelihood is linear in the counts, or in the presences.

    References
    ----------
    Csurka, Dance, Fan, Willamowski and Bray, "Visual Categorization with Bags of Keypoints", 2004.

    Examples
    --------
    >>> pw.NaiveBayes().fit([[5, 1], [0, 4]], ["grass", "sky"]).predict([[1, 6]]).tolist()
    ['sky']
    """

    kind: Literal["multinomial", "bernoulli"] = "multinomial"

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Count the words of each class.

        Parameters
        ----------
        X : array of shape (n, words)
            Counts of words.
        y : array of shape (n,)
            Labels.

        Returns
        -------
        self

        Examples
        --------
        >>> pw.NaiveBayes().fit([[5, 1], [0, 4]], ["grass", "sky"]).classes_.tolist()
        ['grass', 'sky']
        """
        from sklearn.naive_bayes import BernoulliNB, MultinomialNB

        model = BernoulliNB() if self.kind == "bernoulli" else MultinomialNB()
        present = model.fit(*self._training_set(X, y)).feature_log_prob_.T
        absent = np.log1p(-np.exp(present)) if self.kind == "bernoulli" else 0 * present
        self.weights_ = (present - absent).astype(np.float32)
        self.biases_ = absent.sum(axis=0).astype(np.float32)
        return self

    def _mapped(self, rows: Floats) -> Floats:
        return (rows > 0).astype(np.float32) if self.kind == "bernoulli" else rows

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.kind == "multinomial"
        tags.classifier_tags.poor_score = True  # on measurements, since it is made for counts
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class SVM(Learner):
    """One SVM for each class against the rest, with every class weighing the same.

    ``f_c(x) = sum_i a_ic k(x_i, x) + b_c``, and a softmax of these gives the probabilities.

    Parameters
    ----------
    kernel : {"linear", "intersection", "chi2", "precomputed"}, default "linear"
        The two histogram kernels need values of 0 or more. Past 4,000 rows they give way to
        explicit maps. With "precomputed", a row holds the kernel with each training row.
    C : float, optional
        The cost of errors, for a kernel scaled to a mean of 1 on its diagonal. By default
        cross-validation chooses it, and the temperature of the softmax too.
    jobs : int, optional
        Threads. Default: the cores available to the process.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    C_ : float
        The cost that `fit` used.
    support_ : ndarray of shape (n, features)
        The training rows that a histogram kernel compares with. Otherwise there are none.
    weights_, biases_ : ndarrays with a column, and a value, for each class

    References
    ----------
    Cortes and Vapnik, "Support-Vector Networks", Machine Learning 20(3), 1995.

    Examples
    --------
    >>> model = pw.SVM(kernel="chi2").fit([[5, 1], [4, 0], [0, 4], [1, 5]], [0, 0, 1, 1])
    >>> model.predict([[6, 1], [0, 3]])
    array([0, 1])
    """

    kernel: Literal["linear", "intersection", "chi2", "precomputed"] = "linear"
    C: Annotated[float, Meta(gt=0)] | None = None
    jobs: int | None = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train the SVMs.

        Parameters
        ----------
        X : array of shape (n, features), or (n, n) for a precomputed kernel
            The vectors.
        y : array of shape (n,)
            Labels.

        Returns
        -------
        self

        Examples
        --------
        >>> pw.SVM(C=2.0).fit([[1, 0], [0, 1]], ["a", "b"]).C_
        2.0
        """
        rows, numbers = self._training_set(X, y)
        by_pairs = len(rows) <= KERNEL_LIMIT or self.kernel == "precomputed"
        needs_rows = by_pairs and self.kernel in _HISTOGRAM_KERNELS
        self.support_ = rows.copy() if needs_rows else rows[:0].copy()
        with single_threaded_algebra():
            points = self._gram_factor(rows) if by_pairs else self._mapped(rows)
            problem = OneAgainstRest(points, numbers, self.jobs)
            self.C_, sharpness = (self.C, USUAL_SHARPNESS) if self.C else problem.cross_validate()
            weights, biases = problem.solve(self.C_, np.ones(len(rows), bool))
            # Where the mapped rows are no kernel values, the duals become primal weights.
            if not by_pairs:
                weights = points.T @ weights
            elif self.kernel == "linear":
                weights = rows.T @ weights
        self.weights_ = np.float32(sharpness) * weights
        self.biases_ = (sharpness * biases).astype(np.float32)
        return self

    def _mapped(self, rows: Floats) -> Floats:
        if self.kernel not in _HISTOGRAM_KERNELS:
            return rows
        if len(self.support_):
            return histogram_kernel(rows, self.support_, self.kernel, self.jobs)
        return explicit_map(rows, self.kernel)

    def _gram_factor(self, rows: Floats) -> Floats:
        """The Gram matrix's Cholesky factor, whose rows have the kernel as their dot products."""
        if self.kernel == "linear":
            parts = np.array_split(rows, _GRAM_PARTS, axis=1)
            gram = np.asarray(sum(parallel_map(lambda part: part @ part.T, parts, self.jobs)))
        else:
            gram = self._mapped(rows)
        require(gram.shape == gram.T.shape, f"A kernel must be square, not {gram.shape}.")
        jitter = _JITTER * np.trace(gram) / len(gram) + 1e-12
        try:
            return np.linalg.cholesky(gram + jitter * np.eye(len(gram))).astype(np.float32)
        except np.linalg.LinAlgError as error:
            raise PartwiseError("A kernel must be positive semi-definite.") from error

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.kernel in _HISTOGRAM_KERNELS
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags
