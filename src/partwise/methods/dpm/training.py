"""Latent SVM: choose the positives' placements, mine hard negatives, and repeat."""

from dataclasses import dataclass, replace

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.workers import parallel_map
from partwise.detect.scan import scan
from partwise.methods.dpm.latent import choose_windows, cut_positives, labelled_windows
from partwise.methods.dpm.parts import choose_part_count, seed_star
from partwise.methods.dpm.star_bank import StarBank
from partwise.methods.dpm.stars import MOVE_SCALE, Star
from partwise.scanners.templates.bootstrap import POSITIVES, SCALE_STEP, Bootstrap, Trained
from partwise.scanners.templates.examples import Component, Harvest
from partwise.scanners.templates.positives import place_positives
from partwise.scanners.templates.training import Trainer
from partwise.search.filter_bank import FilterBank
from partwise.stages.outline.mean_masks import Choice
from partwise.training.mining import Negative

_LEAST_SQUARE_COST = 0.001
_LATENT_FLOOR = -1.3
_FLOOR_RANGE = (-1.0, -0.85)
_FLOOR_PERCENTILE, _FLOOR_MARGIN = 1, 0.15
_RANDOM_SHARE = 0.3
_SHARE = 0.75  # of the examples that a root gets
_MOVE_EMPHASIS, _PART_EMPHASIS = 3.0, 0.4  # in box regression, beside the root's features
_COST = 0.5  # of the roots' own, since the vectors are longer


@dataclass(frozen=True, kw_only=True)
class PartRecipe:
    """What `DeformablePartModel` adds to a `Recipe`."""

    parts: int | None
    reach: int
    root_share: float
    borrow: bool


