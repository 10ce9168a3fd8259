"""The "weak" features of the spatial pyramid paper."""

from dataclasses import dataclass

import numpy as np

from partwise.core.arrays import Floats
from partwise.features.local import Features
from partwise.imaging.filters import as_grey, blur

_SIGMAS = (1.0, 2.0)  # of the blur at each scale
_DIRECTIONS = 8


@dataclass(frozen=True, kw_only=True)
class EdgePoints:
    """Every second pixel whose gradient exceeds ``contrast``, at 2 scales and in 8 directions.

    A descriptor is one of 16 unit vectors, so the vocabulary is fixed.

    Parameters
    ----------
    contrast : float, default 3
        The least gradient, in grey levels for each sigma of blur.

    References
    ----------
    Lazebnik, Schmid and Ponce, "Beyond Bags of Features", CVPR 2006, section 4.

    Examples
    --------
    >>> pw.EdgePoints()(pw.as_image("photo.png")).descriptors.shape[1]
    16
    """

    contrast: float = 3.0

    @property
    def vocabulary(self) -> Floats:
        """The 16 descriptors that can occur."""
        return np.eye(len(_SIGMAS) * _DIRECTIONS, dtype=np.float32)

    def __call__(self, image: Floats) -> Features:
        grey = as_grey(image)
        points, words, sizes = [], [], []
        for number, sigma in enumerate(_SIGMAS):
            plane = blur(grey, sigma)
            dx = plane[1:-1:2, 2::2] - plane[1:-1:2, :-2:2]
            dy = plane[2::2, 1:-1:2] - plane[:-2:2, 1:-1:2]
            strong = dx * dx + dy * dy > (2 * self.contrast / sigma) ** 2
            turns = np.arctan2(dy[strong], dx[strong]) / np.pi
            directions = np.round(turns * _DIRECTIONS).astype(int) % _DIRECTIONS
            words.append(number * _DIRECTIONS + directions)
            points.append(2 * np.argwhere(strong)[:, ::-1] + 1.5)
            sizes.append(np.full(len(turns), 6 * sigma))
        descriptors = self.vocabulary[np.concatenate(words)]
        return Features(np.concatenate(points), np.concatenate(sizes), descriptors)
