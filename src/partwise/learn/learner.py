"""Classifiers of vectors, as scikit-learn estimators whose learned state is plain arrays."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import get_tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_non_negative, validate_data

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.errors import PartwiseError, require, require_fitted
from partwise.learn.estimator import Estimator


class Learner(ClassifierMixin, Estimator):
    """``P(class | x) = softmax(mapped(x) @ weights_ + biases_)``"""

    classes_: NDArray[Any]
    weights_: Floats
    biases_: Floats

    def decision_function(self, X: ArrayLike) -> NDArray[Any]:
        """Score each row for each class.

        Parameters
        ----------
        X : array of shape (n, features)
            The vectors.

        Returns
        -------
        ndarray of shape (n, classes), or (n,) for two classes
            Log probabilities up to a constant; for two classes, the log odds of the second.

        Examples
        --------
        >>> model = pw.NaiveBayes().fit([[3, 0], [0, 3]], ["a", "b"])
        >>> model.decision_function([[2, 0], [0, 2]]) > 0
        array([False,  True])
        """
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def predict_proba(self, X: ArrayLike) -> Doubles:
        """Give each row's probability of each class.

        Parameters
        ----------
        X : array of shape (n, features)
            The vectors.

        Returns
        -------
        ndarray of shape (n, classes)
            In the order of ``classes_``.

        Examples
        --------
        >>> pw.NaiveBayes().fit([[3, 0], [0, 3]], ["a", "b"]).predict_proba([[1, 0]]).round(2)
        array([[0.8, 0.2]])
        """
        return softmax(self._logits(X).astype(np.float64), axis=1)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Give each row's likeliest class.

        Parameters
        ----------
        X : array of shape (n, features)
            The vectors.

        Returns
        -------
        ndarray of shape (n,)

        Examples
        --------
        >>> pw.NaiveBayes().fit([[3, 0], [0, 3]], ["a", "b"]).predict([[1, 0]]).tolist()
        ['a']
        """
        best = self._logits(X).argmax(axis=1)
        return self.classes_[best]

    def _mapped(self, rows: Floats) -> Floats:
        return rows

    def _logits(self, X: ArrayLike) -> NDArray[Any]:
        mapped = self._mapped(self._query_rows(X))
        # As in scikit-learn, only input in single precision is summed in single precision.
        is_single = isinstance(X, np.ndarray) and X.dtype == np.float32
        return (mapped if is_single else mapped.astype(np.float64)) @ self.weights_ + self.biases_

    def _query_rows(self, X: ArrayLike) -> Floats:
        require_fitted(self, "weights_")
        return self._validated(X, reset=False)

    def _training_set(self, X: ArrayLike, y: ArrayLike) -> tuple[Floats, Ints]:
        """The rows, and the place of each one's label in ``classes_``, which this sets."""
        self._check_settings()
        rows, labels = self._validated(X, y=y)
        kind = type_of_target(labels, raise_unknown=True)
        require(kind != "continuous", "Labels must name classes, but these are continuous.")
        self.classes_, numbers = np.unique(labels, return_inverse=True)
        require(
            len(self.classes_) > 1,
            "Classifying needs pictures of at least two classes, a folder for each. "
            "There is only one class.",
        )
        return rows, numbers

    def _validated(self, X: ArrayLike, **options: Any) -> Any:
        """scikit-learn's `validate_data`, held to the learner's tags and with our exception."""
        try:
            checked = validate_data(self, X, dtype=np.float32, order="C", **options)
            if get_tags(self).input_tags.positive_only:
                check_non_negative(checked[0] if "y" in options else checked, type(self).__name__)
        except ValueError as error:
            raise PartwiseError(str(error)) from error
        return checked
