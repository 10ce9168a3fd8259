"""Learning votes while the labels still come in, with a search after every few steps."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import centres
from partwise.core.dataset import Sample, are_dots
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.scoring import rule_from_boxes
from partwise.detect.turning import lie_every_way
from partwise.imaging.octaves import Octaves
from partwise.methods.votes import head
from partwise.methods.votes.bands import count_groups
from partwise.methods.votes.tape import Node, Tape
from partwise.methods.votes.view_supply import ViewSupply
from partwise.methods.votes.views import CropPlanner
from partwise.methods.votes.votes_training import HeadTrainer
from partwise.methods.votes.voting_network import VotingNetwork
from partwise.methods.votes.working_scale import WorkingScale, choose_scale
from partwise.network.graph import Graph, Program
from partwise.network.mobilenet import Weights

_VIEWS_A_ROUND = 12
_RATE_SHARE = 0.7  # of the highest; it cannot fall, since learning does not end
_NEWEST_SHARE = 0.25  # of the crops, which show the picture that was last worked on
_SAME_SCALE = 0.2  # as a logarithm; a smaller change is not worth the cached features
_CACHED_BYTES = 200_000_000  # of features
_LEAST_SCORE = -0.6  # raw; a confidence of about 0.08


class Lesson(NamedTuple):
    """A picture's marks, the places that were rejected, and whether all objects are marked."""

    sample: Sample
    rejected: Doubles
    is_done: bool


@dataclass(frozen=True, eq=False)
class _CachedNetwork(VotingNetwork):
    """Its head changes too often to be built into a graph, so it runs as it does in training."""

    search_level: Callable[..., list[Any]] | None = None

    @cached_property
    def _program(self) -> Any:
        return self.search_level

    def build_peak_search(self) -> Any:
        graph = Graph()
        maps = graph.input("maps", 1, self.content.channels, "rows", "columns")
        return self._finish(graph, *self._read_maps(maps, graph.input("limits", 3)))


class LiveTrainer:
    """One head for fixed classes, which goes on from where it was. Not for several threads."""

    _supply: ViewSupply

    def __init__(
        self, network: Weights, classes: Sequence[str], bands: int, jobs: int | None
    ) -> None:
        self.classes = list(classes)
        self.rounds = 0
        self._network, self._bands, self._jobs = network, bands, jobs
        self._lessons: Sequence[Lesson] = ()
        self._features: dict[bytes, list[Floats]] = {}
        self._rotate = "none"
        self._objects_at_last_look = 0

    def teach(self, lessons: Sequence[Lesson], newest: int) -> None:
        """Earlier lessons keep their places. At least one has an object."""
        samples = [lesson.sample for lesson in lessons]
        planner = CropPlanner(samples, self._scale(samples), True, self._choose_turns(samples))
        is_rescaled = not self._lessons or planner.scale != self._supply.planner.scale
        if not self._lessons:
            content = head.VoteContent(len(self.classes))
            settings = self._network, self.classes, count_groups(self._bands), content, self._jobs
            self._supply = ViewSupply(planner, *settings)
            self._trainer = HeadTrainer(self._supply, 0, self._jobs)
        unfinished = {k: lesson.rejected for k, lesson in enumerate(lessons) if not lesson.is_done}
        self._supply.relabel(planner, unfinished)
        for number, lesson in enumerate(lessons):
            earlier = len(self._lessons[number].rejected) if number < len(self._lessons) else 0
            for point in centres(lesson.rejected[earlier:]):
                self._supply.note_mistake(number, point)
        self._lessons, self._newest = lessons, newest
        self._trainer.forget_views()
        rule = rule_from_boxes([sample.boxes for sample in samples], vote=False)
        self._voter = _CachedNetwork(
            self._network,
            {},
            planner.scale,
            self._bands,
            len(self.classes),
            False,
            rule.max_iou,
            rule.max_cover,
            "dots" if are_dots(samples) else "upright",
            search_level=self._search_level,
        )
        if is_rescaled:
            self._find_peaks = Program(self._voter.build_peak_search)

    def _scale(self, samples: list[Sample]) -> WorkingScale:
        wanted = choose_scale(samples, len(self.classes))
        if not self._lessons:
            return wanted
        present = self._supply.planner.scale
        ratios = (
            wanted.zoom / present.zoom,
            wanted.most / present.most,
            wanted.least / present.least,
        )
        return present if np.abs(np.log(ratios)).max() < _SAME_SCALE else wanted

    def _choose_turns(self, samples: list[Sample]) -> str:
        """Asked again whenever the objects have doubled."""
        objects = sum(len(sample.boxes) for sample in samples)
        if objects >= 2 * self._objects_at_last_look:
            self._objects_at_last_look = objects
            self._rotate = "quarter" if lie_every_way(samples) else "none"
        return self._rotate

    def learn(self) -> None:
        """One short round."""
        useful = [
            number
            for number, (sample, rejected, is_done) in enumerate(self._lessons)
            if is_done or len(sample.boxes) or len(rejected)
        ]
        repeats = round(_NEWEST_SHARE * min(len(useful), 100)) * (self._newest in useful)
        pictures = useful + [self._newest] * repeats
        self._trainer.train_round(pictures, _VIEWS_A_ROUND, (_RATE_SHARE, _RATE_SHARE))
        self._layers = self._trainer.trained_layers()
        self.rounds += 1

    def search(self, picture: Octaves) -> Candidates:
        """After at least one round. Scores are raw."""
        search = SearchOptions(threshold=0)
        return self._voter.propose(search, picture, np.array([_LEAST_SCORE]), self._jobs)

    def _search_level(self, pixels: Floats, limits: Floats) -> list[Any]:
        inputs = [Node(maps, frozen=True) for maps in self._describe(pixels)]
        votes = head.cast_votes(Tape(self._layers), inputs).maps
        maps = np.ascontiguousarray(votes.transpose(0, 3, 1, 2))
        return self._find_peaks(maps=maps, limits=limits)

    def _describe(self, pixels: Floats) -> list[Floats]:
        key = hashlib.sha1(pixels.data, usedforsecurity=False).digest() + bytes(
            str(pixels.shape), "ascii"
        )
        features = self._features.pop(key, None)
        features = features or [maps.copy() for maps in self._supply.describe(pixels=pixels)]
        self._features[key] = features  # the latest come last
        size = sum(maps.nbytes for maps in features)
        for stale in list(self._features)[: -max(_CACHED_BYTES // size, 1)]:
            self._features.pop(stale, None)
        return features
