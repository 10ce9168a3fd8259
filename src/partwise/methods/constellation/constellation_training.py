"""From pictures with and without the object to a constellation."""

import math
from collections.abc import Sequence

import numpy as np

from partwise.core.arrays import Floats
from partwise.core.dataset import Sample
from partwise.core.errors import require
from partwise.core.workers import parallel_map
from partwise.features.local import LocalExtractor
from partwise.imaging.decode import read_header
from partwise.imaging.octaves import Octaves
from partwise.learn.clustering import kmeans
from partwise.learn.nearest import Neighbours
from partwise.methods.constellation.choice import Picture, choose_parts, learn_vocabulary
from partwise.methods.constellation.constellation import Constellation, Describer, zoomed
from partwise.methods.constellation.em import Bounds, em_step
from partwise.methods.constellation.growth import add_part

MAX_AREA = 180 * 120
_DESCRIPTORS = 30_000
_CLUTTER_GROUPS = 256
_SHRINKAGE = 0.02  # of the mean variance of the components, which is added to each
_ROUNDS, _STEPS = 2, 2
_GROWING_PICTURES = 150


def working_area(positives: Sequence[Sample], negatives: Sequence[Sample]) -> float:
    """All pictures are brought to one area, small enough that sharpness tells no folder apart."""
    medians = [
        np.median([math.prod(read_header(own.image).size) for own in kind])
        for kind in (positives, negatives)
    ]
    return float(min(*medians, MAX_AREA))


def read_grey(sample: Sample, area: float) -> tuple[Octaves, float]:
    picture = Octaves.of(sample.image).grey()
    return picture, math.sqrt(area / (picture.width * picture.height))


def learn_clutter(
    kinds: Sequence[Sequence[Sample]],
    extractor: LocalExtractor,
    area: float,
    dimensions: int,
    seed: int,
    jobs: int | None,
) -> tuple[Describer, float]:
    """The groups of looks come from the positives and the negatives, their shares from the latter.

    Also returns the `Constellation.crowding`.
    """
    positives, negatives = (own[:: len(own) // 150 + 1] for own in kinds)
    some = [*negatives, *positives]

    def describe(number: int) -> tuple[Floats, Floats, int]:
        _, sizes, descriptors, _ = extractor(zoomed(*read_grey(some[number], area), False))
        rows = np.random.default_rng([seed, number]).permutation(len(sizes))[
            : _DESCRIPTORS // len(some)
        ]
        return descriptors[rows], sizes[rows].astype(np.float32), len(sizes)

    rows, sizes, counts = zip(
        *parallel_map(describe, range(len(some)), jobs, "Learning the clutter"), strict=True
    )
    table, logs = np.concatenate(rows), np.log(np.concatenate(sizes))
    require(len(table) > 1, "The pictures hold no regions. Give some with more detail.")
    mean = table.mean(axis=0)
    values, vectors = np.linalg.eigh((table - mean).T @ (table - mean) / len(table))
    values, vectors = values[::-1][:dimensions].clip(0), vectors[:, ::-1][:, :dimensions]
    projection = (vectors / np.sqrt(values + _SHRINKAGE * values.mean() + 1e-9)).astype(np.float32)
    looks = (table - mean) @ projection
    centres = kmeans(looks, min(_CLUTTER_GROUPS, len(looks) // 50 + 1), seed)
    members = (
        np.bincount(
            Neighbours(centres)(looks[: sum(map(len, rows[: len(negatives)]))], 1)[0][:, 0],
            minlength=len(centres),
        )
        + 1
    )
    shares = np.log(members / members.sum()).astype(np.float32)
    crowding = math.log(np.mean(counts) * np.exp(2 * logs).mean() / area / max(np.ptp(logs), 0.5))
    return Describer(
        extractor, projection, -mean @ projection, centres, shares, math.exp(logs.min())
    ), crowding


def learn_constellation(
    positives: Sequence[Picture],
    negatives: Sequence[Picture],
    parts: int,
    regions: int,
    crowding: float,
    trust: float,
    seed: int,
    jobs: int | None,
) -> Constellation:
    rng = np.random.default_rng(seed)
    model = choose_parts(
        positives,
        negatives,
        learn_vocabulary(positives, negatives, rng, jobs),
        parts,
        crowding,
        trust,
        jobs,
    )
    growing = parts - len(model.means)
    for number in parallel_map(int, range(growing + _ROUNDS), 1, "Fitting by EM"):
        # A few pictures are enough to place the next part.
        some = (
            positives[:: len(positives) // _GROWING_PICTURES + 1] if number < growing else positives
        )
        shortlists = [[model.shortlist(side, regions) for side in own] for own in some]
        for _ in range(_STEPS):
            model, _ = em_step(model, shortlists, Bounds(), jobs)
        if number < growing:
            model = add_part(model, positives, regions, rng)
    return model
