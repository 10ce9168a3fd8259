"""The stage that places named points in each box."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from partwise.core.dataset import Sample
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.core.schema import convert
from partwise.core.workers import parallel_map
from partwise.detect.base import Detector
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.stage import Stage
from partwise.features.catalogue import dense_extractor, describe_extractor, restore_extractor
from partwise.features.dense import FeatureSpace
from partwise.imaging.octaves import Octaves
from partwise.imaging.samples import mostly_in_colour
from partwise.stages.landmarks.learning import LandmarkTrainer, has_points
from partwise.stages.landmarks.structure import Landmarks, Structure
from partwise.training.preparation import stage_lessons

_CELL_SIZE = 4  # pixels, once an object is scaled to its lattice


@dataclass(frozen=True)
class LandmarkPlacing(Stage):
    """Fill ``parts`` with the ``x, y`` of each point in ``names``, by a pictorial structure."""

    names: list[str]
    by_class: list[Landmarks]
    space: FeatureSpace

    def describe(self, picture: Octaves, found: Candidates, search: SearchOptions) -> Candidates:
        points = np.full((len(found), len(self.names), 2), np.nan)
        turns = found.turns

        def place(row: int) -> None:
            landmarks = self.by_class[found.labels[row]]
            located = landmarks.locate(picture, self.space, found.boxes[row], turns[row])
            points[row, landmarks.columns] = located

        list(parallel_map(place, range(len(found)), search.jobs))
        return replace(found, parts=points)

    @classmethod
    def require_labels(cls, samples: Sequence[Sample], classes: Iterable[str]) -> None:
        for name in classes:
            require(
                any(has_points(sample, name).any() for sample in samples),
                f"No {name} has labelled points, which landmarks are learned from. Give COCO "
                "keypoints or imglab landmarks, or leave the class out with --label.",
            )

    @classmethod
    def learn(cls, detector: Detector, samples: Sequence[Sample], jobs: int | None) -> Self:
        samples, mirror, seed = stage_lessons(detector, samples)
        cls.require_labels(samples, detector.classes_)  # again, without the specks
        in_colour = mostly_in_colour([sample for sample in samples if len(sample.boxes)])
        space = FeatureSpace(dense_extractor("colour-hog" if in_colour else "hog31", _CELL_SIZE))
        return cls.trained_by(
            LandmarkTrainer(samples, space, mirror, seed, jobs), detector.classes_
        )

    @classmethod
    def trained_by(cls, trainer: LandmarkTrainer, classes: list[str]) -> Self:
        return cls(trainer.names, list(map(trainer.learn, classes)), trainer.space)

    def write(self, file: ModelFile) -> None:
        file.header["features"] = describe_extractor(self.space.extractor)
        self.write_points(file)

    @classmethod
    def read(cls, file: ModelFile, detector: Detector, extractor: Any = None) -> Self:
        space = FeatureSpace(restore_extractor(file.header["features"]))
        return cls.read_points(file, len(detector.classes_), space, realign=True)

    def write_points(self, file: ModelFile) -> None:
        """All but the features, which a detector may share with the stage."""
        file.header["points"] = self.names
        file.put_all("points", self.by_class)
        for label, landmarks in enumerate(self.by_class):
            file.put_all(f"points.{label}", landmarks.structures)

    @classmethod
    def read_points(cls, file: ModelFile, classes: int, space: FeatureSpace, realign: bool) -> Self:
        names = convert("points", file.header["points"], list[str])
        by_class = []
        for name in (f"points.{label}" for label in range(classes)):
            structures = file.get_all(Structure, name, [{}] * (1 + realign), depth=space.depth)
            apart = {"structures": structures}
            by_class.append(file.part(name).get(Landmarks, None, apart, names=len(names)))
        return cls(names, by_class, space)
