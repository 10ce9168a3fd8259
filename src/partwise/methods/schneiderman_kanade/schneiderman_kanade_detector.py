"""The detector that looks up likelihood ratios of quantised wavelet patterns."""

import functools
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Floats, Ints
from partwise.core.boxes import Size
from partwise.core.kernel import kernel
from partwise.core.lanes import peek
from partwise.core.model_file import ModelFile
from partwise.core.schema import Shape
from partwise.learn.regression import sigmoid
from partwise.scanners.patches.patch_detector import GatedDetector
from partwise.scanners.patches.patch_training import labelled_rows
from partwise.scanners.patches.patch_view import PatchClassifier, Patches

SIDE = 32  # to which a window is resampled
BANDS = (4, 8, 16)  # the sides of the subbands, coarse to fine
_GROUP = 6  # coefficients of three levels each make one pattern
_PATTERNS = 3**_GROUP
_PASSES = 2  # over the tables
_RATE = 0.12  # by which each update of a table is shrunk
_MISS = 0.001  # of the positives, that may fall behind after a level


@functools.cache
def _analysis(length: int) -> list[tuple[Floats, Floats]]:
    """For each level, the matrices that give a line's low and high 5/3 coefficients."""
    places = (np.arange(SIDE) + 0.5) * length / SIDE - 0.5
    low = np.maximum(1 - np.abs(places[:, None] - np.arange(length)) / max(length / SIDE, 1), 0)
    low /= low.sum(axis=1, keepdims=True)
    levels: list[tuple[Floats, Floats]] = []
    for _ in BANDS:
        even, odd = low[::2], low[1::2]
        high = odd - (even + np.vstack([even[1:], even[-1:]])) / 2
        low = even + (high + np.vstack([high[:1], high[:-1]])) / 4
        levels.insert(0, (low.astype(np.float32), high.astype(np.float32)))
    return levels


def quantised_wavelets(windows: Patches) -> NDArray[np.uint8]:
    """0, 1 or 2 for each coefficient: the mean brightness, then each level's two edge bands.

    The middle value stands for coefficients that are small for their level in this window.
    """
    pixels = windows.astype(np.float32)
    pixels -= pixels.mean(axis=(1, 2), keepdims=True)
    down, across = _analysis(windows.shape[1]), _analysis(windows.shape[2])
    groups = [[down[0][0] @ pixels @ across[0][0].T]]
    for (low_y, high_y), (low_x, high_x) in zip(down, across, strict=True):
        groups.append([high_y @ pixels @ low_x.T, low_y @ pixels @ high_x.T])
    levels = []
    for bands in groups:
        values = np.stack(bands, axis=1).reshape(len(pixels), len(bands) * bands[0].shape[1] ** 2)
        small = 0.5 * np.abs(values).mean(axis=1, keepdims=True) + 0.1
        levels.append((values > -small).view(np.uint8) + (values > small))
    return np.hstack(levels)


@functools.cache
def attributes() -> list[Ints]:
    """For each level, rows of the coefficients that form one pattern.

    They are neighbours within a band, across the two orientations, and across two levels.
    """
    start = BANDS[0] ** 2
    bands = []
    for side in BANDS:
        bands.append(start + np.arange(2 * side * side).reshape(2, side, side))
        start += 2 * side * side

    def blocks(grid: Ints, shape: tuple[int, ...], step: int) -> Ints:
        view = np.lib.stride_tricks.sliding_window_view(grid, shape)
        return view[:, ::step, ::step].reshape(-1, _GROUP)

    brightness = np.arange(BANDS[0] ** 2).reshape(1, BANDS[0], BANDS[0])
    levels = []
    for level, band in enumerate(bands):
        step = 2 if level == len(bands) - 1 else 1
        rows = [blocks(band, shape, step) for shape in ((1, 2, 3), (1, 3, 2), (2, 1, 3), (2, 3, 1))]
        if level:
            side = BANDS[level - 1]
            children = band.reshape(2, side, 2, side, 2).transpose(0, 1, 3, 2, 4).reshape(2, -1, 4)
            parents = np.broadcast_to(bands[level - 1].reshape(2, -1).T, (2, side * side, 2))
            rows.append(np.concatenate([children, parents], axis=2).reshape(-1, _GROUP))
        else:
            rows += [blocks(brightness, shape, 1) for shape in ((1, 2, 3), (1, 3, 2))]
        levels.append(np.concatenate(rows))
    return levels


@kernel
def _look_up(
    values: NDArray[np.uint8], members: Ints, ends: Ints, tables: Floats, bars: Floats, out: Floats
) -> None:
    for window in range(len(values)):
        at, total, first = window * values.shape[1], np.float32(0), 0
        for level in range(len(ends)):
            for attribute in range(first, ends[level]):
                pattern = 0
                for k in range(_GROUP):
                    pattern = 3 * pattern + peek(values, at + peek(members, attribute * _GROUP + k))
                total += peek(tables, attribute * _PATTERNS + pattern)
            first = ends[level]
            if total < bars[level]:
                total = np.float32(-1e9)
                break
        out[window] = total


