"""Rounds of hard negatives, box regression and calibration, for templates and for stars."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.dataset import Sample
from partwise.core.workers import cluster, parallel_map
from partwise.detect.candidates import Candidates
from partwise.detect.scan import scan
from partwise.detect.scoring import ClassRule, Suspect, rule_from_boxes
from partwise.evaluate.folds import deal_folds
from partwise.features.dense import FeatureSpace
from partwise.features.pyramid import Pyramid
from partwise.imaging.decode import read_header
from partwise.imaging.octaves import Octaves
from partwise.scanners.templates.positives import Placements
from partwise.scanners.templates.pyramid_store import PyramidStore
from partwise.scanners.templates.recipe import TemplateRecipe
from partwise.scanners.templates.scanned import RegressionExamples, ScannedPicture, random_hits
from partwise.search.filter_bank import FilterBank
from partwise.training.calibration import Trial, calibrate_template, find_suspects, list_suspects
from partwise.training.linear import LinearLearner
from partwise.training.mining import MiningRound, Negative, mine_round, plan_rounds

# Windows for each component. All of them shrink together once there are more than six components.
POSITIVES = 800
_NEGATIVES = 2500  # in the cache
_RANDOM_NEGATIVES = 600  # to start with
_FRESH_NEGATIVES = 600  # in each round
_REGRESSION_WINDOWS = 1200

_WINDOWS_AN_OBJECT = 8  # for regression
_RIDGE = 2.0  # the regression's penalty
_POSITIVE_WEIGHT = 1.2  # beside a negative's 1, if there are POSITIVES of them
_MAX_POSITIVE_WEIGHT = 4  # however few there are
TRAINING_SCALE_STEP = 2 ** (1 / 5)
MINING_FLOOR = -1.1  # the lowest score of a hit: just outside the margin
_FOLDS = 8  # with fewer, a held-out filter is much worse than the whole one
_MAX_ROUNDS = 8
_SETTLED = 0.15  # the share of a round's fresh negatives that may still be false positives

Filter = TypeVar("Filter", bound=Any)  # a `Template`, or a model with the same weights and bias
Search = Callable[[Pyramid, Any, int], Candidates]  # given a bank, and the picture's number
Scanner = Callable[[int], ScannedPicture]


class Calibration(NamedTuple):
    rules: list[ClassRule]
    thresholds: list[float]
    suspects: list[Suspect]


@dataclass
class Component(Generic[Filter]):
    """One filter in training, and the name of its class."""

    name: str
    template: Filter
    learner: LinearLearner
    placements: Placements = field(init=False)


@dataclass(eq=False)
class Bootstrap(ABC, Generic[Filter]):
    """The state of one training run, with a ``share`` of the usual numbers of windows.

    ``folds`` has each sample's fold, and ``held_out`` for each fold filters that have not seen it.
    ``trials`` has what those found, for each class and picture.
    """

    samples: Sequence[Sample]
    classes: list[str]
    space: FeatureSpace
    recipe: TemplateRecipe
    share: float
    jobs: int | None
    pyramids: PyramidStore = field(init=False)
    summary: str = field(init=False)
    held_out: list[list[Filter]] = field(init=False)
    trials: list[list[Trial]] = field(init=False)

    def __post_init__(self) -> None:
        samples, recipe = self.samples, self.recipe
        self.rng = np.random.default_rng(recipe.seed)
        self.rules = [
            rule_from_boxes(self.objects_of(name), recipe.refine) for name in self.classes
        ]
        self.components: list[Component[Filter]] = []
        self.areas = np.array([math.prod(read_header(sample.image).size) for sample in samples])
        self.folds = np.array(deal_folds(samples, _FOLDS))
        self.pictures = list(range(len(samples)))
        self._rounds = 0

    @abstractmethod
    def _bank_of(self, filters: list[Filter]) -> FilterBank: ...

    @abstractmethod
    def _cut(self, picture: Octaves, template: Filter, matrices: Doubles, cuts: Doubles) -> Floats:
        """The positive windows of some `Placements`."""

    @abstractmethod
    def _efforts(self) -> Doubles:
        """For each picture, the share of a later round's work that its search takes."""

    def objects_of(self, name: str) -> list[Doubles]:
        return [sample.objects(name) for sample in self.samples]

    @property
    def names(self) -> list[str]:
        return [component.name for component in self.components]

    @property
    def learners(self) -> list[LinearLearner]:
        return [component.learner for component in self.components]

    def with_mirrors(self, filters: list[Filter] | None = None) -> list[Filter]:
        """The components' filters, or others, each followed by its mirror image if it has sides."""
        filters = filters or [component.template for component in self.components]
        if self.recipe.sides:
            return [side for left in filters for side in (left, left.mirrored(self.space))]
        return filters

    def bank(self, filters: list[Filter] | None = None) -> FilterBank:
        return self._bank_of(self.with_mirrors(filters))

    def scanner(self, banks: list[FilterBank], floor: float) -> Scanner:
        """Scans a picture with the one bank, or its fold's. A cluster can be sent the result."""
        return self._scanner_with(banks, partial(_scan_everywhere, floor))

    def _scanner_with(self, banks: list[FilterBank], search: Search) -> Scanner:
        by_picture = [banks[fold % len(banks)] for fold in self.folds]
        return partial(_scan_picture, self.pyramids, by_picture, self.names, self.recipe, search)

    def _budget(self, windows: int, among: float = 1) -> int:
        return math.ceil(windows * self.share / among)

    def _add_component(self, name: str, template: Filter, positives: int) -> Component[Filter]:
        cost = self.recipe.cost / self.share
        learner = LinearLearner(template.weights.shape, positives, self._budget(_NEGATIVES), cost)
        self.components.append(Component(name, template, learner))
        return self.components[-1]

    def _gather_examples(self, random_share: float, title: str) -> None:
        """Cut out the placed positives, and draw a share of the random negatives, which stay."""
        bank = self.bank()

        def cut(picture: int) -> tuple[list[Floats], list[list[Negative]]]:
            octaves = self.pyramids.read(picture)
            positives = [
                self._cut(octaves, component.template, *component.placements.in_picture(picture))
                for component in self.components
            ]
            return positives, self._random_negatives(bank, picture, octaves, random_share)

        for picture, examples in enumerate(parallel_map(cut, self.pictures, self.jobs, title)):
            for component, positives, negatives in zip(self.components, *examples, strict=True):
                # However many positives there are, together they weigh what the cache can balance.
                count = len(component.placements.objects)
                weight = _POSITIVE_WEIGHT * self._budget(POSITIVES) / count
                component.learner.add_positives(
                    positives, min(weight, _MAX_POSITIVE_WEIGHT), picture
                )
                component.learner.add_negatives(negatives)
        for learner in self.learners if random_share else ():
            learner.anchor()

    def _random_negatives(
        self, bank: FilterBank, picture: int, octaves: Octaves, share: float
    ) -> list[list[Negative]]:
        if not share:
            return [[] for _ in self.components]
        rng = np.random.default_rng([self.recipe.seed, picture])
        due = (self.areas[picture] / self.areas.sum() + 1 / len(self.samples)) / 2
        quota = int(self._budget(_RANDOM_NEGATIVES) * share * due + rng.random())
        pyramid = self.pyramids.pyramid(bank, picture, octaves)
        hits = random_hits(pyramid, bank, 2 * quota, rng)
        sample = self.samples[picture]
        scanned = ScannedPicture(picture, sample, pyramid, bank, hits, self.names, self.recipe)
        return scanned.negatives([learner.known for learner in self.learners], quota)

    def _solved(self, component: Component[Filter], weights: Floats, bias: float) -> Filter:
        return replace(component.template, weights=weights, bias=bias)

    def _retrain(self) -> None:
        def solve(component: Component[Filter]) -> None:
            component.template = self._solved(component, *component.learner.solve())

        list(parallel_map(solve, self.components, self.jobs))

    def _filters_without(self, fold: int) -> list[Filter]:
        def solve(component: Component[Filter]) -> Filter:
            return self._solved(component, *component.learner.solve_without(self.folds == fold))

        return list(parallel_map(solve, self.components, self.jobs))

    def _first_pass(self) -> bool:
        self._retrain()
        return [self._round(batch) for batch in plan_rounds(len(self.samples), self.rng)][-1]

    def _round(self, pictures: list[int]) -> bool:
        """Mine and retrain. Returns whether false positives have become rare."""
        self._rounds += 1
        quotas = list(map(self._regression_quota, self.components)) if self.recipe.refine else []
        examine = partial(ScannedPicture.regression_examples, quotas=quotas)
        title = f"Mining, round {self._rounds}"
        scanner = self.scanner([self.bank()], MINING_FLOOR)
        mined = self._mine(pictures, scanner, title, examine, self._keep_for_regression)
        self._retrain()
        return mined.false_positives / self._budget(_FRESH_NEGATIVES) <= _SETTLED

    def _mine(
        self,
        pictures: list[int],
        scan_picture: Scanner,
        title: str,
        examine: Callable[[ScannedPicture], Any],
        digest: Callable[[Any], Any] | None = None,
    ) -> MiningRound:
        """Add hard negatives, and report what ``examine`` makes of each picture's hits."""
        # A cluster's workers get these, and not the trainer with its caches.
        known = [learner.known for learner in self.learners]
        fresh = self._budget(_FRESH_NEGATIVES)
        quotas = np.ceil(fresh * (self.areas / self.areas[pictures].sum())) + 1

        def search(picture: int) -> tuple[list[list[Negative]], Any]:
            scanned = scan_picture(picture)
            return scanned.negatives(known, int(quotas[picture])), examine(scanned)

        client = cluster.get()
        return mine_round(search, pictures, self.learners, fresh, self.jobs, title, client, digest)

    def _regression_room(self, learner: LinearLearner) -> int:
        return self._budget(_REGRESSION_WINDOWS) - len(learner.regression_windows)

    def _regression_quota(self, component: Component[Filter]) -> int:
        """Windows for each object."""
        due = self._budget(_REGRESSION_WINDOWS, among=component.placements.object_count)
        return min(due, _WINDOWS_AN_OBJECT) if self._regression_room(component.learner) else 0

    def _keep_for_regression(self, examples: list[RegressionExamples]) -> None:
        for learner, (windows, offsets) in zip(self.learners, examples, strict=False):
            room = self._regression_room(learner)
            learner.add_regression(windows[:room], offsets[:room])

    def _regression_emphasis(self, template: Filter) -> Floats | None:
        return None

    def _fit_regression(self, component: Component[Filter]) -> None:
        if component.learner.regression_windows:
            emphasis = self._regression_emphasis(component.template)
            mirror = self.space.mirrored if self.recipe.symmetric else None
            weights, bias = component.learner.fit_regression(_RIDGE, emphasis, mirror)
            component.template = replace(
                component.template, regression=weights, regression_bias=bias
            )

    def _next_pictures(self) -> list[int]:
        """Once all have been searched. A round takes few negatives, and these offer enough."""
        efforts = self._efforts()
        if efforts.sum() <= 1:
            return self.pictures
        order = self.rng.permutation(len(efforts))
        return np.sort(order[np.cumsum(efforts[order]) - efforts[order] < 1]).tolist()

    def _finish(self, settled: bool) -> Calibration:
        while not settled and self._rounds < _MAX_ROUNDS - 1:
            settled = self._round(self._next_pictures())
        if self.recipe.refine:
            list(parallel_map(self._fit_regression, self.components, self.jobs, "Fitting boxes"))
        self.trials = self._held_out_round()
        calibration = self._calibrate(list(self.trials))
        reason = "false alarms had become rare" if settled else "the limit"
        held = sum(learner.negative_count for learner in self.learners)
        rounds = self._rounds + 1
        self.summary = f"Mining stopped after {rounds} rounds ({reason}), with {held} negatives."
        return calibration

    def _held_out_round(self) -> list[list[Trial]]:
        """Mine each picture with filters that have not seen it. Returns each class's trials."""
        folds = range(self.folds.max() + 1)
        self.held_out = [self._filters_without(fold) for fold in folds]
        classes = list(enumerate(zip(self.classes, self.rules, strict=True)))
        # A filter that could not be trained without a fold has seen it, and has no say there.
        is_unseen = np.array(
            [
                [learner.has_positives_outside(self.folds == fold) for learner in self.learners]
                for fold in folds
            ]
        )[self.folds]

        def judge(scanned: ScannedPicture) -> list[Trial]:
            hits = scanned.hits[is_unseen[scanned.picture, scanned.components]]
            fair = replace(scanned, hits=hits)
            return [fair.trial(label, name, rule) for label, (name, rule) in classes]

        reports = self._mine_held_out(list(map(self.bank, self.held_out)), judge)
        return list(map(list, zip(*reports, strict=True)))

    def _mine_held_out(
        self, banks: list[FilterBank], judge: Callable[[ScannedPicture], list[Trial]]
    ) -> list[list[Trial]]:
        scanner = self.scanner(banks, MINING_FLOOR)
        return self._mine(self.pictures, scanner, "Mining and calibrating", judge).reports

    def _calibrate(self, trials: list[list[Trial]]) -> Calibration:
        """Train once more, without negatives that may be unlabelled objects, and calibrate."""
        for component in self.components:
            of_class = trials[self.classes.index(component.name)]
            for picture, marked in enumerate(find_suspects(of_class)):
                if marked.any():
                    component.learner.excuse(picture, of_class[picture].boxes[marked])
        drifts = self._retrain_with_drifts()
        thresholds = []
        for label, name in enumerate(self.classes):
            drift = float(drifts[np.array(self.names) == name].mean())
            trials[label] = [replace(trial, scores=trial.scores + drift) for trial in trials[label]]
            self.rules[label], threshold = calibrate_template(self.rules[label], trials[label])
            thresholds.append(threshold)
        suspects = list_suspects(self.samples, self.classes, self.rules, trials)
        return Calibration(self.rules, thresholds, suspects)

    def _retrain_with_drifts(self) -> Doubles:
        """Returns how far the last round's negatives have moved each component's scores."""
        before = [learner.positive_score for learner in self.learners]
        self._retrain()
        return np.subtract([learner.positive_score for learner in self.learners], before)


def _scan_everywhere(floor: float, pyramid: Pyramid, bank: FilterBank, _: int) -> Candidates:
    return scan(pyramid, bank, floor)


def _scan_picture(
    pyramids: PyramidStore,
    banks: list[FilterBank],
    names: list[str],
    recipe: TemplateRecipe,
    search: Search,
    picture: int,
) -> ScannedPicture:
    bank = banks[picture]
    pyramid = pyramids.pyramid(bank, picture)
    hits = search(pyramid, bank, picture)
    return ScannedPicture(picture, pyramids.samples[picture], pyramid, bank, hits, names, recipe)
