"""Checking labelled pictures against their files."""

from collections.abc import Iterable

from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import PictureError, require, skip_picture
from partwise.imaging.decode import read_header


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
