"""``partwise evaluate``"""

import json
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from partwise.cli import params
from partwise.cli.claims import claim
from partwise.cli.classify_command import report_classes
from partwise.cli.console import counted, print_table, printable, progress_bars, say
from partwise.core.ownership import guard

if TYPE_CHECKING:
    from partwise.evaluate.detection import Evaluation

_MOST_CONFUSED = 12  # classes, whose confusion matrix still fits a terminal


def evaluate(
    model: params.Model,
    data: params.Data,
    as_json: Annotated[
        bool, Option("--json", help="Print all figures and curves as JSON.")
    ] = False,
    report: params.Report = None,
    labels: params.Labels = None,
    negatives: params.Negatives = None,
    images: params.Images = None,
    split: params.Split = None,
    dot_size: params.DotSize = None,
    turned: params.Turned = False,
    min_size: params.MinSize = None,
    max_size: params.MaxSize = None,
    scale_step: params.ScaleStep = None,
    angles: params.Angles = None,
    exact: params.Exact = False,
    include_training: params.IncludeTraining = False,
    jobs: params.Jobs = None,
    scheduler: params.Scheduler = None,
) -> None:
    """Score a model on labelled pictures."""
    from partwise.evaluate.classification import evaluate_classifier, evaluate_presence
    from partwise.evaluate.detection import Evaluation
    from partwise.evaluate.runs import evaluate_detector
    from partwise.io.models import load_for
    from partwise.training.crops import is_crop

    loaded = load_for(model, "detect", "classify")
    params.apply_exact(loaded, exact)
    dataset = params.read_data(
        data, images, split, labels, negatives, params.TEST_SPLITS, dot_size=dot_size, turned=turned
    )
    guard().reads([model])
    claim(report)
    search: dict[str, Any] = {"min_size": min_size, "max_size": max_size}
    search |= {"scale_step": scale_step, "angles": angles}
    scoring: dict[str, Any] = {"include_training": include_training}
    result: Any
    with params.connected(scheduler), progress_bars():
        if loaded.method == "classifier":
            params.refuse_unused("A classifier takes no {}.", negatives=negatives, **search)
            loaded.set_params(jobs=jobs)
            result = evaluate_classifier(loaded, dataset.labelled(), **scoring)
        elif loaded.method == "constellation" and all(map(is_crop, dataset.labelled())):
            params.refuse_unused("Crops are judged whole, without {}.", **search)
            result = evaluate_presence(loaded, dataset, jobs=jobs, **scoring)
        else:
            options = scoring | search
            result = evaluate_detector(loaded, dataset, labels=labels, jobs=jobs, **options)
    if as_json:
        print(json.dumps(result.as_dict()))
    elif isinstance(result, Evaluation):
        report_figures(result, "Scored on")
    else:
        report_classes(result)
    if report:
        from partwise.report.pages import write_report

        write_report(result, report, title=f"{model.name} on {data.absolute().name}")
        say(f"Wrote {report}.")


def report_figures(evaluation: "Evaluation", how: str) -> None:
    from partwise.core.dataset import are_dots
    from partwise.evaluate.detection import NOTHING, figure_table, spell_thresholds

    print(f"{how} {counted(evaluation.pictures, 'picture')}.")
    print_table(*figure_table(evaluation))
    print("AP is COCO's, over IoU 0.5 to 0.95. EER: equal error rate. miss: log-average miss rate.")
    thresholds = spell_thresholds(evaluation.thresholds)
    print(f"Precision, recall, F1 and the counts are at the model's threshold, {thresholds}.")
    if are_dots(evaluation.samples) or any(found.nominal for found in evaluation.found):
        print("With dots, a detection is right if its centre lies within half the object's size.")
    if 1 < len(evaluation.classes) <= _MOST_CONFUSED:
        names = [*evaluation.classes, NOTHING]
        rows = zip(names, evaluation.confusion.tolist(), strict=True)
        titles = ["true \\ found", *map(printable, names)]
        print_table(titles, [[name, *map(str, counts)] for name, counts in rows])
    if any(figures.objects == 0 for figures in evaluation.classes.values()):
        print("A class without objects had false positives, which count against precision and F1.")
