"""Fisher vectors and VLAD: how a picture's descriptors differ from the words that they match."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Floats, Ints, aligned_empty, aligned_zeros
from partwise.core.dataset import ImageLike
from partwise.core.errors import require
from partwise.core.kernel import kernel
from partwise.core.lanes import WIDE, load_wide, peek, store
from partwise.core.workers import single_threaded_algebra
from partwise.encode.codebook import Codebook
from partwise.encode.encoder import WordEncoder
from partwise.encode.histograms import cells_of
from partwise.features.dense_sift import DenseSIFT
from partwise.features.local import LocalExtractor
from partwise.learn.clustering import few_iterations, kmeans
from partwise.learn.estimator import Count, Seed
from partwise.learn.nearest import LinearMap
from partwise.learn.pca import fit_pca

FIVE_SCALES = (1.0, 0.71, 0.5, 0.35, 0.25)
DIMENSIONS = 64  # of a descriptor after PCA; for a Fisher vector, the last two are its place
_DEFAULT_EXTRACTOR = DenseSIFT(scales=FIVE_SCALES, colour=True, sigma=0.4)
_SAMPLES_A_WORD = 400  # descriptors that are clustered
_LEAST_SAMPLES_A_WORD = 20  # with fewer, the mixture gets fewer components
_NEAREST = 3  # components that share a descriptor; the others' posteriors are next to nothing
_LEAST_SHARE = 1e-3  # of a descriptor, below which a component gets none
_PLACE_WEIGHT = 0.3  # in the k-means that starts the mixture
_VARIANCE_FLOOR = 1e-4  # added to each of the mixture's variances
_MAX_CELLS = 256  # in the finest grid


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
    bins = cells[:, None] * size + words
    counted = shares * (shares > _LEAST_SHARE)
    masses = np.bincount(bins.ravel(), counted.ravel(), cell_count * size)
    return masses.reshape(cell_count, size, 1).astype(np.float32), sums


def _rooted_and_normalised(blocks: Floats, weights: Floats | float = 1.0) -> Floats:
    """``sign(v) sqrt|v|``, with each row's squared length as its weight, and unit length in all."""
    magnitudes = np.abs(blocks)
    sums = np.einsum("ij->i", magnitudes)
    shares = (sums > 0) * np.float32(1) * weights
    magnitudes *= (shares / (shares.sum() * sums + 1e-20))[:, None]
    return np.copysign(np.sqrt(magnitudes, out=magnitudes), blocks, out=magnitudes).ravel()


def _fit_mixture(rows: Floats, count: int, seed: int) -> tuple[Floats, Floats, Floats]:
    """The means, variances and priors of Gaussians with diagonal covariances."""
    from sklearn.mixture import GaussianMixture

    weights = np.append(np.ones(DIMENSIONS - 2), [_PLACE_WEIGHT, _PLACE_WEIGHT])
    centres = kmeans(rows * weights, count, seed, iterations=4)
    centres[:, -2:] /= _PLACE_WEIGHT
    mixture = GaussianMixture(
        len(centres),
        covariance_type="diag",
        reg_covar=_VARIANCE_FLOOR,
        max_iter=10,
        init_params="random_from_data",
        means_init=centres,
        precisions_init=np.tile(1 / (rows.var(axis=0) + _VARIANCE_FLOOR), (len(centres), 1)),
        weights_init=np.full(len(centres), 1 / len(centres)),
        random_state=seed,
    )
    with few_iterations():
        mixture.fit(rows)
    priors = (mixture.weights_ + 1e-6).astype(np.float32)
    return mixture.means_.astype(np.float32), mixture.covariances_.astype(np.float32), priors


