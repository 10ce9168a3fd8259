"""The detector that every classifier of grey windows plugs into."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles
from partwise.core.boxes import Size, clip, log_aspects, sizes
from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import log, require
from partwise.core.model_file import ModelFile
from partwise.core.workers import parallel_map
from partwise.detect.base import Detector, Proposer
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.scoring import ClassRule, merge_windows, rule_from_boxes
from partwise.evaluate.folds import deal_folds
from partwise.imaging.octaves import Octaves
from partwise.scanners.patches.cascade import Cascade
from partwise.scanners.patches.patch_examples import plan_views, read_grey
from partwise.scanners.patches.patch_training import PatchRecipe, ViewTrainer
from partwise.scanners.patches.patch_view import PatchClassifier, Patches, PatchView
from partwise.search.suppression import assign_to_winners
from partwise.stages.rescore.rescore_stage import proposer_rules
from partwise.training.calibration import Trial, calibrate, list_suspects
from partwise.training.mirroring import decide_mirroring
from partwise.training.preparation import prepare

_MAX_CROPS = 12_000  # that are learned from
_PLENTY = 400  # objects, from which the held-out ones are not worth a second training
_SUPPORT = 0.25  # what each e-fold of agreeing windows adds to a score
_AGREEING_IOU = 0.5  # with the best window of an object
_STRICTER_IOU = 0.1  # than the usual limit of suppression


@dataclass(kw_only=True, eq=False)
class PatchDetector(Detector):
    """`CascadeDetector` describes the settings and the attributes."""

    shapes: Annotated[int, Meta(ge=1, le=8)] | None = None
    side: Annotated[int, Meta(ge=10, le=48)] | None = None
    mirror: bool | None = None
    seed: int = 0

    @abstractmethod
    def _recipe(self, mirror: bool) -> PatchRecipe: ...

    def _restore(self, file: ModelFile, size: Size) -> PatchClassifier | None:
        """A view's classifier, from what it wrote."""
        return None

    def _fit(self, dataset: Dataset, jobs: int | None) -> None:
        """Learn every class. Some pictures are held out at first, to calibrate the scores."""
        data = prepare(dataset, self.seed, _MAX_CROPS)
        samples = data.samples
        recipe = self._recipe(decide_mirroring(self.mirror, samples))
        self.classes_ = list(data.extents)
        self.rules_ = []
        plans = []
        for label, (name, extents) in enumerate(data.extents.items()):
            plans.append(plan_views(label, extents, name in data.cropped, self.shapes, self.side))
            rule = rule_from_boxes([sample.objects(name) for sample in samples], True)
            self.rules_.append(replace(rule, max_iou=rule.max_iou - _STRICTER_IOU))
        plenty = min(map(len, data.extents.values())) >= _PLENTY
        held_out = np.array(deal_folds(samples, 10 if plenty else 3)) == 0
        rest = list(compress(samples, ~held_out))
        if not all(any(map(len, objects)) for _, objects in self._share_out(plans, rest)):
            rest = samples
        reasons = self._train(plans, rest, recipe, jobs)
        self._calibrate(list(compress(samples, held_out)), jobs)
        if not plenty and rest is not samples:
            reasons = self._train(plans, samples, recipe, jobs)
        for view, reason in zip(self.views_, reasons, strict=True):
            log.info(f"Mining for {self.classes_[view.label]} stopped {reason}.")

    def _share_out(
        self, plans: list[list[PatchView]], samples: Sequence[Sample]
    ) -> Iterator[tuple[PatchView, list[Doubles]]]:
        """Each view, and each sample's objects that are nearest to it in shape."""
        for views, name in zip(plans, self.classes_, strict=True):
            aspects = [log_aspects(sizes(view.box)) for view in views]
            objects = [sample.objects(name) for sample in samples]
            gaps = [np.abs(log_aspects(sizes(boxes))[:, None] - aspects) for boxes in objects]
            for number, view in enumerate(views):
                pairs = zip(objects, gaps, strict=True)
                yield view, [boxes[gap.argmin(axis=1) == number] for boxes, gap in pairs]

    def _train(
        self,
        plans: list[list[PatchView]],
        samples: list[Sample],
        recipe: PatchRecipe,
        jobs: int | None,
    ) -> list[str]:
        trained = [
            ViewTrainer(view, self.classes_[view.label], samples, objects, recipe, jobs).run()
            for view, objects in self._share_out(plans, samples)
        ]
        self.views_ = [view for view, _ in trained]
        return [reason for _, reason in trained]

    def _calibrate(self, samples: list[Sample], jobs: int | None) -> None:
        propose = self._proposer(SearchOptions(threshold=0))

        def attempt(sample: Sample) -> list[Trial]:
            picture = read_grey(sample)
            found = propose(picture, np.zeros(0), 1)
            by_class = (found[found.labels == label] for label in range(len(self.classes_)))
            return [
                Trial.judge(clip(windows.boxes, picture.size), windows.scores, sample, name)
                for name, windows in zip(self.classes_, by_class, strict=True)
            ]

        trials = list(zip(*parallel_map(attempt, samples, jobs, "Calibrating"), strict=True))
        self.rules_, thresholds = map(list, zip(*map(calibrate, self.rules_, trials), strict=True))
        self.thresholds_ = dict(zip(self.classes_, thresholds, strict=True))
        self.suspects_ = list_suspects(samples, self.classes_, self.rules_, trials)

    def _windows(
        self, view: PatchView, picture: Octaves, search: SearchOptions, jobs: int | None
    ) -> Candidates:
        bands = view.bands(picture, search.scale_step, search.min_size, search.max_size)
        boxes, scores = view.find(picture, bands, jobs)
        return Candidates.of_class(view.label, boxes, scores)

    def _propose(self, picture: Octaves, search: SearchOptions, floors: Doubles) -> Candidates:
        return super()._propose(picture.grey(), search, floors)

    def _proposer(self, search: SearchOptions) -> Proposer:
        def propose(grey: Octaves, _: Doubles, jobs: int | None) -> Candidates:
            found = Candidates.join(self._windows(view, grey, search, jobs) for view in self.views_)
            return Candidates.join(
                _pooled(found[found.labels == label], rule)
                for label, rule in enumerate(proposer_rules(self))
            )

        return propose

    def _write(self, file: ModelFile) -> None:
        entries = file.header["views"] = []
        for number, view in enumerate(self.views_):
            part = file.part(f"view.{number}")
            entries.append(part.put(view) | part.put(view.cascade))
            if view.classifier:
                view.classifier.write(part)

    def _read(self, file: ModelFile, extractor: Any) -> None:
        require(file.header["views"], "it has no windows")
        self.views_ = []
        for number, entry in enumerate(file.header["views"]):
            part = file.part(f"view.{number}")
            cascade = part.get(Cascade, entry)
            apart = {"cascade": cascade, "classifier": self._restore(part, cascade.size)}
            view = part.get(PatchView, entry, apart)
            require(view.label < len(self.classes_), f"view {number} has no class")
            self.views_.append(view)


