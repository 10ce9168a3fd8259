"""Fitting a pose to the edges near an outline."""

import math

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.kernel import kernel
from partwise.core.lanes import peek, poke
from partwise.core.workers import parallel_map
from partwise.features.edges import Edges

_PARALLEL = math.cos(math.radians(20))
_SMOOTH = 0.3  # of the reach, between the residuals of neighbours on one edge
_NEIGHBOURS = [2, 3, 6, 7]  # ranks by distance
_BATCH, _STRIP = 512, 64  # poses, and pixels


@kernel
def _pair_up(
    outline: Floats,
    poses: Doubles,
    edges: Floats,
    index: NDArray[np.int32],
    reach: float,
    sums: Doubles,
    pairs: Floats,
) -> None:
    """For each pose, add up ``t t^T`` with ``t = (d residual / d pose, residual)``.

    Each outline point looks along its normal for the nearest parallel edge, of either polarity.
    ``pairs`` gets each point's residual, plus 100 for the opposite polarity.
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
                    for a in range(4):
                        for b in range(5):
                            at = 20 * k + 5 * a + b
                            poke(sums, at, peek(sums, at) + terms[a] * terms[b])
                    break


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
    free, neighbours, lookup = limits[1] > limits[0], _neighbours(outline), edges.lookup
    power = np.mean(outline[:, :2] ** 2)

    def improve(rows: Ints) -> Doubles:
        own = poses[rows]
        for number, reach in enumerate(reaches, 1):
            sums = np.zeros((len(own), 4, 5))
            pairs = np.full((len(own), len(outline)), np.nan, np.float32)
            _pair_up(outline, own, edges.rows, lookup, float(reach), sums, pairs)
            if number < len(reaches):
                normal = sums[:, :4, :4] * np.outer(free, free)
                # Damping holds still what the outline does not fix, such as a circle's angle.
                damping = np.where([1, 1, 0, 0], 1, np.exp(2 * own[:, 3:]) * power)
                normal[:, range(4), range(4)] += 0.002 * len(outline) * damping
                change = np.linalg.solve(normal, sums[:, :4, 4:5] * free[:, None])[..., 0]
                own = np.clip(own + change, *limits)
        # Texture offers an edge near almost any point, but seldom the same edge to its neighbours.
        close = sum(np.abs(pairs - pairs[:, k]) < _SMOOTH * reaches[-1] for k in neighbours.T)
        return np.column_stack([own, np.mean(close >= 2, axis=1)])

    # Poses that lie near each other read the same edges from the cache.
    order = np.lexsort((poses[:, 0], poses[:, 1] // _STRIP))
    batches = np.array_split(order, len(order) // _BATCH + 1)
    table = np.empty((len(poses), 5))
    table[order] = np.concatenate(list(parallel_map(improve, batches, jobs)))
    return table[:, :4], table[:, 4]


def _neighbours(outline: Floats) -> Ints:
    """For each point, four others along its curve."""
    apart = np.hypot(outline[:, None, 0] - outline[:, 0], outline[:, None, 1] - outline[:, 1])
    facing = np.outer(outline[:, 2], outline[:, 2]) + np.outer(outline[:, 3], outline[:, 3])
    apart[facing < 0] = np.inf
    return np.argpartition(apart, _NEIGHBOURS, axis=1)[:, _NEIGHBOURS]
