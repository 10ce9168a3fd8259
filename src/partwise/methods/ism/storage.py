"""An Implicit Shape Model in a model file."""

from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partwise.core.boxes import sizes
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.detect.scoring import ClassRule
from partwise.encode.codebook import Codebook
from partwise.features.catalogue import describe_extractor, restore_extractor
from partwise.features.dense import FeatureSpace
from partwise.methods.ism.model import ClassModel, ShapeModel
from partwise.methods.ism.occurrences import Occurrences
from partwise.stages.outline.snapping import EVIDENCE
from partwise.stages.rescore.rescorer import Rescorer

# The plain numbers of a class, with the range that each must lie in.
_NUMBERS = {
    "log_aspect": (-10, 10),
    "min_side": (1, 1e9),
    "typical_votes": (1e-30, 1e30),
}


def pack(model: ShapeModel) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    arrays, entries = {**model.codebook.arrays(), "pose_weights": model.pose_weights}, []
    for label, own in enumerate(model.classes):
        name = f"class.{label}"
        entry = {number: getattr(own, number) for number in _NUMBERS} | {"rule": asdict(own.rule)}
        arrays |= own.occurrences.arrays(name)
        arrays |= {f"{name}.mean_mask": own.mean_mask, f"{name}.snap_rounds": own.snap_rounds}
        if rescorer := own.rescorer:
            entry["rescorer"] = {
                "features": describe_extractor(rescorer.space.extractor),
                "sides": bool(rescorer.sides),
            }
            arrays |= {
                f"{name}.rescorer.{part}": getattr(rescorer, part)
                for part in ("filters", "biases", "box")
            }
        entries.append(entry)
    header = {
        "features": describe_extractor(model.extractor),
        "side": model.side,
        "unit": model.unit,
    }
    return header | {"models": entries}, arrays


def unpack(file: ModelFile, extractor: Any, poses: int) -> ShapeModel:
    header, codebook = file.header, Codebook.from_file(file)
    side, unit = int(header["side"]), float(header["unit"])
    require(16 <= side <= 512 and 1 <= unit <= 512, "its side or its unit is out of range")
    require(
        len(header["models"]) == len(header["classes"]),
        "its classes and their models differ in number",
    )
    features = restore_extractor(header["features"], extractor)
    classes = [
        _unpack_class(file, f"class.{label}", entry, len(codebook), poses, features)
        for label, entry in enumerate(header["models"])
    ]
    weights, settings = file.array("pose_weights", np.float64, poses), header["settings"]
    return ShapeModel(
        features,
        codebook,
        side,
        unit,
        classes,
        weights,
        bool(settings["refine"]),
        bool(settings["verify"]),
    )


def _unpack_class(
    file: ModelFile, name: str, entry: dict[str, Any], words: int, poses: int, features: Any
) -> ClassModel:
    numbers: dict[str, Any] = {number: float(entry[number]) for number in _NUMBERS}
    for number, (low, high) in _NUMBERS.items():
        require(low <= numbers[number] <= high, f"the {number} of {name} is out of range")
    rescorer, mask = None, file.array(f"{name}.mean_mask", np.float32, None, None)
    require(mask.any(), f"the mean mask of {name} is empty")
    if "rescorer" in entry:
        grid = entry["rescorer"]["features"]
        space = FeatureSpace(features.grid if grid["kind"] == "custom" else restore_extractor(grid))
        filters = file.array(f"{name}.rescorer.filters", np.float32, 5, None, None, space.depth)
        box = file.array(f"{name}.rescorer.box", np.float64, 4)
        require(
            filters.size and sizes(box).min() >= 1 and np.abs(box).max() < 100,
            f"the rescorer of {name} is out of range",
        )
        rescorer = Rescorer(
            space,
            filters,
            file.array(f"{name}.rescorer.biases", np.float64, 5),
            box,
            bool(entry["rescorer"]["sides"]),
        )
    return ClassModel(
        occurrences=Occurrences.from_file(file, name, words, poses),
        mean_mask=mask,
        rule=ClassRule(**entry["rule"]),
        snap_rounds=file.array(f"{name}.snap_rounds", np.float64, None, EVIDENCE + 1),
        rescorer=rescorer,
        **numbers,
    )
