"""All that the page can ask for, without the web. Any thread may call it."""

import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from partwise.core.detections import Detections
from partwise.core.errors import PartwiseError, require
from partwise.core.files import PathLike
from partwise.core.workers import progress_listener
from partwise.detect.base import Detector
from partwise.io.datasets import read_dataset
from partwise.io.writers import csv_line
from partwise.label.assistant import Assistant
from partwise.label.edits import Edit, box_of
from partwise.label.project import Project
from partwise.label.suggestions import Hindsight, best_threshold, not_yet_judged, recent_tally


class Session:
    """``detector`` is the untrained final model, which is saved to ``model_path``."""

    def __init__(
        self,
        project: Project,
        detector: Detector,
        model_path: Path,
        network: PathLike | None = None,
        jobs: int | None = None,
    ) -> None:
        self.project = project
        self._lock = threading.RLock()
        self.assistant = Assistant(project, self._lock, network, jobs)
        self._detector, self._model_path, self._jobs = detector, model_path, jobs
        self._model: Detector | None = None
        self._first_shown: dict[int, tuple[Detections, float]] = {}
        self._hindsights: dict[int, Hindsight] = {}
        self._versions = Counter[int]()
        self._job = {"running": False, "message": ""}
        self.table: list[list[Any]] = []

    def state(self, number: int) -> dict[str, Any]:
        """What the page shows beside a picture. It asks often, so a failed save is tried again."""
        with self._lock:
            if self.project.save_error:
                self.project.save()
            worked_on = self.project.worked_on()
            done = {k for k, labels in worked_on.items() if labels.done}
            search = self.assistant.searches.get(number)
            return {
                "pictures": len(self.project.paths),
                "done": len(done),
                "objects": sum(len(labels.marks) for labels in worked_on.values()),
                "classes": self.project.file.classes,
                "dots": self.project.uses_dots,
                "next": self._next_picture(number, done),
                "threshold": self.assistant.threshold,
                "status": self.assistant.status,
                "tally": recent_tally(list(self._hindsights.values())),
                "saveError": self.project.save_error,
                "job": self._job | {"hasModel": bool(self._model), "hasTable": bool(self.table)},
                "version": [self._versions[number], search and search.round],
            }

    def _next_picture(self, number: int, done: set[int]) -> int | None:
        """The one that the model is least sure of, or else the next in the folder."""
        count = len(self.project.paths)
        in_order = ((number + step) % count for step in range(1, count))
        wanted = self.assistant.next_picture
        if wanted not in (None, number) and wanted not in done:
            return wanted
        return next((other for other in in_order if other not in done), None)

    def picture(self, number: int) -> dict[str, Any]:
        """A picture's marks and suggestions. It becomes the one that the model looks at first."""
        with self._lock:
            labels = self.project.labels(number)
            self.assistant.open(number)
            search = self.assistant.searches.get(number)
            found = not_yet_judged(search.found, labels) if search else Detections()
            if search and not (labels.marks or labels.rejected or labels.done):
                self._first_shown[number] = found, self.assistant.threshold
            found = found[:0] if labels.done else found
            columns = found.boxes.round(2).tolist(), found.labels.tolist(), found.scores.tolist()
            return {
                "number": number,
                "name": self.project.names[number],
                "size": labels.size,
                "done": labels.done,
                "marks": [
                    {"key": key, "label": row["label"], "box": box_of(row), "dot": "dot" in row}
                    for key, row in labels.marks.items()
                ],
                "suggestions": [
                    {"box": box, "label": label, "score": score}
                    for box, label, score in zip(*columns, strict=True)
                ],
                "learned": bool(search and search.changes == self.assistant.changes),
                "state": self.state(number),
            }

    def edit(self, number: int, edits: list[Edit]) -> dict[str, Any]:
        return self._change(number, lambda: self.project.edit(number, edits))

    def undo(self, number: int) -> dict[str, Any]:
        return self._change(number, lambda: self.project.undo(number))

    def redo(self, number: int) -> dict[str, Any]:
        return self._change(number, lambda: self.project.redo(number))

    def _change(self, number: int, change: Callable[[], None]) -> dict[str, Any]:
        with self._lock:
            change()
            self._versions[number] += 1
            self.assistant.note_change(number)
            labels = self.project.labels(number)
            self._hindsights.pop(number, None)
            if labels.done and number in self._first_shown:
                found, threshold = self._first_shown[number]
                sample = self.assistant.sample(number, labels)
                self._hindsights[number] = Hindsight.of(found, sample, threshold)
                self.assistant.threshold = best_threshold(list(self._hindsights.values()))
            return self.picture(number)

    def train(self) -> None:
        """Start training the final model on the pictures that are done."""
        with self._lock:
            require(not self.project.save_error, self.project.save_error)
            require(
                any(labels.done and labels.marks for labels in self.project.file.pictures.values()),
                "Mark all objects in a picture, and finish it, before training.",
            )
            self._start(self._train)

    def count(self) -> None:
        """Start counting with the final model, in the pictures that are not done."""
        require(self._model, "Train the model first.")
        self._start(self._count)

    def _start(self, work: Callable[[], str]) -> None:
        def show(title: str, done: int, total: int) -> None:
            self._job = {"running": True, "message": f"{title}: {done} of {total}"}

        def run() -> None:
            token = progress_listener.set(show)
            try:
                message = work()
            except Exception as error:  # it must reach the page, whatever it is
                message = str(error) if isinstance(error, PartwiseError) else repr(error)
            progress_listener.reset(token)
            self._job = {"running": False, "message": message}

        with self._lock:
            require(not self._job["running"], "Wait for the training or counting to end.")
            self._job = {"running": True, "message": "Starting"}
            self.assistant.interrupt(run)

    def _train(self) -> str:
        dataset = read_dataset(self.project.file.path)
        model = self._detector.clone().fit(dataset, jobs=self._jobs)
        model.save(self._model_path)
        self._model, self.table = model, []
        return f"Saved {self._model_path}, from {len(dataset)} pictures."

    def _count(self) -> str:
        assert self._model
        with self._lock:
            done = {k: labels for k, labels in self.project.worked_on().items() if labels.done}
        paths = self.project.paths
        rest = [number for number in range(len(paths)) if number not in done]
        found = self._model.detect_all([paths[number] for number in rest], jobs=self._jobs)
        counts = {
            number: ("model", one.counts()) if one is not None else ("unreadable", None)
            for number, one in zip(rest, found, strict=True)
        }
        for number, labels in done.items():
            sample = self.project.sample(number, labels)
            counts[number] = "labels", dict(Counter(sample.labels[~sample.ignore].tolist()))
        classes = sorted({*self._model.classes_, *self.project.file.classes})
        table: list[list[Any]] = [["file_name", "counted_by", *classes]]
        for number, (source, by_class) in sorted(counts.items()):
            cells = [None if by_class is None else by_class.get(label, 0) for label in classes]
            table.append([self.project.names[number], source, *cells])
        self.table = table
        return f"Counted the objects in {len(rest)} more pictures."

    def table_as_csv(self) -> str:
        return "".join(csv_line(*row) for row in self.table)
