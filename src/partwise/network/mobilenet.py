"""MobileNetV3-Large, as a table of layers and a pass through them.

References
----------
Howard et al., "Searching for MobileNetV3", ICCV 2019, table 1.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partwise.network.graph import Tensor

Weights = Mapping[str, NDArray[Any]]  # "LAYER.weight" and "LAYER.bias", with batch norms folded in

LARGEST_STRIDE = 32
MEAN_COLOUR = 255 * np.array([0.485, 0.456, 0.406], np.float32)  # of ImageNet
_COLOUR_DEVIATION = 255 * np.array([0.229, 0.224, 0.225], np.float32)
_STEM_DEPTH = 16
LAST_DEPTH = 960


class Block(NamedTuple):
    """An inverted residual: expand, filter each channel alone, perhaps gate, and project."""

    name: str
    side: int
    expanded: int
    depth: int
    squeezed: int  # the width of its squeeze-and-excitation gate, or 0
    activation: str
    stride: int


BLOCKS = (
    Block("0.0", 3, 16, 16, 0, "Relu", 1),
    Block("1.0", 3, 64, 24, 0, "Relu", 2),
    Block("1.1", 3, 72, 24, 0, "Relu", 1),
    Block("2.0", 5, 72, 40, 24, "Relu", 2),
    Block("2.1", 5, 120, 40, 32, "Relu", 1),
    Block("2.2", 5, 120, 40, 32, "Relu", 1),
    Block("3.0", 3, 240, 80, 0, "HardSwish", 2),
    Block("3.1", 3, 200, 80, 0, "HardSwish", 1),
    Block("3.2", 3, 184, 80, 0, "HardSwish", 1),
    Block("3.3", 3, 184, 80, 0, "HardSwish", 1),
    Block("4.0", 3, 480, 112, 120, "HardSwish", 1),
    Block("4.1", 3, 672, 112, 168, "HardSwish", 1),
    Block("5.0", 5, 672, 160, 168, "HardSwish", 2),
    Block("5.1", 5, 960, 160, 240, "HardSwish", 1),
    Block("5.2", 5, 960, 160, 240, "HardSwish", 1),
)
DEPTHS = {4: 24, 8: 40, 16: 112, 32: LAST_DEPTH}  # of the map at each stride


def layer_shapes() -> Iterator[tuple[str, tuple[int, int, int, int]]]:
    """Each layer's name, and its outputs, inputs, rows and columns."""
    yield "stem", (_STEM_DEPTH, 3, 3, 3)
    depth = _STEM_DEPTH
    for block in BLOCKS:
        if block.expanded != depth:
            yield f"{block.name}.expand", (block.expanded, depth, 1, 1)
        yield f"{block.name}.filter", (block.expanded, 1, block.side, block.side)
        if block.squeezed:
            yield f"{block.name}.squeeze", (block.squeezed, block.expanded, 1, 1)
            yield f"{block.name}.excite", (block.expanded, block.squeezed, 1, 1)
        yield f"{block.name}.project", (block.depth, block.expanded, 1, 1)
        depth = block.depth
    yield "last", (LAST_DEPTH, depth, 1, 1)


def describe(
    pixels: Tensor,
    weights: Weights,
    last_stride: int = LARGEST_STRIDE,
    excitations: dict[str, Tensor] | None = None,
) -> dict[int, Tensor]:
    """From pictures (n, 3, height, width) in 0..255 to the last map at each stride.

    ``excitations`` receives what each gate is computed from, by its layer's name.
    """

    def convolve(maps: Tensor, layer: str, stride: int = 1, groups: int = 1) -> Tensor:
        filters = weights[f"{layer}.weight"]
        padding = [filters.shape[2] // 2] * 4
        bias = weights[f"{layer}.bias"]
        return maps.op("Conv", filters, bias, strides=[stride] * 2, pads=padding, group=groups)

    standardised = (pixels - MEAN_COLOUR[:, None, None]) * (1 / _COLOUR_DEVIATION)[:, None, None]
    maps = convolve(standardised, "stem", 2).op("HardSwish")
    stride, depth = 2, _STEM_DEPTH
    by_stride: dict[int, Tensor] = {}
    for block in BLOCKS:
        if stride * block.stride > last_stride:
            return by_stride
        inner = maps
        if block.expanded != depth:
            inner = convolve(inner, f"{block.name}.expand").op(block.activation)
        inner = convolve(inner, f"{block.name}.filter", block.stride, block.expanded)
        inner = inner.op(block.activation)
        if block.squeezed:
            summary = convolve(inner.op("GlobalAveragePool"), f"{block.name}.squeeze").op("Relu")
            excitation = convolve(summary, f"{block.name}.excite")
            if excitations is not None:
                excitations[f"{block.name}.excite"] = excitation
            inner = inner * excitation.op("HardSigmoid", alpha=1 / 6)
        inner = convolve(inner, f"{block.name}.project")
        maps = maps + inner if block.stride == 1 and block.depth == depth else inner
        stride *= block.stride
        depth = block.depth
        by_stride[stride] = maps
    by_stride[LARGEST_STRIDE] = convolve(maps, "last").op("HardSwish")
    return {stride: by_stride[stride] for stride in DEPTHS}
