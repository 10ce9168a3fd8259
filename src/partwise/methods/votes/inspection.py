"""Looking inside a voting network: the training patches behind its votes, and what it draws on."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import around
from partwise.core.dataset import Sample
from partwise.detect.options import SearchOptions
from partwise.imaging.octaves import Octaves
from partwise.imaging.samples import attempt_each
from partwise.imaging.tiling import Piece, cut_picture
from partwise.methods.votes import head, voting_network
from partwise.methods.votes.bands import count_groups
from partwise.methods.votes.head import CELL
from partwise.methods.votes.tape import Node, Tape
from partwise.methods.votes.voting_network import VotingNetwork, level_size
from partwise.network.graph import Graph, Program
from partwise.search.suppression import suppress

PATCH_CELLS = 7  # along each side of the patch that is shown for a cell
_DISTINCT_IOU = 0.15  # up to which two patches show different things

# The head's inputs for one tile, finest first, each of shape (1, rows, columns, channels).
FeatureMaps = list[Floats]


class CellPatch(NamedTuple):
    """The box around a cell of a picture, and how well that cell did."""

    score: float
    box: Doubles
    image: Any


def distinct_patches(points: Doubles, cell_side: float, scores: Any) -> tuple[Any, Doubles]:
    """The best cells whose patches hardly overlap, best first, and the boxes of those patches."""
    boxes = around(points, np.full(points.shape, PATCH_CELLS * cell_side))
    kept = suppress(boxes, scores, iou=_DISTINCT_IOU)
    return kept, boxes[kept]


def _feature_graph(voter: VotingNetwork) -> Any:
    groups = count_groups(voter.bands)
    pixels = Graph().input("pixels", groups, 3, "height", "width")
    inputs = head.head_inputs(pixels, voter.network, groups)
    outputs = [features.op("Transpose", perm=[0, 2, 3, 1]) for features in inputs]
    return pixels.graph.finish(dict(zip(head.INPUT_LAYERS, outputs, strict=True)))


def _unit_length(features: Floats) -> Floats:
    return features / (np.linalg.norm(features, axis=-1, keepdims=True) + 1e-12)


def _tiles(picture: Octaves, zoom: float) -> list[Piece]:
    size = level_size(picture.size, zoom)
    return cut_picture(size, voting_network.TILE_SIDE, voting_network.HALO)


class VoteInspector:
    """Sees pictures on the levels and tiles that detection does."""

    def __init__(self, voter: VotingNetwork) -> None:
        self._voter = voter
        self._program = Program(partial(_feature_graph, voter))

    def _features(self, picture: Octaves, zoom: float, piece: Piece) -> FeatureMaps:
        return self._program(pixels=self._voter.pixels_of(picture, zoom, piece.box))

    def _votes(self, maps: FeatureMaps) -> Floats:
        """A row for each cell."""
        inputs = [Node(features, frozen=True) for features in maps]
        votes: Floats = head.cast_votes(Tape(self._voter.layers), inputs).maps
        return votes.reshape(-1, votes.shape[3])

    def lookalikes(
        self, picture: Octaves, cells: Doubles, samples: Sequence[Sample], count: int
    ) -> list[list[CellPatch]]:
        """For each row of ``x, y, side``, the cells of the samples that are most like it.

        Likeness is the mean, over the head's three inputs, of the cosine between features.
        """
        described = [self._describe_cell(picture, cell[:2], CELL / cell[2]) for cell in cells]
        queries = [_unit_length(np.array(level)) for level in zip(*described, strict=True)]

        def likeness(maps: FeatureMaps) -> Floats:
            cosines = []
            for features, wanted in zip(maps, queries, strict=True):
                spread = maps[0].shape[1] // features.shape[1]
                coarse = _unit_length(features[0]) @ wanted.T
                cosines.append(coarse.repeat(spread, axis=0).repeat(spread, axis=1))
            return np.asarray(np.mean(cosines, axis=0)).reshape(-1, len(cells))

        return self._best_patches(samples, likeness, len(cells), count)

    def _describe_cell(self, picture: Octaves, point: Doubles, zoom: float) -> list[Floats]:
        place = (point * zoom).clip(0, np.subtract(level_size(picture.size, zoom), 1))
        piece = next(piece for piece in _tiles(picture, zoom) if piece.owns(place))
        column, row = ((place - piece.box[:2]) // CELL).astype(int)
        maps = self._features(picture, zoom, piece)
        spreads = [maps[0].shape[1] // features.shape[1] for features in maps]
        return [
            features[0, row // spread, column // spread].copy()
            for features, spread in zip(maps, spreads, strict=True)
        ]

    def surest_patches(self, samples: Sequence[Sample], count: int) -> list[list[CellPatch]]:
        """For each class, the cells with the highest confidence times chance of that class."""
        classes = self._voter.classes

        def strength(maps: FeatureMaps) -> Floats:
            votes = self._votes(maps)
            chances = softmax(votes[:, head.FIRST_CLASS : head.FIRST_CLASS + classes], axis=1)
            return np.asarray(expit(votes[:, head.CONFIDENCE]) * chances)

        return self._best_patches(samples, strength, classes, count)

    def _best_patches(
        self,
        samples: Sequence[Sample],
        score_cells: Callable[[FeatureMaps], Floats],
        columns: int,
        count: int,
    ) -> list[list[CellPatch]]:
        """The best ``count`` for each column of the scores, which have a row for each cell."""

        def search(sample: Sample) -> list[list[CellPatch]]:
            patches: list[list[CellPatch]] = [[] for _ in range(columns)]
            for points, cell_side, scores in self._scored_cells(sample, score_cells):
                for found, column in zip(patches, scores.T, strict=True):
                    kept, boxes = distinct_patches(points, cell_side, column)
                    for score, box in zip(column[kept[:count]].tolist(), boxes, strict=False):
                        found.append(CellPatch(score, box.copy(), sample.image))
            return patches

        best: list[list[CellPatch]] = [[] for _ in range(columns)]
        for patches in filter(None, attempt_each(search, samples, None, "Searching the data")):
            best = [
                heapq.nlargest(count, earlier + found, key=lambda patch: patch.score)
                for earlier, found in zip(best, patches, strict=True)
            ]
        return best

    def _scored_cells(
        self, sample: Sample, score_cells: Callable[[FeatureMaps], Floats]
    ) -> Iterator[tuple[Doubles, float, Floats]]:
        """For each tile: its cells' centres and their side, in the picture's pixels, and scores."""
        picture = Octaves.of(sample.image)
        for level in self._voter.levels(picture.size, SearchOptions(threshold=0)):
            for piece in _tiles(picture, level.zoom):
                maps = self._features(picture, level.zoom, piece)
                points = head.cell_centres(*maps[0].shape[1:3]) + piece.box[:2]
                owned = piece.owns(points)
                yield points[owned] / level.zoom, CELL / level.zoom, score_cells(maps)[owned]

    def reliance(self, picture: Octaves, zoom: float) -> Doubles:
        """For each of the head's inputs, how far the cells' confidence moves without its detail.

        That is the root mean square change in log odds, over the first tile, when every cell gets
        the input's mean.
        """
        maps = self._features(picture, zoom, _tiles(picture, zoom)[0])
        confidences = self._votes(maps)[:, head.CONFIDENCE]
        changes = []
        for number, features in enumerate(maps):
            flat = np.broadcast_to(features.mean(axis=(1, 2), keepdims=True), features.shape)
            blinded = self._votes([*maps[:number], flat, *maps[number + 1 :]])
            changes.append(np.sqrt(np.mean((blinded[:, head.CONFIDENCE] - confidences) ** 2)))
        return np.array(changes, float)
