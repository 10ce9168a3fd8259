"""How a data set's objects lie: upright, or every way, as from the air and under a microscope."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from partwise.core.arrays import Floats
from partwise.core.boxes import centres, rotation, sizes, wrapped
from partwise.core.dataset import Sample
from partwise.features.dense import FeatureSpace
from partwise.features.hog31 import HOG31
from partwise.imaging.octaves import Octaves

_CELLS = 8  # along each side of an object's descriptor
_PICTURES = 60
_OBJECTS_A_PICTURE = 4
QUARTERS = 0, 90, 180, 270
EIGHTHS = 0, 45, 135, 270
_ASKEW = 10  # degrees from a quarter turn, from which a box is turned
_LEAST_ASKEW = 0.1  # the share of such boxes, from which labels are of the turned kind
_MOST_UPRIGHT = 0.8  # the share of the objects that may match their class better as they lie
_MOST_UPRIGHT_OF_A_CLASS = 0.95
_MOSTLY = 0.8
_TELLING_CLASS = 6  # objects, from which a class is asked on its own


# What a trained model does about angles. It finds upright objects, unless asked for angles; or it
# searches all angles; or it finds objects at any angle, in upright boxes or in turned ones.
Turning = Literal["upright", "searched", "any", "predicted"]


def have_turned_boxes(samples: Sequence[Sample]) -> bool:
    angles = np.concatenate([sample.angles[~sample.ignore] for sample in samples])
    return bool(np.count_nonzero(np.abs(wrapped(angles, 90)) > _ASKEW) > _LEAST_ASKEW * len(angles))


def are_tall(samples: Sequence[Sample]) -> bool:
    """Whether most labels take the longer side of their box for its height."""
    extents = np.concatenate([sizes(sample.turned_boxes[0]) for sample in samples])
    return bool(np.mean(extents[:, 1] > extents[:, 0]) > _MOSTLY)


def lie_every_way(samples: Sequence[Sample], turns: Sequence[int] = QUARTERS) -> bool:
    """Whether objects that are turned by these angles look as much like their class as they did.

    An object is compared with those of other pictures, since neighbours often lie alike.
    """
    if not any((~sample.ignore).any() for sample in samples):
        return False
    shares, labels = upright_shares(samples, turns)
    by_class = [shares[labels == label] for label in np.unique(labels)]
    telling = [rows.mean() for rows in by_class if len(rows) >= _TELLING_CLASS]
    return bool(
        len(shares) >= _TELLING_CLASS
        and shares.mean(axis=0).max() <= _MOST_UPRIGHT
        and max(telling, default=0) <= _MOST_UPRIGHT_OF_A_CLASS
    )


def upright_shares(samples: Sequence[Sample], turns: Sequence[int]) -> tuple[Floats, np.ndarray]:
    """For each object and each turn: 1 if it matches its class better unturned, or else 0."""
    space = FeatureSpace(HOG31(cell_size=4))
    labelled = [sample for sample in samples if (~sample.ignore).any()]
    chosen = labelled[:: len(labelled) // (_PICTURES + 1) + 1]
    quota = max(_OBJECTS_A_PICTURE, _PICTURES // len(chosen))
    descriptors, labels, pictures = [], [], []
    for number, sample in enumerate(chosen):
        rows = np.flatnonzero(~sample.ignore)
        rows = rows[:: (len(rows) - 1) // quota + 1]
        descriptors.append(_turned_descriptors(space, sample, rows, turns))
        labels += sample.labels[rows].tolist()
        pictures += [number] * len(rows)
    turned = np.concatenate(descriptors)
    sources = np.array(pictures if len(chosen) > 2 else range(len(labels)))
    comparable = (np.array(labels)[:, None] == labels) & (sources[:, None] != sources)
    correlations = np.einsum("otd,pd->otp", turned, turned[:, 0], optimize=True)
    likeness = np.where(comparable[:, None], correlations, -1).max(axis=2)
    asked = comparable.any(axis=1)
    return (likeness[asked, :1] > likeness[asked, 1:]).astype(np.float32), np.array(labels)[asked]


def _turned_descriptors(
    space: FeatureSpace, sample: Sample, rows: np.ndarray, turns: Sequence[int]
) -> Floats:
    """Of the square around each box, in shape (objects, turns, length), with unit length."""
    boxes = np.repeat(sample.boxes[rows], len(turns), axis=0)
    linear = rotation(np.tile(turns, len(rows))) * sizes(boxes).max(axis=1)[:, None, None] / _CELLS
    origins = centres(boxes) - linear.sum(axis=2) * _CELLS / 2
    matrices = np.concatenate([linear, origins[..., None]], axis=2)
    windows = space.cut_windows(Octaves.of(sample.image).grey(), matrices, _CELLS, _CELLS)
    features = windows[..., : space.channels].reshape(len(rows), len(turns), -1)
    features = features - features.mean(axis=2, keepdims=True)
    return features / (np.linalg.norm(features, axis=2, keepdims=True) + 1e-6)
