"""An object's outline, kept small until its pixels are asked for."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image

from partwise.core.arrays import Bools, Floats
from partwise.core.boxes import Size


@dataclass(frozen=True, eq=False)
class SoftMask:
    """``probability`` of lying on the object, stretched over ``frame`` in a picture of ``size``."""

    probability: Floats
    frame: tuple[float, ...]
    size: Size

    @classmethod
    def from_mask(cls, mask: Bools) -> Self:
        height, width = mask.shape
        return cls(mask.astype(np.float32), (0, 0, width, height), (width, height))

    def window(self) -> tuple[tuple[slice, slice], Floats]:
        """The picture's rows and columns inside the frame, and their probabilities."""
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
        place, probability = self.window()
        mask = np.zeros(self.size[::-1], bool, order="F")
        mask[place] = probability > 0.5
        return mask

    def confidence(self) -> Floats:
        place, probability = self.window()
        confidence = np.zeros(self.size[::-1], np.float32)
        confidence[place] = probability
        return confidence


def as_rle(mask: Bools) -> dict[str, Any]:
    """COCO's compressed run-length encoding."""
    from pycocotools.mask import encode

    rle = encode(np.asfortranarray(mask).view(np.uint8))
    return {"size": list(mask.shape), "counts": rle["counts"].decode()}
