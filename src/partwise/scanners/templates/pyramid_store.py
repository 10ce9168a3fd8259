"""The training pictures' pyramids, kept in memory as far as a budget allows."""

import threading
from collections.abc import Sequence
from typing import Any

from partwise.core.dataset import Sample
from partwise.features.pyramid import Pyramid
from partwise.imaging.octaves import Octaves
from partwise.search.filter_bank import FilterBank

_KEPT_BYTES = 500_000_000  # of all pyramids together
_LARGEST_BYTES = 100_000_000  # of one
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
        if picture in self._kept:
            kept = self._kept[picture]
            return kept.with_picture(octaves or self.read(picture)) if bank.part_count else kept
        octaves = octaves or self.read(picture)
        # Each picture's levels lie a little differently, so together they cover every scale.
        phase = picture * _GOLDEN_RATIO % 1
        pyramid = self._bank.pyramid(octaves, phase=phase)
        fits = pyramid.nbytes <= _LARGEST_BYTES
        with self._spending:
            is_kept = fits and pyramid.nbytes <= self._budget
            self._budget -= pyramid.nbytes * is_kept
        # Features that come with a whole pass cannot be computed again for a few windows alone.
        if is_kept or (fits and pyramid.space.shares_scales):
            pyramid.keep()
        if is_kept:
            self._kept[picture] = pyramid
        return pyramid.with_picture(octaves)
