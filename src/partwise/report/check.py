"""What a data set holds, what is wrong with it, and what training on it will cost."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from partwise.core.boxes import sizes
from partwise.core.dataset import Dataset
from partwise.core.errors import PartwiseError, PartwiseWarning, SkippedPictureWarning
from partwise.core.files import PathLike
from partwise.core.overlaps import overlapping
from partwise.imaging.decode import read_header
from partwise.imaging.samples import decodable, readable
from partwise.io.datasets import read_dataset
from partwise.io.text import faults
from partwise.training.crops import check_background, is_crop
from partwise.training.preparation import without_specks
from partwise.training.sizes import area_in_cells, choose_aspects, least_side

_SAME_IOU = 0.95  # above which two boxes are probably one object, labelled twice
# Seconds on two cores, and megabytes: a start, then for each window shape and each million cells.
_COSTS = {
    "dpm": ((5.0, 1.0, 0.9), (350, 200, 200)),
    "hog": ((1.5, 0.3, 0.35), (280, 70, 200)),
}
# The time of votes follows the pictures between two counts of them, and is level beyond those.
_VOTES_PICTURES = 20, 50
_VOTES_SECONDS = 45, 85
_VOTES_MEGABYTES = 900
_KEPT_CELLS = 2.5  # million, beyond which the cache of features grows no more
_MOST_SHAPES = 6  # beyond which the cache of examples grows no more
_PYRAMID = 4.1 * 1.5  # the cells of all levels and their padding, in those of the first
_SECONDS_A_PICTURE = 0.008  # of fisher
_MEGABYTES_A_PICTURE = 0.6  # of fisher


@dataclass(frozen=True)
class Check:
    """What a data set holds, what is wrong with it, and what training on it will cost.

    Attributes
    ----------
    images, backgrounds : int
        All pictures, and those without objects.
    objects : int
        With the ignored ones.
    labels : dict of str to int
        The same for each class.
    problems : list of str
        Each names its file and its line or entry. The errors come first.
    errors : int
        How many of the problems stop training or cost it a picture.
    ignored, with_masks, with_points : int
        The objects that are ignored, that have a mask, and that have keypoints.
    sizes : dict
        For each class, the 0th, 10th, 50th, 90th and 100th percentile of its boxes' "width",
        "height" and "aspect".
    training : dict
        For the usual methods, rough "seconds" and "megabytes".

    Examples
    --------
    >>> check = pw.check_dataset("test.json")
    >>> check.images, check.labels
    (3, {'flag': 6})
    """

    images: int
    objects: int
    labels: dict[str, int]
    problems: list[str]
    errors: int
    backgrounds: int
    ignored: int
    with_masks: int
    with_points: int
    sizes: dict[str, dict[str, list[float]]]
    training: dict[str, dict[str, int]]


def check_dataset(path: PathLike, *, jobs: int | None = None, **options: Any) -> Check:
    """Read as `read_dataset` does, decode every picture, and go on past every fault.

    Parameters
    ----------
    path : str or Path
        Labels in any format that `read_dataset` takes.
    jobs : int, optional
        Threads. Default: the cores available to the process.
    **options
        For `read_dataset`.

    Returns
    -------
    Check

    Examples
    --------
    >>> pw.check_dataset("test.json").problems
    []
    """
    errors: list[str] = []
    token = faults.set(errors)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PartwiseWarning)
        try:
            dataset = read_dataset(path, **options)
            usable = Dataset(map(without_specks, decodable(readable(dataset), jobs)))
            errors += _damaged_masks(usable)
            errors += _scarce_background(usable)
            if not dataset.counts():
                errors.append(f"{path}: no picture has an object to learn from or to score.")
        except PartwiseError as error:
            if not errors or not Path(path).exists():
                raise
            dataset = usable = Dataset([])
            errors.append(str(error))
        finally:
            faults.reset(token)
    errors += [str(note.message) for note in caught if note.category is SkippedPictureWarning]
    notes = [str(note.message) for note in caught if note.category is PartwiseWarning]
    labels = dict(
        sorted(Counter(name for sample in dataset for name in sample.labels.tolist()).items())
    )
    return Check(
        images=len(dataset),
        objects=sum(labels.values()),
        labels=labels,
        problems=list(dict.fromkeys([*errors, *notes, *_doubts(dataset)])),
        errors=len(errors),
        backgrounds=len(dataset) - len(dataset.labelled()),
        ignored=sum(int(sample.ignore.sum()) for sample in dataset),
        with_masks=sum(len(sample.boxes) for sample in dataset if sample.outlines),
        with_points=sum(
            int(np.isfinite(sample.points).any(axis=(1, 2)).sum()) for sample in dataset
        ),
        sizes={name: _sizes(dataset, name) for name in labels},
        training=_costs(usable),
    )


def _damaged_masks(dataset: Dataset) -> Iterator[str]:
    for outline in (outline for sample in dataset for outline in sample.outlines or ()):
        try:
            outline()
        except PartwiseError as error:
            yield str(error)


def _scarce_background(dataset: Dataset) -> Iterator[str]:
    """Crops without any background may be meant for a classifier."""
    try:
        if len(dataset.labelled()) < len(dataset):
            check_background(dataset)
    except PartwiseError as error:
        yield str(error)


def _doubts(dataset: Dataset) -> Iterator[str]:
    for sample in dataset:
        pairs = overlapping(sample.boxes, sample.boxes, _SAME_IOU)
        distinct = np.column_stack([pairs.left, pairs.right])[pairs.left < pairs.right]
        for first, second in sorted(distinct.tolist()):
            names = " and ".join(dict.fromkeys(sample.labels[[first, second]].tolist()))
            yield f"{sample.name}: boxes {first + 1} and {second + 1} ({names}) coincide."
    for path, count in Counter(sample.path for sample in dataset if sample.path).items():
        if count > 1:
            yield f"{path}: it is listed {count} times. Give it one entry."


def _sizes(dataset: Dataset, name: str) -> dict[str, list[float]]:
    width, height = np.concatenate(
        [sizes(sample.boxes[sample.labels == name]) for sample in dataset]
    ).T
    columns = {"width": width, "height": height, "aspect": width / height}
    return {
        key: np.percentile(column, [0, 10, 50, 90, 100]).round(2).tolist()
        for key, column in columns.items()
    }


def _costs(dataset: Dataset) -> dict[str, dict[str, int]]:
    """Straight lines through the benchmark sets. Expect them to be off by up to a factor of two."""
    names = list(dataset.counts())
    crops = all(map(is_crop, dataset.labelled()))
    if not names:
        return {}
    if crops and len(dataset) == len(dataset.labelled()):
        seconds = round(4 + _SECONDS_A_PICTURE * len(dataset))
        megabytes = round(450 + _MEGABYTES_A_PICTURE * len(dataset))
        return {"fisher": {"seconds": seconds, "megabytes": megabytes}} if len(names) > 1 else {}
    classes = [
        np.concatenate([sizes(sample.objects(name)) for sample in dataset]) for name in names
    ]
    cell = min(
        least_side(extents, 8 * area_in_cells(extents) ** 0.5) / area_in_cells(extents) ** 0.5
        for extents in classes
    )
    areas = [
        np.prod(read_header(sample.image).size) * (4 if crops and len(sample.boxes) else 1)
        for sample in dataset
    ]
    cells = _PYRAMID * sum(areas) / cell**2 / 1e6
    shapes = min(sum(len(choose_aspects(extents, None)) for extents in classes), _MOST_SHAPES)
    votes_seconds = round(float(np.interp(len(dataset), _VOTES_PICTURES, _VOTES_SECONDS)))
    return {"votes": {"seconds": votes_seconds, "megabytes": _VOTES_MEGABYTES}} | {
        method: {
            "seconds": round(float(np.dot(seconds, (1, shapes, cells * (1 + shapes) / 3)))),
            "megabytes": int(round(np.dot(megabytes, (1, shapes, min(cells, _KEPT_CELLS))), -1)),
        }
        for method, (seconds, megabytes) in _COSTS.items()
    }
