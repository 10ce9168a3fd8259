"""Back-propagation through the head, in NumPy, on maps of shape (n, rows, columns, channels)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from partwise.core.arrays import Floats
from partwise.methods.votes.head import Layer
from partwise.methods.votes.winograd import Convolution


@dataclass(eq=False)
class Node:
    """Maps, and the gradient of the loss by them. The frozen network's need none."""

    maps: Floats
    gradient: Floats | None = None
    frozen: bool = False

    def receive(self, gradient: Floats) -> None:
        self.gradient = gradient if self.gradient is None else self.gradient + gradient


class _Mixing:
    """A convolution of 1 x 1, which mixes the channels of each cell."""

    def __init__(self, maps: Node, weights: Floats) -> None:
        self._node = maps
        self._rows = maps.maps.reshape(-1, len(weights))
        self._weights = weights

    def result(self) -> Floats:
        return (self._rows @ self._weights).reshape(*self._node.maps.shape[:3], -1)

    def gradients(self, by_result: Floats) -> tuple[Floats, Floats | None]:
        """By the weights, and by the maps unless they are frozen."""
        by_rows = by_result.reshape(len(self._rows), -1)
        by_weights = self._rows.T @ by_rows
        if self._node.frozen:
            return by_weights, None
        return by_weights, (by_rows @ self._weights.T).reshape(self._node.maps.shape)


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
        convolution = (
            Convolution(maps.maps, weights, dilation) if dilation else _Mixing(maps, weights)
        )

        def backward(gradient: Floats) -> None:
            rows = gradient.reshape(-1, len(bias))
            by_weights, by_maps = convolution.gradients(gradient)
            self._gradients[layer] = Layer(by_weights, np.ones(len(rows), rows.dtype) @ rows)
            if by_maps is not None:
                maps.receive(by_maps)

        result = convolution.result()
        result += bias
        return self._record(result, backward)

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
