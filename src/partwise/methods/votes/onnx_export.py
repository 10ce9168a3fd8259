"""A whole search as one ONNX graph, from a picture of any size to the boxes of `detect`.

It follows `VotingNetwork.propose` and `Ending.select`: a loop over levels, a loop over each level's
tiles, and a loop of greedy suppression. So the graph holds the network once.
"""

import bisect
import json
import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper

from partwise.core.arrays import Ints
from partwise.core.limits import MAX_PIXELS
from partwise.detect.options import SearchOptions
from partwise.imaging.resample import TAPS
from partwise.methods.votes import second_look, voting_network
from partwise.methods.votes.bands import band_fill, count_groups, in_band_groups
from partwise.methods.votes.head import CELL
from partwise.methods.votes.votes_detector import VotingDetector
from partwise.methods.votes.voting_network import LOG_ODDS_A_SCORE, Level, VotingNetwork
from partwise.network.graph import Tensor
from partwise.network.loops import LoopingGraph
from partwise.network.mobilenet import LARGEST_STRIDE

# Candidates are the rows of one table: x0, y0, x1, y1, and then these columns.
_SCORE = 4
_LABEL = 5
_NO_CANDIDATES = np.empty((0, 6))
_OUTPUTS: tuple[tuple[str, int, list[str | int]], ...] = (
    ("boxes", TensorProto.FLOAT, ["objects", 4]),
    ("scores", TensorProto.FLOAT, ["objects"]),
    ("labels", TensorProto.INT64, ["objects"]),
)


class _GraphLevel(NamedTuple):
    """``planes`` are the picture, halved until a working pixel is ``stride`` < 2 of theirs."""

    planes: Tensor
    stride: Tensor
    zoom: Tensor
    size: Tensor  # width and height, in working pixels
    limits: Tensor


def detector_graph(model: VotingDetector) -> Any:
    """The ONNX model. Its ``image`` is (height, width, bands) float32, from 0 to 255."""
    graph = LoopingGraph()
    image = graph.input("image", "height", "width", model.voter_.bands)
    size = image.op("Shape").rows([1, 0])
    planes = image.op("Transpose", perm=[2, 0, 1])
    thresholds = [model.thresholds_[name] for name in model.classes_]
    floor = min(rule.raw_score(cut) for rule, cut in zip(model.rules_, thresholds, strict=True))

    found = _search_levels(graph, model.voter_, planes, size)
    found = _where(found, _column(found, _SCORE).op("GreaterOrEqual", floor))
    found = _suppress(graph, model.voter_, found.rows(graph.sort(_column(found, _SCORE))))
    if model.voter_.look:
        found = _look_again(graph, model.voter_, planes, found)

    labels = _column(found, _LABEL).as_ints()
    slopes = graph.constant([float(rule.slope) for rule in model.rules_]).rows(labels)
    shifts = graph.constant([float(rule.shift) for rule in model.rules_]).rows(labels)
    scores = (_column(found, _SCORE) * slopes + shifts).op("Sigmoid")
    boxes = found.columns(0, 4).op("Max", 0.0).op("Min", size.rows([0, 1, 0, 1]).as_floats())
    sure = scores.op("GreaterOrEqual", graph.constant(np.array(thresholds, float)).rows(labels))
    visible = _extents(boxes).op("ReduceMin", axes=[1], keepdims=0).op("GreaterOrEqual", 1.0)
    not_blank = (planes - image.rows(0).rows(0).op("Unsqueeze", [1, 2])).op("Abs")
    not_blank = not_blank.op("ReduceMax", keepdims=0) > 0.0
    order = graph.sort(scores)
    reported = _where(order, (sure & visible & not_blank).rows(order))

    columns = {"boxes": boxes, "scores": scores, "labels": labels}
    notes = {
        "classes": json.dumps(model.classes_),
        "thresholds": json.dumps(thresholds),
        "image": "height x width x channels, float32 from 0 to 255; colours in the order RGB",
        "boxes": "x0, y0, x1, y1 in the image's pixels, best first",
    }
    finished = graph.finish({name: columns[name].rows(reported) for name in columns}, notes)
    for output, declared in zip(finished.graph.output, _OUTPUTS, strict=True):
        output.CopyFrom(helper.make_tensor_value_info(*declared))
    return finished


def _all_levels(voter: VotingNetwork) -> tuple[list[Level], list[int]]:
    """The levels of the largest picture, and the least area of a picture that has each."""

    def levels_of(area: int) -> list[Level]:
        return voter.levels((area, 1), SearchOptions(threshold=0))

    levels = levels_of(MAX_PIXELS)
    least_areas = [
        bisect.bisect_right(range(MAX_PIXELS), number, key=lambda area: len(levels_of(area)))
        for number in range(len(levels))
    ]
    return levels, least_areas


