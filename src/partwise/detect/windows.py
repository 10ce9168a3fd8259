"""From a bank's windows to reported objects and heat maps, at any angle."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import around, bounds, centres, clip, sizes, turned_corners
from partwise.core.detections import Detections
from partwise.core.workers import parallel_map
from partwise.detect.base import Detector, Search
from partwise.detect.scan import scan
from partwise.detect.scoring import ClassRule, merge_windows
from partwise.imaging.octaves import Octaves
from partwise.search.filter_bank import FilterBank

_SIZE_TOLERANCE = 1.15  # a box this far outside the sizes asked for is brought inside
_HEAT_SIDE = 512
_SPOT = 0.2  # of a window
_FAINTEST = 0.002


@dataclass(frozen=True)
class Windows:
    """Parallel arrays. ``sources`` numbers the template, and ``parts`` has shape (n, k, 4)."""

    boxes: Doubles
    scores: Doubles
    labels: Ints
    sources: Ints
    parts: Doubles
    angles: Doubles

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @classmethod
    def join(cls, groups: Sequence[Self]) -> Self:
        """Best first."""
        joined = cls(
            *map(np.concatenate, zip(*(vars(own).values() for own in groups), strict=True))
        )
        return joined[np.argsort(-joined.scores, kind="stable")]

    @classmethod
    def upright(
        cls,
        boxes: Doubles,
        scores: Doubles,
        labels: Ints,
        sources: Ints,
        parts: Doubles | None = None,
    ) -> Self:
        parts = np.empty((len(boxes), 0, 4)) if parts is None else parts
        return cls(boxes, scores, labels, sources, parts, np.zeros(len(boxes)))

    def turned(self, angle: float, to_picture: Doubles) -> Self:
        """Windows of a picture that was turned back, about their places in the original."""

        def move(boxes: Doubles) -> Doubles:
            return around(centres(boxes) @ to_picture[:, :2].T + to_picture[:, 2], sizes(boxes))

        if not angle:
            return self
        return replace(
            self, boxes=move(self.boxes), parts=move(self.parts), angles=self.angles + angle
        )

    def as_detections(self, classes: Sequence[str], search: Search) -> Detections:
        return Detections(
            self.boxes,
            self.scores,
            np.array(classes)[self.labels],
            angles=None if search.angles is None else self.angles,
            parts=self.parts if self.parts.shape[1] else None,
        )


# Given a picture, an angle, each class's lowest raw score and a number of jobs.
Finder = Callable[[Octaves, float, Doubles, int | None], Windows]


def bank_finder(bank: FilterBank) -> Finder:
    def find(picture: Octaves, angle: float, floors: Doubles, jobs: int | None) -> Windows:
        pyramid = bank.pyramid(picture, angle)
        hits = scan(pyramid, bank, floors[bank.labels], jobs)
        labels = bank.labels[hits.templates]
        found = Windows.upright(hits.refined, hits.scores, labels, hits.templates, hits.parts)
        return found.turned(angle, pyramid.to_picture)

    return find


def find_objects(
    picture: Octaves,
    finder: Finder,
    rules: Sequence[ClassRule],
    search: Search,
) -> Windows:
    """Scan, then merge each class's windows. The threshold never changes a reported box."""
    floors = np.array(
        [rule.raw_score(search.threshold) - rule.voting_margin - 1e-6 for rule in rules]
    )
    turns = search.turns.tolist()

    def scan_at(angle: float) -> Windows:
        return finder(picture, angle, floors, search.jobs if len(turns) == 1 else 1)

    windows, merged = Windows.join(list(parallel_map(scan_at, turns, search.jobs))), []
    for label, rule in enumerate(rules):
        own = windows[windows.labels == label] if len(rules) > 1 else windows
        scores = rule.probability(own.scores)
        kept, boxes, angles = merge_windows(own.boxes, own.scores, rule, own.angles)
        merged.append(replace(own[kept], boxes=boxes, scores=scores[kept], angles=angles))
    objects = Windows.join(merged)
    return objects[objects.scores >= search.threshold]


