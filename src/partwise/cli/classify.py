"""``partwise classify``, and what ``train`` and ``evaluate`` do for classifiers."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from partwise.cli import options
from partwise.cli.console import counted, printable, progress_bars, say
from partwise.cli.detect import gather_pictures
from partwise.core.errors import require

if TYPE_CHECKING:
    from partwise.classify.classifier import ImageClassifier
    from partwise.core.dataset import Dataset
    from partwise.evaluate.classification import Classification

CLASSIFIERS = ("fisher", "vlad", "spm", "bow", "gist", "naive-bayes", "plsa", "lda")  # best first
_FOLDS = 4
_WIDEST_MATRIX = 25


def classify(
    model: options.Model,
    sources: options.Sources,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE.csv", help="Default: standard output.")
    ] = None,
    images: options.Images = None,
    jobs: options.Jobs = None,
) -> None:
    """Give each picture its likeliest class."""
    from partwise.io.models import load_for
    from partwise.io.results import as_csv

    classifier = load_for(model, "classify").set_params(jobs=jobs)
    pictures = gather_pictures(sources, images, [])
    if output:
        options.check_output(output, [model, *sources, *(sample.path for sample in pictures)])
    with progress_bars():
        results = zip(pictures, classifier.classify_all(pictures), strict=True)
        rows = [
            (sample.name, classifier.classes_[own.argmax()], own.max())
            for sample, own in results
            if own is not None
        ]
    if rows or not output:  # a run that read nothing does not replace earlier results
        options.write_text(as_csv(rows), output)
    say(f"Classified {counted(len(rows), 'picture')}.")


def train_classifier(
    dataset: "Dataset",
    output: Path,
    method: str,
    features: str | None,
    topics: int | None,
    published: bool,
    validate: bool,
    seed: int,
    jobs: int | None,
) -> None:
    from partwise.classify.classifier import ImageClassifier
    from partwise.features.catalogue import local_extractor

    model = ImageClassifier.named(method, published=published, jobs=jobs)
    start = time.perf_counter()
    available = model.get_params()
    model.set_params(**{name: seed for name in available if name.endswith("__seed")})
    given = {
        "--features": ("encoder__extractor", features and local_extractor(features, 4)),
        "--topics": ("learner__topics", topics),
    }
    for option, (name, value) in given.items():
        if value:
            require(name in available, f"--method {method} takes no {option}.")
            model.set_params(**{name: value})
    unlabelled = "learner__topics" in available and len(dataset.counts()) == 1
    require(not (unlabelled and validate), "Topics without class folders cannot be validated.")
    with progress_bars():
        model.fit([sample.image for sample in dataset] if unlabelled else dataset).save(output)
    say(f"Trained in {time.perf_counter() - start:.1f} s and wrote {output}.")
    if validate:
        report_classes(_cross_validated(model, dataset), as_json=False)


def _cross_validated(model: "ImageClassifier", dataset: "Dataset") -> "Classification":
    import numpy as np
    from sklearn.base import clone

    from partwise.evaluate.classification import score_classes
    from partwise.evaluate.detection import deal_folds

    folds, truth, chances = deal_folds(dataset, _FOLDS), [], []
    for fold in range(_FOLDS):
        rest, held = (
            [sample for sample, own in zip(dataset, folds, strict=True) if (own == fold) == side]
            for side in (False, True)
        )
        with progress_bars():
            fitted = clone(model).fit(rest)
            for sample, own in zip(held, fitted.classify_all(held), strict=True):
                if own is not None:
                    truth.append(sample.labels[0])
                    chances.append(np.zeros(len(model.classes_)))
                    chances[-1][np.searchsorted(model.classes_, fitted.classes_)] = own
    return score_classes(truth, np.array(chances), model.classes_)


def score_classifier(model: "ImageClassifier", dataset: "Dataset") -> "Classification":
    import numpy as np

    from partwise.classify.classifier import labels_of
    from partwise.evaluate.classification import score_classes

    truth = labels_of(dataset)
    score_classes(truth, np.zeros((len(truth), len(model.classes_))), model.classes_)  # fails early
    with progress_bars():
        scored = [
            pair
            for pair in zip(truth, model.classify_all(dataset), strict=True)
            if pair[1] is not None
        ]
    return score_classes(
        [label for label, _ in scored], np.array([own for _, own in scored]), model.classes_
    )


def report_classes(result: "Classification", as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.as_dict()))
        return
    print(
        f"Scored on {counted(result.pictures, 'picture')}: accuracy {result.accuracy:.3f}, "
        f"mean per-class accuracy {result.mean_per_class_accuracy:.3f}, mean rank "
        f"{result.mean_rank:.2f}."
    )
    names, count = list(map(printable, result.labels)), len(result.labels)
    width = max(map(len, [*names, "class"]))
    columns = range(count if count <= _WIDEST_MATRIX else 0)
    print(f"    {'class':{width}}  right" + "".join(f"{column + 1:5}" for column in columns))
    for number, (label, row) in enumerate(zip(result.labels, result.confusion, strict=True)):
        if label in result.per_class_accuracy:
            cells = "".join(f"{row[column] or '.':>5}" for column in columns)
            print(
                f"{number + 1:3} {names[number]:{width}}  "
                f"{result.per_class_accuracy[label]:.3f}{cells}"
            )
    print(
        "Rows are true classes, and columns the model's."
        if columns
        else "--json has the confusion matrix."
    )
