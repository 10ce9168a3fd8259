"""``partwise compare`` and ``partwise models``"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from partwise.cli import params
from partwise.cli.claims import claim
from partwise.cli.console import print_table, printable, progress_bars, say
from partwise.core.errors import require
from partwise.core.methods import CLASSIFIERS


def compare(
    train: Annotated[Path, Argument(metavar="TRAIN", help="Labelled pictures, as for train.")],
    test: Annotated[
        Path | None,
        Argument(metavar="[TEST]", help="Others to score on. Default: three folds of TRAIN."),
    ] = None,
    report: params.Report = None,
    methods: Annotated[
        list[str] | None, Option("--method", metavar="NAME", help="Only this one. May be repeated.")
    ] = None,
    labels: params.Labels = None,
    negatives: params.Negatives = None,
    images: params.Images = None,
    include_training: params.IncludeTraining = False,
    network: params.Network = None,
    jobs: params.Jobs = None,
) -> None:
    """Train every method that fits the data, and tabulate how they do."""
    from partwise.report import compare as comparing
    from partwise.report.pages import write_report

    require(
        test or not include_training, "--include-training needs TEST. Folds are always held out."
    )
    require(
        not (negatives and methods and set(methods) <= set(CLASSIFIERS)),
        "A classifier needs no --negatives. Make them a class folder of their own.",
    )
    first = params.read_data(train, images, None, labels, negatives, params.TRAINING_SPLITS)
    if not methods:
        first = params.for_default_method(first, labels, negatives)
    second = test and params.read_data(test, images, None, labels, None, params.TEST_SPLITS)
    claim(report)
    with progress_bars():
        entries = comparing.compare(
            first,
            second or None,
            methods=methods,
            include_training=include_training,
            network=network,
            jobs=jobs,
        )
    print(f"Scored on {printable(str(test))}." if test else "Cross-validated in three folds.")
    print_table(*comparing.comparison_table(entries))
    for entry in entries:
        if entry.failure:
            print(f"{entry.method} was left out: {printable(entry.failure)}")
    if report:
        write_report(entries, report, title=f"Methods on {train.name}")
        say(f"Wrote {report}.")


def models() -> None:
    """List the ready-made models, with their data and their accuracy."""
    from partwise.io.models import TERMS, ready_made

    for name, about in ready_made().items():
        print(
            f"{name}\n  {about['finds']}\n  Data: {about['credit']}\n  Measured: "
            f"{about['accuracy']}"
        )
    print(TERMS)
