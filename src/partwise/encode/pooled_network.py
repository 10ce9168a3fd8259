"""A whole picture as the mean of the pretrained network's cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from partwise.core.arrays import Floats
from partwise.core.dataset import ImageLike
from partwise.encode.encoder import Encoder
from partwise.imaging.filters import as_colour
from partwise.imaging.octaves import Octaves
from partwise.network import mobilenet
from partwise.network.graph import Graph, Program
from partwise.network.pretrained import load_weights

_SIDE = 224  # pixels, to which every picture is resized
_SHARES = {32: 1.0, 16: 0.6}  # the length of the pooled layer at each stride, before joining


@dataclass(kw_only=True, eq=False, repr=False)
class PooledNetwork(Encoder):
    """The mean cell of the frozen MobileNetV3's last layer, joined by that of a middle layer.

    The picture is resized to 224 x 224 pixels. With ``a`` the 960 means of the last layer and
    ``b`` the 112 of the middle one, the vector is ``(a / |a|, 0.6 b / |b|)``, at unit length.

    Parameters
    ----------
    network : str or Path, optional
        A folder that holds the pretrained network's ``model.safetensors``. Default: fetch it once
        from the Hugging Face hub.
    jobs : int, optional
        Threads. Default: the cores available to the process.

    Attributes
    ----------
    weights_ : mapping of float16 arrays
        The network's, which `fit` loads. Nothing is learned from the pictures.

    References
    ----------
    Razavian, Azizpour, Sullivan and Carlsson, "CNN Features off-the-shelf: an Astounding Baseline
    for Recognition", CVPR Workshops 2014.

    Examples
    --------
    >>> pw.PooledNetwork().fit_transform(["photo.png"]).shape
    (1, 1072)
    """

    network: Any = None
    jobs: int | None = None

    _learned = "weights_"

    def _learn(self, pictures: Sequence[ImageLike]) -> None:
        self._adopt(load_weights(self.network))

    def _adopt(self, weights: mobilenet.Weights) -> None:
        self.weights_ = weights
        self._program = Program(partial(_layers_graph, weights))

    def _length(self) -> int:
        return sum(mobilenet.DEPTHS[stride] for stride in _SHARES)

    def _encode(self, image: Floats) -> Floats:
        return np.concatenate([layer.mean(axis=(1, 2)) for layer in self._layers(image)])

    def _layers(self, image: Floats) -> list[Floats]:
        """Maps (channels, rows, columns), scaled so that their means make up the vector."""
        picture = Octaves(image)
        pixels = as_colour(picture.crop((0, 0, *picture.size), _SIDE, _SIDE))
        layers = self._program(pixels=pixels[None])
        joined_length = np.linalg.norm([*_SHARES.values()])
        scaled = []
        for (layer,), share in zip(layers, _SHARES.values(), strict=True):
            length = np.linalg.norm(layer.mean(axis=(1, 2))) + 1e-12
            scaled.append(layer * np.float32(share / joined_length / length))
        return scaled


def _layers_graph(weights: mobilenet.Weights) -> Any:
    graph = Graph()
    layers = mobilenet.describe(graph.input("pixels", 1, 3, _SIDE, _SIDE), weights)
    return graph.finish({f"stride{stride}": layers[stride] for stride in _SHARES})
