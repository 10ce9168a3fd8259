"""The detector with small networks of local receptive fields."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Bools, Doubles, Floats
from partwise.core.boxes import Size, around
from partwise.core.model_file import ModelFile
from partwise.core.workers import parallel_map
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.imaging.octaves import Octaves
from partwise.scanners.patches.cascade import Cascade
from partwise.scanners.patches.lighting import correct_lighting
from partwise.scanners.patches.network import Network
from partwise.scanners.patches.patch_detector import GatedDetector
from partwise.scanners.patches.patch_examples import warp_patches
from partwise.scanners.patches.patch_training import labelled_rows
from partwise.scanners.patches.patch_view import (
    STRIDE,
    Band,
    PatchClassifier,
    Patches,
    PatchView,
    batches,
    cut_patches,
)
from partwise.training.augment import window_matrices

_STEPS = 1200  # of training, in each round
_DIRECTIONS = np.radians(np.arange(0, 360, 10))  # of the router's outputs
_ROUTER_UNITS = 64  # hidden ones
_ROUTER_VIEWS = 20_000  # turned windows that it learns from
_ANGLE_SLACK = 5  # degrees by which a routed window may lie outside the range that is sought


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

    def write(self, file: ModelFile) -> None:
        file.put_all("network", self.networks)
        if self.router:
            file.part("router").put(self.router)


def _turned_patches(plane: Floats, middles: Doubles, degrees: Doubles, size: Size) -> Patches:
    boxes = around(middles, np.broadcast_to(size, middles.shape))
    matrices = window_matrices(boxes, np.array([0.0, 0, *size]), turns=degrees)
    return warp_patches(Octaves(plane[None]), matrices, size)


def _learn_router(positives: Patches, rng: np.random.Generator) -> Network:
    _, height, width = positives.shape
    count = min(_ROUTER_VIEWS, 4 * len(positives))
    degrees = rng.uniform(0, 360, count)
    picks = rng.integers(len(positives), size=count)
    # The corners of a turned window show its neighbours in the stack, which serve as background.
    margin = max(height, width) // 4 + 1
    stack = np.pad(positives[picks], ((0, 0), (0, 0), (margin, margin)), mode="reflect")
    middles = np.column_stack(
        [np.full(count, margin + width / 2), height * (np.arange(count) + 0.5)]
    )
    plane = stack.reshape(count * height, -1).astype(np.float32)
    turned = _turned_patches(plane, middles, -degrees, (width, height))
    cosines = np.cos(np.radians(degrees)[:, None] - _DIRECTIONS)
    targets = np.exp(6 * (cosines - 1)).astype(np.float32)
    router = Network.random(np.ones((height * width, _ROUTER_UNITS), bool), len(_DIRECTIONS), rng)
    return router.trained(correct_lighting(turned), targets, _STEPS, rng)


@dataclass(kw_only=True, eq=False)
class RowleyDetector(GatedDetector):
    """Correct each window's lighting, and let small networks arbitrate.

    A hidden unit sees a quarter, a small square or a stripe of the window. With networks ``n``::

        score = min_n  v_n . tanh(W_n x + b_n) + c_n

    Parameters
    ----------
    networks : int, default 2
        How many must agree, 1 to 8.
    copies : int, default 5
        Hidden units for each of the 26 receptive fields, 1 to 32.
    router : bool, default False
        Also learn a network that tells a window's angle. A search over ``angles`` then turns
        each window upright, where it would otherwise scan the picture once for each angle.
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
        For each window shape, its gate and its networks.

    References
    ----------
    Rowley, Baluja and Kanade, "Neural Network-Based Face Detection", PAMI 20(1), 1998, and
    "Rotation Invariant Neural Network-Based Face Detection", CVPR 1998.

    Examples
    --------
    >>> model = pw.RowleyDetector(side=12, networks=1, copies=1)
    >>> model.fit(pw.read_dataset("train.json")[:1]).classes_
    ['flag']
    """

    method: ClassVar[str] = "rowley"

    networks: Annotated[int, Meta(ge=1, le=8)] = 2
    copies: Annotated[int, Meta(ge=1, le=32)] = 5
    router: bool = False

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Two networks of 78 hidden units at every window, and the router."""
        return {"copies": 3, "router": True, "gate": False, "shapes": 1}

    def _learn(
        self, positives: Patches, negatives: Patches, earlier: Any, rng: np.random.Generator
    ) -> Committee:
        rows, targets = labelled_rows(correct_lighting, positives, negatives)
        if earlier is None:
            fields = receptive_fields(positives.shape[1], positives.shape[2], self.copies)
            networks = [Network.random(fields, 1, rng) for _ in range(self.networks)]
            earlier = Committee(networks, _learn_router(positives, rng) if self.router else None)
        steps = min(_STEPS, len(rows) // 24)
        networks = [network.trained(rows, targets, steps, rng) for network in earlier.networks]
        return Committee(networks, earlier.router)

    def _restore(self, file: ModelFile, size: Size) -> PatchClassifier:
        pixels = size[0] * size[1]
        networks = file.get_all(Network, "network", [{}] * self.networks, inputs=pixels, outputs=1)
        if not self.router:
            return Committee(networks)
        router = file.part("router").get(Network, inputs=pixels, outputs=len(_DIRECTIONS))
        return Committee(networks, router)

    def _propose(self, picture: Octaves, search: SearchOptions, floors: Doubles) -> Candidates:
        if self.router and search.angles:  # one routed scan serves all angles
            return self._proposer(search)(picture.grey(), floors, search.jobs)
        return super()._propose(picture, search, floors)

    def _windows(
        self, view: PatchView, picture: Octaves, search: SearchOptions, jobs: int | None
    ) -> Candidates:
        if not (self.router and search.angles):
            return super()._windows(view, picture, search, jobs)
        least, most = np.add(search.angles, [-_ANGLE_SLACK, _ANGLE_SLACK])
        size = view.cascade.size
        committee = view.classifier
        assert isinstance(committee, Committee)

        def route(band: Band) -> Doubles:
            plane = band.pixels(picture)
            every, _ = Cascade(size).scan(plane, (STRIDE, STRIDE), view.least_contrast)
            rows = []
            for batch in batches(every):
                angles = (committee.angles(cut_patches(plane, batch, size)) - least) % 360 + least
                places, angles = batch[angles <= most], angles[angles <= most]
                middles = np.add(places, np.divide(size, 2), dtype=float)
                scores = view.judge(_turned_patches(plane, middles, angles, size))
                table = np.column_stack([view.boxes(band, places), view.scaled(scores), angles])
                rows.append(table[view.passes(scores)])
            return np.concatenate(rows)

        bands = view.bands(picture, search.scale_step, search.min_size, search.max_size)
        table = np.concatenate([np.empty((0, 6)), *parallel_map(route, bands, jobs)])
        return Candidates.of_class(view.label, table[:, :4], table[:, 4], angles=table[:, 5])
