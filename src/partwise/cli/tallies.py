"""The counts of a run: for each picture or, with --track, for each video."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from partwise.cli.console import counted
from partwise.cli.outputs import CsvOutput, Results
from partwise.io.frames import Frame
from partwise.quantify.crossings import Census, CountingLine
from partwise.quantify.tracking import MIN_FRAMES, follow


class Tally:
    """The number of objects of each class, in all and, in a CSV file, in each picture."""

    def __init__(self, classes: Sequence[str], counts: CsvOutput) -> None:
        self.classes = classes
        self.pictures = 0
        self.objects = Counter[str]()
        self._counts = counts

    def add(self, name: str, number: int | None, labels: Iterable[str]) -> None:
        counts = Counter(labels)
        self.pictures += 1
        self.objects += counts
        rows = [(name, number, label, counts[label]) for label in self.classes]
        self._counts.add(("file_name", "frame", "label", "count"), rows)

    def passing(self, results: Results) -> Results:
        for frame, found in results:
            self.add(frame.sample.name, frame.number, found.labels.tolist())
            yield frame, found

    def _spelled(self, counts: Counter[str]) -> str:
        return ", ".join(f"{counts[label]} {label}" for label in self.classes)

    def summary(self, more: str = "") -> list[str]:
        return [
            f"Found {self._spelled(self.objects)} in {counted(self.pictures, 'picture')}{more}."
        ]


class TrackingTally(Tally):
    """Each video or stack is one sequence of frames, and so are the pictures of a folder."""

    def __init__(
        self, classes: Sequence[str], counts: CsvOutput, line: CountingLine | None
    ) -> None:
        super().__init__(classes, counts)
        self._line = line
        self._crossings = {name: Counter[str]() for name in (line.directions if line else ())}
        self._glimpses = 0

    def passing(self, results: Results) -> Results:
        for sequence, frames in itertools.groupby(results, lambda result: _sequence_of(result[0])):
            census = Census(self._line)
            # The tracker reads a few frames ahead.
            behind, ahead = itertools.tee(frames)
            for (frame, _), found in zip(behind, follow(found for _, found in ahead), strict=True):
                census.add(found)
                self.pictures += 1
                yield frame, found
            self._add_census(sequence, census)

    def _add_census(self, sequence: str, census: Census) -> None:
        totals = census.totals()
        rows = []
        for label in self.classes:
            objects, *crossings = totals.get(label, np.zeros(3, int)).tolist()
            self.objects[label] += objects
            for counts, count in zip(self._crossings.values(), crossings, strict=False):
                counts[label] += count
            rows.append((sequence, None, label, objects, *crossings[: len(self._crossings)]))
        self._counts.add(("file_name", "frame", "label", "count", *self._crossings), rows)
        self._glimpses += census.glimpses

    def summary(self, more: str = "") -> list[str]:
        lines = [f"Counted {self._spelled(self.objects)} in {counted(self.pictures, 'frame')}."]
        for direction, counts in self._crossings.items():
            lines.append(f"Crossed the line {direction}: {self._spelled(counts)}.")
        if self._glimpses:
            lines.append(
                f"Not counted, and with the id 0: {counted(self._glimpses, 'detection')} of what "
                f"was seen in fewer than {MIN_FRAMES} frames."
            )
        return lines


def _sequence_of(frame: Frame) -> str:
    return frame.sample.name if frame.place else str(Path(frame.sample.name).parent)
