"""A folder of labels as an output: it replaces an earlier one as a whole, or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from partwise.core.errors import require
from partwise.core.ownership import Record, guard, real_path, require_writable

# A record of its own, so that other outputs are never taken for stale labels and removed.
_RECORD_NAME = ".partwise-labels"


def _contents(folder: Path) -> list[Path]:
    """Files and links at any depth, without hidden ones."""
    contents = []
    for root, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        links = [name for name in folders if Path(root, name).is_symlink()]
        contents += [Path(root, name) for name in names + links if not name.startswith(".")]
    return contents


def is_label_folder(folder: Path) -> bool:
    return (folder / _RECORD_NAME).is_file()


def earlier_labels(folder: Path) -> list[Path]:
    """The files of an earlier run into this folder. Refuses a folder that holds anything else."""
    require(
        folder.is_dir() or not folder.exists(), f"{folder}: this is a file, but a folder is needed."
    )
    require_writable(folder, real_path(folder))
    record = Record(folder / _RECORD_NAME)
    files = _contents(folder)
    for file in files:
        guard().check_no_input(file)
        require(
            file.is_file() and record.lists(file.relative_to(folder).as_posix(), file),
            f"{folder}: a new or empty folder is needed, since {file} is no earlier output of "
            "this kind, or was changed since partwise wrote it.",
        )
    return files


@contextmanager
def replacing_labels(folder: Path) -> Iterator[Path]:
    """Give an empty draft folder, whose files move into ``folder`` once all are written."""
    real_path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partwise-", dir=folder) as name:
        draft = Path(name)
        yield draft
        for file in earlier_labels(folder):
            file.unlink()
        record = Record(folder / _RECORD_NAME)
        for file in _contents(draft):
            relative = file.relative_to(draft)
            record.add(relative.as_posix(), file)
            (folder / relative).parent.mkdir(parents=True, exist_ok=True)
            file.replace(folder / relative)
