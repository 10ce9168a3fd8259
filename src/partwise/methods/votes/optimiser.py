"""Descent on the head's weights: Muon for the hidden layers, and Adam for the rest.

Muon replaces a matrix's momentum by the nearest orthogonal matrix, so that rare directions are
learned as fast as common ones.

References
----------
Jordan et al., "Muon: An Optimizer for Hidden Layers in Neural Networks", 2024.
Kingma and Ba, "Adam: A Method for Stochastic Optimization", ICLR 2015.
"""

import math
from collections.abc import Mapping

import numpy as np

from partwise.core.arrays import Floats
from partwise.methods.votes.head import Layer

_MOMENTUM = 0.9
_SQUARES_MOMENTUM = 0.99
_WEIGHT_DECAY = 0.1
_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315  # an odd quintic that pushes singular values towards 1
_NEWTON_SCHULZ_STEPS = 4
_ADAM_SIZE = 0.2  # the typical entry of Adam's step, which Muon's is scaled to


def orthogonalised(matrix: Floats) -> Floats:
    """Roughly ``U V^T``, for ``matrix = U S V^T``."""
    linear, cubic, quintic = _NEWTON_SCHULZ
    result = matrix / (np.linalg.norm(matrix) + np.float32(1e-12))
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = result.T @ result
        polynomial = cubic * gram + quintic * (gram @ gram)
        polynomial.flat[:: len(gram) + 1] += linear
        result = result @ polynomial
    return result


class Optimiser:
    """Changes ``layers`` in place."""

    def __init__(self, layers: Mapping[str, Layer]) -> None:
        self._layers = layers
        self._momenta = {name: Layer(*map(np.zeros_like, layer)) for name, layer in layers.items()}
        self._squares = {name: Layer(*map(np.zeros_like, layer)) for name, layer in layers.items()}
        self._steps = 0

    def step(self, gradients: Mapping[str, Layer], rate: float) -> None:
        self._steps += 1
        for name, (weights, bias) in self._layers.items():
            gradient, momentum, squares = gradients[name], self._momenta[name], self._squares[name]
            weights *= 1 - rate * _WEIGHT_DECAY
            bias -= rate * self._adam(gradient.bias, momentum.bias, squares.bias)
            if name == "votes":
                weights -= rate * self._adam(gradient.weights, momentum.weights, squares.weights)
            else:
                weights -= rate * self._muon(gradient.weights, momentum.weights)

    def _muon(self, gradient: Floats, momentum: Floats) -> Floats:
        momentum *= _MOMENTUM
        momentum += gradient
        direction = orthogonalised(gradient + _MOMENTUM * momentum)
        return _ADAM_SIZE * math.sqrt(max(direction.shape)) * direction

    def _adam(self, gradient: Floats, momentum: Floats, squares: Floats) -> Floats:
        momentum += (1 - _MOMENTUM) * (gradient - momentum)
        squares += (1 - _SQUARES_MOMENTUM) * (gradient * gradient - squares)
        unbiased_squares = squares / (1 - _SQUARES_MOMENTUM**self._steps)
        return momentum / (np.sqrt(unbiased_squares) + 1e-8)
