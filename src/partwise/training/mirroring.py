"""Whether the mirror image of an object belongs to its class, as the labels tell it.

Mirroring doubles the examples, so it stays on unless the data contradicts it: the mirror images
of a class look like things that the pictures do not give that label, be they another class or
unlabelled.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import log_aspects, sizes
from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import log
from partwise.detect.scan import scan
from partwise.features.dense import FeatureSpace
from partwise.features.hog31 import HOG31
from partwise.imaging.octaves import Octaves
from partwise.search.filter_bank import FilterBank, Template
from partwise.training.augment import window_matrices
from partwise.training.mining import are_negative

_CELLS = 8  # along each side of an object's descriptor
_OBJECTS = 24  # of a class, which are compared
_OBJECTS_A_PICTURE = 6
_HANDED_SHARE = 0.7  # of the objects, which resemble their class more than its mirror image
_CONTRADICTED_SHARE = 0.5  # of the objects, whose mirror images match something else
_SEARCHED_PICTURES = 12
_SEARCHED_BYTES = 100_000_000  # of features, after which no further picture is searched
_LOOKALIKES_A_PICTURE = 4
_SCALE_STEP = 2 ** (1 / 8)


def decide_mirroring(setting: bool | None, samples: Sequence[Sample]) -> bool:
    """The user's setting or, given None, whether no class is contradicted by its mirror image."""
    if setting is not None:
        return setting
    space = FeatureSpace(HOG31(cell_size=4))
    descriptors = {
        label: _object_windows(space, samples, label, (_CELLS, _CELLS))
        for label in Dataset(samples).counts()
    }
    for label, objects in descriptors.items():
        if len(objects) < 2 or not _is_handed(space, objects):
            continue
        other_classes = [windows for name, windows in descriptors.items() if name != label]
        rivals = np.concatenate([*other_classes, _lookalikes(space, samples, label)])
        if len(rivals) and _is_contradicted(space, objects, rivals):
            log.info(f"Not mirroring: the mirror image of {label} is something else here.")
            return False
    return True


def _pictures_with(samples: Sequence[Sample], label: str) -> list[Sample]:
    showing = [sample for sample in samples if len(sample.objects(label))]
    return showing[:: len(showing) // (_OBJECTS + 1) + 1]


def _windows(space: FeatureSpace, picture: Octaves, boxes: Doubles, shape: Sequence[int]) -> Floats:
    """The features of each box, stretched over rows and columns of cells."""
    matrices = window_matrices(boxes, np.array([0, 0, *shape[::-1]]))
    return space.cut_windows(picture, matrices, *shape)


def _object_windows(
    space: FeatureSpace, samples: Sequence[Sample], label: str, shape: Sequence[int]
) -> Floats:
    windows = np.empty((0, *shape, space.depth), np.float32)
    for sample in _pictures_with(samples, label):
        picture = Octaves.of(sample.image).grey()
        boxes = sample.objects(label)[:_OBJECTS_A_PICTURE]
        windows = np.concatenate([windows, _windows(space, picture, boxes, shape)])
        if len(windows) >= _OBJECTS:
            break
    return windows


def _correlations(left: Floats, right: Floats) -> Floats:
    def standardised(windows: Floats) -> Floats:
        rows = (windows - windows.mean(axis=(1, 2), keepdims=True)).reshape(len(windows), -1)
        return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6)

    return standardised(left) @ standardised(right).T


def _likeness_to_others(windows: Floats, objects: Floats) -> Floats:
    """Each window's best correlation with an object other than the one that it came from."""
    correlations = _correlations(windows, objects)
    np.fill_diagonal(correlations, -1)
    return correlations.max(axis=1)


def _is_handed(space: FeatureSpace, objects: Floats) -> bool:
    as_given = _likeness_to_others(objects, objects)
    mirrored = _likeness_to_others(space.mirrored(objects), objects)
    return bool(np.mean(as_given > mirrored) >= _HANDED_SHARE)


def _is_contradicted(space: FeatureSpace, objects: Floats, rivals: Floats) -> bool:
    """Whether most mirror images match a rival nearly as well as objects match their class."""
    mirrored = space.mirrored(objects)
    true_match = _likeness_to_others(objects, objects)
    chance_match = np.maximum(
        _likeness_to_others(mirrored, objects), _correlations(objects, rivals).max(axis=1)
    )
    mirrored_match = _correlations(mirrored, rivals).max(axis=1)
    halfway = (true_match + chance_match) / 2
    contradicted = (true_match > chance_match) & (mirrored_match > halfway)
    return bool(contradicted.mean() > _CONTRADICTED_SHARE)


def _lookalikes(space: FeatureSpace, samples: Sequence[Sample], label: str) -> Floats:
    """The places without this label that best match the mean object, or its mirror image."""
    extents = sizes(np.concatenate([sample.objects(label) for sample in samples]))
    stretch = math.exp(float(np.median(log_aspects(extents))) / 2)
    rows, columns = (int(np.clip(round(_CELLS * side), 3, 24)) for side in (1 / stretch, stretch))
    mean = _object_windows(space, samples, label, (rows, columns)).mean(axis=0)
    box = np.array([0.0, 0, columns, rows])
    template = Template(0, mean - mean.mean(axis=(0, 1)), 0.0, box, (0, 0), 1.0)
    templates = [template, replace(template, weights=space.mirrored(template.weights))]
    least, most = np.percentile(extents[:, 1], [20, 80]) * [0.9, 1.1]
    bank = FilterBank(templates, space, _SCALE_STEP, max(least, rows * space.cell / 3), most)
    found = [np.empty((0, _CELLS, _CELLS, space.depth), np.float32)]
    searched_bytes = 0
    for sample in samples[:: len(samples) // (_SEARCHED_PICTURES + 1) + 1]:
        picture = Octaves.of(sample.image).grey()
        pyramid = bank.pyramid(picture)
        hits = scan(pyramid, bank, 0.0)
        for side in range(len(templates)):
            boxes = hits.column("windows")[hits.column("sources") == side]
            boxes = boxes[are_negative(boxes, sample, label)][:_LOOKALIKES_A_PICTURE]
            found.append(_windows(space, picture, boxes, (_CELLS, _CELLS)))
        searched_bytes += pyramid.nbytes
        if searched_bytes > _SEARCHED_BYTES:
            break
    return np.concatenate(found)
