"""Fitting poses to the edges near an outline, by point-to-line least squares.

A pose is a row of (x, y, angle, log scale). Its angle is in radians, from the x axis towards y.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.kernel import kernel, step
from partwise.core.lanes import peek, poke
from partwise.core.workers import parallel_map
from partwise.features.edges import Edges
from partwise.methods.shapes.outline import NEIGHBOURS, Outline, Signs

TOLERANCE = 1.5  # pixels between the outline and an edge that counts as found

_PARALLEL = math.cos(math.radians(20))
_SMOOTH = 0.3  # of the reach, between the residuals of neighbours on one edge
_SMOOTH_IF_SLACK = 0.5
_OTHER_POLARITY = 100.0  # is added to such a residual
_BATCH = 512  # poses
_STRIP = 64  # pixels in the strips by which poses are sorted
_DAMPING = 0.002  # holds still what the outline does not fix, such as a circle's angle
_FIXED = 1e12  # the damping of what may not change


@step
def _residual(
    edges: Floats,
    index: NDArray[np.int32],
    x0: float,
    y0: float,
    nx: float,
    ny: float,
    reach: float,
) -> float:
    """Along a normal, to the nearest parallel edge of either polarity; or NaN."""
    height, width = index.shape
    # Whole steps along the normal's main axis cannot jump over an edge.
    stride = 1 / max(abs(nx), abs(ny))
    along_x, along_y = (0.0, 1.0) if abs(ny) > abs(nx) else (1.0, 0.0)
    for trial in range(2 * int(reach / stride + 1) + 1):
        shift = (trial + 1) // 2 * (1 if trial & 1 else -1)
        slide = shift * stride if abs(shift) > 1 else 0.0
        nudge = shift if abs(shift) == 1 else 0
        x, y = x0 + slide * nx + nudge * along_x, y0 + slide * ny + nudge * along_y
        edge = (
            4 * peek(index, int(y) * width + int(x)) if 0 <= x < width and 0 <= y < height else -1
        )
        if edge < 0:
            continue
        agreement = peek(edges, edge + 2) * nx + peek(edges, edge + 3) * ny
        residual = (peek(edges, edge) - x0) * nx + (peek(edges, edge + 1) - y0) * ny
        if abs(agreement) >= _PARALLEL and abs(residual) <= reach:
            return residual + _OTHER_POLARITY * (agreement < 0)
    return np.nan


@step
def _solve(system: Doubles) -> None:
    """Gauss and Jordan's elimination of four rows of five. The last column becomes the solution."""
    for pivot in range(4):
        for row in range(4):
            factor = peek(system, 5 * row + pivot) / peek(system, 6 * pivot) * (row != pivot)
            for column in range(pivot, 5):
                at = 5 * row + column
                poke(system, at, peek(system, at) - factor * peek(system, 5 * pivot + column))
    for row in range(4):
        poke(system, 5 * row + 4, peek(system, 5 * row + 4) / peek(system, 6 * row))


