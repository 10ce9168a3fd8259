"""Learned layout: any detector, with its greedy suppression replaced."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from partwise.core.arrays import Doubles, Floats
from partwise.core.dataset import Dataset
from partwise.core.errors import require
from partwise.core.methods import DETECTORS, class_of
from partwise.core.model_file import ModelFile
from partwise.detect.base import Detector, Proposer
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.scoring import KEEP_ALL
from partwise.imaging.octaves import Octaves
from partwise.stages.held_out import detect_held_out, detect_loosely
from partwise.stages.layout.layout_stage import Layout, learn_layout


@dataclass(eq=False)
class LearnedLayout(Detector):
    """Score a detector's boxes together, by the classes and the places of their neighbours.

    A set of boxes scores ``sum_i (a_c s_i + b_c) + sum_{i, j} w[c_i, c_j, relation(i, j)]``. A
    greedy search adds one box at a time, and what a box adds is its score. The weights are fitted
    to the detections of held-out pictures, so training takes about three times as long.

    Parameters
    ----------
    detector : Detector, optional
        The method whose boxes are scored, with its settings. Copies of it are trained, and it
        stays as it is. Default: ``DeformablePartModel()``.
    rotate : {"auto", "none"}, default "auto"
        Layouts are of upright boxes.
    stages : tuple of {"rescore", "outline", "landmarks"}, default ()
        Further steps to learn after the layout, in order. Those of ``detector`` come before it.

    Attributes
    ----------
    detector_ : Detector
        A trained copy of ``detector``.
    weights_ : (classes, classes, relations) floats
        What a box of the first class gains from one of the second, in log odds.
    lines_ : (classes, 2) floats
        Each class's ``a`` and ``b``.

    References
    ----------
    Desai, Ramanan and Fowlkes, "Discriminative Models for Multi-Class Object Layout", IJCV 95(1),
    2011.

    Examples
    --------
    >>> model = pw.LearnedLayout(pw.HOGDetector()).fit(pw.read_dataset("train.json")[:3])
    >>> model.weights_.shape
    (1, 1, 11)
    """

    method: ClassVar[str] = "layout"
    searches_angles: ClassVar[bool] = False

    detector: Detector = field(default_factory=lambda: class_of("dpm")())

    @classmethod
    def published(cls, **settings: Any) -> Self:
        """Make the layout on the published deformable part model, as in the paper.

        Parameters
        ----------
        **settings
            Changes to the recipe of that model.

        Returns
        -------
        An untrained `LearnedLayout`.

        Examples
        --------
        >>> pw.LearnedLayout.published().detector.method
        'dpm'
        """
        return cls(class_of("dpm").published(**settings))

    def _fit(self, samples: Dataset, jobs: int | None) -> None:
        detector = self.detector.clone().fit(samples, jobs=jobs)
        self.turning_ = detector.turning_
        require(self.turning_ in ("upright", "any"), "A layout cannot be learned of turned boxes.")
        pictures = detect_held_out(self.detector, samples, detector.classes_, jobs)
        layout, self.thresholds_ = learn_layout(pictures, detector.classes_)
        self.classes_ = detector.classes_
        self.rules_ = [KEEP_ALL] * len(self.classes_)
        self._adopt(detector, layout)

    def _adopt(self, detector: Detector, layout: Layout) -> None:
        self.detector_ = detector
        self.suspects_ = detector.suspects_
        self.weights_ = layout.weights
        self.lines_ = layout.lines
        self.stages_ = (*detector.stages_, layout)

    def _proposer(self, search: SearchOptions) -> Proposer:
        return self.detector_._proposer(search)

    def _candidates(self, picture: Octaves, search: SearchOptions, floors: Doubles) -> Candidates:
        candidates = detect_loosely(self.detector_, picture, search)
        for stage in self.stages_[len(self.detector_.stages_) :]:
            candidates = stage.revise(picture, candidates, search)
        return candidates

    def _heat(self, picture: Octaves, search: SearchOptions) -> Floats:
        if "rescore" in self.detector_.stages:  # the method's own map has other scores
            return Detector._heat(self.detector_, picture, search)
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
        require(self.detector.classes_ == self.classes_, "its detector has other classes")
        self._adopt(self.detector, file.get(Layout, classes=len(self.classes_)))