def report(found: Detections, picture: Octaves, search: Search) -> Detections:
    """Apply the threshold and the limits on size, turn boxes by their angles, and clip them."""
    size, heights = (picture.width, picture.height), sizes(found.boxes)[:, 1]
    zoom = np.clip(heights, search.min_size or 0, search.max_size or math.inf) / heights
    boxes = around(centres(found.boxes), sizes(found.boxes) * zoom[:, None])
    wanted = (found.scores >= search.threshold) & (
        np.abs(np.log(zoom)) <= math.log(_SIZE_TOLERANCE)
    )
    if found.angles is None:
        found = replace(found, boxes=clip(boxes, size))
        wanted &= sizes(found.boxes)[:, 1] >= (search.min_size or 0) - 1e-6
    else:
        points = turned_corners(boxes, found.angles)
        found = replace(
            found,
            boxes=clip(bounds(points), size),
            angles=180 - (180 - found.angles) % 360,
            corners=points,
        )
    return found[wanted & (sizes(found.boxes) >= 1).all(axis=1)]


def spot_map(
    picture: Octaves, finder: Finder, rules: Sequence[ClassRule], search: Search
) -> Floats:
    """A heat map for detectors that score few windows: a spot at the centre of each."""
    heat = np.zeros((picture.height, picture.width), np.float32)
    floors = np.array([rule.raw_score(_FAINTEST) for rule in rules])
    found = Windows.join([finder(picture, angle, floors, 1) for angle in search.turns.tolist()])
    spots = around(centres(found.boxes), np.maximum(_SPOT * sizes(found.boxes), 1))
    for (x0, y0, x1, y1), score, label in zip(
        spots.round().astype(int).clip(0).tolist(), found.scores, found.labels, strict=True
    ):
        np.maximum(heat[y0:y1, x0:x1], rules[label].probability(score), out=heat[y0:y1, x0:x1])
    return heat


def heat_map(
    picture: Octaves, bank: FilterBank, rules: Sequence[ClassRule], search: Search
) -> Floats:
    """For each pixel, the highest probability of any window that is centred on it."""
    stride = max(max(picture.width, picture.height) / _HEAT_SIDE, 1)
    heat = np.zeros(
        (math.ceil(picture.height / stride), math.ceil(picture.width / stride)), np.float32
    )
    for angle in search.turns.tolist():
        pyramid = bank.pyramid(picture, angle)
        to_turned = np.linalg.inv(np.vstack([pyramid.to_picture, [0, 0, 1]]))[:2] * [
            stride,
            stride,
            1,
        ]
        maps = parallel_map(
            partial(bank.score_maps, pyramid), range(len(pyramid.tiles)), search.jobs
        )
        for tile, by_template in zip(pyramid.tiles, maps, strict=True):
            for template, scores in zip(bank.templates, by_template, strict=True):
                # A frame of zeros keeps the tile's edge from repeating over the picture.
                chances = np.pad(rules[template.label].probability(scores), 1).astype(np.float32)
                to_grid = to_turned * tile.scale / bank.space.cell
                to_grid[:, 2] += (
                    1.5 - bank.space.trim / 2 - centres(template.box) - [tile.left, tile.top]
                )
                if chances.any():
                    np.maximum(
                        heat, Octaves(chances[None]).warp(to_grid[None], *heat.shape)[0], out=heat
                    )
    return Octaves(heat[None]).resize(stride, picture.height, picture.width)[0].clip(0, 1)


class WindowDetector(Detector):
    """A detector whose results are the merged windows of its `Finder`."""

    rules_: list[ClassRule]

    @abstractmethod
    def _finder(self, search: Search) -> Finder: ...

    def _find(self, picture: Octaves, search: Search) -> Detections:
        merged = find_objects(picture, self._finder(search), self.rules_, search)
        return report(merged.as_detections(self.classes_, search), picture, search)

    def _heat(self, picture: Octaves, search: Search) -> Floats:
        return spot_map(picture, self._finder(search), self.rules_, search)
