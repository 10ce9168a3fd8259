"""Training: words, occurrences, vote weights, rescoring, outlines and calibration.

Whenever a training picture is searched, its own occurrences are silent. So every later step
learns from hypotheses like those of a new picture.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats, Ints
from partwise.core.boxes import centres, clip, log_aspects, sides, sizes
from partwise.core.errors import log, require, warn
from partwise.core.workers import parallel_map
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.scoring import rule_from_boxes
from partwise.encode.codebook import Codebook
from partwise.evaluate.folds import deal_folds
from partwise.features.catalogue import dense_extractor, local_extractor
from partwise.features.dense import FeatureSpace
from partwise.features.local import GridPatches
from partwise.imaging.decode import read_header
from partwise.imaging.octaves import Octaves
from partwise.learn.margin import fit_non_negative_svm
from partwise.methods.ism.hypotheses import VotingSpace
from partwise.methods.ism.object_views import (
    ObjectView,
    ObjectViewer,
    mean_mask,
    record_occurrences,
)
from partwise.methods.ism.occurrences import CELLS_A_SIDE, OccurrenceTables, in_planes
from partwise.methods.ism.shape_model import ClassShape, ShapeModel
from partwise.methods.ism.verification import Verification
from partwise.stages.outline.mask_frames import labelled_mask
from partwise.stages.outline.snapping import EVIDENCE, Snapper, learn_snapping
from partwise.stages.rescore.rescorer import Rescorer
from partwise.stages.rescore.rescorer_training import RescorerTrainer
from partwise.training.augment import jittered_boxes
from partwise.training.calibration import Trial, calibrate
from partwise.training.mining import are_negative
from partwise.training.mirroring import decide_mirroring
from partwise.training.pieces import affordable, cut_into_pieces
from partwise.training.preparation import Prepared
from partwise.training.sizes import choose_cell_size, least_side

if TYPE_CHECKING:
    from partwise.methods.ism.ism_detector import ImplicitShapeModel

Result = TypeVar("Result")

_SITES = 25_000  # features of a class, at the most
_OBJECTS = 600  # of a class, at the most
_CLUSTERED = 40_000  # features, from which the words are learned
_DIMENSIONS = 32  # principal components, in which k-means works
_MOST_SILENCED = 0.6  # of a class's occurrences; a picture that holds more keeps them
_CLUTTER_PEAKS = 4000  # against which the words are weighed
_MARGIN_COST = 10_000.0  # the C of that SVM
_LEAST_WORD_WEIGHT = 0.1  # so that the next round can still hear every word
_SNAP_OBJECTS = 150  # from which snapping is learned
_SNAP_JITTER = 0.04  # of their boxes, which are then as loose as a detection's
_FOLDS = 3
# In the smallest objects: the area from which a picture is cut, and that of all that are searched.
_PIECE_ROOM = 3000
_SEARCHED_ROOM = 12_000


class IsmTrainer:
    """The state of one training run. Pictures go by their number among the samples."""

    model: ShapeModel

    def __init__(self, settings: "ImplicitShapeModel", data: Prepared, jobs: int | None) -> None:
        self.settings = settings
        self.data = data
        self.names = list(data.extents)
        self.jobs = jobs
        self.cell = choose_cell_size(list(data.extents.values()), CELLS_A_SIDE**2)
        self.side = CELLS_A_SIDE * self.cell
        least = min(least_side(extents, self.side) for extents in data.extents.values())
        self.samples = [
            piece
            for sample in data.samples
            for piece in cut_into_pieces(sample, least, _PIECE_ROOM)
        ]
        self.extractor: Any = settings.features or data.suitable_features()
        if isinstance(self.extractor, str):
            self.extractor = local_extractor(self.extractor, self.cell, data.bands)
        self.mirror = decide_mirroring(settings.mirror, data.samples)
        self.rng = np.random.default_rng(settings.seed)
        self.pictures = self._choose_pictures()
        order = np.random.default_rng(settings.seed).permutation(self.pictures)
        self.searched = sorted(affordable(self.samples, order, least, _SEARCHED_ROOM))
        self.folds = np.array(deal_folds(self.samples, _FOLDS))
        self.sources: list[Ints] = []  # for each class, the picture of each occurrence

    def run(self) -> tuple[ShapeModel, list[float]]:
        """The model, and each class's threshold."""
        space = self._rescoring_space() if self.settings.rescore else None
        self._learn_occurrences()
        least = min(shape.min_side for shape in self.model.classes)
        self.matches = self._for_each_picture(
            lambda number: self.model.match(self._open(number), least), "Matching words"
        )
        held_out = {}
        for label in range(len(self.names)):
            for _ in range(2 if self.settings.max_margin else 0):
                self._learn_vote_weights(label)
            if self.settings.snap and any(sample.outlines for sample in self.samples):
                self._learn_snapping(label)
            proposals = self._learn_typical_votes(label)
            if space:
                held_out[label] = self._learn_rescorer(label, space, proposals)
        trials = self._for_each_picture(partial(self._try_out, held_out), "Calibrating")
        thresholds = []
        for label, class_trials in enumerate(zip(*trials.values(), strict=True)):
            rule, threshold = calibrate(self.model.classes[label].rule, class_trials)
            self._update(label, rule=rule)
            thresholds.append(threshold)
        return self.model, thresholds

    def _choose_pictures(self) -> list[int]:
        """All pictures, or as many as bring each class its most objects, and some backgrounds."""
        chosen = []
        counts = Counter[str]()
        for number in self.rng.permutation(len(self.samples)).tolist():
            sample = self.samples[number]
            labels = sample.labels[~sample.ignore].tolist() or [""]
            if min(counts[label] for label in labels) < _OBJECTS:
                chosen.append(number)
                counts.update(labels)
        if len(chosen) < len(self.samples):
            log.info(f"Using {len(chosen)} of the {len(self.samples)} pictures, drawn at random.")
        return sorted(chosen)

    def _rescoring_space(self) -> FeatureSpace:
        """The grid that the features are cut from. Keypoints have none."""
        if isinstance(self.extractor, GridPatches):
            return FeatureSpace(self.extractor.grid)
        name = self.data.suitable_features()
        warn(
            f"The chosen features vote and outline, but rescoring needs a grid, so it uses {name}. "
            "To rely on the chosen ones alone, set rescore=False."
        )
        return FeatureSpace(dense_extractor(name, self.cell, self.data.bands))

    def _open(self, number: int) -> Octaves:
        return Octaves.of(self.samples[number].image)

    def _object_indices(self, number: int, label: int) -> list[int]:
        sample = self.samples[number]
        return np.flatnonzero((sample.labels == self.names[label]) & ~sample.ignore).tolist()

    def _boxes(self, label: int) -> list[Doubles]:
        return [self.samples[number].objects(self.names[label]) for number in self.pictures]

    def _update(self, label: int, **changes: Any) -> None:
        classes = list(self.model.classes)
        classes[label] = replace(classes[label], **changes)
        self.model = replace(self.model, classes=classes)

    def _for_each_picture(
        self, work: Callable[[int], Result], title: str, pictures: Sequence[int] = ()
    ) -> dict[int, Result]:
        pictures = pictures or self.searched
        return dict(zip(pictures, parallel_map(work, pictures, self.jobs, title), strict=True))

    def _read_objects(self) -> list[tuple[int, int, ObjectView]]:
        """Every view, after the number of its picture and its label."""
        viewers = []
        for label in range(len(self.names)):
            quota = math.ceil(_SITES / (1 + self.mirror) / sum(map(len, self._boxes(label))))
            viewers.append(ObjectViewer(self.extractor, self.side, self.mirror, quota))

        def read(number: int) -> list[tuple[int, int, ObjectView]]:
            rng = np.random.default_rng([self.settings.seed, number])
            picture = self._open(number)
            return [
                (number, label, view)
                for label, viewer in enumerate(viewers)
                for index in self._object_indices(number, label)
                for view in viewer.views(picture, self.samples[number], index, rng)
            ]

        by_picture = self._for_each_picture(read, "Reading objects", self.pictures)
        return [entry for entries in by_picture.values() for entry in entries]

    def _learn_codebook(self, views: Sequence[ObjectView]) -> Codebook:
        descriptors = np.concatenate([view.features.descriptors for view in views])
        chosen = descriptors[np.sort(self.rng.permutation(len(descriptors))[:_CLUSTERED])]
        return Codebook.learn(
            chosen,
            max(min(self.settings.words, len(chosen) // 10), 1),
            method=self.settings.clustering,
            dimensions=_DIMENSIONS if self.settings.clustering == "k-means" else None,
            seed=self.settings.seed,
            jobs=self.jobs,
        )

    def _learn_occurrences(self) -> None:
        numbers, labels, views = map(list, zip(*self._read_objects(), strict=True))
        site_counts = [len(view.features.sizes) for view in views]
        site_pictures = np.repeat(numbers, site_counts)
        site_labels = np.repeat(labels, site_counts)
        for label, name in enumerate(self.names):
            require(
                label in site_labels,
                f"No features were found on the objects of {name}. They may be flat; with "
                "interest points, try other --features.",
            )
        codebook = self._learn_codebook(views)
        unit = float(min(view.features.sizes.min(initial=np.inf) for view in views))
        pose_counts = Counter(view.pose for view in views if view.pose)
        poses = sorted(pose_counts)
        classes = []
        for label in range(len(self.names)):
            class_views = [views[row] for row in np.flatnonzero(np.equal(labels, label))]
            extents = sizes(np.concatenate(self._boxes(label)))
            shape = ClassShape(
                occurrences=record_occurrences(class_views, codebook, unit, poses),
                mean_mask=mean_mask(class_views),
                log_aspect=float(np.median(log_aspects(extents))),
                min_side=least_side(extents, self.side),
                rule=rule_from_boxes(self._boxes(label), vote=False),
                typical_votes=1.0,  # this and the next are learned later
                snap_rounds=np.empty((0, EVIDENCE + 1)),
            )
            classes.append(shape)
            self.sources.append(site_pictures[site_labels == label][shape.occurrences.sites])
        pose_weights = np.array([1 / pose_counts[pose] for pose in poses])
        switches = self.settings.refine, self.settings.verify
        self.model = ShapeModel(
            self.extractor, codebook, classes, *switches, self.side, unit, poses, pose_weights
        )

    def _tables(self, number: int, label: int) -> OccurrenceTables:
        """The class's tables without a picture's own occurrences."""
        tables = self.model.classes[label].occurrences.tables
        from_picture = self.sources[label] == number
        return tables.without(from_picture) if 0 < from_picture.mean() <= _MOST_SILENCED else tables

    def _vote(self, number: int, label: int) -> VotingSpace:
        return self.model.vote(*self.matches[number], label, self._tables(number, label))

    def _modes(self, label: int, number: int) -> tuple[Candidates, Candidates]:
        """A picture's hypotheses, and the modes nearest to its objects."""
        space = self._vote(number, label)
        size = read_header(self.samples[number].image).size
        boxes = self.samples[number].objects(self.names[label])
        starts = np.column_stack([centres(boxes), in_planes(sides(boxes) / space.side)])
        planes = space.planes(size, self.model.classes[label].min_side)
        return space.hypotheses(size, *planes), space.climb(starts[starts[:, 2] > -0.5])

    def _learn_vote_weights(self, label: int) -> None:
        """Weigh each word so that objects gather more votes than the peaks in clutter."""
        occurrences = self.model.classes[label].occurrences
        weights = occurrences.word_weights

        def votes_by_word(number: int) -> tuple[list[Doubles], ...]:
            found, objects = self._modes(label, number)
            clutter = found[are_negative(found.boxes, self.samples[number], self.names[label])]
            words = self.matches[number][0].words
            return tuple(
                [
                    np.bincount(words[rows], votes, len(weights)) / weights
                    for rows, votes in modes.column("evidence")
                ]
                for modes in (objects, clutter[: _CLUTTER_PEAKS // len(self.searched) + 1])
            )

        pairs = self._for_each_picture(votes_by_word, "Weighing votes").values()
        positives = [row for rows, _ in pairs for row in rows]
        negatives = [row for _, rows in pairs for row in rows]
        typical = np.mean([row.sum() for row in positives]) if positives else 0
        if negatives and typical:
            rows = (np.array(positives + negatives) / typical).astype(np.float32)
            fitted = fit_non_negative_svm(rows, np.arange(len(rows)) < len(positives), _MARGIN_COST)
            fitted = np.maximum(fitted / fitted.mean(), _LEAST_WORD_WEIGHT).astype(np.float32)
            self._update(label, occurrences=replace(occurrences, word_weights=fitted))

    def _verification(self, number: int, model: ShapeModel) -> Verification:
        tables = [self._tables(number, label) for label in range(len(self.names))]
        return Verification(model, tables)

    def _learn_snapping(self, label: int) -> None:
        share = _SNAP_OBJECTS / sum(map(len, self._boxes(label)))

        def examples_in(number: int) -> list[tuple[Snapper, Floats, Floats, Bools]]:
            rng = np.random.default_rng([self.settings.seed, number])
            sample = self.samples[number]
            picture = self._open(number)
            verification = self._verification(number, self.model)
            examples = []
            for index in self._object_indices(number, label):
                mask = labelled_mask(sample, index, picture) if rng.random() < share else None
                if mask is None:
                    continue
                (box,) = jittered_boxes(sample.boxes[[index]], _SNAP_JITTER, rng)
                projection = verification.project(picture, label, box)
                snapper, soft_mask, prior = verification.close_up(picture, projection)
                whole = Octaves(mask[None].astype(np.float32))
                (truth,) = whole.crop(projection.frame.tolist(), *soft_mask.shape)
                examples.append((snapper, soft_mask, prior, truth > 0.5))
            return examples

        by_picture = self._for_each_picture(examples_in, "Outlining", self.pictures).values()
        examples = [example for examples in by_picture for example in examples]
        self._update(label, snap_rounds=learn_snapping(examples, self.jobs))

    def _learn_typical_votes(self, label: int) -> dict[int, Doubles]:
        """Also returns the boxes of each picture's hypotheses."""

        def vote(number: int) -> tuple[Doubles, Doubles]:
            found, objects = self._modes(label, number)
            return found.boxes, objects.scores

        results = self._for_each_picture(vote, "Voting")
        votes = np.concatenate([votes for _, votes in results.values()])
        self._update(label, typical_votes=float(votes.mean()) if votes.any() else 1.0)
        return {number: boxes for number, (boxes, _) in results.items()}

    def _learn_rescorer(
        self, label: int, space: FeatureSpace, proposals: dict[int, Doubles]
    ) -> list[Rescorer]:
        """Also returns one for each fold, which has not seen it."""
        name = self.names[label]
        log_aspect = self.model.classes[label].log_aspect
        blank = Rescorer.blank(space, log_aspect, name not in self.data.cropped, self.mirror)
        trainer = RescorerTrainer(
            blank, name, self.samples, proposals, self.settings.seed, self.jobs
        )
        rescorer, held_out = trainer.run(self.folds)
        self._update(label, rescorer=rescorer)
        return held_out

    def _try_out(self, held_out: dict[int, list[Rescorer]], number: int) -> list[Trial]:
        """Detect in a training picture as if it were new, and judge each class."""
        sample = self.samples[number]
        picture = self._open(number)
        classes = list(self.model.classes)
        for label, rescorers in held_out.items():
            classes[label] = replace(classes[label], rescorer=rescorers[self.folds[number]])
        model = replace(self.model, classes=classes)
        limit = 4 + 2 * len(sample.boxes)
        proposed = Candidates.join(
            model.propose(picture, self._vote(number, label), shape.min_side)[:limit]
            for label, shape in enumerate(classes)
        )
        search = SearchOptions(threshold=0, jobs=1)
        verified = self._verification(number, model).revise(picture, proposed, search)
        trials = []
        for label, name in enumerate(self.names):
            found = verified[verified.labels == label]
            trials.append(Trial.judge(clip(found.boxes, picture.size), found.scores, sample, name))
        return trials
