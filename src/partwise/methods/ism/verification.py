"""The stage that keeps the hypotheses that explain the picture best, and outlines them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from partwise.core.arrays import objects
from partwise.core.boxes import as_boxes
from partwise.core.workers import parallel_map
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.stage import Stage
from partwise.imaging.octaves import Octaves
from partwise.methods.ism.model import Candidate, ShapeModel


def as_table(found: Sequence[Candidate]) -> Candidates:
    return Candidates(
        as_boxes([one.box for one in found]),
        np.array([one.worth for one in found]),
        np.array([one.label for one in found], np.int64),
        voters=objects(one.voters for one in found),
    )


@dataclass(frozen=True)
class Verification(Stage):
    model: ShapeModel
    poses: list[str]
    outlines = True

    def revise(self, picture: Octaves, candidates: Candidates, search: SearchOptions) -> Candidates:
        rows = zip(
            candidates.labels,
            candidates.boxes,
            candidates.scores,
            candidates.column("voters"),
            strict=True,
        )
        chosen = self.model.select(picture, [Candidate(*row) for row in rows], jobs=search.jobs)
        return replace(as_table([one for one, _ in chosen]), evidence=objects(chosen)).best_first()

    def describe(self, picture: Octaves, found: Candidates, search: SearchOptions) -> Candidates:
        chosen = found.column("evidence")
        masks = parallel_map(lambda pair: self.model.figure(picture, *pair), chosen, search.jobs)
        poses = np.array([*self.poses, ""])[[projection.pose for _, projection in chosen]]
        return replace(found, masks=objects(masks), poses=poses if self.poses else None)
