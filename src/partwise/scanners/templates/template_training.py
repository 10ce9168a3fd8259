"""Training plain templates on jittered copies of each object."""

from collections.abc import Sequence

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.dataset import Sample
from partwise.core.workers import parallel_map
from partwise.features.dense import FeatureSpace
from partwise.imaging.octaves import Octaves
from partwise.scanners.templates.bootstrap import (
    POSITIVES,
    TRAINING_SCALE_STEP,
    Bootstrap,
    Calibration,
    Component,
)
from partwise.scanners.templates.positives import place_positives
from partwise.scanners.templates.pyramid_store import PyramidStore
from partwise.scanners.templates.recipe import TemplateRecipe
from partwise.search.filter_bank import FilterBank, Template
from partwise.training.augment import cut_off, face_one_way

_FULL_COMPONENTS = 6  # more of them share the windows that so many would get
_LEAST_SHARE = 0.2  # of a component's usual windows
_CELLS_A_ROUND = 20_000_000  # of the pyramids, once every picture has been searched


class TemplateTrainer(Bootstrap[Template]):
    """``plans`` holds each class's untrained templates."""

    def __init__(
        self,
        samples: Sequence[Sample],
        plans: dict[str, list[Template]],
        space: FeatureSpace,
        recipe: TemplateRecipe,
        jobs: int | None,
    ) -> None:
        share = min(max(_FULL_COMPONENTS / sum(map(len, plans.values())), _LEAST_SHARE), 1)
        super().__init__(samples, list(plans), space, recipe, share, jobs)
        for name, templates in plans.items():
            self._add_class(name, templates)
        self.pyramids = PyramidStore(samples, self.bank())

    def run(self) -> Calibration:
        self._gather_examples(random_share=1, title="Cutting the objects")
        list(parallel_map(self._orient, self.components, self.jobs))
        return self._finish(self._first_pass())

    def _bank_of(self, filters: list[Template]) -> FilterBank:
        return FilterBank(filters, self.space, TRAINING_SCALE_STEP)

    def _efforts(self) -> Doubles:
        return self.areas * self.bank().cells_a_pixel / _CELLS_A_ROUND

    def _add_class(self, name: str, templates: list[Template]) -> None:
        by_picture = self.objects_of(name)
        boxes = np.concatenate(by_picture)
        pictures = np.repeat(self.pictures, list(map(len, by_picture)))
        budget = self._budget(POSITIVES)
        for index, template in enumerate(templates):
            placed = place_positives(
                boxes, pictures, templates, index, budget, self.recipe, self.rng
            )
            self._add_component(name, template, len(placed.objects)).placements = placed

    def _cut(
        self, picture: Octaves, template: Template, matrices: Doubles, cuts: Doubles
    ) -> Floats:
        windows = self.space.cut_windows(picture, matrices, *template.shape)
        cut_off(windows, cuts, template.box, self.space.padding)
        return windows

    def _orient(self, component: Component[Template]) -> None:
        """Make all positives face one way, or make each one symmetric."""
        windows = component.learner.positives
        if self.recipe.symmetric:
            windows[:] = (windows + self.space.mirrored(windows)) / 2
        elif self.recipe.sides:
            objects = component.placements.objects
            _, plain, copies = np.unique(objects, return_index=True, return_inverse=True)
            flip = face_one_way(windows[plain], self.space)[copies]
            windows[flip] = self.space.mirrored(windows[flip])
