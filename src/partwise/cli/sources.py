"""From the IMAGES of a command line to pictures."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from partwise.core.dataset import Dataset


def gather_pictures(sources: Sequence[Path], images: Path | None, split: str | None) -> "Dataset":
    """The pictures that IMAGES names, each once."""
    from partwise.core.dataset import Dataset, Sample
    from partwise.core.errors import require
    from partwise.io.datasets import ANNOTATION_SUFFIXES, read_dataset
    from partwise.io.folders import list_pictures

    require(len(sources) == 1 or not split, "--split needs one data set as IMAGES.")
    labelled = sources[0].suffix.lower() in ANNOTATION_SUFFIXES and not sources[0].is_dir()
    if len(sources) == 1 and (labelled or split):
        return read_dataset(sources[0], images=images, split=split)
    require(
        len(sources) > 1 or sources[0].suffix or sources[0].exists(),
        f"{sources[0]}: no such file or folder.",
    )
    paths = []
    for source in sources:
        paths += list_pictures(source) if source.is_dir() else [source]
    return Dataset(Sample(path) for path in dict.fromkeys(paths))
