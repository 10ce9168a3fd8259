"""Expectation maximisation over each picture's hypotheses."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.workers import parallel_map
from partwise.methods.constellation.assignment import GATE, JointShape, relative_places
from partwise.methods.constellation.constellation import Constellation, Picture, log_sum_exp

_LEAST_SPREAD = 0.13  # of the shape in any direction: regions lie on a grid
_LEAST_VARIANCE = 0.8  # of an appearance, where clutter has 1
_PRESENCE_RANGE = 0.1, 0.9  # of the chance that a part is seen


class Bounds(NamedTuple):
    """How many hypotheses are kept for each landmark, and how far behind the best they may be."""

    keep: int = 4
    margin: float = 4.0
    gate: float = GATE


class Expectation(NamedTuple):
    """One picture's log ratio, and its hypotheses' weights, shapes and summed appearances."""

    ratio: float
    weights: Doubles
    places: Doubles
    moments: Doubles  # for each part: the weighted sums of 1, appearances and their squares


def expect(model: Constellation, picture: Picture, bounds: Bounds) -> Expectation:
    margins = bounds.margin, bounds.margin
    searched = [model.hypotheses(side, bounds.keep, margins, bounds.gate) for side in picture]
    ratio = float(log_sum_exp(np.concatenate([scores for _, scores in searched])))
    parts, dimensions = model.means.shape
    weights, places = [], []
    moments = np.zeros((parts, 1 + 2 * dimensions))
    for side, (hypotheses, scores) in zip(picture, searched, strict=True):
        weights.append(np.exp(scores - ratio))
        places.append(relative_places(side.places, hypotheses))
        shares = np.zeros((parts, len(side.appearances) + 1))
        np.add.at(shares, (np.arange(parts), hypotheses), weights[-1][:, None])
        ones = np.ones((len(side.appearances), 1))
        moments += shares[:, :-1] @ np.hstack([ones, side.appearances, side.appearances**2])
    return Expectation(ratio, np.concatenate(weights), np.concatenate(places), moments)


def _maximise_shape(shape: JointShape, weights: Doubles, places: Doubles) -> JointShape:
    """Absent parts count with their conditional mean and covariance."""
    known = np.isfinite(places)
    offsets = np.nan_to_num(places - shape.mean)
    codes = known[:, ::3] @ (1 << np.arange(known.shape[1] // 3))
    scatter = np.zeros_like(shape.covariance)
    for code in np.unique(codes):
        rows = codes == code
        gain, covariance = shape.given(known[rows.argmax()])
        offsets[rows] = offsets[rows] @ gain.T
        scatter += weights[rows].sum() * covariance
    shift = weights @ offsets / weights.sum()
    scatter = (scatter + (offsets.T * weights) @ offsets) / weights.sum() - np.outer(shift, shift)
    values, vectors = np.linalg.eigh(scatter)
    covariance = (vectors * np.maximum(values, _LEAST_SPREAD**2)) @ vectors.T
    return replace(shape, mean=shape.mean + shift, covariance=covariance)


def em_step(
    model: Constellation, pictures: Sequence[Picture], bounds: Bounds, jobs: int | None
) -> tuple[Constellation, float]:
    """The next model, and the mean log ratio of this one.

    Every limit on a parameter is met by the best value within it, so with the same regions and an
    unbounded search the ratio never falls.
    """
    expected = parallel_map(lambda picture: expect(model, picture, bounds), pictures, jobs)
    ratios, weights, places, picture_moments = zip(*expected, strict=True)
    moments = np.sum(picture_moments, axis=0)
    seen = np.maximum(moments[:, :1], 1e-12)
    means, squares = np.split(moments[:, 1:] / seen, 2, axis=1)
    variances: Floats = np.maximum(squares - means**2, _LEAST_VARIANCE).astype(np.float32)
    presence = np.append(1, np.clip(seen[1:, 0] / seen[0, 0], *_PRESENCE_RANGE))
    shape = _maximise_shape(model.shape, np.concatenate(weights), np.concatenate(places))
    improved = replace(
        model, means=means.astype(np.float32), variances=variances, shape=shape, presence=presence
    )
    return improved, math.fsum(ratios) / len(ratios)
