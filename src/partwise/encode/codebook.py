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


class Codebook:
    """Words in the space ``descriptor @ projection + shift``.

    ``radius`` is the mean squared distance from a training descriptor to its nearest word.
    ``reach``, if not 0, is the squared distance beyond which a word does not match.
    """

    def __init__(
        self, words: Floats, projection: Floats, shift: Floats, radius: float, reach: float
    ) -> None:
        self.words, self.projection, self.shift, self.radius = words, projection, shift, radius
        self.reach = reach
        self.project, self.neighbours = LinearMap(projection, shift), Neighbours(words)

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
        """Cluster descriptors (n, d) into at most ``size`` words.

        Parameters
        ----------
        method : "k-means", or "agglomerative", which keeps its ``size`` largest clusters
        dimensions : match in this many principal components. Default: all.
        similarity : agglomeration stops below this mean correlation between two clusters.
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
            words, reach = kmeans(rows, size, seed), 0.0
            if len(rows) < size:
                warn(
                    f"There are only {len(rows)} descriptors, so there are {len(words)} words, not "
                    f"{size}."
                )
        else:
            # For vectors of one length r, the squared distance is 2 r^2 (1 - correlation).
            reach = 2 * (1 - similarity) * variance
            labels = agglomerate(rows, reach, jobs)
            counts, sums = np.bincount(labels), np.zeros((labels.max() + 1, rows.shape[1]))
            np.add.at(sums, labels, rows)
            words = (sums / counts[:, None])[np.argsort(-counts, kind="stable")[:size]].astype(
                np.float32
            )
        radius = float(Neighbours(words)(rows[:: len(rows) // 5000 + 1], 1)[1].mean())
        return cls(
            words,
            projection,
            -mean @ projection,
            max(radius, 1e-3 * variance, 1e-12),
            reach,
        )

    def nearest(self, descriptors: Floats, count: int = 1) -> tuple[Ints, Floats]:
        """Each descriptor's nearest words and their squared distances, in shape (n, count)."""
        return self.neighbours(self.project(descriptors), count)

    def activate(self, descriptors: Floats) -> tuple[Ints, Floats]:
        """Some near words for each descriptor, and ``p(I | e)``, which is 0 for those left out.

        With a ``reach``, up to 6 words within it share equally. Otherwise the two nearest share
        in proportion to ``exp(-4 d^2 / radius)``, unless the second would get very little.
        """
        words, distances = self.nearest(descriptors, 6 if self.reach else 2)
        if self.reach:
            weights = (distances <= self.reach).astype(np.float32)
        else:
            weights = np.exp((distances[:, :1] - distances) * np.float32(4 / self.radius))
            weights[weights < 0.3] = 0
        return words, weights / np.maximum(weights.sum(axis=1, keepdims=True), 1)

    def arrays(self) -> dict[str, NDArray[Any]]:
        parts = {
            "words": self.words,
            "projection": self.projection,
            "shift": self.shift,
            "radius": np.array([self.radius, self.reach]),
        }
        return {f"codebook.{name}": array for name, array in parts.items()}

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        words = file.array("codebook.words", np.float32, None, None)
        projection = file.array("codebook.projection", np.float32, None, words.shape[1])
        radius, reach = file.array("codebook.radius", np.float64, 2).tolist()
        require(words.size and projection.size and radius > 0, "its codebook is empty")
        return cls(
            words,
            projection,
            file.array("codebook.shift", np.float32, words.shape[1]),
            radius,
            reach,
        )
