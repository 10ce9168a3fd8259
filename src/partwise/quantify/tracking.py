"""Following objects from frame to frame.

Each track has a Kalman filter of its centre's place and speed. A detection ``z`` suits a track by
its log likelihood, ``-|z - predicted|^2 / (2 s^2) - 2 log s``, less a cost for another size or
class. The pairing with the best sum wins. An object that comes back far from where it was expected
starts a new track, which takes over the old one if its place and its speed both fit. An object
that the border is cutting off cannot jump back, so what enters there is another one.

References
----------
Bewley et al., "Simple Online and Realtime Tracking", ICIP 2016.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from partwise.core.arrays import Bools, Doubles, Ints
from partwise.core.boxes import around, centres, intersections, sizes
from partwise.core.detections import Detections
from partwise.core.errors import require
from partwise.core.overlaps import Overlaps, overlapping

MAX_GAP = 15  # frames
MIN_FRAMES = 3
# Deviations, in sizes of the object, and for each frame.
_PLACE_NOISE = 0.08
_ACCELERATION = 0.015
_FIRST_SPEED = 0.6
_CROWDED_NOISE = 4.0  # times as much, where two objects overlap and share a box
_GATE = 4.0  # deviations, beyond which a detection is another object's
_LEAST_GATE = 0.6  # sizes, within which it may always be this one's
_LOST_GATE = 0.6  # sizes, beyond which its place alone does not bring back a lost object
_REJOINING = 12.0  # the most squared Mahalanobis distance, of two places and speeds
_WORTH = 16.0  # of a pair, before its costs
_SIZE_NOISE = 0.25  # of its logarithm
_MOST_SIZE_COST = 4.0  # a half-hidden object is still the same
_OTHER_CLASS_COST = 4.0
_UNPROVEN_COST = 2.0  # so that a stray box does not take over an object's track
_MOST_UNPROVEN_GAP = 6  # frames
_CUT_OFF = 0.85  # of an object's extent, below which a box at the border is only a piece of it
_LEAST_EXIT_SPEED = 0.02  # sizes a frame
_GROWTH, _SHRINKING = 0.5, 0.1  # the shares of a change of size that a track takes over

_TRACK = np.dtype(
    [
        ("place", "f8", 2),
        ("speed", "f8", 2),
        ("covariance", "f8", (2, 2)),  # of place and speed, in sizes, along either axis
        ("extent", "f8", 2),
        ("exit", "f8", 2),  # along each axis: 1 or -1 while it leaves the picture, and else 0
        ("rear", "f8", 2),  # how far its last edge has come in that direction
        ("label", "O"),
        ("serial", "i8"),
        ("seen", "i8"),  # frames in all
        ("unseen", "i8"),  # frames since the last
    ]
)
_MOTION = np.array([[1.0, 1], [0, 1]])
_PUSH = np.array([[0.25, 0.5], [0.5, 1]])  # the covariance that one frame's acceleration adds


class Tracker:
    """Takes one frame's detections after the other."""

    def __init__(self, max_gap: int, min_frames: int) -> None:
        self._max_gap = max_gap
        self._min_frames = min_frames
        self._tracks: Any = np.zeros(0, _TRACK)
        self._bounds = np.array([np.inf, np.inf, -np.inf, -np.inf])  # of all boxes: the border
        self._serials = 0
        self._objects = 0
        self._ids: dict[int, int] = {}  # by serial, for those that were seen often enough

    def step(self, found: Detections) -> Ints:
        """The serial number of each detection's track."""
        tracks = self._tracks
        tracks["place"] += tracks["speed"]
        tracks["covariance"] = _MOTION @ tracks["covariance"] @ _MOTION.T + _ACCELERATION**2 * _PUSH
        tracks["unseen"] += 1
        pairs = self._candidates(found).best_pairing()
        self._note_exits(pairs.left, found.boxes[pairs.right])
        self._correct(pairs.left, found[pairs.right])
        reached = np.vstack([self._bounds, found.boxes])
        self._bounds = np.append(reached[:, :2].min(axis=0), reached[:, 2:].max(axis=0))
        serials = np.full(len(found), -1)
        serials[pairs.right] = tracks["serial"][pairs.left]
        self._rejoin()
        born = self._born(found[serials < 0])
        serials[serials < 0] = born["serial"]
        unproven_gap = min(self._max_gap, _MOST_UNPROVEN_GAP)
        patience = np.where(tracks["seen"] < self._min_frames, unproven_gap, self._max_gap)
        self._tracks = tracks = np.concatenate([tracks[tracks["unseen"] <= patience], born])
        self.prove(tracks["serial"][tracks["seen"] == self._min_frames])
        return serials

    def prove(self, serials: Ints) -> None:
        for serial in serials.tolist():
            if serial not in self._ids:
                self._objects += 1
                self._ids[serial] = self._objects

    def is_in_doubt(self, serials: Ints) -> bool:
        """Whether one of these tracks may yet turn out to be an object."""
        unproven = self._tracks["serial"][self._tracks["seen"] < self._min_frames]
        return bool(len(unproven) and np.isin(serials, unproven).any())

    def ids(self, serials: Ints) -> Ints:
        return np.array([self._ids.get(serial, 0) for serial in serials.tolist()], np.int64)

    def _candidates(self, found: Detections) -> Overlaps:
        """The pairs of a track and a detection that may be one object, and what each is worth."""
        tracks = self._tracks
        size = _sizes(tracks)
        deviation = _deviations(tracks)
        gate = np.maximum(_GATE * deviation, _LEAST_GATE)
        gate = np.where(tracks["unseen"] > 1, np.minimum(gate, _LOST_GATE), gate)
        left, right, _ = overlapping(_gates(tracks, gate), found.boxes, 1e-9, intersections)
        boxes = found.boxes[right]
        distance = np.linalg.norm(_surprises(tracks[left], boxes), axis=1) / size[left]
        costs = np.minimum(distance / deviation[left], _GATE) ** 2 / 2 + distance
        costs += 2 * np.log(deviation[left] / _PLACE_NOISE)
        costs += _unlikeness(tracks[left], sizes(boxes), found.labels[right])
        costs += _UNPROVEN_COST * (tracks["seen"][left] < self._min_frames)
        costs[_turn_back(tracks[left], boxes)] = np.inf
        return Overlaps(left, right, _WORTH - costs).where(
            (distance < gate[left]) & (costs < _WORTH)
        )

    def _note_exits(self, rows: Ints, boxes: Doubles) -> None:
        """Mark the tracks that move outward, with new boxes that the border cuts."""
        tracks = self._tracks[rows]
        size = _sizes(tracks)[:, None]
        heading = np.sign(tracks["speed"]) * (abs(tracks["speed"]) > _LEAST_EXIT_SPEED * size)
        at_border = abs(boxes - self._bounds) < _PLACE_NOISE * size
        front_at_border = np.where(heading > 0, at_border[:, 2:], at_border[:, :2])
        exits = heading * (front_at_border & (sizes(boxes) < _CUT_OFF * tracks["extent"]))
        rears = _rears(boxes, exits)
        goes_on = exits * tracks["exit"] > 0
        self._tracks["rear"][rows] = np.where(goes_on, np.maximum(rears, tracks["rear"]), rears)
        self._tracks["exit"][rows] = exits

    def _correct(self, rows: Ints, found: Detections) -> None:
        tracks = self._tracks[rows]
        hidden = np.delete(self._tracks, rows)
        hidden = hidden[hidden["seen"] >= self._min_frames]
        behind = overlapping(found.boxes, around(hidden["place"], hidden["extent"]), 0.1).left
        noise = np.full(len(rows), _PLACE_NOISE)
        noise[behind] *= _CROWDED_NOISE
        covariance = tracks["covariance"]
        gains = covariance[:, 0] / (covariance[:, 0, 0] + noise**2)[:, None]
        surprises = _surprises(tracks, found.boxes)
        tracks["place"] += gains[:, :1] * surprises
        tracks["speed"] += gains[:, 1:] * surprises
        tracks["covariance"] = covariance - gains[:, :, None] * covariance[:, None, 0]
        growth = sizes(found.boxes) - tracks["extent"]
        growth[behind] = 0
        tracks["extent"] += np.where(growth > 0, _GROWTH, _SHRINKING) * growth
        tracks["label"] = found.labels
        tracks["seen"] += 1
        tracks["unseen"] = 0
        self._tracks[rows] = tracks

    def _rejoin(self) -> None:
        """Give each newly proven track the id of the lost object that it continues, if any."""
        tracks = self._tracks
        new = np.flatnonzero((tracks["seen"] == self._min_frames) & (tracks["unseen"] == 0))
        if not len(new):
            return
        lost = np.flatnonzero(np.minimum(tracks["seen"], tracks["unseen"]) >= self._min_frames)
        reach = _gates(tracks[lost], _GATE * _deviations(tracks[lost]))
        boxes = around(tracks["place"][new], tracks["extent"][new])
        left, right, _ = overlapping(reach, boxes, 1e-9, intersections)
        before, after = tracks[lost[left]], tracks[new[right]]
        gaps = np.stack([after[name] - before[name] for name in ("place", "speed")], axis=1)
        gaps /= _sizes(before)[:, None, None]
        weighted = np.linalg.solve(before["covariance"] + after["covariance"], gaps)
        costs = (gaps * weighted).sum(axis=(1, 2)) + _unlikeness(
            before, after["extent"], after["label"]
        )
        costs[_turn_back(before, boxes[right])] = np.inf
        pairs = Overlaps(lost[left], new[right], _REJOINING - costs).where(costs < _REJOINING)
        ended, continued, _ = pairs.best_pairing()
        for old, serial in zip(tracks["serial"][ended], tracks["serial"][continued], strict=True):
            self._ids[serial] = self._ids[old]
        tracks["unseen"][ended] = self._max_gap + self._min_frames + 1

    def _born(self, found: Detections) -> Any:
        tracks = np.zeros(len(found), _TRACK)
        tracks["place"] = centres(found.boxes)
        tracks["covariance"] = np.diag([_PLACE_NOISE, _FIRST_SPEED]) ** 2
        tracks["extent"] = sizes(found.boxes).clip(1e-3)
        tracks["label"] = found.labels
        tracks["serial"] = self._serials + np.arange(len(found))
        tracks["seen"] = 1
        self._serials += len(found)
        return tracks