@dataclass(frozen=True, eq=False)
class WaveletTables:
    """A log ratio for each attribute and pattern, and the sum needed to go on after each level."""

    ratios: Annotated[Floats, Shape("attributes", _PATTERNS)]
    bars: Annotated[Floats, Shape(len(BANDS))]

    def __call__(self, windows: Patches) -> Floats:
        out = np.empty(len(windows), np.float32)
        _look_up(
            quantised_wavelets(windows), _members(), _level_ends(), self.ratios, self.bars, out
        )
        return out

    def write(self, file: ModelFile) -> None:
        file.put(self)


def _level_ends() -> Ints:
    return np.cumsum([len(level) for level in attributes()])


@functools.cache
def _members() -> Ints:
    return np.concatenate(attributes())


@dataclass(kw_only=True, eq=False)
class SchneidermanKanadeDetector(GatedDetector):
    """Add up what each small pattern of wavelet coefficients says, from coarse to fine::

        score = sum_k log P(pattern_k | object) / P(pattern_k | background)

    Each attribute ``k`` has its own place in the window and its own table. A window that falls
    behind after a level is not looked at further.

    Parameters
    ----------
    reweigh : bool, default True
        Count each table's examples by how wrong the others leave them, as AdaBoost does.
        Without it, the tables are independent histograms.
    gate : bool, default True
        First reject most windows with a cascade of 45 Haar-like features. The paper does not.
    shapes : int, optional
        The number of window shapes in each class, 1 to 8. Default: from the boxes.
    side : int, optional
        The root of an object's area in its window, 10 to 48 px. Default: 18 to 30, by the boxes.
    mirror : bool, optional
        Whether mirror images belong to the class. Default: yes, unless the labels say otherwise.
    seed : int, default 0
        The same seed gives the same model, with any number of jobs.
    rotate : {"auto", "none", "any"}, default "auto"
        "any" finds objects at every angle, by learning them upright and searching all angles.
    stages : tuple of {"rescore", "outline", "landmarks"}, default ()
        Further steps to learn after the method's own, in order.

    Attributes
    ----------
    views_ : list of PatchView
        For each window shape, its gate and its tables.

    References
    ----------
    Schneiderman and Kanade, "A Statistical Method for 3D Object Detection Applied to Faces and
    Cars", CVPR 2000.

    Examples
    --------
    >>> model = pw.SchneidermanKanadeDetector(side=12)
    >>> model.fit(pw.read_dataset("train.json")[:1]).classes_
    ['flag']
    """

    method: ClassVar[str] = "schneiderman-kanade"

    reweigh: bool = True

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Every window goes to the coarsest tables."""
        return {"gate": False, "shapes": 1}

    def _learn(
        self, positives: Patches, negatives: Patches, earlier: Any, rng: np.random.Generator
    ) -> WaveletTables:
        values, targets = labelled_rows(quantised_wavelets, positives, negatives)
        values = np.ascontiguousarray(values.T)
        count = len(positives)
        powers = 3 ** np.arange(_GROUP, dtype=np.int16)[::-1]
        patterns = [np.einsum("k,kn->n", powers, values[members]) for members in _members()]
        ratios = np.zeros((len(patterns), _PATTERNS), np.float32)
        scores = np.zeros(len(targets))
        weights = np.where(targets[:, 0], 1, count / len(negatives))
        order = np.concatenate([rng.permutation(len(ratios)) for _ in range(_PASSES)])
        for turn, number in enumerate(order):
            if self.reweigh and turn % 8 == 0:
                weights = sigmoid(scores * (1 - 2 * targets[:, 0])) + 1e-9
                weights[:count] *= count / weights[:count].sum()
                weights[count:] *= count / weights[count:].sum()
            on = np.bincount(patterns[number][:count], weights[:count], _PATTERNS)
            off = np.bincount(patterns[number][count:], weights[count:], _PATTERNS)
            prior = count / _PATTERNS
            step = _RATE * (1 if self.reweigh else 0.1) * np.log((on + prior) / (off + prior))
            ratios[number] += step
            scores += step[patterns[number]]
        terms = [table[pattern[:count:5]] for table, pattern in zip(ratios, patterns, strict=True)]
        level_sums = np.cumsum(terms, axis=0)[_level_ends() - 1]
        bars = np.minimum(np.quantile(level_sums, _MISS, axis=1), 0) - [2, 2, 1e6]
        return WaveletTables(ratios, bars.astype(np.float32))

    def _restore(self, file: ModelFile, size: Size) -> PatchClassifier:
        return file.get(WaveletTables, attributes=len(_members()))
