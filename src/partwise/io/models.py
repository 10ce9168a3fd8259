"""Opening a model file of any method."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from partwise.core.errors import PartwiseError, require
from partwise.core.files import PathLike
from partwise.core.methods import METHODS, class_of
from partwise.core.model_file import is_model_file, read_model_file

if TYPE_CHECKING:
    from partwise.classify.classifier import ImageClassifier
    from partwise.classify.index import ImageIndex
    from partwise.detect.base import Detector
    from partwise.features.dense import DenseExtractor
    from partwise.features.local import LocalExtractor

    Model = Detector | ImageClassifier | ImageIndex
    Extractor = DenseExtractor | LocalExtractor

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


@overload
def load(path: Literal["face", "person", "car-side"]) -> "Detector": ...
@overload
def load(path: PathLike, *, extractor: "Extractor | None" = None) -> "Model": ...
def load(path: PathLike, *, extractor: "Extractor | None" = None) -> "Model":
    """Open a model or an index. Loading runs no code.

    Parameters
    ----------
    path : str or Path
        A model file; one of OpenCV's cascades, whose name ends in .xml; or the name of a
        ready-made model: "face", "person" or "car-side".
    extractor : DenseExtractor or LocalExtractor, optional
        Your own extractor, if the model was made with one.

    Returns
    -------
    Detector, ImageClassifier or ImageIndex
        Of the class that saved it.

    Examples
    --------
    >>> pw.load("model.pw").classes_
    ['flag']
    >>> pw.load("face").method
    'cascade'
    """
    path = find_model(path)
    if path.suffix.lower() == ".xml" and path.is_file() and not is_model_file(path):
        from partwise.io.opencv_xml import read_cascade

        return read_cascade(path)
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
