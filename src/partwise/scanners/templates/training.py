"""Training plain templates on jittered copies of each object."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from partwise.core.arrays import Floats
from partwise.core.dataset import Sample
from partwise.core.errors import PictureError, require, skip_picture
from partwise.core.workers import parallel_map
from partwise.features.dense import FeatureSpace
from partwise.scanners.templates.bootstrap import POSITIVES, SCALE_STEP, Bootstrap, Trained
from partwise.scanners.templates.examples import Component
from partwise.scanners.templates.positives import place_positives
from partwise.scanners.templates.recipe import Recipe
from partwise.scanners.templates.scenes import Scenes
from partwise.search.filter_bank import FilterBank, Template
from partwise.training.augment import cut_off, face_one_way
from partwise.training.mining import Negative


class Trainer(Bootstrap[Template]):
    """``plans`` holds each class's untrained templates."""

    def __init__(
        self,
        samples: Sequence[Sample],
        plans: dict[str, list[Template]],
        space: FeatureSpace,
        recipe: Recipe,
        jobs: int | None,
    ) -> None:
        share = min(max(6 / sum(map(len, plans.values())), 0.2), 1)
        super().__init__(samples, list(plans), space, recipe, share, jobs)
        for name, templates in plans.items():
            self._add_class(name, templates)
        self.scenes = Scenes(samples, self.bank())

    def run(self) -> Trained:
        self._gather_first_examples()
        return self._finish(self._first_pass())

    def _bank_of(self, filters: list[Template]) -> FilterBank:
        return FilterBank(filters, self.space, SCALE_STEP)

    def _add_class(self, name: str, templates: list[Template]) -> None:
        by_picture = self.objects_of(name)
        boxes = np.concatenate(by_picture)
        pictures = np.repeat(np.arange(len(by_picture)), [len(own) for own in by_picture])
        for number, template in enumerate(templates):
            placed = place_positives(
                boxes, templates, number, self._budget(POSITIVES), self.recipe, self.rng
            )
            component = self._add_component(name, template, len(placed.objects))
            component.placements, component.pictures = placed, pictures[placed.objects]

    def _gather_first_examples(self) -> None:
        look = partial(self._first_look, self.bank())
        for picture, result in enumerate(
            parallel_map(look, range(len(self.samples)), self.jobs, "Reading pictures")
        ):
            if isinstance(result, PictureError):
                skip_picture(result)
                continue
            self.pictures.append(picture)
            for component, windows, negatives in zip(self.components, *result, strict=True):
                self._add_positives(component, windows, picture)
                for negative in negatives:
                    component.cache.add_negative(negative)
        for component in self.components:
            require(
                len(component.cache.positives),
                f"The pictures that show {component.name} cannot be read.",
            )
            component.cache.anchor()
        list(parallel_map(self._orient, self.components, self.jobs))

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
        return positives, self._random_negatives(bank, pyramid, picture)

    def _orient(self, component: Component[Template]) -> None:
        """Make all positives face one way, or make each one symmetric."""
        windows, space = component.cache.positives, self.space
        if self.recipe.symmetric:
            windows[:] = (windows + space.mirrored(windows)) / 2
        elif self.recipe.sides:
            objects = component.placements.objects[np.isin(component.pictures, self.pictures)]
            _, plain, copies = np.unique(objects, return_index=True, return_inverse=True)
            flip = face_one_way(windows[plain], space)[copies]
            windows[flip] = space.mirrored(windows[flip])
