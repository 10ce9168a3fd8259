"""One window shape of one class, and its scan over a grey pyramid."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import Size, sizes
from partwise.core.workers import parallel_map
from partwise.imaging.octaves import Octaves
from partwise.scanners.patches.cascade import Cascade
from partwise.search.filter_bank import MAX_ENLARGEMENT

Patches = NDArray[np.uint8]  # (n, height, width)

SCALE_STEP = 2 ** (1 / 6)
STRIDE = 2
_OVERHANG = 0.15  # of the window, beyond the picture's border
_BAND_PIXELS = 250_000
_BATCH = 1024


class PatchClassifier(Protocol):
    """What a method brings: a score for each grey window, above 0 for a likely object."""

    def __call__(self, windows: Patches) -> Floats: ...

    def arrays(self) -> dict[str, NDArray[Any]]: ...


class Band(NamedTuple):
    """Whole rows of one level. ``left`` and ``top`` are in the level's pixels."""

    scale: float
    height: int
    width: int
    left: int
    top: int

    def pixels(self, picture: Octaves) -> Floats:
        return picture.resize(*self)[0]


def split_rows(height: int, width: int, window: int, stride: int) -> Iterator[tuple[int, int]]:
    """The top and the height of bands that hold each window of a level once."""
    starts = max(_BAND_PIXELS // width, 4 * window) // stride * stride
    for top in range(0, height - window + 1, starts):
        yield top, min(starts + window - stride, height - top)


def cut_patches(plane: Floats, places: Ints, size: Size) -> Patches:
    if not len(places):
        return np.empty((0, size[1], size[0]), np.uint8)
    windows = sliding_window_view(plane, size[::-1])[places[:, 1], places[:, 0]]
    return (windows + np.float32(0.5)).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class PatchView:
    """A cascade, and perhaps a classifier that then decides on the windows that pass it.

    Attributes
    ----------
    box : the object's ``x0, y0, x1, y1`` in the window
    min_height : of the smallest object that is sought by default
    least_contrast : the standard deviation at or under which a window is not looked at
    zero, unit : bring the method's own score to the scale of an SVM's
    """

    label: int
    box: Doubles
    min_height: float
    least_contrast: float
    cascade: Cascade
    classifier: PatchClassifier | None = None
    floor: float = -math.inf
    zero: float = 0.0
    unit: float = 1.0

    def bands(
        self,
        picture: Octaves,
        step: float | None = None,
        min_size: float | None = None,
        max_size: float | None = None,
        phase: float = 0.0,
    ) -> list[Band]:
        """Levels lie at whole powers of the step, so that other sizes do not move them."""
        step, own_height, bands = step or SCALE_STEP, sizes(self.box)[1], []
        smallest = min_size or min(self.min_height, (max_size or math.inf) / 2)
        level = round(math.log(max(smallest / own_height, 1 / MAX_ENLARGEMENT), step))
        last = math.ceil(math.log(max_size / own_height, step)) if max_size else math.inf
        pad_x, pad_y = (round(_OVERHANG * side) for side in self.cascade.size)
        while level <= last:
            scale, level = step ** -(level + phase), level + 1
            width = round(picture.width * scale) + 2 * pad_x
            height = round(picture.height * scale) + 2 * pad_y
            if width < self.cascade.size[0] or height < self.cascade.size[1]:
                break
            for top, rows in split_rows(height, width, self.cascade.size[1], STRIDE):
                bands.append(Band(scale, rows, width, -pad_x, top - pad_y))
        return bands

    def scan(self, plane: Floats) -> tuple[Ints, Floats]:
        """The ``x, y`` and the method's own score of each window that is not rejected."""
        places, scores = self.cascade.scan(plane, (STRIDE, STRIDE), self.least_contrast)
        if self.classifier:
            for start in range(0, len(places), _BATCH):
                rows = slice(start, start + _BATCH)
                scores[rows] = self.classifier(cut_patches(plane, places[rows], self.cascade.size))
        return places[scores > self.floor], scores[scores > self.floor]

    def judge(self, windows: Patches) -> Floats:
        """The method's own score of each window; minus infinity where the cascade rejects it."""
        scores = self.cascade.judge(windows)
        if self.classifier:
            passed = np.flatnonzero(np.isfinite(scores))
            for rows in np.split(passed, range(_BATCH, len(passed), _BATCH)):
                scores[rows] = self.classifier(windows[rows])
        return scores

    def boxes(self, band: Band, places: Ints) -> Doubles:
        return (np.tile(places + band[3:], 2) + self.box) / band.scale

    def scaled(self, scores: Floats) -> Doubles:
        return (scores.astype(np.float64) - self.zero) / self.unit

    def find(
        self, picture: Octaves, bands: list[Band], jobs: int | None
    ) -> tuple[Doubles, Doubles]:
        """Boxes and scaled scores."""

        def look(band: Band) -> Doubles:
            places, scores = self.scan(band.pixels(picture))
            return np.column_stack([self.boxes(band, places), self.scaled(scores)])

        rows = np.concatenate([np.empty((0, 5)), *parallel_map(look, bands, jobs)])
        return rows[:, :4], rows[:, 4]
