"""Learning one class: its boxes against those that the search wrongly prefers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import (
    apply_offsets,
    iou,
    log_aspects,
    mirrored,
    offsets_between,
    sides,
    sizes,
)
from partwise.core.dataset import Sample
from partwise.core.errors import log
from partwise.core.workers import cluster, parallel_map
from partwise.detect.scoring import ClassRule
from partwise.encode.codebook import Codebook
from partwise.evaluate.detection import deal_folds
from partwise.features.local import LocalExtractor
from partwise.imaging.decode import as_image
from partwise.imaging.octaves import Octaves
from partwise.learn.regression import fit_ridge
from partwise.methods.subwindow.model import FLOOR, Searcher, normalised
from partwise.methods.subwindow.words import (
    BOX_SIDE,
    LEVEL_STEP,
    PAD,
    SIDE,
    STEP,
    Tile,
    Vocabulary,
    features_of,
    plan_tiles,
)
from partwise.training.calibration import Trial
from partwise.training.mining import ExampleCache, Negative, are_negative, plan_rounds
from partwise.training.sizes import least_side

CONTEXT = 1.3  # a searched box over its object
CROP_CONTEXT = 1.0  # around a pasted crop there are only seams to learn
_POSITIVES, _NEGATIVES, _FRESH, _LOOSE = 1200, 4000, 1000, 2000
_COST, _SECOND_COST, _RIDGE = 0.012, 0.1, 1.0
_JITTER, _LOOSENESS = 0.04, 0.14
_CLUSTERED, _DIMENSIONS = 30_000, 32
_FOLDS, _ENOUGH_OBJECTS = 3, 40
_MAX_PICTURES = 400  # that one round of mining looks at


def _tile_around(picture: Octaves, box: Doubles, context: float, margin: float) -> Tile:
    """On the level where the box is sought."""
    scale = LEVEL_STEP ** -round(math.log(context * sides(box) / BOX_SIDE, LEVEL_STEP))
    limit = np.maximum(np.round(np.array([picture.width, picture.height]) * scale / STEP), 1) + PAD
    low = np.floor(box[:2] * scale / STEP - margin).clip(-PAD, limit - 1)
    high = np.ceil(box[2:] * scale / STEP + margin).clip(low + 1, limit)
    return Tile(scale, *low.astype(int).tolist(), *(high - low).astype(int).tolist())


def learn_codebook(
    samples: Sequence[Sample], extractor: LocalExtractor, words: int, seed: int, jobs: int | None
) -> Codebook:
    """From the objects and their near surroundings."""
    some = [own for own in samples if (~own.ignore).any()]
    some = some[:: len(some) // 150 + 1]

    def describe(sample: Sample) -> Floats:
        picture = Octaves.of(sample.image)
        tiles = [
            _tile_around(picture, box, CONTEXT, SIDE / 4)
            for box in sample.boxes[~sample.ignore][:8]
        ]
        return np.concatenate([features_of(extractor, picture, own).descriptors for own in tiles])

    rows = np.concatenate(list(parallel_map(describe, some, jobs, "Learning words")))
    rows = rows[np.random.default_rng(seed).permutation(len(rows))[:_CLUSTERED]]
    size = min(words, max(len(rows) // 4, 1))
    if size < words:
        log.info(f"Learning {size} words, since {len(rows)} features are too few for {words}.")
    return Codebook.learn(rows, size, dimensions=_DIMENSIONS, seed=seed, jobs=jobs)


def _sides_of(sample: Sample, flips: Sequence[int]) -> Iterator[tuple[Octaves, Sample]]:
    planes = as_image(sample.image)
    for flip in flips:
        boxes = mirrored(sample.boxes, planes.shape[2]) if flip else sample.boxes
        yield Octaves(planes[..., ::-1] if flip else planes), replace(sample, boxes=boxes)


class _Examples(NamedTuple):
    positives: list[Floats]
    negatives: list[Negative]
    loose: list[Floats]
    offsets: list[Doubles]


class Trainer:
    """The state of one class's training."""

    def __init__(
        self,
        samples: Sequence[Sample],
        name: str,
        vocabulary: Vocabulary,
        context: float,
        mirror: bool,
        rescore: bool,
        seed: int,
        jobs: int | None,
    ) -> None:
        self.samples, self.name, self.vocabulary = samples, name, vocabulary
        self.mirror, self.rescore, self.seed, self.jobs = mirror, rescore, seed, jobs
        extents = sizes(np.concatenate([own.objects(name) for own in samples]))
        self.count, shape = len(extents), (vocabulary.length,)
        self.copies = min(math.ceil(_POSITIVES / 2 / self.count), 8)
        aspects = np.exp(np.percentile(log_aspects(extents), [2, 98]) + np.array([-0.1, 0.1]))
        zeros, none = np.zeros(shape, np.float32), np.empty((0, *shape), np.float32)
        least = context * least_side(extents, BOX_SIDE / context)
        self.searcher = Searcher(vocabulary, aspects, least, context, zeros, 0.0, none, np.zeros(5))
        # Few objects give few examples, and each must count for more.
        scarcity = float(np.clip(math.sqrt(_ENOUGH_OBJECTS / self.count), 1, 3.3))
        self.caches = [
            ExampleCache(shape, 4 * _POSITIVES, _NEGATIVES, scarcity * cost)
            for cost in (_COST, _SECOND_COST)[: 1 + rescore]
        ]
        # Objects may hold all the flat patches of their pictures, yet a flat box is no object.
        tile, flat = (
            Tile(1.0, 0, 0, SIDE, SIDE),
            np.zeros((1, SIDE * STEP, SIDE * STEP), np.float32),
        )
        grid = vocabulary.grid(Octaves(flat), tile)
        blanks = zeros, vocabulary.vectors(grid, np.array([[0, 0, SIDE, SIDE]]))[0]
        self._add_negatives([Negative(own, 0, -1, np.zeros(4), k) for k, own in enumerate(blanks)])

    def run(self, rule: ClassRule) -> tuple[Searcher, list[Trial]]:
        """Also returns trials on some pictures, by weights that have not seen them."""
        rng, folds = np.random.default_rng(self.seed), np.array(deal_folds(self.samples, _FOLDS))
        regression = self._gather_first_examples()
        order = rng.permutation(len(self.samples))[:_MAX_PICTURES]
        for number, batch in enumerate([*plan_rounds(len(order), rng), range(len(order))]):
            self.searcher = self._solved(None, regression)
            self._mine(order[list(batch)].tolist(), [self.searcher] * _FOLDS, folds, rule, number)
        self.searcher = self._solved(None, regression)
        held_out = [self._solved(folds == fold, regression) for fold in range(_FOLDS)]
        order = np.sort(rng.permutation(len(self.samples))[:_MAX_PICTURES]).tolist()
        trials = self._mine(order, held_out, folds, rule, number + 1)
        return self._solved(None, regression), trials

    def _solved(self, without: Any, regression: tuple[Floats, Doubles] | None) -> Searcher:
        def solve(cache: ExampleCache) -> tuple[Floats, float]:
            return cache.solve() if without is None else cache.solve_without(without)

        (weights, bias), *second = parallel_map(solve, self.caches, self.jobs)
        searcher = replace(self.searcher, weights=weights, bias=bias)
        if regression is None:
            return searcher
        filters, biases = (
            np.vstack([second[0][0], regression[0]]),
            np.append(second[0][1], regression[1]),
        )
        return replace(searcher, second=filters, second_biases=biases)

    def _add_negatives(self, negatives: list[Negative]) -> None:
        for negative in negatives:
            self.caches[0].add_negative(negative)
            for cache in self.caches[1:]:
                cache.add_negative(negative._replace(window=normalised(negative.window[None])[0]))

    def _first_look(self, number: int) -> _Examples:
        rng, found = np.random.default_rng([self.seed, number]), _Examples([], [], [], [])
        if not len(self.samples[number].objects(self.name)):
            return found
        context = self.searcher.context
        loose = min(math.ceil(_LOOSE / 2 / self.count), 12) * self.rescore
        for picture, sample in _sides_of(self.samples[number], (0, self.mirror)):
            for box in sample.objects(self.name):
                if rng.random() * self.count > _POSITIVES / 2:
                    continue
                tile = _tile_around(picture, box, context, 0.7 * SIDE)
                spreads = np.repeat([_JITTER, _LOOSENESS, 0.45], [self.copies, loose, 6])[:, None]
                moves = rng.normal(0, 1, (len(spreads), 4)) * spreads
                moves[:, 2:] = moves[:, 2:].clip(-0.3, 0.3)
                steps = tile.in_steps(apply_offsets(np.tile(box, (len(moves), 1)), moves), context)
                vectors = self.vocabulary.vectors(self.vocabulary.grid(picture, tile), steps)
                boxes = tile.in_pixels(steps, context)
                found.positives.append(vectors[: self.copies])
                near = (spreads[:, 0] == _LOOSENESS) & (iou(boxes, box[None])[:, 0] > 0.4)
                found.loose.append(normalised(vectors[near]))
                found.offsets.append(offsets_between(boxes[near], box))
                for row in np.flatnonzero(are_negative(boxes, sample, self.name))[
                    : 1 + 300 // self.count
                ]:
                    found.negatives.append(Negative(vectors[row], 0, number, boxes[row], None))
        return found

    def _gather_first_examples(self) -> tuple[Floats, Doubles] | None:
        loose: list[Floats] = []
        offsets: list[Doubles] = []
        weight = min(_POSITIVES / (2 * self.copies * min(self.count, _POSITIVES // 2)), 4)
        looks = parallel_map(
            self._first_look, range(len(self.samples)), self.jobs, "Reading pictures"
        )
        for number, found in enumerate(looks):
            for vectors in found.positives:
                for cache, rows in zip(self.caches, (vectors, normalised(vectors)), strict=False):
                    cache.add_positives(rows, weight, number)
            self._add_negatives(found.negatives)
            loose, offsets = loose + found.loose, offsets + found.offsets
        if not self.rescore:
            return None
        # One row that asks for no move keeps the fit defined where no box had room to be loose.
        rows = np.concatenate([*loose, np.zeros((1, self.vocabulary.length), np.float32)])
        return fit_ridge(rows, np.concatenate([*offsets, np.zeros((1, 4))]), _RIDGE)

    def _mine(
        self,
        pictures: list[int],
        searchers: list[Searcher],
        folds: Ints,
        rule: ClassRule,
        turn: int,
    ) -> list[Trial]:
        quota, known = math.ceil(_FRESH / len(pictures)), self.caches[0].known
        # A cluster's workers get these, and not the trainer with its caches.
        samples, name, vocabulary, mirror = self.samples, self.name, self.vocabulary, self.mirror

        def look(number: int) -> tuple[list[Negative], Trial]:
            searcher, flip = searchers[folds[number]], (number + turn) % 2
            ((picture, sample),) = _sides_of(samples[number], [mirror and flip])
            negatives, judged = [], [np.empty((0, 5))]
            for tile in plan_tiles(picture, searcher.min_side, math.inf, searcher.longest):
                grid = vocabulary.grid(picture, tile)
                found = searcher.search(grid, FLOOR)
                boxes, scores = searcher.judge(grid, found)
                judged.append(np.column_stack([boxes, scores]))
                wrong = are_negative(tile.in_pixels(found.boxes, searcher.context), sample, name)
                for row in np.flatnonzero(wrong & are_negative(boxes, sample, name)).tolist():
                    key = number, flip, tile, *found.boxes[row].tolist()
                    if key not in known:
                        hardness = max(scores[row], found.sums[row])
                        negatives.append(
                            Negative(found.vectors[row].copy(), hardness, number, boxes[row], key)
                        )
                negatives = sorted(negatives, key=lambda own: -own.score)[:quota]
            table = np.concatenate(judged)
            table = table[np.argsort(-table[:, 4], kind="stable")]
            size = picture.width, picture.height
            return negatives, Trial.of_windows(table[:, :4], table[:, 4], rule, sample, name, size)

        results = list(
            parallel_map(look, pictures, self.jobs, f"Mining, round {turn + 1}", cluster.get())
        )
        self._add_negatives([own for negatives, _ in results for own in negatives])
        return [trial for _, trial in results]
