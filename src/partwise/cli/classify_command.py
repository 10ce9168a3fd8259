"""``partwise classify``, and what ``train`` and ``evaluate`` do for classifiers."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from partwise.cli import params
from partwise.cli.claims import claim
from partwise.cli.console import counted, printable, progress_bars, say
from partwise.core.errors import require
from partwise.core.ownership import guard

if TYPE_CHECKING:
    from partwise.core.dataset import Dataset
    from partwise.evaluate.classification import Classification

_FOLDS = 4
_WIDEST_MATRIX = 25


def classify(
    model: params.Model,
    sources: params.Sources,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE.csv", help="Default: standard output.")
    ] = None,
    images: params.Images = None,
    split: params.Split = None,
    jobs: params.Jobs = None,
    scheduler: params.Scheduler = None,
) -> None:
    """Give each picture its likeliest class."""
    from partwise.io.models import load_for
    from partwise.io.writers import csv_line

    loaded = load_for(model, "classify")
    pictures = params.read_sources(sources, images, split)
    guard().reads([model])
    claim(output)
    with params.connected(scheduler), progress_bars():
        lines = [
            csv_line(sample.name, verdict[0], f"{verdict[1]:.6f}")
            for sample, verdict in zip(pictures, _verdicts(loaded, pictures, jobs), strict=True)
            if verdict
        ]
    if lines or not output:  # a run that read nothing does not replace earlier results
        params.write_text([csv_line("file_name", "label", "score"), *lines], output)
    say(f"Classified {counted(len(lines), 'picture')}.")


def _verdicts(
    model: Any, pictures: "Dataset", jobs: int | None
) -> Iterator[tuple[str, float] | None]:
    if model.method == "constellation":
        for chance in model.presence_of(pictures, jobs=jobs):
            yield None if chance is None else ("present" if chance >= 0.5 else "absent", chance)
    else:
        for chances in model.set_params(jobs=jobs).classify_all(pictures):
            if chances is None:
                yield None
            else:
                yield str(model.classes_[chances.argmax()]), float(chances.max())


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
    network: Path | None = None,
) -> None:
    from partwise.classify.classifier import ImageClassifier
    from partwise.evaluate.classification import classify_held_out
    from partwise.evaluate.folds import folds_of

    model = ImageClassifier.named(method, published=published, jobs=jobs)
    start = time.perf_counter()
    available = model.get_params()
    model.set_params(**{name: seed for name in available if name.endswith("__seed")})
    given = {
        "--features": ("encoder__extractor", features),
        "--topics": ("learner__topics", topics),
    }
    for option, (name, value) in given.items():
        if value is not None:
            require(name in available, f"--method {method} takes no {option}.")
            setting = _word_extractor(str(value), network) if option == "--features" else value
            model.set_params(**{name: setting})
    if network:
        uses_network = "network" in (method, features)
        require(uses_network, "--network is for --method network or --features network.")
    if method == "network":
        model.set_params(encoder__network=network)
    unlabelled = "learner__topics" in available and len(dataset.counts()) == 1
    require(not (unlabelled and validate), "Topics without class folders cannot be validated.")
    with progress_bars():
        model.fit([sample.image for sample in dataset] if unlabelled else dataset).save(output)
    say(f"Trained in {time.perf_counter() - start:.1f} s and wrote {output}.")
    if validate:
        with progress_bars():
            result = classify_held_out(model, folds_of(dataset, _FOLDS))
        report_classes(result)


def _word_extractor(features: str, network: Path | None) -> Any:
    from partwise.features.catalogue import local_extractor
    from partwise.features.local import GridPatches
    from partwise.features.network_features import NetworkFeatures

    if features == "network":  # a cell of the deeper layer already sees a whole patch
        return GridPatches(grid=NetworkFeatures(cell_size=16, stride=16, network=network), side=1)
    return local_extractor(features, 4)


def report_classes(result: "Classification") -> None:
    print(result.summary())
    names = list(map(printable, result.labels))
    count = len(result.labels)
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
