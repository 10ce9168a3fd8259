"""``partwise match`` and ``partwise circles``"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from partwise.cli import params
from partwise.cli.console import counted, say
from partwise.cli.detect_command import Counts, Draw, MaxDetections, PixelSize, Region, Table
from partwise.core.errors import require
from partwise.core.ownership import guard

if TYPE_CHECKING:
    from partwise.cli.batch import Destinations
    from partwise.core.detections import Detections
    from partwise.io.frames import Frame


def match(
    template: Annotated[Path, Argument(metavar="TEMPLATE", help="A picture of the shape alone.")],
    sources: params.Sources,
    output: params.JsonOutput = None,
    angles: Annotated[
        tuple[float, float] | None,
        Option(metavar="A B", help="Degrees, counter-clockwise. Default: the whole turn."),
    ] = None,
    scales: Annotated[
        tuple[float, float] | None, Option(metavar="A B", help="Default: 0.75 1.35.")
    ] = None,
    method: Annotated[
        str,
        Option(
            metavar="NAME", help="shape matches edges; correlation matches upright grey values."
        ),
    ] = "shape",
    threshold: Annotated[
        float | None,
        Option(metavar="T", help="The lowest score. Default: 0.6, or 0.7 for correlation."),
    ] = None,
    max_detections: MaxDetections = None,
    region: Region = None,
    draw: Draw = None,
    counts: Counts = None,
    table: Table = None,
    pixel_size: PixelSize = None,
    jobs: params.Jobs = None,
) -> None:
    """Find a template in pictures or videos, at any angle and scale, with no training."""
    from partwise.cli.batch import Destinations
    from partwise.imaging.decode import read_header
    from partwise.methods.shapes.correlation import ToneMatcher
    from partwise.methods.shapes.generalized import ShapeMatcher

    require(
        method in ("shape", "correlation"),
        f"There is no method {method!r}; choose shape or correlation.",
    )
    require(
        method == "shape" or angles is None,
        "Correlation matches upright templates only; leave out --angles.",
    )
    guard().reads([template])
    kind = ShapeMatcher if method == "shape" else ToneMatcher
    matcher = kind(template, **_given(angles=angles, scales=scales))
    options = _options(threshold, max_detections, region)
    width = read_header(template).size[0]

    def search(image: Any, jobs: int) -> "Detections":
        return matcher.match(image, jobs=jobs, **options).as_detections(read_header(image).size)

    def describe(side: float, angle: float) -> dict[str, float]:
        return {"angle": angle, "scale": side / width}

    to = Destinations(output, "json", draw, counts=counts, table=table, pixel_size=pixel_size)
    found, pictures = _run(sources, "match", to, search, describe, jobs, besides=template)
    say(f"Found {found} {'match' if found == 1 else 'matches'} in {counted(pictures, 'picture')}.")


def circles(
    sources: params.Sources,
    radii: Annotated[
        tuple[float, float], Option(metavar="A B", help="The smallest and the largest, in pixels.")
    ],
    output: params.JsonOutput = None,
    threshold: Annotated[
        float | None, Option(metavar="T", help="The lowest score. Default: 0.6.")
    ] = None,
    max_detections: MaxDetections = None,
    region: Region = None,
    draw: Draw = None,
    counts: Counts = None,
    table: Table = None,
    pixel_size: PixelSize = None,
    jobs: params.Jobs = None,
) -> None:
    """Find circles, such as pipes, coins and washers, in pictures or videos."""
    from partwise.cli.batch import Destinations
    from partwise.imaging.decode import read_header
    from partwise.methods.shapes.circles import check_radii, find_circles
    from partwise.methods.shapes.discs import as_discs, measure_discs

    check_radii(radii)
    options = _options(threshold, max_detections, region)

    def search(image: Any, jobs: int) -> "Detections":
        return as_discs(find_circles(image, radii, jobs=jobs, **options), read_header(image).size)

    to = Destinations(output, "json", draw, counts=counts, table=table, pixel_size=pixel_size)
    to = replace(to, measure=measure_discs)
    found, pictures = _run(
        sources, "circle", to, search, lambda side, _: {"radius": side / 2}, jobs
    )
    say(f"Found {counted(found, 'circle')} in {counted(pictures, 'picture')}.")


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _options(threshold: float | None, most: int | None, region: Any) -> dict[str, Any]:
    require(most is None or most >= 1, f"--max-detections is {most}, but it must be at least 1.")
    return _given(threshold=threshold, max_matches=most, region=region)


def _run(
    sources: list[Path],
    label: str,
    to: "Destinations",
    search: Callable[[Any, int], "Detections"],
    describe: Callable[[float, float], dict[str, float]],
    jobs: int | None,
    besides: Path | None = None,
) -> tuple[int, int]:
    """Returns how many matches and pictures there were.

    ``describe`` gives a row's own keys, from the width and the angle of the match's frame.
    """
    from partwise.cli.batch import Batch
    from partwise.core.dataset import Dataset
    from partwise.core.ownership import real_path
    from partwise.imaging.decode import read_header
    from partwise.imaging.samples import map_pictures
    from partwise.io.frames import is_video

    pictures = params.read_sources(sources, None, None, to.folders)
    is_alone = len(sources) == 1 and [sample.path for sample in pictures] == sources
    if is_alone and not is_video(sources[0]):
        read_header(sources[0])  # with nothing else to search, a bad picture is bad input
    if besides and besides not in sources:
        others = [
            sample for sample in pictures if real_path(Path(sample.name)) != real_path(besides)
        ]
        if 0 < len(others) < len(pictures):
            say("The template lies among the pictures, and is not searched.")
            pictures = Dataset(others)

    def rows_of(frame: "Frame", found: "Detections") -> list[dict[str, Any]]:
        assert found.corners is not None and found.angles is not None
        place = {} if is_alone and not frame.place else {"file_name": frame.sample.name}
        rows = []
        for corners, angle, score in zip(found.corners, found.angles, found.scores, strict=True):
            x, y = corners.mean(axis=0)
            row = {"x": x, "y": y, **describe(math.dist(*corners[:2]), angle), "score": score}
            rows.append(place | frame.place | {key: round(float(row[key]), 4) for key in row})
        return rows

    def search_all(images: Iterator[Any]) -> Iterator[Any]:
        return map_pictures(search, images, jobs, "Matching", None)

    tally = Batch(pictures, [label], replace(to, rows_of=rows_of)).run(search_all, jobs)
    return tally.objects.total(), tally.pictures
