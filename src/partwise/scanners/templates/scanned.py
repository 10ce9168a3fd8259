"""What one training picture gives to each component: negatives, and examples for regression."""

from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import MIRRORED_OFFSETS, clip, offsets_to_objects
from partwise.core.dataset import Sample
from partwise.core.overlaps import overlapping
from partwise.detect.candidates import Candidates
from partwise.detect.scan import window_boxes
from partwise.detect.scoring import ClassRule
from partwise.features.pyramid import Pyramid
from partwise.scanners.templates.recipe import TemplateRecipe
from partwise.search.filter_bank import FilterBank
from partwise.training.calibration import Trial
from partwise.training.mining import Negative, are_negative

_REGRESSION_IOU = 0.5  # from which a window learns to move to an object
_MOST_REGRESSION_WINDOWS = 400  # from one picture, so that a crowd leaves room for others

RegressionExamples = tuple[list[Floats], Doubles]  # windows, and the offsets to their objects


@dataclass(frozen=True)
class ScannedPicture:
    """The hits of one scan of one picture. ``names`` has the class of each component."""

    picture: int
    sample: Sample
    pyramid: Pyramid
    bank: FilterBank
    hits: Candidates
    names: list[str]
    recipe: TemplateRecipe

    @property
    def components(self) -> Ints:
        """Of each hit. With sides, a bank has each component and then its mirror image."""
        return self.hits.column("sources") // (1 + self.recipe.sides)

    @property
    def boxes(self) -> Doubles:
        """Of each hit, before regression and clipped."""
        return clip(self.hits.column("windows"), self.pyramid.size)

    def is_flipped(self, row: int) -> bool:
        return self.recipe.sides and bool(self.hits.column("sources")[row] % 2)

    def _windows_facing_one_way(self, rows: list[int]) -> dict[int, Floats]:
        """Ask for those of all components at once, so that each region is described once."""
        sources = self.hits.column("sources")
        windows = self.bank.windows(self.pyramid, self.hits.column("places")[rows])
        return {
            row: self.bank.flip(sources[row], window) if self.is_flipped(row) else window
            for row, window in zip(rows, windows, strict=True)
        }

    def negatives(self, known: Sequence[Container[Hashable]], quota: int) -> list[list[Negative]]:
        """For each component, the best wrong windows inside the margin whose keys are new to it."""
        boxes = self.boxes
        scores = self.hits.scores

        def key(row: int) -> Hashable:
            return self.picture, *self.hits.column("places")[row].tolist()

        chosen = []
        for component, name in enumerate(self.names):
            rows = np.flatnonzero((self.components == component) & (scores > -1))
            wrong = rows[are_negative(boxes[rows], self.sample, name)].tolist()
            chosen.append(list(islice((r for r in wrong if key(r) not in known[component]), quota)))
        windows = self._windows_facing_one_way([row for rows in chosen for row in rows])

        def negative(row: int) -> Negative:
            window = windows[row]
            if self.recipe.symmetric:
                window = (window + self.bank.space.mirrored(window)) / 2
            return Negative(window, float(scores[row]), self.picture, boxes[row], key(row))

        return [list(map(negative, rows)) for rows in chosen]

    def regression_examples(self, quotas: Sequence[int]) -> list[RegressionExamples]:
        """For each component, each object's best few windows."""
        chosen = [self._near_objects(component, quota) for component, quota in enumerate(quotas)]
        windows = self._windows_facing_one_way([row for rows, _ in chosen for row in rows])
        return [([windows[row] for row in rows], offsets) for rows, offsets in chosen]

    def _near_objects(self, component: int, quota: int) -> tuple[list[int], Doubles]:
        objects = self.sample.objects(self.names[component])
        rows = np.flatnonzero(self.components == component)
        nearest = overlapping(self.boxes[rows], objects, _REGRESSION_IOU).best_of_left().swapped()
        picks: list[int] = []
        owners = []
        for owner, near, _ in nearest.by_left():
            picks += rows[near[:quota]].tolist()
            owners += [owner] * len(near[:quota])
            if len(picks) >= _MOST_REGRESSION_WINDOWS:
                break
        starts = self.hits.column("windows")[picks]
        offsets = offsets_to_objects(starts, objects[owners], self.pyramid.size)
        offsets[list(map(self.is_flipped, picks))] *= MIRRORED_OFFSETS
        return picks, offsets

    def trial(self, label: int, name: str, rule: ClassRule) -> Trial:
        hits = self.hits[self.hits.labels == label]
        return Trial.of_windows(hits, rule, self.sample, name, self.pyramid.size)


def random_hits(
    pyramid: Pyramid, bank: FilterBank, count: int, rng: np.random.Generator
) -> Candidates:
    """About ``count`` windows of each template, from every scale, to start training with."""
    drawn = [np.empty((0, 4), np.int64)]
    extents = np.array([(tile.rows, tile.columns) for tile in pyramid.tiles]).reshape(-1, 2)
    for number, template in enumerate(bank.templates):
        room = np.maximum(extents - template.shape - 1, 0)
        chances = np.sqrt(room.prod(axis=1))
        if chances.any():
            tiles = rng.choice(len(room), count, p=chances / chances.sum())
            corners = 1 + rng.integers(room[tiles])
            drawn.append(np.column_stack([tiles, np.full(count, number), corners]))
    places = rng.permutation(np.concatenate(drawn))
    boxes = window_boxes(pyramid, bank, places)
    sources = places[:, 1]
    scores = np.zeros(len(boxes))
    labels = bank.labels[sources]
    return Candidates(boxes, scores, labels, sources=sources, windows=boxes, places=places)
