"""The stage that gives each box a mask."""

from dataclasses import dataclass, replace

from partwise.core.arrays import objects
from partwise.core.soft_mask import SoftMask
from partwise.core.workers import parallel_map
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.stage import Stage
from partwise.imaging.octaves import Octaves
from partwise.stages.outline.mean_masks import Masks

_WORTH_SNAPPING = 0.05  # weaker detections keep the rough outline, which costs far less


@dataclass(frozen=True)
class Outlining(Stage):
    masks: list[Masks]
    outlines = True

    def describe(self, picture: Octaves, found: Candidates, search: SearchOptions) -> Candidates:
        def outline(row: int) -> SoftMask:
            snap = bool(found.scores[row] >= _WORTH_SNAPPING)
            masks = self.masks[found.column("sources")[row]]
            parts = found.column("parts")[row]
            return masks.figure(picture, found.boxes[row], parts, float(found.turns[row]), snap)

        return replace(found, masks=objects(parallel_map(outline, range(len(found)), search.jobs)))
