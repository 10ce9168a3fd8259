"""A network with one hidden layer, whose units may each see only some of the inputs."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from partwise.core.arrays import Bools, Floats
from partwise.core.schema import Shape

_BATCH = 256  # examples a step
_RATE = 4e-3  # of learning, at first
_DECAY = 0.05  # of the weights, as a share of the rate


@dataclass(frozen=True, eq=False)
class Network:
    """``outputs = tanh(x @ hidden + hidden_bias) @ output + output_bias``"""

    hidden: Annotated[Floats, Shape("inputs", "units")]
    hidden_bias: Annotated[Floats, Shape("units")]
    output: Annotated[Floats, Shape("units", "outputs")]
    output_bias: Annotated[Floats, Shape("outputs")]

    @classmethod
    def random(cls, fields: Bools, outputs: int, rng: np.random.Generator) -> Self:
        """``fields`` (inputs, units) says which inputs each unit sees."""
        units = fields.shape[1]
        hidden = rng.normal(size=fields.shape) * fields / np.sqrt(fields.sum(axis=0))
        hidden_bias = rng.normal(0, 0.5, units)
        output = rng.normal(0, 0.05, (units, outputs))
        layers = hidden, hidden_bias, output, np.zeros(outputs)
        return cls(*(np.asarray(layer, np.float32) for layer in layers))

    def __call__(self, rows: Floats) -> Floats:
        return np.tanh(rows @ self.hidden + self.hidden_bias) @ self.output + self.output_bias

    def trained(self, rows: Floats, targets: Floats, steps: int, rng: np.random.Generator) -> Self:
        """Lower the logistic loss towards targets in 0..1 by Adam. Absent connections stay so.

        References
        ----------
        Kingma and Ba, "Adam: A Method for Stochastic Optimization", ICLR 2015.
        """
        layers = [layer.copy() for layer in vars(self).values()]
        means, squares = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
        fields = (self.hidden != 0).astype(np.float32)
        for number in range(1, steps + 1):
            batch = rng.integers(len(rows), size=_BATCH)
            inputs = rows[batch]
            units = np.tanh(inputs @ layers[0] + layers[1])
            errors = 0.5 + 0.5 * np.tanh(0.5 * (units @ layers[2] + layers[3])) - targets[batch]
            deltas = errors @ layers[2].T * (1 - units * units)
            gradients = inputs.T @ deltas * fields, deltas.sum(0), units.T @ errors, errors.sum(0)
            rate = _RATE * (1.05 - number / steps) * (1 - 0.99**number) ** 0.5 / (1 - 0.9**number)
            for layer, gradient, mean, square in zip(
                layers, gradients, means, squares, strict=True
            ):
                mean += 0.1 * (gradient - mean)
                square += 0.01 * (gradient * gradient - square)
                layer -= rate * (mean / (np.sqrt(square) + 1e-6) + _DECAY * layer)
        return type(self)(*layers)
