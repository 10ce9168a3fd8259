"""Masks as picture files beside the pictures."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Bools, Doubles, Floats
from partwise.core.boxes import iou
from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import PictureError, require, skip_picture, warn
from partwise.core.mask_shape import corners_of_mask
from partwise.imaging.decode import PICTURE_SUFFIXES, as_image, read_header, read_opacity
from partwise.imaging.regions import boxes_of, renumbered, separate_objects
from partwise.io.folders import files_in, list_files, subfolders
from partwise.io.label_maps import look_drawn

_ENDINGS = ("_mask", "-mask", ".mask", "_masks")
_LOSSLESS = (".png", ".tif", ".tiff", ".bmp", ".gif")


def _is_mask_folder(folder: Path) -> bool:
    return folder.name.lower().endswith(("mask", "masks")) or folder.name == "SegmentationObject"


class MaskFinder:
    """For ``a.jpg``: ``a_mask.png`` beside it, or either name in a folder of masks near it.

    Or a folder with a file for each object: ``masks/a/``, or ``a/masks/`` as in the Data Science
    Bowl, whose picture is ``a/images/a.png``.
    """

    def __init__(self) -> None:
        self._listing = functools.cache(self._list)

    @staticmethod
    def _list(folder: Path) -> dict[str, Path]:
        near = [*subfolders(folder), *subfolders(folder.absolute().parent)]
        places = [place for place in near if _is_mask_folder(place) and not place.samefile(folder)]
        masks: dict[str, Path] = {}
        for place in sorted(places):
            masks |= {inner.name: inner for inner in subfolders(place)}
            if len(files_in(folder, *PICTURE_SUFFIXES)) == 1:
                masks[place.absolute().parent.name] = place
        for place in [*sorted(places), folder]:
            for path in files_in(place, *_LOSSLESS):
                ending = next((end for end in _ENDINGS if path.stem.lower().endswith(end)), "")
                if ending or place != folder:
                    masks[path.stem[: len(path.stem) - len(ending)]] = path
        return masks

    def find(self, picture: Path) -> Path | None:
        return self._listing(picture.parent).get(picture.stem)


def _read_planes(path: Path, picture: Path) -> Floats:
    """With 0 for the ground."""
    planes = as_image(path)
    size = read_header(picture).size
    opacity = read_opacity(path)
    if opacity is not None:
        planes = np.where(opacity > 127, np.maximum(planes, 1), 0).astype(np.float32)
    elif planes.min() == 0 and all(
        edge.min() > 254.5 for edge in (planes[:, [0, -1]], planes[:, :, [0, -1]])
    ):
        planes = planes.max() - planes  # drawn in black on white
    require(
        planes.shape[:0:-1] == size,
        f"{path}: the mask is {planes.shape[2]}x{planes.shape[1]} px, but its picture is "
        f"{size[0]}x{size[1]}. They must have one size.",
    )
    return planes


def read_instances(path: Path, picture: Path) -> NDArray[np.int32]:
    """Number the objects of a mask from 1. Each value but 0 is one, or each region of a lone value.

    Values that only line the edges, from smoothing or as VOC's border, join their neighbours.
    """
    from scipy import ndimage

    if path.is_dir():
        return _join_instances(path, picture)
    planes = _read_planes(path, picture)
    codes = np.tensordot(65536.0 ** np.arange(len(planes)), np.round(planes * 257), 1)
    values, numbers = np.unique(np.append(0, codes), return_inverse=True)
    numbers = numbers[1:].reshape(codes.shape).astype(np.int32)
    if len(values) > 2:
        inner = ndimage.minimum_filter(numbers, 3) == ndimage.maximum_filter(numbers, 3)
        inner_areas = np.bincount(numbers[inner], minlength=len(values))
        solid = inner_areas > 0.1 * np.bincount(numbers.ravel())
        solid[0] = True
        if np.count_nonzero(solid) <= 2 and np.ptp(planes, axis=0).max() == 0:  # smoothed grey
            return separate_objects(planes[0] > planes.max() / 2)
        if planes.shape[0] == 3:
            solid &= values != np.dot(65536.0 ** np.arange(3), np.multiply(_VOC_BORDER, 257))
        nearest = ndimage.distance_transform_edt(
            ~solid[numbers], return_distances=False, return_indices=True
        )
        numbers = (np.cumsum(solid) - 1).astype(np.int32)[numbers[tuple(nearest)]]
    return separate_objects(numbers > 0) if numbers.max() == 1 else numbers.astype(np.int32)


def _join_instances(folder: Path, picture: Path) -> NDArray[np.int32]:
    """Each file is one object, however many pieces it has. Of two, the later gets a pixel."""
    numbers = np.zeros(read_header(picture).size[::-1], np.int32)
    files = files_in(folder, *_LOSSLESS)
    for number, path in enumerate(files, 1):
        numbers[_read_planes(path, picture).max(axis=0) > 0] = number
    areas = np.bincount(numbers.ravel(), minlength=len(files) + 1)
    for path in compress(files, areas[1:] == 0):
        warn(f"{path}: the mask is empty, or others hide it. It was left out.")
    return renumbered(numbers, areas > 0)


_VOC_BORDER = (224, 224, 192)
_last_instances = functools.lru_cache(4)(lambda path, picture, _: read_instances(path, picture))


def _mask_in_box(path: Path, picture: Path, box: Doubles) -> Bools:
    """The part inside a box of the object that fits it best."""
    numbers = _last_instances(path, picture, path.stat().st_mtime_ns)
    mask = np.zeros(numbers.shape, bool)
    overlaps = iou(box[None], boxes_of(numbers))[0]
    if overlaps.any():
        x0, y0, x1, y1 = np.round(box).astype(int)
        mask[y0:y1, x0:x1] = numbers[y0:y1, x0:x1] == overlaps.argmax() + 1
    return mask


def _with_mask(sample: Sample, picture: Path, path: Path) -> Sample:
    return replace(
        sample,
        outlines=[functools.partial(_mask_in_box, path, picture, box) for box in sample.boxes],
    )


def attach_masks(dataset: Dataset) -> Dataset:
    """Give boxes without outlines those of the masks beside their pictures."""
    finder = MaskFinder()
    pairs = {
        sample: (sample.path, finder.find(sample.path))
        for sample in dataset
        if sample.path and not sample.outlines
    }
    if not are_masks(list(pairs.values())):
        return dataset
    masked = {
        sample: _with_mask(sample, picture, mask)
        for sample, (picture, mask) in pairs.items()
        if mask
    }
    return Dataset((masked.get(sample, sample) for sample in dataset), dataset.category_ids)


def pair_with_masks(folder: Path, besides: Path | None) -> Sequence[tuple[Path, Path | None]]:
    """Each picture below a folder that is not itself a mask, with its mask."""
    finder = MaskFinder()
    pictures = [
        path
        for path in list_files(folder)
        if not any(map(_is_mask_folder, path.relative_to(folder).parents))
        and not (besides and path.resolve().is_relative_to(besides.resolve()))
    ]
    pairs = [(path, finder.find(path)) for path in pictures]
    masks = {mask for _, mask in pairs}
    return [pair for pair in pairs if pair[0] not in masks]


def are_masks(pairs: Sequence[tuple[Path, Path | None]]) -> bool:
    """Whether they look the part: a class folder of photographs may be called "masks" too."""
    masks = [mask for _, mask in pairs if mask]
    inner = [file for mask in masks[:3] if mask.is_dir() for file in files_in(mask, *_LOSSLESS)]
    return look_drawn(inner or masks)


def read_masked(pairs: Sequence[tuple[Path, Path | None]], label: str) -> Dataset:
    """Pictures of one class whose masks are their only labels."""
    samples = []
    for picture, path in pairs:
        if path is None:
            warn(f"{picture}: it has no mask, and was left out. A background needs an empty one.")
            continue
        try:
            sample = Sample(picture, boxes_of(read_instances(path, picture)), label)
        except PictureError as error:
            skip_picture(error)
        else:
            samples.append(_with_mask(sample, picture, path))
    return Dataset(samples)


def turned_by_masks(sample: Sample) -> Sample:
    """Give each object the turned box of its mask, unless the sample has such boxes."""
    if sample.corners is not None or not sample.outlines:
        return sample
    pairs = zip(sample.outlines, sample.boxes, strict=True)
    return replace(sample, corners=np.array([corners_of_mask(mask(), box) for mask, box in pairs]))
