"""The mean masks of a box and of its parts, and their back-projection into a picture."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import around, centres, rotation, sizes
from partwise.core.schema import Shape
from partwise.core.soft_mask import SoftMask
from partwise.imaging.octaves import Octaves
from partwise.stages.outline.back_projection import PATCH_SIDE, back_project
from partwise.stages.outline.mask_frames import MASK_SIDE, close_up, frame_around, stretch_into
from partwise.stages.outline.snapping import EVIDENCE, Snapper
from partwise.stages.outline.turned_masks import turned_mask

_SIDE = 80  # pixels, at which an object is outlined
_ROOT_WEIGHT = 0.5  # beside each part's 1


@dataclass(frozen=True, eq=False)
class MeanMasks:
    """The mean mask over the object's box, a patch for each part, and the weights of `Snapper`.

    Without parts there are no patches. If the detector does not tell which way an object faces,
    the mean lies ``either_way`` round, and the picture's colours decide.
    """

    mean: Annotated[Floats, Shape(MASK_SIDE, MASK_SIDE)]
    patches: Annotated[NDArray[np.uint8], Shape(None, PATCH_SIDE, PATCH_SIDE)]
    snap_rounds: Annotated[Doubles, Shape(None, EVIDENCE + 1)]
    either_way: bool = False

    def mirrored(self) -> Self:
        return replace(self, mean=self.mean[:, ::-1].copy(), patches=self.patches[..., ::-1].copy())

    def project(self, box: Doubles, parts: Doubles) -> tuple[Doubles, Floats]:
        """A frame around the box, and each of its pixels' chance of lying on the object."""
        frame, (rows, columns) = frame_around(box, _SIDE)
        shape = rows // 2, columns // 2
        numbers = np.arange(len(self.patches))
        squares = np.column_stack([centres(parts) - frame[:2], sizes(parts)[:, 0]])[numbers]
        squares *= shape[0] / sizes(frame)[1]
        weights = np.ones(len(numbers), np.float32)
        masses = back_project(squares, numbers, numbers, weights, self.patches, shape)
        root = _ROOT_WEIGHT * stretch_into(self.mean, box, frame, shape)
        return frame, (masses[0] + root) / (masses.sum(axis=0) + _ROOT_WEIGHT)

    def close_up(
        self, picture: Octaves, box: Doubles, parts: Doubles
    ) -> tuple[Doubles, Snapper, Floats, Floats]:
        """The frame, its evidence, the projected mask and the mean mask: what snapping needs."""
        frame, probability = self.project(box, parts)
        snapper, rough, prior = close_up(picture, box, frame, probability, self.mean)
        if self.either_way:
            flipped = rough[:, ::-1].copy()
            if snapper.colour_agreement(flipped) > snapper.colour_agreement(rough):
                return frame, snapper, flipped, prior[:, ::-1].copy()
        return frame, snapper, rough, prior

    def outline(
        self, picture: Octaves, box: Doubles, parts: Doubles, angle: float, snap: bool
    ) -> SoftMask:
        if angle:
            return self._turned_outline(picture, box, parts, angle, snap)
        if snap:
            frame, snapper, rough, prior = self.close_up(picture, box, parts)
            probability = snapper.snap(rough, prior, self.snap_rounds)
        else:
            frame, probability = self.project(box, parts)
            if self.either_way:
                probability = (probability + probability[:, ::-1]) / 2
        return SoftMask(probability, tuple(frame.tolist()), picture.size)

    def _turned_outline(
        self, picture: Octaves, box: Doubles, parts: Doubles, angle: float, snap: bool
    ) -> SoftMask:
        """Outline an upright copy of the object's frame, and turn the result."""
        frame, (rows, columns) = frame_around(box, 2 * _SIDE)
        middle = np.array([columns, rows]) / 2
        pixel = sizes(frame)[1] / rows  # of the copy, in the picture's
        turn = rotation(angle)

        def in_copy(points: Doubles) -> Doubles:
            return (points - centres(box)) @ turn / pixel + middle

        to_picture = np.column_stack([turn * pixel, centres(box) - turn @ middle * pixel])
        copy = Octaves(picture.warp(to_picture[None], rows, columns))
        upright_box = around(middle, sizes(box) / pixel)
        upright_parts = around(in_copy(centres(parts)), sizes(parts) / pixel)
        upright = self.outline(copy, upright_box, upright_parts, 0, snap).confidence()
        about_centre = pixel * np.concatenate([-middle, middle])
        return turned_mask(upright, about_centre, centres(box), angle, picture.size)
