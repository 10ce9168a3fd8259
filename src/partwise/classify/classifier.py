"""The classifier of whole pictures: an encoder and a learner."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone

from partwise.classify.records import get_estimator, put_estimator
from partwise.core.arrays import Doubles
from partwise.core.digests import picture_digests
from partwise.core.errors import PartwiseError, require, require_fitted
from partwise.core.files import PathLike
from partwise.core.model_file import ModelFile
from partwise.core.workers import on_cluster, single_threaded_algebra
from partwise.encode.encoder import GIST, Encoder
from partwise.encode.fisher import FIVE_SCALES, VLAD, FisherVector
from partwise.encode.histograms import WordHistogram
from partwise.encode.pooled_network import PooledNetwork
from partwise.evaluate.classification import labels_of
from partwise.features.dense_sift import DenseSIFT
from partwise.imaging.samples import pictures_in
from partwise.learn.classifiers import SVM, NaiveBayes
from partwise.learn.learner import Learner
from partwise.learn.topics import TopicModel

_BATCH = 256  # pictures whose vectors are held at once in predicting
RECIPES: dict[str, Callable[[], tuple[Encoder, Learner]]] = {
    "network": lambda: (PooledNetwork(), SVM()),
    "fisher": lambda: (FisherVector(), SVM()),
    "vlad": lambda: (VLAD(), SVM()),
    "spm": lambda: (WordHistogram(levels=2, weighting="roots"), SVM(kernel="intersection")),
    "bow": lambda: (WordHistogram(words=1000), SVM(kernel="chi2")),
    "gist": lambda: (GIST(), SVM(kernel="intersection")),
    "naive-bayes": lambda: (WordHistogram(words=1000, weighting="counts"), NaiveBayes()),
    "plsa": lambda: (WordHistogram(weighting="counts"), TopicModel(kind="plsa")),
    "lda": lambda: (WordHistogram(weighting="counts"), TopicModel(kind="lda")),
}
_DEFAULT_PARTS = {"encoder": FisherVector, "learner": SVM}


def _follow_paper(encoder: Encoder) -> None:
    if isinstance(encoder, WordHistogram):
        encoder.set_params(extractor=DenseSIFT(step=8, root=False), words=200, dimensions=None)
        if encoder.weighting == "roots":
            encoder.set_params(weighting="pyramid")
    if isinstance(encoder, FisherVector | VLAD):
        encoder.set_params(extractor=DenseSIFT(scales=FIVE_SCALES, root=False))
    if isinstance(encoder, FisherVector):
        encoder.set_params(words=256, by_word=False, grids=((1, 1), (3, 1)))


class ImageClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier over a list of pictures or paths.

    Parameters
    ----------
    encoder : PooledNetwork, FisherVector, VLAD, WordHistogram or GIST, optional
        Turns a picture into a vector. Default: `FisherVector`, which needs no pretrained
        weights. `PooledNetwork` is more accurate.
    learner : SVM, NaiveBayes or TopicModel, optional
        Classifies the vectors. Default: a linear `SVM`. Any scikit-learn classifier with
        ``predict_proba`` works too, but cannot be saved.
    jobs : int, optional
        Threads. Default: the cores available to the process.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    encoder_, learner_ : the fitted copies of ``encoder`` and ``learner``
    training_digests_ : frozenset of str
        The digests of the training pictures, which evaluation leaves out.

    Examples
    --------
    >>> model = pw.ImageClassifier(pw.GIST(), pw.SVM()).fit(pw.read_dataset("scenes"))
    >>> model.predict(["scenes/flag/0.png"]).tolist()
    ['flag']
    """

    method = "classifier"

    def __init__(
        self, encoder: Any = None, learner: Any = None, *, jobs: int | None = None
    ) -> None:
        self.encoder = encoder
        self.learner = learner
        self.jobs = jobs

    @classmethod
    def named(cls, method: str, *, published: bool = False, jobs: int | None = None) -> Self:
        """Make the pair of an encoder and a learner that ``--method`` names.

        Parameters
        ----------
        method : {"network", "fisher", "vlad", "spm", "bow", "gist", "naive-bayes", "plsa", "lda"}
            The method.
        published : bool, default False
            Take its paper's settings, such as plain SIFT.
        jobs : int, optional
            Threads. Default: the cores available to the process.

        Returns
        -------
        ImageClassifier

        Examples
        --------
        >>> pw.ImageClassifier.named("bow").learner
        SVM(kernel='chi2')
        """
        require(
            method in RECIPES, f"There is no classifier {method!r}; choose {', '.join(RECIPES)}."
        )
        encoder, learner = RECIPES[method]()
        if published:
            _follow_paper(encoder)
        return cls(encoder, learner, jobs=jobs)

    def set_params(self, **settings: Any) -> Self:
        """Change settings, for the next `fit`.

        Parameters
        ----------
        **settings
            Those of the parts as ``encoder__words`` or ``encoder__extractor__step``, even where
            the part was left to its default.

        Returns
        -------
        self

        Examples
        --------
        >>> pw.ImageClassifier().set_params(encoder__words=16).encoder
        FisherVector(words=16)
        """
        for role, default in _DEFAULT_PARTS.items():
            is_tuned = any(name.startswith(f"{role}__") for name in settings)
            if is_tuned and settings.get(role, getattr(self, role)) is None:
                settings[role] = default()
        return super().set_params(**settings)

    def clone(self) -> Self:
        """Make an untrained copy with the same settings.

        Returns
        -------
        ImageClassifier

        Examples
        --------
        >>> pw.ImageClassifier(pw.GIST()).clone()
        ImageClassifier(encoder=GIST())
        """
        return clone(self)

    def fit(self, X: Any, y: Any = None, *, client: Any = None) -> Self:
        """Fit the encoder, then the learner. An unreadable picture is named and left out.

        Parameters
        ----------
        X : list of pictures or paths, or a data set of class folders
            The pictures.
        y : array of shape (n,), optional
            Labels. A data set brings its own, and a `TopicModel` can do without.
        client : dask.distributed.Client, optional
            Its workers read and encode the pictures.

        Returns
        -------
        self

        Examples
        --------
        >>> model = pw.ImageClassifier.named("gist")
        >>> model.fit(["photos/0.png", "photos/1.png"], ["a", "b"]).classes_.tolist()
        ['a', 'b']
        """
        pictures = list(pictures_in(X))
        if y is None and all(hasattr(item, "labels") for item in X):
            y = labels_of(X)
        require(
            y is not None or isinstance(self.learner, TopicModel),
            "Labels are needed; only a topic model learns without.",
        )
        if y is not None and len(y) != len(pictures):
            raise PartwiseError(f"There are {len(pictures)} pictures but {len(y)} labels.")
        self.__dict__.pop("classes_", None)  # a fit that fails leaves no half-trained model
        self.encoder_ = self._fresh("encoder")
        self.learner_ = self._fresh("learner")
        self._share_jobs()
        with on_cluster(client):
            rows, readable = self.encoder_.fit(pictures).transform_readable(pictures)
        require(len(rows), "None of the pictures can be read.")
        labels = None if y is None else np.asarray(y)[readable]
        self.classes_ = self.learner_.fit(rows, labels).classes_
        self.training_digests_ = frozenset(picture_digests(pictures, self.jobs))
        return self

    def classify_all(
        self, X: Any, strict: bool = False, *, client: Any = None
    ) -> Iterator[Doubles | None]:
        """Classify any number of pictures, in little memory.

        Parameters
        ----------
        X : list of pictures or paths, or a data set
            The pictures.
        strict : bool, default False
            Raise an error for a picture that cannot be read, in place of a warning.
        client : dask.distributed.Client, optional
            Its workers read and encode the pictures.

        Yields
        ------
        ndarray of shape (classes,), or None
            Each picture's probabilities, in order; None for one that cannot be read.

        Examples
        --------
        >>> model = pw.ImageClassifier.named("gist").fit(pw.read_dataset("scenes"))
        >>> len(list(model.classify_all(["photos/0.png", "photos/1.png"])))
        2
        """
        require_fitted(self, "classes_")
        self._share_jobs()
        pictures = list(pictures_in(X))
        for start in range(0, len(pictures), _BATCH):
            with on_cluster(client):
                batch = pictures[start : start + _BATCH]
                rows, readable = self.encoder_.transform_readable(batch, strict)
            with single_threaded_algebra():
                chances = iter(self.learner_.predict_proba(rows) if len(rows) else ())
            yield from (next(chances) if was_read else None for was_read in readable)

    def predict_proba(self, X: Any) -> Doubles:
        """Give each picture's probability of each class.

        Parameters
        ----------
        X : list of pictures or paths, or a data set
            The pictures. One that cannot be read is an error.

        Returns
        -------
        ndarray of shape (n, classes)
            In the order of ``classes_``.

        Examples
        --------
        >>> model = pw.ImageClassifier.named("gist").fit(pw.read_dataset("scenes"))
        >>> model.predict_proba(["photo.png"]).sum(axis=1).round(6)
        array([1.])
        """
        return np.array(list(self.classify_all(X, strict=True))).reshape(-1, len(self.classes_))

    def predict(self, X: Any) -> NDArray[Any]:
        """Give each picture's likeliest class.

        Parameters
        ----------
        X : list of pictures or paths, or a data set
            The pictures. One that cannot be read is an error.

        Returns
        -------
        ndarray of shape (n,)

        Examples
        --------
        >>> model = pw.ImageClassifier.named("gist").fit(pw.read_dataset("scenes"))
        >>> model.predict(["scenes/flag/0.png"]).tolist()
        ['flag']
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def save(self, path: PathLike) -> None:
        """Write the classifier to a file that `partwise.load` opens.

        Parameters
        ----------
        path : str or path
            The file.

        Examples
        --------
        >>> pw.ImageClassifier.named("gist").fit(pw.read_dataset("scenes")).save("scenes.pw")
        >>> pw.load("scenes.pw").encoder
        GIST()
        """
        require_fitted(self, "classes_")
        file = ModelFile(self.method, {"classes": self.classes_.tolist()}, {})
        file.header["training_digests"] = sorted(self.training_digests_)
        put_estimator(file, "encoder", self.encoder_)
        put_estimator(file, "learner", self.learner_)
        file.write(path)

    @classmethod
    def _from_file(cls, file: ModelFile, extractor: Any = None) -> Self:
        encoder = get_estimator(file, "encoder", extractor)
        learner = get_estimator(file, "learner", extractor)
        model = cls(clone(encoder), clone(learner))
        model.encoder_ = encoder
        model.learner_ = learner
        model.classes_ = learner.classes_ = np.array(file.header["classes"])
        model.training_digests_ = frozenset(file.header.get("training_digests", ()))
        diagonal_line = 255 * np.eye(48, dtype=np.float32)[None]
        trial = learner.predict_proba([encoder._encode(diagonal_line)])
        require(
            trial.shape == (1, *model.classes_.shape) and np.isfinite(trial).all(),
            "its parts do not fit together",
        )
        return model

    def _fresh(self, role: str) -> Any:
        part = getattr(self, role)
        return _DEFAULT_PARTS[role]() if part is None else clone(part)

    def _share_jobs(self) -> None:
        for part in (self.encoder_, self.learner_):
            if hasattr(part, "jobs"):
                part.jobs = self.jobs
