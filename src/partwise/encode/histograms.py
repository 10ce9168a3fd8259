"""Histograms of visual words, over the whole picture or a pyramid of its parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.dataset import ImageLike
from partwise.encode.codebook import Codebook
from partwise.encode.encoder import WordEncoder
from partwise.features.dense_sift import DenseSIFT
from partwise.features.local import LocalExtractor
from partwise.learn.estimator import Count, Seed

_DEFAULT_EXTRACTOR = DenseSIFT(step=6)
_SAMPLES_A_WORD = 80  # descriptors that are clustered


def cells_of(shares: Doubles, rows: int, columns: int) -> Ints:
    """The cell of a grid, counted row by row, in which each (x, y) in 0..1 lies."""
    column, row = np.clip(shares * (columns, rows), 0, (columns - 1, rows - 1)).astype(np.int64).T
    return row * columns + column


@dataclass(kw_only=True, eq=False, repr=False)
class WordHistogram(WordEncoder):
    """Count each picture's nearest words, in 1, 4, ... ``4 ** levels`` cells.

    With "pyramid" weighting, counts become shares of all the picture's features, and level ``l``
    weighs ``1 / 2 ** (levels - l + 1)``; level 0 weighs as much as level 1. The intersection of
    two such vectors is the spatial pyramid kernel.

    Parameters
    ----------
    extractor : LocalExtractor, optional
        Default: RootSIFT every 6 pixels.
    words : int, default 400
        The size of the codebook, unless the extractor has a fixed vocabulary.
    dimensions : int or None, default 32
        Words are matched in this many principal components, or in all if None.
    levels : int, default 0
        0 to 4. Level 0 alone is a plain bag of words.
    weighting : {"pyramid", "roots", "counts", "presence"}, default "pyramid"
        "roots" is "pyramid" on the counts' roots, which tames repeated textures. "presence"
        gives ones and zeros.
    seed : int, default 0
        The same seed gives the same words, with any number of jobs.
    jobs : int, optional
        Threads. Default: the cores available to the process.

    Attributes
    ----------
    codebook_ : Codebook

    References
    ----------
    Lazebnik, Schmid and Ponce, "Beyond Bags of Features", CVPR 2006.

    Examples
    --------
    >>> pw.WordHistogram(words=10, levels=1).fit_transform(["photo.png"]).shape
    (1, 50)
    """

    extractor: LocalExtractor | None = _DEFAULT_EXTRACTOR
    words: Count = 400
    dimensions: Count | None = 32
    levels: Annotated[int, Meta(ge=0, le=4)] = 0
    weighting: Literal["pyramid", "roots", "counts", "presence"] = "pyramid"
    seed: Seed = 0
    jobs: int | None = None

    _learned = "codebook_"

    def _learn(self, pictures: Sequence[ImageLike]) -> None:
        fixed = getattr(self.extractor, "vocabulary", None)
        if fixed is None:
            descriptors = self._sample(pictures, _SAMPLES_A_WORD).descriptors
            self.codebook_ = Codebook.learn(
                descriptors, self.words, dimensions=self.dimensions, seed=self.seed
            )
        else:
            identity = np.eye(fixed.shape[1], dtype=np.float32)
            self.codebook_ = Codebook(fixed, identity, 0 * fixed[0], radius=1.0, reach=0.0)

    def _encode(self, image: Floats) -> Floats:
        points, _, descriptors, _ = self._extractor(image)
        words = self.codebook_.nearest(descriptors)[0][:, 0]
        size = len(self.codebook_)
        side = 2**self.levels
        cells = cells_of(points / image.shape[:0:-1], side, side)
        finest = np.bincount(cells * size + words, minlength=side * side * size)
        pyramid = [finest.astype(np.float32)]
        while side := side // 2:
            pyramid.insert(0, pyramid[0].reshape(side, 2, side, 2, size).sum(axis=(1, 3)).ravel())
        return np.concatenate([self._weighted(*level) for level in enumerate(pyramid)])

    def _weighted(self, level: int, counts: Floats) -> Floats:
        if self.weighting == "counts":
            return counts
        if self.weighting == "presence":
            return np.minimum(counts, 1)
        values = np.sqrt(counts) if self.weighting == "roots" else counts
        weight = 0.5 ** (self.levels - max(level - 1, 0))
        return values * np.float32(weight / max(float(values.sum()), 1))
