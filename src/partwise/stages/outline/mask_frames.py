"""The frames in which objects are outlined."""

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats
from partwise.core.boxes import around, centres, sides, sizes
from partwise.core.dataset import Sample
from partwise.core.errors import PartwiseError
from partwise.imaging.octaves import Octaves
from partwise.stages.outline.snapping import Snapper

MASK_SIDE = 32  # of a mean mask
_CONTEXT = 0.2  # of the side, all round a box
_SNAP_ZOOM = 1.5  # of a snapped frame, over the side that `frame_around` was given


def frame_around(box: Doubles, side: int) -> tuple[Doubles, tuple[int, int]]:
    """A box with its context, and the frame's rows and columns once the object has this side."""
    zoom = side / sides(box)
    pixels = np.ceil((sizes(box) * zoom + 2 * _CONTEXT * side) / 16).clip(1, 64) * 16
    return around(centres(box), pixels / zoom), (int(pixels[1]), int(pixels[0]))


def stretch_into(plane: Floats, box: Doubles, frame: Doubles, shape: tuple[int, ...]) -> Floats:
    """Lay a plane over ``box`` and read it out over ``frame``. Beyond the box it is 0."""
    corners = (frame.reshape(2, 2) - box[:2]) / sizes(box) * plane.shape[::-1] + 1
    return Octaves(np.pad(plane, 1)[None]).crop(corners.ravel().tolist(), *shape)[0]


def close_up(
    picture: Octaves, box: Doubles, frame: Doubles, probability: Floats, mean_mask: Floats
) -> tuple[Snapper, Floats, Floats]:
    """A back-projected frame at a finer scale: its evidence, its rough mask and the mean mask."""
    rows, columns = probability.shape
    shape = [round(2 * side * _SNAP_ZOOM / 16) * 16 for side in (rows, columns)]
    rough = Octaves(probability[None]).crop((0, 0, columns, rows), *shape)[0]
    prior = stretch_into(mean_mask, box, frame, tuple(shape))
    return Snapper(picture.crop(frame.tolist(), *shape)), rough, prior


def labelled_mask(sample: Sample, index: int, picture: Octaves) -> Bools | None:
    """An object's mask, if it has one."""
    mask = sample.outlines[index]() if sample.outlines else None
    if mask is not None and mask.shape != (picture.height, picture.width):
        raise PartwiseError(
            f"{sample.name}: the mask of box {index + 1} has shape {mask.shape}, but the "
            f"picture has {(picture.height, picture.width)}."
        )
    return mask if mask is not None and mask.any() else None
