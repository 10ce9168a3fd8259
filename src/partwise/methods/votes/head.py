"""The small learned network that turns each cell's features into a vote.

It is written once, over `Operations`: training runs it on a tape, and detection as ONNX.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.methods.votes import turn_votes
from partwise.network import mobilenet
from partwise.network.graph import Tensor

CELL = 8  # working pixels between votes
PATCH_SIDE = 8  # of the piece of mask that a vote carries, which covers two cells each way
COARSE_WIDTH = 64  # channels at a stride of 16
FINE_WIDTH = 48  # channels at a stride of 8
DILATIONS = (1, 2, 4)  # of the layers at a stride of 16
FINE_LAYERS = 2  # at a stride of 8
# Fine, middle and coarse features, for each three channels of the picture.
INPUT_DEPTHS = (
    4 * mobilenet.DEPTHS[4] + mobilenet.DEPTHS[8],
    mobilenet.DEPTHS[16],
    mobilenet.DEPTHS[32],
)
INPUT_LAYERS = ("fine", "middle", "coarse")

# The channels of a vote. Classes follow, then any turn of the box, and any patch of mask.
CONFIDENCE = slice(0, 1)  # log odds
DISTANCES = slice(1, 5)  # to the left, top, right and bottom, as logarithms
ERRORS = slice(5, 9)  # the logarithm of each edge's expected error, in sides of the box
FIRST_CLASS = 9
MAX_LOG_DISTANCE = 4.0
LOG_ERROR_RANGE = -5.0, 1.0


class Layer(NamedTuple):
    """A convolution. ``weights`` has a row for each (row, column, input) of its window."""

    weights: Floats
    bias: Floats


class Operations(Protocol):
    def convolve(self, layer: str, maps: Any, dilation: int = 0) -> Any:
        """3 x 3 with a dilation, or 1 x 1 with none."""

    def rectify(self, maps: Any) -> Any: ...

    def add(self, left: Any, right: Any) -> Any: ...

    def enlarge(self, maps: Any) -> Any:
        """To twice the rows and columns, by repeating each cell."""


def cast_votes(ops: Operations, features: Sequence[Any]) -> Any:
    """Gather context at a stride of 16, then sharpen it with the features at a stride of 8."""
    fine, middle, coarse = (
        ops.convolve(layer, maps) for layer, maps in zip(INPUT_LAYERS, features, strict=True)
    )
    maps = ops.add(ops.rectify(middle), ops.enlarge(ops.rectify(coarse)))
    for number, dilation in enumerate(DILATIONS):
        maps = ops.add(maps, ops.rectify(ops.convolve(f"context{number}", maps, dilation)))
    maps = ops.rectify(ops.add(ops.enlarge(ops.convolve("narrow", maps)), fine))
    for number in range(FINE_LAYERS):
        maps = ops.add(maps, ops.rectify(ops.convolve(f"detail{number}", maps, 1)))
    return ops.convolve("votes", maps)


def head_shapes(groups: int, channels: int) -> dict[str, tuple[int, int]]:
    """The shape of each layer's weights, for ``groups`` of three bands and ``channels`` a vote."""
    fine, middle, coarse = (groups * depth for depth in INPUT_DEPTHS)
    return {
        "fine": (fine, FINE_WIDTH),
        "middle": (middle, COARSE_WIDTH),
        "coarse": (coarse, COARSE_WIDTH),
        **{f"context{k}": (9 * COARSE_WIDTH, COARSE_WIDTH) for k in range(len(DILATIONS))},
        "narrow": (COARSE_WIDTH, FINE_WIDTH),
        **{f"detail{k}": (9 * FINE_WIDTH, FINE_WIDTH) for k in range(FINE_LAYERS)},
        "votes": (FINE_WIDTH, channels),
    }


class VoteContent(NamedTuple):
    """What a vote holds beside its box, and in which channels."""

    classes: int
    turned: bool = False
    outlines: bool = False

    @property
    def labels(self) -> slice:
        return slice(FIRST_CLASS, FIRST_CLASS + self.classes)

    @property
    def turn(self) -> slice:
        return slice(self.labels.stop, self.labels.stop + self.turned * turn_votes.CHANNELS)

    @property
    def patch(self) -> slice:
        return slice(self.turn.stop, self.turn.stop + self.outlines * PATCH_SIDE**2)

    @property
    def channels(self) -> int:
        return self.patch.stop


def reach_unit(usual_size: float) -> float:
    """``distance = unit * exp(vote) - CELL``, so a cell may lie just outside a tiny box."""
    return usual_size / 2 + CELL


def cell_centres(rows: int, columns: int) -> Doubles:
    """``x, y`` in working pixels, row by row."""
    return (np.argwhere(np.ones((rows, columns)))[:, ::-1] + 0.5) * CELL


def head_inputs(pixels: Tensor, network: mobilenet.Weights, groups: int) -> list[Tensor]:
    """From one picture's groups of bands (groups, 3, height, width) to the head's three inputs."""
    maps = mobilenet.describe(pixels, network)
    # Four cells at a stride of 4 become one, so that edges are placed finer than a cell.
    fine = maps[4].op("SpaceToDepth", blocksize=2).op("Concat", maps[8], axis=1)
    inputs = [fine, maps[16], maps[32]]
    if groups == 1:
        return inputs
    return [features.op("Reshape", [1, -1, 0, 0]) for features in inputs]


class GraphOperations:
    """`Operations` on ONNX tensors of shape (1, channels, rows, columns)."""

    def __init__(self, layers: Mapping[str, Layer]) -> None:
        self._filters: dict[str, Floats] = {}
        self._layers = layers

    def convolve(self, layer: str, maps: Tensor, dilation: int = 0) -> Tensor:
        weights, bias = self._layers[layer]
        side = 3 if dilation else 1
        if layer not in self._filters:
            windows = weights.reshape(side, side, -1, len(bias))
            self._filters[layer] = np.ascontiguousarray(windows.transpose(3, 2, 0, 1))
        spacing = [max(dilation, 1)] * 2
        return maps.op("Conv", self._filters[layer], bias, dilations=spacing, pads=[dilation] * 4)

    def rectify(self, maps: Tensor) -> Tensor:
        return maps.op("Relu")

    def add(self, left: Tensor, right: Tensor) -> Tensor:
        return left + right

    def enlarge(self, maps: Tensor) -> Tensor:
        return maps.op(
            "Resize",
            None,
            [1.0, 1.0, 2.0, 2.0],
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        )
