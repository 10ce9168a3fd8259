"""Standing turned objects upright, for the methods that learn one pose and search every angle."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from partwise.core.arrays import Bools, Doubles
from partwise.core.boxes import (
    bounds,
    centres,
    laid_lengthwise,
    rotation,
    sizes,
    turned_corners,
)
from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import log
from partwise.detect.turning import are_tall
from partwise.imaging.decode import as_pixels
from partwise.imaging.octaves import Octaves

_CONTEXT = 0.6  # on each side of an object, in its lengths
_MOST_OBJECTS = 1000


def stand_upright(samples: Sequence[Sample]) -> Dataset:
    """A picture around each object, in which its neighbours are ignored; and the backgrounds."""
    tall = are_tall(samples)
    count = sum(Dataset(samples).counts().values())
    step = math.ceil(count / _MOST_OBJECTS)
    if step > 1:
        log.info(f"Standing one in {step} of the {count} objects upright, which is enough.")
    pieces = [sample for sample in samples if sample.ignore.all()]
    for sample in (sample for sample in samples if not sample.ignore.all()):
        picture = Octaves.of(sample.image)
        boxes, angles = laid_lengthwise(*sample.turned_boxes, tall)
        rows = np.flatnonzero(~sample.ignore)[::step]
        pieces += [_piece(picture, sample, boxes, angles, row) for row in rows.tolist()]
    return Dataset(pieces)


def _piece(picture: Octaves, sample: Sample, boxes: Doubles, angles: Doubles, row: int) -> Sample:
    extent = sizes(boxes[row])
    width, height = np.ceil(extent + 2 * _CONTEXT * extent.max()).astype(int).tolist()
    turn = rotation(angles[row])
    origin = centres(boxes[row]) - turn @ [width, height] / 2
    matrix = np.column_stack([turn, origin])
    moved = bounds((turned_corners(boxes, angles) - origin) @ turn)
    present = ((moved[:, 2:] > 1) & (moved[:, :2] < [width - 1, height - 1])).all(axis=1)
    outlines = [partial(_warped, mask, matrix, height, width) for mask in sample.outlines or ()]
    piece = replace(
        sample,
        image=as_pixels(picture.warp(matrix[None], height, width)),
        boxes=moved,
        corners=None,
        dots=None,
        ignore=np.arange(len(boxes)) != row,
        outlines=outlines or None,
        points=(sample.points + 0.5 - origin) @ turn - 0.5,
        name=f"{sample.name}, around box {row + 1}",
    )
    return piece.keep(np.asarray(present)).tidy((width, height))


def _warped(outline: Callable[[], Bools], matrix: Doubles, height: int, width: int) -> Bools:
    mask = Octaves(outline()[None].astype(np.float32))
    return mask.warp(matrix[None], height, width)[0] > 0.5
