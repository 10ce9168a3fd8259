"""Learning one class: its boxes against those that the search wrongly prefers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from partwise.core import boxes as geometry
from partwise.core.arrays import Bools, Doubles, Floats
from partwise.core.dataset import Sample
from partwise.core.errors import log
from partwise.core.workers import cluster, parallel_map
from partwise.detect.candidates import Candidates
from partwise.detect.scoring import ClassRule
from partwise.encode.codebook import Codebook
from partwise.evaluate.folds import deal_folds
from partwise.features.local import LocalExtractor
from partwise.imaging.decode import as_image
from partwise.imaging.octaves import Octaves
from partwise.methods.subwindow.box_searcher import BoxSearcher, normalised
from partwise.methods.subwindow.word_grids import (
    BOX_SIDE,
    LEVEL_STEP,
    PAD,
    SIDE,
    STEP,
    Vocabulary,
    WordTile,
    features_of,
    plan_tiles,
)
from partwise.training.calibration import Trial
from partwise.training.linear import LinearLearner
from partwise.training.mining import Negative, are_negative, hardest, plan_rounds
from partwise.training.pieces import affordable
from partwise.training.sizes import least_side

CONTEXT = 1.3  # a searched box over its object
CROP_CONTEXT = 1.0  # around a pasted crop there are only seams to learn
_POSITIVES = 1200  # boxes, with their jittered copies
_NEGATIVES = 4000  # boxes in the cache
_FRESH_NEGATIVES = 1000  # from one round of mining
_LOOSE_BOXES = 2000  # for box regression
_COST = 0.012  # the C of the search's SVM
_SECOND_COST = 0.1  # and that of the SVM on normalised vectors
_RIDGE = 1.0  # of box regression
_JITTER = 0.04  # the deviation of a positive's place and log size
_LOOSENESS = 0.14  # the same for regression
_MISPLACEMENT = 0.45  # and for the first negatives
_MISPLACED = 6  # boxes around each object
_CLUSTERED = 30_000  # features, from which the words are learned
_DIMENSIONS = 32  # principal components, in which they are matched
_ENOUGH_OBJECTS = 40  # fewer must each count for more
_MAX_PICTURES = 400  # that one round of mining searches
_ROOM_A_ROUND = 5000  # their area, in the smallest boxes
_FOLDS = 3


def _tile_around(picture: Octaves, box: Doubles, context: float, margin: float) -> WordTile:
    """On the level where the box is sought."""
    scale = LEVEL_STEP ** -round(math.log(context * geometry.sides(box) / BOX_SIDE, LEVEL_STEP))
    limit = np.maximum(np.round(np.array(picture.size) * scale / STEP), 1) + PAD
    low = np.floor(box[:2] * scale / STEP - margin).clip(-PAD, limit - 1)
    high = np.ceil(box[2:] * scale / STEP + margin).clip(low + 1, limit)
    return WordTile(scale, *low.astype(int).tolist(), *(high - low).astype(int).tolist())


def learn_codebook(
    samples: Sequence[Sample], extractor: LocalExtractor, words: int, seed: int, jobs: int | None
) -> Codebook:
    """From the objects and their near surroundings."""
    labelled = [sample for sample in samples if (~sample.ignore).any()]
    labelled = labelled[:: len(labelled) // 150 + 1]

    def describe(sample: Sample) -> Floats:
        picture = Octaves.of(sample.image)
        boxes = sample.boxes[~sample.ignore][:8]
        tiles = [_tile_around(picture, box, CONTEXT, SIDE / 4) for box in boxes]
        return np.concatenate([features_of(extractor, picture, tile).descriptors for tile in tiles])

    rows = np.concatenate(list(parallel_map(describe, labelled, jobs, "Learning words")))
    rows = rows[np.random.default_rng(seed).permutation(len(rows))[:_CLUSTERED]]
    size = min(words, max(len(rows) // 4, 1))
    if size < words:
        log.info(f"Learning {size} words, since {len(rows)} features are too few for {words}.")
    return Codebook.learn(rows, size, dimensions=_DIMENSIONS, seed=seed, jobs=jobs)


def _opened(sample: Sample, mirrored: bool) -> tuple[Octaves, Sample]:
    planes = as_image(sample.image)
    if not mirrored:
        return Octaves(planes), sample
    boxes = geometry.mirrored(sample.boxes, planes.shape[2])
    return Octaves(planes[..., ::-1]), replace(sample, boxes=boxes)


class _ObjectVectors(NamedTuple):
    """The vectors of boxes on and around one object."""

    positives: Floats
    loose: Floats
    offsets: Doubles  # from each loose box to the object
    negatives: list[Negative]


@dataclass
class SubwindowTrainer:
    """One class's training. With ``rescore``, a second learner gets the vectors normalised."""

    samples: Sequence[Sample]
    name: str
    vocabulary: Vocabulary
    rule: ClassRule
    context: float
    mirror: bool
    rescore: bool
    seed: int
    jobs: int | None

    def __post_init__(self) -> None:
        extents = geometry.sizes(
            np.concatenate([sample.objects(self.name) for sample in self.samples])
        )
        self.objects = len(extents)
        self.copies = min(math.ceil(_POSITIVES / 2 / self.objects), 8)
        self.loose_copies = min(math.ceil(_LOOSE_BOXES / 2 / self.objects), 12) * self.rescore
        self.folds = np.array(deal_folds(self.samples, _FOLDS))
        self.aspects = np.exp(
            np.percentile(geometry.log_aspects(extents), [2, 98]) + np.array([-0.1, 0.1])
        )
        self.min_side = self.context * least_side(extents, BOX_SIDE / self.context)
        scarcity = float(np.clip(math.sqrt(_ENOUGH_OBJECTS / self.objects), 1, 3.3))
        shape = (self.vocabulary.length,)
        self.learners = [
            LinearLearner(shape, 4 * _POSITIVES, _NEGATIVES, scarcity * cost, blank_weight=1)
            for cost in (_COST, _SECOND_COST)[: 1 + self.rescore]
        ]

    def run(self) -> tuple[BoxSearcher, list[Trial]]:
        """Also returns trials on some pictures, by weights that have not seen them."""
        rng = np.random.default_rng(self.seed)
        self._gather_first_examples()
        self.regression = self.learners[-1].fit_regression(_RIDGE)
        order = rng.permutation(len(self.samples))[:_MAX_PICTURES]
        rounds = [*(order[batch] for batch in plan_rounds(len(order), rng)), order]
        for turn, pictures in enumerate(rounds):
            some = affordable(self.samples, pictures, self.min_side, _ROOM_A_ROUND)
            self._mine(some, [self._solve()] * _FOLDS, turn)
        self._solve()
        held_out = [self._solve(without=self.folds == fold) for fold in range(_FOLDS)]
        order = rng.permutation(len(self.samples))[:_MAX_PICTURES]
        some = affordable(self.samples, order, self.min_side, 3 * _ROOM_A_ROUND)
        trials = self._mine(sorted(some), held_out, len(rounds))
        return self._solve(), trials

    def _solve(self, without: Bools | None = None) -> BoxSearcher:
        def solve(learner: LinearLearner) -> tuple[Floats, float]:
            return learner.solve() if without is None else learner.solve_without(without)

        svms = list(parallel_map(solve, self.learners, self.jobs))
        regressors, shifts = self.regression
        second = np.vstack([svms[-1][0], regressors])[: 5 * self.rescore]
        limits = self.aspects, self.min_side, self.context
        return BoxSearcher(
            self.vocabulary, *limits, *svms[0], second, np.append(svms[-1][1], shifts)
        )

    def _add_negatives(self, negatives: list[Negative]) -> None:
        self.learners[0].add_negatives(negatives)
        for negative in negatives if self.rescore else ():
            (window,) = normalised(negative.window[None])
            self.learners[1].add_negative(negative._replace(window=window))

    def _object_vectors(self, number: int) -> Iterator[_ObjectVectors]:
        rng = np.random.default_rng([self.seed, number])
        counts = self.copies, self.loose_copies, _MISPLACED
        spreads = np.repeat([_JITTER, _LOOSENESS, _MISPLACEMENT], counts)
        for mirrored in (False, self.mirror):
            picture, sample = _opened(self.samples[number], mirrored)
            for box in sample.objects(self.name):
                if rng.random() * self.objects > _POSITIVES / 2:
                    continue
                moves = rng.normal(0, 1, (len(spreads), 4)) * spreads[:, None]
                moves[:, 2:] = moves[:, 2:].clip(-0.3, 0.3)
                tile = _tile_around(picture, box, self.context, 0.7 * SIDE)
                steps = tile.in_steps(geometry.apply_offsets(box[None], moves), self.context)
                vectors = self.vocabulary.vectors(self.vocabulary.grid(picture, tile), steps)
                boxes = tile.in_pixels(steps, self.context)
                near = (spreads == _LOOSENESS) & (geometry.iou(boxes, box[None])[:, 0] > 0.4)
                wrong = np.flatnonzero(are_negative(boxes, sample, self.name))
                wrong = wrong[: 1 + 300 // self.objects]
                yield _ObjectVectors(
                    vectors[: self.copies],
                    normalised(vectors[near]),
                    geometry.offsets_between(boxes[near], box),
                    [Negative(vectors[row], 0, number, boxes[row], None) for row in wrong],
                )

    def _gather_first_examples(self) -> None:
        # Objects may hold all the flat patches of their pictures, yet a flat box is no object.
        flat = Octaves(np.zeros((1, BOX_SIDE, BOX_SIDE), np.float32))
        grid = self.vocabulary.grid(flat, WordTile(1.0, 0, 0, SIDE, SIDE))
        (flat_vector,) = self.vocabulary.vectors(grid, np.array([[0, 0, SIDE, SIDE]]))
        self._add_negatives([Negative(flat_vector, 0, -1, np.zeros(4), "flat")])

        weight = min(_POSITIVES / (2 * self.copies * min(self.objects, _POSITIVES // 2)), 4)
        pictures = [k for k, sample in enumerate(self.samples) if len(sample.objects(self.name))]
        by_picture = parallel_map(
            lambda number: list(self._object_vectors(number)),
            pictures,
            self.jobs,
            "Reading pictures",
        )
        for number, objects in zip(pictures, by_picture, strict=True):
            for positives, loose, offsets, negatives in objects:
                self.learners[0].add_positives(positives, weight, number)
                self._add_negatives(negatives)
                if self.rescore:
                    self.learners[1].add_positives(normalised(positives), weight, number)
                    self.learners[1].add_regression(loose, offsets)

    def _mine(self, pictures: list[int], searchers: list[BoxSearcher], turn: int) -> list[Trial]:
        """Search each picture with its fold's searcher, and keep the hardest fresh negatives."""
        quota = math.ceil(_FRESH_NEGATIVES / len(pictures))
        known = self.learners[0].known
        # A cluster's workers get these, and not the trainer with its learners.
        samples = self.samples
        name = self.name
        rule = self.rule
        folds = self.folds
        mirror = self.mirror

        def search(number: int) -> tuple[list[Negative], Trial]:
            searcher = searchers[folds[number]]
            is_odd = (number + turn) % 2 == 1
            picture, sample = _opened(samples[number], mirror and is_odd)
            negatives, by_tile = [], []
            for tile in plan_tiles(picture, searcher.min_side, math.inf, searcher.longest):
                grid = searcher.vocabulary.grid(picture, tile)
                found = searcher.search(grid)
                boxes, scores = searcher.rescore(grid, found)
                by_tile.append(Candidates.of_class(0, boxes, scores))
                wrong = are_negative(tile.in_pixels(found.boxes, searcher.context), sample, name)
                for row in np.flatnonzero(wrong & are_negative(boxes, sample, name)).tolist():
                    key = number, is_odd, tile, *found.boxes[row].tolist()
                    if key not in known:
                        hardness = max(scores[row], found.sums[row])
                        vector = found.vectors[row].copy()
                        negatives.append(Negative(vector, hardness, number, boxes[row], key))
                negatives = hardest(negatives, quota)
            ranked = Candidates.join(by_tile)
            return negatives, Trial.of_windows(ranked, rule, sample, name, picture.size)

        title = f"Mining, round {turn + 1}"
        results = list(parallel_map(search, pictures, self.jobs, title, cluster.get()))
        self._add_negatives([negative for negatives, _ in results for negative in negatives])
        return [trial for _, trial in results]
