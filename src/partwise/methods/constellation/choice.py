"""Where EM starts: a vocabulary of telling appearances, and a greedy choice of parts from it."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats
from partwise.core.workers import parallel_map
from partwise.methods.constellation.assignment import JointShape
from partwise.methods.constellation.constellation import (
    Constellation,
    Picture,
    log_sum_exp,
    unit_gaussians,
)
from partwise.methods.constellation.hypothesis_search import MAX_SHARED

_SEEDS = 800  # random regions, from which the vocabulary grows
_VOCABULARY = 60  # appearances
_LANDMARKS = 12  # of them, that are tried as the first part
_SEEDING_PICTURES = 100  # of each kind, in each round of the vocabulary
_CHOOSING_PICTURES = 250  # of each kind, by which the parts are chosen
_SHARES = (0.08, 0.2, 0.4, 0.5)  # of the pictures, whose best matches are averaged in each round
_ALIKE = 0.85  # the cosine from which two appearances count as one
_MATCHES = 4  # of each appearance, in a picture
_APART = 0.6  # of the overlap that the search allows, which the mean places may have
_SPREADS = np.array([0.2, 0.2, 0.2])  # of x, y and log size, at first
PRESENCE = 0.7  # a new part's chance of being seen


def _best_matches(
    pictures: Sequence[Picture], means: Floats, jobs: int | None
) -> tuple[Floats, Floats]:
    """For each picture and mean: the best log ratio, and that region's appearance."""
    ratios_of = unit_gaussians(means)

    def match(picture: Picture) -> tuple[Floats, Floats]:
        appearances = np.concatenate([side.appearances for side in picture])
        clutter = np.concatenate([side.clutter for side in picture])
        ratios = ratios_of(appearances) - clutter[:, None]
        best = ratios.argmax(axis=0)
        return ratios[best, np.arange(len(best))], appearances[best]

    ratios, appearances = zip(*parallel_map(match, pictures, jobs), strict=True)
    return np.array(ratios), np.array(appearances)


def _separation(on: Doubles | Floats, off: Doubles | Floats) -> Doubles:
    """The distance between two groups' means along the last axis, in standard deviations."""
    spread = np.sqrt(on.var(axis=-1) + off.var(axis=-1) + 0.1)
    return (on.mean(axis=-1) - off.mean(axis=-1)) / spread


