"""Latent SVM: choose the positives' placements, mine hard negatives, and repeat."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.workers import parallel_map
from partwise.detect.candidates import Candidates
from partwise.detect.scan import gather_hits
from partwise.features.pyramid import Pyramid
from partwise.imaging.octaves import Octaves
from partwise.methods.dpm.latent import (
    LATENT_FLOOR,
    ChosenWindows,
    choose_windows,
    place_in_windows,
)
from partwise.methods.dpm.placing import MOVE_SCALE
from partwise.methods.dpm.root_training import RootTrainer
from partwise.methods.dpm.seeding import choose_part_count, seed_star
from partwise.methods.dpm.star_bank import StarBank
from partwise.methods.dpm.stars import Star
from partwise.scanners.templates.bootstrap import (
    POSITIVES,
    TRAINING_SCALE_STEP,
    Bootstrap,
    Calibration,
    Component,
    Scanner,
)
from partwise.scanners.templates.positives import place_positives
from partwise.search.filter_bank import FilterBank
from partwise.stages.outline.mask_learning import ObjectWindow, labelled_windows

_LEAST_SQUARE_COST = 0.001  # of a part's dx^2 and dy^2, which keeps every spring pulling
_PLACES_A_ROUND = 15_000  # once every picture has been searched
_RANDOM_SHARE = 0.3  # of the usual random negatives
_SHARE = 0.75  # of the examples that a root gets
_MOVE_EMPHASIS = 3.0  # in box regression, beside the root's features
_PART_EMPHASIS = 0.4  # the same for the parts' features
_COST = 0.5  # of the roots' cost, since the vectors are longer


@dataclass(frozen=True, kw_only=True)
class PartRecipe:
    """What `DeformablePartModel` adds to a `TemplateRecipe`."""

    parts: int | None
    depth: int
    reach: int
    root_share: float
    borrow: bool


class StarTrainer(Bootstrap[Star]):
    """Adds parts to the roots that ``roots`` has trained.

    ``windows`` says, for each component, where it last lay on the objects.
    """

    def __init__(self, roots: RootTrainer, plan: PartRecipe) -> None:
        recipe = replace(roots.recipe, cost=_COST * roots.recipe.cost)
        share = _SHARE * roots.share
        super().__init__(roots.samples, roots.classes, roots.space, recipe, share, roots.jobs)
        self.pyramids = roots.pyramids
        self.plan = plan
        self.spaces = self.space, self.space.finer()
        self._held_out_roots = roots.held_out
        self.windows = self._by_component(roots.names, [hits.windows for hits in roots.hits])
        floors = {name: roots.pruning_floor(label) for label, name in enumerate(self.classes)}
        for component in roots.components:
            count = plan.parts or choose_part_count(component.placements.object_count)
            floor = floors[component.name]
            star = seed_star(
                component.template, self.space.channels, count, plan.reach, floor, plan.depth
            )
            self._add_component(component.name, star, 2 * self._budget(POSITIVES))
        self._places = roots.places_above(np.array([star.floor for star in self.with_mirrors()]))
        roots.components.clear()  # their caches are large

    def run(self) -> Calibration:
        self._renew_positives(_RANDOM_SHARE)
        self._first_pass()
        self._place_objects()
        self._renew_positives(random_share=0)
        self._retrain()
        calibration = self._finish(self._round(self._next_pictures()))
        for component in self.components:
            component.template = self._blended(component.template)
        return calibration

    def windows_of(self, name: str) -> list[list[ObjectWindow]]:
        return [self.windows[index] for index in np.flatnonzero(np.array(self.names) == name)]

    def scanner(self, banks: list[FilterBank], floor: float) -> Scanner:
        """The roots do not change any more, so their peaks are known."""
        return self._scanner_with(banks, partial(_revisit, self._places, floor))

    def _place_objects(self) -> None:
        scan_picture = self.scanner([self.bank()], LATENT_FLOOR)

        def choose(picture: int) -> list[ChosenWindows]:
            scanned = scan_picture(picture)
            return [choose_windows(scanned, name, self.plan.borrow) for name in self.classes]

        labelled = [picture for picture, sample in enumerate(self.samples) if len(sample.boxes)]
        by_picture = parallel_map(choose, labelled, self.jobs, "Placing the objects")
        self.windows = self._by_component(self.names, by_picture)

    def _by_component(
        self, names: list[str], by_picture: Iterable[list[ChosenWindows]]
    ) -> list[list[ObjectWindow]]:
        windows: list[list[ObjectWindow]] = [[] for _ in names]
        for chosen in chain.from_iterable(by_picture):
            for component, window in chosen.windows:
                windows[component].append(window)
        # A component whose windows have found no object makes do with the labelled boxes.
        pairs = zip(windows, names, strict=True)
        return [found or labelled_windows(self.samples, name) for found, name in pairs]

    def _efforts(self) -> Doubles:
        return np.array(list(map(len, self._places))) / _PLACES_A_ROUND

    def _bank_of(self, filters: list[Star]) -> FilterBank:
        return StarBank(filters, self.spaces, TRAINING_SCALE_STEP)

    def _cut(self, picture: Octaves, template: Star, matrices: Doubles, cuts: Doubles) -> Floats:
        return place_in_windows(picture, template, self.spaces, matrices, cuts)[0]

    def _solved(self, component: Component[Star], weights: Floats, bias: float) -> Star:
        views = component.template.split(weights)
        for squares in (views.moves[:, ::2], views.submoves[:, ::2]):
            np.maximum(squares, _LEAST_SQUARE_COST / MOVE_SCALE, out=squares)
        return super()._solved(component, weights, bias)

    def _blended(self, star: Star) -> Star:
        """Average with the root as a detector by itself, which few objects suffice to train."""
        share = self.plan.root_share
        weights = np.float32(1 - share) * star.weights
        star.split(weights).root[...] += share * star.root.weights
        return replace(star, weights=weights, bias=(1 - share) * star.bias + share * star.root.bias)

    def _filters_without(self, fold: int) -> list[Star]:
        pairs = zip(super()._filters_without(fold), self._held_out_roots[fold], strict=True)
        return [self._blended(replace(star, root=root)) for star, root in pairs]

    def _retrain_with_drifts(self) -> Doubles:
        return (1 - self.plan.root_share) * super()._retrain_with_drifts()

    def _regression_emphasis(self, template: Star) -> Floats:
        emphasis = np.ones_like(template.weights)
        views = template.split(emphasis)
        views.parts[:] = _PART_EMPHASIS
        views.moves[:] = [0, _MOVE_EMPHASIS] * 2
        views.subparts[:] = _PART_EMPHASIS**2
        views.submoves[:] = [0, _PART_EMPHASIS * _MOVE_EMPHASIS] * 2
        return emphasis

    def _renew_positives(self, random_share: float) -> None:
        """Jitter each component's windows on the objects, and place the parts in them."""
        budget = self._budget(POSITIVES)
        for component, windows in zip(self.components, self.windows, strict=True):
            root = component.template.root
            drawn = [windows[row] for row in np.sort(self.rng.permutation(len(windows))[:budget])]
            pictures = np.array([window.picture for window in drawn])
            boxes = np.array([window.box for window in drawn])
            flipped = np.array([window.flipped for window in drawn])
            placed = place_positives(boxes, pictures, [root], 0, budget, self.recipe, self.rng)
            reflection = np.array([[-1, 0, root.box[0] + root.box[2]], [0, 1, 0], [0, 0, 1]])
            placed.matrices[flipped[placed.objects]] @= reflection
            component.placements = placed
            component.learner.clear_positives()
        self._gather_examples(random_share, "Placing the parts")


def _revisit(
    places: list[Ints], floor: float, pyramid: Pyramid, bank: StarBank, picture: int
) -> Candidates:
    return gather_hits(pyramid, bank, bank.revisit(pyramid, floor, places[picture]))
