"""TIFF files: their pictures, by tifffile's series and axes, and what the samples mean."""

import math
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from partwise.core.limits import MAX_CHANNELS
from partwise.imaging.headers import (
    ORIENTATION_TAG,
    Channels,
    Header,
    from_pillow,
    naming,
    within_limit,
)
from partwise.imaging.scaling import white_level

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_THINNEST_PAGE = 17  # pixels; narrower pages are the rows of a picture of several channels
_SLIDE_EXTRAS = ("Thumbnail", "Label", "Macro")  # tifffile's names for series beside a slide
_UNASSOCIATED_ALPHA = 2  # TIFF's code for that kind of extra sample
_LEAST_OPAQUE = 0.2  # of the visible pixels are fully opaque in a true alpha channel


class Picture(NamedTuple):
    """A page, or several that the file calls channels. ``decode`` gives ``sizes`` by axis."""

    page: Any  # whose tags apply
    number: int  # of its first page in the file
    sizes: dict[str, int]
    decode: Callable[[], NDArray[Any]]

    @property
    def header(self) -> Header:
        size = within_limit((self.sizes.get("X", 1), self.sizes.get("Y", 1)))
        return Header(size, int(self.page.tags.valueof(ORIENTATION_TAG, 1)))

    def read(self) -> NDArray[Any]:
        width, height = self.header.stored_size
        if self.page.imagedepth > 1:
            raise ValueError("its pages are volumes; save it as a stack of flat pages")
        if math.prod(self.sizes.values()) > width * height * MAX_CHANNELS:
            raise ValueError(f"it has more channels than the limit of {MAX_CHANNELS}")
        return interpret(self.page, self.number, self.header, self._samples)

    def _samples(self) -> NDArray[Any]:
        order = np.argsort([{"Y": 0, "X": 1}.get(axis, 2) for axis in self.sizes], kind="stable")
        samples = self.decode().reshape(*self.sizes.values()).transpose(order)
        return samples.reshape(*self.header.stored_size[::-1], -1)


def _pictures_of_series(file: Any, series: Any) -> Iterator[Picture]:
    page = series.keyframe
    axes = series.axes
    # Given no axes, tifffile writes an array (height, width, channels) as a page for each row.
    if axes == "QYX" and 1 < series.shape[2] < _THINNEST_PAGE <= min(series.shape[:2]):
        axes = "YXC"
    sizes = [(axis, size) for axis, size in zip(axes, series.shape, strict=True) if size > 1]
    outer = sizes[: len(sizes) - sum(size > 1 for size in page.shape)]
    joining = "YXC" if page.samplesperpixel == 1 else "YX"
    joined = [number for number, (axis, _) in enumerate(outer) if axis in joining]
    inner = dict([outer[number] for number in joined] + sizes[len(outer) :]) or {"X": 1}
    numbers = np.arange(series.size // page.size).reshape([size for _, size in outer])
    numbers = np.moveaxis(numbers, joined, range(-len(joined), 0))
    for group in numbers.reshape(-1, math.prod(inner.values()) // page.size).tolist():
        yield Picture(
            page, page.index + group[0], inner, partial(_decode_pages, file, series, group)
        )


def _decode_pages(file: Any, series: Any, numbers: list[int]) -> NDArray[Any]:
    if not series.is_truncated:
        return file.asarray(key=numbers, series=series)
    # One directory stands for pages that follow each other, as in ImageJ's stacks over 4 GB.
    page = series.keyframe
    dtype = file.byteorder + series.dtype.char
    offsets = [series.dataoffset + number * page.nbytes for number in numbers]
    return np.array([file.filehandle.read_array(dtype, page.size, offset) for offset in offsets])


def _pictures(file: Any) -> Iterator[Picture]:
    # Without metadata, tifffile would group the pages by size and so change their order.
    if file.flags <= {"uniform"} or file.series[0].kind in ("generic", "uniform"):
        for page in map(file.pages.get, range(len(file.pages))):
            sizes = dict(zip(page.axes, page.shape, strict=True))
            yield Picture(page, page.index, sizes, page.asarray)
    else:
        for series in file.series:
            if series.name not in _SLIDE_EXTRAS:
                yield from _pictures_of_series(file, series)


@contextmanager
def open_pictures(path: str | os.PathLike[str]) -> Iterator[list[Picture]]:
    """A file's pictures, not yet decoded, without its previews and transparency masks."""
    import tifffile

    with naming(os.fspath(path)), tifffile.TiffFile(path) as file:
        pictures = list(_pictures(file))
        pages = [
            picture for picture in pictures if not (picture.page.is_reduced or picture.page.is_mask)
        ]
        yield pages or pictures


def imagej_resolution(path: str | os.PathLike[str]) -> tuple[float, float] | None:
    """Pixels a unit, across and down, if ImageJ gave the picture a scale."""
    import tifffile

    with naming(os.fspath(path)), tifffile.TiffFile(path) as file:
        unit = (file.imagej_metadata or {}).get("unit", "pixel")
        return None if str(unit).startswith("pixel") else file.pages.first.resolution


def count_pages(path: str | os.PathLike[str]) -> int:
    with open_pictures(path) as pictures:
        return len(pictures)


def read_pages(path: str | os.PathLike[str]) -> Generator[NDArray[Any], None, None]:
    """Each picture's pixels, upright."""
    with open_pictures(path) as pictures:
        yield from (picture.read() for picture in pictures)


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
