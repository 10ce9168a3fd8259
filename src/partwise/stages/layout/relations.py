"""Choosing detections together, by how each pair lies."""

import numpy as np

from partwise.core.arrays import Doubles, Ints
from partwise.core.boxes import sides
from partwise.core.kernel import kernel, step

RELATIONS = (
    "in the place of",
    "much over",
    "partly over",
    "a little over",
    "inside",
    "around",
    "above",
    "below",
    "beside",
    "near",
    "far from",
)
_FAR_FROM = RELATIONS.index("far from")
_FAR = 1.5  # between centres, in the other box's sides
_BLOCK = 64  # boxes that are visited or passed over together
_STRIP = 4  # the height of a block, in its boxes' sides


@step
def _relation(boxes: Doubles, box: int, other: int) -> int:
    """How ``box`` lies to ``other``, as an index into `RELATIONS`."""
    width, height = boxes[other, 2] - boxes[other, 0], boxes[other, 3] - boxes[other, 1]
    area = (boxes[box, 2] - boxes[box, 0]) * (boxes[box, 3] - boxes[box, 1])
    other_area = width * height
    across = min(boxes[box, 2], boxes[other, 2]) - max(boxes[box, 0], boxes[other, 0])
    along = min(boxes[box, 3], boxes[other, 3]) - max(boxes[box, 1], boxes[other, 1])
    shared = max(across, 0) * max(along, 0)
    overlap = shared / (area + other_area - shared)
    if overlap > 0.42:
        return 0 if overlap > 0.55 else 1
    if shared > 0.75 * min(area, other_area):
        return 4 if area < other_area else 5
    if overlap > 0.12:
        return 2 if overlap > 0.27 else 3
    dx = abs(boxes[box, 0] + boxes[box, 2] - boxes[other, 0] - boxes[other, 2]) / (2 * width)
    dy = (boxes[box, 1] + boxes[box, 3] - boxes[other, 1] - boxes[other, 3]) / (2 * height)
    if max(dx, abs(dy)) > _FAR:
        return _FAR_FROM
    return (6 if dy < 0 else 7) if dx < 0.5 else 8 if abs(dy) < 0.5 else 9


@step
def _is_near(boxes: Doubles, taken: int, bounds: Doubles, block: int) -> bool:
    """Whether a block may hold a box that is not far from the taken one."""
    for axis in range(2):
        margin = (_FAR - 0.5) * (boxes[taken, axis + 2] - boxes[taken, axis])
        if bounds[block, axis] > boxes[taken, axis + 2] + margin:
            return False
        if bounds[block, axis + 2] < boxes[taken, axis] - margin:
            return False
    return True


@kernel
def _choose(
    boxes: Doubles,
    labels: Ints,
    weights: Doubles,
    bounds: Doubles,
    leaders: Ints,
    least_far: Doubles,
    gains: Doubles,
    taken: Ints,
    counts: Doubles,
) -> None:
    """A taken box visits only the blocks that it can change.

    Each block has its ``bounds``, its best waiting box in ``leaders`` (or -1), and in
    ``least_far`` a lower bound on what its waiting boxes believe of each class far from them.
    """
    for _ in range(len(boxes)):
        best = -1
        for leader in leaders:
            if leader >= 0 and (best < 0 or gains[leader] > gains[best]):
                best = leader
        taken[best] = 1
        kind = labels[best]
        belief = 1 / (1 + np.exp(-gains[best]))
        for block in range(len(leaders)):
            if belief <= least_far[block, kind] and not _is_near(boxes, best, bounds, block):
                continue
            leader, least = -1, np.inf
            for box in range(block * _BLOCK, min((block + 1) * _BLOCK, len(boxes))):
                if taken[box]:
                    continue
                relation = _relation(boxes, box, best)
                # Even a doubtful box hides its like. But it is no context for others.
                presence = 1.0 if relation < 2 and labels[box] == kind else belief
                more = max(presence - counts[box, kind, relation], 0)
                counts[box, kind, relation] += more
                gains[box] += more * weights[labels[box], kind, relation]
                least = min(least, counts[box, kind, _FAR_FROM])
                if leader < 0 or gains[box] > gains[leader]:
                    leader = box
            leaders[block], least_far[block, kind] = leader, least


def choose_greedily(
    boxes: Doubles, labels: Ints, unary: Doubles, weights: Doubles
) -> tuple[Doubles, Doubles]:
    """Take the box that adds the most, update the others, and repeat until all are taken.

    A box adds ``unary + sum weights[its class, class, relation] * present[class, relation]``,
    where ``present`` is the belief in the surest earlier box of that class in that relation.
    Returns what each box added, in log odds, and its ``present`` at that time.

    References
    ----------
    Desai, Ramanan and Fowlkes, "Discriminative Models for Multi-Class Object Layout", IJCV 95(1),
    2011.
    """
    gains = np.empty(len(boxes))
    counts = np.zeros((len(boxes), *weights.shape[1:]))
    if not len(boxes):
        return gains, counts
    order = _by_neighbourhood(boxes)
    boxes, ordered_gains = boxes[order], unary[order].astype(np.float64)
    starts = np.arange(0, len(boxes), _BLOCK)
    bounds = np.hstack(
        [np.minimum.reduceat(boxes[:, :2], starts), np.maximum.reduceat(boxes[:, 2:], starts)]
    )
    leaders = starts + np.array(
        [ordered_gains[start : start + _BLOCK].argmax() for start in starts], np.int64
    )
    least_far = np.zeros((len(starts), len(weights)))
    taken = np.zeros(len(boxes), np.int64)
    _choose(boxes, labels[order], weights, bounds, leaders, least_far, ordered_gains, taken, counts)
    gains[order] = ordered_gains
    return gains, counts[np.argsort(order)]


def _by_neighbourhood(boxes: Doubles) -> Ints:
    """An order in which runs of boxes are alike in size and lie together."""
    octaves = np.floor(np.log2(np.maximum(sides(boxes), 1)))
    strips = boxes[:, 1] // (_STRIP * 2**octaves)
    return np.lexsort((boxes[:, 0], strips, octaves))
