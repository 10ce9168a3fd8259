"""The 31-channel HOG of deformable part models."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from partwise.core.arrays import Floats, Ints, aligned_empty
from partwise.core.kernel import kernel, step
from partwise.core.lanes import LANES, load, minimum, peek, poke, splat, store, total
from partwise.features.orientation import Pooling, check_cell_size, plan_pooling, pool_strip, widen

_SIGNED, _UNSIGNED = 18, 9
_ENERGIES = _SIGNED + _UNSIGNED
_CLIP = 0.2
# Far below the energy of one grey level, far above that of rounding errors in flat areas.
_ENERGY_FLOOR = 1.0


@step
def _gather_cells(tiles: Floats, row: int, energy: Floats, out: Floats) -> None:
    """Add the four tiles that overlap each cell of a row."""
    _, count, size = tiles.shape
    for column in range(count - 1):
        upper = (row % 2 * count + column) * size
        lower = ((row + 1) % 2 * count + column) * size
        to = (row * (count - 1) + column) * out.shape[2]
        store(out, to + 24, splat(0))
        for index in range(_SIGNED + 1):
            above = peek(tiles, upper + 4 * index + 3) + peek(tiles, upper + size + 4 * index + 2)
            below = peek(tiles, lower + 4 * index + 1) + peek(tiles, lower + size + 4 * index)
            poke(out, to + index, above + below)
        poke(out, to, peek(out, to) + peek(out, to + _SIGNED))
        square = np.float32(0)
        for index in range(_UNSIGNED):
            both = peek(out, to + index) + peek(out, to + _UNSIGNED + index)
            poke(out, to + _SIGNED + index, both)
            square += both * both
        poke(energy, row * (count - 1) + column, square)


@kernel
def _describe(
    image: Floats, plan: Pooling, tiles: Floats, energy: Floats, norms: Floats, out: Floats
) -> None:
    rows, columns, _ = out.shape
    for strip in range(rows + 1):
        pool_strip(image, strip, plan, tiles)
        if strip:
            _gather_cells(tiles, strip - 1, energy, out)
    for row in range(rows + 1):
        upper, lower = max(row - 1, 0) * columns, min(row, rows - 1) * columns
        before = peek(energy, upper) + peek(energy, lower)
        for column in range(columns + 1):
            right = min(column, columns - 1)
            after = peek(energy, upper + right) + peek(energy, lower + right)
            block = before + after + np.float32(_ENERGY_FLOOR)
            poke(norms, row * (columns + 1) + column, np.float32(1) / np.sqrt(block))
            before = after
    for row in range(rows):
        for column in range(columns):
            at = (row * columns + column) * out.shape[2]
            a, b, c, d = load(out, at), load(out, at + 8), load(out, at + 16), load(out, at + 24)
            signed_16, signed_17 = peek(out, at + 16), peek(out, at + 17)
            sum_a = sum_b = sum_c = sum_d = splat(0)
            for block in range(4):
                norm = peek(norms, (row + block // 2) * (columns + 1) + column + block % 2)
                clipped_a, clipped_b = minimum(a * norm, _CLIP), minimum(b * norm, _CLIP)
                sum_a, sum_b = sum_a + clipped_a, sum_b + clipped_b
                sum_c, sum_d = sum_c + minimum(c * norm, _CLIP), sum_d + minimum(d * norm, _CLIP)
                clip = np.float32(_CLIP)
                rest = min(signed_16 * norm, clip) + min(signed_17 * norm, clip)
                poke(energy, block, total(clipped_a + clipped_b) + rest)
            store(out, at, 0.5 * sum_a)
            store(out, at + LANES, 0.5 * sum_b)
            store(out, at + 2 * LANES, 0.5 * sum_c)
            store(out, at + 3 * LANES, 0.5 * sum_d)
            for block in range(4):
                poke(
                    out,
                    at + _ENERGIES + block,
                    peek(energy, block) * np.float32(1 / math.sqrt(_SIGNED)),
                )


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
    cell_size : int
        Side of a cell in pixels; even.
    interpolate : bool
        Share each gradient between the two nearest orientations. The paper takes the nearest.
    gamma : bool
        Take the square root of intensities first. The paper does not.

    References
    ----------
    Felzenszwalb, Girshick, McAllester and Ramanan, "Object Detection with Discriminatively
    Trained Part-Based Models", PAMI 32(9), 2010, section 6.
    """

    cell_size: int = 8
    interpolate: bool = True
    gamma: bool = False

    def __post_init__(self) -> None:
        check_cell_size(self.cell_size)

    @property
    def mirror(self) -> Ints:
        signed = (_UNSIGNED - np.arange(_SIGNED)) % _SIGNED
        unsigned = _SIGNED + -np.arange(_UNSIGNED) % _UNSIGNED
        return np.concatenate([signed, unsigned, _ENERGIES + np.array([1, 0, 3, 2])])

    def __call__(self, image: Floats) -> Floats:
        """Turn planes (channels, H, W) into a grid (H // cell_size, W // cell_size, 31)."""
        return self._padded_grid(image, 32)[..., :31]

    def _padded_grid(self, image: Floats, depth: int) -> Floats:
        cell = self.cell_size
        rows, columns = image.shape[1] // cell, image.shape[2] // cell
        out = aligned_empty(rows, columns, depth)
        if out.size:
            image = widen(image)
            plan = plan_pooling(
                image,
                _bilinear_weights(cell),
                bins=_SIGNED,
                first_centre=0.0,
                interpolate=bool(self.interpolate),
                gamma=bool(self.gamma),
                lead=cell // 2,
            )
            tiles = aligned_empty(2, columns + 1, 80)  # 19 bins of 4 taps, in whole lanes
            energy, norms = np.empty((2, (rows + 1) * (columns + 1)), np.float32)
            _describe(image, plan, tiles, energy, norms, out)
        return out
