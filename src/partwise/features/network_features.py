"""The cells of the pretrained network, as a dense extractor."""

from collections.abc import Sequence
from dataclasses import InitVar, dataclass
from functools import cached_property, partial
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Floats
from partwise.core.files import PathLike
from partwise.features.checked import CheckedExtractor
from partwise.imaging.filters import as_colour
from partwise.imaging.octaves import Octaves
from partwise.network import mobilenet
from partwise.network.graph import Graph, Program, Tensor
from partwise.network.pretrained import load_weights

_HALOS = {8: 6, 16: 9}  # cells that the receptive field reaches beyond its own, at each stride
_SOFTENING = 10.0  # added to a cell's length, which is about 50, before dividing by it
_REFERENCE_SIDE = 256  # pixels of the picture that sets the gates
_REFERENCE_DISCS = 600  # in that picture
_DISC_RADII = 3, 90  # the least and the most, in pixels


@dataclass(frozen=True, kw_only=True)
class NetworkFeatures(CheckedExtractor):
    """A middle layer of the frozen MobileNetV3, with each cell scaled to nearly unit length.

    The network's squeeze-and-excitation gates look at the whole picture. Here they are fixed at
    their values for one synthetic picture, so that a cell depends only on the pixels near it,
    and windows and tiles agree with the whole.

    Parameters
    ----------
    cell_size : int, default 8
        From 2 to 64 pixels. The picture is resized so that a cell has ``stride`` pixels.
    stride : {8, 16}, default 8
        Chooses the layer, which has 40 or 112 channels.
    network : str or Path, optional
        A folder that holds the pretrained network's ``model.safetensors``. Default: fetch it once
        from the Hugging Face hub.
    weights : mapping of arrays, optional
        The ``weights`` of another `NetworkFeatures`, in place of ``network``.

    References
    ----------
    Girshick, Iandola, Darrell and Malik, "Deformable Part Models are Convolutional Neural
    Networks", CVPR 2015.

    Examples
    --------
    >>> pw.NetworkFeatures()(pw.as_image("photo.png")).shape
    (20, 25, 40)
    """

    cell_size: Annotated[int, Meta(ge=2, le=64)] = 8
    stride: Literal[8, 16] = 8
    # These two are no settings: a file keeps the weights as arrays, and never the folder.
    network: InitVar[PathLike | None] = None
    weights: InitVar[Any] = None

    def __post_init__(self, network: PathLike | None, weights: Any) -> None:
        super().__post_init__()
        object.__setattr__(self, "weights", weights or _with_fixed_gates(load_weights(network)))

    @property
    def halo(self) -> int:
        return _HALOS[self.stride]

    @cached_property
    def _program(self) -> Program:
        return Program(partial(_layer_graph, vars(self)["weights"], self.stride))

    def __call__(self, image: Floats) -> Floats:
        return self.describe_batch(image[None])[0]

    def describe_batch(self, images: Floats) -> Floats:
        """Describe pictures of one size in one run of the network.

        Parameters
        ----------
        images : float32 ndarray of shape (n, bands, height, width)
            With values in 0..255.

        Returns
        -------
        ndarray of shape (n, rows, columns, channels)

        Examples
        --------
        >>> pw.NetworkFeatures().describe_batch(np.zeros((5, 1, 16, 24), np.float32)).shape
        (5, 2, 3, 40)
        """
        return _normalised(self._cells(images))

    def describe_scales(
        self, image: Floats, levels: Sequence[tuple[float, int, int]]
    ) -> list[Floats]:
        """Describe a picture once, and interpolate the grids of slightly smaller copies.

        Parameters
        ----------
        image : float32 ndarray of shape (bands, height, width)
            At least one cell, with values in 0..255.
        levels : list of (scale, rows, columns)
            The factor by which each copy is resized, and the shape of its grid.

        Returns
        -------
        list of ndarrays of shape (rows, columns, channels)

        References
        ----------
        Dollar, Appel, Belongie and Perona, "Fast Feature Pyramids for Object Detection",
        TPAMI 36(8), 2014.

        Examples
        --------
        >>> levels = [(1.0, 20, 25), (0.8, 16, 20)]
        >>> pw.NetworkFeatures().describe_scales(pw.as_image("photo.png"), levels)[1].shape
        (16, 20, 40)
        """
        (cells,) = self._cells(image[None])
        grids = []
        for scale, rows, columns in levels:
            by_rows = _interpolated(cells, scale, rows).swapaxes(0, 1)
            grids.append(_normalised(_interpolated(by_rows, scale, columns).swapaxes(0, 1)))
        return grids

    def _cells(self, images: Floats) -> Floats:
        stride = self.stride
        rows, columns = (side // self.cell_size for side in images.shape[2:])
        if not rows * columns * len(images):
            return np.zeros((len(images), rows, columns, mobilenet.DEPTHS[stride]), np.float32)
        zoom = stride / self.cell_size
        shift = stride // 2  # the network centres each cell on its first pixel
        pixels = [
            as_colour(Octaves(image).resize(zoom, rows * stride, columns * stride, shift, shift))
            for image in images
        ]
        return self._program(pixels=np.array(pixels))[0]


def _normalised(cells: Floats) -> Floats:
    return cells / (np.linalg.norm(cells, axis=-1, keepdims=True) + _SOFTENING)


def _interpolated(cells: Floats, scale: float, count: int) -> Floats:
    """The first ``count`` rows of a grid that is resized by ``scale``."""
    last = len(cells) - 1
    places = np.clip((np.arange(count) + 0.5) / scale - 0.5, 0, last)
    before = places.astype(int)
    after = np.minimum(before + 1, last)
    shares = (places - before).astype(np.float32)[:, None, None]
    return (1 - shares) * cells[before] + shares * cells[after]


def _layer_graph(weights: mobilenet.Weights, stride: int) -> Any:
    graph = Graph()
    pixels = graph.input("pixels", "n", 3, "height", "width")
    layer = mobilenet.describe(pixels, weights, last_stride=stride)[stride]
    return graph.finish({"cells": layer.op("Transpose", perm=[0, 2, 3, 1])})


def _with_fixed_gates(weights: mobilenet.Weights) -> mobilenet.Weights:
    """Weights whose gates ignore the picture, and stay as they are for `_dead_leaves`."""
    graph = Graph()
    excitations: dict[str, Tensor] = {}
    pixels = graph.input("pixels", 1, 3, _REFERENCE_SIDE, _REFERENCE_SIDE)
    mobilenet.describe(pixels, weights, max(_HALOS), excitations)
    values = Program(partial(graph.finish, excitations))(pixels=_dead_leaves()[None])
    fixed = dict(weights)
    for layer, excitation in zip(excitations, values, strict=True):
        fixed[f"{layer}.weight"] = np.zeros_like(weights[f"{layer}.weight"])
        fixed[f"{layer}.bias"] = excitation.ravel().astype(np.float16)
    return fixed


def _dead_leaves() -> Floats:
    """Overlapping discs of all sizes, which have about the statistics of photographs."""
    rng = np.random.default_rng(0)
    y, x = np.ogrid[:_REFERENCE_SIDE, :_REFERENCE_SIDE]
    picture = np.full((3, _REFERENCE_SIDE, _REFERENCE_SIDE), 128, np.float32)
    for radius in rng.permutation(np.geomspace(*_DISC_RADII, _REFERENCE_DISCS)):
        centre_x, centre_y = rng.uniform(0, _REFERENCE_SIDE, 2)
        colour = rng.uniform(40, 215) + rng.uniform(-40, 40, (3, 1))
        picture[:, (x - centre_x) ** 2 + (y - centre_y) ** 2 < radius**2] = colour
    return picture
