"""Training: words, occurrences, vote weights, rescoring, outlines and calibration.

Whenever a training picture is searched, its own occurrences are silent. So every later stage
learns from hypotheses like those of a new picture.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats, Ints
from partwise.core.boxes import apply_offsets, as_boxes, centres, clip, log_aspects, sides, sizes
from partwise.core.dataset import Sample
from partwise.core.errors import PictureError, log, require, skip_picture
from partwise.core.workers import parallel_map
from partwise.detect.scoring import rule_from_boxes
from partwise.encode.codebook import Codebook
from partwise.evaluate.detection import deal_folds
from partwise.features.dense import FeatureSpace
from partwise.features.local import LocalExtractor
from partwise.imaging.decode import read_header
from partwise.imaging.octaves import Octaves
from partwise.learn.margin import fit_non_negative_svm
from partwise.methods.ism.examples import View, mean_mask, record_occurrences, views_of
from partwise.methods.ism.geometry import in_planes
from partwise.methods.ism.hypotheses import Election, Hypotheses, Matched
from partwise.methods.ism.model import ClassModel, ShapeModel
from partwise.methods.ism.occurrences import Tables
from partwise.stages.outline.mask_frames import labelled_mask
from partwise.stages.outline.snapping import EVIDENCE, Snapper, learn_snapping
from partwise.stages.rescore.rescorer import Rescorer, plan_window
from partwise.stages.rescore.rescorer_training import RescorerTrainer
from partwise.training.calibration import Trial, calibrate
from partwise.training.mining import are_negative
from partwise.training.sizes import least_side

Result = TypeVar("Result")

_SITES, _OBJECTS = 25_000, 600  # of a class, at the most
_CLUSTERED = 40_000
_DIMENSIONS = 32
_MARGIN_COST = 10_000.0
_LEAST_WORD_WEIGHT = 0.1
_SNAP_OBJECTS = 150
_FOLDS = 3


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """`ImplicitShapeModel`'s settings, resolved against the data."""

    extractor: LocalExtractor
    side: int
    clustering: str
    words: int
    max_margin: bool
    rescoring: FeatureSpace | None
    refine: bool
    verify: bool
    snap: bool
    mirror: bool
    cropped: set[str]
    seed: int


