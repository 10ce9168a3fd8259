"""Arrays that stand in a model file's header in memory, and among its arrays on disk.

With them, a piece that is saved by its settings alone, such as an extractor, can bring weights.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
_KEY = "attached arrays"


class Attachment:
    """Named arrays. Those of one ``name`` are stored once, however often a header holds them."""

    def __init__(self, name: str, arrays: Mapping[str, NDArray[Any]]) -> None:
        self.name = name
        self.arrays = arrays

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Attachment)
            and self.arrays.keys() == other.arrays.keys()
            and all(np.array_equal(self.arrays[key], other.arrays[key]) for key in self.arrays)
        )


def detach(arrays: Arrays, value: object) -> dict[str, str]:
    """The JSON encoder's ``default``: move an attachment to ``arrays``, and leave its name."""
    if not isinstance(value, Attachment):
        raise TypeError(f"A {type(value).__name__} cannot stand in a header.")
    for key, array in value.arrays.items():
        arrays[f"{value.name}.{key}"] = np.ascontiguousarray(array)
    return {_KEY: value.name}


def attach(arrays: Arrays, entry: dict[str, Any]) -> Any:
    """The JSON decoder's ``object_hook``, which undoes `detach`."""
    if entry.keys() != {_KEY}:
        return entry
    prefix = f"{entry[_KEY]}."
    held = {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
    return Attachment(entry[_KEY], held)
