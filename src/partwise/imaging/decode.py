"""The one way in for pictures: files, PIL images and arrays become upright float planes."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from partwise.core.arrays import Floats, aligned_empty
from partwise.core.boxes import Size
from partwise.core.dataset import ImageLike
from partwise.core.errors import PictureError

PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".avif"}
    | {".pgm", ".ppm", ".pbm", ".pnm", ".jp2"}
)
MAX_PIXELS = 170_000_000

_WHITE_LEVELS = (1, 255, 1023, 4095, 65535)
_ORIENTATION_TAG = 274
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_MAGIC = b"\x89PNG"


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


def as_image(image: ImageLike, *, least_side: int | None = None) -> Floats:
    """Return float32 planes (1 or 3, height, width), upright and with white at 255.

    8-bit values stay as they are. For any other type, white is the first of 1, 255, 1023, 4095
    and 65535 that holds the brightest value. If there is none, or the picture would be darker
    than a sixteenth of it, white is the brightest value. Negative values are first shifted to 0.
    Transparent pixels are laid over white. With ``least_side``, a JPEG file may be decoded at
    a half, a quarter or an eighth of its size, as long as both sides keep that many pixels.
    """
    name = os.fspath(image) if isinstance(image, str | os.PathLike) else "picture"
    with _naming(name):
        pixels = _decode(image, least_side)
        _shape_of(pixels)
        planes = np.atleast_3d(pixels).transpose(2, 0, 1)
        colours = 1 if len(planes) < 3 else 3
        out = _scale_to_white(planes[:colours])
        if len(planes) > colours:
            opacity = planes[colours]
            # An alpha channel of zeros alone is padding, not an invisible picture.
            if 0 < opacity.max() != opacity.min():
                out += (1 - _scale_to_white(opacity) / 255) * (255 - out)
        return out


def read_opacity(path: str | os.PathLike[str]) -> Floats | None:
    """A file's alpha channel in 0..255, if it has one that varies."""
    with _naming(os.fspath(path)):
        pixels = np.atleast_3d(_decode(path))
    varies = pixels.shape[2] in (2, 4) and pixels[..., -1].min() != pixels[..., -1].max()
    return _scale_to_white(pixels[..., -1]) if varies else None


def read_header(image: ImageLike) -> Header:
    """Read a picture's size without decoding it."""
    if isinstance(image, Image.Image):
        return _header_of(image)
    if not isinstance(image, str | os.PathLike):
        with _naming("picture"):
            return Header(_shape_of(np.asarray(image)))
    with _naming(os.fspath(image)):
        if _first_bytes(image).startswith(_TIFF_MAGIC):
            with _first_tiff_page(image) as (_, header):
                return header
        with Image.open(image) as opened:
            return _header_of(opened)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise PictureError(f"{name}: no such picture.") from error
    except UnidentifiedImageError as error:
        raise PictureError(f"{name}: not a picture in a format that can be read.") from error
    except Image.DecompressionBombError as error:
        raise PictureError(f"{name}: over the limit of {MAX_PIXELS:,} pixels.") from error
    except Exception as error:  # each decoder has exceptions of its own for a damaged file
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise PictureError(f"{name}: cannot be read: {cause}.") from error


def _within_limit(size: Size) -> Size:
    if size[0] * size[1] > MAX_PIXELS:
        raise Image.DecompressionBombError
    return size


def _shape_of(pixels: NDArray[Any]) -> Size:
    if pixels.dtype.kind not in "buif":
        raise ValueError(
            f"it holds {pixels.dtype}; pass a path, a PIL image or an array of numbers"
        )
    if pixels.size == 0 or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)):
        raise ValueError(
            f"its shape is {pixels.shape}, but (height, width) or (height, width, 1 to 4) is needed"
        )
    return _within_limit((pixels.shape[1], pixels.shape[0]))


def _first_bytes(path: str | os.PathLike[str]) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(26)


def _header_of(image: Image.Image) -> Header:
    # Pillow turns a TIFF itself. It would decode a whole PNG to look for EXIF behind the pixels.
    tagged = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)
    orientation: Any = image.getexif().get(_ORIENTATION_TAG) if tagged else 1
    return Header(_within_limit(image.size), orientation if orientation in range(1, 9) else 1)


def _decode(image: ImageLike, least_side: int | None = None) -> NDArray[Any]:
    if isinstance(image, Image.Image):
        return _header_of(image).upright(_from_pillow(image))
    if not isinstance(image, str | os.PathLike):
        return np.asarray(image)
    start = _first_bytes(image)
    if start.startswith(_TIFF_MAGIC):
        return _from_tiff(image)
    with Image.open(image) as opened:
        header = _header_of(opened)
        if least_side:
            opened.draft(None, (least_side, least_side))
        # Of 16-bit colour, Pillow keeps the top 8 bits alone.
        if start.startswith(_PNG_MAGIC) and start[24] == 16:
            from imagecodecs import png_decode

            return header.upright(png_decode(Path(image).read_bytes()))
        if start.startswith(b"P6") and opened.tile[0][0] == "ppm" and opened.tile[0][3][-1] > 255:  # type: ignore[index, operator]
            shape = opened.height, opened.width, 3
            return np.fromfile(image, ">u2", math.prod(shape), offset=opened.tile[0][2]).reshape(
                shape
            )
        return header.upright(_from_pillow(opened))


def _from_pillow(image: Image.Image) -> NDArray[Any]:
    if image.mode in ("1", "L", "LA", "RGB", "RGBA", "F") or image.mode.startswith("I"):
        return np.asarray(image)
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))


@contextmanager
def _first_tiff_page(path: str | os.PathLike[str]) -> Iterator[tuple[Any, Header]]:
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        size = _within_limit((page.imagewidth, page.imagelength))
        yield page, Header(size, int(page.tags.valueof(_ORIENTATION_TAG, 1)))


def _from_tiff(path: str | os.PathLike[str]) -> NDArray[Any]:
    with _first_tiff_page(path) as (page, header):
        if page.photometric.name not in ("MINISBLACK", "RGB"):  # palette, CMYK, inverted, YCbCr
            with Image.open(path) as opened:
                return _from_pillow(opened)
        pixels = page.asarray()
        return header.upright(np.moveaxis(pixels, 0, -1) if page.axes[0] == "S" else pixels)


def _scale_to_white(values: NDArray[Any]) -> Floats:
    out = aligned_empty(*values.shape)
    out[:] = values
    if values.dtype == np.uint8:
        return out
    low, high = min(float(out.min()), 0), float(out.max())
    if not np.isfinite(high - low):
        raise ValueError("it holds NaN or infinite values; replace them with numbers")
    brightest = high - low
    white = next((level for level in _WHITE_LEVELS if level / 16 <= brightest <= level), brightest)
    out -= low
    out /= white / 255 or 1
    return out
