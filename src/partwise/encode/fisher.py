"""Fisher vectors and VLAD: how a picture's descriptors differ from the words that they match."""

import warnings
from functools import cached_property
from typing import Any, Self

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints, aligned_empty, aligned_zeros
from partwise.core.errors import require
from partwise.core.kernel import kernel
from partwise.core.lanes import WIDE, load_wide, peek, store
from partwise.core.workers import single_threaded_algebra
from partwise.encode.codebook import Codebook
from partwise.encode.encoder import Encoder
from partwise.encode.histograms import cells_of
from partwise.features.dense_sift import DenseSIFT
from partwise.features.local import LocalExtractor
from partwise.learn.clustering import kmeans
from partwise.learn.nearest import LinearMap
from partwise.learn.pca import fit_pca

DEFAULT_EXTRACTOR = DenseSIFT(scales=(1.0, 0.71, 0.5, 0.35, 0.25), colour=True, sigma=0.4)
_SAMPLES_A_WORD = 400
_NEAREST = 3  # components that share a descriptor; the others' posteriors are next to nothing
_LEAST_SHARE = 1e-3
_DIMENSIONS = 64


@kernel
def _add_rows(rows: Floats, cells: Ints, words: Ints, shares: Floats, sums: Floats) -> None:
    _, size, depth = sums.shape
    for entry in range(words.size):
        row, share = entry // words.shape[1], peek(shares, entry)
        to = (peek(cells, row) * size + peek(words, entry)) * depth
        for k in range(0, depth if share > _LEAST_SHARE else 0, WIDE):
            store(sums, to + k, load_wide(sums, to + k) + share * load_wide(rows, row * depth + k))


def _sums(
    rows: Floats, cells: Ints, cell_count: int, words: Ints, size: int, shares: Floats
) -> tuple[Floats, Floats]:
    """For each cell and word: the sum of the shares, and that of the rows times their shares."""
    sums = aligned_zeros(cell_count, size, rows.shape[1])
    _add_rows(rows, cells, words, shares, sums)
    masses = np.bincount(
        (cells[:, None] * size + words).ravel(),
        (shares * (shares > _LEAST_SHARE)).ravel(),
        cell_count * size,
    )
    return masses.reshape(cell_count, size, 1).astype(np.float32), sums


def _rooted_and_normalised(blocks: Floats, weights: Floats | float = 1.0) -> Floats:
    """``sign(v) sqrt|v|``, with each row's squared length as its weight, and unit length in all."""
    magnitudes = np.abs(blocks)
    sums = np.einsum("ij->i", magnitudes)
    shares = (sums > 0) * np.float32(1) * weights
    magnitudes *= (shares / (shares.sum() * sums + 1e-20))[:, None]
    return np.copysign(np.sqrt(magnitudes, out=magnitudes), blocks, out=magnitudes).ravel()


