"""Learned layout: any detector, with its greedy suppression replaced."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

from partwise.core.arrays import Doubles, Floats
from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import require
from partwise.core.methods import DEFAULT_DETECTOR, DETECTORS, class_of
from partwise.core.model_file import ModelFile
from partwise.core.workers import parallel_map
from partwise.detect.base import Detector, Proposer
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.scoring import KEEP_ALL
from partwise.evaluate.detection import folds_of
from partwise.imaging.octaves import Octaves
from partwise.learn.regression import logit
from partwise.stages.layout.stage import HeldOut, Layout, learn_layout

_FOLDS = 3
_LOOSE_IOU = 0.62  # from which boxes are suppressed before the layout sees them
_LEAST_SCORE = 0.002  # of a box that the layout sees


def _loosely_selected(detector: Detector, picture: Octaves, search: SearchOptions) -> Candidates:
    """What a detector finds when it suppresses little, with log odds as scores."""
    wide = replace(search, threshold=min(search.threshold, _LEAST_SCORE), max_detections=None)
    ending = detector._ending(wide)
    loose = [
        replace(rule, max_iou=max(rule.max_iou, _LOOSE_IOU), max_cover=1) for rule in ending.rules
    ]
    ending = replace(ending, rules=loose)
    found = ending.select(detector._candidates(picture, wide, ending.floors), picture.size)
    return replace(found, scores=logit(found.scores))


@dataclass(eq=False)
class LearnedLayout(Detector):
    """Score a detector's boxes together, by the classes and the places of their neighbours.

    A set of boxes scores ``sum_i (a_c s_i + b_c) + sum_{i, j} w[c_i, c_j, relation(i, j)]``. A
    greedy search adds one box at a time, and what a box adds is its score. The weights are fitted
    to the detections of held-out pictures, so training takes about three times as long.

    Attributes
    ----------
    detector_ : a trained copy of ``detector``
    weights_ : (classes, classes, relations): what a box of the first class gains from the second
    lines_ : each class's ``a`` and ``b``

    References
    ----------
    Desai, Ramanan and Fowlkes, "Discriminative Models for Multi-Class Object Layout", IJCV 95(1),
    2011.
    """

    method: ClassVar[str] = "layout"

    detector: Detector = field(default_factory=lambda: class_of(DEFAULT_DETECTOR)())

    @classmethod
    def published(cls, **settings: Any) -> Self:
        """On the published deformable part model, as in the paper."""
        return cls(class_of("dpm").published(**settings))

    def _fit(self, samples: Dataset, jobs: int | None) -> None:
        detector = self.detector.clone().fit(samples, jobs=jobs)
        trials: list[HeldOut] = []
        for rest, held_out in folds_of(samples, _FOLDS):
            require(
                list(Dataset(rest).counts()) == detector.classes_,
                "To learn a layout, every class must occur in several pictures.",
            )
            attempt = partial(_try_out, self.detector.clone().fit(rest, jobs=jobs))
            trials += parallel_map(attempt, held_out, jobs, "Trying held-out pictures")
        layout, thresholds = learn_layout(trials, detector.classes_)
        self._adopt(detector, layout, thresholds)

    def _adopt(self, detector: Detector, layout: Layout, thresholds: Sequence[float]) -> None:
        self.detector_ = detector
        self.classes_ = detector.classes_
        self.suspects_ = detector.suspects_
        self.weights_, self.lines_ = layout.weights, layout.lines
        self.rules_ = [KEEP_ALL] * len(self.classes_)
        self.thresholds_ = dict(zip(self.classes_, thresholds, strict=True))
        self.stages_ = (*detector.stages_, layout)

    def _proposer(self, search: SearchOptions) -> Proposer:
        return self.detector_._proposer(search)

    def _candidates(self, picture: Octaves, search: SearchOptions, floors: Doubles) -> Candidates:
        candidates = _loosely_selected(self.detector_, picture, search)
        for stage in self.stages_[len(self.detector_.stages_) :]:
            candidates = stage.revise(picture, candidates, search)
        return candidates

    def _heat(self, picture: Octaves, search: SearchOptions) -> Floats:
        return self.detector_._heat(picture, search)

    def _write(self, file: ModelFile) -> None:
        inner = self.detector_._to_file()
        file.header.update(method=inner.method, detector=inner.header)
        file.part("detector").add(**inner.arrays)
        file.put(Layout(self.weights_, self.lines_))

    def _read(self, file: ModelFile, extractor: Any) -> None:
        method = file.header["method"]
        require(
            method in DETECTORS, f"its detector, {method!r}, is not known here. Upgrade partwise"
        )
        self.detector = class_of(method)._from_file(file.section("detector"), extractor)
        layout = file.get(Layout, classes=len(self.detector.classes_))
        self._adopt(self.detector, layout, list(self.thresholds_.values()))


def _try_out(detector: Detector, sample: Sample) -> HeldOut:
    picture = Octaves.of(sample.image)
    found = _loosely_selected(detector, picture, SearchOptions(threshold=_LEAST_SCORE, jobs=1))
    return HeldOut(sample, replace(found, boxes=found.bounding_boxes(picture.size)))
