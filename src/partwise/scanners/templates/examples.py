"""What one training picture gives to each component: negatives, and examples for regression."""

from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import MIRRORED_OFFSETS, clip, offsets_to_objects
from partwise.core.dataset import Sample
from partwise.core.overlaps import overlapping
from partwise.detect.candidates import Candidates
from partwise.detect.scan import window_boxes
from partwise.features.pyramid import Pyramid
from partwise.scanners.templates.positives import Placements
from partwise.scanners.templates.recipe import Recipe
from partwise.search.filter_bank import FilterBank
from partwise.training.mining import ExampleCache, Negative, are_negative

_REGRESSION_IOU = 0.5
_MOST_REGRESSION_WINDOWS = 400  # from one picture, so that a crowd leaves room for others


Filter = TypeVar("Filter", bound=Any)  # a `Template`, or a model with the same weights and bias


@dataclass
class Component(Generic[Filter]):
    """One filter in training. In a bank, its mirror image follows it if the recipe has sides."""

    name: str
    template: Filter
    cache: ExampleCache
    placements: Placements = field(init=False)
    pictures: Ints = field(init=False)  # of the placements
    regression_examples: list[tuple[Floats, Doubles]] = field(default_factory=list)

    @property
    def object_count(self) -> int:
        return len(np.unique(self.placements.objects))


class Wanted(NamedTuple):
    """A component's class, and the keys of the negatives that it has."""

    name: str
    known: Container[Hashable]


@dataclass(frozen=True)
class Harvest:
    """The windows of one scan of one picture."""

    picture: int
    sample: Sample
    pyramid: Pyramid
    bank: FilterBank
    hits: Candidates
    recipe: Recipe

    def rows_of(self, number: int) -> Ints:
        return np.flatnonzero(self.hits.column("sources") // (1 + self.recipe.sides) == number)

    def component_of(self, rows: Ints) -> Ints:
        return self.hits.column("sources")[rows] // (1 + self.recipe.sides)

    def is_flipped(self, row: int) -> bool:
        return self.recipe.sides and bool(self.hits.column("sources")[row] % 2)

    def _facing_one_way(self, groups: Iterable[Iterable[int]]) -> dict[int, Floats]:
        """The windows of all components at once, so that each region is described once."""
        rows = [row for group in groups for row in group]
        windows = self.bank.windows(self.pyramid, self.hits.column("places")[rows])
        return {
            row: self.bank.flip(self.hits.column("sources")[row], window)
            if self.is_flipped(row)
            else window
            for row, window in zip(rows, windows, strict=True)
        }

    def negatives(self, components: Sequence[Wanted], quota: int) -> list[list[Negative]]:
        """The best-scoring wrong windows inside the margin that each cache does not hold yet."""
        boxes, scores, chosen = (
            clip(self.hits.column("windows"), self.pyramid.size),
            self.hits.scores,
            [],
        )
        for number, component in enumerate(components):
            rows = self.rows_of(number)
            rows = rows[scores[rows] > -1]
            rows = rows[are_negative(boxes[rows], self.sample, component.name)]
            keyed = (
                (row, (self.picture, *self.hits.column("places")[row].tolist()))
                for row in rows.tolist()
            )
            fresh = (pair for pair in keyed if pair[1] not in component.known)
            chosen.append(dict(islice(fresh, quota)))
        windows = self._facing_one_way(chosen)
        return [
            [
                Negative(
                    self._as_learned(windows[row]),
                    float(scores[row]),
                    self.picture,
                    boxes[row],
                    key,
                )
                for row, key in keys.items()
            ]
            for keys in chosen
        ]

    def _as_learned(self, window: Floats) -> Floats:
        return (window + self.bank.space.mirrored(window)) / 2 if self.recipe.symmetric else window

    def regression_examples(
        self, components: Sequence[Wanted], quotas: Sequence[int]
    ) -> list[list[tuple[Floats, Doubles]]]:
        """Each object's best few windows, with the offsets that lead to its box."""
        names = [component.name for component in components]
        chosen = list(map(self._offsets, range(len(names)), names, quotas))
        windows = self._facing_one_way(chosen)
        return [
            [
                (windows[row], own * MIRRORED_OFFSETS if self.is_flipped(row) else own)
                for row, own in offsets.items()
            ]
            for offsets in chosen
        ]

    def _offsets(self, number: int, name: str, quota: int) -> dict[int, Doubles]:
        goals = self.sample.objects(name)
        rows = self.rows_of(number)
        boxes = clip(self.hits.column("windows")[rows], self.pyramid.size)
        nearest = overlapping(boxes, goals, _REGRESSION_IOU).best_of_left().swapped()
        picks, owners = [], []
        for goal, near, _ in nearest.by_left():
            picks += near[:quota].tolist()
            owners += [goal] * len(near[:quota])
            if len(picks) >= _MOST_REGRESSION_WINDOWS:
                break
        starts, goals = self.hits.column("windows")[rows[picks]], goals[owners]
        offsets = offsets_to_objects(starts, goals, self.pyramid.size)
        return dict(zip(rows[picks].tolist(), offsets, strict=True))


def random_hits(
    pyramid: Pyramid, bank: FilterBank, count: int, rng: np.random.Generator
) -> Candidates:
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
    return Candidates(
        boxes,
        np.zeros(len(boxes)),
        bank.labels[shuffled[:, 1]],
        sources=shuffled[:, 1],
        windows=boxes,
        places=shuffled,
    )
