"""The size at which the network sees a data set's objects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from partwise.core.boxes import sides
from partwise.core.dataset import Sample
from partwise.imaging.decode import read_header
from partwise.network.mobilenet import LARGEST_STRIDE

# Sizes are roots of areas, in working pixels. "Small" objects are those at the tenth percentile.
_IDEAL_SIZE = 56  # of the very smallest objects; more gains nothing
_GOOD_SIZE = 40  # of a small object, if its picture can afford it
_LEAST_SIZE = 16  # of a small object, whatever its picture then costs
_LARGEST_SIZE = 105  # a larger object is left to a coarser level
_LARGEST_WITH_CLASSES = 170  # the same, where details must tell classes apart
_CHEAP_PICTURE = 300  # the size up to which a picture is kept, even if its objects are large
_COSTLY_PICTURE = 610  # and up to which it is enlarged for small ones
_DETAIL = 1.4  # times larger with several classes, which may differ by a detail
MOST_ZOOM = 8.0
_CROP_ROOM = 1.9  # a crop's side over that of a fairly large object
_LENGTH_ROOM = 1.55  # and over its length
_CROP_SIDES = 96, 256  # the least and the most
_ROOM_SHARE = 0.8  # of a crop's side, that the largest learned size may be
_LEAST_TRUST = 0.7  # in the coarser levels
_NEEDING_SHARES = 0.05, 0.4  # of the objects, over which trust rises to 1
_JITTER_RANGE = 0.2, 0.4  # of a crop's zoom, as a logarithm


@dataclass(frozen=True)
class WorkingScale:
    """The finest level enlarges a picture by ``zoom``. The head learns sizes in a range.

    ``usual`` is the size by which its votes are measured. The scores of coarser levels are
    multiplied by ``coarse_trust``. A training crop has the side ``crop``, and is zoomed by up to
    ``exp(jitter)``.
    """

    zoom: Annotated[float, Meta(gt=1e-4, le=MOST_ZOOM)]
    least: Annotated[float, Meta(ge=1, le=1000)]
    usual: Annotated[float, Meta(ge=1, le=1000)]
    most: Annotated[float, Meta(ge=1, le=1000)]
    coarse_trust: Annotated[float, Meta(gt=0, le=1)]
    crop: Annotated[int, Meta(ge=LARGEST_STRIDE, le=1024)]
    jitter: float


def choose_scale(samples: Sequence[Sample], classes: int) -> WorkingScale:
    boxes = np.concatenate([sample.turned_boxes[0][~sample.ignore] for sample in samples])
    object_sides = sides(boxes)
    longest_sides = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    labelled = [sample for sample in samples if len(sample.boxes)]
    picture = math.sqrt(np.mean([math.prod(read_header(sample.image).size) for sample in labelled]))
    smallest, small = np.percentile(object_sides, [2, 10]).tolist()
    small = min(small, 2 * smallest)
    detail = _DETAIL if classes > 1 else 1
    largest = _LARGEST_WITH_CLASSES if classes > 1 else _LARGEST_SIZE
    affordable = min(_GOOD_SIZE / small, detail * _COSTLY_PICTURE / picture)
    zoom = max(
        affordable,
        _LEAST_SIZE / small,
        detail * min(_IDEAL_SIZE / smallest, _CHEAP_PICTURE / picture),
    )
    zoom = min(zoom, MOST_ZOOM)
    sizes = zoom * object_sides
    # Small objects are learned best from many small crops. Coarser levels take the large ones.
    fairly_large = min(np.percentile(sizes, 75), 0.8 * largest, 2 * zoom * small)
    elongation = float(np.percentile(longest_sides / object_sides, 75))
    room = max(_CROP_ROOM, _LENGTH_ROOM * elongation)
    crop = LARGEST_STRIDE * round(room * fairly_large / LARGEST_STRIDE)
    crop = int(np.clip(crop, *_CROP_SIDES))
    # Where all objects have about one size, that size tells them from their lookalikes.
    jitter = float(np.clip(np.log(sizes).std(), *_JITTER_RANGE))
    least = zoom * small
    most = min(max(float(np.percentile(sizes, 98)), 2 * least), _ROOM_SHARE * crop, largest)
    # Reduced, a harmless thing may look just like an object. So where few labelled objects need a
    # coarser level, its votes count less.
    trust = float(np.interp(np.mean(sizes > most), _NEEDING_SHARES, (_LEAST_TRUST, 1)))
    usual = float(min(np.median(sizes), 0.75 * most))
    return WorkingScale(zoom, min(least, most / 2), usual, most, trust, crop, jitter)
