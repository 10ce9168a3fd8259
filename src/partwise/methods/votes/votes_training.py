"""Training the head on a stream of views, each described once and used a few times."""

import math
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from partwise.core.arrays import Floats
from partwise.core.dataset import Sample
from partwise.core.workers import parallel_map
from partwise.imaging.octaves import Octaves
from partwise.methods.votes import head
from partwise.methods.votes.head import CELL, Layer
from partwise.methods.votes.loss import loss_gradient
from partwise.methods.votes.optimiser import Optimiser
from partwise.methods.votes.tape import Node, Tape
from partwise.methods.votes.targets import MASK_SIDE, Objects, Targets, crop_targets, join_targets
from partwise.methods.votes.views import Crop, CropPlanner, HardNegative, cut_crop
from partwise.network.graph import Graph, Program
from partwise.network.mobilenet import Weights
from partwise.stages.outline.mask_frames import labelled_mask

VIEWS_A_ROUND = 128
_ROUNDS_KEPT = 2
_PICTURES_A_ROUND = 100  # each is decoded once a round
USES = 4  # of a view, on average
CHUNKS, VIEWS_A_CHUNK = 2, 2  # a step's gradient is summed in a fixed order, whatever the threads
RATE = 8e-3
_WARM_UP_STEPS = 40
_AVERAGING = 0.01  # the share of each step's weights in the running average
DROPOUT = 0.0, 0.0, 0.3  # of the channels of the fine, middle and coarse features
MISTAKES_KEPT = 2000
_LEAST_MISTAKE = 0.03  # the gradient of a cell's loss, at a confidence of about 0.25
_FIRST_CONFIDENCE = -3.5  # in log odds
_FIRST_LOG_ERROR = -2.0


class View(NamedTuple):
    """The head's inputs, each of shape (rows, columns, channels), its targets, and its crops."""

    features: list[Floats]
    targets: Targets
    crops: list[Crop]


def _describer(network: Weights, groups: int) -> Any:
    pixels = Graph().input("pixels", groups, 3, "height", "width")
    inputs = head.head_inputs(pixels, network, groups)
    outputs = [features.op("Transpose", perm=[0, 2, 3, 1]) for features in inputs]
    return pixels.graph.finish(dict(zip(head.INPUT_LAYERS, outputs, strict=True)))


def read_objects(sample: Sample, classes: Sequence[str], outlines: bool) -> Objects:
    labels = np.array(
        [classes.index(name) if name in classes else 0 for name in sample.labels], int
    )
    masks = np.zeros((len(labels), MASK_SIDE, MASK_SIDE), bool) if outlines else None
    if masks is not None and sample.outlines:
        picture = Octaves.of(sample.image)
        for row, box in enumerate(sample.boxes):
            if (mask := labelled_mask(sample, row, picture)) is not None:
                x0, y0 = np.floor(box[:2]).astype(int)
                x1, y1 = np.ceil(box[2:]).astype(int)
                window = Octaves(mask[None, y0:y1, x0:x1].astype(np.float32))
                masks[row] = window.crop(box - [x0, y0, x0, y0], MASK_SIDE, MASK_SIDE)[0] > 0.5
    return Objects(sample.boxes, labels, sample.ignore, masks)


