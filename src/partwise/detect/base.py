"""What every detector offers, and the options that all of them take."""

import inspect
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, ClassVar, Self

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import Size, clip
from partwise.core.dataset import ImageLike, Sample
from partwise.core.detections import Detections
from partwise.core.digests import picture_digests
from partwise.core.errors import PictureError, require, skip_picture
from partwise.core.files import PathLike
from partwise.core.model_file import ModelFile
from partwise.core.workers import cluster, count_jobs, on_cluster, parallel_map
from partwise.detect.scoring import ClassRule
from partwise.imaging.decode import open_planes
from partwise.imaging.octaves import Octaves
from partwise.imaging.samples import pictures_in, reachable, readable
from partwise.training.calibration import Suspect

_ANGLE_STEP = 10


def check_angles(angles: tuple[float, float]) -> None:
    require(
        np.shape(angles) == (2,) and 0 <= angles[1] - angles[0] <= 360,
        f"angles is {angles}, but two angles are needed, the smaller first and at most 360 apart.",
    )


@dataclass(frozen=True, kw_only=True)
class Search:
    """The checked options of one call of `Detector.detect`."""

    threshold: float
    min_size: float | None = None
    max_size: float | None = None
    scale_step: float | None = None
    angles: tuple[float, float] | None = None
    max_detections: int | None = None
    min_neighbours: int | None = None
    jobs: int | None = None

    def __post_init__(self) -> None:
        require(
            0 <= self.threshold <= 1, f"The threshold is {self.threshold}, but scores lie in 0..1."
        )
        for name, size in (("min_size", self.min_size), ("max_size", self.max_size)):
            require(
                size is None or 0 < size < math.inf,
                f"{name} is {size}, but it must be a height in pixels.",
            )
        require(
            (self.min_size or 0) <= (self.max_size or math.inf),
            f"min_size ({self.min_size}) is larger than max_size ({self.max_size}).",
        )
        require(
            self.scale_step is None or 1.01 <= self.scale_step <= 4,
            f"scale_step is {self.scale_step}, but it must lie between 1.01 and 4.",
        )
        if self.angles is not None:
            check_angles(self.angles)
        require(
            self.max_detections is None or self.max_detections >= 1,
            f"max_detections is {self.max_detections}, but it must be at least 1.",
        )
        require(
            (self.min_neighbours or 0) >= 0,
            f"min_neighbours is {self.min_neighbours}, but it must be 0 or more.",
        )
        count_jobs(self.jobs)

    @property
    def turns(self) -> Doubles:
        """The angles to try, evenly spaced."""
        first, last = self.angles or (0, 0)
        turns = np.linspace(first, last, math.ceil((last - first) / _ANGLE_STEP) + 1)
        return turns[:-1] if last - first == 360 else turns


def _name(image: ImageLike) -> str:
    return os.fspath(image) if isinstance(image, str | os.PathLike) else "picture"


def _searched_part(
    image: ImageLike, region: Sequence[float] | None
) -> tuple[Octaves, tuple[int, int], Size]:
    """The part to search, its top left corner, and the size of the whole picture."""
    planes = open_planes(image)
    size = planes.values.shape[2], planes.values.shape[1]
    if region is None:
        return Octaves(planes), (0, 0), size
    require(
        np.shape(region) == (4,) and np.isfinite(region).all(),
        f"region is {region}, not x0, y0, x1, y1.",
    )
    numbers = " ".join(f"{own:g}" for own in region)
    require(
        region[0] < region[2] and region[1] < region[3],
        f"The region {numbers} is empty. Give its left, top, right and bottom, not its size.",
    )
    require(max(region) > 1, f"The region is {numbers}, but it is counted in pixels, not shares.")
    x0, y0, x1, y1 = clip(np.round(region), size).astype(int).tolist()
    if x0 == x1 or y0 == y1:
        raise PictureError(
            f"{_name(image)}: the region {numbers} holds nothing of its {size[0]}x{size[1]} pixels."
        )
    return Octaves(planes.part(x0, y0, x1, y1)), (x0, y0), size


