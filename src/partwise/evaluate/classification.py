"""Scoring a classifier of whole pictures."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.errors import require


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

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def score_classes(truth: Sequence[Any], chances: Doubles, classes: Sequence[Any]) -> Classification:
    """Score probabilities in shape (pictures, classes) against each picture's true class."""
    labels = [str(own) for own in classes]
    unknown = sorted({str(own) for own in truth} - set(labels))
    require(
        not unknown,
        f"The model does not know the classes {', '.join(unknown[:5])}. It knows: "
        f"{', '.join(labels[:20])}. Keep those with --label.",
    )
    require(len(truth), "There is no picture to score.")
    places = {label: number for number, label in enumerate(labels)}
    numbers = np.array([places[str(own)] for own in truth])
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
    )
