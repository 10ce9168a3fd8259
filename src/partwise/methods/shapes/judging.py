"""From fitted poses to matches: what hides an outline, what else explains it, and what is left.

A share ``s`` of an outline is enough from ``needed = c + 0.7 (1 - c) p`` on. Here ``p`` is the
share that the surroundings explain beside the pose, and ``c`` falls as the outline has more pieces.
The score is 0.6 at that share, and runs straight from there to 0 and to 1.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats, Ints
from partwise.core.boxes import around, intersections
from partwise.core.kernel import kernel
from partwise.core.lanes import peek, poke
from partwise.core.overlaps import overlapping
from partwise.methods.shapes.alignment import TOLERANCE, pose_limits
from partwise.methods.shapes.outline import Outline, Signs
from partwise.methods.shapes.views_of_edges import ZoomedEdges

USUAL_THRESHOLD = 0.6
LEAST_SHARE = 0.15  # of an outline, however much of it its neighbours hide
_NEEDED_BY_ANY = 0.3  # of a very intricate outline
_NEEDED_BY_PIECES = 0.78  # more, over the root of the pieces
_CHANCE_WEIGHT = 0.7
_BESIDE = np.array([[3.0, 2.2], [-2.2, 3.0], [-3.0, -2.2], [2.2, -3.0]]) * TOLERANCE  # pixels
_CONTACT = 2.0  # tolerances from a neighbour, within which an edge may be lost
_MOST_SHARED = 0.35  # of a match's inside, that may lie in a better one
_TOUCHING_SHARED = 0.1  # and that seems to, if they merely touch
_MOST_EXPLAINED = 0.5  # of a match's edges, that better matches may have taken
_TIE = 0.05  # scores this close are equally good, so that tiles may share their borders
_BLOB_MARGIN = 0.6  # of the way from a perfect agreement of slopes to that with a disc
_SLOPES_BY_PIECES = 1.75  # of that agreement is needed, as for the share of edges
_SLOPE_GAIN = 0.25  # so that such a match ranks behind one with clear edges
_LEAST_FIRMNESS = 0.3  # of the whole outline's, in its weakest direction
_EXPLAINING_ROUNDS = 3  # so that a match which is itself explained explains no other
_INSIDE_PROBES = 48


class Sightings(NamedTuple):
    """Fitted poses, the shares found beside them by chance, and the side of their fit's pixels."""

    poses: Doubles
    signs: Signs
    chances: Floats
    pixels: Doubles
    least_scores: Doubles  # that they have earned otherwise

    @classmethod
    def at(cls, outline: Outline, poses: Doubles, signs: Signs, level: ZoomedEdges) -> Self:
        beside = np.repeat(poses, len(_BESIDE), axis=0)
        pixels = np.maximum(1 / level.zoom, outline.slack * np.exp(poses[:, 3]) / TOLERANCE)
        beside[:, :2] += (pixels[:, None, None] * _BESIDE).reshape(-1, 2)
        _, stray = level.fit(outline, beside, [TOLERANCE], pose_limits((0, 0), (1, 1)))
        # A straight or round edge also fits itself a little further along, which is no clutter.
        chances = (np.abs(stray) @ outline.weights).reshape(-1, len(_BESIDE)).min(axis=1)
        return cls(poses, signs, chances, np.maximum(pixels, 1), np.zeros(len(poses)))

    @classmethod
    def join(cls, parts: Sequence["Sightings"]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


@kernel
def _look_up(
    plane: Floats, frame: Doubles, points: Floats, poses: Doubles, pairs: Ints, out: Floats
) -> None:
    """Where one pose puts each point, the value of the plane as the other pose lays it."""
    height, width = plane.shape
    for pair in range(len(pairs)):
        a, b = 4 * peek(pairs, 2 * pair), 4 * peek(pairs, 2 * pair + 1)
        back = np.exp(complex(-peek(poses, b + 3), -peek(poses, b + 2))) * peek(frame, 2)
        factor = back * np.exp(complex(peek(poses, a + 3), peek(poses, a + 2)))
        shift = back * complex(
            peek(poses, a) - peek(poses, b), peek(poses, a + 1) - peek(poses, b + 1)
        )
        shift += complex(peek(frame, 0), peek(frame, 1))
        for i in range(len(points)):
            place = shift + factor * complex(peek(points, 4 * i), peek(points, 4 * i + 1))
            x, y = min(max(place.real, 0), width - 1), min(max(place.imag, 0), height - 1)
            poke(out, pair * len(points) + i, peek(plane, int(y) * width + int(x)))


@dataclass(frozen=True)
class Footprint:
    """A shape's maps: how far each pixel lies from its edges, and from its inside.

    ``frame`` has the pixel of the shape's middle, and the pixels to one of the template's.
    """

    to_edges: Floats
    to_inside: Floats
    frame: Doubles

    def distances(self, plane: Floats, points: Floats, poses: Doubles, pairs: Ints) -> Floats:
        """From the points of each pair's first pose to the second, in the picture's pixels."""
        out = np.empty((len(pairs), len(points)), np.float32)
        _look_up(plane, self.frame, points, poses, pairs, out)
        return out * (np.exp(poses[pairs[:, 1], 3:]) / self.frame[2]).astype(np.float32)

    def shared(self, poses: Doubles, pairs: Ints) -> Doubles:
        """The share of each pair's first inside that lies in the second."""
        pixels = np.argwhere(self.to_inside == 0)[:, ::-1]
        chosen = np.random.default_rng(0).integers(len(pixels), size=_INSIDE_PROBES)
        probes = np.zeros((_INSIDE_PROBES, 4), np.float32)
        probes[:, :2] = (pixels[chosen] + 0.5 - self.frame[:2]) / self.frame[2]
        return (self.distances(self.to_inside, probes, poses, pairs) == 0).mean(axis=1)


def needed_share(outline: Outline, chances: Floats | float = 0.0) -> Floats:
    alone = min(_NEEDED_BY_ANY + _NEEDED_BY_PIECES / math.sqrt(outline.pieces), 0.8)
    return np.asarray(alone + (1 - alone) * _CHANCE_WEIGHT * chances)


def as_scores(shares: Doubles, needed: Floats) -> Doubles:
    above = USUAL_THRESHOLD + (1 - USUAL_THRESHOLD) * (shares - needed) / (1 - needed)
    return (
        np.where(shares < needed, USUAL_THRESHOLD * shares / needed, above).clip(0, 1).astype(float)
    )


def slope_scores(agreements: Floats, fine: Outline, coarse: Outline) -> Doubles:
    """What a part earns without its edges. Simple and round shapes fit too many blobs for that."""
    unlike_a_blob = 1 - _BLOB_MARGIN * (1 - coarse.roundness)
    needed = max(unlike_a_blob, _NEEDED_BY_ANY + _SLOPES_BY_PIECES / math.sqrt(fine.pieces))
    earned = USUAL_THRESHOLD + _SLOPE_GAIN * (agreements - needed)
    return np.where(agreements >= needed, earned, 0).astype(float)


def judge(
    found: Sightings,
    outline: Outline,
    footprint: Footprint,
    factors: Doubles,
    are_rivals: Callable[[Doubles, Ints, Doubles], Bools] | None = None,
) -> tuple[Ints, Doubles]:
    """The rows that stand for objects, and their scores. ``factors`` multiply the shares.

    Of two rivals one goes. By default those are poses that share much of their insides.
    """
    shares = outline.shares(found.signs) * factors
    needed = needed_share(outline, found.chances)
    pairs = _neighbours(found.poses, outline.radius, _CONTACT * TOLERANCE * found.pixels)
    shared = footprint.shared(found.poses, pairs)
    shared = np.maximum(shared, footprint.shared(found.poses, pairs[:, ::-1].copy()))
    rivals = are_rivals(found.poses, pairs, shared) if are_rivals else shared > _MOST_SHARED
    plain_scores = np.maximum(as_scores(shares, needed), found.least_scores)
    alive = _greedy(plain_scores, pairs[rivals])
    pairs, shared = pairs[alive[pairs].all(axis=1)], shared[alive[pairs].all(axis=1)]
    pairs, shared = np.vstack([pairs, pairs[:, ::-1]]), np.tile(shared, 2)
    tolerances = TOLERANCE * found.pixels[pairs[:, :1]]

    polarities = np.sign(found.signs @ outline.weights)
    beside = (shared <= _MOST_SHARED) & np.equal(*polarities[pairs.T])
    gaps = footprint.distances(footprint.to_inside, outline.points, found.poses, pairs[beside])
    hidden = (gaps < _CONTACT * tolerances[beside]) & (found.signs[pairs[beside, 0]] == 0)
    hidden &= _are_held(found.signs, outline)[pairs[beside, :1]]

    # Touching objects of one tone have no edge between them. All start in good faith, and those
    # that fail even so hide nothing any more.
    trusted = alive
    while True:
        excused = _any_by_row(hidden, pairs[beside], trusted[pairs[beside, 1]], len(shares))
        scores = as_scores(shares / np.maximum(1 - excused @ outline.weights, 1e-6), needed)
        scores = np.maximum(scores, found.least_scores)
        passing = trusted & (scores >= USUAL_THRESHOLD)
        if (passing == trusted).all():
            break
        trusted = passing

    # Among packed parts, the gaps and the sides of two neighbours also follow much of the outline.
    only_touch = beside & (shared <= _TOUCHING_SHARED)  # their edges are near, but their own
    pairs, tolerances = pairs[~only_touch], tolerances[~only_touch]
    gaps = footprint.distances(footprint.to_edges, outline.points, found.poses, pairs)
    on_edges = (gaps < tolerances) & (found.signs[pairs[:, 0]] != 0)
    is_better = scores[pairs[:, 1]] > scores[pairs[:, 0]] + _TIE
    kept = alive
    for _ in range(_EXPLAINING_ROUNDS):
        explained = _any_by_row(on_edges, pairs, is_better & kept[pairs[:, 1]], len(shares))
        kept = alive & (explained.sum(axis=1) <= _MOST_EXPLAINED * np.abs(found.signs).sum(axis=1))
    return np.flatnonzero(kept), scores[kept]


def _are_held(signs: Signs, outline: Outline) -> Bools:
    """Whether the edges found fix a pose in every direction. A bar could slide along a stripe."""
    doubled = (outline.points[:, 2] + 1j * outline.points[:, 3]) ** 2
    found = np.abs(signs)
    firmness = 1 - np.abs(found @ doubled) / np.maximum(found.sum(axis=1), 1)
    return np.asarray(firmness > _LEAST_FIRMNESS * (1 - abs(doubled.mean())))


def _neighbours(poses: Doubles, radius: float, slack: Doubles) -> Ints:
    """The pairs of poses that may touch, each once."""
    reaches = radius * np.exp(poses[:, 3]) + slack
    boxes = around(poses[:, :2], 2 * reaches[:, None])
    left, right, _ = overlapping(boxes, boxes, 1e-9, intersections)
    near = np.hypot(*(poses[left, :2] - poses[right, :2]).T) < reaches[left] + reaches[right]
    return np.column_stack([left, right])[near & (left < right)]


def _greedy(scores: Doubles, rivals: Ints) -> Bools:
    """Which rows no better rival beats that is itself unbeaten."""
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    pairs = np.where((ranks[rivals[:, 0]] < ranks[rivals[:, 1]])[:, None], rivals, rivals[:, ::-1])
    alive = [True] * len(scores)
    for better, worse in pairs[np.argsort(ranks[pairs[:, 0]])].tolist():
        alive[worse] = alive[worse] and not alive[better]
    return np.array(alive, bool)


def _any_by_row(flags: Bools, pairs: Ints, counted: Bools, rows: int) -> Bools:
    """For each pose and point, whether a counted pair that starts with that pose flags it."""
    pair_rows, points = np.nonzero(flags & counted[:, None])
    joined = np.zeros((rows, flags.shape[1]), bool)
    joined[pairs[pair_rows, 0], points] = True
    return joined
