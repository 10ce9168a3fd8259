"""What every decoder shares: a picture's size and orientation, its limits, and its errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from partwise.core.boxes import Size
from partwise.core.errors import PictureError
from partwise.core.limits import MAX_PIXELS

ORIENTATION_TAG = 274
_BAND_PIXELS = 2_500_000  # that are taken from Pillow at once


class Channels(np.ndarray):
    """Pixels (height, width, channels) whose last channel is never opacity.

    It is a kind of NumPy array: mark one with ``array.view(pw.Channels)``.

    Parameters
    ----------
    shape, dtype, buffer, offset, strides, order
        As for `numpy.ndarray`, whose constructor is seldom called directly.

    Examples
    --------
    >>> pw.as_image(np.zeros((9, 9, 4), np.uint8).view(pw.Channels)).shape
    (4, 9, 9)
    """


@dataclass(frozen=True)
class Header:
    """A picture's size as stored, and the EXIF orientation (1 to 8) that makes it upright."""

    stored_size: Size
    orientation: int = 1

    @property
    def size(self) -> Size:
        width, height = self.stored_size
        return (height, width) if self.orientation > 4 else (width, height)

    @property
    def flips(self) -> tuple[bool, bool]:
        """Whether to reverse x and y, after they were swapped for an orientation above 4."""
        return self.orientation in (2, 3, 6, 7), self.orientation in (3, 4, 7, 8)

    def upright(self, pixels: NDArray[Any]) -> NDArray[Any]:
        across, along = self.flips
        swapped = pixels.swapaxes(0, 1) if self.orientation > 4 else pixels
        return swapped[:: -1 if along else 1, :: -1 if across else 1]


@contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except PictureError:
        raise
    except FileNotFoundError as error:
        raise PictureError(f"{name}: no such picture.") from error
    except UnidentifiedImageError as error:
        raise PictureError(f"{name}: not a picture in a format that can be read.") from error
    except Image.DecompressionBombError as error:
        raise PictureError(f"{name}: over the limit of {MAX_PIXELS:,} pixels.") from error
    except Exception as error:  # each decoder has exceptions of its own for a damaged file
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise PictureError(f"{name}: cannot be read: {cause}.") from error


def within_limit(size: Size) -> Size:
    if size[0] * size[1] > MAX_PIXELS:
        raise Image.DecompressionBombError
    return size


def from_pillow(image: Image.Image) -> NDArray[Any]:
    rows = max(_BAND_PIXELS // max(image.width, 1), 1)
    if image.height <= rows:
        return _band_from_pillow(image)
    # Pillow hands its pixels over through two more copies, which are best kept small.
    first = _band_from_pillow(image.crop((0, 0, image.width, 1)))
    planes = np.empty((*first.shape[2:], image.height, image.width), first.dtype)
    pixels = np.moveaxis(planes, (-2, -1), (0, 1))  # planes are faster to read again and again
    for top in range(0, image.height, rows):
        band = image.crop((0, top, image.width, min(top + rows, image.height)))
        pixels[top : top + rows] = _band_from_pillow(band)
    return pixels


def _band_from_pillow(image: Image.Image) -> NDArray[Any]:
    if image.mode in ("1", "L", "LA", "RGB", "RGBA", "F") or image.mode.startswith("I"):
        return np.asarray(image)
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
