"""The detector that combines a few named components."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import as_boxes, sizes
from partwise.core.dataset import Dataset
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.detect.base import Proposer
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.scan import scan
from partwise.imaging.octaves import Octaves
from partwise.methods.components.assembly import ABSENT, Combiner, Form, agreed_boxes, weight_count
from partwise.methods.components.combination import learn_combination, region_template, regions_of
from partwise.scanners.templates.template_detector import TemplateDetector
from partwise.scanners.templates.template_training import TemplateTrainer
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
    regions : dict, optional
        For each of up to 16 names, ``x0, y0, x1, y1`` as shares of the object's box. Default: a
        person's head, legs, and left and right arm, as seen.
    whole : bool, default True
        Let a detector of the whole object have a say too.
    hide : bool, default True
        Also show the combination classifier objects with one region covered.
    combination : {"additive", "quadratic"}, default "additive"
        "quadratic" is the paper's SVM, whose kernel also weighs the product of each pair of scores.
    features : {"colour-hog", "hog31", "dalal-triggs"} or DenseExtractor, optional
        Default: "colour-hog" if the pictures are in colour, and "hog31" otherwise.
    mirror : bool, optional
        Whether mirror images belong to the class. Default: yes, unless the labels say otherwise.
    cell_size : int, optional
        In pixels. Default: from the boxes.
    jitter : bool, default True
        Add shifted, scaled, turned and cut copies of each object.
    C : float, default 0.01
        The cost of a negative inside the SVM's margin.
    seed : int, default 0
        The same seed gives the same model, with any number of jobs.
    rotate : {"auto", "none", "any"}, default "auto"
        "any" finds objects at every angle, by learning them upright and searching all angles.
    stages : tuple of {"rescore", "outline", "landmarks"}, default ()
        Further steps to learn after the method's own, in order.

    Attributes
    ----------
    part_names_ : list of str
        The names of the components, in the order of ``parts``.
    combiners_ : list of Combiner
        For each class, its ranges and its weights.

    References
    ----------
    Mohan, Papageorgiou and Poggio, "Example-Based Object Detection in Images by Components",
    PAMI 23(4), 2001.

    Examples
    --------
    >>> model = pw.ComponentDetector(regions={"cloth": (0, 0, 1, 0.55)})
    >>> model.fit(pw.read_dataset("train.json")[:3]).detect("photo.png").parts.shape[1:]
    (1, 4)
    """

    method: ClassVar[str] = "components"

    regions: Mapping[str, Sequence[float]] | None = None
    whole: bool = True
    hide: bool = True
    combination: Form = "additive"

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """The components alone, on gradients, trained as they are, under a quadratic SVM."""
        examples = {"hide": False, "jitter": False}
        return {"features": "hog31", "whole": False, "combination": "quadratic"} | examples

    @property
    def part_names_(self) -> list[str]:
        """The names of the components, in the order of ``parts``."""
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

    def _fit(self, samples: Dataset, jobs: int | None) -> None:
        regions = self._regions()
        data = prepare(samples, self.seed)
        space = self._choose_space(data)
        plans = {
            name: [region_template(whole, region) for region in regions]
            for name, (whole,) in self._plan(data, space, 1, zoom=_ZOOM).items()
        }
        # A mirrored left arm is a right arm, so the pictures are mirrored and not the filters.
        recipe = replace(self._recipe(data, space), sides=False)
        trainer = TemplateTrainer(data.samples, plans, space, recipe, jobs)
        self.combiners_, calibration = learn_combination(
            trainer, regions, self.hide, self.combination, trainer.run()
        )
        self._adopt(trainer, calibration)

    def _proposer(self, search: SearchOptions) -> Proposer:
        bank = self._bank(search)
        regions = self._regions()[: len(self.part_names_)]

        def propose(picture: Octaves, floors: Doubles, jobs: int | None) -> Candidates:
            every_hit = scan(bank.pyramid(picture), bank, ABSENT, jobs)
            by_class = []
            for label, combiner in enumerate(self.combiners_):
                hits = every_hit[every_hit.labels == label]
                members, scores = combiner.hypotheses(hits, floors[label])
                named = members[:, : len(regions)]
                parts = regions_of(hits.column("windows")[named], regions)
                parts[named < 0] = np.nan
                boxes = agreed_boxes(hits, members)
                by_class.append(Candidates.of_class(label, boxes, scores, parts=parts))
            return Candidates.join(by_class)

        return propose

    def _write(self, file: ModelFile) -> None:
        super()._write(file)
        file.add(
            ranges=[combiner.ranges for combiner in self.combiners_],
            combination=[combiner.weights for combiner in self.combiners_],
        )

    def _read(self, file: ModelFile, extractor: Any) -> None:
        super()._read(file, extractor)
        classes = len(self.classes_)
        count = len(self._regions())
        require(
            len(self.templates_) == classes * count, "its regions and templates differ in number"
        )
        ranges = file.array("ranges", np.float64, classes, count, 3, above=0)
        weights = file.array(
            "combination", np.float64, classes, weight_count(count, self.combination)
        )
        self.combiners_ = [
            Combiner(*pair, self.combination) for pair in zip(ranges, weights, strict=True)
        ]
