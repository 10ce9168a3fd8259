"""The XML of dlib's imglab: boxes, with labels and landmarks if they have any."""

import contextlib
from pathlib import Path
from typing import Any

from partwise.core.dataset import Dataset, Sample
from partwise.core.errors import require
from partwise.io.marks import Mark, as_sample
from partwise.io.pictures import PictureFinder, as_flag, attribute_numbers
from partwise.io.text import place_of, read_each


def _text(parsed: str | None) -> str:
    """dlib declares ISO-8859-1, but writes the bytes that it was given, which today are UTF-8."""
    text = parsed or ""
    with contextlib.suppress(UnicodeError):
        text = text.encode("latin-1").decode()
    return text.strip()


def read_imglab(path: Path, root: Any, images: Path | None) -> Dataset:
    finder = PictureFinder.near(path.parent, images)

    def read_box(box: Any) -> Mark:
        where = place_of(path, box)
        left, top, width, height = attribute_numbers(where, box, "left", "top", "width", "height")
        return Mark(
            where,
            _text(box.findtext("label")) or "object",
            [left, top, left + width, top + height],
            ignore=as_flag(box.get("ignore")) or as_flag(box.get("difficult")),
            points={
                _text(part.get("name")): attribute_numbers(place_of(path, part), part, "x", "y")
                for part in box.iterfind("part")
            },
        )

    def read_picture(node: Any) -> Sample:
        name = _text(node.get("file"))
        where = place_of(path, node)
        require(name, f"{where}: the <image> names no file.")
        size = attribute_numbers(where, node, "width", "height", default=0)
        marks = list(read_each(read_box, node.iterfind("box")))
        return as_sample(finder.find(name), marks, size, name=name)

    return Dataset(read_each(read_picture, root.iterfind("images/image")))
