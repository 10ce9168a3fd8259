"""A picture at any scale, place and angle."""

import math
import threading
from collections.abc import Sequence

import numpy as np

from partwise.core.arrays import Doubles, Floats, aligned_empty
from partwise.core.boxes import Size, rotation
from partwise.core.dataset import ImageLike
from partwise.imaging.decode import Planes, open_planes
from partwise.imaging.filters import as_grey
from partwise.imaging.resample import TAPS, resize_gently, sample_patches
from partwise.imaging.tiling import cut_axis

_EAGER_PIXELS = 8_000_000  # up to which a whole picture becomes floats at once
_BAND = 128  # rows


class Octaves:
    """An image and its successive halvings, from which any scale is read without aliasing.

    A very large picture stays as it was stored, and only the parts in use become floats.
    """

    def __init__(self, image: Floats | Planes) -> None:
        if isinstance(image, Planes) and image.values[0].size <= _EAGER_PIXELS:
            image = image.whole()
        if isinstance(image, Planes) and image.values.dtype == np.uint8:
            image = Planes(np.require(image.values, requirements=["C", "W"]))
        self._stored = image if isinstance(image, Planes) else None
        values = (
            image.values if isinstance(image, Planes) else np.require(image, np.float32, ["C", "W"])
        )
        self.channels, self.height, self.width = values.shape
        self._images = [values]
        self._growing = threading.Lock()
        # After `turned_back`: the matrix from our points to the original's, and its size.
        self.turned_from: tuple[Doubles, Size] | None = None

    @classmethod
    def of(cls, image: ImageLike) -> "Octaves":
        return cls(open_planes(image))

    @property
    def size(self) -> Size:
        return self.width, self.height

    @property
    def planes(self) -> Floats:
        """The image itself, for reading only."""
        return self._stored.whole() if self._stored else self._images[0]

    def is_blank(self) -> bool:
        values = self._images[0]
        first_row = cut_axis(0, 1, 1)  # most pictures fail on it alone
        bands = first_row + cut_axis(1, self.height, _BAND)
        return all((values[:, band.start : band.stop] == values[:, :1, :1]).all() for band in bands)

    def grey(self) -> "Octaves":
        if self.channels == 1:
            return self
        if not self._stored:
            return Octaves(as_grey(self.planes)[None])
        grey = aligned_empty(1, self.height, self.width)
        for band in cut_axis(0, self.height, _BAND):
            planes = self.resize(1, band.length, self.width, 0, band.start)
            grey[0, band.start : band.stop] = as_grey(planes)
        return Octaves(grey)

    def _halved(self, times: int) -> Floats:
        if times < len(self._images):
            return self._images[times]
        with self._growing:
            while len(self._images) <= times:
                last = len(self._images) - 1
                height, width = ((side + 1) // 2 for side in self._images[last].shape[1:])
                if self._stored and not last:
                    halved = self._read(0, 2, 2, 0, 0, height, width)
                else:
                    halved = resize_gently(self._images[last], 2, 2, 0, 0, height, width)
                self._images.append(halved)
        return self._images[times]

    def _part(self, box: Sequence[float]) -> tuple[Floats, int, int]:
        """The stored pixels in and near a box, as floats, and their left and top."""
        assert self._stored
        x0, y0, x1, y1 = box
        left = min(max(math.floor(x0) - TAPS, 0), self.width - 1)
        top = min(max(math.floor(y0) - TAPS, 0), self.height - 1)
        right = max(math.ceil(x1) + TAPS, left + 1)
        bottom = max(math.ceil(y1) + TAPS, top + 1)
        return self._stored.part(left, top, right, bottom).whole(), left, top

    def _read(
        self,
        times: int,
        across: float,
        along: float,
        left: float,
        top: float,
        height: int,
        width: int,
    ) -> Floats:
        if times or not self._stored or self._stored.values.dtype == np.uint8:
            return resize_gently(self._halved(times), across, along, left, top, height, width)
        # In bands, the floats that are read stay in the processor's cache.
        out = aligned_empty(self.channels, height, width)
        for band in cut_axis(0, height, _BAND):
            start = top + band.start * along
            stop = start + band.length * along
            part, x, y = self._part((left, start, left + width * across, stop))
            out[:, band.start : band.stop] = resize_gently(
                part, across, along, left - x, start - y, band.length, width
            )
        return out

    def _sample(self, times: int, matrices: Doubles, height: int, width: int) -> Floats:
        if times or not self._stored:
            return sample_patches(self._halved(times), matrices, height, width)
        out = np.empty((self.channels, len(matrices), height, width), np.float32)
        for number, matrix in enumerate(matrices):
            ends = matrix @ np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
            part, x, y = self._part([*ends.min(axis=1), *ends.max(axis=1)])
            shifted = matrix - np.array([[0, 0, x], [0, 0, y]])
            out[:, number] = sample_patches(part, shifted[None], height, width)[:, 0]
        return out

    def resize(self, scale: float, height: int, width: int, left: int = 0, top: int = 0) -> Floats:
        """Scale the image, and return ``height`` x ``width`` pixels from ``(left, top)`` on.

        Reducing averages over areas, and enlarging is bilinear. The result is for reading only.
        """
        times = max(0, math.floor(1e-9 - math.log2(scale)))
        stride = 1 / (scale * 2**times)
        if math.isclose(stride, 1) and (times or not self._stored):
            image = self._halved(times)
            if (left, top, height, width) == (0, 0, *image.shape[1:]):
                return image
        return self._read(times, stride, stride, left * stride, top * stride, height, width)

    def warp(self, matrices: Doubles, height: int, width: int) -> Floats:
        """Sample one patch for each 2 x 3 matrix, which maps the patch's points to the image's.

        The patches are stacked top to bottom, in shape ``(channels, n * height, width)``.
        """
        areas = matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] * matrices[:, 1, 0]
        # A stride of 0.8 to 1.6 makes bilinear sampling about as soft as `resize`.
        halvings = np.floor(np.log2(np.sqrt(np.abs(areas)) / 0.8)).clip(0).astype(int)
        out = np.empty((self.channels, len(matrices), height, width), np.float32)
        for times in set(halvings.tolist()):
            chosen = halvings == times
            out[:, chosen] = self._sample(times, matrices[chosen] / 2**times, height, width)
        return out.reshape(self.channels, -1, width)

    def turned_back(self, angle: float) -> tuple["Octaves", Doubles]:
        """The image with what lay at ``angle`` upright, and the matrix from its points to ours."""
        if not angle:
            return self, np.eye(2, 3)
        turn = rotation(angle)
        size = np.array(self.size)
        extent = np.ceil(size @ np.abs(turn) - 1e-6)
        matrix = np.column_stack([turn, size / 2 - turn @ extent / 2])
        upright = Octaves(self.warp(matrix[None], int(extent[1]), int(extent[0])))
        upright.turned_from = matrix, self.size
        return upright, matrix

    def crop(self, box: Sequence[float], height: int, width: int) -> Floats:
        """Resize the contents of ``x0, y0, x1, y1`` to any shape, faster than `warp`."""
        x0, y0, x1, y1 = box
        across, along = (x1 - x0) / width, (y1 - y0) / height
        times = max(0, math.ceil(math.log2(max(across, along)) - 1 - 1e-9))
        across, along, left, top = (length / 2**times for length in (across, along, x0, y0))
        return self._read(times, across, along, left, top, height, width)
