"""Telling masks and dot maps from the pictures that they lie among."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from partwise.core.errors import PictureError, warn
from partwise.imaging.decode import as_image
from partwise.io.pictures import PICTURE_FOLDERS

_WORD = re.compile(
    r"(?<![a-z])(mask|dot|dotted|point|gt|ground.?truth|label|seg|segmentation[a-z]*"
    r"|annotation|anno?|density|instance|trimap)(.?map)?s?(?![a-z])"
)
_ENDING = re.compile(r"[ ._-][a-z]+$")
_FLAT_SHARE = 0.8  # of the pixels of a label map equal their left neighbour
_SAMPLED = 3  # files of each kind are decoded


def look_drawn(paths: Sequence[Path]) -> bool:
    """Whether one of the first files has the flat areas that a photograph lacks."""
    for path in paths[:_SAMPLED]:
        with contextlib.suppress(PictureError):
            grey = as_image(path).sum(axis=0)
            if grey.shape[1] > 1 and np.mean(grey[:, 1:] == grey[:, :-1]) > _FLAT_SHARE:
                return True
    return False


def find_label_maps(pictures: Sequence[Path], folder: Path) -> list[Path]:
    """Files that look drawn, and are named like labels or after another picture."""
    root = folder.absolute()
    stems: dict[tuple[Path, str], Path] = {}
    for path in pictures:  # of a.jpg and a.png, the photograph is the JPEG
        if (path.parent, path.stem) not in stems or path.suffix.lower() in (".jpg", ".jpeg"):
            stems[path.parent, path.stem] = path
    kinds: dict[tuple[str, str], list[Path]] = {}
    for path in pictures:
        inside = path.absolute().is_relative_to(root)
        folders = str(path.absolute().parent.relative_to(root)) if inside else ""
        ending = _ENDING.search(path.stem.lower())
        if words := list(_WORD.finditer(path.stem.lower())):
            kind = "name", words[-1][0]
        elif word := _WORD.search(folders.lower()):
            kind = "folder", word[0]
        elif ending and (path.parent, path.stem[: ending.start()]) in stems:
            kind = "twin", ending[0]
        elif stems[path.parent, path.stem] != path:
            kind = "twin", path.suffix
        else:
            kind = "picture", ""
        kinds.setdefault(kind, []).append(path)
    plain = kinds.pop(("picture", ""), [])
    drawn = {
        kind: paths
        for kind, paths in kinds.items()
        if all(look_drawn([path]) for path in paths[:_SAMPLED])
    }
    plain += [path for kind, paths in kinds.items() if kind not in drawn for path in paths]
    if not plain:
        return []
    if drawn and look_drawn(plain):
        # Among drawings only a name counts, and "dots" may be a class beside "lines".
        parents = {path.absolute().parent for path in plain}
        in_classes = not any(
            path == root or path.name.lower() in PICTURE_FOLDERS for path in parents
        )
        drawn = {
            kind: paths
            for kind, paths in drawn.items()
            if kind[0] != "twin" and (not in_classes or paths[0].absolute().parent in parents)
        }
    return [path for paths in drawn.values() for path in paths]


def without_label_maps(
    pictures: Sequence[Path], folder: Path, among: Sequence[Path] = ()
) -> list[Path]:
    """``among`` is all of the folder's pictures, if only some are in question."""
    maps = set(pictures) & set(find_label_maps(among or pictures, folder) if pictures else ())
    if maps:
        warn(
            f"{min(maps)}: it is a mask or a dot map, like {len(maps) - 1} more. "
            "They were not taken for pictures."
        )
    return [path for path in pictures if path not in maps]


def warn_of_unlabelled(pictures: Sequence[Path]) -> None:
    warn(
        f"{pictures[0]}: it has no label file, like {len(pictures) - 1} more. "
        "They were left out. A background needs an empty one."
    )
