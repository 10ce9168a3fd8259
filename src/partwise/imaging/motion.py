"""Labels from motion: what differs from a fixed camera's median frame is an object."""

import contextlib
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Floats
from partwise.core.dataset import Dataset, ImageLike, Sample
from partwise.core.errors import PictureError, require
from partwise.imaging.decode import as_image
from partwise.imaging.filters import blur
from partwise.imaging.regions import boxes_of, renumbered, separate_objects
from partwise.imaging.samples import attempt_each

_MEDIAN_FRAMES = 25  # evenly spread, that make the background
_LEAST_CHANGE = 12  # grey levels
_LEAST_AREA = 64  # pixels


def masks_from_motion(frames: Sequence[ImageLike], label: str = "object") -> Dataset:
    """Label the frames of a fixed camera. Each pixel must show the background in most of them.

    Objects that touch the border are marked as ignored, since only a part of them is seen.

    Parameters
    ----------
    frames : list of paths, PIL images or arrays
        At least 3, of one size.
    label : str, default "object"
        The class of whatever moves.

    Returns
    -------
    Dataset
        A sample with boxes and masks for each frame that can be read.

    Examples
    --------
    >>> frames = np.zeros((3, 60, 120), np.uint8)
    >>> for number, frame in enumerate(frames):
    ...     frame[20:40, 10 + 35 * number : 30 + 35 * number] = 200
    >>> pw.masks_from_motion(list(frames), "square").counts()
    {'square': 3}
    """
    require(len(frames) >= 3, f"There are {len(frames)} frames, but a median needs at least 3.")
    median = _median_frame(frames)
    samples = attempt_each(lambda frame: _labelled(frame, median, label), frames, jobs=1)
    return Dataset(filter(None, samples))


def _median_frame(frames: Sequence[ImageLike]) -> Floats:
    indices = np.linspace(0, len(frames) - 1, _MEDIAN_FRAMES).round().astype(int)
    chosen = []
    for index in np.unique(indices).tolist():
        with contextlib.suppress(PictureError):  # labelling names it
            chosen.append(as_image(frames[index]).astype(np.float16))
    require(
        len({image.shape for image in chosen}) == 1,
        "The frames must be readable and of one size and kind, as from one fixed camera.",
    )
    return np.median(chosen, axis=0).astype(np.float32)


def _labelled(frame: ImageLike, median: Floats, label: str) -> Sample:
    numbers = _moving_objects(as_image(frame), median)
    height, width = numbers.shape
    boxes = boxes_of(numbers)
    outlines = []
    for number, (x0, y0, x1, y1) in enumerate(boxes.astype(int).tolist(), 1):
        padding = (y0, height - y1), (x0, width - x1)
        outlines.append(partial(np.pad, numbers[y0:y1, x0:x1] == number, padding))
    cut = (boxes == [0, 0, width, height]).any(axis=1)
    return Sample(frame, boxes, label, ignore=cut, outlines=outlines)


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
    opened = np.pad(ndimage.binary_opening(moving), 2, "edge")
    numbers = separate_objects(ndimage.binary_closing(opened, iterations=2)[2:-2, 2:-2])
    return renumbered(numbers, np.bincount(numbers.ravel()) >= _LEAST_AREA)
