"""A run of a command that searches: its outputs are claimed first, and then filled as it goes."""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partwise.cli.claims import PictureNames, claim
from partwise.cli.console import progress_bars
from partwise.cli.label_folder import earlier_labels
from partwise.cli.outputs import (
    CsvOutput,
    Illustrator,
    Results,
    RowsOf,
    category_ids,
    tabulating,
    write_results,
)
from partwise.cli.tallies import Tally, TrackingTally
from partwise.core.dataset import Dataset
from partwise.core.errors import require, warn
from partwise.core.ownership import real_path
from partwise.io.frames import Frame, is_video, read_frames
from partwise.io.progress import Journal
from partwise.io.writers import FILE_FORMATS, FOLDER_FORMATS
from partwise.quantify.crossings import CountingLine
from partwise.quantify.measurements import check_pixel_size, measure

FORMATS = ("json", "jsonl", *FILE_FORMATS, *FOLDER_FORMATS)
Search = Callable[[Iterator[Any]], Iterable[Any]]


def choose_format(format: str | None, output: Path | None) -> str:
    suffix = output.suffix.lower().lstrip(".") if output else ""
    format = format or (suffix if suffix in ("jsonl", "csv") else "json")
    require(format in FORMATS, f"There is no format {format!r}; choose {', '.join(FORMATS)}.")
    require(output or format in ("json", "jsonl"), f"--format {format} needs --output.")
    return format


@dataclass(frozen=True)
class Destinations:
    """The options that say where results go."""

    output: Path | None
    format: str
    draw: Path | None = None
    masks: Path | None = None
    heat_map: Path | None = None
    counts: Path | None = None
    resume: bool = False
    table: Path | None = None
    pixel_size: float | None = None
    crops: Path | None = None
    parts: bool = False
    track: bool = False
    line: tuple[float, float, float, float] | None = None
    # For results that are more than boxes: the rows of the JSON list, and the table's columns.
    rows_of: RowsOf | None = None
    measure: Callable[..., dict[str, Any]] = measure

    def __post_init__(self) -> None:
        require(self.table or self.pixel_size is None, "--pixel-size is for --table.")
        check_pixel_size(1 if self.pixel_size is None else self.pixel_size)
        require(self.draw or not self.parts, "--parts is for --draw.")
        require(
            not (self.resume and (self.table or self.crops or self.track)),
            "--table, --crops, --track and --line need the whole run. Leave out --resume.",
        )
        require(
            self.journaled or not self.resume, "--resume needs an output whose name ends in .jsonl."
        )
        if self.label_folder:
            for other in filter(None, [*self.picture_folders, self.counts, self.table]):
                require(
                    not real_path(other).is_relative_to(real_path(self.label_folder)),
                    f"{other}: the labels need {self.label_folder} to themselves.",
                )

    @property
    def journaled(self) -> bool:
        return self.output is not None and self.format == "jsonl"

    @property
    def label_folder(self) -> Path | None:
        return self.output if self.format in FOLDER_FORMATS else None

    @property
    def picture_folders(self) -> list[Path]:
        return [folder for folder in (self.draw, self.masks, self.heat_map, self.crops) if folder]

    @property
    def folders(self) -> list[Path]:
        return [folder for folder in (*self.picture_folders, self.label_folder) if folder]


class Batch:
    """``run`` tells this run from others in a journal. ``done`` holds what it had finished."""

    def __init__(
        self, pictures: Dataset, classes: Sequence[str], to: Destinations, run: str = ""
    ) -> None:
        self._pictures = pictures
        self._classes = classes
        self._to = to
        self._real_name = functools.cache(os.path.realpath)
        self.done: set[tuple[str, int | None]] = set()
        paths = [sample.path for sample in pictures if sample.path]
        self._has_video = any(map(is_video, paths))
        require(
            not (to.resume and to.draw and self._has_video),
            "An annotated video cannot be resumed. Leave out --draw or --resume.",
        )
        self._journal = None
        if to.label_folder:
            earlier_labels(to.label_folder)
        elif to.output and to.journaled:
            self._journal = Journal(to.output, run, to.resume)
            self._journal.claim()
        else:
            claim(to.output)
        claim(to.counts, to.table)
        names = PictureNames(paths)
        self._drawn = names.claim(to.draw)
        self._masked = names.claim(to.masks, "_mask")
        self._heated = names.claim(to.heat_map, "-heat")
        self._cropped, self._earlier_crops = names.claim_crops(to.crops)
        self._line = CountingLine(to.line) if to.line else None

    def run(
        self, search: Search, jobs: int | None, heat_of: Callable[[Any], Any] | None = None
    ) -> Tally:
        """Search every frame that is not done, and write what was asked for."""
        to = self._to
        illustrator = Illustrator(
            self._classes,
            self._drawn,
            self._masked,
            self._heated,
            self._cropped,
            heat_of,
            to.parts,
            to.line,
        )
        with ExitStack() as stack:
            counts = CsvOutput(to.counts, stack)
            tally = Tally(self._classes, counts)
            if to.track:
                tally = TrackingTally(self._classes, counts, self._line)
            if self._journal:
                self._take_up(self._journal, tally)
            remaining = 0 if self._has_video else len(self._pictures) - len(self.done)
            stack.enter_context(progress_bars(remaining))
            ids = category_ids(self._pictures, self._classes)
            results = tally.passing(self._replacing_crops(_paired(self._frames(), search)))
            results = illustrator.passing(results, jobs)
            if to.table:
                columns_of = functools.partial(to.measure, pixel_size=to.pixel_size or 1)
                results = tabulating(results, CsvOutput(to.table, stack), columns_of, jobs)
            write_results(
                results, to.format, to.output, self._classes, ids, self._journal, to.rows_of
            )
        return tally

    def _replacing_crops(self, results: Results) -> Results:
        """An earlier run may have found more objects, whose crops would pass for this run's."""
        for result in results:
            while self._earlier_crops:
                self._earlier_crops.pop().unlink(missing_ok=True)
            yield result

    def _take_up(self, journal: Journal, tally: Tally) -> None:
        """Count what an interrupted run had finished."""
        for entry in journal.earlier():
            name = entry["file_name"]
            number = entry.get("frame", entry.get("page"))
            self.done.add((self._real_name(name), number))
            tally.add(name, number, (row["label"] for row in entry["detections"]))
        if not self.done:
            return
        wanted = {self._real_name(sample.name) for sample in self._pictures}
        require(
            any(name in wanted for name, _ in self.done),
            f"{self._to.output}: it lists none of these pictures. Name the same ones, from the "
            "same folder, or leave out --resume to start anew.",
        )
        if self._to.picture_folders:
            warn("Pictures that had been done are not drawn again.")

    def _frames(self) -> Iterator[Frame]:
        for sample in self._pictures:
            for frame in read_frames(sample):
                if not self.done or (self._real_name(sample.name), frame.number) not in self.done:
                    yield frame


def _paired(frames: Iterable[Frame], search: Search) -> Results:
    """Each frame that could be read, with what a search of all their pictures gave for it."""
    waiting: deque[Frame] = deque()

    def images() -> Iterator[Any]:
        for frame in frames:
            waiting.append(frame)
            yield frame.image

    for found in search(images()):
        frame = waiting.popleft()
        if found is not None:
            yield frame, found
