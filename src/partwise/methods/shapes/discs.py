"""Circles as detections with masks, to be drawn and measured."""

from dataclasses import replace
from typing import Any

import numpy as np

from partwise.core.arrays import objects
from partwise.core.boxes import Size
from partwise.core.dataset import ImageLike
from partwise.core.detections import Detections
from partwise.core.soft_mask import SoftMask
from partwise.methods.shapes.matches import Matches
from partwise.quantify.measurements import measure

_SIDE = 48  # of the map of a disc
_FRAME = 1.25  # in radii, from its middle to its edge


def as_discs(circles: Matches, size: Size) -> Detections:
    radii = np.hypot(*(np.indices((_SIDE, _SIDE)) + 0.5 - _SIDE / 2)) * (2 * _FRAME / _SIDE)
    disc = np.clip(0.5 + 2 * (1 - radii), 0, 1).astype(np.float32)
    frames = np.tile(circles.points, 2) + _FRAME * circles.scales[:, None] * [-1, -1, 1, 1]
    masks = objects(SoftMask(disc, tuple(frame), size) for frame in frames.tolist())
    return replace(
        circles.as_detections(size), labels=np.full(len(circles), "circle"), figures=masks
    )


def measure_discs(image: ImageLike, discs: Detections, *, pixel_size: float) -> dict[str, Any]:
    """Sizes are the fitted circles', even where the border cuts them."""
    assert discs.corners is not None
    x, y = discs.corners.mean(axis=1).T
    diameters = pixel_size * np.ptp(discs.corners[..., 0], axis=1)
    fitted = {"centre_x": x, "centre_y": y, "length": diameters, "width": diameters}
    return measure(image, discs) | fitted | {"angle": 0 * x, "area": np.pi * diameters**2 / 4}
