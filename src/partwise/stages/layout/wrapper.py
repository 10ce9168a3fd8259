"""Learned layout: any detector, with its greedy suppression replaced."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.dataset import Dataset, Sample
from partwise.core.detections import Detections
from partwise.core.errors import PictureError, require
from partwise.core.methods import DETECTORS, class_of
from partwise.core.model_file import ModelFile
from partwise.core.workers import parallel_map
from partwise.detect.base import Detector, Search
from partwise.evaluate.detection import curve_of, folds_of
from partwise.evaluate.matching import IGNORED, RIGHT, match
from partwise.imaging.octaves import Octaves
from partwise.imaging.samples import readable
from partwise.learn.margin import fit_logistic
from partwise.learn.regression import logit, sigmoid
from partwise.stages.layout.relations import RELATIONS, choose_greedily
from partwise.training.calibration import as_threshold, choose_cut

_FOLDS, _ROUNDS = 3, 4
_LOOSE_IOU = 0.62
_LEAST_SCORE = 0.002
_RIDGE = 5.0
_CUT_DOUBT = 1.2  # in log odds


def _candidates(detector: Any, picture: Octaves, search: Search) -> Detections:
    """What a detector finds when it suppresses little."""
    loose = copy.copy(detector)
    if hasattr(detector, "rules_"):
        loose.rules_ = [replace(own, max_iou=_LOOSE_IOU, max_cover=1) for own in detector.rules_]
    wide = replace(search, threshold=min(search.threshold, _LEAST_SCORE), max_detections=None)
    return loose._find(picture, wide)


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

    detector: Detector

    @classmethod
    def published(cls, **settings: Any) -> Self:
        """On the published deformable part model, as in the paper."""
        return cls(class_of("dpm").published(**settings))

    def _fit(self, dataset: Iterable[Sample], jobs: int | None) -> Self:
        given = readable(dataset)
        self._adopt(copy.copy(self.detector).fit(given, jobs=jobs))
        samples: list[Sample] = []
        found: list[Detections] = []
        for rest, held in folds_of(given, _FOLDS):
            require(
                list(Dataset(rest).counts()) == self.classes_,
                "To learn a layout, every class must occur in several pictures.",
            )
            trial = copy.copy(self.detector).fit(rest, jobs=jobs)

            def attempt(sample: Sample, trial: Detector = trial) -> Detections:
                search = Search(threshold=_LEAST_SCORE, jobs=1)
                try:
                    return _candidates(trial, Octaves.of(sample.image), search)
                except PictureError:  # training has named it
                    return Detections()

            samples += held
            found += parallel_map(attempt, held, jobs, "Trying held-out pictures")
        self._learn(samples, found)
        return self

    def _adopt(self, detector: Detector) -> None:
        self.detector_, self.classes_ = detector, detector.classes_
        self.outlines, self.suspects_ = detector.outlines, detector.suspects_

    def _labels(self, found: Detections) -> Ints:
        return np.array([self.classes_.index(own) for own in found.labels.tolist()], np.int64)

    def _gains(self, found: Detections) -> tuple[Doubles, Doubles]:
        labels = self._labels(found)
        unary = self.lines_[labels, 0] * logit(found.scores) + self.lines_[labels, 1]
        return choose_greedily(found.boxes, labels, unary, self.weights_)

    def _learn(self, samples: Sequence[Sample], found: Sequence[Detections]) -> None:
        """Search, judge each box in the order in which it was taken, fit, and repeat."""
        count = len(self.classes_)
        self.lines_, self.weights_ = (
            np.tile([1.0, 0], (count, 1)),
            np.zeros((count, count, len(RELATIONS))),
        )
        self.weights_[range(count), range(count), :2] = -6
        start = np.hstack([self.weights_.reshape(count, -1), self.lines_])
        for _ in range(_ROUNDS):
            searched = list(map(self._gains, found))
            for label, name in enumerate(self.classes_):
                rows, verdicts = [], []
                for sample, own, (gains, present) in zip(samples, found, searched, strict=True):
                    order = np.argsort(-gains, kind="stable")
                    order, truth = order[own.labels[order] == name], sample.labels == name
                    verdicts.append(
                        match(own.boxes[order], sample.boxes[truth], sample.ignore[truth])
                    )
                    rows.append(
                        np.column_stack(
                            [
                                present[order].reshape(-1, start.shape[1] - 2),
                                logit(own.scores)[order],
                            ]
                        )
                    )
                judged = np.concatenate(verdicts)
                table = np.concatenate(rows)[judged != IGNORED].astype(np.float32)
                fitted = fit_logistic(
                    table, judged[judged != IGNORED] == RIGHT, start[label], _RIDGE
                )
                self.weights_[label], self.lines_[label] = (
                    fitted[:-2].reshape(count, -1),
                    fitted[-2:],
                )
        rescored = list(map(self._rescored, found))
        self.thresholds_ = {}
        for name in self.classes_:
            curve = curve_of(samples, rescored, name)
            in_log_odds = replace(curve, thresholds=logit(curve.thresholds))
            cut = choose_cut(in_log_odds, _CUT_DOUBT)
            self.thresholds_[name] = as_threshold(float(sigmoid(np.array(cut))))

    def _rescored(self, found: Detections) -> Detections:
        gains, _ = self._gains(found)
        return replace(found, scores=sigmoid(gains))[np.argsort(-gains, kind="stable")]

    def _find(self, picture: Octaves, search: Search) -> Detections:
        found = self._rescored(_candidates(self.detector_, picture, search))
        return found[found.scores >= search.threshold]

    def _heat(self, picture: Octaves, search: Search) -> Floats:
        return self.detector_._heat(picture, search)

    def _to_file(self) -> ModelFile:
        inner = self.detector_._to_file()
        header = {"threshold": self.threshold_, "method": inner.method, "detector": inner.header}
        arrays = {f"detector.{name}": array for name, array in inner.arrays.items()}
        return ModelFile(
            self.method, header, arrays | {"weights": self.weights_, "lines": self.lines_}
        )

    @classmethod
    def from_file(cls, file: ModelFile, extractor: Any = None) -> Self:
        method = file.header["method"]
        require(
            method in DETECTORS, f"its detector, {method!r}, is not known here. Upgrade partwise"
        )
        inner = ModelFile(method, dict(file.header["detector"]), file.part("detector").arrays)
        model = cls(class_of(method).from_file(inner, extractor))
        model._adopt(model.detector)
        count, model.threshold_ = len(model.classes_), float(file.header["threshold"])
        require(0 <= model.threshold_ <= 1, "its threshold is out of range")
        model.weights_ = file.array("weights", np.float64, count, count, len(RELATIONS))
        model.lines_ = file.array("lines", np.float64, count, 2)
        return model
