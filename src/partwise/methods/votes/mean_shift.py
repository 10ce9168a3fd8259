"""From a map of votes to its peaks, as part of the ONNX graph.

The surest votes are seeds. Each takes one step of mean-shift (more gain nothing) over the cells on
a lattice in its box. An edge becomes the mean of their votes for it, weighted by ``k(IoU) / b^3``,
where ``b`` is the error that a cell expects of itself: so the cells that see an edge place it.
"""

from typing import NamedTuple

import numpy as np

from partwise.methods.votes import head
from partwise.methods.votes.head import CELL, MAX_LOG_DISTANCE, VoteContent, reach_unit
from partwise.network.graph import Tensor

LATTICE_SIDE = 7  # cells that are heard along each side of a box
AGREEING_IOU = 0.5  # from which a vote is for the same object; the kernel rises from there
_LEAST_CONFIDENCE = 0.03  # of a seed
_ERROR_POWER = 3.0  # the inverse variance would have 2; trusting the surest more does better
_WIDEST_CORE = 2.0  # in widths of its turned box, so that parallel neighbours stay apart
_MOST_SEEDS = 1 << 20  # more than any tile has cells


class CellVotes(NamedTuple):
    """A row for each cell, in working pixels. ``raw`` has the head's channels.

    Votes are compared by their ``cores``. The upright boxes of turned neighbours may nearly
    coincide, so the core of a turned box is a square in its middle. That of any other is itself.
    """

    raw: Tensor
    points: Tensor
    boxes: Tensor
    cores: Tensor
    sizes: Tensor  # the root of the area
    confidences: Tensor
    grid: Tensor  # columns and rows


class Peaks(NamedTuple):
    """A row for each peak. ``voters`` are cells, and ``shares`` their parts in the result."""

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    turns: Tensor  # the mean of what the voters say of the turn
    seeds: Tensor
    voters: Tensor
    shares: Tensor


def read_votes(maps: Tensor, content: VoteContent, usual_size: float) -> CellVotes:
    """From the head's result, of shape (1, channels, rows, columns)."""
    graph = maps.graph
    raw = maps.op("Reshape", [content.channels, -1]).op("Transpose")
    grid = maps.op("Shape").rows([3, 2])
    columns = grid.rows(0)
    cells = graph.op("Range", 0, columns * grid.rows(1), 1).op("Unsqueeze", [1])
    points = (
        cells.op("Mod", columns).op("Concat", cells / columns, axis=1).as_floats() + 0.5
    ) * float(CELL)
    logs = raw.columns(head.DISTANCES.start, head.DISTANCES.stop).op("Min", MAX_LOG_DISTANCE)
    distances = logs.op("Exp") * reach_unit(usual_size) - float(CELL)
    top_left = points - distances.columns(0, 2)
    bottom_right = (points + distances.columns(2, 4)).op("Max", top_left + 1.0)
    confidences = raw.columns(0, 1).op("Sigmoid").op("Squeeze", [1])
    boxes = top_left.op("Concat", bottom_right, axis=1)
    if not content.turned:
        return CellVotes(raw, points, boxes, boxes, _areas(boxes).op("Sqrt"), confidences, grid)
    turns = raw.columns(content.turn.start, content.turn.stop)
    sizes = turns.columns(0, 1).op("Exp") * usual_size
    widths = sizes / (turns.columns(1, 3).op("ReduceL2", axes=[1]) / 2.0).op("Exp")
    middles = (top_left + bottom_right) / 2.0
    reaches = sizes.op("Min", widths * _WIDEST_CORE) / 2.0
    cores = (middles - reaches).op("Concat", middles + reaches, axis=1)
    return CellVotes(raw, points, boxes, cores, sizes.op("Squeeze", [1]), confidences, grid)


def find_peaks(votes: CellVotes, content: VoteContent, size_range: Tensor) -> Peaks:
    """The peaks of the objects whose size, the root of their area, lies in a range."""
    sought = (votes.sizes > size_range.rows(0)) & (votes.sizes < size_range.rows(1))
    seeds = suppress(
        votes.cores, votes.confidences * sought.as_floats(), AGREEING_IOU, _LEAST_CONFIDENCE
    )
    boxes = votes.boxes.rows(seeds)
    log_errors = votes.raw.columns(head.ERRORS.start, head.ERRORS.stop).op(
        "Clip", *head.LOG_ERROR_RANGE
    )
    precisions = (log_errors * -_ERROR_POWER).op("Exp")
    voters = _lattice(boxes, votes.grid).op("Concat", seeds.op("Unsqueeze", [1]), axis=1)
    voted = votes.boxes.rows(voters)
    overlaps = _iou(votes.cores.rows(voters), votes.cores.rows(seeds).op("Unsqueeze", [1]))
    agreement = (overlaps - AGREEING_IOU).op("Relu") + 1e-9
    weights = agreement.op("Unsqueeze", [2]) * precisions.rows(voters)
    boxes = (weights * voted).sum(1) / weights.sum(1)

    # The voters' classes and turns are averaged, each by its agreement and its confidence.
    shares = agreement * (votes.confidences.rows(voters) + _LEAST_CONFIDENCE)
    shares = shares / shares.sum(1, keepdims=True)
    opinions = votes.raw.columns(content.labels.start, content.turn.stop).rows(voters)
    means = (opinions * shares.op("Unsqueeze", [2])).sum(1)
    labels = means.columns(0, content.classes).op("ArgMax", axis=1, keepdims=0)
    turns = means.columns(content.classes, content.channels)
    return Peaks(boxes, votes.confidences.rows(seeds), labels, turns, seeds, voters, shares)


def suppress(boxes: Tensor, scores: Tensor, max_iou: float, least_score: float) -> Tensor:
    """The rows that greedy suppression keeps, best first."""
    chosen = boxes.op("Unsqueeze", [0]).op(
        "NonMaxSuppression", scores.op("Unsqueeze", [0, 1]), [_MOST_SEEDS], [max_iou], [least_score]
    )
    return chosen.op("Gather", 2, axis=1)


def _lattice(boxes: Tensor, grid: Tensor) -> Tensor:
    """The cells under evenly spread points of each box, in shape (boxes, points)."""
    shares = (np.indices((LATTICE_SIDE, LATTICE_SIDE)).reshape(2, -1).T + 0.5) / LATTICE_SIDE
    corners = boxes.op("Unsqueeze", [1]) / float(CELL)
    points = corners.columns(0, 2) * (1 - shares) + corners.columns(2, 4) * shares
    places = points.op("Floor").op("Max", 0.0).op("Min", grid.as_floats() - 1.0).as_ints()
    return places.op("Gather", 1, axis=2) * grid.rows(0) + places.op("Gather", 0, axis=2)


def _areas(boxes: Tensor) -> Tensor:
    extents = (boxes.columns(2, 4) - boxes.columns(0, 2)).op("Relu")
    return extents.op("Gather", 0, axis=-1) * extents.op("Gather", 1, axis=-1)


def _iou(left: Tensor, right: Tensor) -> Tensor:
    top_left = left.op("Max", right).columns(0, 2)
    bottom_right = left.op("Min", right).columns(2, 4)
    shared = _areas(top_left.op("Concat", bottom_right, axis=-1))
    return shared / (_areas(left) + _areas(right) - shared)
