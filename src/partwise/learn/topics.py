"""Topic models over word counts: pLSA and LDA."""

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin

from partwise.core.arrays import Floats
from partwise.core.errors import require
from partwise.core.workers import single_threaded_algebra
from partwise.learn.classifiers import SVM, Learner

_FOLD_IN_ROUNDS = 40


class TopicModel(TransformerMixin, Learner):
    """``P(w | picture) = sum_z P(w | z) P(z | picture)``

    With labels, a linear SVM classifies the roots of ``P(z | picture)``. Without, each topic is a
    category, named "topic 1" and so on. "plsa" is learned as the non-negative factorisation with
    the same likelihood, and "lda" puts Dirichlet priors on both factors.

    Attributes
    ----------
    components_ : ``P(w | z)``, in shape (topics, words)

    References
    ----------
    Sivic, Russell, Efros, Zisserman and Freeman, "Discovering Objects and Their Location in
    Images", ICCV 2005. Fei-Fei and Perona, "A Bayesian Hierarchical Model for Learning Natural
    Scene Categories", CVPR 2005.
    """

    def __init__(
        self, *, kind: str = "plsa", topics: int = 40, seed: int = 0, jobs: int | None = None
    ) -> None:
        self.kind, self.topics, self.seed, self.jobs = kind, topics, seed, jobs

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        from sklearn.decomposition import NMF, LatentDirichletAllocation
        from sklearn.exceptions import ConvergenceWarning

        require(
            self.kind in ("plsa", "lda") and self.topics >= 2,
            "A topic model is plsa or lda, with at least 2 topics.",
        )
        counts = np.asarray(X, np.float32)
        if self.kind == "plsa":
            model = NMF(
                self.topics,
                init="random",
                solver="mu",
                beta_loss="kullback-leibler",
                max_iter=200,
                random_state=self.seed,
            )
        else:
            model = LatentDirichletAllocation(
                self.topics, max_iter=15, max_doc_update_iter=30, random_state=self.seed
            )
        with single_threaded_algebra(), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            components = model.fit(counts).components_ + 1e-9
        self.components_ = (components / components.sum(axis=1, keepdims=True)).astype(np.float32)
        self.labelled_ = np.array([y is not None])
        if y is None:
            self.classes_ = np.array([f"topic {number + 1}" for number in range(self.topics)])
            self.weights_ = np.eye(self.topics, dtype=np.float32)
            self.biases_ = np.zeros(self.topics, np.float32)
        else:
            svm = SVM(jobs=self.jobs).fit(self._mapped(counts), y)
            self.classes_, self.weights_, self.biases_ = svm.classes_, svm.weights_, svm.biases_
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """``P(z | picture)``, by EM with the topics held fixed."""
        counts, words = np.asarray(X, np.float32), self.components_
        prior = 1 / len(words) if self.kind == "lda" else 1e-6
        mixes = np.full((len(counts), len(words)), 1 / len(words), np.float32)
        for _ in range(_FOLD_IN_ROUNDS):
            mixes = mixes * ((counts / (mixes @ words + 1e-30)) @ words.T) + prior
            mixes /= mixes.sum(axis=1, keepdims=True)
        return mixes

    def _mapped(self, rows: Floats) -> Floats:
        return np.sqrt(self.transform(rows)) if self.labelled_[0] else np.log(self.transform(rows))
