"""Regions whose brightness is varied, and changes as they grow."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.kernel import kernel
from partwise.core.lanes import WIDE, load_wide, splat_wide, store
from partwise.features.checked import CheckedExtractor
from partwise.features.descriptors import WIDTH_IN_SIGMAS
from partwise.imaging.filters import blur
from partwise.imaging.octaves import Octaves
from partwise.imaging.scale_space import ScaleSpace
from partwise.imaging.scaling import without_spikes

_BINS = 12  # of brightness
_STEP = 2 ** (1 / 4)  # from one size of window to the next
_FIRST_SIGMA = 1.25  # in the halved picture
_SIDE_IN_SIGMAS = 5
_MOST_SIDE = 480  # of the halved picture, beyond which it is reduced further
_CANDIDATES_A_REGION = 400  # the most salient peaks that are looked at
_RADIUS_IN_SIGMAS = 1.2  # of a disc. Its region shows about as much again around it.
_LEAST_SALIENCY = 1e-3
_MOST_REGIONS = 5000  # that a large picture gets for its area


@dataclass(frozen=True, kw_only=True)
class KadirBrady(CheckedExtractor):
    """The peaks over scale of a window's entropy, weighed by how fast its histogram changes::

        saliency = H(p_s) * sum_d |p_s(d) - p_{s-1}(d)|

    Of regions that lie close together, the most salient stays.

    Parameters
    ----------
    count : int, default 30
        The most regions.
    scales : int, default 11
        Sizes of window, four to an octave; from 3 to 24.
    window : {"gaussian", "disc"}, default "gaussian"
        Discs are the paper's. Their regions repeat more often, and take longer to find.
    gap : float, default 0.4
        The least distance to a region of a like size, as a share of its side; up to 1.
    area : float, optional
        A picture of more pixels than this gets more than ``count`` regions, in proportion, up
        to 5,000.

    References
    ----------
    Kadir and Brady, "Saliency, Scale and Image Description", IJCV 45(2), 2001.

    Examples
    --------
    >>> extractor = pw.LocalFeatures(points=pw.KadirBrady(count=5), upright=True)
    >>> len(extractor(pw.as_image("photo.png")).points)
    5
    """

    count: Annotated[int, Meta(ge=1)] = 30
    scales: Annotated[int, Meta(ge=3, le=24)] = 11
    window: Literal["gaussian", "disc"] = "gaussian"
    gap: Annotated[float, Meta(gt=0, le=1)] = 0.4
    area: Annotated[float, Meta(ge=100)] | None = None

    def __call__(self, space: ScaleSpace) -> Doubles:
        zoom = min(0.5, _MOST_SIDE / max(space.height, space.width))
        sigmas = _FIRST_SIGMA * _STEP ** np.arange(self.scales)
        histograms = _in_discs if self.window == "disc" else _in_gaussians
        saliency = _saliency(histograms(_bin_shares(space.grey, zoom), sigmas))
        count = round(self.count * max(space.grey.size / (self.area or math.inf), 1))
        count = min(count, max(self.count, _MOST_REGIONS))
        (peaks,) = np.nonzero(saliency.ravel() > _LEAST_SALIENCY)
        order = np.argsort(-saliency.take(peaks), kind="stable")[: _CANDIDATES_A_REGION * count]
        scale, y, x = np.unravel_index(peaks[order], saliency.shape)
        sides = _SIDE_IN_SIGMAS * sigmas[scale + 1]
        squares = np.column_stack([x + 0.5, y + 0.5, sides]) / zoom
        kept = np.empty((count, 3))
        # Sizes are alike within a factor of two, at the usual gap.
        found = _keep_apart(squares, float(self.gap), 2 ** (self.gap / 0.4), kept)
        return kept[:found] / [1, 1, WIDTH_IN_SIGMAS]


@kernel
def _keep_apart(squares: Doubles, gap: float, ratio: float, kept: Doubles) -> int:
    """Rows are (x, y, side), the best first."""
    count = 0
    for square in range(len(squares)):
        x, y, side = squares[square]
        is_free = count < len(kept)
        for other in range(count if is_free else 0):
            is_near = max(abs(kept[other, 0] - x), abs(kept[other, 1] - y)) <= gap * kept[other, 2]
            if is_near and max(side / kept[other, 2], kept[other, 2] / side) <= ratio:
                is_free = False
                break
        if is_free:
            kept[count, 0], kept[count, 1], kept[count, 2] = x, y, side
            count += 1
    return count


def _bin_shares(grey: Floats, zoom: float) -> Floats:
    """The histogram of brightness under each pixel of the zoomed picture, a plane for each bin."""
    shape = [max(round(zoom * side), 1) for side in grey.shape]
    darkest, brightest = without_spikes(grey[None], grey.min(), grey.max())
    level = (grey - darkest) * np.float32((_BINS - 1) / (brightest - darkest + 1e-3))
    level = level.clip(0, _BINS - 1)
    planes = (np.maximum(1 - np.abs(level - centre), 0) for centre in range(_BINS))
    return np.array([Octaves(plane[None]).resize(zoom, *shape)[0] for plane in planes])


def _in_gaussians(shares: Floats, sigmas: Doubles) -> Iterator[Floats]:
    for added_blur in np.sqrt(np.diff(sigmas**2, prepend=0)).tolist():
        shares = np.array([blur(plane, added_blur) for plane in shares])
        yield shares


@kernel
def _add_up_discs(sums: Floats, half_widths: Ints, out: Floats) -> None:
    """``sums`` runs along each row, and has room to the left and right for a disc and a lane."""
    planes, height, width = out.shape
    radius = len(half_widths) // 2
    for line in range(planes * height):
        y = line % height
        for x in range(0, width, WIDE):
            total = splat_wide(0)
            for dy in range(max(-radius, -y), min(radius, height - 1 - y) + 1):
                middle = (line + dy) * sums.shape[2] + radius + x
                reach = half_widths[radius + dy]
                total += load_wide(sums, middle + reach + 1) - load_wide(sums, middle - reach)
            store(out, line * width + x, total)


def _in_discs(shares: Floats, sigmas: Doubles) -> Iterator[Floats]:
    planes, height, width = shares.shape
    sums = np.cumsum(shares, axis=2)
    for radius in (_RADIUS_IN_SIGMAS * sigmas).tolist():
        rows = np.arange(-int(radius), int(radius) + 1)
        padded = np.pad(sums, ((0, 0), (0, 0), (int(radius) + 1, 0)))
        padded = np.pad(padded, ((0, 0), (0, 0), (0, int(radius) + WIDE)), mode="edge")
        out = np.empty((planes, height, -(-width // WIDE) * WIDE), np.float32)
        _add_up_discs(padded, np.sqrt(radius**2 - rows**2).astype(np.int64), out)
        counts = out[..., :width]
        yield counts / counts.sum(axis=0)


def _saliency(histograms: Iterator[Floats]) -> Floats:
    """A plane for each window but the first and last; zero where the entropy has no peak."""
    entropies = []
    changes: list[Floats] = []
    before = None
    for shares in histograms:
        entropies.append(-np.sum(shares * np.log(shares.clip(1e-9)), axis=0))
        changes += [] if before is None else [np.abs(shares - before).sum(axis=0)]
        before = shares
    entropy = np.array(entropies)
    peaks = (entropy[1:-1] > entropy[:-2]) & (entropy[1:-1] >= entropy[2:])
    return np.where(peaks, entropy[1:-1] * changes[:-1], 0)
