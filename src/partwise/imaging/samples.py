"""Checking labelled pictures against their files."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from partwise.core.dataset import Dataset, ImageLike, Sample
from partwise.core.errors import PictureError, require, skip_picture
from partwise.core.workers import cluster, parallel_map
from partwise.imaging.decode import open_planes, read_header


def readable(dataset: Iterable[Sample]) -> Dataset:
    """Tidy each sample's boxes. A picture whose size cannot be read is named and left out."""
    require(
        not isinstance(dataset, str) and isinstance(dataset, Iterable),
        f"A data set is needed, not {dataset!r}. Read one with partwise.read_dataset(path).",
    )
    samples = []
    for sample in Dataset(dataset):
        try:
            samples.append(sample.tidy(read_header(sample.image).size))
        except PictureError as error:
            skip_picture(error)
    require(samples, "The data set holds no picture that can be read.")
    return Dataset(samples)


def pictures_in(batch: Any) -> Iterator[ImageLike]:
    """Samples and frames stand for their pictures. A path or one picture is no batch."""
    one_array = isinstance(batch, np.ndarray) and (
        batch.ndim == 2 or (batch.ndim == 3 and batch.shape[2] <= 4)
    )
    require(
        isinstance(batch, Iterable) and not isinstance(batch, str) and not one_array,
        "A list of pictures or paths is needed. Put a single one in a list.",
    )
    return (getattr(item, "image", item) for item in batch)


def reachable(image: ImageLike, client: object) -> ImageLike:
    """A cluster's workers have working folders of their own."""
    return Path(image).absolute() if client and isinstance(image, str | os.PathLike) else image


def reachable_samples(samples: Dataset) -> Dataset:
    return (
        Dataset(replace(sample, image=reachable(sample.image, True)) for sample in samples)
        if cluster.get()
        else samples
    )


def decodable(samples: Sequence[Sample], jobs: int | None) -> list[Sample]:
    """Decode each file once. One that is damaged behind its header is named and left out."""

    def attempt(sample: Sample) -> PictureError | None:
        try:
            if sample.path:
                open_planes(sample.image, 8)
        except PictureError as error:
            return error
        return None

    errors = list(parallel_map(attempt, samples, jobs, "Reading pictures"))
    for error in filter(None, errors):
        skip_picture(error)
    return [sample for sample, error in zip(samples, errors, strict=True) if not error]


def mostly_in_colour(samples: Sequence[Sample]) -> bool:
    """Whether at least three in four of a few evenly spread pictures are in colour."""
    verdicts = []
    for sample in samples[:: len(samples) // 8 + 1]:
        with contextlib.suppress(PictureError):  # whatever uses the picture reports it
            stored = open_planes(sample.image)
            planes = replace(stored, values=stored.values[:, ::4, ::4]).whole()
            verdicts.append((planes.max(axis=0) - planes.min(axis=0)).max() > 0.02 * planes.max())
    return sum(verdicts) >= 0.75 * len(verdicts)
