"""Fresh training views, described by the frozen network."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import turned_corners
from partwise.core.dataset import Sample
from partwise.core.workers import parallel_map
from partwise.imaging.octaves import Octaves
from partwise.methods.votes import head
from partwise.methods.votes.head import CELL, VoteContent
from partwise.methods.votes.targets import MASK_SIDE, Objects, Targets, crop_targets, join_targets
from partwise.methods.votes.views import Crop, CropPlanner, HardNegative, cut_crop
from partwise.network.graph import Graph, Program
from partwise.network.mobilenet import Weights
from partwise.stages.outline.mask_frames import labelled_mask

_PICTURES_A_ROUND = 100  # each is decoded once a round
_BACKGROUNDS_A_ROUND = 33  # among them
_HARD_NEGATIVES = 2000  # the latest, which are kept
_LEAST_LOSS = 0.03  # of a hard negative: the gradient at a confidence of about 0.25
_MOST_ENLARGING = 1.65  # of a crop beyond the working scale, by jitter and stretch
_REDUCED_BYTES = 300_000_000  # of reduced copies of large pictures
_LEAST_DEVIATION = 0.3  # of the channels' mean, so that a nearly dead channel is not blown up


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


def _read_objects(sample: Sample, classes: Sequence[str], content: VoteContent) -> Objects:
    # An ignored object may have a class that is not learned.
    labels = [classes.index(name) if name in classes else 0 for name in sample.labels]
    masks = np.zeros((len(labels), MASK_SIDE, MASK_SIDE), bool) if content.outlines else None
    if masks is not None and sample.outlines:
        picture = Octaves.of(sample.image)
        for row, box in enumerate(sample.boxes):
            if (mask := labelled_mask(sample, row, picture)) is not None:
                x0, y0 = np.floor(box[:2]).astype(int)
                x1, y1 = np.ceil(box[2:]).astype(int)
                window = Octaves(mask[None, y0:y1, x0:x1].astype(np.float32))
                masks[row] = window.crop(box - [x0, y0, x0, y0], MASK_SIDE, MASK_SIDE)[0] > 0.5
    corners = turned_corners(*sample.turned_boxes) if content.turned else None
    return Objects(sample.boxes, np.array(labels, int), sample.ignore, masks, corners)


class ViewSupply:
    """Features are standardised, ``(feature - mean) * gain``, by those of the first views."""

    def __init__(
        self,
        planner: CropPlanner,
        network: Weights,
        classes: Sequence[str],
        groups: int,
        content: VoteContent,
        jobs: int | None,
    ) -> None:
        self.groups = groups
        self.content = content
        self.means: list[Floats] = []
        self.gains: list[Floats] = []
        self.describe = Program(partial(_describer, network, groups))
        self._classes = classes
        self._jobs = jobs
        self._hard_negatives: deque[HardNegative] = deque(maxlen=_HARD_NEGATIVES)
        self._reduced: dict[int, NDArray[np.uint8]] = {}
        self._reduction = 1
        self.relabel(planner)

    def relabel(self, planner: CropPlanner, rejected: Mapping[int, Doubles] | None = None) -> None:
        """Take new labels for the same pictures in the same order, and perhaps for more.

        ``rejected`` has the pictures in which not all objects are marked, each with the boxes that
        are known to hold none.
        """
        self.planner = planner
        read = partial(_read_objects, classes=self._classes, content=self.content)
        self._objects = list(parallel_map(read, planner.samples, self._jobs, "Reading labels"))
        for picture, boxes in (rejected or {}).items():
            self._objects[picture] = replace(self._objects[picture], rejected=boxes)
        reduction = 2 ** max(math.floor(-math.log2(planner.scale.zoom * _MOST_ENLARGING)), 0)
        if reduction != self._reduction:
            self._reduced.clear()
        self._reduction = reduction

    def note_mistake(self, picture: int, point: Doubles) -> None:
        """Let crops return to a place that a person has rejected."""
        self._hard_negatives.append(HardNegative(picture, point, self.planner.scale.zoom, 1.0))

    def fresh(self, pictures: Sequence[int], count: int, rng: np.random.Generator) -> list[View]:
        planner = self.planner
        shuffled = rng.permutation(pictures)
        is_background = np.array([not len(planner.samples[row].boxes) for row in shuffled])
        surplus = is_background & (np.cumsum(is_background) > _BACKGROUNDS_A_ROUND)
        shown = shuffled[~surplus][:_PICTURES_A_ROUND].tolist()
        grid = planner.crops_a_side
        crops = planner.plan(shown, list(self._hard_negatives), count * grid**2, rng)
        mosaics = self._mosaics(crops, count)
        crop_cells = planner.scale.crop // CELL
        cells = np.arange((grid * crop_cells) ** 2).reshape(grid, crop_cells, grid, crop_cells)
        places = list(cells.transpose(0, 2, 1, 3).reshape(grid**2, -1))

        def describe(number: int) -> View:
            in_view = crops[number * grid**2 : (number + 1) * grid**2]
            targets = join_targets(list(map(self._targets, in_view)), places)
            features = self.describe(pixels=mosaics[number].astype(np.float32))
            # Copies, since the runtime would never reuse the memory that it lends.
            return View([maps[0].copy() for maps in features], targets, in_view)

        views = list(parallel_map(describe, range(count), self._jobs))
        self._standardise(views)
        return views

    def note_worst_cell(self, view: View, losses: Floats) -> None:
        """Remember the view's surest false positive, so that later crops return to it."""
        if losses.max() < _LEAST_LOSS:
            return
        scale = self.planner.scale
        point = CELL * (np.array(np.unravel_index(losses.argmax(), losses.shape)[::-1]) + 0.5)
        (column, row), in_crop = np.divmod(point, scale.crop)
        picture, matrix, _ = view.crops[int(row * self.planner.crops_a_side + column)]
        step = math.sqrt(abs(np.linalg.det(matrix[:, :2])))
        place = matrix @ [*in_crop, 1]
        zoom = min(1 / step, scale.zoom)
        self._hard_negatives.append(HardNegative(picture, place, zoom, float(losses.max())))

    def _mosaics(self, crops: Sequence[Crop], count: int) -> NDArray[np.uint8]:
        """The crops are cut picture by picture, and laid out in their order."""
        grid = self.planner.crops_a_side
        side = self.planner.scale.crop
        mosaics = np.empty((count, self.groups, 3, grid * side, grid * side), np.uint8)
        by_picture: dict[int, list[int]] = {}
        for number, crop in enumerate(crops):
            by_picture.setdefault(crop.picture, []).append(number)

        def cut(picture_number: int) -> None:
            picture = self._picture(picture_number)
            for number in by_picture[picture_number]:
                crop = crops[number]._replace(matrix=crops[number].matrix / self._reduction)
                view, row, column = np.unravel_index(number, (count, grid, grid))
                place = mosaics[view, ..., row * side :, column * side :][..., :side, :side]
                place[...] = cut_crop(picture, crop, side, self.groups) + 0.5

        list(parallel_map(cut, list(by_picture), self._jobs))
        return mosaics

    def _picture(self, number: int) -> Octaves:
        """Decoding a camera's picture costs far more than its crops, so a reduced copy is kept."""
        planes = self._reduced.get(number)
        if planes is None:
            picture = Octaves.of(self.planner.samples[number].image)
            if self._reduction == 1:
                return picture
            width, height = (math.ceil(side / self._reduction) for side in picture.size)
            planes = (picture.resize(1 / self._reduction, height, width) + 0.5).astype(np.uint8)
            if planes.nbytes * len(self._reduced) < _REDUCED_BYTES:
                self._reduced[number] = planes
        return Octaves(planes.astype(np.float32))

    def _targets(self, crop: Crop) -> Targets:
        rng = np.random.default_rng(crop.seed)
        return crop_targets(self._objects[crop.picture], crop.matrix, self.planner.scale, rng)

    def _standardise(self, views: list[View]) -> None:
        for level in range(len(head.INPUT_LAYERS)):
            if len(self.means) <= level:
                cells = np.concatenate([view.features[level][::2, ::2] for view in views])
                deviations = cells.std(axis=(0, 1))
                self.means.append(cells.mean(axis=(0, 1)))
                self.gains.append(1 / (deviations + _LEAST_DEVIATION * deviations.mean() + 1e-6))
            for view in views:
                view.features[level] -= self.means[level]
                view.features[level] *= self.gains[level]
