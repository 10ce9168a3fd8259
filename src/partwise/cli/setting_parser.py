"""A detector's settings, from the command line."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from types import UnionType
from typing import Any, get_args, get_origin

from partwise.core.errors import PartwiseError, require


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
    kinds = {field.name: field.type for field in fields(detector)}
    settings = dict(given)
    for text in texts:
        name, _, value = text.partition("=")
        require(name not in settings, f"--set {text}: {name} is given twice.")
        settings[name] = value
        with suppress(ValueError):
            settings[name] = json.loads(value.lower())
        if isinstance(settings[name], list):
            settings[name] = tuple(settings[name])
        require(
            name not in kinds or _fits(settings[name], kinds[name]),
            f"--set {text}: {name} cannot be {value!r}. Write numbers, true, false or [1,2] as "
            "JSON.",
        )
    for name in settings:
        require(
            name in kinds,
            f"--method {detector.method} has no setting {name!r}. It has: {', '.join(kinds)}.",
        )
    return settings


def _fits(value: Any, kind: Any) -> bool:
    if isinstance(kind, UnionType):
        return any(_fits(value, choice) for choice in get_args(kind))
    if get_origin(kind) is tuple:
        return type(value) is tuple and all(_fits(item, get_args(kind)[0]) for item in value)
    return type(value) is kind or (kind is float and type(value) is int)
