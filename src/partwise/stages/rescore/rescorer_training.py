"""Training one class's rescorer on the hypotheses of the training pictures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats
from partwise.core.boxes import MIRRORED_OFFSETS, apply_offsets, clip, offsets_to_objects
from partwise.core.dataset import Sample
from partwise.core.overlaps import overlapping
from partwise.imaging.octaves import Octaves
from partwise.learn.regression import fit_ridge
from partwise.stages.rescore.rescorer import Rescorer, windows_of
from partwise.training.augment import cut_off, draw_cuts, face_one_way
from partwise.training.mining import ExampleCache, Negative, are_negative

_POSITIVES, _NEGATIVES, _REGRESSION = 1000, 4000, 2400  # windows
_COST, _POSITIVE_WEIGHT, _RIDGE = 0.01, 0.8, 1.5
_JITTER = 0.05  # of a positive's place and log size
_LOOSE = (0.1, 0.1, 0.17, 0.17)  # the same for regression, as standard deviations
_HIDDEN_SHARE, _HIDDEN_DEPTH = 0.3, 0.45


class _Cuttings(NamedTuple):
    positives: Floats  # the first copy of each object is the plain one
    loose: Floats
    offsets: Doubles
    owners: Any  # for each loose window, its object in this picture
    negatives: list[Negative]


@dataclass
class RescorerTrainer:
    """``visit(work, title)`` calls ``work(number, picture)`` for each training picture."""

    blank: Rescorer
    name: str
    samples: Sequence[Sample]
    hypotheses: dict[int, Doubles]
    visit: Callable[[Callable[[int, Octaves], Any], str], Iterator[tuple[int, Any]]]
    seed: int

    def run(self, folds: Sequence[Bools]) -> tuple[Rescorer, list[Rescorer]]:
        """The rescorer, and for each fold one whose SVM has not seen those pictures."""
        objects = sum(len(self._objects(number)) for number in self.hypotheses)
        self.copies = min(max(_POSITIVES // objects, 1), 24)
        self.loose_copies = min(max(_REGRESSION // objects, 1), 24)
        self.cache = ExampleCache(
            self.blank.filters.shape[1:], objects * self.copies, _NEGATIVES, _COST
        )
        self.cache.add_negative(Negative(self.blank.filters[0], 0, -1, np.zeros(4), "blank"), 20)
        rescorer = self._with_svm(self._learn_regression(), *self.cache.solve())
        for round_ in range(2):
            found = [
                own
                for _, negatives in self.visit(
                    lambda *scene, r=rescorer, k=round_: self._mine(r, k, *scene), "Mining"
                )
                for own in self._hardest(negatives)
            ]
            for negative in found:
                self.cache.add_negative(negative)
            rescorer = self._with_svm(rescorer, *self.cache.solve())
        return rescorer, [
            self._with_svm(rescorer, *self.cache.solve_without(fold)) for fold in folds
        ]

    def _hardest(self, negatives: list[Negative]) -> list[Negative]:
        return sorted(negatives, key=lambda own: -own.score)[
            : _NEGATIVES // 2 // len(self.hypotheses) + 2
        ]

    def _objects(self, number: int) -> Doubles:
        sample = self.samples[number]
        return sample.boxes[(sample.labels == self.name) & ~sample.ignore]

    def _windows(self, picture: Octaves, boxes: Doubles) -> Floats:
        return windows_of(
            picture, self.blank.space, boxes, self.blank.filters.shape[1:], self.blank.box
        )

    def _wrong(self, number: int, picture: Octaves, boxes: Doubles) -> Doubles:
        return boxes[
            are_negative(
                clip(boxes, (picture.width, picture.height)), self.samples[number], self.name
            )
        ]

    def _misplaced(self, number: int, count: int, rng: np.random.Generator) -> Doubles:
        """Boxes near the objects, of which the worse ones are negatives."""
        boxes = np.repeat(self._objects(number)[:20], count, axis=0)
        return apply_offsets(boxes, rng.normal(0, 2.5 * np.array(_LOOSE), boxes.shape))

    def _cut(self, number: int, picture: Octaves) -> _Cuttings:
        rng, objects = np.random.default_rng([self.seed, number]), self._objects(number)
        size, hypotheses = (picture.width, picture.height), self.hypotheses[number]
        copies = np.repeat(objects, self.copies, axis=0)
        jitter = (
            rng.uniform(-_JITTER, _JITTER, copies.shape)
            * (np.arange(len(copies)) % self.copies > 0)[:, None]
        )
        owners = np.repeat(np.arange(len(objects)), self.loose_copies)
        # Some boxes are far off and some nearly right, as at the first and the second look.
        loose = apply_offsets(
            objects[owners],
            rng.normal(0, _LOOSE, (len(owners), 4)) * rng.uniform(0.2, 1.2, (len(owners), 1)),
        )
        for index, near, _ in overlapping(objects, clip(hypotheses, size), 0.45).by_left():
            real = hypotheses[near][: (self.loose_copies + 2) // 3]
            loose[index * self.loose_copies :][: len(real)] = real
        wrong = self._wrong(
            number, picture, np.concatenate([hypotheses, self._misplaced(number, 4, rng)])
        )
        wrong = rng.permutation(wrong)[: int(_NEGATIVES / 4 / len(self.hypotheses) + rng.random())]
        negatives = [
            Negative(window, 0, number, box, (number, -1, k))
            for k, (window, box) in enumerate(
                zip(self._windows(picture, wrong), wrong, strict=True)
            )
        ]
        positives = self._windows(picture, apply_offsets(copies, jitter))
        return _Cuttings(
            positives,
            self._windows(picture, loose),
            offsets_to_objects(loose, objects[owners], size),
            owners,
            negatives,
        )

    def _learn_regression(self) -> Rescorer:
        """Fill the cache with its first examples, all facing one way, and fit the regressors."""
        space, rng, weight = self.blank.space, np.random.default_rng(self.seed), _POSITIVE_WEIGHT
        loose, offsets, owners, fillers, seen = [], [], [], [self.blank.filters[0]], 0
        for number, cuttings in self.visit(self._cut, "Cutting windows"):
            self.cache.add_positives(cuttings.positives, weight, number)
            loose.append(cuttings.loose)
            offsets.append(cuttings.offsets)
            owners.append(cuttings.owners + seen)
            seen += len(cuttings.positives) // self.copies
            for negative in cuttings.negatives:
                self.cache.add_negative(negative)
            fillers += [negative.window for negative in cuttings.negatives[:1]]
        self.cache.anchor()
        windows = np.concatenate(loose)
        targets = np.concatenate(offsets)
        positives = self.cache.positives
        if self.blank.sides:
            flip = face_one_way(positives[:: self.copies], space)
            for array, rows in (
                (positives, np.repeat(flip, self.copies)),
                (windows, flip[np.concatenate(owners)]),
            ):
                array[rows] = space.mirrored(array[rows])
            targets[rows] *= MIRRORED_OFFSETS
        # Objects are often partly hidden, so some of both kinds are covered by background.
        for array in (positives, windows):
            cuts = draw_cuts(rng.random(len(array)) < _HIDDEN_SHARE, _HIDDEN_DEPTH, rng)
            for start in range(0, len(array), len(fillers)):
                part = slice(start, start + len(fillers))
                cut_off(
                    array[part], cuts[part], self.blank.box, np.array(fillers[: len(array[part])])
                )
        weights, biases = fit_ridge(windows.reshape(len(windows), -1), targets, _RIDGE)
        filters = np.concatenate([self.blank.filters[:1], weights.reshape(4, *windows.shape[1:])])
        return replace(self.blank, filters=filters, biases=np.append(0, biases))

    def _mine(
        self, rescorer: Rescorer, round_: int, number: int, picture: Octaves
    ) -> list[Negative]:
        """Wrong boxes that score too high: first as proposed, then as improved."""
        boxes = np.concatenate(
            [
                self.hypotheses[number],
                self._misplaced(number, 6, np.random.default_rng([self.seed, number, round_])),
            ]
        )
        if round_:
            boxes = rescorer.shortlist(picture, boxes)[1]
        negatives: list[Negative] = []
        for batch in np.array_split(
            wrong := self._wrong(number, picture, boxes), len(wrong) // 256 + 1
        ):
            windows = self._windows(picture, batch)
            scores, _, sides = rescorer.judge(windows)
            for row in np.flatnonzero(scores > -1).tolist():
                window = (
                    rescorer.space.mirrored(windows[row]) if sides[row] else windows[row].copy()
                )
                negatives.append(
                    Negative(
                        window,
                        float(scores[row]),
                        number,
                        batch[row],
                        (number, round_, *batch[row]),
                    )
                )
            negatives = self._hardest(negatives)
        return negatives

    @staticmethod
    def _with_svm(rescorer: Rescorer, weights: Floats, bias: float) -> Rescorer:
        filters = np.concatenate([weights[None], rescorer.filters[1:]])
        return replace(rescorer, filters=filters, biases=np.append(bias, rescorer.biases[1:]))
