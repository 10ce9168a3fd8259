"""The 31-channel HOG of deformable part models."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from partwise.core.arrays import Floats, Ints, aligned_empty
from partwise.core.kernel import kernel, step
from partwise.core.lanes import (
    Lanes,
    load,
    load_quarters,
    minimum,
    peek,
    pick,
    poke,
    splat,
    store,
    total,
)
from partwise.features.orientation import (
    Pooling,
    check_cell_size,
    pool_strip,
    pooling_scratch,
    two_strips,
    widen,
)

_SIGNED = 18  # bins over the whole turn
_UNSIGNED = 9  # bins over half of it
_ENERGIES = _SIGNED + _UNSIGNED  # the first channel of the block energies
_CLIP = 0.2  # the most that a normalised bin counts for
# Far below the energy of one grey level, far above that of rounding errors in flat areas.
_ENERGY_FLOOR = 1.0


@step
def _eight_bins(tiles: Floats, upper: int, lower: int, first: int) -> Lanes:
    """Add what the four tiles that overlap a cell hold for it."""
    size = tiles.shape[2]
    upper, lower = upper + 4 * first, lower + 4 * first
    above = load_quarters(tiles, upper, 3) + load_quarters(tiles, upper + size, 2)
    return above + load_quarters(tiles, lower, 1) + load_quarters(tiles, lower + size, 0)


@step
def _gather_cells(tiles: Floats, row: int, energy: Floats, out: Floats) -> None:
    """Write a row of cells' signed and unsigned histograms, and the energy of the latter."""
    _, count, size = tiles.shape
    _, columns, depth = out.shape
    for column in range(columns):
        upper, lower = (row % 2 * count + column) * size, ((row + 1) % 2 * count + column) * size
        low, middle = _eight_bins(tiles, upper, lower, 0), _eight_bins(tiles, upper, lower, 8)
        high = _eight_bins(tiles, upper, lower, 12)  # bins 12 to 17, then bin 0's wrapped votes
        zero = splat(0)
        low += pick(high, zero, (6, 8, 8, 8, 8, 8, 8, 8))
        unsigned = low + pick(middle, high, (1, 2, 3, 4, 5, 6, 7, 12))
        last = pick(middle, zero, (0, 8, 8, 8, 8, 8, 8, 8))
        last += pick(high, zero, (5, 8, 8, 8, 8, 8, 8, 8))
        to = (row * columns + column) * depth
        store(out, to, low)
        store(out, to + 8, middle)
        store(out, to + 16, pick(high, unsigned, (4, 5, 8, 9, 10, 11, 12, 13)))
        store(out, to + 24, pick(unsigned, last, (6, 7, 8, 9, 9, 9, 9, 9)))
        poke(energy, row * columns + column, total(unsigned * unsigned + last * last))


@step
def _block_norms(energy: Floats, row: int, rows: int, columns: int, norms: Floats) -> None:
    """One over the norm of each block around the top corners of a row of cells."""
    upper, lower = max(row - 1, 0) * columns, min(row, rows - 1) * columns
    before = peek(energy, upper) + peek(energy, lower)
    for column in range(columns + 1):
        right = min(column, columns - 1)
        after = peek(energy, upper + right) + peek(energy, lower + right)
        block = before + after + np.float32(_ENERGY_FLOOR)
        poke(norms, row * (columns + 1) + column, np.float32(1) / np.sqrt(block))
        before = after


@step
def _fold(left: Lanes, right: Lanes) -> Lanes:
    """The sums of neighbouring lanes: four of the left, then four of the right."""
    evens = pick(left, right, (0, 2, 4, 6, 8, 10, 12, 14))
    return evens + pick(left, right, (1, 3, 5, 7, 9, 11, 13, 15))


@step
def _clip(out: Floats, at: int, norm: float) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes]:
    """A cell under one block's norm, and lanes that add up to its signed bins."""
    a, b = minimum(load(out, at) * norm, _CLIP), minimum(load(out, at + 8) * norm, _CLIP)
    c, d = minimum(load(out, at + 16) * norm, _CLIP), minimum(load(out, at + 24) * norm, _CLIP)
    return a, b, c, d, a + b + pick(c, splat(0), (0, 1, 10, 11, 12, 13, 14, 15))


@kernel
def _describe(
    image: Floats, plan: Pooling, tiles: Floats, energy: Floats, norms: Floats, out: Floats
) -> None:
    rows, columns, depth = out.shape
    for strip in range(rows + 2):
        if strip <= rows:
            pool_strip(image, strip, plan, tiles)
        if 0 < strip <= rows:
            _gather_cells(tiles, strip - 1, energy, out)
        if strip:
            _block_norms(energy, strip - 1, rows, columns, norms)
        for column in range(columns if strip > 1 else 0):
            at = ((strip - 2) * columns + column) * depth
            corner = (strip - 2) * (columns + 1) + column
            p, q = _clip(out, at, peek(norms, corner)), _clip(out, at, peek(norms, corner + 1))
            r = _clip(out, at, peek(norms, corner + columns + 1))
            s = _clip(out, at, peek(norms, corner + columns + 2))
            halves = _fold(_fold(p[4], q[4]), _fold(r[4], s[4]))
            energies = _fold(halves, splat(0)) * (1 / math.sqrt(_SIGNED))
            store(out, at, 0.5 * (p[0] + q[0] + r[0] + s[0]))
            store(out, at + 8, 0.5 * (p[1] + q[1] + r[1] + s[1]))
            store(out, at + 16, 0.5 * (p[2] + q[2] + r[2] + s[2]))
            last = 0.5 * (p[3] + q[3] + r[3] + s[3])
            store(out, at + 24, pick(last, energies, (0, 1, 2, 8, 9, 10, 11, 12)))