def _search_levels(
    graph: LoopingGraph, voter: VotingNetwork, planes: Tensor, size: Tensor
) -> Tensor:
    levels, least_areas = _all_levels(voter)
    zooms = np.array([level.zoom for level in levels])
    halvings = np.floor(1e-9 - np.log2(zooms)).clip(0).astype(int)  # as in `Octaves.resize`
    new_halvings = graph.constant(np.diff(halvings, prepend=0))
    strides = graph.constant(1 / (zooms * 2.0**halvings))
    limitss = graph.constant(np.array([level[1:] for level in levels], float))
    # In float32, a side that lies near a half would now and then be rounded the other way.
    exact_zooms = graph.doubles(zooms.tolist())
    exact_size = size.op("Cast", to=TensorProto.DOUBLE)

    def search_level(number: Tensor, planes: Tensor, found: Tensor) -> list[Tensor]:
        (planes,) = graph.repeat(new_halvings.rows(number), _halve, planes)
        zoom = exact_zooms.rows(number)
        level_size = (exact_size * zoom).op("Round").as_floats().op("Max", 1.0)
        level = _GraphLevel(
            planes, strides.rows(number), zoom.as_floats(), level_size, limitss.rows(number)
        )
        tiles = _tile_counts(level_size).as_ints()
        search_tile = partial(_search_tile, voter, level)
        return [planes, *graph.repeat(tiles.rows(0) * tiles.rows(1), search_tile, found)]

    has_level = (size.rows(0) * size.rows(1)).op("GreaterOrEqual", least_areas)
    return graph.repeat(has_level.as_ints().sum(0), search_level, planes, _NO_CANDIDATES)[1]


def _halve(_: Tensor, planes: Tensor) -> list[Tensor]:
    half_size = (planes.op("Shape").rows([2, 1]).as_floats() / 2.0).op("Ceil")
    constant = planes.graph.constant
    return [_resize(planes, constant([2.0, 2.0]), constant([0.0, 0.0]), half_size)]


def _resize(planes: Tensor, strides: Tensor, start: Tensor, size: Tensor) -> Tensor:
    """`resize_gently`, for the new pixels from ``start`` on. Each argument has ``x`` and ``y``."""
    graph = planes.graph
    for axis, coordinate in ((1, 1), (2, 0)):
        stride = strides.rows(coordinate)
        width = stride.op("Max", 1.0)  # of a new pixel, among the old ones
        places = graph.op("Range", 0.0, size.rows(coordinate), 1.0) + start.rows(coordinate)
        low = (places + 0.5) * stride - width / 2.0
        last = planes.op("Shape").rows(axis).as_floats() - 1.0
        terms = []
        for tap in range(TAPS):
            source = low.op("Floor") + float(tap)
            covered = (source + 1.0).op("Min", low + width) - source.op("Max", low)
            weights = (covered.op("Relu") / width).op("Reshape", [-1, 1] if axis == 1 else [-1])
            inside = source.op("Max", 0.0).op("Min", last).as_ints()
            terms.append(planes.op("Gather", inside, axis=axis) * weights)
        planes = graph.op("Sum", *terms)
    return planes


def _tile_counts(level_size: Tensor) -> Tensor:
    """Across and down, as `cut_picture` has them."""
    beyond_halo = level_size - float(voting_network.HALO)
    return (beyond_halo / float(voting_network.TILE_SIDE)).op("Ceil").op("Max", 1.0)


def _search_tile(
    voter: VotingNetwork, level: _GraphLevel, number: Tensor, found: Tensor
) -> list[Tensor]:
    """Add the candidates of one tile, with raw scores."""
    side = float(voting_network.TILE_SIDE)
    halo = float(voting_network.HALO)
    counts = _tile_counts(level.size)
    across = counts.rows([0]).as_ints()
    place = number.op("Mod", across).op("Concat", number / across, axis=0).as_floats()
    owned_start = place * side
    owned_stop = (place + 1.0 < counts).op("Where", owned_start + side, level.size)
    start = (owned_start - halo).op("Max", 0.0)
    stop = (owned_stop + halo).op("Min", level.size)

    strides = level.stride.op("Expand", [2])
    pixels = _network_pixels(voter, _resize(level.planes, strides, start, stop - start))
    _, peaks = voter.vote(pixels, level.limits)
    boxes = peaks.boxes + start.rows([0, 1, 0, 1])
    middles = (boxes.columns(0, 2) + boxes.columns(2, 4)) / 2.0
    slack = 2.0 * CELL
    owned = (middles + slack).op("GreaterOrEqual", owned_start) & (middles - slack < owned_stop)
    scores = _raw_scores(peaks.scores)
    columns = [column.op("Unsqueeze", [1]) for column in (scores, peaks.labels.as_floats())]
    candidates = (boxes / level.zoom).op("Concat", *columns, axis=1)
    return [found.op("Concat", _where(candidates, _column(owned, 0) & _column(owned, 1)), axis=0)]


