"""The part of a model file's header that all detectors share."""

from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from msgspec import Meta, Struct

from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.core.schema import as_plain, convert
from partwise.core.settings import check_setting, is_object, settings_of
from partwise.detect.scoring import ClassRule
from partwise.detect.turning import Turning

if TYPE_CHECKING:
    from partwise.detect.base import Detector

Model = TypeVar("Model", bound="Detector")
Probability = Annotated[float, Meta(ge=0, le=1)]


class CommonHeader(Struct):
    classes: Annotated[list[str], Meta(min_length=1)]
    settings: dict[str, Any]
    rules: list[ClassRule]
    thresholds: list[Probability]
    digests: list[str]
    turning: Turning = "upright"
    nominal: bool = False


def write_common(model: "Detector") -> ModelFile:
    """A method saves the extractors or detectors among its settings itself."""
    header = CommonHeader(
        model.classes_,
        {name: value for name, value in settings_of(model).items() if not is_object(value)},
        model.rules_,
        [model.thresholds_[name] for name in model.classes_],
        sorted(model.training_digests_),
        model.turning_,
        model.nominal_,
    )
    return ModelFile(model.method, as_plain(header), {})


def read_common(kind: type[Model], file: ModelFile) -> Model:
    header = convert("its header", file.header, CommonHeader)
    require(len(set(header.classes)) == len(header.classes), "its classes are not distinct")
    settings = {name: check_setting(kind, name, value) for name, value in header.settings.items()}
    model = kind(**settings)
    model.classes_ = header.classes
    model.rules_ = header.rules
    model.thresholds_ = dict(zip(header.classes, header.thresholds, strict=True))
    model.training_digests_ = frozenset(header.digests)
    model.turning_ = header.turning
    model.nominal_ = header.nominal
    return model
