"""Topic models over word counts: pLSA and LDA."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from partwise.core.arrays import Floats
from partwise.learn.classifiers import SVM
from partwise.learn.clustering import few_iterations
from partwise.learn.estimator import Seed
from partwise.learn.learner import Learner

_FOLD_IN_ROUNDS = 40  # of EM, for the topics of one picture


@dataclass(kw_only=True, eq=False, repr=False)
class TopicModel(TransformerMixin, Learner):
    """``P(w | picture) = sum_z P(w | z) P(z | picture)``

    With labels, a linear SVM classifies the roots of ``P(z | picture)``. Without, each topic is a
    category, named "topic 1" and so on.

    Parameters
    ----------
    kind : {"plsa", "lda"}, default "plsa"
        "plsa" is learned as the non-negative factorisation with the same likelihood, and "lda"
        puts Dirichlet priors on both factors.
    topics : int, default 40
        At least 2.
    seed : int, default 0
        Fixes the random start.
    jobs : int, optional
        Threads. Default: the cores available to the process.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    components_ : ndarray of shape (topics, words)
        ``P(w | z)``.

    References
    ----------
    Sivic, Russell, Efros, Zisserman and Freeman, "Discovering Objects and Their Location in
    Images", ICCV 2005. Fei-Fei and Perona, "A Bayesian Hierarchical Model for Learning Natural
    Scene Categories", CVPR 2005.

    Examples
    --------
    >>> counts = [[9, 8, 0, 0], [7, 9, 0, 0], [0, 0, 8, 9]]
    >>> first, second, third = pw.TopicModel(topics=2).fit(counts).predict(counts)
    >>> bool(first == second != third)
    True
    """

    kind: Literal["plsa", "lda"] = "plsa"
    topics: Annotated[int, Meta(ge=2)] = 40
    seed: Seed = 0
    jobs: int | None = None

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn the topics, and to tell the classes by them.

        Parameters
        ----------
        X : array of shape (n, words)
            Counts of words.
        y : array of shape (n,), optional
            Labels.

        Returns
        -------
        self

        Examples
        --------
        >>> pw.TopicModel(topics=2).fit([[9, 0], [0, 9]]).classes_.tolist()
        ['topic 1', 'topic 2']
        """
        self.labelled_ = np.array([y is not None])
        if y is None:
            self._check_settings()
            self._learn_topics(self._validated(X))
            self.classes_ = np.array([f"topic {number + 1}" for number in range(self.topics)])
            self.weights_ = np.eye(self.topics, dtype=np.float32)
            self.biases_ = np.zeros(self.topics, np.float32)
        else:
            counts, numbers = self._training_set(X, y)
            self._learn_topics(counts)
            svm = SVM(jobs=self.jobs).fit(self._mapped(counts), numbers)
            self.weights_, self.biases_ = svm.weights_, svm.biases_
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Give each picture's mix of topics, ``P(z | picture)``.

        Parameters
        ----------
        X : array of shape (n, words)
            Counts of words.

        Returns
        -------
        ndarray of shape (n, topics)

        Examples
        --------
        >>> pw.TopicModel(topics=2).fit([[9, 0], [0, 9]]).transform([[4, 4]]).round(1)
        array([[0.5, 0.5]], dtype=float32)
        """
        return self._fold_in(self._query_rows(X))

    def _learn_topics(self, counts: Floats) -> None:
        from sklearn.decomposition import NMF, LatentDirichletAllocation

        if self.kind == "plsa":
            model = NMF(init="random", solver="mu", beta_loss="kullback-leibler", max_iter=200)
        else:
            model = LatentDirichletAllocation(max_iter=15, max_doc_update_iter=30)
        model.set_params(n_components=self.topics, random_state=self.seed)
        with few_iterations():
            components = model.fit(counts).components_ + 1e-9
        self.components_ = (components / components.sum(axis=1, keepdims=True)).astype(np.float32)

    def _fold_in(self, counts: Floats) -> Floats:
        """EM for the mixes of topics, with the topics held fixed."""
        topics = self.components_
        prior = 1 / len(topics) if self.kind == "lda" else 1e-6
        mixes = np.full((len(counts), len(topics)), 1 / len(topics))
        for _ in range(_FOLD_IN_ROUNDS):
            word_chances = mixes @ topics + 1e-30
            mixes = mixes * ((counts / word_chances) @ topics.T) + prior
            mixes /= mixes.sum(axis=1, keepdims=True)
        return mixes.astype(np.float32)

    def _mapped(self, rows: Floats) -> Floats:
        mixes = self._fold_in(rows)
        return np.sqrt(mixes) if self.labelled_[0] else np.log(mixes)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        tags.target_tags.required = False
        tags.transformer_tags.preserves_dtype = ["float32"]
        tags.classifier_tags.poor_score = True  # on measurements, since it is made for counts
        return tags
