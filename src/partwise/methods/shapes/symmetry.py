"""The turns that lay a shape on itself. One of each set of equal poses is enough to search."""

import math
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Bools, Doubles
from partwise.methods.shapes.alignment import TOLERANCE, placed, pose_limits
from partwise.methods.shapes.outline import Outline
from partwise.methods.shapes.views_of_edges import ZoomedEdges

ROUND = 36  # the order that stands for every turn
_ORDERS = (ROUND, *range(24, 1, -1))
_NEARLY = 0.72  # the share of the outline, from which two poses draw about the same votes
_EXACTLY = 0.97  # and from which they are equal
_CLOSE = 1.0  # pixels within which the outline must meet itself


class Symmetry(NamedTuple):
    """The template's poses on itself, the unturned one first, and which of them fit exactly."""

    poses: Doubles
    exact: Bools

    @property
    def period(self) -> float:
        return math.tau / len(self.poses)

    @property
    def is_round(self) -> bool:
        return len(self.poses) == ROUND and bool(self.exact.all())

    def equivalents(self, poses: Doubles) -> Doubles:
        """In shape (poses, order, 4)."""
        middles = placed(self.poses, poses)
        angles = poses[:, 2:3] + self.poses[:, 2]
        scales = np.broadcast_to(poses[:, 3:], angles.shape)
        return np.stack([middles.real, middles.imag, angles, scales], axis=2)


def find_symmetry(outline: Outline, edges: ZoomedEdges, middle: Doubles) -> Symmetry:
    """The highest order at which the outline nearly meets the template's own ``edges``."""
    centroid = complex(*outline.points[:, :2].mean(axis=0))

    def meet(angles: Doubles) -> tuple[Doubles, Doubles]:
        shifts = centroid * (1 - np.exp(1j * angles)) + complex(*middle)
        fitted, shares = np.empty((len(angles), 4)), np.empty(len(angles))
        for row, (shift, angle) in enumerate(zip(shifts.tolist(), angles.tolist(), strict=True)):
            start = np.array([[shift.real, shift.imag, angle, 0]])
            reaches = 2 * TOLERANCE, TOLERANCE, _CLOSE
            limits = pose_limits((angle, angle), (1, 1))
            fitted[[row]], signs = edges.fit(outline, start, reaches, limits, _NEARLY / 2)
            shares[row] = (signs[0] > 0) @ outline.weights
        return fitted - [*middle, 0, 0], shares

    (whole,) = meet(np.zeros(1))[1]
    for order in _ORDERS:
        # A small turn fits any shape's middle, so the turn half way round goes first.
        if meet(np.array([order // 2 * math.tau / order]))[1][0] >= _NEARLY * whole:
            poses, shares = meet(np.arange(order) * math.tau / order)
            if shares.min() >= _NEARLY * whole:
                return Symmetry(poses, shares >= _EXACTLY * whole)
    return Symmetry(np.zeros((1, 4)), np.ones(1, bool))
