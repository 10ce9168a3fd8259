"""What lies between the parts: which kinds of clutter fill the box around them."""

from collections.abc import Sequence

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import bounds
from partwise.core.workers import parallel_map
from partwise.learn.regression import fit_logistic
from partwise.methods.constellation.choice import Picture
from partwise.methods.constellation.constellation import Constellation, Regions

_RIDGE = 0.03
_NATS_A_LOGIT = 5.0
_POWER_WEIGHT = 0.36  # beside the shares


def boxes_around(parts: Doubles) -> Doubles:
    return bounds(parts.reshape(len(parts), 2 * parts.shape[1], 2))


def textures(regions: Regions, boxes: Doubles, groups: int) -> Doubles:
    """Of the regions centred in each box: the roots of each group's share and each look's power."""
    order = np.argsort(regions.places[:, 1], kind="stable")
    x, y, size = np.ascontiguousarray(regions.places[order].T)
    means = np.zeros((len(boxes), groups + regions.looks.shape[1]))
    for own, (x0, y0, x1, y1) in zip(means, boxes.tolist(), strict=True):
        strip = slice(y.searchsorted(y0, "right"), y.searchsorted(y1))
        fits = (x[strip] > x0) & (x[strip] < x1) & (size[strip] < max(x1 - x0, y1 - y0))
        inside = order[strip][fits]
        looks = regions.looks[inside]
        own[:groups] = np.bincount(regions.groups[inside], minlength=groups)
        own[groups:] = _POWER_WEIGHT * np.einsum("nd,nd->d", looks, looks)
        own /= max(len(looks), 1)
    return np.sqrt(means)


def learn_texture(
    model: Constellation,
    positives: Sequence[Picture],
    negatives: Sequence[Picture],
    regions: int,
    groups: int,
    jobs: int | None,
) -> Doubles:
    """Weights for `textures`, with a bias last, from each picture's best hypothesis."""

    def best(picture: Picture) -> Doubles:
        found = []
        for side in picture:
            some = model.shortlist(side, regions)
            hypotheses, scores = model.hypotheses(some, 1, (0, 0))
            box = boxes_around(model.part_boxes(some.places, hypotheses[[scores.argmax()]]))
            found.append((scores.max(), textures(side, box, groups)[0]))
        return max(found, key=lambda own: own[0])[1]

    rows = np.array(
        list(parallel_map(best, [*positives, *negatives], jobs, "Learning the texture"))
    )
    middle = (rows[: len(positives)].mean(axis=0) + rows[len(positives) :].mean(axis=0)) / 2
    weights = fit_logistic(
        (rows - middle).astype(np.float32), np.arange(len(rows)) < len(positives), 0.0, _RIDGE
    )
    return _NATS_A_LOGIT * np.append(weights[:-1], -weights[:-1] @ middle)
