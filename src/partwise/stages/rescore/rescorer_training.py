"""Training one class's rescorer on the boxes that were proposed in the training pictures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import MIRRORED_OFFSETS, apply_offsets, clip, offsets_to_objects
from partwise.core.dataset import Sample
from partwise.core.overlaps import overlapping
from partwise.core.workers import parallel_map
from partwise.imaging.octaves import Octaves
from partwise.stages.rescore.rescorer import Rescorer
from partwise.training.augment import cut_off, draw_cuts, face_one_way, jittered_boxes
from partwise.training.linear import LinearLearner
from partwise.training.mining import Negative, are_negative, hardest, mine_round

_POSITIVES = 1000  # windows, with their jittered copies
_NEGATIVES = 4000  # windows in the cache
_LOOSE_WINDOWS = 2400  # for box regression
_MOST_COPIES = 24  # of one object, of either kind
_COST = 0.01  # the SVM's C
_POSITIVE_WEIGHT = 0.8  # beside a negative's 1
_RIDGE = 1.5  # of box regression
_JITTER = 0.05  # of a positive's place and log size
_LOOSENESS = np.array([0.1, 0.1, 0.17, 0.17])  # the same for regression, as standard deviations
_NEAR_IOU = 0.45  # from which a proposal teaches regression
_HIDDEN_SHARE = 0.3  # of the examples, which are partly covered by background
_HIDDEN_DEPTH = 0.45  # the most of an object that is covered
_BATCH = 256  # windows, which bounds memory


class _FirstWindows(NamedTuple):
    positives: Floats  # the first copy of each object is the plain one
    loose: Floats
    offsets: Doubles  # from each loose window to its object
    negatives: list[Negative]


@dataclass
class RescorerTrainer:
    """``proposals`` has the proposed boxes in each sample that is to be used, by its number."""

    blank: Rescorer
    name: str
    samples: Sequence[Sample]
    proposals: dict[int, Doubles]
    seed: int
    jobs: int | None

    def __post_init__(self) -> None:
        self.pictures = list(self.proposals)
        objects = sum(len(self.samples[number].objects(self.name)) for number in self.pictures)
        self.copies = min(max(_POSITIVES // objects, 1), _MOST_COPIES)
        self.loose_copies = min(max(_LOOSE_WINDOWS // objects, 1), _MOST_COPIES)
        shape = self.blank.filters.shape[1:]
        self.learner = LinearLearner(shape, objects * self.copies, _NEGATIVES, _COST)

    def run(self, folds: Ints) -> tuple[Rescorer, list[Rescorer]]:
        """The rescorer, and for each fold one whose SVM has not seen that fold's samples."""
        self._gather_first_examples()
        regressors, shifts = self.learner.fit_regression(_RIDGE)

        def with_svm(weights: Floats, bias: float) -> Rescorer:
            filters = np.concatenate([weights[None], regressors])
            return replace(self.blank, filters=filters, biases=np.append(bias, shifts))

        rescorer = with_svm(*self.learner.solve())
        for turn in range(2):
            search = partial(self._hard_negatives, rescorer, turn)
            mine_round(search, self.pictures, [self.learner], _NEGATIVES, self.jobs, "Mining")
            rescorer = with_svm(*self.learner.solve())
        held_out = [self.learner.solve_without(folds == fold) for fold in range(folds.max() + 1)]
        return rescorer, [with_svm(*svm) for svm in held_out]

    def _wrong(self, number: int, picture: Octaves, boxes: Doubles) -> Doubles:
        return boxes[are_negative(clip(boxes, picture.size), self.samples[number], self.name)]

    def _with_misplaced(self, number: int, count: int, rng: np.random.Generator) -> Doubles:
        """The proposals, and boxes near the objects, of which the worse ones are negatives."""
        boxes = np.repeat(self.samples[number].objects(self.name)[:20], count, axis=0)
        misplaced = jittered_boxes(boxes, 2.5 * _LOOSENESS, rng)
        return np.concatenate([self.proposals[number], misplaced])

    def _first_windows(self, number: int) -> _FirstWindows:
        rng = np.random.default_rng([self.seed, number])
        picture = Octaves.of(self.samples[number].image)
        objects = self.samples[number].objects(self.name)
        proposals = self.proposals[number]

        copies = np.repeat(objects, self.copies, axis=0)
        jitter = rng.uniform(-_JITTER, _JITTER, copies.shape)
        jitter[:: self.copies] = 0
        positives = self.blank.windows(picture, apply_offsets(copies, jitter))

        # Some boxes are far off and some nearly right, as before and after a first regression.
        goals = np.repeat(objects, self.loose_copies, axis=0)
        moves = rng.normal(0, _LOOSENESS, goals.shape) * rng.uniform(0.2, 1.2, (len(goals), 1))
        loose = apply_offsets(goals, moves)
        pairs = overlapping(objects, clip(proposals, picture.size), _NEAR_IOU)
        for index, near, _ in pairs.by_left():
            real = proposals[near][: (self.loose_copies + 2) // 3]
            loose[index * self.loose_copies :][: len(real)] = real
        offsets = offsets_to_objects(loose, goals, picture.size)

        wrong = rng.permutation(self._wrong(number, picture, self._with_misplaced(number, 4, rng)))
        wrong = wrong[: int(_NEGATIVES / 4 / len(self.pictures) + rng.random())]
        negatives = [
            Negative(window, 0, number, wrong[row], (number, -1, row))
            for row, window in enumerate(self.blank.windows(picture, wrong))
        ]
        return _FirstWindows(positives, self.blank.windows(picture, loose), offsets, negatives)

    def _gather_first_examples(self) -> None:
        """Give the learner its first examples, all facing one way, and some partly hidden."""
        loose_windows, loose_offsets = [], []
        backgrounds = [self.blank.filters[0]]
        cut = parallel_map(self._first_windows, self.pictures, self.jobs, "Cutting windows")
        for number, windows in zip(self.pictures, cut, strict=True):
            self.learner.add_positives(windows.positives, _POSITIVE_WEIGHT, number)
            self.learner.add_negatives(windows.negatives)
            loose_windows.append(windows.loose)
            loose_offsets.append(windows.offsets)
            backgrounds += [negative.window for negative in windows.negatives[:1]]
        self.learner.anchor()
        positives = self.learner.positives
        loose = np.concatenate(loose_windows)
        offsets = np.concatenate(loose_offsets)
        if self.blank.sides:
            flipped = face_one_way(positives[:: self.copies], self.blank.space)
            for examples, copies in ((positives, self.copies), (loose, self.loose_copies)):
                rows = np.repeat(flipped, copies)
                examples[rows] = self.blank.space.mirrored(examples[rows])
            offsets[np.repeat(flipped, self.loose_copies)] *= MIRRORED_OFFSETS
        rng = np.random.default_rng(self.seed)
        for examples in (positives, loose):
            self._hide_some(examples, np.array(backgrounds), rng)
        self.learner.add_regression(loose, offsets)

    def _hide_some(self, windows: Floats, backgrounds: Floats, rng: np.random.Generator) -> None:
        cuts = draw_cuts(rng.random(len(windows)) < _HIDDEN_SHARE, _HIDDEN_DEPTH, rng)
        for start in range(0, len(windows), len(backgrounds)):
            rows = slice(start, start + len(backgrounds))
            cut_off(windows[rows], cuts[rows], self.blank.box, backgrounds[: len(cuts[rows])])

    def _hard_negatives(
        self, rescorer: Rescorer, turn: int, number: int
    ) -> tuple[list[list[Negative]], None]:
        """Wrong boxes that score too high: first as proposed, then as improved."""
        picture = Octaves.of(self.samples[number].image)
        boxes = self._with_misplaced(number, 6, np.random.default_rng([self.seed, number, turn]))
        if turn:
            _, boxes = rescorer.shortlist(picture, boxes)
        wrong = self._wrong(number, picture, boxes)
        negatives: list[Negative] = []
        for batch in np.array_split(wrong, len(wrong) // _BATCH + 1):
            windows = rescorer.windows(picture, batch)
            scores, _, mirrored = rescorer.judge(windows)
            for row in np.flatnonzero(scores > -1).tolist():
                window = (
                    rescorer.space.mirrored(windows[row]) if mirrored[row] else windows[row].copy()
                )
                key = number, turn, *batch[row]
                negatives.append(Negative(window, float(scores[row]), number, batch[row], key))
            negatives = hardest(negatives, _NEGATIVES // 2 // len(self.pictures) + 2)
        return [negatives], None
