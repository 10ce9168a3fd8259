"""The sliding-window detector with HOG templates."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike

from partwise.core.arrays import Doubles, Floats
from partwise.core.dataset import Dataset, ImageLike
from partwise.core.errors import require, require_fitted
from partwise.core.workers import single_threaded_algebra
from partwise.detect.scoring import ClassRule
from partwise.features.dalal_triggs import DalalTriggsHOG
from partwise.features.dense import DenseExtractor, FeatureSpace
from partwise.imaging.decode import as_image
from partwise.methods.hog.opencv import template_from_opencv
from partwise.scanners.templates.base import SCALE_STEP, TemplateDetector
from partwise.scanners.templates.training import Trainer
from partwise.search.filter_bank import MAX_WINDOW_SIDE, FilterBank
from partwise.training.preparation import prepare


@dataclass(kw_only=True, eq=False)
class HOGDetector(TemplateDetector):
    """Slide linear templates over a pyramid of gradient histograms.

    A window with features ``x`` scores ``max_k (w_k . x + b_k)`` over a class's components. Each
    ``w_k`` minimises ``|w|^2 / 2 + C sum_i max(0, 1 - y_i (w . x_i + b))`` over jittered objects
    and the hard negatives of the training pictures.

    Parameters
    ----------
    features : "colour-hog", "hog31", "dalal-triggs", or a `DenseExtractor`. Default:
        "colour-hog" if the pictures are in colour, and "hog31" otherwise.
    mirror : whether mirror images belong to the class. Default: yes, unless the labels say
        otherwise.
    sides : learn a left-facing and a right-facing filter, not one symmetric filter.
    components : the number of shapes in each class. Default: from the boxes.
    window : width and height in pixels of a single window, context included. Default: from
        the boxes.
    cell_size : in pixels. Default: from the boxes.
    jitter : add shifted, scaled, turned and cut copies of each object.
    refine : improve boxes by regression, and by the votes of suppressed windows.
    C : the cost of a negative inside the SVM's margin.
    seed : the same seed gives the same model, with any number of jobs.

    Attributes
    ----------
    templates_ : the learned filters, as `Template` objects
    rules_ : for each class, its suppression limits and its calibration
    suspects_ : places in the training pictures that may lack a label, likeliest first

    References
    ----------
    Dalal and Triggs, "Histograms of Oriented Gradients for Human Detection", CVPR 2005.
    """

    method: ClassVar[str] = "hog"

    sides: bool = True
    components: int | None = None
    window: tuple[int, int] | None = None
    refine: bool = True

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Dalal and Triggs's features in one symmetric window, without jitter or regression."""
        recipe: dict[str, Any] = {"features": "dalal-triggs", "cell_size": 8, "components": 1}
        recipe |= {"sides": False, "jitter": False, "refine": False}
        return recipe

    @classmethod
    def from_opencv(
        cls,
        vector: ArrayLike,
        window: tuple[int, int] = (64, 128),
        gamma: bool = True,
        *,
        label: str = "object",
        cell_size: int = 8,
    ) -> Self:
        """Run the ``svmDetector`` of a ``cv2.HOGDescriptor`` with 9 bins and blocks of 2 x 2 cells.

        ``window`` is its ``winSize`` and ``gamma`` its ``gammaCorrection``. A detection's score
        is the sigmoid of OpenCV's weight, so the threshold of 0.5 is its ``hitThreshold`` of 0.
        """
        features = DalalTriggsHOG(cell_size=cell_size, gamma=gamma, opencv=True)
        model = cls(features=features, window=window)
        space = model._make_space(features, [])
        model.space_, model.templates_ = space, [template_from_opencv(vector, window, space)]
        model.rules_ = [ClassRule()]
        model.classes_, model.threshold_ = [label], 0.5
        return model

    def _fit(self, dataset: Dataset, jobs: int | None) -> None:
        """Learn every class of the data set. Its pictures' other parts serve as negatives."""
        data = prepare(dataset, self.seed)
        space = self._choose_space(data)
        plans = self._plan(data, space, self.components, self.window)
        recipe = self._recipe(data, space, self.sides, self.refine)
        with single_threaded_algebra():
            trainer = Trainer(data.samples, plans, space, recipe, jobs)
            self._adopt(trainer, trainer.run())

    def _make_space(
        self, features: str | DenseExtractor, extents: list[Doubles], bands: int = 3
    ) -> FeatureSpace:
        space = super()._make_space(features, extents, bands)
        allowed = range((1 + space.trim) * space.cell, MAX_WINDOW_SIDE * space.cell + 1)
        require(
            self.window is None
            or (len(self.window) == 2 and all(side in allowed for side in self.window)),
            f"window is {self.window}, but a width and a height from {allowed[0]} to {allowed[-1]} "
            "px are needed.",
        )
        return space

    def window_scores(self, image: ImageLike) -> list[Floats]:
        """Each template's raw score for the windows wholly inside the picture, at its own scale.

        Entry ``[i, j]`` belongs to the window whose top left pixel is ``cell_size * (j, i)``.
        """
        require_fitted(self, "classes_")
        grid = self.space_.describe(as_image(image))
        return FilterBank(self.templates_, self.space_, SCALE_STEP).scores_inside(grid)
