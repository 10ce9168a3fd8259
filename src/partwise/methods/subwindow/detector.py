"""The detector that searches all boxes for a sum of visual words."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.dataset import Dataset
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.core.workers import parallel_map, single_threaded_algebra
from partwise.detect.base import Detector, Proposer
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.reach import PLAUSIBLE_SCORE, warn_if_too_small
from partwise.detect.scoring import rule_from_boxes
from partwise.encode.codebook import Codebook
from partwise.features.catalogue import (
    dense_extractor,
    describe_extractor,
    local_extractor,
    restore_extractor,
)
from partwise.features.local import GridPatches, LocalExtractor
from partwise.imaging.octaves import Octaves
from partwise.methods.subwindow.model import Searcher
from partwise.methods.subwindow.training import CONTEXT, CROP_CONTEXT, Trainer, learn_codebook
from partwise.methods.subwindow.words import BOX_SIDE, CELL, Tile, Vocabulary, plan_tiles
from partwise.search.filter_bank import MAX_ENLARGEMENT
from partwise.training.calibration import calibrate
from partwise.training.mirroring import decide_mirroring
from partwise.training.preparation import prepare


@dataclass(kw_only=True, eq=False)
class SubwindowDetector(Detector):
    """Find the boxes whose visual words add up to the most, among boxes of all shapes.

    With ``c(i)`` the cells of a pyramid over the box in which feature ``i`` lies::

        score(box) = sum_{i in box} sum_{c(i)} w[c, word(i)] . (1, feature(i) - word(i)) + b

    Since that is a sum over features, `best_boxes` finds its maxima exactly.

    Parameters
    ----------
    features : a `LocalExtractor`, or a name as for `ImplicitShapeModel`. Default: blocks of
        "colour-hog", or of "hog31" for grey pictures.
    words : in the codebook
    levels : of the pyramid below the whole box. 0 is a plain bag of words.
    residuals : also weigh how each feature differs from its word.
    rescore : look again at the boxes that are found, with normalised vectors, and improve them.
    mirror : whether mirror images belong to the class. Default: unless the labels contradict it.
    seed : the same seed gives the same model, with any number of jobs.

    Attributes
    ----------
    searchers_ : each class's weights, as a `Searcher`

    References
    ----------
    Lampert, Blaschko and Hofmann, "Beyond Sliding Windows: Object Localization by Efficient
    Subwindow Search", CVPR 2008.
    """

    method: ClassVar[str] = "subwindow"

    features: str | LocalExtractor | None = None
    words: int = 64
    levels: int = 2
    residuals: bool = True
    rescore: bool = True
    mirror: bool | None = None
    seed: int = 0

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Counts of 1,000 words, and the search's own score."""
        recipe: dict[str, Any] = {"words": 1000, "residuals": False, "rescore": False}
        return recipe

    def _fit(self, dataset: Dataset, jobs: int | None) -> None:
        """Learn every class of the data set, on one codebook."""
        require(self.levels in range(4), f"levels is {self.levels}, not 0 to 3.")
        most = 100_000 // 4**self.levels // (16 if self.residuals else 1)
        require(
            1 <= self.words <= most, f"words is {self.words}, but these settings allow 1 to {most}."
        )
        data, extractor = prepare(dataset, self.seed), self.features
        if extractor is None:
            extractor = GridPatches(
                grid=dense_extractor(data.suitable_features(), CELL, data.bands), max_levels=1
            )
        elif isinstance(extractor, str):
            extractor = local_extractor(extractor, CELL, data.bands)
        samples, names = data.samples, list(data.extents)
        require(
            set(names) == set(Dataset(samples).counts()), "The pictures of a class cannot be read."
        )
        mirror = decide_mirroring(self.mirror, samples)
        searchers, calibrated = [], []
        with single_threaded_algebra():
            codebook = learn_codebook(samples, extractor, self.words, self.seed, jobs)
            vocabulary = Vocabulary(extractor, codebook, self.levels, self.residuals)
            for name in names:
                rule = rule_from_boxes([own.objects(name) for own in samples], self.rescore)
                context = CROP_CONTEXT if name in data.cropped else CONTEXT
                trainer = Trainer(
                    samples, name, vocabulary, context, mirror, self.rescore, self.seed, jobs
                )
                searcher, trials = trainer.run(rule)
                searchers.append(searcher)
                calibrated.append(calibrate(rule, trials))
        self.rules_, thresholds = map(list, zip(*calibrated, strict=True))
        self.classes_, self.searchers_ = names, searchers
        self.thresholds_ = dict(zip(names, thresholds, strict=True))

    def _proposer(self, search: SearchOptions) -> Proposer:
        require(
            search.scale_step is None,
            "The subwindow method tries every size. Leave out --scale-step.",
        )
        vocabulary, ranges = self.searchers_[0].vocabulary, []
        for own in self.searchers_:
            narrow, wide = own.context * np.sqrt(own.aspects)
            most = (search.max_size or math.inf) * wide
            least = search.min_size * narrow if search.min_size else min(own.min_side, most / 2)
            warn_if_too_small(search.min_size, BOX_SIDE / MAX_ENLARGEMENT / narrow)
            ranges.append((max(least, BOX_SIDE / MAX_ENLARGEMENT), most))

        def find(upright: Octaves, _: Doubles, jobs: int | None) -> Candidates:
            overlap = max(own.longest for own in self.searchers_)
            wanted = [plan_tiles(upright, *own, overlap) for own in ranges]

            def look(tile: Tile) -> Doubles:
                grid, rows = vocabulary.grid(upright, tile), []
                for label, searcher in enumerate(self.searchers_):
                    if tile in wanted[label]:
                        plausible = self.rules_[label].raw_score(PLAUSIBLE_SCORE)
                        boxes, scores = searcher.find(grid, plausible)
                        rows.append(np.column_stack([boxes, scores, np.full(len(scores), label)]))
                return np.concatenate(rows)

            tiles = sorted({tile for own in wanted for tile in own}, reverse=True)
            table = np.concatenate([np.empty((0, 6)), *parallel_map(look, tiles, jobs)])
            labels = table[:, 5].astype(np.int64)
            return Candidates(table[:, :4], table[:, 4], labels)

        return find

    def _write(self, file: ModelFile) -> None:
        vocabulary = self.searchers_[0].vocabulary
        header = {
            "features": describe_extractor(vocabulary.extractor),
        }
        arrays = {
            name: np.array([getattr(own, name) for own in self.searchers_])
            for name in (
                "aspects",
                "min_side",
                "context",
                "weights",
                "bias",
                "second",
                "second_biases",
            )
        }
        file.header.update(header)
        file.add(**vocabulary.codebook.arrays() | arrays)

    def _read(self, file: ModelFile, extractor: Any) -> None:
        model = self
        count = len(model.classes_)
        require(model.levels in range(4), "its levels are out of range")
        features = restore_extractor(file.header["features"], extractor)
        if "features" not in file.header["settings"]:
            model.features = features
        vocabulary = Vocabulary(
            features, Codebook.from_file(file), model.levels, bool(model.residuals)
        )
        aspects, least = (
            file.array("aspects", np.float64, count, 2),
            file.array("min_side", np.float64, count),
        )
        require(
            1e-4 < aspects.min() <= aspects.max() < 1e4 and least.min() > 0,
            "its shapes are out of range",
        )
        contexts = file.array("context", np.float64, count)
        require(1 <= contexts.min() <= contexts.max() <= 2, "its context is out of range")
        columns = (
            contexts,
            file.array("weights", np.float32, count, vocabulary.length),
            file.array("bias", np.float64, count),
            file.array("second", np.float32, count, 5 * bool(model.rescore), vocabulary.length),
            file.array("second_biases", np.float64, count, 5),
        )
        model.searchers_ = [
            Searcher(vocabulary, *own) for own in zip(aspects, least, *columns, strict=True)
        ]
