"""What a detector found in one picture."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Bools, Doubles, Floats, Ints, objects
from partwise.core.boxes import Size, as_boxes, centres
from partwise.core.dataset import ImageLike, Sample
from partwise.core.errors import PartwiseError, require
from partwise.core.soft_mask import SoftMask

_OF_THE_WHOLE = "classes", "nominal"  # the fields that have no entry for each object


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays, best first, that are sliced together: ``found[found.scores > 0.9]``.

    Parameters
    ----------
    boxes : (n, 4) floats
        ``x0, y0, x1, y1`` in the upright picture, clipped to it.
    scores : (n,) floats in 0..1
        The probability that each is right.
    labels : (n,) strings
        The classes.
    angles, corners : (n,) and (n, 4, 2) floats, or None
        For turned boxes: degrees counter-clockwise as seen, and the corners, clockwise from the
        object's own top left. ``boxes`` then encloses the corners.
    figures : (n,) `SoftMask` objects, or None
        Outlines in little memory. `masks` and `confidence` spell them out for the whole picture.
    voters : (n,) arrays, or None
        The features that voted for each object, as rows of (x, y, size, share of the vote).
    poses : (n,) strings, or None
        Such as "left" and "right".
    parts : (n, k, 4) or (n, k, 2) floats, or None
        The box of each part, or each point's ``x, y``; not clipped. NaN marks one that is absent.
    ids : (n,) ints, or None
        From `track`: the same for an object in every frame, and 0 for a mere glimpse.
    classes : tuple of str, default ()
        All that the model knows, in its order.
    nominal : bool, default False
        Whether the model learned from dots, so that the boxes tell places but no sizes.

    Examples
    --------
    >>> found = pw.Detections([[0, 0, 9, 9], [5, 5, 20, 20]], [0.95, 0.6], ["cat", "dog"])
    >>> found[found.scores > 0.9].labels.tolist()
    ['cat']
    """

    boxes: Doubles = field(default_factory=lambda: np.empty((0, 4)))
    scores: Doubles = field(default_factory=lambda: np.empty(0))
    labels: NDArray[np.str_] = field(default_factory=lambda: np.empty(0, str))
    angles: Doubles | None = None
    corners: Doubles | None = None
    figures: NDArray[np.object_] | None = None
    voters: NDArray[np.object_] | None = None
    poses: NDArray[np.str_] | None = None
    parts: Doubles | None = None
    ids: Ints | None = None
    classes: tuple[str, ...] = ()
    nominal: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "boxes", as_boxes(self.boxes))
        object.__setattr__(self, "scores", np.asarray(self.scores, np.float64))
        object.__setattr__(self, "labels", np.asarray(self.labels, str))
        for name, column in self._columns().items():
            require(
                len(column) == len(self),
                f"There are {len(self)} boxes but {len(column)} {name}; each box needs one.",
            )

    @cached_property
    def masks(self) -> Bools | None:
        """Each object's pixels, in shape (n, height, width)."""
        return self._spelled_out(SoftMask.mask, bool)

    @cached_property
    def confidence(self) -> Floats | None:
        """``p(figure) / (p(figure) + p(ground))`` for each object, in shape (n, height, width)."""
        return self._spelled_out(SoftMask.confidence, np.float32)

    def _spelled_out(self, spell: Callable[[SoftMask], Any], dtype: type) -> Any:
        if self.figures is None:
            return None
        if not len(self):
            return np.empty((0, 0, 0), dtype)
        return np.array([spell(soft_mask) for soft_mask in self.figures])

    def _columns(self) -> dict[str, Any]:
        names = (column.name for column in fields(self) if column.name not in _OF_THE_WHOLE)
        columns = {name: getattr(self, name) for name in names}
        return {name: column for name, column in columns.items() if column is not None}

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: Any) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(self, **{name: column[rows] for name, column in self._columns().items()})

    def moved(self, corner: tuple[int, int], size: Size) -> Self:
        """Move the detections from a part of a picture into the whole one.

        Parameters
        ----------
        corner : (int, int)
            The ``x, y`` of the part's top left corner.
        size : (int, int)
            The whole picture's width and height.

        Returns
        -------
        Detections

        Examples
        --------
        >>> found = pw.Detections([[0, 0, 9, 9]], [0.9], ["cat"])
        >>> found.moved((100, 50), (640, 480)).boxes.tolist()
        [[100.0, 50.0, 109.0, 59.0]]
        """
        shift = np.tile(corner, 2)
        columns = self._columns()
        for name in {"boxes", "corners", "parts"} & set(columns):
            columns[name] = columns[name] + shift[: columns[name].shape[-1]]
        if self.figures is not None:
            columns["figures"] = objects(
                SoftMask(mask.probability, tuple(mask.frame + shift), size) for mask in self.figures
            )
        if self.voters is not None:
            columns["voters"] = objects(voters + shift * [1, 1, 0, 0] for voters in self.voters)
        return replace(self, **columns)

    def as_sample(self, image: ImageLike, **names: Any) -> Sample:
        """The detections as labels of their picture, to be written, corrected and trained on.

        Parameters
        ----------
        image : path, PIL image or array
            The picture.
        **names
            ``name``, ``image_id`` or ``point_names``, as for `Sample`.

        Returns
        -------
        Sample

        Examples
        --------
        >>> found = pw.Detections([[0, 0, 9, 9]], [0.9], ["cat"])
        >>> found.as_sample("photo.png").labels.tolist()
        ['cat']
        """
        outlines = None if self.figures is None else [soft_mask.mask for soft_mask in self.figures]
        poses = "" if self.poses is None else self.poses
        points = self.parts if self.parts is not None and self.parts.shape[2] == 2 else None
        return Sample(
            image,
            self.boxes,
            self.labels,
            poses=poses,
            outlines=outlines,
            points=points,
            corners=self.corners,
            dots=centres(self.boxes) if self.nominal else None,
            **names,
        )

    def to_supervision(self) -> Any:
        """Hand the detections over to the supervision library, which you install yourself.

        Returns
        -------
        supervision.Detections
            With any masks and track ids. Its ``class_id`` counts through ``classes``, and its
            ``data`` has "class_name" and, for turned boxes, "xyxyxyxy".

        Examples
        --------
        >>> found = pw.Detections([[0, 0, 9, 9]], [0.9], ["cat"])
        >>> found.to_supervision().class_id  # doctest: +SKIP
        array([0])
        """
        try:
            import supervision
        except ImportError as error:
            raise PartwiseError("This needs supervision: pip install supervision") from error
        classes = list(dict.fromkeys([*self.classes, *sorted(self.counts())]))
        turned = {} if self.corners is None else {"xyxyxyxy": self.corners}
        return supervision.Detections(
            xyxy=self.boxes.astype(np.float32),
            mask=self.masks if len(self) else None,
            confidence=self.scores.astype(np.float32),
            class_id=np.array([classes.index(label) for label in self.labels], int),
            tracker_id=self.ids,
            data={"class_name": self.labels, **turned},
        )

    def counts(self) -> dict[str, int]:
        """The number of objects of each class.

        Returns
        -------
        dict of str to int

        Examples
        --------
        >>> pw.Detections([[0, 0, 9, 9]], [0.9], ["cat"]).counts()
        {'cat': 1}
        """
        return dict(Counter(self.labels.tolist()))