@functools.cache
def _bilinear_weights(cell: int) -> Floats:
    """A tile lies between four cell centres, and each of its pixels votes for all four."""
    towards_next = (np.arange(cell) + 0.5) / cell
    axis = np.stack([1 - towards_next, towards_next], axis=1)
    return np.einsum("ya,xb->yxab", axis, axis).reshape(cell, cell, 4).astype(np.float32, order="C")


@dataclass(frozen=True, kw_only=True)
class HOG31:
    """Describe each cell by 18 signed orientations, 9 unsigned ones and 4 energies.

    With ``h`` a cell's histogram and ``N_k`` the norm of the unsigned histograms in the k-th of
    the four 2 x 2 blocks that hold the cell::

        orientation[o] = sum_k min(h[o] / N_k, 0.2) / 2
        energy[k]      = sum_{signed o} min(h[o] / N_k, 0.2) / sqrt(18)

    Parameters
    ----------
    cell_size : int, default 8
        Side of a cell in pixels; even, from 2 to 32.
    interpolate : bool, default True
        Share each gradient between the two nearest orientations. The paper takes the nearest.
    gamma : bool, default False
        Take the square root of intensities first. The paper does not.

    References
    ----------
    Felzenszwalb, Girshick, McAllester and Ramanan, "Object Detection with Discriminatively
    Trained Part-Based Models", PAMI 32(9), 2010, section 6.

    Examples
    --------
    >>> pw.HOG31()(pw.as_image("photo.png")).shape
    (20, 25, 31)
    """

    cell_size: int = 8
    interpolate: bool = True
    gamma: bool = False

    def __post_init__(self) -> None:
        check_cell_size(self.cell_size)

    @property
    def mirror(self) -> Ints:
        """The order of channels that describes the mirrored picture."""
        signed = (_UNSIGNED - np.arange(_SIGNED)) % _SIGNED
        unsigned = _SIGNED + -np.arange(_UNSIGNED) % _UNSIGNED
        return np.concatenate([signed, unsigned, _ENERGIES + np.array([1, 0, 3, 2])])

    def turned(self, weights: Floats, angle: float) -> Floats:
        """The weights of a cell for what is turned by an angle. Further channels stay as they are.

        Parameters
        ----------
        weights : (..., 31 or more) floats
        angle : float
            In degrees, counter-clockwise as seen.

        Returns
        -------
        floats of the same shape

        Examples
        --------
        >>> int(pw.HOG31().turned(np.eye(31, dtype="float32")[5], 40).argmax())
        3
        """
        turned = weights.copy()
        for bins, period in ((slice(_SIGNED), 360), (slice(_SIGNED, _ENERGIES), 180)):
            # Shifting the phases moves a histogram by part of a bin without blurring it.
            waves = np.fft.rfft(weights[..., bins])
            phases = np.exp(2j * np.pi * angle / period * np.arange(waves.shape[-1]))
            turned[..., bins] = np.fft.irfft(waves * phases, weights[..., bins].shape[-1])
        energies = slice(_ENERGIES, _ENERGIES + 4)
        turned[..., energies] = weights[..., energies].mean(axis=-1, keepdims=True)
        return turned

    def __call__(self, image: Floats) -> Floats:
        """Turn planes (channels, H, W) into a grid (H // cell_size, W // cell_size, 31)."""
        return self.in_whole_lanes(image)[..., :31]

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
        >>> pw.HOG31().in_whole_lanes(pw.as_image("photo.png")).shape
        (20, 25, 32)
        """
        return self._grid(image, 32)

    def _grid(self, image: Floats, depth: int) -> Floats:
        cell = self.cell_size
        rows, columns = image.shape[1] // cell, image.shape[2] // cell
        out = aligned_empty(rows, columns, depth)
        if out.size:
            image = widen(image)
            plan = Pooling(
                *pooling_scratch(image, cell),
                _bilinear_weights(cell),
                _SIGNED,
                bool(self.gamma),
                interpolate=bool(self.interpolate),
                lead=cell // 2,
            )
            tiles = two_strips(columns + 1, 80)  # 19 bins of 4 taps, in whole lanes
            energy, norms = np.empty((2, (rows + 1) * (columns + 1)), np.float32)
            _describe(image, plan, tiles, energy, norms, out)
        return out
