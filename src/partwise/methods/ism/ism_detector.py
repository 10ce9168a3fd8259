"""The detector that votes, outlines and verifies."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles, Floats
from partwise.core.dataset import Dataset
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.detect.base import Detector, Proposer
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.features.local import LocalExtractor
from partwise.imaging.octaves import Octaves
from partwise.methods.ism.ism_training import IsmTrainer
from partwise.methods.ism.shape_model import ShapeModel
from partwise.methods.ism.tiles import SideRanges, propose_in_tiles
from partwise.methods.ism.verification import Verification
from partwise.search.filter_bank import MAX_ENLARGEMENT, warn_if_too_small
from partwise.training.preparation import prepare

_SIZE_SLACK = 1.2  # a hypothesis this much over the largest size may still be corrected to it


@dataclass(kw_only=True, eq=False)
class ImplicitShapeModel(Detector):
    """Let local features vote for objects, then outline each object from its votes.

    A feature ``e`` activates words ``I``, and each word votes wherever it was seen in training::

        p(o, x | e) = sum_I p(o, x | I) p(I | e)

    The modes over place and scale are hypotheses. Their votes bring back patches of mask, and
    the hypotheses whose figures give the shortest description of the picture stay. Detections
    carry ``masks``, ``confidence``, ``voters`` and, if the labels had any, ``poses``.

    Parameters
    ----------
    features : str or LocalExtractor, optional
        The name of a dense extractor, for blocks of its cells; or ``"POINTS:DESCRIPTOR"``, such as
        ``"dog+harris-laplace:sift"``. Default: blocks of "colour-hog", or of "hog31" for grey
        pictures.
    clustering : {"k-means", "agglomerative"}, default "k-means"
        How the codebook is learned.
    words : int, default 768
        The most words in the codebook.
    max_margin : bool, default True
        Learn each word's weight against the peaks in clutter.
    rescore : bool, default True
        Score each hypothesis again with a linear SVM before verification, and improve its box.
        It uses the cells of ``features``, or the default ones where those are keypoints.
    refine : bool, default True
        Outline a hypothesis from densely sampled features.
    verify : bool, default True
        Choose hypotheses by description length, not by the overlap of their boxes alone.
    snap : bool, default True
        Move outlines to the picture's colours and edges. It needs masks to learn from.
    mirror : bool, optional
        Whether mirror images belong to the class. Default: unless the labels contradict it.
    seed : int, default 0
        The same seed gives the same model, with any number of jobs.
    rotate : {"auto", "none"}, default "auto"
        It learns objects as they lie.
    stages : tuple of {"rescore", "outline", "landmarks"}, default ()
        Further steps to learn after verification, in order.

    Attributes
    ----------
    model_ : ShapeModel
        The codebook and each class's occurrences.
    poses_ : list of str
        The names of the poses.

    References
    ----------
    Leibe, Leonardis and Schiele, "Robust Object Detection with Interleaved Categorization and
    Segmentation", IJCV 77(1), 2008.

    Examples
    --------
    >>> model = pw.ImplicitShapeModel(words=100, rescore=False, snap=False)
    >>> model.fit(pw.read_dataset("train.json")[:4]).detect("photo.png").masks.shape[1:]
    (160, 200)
    """

    method: ClassVar[str] = "ism"
    searches_angles: ClassVar[bool] = False

    features: str | LocalExtractor | None = None
    clustering: Literal["k-means", "agglomerative"] = "k-means"
    words: Annotated[int, Meta(ge=1, le=100_000)] = 768
    max_margin: bool = True
    rescore: bool = True
    refine: bool = True
    verify: bool = True
    snap: bool = True
    mirror: bool | None = None
    seed: Annotated[int, Meta(ge=0)] = 0

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """SIFT at interest points, an agglomerative codebook, and no discriminative learning."""
        codebook = {"clustering": "agglomerative", "words": 2000}
        learning = {"max_margin": False, "rescore": False, "snap": False}
        return {"features": "hessian-laplace:sift", **codebook, **learning}

    def _fit(self, samples: Dataset, jobs: int | None) -> None:
        data = prepare(samples, self.seed)
        model, thresholds = IsmTrainer(self, data, jobs).run()
        self.classes_ = list(data.extents)
        # Hypotheses were suppressed before they were verified, and all that are left stay.
        self.rules_ = [replace(shape.rule, max_iou=1, max_cover=1) for shape in model.classes]
        self.thresholds_ = dict(zip(self.classes_, thresholds, strict=True))
        self._adopt(model)

    def _adopt(self, model: ShapeModel) -> None:
        self.model_ = model
        self.poses_ = model.poses
        self.stages_ = (Verification(model),)

    def _side_ranges(self, search: SearchOptions) -> SideRanges:
        ranges = {}
        smallest = self.model_.side / MAX_ENLARGEMENT
        for label, shape in enumerate(self.model_.classes):
            widening = math.exp(shape.log_aspect / 2)
            most = (search.max_size or math.inf) * widening * _SIZE_SLACK
            least = search.min_size * widening if search.min_size else min(shape.min_side, most / 2)
            warn_if_too_small(search.min_size, smallest / widening)
            ranges[label] = max(least, smallest), max(most, smallest)
        return ranges

    def _proposer(self, search: SearchOptions) -> Proposer:
        require(
            search.angles is None and search.scale_step is None,
            "The ism method finds upright objects, at fixed steps of scale. Leave out --angles and "
            "--scale-step, or use --method hog.",
        )
        ranges = self._side_ranges(search)

        def propose(picture: Octaves, floors: Doubles, jobs: int | None) -> Candidates:
            found = propose_in_tiles(self.model_, picture, ranges, jobs)
            # Verification only lowers a rescored hypothesis, so the hopeless need no outline.
            return found[found.scores >= floors.min()] if self.model_.classes[0].rescorer else found

        return propose

    def _heat(self, picture: Octaves, search: SearchOptions) -> Floats:
        """Each pixel takes the highest score of a figure that covers it."""
        found = self._find(picture, search, self._ending(search))
        assert found.figures is not None
        heat = np.zeros((picture.height, picture.width), np.float32)
        for soft_mask, score in zip(found.figures, found.scores, strict=True):
            place, probability = soft_mask.window()
            np.maximum(heat[place], probability * score, out=heat[place])
        return heat

    def _write(self, file: ModelFile) -> None:
        self.model_.write(file)

    def _read(self, file: ModelFile, extractor: Any) -> None:
        model = ShapeModel.read(file, extractor, self.refine, self.verify)
        require(len(model.classes) == len(self.classes_), "its classes and models differ in number")
        if "features" not in file.header["settings"]:
            self.features = model.extractor
        self._adopt(model)
