"""A vocabulary of descriptors, and the soft matching of new ones to it."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Floats, Ints
from partwise.core.errors import require, warn
from partwise.core.model_file import ModelFile
from partwise.core.workers import single_threaded_algebra
from partwise.learn.clustering import agglomerate, kmeans
from partwise.learn.nearest import LinearMap, Neighbours
from partwise.learn.pca import fit_pca

_RADIUS_SAMPLES = 5000  # descriptors on which the radius is measured
_LEAST_RADIUS = 1e-3  # of the descriptors' variance
_WORDS_IN_REACH = 6  # the most that share a descriptor, in an agglomerated codebook
_SHARPNESS = 4  # how fast a word's share falls with its squared distance, in radii
_LEAST_SHARE = 0.3  # of the nearest word's, below which the second gets none


class Codebook:
    """Words in the space ``descriptor @ projection + shift``. `learn` makes them.

    Parameters
    ----------
    words : ndarray of shape (words, dimensions)
        The centres of the clusters.
    projection, shift : ndarrays of shape (descriptor length, dimensions) and (dimensions,)
        The map from a descriptor to its principal components.
    radius : float
        The mean squared distance from a training descriptor to its nearest word.
    reach : float
        If not 0, the squared distance beyond which a word does not match.

    References
    ----------
    Leibe, Leonardis and Schiele, "Robust Object Detection with Interleaved Categorization and
    Segmentation", IJCV 77(1), 2008, section 3.

    Examples
    --------
    >>> descriptors = pw.DenseSIFT()(pw.as_image("photo.png")).descriptors
    >>> pw.Codebook.learn(descriptors, 20, dimensions=8).words.shape
    (20, 8)
    """

    def __init__(
        self, words: Floats, projection: Floats, shift: Floats, radius: float, reach: float
    ) -> None:
        self.words = words
        self.projection = projection
        self.shift = shift
        self.radius = radius
        self.reach = reach
        self.project = LinearMap(projection, shift)
        self.neighbours = Neighbours(words)

    def __len__(self) -> int:
        return len(self.words)

    @classmethod
    def learn(
        cls,
        descriptors: Floats,
        size: int,
        *,
        method: str = "k-means",
        dimensions: int | None = None,
        similarity: float = 0.7,
        seed: int = 0,
        jobs: int | None = None,
    ) -> Self:
        """Cluster descriptors into words.

        Parameters
        ----------
        descriptors : array of shape (n, length)
            Finite values.
        size : int
            The most words.
        method : {"k-means", "agglomerative"}, default "k-means"
            Agglomeration keeps its ``size`` largest clusters.
        dimensions : int, optional
            Match in this many principal components. Default: all.
        similarity : float, default 0.7
            Agglomeration stops below this mean correlation between two clusters.
        seed : int, default 0
            Fixes the start of k-means.
        jobs : int, optional
            Threads for agglomeration. Default: the cores available to the process.

        Returns
        -------
        Codebook

        Examples
        --------
        >>> len(pw.Codebook.learn(np.eye(4), 3))
        3
        """
        require(
            method in ("k-means", "agglomerative"),
            f"There is no clustering {method!r}; choose k-means or agglomerative.",
        )
        descriptors = np.asarray(descriptors, np.float32)
        require(
            descriptors.ndim == 2 and descriptors.size,
            "There are no descriptors to learn words from.",
        )
        require(
            np.isfinite(descriptors).all() and size >= 1,
            "Descriptors must be finite, and the size at least 1.",
        )
        with single_threaded_algebra():
            mean, projection, _ = fit_pca(descriptors, dimensions)
            rows = (descriptors - mean) @ projection
        variance = float(rows.var(axis=0).sum())
        if method == "k-means":
            reach = 0.0
            words = kmeans(rows, size, seed)
            if len(rows) < size:
                warn(
                    f"There are only {len(rows)} descriptors, so there are {len(words)} words, not "
                    f"{size}."
                )
        else:
            # For vectors of one length r, the squared distance is 2 r^2 (1 - correlation).
            reach = 2 * (1 - similarity) * variance
            words = _means_by_size(rows, agglomerate(rows, reach, jobs))[:size]
        _, distances = Neighbours(words)(rows[:: len(rows) // _RADIUS_SAMPLES + 1], 1)
        radius = max(float(distances.mean()), _LEAST_RADIUS * variance, 1e-12)
        return cls(words, projection, -mean @ projection, radius, reach)

    def nearest(self, descriptors: Floats, count: int = 1) -> tuple[Ints, Floats]:
        """Find each descriptor's nearest words.

        Parameters
        ----------
        descriptors : ndarray of shape (n, length)
            Of the kind that the words were learned from.
        count : int, default 1
            Words for each descriptor.

        Returns
        -------
        words, distances : ndarrays of shape (n, count)
            The words' numbers and their squared distances, the nearest first.

        Examples
        --------
        >>> words, distances = pw.Codebook.learn(np.eye(4), 4).nearest(np.eye(4))
        >>> sorted(words[:, 0].tolist())
        [0, 1, 2, 3]
        """
        return self.neighbours(self.project(descriptors), count)

    def activate(self, descriptors: Floats) -> tuple[Ints, Floats]:
        """Some near words for each descriptor, and ``p(I | e)``, which is 0 for those left out.

        With a ``reach``, up to 6 words within it share equally. Otherwise the two nearest share
        in proportion to ``exp(-4 d^2 / radius)``, unless the second would get very little.

        Parameters
        ----------
        descriptors : ndarray of shape (n, length)
            Of the kind that the words were learned from.

        Returns
        -------
        words, chances : ndarrays of shape (n, 6) with a ``reach``, and otherwise (n, 2)

        Examples
        --------
        >>> pw.Codebook.learn(np.eye(4), 4).activate(np.eye(4))[1][0]
        array([1., 0.], dtype=float32)
        """
        words, distances = self.nearest(descriptors, _WORDS_IN_REACH if self.reach else 2)
        if self.reach:
            weights = (distances <= self.reach).astype(np.float32)
        else:
            weights = np.exp((distances[:, :1] - distances) * np.float32(_SHARPNESS / self.radius))
            weights[weights < _LEAST_SHARE] = 0
        return words, weights / np.maximum(weights.sum(axis=1, keepdims=True), 1)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Give the arrays for a model file, by name.

        Returns
        -------
        dict of arrays

        Examples
        --------
        >>> codebook = pw.WordHistogram(words=8).fit(["photo.png"]).codebook_
        >>> len(codebook.arrays()["codebook.words"])
        8
        """
        parts = {
            "words": self.words,
            "projection": self.projection,
            "shift": self.shift,
            "radius": np.array([self.radius, self.reach]),
        }
        return {f"codebook.{name}": array for name, array in parts.items()}

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        """Read and check what `arrays` gave.

        Parameters
        ----------
        file : ModelFile
            The file, or the part of it, that holds the arrays.

        Returns
        -------
        Codebook

        Examples
        --------
        >>> from partwise.core.model_file import ModelFile
        >>> codebook = pw.WordHistogram(words=8).fit(["photo.png"]).codebook_
        >>> len(pw.Codebook.from_file(ModelFile("words", {}, codebook.arrays())).words)
        8
        """
        words = file.array("codebook.words", np.float32, None, None)
        projection = file.array("codebook.projection", np.float32, None, words.shape[1])
        radius, reach = file.array("codebook.radius", np.float64, 2).tolist()
        require(words.size and projection.size and radius > 0, "its codebook is empty")
        shift = file.array("codebook.shift", np.float32, words.shape[1])
        return cls(words, projection, shift, radius, reach)


def _means_by_size(rows: Floats, labels: Ints) -> Floats:
    """The mean of each cluster, the largest cluster first."""
    counts = np.bincount(labels)
    sums = np.zeros((len(counts), rows.shape[1]))
    np.add.at(sums, labels, rows)
    return (sums / counts[:, None])[np.argsort(-counts, kind="stable")].astype(np.float32)
