"""Regions, the clutter that explains most of them, and the parts that explain a few."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import around
from partwise.core.schema import APART, Shape
from partwise.features.local import Features, LocalExtractor
from partwise.imaging.octaves import Octaves
from partwise.learn.nearest import LinearMap
from partwise.methods.constellation.assignment import GATE, JointShape, relative_places


class Regions(NamedTuple):
    """Those of one picture or its mirror image. ``clutter`` is their log density as clutter."""

    places: Doubles  # x, y, size
    appearances: Floats
    clutter: Floats
    groups: Ints  # of the clutter: the likeliest for each

    def subset(self, rows: Ints) -> Self:
        return type(self)(
            self.places[rows], self.appearances[rows], self.clutter[rows], self.groups[rows]
        )


Picture = Sequence[Regions]  # itself, and perhaps its mirror image


def log_sum_exp(values: Any, axis: int = 0) -> Any:
    top = np.max(values, axis=axis, keepdims=True, initial=-1e30)
    return np.squeeze(top, axis) + np.log(np.exp(values - top).sum(axis=axis) + 1e-30)


def unit_gaussians(means: Floats) -> LinearMap:
    """``log N(appearance | mean, I) - log N(appearance | 0, I)`` for each mean."""
    return LinearMap(means.T, -0.5 * np.sum(means**2, axis=1))


@dataclass(frozen=True, eq=False)
class Describer:
    """Descriptors become whitened principal components. Clutter is a mixture of unit Gaussians."""

    extractor: Annotated[LocalExtractor, APART]
    projection: Annotated[Floats, Shape(None, "depth")]
    shift: Annotated[Floats, Shape("depth")]
    clutter_means: Annotated[Floats, Shape("groups", "depth")]
    clutter_shares: Annotated[Floats, Shape("groups")]  # their logs
    least_size: Annotated[float, APART]

    @cached_property
    def _maps(self) -> tuple[LinearMap, LinearMap]:
        return LinearMap(self.projection, self.shift), unit_gaussians(self.clutter_means)

    def __call__(self, picture: Octaves, zoom: float, mirrored: bool) -> Regions:
        """Places are in the pixels of the zoomed picture, after it was mirrored."""
        batches = getattr(self.extractor, "in_batches", lambda image: [self.extractor(image)])
        pieces = map(self._regions, batches(zoomed(picture, zoom, mirrored)))
        return Regions(*map(np.concatenate, zip(*pieces, strict=True)))

    def _regions(self, features: Features) -> Regions:
        points, sizes, descriptors, _ = features
        appearances = np.ascontiguousarray(self._maps[0](descriptors))
        ratios = self._maps[1](appearances) + self.clutter_shares
        places = np.column_stack([points, sizes])
        return Regions(places, appearances, log_sum_exp(ratios, 1), ratios.argmax(axis=1))


def zoomed(picture: Octaves, zoom: float, mirrored: bool) -> Floats:
    size = (max(round(side * zoom), 1) for side in (picture.height, picture.width))
    pixels = picture.resize(zoom, *size)
    return np.ascontiguousarray(pixels[..., ::-1]) if mirrored else pixels


@dataclass(frozen=True, eq=False)
class Constellation:
    """Each part's Gaussian appearance, their joint shape, and each one's chance of being seen.

    ``crowding`` is the log of the clutter's regions for each unit of the shape's space, and
    ``trust`` weighs appearances against shape.
    """

    means: Annotated[Floats, Shape("parts", "depth")]
    variances: Annotated[Floats, Shape("parts", "depth", above=0)]
    shape: Annotated[JointShape, APART]
    presence: Annotated[Doubles, Shape("parts", above=0)]
    crowding: Annotated[float, APART]
    trust: Annotated[float, APART]

    @cached_property
    def _maps(self) -> tuple[LinearMap, LinearMap]:
        precisions: Any = 1 / self.variances
        bias = -0.5 * np.sum(self.means**2 * precisions + np.log(self.variances), axis=1)
        return LinearMap((self.means * precisions).T, bias), LinearMap(0.5 * (1 - precisions.T), 0)

    @cached_property
    def absences(self) -> Doubles:
        """The log of each part's chance of being occluded."""
        return np.log(np.maximum(1 - self.presence, 1e-300))

    def affinities(self, regions: Regions) -> Doubles:
        """What each region adds to the log ratio if it is each part, apart from its place."""
        ratios = self._maps[0](regions.appearances) + self._maps[1](regions.appearances**2)
        priors = np.log(self.presence) - self.crowding * (np.arange(len(self.presence)) > 0)
        return self.trust * (ratios - regions.clutter[:, None]).astype(np.float64) + priors

    def shortlist(self, regions: Regions, count: int) -> Regions:
        """About ``count`` regions: for each part, its share of those that look most like it."""
        if len(regions.appearances) <= count:
            return regions
        quota = math.ceil(count / len(self.means))
        return regions.subset(
            np.unique(np.argpartition(-self.affinities(regions), quota, axis=0)[:quota])
        )

    def hypotheses(
        self, regions: Regions, keep: int, margins: tuple[float, float], gate: float = GATE
    ) -> tuple[Ints, Doubles]:
        return self.shape.search(
            regions.places, self.affinities(regions), self.absences, keep, margins, gate
        )

    def best_hypothesis(self, picture: Picture, count: int) -> tuple[float, Regions, Doubles]:
        """Among ``count`` regions a side: the best log ratio, its side, and its parts' squares."""
        found = []
        for side in picture:
            shortlist = self.shortlist(side, count)
            hypotheses, ratios = self.hypotheses(shortlist, 1, (0, 0))
            (parts,) = self.part_boxes(shortlist.places, hypotheses[[ratios.argmax()]])
            found.append((ratios.max(), side, parts))
        return max(found, key=lambda hypothesis: hypothesis[0])

    def part_boxes(self, places: Doubles, hypotheses: Ints) -> Doubles:
        """Every part's square. An absent part lies where the others expect it."""
        offsets = relative_places(places, hypotheses) - self.shape.mean
        known = np.isfinite(offsets)
        for pattern in np.unique(known, axis=0):
            rows = (known == pattern).all(axis=1)
            offsets[rows] = np.nan_to_num(offsets[rows]) @ self.shape.given(pattern)[0].T
        relative = np.pad(offsets + self.shape.mean, ((0, 0), (3, 0))).reshape(*hypotheses.shape, 3)
        landmarks = places[hypotheses[:, :1]]
        middles = landmarks[..., :2] + relative[..., :2] * landmarks[..., 2:]
        return around(middles, np.repeat(landmarks[..., 2:] * np.exp(relative[..., 2:]), 2, axis=2))
