"""The model that learns along, on a thread of its own, so that nobody waits for it."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from partwise.core.boxes import around, clip
from partwise.core.dataset import Dataset, Sample
from partwise.core.detections import Detections
from partwise.core.errors import PartwiseError, PictureError
from partwise.core.files import PathLike
from partwise.core.workers import single_threaded_algebra
from partwise.imaging.decode import open_planes
from partwise.imaging.dot_size import estimate_dot_size
from partwise.imaging.octaves import Octaves
from partwise.label.edits import PictureLabels
from partwise.label.project import Project
from partwise.label.suggestions import USUAL_THRESHOLD, doubt
from partwise.learn.regression import sigmoid
from partwise.methods.votes.live_training import Lesson, LiveTrainer
from partwise.methods.votes.voting_network import LOG_ODDS_A_SCORE
from partwise.network.mobilenet import Weights
from partwise.network.pretrained import load_weights

_LEAST_MARKS = 3  # from which there are suggestions
_FIRST_ROUNDS = 3  # before the first suggestions
_ROUNDS_A_CHANGE = 100  # after which it rests
_STEADY_AFTER = 6  # rounds since a change; then the open picture's suggestions stay as they are
_ROUNDS_A_LOOK = 3  # at one more unlabelled picture
_LOOKS = 6  # the latest, among which the next picture is chosen
_KEPT_SEARCHES = 50


class Search(NamedTuple):
    """Suggestions, and the number of changes that the model had learned from."""

    found: Detections
    changes: int
    round: int


class Assistant:
    """It reads the project under ``lock``. Its attributes may be read from any thread."""

    def __init__(
        self, project: Project, lock: threading.RLock, network: PathLike | None, jobs: int | None
    ) -> None:
        self.searches: dict[int, Search] = {}
        self.changes = 0
        self.open_picture = 0
        self.next_picture: int | None = None
        self.threshold = USUAL_THRESHOLD
        self.status = "Mark a few objects, and suggestions will follow."
        self._project, self._lock, self._network, self._jobs = project, lock, network, jobs
        self._weights: Weights = {}
        self._trainer: LiveTrainer | None = None
        self._has_enough = False
        self._order: list[int] = []  # of the lessons
        self._newest = 0
        self._learned = -1  # the changes
        self._rounds = self._rounds_since_change = 0
        self._doubts: dict[int, float] = {}
        self._dot_sizes: dict[str, tuple[int, float]] = {}
        self._unreadable: set[int] = set()
        self._rng = np.random.default_rng(0)
        self._task: Callable[[], None] | None = None
        self._wake, self._stop = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def note_change(self, number: int) -> None:
        self._newest = number
        self.changes += 1
        self._wake.set()

    def open(self, number: int) -> None:
        self.open_picture = number
        self._wake.set()

    def interrupt(self, task: Callable[[], None]) -> None:
        """Do something else before learning goes on."""
        self._task = task
        self._wake.set()

    def close(self) -> None:
        self._stop.set()
        self._wake.set()
        self._thread.join(5)

    def sample(self, number: int, labels: PictureLabels) -> Sample:
        """With the size of any dots, as far as it is known."""
        sample = self._project.sample(number, labels)
        if sample.dots is None:
            return sample
        sides = [self._dot_sizes.get(label, (0, 8.0))[1] for label in sample.labels]
        return replace(sample, boxes=around(sample.dots, np.reshape(sides, (-1, 1))))

    def _run(self) -> None:
        with single_threaded_algebra():
            while not self._stop.is_set():
                self._wake.clear()
                if task := self._task:
                    self._task = None
                    task()
                try:
                    is_busy = self._work()
                except Exception as error:  # labelling goes on without suggestions
                    is_busy, self._trainer, self._learned = False, None, -1
                    cause = str(error) if isinstance(error, PartwiseError) else repr(error)
                    self.status = f"There are no suggestions: {cause}"
                if not is_busy:
                    self._wake.wait()

    def _work(self) -> bool:
        """One short step. Returns whether there is more to do."""
        self._weights = self._weights or load_weights(self._network)
        if self._learned != self.changes:
            self._teach()
        if not self._trainer:
            return False
        is_learning = self._rounds_since_change < _ROUNDS_A_CHANGE
        # Someone who waits for a first search goes before further learning.
        is_awaited = self._is_ready and self.open_picture not in self.searches
        if is_learning and not (is_awaited and self._rounds_since_change):
            self._trainer.learn()
            self._rounds += 1
            self._rounds_since_change += 1
        if self._is_ready:
            self._look_around()
            self.status = "Learning." if is_learning else "It has learned what it can from these."
        return is_learning

    @property
    def _is_ready(self) -> bool:
        return bool(self._trainer and self._trainer.rounds >= _FIRST_ROUNDS and self._has_enough)

    def _teach(self) -> None:
        with self._lock:
            self._learned, newest = self.changes, self._newest
            worked_on = self._project.worked_on()
        self._order += [number for number in worked_on if number not in self._order]
        self._measure_dots([self._project.sample(*pair) for pair in worked_on.items()])
        lessons = []
        for number in self._order:
            labels = worked_on[number]
            rejected = np.reshape(labels.rejected, (-1, 4)).astype(float)
            lessons.append(Lesson(self.sample(number, labels), rejected, labels.done))
        counts = Dataset(lesson.sample for lesson in lessons).counts()
        self._has_enough = sum(counts.values()) >= _LEAST_MARKS
        self._rounds_since_change = 0
        if not counts:
            self._trainer = None
            return
        if not self._trainer or self._trainer.classes != list(counts):
            bands = max(len(open_planes(lessons[0].sample.image, 8).values), 3)
            self._trainer = LiveTrainer(self._weights, list(counts), bands, self._jobs)
        self._trainer.teach(lessons, self._order.index(newest) if newest in worked_on else 0)

    def _measure_dots(self, samples: list[Sample]) -> None:
        """Again whenever the dots of a class have doubled."""
        dotted = Dataset(sample for sample in samples if sample.dots is not None)
        for label, count in dotted.counts().items():
            if count >= 2 * self._dot_sizes.get(label, (0, 0))[0]:
                self._dot_sizes[label] = count, estimate_dot_size(dotted, label)

    def _look_around(self) -> None:
        number = self.open_picture
        latest = self.searches.get(number)
        is_fresh = latest and latest.round == self._rounds
        is_steady = (
            latest and latest.round >= self._rounds - self._rounds_since_change + _STEADY_AFTER
        )
        if not (is_fresh or is_steady):
            self._search(number)
        if self._learned != self.changes or self._rounds_since_change % _ROUNDS_A_LOOK != 2:
            return
        with self._lock:
            done = {k for k, labels in self._project.worked_on().items() if labels.done}
        waiting = sorted(set(range(len(self._project.paths))) - done - self._unreadable - {number})
        unseen = [other for other in waiting if other not in self._doubts]
        if waiting:
            self._search(int(self._rng.choice(unseen or waiting)))
        recent = [other for other in self._doubts if other not in done and other != number]
        self._doubts = {other: self._doubts[other] for other in recent[-_LOOKS:]}
        self.next_picture = max(self._doubts, key=self._doubts.__getitem__, default=None)

    def _search(self, number: int) -> None:
        assert self._trainer
        try:
            picture = Octaves.of(self._project.paths[number])
            candidates = self._trainer.search(picture)
        except PictureError:  # the page says so when it is opened
            self._unreadable.add(number)
            found = Detections()
        else:
            confidences = sigmoid(LOG_ODDS_A_SCORE * candidates.scores)
            labels = np.array(self._trainer.classes)[candidates.labels]
            found = Detections(clip(candidates.boxes, picture.size), confidences, labels)
            found = found[(found.boxes[:, 2:] - found.boxes[:, :2]).min(axis=1) >= 1]
            self._doubts.pop(number, None)
            self._doubts[number] = doubt(found, self.threshold)
        others = [pair for pair in self.searches.items() if pair[0] != number]
        search = Search(found, self._learned, self._rounds)
        self.searches = dict([*others[-_KEPT_SEARCHES:], (number, search)])
