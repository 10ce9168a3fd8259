"""Voting in overlapping tiles, where a picture is too large to match at once."""

import math
from dataclasses import replace

import numpy as np

from partwise.core.arrays import objects
from partwise.core.boxes import centres
from partwise.core.workers import parallel_map
from partwise.detect.candidates import Candidates
from partwise.detect.reach import PLAUSIBLE_SCORE
from partwise.imaging.octaves import Octaves
from partwise.imaging.tiling import Piece, cut_picture
from partwise.methods.ism.shape_model import ShapeModel
from partwise.search.suppression import suppress

WHOLE_PIXELS = 12_000_000  # at the zoom of the smallest objects
WHOLE_ROOM = 4000  # in the smallest objects; the voting bins of more would pass their limit
TILE_SIDE = 24  # in the smallest objects' sides
_SIZE_RANGE = 3.0  # of the objects that are sought in tiles; larger ones wait for a smaller zoom
_HALO = 0.8  # around a tile, in the longest side of such an object

SideRanges = dict[int, tuple[float, float]]  # by label: the least and the most side of an object


def _propose(model: ShapeModel, picture: Octaves, ranges: SideRanges) -> Candidates:
    activations, zoom = model.match(picture, min(least for least, _ in ranges.values()))
    by_class = []
    for label, (least, most) in ranges.items():
        plausible = model.classes[label].rule.raw_score(PLAUSIBLE_SCORE)
        space = model.vote(activations, zoom, label)
        by_class.append(model.propose(picture, space, least, most, plausible))
    return Candidates.join(by_class)


def propose_in_tiles(
    model: ShapeModel, picture: Octaves, ranges: SideRanges, jobs: int | None
) -> Candidates:
    """Seek the small objects tile by tile, and then the rest. A tile owns what is centred in it."""
    smallest = min(least for least, _ in ranges.values())
    room = picture.width * picture.height / smallest**2
    if room <= min(WHOLE_ROOM, WHOLE_PIXELS / model.side**2):
        return _propose(model, picture, ranges)
    limit = _SIZE_RANGE * smallest
    small: SideRanges = {}
    large: SideRanges = {}
    for label, (least, most) in ranges.items():
        if least <= limit:
            small[label] = least, min(most, limit)
        if most > limit:
            large[label] = max(least, limit), most

    def propose_in(piece: Piece) -> Candidates:
        left, top, right, bottom = piece.box
        tile = Octaves(picture.resize(1, bottom - top, right - left, left, top))
        found = _propose(model, tile, small)
        voters = objects(np.add(table, (left, top, 0, 0)) for table in found.column("voters"))
        found = replace(found, boxes=np.add(found.boxes, (left, top, left, top)), voters=voters)
        # A little slack, since two tiles may put one object on either side of their border.
        return found[piece.owns(centres(found.boxes), slack=smallest)]

    stretch = max(math.exp(abs(shape.log_aspect) / 2) for shape in model.classes)
    halo = math.ceil(_HALO * limit * stretch)
    pieces = cut_picture(picture.size, math.ceil(TILE_SIDE * smallest), halo)
    groups = list(parallel_map(propose_in, pieces, jobs))
    if large:
        groups.append(propose_in_tiles(model, picture, large, jobs))
    found = Candidates.join(groups)
    max_iou = max(shape.rule.max_iou for shape in model.classes)
    return found[suppress(found.boxes, found.scores, iou=max_iou, labels=found.labels)]
