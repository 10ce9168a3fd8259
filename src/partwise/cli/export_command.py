"""``partwise export``"""

from pathlib import Path
from typing import Annotated

from typer import Option

from partwise.cli import params
from partwise.cli.claims import claim
from partwise.cli.console import say
from partwise.core.errors import require
from partwise.core.ownership import guard

_READERS = {".onnx": "an ONNX runtime", ".xml": "cv2.CascadeClassifier"}


def export(
    model: params.Model,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The .onnx or .xml file to write.")
    ],
    label: Annotated[
        str | None, Option(metavar="NAME", help="For a cascade: the class, if it has several.")
    ] = None,
) -> None:
    """Write a votes model as ONNX, or a cascade for OpenCV."""
    from partwise.io import exporting
    from partwise.io.models import load

    reader = _READERS.get(output.suffix.lower())
    require(reader, f"{output}: the name must end in .onnx or, for OpenCV, in .xml.")
    guard().reads([model])
    claim(output)
    exporting.export(load(model), output, label)
    say(f"Wrote {output}. Open it with {reader}.")
