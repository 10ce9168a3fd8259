"""Parsing text files within the limits, with errors that name the file."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import ElementTree

from partwise.core.errors import PartwiseError, require
from partwise.core.limits import MAX_ANNOTATION_BYTES, MAX_NESTING, MAX_SETTINGS_BYTES, require_size

Item = TypeVar("Item")
Result = TypeVar("Result")

# While this holds a list, a faulty entry is noted there and passed over.
faults: ContextVar[list[str] | None] = ContextVar("faults", default=None)
_LINE = "#line"  # no attribute in a file can have this name
_GLIMPSE_BYTES = 1 << 16
_SIGNS = {
    ".xml": re.compile(
        rb"<(\w+:)?((?P<voc>annotation)|(?P<cvat>annotations)|(?P<imglab>dataset))[\s>/]"
    ),
    ".json": re.compile(
        rb'(?P<results>\A\W*\[.*?"file_name")|(?P<labelme>"(shapes|imagePath|imageData)"\s*:)'
        rb'|(?P<coco>"(images|annotations)"\s*:\s*\[|"category_id")',
        re.DOTALL,
    ),
}
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_NESTING} levels"


def read_each(read: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, which stops at the first fault unless `faults` is collecting them."""
    for item in items:
        try:
            yield read(item)
        except PartwiseError as error:
            if (noted := faults.get()) is None:
                raise
            noted.append(str(error))


def _bytes(path: Path) -> bytes:
    require_size(path, MAX_ANNOTATION_BYTES, "an annotation file")
    return path.read_bytes()


def read_text(path: Path) -> str:
    try:
        return _bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise PartwiseError(f"{path}: not UTF-8 text. Save it as UTF-8.") from error


def glimpse(path: Path) -> bytes:
    """The start and the end of a file, in which to look for the ASCII signs of a format."""
    with path.open("rb") as file:
        start = file.read(_GLIMPSE_BYTES)
        file.seek(max(len(start), path.stat().st_size - _GLIMPSE_BYTES))
        return (start + file.read()).replace(b"\0", b"")


def format_of(path: Path) -> str | None:
    """Which labels an XML or JSON file holds, without parsing it. None for any other content."""
    sign = _SIGNS[path.suffix.lower()].search(glimpse(path))
    if sign is None:
        return None
    return next(name for name, text in sign.groupdict().items() if text)


def files_of(format: str, files: list[Path]) -> list[Path]:
    """The files of a format, without strays. Damaged ones stay, so that they are reported."""
    formats = {path: format_of(path) for path in files}
    if format not in formats.values():
        return []
    return [
        path for path, found in formats.items() if found == format or not (found or parses(path))
    ]


def parses(path: Path) -> bool:
    try:
        parse_xml(path) if path.suffix.lower() == ".xml" else parse_json(path)
    except PartwiseError:
        return False
    return True


def numbered_lines(path: Path) -> list[tuple[str, str]]:
    """Each line that is not blank, after its place for messages."""
    lines = enumerate(map(str.strip, read_text(path).splitlines()), 1)
    return [(f"{path}: line {number}", line) for number, line in lines if line]


def parse_json(path: Path, text: str | None = None) -> Any:
    try:
        return json.loads(_bytes(path) if text is None else text)
    except RecursionError as error:
        raise PartwiseError(f"{path}: {_TOO_DEEP}.") from error
    except PartwiseError:
        raise
    except ValueError as error:
        raise PartwiseError(f"{path}: not valid JSON: {error}.") from error


def parse_yaml(path: Path) -> Any:
    """Every scalar stays text, so that classes may be called "no" or "010"."""
    import yaml

    require_size(path, MAX_SETTINGS_BYTES, "a YAML file")
    try:
        return yaml.load(path.read_bytes(), yaml.BaseLoader)
    except RecursionError as error:
        raise PartwiseError(f"{path}: it is nested deeper than the limit of 100 levels.") from error
    except yaml.YAMLError as error:
        raise PartwiseError(f"{path}: not valid YAML: {' '.join(str(error).split())}.") from error


class _NumberingBuilder(TreeBuilder):
    depth = 0
    parser = Any

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        self.depth += 1
        require(self.depth <= MAX_NESTING, _TOO_DEEP)
        line = str(self.parser.parser.CurrentLineNumber)  # type: ignore[attr-defined]
        return super().start(tag.rpartition("}")[2], attributes | {_LINE: line})

    def end(self, tag: str, /) -> Element:
        self.depth -= 1
        return super().end(tag.rpartition("}")[2])


def parse_xml(path: Path) -> Any:
    """The root. Tags lose their namespace, and `place_of` tells each element's line."""
    builder = _NumberingBuilder()
    content = _bytes(path)
    builder.parser = parser = ElementTree.XMLParser(target=builder)
    try:
        parser.feed(content)
        return parser.close()
    except (ParseError, ValueError, LookupError) as error:
        raise PartwiseError(f"{path}: not valid XML: {error}.") from error


def place_of(path: Path, element: Any) -> str:
    return f"{path}: line {element.get(_LINE)}"
