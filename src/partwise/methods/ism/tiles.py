"""Voting in overlapping tiles, where a picture is too large to match at once."""

import math
from collections.abc import Sequence

import numpy as np

from partwise.core.boxes import centres
from partwise.core.workers import parallel_map
from partwise.detect.reach import PLAUSIBLE_SCORE
from partwise.imaging.octaves import Octaves
from partwise.methods.ism.model import Candidate, ShapeModel
from partwise.search.suppression import suppress

WHOLE_PIXELS = 12_000_000  # at the zoom of the smallest objects
TILE_SIDE = 24  # in the smallest objects' sides
_SPAN = 3.0  # of the sizes that are sought in tiles; larger ones wait for a smaller zoom

Ranges = Sequence[tuple[float, float]]


def _propose(model: ShapeModel, picture: Octaves, ranges: Ranges) -> list[Candidate]:
    matched, zoom = model.match(picture, min(least for least, most in ranges if least <= most))
    candidates = []
    for label, (least, most) in enumerate(ranges):
        if least <= most:
            election = model.election(matched, zoom, label)
            plausible = model.classes[label].rule.raw_score(PLAUSIBLE_SCORE)
            candidates += model.propose(picture, election, label, least, most, plausible)
    return candidates


def propose_in_tiles(
    model: ShapeModel, picture: Octaves, ranges: Ranges, jobs: int | None
) -> list[Candidate]:
    """``ranges`` has each class's least and most side. A tile owns what is centred in it."""
    ranges = [(least, max(most, least)) if most else (least, most) for least, most in ranges]
    smallest = min((least for least, most in ranges if most), default=0)
    if not smallest:
        return []
    if picture.width * picture.height * (model.side / smallest) ** 2 <= WHOLE_PIXELS:
        return _propose(model, picture, ranges)
    limit, side = _SPAN * smallest, math.ceil(TILE_SIDE * smallest)
    margin = math.ceil(
        0.8 * limit * max(math.exp(abs(own.log_aspect) / 2) for own in model.classes)
    )
    small = [(least, min(most, limit)) for least, most in ranges]

    def look(corner: tuple[int, int]) -> list[Candidate]:
        left, top = (max(own - margin, 0) for own in corner)
        right, bottom = np.minimum(
            np.add(corner, side + margin), (picture.width, picture.height)
        ).tolist()
        tile, shift = (
            Octaves(picture.resize(1, bottom - top, right - left, left, top)),
            np.array([left, top]),
        )
        moved = [
            own._replace(
                box=own.box + np.tile(shift, 2), voters=own.voters + np.append(shift, (0, 0))
            )
            for own in _propose(model, tile, small)
        ]
        # A little overlap, since two tiles may put one object on either side of their border.
        return [
            own
            for own in moved
            if np.abs(centres(own.box) - corner - side / 2).max() <= side / 2 + smallest
        ]

    corners = [
        (x, y) for y in range(0, picture.height, side) for x in range(0, picture.width, side)
    ]
    found = [own for some in parallel_map(look, corners, jobs) for own in some]
    found += propose_in_tiles(
        model, picture, [(max(least, limit), most * (most > limit)) for least, most in ranges], jobs
    )
    boxes, worths, labels = (
        [getattr(own, name) for own in found] for name in ("box", "worth", "label")
    )
    kept = suppress(
        boxes, worths, iou=max(own.rule.max_iou for own in model.classes), labels=labels
    )
    return [found[number] for number in kept.tolist()]