class Trainer:
    """The state of one training run."""

    model: ShapeModel

    def __init__(
        self, samples: Sequence[Sample], names: Sequence[str], recipe: Recipe, jobs: int | None
    ) -> None:
        self.rng = np.random.default_rng(recipe.seed)
        self.samples, self.names, self.recipe, self.jobs = samples, names, recipe, jobs
        self.pictures = self._choose_pictures()
        self.sources: list[Ints] = []  # for each class, the picture of each occurrence
        self.matches: dict[int, tuple[Matched, float]] = {}

    def run(self) -> tuple[ShapeModel, list[str], list[float]]:
        """The model, the names of its poses, and each class's threshold."""
        poses = self._learn_occurrences()
        least = min(own.min_side for own in self.model.classes)
        self.matches = dict(
            self._visit(lambda _, picture: self.model.match(picture, least), "Matching words")
        )
        folds = np.array(deal_folds(self.samples, _FOLDS))
        held_out: list[list[Rescorer | None]] = []
        for label in range(len(self.names)):
            for _ in range(2 if self.recipe.max_margin else 0):
                self._learn_vote_weights(label)
            if self.recipe.snap:
                self._learn_snapping(label)
            held_out.append(self._learn_rescorer(label, [folds == fold for fold in range(_FOLDS)]))
        models = [
            replace(
                self.model,
                classes=[
                    replace(own, rescorer=rescorers[fold])
                    for own, rescorers in zip(self.model.classes, held_out, strict=True)
                ],
            )
            for fold in range(_FOLDS)
        ]
        trials = [
            own
            for _, own in self._visit(
                lambda number, picture: self._try(models[folds[number]], number, picture),
                "Calibrating",
            )
        ]
        thresholds = []
        for label, own in enumerate(zip(*trials, strict=True)):
            rule, threshold = calibrate(self.model.classes[label].rule, own)
            self._update(label, rule=rule)
            thresholds.append(threshold)
        return self.model, poses, thresholds

    def _choose_pictures(self) -> list[int]:
        """All pictures, or as many as bring each class its most objects, and some backgrounds."""
        chosen, counts = [], Counter[str]()
        for number in self.rng.permutation(len(self.samples)).tolist():
            sample = self.samples[number]
            labels = sample.labels[~sample.ignore].tolist() or [""]
            if min(counts[label] for label in labels) < _OBJECTS:
                chosen.append(number)
                counts.update(labels)
        if len(chosen) < len(self.samples):
            log.info(f"Using {len(chosen)} of the {len(self.samples)} pictures, drawn at random.")
        return sorted(chosen)

    def _objects(self, number: int, label: int) -> Bools:
        return (self.samples[number].labels == self.names[label]) & ~self.samples[number].ignore

    def _boxes(self, number: int, label: int) -> Doubles:
        return self.samples[number].boxes[self._objects(number, label)]

    def _update(self, label: int, **changes: Any) -> None:
        classes = list(self.model.classes)
        classes[label] = replace(classes[label], **changes)
        self.model = replace(self.model, classes=classes)

    def _visit(
        self, work: Callable[[int, Octaves], Result], title: str
    ) -> Iterator[tuple[int, Result]]:
        """Work on each picture. One that cannot be read is named, and not visited again."""

        def attempt(number: int) -> Result | PictureError:
            try:
                picture = Octaves.of(self.samples[number].image)
            except PictureError as error:
                return error
            return work(number, picture)

        pictures = list(self.pictures)
        for number, result in zip(
            pictures, parallel_map(attempt, pictures, self.jobs, title), strict=True
        ):
            if isinstance(result, PictureError):
                skip_picture(result)
                self.pictures.remove(number)
            else:
                yield number, result

    def _learn_occurrences(self) -> list[str]:
        recipe, labels = self.recipe, range(len(self.names))
        boxes = [[self._boxes(number, label) for number in self.pictures] for label in labels]
        quotas = [math.ceil(_SITES / (1 + recipe.mirror) / sum(map(len, own))) for own in boxes]

        def look(number: int, picture: Octaves) -> list[View]:
            sample = self.samples[number]
            rng = np.random.default_rng([recipe.seed, number])
            views = []
            for label in labels:
                for index in np.flatnonzero(self._objects(number, label)).tolist():
                    identity = (number, label, str(sample.poses[index]))
                    mask = labelled_mask(self.samples[number], index, picture)
                    views += views_of(
                        picture,
                        sample.boxes[index],
                        mask,
                        identity,
                        recipe.extractor,
                        recipe.side,
                        recipe.mirror,
                        quotas[label],
                        rng,
                    )
            return views

        views = [view for _, own in self._visit(look, "Reading objects") for view in own]
        by_class = [[view for view in views if view.label == label] for label in labels]
        for name, own in zip(self.names, by_class, strict=True):
            require(
                any(len(view.features.sizes) for view in own),
                f"No features were found on the objects of {name}. They may be flat or unreadable; "
                "with interest points, try other --features.",
            )
        descriptors = np.concatenate([view.features.descriptors for view in views])
        chosen = descriptors[np.sort(self.rng.permutation(len(descriptors))[:_CLUSTERED])]
        size = max(min(recipe.words, len(chosen) // 10), 1)
        codebook = Codebook.learn(
            chosen,
            size,
            method=recipe.clustering,
            dimensions=_DIMENSIONS if recipe.clustering == "k-means" else None,
            seed=recipe.seed,
            jobs=self.jobs,
        )
        unit = float(min(view.features.sizes.min(initial=np.inf) for view in views))
        counts = Counter(view.pose for view in views if view.pose)
        poses, classes = sorted(counts), []
        for own, own_boxes in zip(by_class, boxes, strict=True):
            extents, rule = sizes(np.concatenate(own_boxes)), rule_from_boxes(own_boxes, vote=False)
            aspect = float(np.median(log_aspects(extents)))
            occurrences = record_occurrences(own, codebook, unit, poses)
            pictures = np.repeat(
                [view.picture for view in own], [len(view.features.sizes) for view in own]
            )
            self.sources.append(pictures[occurrences.sites])
            classes.append(
                ClassModel(
                    occurrences=occurrences,
                    mean_mask=mean_mask(own),
                    log_aspect=aspect,
                    min_side=least_side(extents, recipe.side),
                    rule=rule,
                    typical_votes=1.0,  # this and the next are learned later
                    snap_rounds=np.empty((0, EVIDENCE + 1)),
                )
            )
        weights = np.array([1 / counts[pose] for pose in poses])
        self.model = ShapeModel(
            recipe.extractor,
            codebook,
            recipe.side,
            unit,
            classes,
            weights,
            recipe.refine,
            recipe.verify,
        )
        return poses

    def _tables(self, number: int, label: int) -> Tables:
        """The class's tables without a picture's own occurrences, unless it holds most of them."""
        occurrences = self.model.classes[label].occurrences
        own = self.sources[label] == number
        return occurrences.tables.without(own) if 0 < own.mean() <= 0.6 else occurrences.tables

    def _election(self, number: int, label: int) -> Election:
        return self.model.election(*self.matches[number], label, self._tables(number, label))

    def _hypotheses(self, number: int, label: int) -> tuple[Hypotheses, Hypotheses]:
        """A picture's hypotheses, and the modes nearest to its objects."""
        election, size = self._election(number, label), read_header(self.samples[number].image).size
        boxes = self._boxes(number, label)
        starts = np.column_stack([centres(boxes), in_planes(sides(boxes) / election.side)])
        planes = self.model.planes(election, size, self.model.classes[label].min_side, math.inf)
        return election.hypotheses(size, planes), election.climb(starts[starts[:, 2] > -0.5])

    def _learn_vote_weights(self, label: int) -> None:
        """Weigh each word so that objects gather more votes than the peaks in clutter."""
        occurrences, words = self.model.classes[label].occurrences, len(self.model.codebook)
        current = occurrences.word_weights

        def look(number: int) -> tuple[list[Doubles], ...]:
            (found, objects), matched = self._hypotheses(number, label), self.matches[number][0]
            wrong = np.flatnonzero(
                are_negative(found.boxes, self.samples[number], self.names[label])
            )
            voters = (
                [found.voters[row] for row in wrong[: 4000 // len(self.pictures) + 1]],
                objects.voters,
            )
            return tuple(
                [np.bincount(matched.words[rows], shares, words) / current for rows, shares in own]
                for own in voters
            )

        results = list(parallel_map(look, self.pictures, self.jobs, "Weighing votes"))
        negatives, positives = ([row for own in results for row in own[kind]] for kind in (0, 1))
        typical = np.mean([row.sum() for row in positives]) if positives else 0
        if negatives and typical:
            rows = (np.array(positives + negatives) / typical).astype(np.float32)
            weights = fit_non_negative_svm(
                rows, np.arange(len(rows)) < len(positives), _MARGIN_COST
            )
            # Every word keeps a small voice, so that the next round can still hear it.
            weights = np.maximum(weights / weights.mean(), _LEAST_WORD_WEIGHT).astype(np.float32)
            self._update(label, occurrences=replace(occurrences, word_weights=weights))

    def _learn_snapping(self, label: int) -> None:
        share = _SNAP_OBJECTS / sum(len(self._boxes(number, label)) for number in self.pictures)

        def look(number: int, picture: Octaves) -> list[tuple[Snapper, Floats, Floats, Bools]]:
            rng, examples = np.random.default_rng([self.recipe.seed, number]), []
            for index in np.flatnonzero(self._objects(number, label)).tolist():
                if (
                    rng.random() < share
                    and (mask := labelled_mask(self.samples[number], index, picture)) is not None
                ):
                    # As loosely boxed as a detection.
                    (box,) = apply_offsets(
                        self.samples[number].boxes[[index]], rng.normal(0, 0.04, (1, 4))
                    )
                    projection = self.model.project(
                        picture, label, box, self._tables(number, label)
                    )
                    snapper, figure, prior = self.model.close_up(picture, label, box, projection)
                    truth = Octaves(mask[None].astype(np.float32)).crop(
                        projection.frame.tolist(), *figure.shape
                    )
                    examples.append((snapper, figure, prior, truth[0] > 0.5))
            return examples

        if any(sample.outlines for sample in self.samples):
            examples = [own for _, objects in self._visit(look, "Outlining") for own in objects]
            self._update(label, snap_rounds=learn_snapping(examples, self.jobs))

    def _learn_rescorer(self, label: int, folds: list[Bools]) -> list[Rescorer | None]:
        recipe, name = self.recipe, self.names[label]

        def look(number: int) -> tuple[Doubles, Doubles]:
            found, objects = self._hypotheses(number, label)
            return found.boxes, objects.votes

        boxes, votes = zip(*parallel_map(look, self.pictures, self.jobs, "Voting"), strict=True)
        self._update(
            label,
            typical_votes=float(np.mean(np.concatenate(votes)))
            if any(own.any() for own in votes)
            else 1.0,
        )
        if not (space := recipe.rescoring):
            return [None] * len(folds)
        shape, box = plan_window(
            self.model.classes[label].log_aspect, int(name not in recipe.cropped)
        )
        filters = np.zeros((5, *shape, space.depth), np.float32)
        blank = Rescorer(space, filters, np.zeros(5), box, recipe.mirror and space.can_mirror)
        hypotheses = dict(zip(self.pictures, boxes, strict=True))
        rescorer, held_out = RescorerTrainer(
            blank, name, self.samples, hypotheses, self._visit, recipe.seed
        ).run(folds)
        self._update(label, rescorer=rescorer)
        return list(held_out)

    def _try(self, model: ShapeModel, number: int, picture: Octaves) -> list[Trial]:
        sample, size, candidates = self.samples[number], (picture.width, picture.height), []
        tables = [self._tables(number, label) for label in range(len(self.names))]
        for label, own in enumerate(model.classes):
            election = model.election(*self.matches[number], label, tables[label])
            candidates += model.propose(picture, election, label, own.min_side, math.inf)[
                : 4 + 2 * len(sample.boxes)
            ]
        chosen = [candidate for candidate, _ in model.select(picture, candidates, tables)]
        trials = []
        for label, name in enumerate(self.names):
            mine = [own for own in chosen if own.label == label]
            boxes = clip(as_boxes([own.box for own in mine]), size)
            trials.append(Trial.judge(boxes, np.array([own.worth for own in mine]), sample, name))
        return trials
