"""Running a detector on labelled pictures to score it, directly or by cross-validation."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any, Protocol, Self

import numpy as np

from partwise.core.dataset import Dataset, ImageLike, Sample
from partwise.core.detections import Detections
from partwise.core.errors import require, warn
from partwise.evaluate.detection import Evaluation, score_detections
from partwise.evaluate.folds import folds_of
from partwise.evaluate.leakage import training_digests, without_training
from partwise.imaging.samples import readable


class Evaluable(Protocol):
    classes_: list[str]
    thresholds_: dict[str, float]

    def fit(self, dataset: Iterable[Sample], *, jobs: int | None = None) -> Self: ...

    def detect_all(
        self, images: Sequence[ImageLike], *, jobs: int | None = None, **options: Any
    ) -> Iterator[Detections | None]: ...


def evaluate_detector(
    model: Evaluable,
    dataset: Iterable[Sample],
    *,
    labels: Sequence[str] | None = None,
    include_training: bool = False,
    jobs: int | None = None,
    **options: Any,
) -> Evaluation:
    """Rank every detection in every picture, and score the classes that the model knows.

    Parameters
    ----------
    model : Detector
        A trained one.
    dataset : iterable of Sample
        Labelled pictures.
    labels : sequence of str, optional
        Score only these classes. Give them if the pictures' other objects have no labels.
    include_training : bool, default False
        Also score pictures that the model was trained on. By default they are left out with a
        warning, and a data set without others is refused.
    jobs : int, optional
        Threads. Default: the cores available to the process.
    **options
        For `Detector.detect`.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> evaluation = pw.evaluate_detector(pw.load("model.pw"), pw.read_dataset("test.json"))
    >>> evaluation.mean.ap50 > 0.9
    True
    """
    require(hasattr(model, "detect_all"), "This is no detector. Use evaluate_classifier.")
    samples = readable(dataset)
    present = samples.counts()
    require(
        set(present) & set(model.classes_),
        f"The model finds {', '.join(model.classes_)}, but the pictures' labels are: "
        f"{', '.join(present) or 'none'}. Use the same class names in both. OpenCV's "
        "cascades take theirs from the file's name.",
    )
    if unknown := [label for label in present if label not in model.classes_]:
        warn(f"The model was not trained on {', '.join(unknown)}; those objects are not scored.")
    if not include_training:
        samples = Dataset(without_training(samples, training_digests(model), jobs))
    scored, found = _detect(model, samples, jobs, options)
    wanted = [labels] if isinstance(labels, str) else labels
    classes = [label for label in model.classes_ if not wanted or label in wanted]
    return score_detections(scored, found, model.thresholds_, classes)


def cross_validate(
    model: Evaluable, dataset: Iterable[Sample], *, folds: int = 4, jobs: int | None = None
) -> Evaluation:
    """Score each picture with a copy of a detector that was trained on the other folds.

    Pictures are dealt into folds in runs of neighbours, which often show the same scene.

    Parameters
    ----------
    model : Detector
        It gives the settings, and is not changed.
    dataset : iterable of Sample
        Labelled pictures.
    folds : int, default 4
        At least 2, and at most the number of pictures with objects.
    jobs : int, optional
        Threads. Default: the cores available to the process.

    Returns
    -------
    Evaluation
        Of all folds together, at the mean of their thresholds.

    Examples
    --------
    >>> pw.cross_validate(pw.HOGDetector(), pw.read_dataset("train.json")[:6], folds=2).pictures
    6
    """
    samples = readable(dataset)
    labelled = sum(bool((~sample.ignore).any()) for sample in samples)
    require(
        labelled >= folds >= 2,
        f"Cross-validation in {folds} folds needs at least 2 folds and as many pictures with "
        f"objects, but there are {labelled}.",
    )
    scored, found = [], []
    thresholds: dict[str, list[float]] = {}
    for rest, held_out in folds_of(samples, folds):
        fitted = copy.copy(model).fit(rest, jobs=jobs)
        pictures, detections = _detect(fitted, held_out, jobs, {})
        scored += pictures
        found += detections
        for label, threshold in fitted.thresholds_.items():
            thresholds.setdefault(label, []).append(threshold)
    means = {label: float(np.mean(values)) for label, values in thresholds.items()}
    return score_detections(scored, found, means)


def _detect(
    model: Evaluable, samples: Sequence[Sample], jobs: int | None, options: dict[str, Any]
) -> tuple[list[Sample], list[Detections]]:
    images = [sample.image for sample in samples]
    results = list(model.detect_all(images, jobs=jobs, **{"threshold": 0, **options}))
    searched = compress(samples, (found is not None for found in results))
    return list(searched), [found for found in results if found is not None]