class FisherVector(Encoder):
    """The gradient of a Gaussian mixture's log-likelihood, in each cell of some grids.

    With ``u = (x - mean_k) / sigma_k`` and posteriors ``q_k``, component k contributes::

        sum q_k u / sqrt(weight_k)   and   sum q_k (u^2 - 1) / sqrt(2 weight_k)

    A descriptor ``x`` is 62 principal components and its place in the picture. The vector's
    signed roots are taken, and it is scaled to unit length.

    Parameters
    ----------
    extractor : any `LocalExtractor`. Default: RootSIFT with colour, at five scales.
    by_word : scale each component of each cell alike, so that frequent ones do not drown the
        rest, and weigh a grid by the root of its cells. The paper scales whole cells alike.
    grids : (rows, columns) of each grid. Each must divide the finest rows and columns.

    References
    ----------
    Sanchez, Perronnin, Mensink and Verbeek, "Image Classification with the Fisher Vector: Theory
    and Practice", IJCV 105(3), 2013.
    """

    def __init__(
        self,
        *,
        extractor: LocalExtractor | None = None,
        words: int = 64,
        by_word: bool = True,
        grids: tuple[tuple[int, int], ...] = ((1, 1), (2, 2), (4, 4)),
        seed: int = 0,
        jobs: int | None = None,
    ) -> None:
        self.extractor = extractor
        self.words = words
        self.grids = grids
        self.seed = seed
        self.jobs = jobs

        self.by_word = by_word

    def fit(self, X: Any, y: Any = None) -> Self:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        shares, _, descriptors, _ = self._sample(
            X, self.extractor or DEFAULT_EXTRACTOR, _SAMPLES_A_WORD * self.words, self.seed
        )
        require(len(descriptors) >= 2, "There are too few features to learn a mixture from.")
        self.__dict__.pop("_maps", None)
        with single_threaded_algebra(), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            mean, axes, _ = fit_pca(descriptors, _DIMENSIONS - 2)
            axes = axes / np.sqrt(
                descriptors.var(axis=0).sum() * 3 + 1e-12
            )  # so that the place weighs alike with any descriptor
            self.projection_ = np.pad(axes, ((0, 0), (0, _DIMENSIONS - axes.shape[1])))
            self.shift_ = -mean @ self.projection_
            rows = descriptors @ self.projection_ + self.shift_
            rows[:, -2:] = shares - 0.5
            centres = kmeans(
                rows * ([1] * (_DIMENSIONS - 2) + [0.3, 0.3]),
                min(self.words, len(rows) // 20 + 1),
                self.seed,
                4,
            )
            centres[:, -2:] /= 0.3
            mixture = GaussianMixture(
                len(centres),
                covariance_type="diag",
                reg_covar=1e-4,
                max_iter=10,
                init_params="random_from_data",
                means_init=centres,
                precisions_init=np.tile(1 / (rows.var(axis=0) + 1e-4), (len(centres), 1)),
                weights_init=np.full(len(centres), 1 / len(centres)),
                random_state=self.seed,
            ).fit(rows)
        self.means_, self.variances_, self.priors_ = (
            own.astype(np.float32)
            for own in (mixture.means_, mixture.covariances_, mixture.weights_ + 1e-6)
        )
        return self

    @cached_property
    def _maps(self) -> tuple[LinearMap, LinearMap]:
        """To ``x``; and from ``(x, x^2)`` to minus the log of each component's density."""
        means, variances = self.means_, self.variances_
        require(
            means.shape == variances.shape == (len(self.priors_), _DIMENSIONS),
            "The mixture's shapes disagree.",
        )
        constants = 0.5 * (means**2 / variances + np.log(variances)).sum(axis=1) - np.log(
            self.priors_
        )
        return LinearMap(self.projection_, self.shift_), LinearMap(
            np.hstack([-means / variances, 0.5 / variances]).T, constants
        )

    def encode(self, image: Floats) -> Floats:
        height, width = np.max(self.grids, axis=0).tolist()
        require(
            np.min(self.grids) >= 1
            and height * width <= 256
            and not np.any(np.mod((height, width), self.grids)),
            f"grids is {self.grids}, but each must divide the finest, of at most 256 cells.",
        )
        (project, surprise) = self._maps
        (points, _, descriptors, _) = (self.extractor or DEFAULT_EXTRACTOR)(image)
        places: Doubles = points / image.shape[:0:-1]
        rows = aligned_empty(len(points), 2 * _DIMENSIONS)
        rows[:, :_DIMENSIONS] = project(descriptors)
        rows[:, _DIMENSIONS - 2 : _DIMENSIONS] = places - 0.5
        np.square(rows[:, :_DIMENSIONS], out=rows[:, _DIMENSIONS:])
        words, surprises = surprise.lowest(rows, _NEAREST)
        shares = np.exp(surprises[:, :1] - surprises)
        shares /= np.einsum("ij->i", shares)[:, None]
        masses, sums = _sums(
            rows, cells_of(places, height, width), height * width, words, len(self.priors_), shares
        )
        first, second, means = sums[..., :_DIMENSIONS], sums[..., _DIMENSIONS:], self.means_
        gaps = first - masses * means
        second[:] = (second - means * (first + gaps) - masses * self.variances_) / (
            self.variances_ * np.sqrt(2 * self.priors_[:, None])
        )
        first[:] = gaps / np.sqrt(self.variances_ * self.priors_[:, None])
        blocks = [
            sums.reshape(down, height // down, across, width // across, -1)
            .sum(axis=(1, 3))
            .reshape(down * across, -1)
            for down, across in self.grids
        ]
        cells = np.concatenate(blocks)
        if not self.by_word:
            return _rooted_and_normalised(cells)
        counts = np.array([len(own) for own in blocks])
        weights = np.repeat(counts.astype(np.float32) ** -0.5, counts * len(means))
        return _rooted_and_normalised(cells.reshape(len(weights), -1), weights)


class VLAD(Encoder):
    """For each word, ``sum (x - word)`` over the descriptors nearest to it; rooted, word by word.

    References
    ----------
    Jegou, Douze, Schmid and Perez, "Aggregating Local Descriptors into a Compact Image
    Representation", CVPR 2010.
    """

    def __init__(
        self,
        *,
        extractor: LocalExtractor | None = None,
        words: int = 128,
        seed: int = 0,
        jobs: int | None = None,
    ) -> None:
        self.extractor, self.words, self.seed, self.jobs = extractor, words, seed, jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        sample = self._sample(
            X, self.extractor or DEFAULT_EXTRACTOR, _SAMPLES_A_WORD * self.words, self.seed
        )
        self.codebook_ = Codebook.learn(
            sample.descriptors, self.words, dimensions=_DIMENSIONS, seed=self.seed
        )
        return self

    def encode(self, image: Floats) -> Floats:
        codebook, descriptors = (
            self.codebook_,
            (self.extractor or DEFAULT_EXTRACTOR)(image).descriptors,
        )
        size, width = codebook.words.shape
        rows = np.pad(codebook.project(descriptors), ((0, 0), (0, -width % WIDE)))
        words = codebook.neighbours(rows[:, :width], 1)[0]
        masses, sums = _sums(
            rows, np.zeros(len(rows), np.int64), 1, words, size, np.ones(words.shape, np.float32)
        )
        return _rooted_and_normalised(sums[0, :, :width] - masses[0] * codebook.words)
