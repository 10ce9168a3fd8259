"""Cutting a picture whose objects are tiny into pieces, so that training enlarges only those."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from partwise.core.arrays import Bools
from partwise.core.boxes import centres, clip, sizes
from partwise.core.dataset import Sample
from partwise.imaging.decode import as_pixels, open_planes, read_header
from partwise.training.sizes import small_side

_ROOM = 20_000  # a picture's area over a small object's, from which it is cut
_SIDE = 24  # of a piece, in small objects
_BACKGROUNDS = 12  # pieces without an object that are kept
_FEW_OBJECTS = 10


def _part_of(outline: Callable[[], Bools], x0: int, y0: int, x1: int, y1: int) -> Bools:
    return outline()[y0:y1, x0:x1]


def cut_into_pieces(sample: Sample, small: float | None = None, room: int = _ROOM) -> list[Sample]:
    """Each object lies whole in one piece, and is ignored where it reaches into others.

    ``small`` is the side of a small object, by default of this picture's own.
    """
    size = read_header(sample.image).size
    boxes = sample.boxes[~sample.ignore]
    small = small or (small_side(sizes(boxes)) if len(boxes) else np.inf)
    if size[0] * size[1] <= room * small**2:
        return [sample]
    margin = int(sizes(boxes).max(initial=0))
    side = max(round(_SIDE * small), 2 * margin)
    homes = (centres(sample.boxes) // side).astype(int)
    taken = set(map(tuple, homes[~sample.ignore].tolist()))
    empty = [home for home in np.ndindex(*(-(-np.array(size) // side))) if home not in taken]
    planes = open_planes(sample.image)
    pieces = []
    for home in [*sorted(taken), *empty[:: len(empty) // _BACKGROUNDS + 1]]:
        frame = np.tile(home, 2) * side + [-margin, -margin, side + margin, side + margin]
        corners = clip(frame, size).astype(int).tolist()
        pixels = as_pixels(planes.part(*corners).whole())
        strangers = (homes != home).any(axis=1)
        pieces.append(
            _moved_into(replace(sample, image=pixels, ignore=sample.ignore | strangers), *corners)
        )
    return pieces


def affordable(
    samples: Sequence[Sample], order: Iterable[int], small: float, room: float
) -> list[int]:
    """The first pictures of an order that together have room for so many small objects.

    Later ones are taken too if they show a class of which there are still few.
    """
    chosen = []
    counts = Counter[str]()
    for number in order:
        sample = samples[number]
        labels = sample.labels[~sample.ignore].tolist()
        if room > 0 or any(counts[label] < _FEW_OBJECTS for label in labels):
            chosen.append(int(number))
            counts.update(labels)
            room -= math.prod(read_header(sample.image).size) / small**2
    return chosen


def _moved_into(sample: Sample, x0: int, y0: int, x1: int, y1: int) -> Sample:
    """The labels that reach into a frame, counted from its corner."""
    inside = (sample.boxes[:, 2:] > (x0, y0)) & (sample.boxes[:, :2] < (x1, y1))
    kept = sample.keep(np.asarray(inside.all(axis=1)))
    outlines = [partial(_part_of, outline, x0, y0, x1, y1) for outline in kept.outlines or ()]
    return replace(
        kept,
        boxes=clip(kept.boxes - (x0, y0, x0, y0), (x1 - x0, y1 - y0)),
        points=kept.points - (x0, y0),
        corners=None if kept.corners is None else kept.corners - (x0, y0),
        dots=None if kept.dots is None else kept.dots - (x0, y0),
        outlines=kept.outlines and outlines,
        name=f"{sample.name}, counted from x {x0}, y {y0}",
    )
