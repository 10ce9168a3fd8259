"""``partwise explain``"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from partwise.cli import params
from partwise.cli.claims import claim
from partwise.cli.console import progress_bars, say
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
    data: Annotated[
        Path | None,
        Option("--data", metavar="DATA", help="Show real patches of this training data."),
    ] = None,
    images: params.Images = None,
    split: params.Split = None,
) -> None:
    """Draw what a model learned, or what it sees in a picture."""
    from partwise.io.models import load_for
    from partwise.plot import explain as figures

    kind = output.suffix.lower().lstrip(".")
    require(
        kind in _FORMATS, f"{output}: a figure's name must end in one of: {', '.join(_FORMATS)}."
    )
    dataset = None
    if data is None:
        params.refuse_unused("{} needs --data.", images=images, split=split)
    else:
        dataset = params.read_data(data, images, split, None, None, params.TRAINING_SPLITS)
    guard().reads([model, image])
    claim(output)
    with progress_bars():
        figure = figures.explain(load_for(model, "detect", "classify"), image, data=dataset)
    with replacing(output) as stream:
        figure.savefig(stream, format=kind, dpi=110)
    say(f"Wrote {output}.")