class HeadTrainer:
    """The state of one training run."""

    def __init__(
        self,
        planner: CropPlanner,
        network: Weights,
        classes: Sequence[str],
        groups: int,
        outlines: bool,
        seed: int,
        jobs: int | None,
    ) -> None:
        self._planner = planner
        self._classes = len(classes)
        self._groups = groups
        self._jobs = jobs
        self._rng = np.random.default_rng(seed)
        self._describe = Program(partial(_describer, network, groups))
        read = partial(read_objects, classes=list(classes), outlines=outlines)
        self._objects = list(parallel_map(read, planner.samples, jobs, "Reading labels"))
        self._layers = self._first_layers(head.vote_channels(len(classes), outlines))
        self._averages = {name: Layer(*map(np.copy, layer)) for name, layer in self._layers.items()}
        self._optimiser = Optimiser(self._layers)
        self._rounds: deque[list[View]] = deque(maxlen=_ROUNDS_KEPT)
        self._means: list[Floats] = []
        self._gains: list[Floats] = []
        self._mistakes: deque[HardNegative] = deque(maxlen=MISTAKES_KEPT)
        self._steps = 0

    def _first_layers(self, channels: int) -> dict[str, Layer]:
        layers = {}
        for name, (inputs, outputs) in head.head_shapes(self._groups, channels).items():
            deviation = (0.05 if name == "votes" else 0.7) / math.sqrt(inputs)
            weights = self._rng.normal(0, deviation, (inputs, outputs)).astype(np.float32)
            layers[name] = Layer(weights, np.zeros(outputs, np.float32))
        layers["votes"].bias[head.CONFIDENCE] = _FIRST_CONFIDENCE
        layers["votes"].bias[head.ERRORS] = _FIRST_LOG_ERROR
        return layers

    def trained_layers(self) -> dict[str, Layer]:
        """The head's recent average, with the standardising of its inputs folded in."""
        layers = {name: Layer(*map(np.copy, layer)) for name, layer in self._averages.items()}
        for name, mean, gain in zip(head.INPUT_LAYERS, self._means, self._gains, strict=True):
            weights = gain[:, None] * layers[name].weights
            layers[name] = Layer(weights, layers[name].bias - mean @ weights)
        for weights, _ in layers.values():
            weights[...] = weights.astype(np.float16)  # as they are saved
        return layers

    def train_round(self, pictures: Sequence[int], views: int, rates: tuple[float, float]) -> None:
        """Add fresh views of some pictures, and descend. ``rates`` are the first and last share."""
        if len(self._rounds) == _ROUNDS_KEPT:
            self._rounds.popleft()  # before the new views take its memory
        self._rounds.append(self._fresh_views(pictures, views))
        kept = [view for views_of_round in self._rounds for view in views_of_round]
        batch = CHUNKS * VIEWS_A_CHUNK
        steps = math.ceil(USES * views / batch)
        order = np.concatenate(
            [self._rng.permutation(len(kept)) for _ in range(steps * batch // len(kept) + 1)]
        )
        for step, share in enumerate(np.linspace(*rates, steps, endpoint=False).tolist()):
            chunks = order[step * batch : (step + 1) * batch].reshape(CHUNKS, -1)
            tasks = [
                ([kept[row] for row in rows], int(self._rng.integers(1 << 31))) for rows in chunks
            ]
            results = list(parallel_map(lambda task: self._gradients(*task), tasks, self._jobs))
            self._mistakes += [mistake for _, mistakes in results for mistake in mistakes]
            first, *others = (gradients for gradients, _ in results)
            for gradients in others:
                for name, layer in gradients.items():
                    first[name].weights[...] += layer.weights
                    first[name].bias[...] += layer.bias
            self._steps += 1
            self._optimiser.step(first, RATE * share * min(self._steps / _WARM_UP_STEPS, 1))
            self._average(max(_AVERAGING, min(8 / self._steps, 1)))

    def _average(self, share: float) -> None:
        for name, layer in self._layers.items():
            for average, latest in zip(self._averages[name], layer, strict=True):
                average += share * (latest - average)

    def _gradients(
        self, views: list[View], seed: int
    ) -> tuple[dict[str, Layer], list[HardNegative]]:
        rng = np.random.default_rng(seed)
        inputs = []
        for level, dropped in enumerate(DROPOUT):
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
        gradient = loss_gradient(rows, targets, self._planner.scale.usual, self._classes)
        by_confidence = gradient[:, 0].copy()
        by_confidence[targets.cells] = 0
        mistakes = [
            mistake
            for view, losses in zip(views, by_confidence.reshape(votes.maps.shape[:3]), strict=True)
            for mistake in self._worst_cell(view, losses)
        ]
        return tape.gradients(votes, gradient.reshape(votes.maps.shape)), mistakes

    def _worst_cell(self, view: View, losses: Floats) -> list[HardNegative]:
        """The view's surest false positive, if it has one, as a place in its picture."""
        if losses.max() < _LEAST_MISTAKE:
            return []
        point = CELL * (np.array(np.unravel_index(losses.argmax(), losses.shape)[::-1]) + 0.5)
        (column, row), in_crop = np.divmod(point, self._planner.scale.crop)
        picture, matrix, _ = view.crops[int(row * self._planner.crops_a_side + column)]
        step = math.sqrt(abs(np.linalg.det(matrix[:, :2])))
        zoom = min(1 / step, self._planner.scale.zoom)
        return [HardNegative(picture, matrix @ [*in_crop, 1], zoom, float(losses.max()))]

    def _fresh_views(self, pictures: Sequence[int], count: int) -> list[View]:
        planner, scale, groups = self._planner, self._planner.scale, self._groups
        grid = planner.crops_a_side
        shown = self._rng.permutation(pictures)[:_PICTURES_A_ROUND].tolist()
        crops = planner.plan(shown, list(self._mistakes), count * grid**2, self._rng)
        by_picture: dict[int, list[int]] = {}
        for number, crop in enumerate(crops):
            by_picture.setdefault(crop.picture, []).append(number)

        side = scale.crop
        pixels = np.empty((count, groups, 3, grid * side, grid * side), np.uint8)

        def cut(picture_number: int) -> None:
            picture = Octaves.of(planner.samples[picture_number].image)
            for number in by_picture[picture_number]:
                view, row, column = np.unravel_index(number, (count, grid, grid))
                place = pixels[view, ..., row * side :, column * side :][..., :side, :side]
                place[...] = cut_crop(picture, crops[number], side, groups) + 0.5

        list(parallel_map(cut, list(by_picture), self._jobs))
        cells = np.arange((grid * side // CELL) ** 2).reshape(
            grid, side // CELL, grid, side // CELL
        )
        places = list(cells.transpose(0, 2, 1, 3).reshape(grid**2, -1))

        def describe(number: int) -> View:
            in_view = crops[number * grid**2 : (number + 1) * grid**2]
            parts = [self._targets(crop) for crop in in_view]
            features = self._describe(pixels=pixels[number].astype(np.float32))
            # Copies, since the runtime would never reuse the memory that it lends.
            return View([maps[0].copy() for maps in features], join_targets(parts, places), in_view)

        views = list(parallel_map(describe, range(count), self._jobs))
        self._standardise(views)
        return views

    def _targets(self, crop: Crop) -> Targets:
        rng = np.random.default_rng(crop.seed)
        return crop_targets(self._objects[crop.picture], crop.matrix, self._planner.scale, rng)

    def _standardise(self, views: list[View]) -> None:
        """By the first views' statistics. A nearly dead channel is not blown up."""
        for level in range(len(head.INPUT_LAYERS)):
            if len(self._means) <= level:
                cells = np.concatenate([view.features[level][::2, ::2] for view in views])
                deviations = cells.std(axis=(0, 1))
                self._means.append(cells.mean(axis=(0, 1)))
                self._gains.append(1 / (deviations + 0.3 * deviations.mean() + 1e-6))
            for view in views:
                view.features[level] -= self._means[level]
                view.features[level] *= self._gains[level]
