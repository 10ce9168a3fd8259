"""Regions whose brightness is varied, and changes as they grow."""

import math
from dataclasses import dataclass

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.errors import require
from partwise.features.descriptors import WIDTH_IN_SIGMAS
from partwise.imaging.filters import blur
from partwise.imaging.octaves import Octaves
from partwise.imaging.scale_space import ScaleSpace
from partwise.imaging.scaling import without_spikes

_BINS = 12
_STEP = 2 ** (1 / 4)
_FIRST_SIGMA = 1.25  # in the halved picture
_SIDE_IN_SIGMAS = 5
_MOST_SIDE = 480  # of the halved picture, beyond which it is reduced further


@dataclass(frozen=True, kw_only=True)
class KadirBrady:
    """The peaks over scale of a window's entropy, weighed by how fast its histogram changes::

        saliency = H(p_s) * sum_d |p_s(d) - p_{s-1}(d)|

    Windows are Gaussian. Of regions that lie close together, the most salient stays.

    References
    ----------
    Kadir and Brady, "Saliency, Scale and Image Description", IJCV 45(2), 2001.
    """

    count: int = 30
    scales: int = 11

    def __post_init__(self) -> None:
        require(self.count >= 1 and self.scales in range(3, 25), "count or scales is out of range.")

    def __call__(self, space: ScaleSpace) -> Doubles:
        zoom = min(0.5, _MOST_SIDE / max(space.height, space.width))
        shape = [max(round(zoom * side), 1) for side in (space.height, space.width)]
        darkest, brightest = without_spikes(space.grey[None], space.grey.min(), space.grey.max())
        level = (space.grey - darkest) * np.float32((_BINS - 1) / (brightest - darkest + 1e-3))
        level = level.clip(0, _BINS - 1)
        bins = [Octaves(np.maximum(1 - np.abs(level - own), 0)[None]) for own in range(_BINS)]
        shares = np.array([own.resize(zoom, *shape)[0] for own in bins])
        sigmas, entropies, changes = _FIRST_SIGMA * _STEP ** np.arange(self.scales), [], []
        for sigma in np.sqrt(np.diff(sigmas**2, prepend=0)).tolist():
            before, shares = shares, np.array([blur(own, sigma) for own in shares])
            entropies.append(-np.sum(shares * np.log(shares.clip(1e-9)), axis=0))
            changes.append(np.abs(shares - before).sum(axis=0))
        entropy = np.array(entropies)
        peaks = (entropy[1:-1] > entropy[:-2]) & (entropy[1:-1] >= entropy[2:])
        saliency = np.where(peaks, entropy[1:-1] * changes[1:-1], 0)
        order = np.argsort(-saliency, axis=None, kind="stable")[: 400 * self.count]
        scale, y, x = np.unravel_index(order[saliency.take(order) > 1e-3], saliency.shape)
        points, sides = (
            (np.column_stack([x, y]) + 0.5) / zoom,
            _SIDE_IN_SIGMAS * sigmas[scale + 1] / zoom,
        )
        kept: list[int] = []
        free = np.ones(len(sides), bool)
        while free.any() and len(kept) < self.count:
            kept.append(best := int(free.argmax()))
            far = np.abs(points - points[best]).max(axis=1) > 0.4 * sides[best]
            free &= far | (np.abs(np.log(sides / sides[best])) > math.log(2))
        return np.column_stack([points[kept], sides[kept] / WIDTH_IN_SIGMAS])
