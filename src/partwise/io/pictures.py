"""What all annotation formats share: finding the picture, and fitting labels to it."""

import functools
import math
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from partwise.core.arrays import Bools, Doubles
from partwise.core.boxes import Size
from partwise.core.dataset import Sample
from partwise.core.errors import PartwiseError, PictureError, require, warn
from partwise.imaging.decode import PICTURE_SUFFIXES, read_header
from partwise.imaging.headers import Header

_POINTS = str.maketrans(",\uff0e", "..")  # the decimal comma, and the full-width point
PICTURE_FOLDERS = ("jpegimages", "images", "img", "imgs")


class PictureFinder:
    """Looks for a named picture in a few folders, the likeliest first.

    Annotation files outlive the machines that they were made on, so a name may have a stale
    folder, Windows separators, another letter case, or no ending.
    """

    def __init__(self, folders: Iterable[Path]) -> None:
        self.folders = [folder for folder in folders if folder.is_dir()]
        self._listing = functools.cache(_list_by_name)

    @classmethod
    def near(cls, folder: Path, images: Path | None) -> "PictureFinder":
        """In ``images``, or else where pictures usually lie when labels lie in ``folder``."""
        above = folder.absolute().parent
        inner = [
            [path for path in sorted(place.glob("*/")) if path.name.lower() in PICTURE_FOLDERS]
            for place in (folder, above)
        ]
        return cls([images] if images else [folder, *inner[0], *inner[1], above])

    def find(self, *names: str) -> Path:
        """The first match. If there is none, the path at which the first name was expected."""
        given = [name for name in names if name.strip()]
        paths = [PurePosixPath(name.strip().replace("\\", "/")) for name in given]
        # A name may also truly start with a space, or hold a backslash.
        odd = [PurePosixPath(name) for name in given if PurePosixPath(name) not in paths]
        for path in [*odd, *paths]:
            for dropped in range(len(path.parts)):
                for folder in self.folders:
                    if found := self._match(folder.joinpath(*path.parts[dropped:])):
                        return found
        return Path(*self.folders[:1], *paths[:1])

    def _match(self, path: Path) -> Path | None:
        try:
            if path.is_file():
                return path
            matches = self._listing(path.parent).get(_folded(path.name), [])
        except (OSError, ValueError):  # not a folder, or not a possible name
            return None
        require(
            len(matches) <= 1,
            f"{path}: the name fits {' and '.join(match.name for match in matches)}. "
            "Give the picture's whole name in the annotation.",
        )
        return matches[0] if matches else None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _list_by_name(folder: Path) -> dict[str, list[Path]]:
    listing: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in PICTURE_SUFFIXES:
            for name in (path.name, path.stem):
                listing.setdefault(_folded(name), []).append(path)
    return listing


def as_number(value: Any, what: str) -> float:
    """A finite number, which may be text with a decimal comma, as some tools' locales write it."""
    try:
        number = float(value.translate(_POINTS) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise PartwiseError(
            f"{what} is {'missing' if value is None else repr(value)}, but a number is needed."
        )
    return number


def attribute_numbers(
    where: str, node: Any, *names: str, default: int | None = None
) -> list[float]:
    return [as_number(node.get(name) or default, f"{where}: {name}") for name in names]


def size_for_shares(picture: Path) -> Size:
    """What labels in 0..1 are multiplied by. Whatever uses an unreadable picture reports it."""
    try:
        return read_header(picture).size
    except PictureError:
        return 1, 1


def as_flag(value: Any) -> bool:
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def as_pose(value: Any) -> str:
    pose = value.strip() if isinstance(value, str) else ""
    return "" if pose.lower() == "unspecified" else pose


@dataclass(frozen=True)
class DeferredMask:
    """A mask that is decoded when called, in the frame in which it was drawn, then made upright."""

    decode: Callable[[Size], Bools]
    frame: Header

    def __call__(self) -> Bools:
        return self.frame.upright(self.decode(self.frame.stored_size))


def fit_to_picture(
    sample: Sample,
    recorded: Size,
    decoders: Sequence[Callable[[Size], Bools]],
    places: Sequence[str],
) -> Sample:
    """Bring labels into the upright picture's pixels, given the size that their file records.

    A picture that cannot be read is reported by whatever uses it.
    """
    try:
        header = read_header(sample.image)
    except PictureError:
        return sample
    drawn_unrotated = recorded == header.stored_size != header.size
    frame = header if drawn_unrotated else Header(header.size)
    if min(recorded) > 0 and recorded != frame.stored_size:
        warn(
            f"{sample.name}: the labels record a size of {recorded[0]}x{recorded[1]}, but the "
            f"picture is {header.size[0]}x{header.size[1]}. Boxes are taken as its own pixels."
        )
    outlines = [DeferredMask(decode, frame) for decode in decoders] if decoders else None
    if drawn_unrotated:
        boxes = _turn(sample.boxes.reshape(-1, 2, 2), header).reshape(-1, 4)
        sample = replace(
            sample,
            boxes=boxes,
            points=_turn(sample.points + 0.5, header) - 0.5,
            corners=None if sample.corners is None else _turn(sample.corners, header),
            dots=None if sample.dots is None else _turn(sample.dots, header),
        )
    return replace(sample, outlines=outlines).tidy(header.size, places)


def _turn(points: Doubles, header: Header) -> Doubles:
    return np.where(header.flips, header.size - points[..., ::-1], points[..., ::-1])
