"""What stages that change scores start from: a detector's boxes, barely suppressed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from partwise.core.boxes import Size
from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import require
from partwise.core.workers import parallel_map
from partwise.detect.base import Detector
from partwise.detect.candidates import Candidates
from partwise.detect.ending import Ending
from partwise.detect.options import SearchOptions
from partwise.evaluate.folds import folds_of
from partwise.imaging.octaves import Octaves
from partwise.learn.regression import logit

LEAST_SCORE = 0.002  # the probability from which a stage sees a box
_LOOSE_IOU = 0.62  # from which boxes are suppressed before it sees them
_FOLDS = 3


class HeldOutPicture(NamedTuple):
    """A picture, and the clipped boxes and log odds of a detector that has not seen it."""

    sample: Sample
    fold: int
    found: Candidates


def select_loosely(ending: Ending, candidates: Candidates, size: Size) -> Candidates:
    """What an ending keeps when it suppresses little, with log odds as scores."""
    rules = [
        replace(rule, max_iou=max(rule.max_iou, _LOOSE_IOU), max_cover=1) for rule in ending.rules
    ]
    uncut = replace(ending.search, max_detections=None)
    found = replace(ending, rules=rules, search=uncut).select(candidates, size)
    return replace(found, scores=logit(found.scores))


def detect_loosely(detector: Detector, picture: Octaves, search: SearchOptions) -> Candidates:
    wide = replace(search, threshold=min(search.threshold, LEAST_SCORE), max_detections=None)
    ending = detector._ending(wide)
    return select_loosely(ending, detector._candidates(picture, wide, ending.floors), picture.size)


def detect_held_out(
    detector: Detector, samples: Sequence[Sample], classes: list[str], jobs: int | None
) -> list[HeldOutPicture]:
    """Train a copy of the detector without each fold, and search that fold with it."""

    def search(trained: Detector, fold: int, sample: Sample) -> HeldOutPicture:
        picture = Octaves.of(sample.image)
        found = detect_loosely(trained, picture, SearchOptions(threshold=LEAST_SCORE, jobs=1))
        labels = np.array([classes.index(name) for name in trained.classes_])[found.labels]
        boxes = found.bounding_boxes(picture.size)
        return HeldOutPicture(sample, fold, Candidates(boxes, found.scores, labels))

    pictures: list[HeldOutPicture] = []
    for fold, (rest, held_out) in enumerate(folds_of(samples, _FOLDS)):
        require(
            set(Dataset(rest).counts()) == set(classes),
            "To learn a layout or a rescoring, every class must occur in several pictures.",
        )
        trained = detector.clone().fit(rest, jobs=jobs)
        title = "Trying held-out pictures"
        pictures += parallel_map(partial(search, trained, fold), held_out, jobs, title)
    return pictures
