"""What one training picture gives to each component: negatives, and examples for regression."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import MIRRORED_OFFSETS, clip, iou, offsets_to_objects
from partwise.core.dataset import Sample
from partwise.detect.hog.positives import Placements
from partwise.detect.hog.recipe import Recipe
from partwise.features.pyramid import Pyramid
from partwise.search.filter_bank import FilterBank, Template
from partwise.search.mining import ExampleCache, Negative, are_negative
from partwise.search.scan import Hits, window_boxes, window_features

_REGRESSION_IOU = 0.5


@dataclass
class Component:
    """One filter in training. In a bank, its mirror image follows it if the recipe has sides."""

    name: str
    template: Template
    placements: Placements
    pictures: Ints  # of the placements
    cache: ExampleCache
    regression_examples: list[tuple[Floats, Doubles]] = field(default_factory=list)


@dataclass(frozen=True)
class Harvest:
    """The windows of one scan of one picture."""

    picture: int
    sample: Sample
    pyramid: Pyramid
    bank: FilterBank
    hits: Hits
    recipe: Recipe

    def _rows_of(self, number: int) -> Ints:
        return np.flatnonzero(self.hits.templates // (1 + self.recipe.sides) == number)

    def _facing_one_way(self, rows: list[int]) -> Iterator[tuple[Floats, bool]]:
        places = self.hits.places[rows]
        for window, template in zip(
            window_features(self.pyramid, self.bank, places), places[:, 1], strict=True
        ):
            flipped = self.recipe.sides and bool(template % 2)
            yield self.bank.space.mirrored(window) if flipped else window, flipped

    def negatives(self, number: int, component: Component, quota: int) -> list[Negative]:
        """The best-scoring wrong windows inside the margin that the cache does not hold yet."""
        rows = self._rows_of(number)
        rows = rows[self.hits.scores[rows] > -1]
        boxes = clip(self.hits.boxes, self.pyramid.size)
        rows = rows[are_negative(boxes[rows], self.sample, component.name)]
        keyed = ((row, (self.picture, *self.hits.places[row].tolist())) for row in rows.tolist())
        fresh = dict(
            islice(((row, key) for row, key in keyed if key not in component.cache), quota)
        )
        return [
            Negative(
                self._as_learned(window),
                float(self.hits.scores[row]),
                self.picture,
                boxes[row],
                key,
            )
            for (row, key), (window, _) in zip(
                fresh.items(), self._facing_one_way(list(fresh)), strict=True
            )
        ]

    def _as_learned(self, window: Floats) -> Floats:
        return (window + self.bank.space.mirrored(window)) / 2 if self.recipe.symmetric else window

    def regression_examples(
        self, number: int, component: Component, quota: int
    ) -> list[tuple[Floats, Doubles]]:
        """Each object's best few windows, with the offsets that lead to its box."""
        goals = self.sample.boxes[(self.sample.labels == component.name) & ~self.sample.ignore]
        rows = self._rows_of(number)
        if not len(goals):
            return []
        overlaps = iou(clip(self.hits.boxes[rows], self.pyramid.size), goals)
        nearest = np.where(overlaps.max(axis=1) >= _REGRESSION_IOU, overlaps.argmax(axis=1), -1)
        picks = np.concatenate(
            [np.flatnonzero(nearest == goal)[:quota] for goal in range(len(goals))]
        )
        starts, goals = self.hits.boxes[rows[picks]], goals[nearest[picks]]
        offsets = offsets_to_objects(starts, goals, self.pyramid.size)
        return [
            (window, own * MIRRORED_OFFSETS if flipped else own)
            for (window, flipped), own in zip(
                self._facing_one_way(rows[picks].tolist()), offsets, strict=True
            )
        ]


def random_hits(pyramid: Pyramid, bank: FilterBank, count: int, rng: np.random.Generator) -> Hits:
    """About ``count`` windows of each template, from every scale, to start training with."""
    places = [np.empty((0, 4), np.int64)]
    extents = np.array([(tile.rows, tile.columns) for tile in pyramid.tiles]).reshape(-1, 2)
    for number, template in enumerate(bank.templates):
        room = np.maximum(extents - template.shape - 1, 0)
        chances = np.sqrt(room.prod(axis=1))
        if chances.any():
            tiles = rng.choice(len(room), count, p=chances / chances.sum())
            places.append(
                np.column_stack([tiles, np.full(count, number), 1 + rng.integers(room[tiles])])
            )
    shuffled = rng.permutation(np.concatenate(places))
    boxes = window_boxes(pyramid, bank, shuffled)
    return Hits(shuffled, np.zeros(len(boxes)), boxes, boxes)
