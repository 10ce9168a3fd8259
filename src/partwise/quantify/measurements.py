"""Each object's place, size, angle and brightness."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Bools, Doubles
from partwise.core.boxes import centres, from_corners, rotation, sizes
from partwise.core.dataset import ImageLike
from partwise.core.detections import Detections
from partwise.core.errors import require
from partwise.core.mask_shape import fit_turned_box
from partwise.imaging.decode import stored_values

MEASURES = "centre_x", "centre_y", "length", "width", "angle", "area", "mean_intensity"
Window = tuple[slice, slice]  # rows and columns of a picture


def check_pixel_size(pixel_size: float) -> None:
    require(
        0 < pixel_size < math.inf, f"pixel_size is {pixel_size}, but it must be a length above 0."
    )


def measure(
    image: ImageLike, found: Detections, *, pixel_size: float = 1.0
) -> dict[str, NDArray[Any]]:
    """Measure each object: by its mask if it has one, and otherwise by its box.

    Parameters
    ----------
    image : path, PIL image, array, Sample or Frame
        The picture that was searched.
    found : Detections
        The objects.
    pixel_size : float, default 1
        The side of a pixel, in your unit. It scales ``length``, ``width`` and ``area``.

    Returns
    -------
    dict of columns, which ``pandas.DataFrame`` takes
        ``id`` is that of `track`, or else counts from 1. ``label`` and ``score`` are the
        detection's. ``centre_x`` and ``centre_y`` are in pixels. ``length`` is the longer side, and
        ``width`` the shorter. ``angle`` is in degrees, counter-clockwise as seen: that of a mask's
        length, or by which a box is turned. ``mean_intensity`` is in the picture's own values,
        over all channels. After training on dots, sizes and angles are NaN.

    Examples
    --------
    >>> picture = np.full((20, 30), 1000, np.uint16)
    >>> table = pw.measure(picture, pw.Detections([[2, 2, 12, 6]], [0.9], ["rod"]), pixel_size=0.5)
    >>> [table[name].item() for name in ("length", "area", "mean_intensity")]
    [5.0, 10.0, 1000.0]
    """
    check_pixel_size(pixel_size)
    values = stored_values(getattr(image, "image", image))
    rows = np.empty((len(found), len(MEASURES)))
    for row, (window, inside, middle, box, angle) in zip(
        rows, shapes_of(found, values), strict=True
    ):
        width, length = sorted(sizes(box).tolist())
        area = length * width if found.figures is None else np.count_nonzero(inside)
        pixels = values[:, *window][:, inside]
        pixels = pixels[np.isfinite(pixels)] if pixels.dtype.kind == "f" else pixels
        intensity = pixels.mean(dtype=np.float64) if pixels.size else math.nan
        row[:] = *middle, length, width, angle, area, intensity
    columns = dict(zip(MEASURES, rows.T.copy(), strict=True))
    for name, power in (("length", 1), ("width", 1), ("angle", 0), ("area", 2)):
        columns[name] *= math.nan if found.nominal else pixel_size**power
    ids = np.arange(1, len(found) + 1) if found.ids is None else found.ids
    return {"id": ids, "label": found.labels, "score": found.scores, **columns}


class ObjectShape(NamedTuple):
    """Which pixels of a window an object covers, its centre, and its box before any turn."""

    window: Window
    inside: Bools
    middle: Doubles
    box: Doubles
    angle: float


def shapes_of(found: Detections, values: NDArray[Any]) -> Iterator[ObjectShape]:
    """``values`` are those of the picture. An empty mask leaves the object its box."""
    size = values.shape[:0:-1]
    boxes, angles = found.boxes, np.zeros(len(found))
    if found.corners is not None:
        boxes, angles = from_corners(found.corners)
    for row, (box, angle) in enumerate(zip(boxes, angles.tolist(), strict=True)):
        if found.figures is not None:
            mask = found.figures[row]
            require(
                tuple(mask.size) == size, "These detections are from a picture of another size."
            )
            window, probability = mask.window()
            inside = probability > 0.5
            if inside.any():
                corner = np.array([window[1].start, window[0].start])
                middle, fitted, turn = fit_turned_box(inside)
                yield ObjectShape(
                    window, inside, middle + corner, fitted + np.tile(corner, 2), turn
                )
                continue
        yield ObjectShape(*_pixels_in(found.boxes[row], box, angle, size), centres(box), box, angle)


def _pixels_in(
    bounds: Doubles, box: Doubles, angle: float, size: tuple[int, ...]
) -> tuple[Window, Bools]:
    """Those whose centres lie in a turned box, which ``bounds`` encloses."""
    left, top, right, bottom = np.ceil(bounds - 0.5).clip(0, [*size, *size]).astype(int).tolist()
    x, y = centres(box) - 0.5
    across, down = np.arange(left, right) - x, np.arange(top, bottom)[:, None] - y
    inside = np.ones((len(down), len(across)), bool)
    for (cosine, sine), extent in zip(rotation(angle).T, sizes(box), strict=True) if angle else ():
        inside &= np.abs(cosine * across + sine * down) <= extent / 2
    return (slice(top, bottom), slice(left, right)), inside
