"""Adding a part: once the pictures are aligned by the parts so far, where else do they agree?"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import centres, sizes
from partwise.methods.constellation.assignment import JointShape
from partwise.methods.constellation.choice import PRESENCE, overlapping, spreads_at
from partwise.methods.constellation.constellation import (
    Constellation,
    Picture,
    Regions,
    unit_gaussians,
)

_PROPOSALS = 150  # places that are tried
_PICTURES = 120  # that are aligned
_SUREST = 0.7  # the share of them that is used
_ROUNDS = 2  # of refining the places and their appearances
_REACH = 2.5  # in spreads
_DISTANCE_BONUS = 0.15  # for each landmark's size from the nearest part


class _Aligned(NamedTuple):
    """A picture's regions, with their x, y and log size relative to the landmark."""

    offsets: Floats
    regions: Regions


def _align(model: Constellation, pictures: Sequence[Picture], regions: int) -> list[_Aligned]:
    found = []
    for picture in pictures[:: len(pictures) // _PICTURES + 1]:
        ratio, side, parts = model.best_hypothesis(picture, regions)
        unit = sizes(parts[0])[0]
        shifts = (side.places[:, :2] - centres(parts[0])) / unit
        offsets = np.column_stack([shifts, np.log(side.places[:, 2] / unit)])
        found.append((ratio, _Aligned(offsets.astype(np.float32), side)))
    found.sort(key=lambda pair: -pair[0])
    return [aligned for _, aligned in found[: max(round(_SUREST * len(found)), 1)]]


def add_part(
    model: Constellation, pictures: Sequence[Picture], regions: int, rng: np.random.Generator
) -> Constellation:
    """Try places around the landmark, learn their appearances, and take the one that adds most."""
    aligned = _align(model, pictures, regions)
    taken = model.shape.places
    sources = [aligned[k].offsets for k in rng.integers(len(aligned), size=8 * _PROPOSALS)]
    places: Doubles = np.array([rows[rng.integers(len(rows))] for rows in sources], np.float64)
    clashes = overlapping(places, taken).any(axis=1)
    places = places[np.argsort(clashes, kind="stable")[:_PROPOSALS]]
    means = np.zeros((len(places), model.means.shape[1]), np.float32)
    # Each half of the pictures is judged by the other's appearances, so noise gains nothing.
    halves = [means, means]
    for turn in range(_ROUNDS + 1):
        matches = [
            _match(picture, places, halves[1 - k % 2], model, turn)
            for k, picture in enumerate(aligned)
        ]
        gains, appearances, offsets = map(np.array, zip(*matches, strict=True))
        near = (np.abs(offsets - places) < _REACH * spreads_at(places)).all(axis=2)[..., None]
        sums = [(appearances * near)[k::2].sum(axis=0) for k in (0, 1)]
        halves = [(sums[k] / (near[k::2].sum(axis=0) + 1)).astype(np.float32) for k in (0, 1)]
        places = (places + (offsets * near).sum(axis=0)) / (1 + near.sum(axis=0))
    gaps = np.linalg.norm(places[:, None, :2] - taken[:, :2], axis=2).min(axis=1)
    merits = np.logaddexp(gains, 0).mean(axis=0) * (1 + _DISTANCE_BONUS * gaps)
    best = int(np.argmax(merits - 1e3 * overlapping(places, taken).any(axis=1)))
    covariance = np.pad(model.shape.covariance, (0, 3))
    covariance[-3:, -3:] = np.diag(spreads_at(places[best]) ** 2)
    return replace(
        model,
        means=np.vstack([model.means, (halves[0][best] + halves[1][best]) / 2]),
        variances=np.vstack([model.variances, np.ones_like(means[best])]),
        shape=JointShape(np.append(model.shape.mean, places[best]), covariance, model.shape.graph),
        presence=np.append(model.presence, PRESENCE),
    )


def _match(
    picture: _Aligned, places: Doubles, means: Floats, model: Constellation, turn: int
) -> tuple[Floats, Floats, Floats]:
    """For each place: its best region's gain in log ratio, its appearance and its offsets."""
    spreads = spreads_at(places)
    offsets = picture.offsets
    terms = np.hstack([-0.5 / spreads**2, places / spreads**2]).T.astype(np.float32)
    peaks = -np.sum(0.5 * (places / spreads) ** 2 + np.log(spreads * (2 * np.pi) ** 0.5), axis=1)
    scores = np.hstack([offsets**2, offsets]) @ terms + (peaks - model.crowding).astype(np.float32)
    if turn:
        ratios = unit_gaussians(means)(picture.regions.appearances)
        scores += model.trust * (ratios - picture.regions.clutter[:, None])
    best = scores.argmax(axis=0)
    return scores[best, np.arange(len(best))], picture.regions.appearances[best], offsets[best]
