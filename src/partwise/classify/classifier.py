"""The classifier of whole pictures: an encoder and a learner."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone

from partwise.classify.storage import pack, unpack
from partwise.core.arrays import Doubles
from partwise.core.digests import picture_digests
from partwise.core.errors import require
from partwise.core.files import PathLike
from partwise.core.model_file import ModelFile
from partwise.core.workers import on_cluster, single_threaded_algebra
from partwise.encode.encoder import GIST, Encoder, as_pictures
from partwise.encode.fisher import VLAD, FisherVector
from partwise.encode.histograms import WordHistogram
from partwise.evaluate.classification import labels_of
from partwise.features.dense_sift import DenseSIFT
from partwise.learn.classifiers import SVM, Learner, NaiveBayes
from partwise.learn.topics import TopicModel

_BATCH = 256  # pictures whose vectors are held at once in predicting
RECIPES: dict[str, Callable[[], tuple[Encoder, Learner]]] = {
    "fisher": lambda: (FisherVector(), SVM()),
    "vlad": lambda: (VLAD(), SVM()),
    "spm": lambda: (WordHistogram(levels=2, weighting="roots"), SVM(kernel="intersection")),
    "bow": lambda: (WordHistogram(words=1000), SVM(kernel="chi2")),
    "gist": lambda: (GIST(), SVM(kernel="intersection")),
    "naive-bayes": lambda: (WordHistogram(words=1000, weighting="counts"), NaiveBayes()),
    "plsa": lambda: (WordHistogram(weighting="counts"), TopicModel(kind="plsa")),
    "lda": lambda: (WordHistogram(weighting="counts"), TopicModel(kind="lda")),
}


class ImageClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier over a list of pictures or paths.

    Parameters
    ----------
    encoder, learner : default: `FisherVector` and a linear `SVM`. `named` gives the other pairs.
    jobs : threads. Default: the cores available to the process.

    Attributes
    ----------
    training_digests_ : the digests of the training pictures, which evaluation leaves out
    """

    method = "classifier"

    def __init__(
        self, encoder: Any = None, learner: Any = None, *, jobs: int | None = None
    ) -> None:
        self.encoder, self.learner, self.jobs = encoder, learner, jobs

    @classmethod
    def named(cls, method: str, *, published: bool = False, jobs: int | None = None) -> Self:
        """The pair that ``--method`` names. ``published`` takes its paper's plain SIFT."""
        require(
            method in RECIPES, f"There is no classifier {method!r}; choose {', '.join(RECIPES)}."
        )
        encoder, learner = RECIPES[method]()
        if published and isinstance(encoder, WordHistogram):
            encoder.set_params(extractor=DenseSIFT(step=8, root=False), words=200, dimensions=None)
            if encoder.weighting == "roots":
                encoder.set_params(weighting="pyramid")
        elif published and not isinstance(encoder, GIST):
            encoder.set_params(extractor=DenseSIFT(scales=(1.0, 0.71, 0.5, 0.35, 0.25), root=False))
            if isinstance(encoder, FisherVector):
                encoder.set_params(words=256, by_word=False, grids=((1, 1), (3, 1)))
        return cls(encoder, learner, jobs=jobs)

    def fit(self, X: Any, y: Any = None, *, client: Any = None) -> Self:
        """``X`` may be a data set of class folders. An unreadable picture is named and left out."""
        pictures = as_pictures(X)
        if y is None and all(hasattr(item, "labels") for item in X):
            y = labels_of(X)
        usual = RECIPES["fisher"]()
        self.encoder_, self.learner_ = (
            clone(default if given is None else given)
            for given, default in zip((self.encoder, self.learner), usual, strict=True)
        )
        require(
            y is not None or isinstance(self.learner_, TopicModel),
            "Labels are needed; only a topic model learns without.",
        )
        require(
            y is None or len(y) == len(pictures),
            f"There are {len(pictures)} pictures but {0 if y is None else len(y)} labels.",
        )
        self._share_jobs()
        with on_cluster(client):
            rows, readable = self.encoder_.fit(pictures).transform_readable(pictures)
        self.classes_ = self.learner_.fit(
            rows, None if y is None else np.asarray(y)[readable]
        ).classes_
        self.training_digests_ = frozenset(picture_digests(pictures, self.jobs))
        return self

    def _share_jobs(self) -> None:
        require(hasattr(self, "encoder_"), "The classifier is not trained yet. Call fit first.")
        for part in (self.encoder_, self.learner_):
            if hasattr(part, "jobs"):
                part.jobs = self.jobs

    def classify_all(
        self, X: Any, strict: bool = False, *, client: Any = None
    ) -> Iterator[Doubles | None]:
        """Each picture's probabilities, in order. An unreadable one gives a warning and None."""
        self._share_jobs()
        pictures = as_pictures(X)
        for start in range(0, len(pictures), _BATCH):
            with on_cluster(client):
                batch = pictures[start : start + _BATCH]
                rows, readable = self.encoder_.transform_readable(batch, strict)
            with single_threaded_algebra():
                chances = iter(self.learner_.predict_proba(rows) if len(rows) else ())
            yield from (next(chances) if was_read else None for was_read in readable)

    def predict_proba(self, X: Any) -> Doubles:
        return np.array(list(self.classify_all(X, strict=True))).reshape(-1, len(self.classes_))

    def predict(self, X: Any) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def save(self, path: PathLike) -> None:
        self._share_jobs()
        (encoder, first), (learner, second) = pack(self.encoder_), pack(self.learner_)
        header = {"encoder": encoder, "learner": learner, "classes": self.classes_.tolist()}
        header["training_digests"] = sorted(self.training_digests_)
        ModelFile(self.method, header, first | second).write(path)

    @classmethod
    def _from_file(cls, file: ModelFile, extractor: Any = None) -> Self:
        encoder, learner = (
            unpack(file.header[part], file, extractor) for part in ("encoder", "learner")
        )
        model = cls(clone(encoder), clone(learner))
        model.encoder_, model.learner_ = encoder, learner
        model.classes_ = learner.classes_ = np.array(file.header["classes"])
        model.training_digests_ = frozenset(file.header.get("training_digests", ()))
        trial = learner.predict_proba(
            encoder.encode(np.eye(48, dtype=np.float32)[None] * 255)[None]
        )
        require(
            trial.shape == (1, *model.classes_.shape) and np.isfinite(trial).all(),
            "its parts do not fit together",
        )
        return model
