"""The size of objects that were marked by dots alone.

A disc of diameter ``d`` answers most to the scale-normalised Laplacian of a Gaussian at
``sigma = d / sqrt(8)``. The size is the one at which the dots answer most above other places,
times ``d``: so a whole object wins over a crisp part of it, as it would for a matched filter.

References
----------
Lindeberg, "Feature Detection with Automatic Scale Selection", IJCV 30(2), 1998.
"""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import around, sizes
from partwise.core.dataset import UNSIZED_DOT, Sample
from partwise.core.errors import PictureError, log, require
from partwise.imaging.decode import read_header
from partwise.imaging.octaves import Octaves

_DIAMETERS = 2 ** np.arange(2.25, 9, 0.25)  # that are tried, in pixels
_PICTURES = 24  # of a class, at the most
_DOTS_A_PICTURE = 40
_PATCH_SIDE = 16
_PATCH_SIGMA = 2.2
_MOST_OF_A_PICTURE = 0.5  # a diameter over the picture's shorter side
_MOST_OF_A_GAP = 1.25  # and over the usual distance between neighbours
_CROWD = 5  # dots in a picture, from which that distance tells something


def _laplacian() -> Doubles:
    places = np.arange(_PATCH_SIDE) - (_PATCH_SIDE - 1) / 2
    squares = np.add.outer(places**2, places**2).ravel() / (2 * _PATCH_SIGMA**2)
    weights = (1 - squares) * np.exp(-squares)
    return weights - weights.mean()


def _strength(picture: Octaves, points: Doubles, diameter: float) -> float:
    """The mean size of the Laplacian at the points, over all channels."""
    stride = diameter / math.sqrt(8) / _PATCH_SIGMA
    matrices = np.tile(stride * np.eye(2, 3), (len(points), 1, 1))
    matrices[:, :, 2] = points - stride * _PATCH_SIDE / 2
    patches = picture.warp(matrices, _PATCH_SIDE, _PATCH_SIDE)
    answers = patches.reshape(len(patches), len(points), -1) @ _laplacian()
    return float(np.linalg.norm(answers, axis=0).mean())


def _diameter_in(picture: Octaves, dots: Doubles) -> float:
    from scipy.spatial import KDTree

    some = dots[:: len(dots) // _DOTS_A_PICTURE + 1]
    most = _MOST_OF_A_PICTURE * min(picture.size)
    if len(dots) >= _CROWD:
        gaps = KDTree(dots).query(some, [2])[0]
        most = min(most, _MOST_OF_A_GAP * float(np.median(gaps)))
    anywhere = np.random.default_rng(0).random((_DOTS_A_PICTURE, 2)) * picture.size
    diameters = _DIAMETERS[: max(np.count_nonzero(most >= _DIAMETERS), 1)]
    gains = [_strength(picture, some, d) - _strength(picture, anywhere, d) for d in diameters]
    return float(diameters[np.argmax(diameters * gains)])


def estimate_dot_size(samples: Sequence[Sample], label: str) -> float:
    """The median over the pictures. Boxes of the class, if there are any, tell it better."""
    boxes = [sample.objects(label) for sample in samples if sample.dots is None]
    if sum(map(len, boxes)):
        return float(np.median(sizes(np.concatenate(boxes))))
    dotted = [sample for sample in samples if sample.dots is not None and label in sample.labels]
    diameters = []
    for sample in dotted[:: len(dotted) // (_PICTURES + 1) + 1]:
        assert sample.dots is not None
        with contextlib.suppress(PictureError):  # whatever uses the picture reports it
            dots = sample.dots[sample.labels == label]
            diameters.append(_diameter_in(Octaves.of(sample.image), dots))
    return float(np.median(diameters or _DIAMETERS[:1]))


def with_dot_sizes(samples: Sequence[Sample], dot_size: float | None = None) -> list[Sample]:
    """Give a nominal box to each dot that has none."""
    require(
        dot_size is None or 4 <= dot_size < math.inf,
        f"The dots' size is {dot_size}, but it must be the objects' diameter: 4 pixels or more.",
    )
    unsized = {
        sample
        for sample in samples
        if sample.dots is not None and (sizes(sample.boxes) <= 2 * UNSIZED_DOT).all()
    }
    labels = sorted({label for sample in unsized for label in sample.labels.tolist()})
    diameters = {label: dot_size or estimate_dot_size(samples, label) for label in labels}
    if diameters and not dot_size:
        spelled = ", ".join(f"{size:.0f} px for {label}" for label, size in diameters.items())
        log.info(f"The labels are dots. The pictures suggest {spelled}; --dot-size changes that.")

    def sized(sample: Sample) -> Sample:
        assert sample.dots is not None
        sides = np.array([diameters[label] for label in sample.labels]).reshape(-1, 1)
        sample = replace(sample, boxes=around(sample.dots, sides))
        with contextlib.suppress(PictureError):
            return sample.tidy(read_header(sample.image).size)
        return sample

    return [sized(sample) if sample in unsized else sample for sample in samples]