class PartTrainer(Bootstrap[Star]):
    """Adds parts to the roots that ``roots`` has trained."""

    def __init__(self, roots: Trainer, plan: PartRecipe) -> None:
        recipe = replace(roots.recipe, cost=_COST * roots.recipe.cost)
        super().__init__(
            roots.samples, roots.classes, roots.space, recipe, _SHARE * roots.share, roots.jobs
        )
        self.scenes, self.pictures, self.plan = roots.scenes, roots.pictures, plan
        self.spaces = self.space, self.space.finer()
        self._held_out_roots = roots.held_out
        self._names = [component.name for component in roots.components]
        self._choices, found = self._choose([roots.bank(own) for own in roots.held_out])
        for component in roots.components:
            count = plan.parts or choose_part_count(component.object_count)
            floor = _pruning_floor(found[component.name])
            star = seed_star(component.template, self.space.channels, count, plan.reach, floor)
            self._add_component(component.name, star, 2 * self._budget(POSITIVES))
        roots.components.clear()  # their caches are large

    def run(self) -> Trained:
        self._gather_positives(with_negatives=True)
        self._first_pass()
        self._choices, _ = self._choose([self.bank()])
        self._gather_positives(with_negatives=False)
        self._retrain()
        trained = self._finish(self._round(self.pictures))
        for component in self.components:
            component.template = self._blended(component.template)
        return trained

    def choices_of(self, name: str) -> list[list[Choice]]:
        """Where each component of a class last lay on the objects."""
        return [own for own, label in zip(self._choices, self._names, strict=True) if label == name]

    def _bank_of(self, filters: list[Star]) -> FilterBank:
        return StarBank(filters, self.spaces, SCALE_STEP)

    def _solved(self, component: Component[Star], weights: Floats, bias: float) -> Star:
        squares = component.template.split(weights)[2][:, ::2]
        np.maximum(squares, _LEAST_SQUARE_COST / MOVE_SCALE, out=squares)
        return super()._solved(component, weights, bias)

    def _blended(self, star: Star) -> Star:
        """Average with the root's own detector, which few objects suffice to train."""
        share = self.plan.root_share
        weights = np.float32(1 - share) * star.weights
        star.split(weights)[0][...] += share * star.root.weights
        return replace(star, weights=weights, bias=(1 - share) * star.bias + share * star.root.bias)

    def _filters_without(self, fold: int) -> list[Star]:
        pairs = zip(super()._filters_without(fold), self._held_out_roots[fold], strict=True)
        return [self._blended(replace(star, root=root)) for star, root in pairs]

    def _drift(self, name: str, earlier_scores: list[float]) -> float:
        return (1 - self.plan.root_share) * super()._drift(name, earlier_scores)

    def _regress(
        self, component: Component[Star], rows: Floats, offsets: Doubles
    ) -> tuple[Floats, Doubles]:
        emphasis = np.ones(rows.shape[1], np.float32)
        _, parts, moves = component.template.split(emphasis)
        parts[:], moves[:] = _PART_EMPHASIS, [0, _MOVE_EMPHASIS] * 2
        rows *= emphasis
        weights, bias = super()._regress(component, rows, offsets)
        return weights * emphasis, bias

    def _choose(self, banks: list[FilterBank]) -> tuple[list[list[Choice]], dict[str, list[float]]]:
        """Each component's windows on the objects, and each class's best score for each object."""

        def look(picture: int) -> list[tuple[dict[int, list[Choice]], list[float]]]:
            bank, sample = banks[self.folds[picture] % len(banks)], self.samples[picture]
            pyramid = self.scenes.pyramid_for(bank, picture)
            hits = scan(pyramid, bank, _LATENT_FLOOR)
            harvest = Harvest(picture, sample, pyramid, bank, hits, self.recipe)
            return [
                choose_windows(
                    harvest,
                    [number for number, own in enumerate(self._names) if own == name],
                    name,
                    self.plan.borrow,
                )
                for name in self.classes
            ]

        choices: list[list[Choice]] = [[] for _ in self._names]
        found: dict[str, list[float]] = {name: [] for name in self.classes}
        labelled = [own for own in self.pictures if len(self.samples[own].boxes)]
        for by_class in parallel_map(look, labelled, self.jobs, "Placing the objects"):
            for name, (chosen, scores) in zip(self.classes, by_class, strict=True):
                found[name] += scores
                for number, own in chosen.items():
                    choices[number] += own
        for own, name in zip(choices, self._names, strict=True):
            own += [] if own else labelled_windows(self.samples, self.pictures, name)
        return choices, found

    def _gather_positives(self, with_negatives: bool) -> None:
        for component, choices in zip(self.components, self._choices, strict=True):
            self._jitter(component, choices)
        bank = self.bank()

        def look(picture: int) -> tuple[list[Floats], list[list[Negative]]]:
            octaves, positives = self.scenes.read(picture), []
            for own in self.components:
                here = own.pictures == picture
                matrices, cuts = own.placements.matrices[here], own.placements.cuts[here]
                positives.append(cut_positives(octaves, own.template, self.spaces, matrices, cuts))
            if not with_negatives:
                return positives, []
            pyramid = self.scenes.pyramid_for(bank, picture, octaves)
            return positives, self._random_negatives(bank, pyramid, picture, _RANDOM_SHARE)

        results = parallel_map(look, self.pictures, self.jobs, "Placing the parts")
        for picture, (positives, negatives) in zip(self.pictures, results, strict=True):
            for component, vectors in zip(self.components, positives, strict=True):
                self._add_positives(component, vectors, picture)
            for component, drawn in zip(self.components, negatives, strict=False):
                for negative in drawn:
                    component.cache.add_negative(negative)
        for component in self.components if with_negatives else ():
            component.cache.anchor()

    def _jitter(self, component: Component[Star], choices: list[Choice]) -> None:
        budget, root = self._budget(POSITIVES), component.template.root
        some = [choices[k] for k in np.sort(self.rng.permutation(len(choices))[:budget])]
        pictures, _, boxes, flipped = map(np.array, zip(*(own[:4] for own in some), strict=True))
        placed = place_positives(boxes, [root], 0, budget, self.recipe, self.rng)
        reflection = np.array([[-1, 0, root.box[0] + root.box[2]], [0, 1, 0], [0, 0, 1]])
        placed.matrices[flipped[placed.objects]] @= reflection
        component.placements, component.pictures = placed, pictures[placed.objects]
        component.cache.clear_positives()


def _pruning_floor(scores: list[float]) -> float:
    """A little below nearly all that the roots gave to objects that they had not seen."""
    lowest = np.percentile(scores, _FLOOR_PERCENTILE) - _FLOOR_MARGIN if scores else -np.inf
    return float(np.clip(lowest, *_FLOOR_RANGE))
