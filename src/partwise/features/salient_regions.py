"""Regions whose brightness is varied, and changes as they grow."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles, Floats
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
_LEAST_GAP = 0.4  # of a region's side, to the next of a like size


@dataclass(frozen=True, kw_only=True)
class KadirBrady(CheckedExtractor):
    """The peaks over scale of a window's entropy, weighed by how fast its histogram changes::

        saliency = H(p_s) * sum_d |p_s(d) - p_{s-1}(d)|

    Windows are Gaussian. Of regions that lie close together, the most salient stays.

    Parameters
    ----------
    count : int, default 30
        The most regions.
    scales : int, default 11
        Sizes of window, four to an octave; from 3 to 24.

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

    def __call__(self, space: ScaleSpace) -> Doubles:
        zoom = min(0.5, _MOST_SIDE / max(space.height, space.width))
        sigmas = _FIRST_SIGMA * _STEP ** np.arange(self.scales)
        saliency = _saliency(_bin_shares(space.grey, zoom), sigmas)
        order = np.argsort(-saliency, axis=None, kind="stable")[: _CANDIDATES_A_REGION * self.count]
        scale, y, x = np.unravel_index(order[saliency.take(order) > 1e-3], saliency.shape)
        points = (np.column_stack([x, y]) + 0.5) / zoom
        sides = _SIDE_IN_SIGMAS * sigmas[scale + 1] / zoom
        kept: list[int] = []
        free = np.ones(len(sides), bool)
        while free.any() and len(kept) < self.count:
            best = int(free.argmax())
            kept.append(best)
            far = np.abs(points - points[best]).max(axis=1) > _LEAST_GAP * sides[best]
            free &= far | (np.abs(np.log(sides / sides[best])) > math.log(2))
        return np.column_stack([points[kept], sides[kept] / WIDTH_IN_SIGMAS])


def _bin_shares(grey: Floats, zoom: float) -> Floats:
    """The histogram of brightness under each pixel of the zoomed picture, a plane for each bin."""
    shape = [max(round(zoom * side), 1) for side in grey.shape]
    darkest, brightest = without_spikes(grey[None], grey.min(), grey.max())
    level = (grey - darkest) * np.float32((_BINS - 1) / (brightest - darkest + 1e-3))
    level = level.clip(0, _BINS - 1)
    planes = (np.maximum(1 - np.abs(level - centre), 0) for centre in range(_BINS))
    return np.array([Octaves(plane[None]).resize(zoom, *shape)[0] for plane in planes])


def _saliency(shares: Floats, sigmas: Doubles) -> Floats:
    """A plane for each sigma but the first and last; zero where the entropy has no peak."""
    entropies, changes = [], []
    for added_blur in np.sqrt(np.diff(sigmas**2, prepend=0)).tolist():
        before = shares
        shares = np.array([blur(plane, added_blur) for plane in before])
        entropies.append(-np.sum(shares * np.log(shares.clip(1e-9)), axis=0))
        changes.append(np.abs(shares - before).sum(axis=0))
    entropy = np.array(entropies)
    peaks = (entropy[1:-1] > entropy[:-2]) & (entropy[1:-1] >= entropy[2:])
    return np.where(peaks, entropy[1:-1] * changes[1:-1], 0)
