"""The 31-channel HOG with the colour of each cell beside it."""

from dataclasses import dataclass

import numpy as np

from partwise.core.arrays import Floats, Ints
from partwise.core.errors import PictureError, require
from partwise.core.kernel import kernel, step
from partwise.core.lanes import (
    LANES,
    WIDE,
    absolute,
    lane_numbers,
    load,
    load_pairs,
    load_wide,
    maximum,
    minimum,
    peek,
    poke,
    splat,
    splat_wide,
    store,
    transpose,
)
from partwise.core.limits import MAX_CHANNELS
from partwise.features.hog31 import HOG31
from partwise.features.orientation import widen

_FIRST = 31  # the first channel of colour
_DARK = 4.0  # grey levels below which colour is mostly noise
_HALF_SATURATION = 0.2  # the relative excess of a primary that gives half the largest tint
_OPACITY_HINT = " An array's fourth is opacity, unless you pass array.view(partwise.Channels)."


@step
def _sum_cells(image: Floats, band: int, row: int, cell: int, columns: int, sums: Floats) -> None:
    """Fill ``sums[band]`` with one row of cells. The last row of ``sums`` is scratch."""
    _, height, width = image.shape
    pitch = sums.shape[1]
    scratch = (len(sums) - 1) * pitch
    for block in range(0, width, WIDE):
        x, column_sums = min(block, width - WIDE), splat_wide(0)
        for y in range(row * cell, (row + 1) * cell):
            column_sums += load_wide(image, (band * height + y) * width + x)
        store(sums, scratch + x, column_sums)
    for column in range(0, columns, LANES):
        cells = splat(0)
        lefts = minimum(lane_numbers() + column, columns - 1) * cell
        for x in range(0, cell, 2):
            even, odd = load_pairs(sums, scratch + x, splat(0), 0, lefts)
            cells += even + odd
        store(sums, band * pitch + column, cells)


@kernel
def _add_colour(
    image: Floats, cell: int, weight: float, sums: Floats, tints: Floats, out: Floats
) -> None:
    """``tints`` has a row of eight cells for each channel from the first of colour, and zeros."""
    bands = len(image)
    rows, columns, depth = out.shape
    pitch = sums.shape[1]
    for row in range(rows):
        for band in range(bands):
            _sum_cells(image, band, row, cell, columns, sums)
        for column in range(0, columns, LANES):
            grey = splat(0)
            for band in range(bands):
                grey += load(sums, band * pitch + column)
            grey /= bands
            knee = _HALF_SATURATION * (absolute(grey) + _DARK * cell * cell)
            for band in range(bands):
                excess = load(sums, band * pitch + column) - grey
                tint = weight * excess / (absolute(excess) + knee)
                store(tints, band * LANES, maximum(tint, 0))
                store(tints, (bands + band) * LANES, maximum(0 - tint, 0))
            count = min(LANES, columns - column)
            at = (row * columns + column) * depth + _FIRST
            for lane in range(count):
                poke(out, at + lane * depth, peek(tints, lane))
            # The other channels are whole lanes. The scratch turns them from rows into cells.
            for channel in range(1, depth - _FIRST, LANES):
                transpose(tints, channel * LANES, LANES, sums, bands * pitch, LANES)
                for lane in range(count):
                    store(
                        out, at + lane * depth + channel, load(sums, bands * pitch + lane * LANES)
                    )


@dataclass(frozen=True, kw_only=True)
class ColourHOG(HOG31):
    """`HOG31`, then how red, green, blue, cyan, magenta and yellow each cell is.

    With ``c`` the cell's mean of one primary and ``g`` the mean of all three::

        d = (c - g) / (g + 4),   tint = colour_weight * d / (|d| + 0.2)

    The positive parts of the three tints come first, then the negative parts. They hardly
    change with brightness, and are zero in a grey picture. With more ``bands`` than three, each
    channel of a picture that has so many gets its own tint. With three, further ones are
    not looked at.

    Parameters
    ----------
    cell_size : int, default 8
        Side of a cell in pixels; even, from 2 to 32.
    interpolate : bool, default True
        Share each gradient between the two nearest orientations. The paper takes the nearest.
    gamma : bool, default False
        Take the square root of intensities first. The paper does not.
    colour_weight : float, default 0.6
        The largest tint, from 0 to 10.
    bands : int, default 3
        Channels of the pictures, from 3 to 64.

    Examples
    --------
    >>> pw.ColourHOG()(pw.as_image("photo.png")).shape
    (20, 25, 37)
    """

    colour_weight: float = 0.6
    bands: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.bands in range(3, MAX_CHANNELS + 1),
            f"bands is {self.bands}, not 3 to {MAX_CHANNELS}.",
        )
        require(
            0 <= self.colour_weight <= 10, f"colour_weight is {self.colour_weight}, not in 0..10."
        )

    @property
    def mirror(self) -> Ints:
        return np.concatenate([super().mirror, _FIRST + np.arange(2 * self.bands)])

    def __call__(self, image: Floats) -> Floats:
        """Turn planes (channels, H, W) into a grid (H // cell_size, W // cell_size, 37 or more)."""
        return self.in_whole_lanes(image)[..., : _FIRST + 2 * self.bands]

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
        >>> pw.ColourHOG().in_whole_lanes(pw.as_image("photo.png")).shape
        (20, 25, 40)
        """
        image = image[:3] if self.bands == 3 else image
        if len(image) not in (1, self.bands):
            raise PictureError(
                f"the model is for pictures of {self.bands} channels, but this one has "
                f"{len(image)}.{_OPACITY_HINT * (self.bands == 4)}"
            )
        out = self._grid(image, (_FIRST + 2 * self.bands) // LANES * LANES + LANES)
        if len(image) > 1 and out.size:
            image = widen(image)
            sums = np.empty((self.bands + 1, image.shape[2] + LANES * LANES), np.float32)
            tints = np.zeros((out.shape[2] - _FIRST, LANES), np.float32)
            _add_colour(image, self.cell_size, float(self.colour_weight), sums, tints, out)
        else:
            out[..., _FIRST:] = 0
        return out
