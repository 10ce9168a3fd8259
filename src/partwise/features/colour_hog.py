"""The 31-channel HOG with the colour of each cell beside it."""

from dataclasses import dataclass

import numpy as np

from partwise.core.arrays import Floats, Ints
from partwise.core.errors import require
from partwise.core.kernel import kernel
from partwise.core.lanes import LANES, load, peek, poke, splat, store
from partwise.features.hog31 import HOG31
from partwise.features.orientation import widen

_FIRST, _CHANNELS = 31, 37
_DARK = 4.0  # grey levels below which colour is mostly noise
_HALF_SATURATION = 0.2


@kernel
def _add_colour(image: Floats, cell: int, weight: float, sums: Floats, out: Floats) -> None:
    _, height, width = image.shape
    rows, columns, depth = out.shape
    for row in range(rows):
        for channel in range(3):
            for block in range(0, width, LANES):
                x, column_sums = min(block, width - LANES), splat(0)
                for y in range(row * cell, (row + 1) * cell):
                    column_sums += load(image, (channel * height + y) * width + x)
                store(sums, channel * width + x, column_sums)
        for column in range(columns):
            red = green = blue = 0.0
            for x in range(column * cell, (column + 1) * cell):
                red += peek(sums, x)
                green += peek(sums, width + x)
                blue += peek(sums, 2 * width + x)
            grey = (red + green + blue) / 3
            knee = _HALF_SATURATION * (abs(grey) + _DARK * cell * cell)
            at = (row * columns + column) * depth + _FIRST
            store(out, at + 1, splat(0))
            for primary in (red, green, blue):
                tint = weight * (primary - grey) / (abs(primary - grey) + knee)
                poke(out, at, max(tint, 0.0))
                poke(out, at + 3, max(-tint, 0.0))
                at += 1


@dataclass(frozen=True, kw_only=True)
class ColourHOG(HOG31):
    """`HOG31`, then how red, green, blue, cyan, magenta and yellow each cell is.

    With ``c`` the cell's mean of one primary and ``g`` the mean of all three::

        d = (c - g) / (g + 4),   tint = colour_weight * d / (|d| + 0.2)

    The positive parts of the three tints come first, then the negative parts. They hardly
    change with brightness, and are zero in a grey picture.
    """

    colour_weight: float = 0.6

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            0 <= self.colour_weight <= 10, f"colour_weight is {self.colour_weight}, not in 0..10."
        )

    @property
    def mirror(self) -> Ints:
        return np.concatenate([super().mirror, np.arange(_FIRST, _CHANNELS)])

    def __call__(self, image: Floats) -> Floats:
        """Turn planes (channels, H, W) into a grid (H // cell_size, W // cell_size, 37)."""
        return self.in_whole_lanes(image)[..., :_CHANNELS]

    def in_whole_lanes(self, image: Floats) -> Floats:
        out = self._grid(image, 40)
        if len(image) == 3 and out.size:
            image = widen(image)
            sums = np.empty(3 * image.shape[2], np.float32)
            _add_colour(image, self.cell_size, float(self.colour_weight), sums, out)
        else:
            out[..., _FIRST:] = 0
        return out