def _raw_scores(chances: Tensor) -> Tensor:
    against = (chances.op("Neg") + 1.0) + 1e-12
    return ((chances + 1e-12) / against).op("Log") / LOG_ODDS_A_SCORE


def _look_again(graph: LoopingGraph, voter: VotingNetwork, planes: Tensor, found: Tensor) -> Tensor:
    """`VotingNetwork.look_again`, with the close-ups of `Octaves.crop`."""
    look = voter.look
    assert look
    side = float(look.side)

    def look_at(number: Tensor, done: Tensor) -> list[Tensor]:
        row = found.rows(number)
        box, voted = row.columns(0, 4), row.rows([_LABEL])
        extents = _extents(box)
        least = extents.op("ReduceMax") / second_look.MOST_STRETCH
        extents = extents.op("Max", least) * second_look.MARGIN
        corner = (box.columns(0, 2) + box.columns(2, 4) - extents) / 2.0
        octaves = (extents.op("ReduceMax", keepdims=0) / side).op("Log") / math.log(2)
        halvings = (octaves - 1.0).op("Ceil").op("Relu")
        (halved,) = graph.repeat(halvings.as_ints(), _halve, planes)
        strides = extents / side / graph.op("Pow", 2.0, halvings)
        close_up = _resize(halved, strides, corner / extents * side, graph.constant([side, side]))
        chances = look.chances(close_up.rows(_band_groups(voter)), extents, voted, voter.network)
        confidence = (row.rows([_SCORE]) * LOG_ODDS_A_SCORE).op("Sigmoid")
        is_faint = confidence < second_look.LEAST_CONFIDENCE
        chance = is_faint.op("Where", second_look.UNSEEN_CHANCE, chances.op("ReduceMax"))
        label = is_faint.op("Where", voted, chances.op("ArgMax").as_floats())
        revised = box.op("Concat", _raw_scores(confidence * chance), label, axis=0)
        return [done.op("Concat", revised.op("Unsqueeze", [0]), axis=0)]

    return graph.repeat(found.op("Shape").rows(0), look_at, _NO_CANDIDATES)[0]


def _band_groups(voter: VotingNetwork) -> Ints:
    numbers = np.arange(voter.bands, dtype=np.float32).reshape(-1, 1, 1)
    return in_band_groups(numbers, count_groups(voter.bands))[..., 0, 0].astype(int)


def _network_pixels(voter: VotingNetwork, planes: Tensor) -> Tensor:
    """In groups of bands and padded to whole strides, as by `VotingNetwork.pixels_of`."""
    missing = (planes.op("Shape").rows([1, 2]) * -1).op("Mod", LARGEST_STRIDE)
    padding = planes.graph.op("Concat", [0] * 6, missing, axis=0)  # four starts, then four ends
    return (planes.rows(_band_groups(voter)) - band_fill()).op("Pad", padding) + band_fill()


def _suppress(graph: LoopingGraph, voter: VotingNetwork, found: Tensor) -> Tensor:
    """Greedily, from candidates that are best first. ONNX's own operator knows no cover."""
    boxes = found.columns(0, 4)
    areas = _areas(boxes)
    count = found.op("Shape").rows(0)
    ranks = graph.op("Range", 0, count, 1)
    # A limit of 1 turns its rule off, whatever the rounding.
    max_iou, max_cover = (
        share if share < 1 else math.inf for share in (voter.max_iou, voter.max_cover)
    )

    def strike_out(rank: Tensor, alive: Tensor) -> list[Tensor]:
        box = boxes.rows(rank)
        area = areas.rows(rank)
        top_left = boxes.op("Max", box).columns(0, 2)
        shared = _areas(top_left.op("Concat", boxes.op("Min", box).columns(2, 4), axis=1))
        overlapping = shared > (areas + area - shared) * max_iou
        covered = shared > areas.op("Min", area) * max_cover
        beaten = overlapping.op("Or", covered) & (ranks > rank) & (alive.rows(rank) > 0.0)
        return [beaten.op("Where", 0.0, alive)]

    (alive,) = graph.repeat(count, strike_out, graph.op("Expand", 1.0, ranks.op("Shape")))
    return _where(found, alive > 0.0)


def _extents(boxes: Tensor) -> Tensor:
    return (boxes.columns(2, 4) - boxes.columns(0, 2)).op("Relu")


def _areas(boxes: Tensor) -> Tensor:
    extents = _extents(boxes)
    return _column(extents, 0) * _column(extents, 1)


def _column(table: Tensor, number: int) -> Tensor:
    return table.op("Gather", number, axis=1)


def _where(table: Tensor, wanted: Tensor) -> Tensor:
    """``table[wanted]``"""
    return table.rows(wanted.op("NonZero").rows(0))
