"""The detector that searches all boxes for a sum of visual words."""

import math
from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles
from partwise.core.dataset import Dataset
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.core.workers import parallel_map
from partwise.detect.base import Detector, Proposer
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.reach import PLAUSIBLE_SCORE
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
from partwise.methods.subwindow.box_searcher import BoxSearcher, StackedSearchers
from partwise.methods.subwindow.subwindow_training import (
    CONTEXT,
    CROP_CONTEXT,
    SubwindowTrainer,
    learn_codebook,
)
from partwise.methods.subwindow.word_grids import (
    BOX_SIDE,
    CELL,
    TERMS,
    Vocabulary,
    WordTile,
    plan_tiles,
)
from partwise.search.filter_bank import MAX_ENLARGEMENT, warn_if_too_small
from partwise.stages.rescore.rescore_stage import proposer_rules
from partwise.training.calibration import calibrate
from partwise.training.mirroring import decide_mirroring
from partwise.training.preparation import prepare

_MOST_WEIGHTS = 100_000  # in the finest level of the pyramid


@dataclass(kw_only=True, eq=False)
class SubwindowDetector(Detector):
    """Find the boxes whose visual words add up to the most, among boxes of all shapes.

    With ``c(i)`` the cells of a pyramid over the box in which feature ``i`` lies::

        score(box) = sum_{i in box} sum_{c(i)} w[c, word(i)] . (1, feature(i) - word(i)) + b

    Since that is a sum over features, `best_boxes` finds its maxima exactly.

    Parameters
    ----------
    features : str or LocalExtractor, optional
        The name of a dense extractor, for blocks of its cells; or ``"POINTS:DESCRIPTOR"``, such as
        ``"dog:sift"``. Default: blocks of "colour-hog", or of "hog31" for grey pictures.
    words : int, default 64
        The size of the codebook.
    levels : int, default 2
        Of the pyramid below the whole box, 0 to 3. 0 is a plain bag of words.
    residuals : bool, default True
        Also weigh how each feature differs from its word.
    rescore : bool, default True
        Score the boxes that are found again, with normalised vectors, and improve them.
    mirror : bool, optional
        Whether mirror images belong to the class. Default: unless the labels contradict it.
    seed : int, default 0
        The same seed gives the same model, with any number of jobs.
    rotate : {"auto", "none", "any"}, default "auto"
        "any" finds objects at every angle, by learning them upright and searching all angles.
    stages : tuple of {"rescore", "outline", "landmarks"}, default ()
        Further steps to learn after the search, in order.

    Attributes
    ----------
    searchers_ : list of BoxSearcher
        Each class's weights.

    References
    ----------
    Lampert, Blaschko and Hofmann, "Beyond Sliding Windows: Object Localization by Efficient
    Subwindow Search", CVPR 2008.

    Examples
    --------
    >>> model = pw.SubwindowDetector(words=8, levels=1).fit(pw.read_dataset("train.json")[:3])
    >>> model.classes_
    ['flag']
    """

    method: ClassVar[str] = "subwindow"

    features: str | LocalExtractor | None = None
    words: Annotated[int, Meta(ge=1)] = 64
    levels: Annotated[int, Meta(ge=0, le=3)] = 2
    residuals: bool = True
    rescore: bool = True
    mirror: bool | None = None
    seed: Annotated[int, Meta(ge=0)] = 0

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Counts of 1,000 words, and the search's own score."""
        return {"words": 1000, "residuals": False, "rescore": False}

    def _fit(self, samples: Dataset, jobs: int | None) -> None:
        """Learn every class of the data set, on one codebook."""
        most = _MOST_WEIGHTS // 4**self.levels // (TERMS if self.residuals else 1)
        require(self.words <= most, f"words is {self.words}, but these settings allow 1 to {most}.")
        data = prepare(samples, self.seed)
        extractor = self.features
        if extractor is None:
            grid = dense_extractor(data.suitable_features(), CELL, data.bands)
            extractor = GridPatches(grid=grid, max_levels=1)
        elif isinstance(extractor, str):
            extractor = local_extractor(extractor, CELL, data.bands)
        mirror = decide_mirroring(self.mirror, data.samples)
        codebook = learn_codebook(data.samples, extractor, self.words, self.seed, jobs)
        vocabulary = Vocabulary(extractor, codebook, self.levels, self.residuals)
        searchers, rules, thresholds = [], [], {}
        for name in data.extents:
            rule = rule_from_boxes([sample.objects(name) for sample in data.samples], self.rescore)
            context = CROP_CONTEXT if name in data.cropped else CONTEXT
            searcher, trials = SubwindowTrainer(
                data.samples, name, vocabulary, rule, context, mirror, self.rescore, self.seed, jobs
            ).run()
            rule, thresholds[name] = calibrate(rule, trials)
            searchers.append(searcher)
            rules.append(rule)
        self.classes_ = list(data.extents)
        self.searchers_ = searchers
        self.rules_ = rules
        self.thresholds_ = thresholds

    def _proposer(self, search: SearchOptions) -> Proposer:
        require(
            search.scale_step is None,
            "The subwindow method tries every size. Leave out --scale-step.",
        )
        ranges = [_side_range(searcher, search) for searcher in self.searchers_]
        overlap = max(searcher.longest for searcher in self.searchers_)
        plausible = [rule.raw_score(PLAUSIBLE_SCORE) for rule in proposer_rules(self)]

        def propose(picture: Octaves, _: Doubles, jobs: int | None) -> Candidates:
            class_tiles = [set(plan_tiles(picture, *sides, overlap)) for sides in ranges]

            def search_tile(tile: WordTile) -> Candidates:
                grid = self.searchers_[0].vocabulary.grid(picture, tile)
                return Candidates.join(
                    Candidates.of_class(label, *searcher.find(grid, plausible[label]))
                    for label, searcher in enumerate(self.searchers_)
                    if tile in class_tiles[label]
                )

            tiles = sorted(set().union(*class_tiles), reverse=True)
            return Candidates.join(parallel_map(search_tile, tiles, jobs))

        return propose

    def _write(self, file: ModelFile) -> None:
        vocabulary = self.searchers_[0].vocabulary
        file.header["features"] = describe_extractor(vocabulary.extractor)
        file.add(**vocabulary.codebook.arrays())
        columns = (
            np.array([getattr(searcher, field.name) for searcher in self.searchers_])
            for field in fields(StackedSearchers)
        )
        file.put(StackedSearchers(*columns))

    def _read(self, file: ModelFile, extractor: Any) -> None:
        features = restore_extractor(file.header["features"], extractor)
        if "features" not in file.header["settings"]:
            self.features = features
        vocabulary = Vocabulary(features, Codebook.from_file(file), self.levels, self.residuals)
        stacked = file.get(
            StackedSearchers,
            classes=len(self.classes_),
            length=vocabulary.length,
            second_rows=5 * self.rescore,
        )
        rows = zip(*vars(stacked).values(), strict=True)
        self.searchers_ = [BoxSearcher(vocabulary, *row) for row in rows]


def _side_range(searcher: BoxSearcher, search: SearchOptions) -> tuple[float, float]:
    """The least and the most that the root of a searched box's area may be."""
    narrow, wide = searcher.context * np.sqrt(searcher.aspects)
    most = (search.max_size or math.inf) * wide
    least = search.min_size * narrow if search.min_size else min(searcher.min_side, most / 2)
    warn_if_too_small(search.min_size, BOX_SIDE / MAX_ENLARGEMENT / narrow)
    return max(least, BOX_SIDE / MAX_ENLARGEMENT), most
