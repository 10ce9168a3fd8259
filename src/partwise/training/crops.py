"""Turning tight crops into labelled scenes, so that one training recipe serves both.

A crop has no surroundings, so it offers no badly placed windows and no box to regress to.
Pasted on a background, it offers both.
"""

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Sequence
from statistics import median

import numpy as np

from partwise.core.arrays import Floats
from partwise.core.boxes import areas
from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import PartwiseError, PictureError, log, require
from partwise.imaging.decode import as_pixels, read_header
from partwise.imaging.octaves import Octaves

_MAX_AREA = 80 * 80  # of a pasted crop: about what a window resolves
_MAX_BACKGROUNDS = 500  # pictures, on which crops are pasted
_BACKGROUND_AREA = 320 * 240  # pixels, to which each is reduced
_FEATHER = 0.12  # of the crop's side
_LEAST_BACKGROUND = 10  # in the areas of crops
_PATCHES_A_CROP = 4  # in which background is counted
_PATCH_SIDE = 4  # in pixels, once reduced
_FLAT = 2.0  # the deviation of such a patch, in grey levels
_MEASURED_CROPS = 50  # whose median area stands for all


def is_crop(sample: Sample) -> bool:
    if len(sample.boxes) != 1 or sample.ignore[0] or sample.outlines:
        return False
    return bool(areas(sample.boxes)[0] >= math.prod(read_header(sample.image).size))


def are_class_folders(dataset: Dataset) -> bool:
    """Whether each picture is one of several classes as a whole, and none is a background."""
    return len(dataset.counts()) > 1 and all(map(is_crop, dataset))


