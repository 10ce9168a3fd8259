"""The detector that votes, outlines and verifies."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.dataset import Dataset
from partwise.core.errors import require, warn
from partwise.core.model_file import ModelFile
from partwise.core.workers import single_threaded_algebra
from partwise.detect.base import Detector, Proposer
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.reach import warn_if_too_small
from partwise.features.catalogue import dense_extractor, local_extractor
from partwise.features.dense import FeatureSpace
from partwise.features.local import GridPatches, LocalExtractor
from partwise.imaging.octaves import Octaves
from partwise.methods.ism.geometry import CELLS_A_SIDE
from partwise.methods.ism.storage import pack, unpack
from partwise.methods.ism.tiles import propose_in_tiles
from partwise.methods.ism.training import Recipe, Trainer
from partwise.methods.ism.verification import Verification, as_table
from partwise.training.mirroring import decide_mirroring
from partwise.training.preparation import Prepared, prepare
from partwise.training.sizes import choose_cell_size

_MAX_ENLARGEMENT = 8


def _rescoring_space(extractor: LocalExtractor, data: Prepared, cell: int) -> FeatureSpace:
    """The grid that the features are cut from. Keypoints have none."""
    if isinstance(extractor, GridPatches):
        return FeatureSpace(extractor.grid)
    name = data.suitable_features()
    warn(
        f"The chosen features vote and outline, but rescoring needs a grid, so it uses {name}. "
        "To rely on the chosen ones alone, set rescore=False."
    )
    return FeatureSpace(dense_extractor(name, cell, data.bands))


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
    features : a `LocalExtractor`; the name of a dense extractor, for blocks of its cells; or
        ``"POINTS:DESCRIPTOR"``, such as ``"dog+harris-laplace:sift"``. Default: blocks of
        "colour-hog", or of "hog31" for grey pictures.
    clustering : "k-means" or "agglomerative"
    words : the most words in the codebook
    max_margin : learn each word's weight against the peaks in clutter.
    rescore : score each hypothesis again with a linear SVM, and improve its box. It uses the
        cells of ``features``, or the default ones where those are keypoints.
    refine : outline a hypothesis from densely sampled features.
    verify : choose hypotheses by description length, not by the overlap of their boxes alone.
    snap : move outlines to the picture's colours and edges. It needs masks to learn from.
    mirror : whether mirror images belong to the class. Default: unless the labels contradict it.
    seed : the same seed gives the same model, with any number of jobs.

    Attributes
    ----------
    model_ : the codebook and each class's occurrences, as a `ShapeModel`
    poses_ : the names of the poses

    References
    ----------
    Leibe, Leonardis and Schiele, "Robust Object Detection with Interleaved Categorization and
    Segmentation", IJCV 77(1), 2008.
    """

    method: ClassVar[str] = "ism"

    features: str | LocalExtractor | None = None
    clustering: str = "k-means"
    words: int = 768
    max_margin: bool = True
    rescore: bool = True
    refine: bool = True
    verify: bool = True
    snap: bool = True
    mirror: bool | None = None
    seed: int = 0

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """SIFT at interest points, an agglomerative codebook, and no discriminative learning."""
        recipe: dict[str, Any] = {
            "features": "hessian-laplace:sift",
            "clustering": "agglomerative",
            "words": 2000,
        }
        recipe |= {"max_margin": False, "rescore": False, "snap": False}
        return recipe

    def _fit(self, dataset: Dataset, jobs: int | None) -> None:
        """Learn every class of the data set. Objects without a mask get an estimated one."""
        require(
            self.words in range(1, 100_001), f"words is {self.words}, but it must be 1 to 100,000."
        )
        data = prepare(dataset, self.seed)
        cell = choose_cell_size(list(data.extents.values()), CELLS_A_SIDE**2)
        extractor = self.features or data.suitable_features()
        if isinstance(extractor, str):
            extractor = local_extractor(extractor, cell, data.bands)
        recipe = Recipe(
            extractor=extractor,
            side=CELLS_A_SIDE * cell,
            clustering=self.clustering,
            words=self.words,
            max_margin=self.max_margin,
            rescoring=_rescoring_space(extractor, data, cell) if self.rescore else None,
            refine=self.refine,
            verify=self.verify,
            snap=self.snap,
            mirror=decide_mirroring(self.mirror, data.samples),
            cropped=data.cropped,
            seed=self.seed,
        )
        with single_threaded_algebra():
            self.model_, self.poses_, thresholds = Trainer(
                data.samples, list(data.extents), recipe, jobs
            ).run()
        self.classes_ = list(data.extents)
        self._adopt_model()
        self.thresholds_ = dict(zip(self.classes_, thresholds, strict=True))

    def _side_ranges(self, search: SearchOptions) -> list[tuple[float, float]]:
        """For each class, the least and the most that the root of an object's area may be."""
        require(
            search.angles is None and search.scale_step is None,
            "The ism method finds upright objects, at fixed steps of scale. Leave out --angles and "
            "--scale-step, or use --method hog.",
        )
        ranges = []
        for own in self.model_.classes:
            widening = math.exp(own.log_aspect / 2)
            most = (search.max_size or math.inf) * widening * 1.2
            least = search.min_size * widening if search.min_size else min(own.min_side, most / 2)
            smallest = self.model_.side / _MAX_ENLARGEMENT
            warn_if_too_small(search.min_size, smallest / widening)
            ranges.append((max(least, smallest), most))
        return ranges

    def _adopt_model(self) -> None:
        # Hypotheses were suppressed before they were verified, and all that are left stay.
        self.rules_ = [replace(model.rule, max_iou=1, max_cover=1) for model in self.model_.classes]
        self.stages_ = (Verification(self.model_, self.poses_),)

    def _proposer(self, search: SearchOptions) -> Proposer:
        model, ranges = self.model_, self._side_ranges(search)

        def propose(picture: Octaves, floors: Doubles, jobs: int | None) -> Candidates:
            # Verification only lowers a rescored hypothesis, so the hopeless need no outline.
            found = [
                one
                for one in propose_in_tiles(model, picture, ranges, jobs)
                if one.worth >= floors.min() or not model.classes[one.label].rescorer
            ]
            return as_table(found)

        return propose

    def _heat(self, picture: Octaves, search: SearchOptions) -> Floats:
        """Each pixel takes the highest score of a figure that covers it."""
        found = self._find(picture, search, self._ending(search))
        heat = np.zeros((picture.height, picture.width), np.float32)
        for figure, score in zip(
            found.figures if found.figures is not None else (), found.scores, strict=True
        ):
            place, probability = figure.window()
            np.maximum(heat[place], probability * score, out=heat[place])
        return heat

    def _write(self, file: ModelFile) -> None:
        header, arrays = pack(self.model_)
        file.header.update(header, poses=self.poses_)
        file.add(**arrays)

    def _read(self, file: ModelFile, extractor: Any) -> None:
        self.poses_ = list(map(str, file.header["poses"]))
        self.model_ = unpack(file, extractor, len(self.poses_))
        if "features" not in file.header["settings"]:
            self.features = self.model_.extractor
        self._adopt_model()
