"""Scoring a classifier of whole pictures."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.dataset import Sample
from partwise.core.errors import require, warn
from partwise.evaluate.leakage import training_digests, without_training


@dataclass(frozen=True)
class Classification:
    """A classifier's figures.

    Attributes
    ----------
    pictures : int
        How many were scored.
    accuracy, mean_per_class_accuracy : float
        The share that is right: of all pictures, and as the mean over classes.
    mean_rank : float
        Of the true class among a picture's scores, where 1 is best.
    labels : list of str
        The classes, in the order of ``confusion``.
    per_class_accuracy : dict of str to float
        For each class that has pictures.
    confusion : list of list of int
        ``confusion[i][j]`` counts pictures of ``labels[i]`` that were taken for ``labels[j]``.
    equal_error_rate : float or None
        Where there are two classes.
    mistakes : sequence of (Sample, str, str, float)
        The surest first: a picture, its class, the one it was taken for, and that probability.

    Examples
    --------
    >>> probabilities = np.array([[0.9, 0.1], [0.6, 0.4]])
    >>> result = pw.score_classes(["cat", "dog"], probabilities, ["cat", "dog"])
    >>> result.confusion
    [[1, 0], [1, 0]]
    """

    pictures: int
    accuracy: float
    mean_per_class_accuracy: float
    mean_rank: float
    labels: list[str]
    per_class_accuracy: dict[str, float]
    confusion: list[list[int]]
    equal_error_rate: float | None = None
    mistakes: Sequence[tuple[Sample, str, str, float]] = field(default=(), repr=False)

    def as_dict(self) -> dict[str, Any]:
        """Return what ``partwise evaluate --json`` prints.

        Returns
        -------
        dict
            Every attribute but ``mistakes``.

        Examples
        --------
        >>> probabilities = np.array([[0.9, 0.1], [0.6, 0.4]])
        >>> result = pw.score_classes(["cat", "dog"], probabilities, ["cat", "dog"])
        >>> result.as_dict()["mean_rank"]
        1.5
        """
        return {name: value for name, value in vars(self).items() if name != "mistakes"}

    def summary(self) -> str:
        """Put the main figures in a sentence.

        Returns
        -------
        str

        Examples
        --------
        >>> probabilities = np.array([[0.9, 0.1], [0.6, 0.4]])
        >>> result = pw.score_classes(["cat", "dog"], probabilities, ["cat", "dog"])
        >>> result.summary()  # doctest: +ELLIPSIS
        'Scored on 2 pictures: accuracy 0.500, ...'
        """
        text = (
            f"Scored on {self.pictures} picture{'s' * (self.pictures != 1)}: "
            f"accuracy {self.accuracy:.3f}, "
            f"mean per-class accuracy {self.mean_per_class_accuracy:.3f}, "
            f"mean rank {self.mean_rank:.2f}"
        )
        if self.equal_error_rate is not None:
            text += f", equal error rate {self.equal_error_rate:.3f}"
        return f"{text}."


def score_classes(truth: Sequence[Any], chances: Doubles, classes: Sequence[Any]) -> Classification:
    """Score class probabilities from any source.

    Parameters
    ----------
    truth : sequence of str
        Each picture's true class.
    chances : ndarray of shape (pictures, classes)
        The probabilities.
    classes : sequence of str
        The class of each column.

    Returns
    -------
    Classification

    Examples
    --------
    >>> probabilities = np.array([[0.9, 0.1], [0.6, 0.4]])
    >>> result = pw.score_classes(["cat", "dog"], probabilities, ["cat", "dog"])
    >>> result.accuracy
    0.5
    """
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
    error_rate = None
    if len(labels) == len(by_class) == 2:
        error_rate = equal_error_rate(chances[numbers == 1, 1], chances[numbers == 0, 1])
    return Classification(
        pictures=len(numbers),
        accuracy=float(np.trace(confusion) / len(numbers)),
        mean_per_class_accuracy=float(np.mean(list(by_class.values()))),
        mean_rank=float(ranks.mean()),
        labels=labels,
        per_class_accuracy=by_class,
        confusion=confusion.tolist(),
        equal_error_rate=error_rate,
    )


def equal_error_rate(positives: Doubles, negatives: Doubles) -> float:
    """The lowest rate that the misses and the false positives of these scores can both keep to."""
    thresholds = np.concatenate([positives, negatives, [np.inf]])
    missed = np.searchsorted(np.sort(positives), thresholds) / len(positives)
    rejected = np.searchsorted(np.sort(negatives), thresholds) / len(negatives)
    return float(np.maximum(missed, 1 - rejected).min())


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
    model : ImageClassifier
        A trained one.
    samples : sequence of Sample
        Labelled pictures.
    include_training : bool, default False
        Also score pictures that the model was trained on. By default they are left out with a
        warning, and a data set without others is refused.

    Returns
    -------
    Classification

    Examples
    --------
    >>> scenes = pw.read_dataset("scenes")
    >>> model = pw.ImageClassifier.named("gist").fit(scenes[::2])
    >>> pw.evaluate_classifier(model, scenes[1::2]).pictures
    6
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
    """Score a constellation as a classifier of "present" and "absent".

    Parameters
    ----------
    model : ConstellationModel
        A trained one.
    samples : sequence of Sample
        A picture without boxes is one without the object.
    include_training : bool, default False
        Also score pictures that the model was trained on. By default they are left out with a
        warning, and a data set without others is refused.
    jobs : int, optional
        Threads. Default: the cores available to the process.

    Returns
    -------
    Classification

    Examples
    --------
    >>> noise = np.random.default_rng(0).integers(256, size=(24, 80, 100), dtype=np.uint8)
    >>> pictures = pw.read_dataset("train.json") + [pw.Sample(image) for image in noise]
    >>> model = pw.ConstellationModel(parts=3).fit(pictures[::2])
    >>> pw.evaluate_presence(model, pictures[1::2]).labels
    ['absent', 'present']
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