def _crops_by_class(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    """The crops of each class that consists mostly of crops."""
    crops: dict[str, list[Sample]] = {}
    for sample in filter(is_crop, samples):
        crops.setdefault(str(sample.labels[0]), []).append(sample)
    totals = Counter(label for sample in samples for label in sample.labels.tolist())
    return {label: group for label, group in crops.items() if 2 * len(group) > totals[label]}


def check_background(samples: Sequence[Sample]) -> None:
    """Refuse a data set of tight crops that has too little background to learn from."""
    backgrounds = [sample for sample in samples if not len(sample.boxes)]
    for label, crops in _crops_by_class(samples).items():
        require(
            backgrounds,
            f"The pictures of {label} are tight crops, which show no background to learn "
            "from. Give a folder of pictures without the object as --negatives.",
        )
        require_background(crops, backgrounds)


def require_background(crops: Sequence[Sample], backgrounds: Sequence[Sample]) -> None:
    """Refuse backgrounds that are too small, too flat or too alike to set against the crops."""
    measured = crops[:: len(crops) // _MEASURED_CROPS + 1]
    crop_area = min(median(math.prod(read_header(crop.image).size) for crop in measured), _MAX_AREA)
    patches: set[bytes] = set()
    for background in backgrounds:
        with contextlib.suppress(PictureError):  # training names it
            patches.update(_textured_patches(background, crop_area))
        if len(patches) >= _LEAST_BACKGROUND * _PATCHES_A_CROP:
            return
    raise PartwiseError(
        f"There is too little background to learn from. Without flat and repeated areas, the "
        f"pictures without the object are as large as {len(patches) // _PATCHES_A_CROP} of those "
        f"with it, but at least {_LEAST_BACKGROUND} are needed. Give more varied pictures without "
        "the object as --negatives, or label whole pictures with boxes."
    )


def _textured_patches(background: Sample, crop_area: float) -> list[bytes]:
    """The patches that are not flat, so reduced that noise is averaged away."""
    picture = Octaves.of(background.image)
    scale = _PATCH_SIDE * math.sqrt(_PATCHES_A_CROP / crop_area)
    rows, columns = (
        max(round(side * scale / _PATCH_SIDE), 1) for side in (picture.height, picture.width)
    )
    pixels = picture.resize(scale, rows * _PATCH_SIDE, columns * _PATCH_SIDE)
    patches = pixels.reshape(-1, rows, _PATCH_SIDE, columns, _PATCH_SIDE).transpose(1, 3, 0, 2, 4)
    textured = patches.std(axis=(3, 4)).max(axis=2) > _FLAT
    return [patch.tobytes() for patch in patches[textured]]


def stage_crops(
    samples: Sequence[Sample], rng: np.random.Generator, max_crops: int
) -> tuple[list[Sample], set[str]]:
    """Paste the crops of each class that consists mostly of crops, and name those classes."""
    crops = _crops_by_class(samples)
    if not crops:
        return list(samples), set()
    check_background(samples)
    backgrounds = [sample for sample in samples if not len(sample.boxes)]
    backgrounds = _draw(backgrounds, _MAX_BACKGROUNDS, rng)

    @functools.cache
    def background(index: int) -> Floats:
        return _shrunk(backgrounds[index], _BACKGROUND_AREA).astype(np.float16)

    pasted = {sample for group in crops.values() for sample in group}
    scenes = [sample for sample in samples if sample not in pasted]
    for label, group in crops.items():
        if len(group) > max_crops:
            log.info(f"Using {max_crops} of the {len(group)} crops of {label}, drawn at random.")
        for sample in _draw(group, max_crops, rng):
            quarters = list(map(background, rng.integers(len(backgrounds), size=4).tolist()))
            scenes.append(_paste(sample, _shrunk(sample, _MAX_AREA), quarters, rng))
    return scenes, set(crops)


def _draw(samples: list[Sample], limit: int, rng: np.random.Generator) -> list[Sample]:
    return [samples[index] for index in np.sort(rng.permutation(len(samples))[:limit])]


def _shrunk(sample: Sample, area: int) -> Floats:
    octaves = Octaves.of(sample.image)
    scale = min(math.sqrt(area / (octaves.width * octaves.height)), 1)
    height, width = (max(round(side * scale), 1) for side in (octaves.height, octaves.width))
    return octaves.resize(scale, height, width)


def _paste(
    sample: Sample, crop: Floats, quarters: list[Floats], rng: np.random.Generator
) -> Sample:
    """Lay the crop over four pieces of background, fading out its reflected edges around it."""
    channels, height, width = crop.shape
    pieces = [_piece(background, channels, height, width, rng) for background in quarters]
    canvas = np.block([pieces[:2], pieces[2:]])
    top, left = (round(side * rng.uniform(0.3, 0.7)) for side in (height, width))
    fade_y, fade_x = (int(_FEATHER * side) for side in (height, width))
    padding = (fade_y, fade_y), (fade_x, fade_x)
    opacity = np.pad(np.ones((height, width), np.float32), padding, mode="linear_ramp")
    region = canvas[:, top - fade_y : top + height + fade_y, left - fade_x : left + width + fade_x]
    region += opacity * (np.pad(crop, ((0, 0), *padding), mode="symmetric") - region)
    return Sample(
        as_pixels(canvas),
        [[left, top, left + width, top + height]],
        sample.labels,
        poses=sample.poses,
        points=(sample.points + 0.5) * width / sample.boxes[0, 2] + [left - 0.5, top - 0.5],
        point_names=sample.point_names,
        name=sample.name,
    )


def _piece(
    background: Floats, channels: int, height: int, width: int, rng: np.random.Generator
) -> Floats:
    spare_y, spare_x = background.shape[1] - height, background.shape[2] - width
    top, left = rng.integers([max(spare_y, 0) + 1, max(spare_x, 0) + 1])
    piece = background[:, top : top + height, left : left + width].astype(np.float32)
    piece = np.pad(piece, ((0, 0), (0, max(-spare_y, 0)), (0, max(-spare_x, 0))), mode="symmetric")
    return piece if len(piece) == channels else piece.mean(axis=0)[None].repeat(channels, 0)
