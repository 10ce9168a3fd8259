"""Labelled pictures."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL.Image import Image

from partwise.core.arrays import Bools, Doubles
from partwise.core.boxes import Size, around, as_boxes, bounds, clip, from_corners, sizes
from partwise.core.errors import require, warn

ImageLike = str | os.PathLike[str] | Image | NDArray[Any]
UNSIZED_DOT = 0.5  # the side of a dot's box, until the objects' size is known


@dataclass(frozen=True, eq=False, init=False)
class Sample:
    """One picture and its objects. A picture without boxes is a background.

    Parameters
    ----------
    image : path, PIL image or array
        A file is not read until it is needed.
    boxes : array of shape (n, 4), default none
        ``x0, y0, x1, y1`` in the upright picture. Default: around any ``corners`` or ``dots``.
    labels : n strings, or one for all, default "object"
        The classes.
    ignore : n booleans, or one for all, default False
        Objects that count neither as positive nor as negative.
    poses : n strings, or one for all, default ""
        Such as "left" and "right". An empty one is unknown.
    outlines : list of n masks, optional
        Boolean arrays of the picture's size, or functions that return one.
    points : array of shape (n, k, 2), optional
        The ``x, y`` of the pixel at each of an object's landmarks; NaN where it has no label.
    point_names : k strings, optional
        Default: their numbers.
    corners : array of shape (n, 4, 2), optional
        Turned boxes, clockwise from each object's own top left. ``angles`` follows from them.
    dots : array of shape (n, 2), optional
        The ``x, y`` of each object, if that is all that was marked. Its box is then only nominal.
    name : str, optional
        What the annotation file calls the picture. Default: its path.
    image_id : int or str, optional
        Its id in the annotation file.

    Examples
    --------
    >>> pw.Sample("photo.png", [[20, 30, 64, 86]], "flag").labels.tolist()
    ['flag']
    """

    image: ImageLike
    boxes: Doubles
    labels: NDArray[np.str_]
    ignore: Bools
    poses: NDArray[np.str_]
    outlines: Sequence[Callable[[], Bools]] | None = field(repr=False)
    points: Doubles = field(repr=False)
    point_names: tuple[str, ...] = field(repr=False)
    corners: Doubles | None = field(repr=False)
    dots: Doubles | None = field(repr=False)
    name: str
    image_id: int | str | None

    def __init__(
        self,
        image: ImageLike,
        boxes: ArrayLike = (),
        labels: str | ArrayLike = "object",
        *,
        ignore: ArrayLike = False,
        poses: str | ArrayLike = "",
        outlines: Iterable[Callable[[], Bools] | ArrayLike] | None = None,
        points: ArrayLike | None = None,
        point_names: Iterable[str] | None = None,
        corners: ArrayLike | None = None,
        dots: ArrayLike | None = None,
        name: str | None = None,
        image_id: int | str | None = None,
    ) -> None:
        name = name or name_of(image)
        boxes = as_boxes(boxes, f"{name}: boxes")
        corners = _as_places(corners, f"{name}: corners", len(boxes), 4, 2)
        dots = _as_places(dots, f"{name}: dots", len(boxes), 2)
        if not len(boxes) and corners is not None:
            boxes = bounds(corners)
        elif not len(boxes) and dots is not None:
            boxes = around(dots, np.full(dots.shape, UNSIZED_DOT))
        columns = {
            "labels": np.asarray(labels, str),
            "ignore": np.asarray(ignore, bool),
            "poses": np.asarray(poses, str),
        }
        for title, column in columns.items():
            require(
                column.shape in ((), (len(boxes),)),
                f"{name}: there are {len(boxes)} boxes but {title} has shape {column.shape}.",
            )
            columns[title] = np.broadcast_to(column, len(boxes)).copy()
        if outlines is not None:
            outlines = [
                mask if callable(mask) else partial(np.asarray, mask, bool) for mask in outlines
            ]
            require(
                len(outlines) == len(boxes),
                f"{name}: there are {len(boxes)} boxes but {len(outlines)} masks.",
            )
        places, titles = _as_landmarks(points, point_names, len(boxes), name)
        vars(self).update(points=places, point_names=titles, corners=corners, dots=dots)
        vars(self).update(
            columns, image=image, boxes=boxes, outlines=outlines, name=name, image_id=image_id
        )

    @property
    def path(self) -> Path | None:
        """The picture's file, or None for a picture in memory."""
        return Path(self.image) if isinstance(self.image, str | os.PathLike) else None

    @property
    def masks(self) -> Bools | None:
        """One mask for each box, in shape (n, height, width), decoded now; or None."""
        return np.stack([outline() for outline in self.outlines]) if self.outlines else None

    @property
    def angles(self) -> Doubles:
        """Degrees by which each box is turned, counter-clockwise as seen."""
        return self.turned_boxes[1]

    @property
    def turned_boxes(self) -> tuple[Doubles, Doubles]:
        """Each box as it is before its turn, and its angle."""
        if self.corners is None:
            return self.boxes, np.zeros(len(self.boxes))
        return from_corners(self.corners)

    def objects(self, label: str) -> Doubles:
        """The boxes of a class, without the ignored ones.

        Parameters
        ----------
        label : str
            The class.

        Returns
        -------
        ndarray of shape (n, 4)

        Examples
        --------
        >>> sample = pw.Sample("photo.png", [[0, 0, 9, 9], [5, 5, 20, 20]], ["cat", "dog"])
        >>> sample.objects("dog").tolist()
        [[5.0, 5.0, 20.0, 20.0]]
        """
        return self.boxes[(self.labels == label) & ~self.ignore]

    def keep(self, chosen: Bools) -> Self:
        """The same picture with some of its objects.

        Parameters
        ----------
        chosen : boolean ndarray of shape (n,)
            The objects that stay.

        Returns
        -------
        Sample

        Examples
        --------
        >>> sample = pw.Sample("photo.png", [[0, 0, 9, 9], [5, 5, 20, 20]], ["cat", "dog"])
        >>> len(sample.keep(sample.labels == "cat").boxes)
        1
        """
        outlines = self.outlines and list(compress(self.outlines, chosen))
        return replace(
            self,
            boxes=self.boxes[chosen],
            labels=self.labels[chosen],
            ignore=self.ignore[chosen],
            poses=self.poses[chosen],
            outlines=outlines,
            points=self.points[chosen],
            corners=None if self.corners is None else self.corners[chosen],
            dots=None if self.dots is None else self.dots[chosen],
        )

    def tidy(self, size: Size, places: Sequence[str] = ()) -> Self:
        """Put corners in order, clip boxes to the picture, and leave out what has no area.

        Parameters
        ----------
        size : (int, int)
            The picture's width and height.
        places : list of str, optional
            Where each box stands in its annotation file, for the warnings.

        Returns
        -------
        Sample

        Examples
        --------
        >>> pw.Sample("photo.png", [[250, 9, 0, 0]]).tidy((200, 160)).boxes.tolist()
        [[0.0, 0.0, 200.0, 9.0]]
        """
        ordered = np.sort(self.boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        boxes = clip(ordered, size)
        usable = np.isfinite(self.boxes.sum(axis=1)) & (sizes(boxes).min(axis=1) > 0)
        for index in np.flatnonzero(~usable).tolist():
            spelled = ", ".join(f"{value:g}" for value in self.boxes[index])
            place = f"{places[index]}, for " if places else ""
            warn(
                f"{place}{self.name}: box {index + 1} ({self.labels[index]}: {spelled}) has no "
                f"area inside the {size[0]}x{size[1]} picture. It was left out."
            )
        return replace(self, boxes=boxes).keep(usable)


def _as_places(values: ArrayLike | None, what: str, boxes: int, *shape: int) -> Doubles | None:
    if values is None:
        return None
    places = np.array(values, np.float64)
    places = places if places.size else places.reshape(0, *shape)
    wanted = (boxes or len(places), *shape)
    require(places.shape == wanted, f"{what} has shape {places.shape}, but {wanted} is needed.")
    return places


def _as_landmarks(
    points: ArrayLike | None, point_names: Iterable[str] | None, count: int, name: str
) -> tuple[Doubles, tuple[str, ...]]:
    places = np.empty((count, 0, 2)) if points is None else np.array(points, np.float64)
    require(
        places.ndim == 3 and places.shape[::2] == (count, 2),
        f"{name}: points has shape {places.shape}, but ({count}, k, 2) is needed.",
    )
    titles = tuple(map(str, range(places.shape[1]) if point_names is None else point_names))
    require(
        len(titles) == len(set(titles)) == places.shape[1],
        f"{name}: each of the {places.shape[1]} points needs a name of its own.",
    )
    return places, titles


class Dataset(Sequence[Sample]):
    """A sequence of samples. Slices and sums of data sets are data sets.

    Parameters
    ----------
    samples : iterable of Sample
        The labelled pictures.
    category_ids : dict, optional
        Maps class names to the ids of the COCO file that they came from.

    Examples
    --------
    >>> pw.Dataset([pw.Sample("photo.png", [[20, 30, 64, 86]], "flag")])
    Dataset(1 pictures, {'flag': 1})
    """

    def __init__(
        self, samples: Iterable[Sample], category_ids: Mapping[str, Any] | None = None
    ) -> None:
        self._samples = list(samples)
        self.category_ids = dict(category_ids or {})
        require(
            all(isinstance(sample, Sample) for sample in self._samples),
            "A data set holds partwise.Sample objects. Make one with partwise.read_dataset(path), "
            "or pass a list of partwise.Sample(image, boxes, labels).",
        )

    def __len__(self) -> int:
        return len(self._samples)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> "Dataset": ...
    def __getitem__(self, index: int | slice) -> "Sample | Dataset":
        if isinstance(index, slice):
            return Dataset(self._samples[index], self.category_ids)
        return self._samples[index]

    def __add__(self, other: Iterable[Sample]) -> "Dataset":
        return Dataset([*self, *other], self.category_ids)

    def __repr__(self) -> str:
        return f"Dataset({len(self)} pictures, {self.counts()})"

    def counts(self) -> dict[str, int]:
        """The number of objects of each class, by name. Ignored objects do not count.

        Returns
        -------
        dict of str to int

        Examples
        --------
        >>> sample = pw.Sample("photo.png", [[0, 0, 9, 9], [5, 5, 20, 20]], ["cat", "dog"])
        >>> pw.Dataset([sample]).counts()
        {'cat': 1, 'dog': 1}
        """
        names = (name for sample in self for name in sample.labels[~sample.ignore].tolist())
        return dict(sorted(Counter(names).items()))

    def labelled(self) -> "Dataset":
        """Leave out the backgrounds.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> len(pw.Dataset([pw.Sample("photo.png")]).labelled())
        0
        """
        return Dataset((sample for sample in self if len(sample.boxes)), self.category_ids)

    def only(self, labels: Iterable[str]) -> "Dataset":
        """Keep these classes. Objects of the others become background.

        Parameters
        ----------
        labels : list of str
            The classes.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> sample = pw.Sample("photo.png", [[0, 0, 9, 9], [5, 5, 20, 20]], ["cat", "dog"])
        >>> pw.Dataset([sample]).only(["dog"]).counts()
        {'dog': 1}
        """
        wanted = list(labels)
        present = self.counts()
        for label in wanted:
            require(
                label in present,
                f"No object is labelled {label!r}. The classes are: {', '.join(present)}.",
            )
        kept = (sample.keep(np.isin(sample.labels, wanted)) for sample in self)
        return Dataset(kept, self.category_ids)


def are_dots(samples: Iterable[Sample]) -> bool:
    """Whether most objects were marked by dots."""
    return sum(len(sample.boxes) * (-1 if sample.dots is None else 1) for sample in samples) > 0


def name_of(image: ImageLike) -> str:
    return os.fspath(image) if isinstance(image, str | os.PathLike) else "picture"
