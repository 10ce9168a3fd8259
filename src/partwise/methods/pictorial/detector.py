"""The detector that returns an object's points."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from partwise.core.arrays import Doubles
from partwise.core.boxes import as_boxes, sizes
from partwise.core.dataset import Dataset, ImageLike
from partwise.core.errors import require, require_fitted
from partwise.core.model_file import ModelFile
from partwise.core.workers import single_threaded_algebra
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.imaging.octaves import Octaves
from partwise.scanners.templates.base import TemplateDetector
from partwise.scanners.templates.training import Trainer
from partwise.stages.landmarks.learning import has_points, learn_landmarks
from partwise.stages.landmarks.springs import depths_of
from partwise.stages.landmarks.stage import LandmarkPlacing
from partwise.stages.landmarks.structure import Landmarks, Structure
from partwise.training.preparation import prepare

_MAX_CELLS = 1000  # from an object's centre to a point, in a file that is to be believed


@dataclass(kw_only=True, eq=False)
class PictorialStructure(TemplateDetector):
    """Find each object with a template, then place its points on a tree of springs.

    The places ``l`` of the points minimise, exactly::

        sum_k m_k(l_k) + sum_{(j, k) in tree} d_jk(l_j, l_k)

    where ``m_k`` says how badly point k matches there, and ``d_jk`` how far a spring is stretched.
    A detection's ``parts`` hold the ``x, y`` of each point.

    Parameters
    ----------
    graph : "tree" joins the points that move together in the data; "star" ties each to the box.
    realign : search once more, in a frame that is turned and scaled to fit the first result.

    The other settings are `HOGDetector`'s.

    Attributes
    ----------
    part_names_ : the names of the points, in the order of ``parts``
    landmarks_ : for each class, its filters and springs, as `Landmarks`

    References
    ----------
    Fischler and Elschlager, "The Representation and Matching of Pictorial Structures", IEEE
    Transactions on Computers 22(1), 1973. Felzenszwalb and Huttenlocher, "Pictorial Structures for
    Object Recognition", IJCV 61(1), 2005.
    """

    method: ClassVar[str] = "pictorial"

    graph: str = "tree"
    realign: bool = True

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """One search, on gradients alone. The paper has no recipe for finding the objects."""
        recipe: dict[str, Any] = {"features": "hog31", "realign": False}
        return recipe

    def _fit(self, dataset: Dataset, jobs: int | None) -> None:
        """Learn every class of the data set. Each needs some objects with ``points``."""
        require(self.graph in ("tree", "star"), f"graph is {self.graph!r}, not 'tree' or 'star'.")
        data = prepare(dataset, self.seed)
        space = self._choose_space(data)
        names = list(dict.fromkeys(name for own in data.samples for name in own.point_names))
        for label in data.extents:
            require(
                any(has_points(sample, label).any() for sample in data.samples),
                f"No {label} has labelled points, which --method pictorial learns from. Give COCO "
                "keypoints or imglab landmarks, or leave the class out with --label.",
            )
        trainer = Trainer(
            data.samples, self._plan(data, space), space, self._recipe(data, space), jobs
        )
        with single_threaded_algebra():
            trained = trainer.run()
            samples = [data.samples[number] for number in trainer.pictures]
            landmarks = [
                learn_landmarks(
                    samples,
                    label,
                    names,
                    space.finer(),
                    self.graph == "tree",
                    self.realign,
                    trainer.recipe.mirror,
                    self.seed,
                    jobs,
                )
                for label in data.extents
            ]
        self._adopt(trainer, trained)
        self.part_names_, self.landmarks_ = names, landmarks
        self.stages_ = (LandmarkPlacing(names, landmarks, space.finer()),)

    def locate(self, image: ImageLike, boxes: ArrayLike, label: str | None = None) -> Doubles:
        """The points of objects whose boxes are known, in shape (boxes, points, 2)."""
        require_fitted(self, "classes_")
        known = as_boxes(boxes)
        require(
            np.isfinite(known).all() and (sizes(known) > 0).all(), "Every box must have an area."
        )
        require(
            label in self.classes_ or (label is None and len(self.classes_) == 1),
            f"label is {label!r}, but it must be one of: {', '.join(self.classes_)}.",
        )
        found = Candidates.of_class(
            self.classes_.index(label or self.classes_[0]), known, np.ones(len(known))
        )
        search = SearchOptions(threshold=0, jobs=1)
        return self.stages_[0].describe(Octaves.of(image), found, search).column("parts")

    def _write(self, file: ModelFile) -> None:
        super()._write(file)
        arrays: dict[str, NDArray[Any]] = {}
        for label, landmarks in enumerate(self.landmarks_):
            arrays[f"points.{label}.extent"] = landmarks.extent
            arrays[f"points.{label}.columns"] = landmarks.columns
            for number, structure in enumerate(landmarks.structures):
                for own in fields(structure):
                    value = np.atleast_1d(getattr(structure, own.name))
                    arrays[f"points.{label}.{number}.{own.name}"] = value
        file.header["points"] = self.part_names_
        file.add(**arrays)

    def _read(self, file: ModelFile, extractor: Any) -> None:
        super()._read(file, extractor)
        self.part_names_, self.landmarks_ = list(map(str, file.header["points"])), []
        self.stages_ = (LandmarkPlacing(self.part_names_, self.landmarks_, self.space_.finer()),)
        for label in range(len(self.classes_)):
            extent = file.array(f"points.{label}.extent", np.float64, 2)
            columns = file.indices(f"points.{label}.columns", 0, len(self.part_names_), None)
            require(extent.min() > 0 and len(columns), "a class has no extent or no points")
            structures = [
                _unpack_structure(file, f"points.{label}.{number}", len(columns), self.space_.depth)
                for number in range(1 + bool(self.realign))
            ]
            self.landmarks_.append(Landmarks(extent, columns, structures))


def _unpack_structure(file: ModelFile, name: str, count: int, depth: int) -> Structure:
    means, tethers, springs = (
        file.array(f"{name}.{own}", np.float64, count, 2) for own in ("means", "tethers", "springs")
    )
    filters = file.array(f"{name}.filters", np.float32, count, None, None, depth)
    parents = file.indices(f"{name}.parents", -1, count, count)
    (reach,) = file.indices(f"{name}.reach", 1, 100, 1).tolist()
    require(depths_of(parents).max() < count, f"the points of {name} form no tree")
    square = 0 < filters.shape[1] == filters.shape[2] < 100
    require(square and np.abs(means).max() < _MAX_CELLS, f"{name} is out of range")
    return Structure(means, reach, filters, parents, tethers, springs)
