"""What each encoder and learner keeps in a model file. The fields are its own attributes."""

from dataclasses import dataclass, fields
from typing import Annotated, Any

from partwise.core.arrays import Bools, Floats
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.core.schema import Shape
from partwise.core.settings import settings_of
from partwise.encode.codebook import Codebook
from partwise.encode.encoder import GIST
from partwise.encode.fisher import DIMENSIONS, VLAD, FisherVector
from partwise.encode.histograms import WordHistogram
from partwise.encode.pooled_network import PooledNetwork
from partwise.features.catalogue import describe_extractor, restore_extractor
from partwise.learn.classifiers import SVM, NaiveBayes
from partwise.learn.topics import TopicModel
from partwise.network.pretrained import read_weights, write_weights


@dataclass
class _SavedGist:
    fitted_: Annotated[Bools, Shape(1)]


@dataclass
class _SavedMixture:
    projection_: Annotated[Floats, Shape(None, DIMENSIONS)]
    shift_: Annotated[Floats, Shape(DIMENSIONS)]
    means_: Annotated[Floats, Shape("words", DIMENSIONS)]
    variances_: Annotated[Floats, Shape("words", DIMENSIONS, above=0)]
    priors_: Annotated[Floats, Shape("words", above=0)]

    def check(self) -> None:
        require(len(self.priors_), "its mixture is empty")


@dataclass
class _SavedLearner:
    weights_: Annotated[Floats, Shape("inputs", "classes")]
    biases_: Annotated[Floats, Shape("classes")]


@dataclass
class _SavedSVM(_SavedLearner):
    support_: Annotated[Floats, Shape(None, None)]


@dataclass
class _SavedTopics(_SavedLearner):
    components_: Annotated[Floats, Shape("inputs", None, least=0)]
    labelled_: Annotated[Bools, Shape(1)]


_KINDS: dict[str, tuple[Any, Any]] = {
    "network": (PooledNetwork, None),
    "gist": (GIST, _SavedGist),
    "histogram": (WordHistogram, Codebook),
    "vlad": (VLAD, Codebook),
    "fisher": (FisherVector, _SavedMixture),
    "svm": (SVM, _SavedSVM),
    "naive-bayes": (NaiveBayes, _SavedLearner),
    "topics": (TopicModel, _SavedTopics),
}
_NAMES = {estimator: kind for kind, (estimator, _) in _KINDS.items()}


def put_estimator(file: ModelFile, role: str, estimator: Any) -> None:
    """``role`` is "encoder" or "learner", and names its entry in the header."""
    require(
        type(estimator) in _NAMES,
        f"A {type(estimator).__name__} cannot be saved. Use partwise's own encoders and learners.",
    )
    kind = _NAMES[type(estimator)]
    record = _KINDS[kind][1]
    if record is Codebook:
        file.add(**estimator.codebook_.arrays())
    elif kind == "network":
        write_weights(file, estimator.weights_)
    else:
        learned = [getattr(estimator, field.name) for field in fields(record)]
        file.part(kind).put(record(*learned))
    settings = {name: describe_extractor(value) for name, value in settings_of(estimator).items()}
    for local in ("jobs", "network"):  # these belong to the machine that trained it
        settings.pop(local, None)
    file.header[role] = {"kind": kind, "settings": settings}


def get_estimator(file: ModelFile, role: str, extractor: Any = None) -> Any:
    """Whether it suits its extractor shows only on a picture, so the caller tries one."""
    entry = file.header[role]
    build, record = _KINDS[entry["kind"]]
    settings = entry["settings"].items()
    estimator = build(**{name: restore_extractor(value, extractor) for name, value in settings})
    estimator._check_settings()
    if record is Codebook:
        estimator.codebook_ = Codebook.from_file(file)
    elif build is PooledNetwork:
        estimator._adopt(read_weights(file))
    else:
        vars(estimator).update(vars(file.part(entry["kind"]).get(record)))
    return estimator
