"""Fitting a pose to the edges near an outline."""

import math

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Bools, Doubles, Floats, Ints
from partwise.core.kernel import kernel
from partwise.core.lanes import peek, poke
from partwise.core.workers import parallel_map
from partwise.features.edges import Edges

TOLERANCE = 1.5  # pixels between the outline and an edge that counts as found
_PARALLEL = math.cos(math.radians(20))
_SMOOTH = 0.3  # of the reach, between the residuals of neighbours on one edge
_NEIGHBOURS = [2, 3, 6, 7]  # ranks by distance
_BATCH = 512  # poses
_STRIP = 64  # pixels in the strips by which poses are sorted
_DAMPING = 0.002  # holds still what the outline does not fix, such as a circle's angle
_MOST_EXPLAINED = 0.5  # of a match's edges, that better matches may have taken
_TIE = 0.05  # scores this close are equally good, so that tiles may share their borders


@kernel
def _pair_up(
    outline: Floats,
    poses: Doubles,
    edges: Floats,
    index: NDArray[np.int32],
    reach: float,
    sums: Doubles,
    pairs: Floats,
    partners: Ints,
) -> None:
    """For each pose, add up ``t t^T`` with ``t = (d residual / d pose, residual)``.

    Each outline point looks along its normal for the nearest parallel edge, of either polarity.
    ``pairs`` gets each point's residual, plus 100 for the opposite polarity, and ``partners`` its
    edge's row.
    """
    height, width = index.shape
    for k in range(len(poses)):
        x0, y0, angle, scale = poses[k, 0], poses[k, 1], poses[k, 2], math.exp(poses[k, 3])
        cosine, sine = math.cos(angle), math.sin(angle)
        for i in range(0, outline.size, 4):
            px = peek(outline, i)
            py = peek(outline, i + 1)
            qx = peek(outline, i + 2)
            qy = peek(outline, i + 3)
            u, v = scale * (cosine * px - sine * py), scale * (sine * px + cosine * py)
            nx, ny = cosine * qx - sine * qy, sine * qx + cosine * qy
            # Whole steps along the normal's main axis cannot jump over an edge.
            stride = 1 / max(abs(nx), abs(ny))
            along_x, along_y = (0.0, 1.0) if abs(ny) > abs(nx) else (1.0, 0.0)
            for trial in range(2 * int(reach / stride + 1) + 1):
                shift = (trial + 1) // 2 * (1 if trial & 1 else -1)
                slide = shift * stride if abs(shift) > 1 else 0.0
                nudge = shift if abs(shift) == 1 else 0
                x, y = x0 + u + slide * nx + nudge * along_x, y0 + v + slide * ny + nudge * along_y
                edge = (
                    4 * peek(index, int(y) * width + int(x))
                    if 0 <= x < width and 0 <= y < height
                    else -1
                )
                if edge < 0:
                    continue
                agreement = peek(edges, edge + 2) * nx + peek(edges, edge + 3) * ny
                if abs(agreement) < _PARALLEL:
                    continue
                residual = (peek(edges, edge) - x0 - u) * nx + (peek(edges, edge + 1) - y0 - v) * ny
                if abs(residual) <= reach:
                    terms = nx, ny, u * ny - v * nx, u * nx + v * ny, residual
                    poke(pairs, k * len(outline) + i // 4, residual + 100 * (agreement < 0))
                    poke(partners, k * len(outline) + i // 4, edge // 4)
                    for a in range(4):
                        for b in range(5):
                            at = 20 * k + 5 * a + b
                            poke(sums, at, peek(sums, at) + terms[a] * terms[b])
                    break


def _pair(
    outline: Floats, poses: Doubles, edges: Edges, reach: float
) -> tuple[Doubles, Floats, Ints]:
    """The sums, pairs and partners of `_pair_up`. A point without an edge has NaN and -1."""
    sums = np.zeros((len(poses), 4, 5))
    pairs = np.full((len(poses), len(outline)), np.nan, np.float32)
    partners = np.full(pairs.shape, -1)
    _pair_up(outline, poses, edges.rows, edges.lookup, float(reach), sums, pairs, partners)
    return sums, pairs, partners


def align(
    outline: Floats,
    poses: Doubles,
    edges: Edges,
    reaches: tuple[float, ...],
    limits: Doubles,
    jobs: int | None = 1,
) -> tuple[Doubles, Doubles]:
    """Improve rows of (x, y, angle, log scale) by point-to-line least squares, once for each reach.

    Angles are radians from the x axis towards the y axis. ``limits`` has a row of lowest and one
    of highest values. Returns the poses, and the share of the outline that follows an edge
    within the last reach.
    """
    free = limits[1] > limits[0]
    neighbours = _neighbours(outline)
    power = np.mean(outline[:, :2] ** 2)

    def improve(rows: Ints) -> Doubles:
        batch = poses[rows]
        for reach in reaches[:-1]:
            sums, _, _ = _pair(outline, batch, edges, reach)
            normal = sums[:, :4, :4] * np.outer(free, free)
            units = np.where([1, 1, 0, 0], 1, np.exp(2 * batch[:, 3:]) * power)
            normal[:, range(4), range(4)] += _DAMPING * len(outline) * units
            change = np.linalg.solve(normal, sums[:, :4, 4:5] * free[:, None])[..., 0]
            batch = np.clip(batch + change, *limits)
        _, pairs, _ = _pair(outline, batch, edges, reaches[-1])
        # Texture offers an edge near almost any point, but seldom the same edge to its neighbours.
        close = sum(np.abs(pairs - pairs[:, k]) < _SMOOTH * reaches[-1] for k in neighbours.T)
        return np.column_stack([batch, np.mean(close >= 2, axis=1)])

    # Poses that lie near each other read the same edges from the cache.
    order = np.lexsort((poses[:, 0], poses[:, 1] // _STRIP))
    batches = np.array_split(order, len(order) // _BATCH + 1)
    table = np.empty((len(poses), 5))
    table[order] = np.concatenate(list(parallel_map(improve, batches, jobs)))
    return table[:, :4], table[:, 4]


def unexplained(outline: Floats, poses: Doubles, scores: Doubles, edges: Edges) -> Bools:
    """Which of these poses, best first, do not rest mostly on the edges of better ones.

    Among packed parts, the gaps and the sides of two neighbours also follow much of the outline.
    """
    kept = np.ones(len(poses), bool)
    claims = np.zeros(len(edges.rows) + 1)  # the best score on each edge; the last is for no edge
    down, across = np.indices((3, 3)).reshape(2, -1, 1) - 1
    for number, score in enumerate(scores):
        partners = _pair(outline, poses[[number]], edges, TOLERANCE)[2]
        partners = partners[partners >= 0]
        explained = np.count_nonzero(claims[partners] > score + _TIE)
        kept[number] = explained <= _MOST_EXPLAINED * len(partners)
        if kept[number]:
            # The outline's points may lie apart, so the edges between them are claimed too.
            x, y = edges.rows[partners, :2].astype(int).T
            np.maximum.at(claims, edges.lookup[y + down, x + across], score)
    return kept


def _neighbours(outline: Floats) -> Ints:
    """For each point, four others along its curve."""
    apart = np.hypot(outline[:, None, 0] - outline[:, 0], outline[:, None, 1] - outline[:, 1])
    facing = np.outer(outline[:, 2], outline[:, 2]) + np.outer(outline[:, 3], outline[:, 3])
    apart[facing < 0] = np.inf
    return np.argpartition(apart, _NEIGHBOURS, axis=1)[:, _NEIGHBOURS]
