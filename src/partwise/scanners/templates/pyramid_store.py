"""The training pictures' pyramids, kept in memory as far as a budget allows."""

import threading
from collections.abc import Sequence
from typing import Any

from partwise.core.dataset import Sample
from partwise.features.pyramid import Pyramid
from partwise.imaging.octaves import Octaves
from partwise.search.filter_bank import FilterBank

_KEPT_BYTES = 500_000_000  # of all pyramids together
_PASSING_BYTES = 100_000_000  # a pyramid above this is never whole in memory
_GOLDEN_RATIO = 0.618034  # its multiples spread evenly over 0..1


class PyramidStore:
    """Pictures that are scanned round after round. What is kept changes the speed alone."""

    def __init__(self, samples: Sequence[Sample], bank: FilterBank) -> None:
        self.samples = samples
        self._bank = bank
        self._kept: dict[int, Pyramid] = {}
        self._budget = _KEPT_BYTES
        self._spending = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy on another machine starts with nothing kept."""
        return PyramidStore, (self.samples, self._bank)

    def read(self, picture: int) -> Octaves:
        return Octaves.of(self.samples[picture].image)

    def pyramid(self, bank: FilterBank, picture: int, octaves: Octaves | None = None) -> Pyramid:
        """A bank with parts also needs the picture itself, to look closer."""
        if bank.part_count:
            octaves = octaves or self.read(picture)
            return self._coarse_pyramid(picture, octaves).with_picture(octaves)
        return self._coarse_pyramid(picture, octaves)

    def _coarse_pyramid(self, picture: int, octaves: Octaves | None) -> Pyramid:
        if picture in self._kept:
            return self._kept[picture]
        # Each picture's levels lie a little differently, so together they cover every scale.
        phase = picture * _GOLDEN_RATIO % 1
        pyramid = self._bank.pyramid(octaves or self.read(picture), phase=phase)
        if pyramid.nbytes <= _PASSING_BYTES:
            pyramid.keep()
            with self._spending:
                if pyramid.nbytes <= self._budget:
                    self._budget -= pyramid.nbytes
                    self._kept[picture] = pyramid
        return pyramid
