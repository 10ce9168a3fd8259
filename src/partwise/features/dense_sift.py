"""SIFT on a regular grid, where neighbouring descriptors share their work."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles, Floats, aligned_empty, aligned_zeros
from partwise.core.kernel import kernel, step
from partwise.core.lanes import (
    LANES,
    WIDE,
    load,
    load_wide,
    minimum,
    peek,
    splat,
    splat_wide,
    sqrt,
    store,
    total,
)
from partwise.features.checked import CheckedExtractor
from partwise.features.descriptors import direction_votes, polar_gradients
from partwise.features.local import Features
from partwise.imaging.filters import as_grey, blur
from partwise.imaging.octaves import Octaves

_COLOUR_WEIGHT = 0.25  # the largest tint
_DARK = 8  # grey levels below which colour is mostly noise
_HALF_SATURATION = 0.5  # the relative difference of primaries that gives half the largest tint

_Zoom = Annotated[float, Meta(ge=0.01, le=4)]


@kernel
def _pool(framed: Floats, size: int, gap: int, polar: Floats, votes: Floats, out: Floats) -> None:
    """Filter the eight direction planes with a triangle, at every ``gap``-th pixel.

    ``framed`` has one pixel more above, below and on the left, and a wide lane more on the right.
    """
    rows, columns, _ = out.shape
    pitch, half = framed.shape[1], len(polar) // 2
    width, lead = pitch - 1 - WIDE, size // 2
    for y in range(framed.shape[0] - 2):
        for x in range(0, width, WIDE):
            magnitude, position = polar_gradients(framed, (y + 1) * pitch + 1 + x, pitch, LANES)
            store(polar, x, magnitude)
            store(polar, half + x, position)
        for x in range(width):
            store(votes, (size + x) * LANES, direction_votes(peek(polar, half + x), peek(polar, x)))
        # The pooled row goes behind the votes.
        pooled = (width + 2 * size) * LANES
        for column in range(columns):
            middle = (size + lead + column * gap) * LANES
            sums = load(votes, middle) * size
            for k in range(1, size):
                pair = load(votes, middle - k * LANES) + load(votes, middle + k * LANES)
                sums += pair * (size - k)
            store(votes, pooled + column * LANES, sums)
        first_row = max((y - lead - size) // gap + 1, 0)
        for row in range(first_row, min((y - lead + size - 1) // gap + 1, rows)):
            weight = (size - abs(y - lead - row * gap)) / size**4
            for at in range(0, columns * LANES, LANES):
                to = row * columns * LANES + at
                store(out, to, load(out, to) + weight * load(votes, pooled + at))


@step
def _cell(pooled: Floats, corner: int, apart: int, cell: int) -> int:
    return corner + (cell // 4 * pooled.shape[1] + cell % 4) * apart * LANES


@kernel
def _gather(
    pooled: Floats, stride: int, apart: int, window: Floats, floor: float, root: bool, out: Floats
) -> None:
    rows, columns, depth = out.shape
    for index in range(rows * columns):
        corner = (index // columns * pooled.shape[1] + index % columns) * stride * LANES
        first, squares = index * depth, splat(0)
        for cell in range(16):
            values = load(pooled, _cell(pooled, corner, apart, cell)) * peek(window, cell)
            store(out, first + cell * LANES, values)
            squares += values * values
        norm = np.sqrt(total(squares))
        # Clipping at 0.2 of the norm is the same as normalising first.
        clip, sums = 0.2 * norm, splat_wide(0)
        for at in range(first, first + 128, WIDE):
            wide = minimum(load_wide(out, at), clip)
            sums += wide if root else wide * wide
        scale = 1 / np.sqrt(total(sums)) if norm > floor else np.float32(0)
        for at in range(first, first + 128, WIDE):
            wide = minimum(load_wide(out, at), clip)
            store(out, at, (sqrt(wide) if root else wide) * scale)


@dataclass(frozen=True, kw_only=True)
class DenseSIFT(CheckedExtractor):
    """Upright SIFT descriptors every ``step`` pixels, with 4 x 4 cells of ``bin_size``.

    Each of 8 direction planes is filtered once with a triangle, and each cell is weighed by the
    Gaussian window at its centre. A descriptor under a contrast floor is zero.

    Parameters
    ----------
    step : int, default 4
        Pixels between descriptors, from 1 to 64.
    bin_size : int, default 4
        Side of a cell in pixels, from 2 to 64.
    scales : tuple of float, default (1.0,)
        The picture is described once at each of these zooms, from 0.01 to 4.
    root : bool, default True
        RootSIFT, ``sqrt(v / sum v)``, under which distances are Hellinger's.
    colour : bool, default False
        Add two opponent colours of each quarter of the square, for 136 values in all.
    sigma : float, default 0
        Blur first, by up to 32 pixels.
    contrast : float, default 0.2
        The floor, on the length of the cells' mean gradients in grey levels.

    References
    ----------
    Vedaldi and Fulkerson, "VLFeat", ACM Multimedia 2010. Arandjelovic and Zisserman, "Three
    Things Everyone Should Know to Improve Object Retrieval", CVPR 2012.

    Examples
    --------
    >>> pw.DenseSIFT(step=16)(pw.as_image("photo.png")).descriptors.shape
    (120, 128)
    """

    step: Annotated[int, Meta(ge=1, le=64)] = 4
    bin_size: Annotated[int, Meta(ge=2, le=64)] = 4
    scales: Annotated[tuple[_Zoom, ...], Meta(min_length=1)] = (1.0,)
    root: bool = True
    colour: bool = False
    sigma: Annotated[float, Meta(ge=0, le=32)] = 0.0
    contrast: float = 0.2

    def __call__(self, image: Floats) -> Features:
        side = 4 * self.bin_size
        grey = Octaves(as_grey(image)[None])
        colours = Octaves(image)
        shapes = np.round(np.outer(self.scales, image.shape[1:])).astype(int)
        grids = np.maximum((shapes - side) // self.step + 1, 0)
        counts = grids.prod(axis=1)
        descriptors = aligned_empty(int(counts.sum()), 136 if self.colour else 128)
        points = np.empty((len(descriptors), 2))
        for level in np.flatnonzero(counts).tolist():
            scale = self.scales[level]
            rows, columns = grids[level].tolist()
            start = counts[:level].sum()
            span = slice(start, start + counts[level])
            out = descriptors[span].reshape(rows, columns, -1)
            self._describe(grey.resize(scale, *shapes[level].tolist())[0], out)
            if self.colour:
                self._add_colour(colours, scale, out)
            centres = points[span].reshape(rows, columns, 2)
            centres[..., 0] = self._centres(columns) / scale
            centres[..., 1] = self._centres(rows)[:, None] / scale
        return Features(points, np.repeat(side / np.array(self.scales), counts), descriptors)

    def _centres(self, count: int) -> Doubles:
        """Along one axis of the zoomed picture."""
        return np.arange(count) * self.step + 1.5 * self.bin_size + self.bin_size // 2 + 0.5

    def _describe(self, plane: Floats, out: Floats) -> None:
        size = int(self.bin_size)
        stride = int(self.step)
        gap = math.gcd(size, stride)  # pixels between the pooled cells
        width = plane.shape[1]
        framed = _framed(blur(plane, self.sigma) if self.sigma else plane)
        shape = (((count - 1) * stride + 3 * size) // gap + 1 for count in out.shape[:2])
        pooled = aligned_zeros(*shape, LANES)
        polar = aligned_empty(2 * (width + WIDE))
        votes = aligned_zeros(2 * (width + size) * LANES)
        _pool(framed, size, gap, polar, votes, pooled)
        profile = np.exp(-((np.arange(4, dtype=np.float32) - 1.5) ** 2) / 8)
        window = np.outer(profile, profile)
        floor = float(self.contrast)
        _gather(pooled, stride // gap, size // gap, window, floor, bool(self.root), out)

    def _add_colour(self, picture: Octaves, scale: float, out: Floats) -> None:
        rows, columns, _ = out.shape
        if picture.channels == 1:
            out[..., 128:] = 0
            return
        # Quarters lie this many steps apart, to the nearest step.
        apart = max(round(2 * self.bin_size / self.step), 1)
        start = 2 * self.bin_size - (apart + 1) * self.step / 2
        frame = np.array([0, 0, columns + apart, rows + apart]) * self.step + start
        planes = picture.crop((frame / scale).tolist(), rows + apart, columns + apart)
        red, green, blue = (blur(plane, apart / 3) for plane in planes)
        brightness = (red + green + blue) / 3 + _DARK
        tints = np.dstack([red - green, (red + green) / 2 - blue]) / brightness[..., None]
        tints *= _COLOUR_WEIGHT / (np.abs(tints) + _HALF_SATURATION)
        for quarter, (y, x) in enumerate(((0, 0), (0, apart), (apart, 0), (apart, apart))):
            out[..., 128 + 2 * quarter : 130 + 2 * quarter] = tints[y : y + rows, x : x + columns]


def _framed(plane: Floats) -> Floats:
    """The plane with its edges repeated, as `_pool` needs it. np.pad is much slower."""
    height, width = plane.shape
    framed = np.empty((height + 2, width + 1 + WIDE), np.float32)
    framed[1:-1, 1 : width + 1] = plane
    framed[1:-1, 0] = plane[:, 0]
    framed[1:-1, width + 1 :] = plane[:, -1:]
    framed[0], framed[-1] = framed[1], framed[-2]
    return framed
