"""The methods by name, and loading of their model files."""

from typing import Any

from partwise.core.errors import PartwiseError, require
from partwise.core.files import PathLike
from partwise.core.model_file import read_model_file
from partwise.detect.base import Detector
from partwise.detect.hog.detector import HOGDetector
from partwise.detect.ism.detector import ImplicitShapeModel

METHODS: dict[str, type[Detector]] = {"hog": HOGDetector, "ism": ImplicitShapeModel}


def load(path: PathLike, *, extractor: Any = None) -> Detector:
    """Open a saved model. One that was trained with your own ``extractor`` needs it again."""
    file = read_model_file(path)
    require(
        file.method in METHODS,
        f"{path}: the model's method, {file.method!r}, is not known here. Upgrade partwise.",
    )
    try:
        return METHODS[file.method].from_file(file, extractor)
    except PartwiseError as error:
        raise PartwiseError(
            f"{path}: the model cannot be used: {str(error).rstrip('.')}."
        ) from error
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise PartwiseError(f"{path}: the model's header is damaged ({error!r}).") from error
