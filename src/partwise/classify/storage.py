"""Estimators in model files: their settings in the header, and what they learned as arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.encode.codebook import Codebook
from partwise.encode.encoder import GIST
from partwise.encode.fisher import VLAD, FisherVector
from partwise.encode.histograms import WordHistogram
from partwise.features.catalogue import describe_extractor, restore_extractor
from partwise.learn.classifiers import SVM, NaiveBayes
from partwise.learn.topics import TopicModel

# Each kind, with the arrays that it learns.
_KINDS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "gist": (GIST, ("fitted_",)),
    "histogram": (WordHistogram, ("codebook_",)),
    "vlad": (VLAD, ("codebook_",)),
    "fisher": (FisherVector, ("projection_", "shift_", "means_", "variances_", "priors_")),
    "svm": (SVM, ("weights_", "biases_", "support_")),
    "naive-bayes": (NaiveBayes, ("weights_", "biases_")),
    "topics": (TopicModel, ("weights_", "biases_", "components_", "labelled_")),
}


def pack(estimator: Any) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    kind = next((name for name, (build, _) in _KINDS.items() if type(estimator) is build), "")
    require(
        kind,
        f"A {type(estimator).__name__} cannot be saved. Use partwise's own encoders and learners.",
    )
    settings = {
        name: describe_extractor(value)
        for name, value in estimator.get_params(deep=False).items()
        if name != "jobs"
    }
    arrays: dict[str, NDArray[Any]] = {}
    for name in _KINDS[kind][1]:
        value = getattr(estimator, name)
        arrays |= value.arrays() if isinstance(value, Codebook) else {f"{kind}.{name}": value}
    return {"kind": kind, "settings": settings}, arrays


def unpack(entry: dict[str, Any], file: ModelFile, extractor: Any = None) -> Any:
    """Shapes are checked where they meet, so the caller tries the result on a picture."""
    build, names = _KINDS[entry["kind"]]
    estimator = build(
        **{name: restore_extractor(value, extractor) for name, value in entry["settings"].items()}
    )
    for name in names:
        if name == "codebook_":
            estimator.codebook_ = Codebook.from_file(file)
        else:
            key = f"{entry['kind']}.{name}"
            dtype = bool if name in ("fitted_", "labelled_") else np.float32
            setattr(estimator, name, file.array(key, dtype, *file.arrays[key].shape))
    return estimator
