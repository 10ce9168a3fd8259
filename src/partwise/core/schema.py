"""Declaring what a saved record holds, so that one validator checks every model file.

A record is a dataclass. Its arrays carry a `Shape`, and go to the file's arrays. Its plain fields
go to the header, where msgspec checks them against their types and any ``Meta`` bounds::

    @dataclass
    class Words:
        radius: Annotated[float, Meta(gt=0)]
        centres: Annotated[Floats, Shape("words", "depth")]
        parents: Annotated[Ints, Shape("words", least=-1, below="words")]

A rule that ties several fields together goes in a method ``check``, which runs after reading.
"""

import dataclasses
import math
import os
from typing import Any, NamedTuple, get_args, get_type_hints

import msgspec
import numpy as np
from numpy.typing import NDArray

from partwise.core.errors import PartwiseError, require

Length = int | str | None  # a name stands for one length throughout a record; None for any
APART = "apart"  # marks a field that its record's owner saves, and passes in on reading


class Shape:
    """The lengths of an array's axes, and the range of its values, which are always finite.

    ``least`` and ``most`` are inclusive, ``above`` and ``below`` exclusive. A bound may name a
    length. A few numbers may stand ``in_header``, as a list.
    """

    def __init__(self, *lengths: Length, in_header: bool = False, **bounds: float | str) -> None:
        self.lengths, self.in_header, self.bounds = lengths, in_header, bounds

    def check(self, name: str, array: NDArray[Any], known: dict[str, int]) -> None:
        """``known`` has the named lengths so far, and gains this array's."""
        wanted = [
            known.setdefault(length, actual) if isinstance(length, str) else length
            for length, actual in zip(self.lengths, array.shape, strict=False)
        ]
        fits = all(
            length in (None, actual) for length, actual in zip(wanted, array.shape, strict=False)
        )
        require(
            fits and array.ndim == len(self.lengths), f"{name} has the wrong shape, {array.shape}"
        )
        require(np.isfinite(array).all(), f"{name} holds values that are not finite")
        for kind, bound in self.bounds.items():
            limit = known[bound] if isinstance(bound, str) else bound
            require(_COMPARISONS[kind](array, limit).all(), f"{name} is out of range")


_COMPARISONS = {
    "least": np.greater_equal,
    "most": np.less_equal,
    "above": np.greater,
    "below": np.less,
}


class Field(NamedTuple):
    """One saved field of a record. For an array, ``kind`` is its dtype.

    An array that may be None is ``optional``, and so is a plain value that has a default.
    """

    name: str
    kind: Any
    shape: Shape | None
    optional: bool


def saved_fields(record: type) -> list[Field]:
    fields = []
    hints = get_type_hints(record, include_extras=True)
    for name in (field.name for field in dataclasses.fields(record)):
        hint = hints[name]
        marks = getattr(hint, "__metadata__", ())
        shape = next((mark for mark in marks if isinstance(mark, Shape)), None)
        if shape:
            options = get_args(hint.__origin__)
            optional = type(None) in options
            array_type = options[0] if optional else hint.__origin__
            fields.append(Field(name, get_args(get_args(array_type)[-1])[0], shape, optional))
        elif APART not in marks:
            fields.append(Field(name, hint, None, hasattr(record, name)))
    return fields


def convert(name: str, value: Any, kind: Any, *, strict: bool = True) -> Any:
    """Check a plain value against a type. Lists become tuples or dataclasses as the type asks."""
    try:
        converted = msgspec.convert(as_plain(value), kind, strict=strict)
    except msgspec.ValidationError as error:
        raise PartwiseError(f"{name} is {value!r}, which is not allowed: {error}.") from error
    require(not isinstance(converted, float) or math.isfinite(converted), f"{name} is {value}.")
    return converted


def as_plain(value: Any) -> Any:
    """What JSON can hold, from dataclasses and NumPy's values too."""
    return msgspec.to_builtins(value, enc_hook=_as_list)


def _as_list(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else repr(value)
