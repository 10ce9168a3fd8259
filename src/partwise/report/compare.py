"""Every method that fits a data set, trained and scored in the same way."""

import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from partwise.core.dataset import Dataset, Sample
from partwise.core.digests import picture_digests
from partwise.core.errors import PartwiseError, log, require
from partwise.core.files import PathLike
from partwise.core.methods import CLASSIFIERS, DETECTORS, class_of
from partwise.evaluate.classification import classify_held_out
from partwise.evaluate.detection import Evaluation
from partwise.evaluate.folds import folds_of
from partwise.evaluate.leakage import without_training
from partwise.evaluate.runs import cross_validate, evaluate_detector
from partwise.imaging.samples import readable
from partwise.training.crops import are_class_folders

_FOLDS = 3


@dataclass(frozen=True)
class Entry:
    """One method's figures in a comparison, or why it has none.

    Attributes
    ----------
    method : str
        As ``--method`` takes it.
    figures : dict of str to float
        "AP50", "AP" and "F1" for a detector; "accuracy" and "mean per class" for a classifier.
    training_seconds, milliseconds_a_picture : float
        With the given number of jobs. Over folds, the median.
    kilobytes : float
        The size of the model file.
    failure : str
        Why the method could not be trained, or empty.
    evaluation : Evaluation or None
        All the figures of a detector.

    Examples
    --------
    >>> train, test = pw.read_dataset("train.json")[:4], pw.read_dataset("test.json")
    >>> (entry,) = pw.compare(train, test, methods=["hog"])
    >>> list(entry.figures)
    ['AP50', 'AP', 'F1']
    """

    method: str
    figures: dict[str, float] = field(default_factory=dict)
    training_seconds: float = 0.0
    milliseconds_a_picture: float = 0.0
    kilobytes: float = 0.0
    failure: str = ""
    evaluation: Evaluation | None = field(default=None, repr=False)


def fitting_methods(dataset: Dataset) -> list[str]:
    if are_class_folders(dataset):
        return list(CLASSIFIERS)
    fits = {
        "pictorial": any(np.isfinite(sample.points).any() for sample in dataset),
        "constellation": len(dataset.counts()) == 1 and len(dataset.labelled()) < len(dataset),
    }
    return [method for method in DETECTORS if fits.get(method, True)]


class _TimedModel:
    """Stands in for a model, and notes what its copies spend and how large they are."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.notes: dict[str, list[float]] = {"training": [], "picture": [], "size": []}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._model, name)

    def fit(self, *arguments: Any, **options: Any) -> "_TimedModel":
        start = time.perf_counter()
        self._model.fit(*arguments, **options)
        self.notes["training"].append(time.perf_counter() - start)
        with tempfile.TemporaryDirectory() as folder:
            self._model.save(path := Path(folder, "model"))
            self.notes["size"].append(path.stat().st_size)
        return self

    def _timed(self, results: Iterator[Any]) -> Iterator[Any]:
        start = time.perf_counter()
        finished = list(results)
        self.notes["picture"].append((time.perf_counter() - start) / max(len(finished), 1))
        return iter(finished)

    def detect_all(self, *arguments: Any, **options: Any) -> Iterator[Any]:
        return self._timed(self._model.detect_all(*arguments, **options))

    def classify_all(self, *arguments: Any, **options: Any) -> Iterator[Any]:
        return self._timed(self._model.classify_all(*arguments, **options))


def _try(
    method: str, train: Dataset, test: Dataset | None, network: str | None, jobs: int | None
) -> Entry:
    evaluation = None
    if method in CLASSIFIERS:
        model: Any = _TimedModel(class_of("classifier").named(method, jobs=jobs))
        if method == "network":
            model.set_params(encoder__network=network)
        whole = train.labelled()
        pairs = [(list(whole), list(test.labelled()))] if test else folds_of(whole, _FOLDS)
        scored = classify_held_out(model, pairs)
        figures = {"accuracy": scored.accuracy, "mean per class": scored.mean_per_class_accuracy}
    else:
        model = _TimedModel(class_of(method)())
        if method == "votes":
            model.set_params(network=network)
        if test:
            model.fit(train, jobs=jobs)
            # `compare` has left the training pictures out already, once for all methods.
            evaluation = evaluate_detector(model, test, include_training=True, jobs=jobs)
        else:
            evaluation = cross_validate(model, train, folds=_FOLDS, jobs=jobs)
        figures = {"AP50": evaluation.mean.ap50, "AP": evaluation.mean.ap, "F1": evaluation.mean.f1}
    training, picture, size = (float(np.median(notes)) for notes in model.notes.values())
    return Entry(method, figures, training, 1e3 * picture, size / 1e3, evaluation=evaluation)


def compare(
    train: Iterable[Sample],
    test: Iterable[Sample] | None = None,
    *,
    methods: Sequence[str] | None = None,
    include_training: bool = False,
    network: PathLike | None = None,
    jobs: int | None = None,
) -> list[Entry]:
    """Train each method with its defaults, and rank them.

    Parameters
    ----------
    train : iterable of Sample
        Labelled pictures.
    test : iterable of Sample, optional
        Without it, ``train`` is cross-validated in three folds.
    methods : sequence of str, optional
        Default: all that fit the data. One that cannot be trained, as when the pretrained network
        cannot be fetched, gets an entry with its ``failure``.
    include_training : bool, default False
        Also score pictures of ``test`` that are in ``train``.
    network : str or Path, optional
        A folder that holds the pretrained network's ``model.safetensors``. Default: fetch it once.
    jobs : int, optional
        Threads. Default: the cores available to the process.

    Returns
    -------
    list of Entry
        The best first.

    Examples
    --------
    >>> train, test = pw.read_dataset("train.json")[:4], pw.read_dataset("test.json")
    >>> (entry,) = pw.compare(train, test, methods=["hog"])
    >>> entry.method, entry.failure
    ('hog', '')
    """
    training = readable(train)
    held_out = None if test is None else readable(test)
    methods = [methods] if isinstance(methods, str) else methods
    known = [*DETECTORS, *CLASSIFIERS]
    for method in methods or ():
        require(method in known, f"There is no method {method!r}; choose {', '.join(known)}.")
    if held_out and not include_training:
        trained_on = frozenset(picture_digests(training, jobs))
        held_out = Dataset(without_training(held_out, trained_on, jobs))
    folder = None if network is None else str(network)
    entries = []
    for method in dict.fromkeys(methods or fitting_methods(training)):
        log.info(f"Trying {method}.")
        try:
            entries.append(_try(method, training, held_out, folder, jobs))
        except PartwiseError as error:
            entries.append(Entry(method, failure=str(error)))
    require(any(entry.figures for entry in entries), entries[0].failure)
    return sorted(
        entries, key=lambda entry: -sum(list(entry.figures.values())[:2]) + bool(entry.failure)
    )


def comparison_table(entries: Sequence[Entry]) -> tuple[list[str], list[list[str]]]:
    """The titles and the rows of the methods that could be trained."""
    names = list(dict.fromkeys(name for entry in entries for name in entry.figures))
    rows = [
        [
            entry.method,
            *(f"{entry.figures[name]:.3f}" if name in entry.figures else "" for name in names),
            f"{entry.training_seconds:.1f}",
            f"{entry.milliseconds_a_picture:.1f}",
            f"{entry.kilobytes:,.0f}",
        ]
        for entry in entries
        if entry.figures
    ]
    return ["method", *names, "training, s", "ms a picture", "model, kB"], rows
