"""Where parts start: on the strongest weights of their parent, as a finer copy of that piece."""

import math

import numpy as np

from partwise.core.arrays import Floats, Ints
from partwise.core.boxes import sizes
from partwise.imaging.filters import box_sums, integral_image
from partwise.imaging.octaves import Octaves
from partwise.methods.dpm.placing import MOVE_SCALE
from partwise.methods.dpm.stars import SUBPART_SIZE, Star, vector_length
from partwise.search.filter_bank import Template

FIRST_COSTS = (0.01, 0, 0.01, 0)  # of dx^2, dx, dy^2 and dy
_PART_SIZE = 6  # half cells
_MOST_PARTS = 8  # by default
_COVER = 0.9  # of the object, by eight parts
_PART_STRENGTH = 0.25  # four cells of a part stand for one of the root
_OBJECT_EMPHASIS = 4  # of energy inside the box, beside that of the context
_COVERED_SHARE = 0.05  # of the energy, which is left under a part
_SUBPARTS = 2  # of each part


def choose_part_size(root: Template) -> int:
    """Six half cells, unless eight such parts would more than cover the object."""
    fitting = round(math.sqrt(_COVER * 4 * sizes(root.box).prod() / _MOST_PARTS))
    return min(max(fitting, 3), _PART_SIZE, 2 * min(root.shape))


def choose_part_count(objects: int) -> int:
    return min(max(round(2 * math.sqrt(objects)), 4), _MOST_PARTS)


def _doubled(weights: Floats) -> Floats:
    rows, columns, _ = weights.shape
    return Octaves(weights.transpose(2, 0, 1)).resize(2, 2 * rows, 2 * columns).transpose(1, 2, 0)


def _energy(weights: Floats, channels: int) -> Floats:
    return np.sum(np.maximum(weights[..., :channels], 0) ** 2, axis=-1)


def _cover(doubled: Floats, energy: Floats, count: int, size: int) -> tuple[Ints, Floats]:
    """Anchors that cover the energy greedily, and the filters that start there."""
    anchors = np.empty((count, 2), np.int64)
    for anchor in anchors:
        sums = box_sums(integral_image(energy), size, size)
        y, x = np.unravel_index(sums.argmax(), sums.shape)
        anchor[:] = x, y
        energy[y : y + size, x : x + size] *= _COVERED_SHARE
    pieces = np.array([doubled[y : y + size, x : x + size] for x, y in anchors])
    return anchors, _PART_STRENGTH * pieces


def seed_star(
    root: Template, channels: int, count: int, reach: int, floor: float, depth: int = 2
) -> Star:
    size = choose_part_size(root)
    doubled = _doubled(root.weights)
    energy = _energy(doubled, channels)
    # What lies around the object is context, which does not move with any part of it.
    x0, y0, x1, y1 = np.round(2 * root.box).astype(int).clip(0).tolist()
    energy[y0:y1, x0:x1] *= _OBJECT_EMPHASIS
    anchors, parts = _cover(doubled, energy, count, size)
    covers = [
        _cover(finer, _energy(finer, channels), _SUBPARTS, SUBPART_SIZE)
        for finer in map(_doubled, parts if depth > 2 else ())
    ]
    subanchors = np.array([own for own, _ in covers]) if covers else None
    weights = np.zeros(vector_length(root, count, size, _SUBPARTS * bool(covers)), np.float32)
    star = Star(root, floor, anchors, size, reach, weights, root.bias, subanchors=subanchors)
    views = star.split(weights)
    views.parts[:] = parts
    if covers:
        views.subparts[:] = np.concatenate([filters for _, filters in covers])
    views.moves[:] = views.submoves[:] = np.divide(FIRST_COSTS, MOVE_SCALE)
    return star
