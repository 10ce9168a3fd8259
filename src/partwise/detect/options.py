"""The options that every detector's search takes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.errors import require
from partwise.core.workers import count_jobs

_ANGLE_STEP = 10  # degrees between the scans of a search over angles


def check_angles(angles: tuple[float, float]) -> None:
    require(
        np.shape(angles) == (2,) and 0 <= angles[1] - angles[0] <= 360,
        f"angles is {angles}, but two angles are needed, the smaller first and at most 360 apart.",
    )


class SoughtSizes(NamedTuple):
    """The options that decide on a pyramid's levels."""

    scale_step: float | None
    min_size: float | None
    max_size: float | None


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """The checked options of one call of `Detector.detect`."""

    threshold: float
    min_size: float | None = None
    max_size: float | None = None
    scale_step: float | None = None
    angles: tuple[float, float] | None = None
    max_detections: int | None = None
    min_neighbours: int | None = None
    jobs: int | None = None

    def __post_init__(self) -> None:
        require(
            0 <= self.threshold <= 1, f"The threshold is {self.threshold}, but scores lie in 0..1."
        )
        for name, size in (("min_size", self.min_size), ("max_size", self.max_size)):
            require(
                size is None or 0 < size < math.inf,
                f"{name} is {size}, but it must be a height in pixels.",
            )
        require(
            (self.min_size or 0) <= (self.max_size or math.inf),
            f"min_size ({self.min_size}) is larger than max_size ({self.max_size}).",
        )
        require(
            self.scale_step is None or 1.01 <= self.scale_step <= 4,
            f"scale_step is {self.scale_step}, but it must lie between 1.01 and 4.",
        )
        if self.angles is not None:
            check_angles(self.angles)
        require(
            self.max_detections is None or self.max_detections >= 1,
            f"max_detections is {self.max_detections}, but it must be at least 1.",
        )
        require(
            (self.min_neighbours or 0) >= 0,
            f"min_neighbours is {self.min_neighbours}, but it must be 0 or more.",
        )
        count_jobs(self.jobs)

    @property
    def sought(self) -> SoughtSizes:
        return SoughtSizes(self.scale_step, self.min_size, self.max_size)

    @property
    def turns(self) -> Doubles:
        """The angles to try, evenly spaced."""
        if self.angles is None:
            return np.zeros(1)
        first, last = self.angles
        turns = np.linspace(first, last, math.ceil((last - first) / _ANGLE_STEP) + 1)
        return turns[:-1] if last - first == 360 else turns
