"""The detector that looks up likelihood ratios of quantised wavelet patterns."""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Floats, Ints
from partwise.core.boxes import Size
from partwise.core.kernel import kernel
from partwise.core.lanes import peek
from partwise.core.model_file import ModelFile
from partwise.learn.regression import sigmoid
from partwise.scanners.patches.patch_detector import PatchDetector
from partwise.scanners.patches.patch_training import PatchRecipe, labelled_rows
from partwise.scanners.patches.patch_view import PatchClassifier, Patches

SIDE = 32  # to which a window is resampled
BANDS = (4, 8, 16)  # the sides of the subbands, coarse to fine
_GROUP = 6  # coefficients of three levels each make one pattern
_PATTERNS = 3**_GROUP
_PASSES, _RATE, _PRIOR = 2, 0.12, 1.0
_MISS = 0.001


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
    start, bands = BANDS[0] ** 2, []
    for side in BANDS:
        bands.append(start + np.arange(2 * side * side).reshape(2, side, side))
        start += 2 * side * side

    def blocks(grid: Ints, shape: tuple[int, ...], step: int) -> Ints:
        view = np.lib.stride_tricks.sliding_window_view(grid, shape)
        return view[:, ::step, ::step].reshape(-1, _GROUP)

    brightness, levels = np.arange(BANDS[0] ** 2).reshape(1, BANDS[0], BANDS[0]), []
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

    ratios: Floats
    bars: Floats

    def __call__(self, windows: Patches) -> Floats:
        out, ends = (
            np.empty(len(windows), np.float32),
            np.cumsum([len(own) for own in attributes()]),
        )
        _look_up(quantised_wavelets(windows), _members(), ends, self.ratios, self.bars, out)
        return out

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"ratios": self.ratios, "bars": self.bars}


@functools.cache
def _members() -> Ints:
    return np.concatenate(attributes())


@dataclass(kw_only=True, eq=False)
class SchneidermanKanadeDetector(PatchDetector):
    """Add up what each small pattern of wavelet coefficients says, from coarse to fine::

        score = sum_k log P(pattern_k | object) / P(pattern_k | background)

    Each attribute ``k`` has its own place in the window and its own table. A window that falls
    behind after a level is not looked at further.

    Parameters
    ----------
    reweigh : count each table's examples by how wrong the others leave them, as AdaBoost does.
        Without it, the tables are independent histograms.
    gate : first reject most windows with a cascade of 45 Haar-like features.

    The other settings are `CascadeDetector`'s.

    References
    ----------
    Schneiderman and Kanade, "A Statistical Method for 3D Object Detection Applied to Faces and
    Cars", CVPR 2000.
    """

    method: ClassVar[str] = "schneiderman-kanade"

    reweigh: bool = True
    gate: bool = True

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Every window goes to the coarsest tables."""
        recipe: dict[str, Any] = {"gate": False, "shapes": 1}
        return recipe

    def _recipe(self, mirror: bool) -> PatchRecipe:
        return PatchRecipe(mirror=mirror, seed=self.seed, learn=self._learn, gate=self.gate)

    def _learn(
        self, positives: Patches, negatives: Patches, _: Any, rng: np.random.Generator
    ) -> WaveletTables:
        values, targets = labelled_rows(quantised_wavelets, positives, negatives)
        values, count = np.ascontiguousarray(values.T), len(positives)
        powers = 3 ** np.arange(_GROUP, dtype=np.int16)[::-1]
        patterns = [np.einsum("k,kn->n", powers, values[own]) for own in _members()]
        ratios, scores = np.zeros((len(patterns), _PATTERNS), np.float32), np.zeros(len(targets))
        weights = np.where(targets[:, 0], 1, count / len(negatives))
        for turn, number in enumerate(
            np.concatenate([rng.permutation(len(ratios)) for _ in range(_PASSES)])
        ):
            if self.reweigh and turn % 8 == 0:
                weights = sigmoid(scores * (1 - 2 * targets[:, 0])) + 1e-9
                weights[:count] *= count / weights[:count].sum()
                weights[count:] *= count / weights[count:].sum()
            on = np.bincount(patterns[number][:count], weights[:count], _PATTERNS)
            off = np.bincount(patterns[number][count:], weights[count:], _PATTERNS)
            prior = _PRIOR * count / _PATTERNS
            step = _RATE * (1 if self.reweigh else 0.1) * np.log((on + prior) / (off + prior))
            ratios[number] += step
            scores += step[patterns[number]]
        parts = np.cumsum(
            [own[pattern[:count:5]] for own, pattern in zip(ratios, patterns, strict=True)], axis=0
        )
        ends = np.cumsum([len(own) for own in attributes()])
        bars = np.minimum(np.quantile(parts[ends - 1], _MISS, axis=1), 0) - [2, 2, 1e6]
        return WaveletTables(ratios, bars.astype(np.float32))

    def _restore(self, file: ModelFile, size: Size) -> PatchClassifier:
        ratios = file.array("ratios", np.float32, len(_members()), _PATTERNS)
        return WaveletTables(ratios, file.array("bars", np.float32, len(BANDS)))
