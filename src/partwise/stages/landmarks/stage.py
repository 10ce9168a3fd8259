"""The stage that places named points in each box."""

from dataclasses import dataclass, replace

import numpy as np

from partwise.core.workers import parallel_map
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.stage import Stage
from partwise.features.dense import FeatureSpace
from partwise.imaging.octaves import Octaves
from partwise.stages.landmarks.structure import Landmarks


@dataclass(frozen=True)
class LandmarkPlacing(Stage):
    names: list[str]
    by_class: list[Landmarks]
    space: FeatureSpace

    def describe(self, picture: Octaves, found: Candidates, search: SearchOptions) -> Candidates:
        points = np.full((len(found), len(self.names), 2), np.nan)

        def place(row: int) -> None:
            landmarks = self.by_class[found.labels[row]]
            located = landmarks.locate(picture, self.space, found.boxes[row], found.turns[row])
            points[row, landmarks.columns] = located

        list(parallel_map(place, range(len(found)), search.jobs))
        return replace(found, parts=points)
