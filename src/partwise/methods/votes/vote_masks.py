"""Back-projection: the cells that voted for an object bring their patches of its mask."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from partwise.core.arrays import Doubles, Floats, objects
from partwise.core.boxes import centres, iou
from partwise.core.soft_mask import SoftMask
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.stage import Stage
from partwise.imaging.octaves import Octaves
from partwise.methods.votes.head import CELL, PATCH_SIDE, cell_centres
from partwise.stages.outline.back_projection import back_project
from partwise.stages.outline.turned_masks import turned_mask

_POINTS_A_CELL = PATCH_SIDE // 2  # of a mask, along each axis
_AGREEMENT = 0.3, 0.6  # IoU over which a vote goes from being another object's to this one's
_RIVAL_WEIGHT = 0.7  # of another object's figure, as ground for this one
_LEAST_GROUND = 0.05  # so that a pixel without votes is ground


@dataclass(frozen=True)
class MaskVotes:
    """The rows and columns of cells in a peak's box. ``frame`` is counted from its centre."""

    agreement: Floats
    patches: Floats
    frame: Doubles

    @classmethod
    def around(
        cls, box: Doubles, core: Doubles, cell_cores: Doubles, patches: Floats, zoom: float
    ) -> Self:
        """Cut them out of a tile's maps, so that those need not be kept."""
        last = np.array(patches.shape[1::-1]) - 1
        left, top = np.clip(box[:2] // CELL, 0, last).astype(int).tolist()
        right, bottom = (np.clip(box[2:] // CELL, 0, last).astype(int) + 1).tolist()
        voted = cell_cores[top:bottom, left:right]
        overlaps = iou(voted.reshape(-1, 4), core[None]).reshape(voted.shape[:2])
        frame = (CELL * np.array([left, top, right, bottom]) - np.tile(centres(box), 2)) / zoom
        agreement = np.interp(overlaps, _AGREEMENT, (0, 1)).astype(np.float32)
        return cls(agreement, patches[top:bottom, left:right].copy(), frame)

    def probability(self) -> Floats:
        """Where a cell votes for another object, its figure is ground here: so neighbours part."""
        rows, columns = self.agreement.shape
        middles = cell_centres(rows, columns) * _POINTS_A_CELL / CELL
        squares = np.full((len(middles), 3), float(PATCH_SIDE))
        squares[:, :2] = middles
        patches = (127.5 * np.tanh(self.patches / 2) + 128).clip(0, 255).astype(np.uint8)
        cells = np.arange(len(middles))
        shape = rows * _POINTS_A_CELL, columns * _POINTS_A_CELL
        agreement = self.agreement.ravel()
        figure, ground = back_project(squares, cells, cells, agreement, patches, shape)
        rivals, _ = back_project(squares, cells, cells, 1 - agreement, patches, shape)
        return figure / (figure + ground + _RIVAL_WEIGHT * rivals + _LEAST_GROUND)


@dataclass(frozen=True)
class VoteOutlining(Stage):
    """A box that the votes themselves ``turned`` was found in the picture as it is."""

    turned: bool
    outlines = True

    def describe(self, picture: Octaves, found: Candidates, search: SearchOptions) -> Candidates:
        def outline(row: int) -> SoftMask:
            votes = found.column("evidence")[row]
            middle = centres(found.boxes[row])
            angle = 0 if self.turned else found.turns[row]
            return turned_mask(votes.probability(), votes.frame, middle, angle, picture.size)

        return replace(found, masks=objects(map(outline, range(len(found)))))
