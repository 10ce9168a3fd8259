"""Local extractors: a picture becomes a set of described squares."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import Annotated, NamedTuple, Protocol

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles, Floats
from partwise.features.checked import CheckedExtractor
from partwise.features.dense import DenseExtractor, FeatureSpace
from partwise.features.descriptors import SIFT, WIDTH_IN_SIGMAS, Descriptor, dominant_angles
from partwise.features.hog31 import HOG31
from partwise.features.interest_points import DenseSampling, DoG, Sampler
from partwise.imaging.octaves import Octaves
from partwise.imaging.scale_space import ScaleSpace

_BATCH = 2000  # features, roughly
_Level = tuple[Doubles, float, Floats]  # centres, their size, and a view of their blocks


class Features(NamedTuple):
    """What a local extractor returns: parallel arrays, with a row for each feature.

    Parameters
    ----------
    points : ndarray of shape (n, 2)
        The ``x, y`` of the centres.
    sizes : ndarray of shape (n,)
        The sides of the squares, in pixels.
    descriptors : float32 ndarray of shape (n, length)
        What each square looks like.
    angles : ndarray of shape (n,), optional
        In degrees, counter-clockwise as seen.

    Examples
    --------
    >>> points, sizes, descriptors, angles = pw.LocalFeatures()(pw.as_image("photo.png"))
    >>> len(points) == len(descriptors)
    True
    """

    points: Doubles
    sizes: Doubles
    descriptors: Floats
    angles: Doubles | None = None


class LocalExtractor(Protocol):
    """Turns planes (1 or 3, H, W), with values in 0..255, into `Features`.

    An optional method ``densely()`` returns an extractor of the same descriptors at more places.
    An optional ``in_batches(image)`` yields the features piece by piece.

    Examples
    --------
    >>> def whole_picture(image):
    ...     _, height, width = image.shape
    ...     centres = np.array([[width / 2, height / 2]])
    ...     return pw.Features(centres, np.array([height]), image.mean(axis=(1, 2))[None])
    >>> whole_picture(pw.as_image("photo.png")).descriptors.shape
    (1, 3)
    """

    def __call__(self, image: Floats) -> Features: ...


@dataclass(frozen=True, kw_only=True)
class LocalFeatures:
    """Keypoints from one sampler or several combined, each with a descriptor.

    The defaults, with ``enlarge=True``, are Lowe's SIFT.

    Parameters
    ----------
    points : sampler or tuple of samplers, default DoG()
        `DoG`, `Harris`, `HarrisLaplace`, `HessianLaplace`, `KadirBrady`, `DenseSampling` or
        `RandomSampling`.
    descriptor : SIFT or NormalisedPatch, default SIFT()
        Describes the square around each keypoint.
    upright : bool, default False
        Do not turn each square to its dominant gradient. Better for upright objects.
    enlarge : bool, default False
        Double the picture first, to find the smallest features too.

    Examples
    --------
    >>> pw.LocalFeatures(enlarge=True)(pw.as_image("photo.png")).descriptors.shape[1]
    128
    """

    points: Sampler | Sequence[Sampler] = field(default_factory=DoG)
    descriptor: Descriptor = field(default_factory=SIFT)
    upright: bool = False
    enlarge: bool = False

    def __call__(self, image: Floats) -> Features:
        space = ScaleSpace(image, self.enlarge)
        samplers = self.points if isinstance(self.points, Sequence) else [self.points]
        keypoints = np.concatenate([sampler(space) for sampler in samplers])
        angles = np.zeros(len(keypoints))
        if not self.upright:
            indices, angles = dominant_angles(space, keypoints)
            keypoints = keypoints[indices]
        descriptors = self.descriptor(space, keypoints, angles)
        sizes = WIDTH_IN_SIGMAS * keypoints[:, 2]
        return Features(keypoints[:, :2], sizes, descriptors, -np.degrees(angles) % 360)

    def densely(self) -> "LocalFeatures":
        """Return an extractor of the same descriptors, on a grid.

        Returns
        -------
        LocalFeatures

        Examples
        --------
        >>> type(pw.LocalFeatures().densely().points).__name__
        'DenseSampling'
        """
        return replace(self, points=DenseSampling())


@dataclass(frozen=True, kw_only=True)
class GridPatches(CheckedExtractor):
    """Every block of ``side`` x ``side`` cells in a dense extractor's pyramid, as a feature.

    Parameters
    ----------
    grid : DenseExtractor, default HOG31()
        Describes the cells.
    levels_an_octave : int, default 3
        Levels of the pyramid for each halving, from 1 to 16.
    max_levels : int, default 64
        The most levels, counted from the picture's own size.
    staggered : bool, default False
        Add a second grid, half a cell further along both axes.
    side : int, default 2
        Cells along each side of a block, from 1 to 16.

    Examples
    --------
    >>> len(pw.GridPatches(max_levels=1)(pw.as_image("photo.png")).points)
    456
    """

    grid: DenseExtractor = field(default_factory=HOG31)
    levels_an_octave: Annotated[int, Meta(ge=1, le=16)] = 3
    max_levels: Annotated[int, Meta(ge=1)] = 64
    staggered: bool = False
    side: Annotated[int, Meta(ge=1, le=16)] = 2

    @cached_property
    def _space(self) -> FeatureSpace:
        return FeatureSpace(self.grid)

    def __call__(self, image: Floats) -> Features:
        return self._cut(list(self._levels(image)))

    def in_batches(self, image: Floats) -> Iterator[Features]:
        """Yield the same features a few thousand at a time, in a small part of the memory.

        Parameters
        ----------
        image : float32 ndarray of shape (channels, height, width)
            As `as_image` gives it.

        Yields
        ------
        Features

        Examples
        --------
        >>> batches = pw.GridPatches(max_levels=1).in_batches(pw.as_image("photo.png"))
        >>> sum(len(batch.points) for batch in batches)
        456
        """
        waiting: list[_Level] = []
        for points, size, blocks in self._levels(image):
            rows = _BATCH // blocks.shape[1] + 1
            for top in range(0, len(blocks), rows):
                waiting.append((points[top : top + rows], size, blocks[top : top + rows]))
                if sum(centres.size for centres, _, _ in waiting) >= 2 * _BATCH:
                    yield self._cut(waiting)
                    waiting = []
        yield self._cut(waiting)

    def _levels(self, image: Floats) -> Iterator[_Level]:
        space = self._space
        side = self.side
        cell = space.cell
        octaves = Octaves(image)
        for level in range(self.max_levels):
            scale = 2 ** (-level / self.levels_an_octave)
            rows, columns = (math.floor(length * scale / cell + 0.5) for length in image.shape[1:])
            if min(rows, columns) < side + space.trim:
                break
            for shift in (0, cell // 2)[: 1 + self.staggered]:
                pixels = octaves.resize(scale, rows * cell, columns * cell, shift, shift)
                grid = space.describe(pixels)
                shape = grid.shape[0] - side + 1, grid.shape[1] - side + 1, side, side * space.depth
                strides = *grid.strides[:2], grid.strides[0], 4
                corners = np.indices(shape[:2])[::-1].transpose(1, 2, 0)
                centres = ((corners + (side + space.trim) / 2) * cell + shift) / scale
                size = (side + 1) * cell / scale  # interpolation spreads a block over one more cell
                yield centres, size, np.ndarray(shape, np.float32, grid, strides=strides)

    def _cut(self, levels: list[_Level]) -> Features:
        counts = [math.prod(blocks.shape[:2]) for _, _, blocks in levels]
        points = np.empty((sum(counts), 2))
        sizes = np.empty(len(points))
        descriptors = np.empty((len(points), self.side**2 * self._space.depth), np.float32)
        spans = starmap(slice, pairwise(accumulate(counts, initial=0)))
        for (centres, size, blocks), span in zip(levels, spans, strict=True):
            points[span] = centres.reshape(-1, 2)
            sizes[span] = size
            descriptors[span].reshape(blocks.shape)[:] = blocks
        return Features(points, sizes, descriptors)

    def densely(self) -> "GridPatches":
        """Return an extractor of the same descriptors, at more places of the finest levels.

        Returns
        -------
        GridPatches

        Examples
        --------
        >>> pw.GridPatches().densely().staggered
        True
        """
        return replace(self, staggered=True, max_levels=2)
