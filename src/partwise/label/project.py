"""A folder of pictures with its labels: editing, undoing and saving. Not for several threads."""

from collections import defaultdict, deque
from pathlib import Path

import numpy as np

from partwise.core.dataset import Sample
from partwise.core.errors import PartwiseError, require, warn
from partwise.core.ownership import real_path
from partwise.imaging.decode import read_header
from partwise.io.folders import list_files
from partwise.label.edits import Edit, PictureLabels
from partwise.label.label_file import LabelFile

_UNDO_STEPS = 200  # of a picture


def _is_utf8(name: str) -> bool:
    return name.encode(errors="replace").decode() == name


class Project:
    """Pictures go by their number in the folder. ``save_error`` is empty once all is on disk."""

    def __init__(self, folder: Path, file: LabelFile) -> None:
        require(folder.is_dir(), f"{folder}: no such folder.")
        self.file = file
        self.paths: list[Path] = []
        self.names: list[str] = []
        for picture, path in {real_path(path): path for path in list_files(folder)}.items():
            if _is_utf8(str(picture)) and _is_utf8(str(path)):
                self.paths.append(picture)
                self.names.append(path.relative_to(folder).as_posix())
            else:
                warn(f"{path}: JSON cannot hold a name that is not UTF-8, so it was left out.")
        require(self.paths, f"{folder}: it holds no pictures.")
        self.save_error = ""
        self._undone: dict[int, list[PictureLabels]] = defaultdict(list)
        self._earlier: dict[int, deque[PictureLabels]] = defaultdict(
            lambda: deque(maxlen=_UNDO_STEPS)
        )

    def worked_on(self) -> dict[int, PictureLabels]:
        known = self.file.pictures
        return {number: known[path] for number, path in enumerate(self.paths) if path in known}

    def labels(self, number: int) -> PictureLabels:
        require(0 <= number < len(self.paths), f"There is no picture {number + 1}.")
        path = self.paths[number]
        if path in self.file.pictures:
            return self.file.pictures[path]
        width, height = read_header(path).size
        return PictureLabels(
            {"file_name": self.file.name_of(path), "width": width, "height": height}
        )

    @property
    def uses_dots(self) -> bool | None:
        """None until something is marked."""
        marks = (row for labels in self.file.pictures.values() for row in labels.marks.values())
        return next(("dot" in row for row in marks), None)

    def edit(self, number: int, edits: list[Edit]) -> None:
        """One step for `undo`."""
        before = self.labels(number)
        after = before.edited(edits)
        kinds = {"dot" in row for row in after.marks.values()} | {self.uses_dots}
        require(
            not {True, False} <= kinds or after.marks.keys() <= before.marks.keys(),
            "These labels are all boxes or all dots. Use another file for the other kind.",
        )
        if after != before:
            self._earlier[number].append(before)
            self._undone[number].clear()
            self._adopt(number, after)

    def undo(self, number: int) -> None:
        if self._earlier[number]:
            self._undone[number].append(self.labels(number))
            self._adopt(number, self._earlier[number].pop())

    def redo(self, number: int) -> None:
        if self._undone[number]:
            self._earlier[number].append(self.labels(number))
            self._adopt(number, self._undone[number].pop())

    def _adopt(self, number: int, labels: PictureLabels) -> None:
        self.file.pictures[self.paths[number]] = labels
        self.save()

    def save(self) -> None:
        """What cannot be saved stays in memory, for the next try."""
        try:
            self.file.save()
            self.save_error = ""
        except (PartwiseError, OSError) as error:
            self.save_error = str(error)

    def sample(self, number: int, labels: PictureLabels) -> Sample:
        """The boxes or dots alone. Dots have no size yet."""
        rows = list(labels.marks.values())
        names, ignore = [row["label"] for row in rows], [row.get("iscrowd", 0) for row in rows]
        if rows and all("dot" in row for row in rows):
            dots = np.array([row["dot"] for row in rows])
            return Sample(self.paths[number], labels=names, ignore=ignore, dots=dots)
        return Sample(self.paths[number], labels.boxes, names, ignore=ignore)