class Detector(ABC):
    """Constructors only store settings, `fit` returns ``self``, and detecting changes nothing.

    Attributes
    ----------
    classes_ : the names of the classes
    thresholds_ : for each class, the score from which `detect` reports an object by default
    training_digests_ : by which evaluation knows the training pictures again
    """

    method: ClassVar[str]
    groups_windows: ClassVar[bool] = False
    outlines: bool = False
    classes_: list[str]
    thresholds_: dict[str, float]
    suspects_: Sequence[Suspect] = ()
    training_digests_: frozenset[str] = frozenset()

    @property
    def threshold_(self) -> float:
        """The lowest of `thresholds_`. Setting it gives every class that threshold."""
        return min(self.thresholds_.values())

    @threshold_.setter
    def threshold_(self, threshold: float) -> None:
        self.thresholds_ = dict.fromkeys(self.classes_, threshold)

    @classmethod
    @abstractmethod
    def published(cls, **settings: Any) -> Self:
        """The method as its paper has it, without our departures."""

    def fit(
        self, dataset: Iterable[Sample], *, jobs: int | None = None, client: Any = None
    ) -> Self:
        """Learn from labelled pictures. With a Dask ``client``, its workers mine negatives."""
        samples = readable(dataset)
        with on_cluster(client):
            self._fit(samples, jobs)
        self.training_digests_ = frozenset(picture_digests(samples, jobs))
        return self

    @abstractmethod
    def _fit(self, dataset: Iterable[Sample], jobs: int | None) -> Self: ...

    @abstractmethod
    def _find(self, picture: Octaves, search: Search) -> Detections:
        """Objects that reach the threshold, best first. More than the limit may be returned."""

    @abstractmethod
    def _heat(self, picture: Octaves, search: Search) -> Floats: ...

    @abstractmethod
    def _to_file(self) -> ModelFile: ...

    @classmethod
    @abstractmethod
    def from_file(cls, file: ModelFile, extractor: Any = None) -> Self:
        """Rebuild a model, checking everything that a kernel will rely on."""

    def detect(
        self,
        image: ImageLike,
        *,
        threshold: float | None = None,
        min_size: float | None = None,
        max_size: float | None = None,
        scale_step: float | None = None,
        angles: tuple[float, float] | None = None,
        region: Sequence[float] | None = None,
        max_detections: int | None = None,
        min_neighbours: int | None = None,
        jobs: int | None = None,
    ) -> Detections:
        """Find objects in a path, a PIL image, an RGB or grey array, a sample or a frame.

        Parameters
        ----------
        threshold
            The lowest score to report; 0 gives the whole ranked list. Default: ``thresholds_``.
        min_size, max_size
            Box heights in pixels. By default the search runs from somewhat below the smaller
            training objects up to the whole picture.
        scale_step
            The ratio between neighbouring sizes that are tried. Larger is faster.
        angles
            Also search rotations in this range of degrees, counter-clockwise as seen.
        region
            ``x0, y0, x1, y1``: search this part of the picture alone.
        max_detections
            Keep only so many of the best. Default: all that reach the threshold.
        min_neighbours
            For a cascade: OpenCV's ``minNeighbors``, in place of the threshold and the limit.
        jobs
            Threads. Default: the cores available to the process.
        """
        self._require_fitted()
        require(
            min_neighbours is None or self.groups_windows,
            f"min_neighbours is for cascades. A {self.method} model takes a threshold.",
        )
        by_class = threshold is None and min_neighbours is None
        if threshold is None:
            threshold = self.threshold_ if min_neighbours is None else 0
        search = Search(
            threshold=threshold,
            min_neighbours=min_neighbours,
            min_size=min_size,
            max_size=max_size,
            scale_step=scale_step,
            angles=angles,
            max_detections=max_detections,
            jobs=jobs,
        )
        image = getattr(image, "image", image)
        picture, corner, size = _searched_part(image, region)
        try:
            found = self._find(picture, search)
        except PictureError as error:  # it does not suit the model
            raise PictureError(f"{_name(image)}: {error}") from error
        if by_class and len(self.classes_) > 1:
            found = found[found.scores >= [self.thresholds_[label] for label in found.labels]]
        found = found[: 0 if picture.is_blank() else max_detections]
        return found if region is None else found.moved(corner, size)

    def heat_map(
        self, image: ImageLike, *, region: Sequence[float] | None = None, **options: Any
    ) -> Floats:
        """The best score of an object centred on each pixel, in the picture's (height, width).

        ``options`` are `detect`'s sizes, scale step and angles.
        """
        self._require_fitted()
        picture, (left, top), (width, height) = _searched_part(image, region)
        margins = (top, height - top - picture.height), (left, width - left - picture.width)
        return np.pad(self._heat(picture, Search(threshold=0, **options)), margins)

    def detect_all(
        self,
        images: Iterable[ImageLike],
        *,
        jobs: int | None = None,
        client: Any = None,
        **options: Any,
    ) -> Iterator[Detections | None]:
        """`detect` over a batch, in order. An unreadable picture gives a warning and None.

        Pictures are taken only as fast as the results are. With a Dask ``client``, its workers
        read and search them.
        """
        client, remaining = client or cluster.get(), pictures_in(images)
        first = list(islice(remaining, count_jobs(jobs)))
        jobs_a_picture = 1 if client else count_jobs(jobs) // max(len(first), 1)

        def attempt(image: ImageLike) -> Detections | PictureError:
            try:
                return self.detect(image, jobs=jobs_a_picture, **options)
            except PictureError as error:
                return error

        every = (reachable(own, client) for own in chain(first, remaining))
        total = len(images) if isinstance(images, Sized) else 0
        for result in parallel_map(attempt, every, jobs, "Detecting", client, total):
            if isinstance(result, PictureError):
                skip_picture(result)
            yield result if isinstance(result, Detections) else None

    def save(self, path: PathLike) -> None:
        """Write the model. An earlier file of that name stays whole until the new one is."""
        self._require_fitted()
        file = self._to_file()
        remembered = {"thresholds": self.thresholds_, "digests": sorted(self.training_digests_)}
        replace(file, header=file.header | remembered).write(path)

    @classmethod
    def restore(cls, file: ModelFile, extractor: Any = None) -> Self:
        """The model that `save` wrote."""
        model = cls.from_file(file, extractor)
        saved = file.header.get("thresholds", model.thresholds_)
        model.thresholds_ = {label: float(saved[label]) for label in model.classes_}
        in_range = all(0 <= threshold <= 1 for threshold in model.thresholds_.values())
        require(in_range, "a threshold is out of range")
        model.training_digests_ = frozenset(map(str, file.header.get("digests", ())))
        return model

    def _common_header(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
        plain = {
            name: np.asarray(value).tolist()
            for name, value in settings.items()
            if not callable(value)
        }
        return {"classes": self.classes_, "threshold": float(self.threshold_), "settings": plain}

    @classmethod
    def _from_common_header(cls, file: ModelFile) -> Self:
        settings = file.header["settings"].items()
        model = cls(
            **{name: tuple(value) if isinstance(value, list) else value for name, value in settings}
        )
        model.classes_, model.threshold_ = file.header["classes"], float(file.header["threshold"])
        named = isinstance(model.classes_, list) and all(
            isinstance(name, str) for name in model.classes_
        )
        require(
            named and 0 < len(model.classes_) == len(set(model.classes_)),
            "its classes are not distinct names",
        )
        require(0 <= model.threshold_ <= 1, "its threshold is out of range")
        return model

    def _rules_from(self, file: ModelFile) -> list[ClassRule]:
        rules = [ClassRule(**rule) for rule in file.header["rules"]]
        require(len(rules) == len(self.classes_), "its classes and their rules differ in number")
        return rules

    def _require_fitted(self) -> None:
        require(
            hasattr(self, "classes_"), "The detector is not trained yet. Call fit(dataset) first."
        )
