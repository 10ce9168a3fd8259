"""Scoring a classifier of whole pictures."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.dataset import Sample
from partwise.core.errors import require, warn
from partwise.evaluate.held_out import training_digests, without_training


@dataclass(frozen=True)
class Classification:
    """``confusion[i][j]`` counts pictures of ``labels[i]`` that were taken for ``labels[j]``.

    The mean rank is that of the true class among a picture's scores, where 1 is best.
    """

    pictures: int
    accuracy: float
    mean_per_class_accuracy: float
    mean_rank: float
    labels: list[str]
    per_class_accuracy: dict[str, float]
    confusion: list[list[int]]
    equal_error_rate: float | None = None  # of two classes
    # The surest first: a sample, its class, the one it was taken for, and with what probability.
    mistakes: Sequence[tuple[Sample, str, str, float]] = field(default=(), repr=False)

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "mistakes"}

    def summary(self) -> str:
        rate = (
            ""
            if self.equal_error_rate is None
            else f", equal error rate {self.equal_error_rate:.3f}"
        )
        return (
            f"Scored on {self.pictures} picture{'s' * (self.pictures != 1)}: accuracy "
            f"{self.accuracy:.3f}, "
            f"mean per-class accuracy {self.mean_per_class_accuracy:.3f}, mean rank "
            f"{self.mean_rank:.2f}{rate}."
        )


def score_classes(truth: Sequence[Any], chances: Doubles, classes: Sequence[Any]) -> Classification:
    """Score probabilities in shape (pictures, classes) against each picture's true class."""
    labels = [str(label) for label in classes]
    unknown = sorted({str(label) for label in truth} - set(labels))
    require(
        not unknown,
        f"The model does not know the classes {', '.join(unknown[:5])}. It knows: "
        f"{', '.join(labels[:20])}. Keep those with --label.",
    )
    require(len(truth), "There is no picture to score.")
    places = {label: number for number, label in enumerate(labels)}
    numbers = np.array([places[str(label)] for label in truth])
    confusion = np.zeros((len(labels), len(labels)), np.int64)
    np.add.at(confusion, (numbers, chances.argmax(axis=1)), 1)
    counts = confusion.sum(axis=1)
    by_class = {labels[k]: float(confusion[k, k] / counts[k]) for k in np.flatnonzero(counts)}
    ranks = (chances >= chances[np.arange(len(numbers)), numbers][:, None]).sum(axis=1)
    return Classification(
        len(numbers),
        float(np.trace(confusion) / len(numbers)),
        float(np.mean(list(by_class.values()))),
        float(ranks.mean()),
        labels,
        by_class,
        confusion.tolist(),
        equal_error_rate(*(chances[numbers == number, 1] for number in (1, 0)))
        if len(labels) == len(by_class) == 2
        else None,
    )


def equal_error_rate(on: Doubles, off: Doubles) -> float:
    """The lowest rate that misses in ``on`` and false alarms in ``off`` can both keep to."""
    bars = np.append(np.concatenate([on, off]), np.inf)
    missed, passed = (np.searchsorted(np.sort(side), bars) / len(side) for side in (on, off))
    return float(np.maximum(missed, 1 - passed).min())


def _scored(rows: Iterable[tuple[Sample, str, Any]], classes: Sequence[Any]) -> Classification:
    """Rows of a sample, its class, and its probabilities or None."""
    read = [(sample, truth, chances) for sample, truth, chances in rows if chances is not None]
    truths = [truth for _, truth, _ in read]
    result = score_classes(truths, np.array([chances for _, _, chances in read]), classes)
    mistakes = []
    for sample, truth, chances in read:
        guess = result.labels[np.argmax(chances)]
        if guess != truth:
            mistakes.append((sample, truth, guess, float(np.max(chances))))
    return replace(result, mistakes=sorted(mistakes, key=lambda mistake: -mistake[3]))


def evaluate_classifier(
    model: Any, samples: Sequence[Sample], *, include_training: bool = False
) -> Classification:
    """Classify pictures of one class each, and score the result.

    Parameters
    ----------
    model, samples
        A trained classifier, and labelled pictures.
    include_training
        Also score pictures that the model was trained on. By default they are left out with a
        warning, and a data set without others is refused.
    """
    require(hasattr(model, "classify_all"), "This is no classifier. Use evaluate_detector.")
    truth = labels_of(samples)
    score_classes(truth, np.zeros((len(truth), len(model.classes_))), model.classes_)  # fails early
    if not include_training:
        samples = without_training(samples, training_digests(model), getattr(model, "jobs", None))
    rows = zip(samples, labels_of(samples), model.classify_all(samples), strict=True)
    return _scored(rows, model.classes_)


def classify_held_out(
    model: Any, pairs: Sequence[tuple[list[Sample], list[Sample]]]
) -> Classification:
    """Fit the model anew on the first of each pair, and score all the second ones together."""
    classes = sorted({name for rest, held in pairs for name in labels_of([*rest, *held])})
    rows = []
    for rest, held in pairs:
        places = np.searchsorted(classes, model.fit(rest).classes_)
        results = model.classify_all(held)
        for sample, truth, chances in zip(held, labels_of(held), results, strict=True):
            if chances is not None:
                rows.append((sample, truth, np.bincount(places, chances, len(classes))))
    return _scored(rows, classes)


def evaluate_presence(
    model: Any,
    samples: Sequence[Sample],
    *,
    include_training: bool = False,
    jobs: int | None = None,
) -> Classification:
    """Score a constellation as a classifier.

    Parameters
    ----------
    model, samples
        A trained constellation, and pictures. One without boxes is one without the object.
    include_training
        As for `evaluate_classifier`.
    jobs
        Threads. Default: the cores available to the process.
    """
    if not include_training:
        samples = without_training(samples, training_digests(model), jobs)
    truth = ["present" if len(sample.boxes) else "absent" for sample in samples]
    if "absent" not in truth:
        warn("Every picture is taken to show the object. Give those that do not as --negatives.")
    chances = (
        None if chance is None else [1 - chance, chance]
        for chance in model.presence_of(samples, jobs=jobs)
    )
    return _scored(zip(samples, truth, chances, strict=True), ["absent", "present"])


def labels_of(samples: Any) -> list[str]:
    """The one class of each sample."""
    for sample in samples:
        require(
            len(set(sample.labels)) == 1,
            f"{sample.name}: classifying needs one class a picture, but it has "
            f"{len(set(sample.labels))}. Use a folder for each class.",
        )
    return [str(sample.labels[0]) for sample in samples]
