"""The detector that combines a few named components."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import as_boxes, sizes
from partwise.core.dataset import Sample
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.core.workers import single_threaded_algebra
from partwise.detect.base import Search
from partwise.detect.scan import scan
from partwise.detect.windows import Finder, Windows, spot_map
from partwise.imaging.octaves import Octaves
from partwise.methods.components.assembly import (
    ABSENT,
    Combiner,
    agreed_boxes,
    assemble,
    weight_count,
)
from partwise.methods.components.training import learn_combination, region_template, regions_of
from partwise.scanners.templates.base import TemplateDetector
from partwise.scanners.templates.training import Trainer
from partwise.training.preparation import prepare

PERSON = {
    "head": (0, 0, 1, 0.3),
    "legs": (0, 0.5, 1, 1),
    "left arm": (0, 0.15, 0.55, 0.6),
    "right arm": (0.45, 0.15, 1, 0.6),
}
_MAX_REGIONS = 16
_ZOOM = 1.25  # a component needs finer cells than a whole object


@dataclass(kw_only=True, eq=False)
class ComponentDetector(TemplateDetector):
    """Detect named regions of an object separately, and combine their scores.

    Each component takes its best score ``s_k`` within its own range of positions and scales
    around a hypothesis, which then scores ``sum_k f_k(s_k) + b``. Each ``f_k`` is a broken line
    that is flat for low scores, so a hidden component costs only so much. A detection's ``parts``
    hold the box of each component, or NaN where it was not found.

    Parameters
    ----------
    regions : for each name, ``x0, y0, x1, y1`` as shares of the object's box. Default: a person's
        head, legs, and left and right arm, as seen.
    whole : let a detector of the whole object have a say too.
    hide : also show the combination classifier objects with one region covered.

    The other settings are `HOGDetector`'s.

    Attributes
    ----------
    part_names_ : the names of the components, in the order of ``parts``
    combiners_ : for each class, its ranges and its weights, as a `Combiner`

    References
    ----------
    Mohan, Papageorgiou and Poggio, "Example-Based Object Detection in Images by Components",
    PAMI 23(4), 2001.
    """

    method: ClassVar[str] = "components"

    regions: Mapping[str, Sequence[float]] | None = None
    whole: bool = True
    hide: bool = True

    @classmethod
    def published(cls, **settings: Any) -> Self:
        """The components alone, on gradients, trained on the objects as they are."""
        recipe: dict[str, Any] = {
            "features": "hog31",
            "whole": False,
            "hide": False,
            "jitter": False,
        }
        return cls(**recipe | settings)

    @property
    def part_names_(self) -> list[str]:
        return list(self.regions or PERSON)

    def _regions(self) -> Doubles:
        """Those of the components, then perhaps the whole box."""
        named = self.regions or PERSON
        require(
            isinstance(named, Mapping) and len(named) <= _MAX_REGIONS,
            f"regions must give up to {_MAX_REGIONS} names a box each.",
        )
        shares = as_boxes(list(named.values()), "regions")
        for name, region in zip(named, shares, strict=True):
            require(
                region.min() >= 0 and region.max() <= 1 and sizes(region).min() > 0,
                f"The region of {name} is {region.tolist()}, but x0 < x1 and y0 < y1 are needed, "
                "as shares of the object's box from 0 to 1.",
            )
        return np.vstack([shares, [0, 0, 1, 1]]) if self.whole else shares

    def _fit(self, dataset: Iterable[Sample], jobs: int | None) -> Self:
        """Learn every class of the data set, each with the same regions."""
        regions, data = self._regions(), prepare(dataset, self.seed)
        space = self._choose_space(data)
        plans = {
            name: [region_template(whole, region) for region in regions]
            for name, (whole,) in self._plan(data, space, 1, zoom=_ZOOM).items()
        }
        # A mirrored left arm is a right arm, so the pictures are mirrored and not the filters.
        recipe = replace(self._recipe(data, space), sides=False)
        with single_threaded_algebra():
            trainer = Trainer(data.samples, plans, space, recipe, jobs)
            self.combiners_, trained = learn_combination(trainer, regions, self.hide, trainer.run())
        self._adopt(trainer, trained)
        return self

    def _finder(self, search: Search) -> Finder:
        bank, regions = self._bank(search), self._regions()
        count, named = len(regions), len(self.part_names_)

        def find(picture: Octaves, angle: float, floors: Doubles, jobs: int | None) -> Windows:
            pyramid, found = bank.pyramid(picture, angle), []
            every = scan(pyramid, bank, ABSENT, jobs)
            for label, combiner in enumerate(self.combiners_):
                hits = every[every.templates // count == label]
                members = assemble(hits, hits.templates % count, combiner.ranges)
                scores = combiner.score(hits, members)
                members, scores = members[scores > floors[label]], scores[scores > floors[label]]
                parts = regions_of(hits.boxes[members[:, :named]], regions[:named])
                parts[members[:, :named] < 0] = np.nan
                labels = np.full(len(scores), label)
                found.append(
                    Windows.upright(agreed_boxes(hits, members), scores, labels, labels, parts)
                )
            return Windows.join(found).turned(angle, pyramid.to_picture)

        return find

    def _heat(self, picture: Octaves, search: Search) -> Floats:
        return spot_map(picture, self._finder(search), self.rules_, search)

    def _pack(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        return {}, {
            "ranges": np.array([own.ranges for own in self.combiners_]),
            "combination": np.array([own.weights for own in self.combiners_]),
        }

    def _unpack(self, file: ModelFile) -> None:
        classes, count = len(self.classes_), len(self._regions())
        require(
            len(self.templates_) == classes * count, "its regions and templates differ in number"
        )
        ranges = file.array("ranges", np.float64, classes, count, 3)
        require(ranges.min() > 0, "a component has no range")
        weights = file.array("combination", np.float64, classes, weight_count(count))
        self.combiners_ = list(map(Combiner, ranges, weights))
