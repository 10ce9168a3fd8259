"""The stage that scores any detector's candidates again, and improves their boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import log_aspects
from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.core.schema import as_plain, convert
from partwise.core.workers import parallel_map
from partwise.detect.base import Detector
from partwise.detect.candidates import Candidates
from partwise.detect.ending import Ending
from partwise.detect.options import SearchOptions
from partwise.detect.scoring import ClassRule, rule_from_boxes
from partwise.detect.stage import Stage
from partwise.features.catalogue import dense_extractor
from partwise.features.dense import FeatureSpace
from partwise.imaging.octaves import Octaves
from partwise.stages.held_out import LEAST_SCORE, HeldOutPicture, detect_held_out, select_loosely
from partwise.stages.rescore.rescorer import OBJECT_CELLS, Rescorer
from partwise.stages.rescore.rescorer_training import RescorerTrainer
from partwise.training.calibration import Trial, calibrate
from partwise.training.mirroring import decide_mirroring
from partwise.training.preparation import prepare
from partwise.training.sizes import choose_cell_size

_LOG_ODDS_A_MARGIN = 6.0  # usual for an SVM, so that it and the proposer count about equally


@dataclass(frozen=True, eq=False)
class Rescoring(Stage):
    """A candidate scores ``svm(window) + proposer's log odds / 6``, in its regressed box.

    The detector's ``rules_`` describe that sum, so the stage keeps the proposer's own.
    """

    rescorers: Sequence[Rescorer]
    proposer_rules: list[ClassRule]

    def _intake(self, search: SearchOptions) -> Ending:
        return Ending(self.proposer_rules, [LEAST_SCORE] * len(self.rescorers), search)

    def floors(self, floors: Doubles) -> Doubles:
        """Always the same, so that a threshold only cuts the list."""
        return self._intake(SearchOptions(threshold=LEAST_SCORE)).floors

    def revise(self, picture: Octaves, candidates: Candidates, search: SearchOptions) -> Candidates:
        require(
            search.min_neighbours is None,
            "A rescored model takes a threshold. Leave out min_neighbours.",
        )
        found = select_loosely(self._intake(search), candidates, picture.size)
        # The picture is turned once for each angle that was searched, not for each candidate.
        angles = search.turns
        nearest = np.cos(np.radians(found.turns[:, None] - angles)).argmax(axis=1)

        def rescore_at(index: int) -> Candidates:
            upright, to_picture = picture.turned_back(angles[index])
            to_upright = np.linalg.inv(np.vstack([to_picture, (0, 0, 1)]))[:2]
            group = found[nearest == index].turned(-angles[index], to_upright)
            rescored = Candidates.join(
                _rescore(rescorer, upright, group[group.labels == label])
                for label, rescorer in enumerate(self.rescorers)
            )
            return rescored.turned(angles[index], to_picture)

        groups = list(parallel_map(rescore_at, np.unique(nearest).tolist(), search.jobs))
        return Candidates.join(groups) if groups else found

    @classmethod
    def learn(cls, detector: Detector, samples: Sequence[Sample], jobs: int | None) -> Self:
        """A proposer is too sure of its own training pictures, so each fold gets a new one."""
        seed = getattr(detector, "seed", 0)
        data = prepare(Dataset(samples), seed)
        cell = choose_cell_size(list(data.extents.values()), OBJECT_CELLS)
        space = FeatureSpace(dense_extractor(data.suitable_features(), cell, data.bands))
        mirror = decide_mirroring(getattr(detector, "mirror", None), data.samples)
        proposer = detector.clone().set_params(stages=())
        pictures = detect_held_out(proposer, data.samples, detector.classes_, jobs)
        rescorers, rules = [], []
        for label, name in enumerate(detector.classes_):
            log_aspect = float(np.median(log_aspects(data.extents[name])))
            blank = Rescorer.blank(space, log_aspect, name not in data.cropped, mirror)
            rescorer, rule, threshold = _learn_class(blank, label, name, pictures, seed, jobs)
            rescorers.append(rescorer)
            rules.append(rule)
            detector.thresholds_[name] = threshold
        stage = cls(rescorers, detector.rules_)
        detector.rules_ = rules
        return stage

    def write(self, file: ModelFile) -> None:
        file.header["proposer_rules"] = as_plain(self.proposer_rules)
        file.header["rescorers"] = [
            rescorer.write(file.part(str(label))) for label, rescorer in enumerate(self.rescorers)
        ]

    @classmethod
    def read(cls, file: ModelFile, detector: Detector, extractor: Any = None) -> Self:
        rules = convert("proposer_rules", file.header["proposer_rules"], list[ClassRule])
        entries = enumerate(file.header["rescorers"])
        rescorers = [Rescorer.read(file.part(str(label)), entry) for label, entry in entries]
        require(
            len(rescorers) == len(rules) == len(detector.classes_),
            "its classes and rescorers differ in number",
        )
        return cls(rescorers, rules)


def proposer_rules(detector: Detector) -> list[ClassRule]:
    """The calibration of a detector's own raw scores, whether or not a rescoring follows."""
    rescorings = [stage for stage in detector.stages_ if isinstance(stage, Rescoring)]
    return rescorings[0].proposer_rules if rescorings else detector.rules_


def _rescore(rescorer: Rescorer, picture: Octaves, found: Candidates) -> Candidates:
    priors = replace(found, scores=found.scores / _LOG_ODDS_A_MARGIN)
    return rescorer.rescore(picture, priors, plausible=-math.inf).best_first()


def _learn_class(
    blank: Rescorer,
    label: int,
    name: str,
    pictures: Sequence[HeldOutPicture],
    seed: int,
    jobs: int | None,
) -> tuple[Rescorer, ClassRule, float]:
    samples = [picture.sample for picture in pictures]
    folds = np.array([picture.fold for picture in pictures])
    proposals = [found[found.labels == label] for _, _, found in pictures]
    boxes = {number: found.boxes for number, found in enumerate(proposals)}
    rescorer, held_out = RescorerTrainer(blank, name, samples, boxes, seed, jobs).run(folds)
    rule = rule_from_boxes([sample.objects(name) for sample in samples], vote=True)

    def try_out(number: int) -> Trial:
        picture = Octaves.of(samples[number].image)
        found = _rescore(held_out[folds[number]], picture, proposals[number])
        return Trial.of_windows(found, rule, samples[number], name, picture.size)

    trials = list(parallel_map(try_out, range(len(samples)), jobs, "Calibrating"))
    return rescorer, *calibrate(rule, trials)
