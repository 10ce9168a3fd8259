"""The detector with small networks of local receptive fields."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Bools, Doubles, Floats
from partwise.core.boxes import Size, rotation
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.core.workers import parallel_map
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.imaging.octaves import Octaves
from partwise.scanners.patches.cascade import Cascade
from partwise.scanners.patches.lighting import correct_lighting
from partwise.scanners.patches.network import Network
from partwise.scanners.patches.patch_detector import PatchDetector
from partwise.scanners.patches.patch_examples import warp_patches
from partwise.scanners.patches.patch_training import PatchRecipe, labelled_rows
from partwise.scanners.patches.patch_view import (
    STRIDE,
    Band,
    PatchClassifier,
    Patches,
    PatchView,
    cut_patches,
)
from partwise.scanners.patches.storage import network_arrays, unpack_network

_STEPS = 1200
_DIRECTIONS = np.radians(np.arange(0, 360, 10))
_ROUTER_UNITS, _ROUTER_VIEWS = 64, 20_000


def receptive_fields(height: int, width: int, copies: int) -> Bools:
    """Which pixels each hidden unit sees: 4 quarters, 16 small squares, and 6 stripes across."""
    y, x = (np.indices((height, width)).reshape(2, -1) + 0.5) / [[height], [width]]
    squares = [
        (x * count // 1 == column) & (y * count // 1 == row)
        for count in (2, 4)
        for row, column in np.ndindex(count, count)
    ]
    stripes = [(y >= top) & (y < top + 0.25) for top in np.linspace(0, 0.75, 6)]
    return np.repeat(np.transpose(squares + stripes), copies, axis=1)


@dataclass(frozen=True, eq=False)
class Committee:
    """Networks that must all agree, and perhaps the router that tells a window's angle."""

    networks: list[Network]
    router: Network | None = None

    def __call__(self, windows: Patches) -> Floats:
        rows = correct_lighting(windows)
        return np.min([network(rows)[:, 0] for network in self.networks], axis=0)

    def angles(self, windows: Patches) -> Doubles:
        """Each output votes for its own direction."""
        assert self.router
        votes = 1 + np.tanh(self.router(correct_lighting(windows)) / 2)
        return np.degrees(np.angle(votes @ np.exp(1j * _DIRECTIONS)))

    def arrays(self) -> dict[str, NDArray[Any]]:
        arrays = network_arrays("router", self.router) if self.router else {}
        for number, network in enumerate(self.networks):
            arrays |= network_arrays(f"network.{number}", network)
        return arrays


def _about_middles(degrees: Doubles, middles: Doubles, size: Size) -> Doubles:
    """Matrices for windows that are turned about these points."""
    linear = rotation(degrees)
    return np.concatenate([linear, (middles - linear @ np.divide(size, 2))[..., None]], axis=2)


def _learn_router(positives: Patches, rng: np.random.Generator) -> Network:
    count, (_, height, width) = min(_ROUTER_VIEWS, 4 * len(positives)), positives.shape
    degrees, picks = rng.uniform(0, 360, count), rng.integers(len(positives), size=count)
    # The corners of a turned window show its neighbours in the stack, which serve as background.
    margin = max(height, width) // 4 + 1
    stack = np.pad(positives[picks], ((0, 0), (0, 0), (margin, margin)), mode="reflect")
    middles = np.column_stack(
        [np.full(count, margin + width / 2), height * (np.arange(count) + 0.5)]
    )
    picture = Octaves(stack.reshape(1, count * height, -1).astype(np.float32))
    turned = warp_patches(
        picture, _about_middles(-degrees, middles, (width, height)), (width, height)
    )
    targets = np.exp(6 * (np.cos(np.radians(degrees)[:, None] - _DIRECTIONS) - 1)).astype(
        np.float32
    )
    router = Network.random(np.ones((height * width, _ROUTER_UNITS), bool), len(_DIRECTIONS), rng)
    return router.trained(correct_lighting(turned), targets, _STEPS, rng)


