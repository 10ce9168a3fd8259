"""Cutting a picture whose objects are tiny into pieces, so that training enlarges only those."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from partwise.core.arrays import Bools
from partwise.core.boxes import centres, clip, sides, sizes
from partwise.core.dataset import Sample
from partwise.core.errors import PictureError
from partwise.imaging.decode import as_pixels, open_planes, read_header

_ROOM = 20_000  # a picture's area over a small object's, from which it is cut
_SIDE = 24  # of a piece, in small objects
_BACKGROUNDS = 12  # pieces without an object that are kept


def _part_of(outline: Callable[[], Bools], x0: int, y0: int, x1: int, y1: int) -> Bools:
    return outline()[y0:y1, x0:x1]


def cut_into_pieces(sample: Sample) -> list[Sample]:
    """Each object lies whole in one piece, and is ignored where it reaches into others."""
    size, boxes = read_header(sample.image).size, sample.boxes[~sample.ignore]
    small = float(np.percentile(sides(boxes), 10)) if len(boxes) else np.inf
    if size[0] * size[1] <= _ROOM * small**2:
        return [sample]
    try:
        planes = open_planes(sample.image)
    except PictureError:  # whatever uses it reports it
        return [sample]
    margin = int(sizes(boxes).max())
    side = max(round(_SIDE * small), 2 * margin)
    homes = (centres(sample.boxes) // side).astype(int)
    taken = set(map(tuple, homes[~sample.ignore].tolist()))
    empty = [own for own in np.ndindex(*(-(-own // side) for own in size)) if own not in taken]
    pieces = []
    for home in [*sorted(taken), *empty[:: len(empty) // _BACKGROUNDS + 1]]:
        frame = np.tile(home, 2) * side + [-margin, -margin, side + margin, side + margin]
        x0, y0, x1, y1 = corners = clip(frame, size).astype(int).tolist()
        inside = (sample.boxes[:, 2:] > (x0, y0)).all(axis=1) & (
            sample.boxes[:, :2] < (x1, y1)
        ).all(axis=1)
        own = replace(sample, ignore=sample.ignore | (homes != home).any(axis=1)).keep(
            np.asarray(inside)
        )
        pieces.append(
            replace(
                own,
                image=as_pixels(planes.part(*corners).whole()),
                boxes=clip(own.boxes - (x0, y0, x0, y0), (x1 - x0, y1 - y0)),
                points=own.points - (x0, y0),
                outlines=own.outlines
                and [partial(_part_of, one, *corners) for one in own.outlines],
                name=f"{sample.name}, counted from x {x0}, y {y0}",
            )
        )
    return pieces
