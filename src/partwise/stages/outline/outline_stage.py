"""The stage that gives each box a mask."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from partwise.core.arrays import objects
from partwise.core.dataset import Sample
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.core.soft_mask import SoftMask
from partwise.core.workers import parallel_map
from partwise.detect.base import Detector
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.stage import Stage
from partwise.imaging.octaves import Octaves
from partwise.stages.outline.mask_learning import labelled_windows, learn_masks
from partwise.stages.outline.mean_masks import MeanMasks
from partwise.training.augment import jittered_boxes
from partwise.training.preparation import stage_lessons

_LEAST_SNAPPED = 0.05  # score: weaker detections keep the rough outline, which costs far less
_BOX_ERROR = 0.04  # the deviation of a detector's box, in its sides
_NO_MASK = (
    "No {} has a mask, which the outline stage learns from. Label some with polygons or mask "
    "pictures, or leave the class out with --label."
)


@dataclass(frozen=True)
class Outlining(Stage):
    """Lay a mean mask over each box, and snap it to the picture's colours and edges.

    ``masks`` has one entry for each class or, ``with_parts``, for each of the ``sources``.
    """

    masks: list[MeanMasks]
    with_parts: bool = False
    outlines = True

    def describe(self, picture: Octaves, found: Candidates, search: SearchOptions) -> Candidates:
        owners = found.column("sources") if self.with_parts else found.labels
        parts = found.column("parts") if self.with_parts else np.empty((len(found), 0, 4))
        turns = found.turns

        def outline(row: int) -> SoftMask:
            snap = bool(found.scores[row] >= _LEAST_SNAPPED)
            means = self.masks[owners[row]]
            return means.outline(picture, found.boxes[row], parts[row], float(turns[row]), snap)

        return replace(found, masks=objects(parallel_map(outline, range(len(found)), search.jobs)))

    @classmethod
    def require_labels(cls, samples: Sequence[Sample], classes: Iterable[str]) -> None:
        for name in classes:
            masks = (
                outlines[window.number]()
                for window in labelled_windows(samples, name)
                if (outlines := samples[window.picture].outlines)
            )
            require(any(mask.any() for mask in masks), _NO_MASK.format(name))

    @classmethod
    def learn(cls, detector: Detector, samples: Sequence[Sample], jobs: int | None) -> Self:
        samples, mirror, seed = stage_lessons(detector, samples)
        rng = np.random.default_rng(seed)
        masks = []
        for name in detector.classes_:
            # On exact boxes, snapping would learn to trust the mean mask too much.
            windows = [
                window._replace(refined=jittered_boxes(window.box[None], _BOX_ERROR, rng)[0])
                for window in labelled_windows(samples, name)
            ]
            learned = learn_masks(samples, [windows], seed, jobs, either_way=mirror)
            require(learned, _NO_MASK.format(name))  # it draws only some of the objects
            masks += learned
        return cls(masks)

    def write(self, file: ModelFile) -> None:
        file.header["masks"] = file.put_all("masks", self.masks)

    @classmethod
    def read(cls, file: ModelFile, detector: Detector, extractor: Any = None) -> Self:
        masks = file.get_all(MeanMasks, "masks", file.header["masks"])
        require(len(masks) == len(detector.classes_), "its classes and masks differ in number")
        require(not any(len(means.patches) for means in masks), "its masks have stray patches")
        return cls(masks)
