"""What each command reads and will write, told to the guard before the work starts."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from partwise.core.errors import require
from partwise.core.ownership import guard, real_path, require_writable

_FRAME_NUMBER = re.compile(r"-\d{6,}(?=\.png$)")
_CROP_NUMBER = re.compile(r"(-\d{6,})?_[\d.]{4,}\.(png|tif)$")


def reads_data(data: Path, pictures: Iterable[Path | None]) -> None:
    """Name a data set as an input: its pictures and, in a folder, its files of labels."""
    from partwise.io.datasets import ANNOTATION_SUFFIXES
    from partwise.io.folders import list_files

    guard().reads([data, *pictures])
    guard().reads(list_files(data, frozenset(ANNOTATION_SUFFIXES)))


def claim(*outputs: Path | None) -> None:
    for output in filter(None, outputs):
        guard().claim(output)


def claim_model(output: Path, *, is_index: bool = False) -> None:
    """A model replaces only a model, and an index only an index."""
    from partwise.io.models import saved_method

    def same_kind(path: Path) -> bool:
        method = saved_method(path)
        return method is not None and (method == "index") == is_index

    guard().claim(output, same_kind)


class PictureNames:
    """Names and claims the pictures that a run makes of its sources. No two get the same name."""

    def __init__(self, sources: Sequence[Path]) -> None:
        self._sources = {path: Path(os.path.normpath(path.absolute())) for path in sources}
        self._taken: set[str] = set()

    def claim(self, folder: Path | None, ending: str = "") -> dict[Path, Path]:
        """The file in ``folder`` for each source. Subfolders are kept."""
        targets = self._targets(folder, ending)
        claim(*targets.values())
        _check_frames({target.parent for target in targets.values()}, targets)
        return targets

    def claim_crops(self, folder: Path | None) -> tuple[dict[Path, Path], list[Path]]:
        """What the crops of each source are named after; and those of an earlier run."""
        targets = self._targets(folder, "-crop")
        wanted = set(targets.values())
        earlier = []
        for place in {target.parent for target in wanted}:
            require_writable(place, real_path(place))
            for file in place.glob("*"):
                plain_name = _CROP_NUMBER.sub(".png", file.name)
                if plain_name != file.name and place / plain_name in wanted:
                    guard().check(file)
                    earlier.append(file)
        return targets, earlier

    def _targets(self, folder: Path | None, ending: str) -> dict[Path, Path]:
        from partwise.io.frames import is_video
        from partwise.plot.annotate import JPEG_SUFFIXES

        if folder is None or not self._sources:
            return {}
        require(
            folder.is_dir() or not folder.exists(),
            f"{folder}: this is a file, but a folder is needed.",
        )
        homes = {path.parent for path in self._sources.values()}
        root = os.path.commonpath(list(homes))
        places = {home: folder / home.relative_to(root) for home in homes}
        require(
            all(real_path(place) != real_path(home) for home, place in places.items()),
            f"{folder}: writing here could replace the pictures or their masks. Choose another "
            "folder.",
        )
        targets = {}
        for source, path in self._sources.items():
            suffix = ".png"
            if not ending and is_video(path):
                suffix = ".mp4"
            elif not ending and path.suffix.lower() in JPEG_SUFFIXES:
                suffix = path.suffix
            targets[source] = self._unused(places[path.parent], path.stem + ending, suffix)
        return targets

    def _unused(self, place: Path, stem: str, suffix: str) -> Path:
        target = place / f"{stem}{suffix}"
        copy = 1
        while (key := os.path.realpath(target).casefold()) in self._taken:
            copy += 1
            target = place / f"{stem}-{copy}{suffix}"
        self._taken.add(key)
        return target


def _check_frames(places: Iterable[Path], targets: dict[Path, Path]) -> None:
    """Videos and stacks get a numbered picture a frame, so each such name is checked."""
    from partwise.io.frames import is_video

    numbered = {
        target
        for source, target in targets.items()
        if is_video(source) or source.suffix.lower() in (".tif", ".tiff")
    }
    for place in places if numbered else ():
        for file in place.glob("*.png"):
            plain_name = _FRAME_NUMBER.sub("", file.name)
            if plain_name != file.name and place / plain_name in numbered:
                guard().check(file)