@dataclass(kw_only=True, eq=False)
class GatedDetector(PatchDetector):
    """A classifier of windows, perhaps behind a short cascade."""

    gate: bool = True

    @abstractmethod
    def _learn(
        self, positives: Patches, negatives: Patches, earlier: Any, rng: np.random.Generator
    ) -> PatchClassifier:
        """One round's classifier. ``earlier`` is that of the round before, or None."""

    def _recipe(self, mirror: bool) -> PatchRecipe:
        return PatchRecipe(mirror=mirror, seed=self.seed, learn=self._learn, gate=self.gate)


def _pooled(found: Candidates, rule: ClassRule) -> Candidates:
    """Merge one class's windows. An object is seen by many, and a false positive by few."""
    kept, boxes, angles = merge_windows(found.boxes, found.scores, rule, found.angles)
    winners, overlaps = assign_to_winners(
        found.boxes, rule.max_iou, rule.max_cover, angles=found.turns
    )
    agreeing = np.flatnonzero(overlaps >= _AGREEING_IOU)
    shares = np.exp((found.scores[agreeing] - found.scores[winners[agreeing]]) / (2 * _SUPPORT))
    support = np.bincount(winners[agreeing], shares, len(winners))[kept]
    scores = found.scores[kept] + _SUPPORT * np.log(support)
    return replace(found[kept], boxes=boxes, scores=scores, angles=angles)