def learn_vocabulary(
    positives: Sequence[Picture],
    negatives: Sequence[Picture],
    rng: np.random.Generator,
    jobs: int | None,
) -> Floats:
    """Appearances that recur where the object is and not elsewhere, the most telling first."""

    def drawn(pictures: Sequence[Picture]) -> list[Picture]:
        return [pictures[k] for k in rng.permutation(len(pictures))[:_SEEDING_PICTURES]]

    sources = [positives[k][0].appearances for k in rng.integers(len(positives), size=_SEEDS)]
    means = 0.5 * np.array([rows[rng.integers(len(rows))] for rows in sources])
    for number, share in enumerate(_SHARES):
        ratios, appearances = _best_matches(drawn(positives), means, jobs)
        best = np.argsort(-ratios, axis=0)[: max(round(share * len(ratios)), 3)]
        updated = appearances[best, np.arange(len(means))].mean(axis=0)
        if number:
            background, _ = _best_matches(drawn(negatives), means, jobs)
            order = np.argsort(-_separation(ratios.T, background.T))
            updated = _distinct(updated[order])[: max(len(means) // 2, _VOCABULARY)]
        means = updated
    return means[:_VOCABULARY]


def _distinct(means: Floats) -> Floats:
    directions = means / (np.linalg.norm(means, axis=1, keepdims=True) + 1e-9)
    kept: list[int] = []
    for number, likeness in enumerate(directions @ directions.T):
        kept += [number] if likeness[kept].max(initial=0) < _ALIKE else []
    return means[kept]


def _top_matches(picture: Picture, means: Floats) -> Doubles:
    """For each side and mean, its best few regions as rows of (x, y, log size, log ratio)."""
    ratios_of = unit_gaussians(means)
    table = []
    for side in picture:
        ratios = ratios_of(side.appearances) - side.clutter[:, None]
        best = np.argsort(-ratios, axis=0)[np.arange(_MATCHES) % len(ratios)].T
        best_ratios = np.take_along_axis(ratios.T, best, axis=1)
        table.append(np.dstack([side.places[best, :2], np.log(side.places[best, 2]), best_ratios]))
    return np.array(table)


def _offsets(table: Doubles, landmark: int) -> Doubles:
    """In shape (pictures, sides, the landmark's matches, means, matches, 3)."""
    anchors = table[:, :, landmark, :, None, None, :3]
    offsets = table[:, :, None, :, :, :3] - anchors
    offsets[..., :2] /= np.exp(anchors[..., 2:])
    return offsets


def _usual_offsets(table: Doubles, landmark: int) -> Doubles:
    """For each mean, the densest place of its best match about the landmark's best."""
    sides = table[:, :, landmark, 0, 3].argmax(axis=1)
    offsets = _offsets(table[np.arange(len(table)), sides, None, :, :1], landmark)[:, 0, 0, :, 0]
    scaled = (offsets / _SPREADS).transpose(1, 0, 2)
    norms = np.sum(scaled**2, axis=2)
    near = np.exp(scaled @ scaled.transpose(0, 2, 1) - (norms[:, None] + norms[..., None]) / 2)
    weights = near[np.arange(len(near)), near.sum(axis=2).argmax(axis=1)]
    return np.einsum("vn,nvk->vk", weights / weights.sum(axis=1, keepdims=True), offsets)


def overlapping(left: Doubles, right: Doubles) -> Bools:
    """Which pairs of squares, given as rows of (x, y, log size), share too much."""
    sizes = np.exp(left[:, 2]), np.exp(right[:, 2])
    small = np.minimum.outer(*sizes)[..., None]
    reach = np.add.outer(*sizes)[..., None] / 2
    shared = np.clip(reach - np.abs(left[:, None, :2] - right[:, :2]), 0, small) / small
    return shared.prod(axis=2) > _APART * MAX_SHARED


def spreads_at(offsets: Doubles) -> Doubles:
    """How far a new part may stray. An error in the landmark's size moves far parts more."""
    return _SPREADS + 0.08 * np.abs(offsets) * [1, 1, 0]


def choose_parts(
    positives: Sequence[Picture],
    negatives: Sequence[Picture],
    means: Floats,
    parts: int,
    crowding: float,
    trust: float,
    jobs: int | None,
) -> Constellation:
    """Take the three parts that best tell the pictures apart; or two, if no more are wanted.

    Here each part is tied to the landmark alone, so that all choices can be scored at once.
    """
    on, off = (kind[:: len(kind) // _CHOOSING_PICTURES + 1] for kind in (positives, negatives))
    table = np.array(list(parallel_map(partial(_top_matches, means=means), [*on, *off], jobs)))
    count = len(on)
    peak = -np.log(_SPREADS * (2 * np.pi) ** 0.5).sum() - crowding

    def quality(totals: Doubles) -> Doubles:
        scores = totals.max(axis=-1)
        return _separation(scores[..., :count], scores[..., count:])

    def grow(landmark: int) -> tuple[float, list[int], Doubles]:
        usual = _usual_offsets(table[:count], landmark)
        misfit = np.sum(((_offsets(table, landmark) - usual[:, None]) / _SPREADS) ** 2, axis=-1)
        fits = log_sum_exp(trust * table[:, :, None, :, :, 3] - misfit / 2, 4)
        seen_or_not = np.logaddexp(fits + peak + np.log(PRESENCE), np.log(1 - PRESENCE))
        gains = np.moveaxis(seen_or_not, 3, 0).reshape(len(means), len(table), -1)
        totals = trust * table[:, :, landmark, :, 3].reshape(len(table), -1)
        # A clash is forbidden, unless the vocabulary is too small to offer anything else.
        penalties = 100.0 * overlapping(usual, usual)
        chosen = [landmark]
        if parts >= 3:
            pairs = np.array([quality(totals + gain + gains) for gain in gains]) - penalties
            pairs -= penalties[landmark] + penalties[landmark, :, None]
            chosen += np.unravel_index(pairs.argmax(), pairs.shape)  # type: ignore[arg-type]
        else:
            chosen.append(int(np.argmax(quality(totals + gains) - penalties[landmark])))
        return float(quality(totals + gains[chosen[1:]].sum(axis=0))), chosen, usual

    choices = parallel_map(grow, range(min(_LANDMARKS, len(means))), jobs)
    _, chosen, usual = max(choices, key=lambda choice: choice[0])
    places = usual[chosen[1:]]
    shape = JointShape(places.ravel(), np.diag(spreads_at(places).ravel() ** 2))
    presence = np.append(1, np.full(len(places), PRESENCE))
    variances = np.ones_like(means[chosen])
    return Constellation(means[chosen], variances, shape, presence, crowding, trust)
