"""HOG as Dalal and Triggs published it, and as OpenCV computes it."""

import functools
from dataclasses import dataclass

import numpy as np

from partwise.core.arrays import Floats, Ints, aligned_empty
from partwise.core.kernel import kernel, step
from partwise.core.lanes import (
    LANES,
    Lanes,
    load,
    load_halves,
    lower_half,
    minimum,
    peek,
    pick,
    poke,
    splat,
    store,
    total,
    where,
)
from partwise.features.orientation import (
    Pooling,
    check_cell_size,
    pool_strip,
    pooling_scratch,
    two_strips,
    widen,
)

BINS = 9  # over half a turn
_TAPS = 16  # a tile is a quarter of four blocks, and votes for the four cells of each
_PITCH = 40  # the 36 channels of a block, in whole lanes
_CLIP = 0.2  # the most that a normalised bin counts for


@step
def _two_bins(tiles: Floats, upper: int, lower: int, first: int, second: int) -> Lanes:
    """Add what a block's four tiles hold for it: two bins of its four cells."""
    size = tiles.shape[2]
    a, b = first * _TAPS, second * _TAPS
    above = load_halves(tiles, upper + a, upper + b)
    above += load_halves(tiles, upper + size + 4 + a, upper + size + 4 + b)
    below = load_halves(tiles, lower + 8 + a, lower + 8 + b)
    return above + below + load_halves(tiles, lower + size + 12 + a, lower + size + 12 + b)


@step
def _rescale(out: Floats, at: int, norm: float, clip: float) -> float:
    """Divide a block by a norm and clip it. Returns its new squared norm."""
    scale = splat(np.float32(1) / np.float32(norm))
    squares = splat(0)
    for lane in range(0, _PITCH, LANES):
        values = minimum(load(out, at + lane) * scale, clip)
        store(out, at + lane, values)
        squares += values * values
    return total(squares)


@kernel
def _describe(
    image: Floats, plan: Pooling, floor: float, tiles: Floats, squares: Floats, out: Floats
) -> None:
    rows, columns, _ = out.shape
    _, count, size = tiles.shape
    for row in range(-1, rows):
        pool_strip(image, row + 1, plan, tiles)
        if row < 0:
            continue
        for column in range(columns):
            upper = (row % 2 * count + column) * size
            lower = ((row + 1) % 2 * count + column) * size
            ends = _two_bins(tiles, upper, lower, BINS, 8)  # bin 0's wrapped votes, and bin 8
            a = _two_bins(tiles, upper, lower, 0, 1) + where(lower_half(), ends, 0)
            b, c = _two_bins(tiles, upper, lower, 2, 3), _two_bins(tiles, upper, lower, 4, 5)
            d = _two_bins(tiles, upper, lower, 6, 7)
            e = pick(ends, splat(0), (4, 5, 6, 7, 8, 9, 10, 11))
            at = (row * columns + column) * _PITCH
            store(out, at, a)
            store(out, at + 8, b)
            store(out, at + 16, c)
            store(out, at + 24, d)
            store(out, at + 32, e)
            poke(squares, column, total(a * a + b * b + c * c + d * d + e * e))
        # Separate loops let the roots and divisions of neighbouring blocks overlap.
        for extra, clip in ((floor, _CLIP), (1e-3, 1.0)):
            for column in range(columns):
                norm = np.sqrt(peek(squares, column)) + np.float32(extra)
                poke(squares, column, _rescale(out, (row * columns + column) * _PITCH, norm, clip))


@functools.cache
def _block_weights(cell: int, opencv: bool) -> Floats:
    """Bilinear weights for the block's cells, times the Gaussian over the block."""
    centres = np.arange(2 * cell) + 0.5
    middle, sigma = (cell + 0.5, cell / 2) if opencv else (cell, cell)
    gaussian = np.exp(-0.5 * ((centres - middle) / sigma) ** 2)
    bilinear = np.maximum(0, 1 - np.abs(centres[:, None] / cell - np.array([0.5, 1.5])))
    axis = (gaussian[:, None] * bilinear).reshape(2, cell, 2)
    weights = np.einsum("pya,qxb->yxpqab", axis, axis).reshape(cell, cell, _TAPS)
    return weights.astype(np.float32, order="C")


@dataclass(frozen=True, kw_only=True)
class DalalTriggsHOG:
    """Describe each block of 2 x 2 cells by 9 unsigned orientations in each cell.

    Gradients come from the strongest colour channel. They vote trilinearly, under a Gaussian
    of half the block's width. A block ``v`` is normalised by L2-Hys::

        u = min(v / |v|, 0.2),  block = u / |u|

    Channel ``4 * orientation + 2 * cell_row + cell_column`` holds one value of the block.

    Parameters
    ----------
    cell_size : int, default 8
        Side of a cell in pixels; even, from 2 to 32.
    gamma : bool, default False
        Take the square root of intensities first.
    opencv : bool, default False
        Follow ``cv2.HOGDescriptor``: its Gaussian is half as wide and half a pixel off centre,
        and it adds 3.6 to ``|v|``.

    References
    ----------
    Dalal and Triggs, "Histograms of Oriented Gradients for Human Detection", CVPR 2005.

    Examples
    --------
    >>> pw.DalalTriggsHOG()(pw.as_image("photo.png")).shape
    (19, 24, 36)
    """

    cell_size: int = 8
    gamma: bool = False
    opencv: bool = False

    def __post_init__(self) -> None:
        check_cell_size(self.cell_size)

    @property
    def mirror(self) -> Ints | None:
        """The order of channels that describes the mirrored picture, if there is one."""
        if self.opencv:  # its Gaussian is not symmetric
            return None
        return np.arange(4 * BINS).reshape(BINS, 2, 2)[::-1, :, ::-1].ravel()

    def __call__(self, image: Floats) -> Floats:
        """Turn planes (channels, H, W) into a grid (H // cell_size - 1, W // cell_size - 1, 36)."""
        return self.in_whole_lanes(image)[..., : 4 * BINS]

    def in_whole_lanes(self, image: Floats) -> Floats:
        """The same grid with zeros after its channels, which spares a pyramid one copy.

        Parameters
        ----------
        image : (channels, height, width) floats

        Returns
        -------
        (rows, columns, depth) floats
            The depth is a multiple of eight.

        Examples
        --------
        >>> pw.DalalTriggsHOG().in_whole_lanes(pw.as_image("photo.png")).shape
        (19, 24, 40)
        """
        cell = self.cell_size
        rows, columns = (max(side // cell - 1, 0) for side in image.shape[1:])
        out = aligned_empty(rows, columns, _PITCH)
        if out.size:
            image = widen(image)
            weights = _block_weights(cell, bool(self.opencv))
            scratch = pooling_scratch(image, cell)
            plan = Pooling(*scratch, weights, BINS, bool(self.gamma), first_centre=0.5)
            tiles = two_strips(columns + 1, (BINS + 1) * _TAPS)
            norm_floor = 3.6 if self.opencv else 1.0  # OpenCV adds a tenth for each channel
            _describe(image, plan, norm_floor, tiles, np.empty(columns, np.float32), out)
        return out
