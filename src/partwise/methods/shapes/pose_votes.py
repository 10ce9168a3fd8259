"""The generalized Hough accumulator, gathered bin by bin.

An edge at ``p`` votes for the middle ``p - s R(a) r`` of each outline point ``r`` of its direction.
So a bin's votes are a sum over the outline, of maps of the edges of each direction. In that form a
row of bins is added in lanes, however cluttered the picture is.

References
----------
Hinterstoisser et al., "Gradient Response Maps for Real-Time Detection of Textureless Objects",
TPAMI 34(5), 2012.
"""

import math

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.kernel import kernel
from partwise.core.lanes import WIDE, load_wide, maximum, peek, poke, splat_wide, store, where
from partwise.features.edges import Edges
from partwise.imaging.filters import blur
from partwise.methods.shapes.alignment import placed
from partwise.search.voting import strongest

_BIN = 2  # pixels; each of a bin's four pixels has maps of its own
_DIRECTIONS = 16  # in half a turn
_FULL_VOTE = 255
_SPREAD = np.array([1.0, 0.8, 0.4], np.float32)  # of an edge's vote, by pixels along each axis
_TURNED_VOTE = 1.6  # directions from an edge's own, at which its vote has fallen to 0
_CROWD = 3.0  # the blur that measures the density of edges, in pixels
_LONE_EDGE = 0.16  # about the density that it gives a single edge, or a corner
_BLOCK = 2 * WIDE  # bins that are added at once
Maps = NDArray[np.uint8]


@kernel
def _spread(edges: Floats, density: Floats, spread: Floats, margin: int, maps: Maps) -> None:
    """Where edges crowd, each counts for less, or every texture would outvote the shape."""
    _, _, height, width = maps.shape
    reach = len(spread) - 1
    for edge in range(0, edges.size, 4):
        x0, y0 = int(peek(edges, edge)), int(peek(edges, edge + 1))
        weight = _FULL_VOTE * min(_LONE_EDGE / peek(density, y0 * density.shape[1] + x0), 1)
        direction = math.atan2(peek(edges, edge + 3), peek(edges, edge + 2)) * _DIRECTIONS / math.pi
        for key in range(round(direction) - 1, round(direction) + 2):
            vote = np.float32(weight * min(_TURNED_VOTE - abs(key - direction), 1))
            first = key % _DIRECTIONS * _BIN * _BIN
            for y in range(margin + y0 - reach, margin + y0 + reach + 1):
                in_row = vote * peek(spread, abs(y - margin - y0))
                for x in range(margin + x0 - reach, margin + x0 + reach + 1):
                    plane = first + (y & 1) * _BIN + (x & 1)
                    at = (plane * height + (y >> 1)) * width + (x >> 1)
                    value = np.uint8(in_row * peek(spread, abs(x - margin - x0)))
                    poke(maps, at, max(peek(maps, at), value))


@kernel
def _gather(maps: Maps, offsets: Ints, blocks: Ints, votes: Floats, winners: Floats) -> None:
    """For blocks of (start in the maps, start in the results): the best pose, and its votes."""
    poses, points = offsets.shape
    for block in range(len(blocks)):
        start, out = peek(blocks, 2 * block), peek(blocks, 2 * block + 1)
        best_left = best_right = pose_left = pose_right = splat_wide(0)
        for pose in range(poses):
            left = right = splat_wide(0)
            for point in range(pose * points, (pose + 1) * points):
                at = start + peek(offsets, point)
                left += load_wide(maps, at)
                right += load_wide(maps, at + WIDE)
            pose_left = where(left > best_left, pose, pose_left)
            pose_right = where(right > best_right, pose, pose_right)
            best_left, best_right = maximum(left, best_left), maximum(right, best_right)
        store(votes, out, best_left)
        store(votes, out + WIDE, best_right)
        store(winners, out, pose_left)
        store(winners, out + WIDE, pose_right)


class RTable:
    """An outline's points at each angle and scale. Scales give the edges' pixels."""

    def __init__(self, points: Floats, angles: Doubles, scales: Doubles) -> None:
        self._poses = np.array(
            [(0, 0, angle, math.log(scale)) for scale in scales for angle in angles]
        )
        self._scales = len(scales)
        places = placed(points, self._poses)
        self._x = np.round(places.real).astype(np.int64)
        self._y = np.round(places.imag).astype(np.int64)
        directions = np.arctan2(points[:, 3], points[:, 2]) + self._poses[:, 2:3]
        keys = np.round(directions * _DIRECTIONS / np.pi).astype(np.int64) % _DIRECTIONS
        self._planes = (keys * _BIN + self._y % _BIN) * _BIN + self._x % _BIN
        self._margin = math.ceil(np.abs(places).max() / _BIN) + len(_SPREAD)  # in bins

    def peaks(self, edges: Edges, least_share: float) -> tuple[Doubles, Doubles]:
        """At each scale: the best pose of each bin that is a peak, and its share of a full vote."""
        margin = self._margin
        rows, columns = (math.ceil(side / _BIN) for side in edges.lookup.shape)
        columns += -columns % _BLOCK
        height, width = rows + 2 * margin, columns + 2 * margin
        maps = np.zeros((_DIRECTIONS, _BIN * _BIN, height, width), np.uint8)
        density = blur((edges.lookup >= 0).astype(np.float32), _CROWD)
        _spread(edges.rows, density, _SPREAD, _BIN * margin, maps)

        y, x = _blocks_near(edges, rows, columns, margin)
        blocks = np.column_stack(
            [(y + margin) * width + x + margin, (y + 1) * (columns + 2) + x + 1]
        )
        offsets = (self._planes * height + self._y // _BIN) * width + self._x // _BIN
        votes, winners = np.zeros((2, self._scales, rows + 2, columns + 2), np.float32)
        for scale, of_scale in enumerate(np.split(offsets, self._scales)):
            _gather(maps, of_scale, blocks, votes[scale], winners[scale])
        full = _FULL_VOTE * offsets.shape[1]
        peaks, heights = strongest(votes, least_share * full)
        column, row = (peaks[:, :2].clip(0, [columns - 1, rows - 1]).astype(int) + 1).T
        plane = peaks[:, 2].astype(int)
        poses = self._poses.reshape(self._scales, -1, 4)[
            plane, winners[plane, row, column].astype(int)
        ]
        poses[:, :2] = _BIN * peaks[:, :2] - (_BIN - 1) / 2
        return poses, heights / full


def _blocks_near(edges: Edges, rows: int, columns: int, margin: int) -> tuple[Ints, Ints]:
    """The rows and first columns of the blocks that an edge can vote in. Screens have few."""
    has_edge = np.zeros((rows + 2 * margin + 1, columns // _BLOCK + 2), bool)
    x, y = (edges.rows[:, :2].astype(np.int64) // _BIN).T
    for shift in range(-margin, margin + 1, margin):
        has_edge[y + margin + 1, ((x + shift) // _BLOCK + 1).clip(0, has_edge.shape[1] - 1)] = True
    above = np.cumsum(has_edge[:, 1:-1], axis=0)
    y, blocks = np.nonzero(above[2 * margin + 1 :] > above[:rows])
    return y, _BLOCK * blocks
