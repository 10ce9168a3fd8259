"""Blur, brightness and box sums of single planes."""

import functools
import math

import numpy as np

from partwise.core.arrays import Doubles, Floats, aligned_empty
from partwise.core.kernel import kernel
from partwise.core.lanes import WIDE, load_wide, peek, poke, prefetch, store


def as_grey(image: Floats) -> Floats:
    """The brightness of planes (channels, H, W). Three have the weights of ITU-R BT.601."""
    if len(image) == 1:
        return np.ascontiguousarray(image[0], np.float32)
    if len(image) != 3:
        return image.mean(axis=0)
    grey = np.multiply(image[0], 0.299, out=aligned_empty(*image.shape[1:]))
    grey += 0.587 * image[1]
    grey += 0.114 * image[2]
    return grey


def as_colour(image: Floats) -> Floats:
    """Three planes: a grey one repeated, or the means of three groups of many."""
    if len(image) > 3:
        return np.array([group.mean(axis=0) for group in np.array_split(image, 3)])
    return image if len(image) == 3 else np.repeat(image, 3, axis=0)


@kernel
def _blur(plane: Floats, taps: Floats, row: Floats, out: Floats) -> None:
    height, width = plane.shape
    margin = (len(row) - width) // 2
    for y in range(height):
        # Two runs of lanes at once, so that the additions of one hide those of the other.
        for block in range(0, width, 2 * WIDE):
            x = min(block, width - 2 * WIDE)
            a = peek(taps, 0) * load_wide(plane, y * width + x)
            b = peek(taps, 0) * load_wide(plane, y * width + x + WIDE)
            for k in range(1, len(taps)):
                up, down = max(y - k, 0) * width + x, min(y + k, height - 1) * width + x
                a += peek(taps, k) * (load_wide(plane, up) + load_wide(plane, down))
                b += peek(taps, k) * (load_wide(plane, up + WIDE) + load_wide(plane, down + WIDE))
            for lane in (0, WIDE):
                prefetch(plane, (y + len(taps)) * width + x + lane)
                prefetch(out, (y + 1) * width + x + lane)
            store(row, margin + x, a)
            store(row, margin + x + WIDE, b)
        for k in range(1, len(taps)):
            poke(row, margin - k, peek(row, margin))
            poke(row, margin + width - 1 + k, peek(row, margin + width - 1))
        for block in range(0, width, 2 * WIDE):
            x = min(block, width - 2 * WIDE)
            at = margin + x
            a, b = peek(taps, 0) * load_wide(row, at), peek(taps, 0) * load_wide(row, at + WIDE)
            for k in range(1, len(taps)):
                a += peek(taps, k) * (load_wide(row, at - k) + load_wide(row, at + k))
                b += peek(taps, k) * (load_wide(row, at + WIDE - k) + load_wide(row, at + WIDE + k))
            store(out, y * width + x, a)
            store(out, y * width + x + WIDE, b)


@functools.lru_cache(64)
def _gaussian_taps(sigma: float) -> Floats:
    taps = np.exp(-0.5 * (np.arange(math.ceil(3 * sigma) + 1) / sigma) ** 2)
    return (taps / (2 * taps.sum() - 1)).astype(np.float32)


def blur(plane: Floats, sigma: float, out: Floats | None = None) -> Floats:
    """Gaussian blur out to three sigma. Beyond the border, the edge pixels repeat."""
    height, width = plane.shape
    out = aligned_empty(height, width) if out is None else out
    if width < 2 * WIDE:
        out[:] = blur(np.pad(plane, ((0, 0), (0, 2 * WIDE - width)), mode="edge"), sigma)[:, :width]
    else:
        taps = _gaussian_taps(sigma)
        row = aligned_empty(width + 2 * WIDE * (len(taps) // WIDE + 1))
        _blur(np.require(plane, np.float32, ["C", "W"]), taps, row, out)
    return out


def integral_image(plane: Floats | Doubles) -> Doubles:
    """``out[y, x] = plane[:y, :x].sum()``"""
    out = np.zeros((plane.shape[0] + 1, plane.shape[1] + 1))
    np.cumsum(np.cumsum(plane, axis=1, dtype=np.float64), axis=0, out=out[1:, 1:])
    return out


def box_sums(integral: Doubles, height: int, width: int) -> Doubles:
    """The sum of every box of this size that fits, by its top left corner."""
    bands = integral[height:] - integral[:-height]
    return bands[:, width:] - bands[:, :-width]
