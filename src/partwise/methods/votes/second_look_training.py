"""Learning the second look from close-ups of labelled objects and of the head's false positives."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import bounds, centres, iou, rotation, sides, sizes, turned_corners
from partwise.core.dataset import Sample
from partwise.core.workers import parallel_map
from partwise.detect.candidates import Candidates
from partwise.imaging.octaves import Octaves
from partwise.learn.regression import fit_ridge
from partwise.methods.votes import second_look
from partwise.methods.votes.bands import in_band_groups
from partwise.methods.votes.second_look import DEPTH, STRIDE, SecondLook
from partwise.methods.votes.targets import boxes_in_crop
from partwise.methods.votes.views import CropPlanner, relit
from partwise.network.graph import Graph, Program
from partwise.network.mobilenet import Weights

_SIDES = 96, 160  # of a close-up, the least and the most
_USUAL_CLASSES = 6  # with more, the number of close-ups grows
_MOST_CLOSE_UPS = 5000
_MOST_OF_AN_OBJECT = 40
_BACKGROUND_SHARE = 0.3  # of the close-ups, at the most
_OF_A_FALSE_POSITIVE = 3  # close-ups
_BACKGROUND_IOU = 0.35  # with any labelled object, under which a box is a false positive
_EDGE_NOISE = 0.06  # the deviation of a box's edges, in its sides
_RIDGE = 0.15
_SHARPNESS = 8.0  # log odds for the step from 0 to 1 in a regression's target


class _Subject(NamedTuple):
    """A box to take a close-up of. The background's label follows the classes'."""

    box: Doubles
    angle: float
    label: int
    seed: int


def false_positives(sample: Sample, found: Candidates) -> Candidates:
    boxes = bounds(turned_corners(found.boxes, found.turns))
    return found[iou(boxes, sample.boxes).max(axis=1, initial=0) < _BACKGROUND_IOU]


def _cell_graph(network: Weights, groups: int, side: int) -> Any:
    pixels = Graph().input("pixels", groups, 3, side, side)
    return pixels.graph.finish({"cells": second_look.close_up_cells(pixels, network)})


def _feature_graph(look: SecondLook) -> Any:
    graph = Graph()
    cells = graph.input("cells", len(look.means), DEPTH, "count")
    return graph.finish({"features": look.features(cells, graph.input("extents", 2))})


class CloseUps:
    """Described once, to learn from with or without the held-out pictures.

    ``mistakes`` has the false positives of some pictures, best first.
    """

    def __init__(
        self,
        planner: CropPlanner,
        network: Weights,
        classes: Sequence[str],
        groups: int,
        mistakes: Mapping[int, Candidates],
        views: int,
        seed: int,
        jobs: int | None,
    ) -> None:
        self._planner = planner
        self._classes = list(classes)
        self._groups = groups
        usual = np.median(np.concatenate([sides(sample.boxes) for sample in planner.samples]))
        self._side = int(np.clip(STRIDE * round(second_look.MARGIN * usual / STRIDE), *_SIDES))
        self._describe = Program(partial(_cell_graph, network, groups, self._side))
        count = min(views * max(len(classes) / _USUAL_CLASSES, 1), _MOST_CLOSE_UPS)
        subjects = self._choose(count, mistakes, np.random.default_rng(seed))
        by_picture = parallel_map(self._look_at, subjects.items(), jobs, "Taking close-ups")
        close_ups = [close_up for of_picture in by_picture for close_up in of_picture]
        self._pictures = np.repeat(list(subjects), list(map(len, subjects.values())))
        self._labels = np.array([item.label for items in subjects.values() for item in items])

        some = np.array([cells for cells, _ in close_ups[:: len(close_ups) // 500 + 1]])
        gains = 1 / (some.std(axis=(0, 3)) + 1e-3)
        nothing = np.empty((0, 0), np.float16), np.empty(0, np.float32)
        self._unlearned = SecondLook(self._side, some.mean(axis=(0, 3)), gains, *nothing)
        pool = Program(partial(_feature_graph, self._unlearned))
        self._features = np.array(
            [pool(cells=cells, extents=extents)[0] for cells, extents in close_ups]
        )

    def _choose(
        self, count: float, mistakes: Mapping[int, Candidates], rng: np.random.Generator
    ) -> dict[int, list[_Subject]]:
        """By picture. Each class gets about as many close-ups, if it has enough objects."""
        samples = self._planner.samples
        of_class = Counter(name for sample in samples for name in sample.labels[~sample.ignore])
        subjects: dict[int, list[_Subject]] = {}

        def add(picture: int, box: Doubles, angle: float, label: int, times: int) -> None:
            for seed in rng.integers(1 << 31, size=times).tolist():
                subjects.setdefault(picture, []).append(_Subject(box, angle, label, seed))

        for picture, sample in enumerate(samples):
            boxes, angles = sample.turned_boxes
            if not self._planner.turned:
                boxes, angles = sample.boxes, 0 * angles
            for row in np.flatnonzero(~sample.ignore):
                name = sample.labels[row]
                share = min(count / len(of_class) / of_class[name], _MOST_OF_AN_OBJECT)
                times = int(share + rng.random())
                add(picture, boxes[row], angles[row], self._classes.index(name), times)
        quota = int(_BACKGROUND_SHARE * count / _OF_A_FALSE_POSITIVE / max(len(mistakes), 1)) + 1
        for picture, found in mistakes.items():
            for box, angle in zip(found.boxes[:quota], found.turns, strict=False):
                add(picture, box, angle, len(self._classes), _OF_A_FALSE_POSITIVE)
        return subjects

    def _look_at(self, entry: tuple[int, list[_Subject]]) -> list[tuple[Floats, Floats]]:
        """The cells of each close-up, and its frame's width and height."""
        number, subjects = entry
        picture = Octaves.of(self._planner.samples[number].image)
        close_ups = []
        for box, angle, _, seed in subjects:
            rng = np.random.default_rng(seed)
            turn = self._planner.close_up_turn(rng)
            (turned,) = boxes_in_crop(box[None], np.column_stack([turn, centres(box)]))
            turned += rng.normal(0, _EDGE_NOISE, 4) * np.tile(sizes(turned), 2)
            frame = second_look.close_up_frames(turned)
            turn = rotation(angle) @ turn
            frame += np.tile(centres(box) + turn @ centres(frame) - centres(frame), 2)
            matrix = second_look.close_up_matrix(frame, turn, self._side)
            pixels = relit(picture.warp(matrix[None], self._side, self._side), rng)
            (cells,) = self._describe(pixels=in_band_groups(pixels, self._groups))
            close_ups.append((cells.copy(), sizes(frame).astype(np.float32)))
        return close_ups

    def learn(self, without: Collection[int] = ()) -> SecondLook:
        """Regress on each class's indicator, leaving out the close-ups of some pictures."""
        rows = ~np.isin(self._pictures, list(without))
        indicators = np.eye(len(self._classes) + 1)[self._labels[rows]]
        weights, bias = fit_ridge(self._features[rows], _SHARPNESS * indicators, _RIDGE)
        return replace(
            self._unlearned, weights=weights.T.astype(np.float16), bias=bias.astype(np.float32)
        )
