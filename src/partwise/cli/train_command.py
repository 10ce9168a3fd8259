"""``partwise train``"""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from partwise.cli import params
from partwise.cli.claims import claim_model, reads_data
from partwise.cli.classify_command import train_classifier
from partwise.cli.console import counted, progress_bars, say
from partwise.cli.default_method import default_classifier, default_detector
from partwise.cli.evaluate_command import report_figures
from partwise.core.errors import require
from partwise.core.methods import CLASSIFIERS, DETECTORS, class_of

if TYPE_CHECKING:
    from partwise.core.dataset import Dataset

_SUSPECTS_SHOWN = 5


def train(
    data: params.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model to write.")],
    method: Annotated[
        str | None, Option(metavar="NAME", help=f"{', '.join([*DETECTORS, *CLASSIFIERS])}.")
    ] = None,
    labels: params.Labels = None,
    negatives: params.Negatives = None,
    images: params.Images = None,
    split: params.Split = None,
    dot_size: params.DotSize = None,
    turned: params.Turned = False,
    mirror: Annotated[
        bool | None,
        Option(
            "--mirror/--no-mirror",
            help="Whether mirror images are of the same class. Default: told from the labels.",
        ),
    ] = None,
    rotate: Annotated[
        str | None,
        Option(
            metavar="auto|none|quarter|any",
            help="any finds objects at every angle. Default: told from the labels.",
        ),
    ] = None,
    network: params.Network = None,
    features: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="colour-hog, hog31, dalal-triggs or network; for ism also POINTS:sift.",
        ),
    ] = None,
    parts: Annotated[
        list[str] | None,
        Option(
            "--part",
            metavar="NAME=X0,Y0,X1,Y1",
            help="For components: a region, in shares of the object's box. May be repeated.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="NAME=VALUE", help="Another setting of the detector, such as parts=6."
        ),
    ] = None,
    motion: Annotated[
        bool,
        Option("--motion", help="DATA is a fixed camera's video, or frames: learn what moves."),
    ] = False,
    topics: Annotated[
        int | None, Option(min=2, max=1000, metavar="N", help="For plsa and lda. Default: 40.")
    ] = None,
    published: Annotated[
        bool, Option("--published", help="Follow the method's paper, without our departures.")
    ] = False,
    layout: Annotated[
        bool,
        Option("--layout", help="Learn how objects lie to each other, in place of suppression."),
    ] = False,
    validate: Annotated[
        bool, Option("--validate", help="Also report cross-validated AP. Takes four times as long.")
    ] = False,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="The same seed gives the same model.")
    ] = None,
    jobs: params.Jobs = None,
    scheduler: params.Scheduler = None,
) -> None:
    """Learn a detector or a classifier from labelled pictures."""
    from partwise.cli.setting_parser import parse_regions, parse_settings
    from partwise.io.footage import read_motion
    from partwise.training.crops import are_class_folders

    known = [*DETECTORS, *CLASSIFIERS]
    require(method in (None, *known), f"There is no method {method!r}; choose {', '.join(known)}.")
    if motion:
        params.refuse_unused("--motion takes no {}.", images=images, split=split, dot_size=dot_size)
        params.require_folder(negatives, "--negatives")
        dataset = read_motion(data, labels, negatives, turned)
        reads_data(data, (sample.path for sample in dataset))
    else:
        dataset = params.read_data(
            data,
            images,
            split,
            labels,
            negatives,
            params.TRAINING_SPLITS,
            dot_size=dot_size,
            turned=turned,
        )
    claim_model(output)
    if method is None:
        dataset = params.for_default_method(dataset, labels, negatives)
    counts = ", ".join(f"{count} {label}" for label, count in dataset.counts().items())
    say(f"Read {counted(len(dataset), 'picture')} with {counts or 'no objects'}.")
    hand_made = {"--part": parts, "--features": features, "--published": published}
    hand_made_options = [option for option, value in hand_made.items() if value]
    if method is None and are_class_folders(dataset):
        method = default_classifier(hand_made_options, network)
    if method in CLASSIFIERS:
        require(
            not negatives,
            "A classifier needs no --negatives. Make them a class folder of their own.",
        )
        require(not (parts or settings or layout), "--part, --set and --layout are for detectors.")
        require(mirror is None, "--mirror and --no-mirror are for detectors.")
        params.refuse_unused("{} is for detectors.", rotate=rotate)
        with params.connected(scheduler):
            train_classifier(
                dataset.labelled(),
                output,
                method,
                features,
                topics,
                published,
                validate,
                seed or 0,
                jobs,
                network=network,
            )
        return
    require(topics is None, "--topics is for --method plsa or lda.")
    given: dict[str, Any] = {"mirror": mirror, "seed": seed, "features": features, "rotate": rotate}
    given["network"] = network and str(network)
    given["regions"] = parse_regions(parts) if parts else None
    chosen = {name: value for name, value in given.items() if value is not None}
    if method is None:
        names = [*chosen, *(text.partition("=")[0] for text in settings or [])]
        method = default_detector(hand_made_options + ["--layout"] * layout, names)
    require(method == "components" or not parts, "--part is for --method components.")
    if method == "votes":
        require(not published, "--method votes follows no one paper, so it takes no --published.")
    else:
        params.refuse_unused(f"--method {method} takes no {{}}.", network=network)
    build = class_of(method).published if published else class_of(method)
    model = build(**parse_settings(class_of(method), chosen, settings or []))
    model = class_of("layout")(model) if layout else model
    with params.connected(scheduler):
        _train_detector(model, dataset, output, validate, jobs)


def _train_detector(
    model: Any, dataset: "Dataset", output: Path, validate: bool, jobs: int | None
) -> None:
    from partwise.evaluate.detection import spell_thresholds
    from partwise.evaluate.runs import cross_validate

    start = time.perf_counter()
    with progress_bars():
        model.fit(dataset, jobs=jobs).save(output)
    say(
        f"Trained in {time.perf_counter() - start:.1f} s and wrote {output}. Its threshold is "
        f"{spell_thresholds(model.thresholds_)}."
    )
    if model.nominal_:
        say("It learned from dots, so it counts and places objects. Its boxes' sizes are nominal.")
    if model.turning_ == "searched":
        say("It searches every angle, which takes many times as long. --angles narrows that.")
    if model.suspects_:
        say(f"Possibly unlabelled: {counted(len(model.suspects_), 'place')}. The likeliest:")
    for suspect in model.suspects_[:_SUSPECTS_SHOWN]:
        x0, y0, x1, y1 = suspect.box
        say(f"  {suspect.name}: {suspect.label} at x {x0:.0f}..{x1:.0f}, y {y0:.0f}..{y1:.0f}")
    if validate:
        with progress_bars():
            evaluation = cross_validate(model, dataset, jobs=jobs)
        report_figures(evaluation, "Cross-validated on")
