"""One window shape of one class, and its scan over a grey pyramid."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Protocol

import numpy as np
from msgspec import Meta
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from partwise.core.arrays import Bools, Doubles, Floats, Ints
from partwise.core.boxes import Size, sizes
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.core.schema import APART, Shape
from partwise.core.workers import parallel_map
from partwise.imaging.octaves import Octaves
from partwise.imaging.tiling import Span, cut_axis
from partwise.scanners.patches.cascade import MAX_WINDOW, Cascade
from partwise.search.filter_bank import MAX_ENLARGEMENT

Patches = NDArray[np.uint8]  # (n, height, width)

SCALE_STEP = 2 ** (1 / 6)
STRIDE = 2
_OVERHANG = 0.15  # of the window, beyond the picture's border
_BAND_PIXELS = 250_000  # that are scanned at once
_BATCH = 1024  # windows that a classifier gets at once


class PatchClassifier(Protocol):
    """What a method brings: a score for each grey window, above 0 for a likely object."""

    def __call__(self, windows: Patches) -> Floats: ...

    def write(self, file: ModelFile) -> None: ...


class Band(NamedTuple):
    """Whole rows of one level. ``left`` and ``top`` are in the level's pixels."""

    scale: float
    height: int
    width: int
    left: int
    top: int

    def pixels(self, picture: Octaves) -> Floats:
        return picture.resize(*self)[0]


def band_rows(height: int, width: int, window: int, stride: int) -> list[Span]:
    """The rows of bands that hold each window of a level once."""
    step = max(_BAND_PIXELS // width, 4 * window) // stride * stride
    return cut_axis(0, height, step, after=window - 1)


def batches(rows: NDArray[Any], size: int = _BATCH) -> list[NDArray[Any]]:
    return np.split(rows, range(size, len(rows), size))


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
    floor : the classifier's score at or under which a window is dropped
    zero, unit : bring the method's own score to the scale of an SVM's
    """

    label: Annotated[int, Meta(ge=0)]
    box: Annotated[Doubles, Shape(4, in_header=True, least=-2 * MAX_WINDOW, most=2 * MAX_WINDOW)]
    min_height: Annotated[float, Meta(gt=0)]
    least_contrast: float
    cascade: Annotated[Cascade, APART]
    classifier: Annotated[PatchClassifier | None, APART] = None
    floor: float | None = None
    zero: float = 0.0
    unit: Annotated[float, Meta(gt=0)] = 1.0

    def check(self) -> None:
        require(sizes(self.box).min() > 1e-3, "a window's box is empty")

    def bands(
        self,
        picture: Octaves,
        step: float | None = None,
        min_size: float | None = None,
        max_size: float | None = None,
        phase: float = 0.0,
    ) -> list[Band]:
        """Levels lie at whole powers of the step, so that other sizes do not move them."""
        step = step or SCALE_STEP
        box_height = sizes(self.box)[1]
        smallest = min_size or min(self.min_height, (max_size or math.inf) / 2)
        level = round(math.log(max(smallest / box_height, 1 / MAX_ENLARGEMENT), step))
        last = math.ceil(math.log(max_size / box_height, step)) if max_size else math.inf
        pad_x, pad_y = (round(_OVERHANG * side) for side in self.cascade.size)
        bands = []
        while level <= last:
            scale = step ** -(level + phase)
            width = round(picture.width * scale) + 2 * pad_x
            height = round(picture.height * scale) + 2 * pad_y
            if width < self.cascade.size[0] or height < self.cascade.size[1]:
                break
            for rows in band_rows(height, width, self.cascade.size[1], STRIDE):
                bands.append(Band(scale, rows.length, width, -pad_x, rows.start - pad_y))
            level += 1
        return bands

    def scan(self, plane: Floats) -> tuple[Ints, Floats]:
        """The ``x, y`` and the method's own score of each window that is not rejected."""
        places, scores = self.cascade.scan(plane, (STRIDE, STRIDE), self.least_contrast)
        if self.classifier:
            for rows in batches(np.arange(len(places))) if len(places) else ():
                scores[rows] = self.classifier(cut_patches(plane, places[rows], self.cascade.size))
        passing = self.passes(scores)
        return places[passing], scores[passing]

    def passes(self, scores: Floats) -> Bools:
        return scores > (-math.inf if self.floor is None else self.floor)

    def judge(self, windows: Patches) -> Floats:
        """The method's own score of each window; minus infinity where the cascade rejects it."""
        scores = self.cascade.judge(windows)
        if self.classifier:
            for rows in batches(np.flatnonzero(np.isfinite(scores))):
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

        def scan_band(band: Band) -> Doubles:
            places, scores = self.scan(band.pixels(picture))
            return np.column_stack([self.boxes(band, places), self.scaled(scores)])

        rows = np.concatenate([np.empty((0, 5)), *parallel_map(scan_band, bands, jobs)])
        return rows[:, :4], rows[:, 4]