@dataclass(kw_only=True, eq=False)
class RowleyDetector(PatchDetector):
    """Correct each window's lighting, and let small networks arbitrate.

    A hidden unit sees a quarter, a small square or a stripe of the window. With networks ``n``::

        score = min_n  v_n . tanh(W_n x + b_n) + c_n

    Parameters
    ----------
    networks : how many must agree
    copies : hidden units for each of the 26 receptive fields
    router : also learn a network that tells a window's angle. A search over ``angles`` then turns
        each window upright, where it would otherwise scan the picture once for each angle.
    gate : first reject most windows with a cascade of 45 Haar-like features.

    The other settings are `CascadeDetector`'s.

    References
    ----------
    Rowley, Baluja and Kanade, "Neural Network-Based Face Detection", PAMI 20(1), 1998, and
    "Rotation Invariant Neural Network-Based Face Detection", CVPR 1998.
    """

    method: ClassVar[str] = "rowley"

    networks: int = 2
    copies: int = 5
    router: bool = False
    gate: bool = True

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Two networks of 78 hidden units at every window, and the router."""
        recipe: dict[str, Any] = {"copies": 3, "router": True, "gate": False, "shapes": 1}
        return recipe

    def _recipe(self, mirror: bool) -> PatchRecipe:
        require(self.networks in range(1, 9), f"networks is {self.networks}, not 1 to 8.")
        require(self.copies in range(1, 33), f"copies is {self.copies}, not 1 to 32.")
        return PatchRecipe(mirror=mirror, seed=self.seed, learn=self._learn, gate=self.gate)

    def _learn(
        self, positives: Patches, negatives: Patches, earlier: Any, rng: np.random.Generator
    ) -> Committee:
        rows, targets = labelled_rows(correct_lighting, positives, negatives)
        if earlier is None:
            fields = receptive_fields(positives.shape[1], positives.shape[2], self.copies)
            networks = [Network.random(fields, 1, rng) for _ in range(self.networks)]
            earlier = Committee(networks, _learn_router(positives, rng) if self.router else None)
        steps = min(_STEPS, len(rows) // 24)
        return replace(
            earlier, networks=[own.trained(rows, targets, steps, rng) for own in earlier.networks]
        )

    def _restore(self, file: ModelFile, size: Size) -> PatchClassifier:
        pixels = size[0] * size[1]
        require(self.networks in range(1, 9), "its number of networks is out of range")
        return Committee(
            [unpack_network(file.part(f"network.{k}"), pixels, 1) for k in range(self.networks)],
            unpack_network(file.part("router"), pixels, len(_DIRECTIONS)) if self.router else None,
        )

    def _propose(self, picture: Octaves, search: SearchOptions, floors: Doubles) -> Candidates:
        if self.router and search.angles:  # one routed scan serves all angles
            return self._proposer(search)(picture.grey(), floors, search.jobs)
        return super()._propose(picture, search, floors)

    def _windows(
        self, view: PatchView, picture: Octaves, search: SearchOptions, jobs: int | None
    ) -> Candidates:
        if not (self.router and search.angles):
            return super()._windows(view, picture, search, jobs)
        (least, most), size, committee = search.angles, view.cascade.size, view.classifier
        assert isinstance(committee, Committee)

        def route(band: Band) -> Doubles:
            plane, rows = band.pixels(picture), [np.empty((0, 6))]
            every, _ = Cascade(size).scan(plane, (STRIDE, STRIDE), view.least_contrast)
            for places in np.split(every, range(1024, len(every), 1024)):
                angles = (
                    (committee.angles(cut_patches(plane, places, size)) - least + 5) % 360
                    + least
                    - 5
                )
                places, angles = places[angles <= most + 5], angles[angles <= most + 5]
                matrices = _about_middles(
                    angles, np.add(places, np.divide(size, 2), dtype=float), size
                )
                scores = view.judge(warp_patches(Octaves(plane[None]), matrices, size))
                table = np.column_stack([view.boxes(band, places), view.scaled(scores), angles])
                rows.append(table[scores > view.floor])
            return np.concatenate(rows)

        bands = view.bands(picture, search.scale_step, search.min_size, search.max_size)
        table = np.concatenate([np.empty((0, 6)), *parallel_map(route, bands, jobs)])
        return Candidates.of_class(view.label, table[:, :4], table[:, 4], angles=table[:, 5])
