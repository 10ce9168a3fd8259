"""A shape's edge points, and how much each of them tells."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Floats, Ints

NEIGHBOURS = 4  # of a point, along its curve
Signs = NDArray[np.int8]  # for each pose and point: 1, -1 for the other polarity, 0 for no edge
_ON_A_LINE = 1.5  # pixels, up to which two points lie on one straight edge
_ALONG_A_LINE = 0.94  # and the least cosine between their normals
_LEAST_RUN = 8  # pixels of such an edge, under which all points weigh the same
_OUT_OF_ROUND = 0.06  # of the radius
_OTHER_POLARITY_CREDIT = 0.5


class Outline(NamedTuple):
    """Rows of (x, y, normal x, normal y) about the shape's middle.

    One straight edge of any clutter explains all the points along it, so those weigh less, by the
    root of their number. ``pieces`` is about how many such edges it takes to explain the whole.
    ``slack`` is how far an edge may lie off, in the template's pixels, even where that is many of
    the picture's.
    """

    points: Floats
    weights: Floats
    neighbours: Ints
    pieces: float
    slack: float = 0.0

    @classmethod
    def of(cls, rows: Floats, count: int, zoom: float) -> Self:
        """From up to ``count`` of the rows, which lie a pixel apart when enlarged by ``zoom``."""
        points = thinned(rows, count)
        offsets = zoom * (points[:, None, :2] - points[:, :2])
        facing = points[:, 2:] @ points[:, 2:].T
        across = np.abs((offsets * points[:, None, 2:]).sum(axis=2))
        in_line = ((across < _ON_A_LINE) & (facing > _ALONG_A_LINE)).sum(axis=1)
        weights = np.maximum(in_line * len(rows) / len(points), _LEAST_RUN) ** -0.5
        weights /= weights.sum()
        pieces = 1 / float(weights @ (weights * in_line))
        apart = np.where(facing < 0, np.inf, np.hypot(offsets[..., 0], offsets[..., 1]))
        neighbours = np.argsort(apart, axis=1, kind="stable")[:, 1 : NEIGHBOURS + 1]
        return cls(points, weights.astype(np.float32), neighbours.copy(), pieces)

    @property
    def radius(self) -> float:
        return float(np.hypot(self.points[:, 0], self.points[:, 1]).max())

    @property
    def roundness(self) -> float:
        """The mean cosine between the normals and the way to the middle, which any blob matches."""
        outward = self.points[:, :2] / (
            np.linalg.norm(self.points[:, :2], axis=1, keepdims=True) + 1e-6
        )
        return abs(float((outward * self.points[:, 2:]).sum(axis=1).mean()))

    def loosened(self) -> "Outline":
        """A round outline has no detail to lose, and coins and pipes are never quite round."""
        return self._replace(slack=_OUT_OF_ROUND * self.radius)

    def shares(self, signs: Signs) -> Floats:
        """Of the outline that was found. Either polarity will do, but a mix of both is doubtful."""
        found = np.abs(signs) @ self.weights
        minority = (found - np.abs(signs @ self.weights)) / 2
        return found - (1 - _OTHER_POLARITY_CREDIT) * minority


def thinned(rows: Floats, count: int) -> Floats:
    """An even choice of an outline's rows, in order round the middle."""
    order = np.argsort(np.arctan2(rows[:, 1], rows[:, 0]), kind="stable")
    return rows[order[np.linspace(0, len(rows), min(count, len(rows)), endpoint=False).astype(int)]]
