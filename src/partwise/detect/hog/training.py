"""Training: jittered positives, rounds of hard negatives, box regression and calibration."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats
from partwise.core.boxes import MIRRORED_OFFSETS, clip
from partwise.core.dataset import Sample
from partwise.core.errors import PictureError, log, require, skip_picture
from partwise.core.workers import spread
from partwise.detect.augment import cut_off, face_one_way
from partwise.detect.calibration import Suspect, Trial, calibrate, choose_threshold, find_suspects
from partwise.detect.hog.examples import Component, Harvest, random_hits
from partwise.detect.hog.positives import place_positives
from partwise.detect.hog.recipe import Recipe
from partwise.detect.scoring import ClassRule, merge_windows, rule_from_boxes
from partwise.evaluate.detection import deal_folds
from partwise.features.dense import FeatureSpace
from partwise.imaging.decode import read_header
from partwise.learn.regression import fit_ridge
from partwise.search.filter_bank import FilterBank, Template
from partwise.search.mining import ExampleCache, Negative, plan_rounds
from partwise.search.scan import scan
from partwise.search.scenes import Scenes

# Windows a component. All of them shrink together once there are more than six components.
_POSITIVES, _NEGATIVES, _RANDOM, _FRESH, _REGRESSION = 800, 2500, 600, 600, 1200
_WINDOWS_AN_OBJECT = 8  # for regression
_RIDGE = 2.0
_POSITIVE_WEIGHT = 0.6
_SCALE_STEP = 2 ** (1 / 5)
_SCAN_FLOOR = -1.1
_FOLDS = 3
_MAX_ROUNDS = 8
_SETTLED = 0.15  # the share of a round's fresh negatives that may still be false alarms


class Trained(NamedTuple):
    templates: list[Template]
    rules: list[ClassRule]
    threshold: float
    suspects: list[Suspect]


class _Finds(NamedTuple):
    """What one picture gave: a list for each component, or for each class."""

    negatives: list[list[Negative]]
    regression_examples: list[list[tuple[Floats, Doubles]]]
    trials: list[Trial]


class Trainer:
    """The state of one training run. ``plans`` holds each class's untrained templates."""

    def __init__(
        self,
        samples: Sequence[Sample],
        plans: dict[str, list[Template]],
        space: FeatureSpace,
        recipe: Recipe,
        jobs: int | None,
    ) -> None:
        self.samples, self.classes = samples, list(plans)
        self.space, self.recipe, self.jobs = space, recipe, jobs
        self.rng = np.random.default_rng(recipe.seed)
        self.share = min(max(6 / sum(map(len, plans.values())), 0.2), 1)
        self.rules: list[ClassRule] = []
        self.components: list[Component] = []
        for name, templates in plans.items():
            self._add_class(name, templates)
        self.scenes = Scenes(samples, self._bank())
        self.areas = np.array([math.prod(read_header(own.image).size) for own in samples])
        self.pictures: list[int] = []  # those that could be read

    def run(self) -> Trained:
        self._gather_first_examples()
        self._retrain()
        rounds = plan_rounds(len(self.pictures), self.rng)
        for number, batch in enumerate(rounds, 1):
            pictures = [self.pictures[index] for index in batch]
            _, alarms = self._mine(pictures, [self._bank()], f"Mining, round {number}")
            self._retrain()
        while alarms > _SETTLED and number < _MAX_ROUNDS - 1:
            number += 1
            _, alarms = self._mine(self.pictures, [self._bank()], f"Mining, round {number}")
            self._retrain()
        reason = "the limit" if alarms > _SETTLED else "false alarms had become rare"
        if self.recipe.refine:
            list(spread(self._fit_regression, self.components, self.jobs, "Fitting boxes"))
        # The last round scans each picture with filters that have not seen it.
        banks = [self._bank_without(self.folds == fold) for fold in range(_FOLDS)]
        trials, _ = self._mine(self.pictures, banks, "Mining and calibrating")
        self.rules, best_f1s = map(list, zip(*map(calibrate, self.rules, trials), strict=True))
        suspects = self._excuse_suspects(trials)
        self._retrain()
        held = sum(component.cache.negative_count for component in self.components)
        log.info(f"Mining stopped after {number + 1} rounds ({reason}), with {held} negatives.")
        return Trained(self._bank().templates, self.rules, choose_threshold(best_f1s), suspects)

    def _budget(self, windows: int, among: float = 1) -> int:
        return math.ceil(windows * self.share / among)

    def _add_class(self, name: str, templates: list[Template]) -> None:
        by_picture = [
            sample.boxes[(sample.labels == name) & ~sample.ignore] for sample in self.samples
        ]
        self.rules.append(rule_from_boxes(by_picture, self.recipe.refine))
        boxes = np.concatenate(by_picture)
        pictures = np.repeat(np.arange(len(by_picture)), [len(own) for own in by_picture])
        for number, template in enumerate(templates):
            placed = place_positives(
                boxes, templates, number, self._budget(_POSITIVES), self.recipe, self.rng
            )
            cost = self.recipe.cost / self.share
            cache = ExampleCache(
                template.weights.shape, len(placed.objects), self._budget(_NEGATIVES), cost
            )
            # A blank window is never an object, and is a negative even where pictures offer none.
            cache.add_negative(Negative(template.weights, 0, -1, np.zeros(4), "blank"), weight=20)
            self.components.append(
                Component(name, template, placed, pictures[placed.objects], cache)
            )

    def _bank(self, templates: Sequence[Template] = ()) -> FilterBank:
        templates = templates or [component.template for component in self.components]
        if self.recipe.sides:
            templates = [side for own in templates for side in (own, own.mirrored(self.space))]
        return FilterBank(templates, self.space, _SCALE_STEP)

    def _bank_without(self, pictures: Bools) -> FilterBank:
        def solve(component: Component) -> Template:
            weights, bias = component.cache.solve_without(pictures)
            return replace(component.template, weights=weights, bias=bias)

        return self._bank(list(spread(solve, self.components, self.jobs)))

    def _retrain(self) -> None:
        def solve(component: Component) -> None:
            weights, bias = component.cache.solve()
            component.template = replace(component.template, weights=weights, bias=bias)

        list(spread(solve, self.components, self.jobs))

    def _gather_first_examples(self) -> None:
        look = partial(self._first_look, self._bank())
        for picture, result in enumerate(
            spread(look, range(len(self.samples)), self.jobs, "Reading pictures")
        ):
            if isinstance(result, PictureError):
                skip_picture(result)
                continue
            self.pictures.append(picture)
            for component, windows, negatives in zip(self.components, *result, strict=True):
                # However many positives there are, together they weigh what the cache can balance.
                weight = _POSITIVE_WEIGHT * self._budget(_POSITIVES) / len(component.pictures)
                component.cache.add_positives(windows, min(weight, 4), picture)
                for negative in negatives:
                    component.cache.add_negative(negative)
        for component in self.components:
            require(
                len(component.cache.positives),
                f"The pictures that show {component.name} cannot be read.",
            )
            component.cache.anchor()
        list(spread(self._orient, self.components, self.jobs))
        self.folds = np.array(deal_folds(self.samples, _FOLDS))

    def _first_look(
        self, bank: FilterBank, picture: int
    ) -> tuple[list[Floats], list[list[Negative]]] | PictureError:
        """Cut out a picture's positives, and draw random negatives."""
        try:
            octaves = self.scenes.read(picture)
        except PictureError as error:
            return error
        positives = []
        for component in self.components:
            here, template = component.pictures == picture, component.template
            windows = self.space.cut_windows(
                octaves, component.placements.matrices[here], *template.shape
            )
            cut_off(windows, component.placements.cuts[here], template.box, self.space.padding)
            positives.append(windows)
        pyramid = self.scenes.pyramid(picture, octaves)
        rng = np.random.default_rng([self.recipe.seed, picture])
        due = (self.areas[picture] / self.areas.sum() + 1 / len(self.samples)) / 2
        quota = int(self._budget(_RANDOM) * due + rng.random())
        hits = random_hits(pyramid, bank, 2 * quota, rng)
        harvest = Harvest(picture, self.samples[picture], pyramid, bank, hits, self.recipe)
        return positives, [harvest.negatives(*pair, quota) for pair in enumerate(self.components)]

    def _orient(self, component: Component) -> None:
        """Make all positives face one way, or make each one symmetric."""
        windows, space = component.cache.positives, self.space
        if self.recipe.symmetric:
            windows[:] = (windows + space.mirrored(windows)) / 2
        elif self.recipe.sides:
            objects = component.placements.objects[np.isin(component.pictures, self.pictures)]
            _, plain, copies = np.unique(objects, return_index=True, return_inverse=True)
            flip = face_one_way(windows[plain], space)[copies]
            windows[flip] = space.mirrored(windows[flip])

    def _mine(
        self, pictures: list[int], banks: list[FilterBank], title: str
    ) -> tuple[list[list[Trial]], float]:
        """Add hard negatives. Returns trials (given a bank a fold), and the rate of alarms."""
        look = partial(self._look, banks, int(self.areas[pictures].sum()))
        # The caches stay as they are until all pictures are scanned, so threads cannot matter.
        harvested: list[list[Negative]] = [[] for _ in self.components]
        trials = []
        for finds in spread(look, pictures, self.jobs, title):
            trials.append(finds.trials)
            for negatives, more in zip(harvested, finds.negatives, strict=True):
                negatives += more
                if len(negatives) > 2 * self._budget(_FRESH):
                    negatives[:] = sorted(negatives, key=lambda own: -own.score)[
                        : self._budget(_FRESH)
                    ]
            for component, examples in zip(
                self.components, finds.regression_examples, strict=False
            ):
                component.regression_examples += examples[
                    : self._budget(_REGRESSION) - len(component.regression_examples)
                ]
        for component, negatives in zip(self.components, harvested, strict=True):
            for negative in negatives:
                component.cache.add_negative(negative)
        alarms = max(sum(negative.score > 0 for negative in own) for own in harvested)
        return [list(own) for own in zip(*trials, strict=True)], alarms / self._budget(_FRESH)

    def _look(self, banks: list[FilterBank], batch_area: int, picture: int) -> _Finds:
        quota = self._budget(_FRESH, batch_area / self.areas[picture]) + 1
        bank, pyramid = banks[self.folds[picture] % len(banks)], self.scenes.pyramid(picture)
        sample, hits = self.samples[picture], scan(pyramid, bank, _SCAN_FLOOR)
        harvest = Harvest(picture, sample, pyramid, bank, hits, self.recipe)
        finds = _Finds(
            [harvest.negatives(*pair, quota) for pair in enumerate(self.components)], [], []
        )
        if len(banks) > 1:
            for label, (name, rule) in enumerate(zip(self.classes, self.rules, strict=True)):
                own = hits[bank.labels[hits.templates] == label]
                kept, boxes, _ = merge_windows(
                    own.refined, own.scores, rule, 50 + 3 * len(sample.boxes)
                )
                finds.trials.append(
                    Trial.judge(clip(boxes, pyramid.size), own.scores[kept], sample, name)
                )
        elif self.recipe.refine:
            for number, component in enumerate(self.components):
                each = min(
                    self._budget(_REGRESSION, len(np.unique(component.placements.objects))),
                    _WINDOWS_AN_OBJECT,
                )
                finds.regression_examples.append(
                    harvest.regression_examples(number, component, each)
                )
        return finds

    def _fit_regression(self, component: Component) -> None:
        if component.regression_examples:
            windows, offsets = map(np.array, zip(*component.regression_examples, strict=True))
            component.regression_examples.clear()
            if self.recipe.symmetric:
                windows = np.concatenate([windows, self.space.mirrored(windows)])
                offsets = np.concatenate([offsets, offsets * MIRRORED_OFFSETS])
            weights, bias = fit_ridge(windows.reshape(len(windows), -1), offsets, _RIDGE)
            regression = weights.reshape(4, *windows.shape[1:])
            component.template = replace(
                component.template, regression=regression, regression_bias=bias
            )

    def _excuse_suspects(self, trials: list[list[Trial]]) -> list[Suspect]:
        suspects = []
        for name, rule, own in zip(self.classes, self.rules, trials, strict=True):
            for picture, trial, marked in zip(self.pictures, own, find_suspects(own), strict=True):
                boxes, scores = trial.boxes[marked], rule.probability(trial.scores[marked])
                for component in self.components:
                    if component.name == name and len(boxes):
                        component.cache.excuse(picture, boxes)
                for box, score in zip(boxes.tolist(), scores.tolist(), strict=True):
                    suspects.append(Suspect(self.samples[picture].name, name, tuple(box), score))
        return sorted(suspects, key=lambda suspect: -suspect.score)
