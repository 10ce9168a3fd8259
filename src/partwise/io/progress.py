"""Results as JSON Lines: one line a picture, on disk as soon as it is known.

Each line ends in a checksum of the file so far. So wherever a run is cut off, the file shows by
itself that nobody has edited it.
"""

import json
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from partwise.core.errors import PartwiseError, require
from partwise.core.ownership import guard, real_path

_LINE_START = b'{"file_name"'
_CHECK = re.compile(rb', "check": "[0-9a-f]{8}"\}\n?$')


def _sealed(body: bytes, checksum: int) -> bytes:
    """A whole line, from a JSON object without its closing brace and the checksum up to it."""
    return body + b', "check": "%08x"}\n' % zlib.crc32(body, checksum)


def _is_sealed(line: bytes, checksum: int) -> bool:
    return _sealed(_CHECK.sub(b"", line), checksum).startswith(line)


def _is_cut_short(line: bytes, checksum: int) -> bool:
    if line.endswith(b"\n") or not _LINE_START.startswith(line[: len(_LINE_START)]):
        return False
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return True
    return bool(_CHECK.search(line)) and _is_sealed(line, checksum)


def is_untouched_journal(path: Path) -> bool:
    """Whether the file is as a run left it, finished or not."""
    checksum = 0
    with path.open("rb") as lines:
        for line in lines:
            if not line.endswith(b"\n"):
                return _is_cut_short(line, checksum)
            if not _is_sealed(line, checksum):
                return False
            checksum = zlib.crc32(line, checksum)
    return True


class Journal:
    """``run`` stands for the model and the options, so that two runs are never mixed.

    While an earlier file is being replaced, the new lines go to ``NAME.part``.
    """

    def __init__(self, path: Path, run: str, resume: bool) -> None:
        self.path = real_path(path) if path.is_symlink() and path.is_file() else path
        self.resumed = resume
        self._run = run
        self._draft = self.path.with_name(f"{self.path.name}.part")
        drafting = self._draft.exists() if resume else path.is_file()
        self._file = self._draft if drafting else self.path
        self._kept_bytes = 0
        self._checksum = 0

    def claim(self) -> None:
        """Hold both files to the rule for outputs. Resuming only adds, and `earlier` checks it."""
        if self.path.is_file() or not self.path.exists():
            files = [self.path, self._draft]
        else:  # a pipe or a device needs no draft
            files = [self.path]
        for file in files:
            extended = self.resumed and file == self._file
            guard().claim(file, (lambda _: True) if extended else is_untouched_journal)

    def earlier(self) -> Iterator[dict[str, Any]]:
        """The finished lines of the run that is resumed. A last one that was cut short is not."""
        if not (self.resumed and self._file.is_file()):
            return
        with self._file.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if _is_cut_short(line, self._checksum):
                    return
                yield self._parse(line, number)
                self._kept_bytes += len(line)
                self._checksum = zlib.crc32(line, self._checksum)

    def _parse(self, line: bytes, number: int) -> dict[str, Any]:
        foreign = f"{self._file}: line {number} was not written by `partwise detect`."
        try:
            entry = json.loads(line)
            run, _, _ = entry["run"], entry["file_name"], iter(entry["detections"])
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise PartwiseError(foreign) from error
        require(line.endswith(b"\n"), foreign)
        require(
            run == self._run,
            f"{self._file}: it was made with another model or other options. Use the same, "
            "or leave out --resume to start anew.",
        )
        return entry

    @contextmanager
    def writing(self) -> Iterator[Callable[[dict[str, Any]], None]]:
        """Call `claim` and read all of `earlier` first."""
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with self._file.open("ab") as stream:
            if self._file.is_file():
                stream.truncate(self._kept_bytes)
                if self._file != self._draft:
                    self._draft.unlink(missing_ok=True)

            def add(entry: dict[str, Any]) -> None:
                body = json.dumps(entry | {"run": self._run}).removesuffix("}")
                line = _sealed(body.encode(), self._checksum)
                self._checksum = zlib.crc32(line, self._checksum)
                stream.write(line)
                stream.flush()

            yield add
        if self._file == self._draft:
            guard().check(self.path)
            self._draft.replace(self.path)
