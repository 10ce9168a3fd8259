"""``partwise export``"""

from pathlib import Path
from typing import Annotated

from typer import Option

from partwise.cli import params
from partwise.cli.claims import claim
from partwise.cli.console import say
from partwise.core.errors import require
from partwise.core.ownership import guard


def export(
    model: params.Model,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE.xml", help="The file to write.")
    ],
    label: Annotated[
        str | None, Option(metavar="NAME", help="The class, if there are several.")
    ] = None,
) -> None:
    """Write a cascade for OpenCV."""
    from partwise.io import opencv_xml
    from partwise.io.models import load

    require(output.suffix.lower() == ".xml", f"{output}: OpenCV needs the name to end in .xml.")
    guard().reads([model])
    claim(output)
    opencv_xml.export(load(model), output, label)
    say(f"Wrote {output}. Open it with cv2.CascadeClassifier.")
