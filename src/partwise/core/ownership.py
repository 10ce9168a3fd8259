"""The one rule for outputs: a command replaces only what partwise itself wrote.

A hidden record in each output's folder lists the name and the digest of every file written there.
A file that is not listed, or that was edited since, is the user's. Models and JSON Lines say in
their own bytes who wrote them, and need no record. No output replaces an input of the same run.
"""

import functools
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from partwise.core.errors import require, warn

RECORD_NAME = ".partwise-written"
ADVICE = "Choose another name, or delete it first."


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


class Record:
    """Names and digests, one pair a line. Lines are only added, so runs may share a folder."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries: set[tuple[str, str]] = set()
        with suppress(OSError), path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError, TypeError):  # a line that an interruption cut short
                    name, digest = json.loads(line)
                    self._entries.add((name, digest))

    def lists(self, name: str, file: Path) -> bool:
        """Whether ``file`` holds what was once written under ``name``."""
        return (name, digest_of(file)) in self._entries

    def add(self, name: str, draft: Path) -> None:
        """Call it before the draft takes its name, so that no interruption leaves it unlisted."""
        entry = name, digest_of(draft)
        if entry in self._entries:
            return
        self._entries.add(entry)
        try:
            with self._path.open("a", encoding="ascii") as lines:
                lines.write(f"\n{json.dumps(entry)}")
        except OSError as error:
            warn(f"{self._path}: {error.strerror}, so a later run will not replace these outputs.")


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for all names of a file, links included."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def real_path(path: Path) -> Path:
    """Where a link leads. Unlike `Path.resolve`, it leaves a loop of links for `open` to report."""
    return Path(os.path.realpath(path))


class Guard:
    """Holds one run of a command to the rule."""

    def __init__(self) -> None:
        self._record_of = functools.cache(lambda folder: Record(folder / RECORD_NAME))
        self._inputs: set[tuple[int, int] | None] = set()
        self._claimed: set[Path] = set()
        self._recognisers: dict[Path, Callable[[Path], bool]] = {}

    def reads(self, paths: Iterable[Path | None]) -> None:
        """Name inputs of the run. Do so before claiming outputs."""
        self._inputs.update(_identity(path) for path in paths if path)
        self._inputs.discard(None)

    def claim(self, path: Path, recognise: Callable[[Path], bool] | None = None) -> None:
        """Refuse, before the work starts, an output that could not be written after it.

        ``recognise`` takes the record's place for a kind of file that says who wrote it.
        """
        require(not path.is_dir(), f"{path}: this is a folder, but a file name is needed.")
        if path.exists() and not path.is_file():  # a pipe or a device
            return
        target = real_path(path)
        require(target not in self._claimed, f"{path}: two outputs need two files.")
        self._claimed.add(target)
        if recognise:
            self._recognisers[target] = recognise
        self.check(path)
        require_writable(path, target.parent)

    def check(self, path: Path) -> None:
        """Refuse unless writing to ``path`` loses nothing of the user's."""
        if not path.is_file():
            return
        self.check_no_input(path)
        recognise = self._recognisers.get(real_path(path), self.wrote)
        require(
            path.stat().st_size == 0 or recognise(path),
            f"{path}: this file is no earlier output of this kind, or was changed since partwise "
            f"wrote it. {ADVICE}",
        )

    def check_no_input(self, path: Path) -> None:
        require(
            _identity(path) not in self._inputs,
            f"{path}: the output would replace an input. Choose another name.",
        )

    def wrote(self, path: Path) -> bool:
        """Whether a file is as a command left it."""
        target = real_path(path)
        return target.is_file() and self._record_of(target.parent).lists(target.name, target)

    def admit(self, draft: Path, target: Path) -> None:
        """Check once more, since the work took time, and record the draft."""
        self.check(target)
        if target not in self._recognisers:
            self._record_of(target.parent).add(target.name, draft)


def require_writable(output: Path, folder: Path) -> None:
    """Refuse unless ``folder`` takes new files, or can be made."""
    nearest = next(above for above in (folder, *folder.parents) if above.exists())
    require(
        nearest.is_dir() and os.access(nearest, os.W_OK),
        f"{output}: cannot be written, since {nearest} is not a writable folder.",
    )


# Not a context variable, since the threads that draw pictures must see it too.
guards: list[Guard] = []


@contextmanager
def guarding() -> Iterator[None]:
    """Hold every file that is written inside to the rule. Python's writers run outside it."""
    guards.append(Guard())
    try:
        yield
    finally:
        guards.pop()


def guard() -> Guard:
    """The guard of the command that is running."""
    return guards[-1]
