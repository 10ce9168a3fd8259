"""The one way in for pictures: files, PIL images and arrays become upright float planes."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from partwise.core.arrays import Floats, aligned_empty
from partwise.core.boxes import Size
from partwise.core.dataset import ImageLike, name_of
from partwise.core.limits import MAX_CHANNELS
from partwise.core.signatures import COLOUR_NETPBM, DEEP_PNG, HEIF, first_bytes
from partwise.imaging import tiff
from partwise.imaging.headers import (
    ORIENTATION_TAG,
    Channels,
    Header,
    from_pillow,
    naming,
    within_limit,
)
from partwise.imaging.scaling import Scale, choose_scale, white_level

PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".avif"}
    | {".pgm", ".ppm", ".pbm", ".pnm", ".jp2", ".heic", ".heif", ".hif"}
)

_EIGHT_BITS = Scale(0, 255)


def as_image(image: ImageLike, *, least_side: int | None = None) -> Floats:
    """Return float32 planes (1, 3 or more, height, width), upright and with white at 255.

    8-bit values stay as they are. In any other type, NaN, no-data values and hot or dead pixels
    are set aside and clipped. White is then the first of 1, 255, 1023, 4095 and 65535 that holds
    the rest. A picture that fills less than a quarter of that range is stretched, unless it is
    a copy of an 8-bit one. Transparent pixels are laid over white.

    Parameters
    ----------
    image : path, PIL image or array of shape (height, width) or (height, width, channels)
        The picture.
    least_side : int, optional
        Lets a JPEG file be decoded at a half, a quarter or an eighth of its size, as long as
        both sides keep this many pixels.

    Returns
    -------
    float32 ndarray of shape (channels, height, width)

    Examples
    --------
    >>> pw.as_image("photo.png").shape
    (3, 160, 200)
    """
    return open_planes(image, least_side).whole()


@dataclass(frozen=True)
class Planes:
    """Stored values (channels, height, width), which are scaled to 0..255 when read."""

    values: NDArray[Any]
    scale: Scale = _EIGHT_BITS

    def part(self, x0: int, y0: int, x1: int, y1: int) -> "Planes":
        return replace(self, values=self.values[:, y0:y1, x0:x1])

    def whole(self) -> Floats:
        out = aligned_empty(*self.values.shape)
        if self.scale == _EIGHT_BITS:
            out[:] = self.values
            return out
        black, white, clips = self.scale
        precision = np.result_type(self.values, np.float32)  # an offset may need all the digits
        with np.errstate(over="ignore"):  # a no-data value may be the type's lowest
            np.subtract(self.values, black, out=out, dtype=precision)
            out /= (white - black) / 255
        if clips:
            np.fmax(out, 0, out=out)  # NaN too
            np.minimum(out, 255, out=out)
        return out


def open_planes(image: ImageLike, least_side: int | None = None) -> Planes:
    """`as_image`, before the values are turned into floats, which take four times the memory."""
    with naming(name_of(image)):
        pixels = _decode(image, least_side)
        _shape_of(pixels)
        values = np.asarray(np.atleast_3d(pixels)).transpose(2, 0, 1)
        if len(values) not in (2, 4) or isinstance(pixels, Channels):
            scale = choose_scale(values)
            if len(values) == 2:
                values = np.vstack([values, np.full_like(values[:1], scale.black)])
            return Planes(values, scale)
        colours = Planes(values[:-1], choose_scale(values[:-1]))
        opacity = values[-1:]
        # An alpha channel of zeros alone is padding, not an invisible picture.
        if not 0 < opacity.max() != opacity.min():
            return colours
        out = colours.whole()
        out += (1 - _scaled_opacity(opacity) / 255) * (255 - out)
        return Planes(out)


def colour_and_opacity(image: ImageLike) -> tuple[Floats, Floats | None]:
    """Planes that are not laid over white, and any alpha channel that varies, in 0..1."""
    with naming(name_of(image)):
        decoded = _decode(image)
        _shape_of(decoded)
    values = np.asarray(np.atleast_3d(decoded)).transpose(2, 0, 1)
    if len(values) not in (2, 4) or isinstance(decoded, Channels) or not np.ptp(1.0 * values[-1]):
        return as_image(decoded), None
    opacity = _scaled_opacity(values[-1]) / np.float32(255)
    return Planes(values[:-1], choose_scale(values[:-1])).whole(), opacity


def stored_values(image: ImageLike) -> NDArray[Any]:
    """The picture's own values, upright, in shape (channels, height, width), without alpha."""
    with naming(name_of(image)):
        pixels = _decode(image)
        _shape_of(pixels)
    values = np.asarray(np.atleast_3d(pixels)).transpose(2, 0, 1)
    has_alpha = len(values) in (2, 4) and not isinstance(pixels, Channels)
    return values[:-1] if has_alpha else values


