"""Arguments and options that several commands share."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from partwise.cli.claims import reads_data
from partwise.cli.console import say
from partwise.cli.sources import gather_pictures
from partwise.core.errors import PartwiseError, require
from partwise.core.files import replacing
from partwise.core.ownership import guard, real_path
from partwise.core.workers import on_cluster

if TYPE_CHECKING:
    from partwise.core.dataset import Dataset

TRAINING_SPLITS = ("train", "trainval")
TEST_SPLITS = ("test", "val", "valid")
_CONNECTING_SECONDS = 5

Model = Annotated[
    Path,
    Argument(metavar="MODEL", help="A model file, an OpenCV cascade, or face, person or car-side."),
]
Data = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A file or folder of labels, pictures with masks, crops, or class folders.",
    ),
]
JsonOutput = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE.json", help="Default: standard output.")
]
Sources = Annotated[
    list[Path],
    Argument(metavar="IMAGES...", help="Pictures, folders, videos, or an annotation file."),
]
Images = Annotated[
    Path | None,
    Option(
        "--images", metavar="DIR", help="The pictures, if they do not lie near the annotations."
    ),
]
Split = Annotated[
    str | None, Option(metavar="NAME", help="The split of a data set that has several.")
]
Labels = Annotated[
    list[str] | None,
    Option("--label", metavar="NAME", help="Keep only this class. May be repeated."),
]
Negatives = Annotated[
    Path | None, Option(metavar="DIR", help="Pictures without any of the objects.")
]
DotSize = Annotated[
    float | None,
    Option(metavar="PX", help="For dots: the objects' diameter. Default: told from the pictures."),
]
Turned = Annotated[bool, Option("--turned", help="Take a turned box from each object's mask.")]
Network = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="A folder with the pretrained network's model.safetensors. Default: fetch it once.",
    ),
]
Jobs = Annotated[
    int | None, Option(min=1, metavar="N", help="Threads. Default: all available cores.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Work on the cluster of this Dask scheduler.")
]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page with figures.")]
MinSize = Annotated[float | None, Option(metavar="PX", help="The smallest box height to look for.")]
MaxSize = Annotated[float | None, Option(metavar="PX", help="The largest box height to look for.")]
ScaleStep = Annotated[
    float | None,
    Option(metavar="RATIO", help="The step between the sizes tried. Larger is faster."),
]
Angles = Annotated[
    tuple[float, float] | None,
    Option(metavar="A B", help="Also search rotations from A to B degrees, counter-clockwise."),
]
MinNeighbours = Annotated[
    int | None,
    Option(
        "--min-neighbours",
        "--min-neighbors",
        min=0,
        metavar="N",
        help="For a cascade: OpenCV's minNeighbors. 0 gives the raw windows.",
    ),
]
IncludeTraining = Annotated[
    bool, Option("--include-training", help="Also score pictures that the model was trained on.")
]
Exact = Annotated[
    bool, Option("--exact", help="For dpm: place the parts at every window. Much slower.")
]


def apply_exact(model: Any, exact: bool) -> None:
    if exact:
        require(model.method == "dpm", f"--exact is for dpm models, not {model.method}.")
        model.exact = True


def read_data(
    data: Path,
    images: Path | None,
    split: str | None,
    labels: list[str] | None,
    negatives: Path | None,
    usual_splits: Sequence[str],
    **shapes: Any,
) -> "Dataset":
    """Read DATA. A folder with splits is not read whole, which would mix training and test."""
    from partwise.io.datasets import list_splits, read_dataset

    if split is None and data.exists() and (splits := list_splits(data)):
        split = next((name for name in usual_splits if name in splits), None)
        if split:
            say(f"Using the split '{split}'; --split chooses among {', '.join(list(splits)[:8])}.")
    require_folder(negatives, "--negatives")
    require_folder(images, "--images")
    dataset = read_dataset(
        data, images=images, split=split, labels=labels, negatives=negatives, **shapes
    )
    reads_data(data, (sample.path for sample in dataset))
    return dataset


def read_sources(
    sources: Sequence[Path], images: Path | None, split: str | None, outputs: Sequence[Path] = ()
) -> "Dataset":
    """Read IMAGES, without what an earlier run wrote into ``outputs`` inside their folders."""
    from partwise.cli.label_folder import is_label_folder
    from partwise.core.dataset import Dataset
    from partwise.io.datasets import ANNOTATION_SUFFIXES

    annotated = len(sources) == 1 and sources[0].suffix.lower() in ANNOTATION_SUFFIXES
    require(
        annotated or split or not images,
        "--images says where the pictures of an annotation file lie, but IMAGES is none.",
    )
    require_folder(images, "--images")
    pictures = gather_pictures(sources, images, split=split)
    searched = {real_path(source) for source in sources}
    inner = [real_path(folder) for folder in outputs if searched & set(real_path(folder).parents)]
    label_folders = set(filter(is_label_folder, inner))

    def is_earlier_output(path: Path) -> bool:
        above = set(real_path(path).parents).intersection(inner)
        return bool(above) and bool(above & label_folders or guard().wrote(path))

    if inner and not split:
        pictures = Dataset(
            sample for sample in pictures if not (sample.path and is_earlier_output(sample.path))
        )
    guard().reads([*sources, *(sample.path for sample in pictures)])
    if split:
        reads_data(sources[0], ())
    return pictures


def require_folder(path: Path | None, what: str) -> None:
    require(
        path is None or path.is_dir() or not path.exists(),
        f"{path}: this is a file, but {what} needs a folder of pictures.",
    )


def refuse_unused(reason: str, **given: Any) -> None:
    """Refuse given options that would have no effect. ``reason`` has {} for their names."""
    unused = [f"--{name.replace('_', '-')}" for name, value in given.items() if value is not None]
    require(not unused, reason.format(" or ".join(unused)))


def for_default_method(
    dataset: "Dataset", labels: list[str] | None, negatives: Path | None
) -> "Dataset":
    """Class folders stay a classifier's data when --label leaves some of them out."""
    from partwise.training.crops import are_class_folders

    chosen = dataset.labelled()
    return chosen if labels and not negatives and are_class_folders(chosen) else dataset


def write_rows(rows: list[dict[str, Any]], output: Path | None) -> None:
    from partwise.io.results import json_pieces

    write_text(json_pieces(rows), output)


def write_text(pieces: Iterable[str], output: Path | None) -> None:
    if output:
        with replacing(output) as stream:
            stream.writelines(piece.encode(errors="surrogateescape") for piece in pieces)
    else:
        sys.stdout.writelines(pieces)


@contextmanager
def connected(scheduler: str | None) -> Iterator[None]:
    """Send the batches inside to the workers of a Dask scheduler, if one is named."""
    if scheduler is None:
        yield
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise PartwiseError("--scheduler needs Dask: pip install 'partwise[cluster]'") from error
    try:
        client = Client(scheduler, timeout=_CONNECTING_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PartwiseError(
            f"{scheduler}: no Dask scheduler answers there. Start one with: dask scheduler"
        ) from error
    try:
        with client, on_cluster(client):
            yield
    except (KilledWorker, CancelledError) as error:
        raise PartwiseError(
            f"{scheduler}: the cluster could not finish the work: {error}"
        ) from error
