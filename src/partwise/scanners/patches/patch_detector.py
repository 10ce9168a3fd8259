"""The detector that every classifier of grey windows plugs into."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import Size, clip, log_aspects, sizes
from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import log, require
from partwise.core.model_file import ModelFile
from partwise.core.workers import parallel_map, single_threaded_algebra
from partwise.detect.base import Detector, Proposer
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.scoring import ClassRule, merge_windows, rule_from_boxes
from partwise.evaluate.detection import deal_folds
from partwise.imaging.octaves import Octaves
from partwise.scanners.patches.patch_examples import plan_views, read_grey
from partwise.scanners.patches.patch_training import PatchRecipe, ViewTrainer
from partwise.scanners.patches.patch_view import PatchClassifier, PatchView
from partwise.scanners.patches.storage import pack_views, unpack_views
from partwise.search.suppression import assign_to_winners
from partwise.training.calibration import Trial, calibrate, list_suspects
from partwise.training.mirroring import decide_mirroring
from partwise.training.preparation import prepare

_MAX_CROPS = 12_000
_PLENTY = 400  # objects, from which the held-out ones are not worth a second training
_SUPPORT = 0.25  # what each e-fold of agreeing windows adds to a score
_AGREEING_IOU = 0.5


@dataclass(kw_only=True, eq=False)
class PatchDetector(Detector):
    """`CascadeDetector` describes the settings and the attributes."""

    shapes: int | None = None
    side: int | None = None
    mirror: bool | None = None
    seed: int = 0

    @abstractmethod
    def _recipe(self, mirror: bool) -> PatchRecipe: ...

    def _restore(self, file: ModelFile, size: Size) -> PatchClassifier | None:
        """A view's classifier, from the arrays that it gave."""
        return None

    def _fit(self, dataset: Dataset, jobs: int | None) -> None:
        """Learn every class. Some pictures are held out at first, to calibrate the scores."""
        require(self.shapes in (None, *range(1, 9)), f"shapes is {self.shapes}, not 1 to 8.")
        require(self.side in (None, *range(10, 49)), f"side is {self.side}, not 10 to 48.")
        data = prepare(dataset, self.seed, _MAX_CROPS)
        samples = data.samples
        recipe = self._recipe(decide_mirroring(self.mirror, samples))
        names = list(data.extents)
        plans = [
            plan_views(label, own, name in data.cropped, self.shapes, self.side)
            for label, (name, own) in enumerate(data.extents.items())
        ]
        plenty = min(map(len, data.extents.values())) >= _PLENTY
        held = np.array(deal_folds(samples, 10 if plenty else 3)) == 0
        rest = [own for own, out in zip(samples, held, strict=True) if not out]
        if not all(own.sum() for views in plans for own in _members(views, rest, names)):
            rest = samples
        rules = [rule_from_boxes([own.objects(name) for own in samples], True) for name in names]
        with single_threaded_algebra():
            self.classes_, self.rules_ = (
                names,
                [replace(own, max_iou=own.max_iou - 0.1) for own in rules],
            )
            reasons = self._train(plans, rest, recipe, jobs)
            self._calibrate([own for own, out in zip(samples, held, strict=True) if out], jobs)
            if not plenty and rest is not samples:
                reasons = self._train(plans, samples, recipe, jobs)
        for view, reason in zip(self.views_, reasons, strict=True):
            log.info(f"Mining for {names[view.label]} stopped {reason}.")

    def _train(
        self,
        plans: list[list[PatchView]],
        samples: list[Sample],
        recipe: PatchRecipe,
        jobs: int | None,
    ) -> list[str]:
        trained = []
        for views, name in zip(plans, self.classes_, strict=True):
            boxes = [own.objects(name) for own in samples]
            starts = np.cumsum([len(own) for own in boxes])[:-1]
            for view, members in zip(views, _members(views, samples, self.classes_), strict=True):
                objects = [
                    own[rows] for own, rows in zip(boxes, np.split(members, starts), strict=True)
                ]
                require(members.any(), f"The pictures that show {name} cannot be read.")
                trained.append(ViewTrainer(view, name, samples, objects, recipe, jobs).run())
        self.views_ = [view for view, _ in trained]
        return [reason for _, reason in trained]

    def _calibrate(self, samples: list[Sample], jobs: int | None) -> None:
        finder = self._proposer(SearchOptions(threshold=0))

        def attempt(sample: Sample) -> list[Trial]:
            picture = read_grey(sample)
            found = finder(picture, np.zeros(0), 1)
            boxes = clip(found.boxes, (picture.width, picture.height))
            return [
                Trial.judge(boxes[own], found.scores[own], sample, name)
                for name, own in zip(
                    self.classes_, found.labels == np.c_[: len(self.classes_)], strict=True
                )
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
                for label, rule in enumerate(self.rules_)
            )

        return propose

    def _write(self, file: ModelFile) -> None:
        file.header["views"], arrays = pack_views(self.views_)
        file.add(**arrays)

    def _read(self, file: ModelFile, extractor: Any) -> None:
        self.views_ = unpack_views(file, len(self.classes_), self._restore)


def _members(views: list[PatchView], samples: Sequence[Sample], names: list[str]) -> Any:
    """For each view of a class, which of the class's objects are nearest to it in shape."""
    boxes = np.concatenate(
        [np.empty((0, 4)), *(own.objects(names[views[0].label]) for own in samples)]
    )
    gaps = log_aspects(sizes(boxes))[:, None] - [log_aspects(sizes(own.box)) for own in views]
    return np.abs(gaps).argmin(axis=1) == np.c_[: len(views)]


def _pooled(found: Candidates, rule: ClassRule) -> Candidates:
    """Merge one class's windows. An object is seen by many, and a false alarm by few."""
    kept, boxes, angles = merge_windows(found.boxes, found.scores, rule, found.angles)
    winners, overlaps = assign_to_winners(
        found.boxes, rule.max_iou, rule.max_cover, angles=found.turns
    )
    agreeing = np.flatnonzero(overlaps >= _AGREEING_IOU)
    shares = np.exp((found.scores[agreeing] - found.scores[winners[agreeing]]) / (2 * _SUPPORT))
    support = np.bincount(winners[agreeing], shares, len(winners))[kept]
    scores = found.scores[kept] + _SUPPORT * np.log(support)
    return replace(found[kept], boxes=boxes, scores=scores, angles=angles)
