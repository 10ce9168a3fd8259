"""Checking labelled pictures against their files."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from partwise.core.dataset import Dataset, ImageLike, Sample
from partwise.core.errors import PictureError, require, skip_picture
from partwise.core.workers import Item, Result, cluster, count_jobs, parallel_map
from partwise.imaging.decode import open_planes, read_header
from partwise.imaging.dot_size import with_dot_sizes


def readable(dataset: Iterable[Sample]) -> Dataset:
    """Tidy each sample's boxes. A picture whose size cannot be read is named and left out."""
    require(
        not isinstance(dataset, str) and isinstance(dataset, Iterable),
        f"A data set is needed, not {dataset!r}. Read one with partwise.read_dataset(path).",
    )
    tidied = attempt_each(
        lambda sample: sample.tidy(read_header(sample.image).size), Dataset(dataset), jobs=1
    )
    samples = list(filter(None, tidied))
    require(samples, "The data set holds no picture that can be read.")
    return Dataset(with_dot_sizes(samples))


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


def attempt_each(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    jobs: int | None,
    title: str = "",
    client: Any = None,
    total: int = 0,
) -> Iterator[Result | None]:
    """`parallel_map`, where a picture that cannot be read is named and gives None."""

    def attempt(item: Item) -> Result | PictureError:
        try:
            return work(item)
        except PictureError as error:
            return error

    for result in parallel_map(attempt, items, jobs, title, client, total):
        if isinstance(result, PictureError):
            skip_picture(result)
            yield None
        else:
            yield result


def map_pictures(
    work: Callable[[ImageLike, int], Result], batch: Any, jobs: int | None, title: str, client: Any
) -> Iterator[Result | None]:
    """`attempt_each` over a user's batch. ``work`` also gets the threads that it may use."""
    client = client or cluster.get()
    remaining = pictures_in(batch)
    first = list(islice(remaining, count_jobs(jobs)))
    jobs_a_picture = 1 if client else count_jobs(jobs) // max(len(first), 1)
    images = (reachable(image, client) for image in chain(first, remaining))
    total = len(batch) if isinstance(batch, Sized) else 0
    yield from attempt_each(
        lambda image: work(image, jobs_a_picture), images, jobs, title, client, total
    )


def decodable(samples: Sequence[Sample], jobs: int | None) -> Dataset:
    """Decode each file once. One that is damaged behind its header is named and left out."""

    def decode(sample: Sample) -> Sample:
        if sample.path:
            open_planes(sample.image, 8)
        return sample

    return Dataset(filter(None, attempt_each(decode, samples, jobs, "Reading pictures")))


def mostly_in_colour(samples: Sequence[Sample]) -> bool:
    """Whether at least three in four of a few evenly spread pictures are in colour."""
    verdicts = []
    for sample in samples[:: len(samples) // 8 + 1]:
        with contextlib.suppress(PictureError):  # whatever uses the picture reports it
            stored = open_planes(sample.image)
            planes = replace(stored, values=stored.values[:, ::4, ::4]).whole()
            verdicts.append((planes.max(axis=0) - planes.min(axis=0)).max() > 0.02 * planes.max())
    return sum(verdicts) >= 0.75 * len(verdicts)
