"""Views in model files."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partwise.core.boxes import Size, sizes
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.scanners.patches.cascade import MAX_WINDOW, NODE_COLUMNS, Cascade
from partwise.scanners.patches.network import Network
from partwise.scanners.patches.patch_view import PatchClassifier, PatchView

_NUMBERS = ("min_height", "least_contrast", "zero", "unit")
_ARRAYS = (*NODE_COLUMNS, "tree_ends", "stage_ends", "stage_thresholds", "subsets")


def pack_views(views: list[PatchView]) -> tuple[list[dict[str, Any]], dict[str, NDArray[Any]]]:
    entries = []
    arrays: dict[str, NDArray[Any]] = {}
    for number, view in enumerate(views):
        entry = {name: float(getattr(view, name)) for name in _NUMBERS}
        shape = {"size": view.cascade.size, "cumulative": view.cascade.cumulative}
        floor = view.floor if view.classifier else None
        entries.append(
            entry | shape | {"label": view.label, "box": view.box.tolist(), "floor": floor}
        )
        own = {name: getattr(view.cascade, name) for name in _ARRAYS}
        own |= view.classifier.arrays() if view.classifier else {}
        arrays |= {f"view.{number}.{name}": array for name, array in own.items()}
    return entries, arrays


def unpack_views(
    file: ModelFile, classes: int, restore: Callable[[ModelFile, Size], PatchClassifier | None]
) -> list[PatchView]:
    require(file.header["views"], "it has no windows")
    views = []
    for number, entry in enumerate(file.header["views"]):
        own = file.part(f"view.{number}")
        cascade, box = _unpack_cascade(own, entry), np.array(entry["box"], np.float64).reshape(4)
        numbers = {name: float(entry[name]) for name in _NUMBERS}
        fine = np.abs(box).max() <= 2 * MAX_WINDOW and sizes(box).min() > 1e-3
        fine &= np.isfinite(list(numbers.values())).all() and 0 <= entry["label"] < classes
        require(
            fine and min(numbers["unit"], numbers["min_height"]) > 0,
            f"view {number} is out of range",
        )
        floor = -np.inf if entry["floor"] is None else float(entry["floor"])
        classifier = restore(own, cascade.size)
        views.append(
            PatchView(
                int(entry["label"]),
                box,
                cascade=cascade,
                classifier=classifier,
                floor=floor,
                **numbers,
            )
        )
    return views


def _unpack_cascade(file: ModelFile, entry: dict[str, Any]) -> Cascade:
    rectangles, stage_ends = (
        file.array("rectangles", np.int64, None, 3, 4),
        file.array("stage_ends", np.int64, None),
    )
    nodes, (width, height) = len(rectangles), map(int, entry["size"])
    subsets = file.array("subsets", np.bool_, None, 256)
    require(len(subsets) in (0, nodes), "its nodes and their subsets differ in number")
    return Cascade(
        (width, height),
        rectangles,
        file.array("weights", np.float32, nodes, 3),
        file.array("tilted", np.bool_, nodes),
        file.array("thresholds", np.float32, nodes),
        file.array("children", np.int64, nodes, 2),
        file.array("leaves", np.float32, nodes, 2),
        file.array("tree_ends", np.int64, None),
        stage_ends,
        file.array("stage_thresholds", np.float32, len(stage_ends)),
        subsets,
        bool(entry["cumulative"]),
    )


def network_arrays(name: str, network: Network) -> dict[str, NDArray[Any]]:
    return {f"{name}.{layer}": array for layer, array in vars(network).items()}


def unpack_network(file: ModelFile, inputs: int, outputs: int) -> Network:
    hidden = file.array("hidden", np.float32, inputs, None)
    return Network(
        hidden,
        file.array("hidden_bias", np.float32, hidden.shape[1]),
        file.array("output", np.float32, hidden.shape[1], outputs),
        file.array("output_bias", np.float32, outputs),
    )
