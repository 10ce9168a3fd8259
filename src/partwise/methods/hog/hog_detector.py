"""The sliding-window detector with HOG templates."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from partwise.core.arrays import Floats
from partwise.core.dataset import Dataset, ImageLike
from partwise.core.errors import require, require_fitted
from partwise.detect.scoring import ClassRule
from partwise.features.dalal_triggs import BINS, DalalTriggsHOG
from partwise.features.dense import FeatureSpace
from partwise.imaging.decode import as_image
from partwise.scanners.templates.template_detector import (
    SCALE_STEP,
    ComponentCount,
    SlidingWindowDetector,
)
from partwise.scanners.templates.template_training import TemplateTrainer
from partwise.search.filter_bank import MAX_WINDOW_SIDE, FilterBank, Template
from partwise.training.preparation import prepare


@dataclass(kw_only=True, eq=False)
class HOGDetector(SlidingWindowDetector):
    """Slide linear templates over a pyramid of gradient histograms.

    A window with features ``x`` scores ``max_k (w_k . x + b_k)`` over a class's components. Each
    ``w_k`` minimises ``|w|^2 / 2 + C sum_i max(0, 1 - y_i (w . x_i + b))`` over jittered objects
    and the hard negatives of the training pictures.

    Parameters
    ----------
    sides : bool, default True
        Learn a left-facing and a right-facing filter, not one symmetric filter.
    components : int, optional
        The number of shapes in each class, 1 to 16. Default: from the boxes.
    window : (int, int), optional
        Width and height in pixels of a single window, context included. Default: from the boxes.
    refine : bool, default True
        Improve boxes by regression, and by the votes of suppressed windows.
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
    templates_ : list of Template
        The learned filters. `Detector` lists what every detector has.

    References
    ----------
    Dalal and Triggs, "Histograms of Oriented Gradients for Human Detection", CVPR 2005.

    Examples
    --------
    >>> model = pw.HOGDetector().fit(pw.read_dataset("train.json")[:4])
    >>> model.detect("photo.png").counts()
    {'flag': 2}
    """

    method: ClassVar[str] = "hog"

    sides: bool = True
    components: ComponentCount | None = None
    window: tuple[int, int] | None = None
    refine: bool = True

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Dalal and Triggs's features in one symmetric window, without jitter or regression."""
        features = {"features": "dalal-triggs", "cell_size": 8}
        return features | {"components": 1, "sides": False, "jitter": False, "refine": False}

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

        A detection's score is the sigmoid of OpenCV's weight, so the threshold of 0.5 is its
        ``hitThreshold`` of 0.

        Parameters
        ----------
        vector : array of floats
            The weights, with or without the bias at the end.
        window : (int, int), default (64, 128)
            The descriptor's ``winSize``.
        gamma : bool, default True
            Its ``gammaCorrection``.
        label : str, default "object"
            The name of the class.
        cell_size : int, default 8
            Its ``cellSize``, in pixels.

        Returns
        -------
        HOGDetector
            Ready to detect.

        Examples
        --------
        >>> pw.HOGDetector.from_opencv(np.zeros(3781), label="person").classes_
        ['person']
        """
        features = DalalTriggsHOG(cell_size=cell_size, gamma=gamma, opencv=True)
        model = cls(features=features, window=window)
        model._check_settings()
        model.space_ = FeatureSpace(features)
        model._check_window(model.space_)
        model.templates_ = [template_from_opencv(vector, window, model.space_)]
        model.rules_ = [ClassRule()]
        model.classes_ = [label]
        model.threshold_ = 0.5
        return model

    def _fit(self, samples: Dataset, jobs: int | None) -> None:
        data = prepare(samples, self.seed)
        space = self._choose_space(data)
        self._check_window(space)
        plans = self._plan(data, space, self.components, self.window)
        recipe = self._recipe(data, space, self.sides, self.refine)
        trainer = TemplateTrainer(data.samples, plans, space, recipe, jobs)
        self._adopt(trainer, trainer.run())

    def _check_window(self, space: FeatureSpace) -> None:
        allowed = range((1 + space.trim) * space.cell, MAX_WINDOW_SIDE * space.cell + 1)
        require(
            all(side in allowed for side in self.window or ()),
            f"window is {self.window}, but a width and a height from {allowed[0]} to {allowed[-1]} "
            "px are needed.",
        )

    def window_scores(self, image: ImageLike) -> list[Floats]:
        """Score the windows that lie wholly inside a picture, at its own scale.

        Parameters
        ----------
        image : path, PIL image or array

        Returns
        -------
        list of (rows, columns) floats
            Each template's raw scores. Entry ``[i, j]`` belongs to the window whose top left pixel
            is ``cell_size * (j, i)``.

        Examples
        --------
        >>> pw.HOGDetector.from_opencv(np.zeros(3781)).window_scores("photo.png")[0].shape
        (5, 18)
        """
        require_fitted(self, "classes_")
        grid = self.space_.describe(as_image(image))
        return FilterBank(self.templates_, self.space_, SCALE_STEP).correlator.inside(grid)


def template_from_opencv(
    vector: ArrayLike, window: tuple[int, int], space: FeatureSpace
) -> Template:
    """OpenCV lists blocks column by column, and so the cells in a block. The bias comes last."""
    columns, rows = (side // space.cell - 1 for side in window)
    values = np.asarray(vector, np.float32).ravel()
    length = rows * columns * space.channels
    require(
        len(values) in (length, length + 1),
        f"The vector has {len(values)} values, but a window {window[0]} px wide and {window[1]} px "
        f"tall needs {length}, or one more for the bias. Pass the descriptor's winSize as window.",
    )
    require(np.isfinite(values).all(), "The vector holds values that are not finite.")
    weights = np.zeros((rows, columns, space.depth), np.float32)
    blocks = values[:length].reshape(columns, rows, 2, 2, BINS).transpose(1, 0, 4, 3, 2)
    weights[..., : space.channels] = blocks.reshape(rows, columns, -1)
    box = np.array([-0.5, -0.5, columns + 0.5, rows + 0.5])
    return Template(0, weights, float(values[length:].sum()), box, (0, 0), float(window[1]))
