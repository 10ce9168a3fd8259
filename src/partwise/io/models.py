"""Opening a model file of any method."""

import json
import os
from pathlib import Path
from typing import Any

from partwise.core.errors import PartwiseError, require
from partwise.core.files import PathLike
from partwise.core.methods import METHODS, class_of
from partwise.core.model_file import is_model_file, read_model_file

_USES = {"classifier": ["classify"], "index": ["search"], "constellation": ["classify", "detect"]}
_READY = Path(__file__).parent.parent / "ready"
TERMS = (
    "The models hold weights and no pictures. The terms of their data may still apply to your use."
)


def ready_made() -> dict[str, dict[str, str]]:
    """For each model that ships: what it finds, the credit for its data, and its accuracy."""
    return json.loads((_READY / "about.json").read_bytes())


def find_model(path: PathLike) -> Path:
    """A file of that name comes before a ready-made model."""
    shipped = not Path(path).is_file() and os.fspath(path) in ready_made()
    return _READY / f"{os.fspath(path)}.pw" if shipped else Path(path)


def saved_method(path: Path) -> str | None:
    """The method in the header of a model or an index, or None for any other file."""
    try:
        return read_model_file(path).method
    except PartwiseError:
        return None


def load_for(path: PathLike, *commands: str) -> Any:
    """`load`, for a command line that can do only some things with a model."""
    cause = "this is a folder, not a model" if Path(path).is_dir() else "no such model file"
    require(
        find_model(path).is_file(),
        f"{path}: {cause}. Name the model first: one from `partwise train`, or one of "
        f"{', '.join(ready_made())}.",
    )
    model = load(path)
    uses = _USES.get(model.method, ["detect"])
    require(set(uses) & set(commands), f"{path}: this file is for `partwise {uses[0]}`.")
    return model


def load(path: PathLike, *, extractor: Any = None) -> Any:
    """Open a model or an index. One made with your own ``extractor`` needs it again.

    A name that ends in .xml is read as one of OpenCV's cascades. "face", "person" and
    "car-side" are the ready-made models.
    """
    path = find_model(path)
    if Path(path).suffix.lower() == ".xml" and path.is_file() and not is_model_file(path):
        from partwise.io.opencv_xml import read_cascade

        return read_cascade(Path(path))
    file = read_model_file(path)
    require(
        file.method in METHODS,
        f"{path}: the model's method, {file.method!r}, is not known here. Upgrade partwise.",
    )
    try:
        return class_of(file.method)._from_file(file, extractor)
    except PartwiseError as error:
        raise PartwiseError(
            f"{path}: the model cannot be used: {str(error).rstrip('.')}."
        ) from error
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise PartwiseError(f"{path}: the model's header is damaged ({error!r}).") from error