def _scaled_opacity(opacity: NDArray[Any]) -> Floats:
    return Planes(opacity, Scale(0, white_level(float(opacity.max())))).whole()


def as_pixels(planes: Floats) -> NDArray[np.uint8]:
    """The 8-bit picture that `as_image` turns into these planes."""
    return planes.round().clip(0, 255).astype(np.uint8).transpose(1, 2, 0).view(Channels)


def is_tiff(path: str | os.PathLike[str]) -> bool:
    with naming(os.fspath(path)):
        return first_bytes(path).startswith(tiff.MAGIC)


def read_opacity(path: str | os.PathLike[str]) -> Floats | None:
    """A file's alpha channel in 0..255, if it has one that varies."""
    with naming(os.fspath(path)):
        pixels = np.atleast_3d(_decode(path))
    varies = pixels.shape[2] in (2, 4) and pixels[..., -1].min() != pixels[..., -1].max()
    return _scaled_opacity(pixels[..., -1]) if varies else None


def read_header(image: ImageLike) -> Header:
    """Read a picture's size without decoding it."""
    if isinstance(image, Image.Image):
        return _header_of(image)
    if not isinstance(image, str | os.PathLike):
        with naming("picture"):
            return Header(_shape_of(np.asarray(image)))
    with naming(os.fspath(image)):
        if first_bytes(image).startswith(tiff.MAGIC):
            with tiff.open_pictures(image) as pictures:
                return pictures[0].header
        with _open_with_pillow(image) as opened:
            return _header_of(opened)


def _shape_of(pixels: NDArray[Any]) -> Size:
    if pixels.dtype.kind not in "buif":
        raise ValueError(
            f"it holds {pixels.dtype}; pass a path, a PIL image or an array of numbers"
        )
    # An array with few rows and many channels is one whose channels come first.
    most = MAX_CHANNELS if pixels.ndim and len(pixels) > 4 else 4
    if pixels.size == 0 or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= most)):
        raise ValueError(
            f"its shape is {pixels.shape}, but (height, width) or (height, width, channels) is "
            f"needed, with at most {MAX_CHANNELS} channels"
        )
    return within_limit((pixels.shape[1], pixels.shape[0]))


def _open_with_pillow(path: str | os.PathLike[str]) -> Image.Image:
    try:
        return Image.open(path)
    except UnidentifiedImageError:
        if not HEIF.match(first_bytes(path)):
            raise
    try:
        import pi_heif
    except ImportError as error:
        raise ValueError("HEIC needs pi-heif: pip install 'partwise[heic]'") from error
    pi_heif.register_heif_opener()
    return Image.open(path)


def _header_of(image: Image.Image) -> Header:
    # Pillow turns a TIFF itself. It would decode a whole PNG to look for EXIF behind the pixels.
    tagged = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)
    orientation: Any = image.getexif().get(ORIENTATION_TAG) if tagged else 1
    return Header(within_limit(image.size), orientation if orientation in range(1, 9) else 1)


def _decode(image: ImageLike, least_side: int | None = None) -> NDArray[Any]:
    if isinstance(image, Image.Image):
        return _header_of(image).upright(from_pillow(image))
    if not isinstance(image, str | os.PathLike):
        return image if isinstance(image, Channels) else np.asarray(image)
    start = first_bytes(image)
    if start.startswith(tiff.MAGIC):
        with tiff.open_pictures(image) as pictures:
            return pictures[0].read()
    with _open_with_pillow(image) as opened:
        header = _header_of(opened)
        if least_side:
            opened.draft(None, (least_side, least_side))
        # Of 16-bit colour, Pillow keeps the top 8 bits alone.
        if DEEP_PNG.match(start):
            from imagecodecs import png_decode

            return header.upright(png_decode(Path(image).read_bytes()))
        if (netpbm := COLOUR_NETPBM.match(start)) and int(netpbm[1]) > 255:
            shape = opened.height, opened.width, 3
            return np.fromfile(image, ">u2", math.prod(shape), offset=netpbm.end()).reshape(shape)
        return header.upright(from_pillow(opened))
