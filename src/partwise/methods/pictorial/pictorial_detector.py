"""The detector that returns an object's points."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from partwise.core.arrays import Doubles
from partwise.core.boxes import as_boxes, sizes
from partwise.core.dataset import Dataset, ImageLike
from partwise.core.errors import require, require_fitted
from partwise.core.model_file import ModelFile
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.imaging.octaves import Octaves
from partwise.scanners.templates.template_detector import SlidingWindowDetector
from partwise.scanners.templates.template_training import TemplateTrainer
from partwise.stages.landmarks.landmarks_stage import LandmarkPlacing
from partwise.stages.landmarks.learning import LandmarkTrainer
from partwise.training.preparation import prepare


@dataclass(kw_only=True, eq=False)
class PictorialStructure(SlidingWindowDetector):
    """Find each object with a template, then place its points on a tree of springs.

    The places ``l`` of the points minimise, exactly::

        sum_k m_k(l_k) + sum_{(j, k) in tree} d_jk(l_j, l_k)

    where ``m_k`` says how badly point k matches there, and ``d_jk`` how far a spring is stretched.
    A detection's ``parts`` hold the ``x, y`` of each point.

    Parameters
    ----------
    graph : {"tree", "star"}, default "tree"
        A tree joins the points that move together in the data; a star ties each to the box.
    realign : bool, default True
        Search once more, in a frame that is turned and scaled to fit the first result.
    features : {"colour-hog", "hog31", "dalal-triggs"} or DenseExtractor, optional
        Default: "colour-hog" if the pictures are in colour, and "hog31" otherwise.
    mirror : bool, optional
        Whether mirror images belong to the class. Default: yes, unless the labels say otherwise.
    cell_size : int, optional
        In pixels. Default: from the boxes.
    jitter : bool, default True
        Add shifted, scaled, turned and cut copies of each object.
    C : float, default 0.01
        The cost of a negative inside the SVM's margin.
    seed : int, default 0
        The same seed gives the same model, with any number of jobs.
    rotate : {"auto", "none", "any"}, default "auto"
        "any" finds objects at every angle, by learning them upright and searching all angles.
    stages : tuple of {"rescore", "outline", "landmarks"}, default ()
        Further steps to learn after the method's own, in order.

    Attributes
    ----------
    part_names_ : list of str
        The names of the points, in the order of ``parts``.
    landmarks_ : list of Landmarks
        For each class, its filters and springs.

    References
    ----------
    Fischler and Elschlager, "The Representation and Matching of Pictorial Structures", IEEE
    Transactions on Computers 22(1), 1973. Felzenszwalb and Huttenlocher, "Pictorial Structures for
    Object Recognition", IJCV 61(1), 2005.

    Examples
    --------
    >>> model = pw.PictorialStructure(realign=False).fit(pw.read_dataset("train.json")[:3])
    >>> model.detect("photo.png").parts.shape[1:]
    (5, 2)
    """

    method: ClassVar[str] = "pictorial"

    graph: Literal["tree", "star"] = "tree"
    realign: bool = True

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """One search, on gradients alone. The paper has no recipe for finding the objects."""
        return {"features": "hog31", "realign": False}

    def _fit(self, samples: Dataset, jobs: int | None) -> None:
        data = prepare(samples, self.seed)
        LandmarkPlacing.require_labels(data.samples, data.extents)
        space = self._choose_space(data)
        recipe = self._recipe(data, space)
        boxes = TemplateTrainer(data.samples, self._plan(data, space), space, recipe, jobs)
        self._adopt(boxes, boxes.run())
        tree = self.graph == "tree"
        points = LandmarkTrainer(
            data.samples, space.finer(), recipe.mirror, self.seed, jobs, tree, self.realign
        )
        self._keep(LandmarkPlacing.trained_by(points, self.classes_))

    def _keep(self, placing: LandmarkPlacing) -> None:
        self._placing = placing
        self.stages_ = (placing,)
        self.part_names_ = placing.names
        self.landmarks_ = placing.by_class

    def locate(self, image: ImageLike, boxes: ArrayLike, label: str | None = None) -> Doubles:
        """Place the points of objects whose boxes are known.

        Parameters
        ----------
        image : path, PIL image or array
        boxes : (n, 4) numbers
            ``x0, y0, x1, y1``.
        label : str, optional
            The objects' class, if the model has several.

        Returns
        -------
        (n, points, 2) floats

        Examples
        --------
        >>> model = pw.PictorialStructure(realign=False).fit(pw.read_dataset("train.json")[:3])
        >>> model.locate("photo.png", [[20, 30, 64, 86]]).shape
        (1, 5, 2)
        """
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
        return self._placing.describe(Octaves.of(image), found, search).column("parts")

    def _write(self, file: ModelFile) -> None:
        super()._write(file)
        self._placing.write_points(file)

    def _read(self, file: ModelFile, extractor: Any) -> None:
        super()._read(file, extractor)
        space = self.space_.finer()
        self._keep(LandmarkPlacing.read_points(file, len(self.classes_), space, self.realign))
