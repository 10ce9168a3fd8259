"""Labels from motion: what differs from a fixed camera's median frame is an object."""

import contextlib
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Bools, Floats
from partwise.core.dataset import Dataset, ImageLike, Sample
from partwise.core.errors import PictureError, require, skip_picture
from partwise.imaging.decode import as_image
from partwise.imaging.filters import blur
from partwise.imaging.regions import boxes_of, separate_objects

_MEDIAN_FRAMES = 25
_LEAST_CHANGE = 12  # grey levels
_LEAST_AREA = 64  # pixels


def masks_from_motion(frames: Sequence[ImageLike], label: str = "object") -> Dataset:
    """Label the frames of a fixed camera. Each pixel must show the background in most of them.

    Objects that touch the border are marked as ignored, since only a part of them is seen.
    """
    require(len(frames) >= 3, f"There are {len(frames)} frames, but a median needs at least 3.")
    chosen = []
    for index in np.unique(
        np.linspace(0, len(frames) - 1, _MEDIAN_FRAMES).round().astype(int)
    ).tolist():
        with contextlib.suppress(PictureError):  # it is named below
            chosen.append(as_image(frames[index]).astype(np.float16))
    require(
        len({image.shape for image in chosen}) == 1,
        "The frames must be readable and of one size and kind, as from one fixed camera.",
    )
    median, samples = np.median(chosen, axis=0).astype(np.float32), []
    for frame in frames:
        try:
            numbers = _moving_objects(as_image(frame), median)
        except PictureError as error:
            skip_picture(error)
            continue
        boxes = boxes_of(numbers)
        outlines = []
        for number, (x0, y0, x1, y1) in enumerate(boxes.astype(int).tolist(), 1):
            padding = (y0, numbers.shape[0] - y1), (x0, numbers.shape[1] - x1)
            outlines.append(partial(_padded, numbers[y0:y1, x0:x1] == number, padding))
        cut = (boxes == [0, 0, *numbers.shape[::-1]]).any(axis=1)
        samples.append(Sample(frame, boxes, label, ignore=cut, outlines=outlines))
    return Dataset(samples)


def _padded(mask: Bools, padding: tuple[tuple[int, int], ...]) -> Bools:
    return np.pad(mask, padding)


def _moving_objects(image: Floats, median: Floats) -> NDArray[np.int32]:
    from scipy import ndimage

    require(
        image.shape == median.shape,
        "The frames must be of one size and kind, as from one fixed camera.",
    )
    # A camera's exposure drifts, which scales the whole frame.
    gain = np.median((image[:, ::4, ::4] + 1) / (median[:, ::4, ::4] + 1))
    change = np.max([np.abs(blur(plane, 0.8)) for plane in image / gain - median], axis=0)
    moving = change > max(_LEAST_CHANGE, 5 * np.median(change))
    if moving.any():  # blur widens a strong change
        moving &= change > 0.3 * np.median(change[moving])
    moving = ndimage.binary_closing(
        np.pad(ndimage.binary_opening(moving), 2, "edge"), iterations=2
    )[2:-2, 2:-2]
    numbers = separate_objects(moving)
    large = np.bincount(numbers.ravel()) >= _LEAST_AREA
    large[0] = False
    return (np.cumsum(large) * large).astype(np.int32)[numbers]