@kernel
def _align(
    outline: Floats,
    neighbours: Ints,
    edges: Floats,
    index: NDArray[np.int32],
    reaches: Doubles,
    limits: Doubles,
    least_share: float,
    slack: float,
    system: Doubles,
    residuals: Doubles,
    poses: Doubles,
    signs: Signs,
) -> None:
    """All rounds but the last solve ``sum t t^T``, for ``t = (d residual / d pose, residual)``."""
    count = len(outline)
    for k in range(len(poses)):
        for number in range(len(reaches)):
            x0, y0, scale = (
                peek(poses, 4 * k),
                peek(poses, 4 * k + 1),
                math.exp(peek(poses, 4 * k + 3)),
            )
            cosine, sine = math.cos(peek(poses, 4 * k + 2)), math.sin(peek(poses, 4 * k + 2))
            reach = peek(reaches, number) * max(slack * scale / TOLERANCE, 1)
            is_last = number == len(reaches) - 1
            for at in range(20):
                poke(system, at, 0.0)
            power = 0.0
            missing = 0
            for i in range(count):
                px, py = peek(outline, 4 * i), peek(outline, 4 * i + 1)
                qx, qy = peek(outline, 4 * i + 2), peek(outline, 4 * i + 3)
                u, v = scale * (cosine * px - sine * py), scale * (sine * px + cosine * py)
                nx, ny = cosine * qx - sine * qy, sine * qx + cosine * qy
                residual = _residual(edges, index, x0 + u, y0 + v, nx, ny, reach)
                poke(residuals, i, residual)
                power += u * u + v * v
                if np.isnan(residual):
                    missing += 1
                elif not is_last:
                    residual -= _OTHER_POLARITY * (residual > _OTHER_POLARITY / 2)
                    terms = nx, ny, u * ny - v * nx, u * nx + v * ny, residual
                    for a in range(4):
                        for b in range(5):
                            poke(system, 5 * a + b, peek(system, 5 * a + b) + terms[a] * terms[b])
            if missing > (1 - least_share) * count:
                break
            if is_last:
                # Texture offers an edge near almost any point, but seldom the same to neighbours.
                for i in range(count):
                    close = 0
                    for j in range(NEIGHBOURS * i, NEIGHBOURS * (i + 1)):
                        gap = peek(residuals, i) - peek(residuals, peek(neighbours, j))
                        close += abs(gap) < (_SMOOTH_IF_SLACK if slack else _SMOOTH) * reach
                    sign = -1 if peek(residuals, i) > _OTHER_POLARITY / 2 else 1
                    poke(signs, k * count + i, sign * (close >= NEIGHBOURS // 2))
                break
            for a in range(4):
                damping = _DAMPING * (count if a < 2 else power)
                is_fixed = peek(limits, a) >= peek(limits, 4 + a)
                poke(system, 6 * a, peek(system, 6 * a) + (_FIXED if is_fixed else damping))
            _solve(system)
            for a in range(4):
                moved = peek(poses, 4 * k + a) + peek(system, 5 * a + 4)
                poke(poses, 4 * k + a, min(max(moved, peek(limits, a)), peek(limits, 4 + a)))


def align(
    outline: Outline,
    poses: Doubles,
    edges: Edges,
    reaches: Sequence[float],
    limits: Doubles,
    least_share: float = 0.0,
    jobs: int | None = 1,
) -> tuple[Doubles, Signs]:
    """Improve the poses once for each reach but the last, within which edges then count as found.

    ``limits`` has a row of lowest and one of highest values. A pose is given up, with no edge
    found, once less than ``least_share`` of the points has one in reach.
    """
    count = len(outline.points)
    settings = (
        np.array(reaches, np.float64),
        np.ascontiguousarray(limits),
        float(least_share),
        outline.slack,
    )
    fitted = np.empty((len(poses), 4))
    signs = np.empty((len(poses), count), np.int8)

    def improve(rows: Ints) -> None:
        batch, found = poses[rows], np.zeros((len(rows), count), np.int8)
        scratch = np.empty(20), np.empty(count)
        _align(
            outline.points,
            outline.neighbours,
            edges.rows,
            edges.lookup,
            *settings,
            *scratch,
            batch,
            found,
        )
        fitted[rows], signs[rows] = batch, found

    # Poses that lie near each other read the same edges from the cache.
    order = np.lexsort((poses[:, 0], poses[:, 1] // _STRIP))
    batches = [order[start : start + _BATCH] for start in range(0, len(order), _BATCH)]
    list(parallel_map(improve, batches, jobs))
    return fitted, signs


def pose_limits(angles: Sequence[float], scales: Sequence[float]) -> Doubles:
    """For `align`, from ranges of radians and of scales."""
    return np.column_stack([[-np.inf, np.inf], [-np.inf, np.inf], angles, np.log(scales)])


def placed(points: Doubles | Floats, poses: Doubles) -> NDArray[np.complex128]:
    """Where each pose puts each row of ``x, y``, as ``x + iy`` in shape (poses, points)."""
    factors = np.exp(poses[:, 3:] + 1j * poses[:, 2:3])
    return poses[:, :1] + 1j * poses[:, 1:2] + factors * (points[:, 0] + 1j * points[:, 1])