def _sizes(tracks: Any) -> Doubles:
    return np.sqrt(tracks["extent"].prod(axis=1))


def _deviations(tracks: Any) -> Doubles:
    """Of a detection from the predicted place, in sizes."""
    return np.sqrt(tracks["covariance"][:, 0, 0] + _PLACE_NOISE**2)


def _gates(tracks: Any, reaches: Doubles) -> Doubles:
    """The predicted boxes, grown on each side by so many sizes."""
    return around(tracks["place"], 2 * (reaches * _sizes(tracks))[:, None] + tracks["extent"])


def _rears(boxes: Doubles, exits: Doubles) -> Doubles:
    return exits * np.where(exits > 0, boxes[:, :2], boxes[:, 2:])


def _turn_back(tracks: Any, boxes: Doubles) -> Bools:
    """Which boxes lie behind where their leaving objects would be, even at half the speed."""
    progress = tracks["exit"] * tracks["speed"] * tracks["unseen"][:, None] / 2
    lag = tracks["rear"] + progress - _rears(boxes, tracks["exit"])
    return (lag > _PLACE_NOISE * _sizes(tracks)[:, None]).any(axis=1)


def _unlikeness(tracks: Any, extents: Doubles, labels: Any) -> Doubles:
    size_gaps = np.log(np.sqrt(extents.prod(axis=1)).clip(1e-9) / _sizes(tracks)) / _SIZE_NOISE
    size_costs = np.minimum(size_gaps**2 / 2, _MOST_SIZE_COST)
    return size_costs + _OTHER_CLASS_COST * (tracks["label"] != labels)


