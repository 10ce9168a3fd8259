"""TIFF files: their pictures, by tifffile's series and axes, and what the samples mean."""

import math
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partwise.core.limits import MAX_CHANNELS
from partwise.imaging.headers import ORIENTATION_TAG, Header, naming, within_limit
from partwise.imaging.tiff_samples import interpret

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_THINNEST_PAGE = 17  # pixels; narrower pages are the rows of a picture of several channels
_SLIDE_EXTRAS = ("Thumbnail", "Label", "Macro")  # tifffile's names for series beside a slide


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


def count_pages(path: str | os.PathLike[str]) -> int:
    with open_pictures(path) as pictures:
        return len(pictures)


def read_pages(path: str | os.PathLike[str]) -> Generator[NDArray[Any], None, None]:
    """Each picture's pixels, upright."""
    with open_pictures(path) as pictures:
        yield from (picture.read() for picture in pictures)
