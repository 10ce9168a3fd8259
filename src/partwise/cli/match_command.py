"""``partwise match``"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from partwise.cli import params
from partwise.cli.claims import PictureNames, claim
from partwise.cli.console import say
from partwise.core.errors import require
from partwise.core.ownership import guard


def match(
    template: Annotated[Path, Argument(metavar="TEMPLATE", help="A picture of the shape alone.")],
    image: Annotated[Path, Argument(metavar="IMAGE", help="The picture to search.")],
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
    max_detections: Annotated[
        int | None, Option(min=1, metavar="N", help="Default: no limit.")
    ] = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Write the annotated picture here.")
    ] = None,
    jobs: params.Jobs = None,
) -> None:
    """Find a template in a picture, at any angle and scale, with no training."""
    from partwise.imaging.decode import read_header
    from partwise.methods.shapes.correlation import match_template
    from partwise.methods.shapes.generalized import match_shape
    from partwise.plot.annotate import annotate, save_picture

    require(
        method in ("shape", "correlation"),
        f"There is no method {method!r}; choose shape or correlation.",
    )
    require(
        method == "shape" or angles is None,
        "Correlation matches upright templates only; leave out --angles.",
    )
    guard().reads([template, image])
    claim(output)
    drawn = PictureNames([image]).claim(draw).values()
    given: dict[str, Any] = {"angles": angles, "scales": scales, "threshold": threshold}
    chosen = {name: value for name, value in given.items() if value is not None}
    search = match_shape if method == "shape" else match_template
    found = search(template, image, max_matches=max_detections, jobs=jobs, **chosen)
    params.write_rows(found.as_rows(), output)
    for path in drawn:
        save_picture(annotate(image, found.as_detections(read_header(image).size)), path)
    say(f"Found {len(found)} {'match' if len(found) == 1 else 'matches'}.")
