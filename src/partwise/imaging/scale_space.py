"""The Gaussian scale space that all interest points and their descriptors share."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from partwise.core.arrays import Doubles, Floats, aligned_empty
from partwise.imaging.filters import as_grey, blur
from partwise.imaging.octaves import Octaves
from partwise.imaging.resample import sample_patches

INTERVALS = 3  # levels for each doubling of sigma
BASE_SIGMA = 1.6  # of an octave's first level, in its pixels
_CAMERA_SIGMA = 0.5  # the blur that a picture is taken to have already
_LEAST_SIDE = 12  # of an octave, in pixels


class ScaleSpace:
    """Level ``k`` of each octave has ``sigma = 1.6 * 2 ** (k / 3)`` in that octave's pixels.

    An octave has six levels, and the next takes every second pixel of its fourth. ``enlarge``
    doubles the picture first, which gives about four times as many points.

    References
    ----------
    Lowe, "Distinctive Image Features from Scale-Invariant Keypoints", IJCV 60(2), 2004.
    """

    def __init__(self, image: Floats, enlarge: bool = False) -> None:
        self.grey = as_grey(image)
        self.height, self.width = self.grey.shape
        self._zoom = 1 + enlarge

    @cached_property
    def octaves(self) -> list[Floats]:
        zoom = self._zoom
        plane = Octaves(self.grey[None]).resize(zoom, zoom * self.height, zoom * self.width)[0]
        octaves: list[Floats] = []
        while not octaves or min(plane.shape) >= _LEAST_SIDE:
            levels = aligned_empty(INTERVALS + 3, *plane.shape)
            if octaves:
                levels[0] = plane
            else:
                blur(plane, math.sqrt(BASE_SIGMA**2 - (zoom * _CAMERA_SIGMA) ** 2), levels[0])
            for k in range(1, len(levels)):
                blur(levels[k - 1], math.sqrt(sigma_of(k) ** 2 - sigma_of(k - 1) ** 2), levels[k])
            octaves.append(levels)
            plane = levels[INTERVALS, ::2, ::2]
        return octaves

    def to_picture(self, octave: int, found: Doubles) -> Doubles:
        """Turn rows of (level, row, column) in an octave into rows of (x, y, sigma)."""
        points = (found[:, :0:-1] * 2**octave + 0.5) / self._zoom
        return np.column_stack([points, sigma_of(found[:, 0]) * 2**octave / self._zoom])

    def patches(self, keypoints: Doubles, angles: Doubles, side: int, spacing: float) -> Floats:
        """Squares (n, side, side) around rows of (x, y, sigma), turned by angles in radians.

        Samples lie ``spacing`` sigmas apart, in the level that is blurred by about that sigma.
        """
        steps = np.round(INTERVALS * np.log2(keypoints[:, 2] * self._zoom / BASE_SIGMA)).astype(int)
        octaves = np.clip((steps - 1) // INTERVALS, 0, len(self.octaves) - 1)
        levels = np.clip(steps - INTERVALS * octaves, 0, INTERVALS + 2)
        shrink = 0.5**octaves
        stride = spacing * keypoints[:, 2] * self._zoom * shrink
        cosine, sine = stride * np.cos(angles), stride * np.sin(angles)
        x, y = ((keypoints[:, :2] * self._zoom - 0.5) * shrink[:, None] + 0.5).T
        half = side / 2
        terms = cosine, -sine, x - half * (cosine - sine), sine, cosine, y - half * (sine + cosine)
        matrices = np.column_stack(terms).reshape(-1, 2, 3)
        out = np.empty((len(keypoints), side, side), np.float32)
        planes = octaves * (INTERVALS + 3) + levels
        for plane in np.unique(planes).tolist():
            chosen = planes == plane
            octave, level = divmod(plane, INTERVALS + 3)
            blurred = self.octaves[octave][level][None]
            out[chosen] = sample_patches(blurred, matrices[chosen], side, side)[0]
        return out


def sigma_of(level: Any) -> Any:
    return BASE_SIGMA * 2 ** (level / INTERVALS)
