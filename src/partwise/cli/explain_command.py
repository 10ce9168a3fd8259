"""``partwise explain``"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from partwise.cli import params
from partwise.cli.claims import claim
from partwise.cli.console import say
from partwise.core.errors import require
from partwise.core.files import replacing
from partwise.core.ownership import guard

_FORMATS = ("png", "jpg", "svg", "pdf")


def explain(
    model: params.Model,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE.png", help="The figure to write.")
    ],
    image: Annotated[Path | None, Argument(metavar="[IMAGE]", help="A picture to look at.")] = None,
) -> None:
    """Draw what a model learned, or what it sees in a picture."""
    from partwise.io.models import load_for
    from partwise.plot import explain as figures

    kind = output.suffix.lower().lstrip(".")
    require(
        kind in _FORMATS, f"{output}: a figure's name must end in one of: {', '.join(_FORMATS)}."
    )
    guard().reads([model, image])
    claim(output)
    figure = figures.explain(load_for(model, "detect", "classify"), image)
    with replacing(output) as stream:
        figure.savefig(stream, format=kind, dpi=110)
    say(f"Wrote {output}.")
