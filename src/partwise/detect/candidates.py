"""The one table that a proposer fills, and that the stages and the ending pass along."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Doubles, Ints, objects
from partwise.core.boxes import Size, around, bounds, centres, clip, sizes, turned_corners


@dataclass(frozen=True, eq=False)
class Candidates:
    """Possible objects, as parallel arrays. A column that nothing has filled is None.

    Parameters
    ----------
    boxes : (n, 4) floats
        ``x0, y0, x1, y1`` in the picture's pixels, not clipped, and before any turn by ``angles``.
    scores : (n,) floats
        The method's raw scores. The ending turns them into probabilities.
    labels : (n,) ints
        Indices into the detector's ``classes_``.
    angles : (n,) floats, optional
        Degrees, counter-clockwise as seen, by which each box is turned about its centre.
    sources : (n,) ints, optional
        The template, or other component of the model, that proposed each.
    windows, places : (n, 4) floats and (n, 4) ints, optional
        From a scan: the box before regression, and its (tile, template, row, column).
    parts : (n, k, 4) or (n, k, 2) floats, optional
        The box of each part, or each landmark's ``x, y``. NaN marks one that is absent.
    masks : (n,) `SoftMask` objects, optional
    voters : (n,) arrays, optional
        Rows of (x, y, size, share of the vote).
    poses : (n,) strings, optional
    evidence : (n,) objects, optional
        Whatever a method's proposer or stage keeps for its later stages.

    Examples
    --------
    >>> weak = pw.Candidates(np.array([[0.0, 0, 8, 8]]), np.array([0.2]), np.array([0]))
    >>> strong = pw.Candidates(np.array([[9.0, 0, 17, 8]]), np.array([1.5]), np.array([0]))
    >>> pw.Candidates.join([weak, strong]).scores
    array([1.5, 0.2])
    """

    boxes: Doubles = field(default_factory=lambda: np.empty((0, 4)))
    scores: Doubles = field(default_factory=lambda: np.empty(0))
    labels: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    angles: Doubles | None = None
    sources: Ints | None = None
    windows: Doubles | None = None
    places: Ints | None = None
    parts: Doubles | None = None
    masks: NDArray[np.object_] | None = None
    voters: NDArray[np.object_] | None = None
    poses: NDArray[np.str_] | None = None
    evidence: NDArray[np.object_] | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(**{name: column[rows] for name, column in self._columns().items()})

    def _columns(self) -> dict[str, Any]:
        return {name: column for name, column in vars(self).items() if column is not None}

    def column(self, name: str) -> NDArray[Any]:
        """An optional column that an earlier step must have filled.

        Parameters
        ----------
        name : str

        Returns
        -------
        array
            With a row for each candidate.

        Examples
        --------
        >>> found = pw.Candidates.of_class(0, np.array([[0.0, 0, 8, 4]] * 2), np.array([1.0, 2]))
        >>> found.column("labels")
        array([0, 0])
        """
        return self._columns()[name]

    @classmethod
    def of_class(cls, label: int, boxes: Doubles, scores: Doubles, **columns: Any) -> Self:
        """Candidates that all have one label.

        Parameters
        ----------
        label : int
        boxes : (n, 4) floats
        scores : (n,) floats
        **columns
            Any of the optional columns.

        Returns
        -------
        Candidates

        Examples
        --------
        >>> pw.Candidates.of_class(3, np.array([[0.0, 0, 8, 8]]), np.array([0.2])).labels
        array([3])
        """
        return cls(boxes, scores, np.full(len(scores), label), **columns)

    @classmethod
    def join(cls, groups: Iterable[Self]) -> Self:
        """One table, best first. The groups that have rows must have the same columns.

        Parameters
        ----------
        groups : iterable of Candidates

        Returns
        -------
        Candidates

        Examples
        --------
        >>> found = pw.Candidates.of_class(0, np.array([[0.0, 0, 8, 4]] * 2), np.array([1.0, 2]))
        >>> pw.Candidates.join([found, found]).scores
        array([2., 2., 1., 1.])
        """
        given = list(groups) or [cls()]
        filled = [group for group in given if len(group)] or given[:1]
        if len(filled) == 1:
            return filled[0].best_first()
        columns = {
            name: np.concatenate([getattr(group, name) for group in filled])
            for name in filled[0]._columns()
        }
        return cls(**columns).best_first()

    def best_first(self) -> Self:
        """In order of falling score.

        Returns
        -------
        Candidates
            Equal scores keep their order.

        Examples
        --------
        >>> found = pw.Candidates.of_class(0, np.array([[0.0, 0, 8, 4]] * 2), np.array([1.0, 2]))
        >>> found.best_first().scores
        array([2., 1.])
        """
        if (self.scores[:-1] >= self.scores[1:]).all():
            return self
        return self[np.argsort(-self.scores, kind="stable")]

    @property
    def turns(self) -> Doubles:
        """``angles``, or zeros."""
        return np.zeros(len(self)) if self.angles is None else self.angles

    def turned(self, angle: float, to_picture: Doubles) -> Self:
        """From a picture that was turned back by ``angle`` to their places in the original.

        Parameters
        ----------
        angle : float
            In degrees, counter-clockwise as seen.
        to_picture : (2, 3) floats
            Maps ``x, y, 1`` in the turned picture to ``x, y`` in the original.

        Returns
        -------
        Candidates

        Examples
        --------
        >>> found = pw.Candidates.of_class(0, np.array([[0.0, 0, 8, 4]] * 2), np.array([1.0, 2]))
        >>> turned = found.turned(90, np.array([[0.0, 1, 0], [-1, 0, 20]]))
        >>> turned.boxes[0].tolist(), turned.angles.tolist()
        ([-2.0, 14.0, 6.0, 18.0], [90.0, 90.0])
        """

        def move(boxes: Doubles) -> Doubles:
            middles = centres(boxes) @ to_picture[:, :2].T + to_picture[:, 2]
            return around(middles, sizes(boxes))

        def move_voters(voters: Doubles) -> Doubles:
            points = voters[:, :2] @ to_picture[:, :2].T + to_picture[:, 2]
            return np.hstack([points, voters[:, 2:]])

        if not angle:
            return self if self.angles is not None else replace(self, angles=self.turns)
        parts = None if self.parts is None else move(self.parts)
        voters = None if self.voters is None else objects(map(move_voters, self.voters))
        angles = self.turns + angle
        return replace(self, boxes=move(self.boxes), parts=parts, voters=voters, angles=angles)

    def bounding_boxes(self, size: Size) -> Doubles:
        """The upright boxes around the turned ones, clipped to a picture of this size.

        Parameters
        ----------
        size : (int, int)
            Width and height.

        Returns
        -------
        (n, 4) floats

        Examples
        --------
        >>> found = pw.Candidates.of_class(0, np.array([[0.0, 0, 8, 4]] * 2), np.array([1.0, 2]))
        >>> found.bounding_boxes((6, 6))[0]
        array([0., 0., 6., 4.])
        """
        if not self.turns.any():
            return clip(self.boxes, size)
        return clip(bounds(turned_corners(self.boxes, self.turns)), size)
