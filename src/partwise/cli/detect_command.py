"""``partwise detect`` and ``partwise propose``"""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from partwise.cli import params
from partwise.cli.console import counted, say
from partwise.core.errors import require
from partwise.core.ownership import guard

Output = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE.json", help="Or a folder. Default: standard output."),
]
Format = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="json, jsonl, or labels: coco, csv, cvat, voc, yolo, labelme, yolo-obb, dota, "
        "rolabelimg. Default: by the name.",
    ),
]
Draw = Annotated[
    Path | None, Option(metavar="DIR", help="Write annotated pictures and videos here.")
]
HeatMap = Annotated[Path | None, Option(metavar="DIR", help="Write heat maps of the score here.")]
Masks = Annotated[
    Path | None, Option(metavar="DIR", help="Write PNG masks here, if the model outlines.")
]
Counts = Annotated[
    Path | None, Option(metavar="FILE.csv", help="Write a count for each picture and class.")
]
Table = Annotated[
    Path | None, Option(metavar="FILE.csv", help="Write each object's place, size and intensity.")
]
PixelSize = Annotated[
    float | None, Option(metavar="N", help="For --table: the side of a pixel, in your unit.")
]
Crops = Annotated[Path | None, Option(metavar="DIR", help="Write a picture of each object here.")]
Parts = Annotated[bool, Option("--parts", help="For --draw: also the boxes of the parts.")]
Track = Annotated[
    bool, Option("--track", help="Give each object of a video an id, and count it once.")
]
Line = Annotated[
    tuple[float, float, float, float] | None,
    Option(metavar="X0 Y0 X1 Y1", help="Track, and count the crossings of this line."),
]
Resume = Annotated[
    bool, Option("--resume", help="Go on with the .jsonl output of an interrupted run.")
]
Threshold = Annotated[
    float | None, Option(metavar="T", help="The lowest score, in 0..1. Default: the model's own.")
]
Region = Annotated[
    tuple[float, float, float, float] | None,
    Option(metavar="X0 Y0 X1 Y1", help="Search this part of each picture alone."),
]
MaxDetections = Annotated[
    int | None, Option(metavar="N", help="For each picture. Default: no limit.")
]


def detect(
    model: params.Model,
    sources: params.Sources,
    output: Output = None,
    format: Format = None,
    draw: Draw = None,
    parts: Parts = False,
    heat_map: HeatMap = None,
    masks: Masks = None,
    counts: Counts = None,
    table: Table = None,
    pixel_size: PixelSize = None,
    crops: Crops = None,
    track: Track = False,
    line: Line = None,
    resume: Resume = False,
    threshold: Threshold = None,
    region: Region = None,
    min_size: params.MinSize = None,
    max_size: params.MaxSize = None,
    scale_step: params.ScaleStep = None,
    angles: params.Angles = None,
    min_neighbours: params.MinNeighbours = None,
    exact: params.Exact = False,
    max_detections: MaxDetections = None,
    images: params.Images = None,
    split: params.Split = None,
    jobs: params.Jobs = None,
    scheduler: params.Scheduler = None,
) -> None:
    """Find objects in pictures or videos."""
    from partwise.cli.batch import Batch, Destinations, choose_format
    from partwise.io.models import find_model, load_for

    detector = load_for(model, "detect")
    params.apply_exact(detector, exact)
    require(
        detector.outlines or not masks,
        "--masks needs a model that outlines: --method ism, dpm trained with masks, or any "
        "method with --set stages=outline.",
    )
    where: dict[str, Any] = {"region": region, "min_size": min_size, "max_size": max_size}
    where |= {"scale_step": scale_step, "angles": angles}
    which: dict[str, Any] = {"threshold": threshold, "max_detections": max_detections}
    which |= {"min_neighbours": min_neighbours}
    destinations = Destinations(
        output,
        choose_format(format, output),
        draw,
        masks,
        heat_map,
        counts,
        resume,
        table=table,
        pixel_size=pixel_size,
        crops=crops,
        parts=parts,
        track=track or bool(line),
        line=line,
    )
    guard().reads([find_model(model)])
    pictures = params.read_sources(sources, images, split, destinations.folders)
    run = _run_digest(find_model(model), where, which, exact) if destinations.journaled else ""
    batch = Batch(pictures, detector.classes_, destinations, run)
    with params.connected(scheduler):
        tally = batch.run(
            lambda inputs: detector.detect_all(inputs, jobs=jobs, **where, **which),
            jobs,
            heat_of=lambda image: detector.heat_map(image, **where),
        )
    earlier = f", of which {len(batch.done)} had been done" if batch.done else ""
    if detector.nominal_:
        say("The model learned from dots: its boxes' sizes are nominal, and are not measured.")
    for sentence in tally.summary(earlier):
        say(sentence)


def _run_digest(model: Path, *settings: Any) -> str:
    """What a resumed run must share with the one that it continues."""
    return hashlib.sha256(model.read_bytes() + repr(settings).encode()).hexdigest()[:12]


def propose(
    sources: params.Sources,
    output: Output = None,
    format: Format = None,
    draw: Draw = None,
    max_detections: Annotated[
        int, Option(min=1, metavar="N", help="For each picture. Default: 100.")
    ] = 100,
    images: params.Images = None,
    split: params.Split = None,
    jobs: params.Jobs = None,
) -> None:
    """List windows that are likely to hold an object of any class."""
    from partwise.cli.batch import Batch, Destinations, choose_format
    from partwise.imaging.samples import map_pictures
    from partwise.methods.objectness.objectness import Objectness

    model = Objectness.shipped()
    destinations = Destinations(output, choose_format(format, output), draw)
    pictures = params.read_sources(sources, images, split, destinations.folders)

    def search(batch: Iterator[Any]) -> Iterator[Any]:
        return map_pictures(
            lambda image, _: model.propose(image, max_detections), batch, jobs, "Proposing", None
        )

    tally = Batch(pictures, ["object"], destinations).run(search, jobs)
    windows = counted(tally.objects.total(), "window")
    say(f"Proposed {windows} in {counted(tally.pictures, 'picture')}.")
