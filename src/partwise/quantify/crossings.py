"""Counting tracked objects, and their crossings of a line."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from partwise.core.arrays import Ints
from partwise.core.boxes import centres, sides
from partwise.core.detections import Detections
from partwise.core.errors import require

_DEAD_ZONE = 0.25  # of an object's size on each side of the line, in which it may waver


class CountingLine:
    """A segment ``x0, y0, x1, y1``. Its two ``directions`` are named as seen in the picture."""

    def __init__(self, ends: Sequence[float]) -> None:
        require(
            np.shape(ends) == (4,) and 0 < math.dist(ends[:2], ends[2:]) < math.inf,
            f"The line is {ends}, but two different points are needed: x0, y0, x1, y1.",
        )
        require(max(ends) > 1, f"The line is {ends}, but it is counted in pixels, not shares.")
        self.ends = tuple(ends)
        along = np.subtract(ends[2:], ends[:2])
        normal = np.array([along[1], -along[0]]) / np.hypot(*along)
        axis = int(abs(normal[1]) > abs(normal[0]))
        self.directions = (("rightward", "leftward"), ("downward", "upward"))[axis]
        self._axes = np.column_stack([normal * np.sign(normal[axis]), along / (along @ along)])

    def places(self, found: Detections) -> list[list[float]]:
        """Each centre's distance from the line in pixels, and its share of the way along it."""
        return ((centres(found.boxes) - self.ends[:2]) @ self._axes).tolist()


@dataclass
class _Journey:
    """``side`` is where the object last clearly was, and ``place`` its latest by the line."""

    scores: Counter[str] = field(default_factory=Counter)
    crossings: list[int] = field(default_factory=lambda: [0, 0])
    place: Sequence[float] | None = None
    side: bool = False
    passed_between_ends: bool = False

    def move(self, place: Sequence[float], dead_zone: float) -> None:
        distance, along = place
        if self.place is None:
            self.side = distance > 0
        elif (distance > 0) != (self.place[0] > 0):
            share = self.place[0] / (self.place[0] - distance)
            self.passed_between_ends = 0 <= self.place[1] + share * (along - self.place[1]) <= 1
        self.place = place
        if abs(distance) > dead_zone:
            self.settle()

    def settle(self) -> None:
        if self.place is not None and self.side != (self.place[0] > 0):
            self.crossings[self.side] += self.passed_between_ends
            self.side = not self.side


class Census:
    """Takes the tracked frames of one video. An object has the class that it mostly had."""

    def __init__(self, line: CountingLine | None = None) -> None:
        self.glimpses = 0  # detections that belong to no object
        self._line = line
        self._journeys: dict[int, _Journey] = {}

    def add(self, found: Detections) -> None:
        require(found.ids is not None, "These detections have no ids. Pass them through track.")
        places = self._line.places(found) if self._line else None
        dead_zones = (_DEAD_ZONE * sides(found.boxes)).tolist()
        for row, number in enumerate(np.asarray(found.ids).tolist()):
            if not number:
                self.glimpses += 1
                continue
            journey = self._journeys.setdefault(number, _Journey())
            journey.scores.update({str(found.labels[row]): found.scores[row]})
            if places:
                journey.move(places[row], dead_zones[row])

    def totals(self) -> dict[str, Ints]:
        """For each class: its objects, and their crossings in each direction."""
        totals: dict[str, Ints] = {}
        for journey in self._journeys.values():
            journey.settle()
            ((label, _),) = journey.scores.most_common(1)
            totals[label] = totals.get(label, 0) + np.array([1, *journey.crossings])
        return totals


def count_crossings(
    tracked: Iterable[Detections], line: Sequence[float]
) -> dict[str, dict[str, int]]:
    """Count how often the objects' centres cross a line, in each direction.

    An object that wavers on the line counts once, and so does one that crosses while hidden.

    Parameters
    ----------
    tracked : iterable of Detections
        What `track` gave.
    line : (x0, y0, x1, y1)
        Its two ends, in pixels.

    Returns
    -------
    dict
        For each class, the crossings "rightward" and "leftward" or, if the line is more level
        than steep, "downward" and "upward".

    Examples
    --------
    >>> frames = [pw.Detections([[x, 0, x + 9, 9]], [0.9], ["car"]) for x in range(0, 40, 4)]
    >>> pw.count_crossings(pw.track(frames), (20, 0, 20, 50))
    {'car': {'rightward': 1, 'leftward': 0}}
    """
    counting_line = CountingLine(line)
    census = Census(counting_line)
    for found in tracked:
        census.add(found)
    return {
        label: dict(zip(counting_line.directions, totals[1:].tolist(), strict=True))
        for label, totals in census.totals().items()
    }
