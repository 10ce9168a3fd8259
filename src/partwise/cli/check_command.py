"""``partwise check``"""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from partwise.cli import params
from partwise.cli.console import counted, print_table, printable, progress_bars

_PROBLEMS_SHOWN = 50


def check(
    data: params.Data,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    labels: params.Labels = None,
    negatives: params.Negatives = None,
    images: params.Images = None,
    split: params.Split = None,
    dot_size: params.DotSize = None,
    jobs: params.Jobs = None,
) -> None:
    """Say what a data set holds, what is wrong with it, and what training will cost."""
    from partwise.report.check import check_dataset

    with progress_bars():
        found = check_dataset(
            data,
            jobs=jobs,
            images=images,
            split=split,
            labels=labels,
            negatives=negatives,
            dot_size=dot_size,
        )
    if as_json:
        print(json.dumps(asdict(found)))
        raise typer.Exit(int(found.errors > 0))
    print(
        f"{counted(found.images, 'picture')} ({found.backgrounds} without objects) and "
        f"{counted(found.objects, 'object')}: {found.ignored} ignored, {found.with_masks} with "
        "masks, "
        f"{found.with_points} with points."
    )
    rows = []
    for name, count in found.labels.items():
        spreads = found.sizes[name].values()
        cells = [f"{median:.4g} ({low:.4g} to {high:.4g})" for _, low, median, high, _ in spreads]
        rows.append([name, str(count), *cells])
    print_table(["class", "objects", "width", "height", "width / height"], rows)
    print("Sizes are medians in pixels, with the range of the middle 80%.")
    print(f"{counted(len(found.problems), 'problem')}{':' if found.problems else '.'}")
    for problem in found.problems[:_PROBLEMS_SHOWN]:
        print(f"  {printable(problem)}")
    if len(found.problems) > _PROBLEMS_SHOWN:
        print("  --json lists them all.")
    for method, cost in found.training.items():
        print(
            f"--method {method} is likely to train in about {cost['seconds']} s on two cores, in "
            f"{cost['megabytes']} MB."
        )
    raise typer.Exit(int(found.errors > 0))
