"""From pictures with and without the object to a constellation."""

import math
from collections.abc import Sequence
from dataclasses import replace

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
from partwise.learn.pca import fit_pca
from partwise.methods.constellation.choice import choose_parts, learn_vocabulary
from partwise.methods.constellation.constellation import Constellation, Describer, Picture, zoomed
from partwise.methods.constellation.em import Bounds, em_step
from partwise.methods.constellation.graphs import Connectivity
from partwise.methods.constellation.growth import add_part

MAX_AREA = 180 * 120  # of a picture, in pixels
_DESCRIPTORS = 30_000  # from which the clutter is learned
_CLUTTER_GROUPS = 256  # Gaussians in its mixture
_SHRINKAGE = 0.02  # of the mean variance of the components, which is added to each
_ROUNDS = 2  # of shortlisting and EM, once all parts are there
_STEPS = 2  # of EM in a round
_FEW_PICTURES = 150  # enough to learn the clutter, or to place the next part


def working_area(positives: Sequence[Sample], negatives: Sequence[Sample]) -> float:
    """All pictures are brought to one area, small enough that sharpness tells no folder apart."""
    medians = [
        np.median([math.prod(read_header(sample.image).size) for sample in kind])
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
    """The clutter's groups come from both kinds of picture, their shares from the negatives.

    Also returns the `Constellation.crowding`.
    """
    positives, negatives = (kind[:: len(kind) // _FEW_PICTURES + 1] for kind in kinds)
    samples = [*negatives, *positives]

    def describe(number: int) -> tuple[Floats, Floats, int]:
        _, sizes, descriptors, _ = extractor(zoomed(*read_grey(samples[number], area), False))
        rng = np.random.default_rng([seed, number])
        rows = rng.permutation(len(sizes))[: _DESCRIPTORS // len(samples)]
        return descriptors[rows], sizes[rows].astype(np.float32), len(sizes)

    described = parallel_map(describe, range(len(samples)), jobs, "Learning the clutter")
    rows, sizes, counts = zip(*described, strict=True)
    table = np.concatenate(rows)
    logs = np.log(np.concatenate(sizes))
    require(len(table) > 1, "The pictures hold no regions. Give samples with more detail.")
    mean, axes, variances = fit_pca(table, dimensions)
    projection = axes / np.sqrt(variances + _SHRINKAGE * variances.mean() + 1e-9)
    appearances = (table - mean) @ projection
    centres = kmeans(appearances, min(_CLUTTER_GROUPS, len(appearances) // 50 + 1), seed)
    background = appearances[: sum(map(len, rows[: len(negatives)]))]
    members = np.bincount(Neighbours(centres)(background, 1)[0][:, 0], minlength=len(centres)) + 1
    shares = np.log(members / members.sum()).astype(np.float32)
    crowding = math.log(np.mean(counts) * np.exp(2 * logs).mean() / area / max(np.ptp(logs), 0.5))
    least_size = math.exp(logs.min())
    describer = Describer(extractor, projection, -mean @ projection, centres, shares, least_size)
    return describer, crowding


def learn_constellation(
    positives: Sequence[Picture],
    negatives: Sequence[Picture],
    parts: int,
    graph: Connectivity,
    regions: int,
    crowding: float,
    trust: float,
    seed: int,
    jobs: int | None,
) -> Constellation:
    rng = np.random.default_rng(seed)
    vocabulary = learn_vocabulary(positives, negatives, rng, jobs)
    model = choose_parts(positives, negatives, vocabulary, parts, crowding, trust, jobs)
    model = replace(model, shape=replace(model.shape, graph=graph))
    growing = parts - len(model.means)
    few = positives[:: len(positives) // _FEW_PICTURES + 1]
    for number in parallel_map(int, range(growing + _ROUNDS), 1, "Fitting by EM"):
        pictures = few if number < growing else positives
        shortlists = [[model.shortlist(side, regions) for side in picture] for picture in pictures]
        for _ in range(_STEPS):
            model, _ = em_step(model, shortlists, Bounds(), jobs)
        if number < growing:
            model = add_part(model, positives, regions, rng)
    return model
