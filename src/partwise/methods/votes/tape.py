"""Back-propagation through the head, in NumPy, on maps of shape (n, rows, columns, channels)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from partwise.core.arrays import Floats
from partwise.methods.votes.head import Layer


@dataclass(eq=False)
class Node:
    """Maps, and the gradient of the loss by them. The frozen network's need none."""

    maps: Floats
    gradient: Floats | None = None
    frozen: bool = False

    def receive(self, gradient: Floats) -> None:
        self.gradient = gradient if self.gradient is None else self.gradient + gradient


def _windows(maps: Floats, dilation: int) -> Floats:
    """A row for each cell, which holds its 3 x 3 window, or the cell alone without dilation."""
    count, rows, columns, depth = maps.shape
    if not dilation:
        return maps.reshape(-1, depth)
    padded = np.zeros((count, rows + 2 * dilation, columns + 2 * dilation, depth), maps.dtype)
    padded[:, dilation:-dilation, dilation:-dilation] = maps
    picture, down, across, channel = padded.strides
    strides = picture, down, across, dilation * down, dilation * across, channel
    return as_strided(padded, (count, rows, columns, 3, 3, depth), strides).reshape(-1, 9 * depth)


class Tape:
    """`Operations` that remember how to pass a gradient back."""

    def __init__(self, layers: Mapping[str, Layer]) -> None:
        self._layers = layers
        self._steps: list[tuple[Node, Callable[[Floats], None]]] = []
        self._gradients: dict[str, Layer] = {}

    def gradients(self, votes: Node, by_votes: Floats) -> dict[str, Layer]:
        """The gradient of the loss by each layer, given that by the result."""
        votes.receive(by_votes)
        while self._steps:
            node, backward = self._steps.pop()
            assert node.gradient is not None
            backward(node.gradient)
        return self._gradients

    def _record(self, maps: Floats, backward: Callable[[Floats], None]) -> Node:
        self._steps.append((Node(maps), backward))
        return self._steps[-1][0]

    def convolve(self, layer: str, maps: Node, dilation: int = 0) -> Node:
        weights, bias = self._layers[layer]
        windows = _windows(maps.maps, dilation)
        depth = maps.maps.shape[3]

        def backward(gradient: Floats) -> None:
            rows = gradient.reshape(-1, len(bias))
            ones = np.ones(len(rows), rows.dtype)
            self._gradients[layer] = Layer(windows.T @ rows, ones @ rows)
            if not maps.frozen:
                # The transpose of a convolution is one with its window turned by half.
                turned = weights.reshape(-1, depth, len(bias))[::-1].transpose(0, 2, 1)
                by_maps = _windows(gradient, dilation) @ turned.reshape(-1, depth)
                maps.receive(by_maps.reshape(maps.maps.shape))

        result = windows @ weights
        result += bias
        return self._record(result.reshape(*maps.maps.shape[:3], -1), backward)

    def rectify(self, maps: Node) -> Node:
        active = maps.maps > 0
        return self._record(
            np.maximum(maps.maps, 0), lambda gradient: maps.receive(gradient * active)
        )

    def add(self, left: Node, right: Node) -> Node:
        def backward(gradient: Floats) -> None:
            left.receive(gradient)
            right.receive(gradient)

        return self._record(left.maps + right.maps, backward)

    def enlarge(self, maps: Node) -> Node:
        def backward(gradient: Floats) -> None:
            row_pairs = gradient[:, ::2] + gradient[:, 1::2]
            maps.receive(row_pairs[:, :, ::2] + row_pairs[:, :, 1::2])

        return self._record(maps.maps.repeat(2, axis=2).repeat(2, axis=1), backward)
