"""Training pictures with their pyramids, kept in memory as far as a budget allows."""

import threading
from collections.abc import Sequence
from typing import Any

from partwise.core.dataset import Sample
from partwise.features.pyramid import Pyramid
from partwise.imaging.octaves import Octaves
from partwise.search.filter_bank import FilterBank

_KEPT_BYTES = 500_000_000
_PASSING_BYTES = 100_000_000  # a pyramid above this is never whole in memory


class Scenes:
    """Pictures that are scanned round after round. What is kept changes the speed alone."""

    def __init__(self, samples: Sequence[Sample], bank: FilterBank) -> None:
        self.samples, self._bank = samples, bank
        self._kept: dict[int, Pyramid] = {}
        self._budget = _KEPT_BYTES
        self._spending = threading.Lock()

    def read(self, index: int) -> Octaves:
        return Octaves.of(self.samples[index].image)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy on another machine starts with nothing kept."""
        return Scenes, (self.samples, self._bank)

    def pyramid_for(self, bank: FilterBank, index: int, octaves: Octaves | None = None) -> Pyramid:
        """A bank with parts also needs the picture, to look closer."""
        if not bank.part_count:
            return self.pyramid(index, octaves)
        octaves = octaves or self.read(index)
        return self.pyramid(index, octaves).with_picture(octaves)

    def pyramid(self, index: int, octaves: Octaves | None = None) -> Pyramid:
        if index in self._kept:
            return self._kept[index]
        # Each picture's levels lie a little differently, so together they cover every scale.
        phase = index * 0.618034 % 1
        pyramid = self._bank.pyramid(octaves or self.read(index), phase=phase)
        if pyramid.nbytes <= _PASSING_BYTES:
            pyramid.keep()
            with self._spending:
                if pyramid.nbytes <= self._budget:
                    self._budget -= pyramid.nbytes
                    self._kept[index] = pyramid
        return pyramid
