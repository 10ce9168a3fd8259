"""Training the head on a stream of views, each described once and used a few times."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Floats
from partwise.core.workers import parallel_map
from partwise.methods.votes import head
from partwise.methods.votes.head import Layer
from partwise.methods.votes.loss import loss_gradient
from partwise.methods.votes.optimiser import Optimiser
from partwise.methods.votes.tape import Node, Tape
from partwise.methods.votes.targets import join_targets
from partwise.methods.votes.view_supply import View, ViewSupply

_ROUNDS_KEPT = 2  # whose views are learned from together
_USES = 4  # of a view, on average
_CHUNKS = 2  # of a step, whose gradients are summed in a fixed order, whatever the threads
_VIEWS_A_CHUNK = 2
_RATE = 8e-3  # at its highest; 3e-3 and 1.6e-2 both did worse
_WARM_UP_STEPS = 40
_AVERAGING = 0.01  # the share of each step's weights in the running average
_EARLY_AVERAGING = 8  # over the number of steps, while that is more
_DROPOUT = 0.0, 0.0, 0.3  # of the channels of the fine, middle and coarse features
_FIRST_HIDDEN_GAIN = 0.7  # the length of a unit's first weights
_FIRST_VOTE_GAIN = 0.05
_FIRST_CONFIDENCE = -3.5  # in log odds
_FIRST_LOG_ERROR = -2.0


class _Chunk(NamedTuple):
    views: list[View]
    seed: int


def _copied(layers: Mapping[str, Layer]) -> dict[str, Layer]:
    return {name: Layer(*map(np.copy, layer)) for name, layer in layers.items()}


class HeadTrainer:
    """The state of one training run."""

    def __init__(self, supply: ViewSupply, seed: int, jobs: int | None) -> None:
        self._supply = supply
        self._jobs = jobs
        self._rng = np.random.default_rng(seed)
        self._layers = self._first_layers()
        self._averages = _copied(self._layers)
        self._optimiser = Optimiser(self._layers)
        self._rounds: deque[list[View]] = deque()
        self._steps = 0

    def _first_layers(self) -> dict[str, Layer]:
        layers = {}
        shapes = head.head_shapes(self._supply.groups, self._supply.content.channels)
        for name, (inputs, outputs) in shapes.items():
            gain = _FIRST_VOTE_GAIN if name == "votes" else _FIRST_HIDDEN_GAIN
            weights = self._rng.normal(0, gain / math.sqrt(inputs), (inputs, outputs))
            layers[name] = Layer(weights.astype(np.float32), np.zeros(outputs, np.float32))
        layers["votes"].bias[head.CONFIDENCE] = _FIRST_CONFIDENCE
        layers["votes"].bias[head.ERRORS] = _FIRST_LOG_ERROR
        return layers

    def trained_layers(self) -> dict[str, Layer]:
        """The head's recent average, with the standardising of its inputs folded in."""
        layers = _copied(self._averages)
        statistics = zip(head.INPUT_LAYERS, self._supply.means, self._supply.gains, strict=True)
        for name, mean, gain in statistics:
            weights = gain[:, None] * layers[name].weights
            layers[name] = Layer(weights, layers[name].bias - mean @ weights)
        for weights, _ in layers.values():
            weights[...] = weights.astype(np.float16)  # as they are saved
        return layers

    def forget_views(self) -> None:
        """Their labels, or their scale, no longer hold."""
        self._rounds.clear()

    def train_round(self, pictures: Sequence[int], views: int, rates: tuple[float, float]) -> None:
        """Add fresh views of some pictures, and descend. ``rates`` are the first and last share."""
        if len(self._rounds) == _ROUNDS_KEPT:
            self._rounds.popleft()  # before the new views take its memory
        self._rounds.append(self._supply.fresh(pictures, views, self._rng))
        kept = [view for views_of_round in self._rounds for view in views_of_round]
        batch = _CHUNKS * _VIEWS_A_CHUNK
        steps = math.ceil(_USES * views / batch)
        passes = steps * batch // len(kept) + 1
        order = np.concatenate([self._rng.permutation(len(kept)) for _ in range(passes)])
        batches = order[: steps * batch].reshape(steps, _CHUNKS, _VIEWS_A_CHUNK)
        shares = np.linspace(*rates, steps, endpoint=False).tolist()
        for rows_by_chunk, share in zip(batches, shares, strict=True):
            chunks = [
                _Chunk([kept[row] for row in rows], int(self._rng.integers(1 << 31)))
                for rows in rows_by_chunk
            ]
            self._step(chunks, _RATE * share)

    def _step(self, chunks: list[_Chunk], rate: float) -> None:
        gradients, losses = zip(*parallel_map(self._gradients, chunks, self._jobs), strict=True)
        for chunk, by_view in zip(chunks, losses, strict=True):
            for view, by_cell in zip(chunk.views, by_view, strict=True):
                self._supply.note_worst_cell(view, by_cell)
        total, *others = gradients
        for by_layer in others:
            for name, layer in by_layer.items():
                total[name].weights[...] += layer.weights
                total[name].bias[...] += layer.bias
        self._steps += 1
        self._optimiser.step(total, rate * min(self._steps / _WARM_UP_STEPS, 1))
        share = max(_AVERAGING, min(_EARLY_AVERAGING / self._steps, 1))
        for name, layer in self._layers.items():
            for average, latest in zip(self._averages[name], layer, strict=True):
                average += share * (latest - average)

    def _gradients(self, chunk: _Chunk) -> tuple[dict[str, Layer], Floats]:
        """By each layer; and by the confidence of each cell of the background."""
        views = chunk.views
        rng = np.random.default_rng(chunk.seed)
        inputs = []
        for level, dropped in enumerate(_DROPOUT):
            features = np.stack([view.features[level] for view in views])
            if dropped:
                kept = rng.random((len(views), 1, 1, features.shape[3])) > dropped
                features *= kept / np.float32(1 - dropped)
            inputs.append(Node(features, frozen=True))
        tape = Tape(self._layers)
        votes = head.cast_votes(tape, inputs)
        rows = votes.maps.reshape(-1, votes.maps.shape[3])
        places = np.arange(len(rows)).reshape(len(views), -1)
        targets = join_targets([view.targets for view in views], list(places))
        usual_size = self._supply.planner.scale.usual
        gradient = loss_gradient(rows, targets, usual_size, self._supply.content)
        by_confidence = gradient[:, 0].copy()
        by_confidence[targets.cells] = 0
        by_layer = tape.gradients(votes, gradient.reshape(votes.maps.shape))
        return by_layer, by_confidence.reshape(votes.maps.shape[:3])
