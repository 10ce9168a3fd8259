"""Dense extractors, and what detectors need to know about the grids that they make."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats, Ints, aligned_zeros
from partwise.core.boxes import Size
from partwise.core.errors import require
from partwise.core.lanes import LANES, WIDE
from partwise.features.colour_hog import ColourHOG
from partwise.features.contrast_hog import ContrastHOG
from partwise.features.dalal_triggs import DalalTriggsHOG
from partwise.features.hog31 import HOG31
from partwise.imaging.octaves import Octaves

_HALO = 2  # cells, for an extractor that states none
_FINE_CELL = 4  # pixels; the smallest cell that parts get
_BATCH = 32  # windows that are described at once

_BUILT_IN = (ColourHOG, ContrastHOG, HOG31, DalalTriggsHOG)


class DenseExtractor(Protocol):
    """Turns planes (1, 3 or more, H, W), in 0..255, into a grid (rows, columns, channels).

    The grid has ``H // cell_size`` rows and ``W // cell_size`` columns, or a fixed number fewer,
    in which case it is taken to be centred. The image must not be changed.

    These members are optional, and are used where present:

    ``mirror``
        The order of channels that describes the mirrored picture.
    ``turned(weights, angle)``
        A cell's weights for what is turned by an angle. A search over angles then turns the
        filters, and not the picture.
    ``halo``
        The cells of real pixels that a piece of a grid needs around it, to equal the same piece
        of the whole. Default: 2.
    ``describe_batch(images)``
        Turns (n, bands, H, W) into (n, rows, columns, channels). Training's windows go to it.
    ``describe_scales(image, levels)``
        Gives a grid for each ``(scale, rows, columns)`` in ``levels``: that of the image, resized
        by ``scale``. A search asks for up to half an octave at once, from 1 downwards, so one
        pass may serve them all.

    Examples
    --------
    >>> class MeanColours:
    ...     cell_size = 4
    ...
    ...     def __call__(self, image):
    ...         rows, columns = image.shape[1] // 4, image.shape[2] // 4
    ...         cells = image[:, : 4 * rows, : 4 * columns].reshape(-1, rows, 4, columns, 4)
    ...         return cells.mean(axis=(2, 4)).transpose(1, 2, 0) / 255
    >>> MeanColours()(np.zeros((3, 16, 24), np.float32)).shape
    (4, 6, 3)
    """

    @property
    def cell_size(self) -> int: ...

    def __call__(self, image: Floats) -> Floats: ...


class FeatureSpace:
    """An extractor's channels, then one that marks padding, then zeros up to whole lanes."""

    def __init__(self, extractor: DenseExtractor) -> None:
        self.extractor = extractor
        self.cell = int(extractor.cell_size)
        self.halo = int(getattr(extractor, "halo", _HALO))
        require(self.halo >= 0, f"The extractor's halo is {self.halo}, but it cannot be negative.")
        self.shares_scales = hasattr(extractor, "describe_scales")
        side = 8
        bands = getattr(extractor, "bands", 3)
        blank = np.zeros((bands, side * self.cell, side * self.cell), np.float32)
        shape = np.shape(extractor(blank))
        require(
            len(shape) == 3 and 0 < shape[0] == shape[1] <= side,
            f"For {side} x {side} cells the extractor gave shape {shape}, but "
            f"({side} or a few less, the same, channels) is needed.",
        )
        self.trim: int = side - shape[0]
        self.channels: int = shape[2]
        self.depth = max(self.channels // LANES * LANES + LANES, WIDE)
        self.padding = (np.arange(self.depth) == self.channels).astype(np.float32)
        order = getattr(extractor, "mirror", None)
        self._mirror: Ints | None = None
        if order is not None:
            self._mirror = np.concatenate([order, np.arange(self.channels, self.depth)])

    @property
    def can_mirror(self) -> bool:
        return self._mirror is not None

    def finer(self) -> "FeatureSpace":
        """The space for parts. Smaller cells, where we may choose, spare enlarging pictures."""
        extractor: Any = self.extractor
        if type(extractor) in _BUILT_IN and self.cell > _FINE_CELL:
            return FeatureSpace(replace(extractor, cell_size=max(_FINE_CELL, self.cell // 4 * 2)))
        return self

    def describe(self, image: Floats) -> Floats:
        """The grid of a whole image, in shape (rows, columns, depth)."""
        if type(self.extractor) in _BUILT_IN:
            return self.extractor.in_whole_lanes(image)  # type: ignore[attr-defined]
        rows, columns = (max(side // self.cell - self.trim, 0) for side in image.shape[1:])
        return self._in_whole_lanes(self.extractor(image), rows, columns)

    def describe_scales(
        self, image: Floats, levels: Sequence[tuple[float, int, int]]
    ) -> list[Floats]:
        """The grid for each scale, rows and columns, if the extractor ``shares_scales``."""
        grids = self.extractor.describe_scales(image, levels)  # type: ignore[attr-defined]
        require(
            len(grids) == len(levels),
            f"The extractor gave {len(grids)} grids for {len(levels)} scales.",
        )
        return [
            self._in_whole_lanes(grid, rows, columns)
            for grid, (_, rows, columns) in zip(grids, levels, strict=True)
        ]

    def _describe_stacked(self, patches: Floats, count: int) -> Sequence[Floats] | Floats:
        """The grid of each of ``count`` patches, which lie one below the other."""
        bands, height, width = patches.shape
        rows = height // count // self.cell
        if not hasattr(self.extractor, "describe_batch"):
            grid = self.describe(patches)
            return [grid[index * rows : (index + 1) * rows] for index in range(count)]
        images = np.ascontiguousarray(patches.reshape(bands, count, -1, width).swapaxes(0, 1))
        shape = count, rows - self.trim, width // self.cell - self.trim
        return self._in_whole_lanes(self.extractor.describe_batch(images), *shape)

    def _in_whole_lanes(self, features: Floats, *shape: int) -> Floats:
        expected = *shape, self.channels
        require(
            np.shape(features) == expected,
            f"The extractor gave shape {np.shape(features)}, but {expected} was expected.",
        )
        grid = aligned_zeros(*shape, self.depth)
        grid[..., : self.channels] = features
        return grid

    def mirrored(self, windows: Floats) -> Floats:
        """Flip features or filters of shape (..., rows, columns, depth) left to right."""
        assert self._mirror is not None
        return np.take(windows[..., ::-1, :], self._mirror, axis=-1)

    def outside(self, matrices: Doubles, rows: int, columns: int, size: Size) -> Bools:
        """Which cells have their centre outside a picture, in shape (n, rows, columns).

        Each 2 x 3 matrix maps (column, row, 1) to the picture's pixels.
        """
        x, y = np.arange(columns) + 0.5, np.arange(rows)[:, None] + 0.5
        terms = matrices[..., None, None]
        points = terms[:, :, 0] * x + terms[:, :, 1] * y + terms[:, :, 2]
        return ((points < 0) | (points > np.array(size)[:, None, None])).any(axis=1)

    def cut_windows(self, octaves: Octaves, matrices: Doubles, rows: int, columns: int) -> Floats:
        """Describe windows that lie anywhere and at any angle, in shape (n, rows, columns, depth).

        Each 2 x 3 matrix maps a window's (column, row, 1) to the picture's pixels.
        """
        cell = self.cell
        halo = self.halo
        lead = halo + self.trim / 2  # cells before a window's first
        spare = 2 * halo + self.trim  # cells on both sides together
        from_pixels = np.array([[1 / cell, 0, -lead], [0, 1 / cell, -lead], [0, 0, 1]])
        windows = np.empty((len(matrices), rows, columns, self.depth), np.float32)
        for start in range(0, len(matrices), _BATCH):
            batch = matrices[start : start + _BATCH] @ from_pixels
            patches = octaves.warp(batch, (rows + spare) * cell, (columns + spare) * cell)
            for index, grid in enumerate(self._describe_stacked(patches, len(batch)), start):
                windows[index] = grid[halo : halo + rows, halo : halo + columns]
        windows[self.outside(matrices, rows, columns, octaves.size)] = self.padding
        return windows
