"""The detector that measures a window's distances to prototypes."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Floats
from partwise.core.boxes import Size
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.learn.clustering import kmeans
from partwise.scanners.patches.lighting import correct_lighting
from partwise.scanners.patches.network import Network
from partwise.scanners.patches.patch_detector import PatchDetector
from partwise.scanners.patches.patch_training import PatchRecipe, labelled_rows
from partwise.scanners.patches.patch_view import PatchClassifier, Patches
from partwise.scanners.patches.storage import network_arrays, unpack_network

_SUBSPACE = 160  # principal components of all windows, within which the clusters are modelled
_UNITS, _STEPS = 48, 2500


@dataclass(frozen=True, eq=False)
class Prototypes:
    """Gaussian clusters, the objects' first, and a network on the distances to them.

    ``basis`` (pixels, subspace) holds the clusters' ``means`` and their principal ``axes``
    (clusters, subspace, axes), with their ``variances``.
    """

    basis: Floats
    means: Floats
    axes: Floats
    variances: Floats
    scaling: Floats  # the mean of the distances, then the matrix that whitens them
    network: Network

    def distances(self, rows: Floats) -> Floats:
        """To each cluster: Mahalanobis within its axes, and Euclidean to their span."""
        points, clusters = rows @ self.basis, len(self.means)
        along = points @ self.axes.transpose(1, 0, 2).reshape(points.shape[1], -1)
        along = along.reshape(len(rows), *self.variances.shape)
        along -= np.einsum("kd,kda->ka", self.means, self.axes)
        along *= along
        whole = np.einsum("nd,nd->n", rows, rows)[:, None] - 2 * points @ self.means.T
        across = whole + np.sum(self.means**2, axis=1) - along.sum(axis=2)
        within = np.einsum("nka,ka->nk", along, 1 / self.variances)
        return np.stack([within, across], axis=1).reshape(len(rows), 2 * clusters)

    def __call__(self, windows: Patches) -> Floats:
        centred = self.distances(correct_lighting(windows)) - self.scaling[0]
        return self.network(centred @ self.scaling[1:])[:, 0]

    def arrays(self) -> dict[str, NDArray[Any]]:
        own = {name: array for name, array in vars(self).items() if name != "network"}
        return own | network_arrays("network", self.network)


def _principal_axes(rows: Floats, count: int) -> tuple[Floats, Floats]:
    values, vectors = np.linalg.eigh((rows.T @ rows).astype(np.float64) / max(len(rows), 1))
    return vectors[:, ::-1][:, :count].astype(np.float32), values[::-1][:count].astype(np.float32)


def _clusters(points: Floats, count: int, rng: np.random.Generator) -> list[Floats]:
    centres = kmeans(points, min(count, max(len(points) // 100, 1)), int(rng.integers(1 << 30)))
    members = np.argmax(2 * points @ centres.T - np.sum(centres**2, axis=1), axis=1)
    return [points[members == own] for own in np.unique(members)]


@dataclass(kw_only=True, eq=False)
class SungPoggioDetector(PatchDetector):
    """Model objects and their look-alikes as Gaussian clusters, and classify by the distances.

    To a cluster with mean ``m`` and principal axes ``E``, a window ``x`` has two::

        D1 = sum_a (E_a . (x - m))^2 / variance_a,    D2 = |x - m|^2 - |E (x - m)|^2

    A small network turns all of them into a score.

    Parameters
    ----------
    prototypes : clusters of each kind
    axes : of each cluster
    gate : first reject most windows with a cascade of 45 Haar-like features. The paper does not.

    The other settings are `CascadeDetector`'s.

    References
    ----------
    Sung and Poggio, "Example-Based Learning for View-Based Human Face Detection", PAMI 20(1), 1998.
    """

    method: ClassVar[str] = "sung-poggio"

    prototypes: int = 12
    axes: int = 40
    gate: bool = True

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Six prototypes of each kind with 75 axes, at every window."""
        recipe: dict[str, Any] = {"prototypes": 6, "axes": 75, "gate": False, "shapes": 1}
        return recipe

    def _recipe(self, mirror: bool) -> PatchRecipe:
        require(self.prototypes in range(1, 101), f"prototypes is {self.prototypes}, not 1 to 100.")
        require(self.axes in range(1, _SUBSPACE), f"axes is {self.axes}, not 1 to {_SUBSPACE - 1}.")
        return PatchRecipe(mirror=mirror, seed=self.seed, learn=self._learn, gate=self.gate)

    def _learn(
        self, positives: Patches, negatives: Patches, earlier: Any, rng: np.random.Generator
    ) -> Prototypes:
        rows, targets = labelled_rows(correct_lighting, positives, negatives)
        some = rows[:: len(rows) // 10_000 + 1]
        basis = earlier.basis if earlier else _principal_axes(some, _SUBSPACE)[0]
        kinds = np.split(rows @ basis, [len(positives)])
        clusters = [own for kind in kinds for own in _clusters(kind, self.prototypes, rng)]
        means = np.array([own.mean(axis=0) for own in clusters])
        axes, variances = map(
            np.array,
            zip(
                *(_principal_axes(own - own.mean(axis=0), self.axes) for own in clusters),
                strict=True,
            ),
        )
        network = Network.random(np.ones((2 * len(means), _UNITS), bool), 1, rng)
        model = Prototypes(basis, means, axes, variances.clip(0) + np.float32(0.1), means, network)
        distances = np.concatenate(
            [model.distances(own) for own in np.split(rows, range(2048, len(rows), 2048))]
        )
        # The distances rise and fall together, and it is their small differences that tell.
        middle = distances.mean(axis=0)
        directions, spreads = _principal_axes(distances - middle, len(middle))
        whitening = directions / np.sqrt(spreads.clip(0) + np.float32(1e-2))
        network = network.trained(
            (distances - middle) @ whitening, targets, min(_STEPS, len(rows) // 8), rng
        )
        return replace(model, scaling=np.vstack([middle, whitening]), network=network)

    def _restore(self, file: ModelFile, size: Size) -> PatchClassifier:
        basis = file.array("basis", np.float32, size[0] * size[1], None)
        axes = file.array("axes", np.float32, None, basis.shape[1], None)
        clusters, subspace, count = axes.shape
        variances = file.array("variances", np.float32, clusters, count)
        require(axes.size and variances.min() > 0, "a prototype has no variance")
        return Prototypes(
            basis,
            file.array("means", np.float32, clusters, subspace),
            axes,
            variances,
            file.array("scaling", np.float32, 2 * clusters + 1, 2 * clusters),
            unpack_network(file.part("network"), 2 * clusters, 1),
        )
