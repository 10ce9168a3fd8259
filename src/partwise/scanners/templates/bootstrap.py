"""Rounds of hard negatives, box regression and calibration, for templates and for stars."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import MIRRORED_OFFSETS
from partwise.core.dataset import Sample
from partwise.core.workers import cluster, parallel_map
from partwise.detect.scoring import ClassRule, Suspect, rule_from_boxes
from partwise.evaluate.detection import deal_folds
from partwise.features.dense import FeatureSpace
from partwise.features.pyramid import Pyramid
from partwise.imaging.decode import read_header
from partwise.learn.regression import fit_ridge
from partwise.scanners.templates.examples import Component, Filter, Harvest, Wanted, random_hits
from partwise.scanners.templates.recipe import Recipe
from partwise.scanners.templates.scenes import Scenes
from partwise.scanners.templates.scout import Scout
from partwise.search.filter_bank import FilterBank
from partwise.training.calibration import (
    SVM_CUT,
    Trial,
    calibrate,
    find_suspects,
    list_suspects,
)
from partwise.training.mining import ExampleCache, Negative, plan_rounds

# Windows a component. All of them shrink together once there are more than six components.
POSITIVES, _NEGATIVES, _RANDOM, _FRESH, _REGRESSION = 800, 2500, 600, 600, 1200
_WINDOWS_AN_OBJECT = 8  # for regression
_RIDGE = 2.0
_POSITIVE_WEIGHT = 0.6
SCALE_STEP = 2 ** (1 / 5)
_FOLDS = 8  # with fewer, a held-out filter is much worse than the whole one
_SILENT = -1e3  # the bias of a filter that finds nothing
_MAX_ROUNDS = 8
_SETTLED = 0.15  # the share of a round's fresh negatives that may still be false alarms


class Trained(NamedTuple):
    rules: list[ClassRule]
    thresholds: list[float]
    suspects: list[Suspect]


class Bootstrap(ABC, Generic[Filter]):
    """The state of one training run.

    Attributes
    ----------
    pictures : the samples that could be read
    folds, held_out : each sample's fold, and for each fold the filters that have not seen it
    """

    scenes: Scenes
    summary: str
    held_out: list[list[Filter]]

    def __init__(
        self,
        samples: Sequence[Sample],
        classes: list[str],
        space: FeatureSpace,
        recipe: Recipe,
        share: float,
        jobs: int | None,
    ) -> None:
        self.samples, self.classes, self.share = samples, classes, share
        self.space, self.recipe, self.jobs = space, recipe, jobs
        self.rng = np.random.default_rng(recipe.seed)
        self.rules = [rule_from_boxes(self.objects_of(name), recipe.refine) for name in classes]
        self.components: list[Component[Filter]] = []
        self.areas = np.array([math.prod(read_header(own.image).size) for own in samples])
        self.folds = np.array(deal_folds(samples, _FOLDS))
        self.pictures: list[int] = []
        self._rounds = 0

    @abstractmethod
    def _bank_of(self, filters: list[Filter]) -> FilterBank: ...

    def objects_of(self, name: str) -> list[Doubles]:
        return [own.objects(name) for own in self.samples]

    @property
    def filters(self) -> list[Filter]:
        return [component.template for component in self.components]

    def with_mirrors(self, filters: list[Filter]) -> list[Filter]:
        if self.recipe.sides:
            return [side for own in filters for side in (own, own.mirrored(self.space))]
        return filters

    def bank(self, filters: list[Filter] | None = None) -> FilterBank:
        return self._bank_of(self.with_mirrors(filters or self.filters))

    def _budget(self, windows: int, among: float = 1) -> int:
        return math.ceil(windows * self.share / among)

    def _add_component(self, name: str, template: Filter, positives: int) -> Component[Filter]:
        cost = self.recipe.cost / self.share
        cache = ExampleCache(template.weights.shape, positives, self._budget(_NEGATIVES), cost)
        # A blank window is never an object, and is a negative even where pictures offer none.
        blank = Negative(np.zeros_like(template.weights), 0, -1, np.zeros(4), "blank")
        cache.add_negative(blank, weight=20)
        self.components.append(Component(name, template, cache))
        return self.components[-1]

    def _add_positives(self, component: Component[Filter], windows: Floats, picture: int) -> None:
        # However many positives there are, together they weigh what the cache can balance.
        weight = _POSITIVE_WEIGHT * self._budget(POSITIVES) / len(component.pictures)
        component.cache.add_positives(windows, min(weight, 4), picture)

    def _random_negatives(
        self, bank: FilterBank, pyramid: Pyramid, picture: int, share: float = 1
    ) -> list[list[Negative]]:
        rng = np.random.default_rng([self.recipe.seed, picture])
        due = (self.areas[picture] / self.areas.sum() + 1 / len(self.samples)) / 2
        quota = int(self._budget(_RANDOM) * share * due + rng.random())
        hits = random_hits(pyramid, bank, 2 * quota, rng)
        harvest = Harvest(picture, self.samples[picture], pyramid, bank, hits, self.recipe)
        return harvest.negatives(self._wanted(), quota)

    def _solved(self, component: Component[Filter], weights: Floats, bias: float) -> Filter:
        return replace(component.template, weights=weights, bias=bias)

    def _retrain(self) -> None:
        def solve(component: Component[Filter]) -> None:
            component.template = self._solved(component, *component.cache.solve())

        list(parallel_map(solve, self.components, self.jobs))

    def _filters_without(self, fold: int) -> list[Filter]:
        def solve(component: Component[Filter]) -> Filter:
            return self._solved(component, *component.cache.solve_without(self.folds == fold))

        return list(parallel_map(solve, self.components, self.jobs))

    def _round(self, pictures: list[int]) -> float:
        """Mine and retrain. Returns the share of the fresh negatives that were false alarms."""
        self._rounds += 1
        _, alarms = self._mine(pictures, [self.bank()], f"Mining, round {self._rounds}")
        self._retrain()
        return alarms

    def _first_pass(self) -> float:
        self._retrain()
        batches = plan_rounds(len(self.pictures), self.rng)
        return [self._round([self.pictures[index] for index in own]) for own in batches][-1]

    def _finish(self, alarms: float) -> Trained:
        while alarms > _SETTLED and self._rounds < _MAX_ROUNDS - 1:
            alarms = self._round(self.pictures)
        reason = "the limit" if alarms > _SETTLED else "false alarms had become rare"
        if self.recipe.refine:
            list(parallel_map(self._fit_regression, self.components, self.jobs, "Fitting boxes"))
        # The last round scans each picture with filters that have not seen it.
        folds = range(self.folds.max() + 1)
        self.held_out = [self._filters_without(fold) for fold in folds]
        trials, _ = self._mine(
            self.pictures,
            [self._trial_bank(fold) for fold in folds],
            "Mining and calibrating",
            True,
        )
        self._excuse_suspects(trials)
        before = [component.cache.positive_score for component in self.components]
        self._retrain()
        thresholds = []
        for label, name in enumerate(self.classes):
            drift = self._drift(name, before)
            trials[label] = [replace(trial, scores=trial.scores + drift) for trial in trials[label]]
            self.rules[label], threshold = calibrate(self.rules[label], trials[label], SVM_CUT)
            thresholds.append(threshold)
        samples = [self.samples[picture] for picture in self.pictures]
        suspects = list_suspects(samples, self.classes, self.rules, trials)
        held = sum(component.cache.negative_count for component in self.components)
        rounds = self._rounds + 1
        self.summary = f"Mining stopped after {rounds} rounds ({reason}), with {held} negatives."
        return Trained(self.rules, thresholds, suspects)

    def _trial_bank(self, fold: int) -> FilterBank:
        """A filter that could not be trained without the fold would flatter it, and is silent."""
        return self.bank(
            [
                trial
                if component.cache.has_positives_outside(self.folds == fold)
                else replace(trial, bias=_SILENT)
                for component, trial in zip(self.components, self.held_out[fold], strict=True)
            ]
        )

    def _drift(self, name: str, earlier_scores: list[float]) -> float:
        """How far the last round's negatives have moved a class's scores."""
        moves = [
            component.cache.positive_score - earlier
            for component, earlier in zip(self.components, earlier_scores, strict=True)
            if component.name == name
        ]
        return float(np.mean(moves))

    def _mine(
        self, pictures: list[int], banks: list[FilterBank], title: str, judging: bool = False
    ) -> tuple[list[list[Trial]], float]:
        """Add hard negatives. Returns the trials, if judging, and the rate of false alarms."""
        # The caches stay as they are until all pictures are scanned, so threads cannot matter.
        harvested: list[list[Negative]] = [[] for _ in self.components]
        trials = []
        for finds in parallel_map(
            self._scout(banks, pictures, judging), pictures, self.jobs, title, cluster.get()
        ):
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

    def _scout(self, banks: list[FilterBank], pictures: list[int], judging: bool) -> Scout:
        regression = [
            min(self._budget(_REGRESSION, own.object_count), _WINDOWS_AN_OBJECT)
            * (len(own.regression_examples) < self._budget(_REGRESSION))
            for own in self.components
        ]
        shares = self.areas / self.areas[pictures].sum()
        return Scout(
            self.scenes,
            banks,
            self.folds % len(banks),
            self.recipe,
            self._wanted(),
            quotas=np.ceil(self._budget(_FRESH) * shares).astype(np.int64) + 1,
            regression=regression if self.recipe.refine and not judging else [],
            rules=dict(zip(self.classes, self.rules, strict=True)) if judging else {},
        )

    def _wanted(self) -> list[Wanted]:
        return [Wanted(own.name, own.cache.known) for own in self.components]

    def _regress(
        self, component: Component[Filter], rows: Floats, offsets: Doubles
    ) -> tuple[Floats, Doubles]:
        return fit_ridge(rows, offsets, _RIDGE)

    def _fit_regression(self, component: Component[Filter]) -> None:
        if component.regression_examples:
            windows, offsets = map(np.array, zip(*component.regression_examples, strict=True))
            component.regression_examples.clear()
            if self.recipe.symmetric:
                windows = np.concatenate([windows, self.space.mirrored(windows)])
                offsets = np.concatenate([offsets, offsets * MIRRORED_OFFSETS])
            weights, bias = self._regress(component, windows.reshape(len(windows), -1), offsets)
            regression = weights.reshape(4, *windows.shape[1:])
            component.template = replace(
                component.template, regression=regression, regression_bias=bias
            )

    def _excuse_suspects(self, trials: list[list[Trial]]) -> None:
        for component in self.components:
            own = trials[self.classes.index(component.name)]
            for picture, trial, marked in zip(self.pictures, own, find_suspects(own), strict=True):
                if marked.any():
                    component.cache.excuse(picture, trial.boxes[marked])
