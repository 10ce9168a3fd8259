"""What lies between the parts: which kinds of clutter fill the box around them."""

from collections.abc import Sequence

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import bounds
from partwise.core.workers import parallel_map
from partwise.learn.regression import fit_logistic
from partwise.methods.constellation.constellation import Constellation, Picture, Regions

_RIDGE = 0.03  # of the logistic regression
_NATS_A_LOGIT = 5.0  # the texture's weight beside the parts
_POWER_WEIGHT = 0.36  # beside the shares


def boxes_around(parts: Doubles) -> Doubles:
    return bounds(parts.reshape(len(parts), 2 * parts.shape[1], 2))


def textures(regions: Regions, boxes: Doubles, groups: int) -> Doubles:
    """Of the regions in each box: the roots of each group's share and each appearance's power."""
    order = np.argsort(regions.places[:, 1], kind="stable")
    x, y, size = np.ascontiguousarray(regions.places[order].T)
    means = np.zeros((len(boxes), groups + regions.appearances.shape[1]))
    for mean, (x0, y0, x1, y1) in zip(means, boxes.tolist(), strict=True):
        strip = slice(y.searchsorted(y0, "right"), y.searchsorted(y1))
        fits = (x[strip] > x0) & (x[strip] < x1) & (size[strip] < max(x1 - x0, y1 - y0))
        inside = order[strip][fits]
        appearances = regions.appearances[inside]
        mean[:groups] = np.bincount(regions.groups[inside], minlength=groups)
        mean[groups:] = _POWER_WEIGHT * np.einsum("nd,nd->d", appearances, appearances)
        mean /= max(len(appearances), 1)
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
        _, side, parts = model.best_hypothesis(picture, regions)
        return textures(side, boxes_around(parts[None]), groups)[0]

    pictures = [*positives, *negatives]
    rows = np.array(list(parallel_map(best, pictures, jobs, "Learning the texture")))
    middle = (rows[: len(positives)].mean(axis=0) + rows[len(positives) :].mean(axis=0)) / 2
    positive = np.arange(len(rows)) < len(positives)
    weights = fit_logistic((rows - middle).astype(np.float32), positive, 0.0, _RIDGE)
    return _NATS_A_LOGIT * np.append(weights[:-1], -weights[:-1] @ middle)
