"""Stars and their masks in model files."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.methods.dpm.stars import MAX_REACH, Star, vector_length
from partwise.search.filter_bank import Template
from partwise.stages.outline.back_projection import PATCH_SIDE
from partwise.stages.outline.mask_frames import MASK_SIDE
from partwise.stages.outline.mean_masks import Masks
from partwise.stages.outline.snapping import EVIDENCE

_NUMBERS = ("floor", "size", "reach", "bias")


def pack_stars(
    stars: list[Star], masks: list[Masks]
) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    arrays = {
        f"{kind}.{number}.{name}": value
        for kind, items in (("star", stars), ("masks", masks))
        for number, item in enumerate(items)
        for name, value in vars(item).items()
        if isinstance(value, np.ndarray) and name in item.__annotations__
    }
    return {"stars": [{name: getattr(own, name) for name in _NUMBERS} for own in stars]}, arrays


def unpack_stars(file: ModelFile, roots: list[Template]) -> tuple[list[Star], list[Masks]]:
    require(len(file.header["stars"]) == len(roots), "its roots and stars differ in number")
    stars = [_unpack_star(file, number, root) for number, root in enumerate(roots)]
    outlined = stars if file.has("masks.0.mean") else []
    return stars, [_unpack_masks(file, f"masks.{k}", star) for k, star in enumerate(outlined)]


def _unpack_star(file: ModelFile, number: int, root: Template) -> Star:
    name, entry = f"star.{number}", file.header["stars"][number]
    size, reach = int(entry["size"]), int(entry["reach"])
    floor, bias = float(entry["floor"]), float(entry["bias"])
    anchors = file.indices(f"{name}.anchors", 0, 2 * max(root.shape), None, 2)
    inside = len(anchors) and size >= 1 and (anchors + size <= 2 * np.array(root.shape[::-1])).all()
    require(inside, f"a part of {name} lies outside its root")
    require(0 <= reach <= MAX_REACH and abs(floor) + abs(bias) < 1e30, f"{name} is out of range")
    length = vector_length(root, len(anchors), size)
    regression = None
    if file.has(f"{name}.regression"):
        regression = file.array(f"{name}.regression", np.float32, 4, length)
    weights = file.array(f"{name}.weights", np.float32, length)
    offsets = file.array(f"{name}.regression_bias", np.float64, 4)
    return Star(root, floor, anchors, size, reach, weights, bias, regression, offsets)


def _unpack_masks(file: ModelFile, name: str, star: Star) -> Masks:
    patches = file.array(f"{name}.patches", np.uint8, None, PATCH_SIDE, PATCH_SIDE)
    require(len(patches) <= len(star.anchors), f"{name} has more patches than parts")
    return Masks(
        file.array(f"{name}.mean", np.float32, MASK_SIDE, MASK_SIDE),
        patches,
        file.array(f"{name}.snap_rounds", np.float64, None, EVIDENCE + 1),
    )
