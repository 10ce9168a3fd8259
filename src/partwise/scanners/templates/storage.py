"""Templates in model files."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from partwise.core.boxes import sizes
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.search.filter_bank import MAX_WINDOW_SIDE, Template


def pack_templates(
    templates: list[Template],
) -> tuple[list[dict[str, Any]], dict[str, NDArray[Any]]]:
    entries, arrays = [], {}
    for number, template in enumerate(templates):
        entries.append(
            {
                "label": template.label,
                "bias": template.bias,
                "box": template.box.tolist(),
                "overhang": template.overhang,
                "min_height": template.min_height,
            }
        )
        arrays[f"template.{number}.weights"] = template.weights
        if template.regression is not None:
            arrays[f"template.{number}.regression"] = template.regression
            arrays[f"template.{number}.regression_bias"] = template.regression_bias  # type: ignore[assignment]
    return entries, arrays


def unpack_templates(file: ModelFile, classes: int, depth: int) -> list[Template]:
    require(file.header["templates"], "it has no templates")
    return [
        _unpack(file, f"template.{number}", entry, classes, depth)
        for number, entry in enumerate(file.header["templates"])
    ]


def _unpack(
    file: ModelFile, name: str, entry: dict[str, Any], classes: int, depth: int
) -> Template:
    weights = file.array(f"{name}.weights", np.float32, None, None, depth)
    shape, box = np.array(weights.shape[:2]), np.array(entry["box"], np.float64).reshape(4)
    label, (over_y, over_x) = int(entry["label"]), map(int, entry["overhang"])
    bias, min_height = float(entry["bias"]), float(entry["min_height"])
    checks = {
        "size": shape.min() >= 1 and shape.max() <= MAX_WINDOW_SIDE,
        "label": 0 <= label < classes,
        "overhang": 0 <= over_y < shape[0] and 0 <= over_x < shape[1],
        "box": np.abs(box).max() <= 2 * MAX_WINDOW_SIDE and sizes(box).min() > 1e-3,
        "bias": abs(bias) < 1e30,
        "min_height": 0 < min_height < 1e9,
    }
    for what, fine in checks.items():
        require(fine, f"the {what} of {name} is out of range")
    regression: dict[str, Any] = {}
    if f"{name}.regression" in file.arrays:
        regression["regression"] = file.array(f"{name}.regression", np.float32, 4, *weights.shape)
        regression["regression_bias"] = file.array(f"{name}.regression_bias", np.float64, 4)
    return Template(label, weights, bias, box, (over_y, over_x), min_height, **regression)
