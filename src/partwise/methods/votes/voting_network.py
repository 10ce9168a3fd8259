"""A trained network and head, and their search of a picture, level by level and tile by tile."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles, Floats, objects
from partwise.core.boxes import Size, centres, rotation, sizes
from partwise.core.errors import PictureError
from partwise.core.limits import MAX_CHANNELS
from partwise.core.schema import APART
from partwise.core.workers import parallel_map
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.imaging.octaves import Octaves
from partwise.imaging.tiling import Piece, cut_picture
from partwise.learn.regression import logit, sigmoid
from partwise.methods.votes import head, second_look, turn_votes
from partwise.methods.votes.bands import band_fill, beyond_picture, count_groups, in_band_groups
from partwise.methods.votes.head import CELL, Layer, VoteContent
from partwise.methods.votes.mean_shift import CellVotes, Peaks, find_peaks, read_votes
from partwise.methods.votes.second_look import SecondLook
from partwise.methods.votes.vote_masks import MaskVotes
from partwise.methods.votes.working_scale import MOST_ZOOM, WorkingScale
from partwise.network.graph import Graph, Program, Tensor
from partwise.network.mobilenet import LARGEST_STRIDE, Weights
from partwise.search.filter_bank import warn_if_too_small
from partwise.search.suppression import suppress

LEVEL_STEP = 2.0
LOG_ODDS_A_SCORE = 4.0  # brings raw scores to the scale of an SVM's, which calibration expects
TILE_SIDE = 1024  # working pixels that a tile owns
HALO = 128  # around them
_SIZE_SLACK = 1.4  # above its own share of the sizes, up to which a level reports objects
_LOWER_SLACK = 1.15  # and below it
_ASPECT_SLACK = 3.0  # between an object's height and the root of its area


class Level(NamedTuple):
    """The picture enlarged by ``zoom``, and the sizes sought there, in its own pixels."""

    zoom: float
    least: float
    most: float
    trust: float  # by which its scores are multiplied


@dataclass(frozen=True, eq=False)
class VotingNetwork:
    """``max_iou`` and ``max_cover`` limit the overlap of two objects, whatever their classes.

    ``shape`` is that of the boxes: "upright", or turned and then "wide" or "tall". After "dots"
    they are upright too, but their sizes tell nothing, so one level serves.
    """

    network: Annotated[Weights, APART]
    layers: Annotated[Mapping[str, Layer], APART]
    scale: Annotated[WorkingScale, APART]
    bands: Annotated[int, Meta(ge=3, le=MAX_CHANNELS)]
    classes: Annotated[int, APART]
    outlines: bool
    max_iou: Annotated[float, Meta(gt=0, le=1)]
    max_cover: Annotated[float, Meta(gt=0, le=1)]
    shape: Literal["upright", "dots", "wide", "tall"] = "upright"
    look: Annotated[SecondLook | None, APART] = None  # with several classes

    @property
    def content(self) -> VoteContent:
        return VoteContent(self.classes, self.shape in ("wide", "tall"), self.outlines)

    def vote(self, pixels: Tensor, limits: Tensor) -> tuple[CellVotes, Peaks]:
        """Add one level's work to a graph. The sides of ``pixels`` are whole strides.

        ``limits`` are the `Level`'s least and most size, and its trust.
        """
        features = head.head_inputs(pixels, self.network, count_groups(self.bands))
        return self._read_maps(head.cast_votes(self._operations, features), limits)

    def _read_maps(self, maps: Tensor, limits: Tensor) -> tuple[CellVotes, Peaks]:
        votes = read_votes(maps, self.content, self.scale.usual)
        peaks = find_peaks(votes, self.content, limits)
        return votes, peaks._replace(scores=peaks.scores * limits.rows(2))

    @cached_property
    def _operations(self) -> head.GraphOperations:
        return head.GraphOperations(self.layers)

    @cached_property
    def _program(self) -> Program:
        return Program(self._build)

    @cached_property
    def _look_program(self) -> Program:
        return Program(self._build_look)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _build(self) -> Any:
        graph = Graph()
        pixels = graph.input("pixels", count_groups(self.bands), 3, "height", "width")
        return self._finish(graph, *self.vote(pixels, graph.input("limits", 3)))

    def _finish(self, graph: Graph, votes: CellVotes, peaks: Peaks) -> Any:
        outputs = peaks._asdict() | {"points": votes.points.rows(peaks.voters)}
        if self.outlines:
            patches = votes.raw.columns(self.content.patch.start, self.content.patch.stop)
            outputs |= {"cell_cores": votes.cores, "patches": patches}
        return graph.finish(outputs)

    def _build_look(self) -> Any:
        assert self.look
        graph = Graph()
        pixels = graph.input("pixels", count_groups(self.bands), 3, self.look.side, self.look.side)
        extents, voted = graph.input("extents", 2), graph.input("voted", 1)
        return graph.finish({"chances": self.look.chances(pixels, extents, voted, self.network)})

    def levels(self, size: Size, search: SearchOptions) -> list[Level]:
        """From the working scale down to the level that holds the whole picture as one object."""
        scale, step = self.scale, search.scale_step or LEVEL_STEP
        zoom = scale.zoom
        wanted = search.min_size or math.inf
        while scale.least / zoom > _SIZE_SLACK * wanted and zoom * step <= max(
            MOST_ZOOM, scale.zoom
        ):
            zoom *= step
        warn_if_too_small(search.min_size, scale.least / zoom / _SIZE_SLACK)
        most = _SIZE_SLACK * scale.most
        levels = [Level(zoom, 0.0, most, 1.0)]
        while self.shape != "dots" and zoom * math.sqrt(size[0] * size[1]) > scale.most:
            zoom /= step
            trust = scale.coarse_trust if zoom * _LOWER_SLACK < scale.zoom else 1.0
            levels.append(Level(zoom, scale.most / step / _LOWER_SLACK, most, trust))
        return [
            level
            for level in levels
            if level.most / level.zoom * _ASPECT_SLACK > (search.min_size or 0)
            and level.least / level.zoom / _ASPECT_SLACK < (search.max_size or math.inf)
        ]

    def propose(
        self, search: SearchOptions, picture: Octaves, floors: Doubles, jobs: int | None
    ) -> Candidates:
        if self.bands > 3 and picture.channels not in (1, self.bands):
            raise PictureError(
                f"the model is for pictures of {self.bands} channels, but this one has "
                f"{picture.channels}."
            )
        tiles = [
            (level, piece)
            for level in self.levels(picture.size, search)
            for piece in cut_picture(level_size(picture.size, level.zoom), TILE_SIDE, HALO)
        ]
        # One floor for all classes, since a box of any class may suppress another.
        search_tile = partial(self._search_tile, picture, float(floors.min()))
        found = Candidates.join(parallel_map(search_tile, tiles, jobs))
        limits = {"iou": self.max_iou, "cover": self.max_cover}
        kept = suppress(found.boxes, found.scores, labels=None, angles=found.angles, **limits)
        return self.look_again(picture, found[kept], jobs)

    def look_again(self, picture: Octaves, found: Candidates, jobs: int | None) -> Candidates:
        """Let the second look choose each class. Its chance multiplies the confidence."""
        if not self.look:
            return found
        side = self.look.side
        confidences = sigmoid(LOG_ODDS_A_SCORE * found.scores)
        frames = second_look.close_up_frames(found.boxes)

        def look_at(row: int) -> Floats:
            if found.angles is None:
                planes = picture.crop(frames[row].tolist(), side, side)
            else:
                turn = rotation(found.angles[row])
                matrix = second_look.close_up_matrix(frames[row], turn, side)
                planes = picture.warp(matrix[None], side, side)
            return self._look_program(
                pixels=in_band_groups(planes[: self.bands], count_groups(self.bands)),
                extents=sizes(frames[row]).astype(np.float32),
                voted=found.labels[[row]].astype(np.float32),
            )[0]

        chances = second_look.UNSEEN_CHANCE * np.eye(self.classes)[found.labels]
        rows = np.flatnonzero(confidences >= second_look.LEAST_CONFIDENCE).tolist()
        for row, by_class in zip(rows, parallel_map(look_at, rows, jobs), strict=True):
            chances[row] = by_class
        scores = logit(confidences * chances.max(axis=1)) / LOG_ODDS_A_SCORE
        return replace(found, scores=scores, labels=chances.argmax(axis=1)).best_first()

    def _search_tile(self, picture: Octaves, floor: float, tile: tuple[Level, Piece]) -> Candidates:
        level, piece = tile
        pixels = self.pixels_of(picture, level.zoom, piece.box)
        limits = np.array(level[1:], np.float32)
        boxes, chances, labels, turns, seeds, _, shares, points, *cells = self._program(
            pixels=pixels, limits=limits
        )
        corner = np.array(piece.box[:2])
        placed = boxes + np.tile(corner, 2)
        scores = logit(chances.astype(np.float64)) / LOG_ODDS_A_SCORE
        # Two tiles may put one object on either side of their border, so both keep it.
        rows = np.flatnonzero(piece.owns(centres(placed), 2 * CELL) & (scores >= floor))
        voters = np.dstack(
            [(points + corner) / level.zoom, np.full(shares.shape, CELL / level.zoom), shares]
        )
        evidence = None
        if self.outlines:
            grid = pixels.shape[2] // CELL, pixels.shape[3] // CELL
            cell_cores, patches = (column.reshape(*grid, -1) for column in cells)
            cores = cells[0][seeds] if self.content.turned else boxes
            evidence = objects(
                MaskVotes.around(boxes[row], cores[row], cell_cores, patches, level.zoom)
                for row in rows
            )
        placed, angles = placed[rows], None
        if self.content.turned:
            tall = self.shape == "tall"
            placed, angles = turn_votes.decode(placed, turns[rows], self.scale.usual, tall)
        return Candidates(
            placed / level.zoom,
            scores[rows],
            labels[rows],
            angles,
            voters=objects(voters[rows]),
            evidence=evidence,
        )

    def pixels_of(self, picture: Octaves, zoom: float, box: tuple[int, int, int, int]) -> Floats:
        """Part of a level, in groups of bands and padded to whole strides."""
        left, top, right, bottom = box
        height, width = bottom - top, right - left
        groups = count_groups(self.bands)
        padded = [-(-side // LARGEST_STRIDE) * LARGEST_STRIDE for side in (height, width)]
        pixels = np.empty((groups, 3, *padded), np.float32)
        pixels[..., height:, :] = pixels[..., width:] = band_fill()
        planes = picture.resize(zoom, height, width, left, top)[: self.bands]
        pixels[..., :height, :width] = in_band_groups(planes, groups)
        if picture.turned_from:  # what lay outside it is as blank as in training
            to_original, size = picture.turned_from
            matrix = to_original @ [[1, 0, left], [0, 1, top], [0, 0, zoom]] / zoom
            np.copyto(pixels, band_fill(), where=beyond_picture(matrix, size, *padded))
        return pixels


def level_size(size: Size, zoom: float) -> Size:
    return max(round(size[0] * zoom), 1), max(round(size[1] * zoom), 1)
