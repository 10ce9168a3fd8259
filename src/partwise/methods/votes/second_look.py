"""Telling classes apart by a second look at each object, enlarged to one size.

The network describes the close-up, and the products of its channels are averaged over the cells::

    B = sum_x w(x) f(x) f(x)^T,     log odds = W [B^(1/2), size] + b

That forgets where a detail lies, so a few labelled objects teach it wherever it turns up. The
background is one more class.

References
----------
Lin and Maji, "Improved Bilinear Pooling with CNNs", BMVC 2017.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import around, centres, sizes
from partwise.core.errors import require
from partwise.core.schema import Shape
from partwise.network import mobilenet
from partwise.network.graph import Tensor

STRIDE = 16  # of the layer that describes a close-up
DEPTH = mobilenet.DEPTHS[STRIDE]
MARGIN = 1.15  # a close-up's sides over its object's
MOST_STRETCH = 2.0  # between the sides of the part that a close-up shows
LEAST_CONFIDENCE = 0.1  # of a peak that is worth a second look
UNSEEN_CHANCE = 0.05  # that a fainter one is given in its place
_PRODUCTS = DEPTH * (DEPTH + 1) // 2
_ROOT_STEPS = 5
_SIZE_STEP = 0.2  # between the logarithms of the sizes that have a feature each
_LOG_SIZES = np.arange(1, 8.5, _SIZE_STEP)
_SIZE_WEIGHT = 0.1  # of such a feature; the products of two close-ups differ by about 0.5
_VOTERS_SAY = 1.0  # log odds, for the class that the voters chose


def close_up_frames(boxes: Doubles) -> Doubles:
    """The parts of a picture that close-ups of these boxes show."""
    extents = sizes(boxes)
    least = extents.max(axis=-1, keepdims=True) / MOST_STRETCH
    return around(centres(boxes), MARGIN * np.maximum(extents, least))


def close_up_matrix(frame: Doubles, turn: Doubles, side: int) -> Doubles:
    """From a close-up's points to the picture's, for a frame that is turned about its centre."""
    corner = centres(frame) - turn @ sizes(frame) / 2
    return np.column_stack([turn * sizes(frame) / side, corner])


def close_up_cells(pixels: Tensor, network: mobilenet.Weights) -> Tensor:
    """From (groups of bands, 3, side, side) to (groups, channels, cells)."""
    return mobilenet.describe(pixels, network, STRIDE)[STRIDE].op("Reshape", [0, 0, -1])


def count_features(groups: int) -> int:
    return groups * _PRODUCTS + len(_LOG_SIZES)


def _matrix_root(matrices: Tensor) -> Tensor:
    """By Newton and Schulz's iteration, for positive matrices whose trace is 1."""
    identity = np.eye(DEPTH)
    inverse_root = matrices.graph.constant(identity)
    for _ in range(_ROOT_STEPS):
        correction = inverse_root.op("MatMul", matrices) * -0.5 + 1.5 * identity
        matrices = matrices.op("MatMul", correction)
        inverse_root = correction.op("MatMul", inverse_root)
    return matrices


@dataclass(frozen=True, eq=False)
class SecondLook:
    """A close-up has ``side`` pixels a side. Its cells become ``(cell - means) * gains``."""

    side: Annotated[int, Meta(ge=STRIDE, le=512, multiple_of=STRIDE)]
    means: Annotated[Floats, Shape("groups", DEPTH)]
    gains: Annotated[Floats, Shape("groups", DEPTH)]
    weights: Annotated[NDArray[np.float16], Shape(None, "outcomes")]
    bias: Annotated[Floats, Shape("outcomes")]

    def check(self) -> None:
        features = count_features(len(self.means))
        require(len(self.weights) == features, "its second look has the wrong number of weights")

    def features(self, cells: Tensor, extents: Tensor) -> Tensor:
        """Of one close-up, given its frame's width and height. Its middle counts most."""
        count = self.side // STRIDE
        profile = np.sin(np.pi * (np.arange(count) + 0.5) / count)
        window = np.outer(profile, profile).ravel() / profile.sum() ** 2
        cells = (cells - self.means[..., None]) * self.gains[..., None]
        cells = cells.op("LpNormalization", axis=1)
        products = (cells * window).op("MatMul", cells.op("Transpose", perm=[0, 2, 1]))
        upper_half = np.ravel_multi_index(np.triu_indices(DEPTH), (DEPTH, DEPTH))
        roots = _matrix_root(products).op("Reshape", [0, -1]).op("Gather", upper_half, axis=1)
        # A close-up hides the size, by which alone two kinds of screw may differ.
        gaps = (extents.op("Log").op("ReduceMean") - _LOG_SIZES) / _SIZE_STEP
        near_sizes = (gaps * gaps * -0.5).op("Exp") * _SIZE_WEIGHT
        return roots.op("Reshape", [-1]).op("Concat", near_sizes, axis=0)

    def chances(
        self, pixels: Tensor, extents: Tensor, voted: Tensor, network: mobilenet.Weights
    ) -> Tensor:
        """Of each class, without the background's. ``voted`` is the voters' class."""
        features = self.features(close_up_cells(pixels, network), extents)
        classes = len(self.bias) - 1
        is_voted = voted.op("Equal", np.arange(classes + 1.0)).as_floats()
        log_odds = features.op("MatMul", self.weights) + self.bias + is_voted * _VOTERS_SAY
        return log_odds.op("Softmax").columns(0, classes)
