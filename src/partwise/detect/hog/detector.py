"""The sliding-window detector with HOG templates."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from partwise.core.arrays import Doubles, Floats
from partwise.core.dataset import ImageLike, Sample
from partwise.core.detections import Detections
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.core.workers import single_threaded_algebra
from partwise.detect import windows
from partwise.detect.base import Detector, Search
from partwise.detect.hog.layout import plan_templates
from partwise.detect.hog.opencv import template_from_opencv
from partwise.detect.hog.recipe import Recipe
from partwise.detect.hog.storage import pack_templates, unpack_templates
from partwise.detect.hog.training import Trainer
from partwise.detect.preparation import prepare
from partwise.detect.scoring import ClassRule
from partwise.detect.sizes import choose_cell_size
from partwise.features.catalogue import dense_extractor, describe_extractor, restore_extractor
from partwise.features.dalal_triggs import DalalTriggsHOG
from partwise.features.dense import DenseExtractor, FeatureSpace
from partwise.imaging.decode import as_image
from partwise.imaging.resample import Octaves
from partwise.search.filter_bank import MAX_WINDOW_SIDE, FilterBank

_SCALE_STEP = 2 ** (1 / 8)


@dataclass(kw_only=True, eq=False)
class HOGDetector(Detector):
    """Slide linear templates over a pyramid of gradient histograms.

    A window with features ``x`` scores ``max_k (w_k . x + b_k)`` over a class's components. Each
    ``w_k`` minimises ``|w|^2 / 2 + C sum_i max(0, 1 - y_i (w . x_i + b))`` over jittered objects
    and the hard negatives of the training pictures.

    Parameters
    ----------
    features : "colour-hog", "hog31", "dalal-triggs", or a `DenseExtractor`. Default:
        "colour-hog" if the pictures are in colour, and "hog31" otherwise.
    mirror : whether mirror images belong to the class. Turn it off for handed objects.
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

    features: str | DenseExtractor | None = None
    mirror: bool = True
    sides: bool = True
    components: int | None = None
    window: tuple[int, int] | None = None
    cell_size: int | None = None
    jitter: bool = True
    refine: bool = True
    C: float = 0.01
    seed: int = 0

    @classmethod
    def published(cls, **settings: Any) -> Self:
        """Dalal and Triggs's features in one symmetric window, without jitter or regression."""
        recipe: dict[str, Any] = {"features": "dalal-triggs", "cell_size": 8, "components": 1}
        recipe |= {"sides": False, "jitter": False, "refine": False}
        return cls(**recipe | settings)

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
        model.space_ = model._make_space(features, [])
        model.templates_ = [template_from_opencv(vector, window, model.space_)]
        model.classes_, model.rules_, model.threshold_ = [label], [ClassRule()], 0.5
        return model

    def fit(self, dataset: Iterable[Sample], *, jobs: int | None = None) -> Self:
        """Learn every class of the data set. Its pictures' other parts serve as negatives."""
        require(0 < self.C < np.inf, f"C is {self.C}, but it must be positive.")
        require(
            self.components in (None, *range(1, 17)),
            f"components is {self.components}, not 1 to 16.",
        )
        data = prepare(dataset, self.seed)
        space = self._make_space(
            self.features or data.suitable_features(), list(data.extents.values())
        )
        plans = {
            # A crop has no real surroundings to learn from.
            name: plan_templates(
                label, own, space, int(name not in data.cropped), self.components, self.window
            )
            for label, (name, own) in enumerate(data.extents.items())
        }
        mirrored = self.mirror and space.can_mirror
        recipe = Recipe(
            mirror=self.mirror,
            sides=mirrored and self.sides,
            symmetric=mirrored and not self.sides,
            jitter=self.jitter,
            refine=self.refine,
            cost=self.C,
            seed=self.seed,
        )
        with single_threaded_algebra():
            trained = Trainer(data.samples, plans, space, recipe, jobs).run()
        self.templates_, self.rules_, self.threshold_, self.suspects_ = trained
        self.classes_, self.space_ = list(plans), space
        return self

    def _make_space(self, features: str | DenseExtractor, extents: list[Doubles]) -> FeatureSpace:
        if isinstance(features, str):
            features = dense_extractor(
                features, cell_size=self.cell_size or choose_cell_size(extents)
            )
        space = FeatureSpace(features)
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
        self._require_fitted()
        grid = self.space_.describe(as_image(image))
        return FilterBank(self.templates_, self.space_, _SCALE_STEP).scores_inside(grid)

    def _bank(self, search: Search) -> FilterBank:
        step = search.scale_step or _SCALE_STEP
        return FilterBank(self.templates_, self.space_, step, search.min_size, search.max_size)

    def _find(self, picture: Octaves, search: Search) -> Detections:
        return windows.find_objects(
            picture, self._bank(search), self.classes_, self.rules_, self.threshold_, search
        )

    def _heat(self, picture: Octaves, search: Search) -> Floats:
        return windows.heat_map(picture, self._bank(search), self.rules_, search)

    def _to_file(self) -> ModelFile:
        entries, arrays = pack_templates(self.templates_)
        header = {
            **self._common_header(),
            "features": describe_extractor(self.space_.extractor),
            "rules": [asdict(rule) for rule in self.rules_],
            "templates": entries,
        }
        return ModelFile(self.method, header, arrays)

    @classmethod
    def from_file(cls, file: ModelFile, extractor: Any = None) -> Self:
        model = cls._from_common_header(file)
        model.space_ = FeatureSpace(restore_extractor(file.header["features"], extractor))
        if "features" not in file.header["settings"]:
            model.features = model.space_.extractor
        model.rules_ = [ClassRule(**rule) for rule in file.header["rules"]]
        require(
            len(model.rules_) == len(model.classes_), "its classes and their rules differ in number"
        )
        model.templates_ = unpack_templates(file, len(model.classes_), model.space_.depth)
        return model