@dataclass(kw_only=True, eq=False, repr=False)
class FisherVector(WordEncoder):
    """The gradient of a Gaussian mixture's log-likelihood, in each cell of some grids.

    With ``u = (x - mean_k) / sigma_k`` and posteriors ``q_k``, component k contributes::

        sum q_k u / sqrt(weight_k)   and   sum q_k (u^2 - 1) / sqrt(2 weight_k)

    A descriptor ``x`` is 62 principal components and its place in the picture. The vector's
    signed roots are taken, and it is scaled to unit length.

    Parameters
    ----------
    extractor : LocalExtractor, optional
        Default: RootSIFT with colour, at five scales.
    words : int, default 64
        Components of the mixture.
    by_word : bool, default True
        Scale each component of each cell alike, so that frequent ones do not drown the rest, and
        weigh a grid by the root of its cells. The paper scales whole cells alike.
    grids : tuple of (rows, columns), default ((1, 1), (2, 2), (4, 4))
        Each must divide the finest rows and columns, which make at most 256 cells.
    seed : int, default 0
        The same seed gives the same words, with any number of jobs.
    jobs : int, optional
        Threads. Default: the cores available to the process.

    Attributes
    ----------
    projection_, shift_ : ndarrays of shape (descriptor length, 64) and (64,)
        ``x = descriptor @ projection_ + shift_``, before the place is filled in.
    means_, variances_ : ndarrays of shape (words, 64)
    priors_ : ndarray of shape (words,)

    References
    ----------
    Sanchez, Perronnin, Mensink and Verbeek, "Image Classification with the Fisher Vector: Theory
    and Practice", IJCV 105(3), 2013.

    Examples
    --------
    >>> pw.FisherVector(words=2, grids=((1, 1),)).fit_transform(["photo.png"]).shape
    (1, 256)
    """

    extractor: LocalExtractor | None = _DEFAULT_EXTRACTOR
    words: Count = 64
    by_word: bool = True
    grids: Annotated[tuple[tuple[Count, Count], ...], Meta(min_length=1)] = ((1, 1), (2, 2), (4, 4))
    seed: Seed = 0
    jobs: int | None = None

    _learned = "means_"

    def _check_settings(self) -> None:
        super()._check_settings()
        finest = np.max(self.grids, axis=0)
        require(
            finest.prod() <= _MAX_CELLS and not np.mod(finest, self.grids).any(),
            f"grids is {self.grids}, but each must divide the finest, of at most "
            f"{_MAX_CELLS} cells.",
        )

    def _learn(self, pictures: Sequence[ImageLike]) -> None:
        places, _, descriptors, _ = self._sample(pictures, _SAMPLES_A_WORD)
        require(len(descriptors) >= 2, "There are too few features to learn a mixture from.")
        self.__dict__.pop("_maps", None)
        with single_threaded_algebra():
            mean, axes, _ = fit_pca(descriptors, DIMENSIONS - 2)
            # With one total variance for any descriptor, the place always weighs the same.
            axes = axes / np.sqrt(descriptors.var(axis=0).sum() * 3 + 1e-12)
            self.projection_ = np.pad(axes, ((0, 0), (0, DIMENSIONS - axes.shape[1])))
            self.shift_ = -mean @ self.projection_
            rows = descriptors @ self.projection_ + self.shift_
        rows[:, -2:] = places - 0.5
        count = min(self.words, len(rows) // _LEAST_SAMPLES_A_WORD + 1)
        self.means_, self.variances_, self.priors_ = _fit_mixture(rows, count, self.seed)

    @cached_property
    def _maps(self) -> tuple[LinearMap, LinearMap]:
        """To ``x``; and from ``(x, x^2)`` to minus the log of each component's density."""
        means, variances = self.means_, self.variances_
        slopes = np.hstack([-means / variances, 0.5 / variances]).T
        constants = 0.5 * (means**2 / variances + np.log(variances)).sum(axis=1)
        constants -= np.log(self.priors_)
        return LinearMap(self.projection_, self.shift_), LinearMap(slopes, constants)

    def _encode(self, image: Floats) -> Floats:
        height, width = np.max(self.grids, axis=0).tolist()
        finest = self._gradients(image, height, width)
        grids = []
        for rows, columns in self.grids:
            merged = finest.reshape(rows, height // rows, columns, width // columns, -1)
            grids.append(merged.sum(axis=(1, 3)).reshape(rows * columns, -1))
        cells = np.concatenate(grids)
        if not self.by_word:
            return _rooted_and_normalised(cells)
        counts = np.prod(self.grids, axis=1)
        weights = np.repeat(counts.astype(np.float32) ** -0.5, counts * len(self.priors_))
        return _rooted_and_normalised(cells.reshape(len(weights), -1), weights)

    def _gradients(self, image: Floats, height: int, width: int) -> Floats:
        """Both sums, for each cell of a grid and each component."""
        project, surprise = self._maps
        points, _, descriptors, _ = self._extractor(image)
        places = points / image.shape[:0:-1]
        rows = aligned_empty(len(points), 2 * DIMENSIONS)
        rows[:, :DIMENSIONS] = project(descriptors)
        rows[:, DIMENSIONS - 2 : DIMENSIONS] = places - 0.5
        np.square(rows[:, :DIMENSIONS], out=rows[:, DIMENSIONS:])
        words, surprises = surprise.lowest(rows, _NEAREST)
        posteriors = np.exp(surprises[:, :1] - surprises)
        posteriors /= np.einsum("ij->i", posteriors)[:, None]
        cells = cells_of(places, height, width)
        masses, sums = _sums(rows, cells, height * width, words, len(self.priors_), posteriors)
        # The sums of x and x^2 become those of u and u^2 - 1, in place.
        first, second = sums[..., :DIMENSIONS], sums[..., DIMENSIONS:]
        gaps = first - masses * self.means_
        spreads = second - self.means_ * (first + gaps) - masses * self.variances_
        first[:] = gaps / np.sqrt(self.variances_ * self.priors_[:, None])
        second[:] = spreads / (self.variances_ * np.sqrt(2 * self.priors_[:, None]))
        return sums


@dataclass(kw_only=True, eq=False, repr=False)
class VLAD(WordEncoder):
    """For each word, ``sum (x - word)`` over the descriptors nearest to it; rooted, word by word.

    Parameters
    ----------
    extractor : LocalExtractor, optional
        Default: RootSIFT with colour, at five scales.
    words : int, default 128
        The size of the codebook, whose words have up to 64 principal components.
    seed : int, default 0
        The same seed gives the same words, with any number of jobs.
    jobs : int, optional
        Threads. Default: the cores available to the process.

    Attributes
    ----------
    codebook_ : Codebook

    References
    ----------
    Jegou, Douze, Schmid and Perez, "Aggregating Local Descriptors into a Compact Image
    Representation", CVPR 2010.

    Examples
    --------
    >>> pw.VLAD(words=4).fit_transform(["photo.png"]).shape
    (1, 256)
    """

    extractor: LocalExtractor | None = _DEFAULT_EXTRACTOR
    words: Count = 128
    seed: Seed = 0
    jobs: int | None = None

    _learned = "codebook_"

    def _learn(self, pictures: Sequence[ImageLike]) -> None:
        rows = self._sample(pictures, _SAMPLES_A_WORD).descriptors
        self.codebook_ = Codebook.learn(rows, self.words, dimensions=DIMENSIONS, seed=self.seed)

    def _encode(self, image: Floats) -> Floats:
        codebook = self.codebook_
        size, width = codebook.words.shape
        rows = codebook.project(self._extractor(image).descriptors)
        words, _ = codebook.neighbours(rows, 1)
        in_whole_lanes = np.pad(rows, ((0, 0), (0, -width % WIDE)))
        cells = np.zeros(len(rows), np.int64)
        masses, sums = _sums(in_whole_lanes, cells, 1, words, size, np.ones_like(words, np.float32))
        return _rooted_and_normalised(sums[0, :, :width] - masses[0] * codebook.words)