def _surprises(tracks: Any, boxes: Doubles) -> Doubles:
    """From predicted centres to found ones. A box that shrank may show any part of its object."""
    offsets = centres(boxes) - tracks["place"]
    slack = np.maximum((1 - _SIZE_NOISE / 2) * tracks["extent"] - sizes(boxes), 0) / 2
    return offsets - offsets.clip(-slack, slack)


def follow(
    frames: Iterable[Detections | None], max_gap: int = MAX_GAP, min_frames: int = MIN_FRAMES
) -> Iterator[Detections]:
    """`track`, which holds a frame back only until its new objects are proven or gone."""
    tracker = Tracker(max_gap, min_frames)
    waiting: deque[tuple[Detections, Ints]] = deque()
    count = 0
    for found in frames:
        found = Detections() if found is None else found
        waiting.append((found, tracker.step(found)))
        count += 1
        while waiting and not tracker.is_in_doubt(waiting[0][1]):
            found, serials = waiting.popleft()
            yield replace(found, ids=tracker.ids(serials))
    for found, serials in waiting:
        if count < min_frames:  # nothing could be seen often enough
            tracker.prove(serials)
        yield replace(found, ids=tracker.ids(serials))


def track(
    detections_by_frame: Iterable[Detections | None],
    *,
    max_gap: int = MAX_GAP,
    min_frames: int = MIN_FRAMES,
) -> list[Detections]:
    """Give each object of a video one id, through all the frames that show it.

    Parameters
    ----------
    detections_by_frame : iterable of Detections
        One for every frame, in order. None stands for a frame that could not be read.
    max_gap : int, default 15
        For so many frames an object may be hidden or missed, and keep its id.
    min_frames : int, default 3
        What is found in fewer frames is taken for a false positive, and has the id 0.

    Returns
    -------
    list of Detections
        The same, with ``ids``. These count from 1, so the highest is the number of objects.

    Examples
    --------
    >>> frames = [pw.Detections([[x, 0, x + 9, 9]], [0.9], ["car"]) for x in (0, 4, 8, 16)]
    >>> [found.ids.tolist() for found in pw.track([*frames[:3], pw.Detections(), frames[3]])]
    [[1], [1], [1], [], [1]]
    """
    require(
        max_gap >= 0 and min_frames >= 1, "max_gap must be 0 or more, and min_frames 1 or more."
    )
    return list(follow(detections_by_frame, max_gap, min_frames))
