"""What every detector is: a proposer, optional stages, and one ending."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.dataset import Dataset, ImageLike, Sample, are_dots, name_of
from partwise.core.detections import Detections
from partwise.core.digests import picture_digests
from partwise.core.errors import PictureError, require, require_fitted, warn
from partwise.core.files import PathLike
from partwise.core.methods import stage_class
from partwise.core.model_file import ModelFile
from partwise.core.settings import Configurable
from partwise.core.workers import on_cluster, parallel_map, single_threaded_algebra
from partwise.detect.candidates import Candidates
from partwise.detect.ending import Ending
from partwise.detect.heat import FAINTEST, spot_map
from partwise.detect.options import SearchOptions, check_angles
from partwise.detect.region import mostly_inside, searched_part
from partwise.detect.saving import read_common, write_common
from partwise.detect.scoring import ClassRule, Suspect
from partwise.detect.stage import Stage
from partwise.detect.standing import stand_upright
from partwise.detect.turning import EIGHTHS, Turning, have_turned_boxes, lie_every_way
from partwise.imaging.octaves import Octaves
from partwise.imaging.samples import decodable, map_pictures, readable

StageName = Literal["rescore", "outline", "landmarks"]
# Given an upright picture, each class's lowest useful raw score, and a number of jobs.
Proposer = Callable[[Octaves, Doubles, int | None], Candidates]


@dataclass(kw_only=True, eq=False)
class Detector(Configurable, ABC):
    """The base of every detector: ``propose -> stages -> calibrate, suppress, report``.

    Constructors only store settings, `fit` returns ``self``, and detecting changes nothing. A
    method supplies ``_fit``, ``_proposer``, ``_write`` and ``_read``.

    Parameters
    ----------
    rotate : {"auto", "none", "any"}, default "auto"
        "any" finds objects at every angle, by learning them upright and searching all angles.
    stages : tuple of {"rescore", "outline", "landmarks"}, default ()
        Further steps to learn after the method's own, in order.

    Attributes
    ----------
    classes_ : list of str
        The names of the classes.
    rules_ : list of ClassRule
        For each class, its limits of suppression and its calibration.
    thresholds_ : dict
        For each class, the score from which `detect` reports an object by default.
    stages_ : tuple of Stage
        The trained stages, the method's own first.
    suspects_ : sequence of Suspect
        Places in the training pictures that may lack a label, likeliest first.
    training_digests_ : frozenset of str
        By which evaluation knows the training pictures again.
    turning_ : {"upright", "searched", "any", "predicted"}
        Whether it finds upright objects, searches all angles by default, or finds objects at any
        angle at once: in upright boxes, or in turned ones.
    nominal_ : bool
        Whether it learned from dots, so that its boxes tell places but no sizes.

    Examples
    --------
    >>> isinstance(pw.load("face"), pw.Detector)
    True
    """

    method: ClassVar[str]
    groups_windows: ClassVar[bool] = False
    searches_angles: ClassVar[bool] = True

    rotate: Literal["auto", "none", "any"] = "auto"
    stages: tuple[StageName, ...] = ()

    def __post_init__(self) -> None:
        self.classes_: list[str]
        self.rules_: list[ClassRule]
        self.thresholds_: dict[str, float]
        self._forget()

    def _forget(self) -> None:
        self.stages_: tuple[Stage, ...] = ()
        self.suspects_: Sequence[Suspect] = ()
        self.training_digests_: frozenset[str] = frozenset()
        self.turning_: Turning = "upright"
        self.nominal_ = False

    def _orient(self, samples: Dataset) -> Dataset:
        """Set ``turning_``, and return the samples to learn from."""
        wants_any = self.rotate == "any"
        if not self.searches_angles:
            require(not wants_any, f"The {self.method} method cannot learn every angle.")
        elif wants_any and have_turned_boxes(samples):
            self.turning_ = "searched"
            return stand_upright(samples)
        elif lie_every_way(samples, EIGHTHS):
            self.turning_ = "any"
        elif wants_any:
            self.turning_ = "searched"
        return samples

    @abstractmethod
    def _fit(self, samples: Dataset, jobs: int | None) -> None:
        """Set ``classes_``, ``rules_``, ``thresholds_`` and any ``stages_``. All files open."""

    @abstractmethod
    def _proposer(self, search: SearchOptions) -> Proposer:
        """Prepare one search. The result is called once for each angle, perhaps on threads."""

    @abstractmethod
    def _write(self, file: ModelFile) -> None:
        """Add what the method learned. Settings, classes and rules are there already."""

    @abstractmethod
    def _read(self, file: ModelFile, extractor: Any) -> None:
        """Restore what `_write` added, checking everything that a kernel will rely on."""

    @classmethod
    def published(cls, **settings: Any) -> Self:
        """Make the method as its paper has it, without our departures.

        Parameters
        ----------
        **settings
            Changes to that recipe.

        Returns
        -------
        An untrained detector.

        Examples
        --------
        >>> pw.HOGDetector.published().features
        'dalal-triggs'
        """
        return cls(**cls._published_settings(settings) | settings)

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {}

    @property
    def threshold_(self) -> float:
        """The lowest of `thresholds_`. Setting it gives every class that threshold."""
        return min(self.thresholds_.values())

    @threshold_.setter
    def threshold_(self, threshold: float) -> None:
        self.thresholds_ = dict.fromkeys(self.classes_, threshold)

    @property
    def outlines(self) -> bool:
        """Whether detections have masks."""
        return any(stage.outlines for stage in self.stages_)

    def fit(
        self, dataset: Iterable[Sample], *, jobs: int | None = None, client: Any = None
    ) -> Self:
        """Learn every class of some labelled pictures. An unreadable one is named and left out.

        Parameters
        ----------
        dataset : iterable of Sample
        jobs : int, optional
            Threads. Default: the cores available to the process. The model does not depend on it.
        client : dask.distributed.Client, optional
            Its workers mine the negatives.

        Returns
        -------
        self

        Examples
        --------
        >>> pw.HOGDetector().fit(pw.read_dataset("train.json")[:4]).classes_
        ['flag']
        """
        self._check_settings()
        require(self.stages.count("rescore") <= 1, "stages names rescore more than once.")
        samples = decodable(readable(dataset), jobs)
        for name in self.stages:
            stage_class(name).require_labels(samples, samples.counts())
        self._forget()
        self.nominal_ = are_dots(samples)
        with on_cluster(client), single_threaded_algebra():
            lessons = self._orient(samples)
            self._fit(lessons, jobs)
            for name in self.stages:
                self.stages_ += (stage_class(name).learn(self, lessons, jobs),)
        self.training_digests_ = frozenset(picture_digests(samples, jobs))
        return self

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
        """Find the objects in one picture.

        Parameters
        ----------
        image : path, PIL image, RGB or grey array, Sample or Frame
        threshold : float, optional
            The lowest score to report; 0 gives the whole ranked list. Default: ``thresholds_``.
        min_size, max_size : float, optional
            Box heights in pixels. By default the search runs from somewhat below the smaller
            training objects up to the whole picture.
        scale_step : float, optional
            The ratio between neighbouring sizes that are tried. Larger is faster.
        angles : (float, float), optional
            Also search rotations in this range of degrees, counter-clockwise as seen. A model
            whose training objects lay at every angle needs none, and takes none.
        region : (x0, y0, x1, y1), optional
            Search this part of the picture alone.
        max_detections : int, optional
            Keep only so many of the best. Default: all that reach the threshold.
        min_neighbours : int, optional
            For a cascade: OpenCV's ``minNeighbors``, in place of the threshold.
        jobs : int, optional
            Threads. Default: the cores available to the process.

        Returns
        -------
        Detections
            Best first.

        Examples
        --------
        >>> pw.load("model.pw").detect("photo.png").counts()
        {'flag': 2}
        """
        require_fitted(self, "classes_")
        require(
            min_neighbours is None or self.groups_windows,
            f"min_neighbours is for cascades. A {self.method} model takes a threshold.",
        )
        if threshold is None and min_neighbours is not None:
            threshold = 0
        search = SearchOptions(
            threshold=self.threshold_ if threshold is None else threshold,
            min_neighbours=min_neighbours,
            min_size=min_size,
            max_size=max_size,
            scale_step=scale_step,
            angles=self._angles_to_search(angles),
            max_detections=max_detections,
            jobs=jobs,
        )
        ending = replace(self._ending(search), turned=self.turning_ == "predicted")
        if threshold is None:
            ending = replace(ending, thresholds=[self.thresholds_[name] for name in self.classes_])
        image = getattr(image, "image", image)
        picture, corner, whole_size = searched_part(image, region)
        try:
            found = self._find(picture, search, ending)
        except PictureError as error:  # it does not suit the model
            raise PictureError(f"{name_of(image)}: {error}") from error
        return found if region is None else found.moved(corner, whole_size)

    def _angles_to_search(self, angles: tuple[float, float] | None) -> tuple[float, float] | None:
        if angles is None:
            return (-180, 180) if self.turning_ == "searched" else None
        if self.turning_ in ("upright", "searched"):
            return angles
        check_angles(angles)
        # Turned searches would add nothing but false positives, and boxes that are too large.
        warn("This model learned objects at every angle, so one upright search finds them all.")
        return 0, 0

    def _ending(self, search: SearchOptions) -> Ending:
        return Ending(self.rules_, [search.threshold] * len(self.rules_), search)

    def _find(self, picture: Octaves, search: SearchOptions, ending: Ending) -> Detections:
        found = ending.select(self._candidates(picture, search, ending.floors), picture.size)
        if picture.is_blank():
            found = found[:0]
        for stage in self.stages_:
            found = stage.describe(picture, found, search)
        return replace(ending.report(found, self.classes_, picture.size), nominal=self.nominal_)

    def _candidates(self, picture: Octaves, search: SearchOptions, floors: Doubles) -> Candidates:
        """What the proposer finds and the stages make of it, best first, with raw scores."""
        for stage in reversed(self.stages_):
            floors = stage.floors(floors)
        candidates = self._propose(picture, search, floors)
        for stage in self.stages_:
            candidates = stage.revise(picture, candidates, search)
        return candidates

    def _propose(self, picture: Octaves, search: SearchOptions, floors: Doubles) -> Candidates:
        proposer = self._proposer(search)
        turns = search.turns.tolist()
        jobs_a_turn = search.jobs if len(turns) == 1 else 1

        def propose_at(angle: float) -> Candidates:
            upright, to_picture = picture.turned_back(angle)
            found = proposer(upright, floors, jobs_a_turn).turned(angle, to_picture)
            return mostly_inside(found, picture.size) if angle % 90 else found

        return Candidates.join(parallel_map(propose_at, turns, search.jobs))

    def heat_map(
        self, image: ImageLike, *, region: Sequence[float] | None = None, **options: Any
    ) -> Floats:
        """Map the best score of an object that is centred on each pixel.

        Parameters
        ----------
        image : path, PIL image or array
        region : (x0, y0, x1, y1), optional
            Search this part alone, and leave the rest 0.
        **options
            The sizes, scale step and angles of `detect`.

        Returns
        -------
        (height, width) floats in 0..1

        Examples
        --------
        >>> pw.load("model.pw").heat_map("photo.png").shape
        (160, 200)
        """
        require_fitted(self, "classes_")
        picture, (left, top), (width, height) = searched_part(image, region)
        margins = (top, height - top - picture.height), (left, width - left - picture.width)
        options["angles"] = self._angles_to_search(options.get("angles"))
        search = SearchOptions(threshold=0, **options)
        # A stage that changes the scores leaves the method's own map out of date.
        draw = Detector._heat if "rescore" in self.stages else type(self)._heat
        return np.pad(draw(self, picture, search), margins)

    def _heat(self, picture: Octaves, search: SearchOptions) -> Floats:
        floors = np.array([rule.raw_score(FAINTEST) for rule in self.rules_])
        return spot_map(self._candidates(picture, search, floors), self.rules_, picture.size)

    def detect_all(
        self,
        images: Iterable[ImageLike],
        *,
        jobs: int | None = None,
        client: Any = None,
        **options: Any,
    ) -> Iterator[Detections | None]:
        """Run `detect` over a batch, taking pictures only as fast as the results are taken.

        Parameters
        ----------
        images : iterable of paths, PIL images, arrays, samples or frames
        jobs : int, optional
            Threads. Default: the cores available to the process.
        client : dask.distributed.Client, optional
            Its workers read and search the pictures.
        **options
            For `detect`.

        Yields
        ------
        Detections or None
            In order. An unreadable picture gives a warning and None.

        Examples
        --------
        >>> [len(found) for found in pw.load("model.pw").detect_all(["photo.png"] * 2)]
        [2, 2]
        """

        def detect(image: ImageLike, jobs: int) -> Detections:
            return self.detect(image, jobs=jobs, **options)

        return map_pictures(detect, images, jobs, "Detecting", client)

    def save(self, path: PathLike) -> None:
        """Write the model. An earlier file of that name stays whole until the new one is.

        Parameters
        ----------
        path : str or Path

        Examples
        --------
        >>> pw.load("model.pw").save("copy.pw")
        """
        self._to_file().write(path)

    def _to_file(self) -> ModelFile:
        require_fitted(self, "classes_")
        file = write_common(self)
        self._write(file)
        added = self.stages_[len(self.stages_) - len(self.stages) :]
        for name, stage in zip(self.stages, added, strict=True):
            stage.write(file.section(f"stage.{name}"))
        return file

    @classmethod
    def _from_file(cls, file: ModelFile, extractor: Any = None) -> Self:
        model = read_common(cls, file)
        model._read(file, extractor)
        for name in model.stages:
            stage = stage_class(name).read(file.section(f"stage.{name}"), model, extractor)
            model.stages_ += (stage,)
        require(len(model.rules_) == len(model.classes_), "its classes and rules differ in number")
        return model
