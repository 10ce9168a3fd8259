"""Writing that never leaves half a file."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from partwise.core.errors import PartwiseError
from partwise.core.ownership import guard, guards, real_path

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Open a draft beside ``path``, which takes its place only once it is whole.

    Within a command, `partwise.core.ownership` decides whether an earlier file may be replaced.
    """
    try:
        if Path(path).exists() and not Path(path).is_file():  # a pipe or a device stays one
            with Path(path).open("wb") as stream:
                yield stream
        else:
            with _draft_of(real_path(Path(path))) as stream:
                yield stream
    except OSError as error:
        raise PartwiseError(f"{path}: cannot be written: {error.strerror or error}.") from error


@contextmanager
def _draft_of(target: Path) -> Iterator[BinaryIO]:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".partwise-{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if guards:
            guard().admit(draft, target)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
