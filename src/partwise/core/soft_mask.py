"""An object's outline, kept small until its pixels are asked for."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from partwise.core.arrays import Bools, Floats
from partwise.core.boxes import Size


@dataclass(frozen=True, eq=False)
class SoftMask:
    """An object's outline, as a small map of probabilities.

    Parameters
    ----------
    probability : (rows, columns) float32
        Of lying on the object.
    frame : (x0, y0, x1, y1)
        The part of the picture over which it is stretched.
    size : (int, int)
        The picture's width and height.

    Examples
    --------
    >>> outline = pw.SoftMask(np.full((2, 2), 0.75, np.float32), (1, 0, 3, 1), (4, 1))
    >>> int(outline.mask().sum())
    2
    """

    probability: Floats
    frame: tuple[float, ...]
    size: Size

    def window(self) -> tuple[tuple[slice, slice], Floats]:
        """The picture's rows and columns inside the frame, and their probabilities.

        Returns
        -------
        place : (slice, slice)
        probability : 2-d floats

        Examples
        --------
        >>> outline = pw.SoftMask(np.full((2, 2), 0.75, np.float32), (1, 0, 3, 1), (4, 1))
        >>> (rows, columns), probability = outline.window()
        >>> columns, probability.tolist()
        (slice(1, 3, None), [[0.75, 0.75]])
        """
        x0, y0, x1, y1 = self.frame
        left, top = max(math.ceil(x0), 0), max(math.ceil(y0), 0)
        right, bottom = min(math.floor(x1), self.size[0]), min(math.floor(y1), self.size[1])
        if right <= left or bottom <= top:
            return (slice(0), slice(0)), np.empty((0, 0), np.float32)
        rows, columns = self.probability.shape
        across, along = columns / (x1 - x0), rows / (y1 - y0)
        box = (
            (left - x0) * across,
            (top - y0) * along,
            min((right - x0) * across, columns),
            min((bottom - y0) * along, rows),
        )
        resized = Image.fromarray(self.probability).resize(
            (right - left, bottom - top), Image.Resampling.BILINEAR, box
        )
        return (slice(top, bottom), slice(left, right)), np.asarray(resized)

    def mask(self) -> Bools:
        """The pixels of the picture that more likely than not lie on the object.

        Returns
        -------
        (height, width) bools

        Examples
        --------
        >>> outline = pw.SoftMask(np.full((2, 2), 0.75, np.float32), (1, 0, 3, 1), (4, 1))
        >>> outline.mask().tolist()
        [[False, True, True, False]]
        """
        place, probability = self.window()
        mask = np.zeros(self.size[::-1], bool, order="F")
        mask[place] = probability > 0.5
        return mask

    def confidence(self) -> Floats:
        """The probability at every pixel of the picture.

        Returns
        -------
        (height, width) floats
            0 outside the frame.

        Examples
        --------
        >>> outline = pw.SoftMask(np.full((2, 2), 0.75, np.float32), (1, 0, 3, 1), (4, 1))
        >>> outline.confidence().tolist()
        [[0.0, 0.75, 0.75, 0.0]]
        """
        place, probability = self.window()
        confidence = np.zeros(self.size[::-1], np.float32)
        confidence[place] = probability
        return confidence


def as_rle(mask: Bools) -> dict[str, Any]:
    """COCO's compressed run-length encoding."""
    from pycocotools.mask import encode

    rle = encode(np.asfortranarray(mask).view(np.uint8))
    return {"size": list(mask.shape), "counts": rle["counts"].decode()}
