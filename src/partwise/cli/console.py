"""Messages, progress bars and the exit status. Results alone go to standard output."""

import logging
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from partwise.core.errors import PartwiseWarning, SkippedPictureWarning, log
from partwise.core.workers import progress_listener

_NOTES_OF_A_KIND = 3  # printed whole; the rest are summed up in one line
_FILES_NAMED = 10  # in that line, unless the notes left something out

# The notes that wait for their line, by kind.
_held_back: dict[tuple[str, int, str], list[str]] = {}


def printable(text: str) -> str:
    """Labels and file names must not move the cursor or start a line of their own."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(text: str) -> None:
    _sum_up_notes()
    _print(text)


def _print(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def _sum_up_notes() -> None:
    for kind in list(_held_back):
        first, *others = _held_back.pop(kind)
        if not others:
            _print(f"note: {first}")
            continue
        # A note starts with its file, which a line or an entry may follow.
        files = Counter(re.split(": |, line ", note)[0] for note in others if ": " in note)
        names = [name if count == 1 else f"{name} ({count})" for name, count in files.items()]
        if len(names) > _FILES_NAMED and "left out" not in first:
            names[_FILES_NAMED:] = [counted(len(names) - _FILES_NAMED, "other")]
        about = f", about {', '.join(names)}" if names else ""
        _print(f"note: {first} And {len(others)} more like it{about}.")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def print_table(titles: list[str], rows: list[list[str]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    numbers = (Column(Text(title), justify="right") for title in titles[1:])
    table = Table(titles[0], *numbers, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(highlight=False, width=1000).print(table)


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@dataclass
class Outcome:
    skipped_pictures: bool = False


@contextmanager
def reporting() -> Iterator[Outcome]:
    """Print the library's notes as plain lines, and group those that repeat.

    Each picture that could not be read keeps a line to itself.
    """
    outcome = Outcome()
    handler = _NoteHandler()
    earlier_level = log.level
    seen: set[str] = set()
    kinds = Counter[tuple[str, int, str]]()

    def show(warning: Warning | str, *_: Any) -> None:
        text = str(warning)
        if not isinstance(warning, PartwiseWarning) or text in seen:
            return
        seen.add(text)
        if isinstance(warning, SkippedPictureWarning):
            outcome.skipped_pictures = True
            _print(f"error: {text}")
            return
        # Notes of a kind come from one line of code, and end in the same word.
        kind = *warning.origin, re.sub(r"\d", "", text.rpartition(" ")[2])
        kinds[kind] += 1
        if kinds[kind] <= _NOTES_OF_A_KIND:
            _print(f"note: {text}")
        else:
            _held_back.setdefault(kind, []).append(text)

    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", PartwiseWarning)
            warnings.showwarning = show  # type: ignore[assignment]
            yield outcome
    finally:
        _sum_up_notes()
        log.removeHandler(handler)
        log.setLevel(earlier_level)


@contextmanager
def progress_bars(expected: int = 0) -> Iterator[None]:
    """``expected`` serves for work that does not know its own length."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        task = bars.add_task("Starting", total=None)

        def show(title: str, done: int, total: int) -> None:
            length = total or (expected if done <= expected else None)
            bars.update(task, description=title, completed=done, total=length)

        token = progress_listener.set(show)
        try:
            yield
        finally:
            progress_listener.reset(token)
