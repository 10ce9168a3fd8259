"""What a TIFF's samples mean: palettes, white as zero, no-data values and opacity."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from partwise.imaging.headers import Channels, Header, from_pillow
from partwise.imaging.scaling import white_level

_UNASSOCIATED_ALPHA = 2  # TIFF's code for that kind of extra sample
_LEAST_OPAQUE = 0.2  # of the visible pixels are fully opaque in a true alpha channel


def interpret(
    page: Any, number: int, header: Header, decode: Callable[[], NDArray[Any]]
) -> NDArray[Any]:
    """Upright pixels, given a page, its number, and what decodes its (height, width, samples)."""
    space = page.photometric.name
    if space == "YCBCR" and page.compression.name == "JPEG" and page.axes == "YXS":
        space = "RGB"  # the JPEG decoder converts it
    if space not in ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE"):  # CMYK, YCbCr, Lab
        # Given a name, Pillow would map the file into memory and ignore its orientation.
        with Path(page.parent.filehandle.path).open("rb") as file, Image.open(file) as opened:
            opened.seek(number)
            return from_pillow(opened)
    pixels = decode()
    # The palette of one channel among several only tints it for display.
    if space == "PALETTE" and pixels.shape[2] == page.samplesperpixel:
        palette = (page.colormap.T >> 8 * (page.colormap.max() > 255)).astype(np.uint8)
        colours = palette.take(pixels[..., 0], axis=0)
        pixels = np.dstack([colours, pixels[..., 1:]]) if page.extrasamples else colours
    elif page.bitspersample < 8:
        pixels = pixels * np.uint8(255 // (2**page.bitspersample - 1))
    if "GDAL_NODATA" in page.tags and pixels.itemsize > 1:
        _blank_out(pixels, pixels == page.nodata)
    if space == "MINISWHITE":
        grey = pixels[..., : pixels.shape[2] - len(page.extrasamples)]
        grey[:] = 2 ** max(page.bitspersample, 8) - 1 - grey if grey.dtype.kind == "u" else -grey
    pixels = header.upright(pixels)
    if pixels.shape[2] == 1:
        return pixels[..., 0]
    return pixels if _ends_in_opacity(page, pixels) else pixels.view(Channels)


def _blank_out(pixels: NDArray[Any], missing: NDArray[np.bool_]) -> None:
    """Integers have no NaN, so there a missing value becomes just darker than all others."""
    if pixels.dtype.kind == "f":
        pixels[missing] = np.nan
    else:
        limits = np.iinfo(pixels.dtype)
        darkest = int(pixels.min(where=~missing, initial=limits.max))
        pixels[missing] = max(darkest - 1, 0 if darkest >= 0 else limits.min)


def _ends_in_opacity(page: Any, pixels: NDArray[Any]) -> bool:
    """tifffile and GDAL call any fourth channel alpha unless told otherwise, even near infrared."""
    if page.extrasamples[-1:] != (_UNASSOCIATED_ALPHA,):
        return any(page.extrasamples[-1:])
    last = pixels[..., -1]
    opaque = np.count_nonzero(last == white_level(last.max()))
    return bool(last.min() == last.max() or opaque >= _LEAST_OPAQUE * np.count_nonzero(last))
