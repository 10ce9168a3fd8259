"""The detector that measures a window's distances to prototypes."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Floats
from partwise.core.boxes import Size
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.core.schema import APART, Shape
from partwise.learn.clustering import kmeans
from partwise.learn.pca import fit_pca
from partwise.scanners.patches.lighting import correct_lighting
from partwise.scanners.patches.network import Network
from partwise.scanners.patches.patch_detector import GatedDetector
from partwise.scanners.patches.patch_training import labelled_rows
from partwise.scanners.patches.patch_view import PatchClassifier, Patches, batches

_SUBSPACE = 160  # principal components of all windows, within which the clusters are modelled
_UNITS = 48  # hidden ones
_STEPS = 2500  # of training, in each round
_LEAST_VARIANCE = np.float32(0.1)  # added along each axis of a cluster
_LEAST_SCATTER = np.float32(1e-2)  # added to each variance of the distances


@dataclass(frozen=True, eq=False)
class Prototypes:
    """Gaussian clusters, the objects' first, and a network on the distances to them.

    ``basis`` (pixels, subspace) holds the clusters' ``means`` and their principal ``axes``
    (clusters, subspace, axes), with their ``variances``.
    """

    basis: Annotated[Floats, Shape("pixels", "subspace")]
    means: Annotated[Floats, Shape("clusters", "subspace")]
    axes: Annotated[Floats, Shape("clusters", "subspace", "axes")]
    variances: Annotated[Floats, Shape("clusters", "axes", above=0)]
    scaling: Annotated[Floats, Shape(None, "distances")]  # their mean, then their whitening
    network: Annotated[Network, APART]

    def check(self) -> None:
        count = 2 * len(self.means)
        require(self.axes.size, "a prototype has no variance")
        require(self.scaling.shape == (count + 1, count), "its scaling has the wrong shape")

    def distances(self, rows: Floats) -> Floats:
        """To each cluster: Mahalanobis within its axes, and Euclidean to their span."""
        points = rows @ self.basis
        along = points @ self.axes.transpose(1, 0, 2).reshape(points.shape[1], -1)
        along = along.reshape(len(rows), *self.variances.shape)
        along -= np.einsum("kd,kda->ka", self.means, self.axes)
        along *= along
        whole = np.einsum("nd,nd->n", rows, rows)[:, None] - 2 * points @ self.means.T
        across = whole + np.sum(self.means**2, axis=1) - along.sum(axis=2)
        within = np.einsum("nka,ka->nk", along, 1 / self.variances)
        return np.stack([within, across], axis=1).reshape(len(rows), 2 * len(self.means))

    def __call__(self, windows: Patches) -> Floats:
        centred = self.distances(correct_lighting(windows)) - self.scaling[0]
        return self.network(centred @ self.scaling[1:])[:, 0]

    def write(self, file: ModelFile) -> None:
        file.put(self)
        file.part("network").put(self.network)


def _clusters(points: Floats, count: int, rng: np.random.Generator) -> list[Floats]:
    centres = kmeans(points, min(count, max(len(points) // 100, 1)), int(rng.integers(1 << 30)))
    members = np.argmax(2 * points @ centres.T - np.sum(centres**2, axis=1), axis=1)
    return [points[members == number] for number in np.unique(members)]


@dataclass(kw_only=True, eq=False)
class SungPoggioDetector(GatedDetector):
    """Model objects and their look-alikes as Gaussian clusters, and classify by the distances.

    To a cluster with mean ``m`` and principal axes ``E``, a window ``x`` has two::

        D1 = sum_a (E_a . (x - m))^2 / variance_a,    D2 = |x - m|^2 - |E (x - m)|^2

    A small network turns all of them into a score.

    Parameters
    ----------
    prototypes : int, default 12
        Clusters of each kind, 1 to 100.
    axes : int, default 40
        Of each cluster, 1 to 159.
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
        For each window shape, its gate and its prototypes.

    References
    ----------
    Sung and Poggio, "Example-Based Learning for View-Based Human Face Detection", PAMI 20(1), 1998.

    Examples
    --------
    >>> model = pw.SungPoggioDetector(side=10, prototypes=2, axes=8)
    >>> model.fit(pw.read_dataset("train.json")[:1]).classes_
    ['flag']
    """

    method: ClassVar[str] = "sung-poggio"

    prototypes: Annotated[int, Meta(ge=1, le=100)] = 12
    axes: Annotated[int, Meta(ge=1, lt=_SUBSPACE)] = 40

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Six prototypes of each kind with 75 axes, at every window."""
        return {"prototypes": 6, "axes": 75, "gate": False, "shapes": 1}

    def _learn(
        self, positives: Patches, negatives: Patches, earlier: Any, rng: np.random.Generator
    ) -> Prototypes:
        rows, targets = labelled_rows(correct_lighting, positives, negatives)
        basis = (
            earlier.basis if earlier else fit_pca(rows[:: len(rows) // 10_000 + 1], _SUBSPACE).axes
        )
        clusters = [
            fit_pca(points, self.axes)
            for kind in np.split(rows @ basis, [len(positives)])
            for points in _clusters(kind, self.prototypes, rng)
        ]
        means, axes, variances = map(np.array, zip(*clusters, strict=True))
        network = Network.random(np.ones((2 * len(means), _UNITS), bool), 1, rng)
        model = Prototypes(basis, means, axes, variances + _LEAST_VARIANCE, means, network)
        distances = np.concatenate([model.distances(batch) for batch in batches(rows, 2048)])
        # The distances rise and fall together, and it is their small differences that tell.
        middle, directions, scatters = fit_pca(distances)
        whitening = directions / np.sqrt(scatters + _LEAST_SCATTER)
        steps = min(_STEPS, len(rows) // 8)
        network = network.trained((distances - middle) @ whitening, targets, steps, rng)
        return replace(model, scaling=np.vstack([middle, whitening]), network=network)

    def _restore(self, file: ModelFile, size: Size) -> PatchClassifier:
        network = file.part("network").get(Network, outputs=1)
        pixels = size[0] * size[1]
        return file.get(
            Prototypes, None, {"network": network}, pixels=pixels, distances=len(network.hidden)
        )
