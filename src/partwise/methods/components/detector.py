"""The detector that combines a few named components."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import as_boxes, sizes
from partwise.core.dataset import Dataset
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.core.workers import single_threaded_algebra
from partwise.detect.base import Detector, Proposer
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.scan import scan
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
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """The components alone, on gradients, trained on the objects as they are."""
        recipe: dict[str, Any] = {
            "features": "hog31",
            "whole": False,
            "hide": False,
            "jitter": False,
        }
        return recipe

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

    def _fit(self, dataset: Dataset, jobs: int | None) -> None:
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

    def _proposer(self, search: SearchOptions) -> Proposer:
        bank, regions = self._bank(search), self._regions()
        count, named = len(regions), len(self.part_names_)

        def propose(picture: Octaves, floors: Doubles, jobs: int | None) -> Candidates:
            found = []
            every = scan(bank.pyramid(picture), bank, ABSENT, jobs)
            for label, combiner in enumerate(self.combiners_):
                hits = every[every.labels == label]
                members = assemble(hits, hits.column("sources") % count, combiner.ranges)
                scores = combiner.score(hits, members)
                members, scores = members[scores > floors[label]], scores[scores > floors[label]]
                parts = regions_of(hits.column("windows")[members[:, :named]], regions[:named])
                parts[members[:, :named] < 0] = np.nan
                found.append(
                    Candidates.of_class(label, agreed_boxes(hits, members), scores, parts=parts)
                )
            return Candidates.join(found)

        return propose

    def _heat(self, picture: Octaves, search: SearchOptions) -> Floats:
        return Detector._heat(self, picture, search)

    def _write(self, file: ModelFile) -> None:
        super()._write(file)
        file.add(
            ranges=[combiner.ranges for combiner in self.combiners_],
            combination=[combiner.weights for combiner in self.combiners_],
        )

    def _read(self, file: ModelFile, extractor: Any) -> None:
        super()._read(file, extractor)
        classes, count = len(self.classes_), len(self._regions())
        require(
            len(self.templates_) == classes * count, "its regions and templates differ in number"
        )
        ranges = file.array("ranges", np.float64, classes, count, 3)
        require(ranges.min() > 0, "a component has no range")
        weights = file.array("combination", np.float64, classes, weight_count(count))
        self.combiners_ = list(map(Combiner, ranges, weights))
