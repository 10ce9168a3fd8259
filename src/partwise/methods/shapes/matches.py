"""The result of matching a template."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import around, bounds, clip, turned_corners
from partwise.core.detections import Detections
from partwise.core.errors import require
from partwise.detect.region import searched_part


@dataclass(frozen=True, eq=False)
class Matches:
    """Parallel arrays, best first: where the template's centre lands, its angle and its scale.

    Attributes
    ----------
    points : (n, 2) floats
    angles : (n,) floats
        In degrees, counter-clockwise as seen.
    scales, scores : (n,) floats
    size : (int, int)
        The template's width and height.

    Examples
    --------
    >>> photo = np.pad(np.ones((20, 20)), ((15, 25), (25, 35)))
    >>> found = pw.match_template(photo[10:40, 20:50], photo)
    >>> found.points.round()
    array([[35., 25.]])
    """

    points: Doubles
    angles: Doubles
    scales: Doubles
    scores: Doubles
    size: tuple[int, int]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[index])
        return type(self)(
            self.points[rows], self.angles[rows], self.scales[rows], self.scores[rows], self.size
        )

    def _best(self, threshold: float, max_matches: int | None, corner: tuple[int, int]) -> Self:
        """In the whole picture, given the corner of the part that was searched."""
        order = np.argsort(-self.scores, kind="stable")
        moved = replace(self, points=self.points + corner)
        return moved[order[self.scores[order] >= threshold][:max_matches]]

    def as_rows(self) -> list[dict[str, float]]:
        """One dict of ``x, y, angle, scale, score`` for each match.

        Returns
        -------
        list of dict

        Examples
        --------
        >>> photo = np.pad(np.ones((20, 20)), ((15, 25), (25, 35)))
        >>> found = pw.match_template(photo[10:40, 20:50], photo)
        >>> round(found.as_rows()[0]["x"])
        35
        """
        table = np.column_stack([self.points, self.angles, self.scales, self.scores]).round(4)
        titles = "x", "y", "angle", "scale", "score"
        return [dict(zip(titles, row, strict=True)) for row in table.tolist()]

    def as_detections(self, picture_size: tuple[int, int]) -> Detections:
        """The template's frame at each match, for drawing.

        Parameters
        ----------
        picture_size : (int, int)
            The width and height to which boxes are clipped.

        Returns
        -------
        Detections

        Examples
        --------
        >>> photo = np.pad(np.ones((20, 20)), ((15, 25), (25, 35)))
        >>> found = pw.match_template(photo[10:40, 20:50], photo)
        >>> found.as_detections((80, 60)).boxes.round()
        array([[20., 10., 50., 40.]])
        """
        points = turned_corners(around(self.points, self.scales[:, None] * self.size), self.angles)
        boxes = clip(bounds(points), picture_size)
        return Detections(boxes, self.scores, np.full(len(self), "match"), self.angles, points)


def searched_planes(image: Any, region: Sequence[float] | None) -> tuple[Floats, tuple[int, int]]:
    """A picture or a part of it, and that part's corner."""
    picture, corner, _ = searched_part(getattr(image, "image", image), region)
    return picture.planes, corner


def check_scales(scales: tuple[float, float]) -> None:
    require(
        np.shape(scales) == (2,) and 0.01 <= scales[0] <= scales[1] <= 1e4,
        f"scales is {scales}, but two factors of at least 0.01 are needed, the smaller first.",
    )


def check_request(threshold: float, max_matches: int | None) -> None:
    require(0 <= threshold <= 1, f"The threshold is {threshold}, but scores lie in 0..1.")
    require(
        max_matches is None or max_matches >= 1,
        f"max_matches is {max_matches}, but it must be at least 1.",
    )
