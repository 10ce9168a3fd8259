"""The 31-channel HOG with each cell's contrast beside it."""

from dataclasses import dataclass

import numpy as np

from partwise.core.arrays import Floats, Ints
from partwise.features.hog31 import HOG31
from partwise.imaging.filters import as_grey

_FAINT = 4.0  # grey levels


@dataclass(frozen=True, kw_only=True)
class ContrastHOG(HOG31):
    """`HOG31`, then ``log(1 + sigma / 4) / 4`` and the skewness of each cell's grey values.

    HOG alone divides contrast away, and so cannot tell bold spots from faint grain.

    Parameters
    ----------
    cell_size : int, default 8
        Side of a cell in pixels; even, from 2 to 32.
    interpolate : bool, default True
        Share each gradient between the two nearest orientations. The paper takes the nearest.
    gamma : bool, default False
        Take the square root of intensities first. The paper does not.

    Examples
    --------
    >>> pw.ContrastHOG()(pw.as_image("photo.png")).shape
    (20, 25, 33)
    """

    @property
    def mirror(self) -> Ints:
        return np.append(super().mirror, (31, 32))

    def __call__(self, image: Floats) -> Floats:
        """Turn planes (channels, H, W) into a grid (H // cell_size, W // cell_size, 33)."""
        return self.in_whole_lanes(image)[..., :33]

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
        >>> pw.ContrastHOG().in_whole_lanes(pw.as_image("photo.png")).shape
        (20, 25, 40)
        """
        cell = self.cell_size
        out = self._grid(image, 40)
        rows, columns, _ = out.shape
        cells = as_grey(image)[: rows * cell, : columns * cell].reshape(rows, cell, columns, cell)
        values = cells.transpose(1, 3, 0, 2).reshape(cell * cell, rows, columns)
        values = values - values.mean(axis=0)
        squares = values * values
        spread = np.sqrt(squares.mean(axis=0))
        out[..., 31:] = 0
        out[..., 31] = np.log1p(spread / _FAINT) / 4
        out[..., 32] = (squares * values).mean(axis=0) / (spread + _FAINT) ** 3 / 4
        return out
