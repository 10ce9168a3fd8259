"""What every detector does with a data set before it trains."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from partwise.core.arrays import Bools, Doubles
from partwise.core.boxes import sizes
from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import require, warn
from partwise.imaging.decode import open_planes
from partwise.imaging.samples import mostly_in_colour, reachable_samples
from partwise.training.crops import stage_crops
from partwise.training.mirroring import decide_mirroring
from partwise.training.pieces import cut_into_pieces

_MIN_BOX_SIDE = 2  # pixels
_MIN_BOX_AREA = 16  # pixels


def _channels(sample: Sample) -> int:
    return len(open_planes(sample.image, 8).values)


@dataclass(frozen=True)
class Prepared:
    """Labelled scenes, each class's widths and heights, and the classes that came as crops."""

    given: Dataset
    samples: list[Sample]
    extents: dict[str, Doubles]
    cropped: set[str]

    @cached_property
    def bands(self) -> int:
        """The pictures' channels, if there are more than three."""
        most = max([3, *map(_channels, self.samples[:: len(self.samples) // 4 + 1])])
        for sample in self.samples if most > 3 else ():
            count = _channels(sample)
            require(
                count in (1, most),
                f"{sample.name}: it has {count} channels, but other pictures have {most}.",
            )
        return most

    def suitable_features(self) -> str:
        """Colour, unless it would only tell which folder a picture came from."""
        groups = [list(self.given.labelled())]
        if self.cropped:
            groups.append([sample for sample in self.given if not len(sample.boxes)])
        return "colour-hog" if all(map(mostly_in_colour, groups)) else "hog31"


def prepare(dataset: Dataset, seed: int, max_crops: int = 3000) -> Prepared:
    require(isinstance(seed, int) and seed >= 0, f"seed is {seed}, but it must be 0 or more.")
    given = reachable_samples(dataset)
    scenes, cropped = stage_crops(given, np.random.default_rng(seed), max_crops)
    samples = [piece for scene in scenes for piece in cut_into_pieces(without_specks(scene))]
    extents = {
        name: np.concatenate([sizes(sample.objects(name)) for sample in samples])
        for name in Dataset(samples).counts()
    }
    require(
        extents,
        "The data set has no usable object to learn from. Label some, with boxes in pixels.",
    )
    return Prepared(given, samples, extents, cropped)


def stage_lessons(detector: Any, samples: Sequence[Sample]) -> tuple[list[Sample], bool, int]:
    """The samples for a stage after this detector, whether it may mirror them, and the seed.

    The detector has already named the boxes that are too small.
    """
    usable = [replace(sample, ignore=sample.ignore | _are_specks(sample)) for sample in samples]
    mirror = decide_mirroring(getattr(detector, "mirror", None), usable)
    return usable, mirror, getattr(detector, "seed", 0)


def _are_specks(sample: Sample) -> Bools:
    extents = sizes(sample.boxes)
    return (extents.min(axis=1) < _MIN_BOX_SIDE) | (extents.prod(axis=1) < _MIN_BOX_AREA)


def without_specks(sample: Sample) -> Sample:
    """Name the boxes that are too small to learn from, and ignore them."""
    specks = _are_specks(sample)
    for index in np.flatnonzero(specks & ~sample.ignore):
        width, height = sizes(sample.boxes[index])
        warn(
            f"{sample.name}: box {index + 1} is {width:.3g}x{height:.3g} px, but at least "
            f"{_MIN_BOX_AREA} px of area and {_MIN_BOX_SIDE} px a side are needed. It was left out."
        )
    return replace(sample, ignore=sample.ignore | specks) if specks.any() else sample
