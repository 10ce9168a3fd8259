"""A detector's settings, from the command line."""

import json
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, get_args, get_origin, get_type_hints

from partwise.core.errors import PartwiseError, require
from partwise.core.settings import check_setting


def parse_regions(texts: Sequence[str]) -> dict[str, list[float]]:
    regions = {}
    for text in texts:
        name, _, numbers = text.rpartition("=")
        try:
            x0, y0, x1, y1 = map(float, numbers.split(","))
        except ValueError as error:
            raise PartwiseError(f"--part {text}: write it like head=0,0,1,0.3.") from error
        require(name and name not in regions, f"--part {text}: each part needs a name of its own.")
        regions[name] = [x0, y0, x1, y1]
    return regions


def parse_settings(detector: Any, given: dict[str, Any], texts: Sequence[str]) -> dict[str, Any]:
    """Add ``NAME=VALUE`` texts to the settings, and check that the detector has them all."""
    known = [field.name for field in fields(detector)]
    assignments = [text.partition("=")[::2] for text in texts]
    for name, _ in [*given.items(), *assignments]:
        require(
            name in known,
            f"--method {detector.method} has no setting {name!r}. It has: {', '.join(known)}.",
        )
    settings = dict(given)
    for name, text in assignments:
        require(name not in settings, f"--set {name}={text}: {name} is given twice.")
        value = _parse_value(text, get_type_hints(detector)[name])
        try:
            settings[name] = check_setting(detector, name, value, strict=False)
        except PartwiseError as error:
            raise PartwiseError(f"--set {name}={text}: {error}") from error
    return settings


def _parse_value(text: str, hint: Any) -> Any:
    """JSON, or else plain text. A list may go without its brackets and quotes."""
    try:
        value = json.loads(text)
    except ValueError:
        value = text
    is_list = any(get_origin(option) is tuple for option in (hint, *get_args(hint)))
    return text.split(",") if is_list and not isinstance(value, list | None) else value
