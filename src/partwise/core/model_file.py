"""Model files: safetensors arrays and a versioned JSON header. Loading runs no code."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from partwise.core.attachments import attach, detach
from partwise.core.errors import PartwiseError, require
from partwise.core.files import PathLike, replacing
from partwise.core.limits import MAX_MODEL_BYTES, require_size
from partwise.core.migration import from_format_1
from partwise.core.schema import Shape, as_plain, convert, saved_fields

Record = TypeVar("Record")

FORMAT_VERSION = 2
_HEADER_KEY = "partwise"


@dataclass(frozen=True)
class ModelFile:
    """A header and named arrays. A `part` or a `section` shares the arrays of its whole."""

    method: str
    header: dict[str, Any]
    arrays: dict[str, NDArray[Any]]
    prefix: str = ""

    def part(self, name: str) -> Self:
        """The arrays whose names start with ``name`` and a dot."""
        return replace(self, prefix=f"{self.prefix}{name}.")

    def section(self, name: str) -> Self:
        """A `part` that also has a header of its own."""
        return replace(self.part(name), header=self.header.setdefault(name, {}))

    def put(self, record: Any) -> dict[str, Any]:
        """Add the arrays of a record (see `core.schema`), and return its entry for the header."""
        entry = {}
        for field in saved_fields(type(record)):
            value = getattr(record, field.name)
            if not field.shape or field.shape.in_header:
                entry[field.name] = as_plain(value)
            elif value is not None:
                self.arrays[self.prefix + field.name] = np.asarray(value, field.kind)
        return entry

    def get(
        self,
        kind: type[Record],
        entry: Mapping[str, Any] | None = None,
        apart: Mapping[str, Any] | None = None,
        **lengths: int,
    ) -> Record:
        """Read what `put` added, given its entry, its fields saved apart, and known lengths."""
        values = dict(apart or {})
        for field in saved_fields(kind):
            name = self.prefix + field.name
            if not field.shape and field.optional and field.name not in (entry or {}):
                continue
            if not field.shape:
                values[field.name] = convert(name, (entry or {})[field.name], field.kind)
            elif field.shape.in_header:
                values[field.name] = np.array((entry or {})[field.name], field.kind)
                field.shape.check(name, values[field.name], lengths)
            elif name in self.arrays or not field.optional:
                values[field.name] = self._checked(field.name, field.kind, field.shape, lengths)
        record = kind(**values)
        if check := getattr(record, "check", None):
            check()
        return record

    def put_all(self, name: str, records: Iterable[Any]) -> list[dict[str, Any]]:
        """`put` for a list, under ``name.0``, ``name.1`` and so on."""
        return [self.part(f"{name}.{number}").put(record) for number, record in enumerate(records)]

    def get_all(
        self, kind: type[Record], name: str, entries: Sequence[Mapping[str, Any]], **lengths: int
    ) -> list[Record]:
        require(entries, f"it has no {name}")
        return [
            self.part(f"{name}.{number}").get(kind, entry, None, **lengths)
            for number, entry in enumerate(entries)
        ]

    def add(self, **arrays: ArrayLike) -> None:
        """Add arrays that belong to no record."""
        self.arrays.update(
            {self.prefix + name: np.asarray(array) for name, array in arrays.items()}
        )

    def has(self, name: str) -> bool:
        return self.prefix + name in self.arrays

    def array(self, name: str, dtype: type, *lengths: int | None, **bounds: Any) -> NDArray[Any]:
        """Read an array that belongs to no record, with the arguments of its `Shape`."""
        return self._checked(name, dtype, Shape(*lengths, **bounds), {})

    def _checked(
        self, name: str, dtype: type, shape: Shape, lengths: dict[str, int]
    ) -> NDArray[Any]:
        full_name = self.prefix + name
        require(self.has(name), f"the array {full_name} is missing")
        array = self.arrays[full_name]
        require(array.dtype == dtype, f"{full_name} is {array.dtype}")
        shape.check(full_name, array, lengths)
        return array

    def write(self, path: PathLike) -> None:
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        envelope = {"format": FORMAT_VERSION, "method": self.method, "model": self.header}
        text = json.dumps(envelope, allow_nan=False, default=partial(detach, arrays))
        with replacing(path) as stream:
            stream.write(save(arrays, {_HEADER_KEY: text}))


def is_model_file(path: Path) -> bool:
    """Ours may have any name. They start with the length of their header, and then the header."""
    with path.open("rb") as file:
        return file.read(9)[6:] == b"\0\0{"


def read_model_file(path: PathLike) -> ModelFile:
    require(Path(path).is_file(), f"{path}: no such model file. Make one with `partwise train`.")
    require_size(Path(path), MAX_MODEL_BYTES, "a model")
    try:
        with safe_open(path, framework="numpy") as file:
            text = (file.metadata() or {})[_HEADER_KEY]
            version = int(json.loads(text)["format"])
            if version in range(1, FORMAT_VERSION + 1):
                names = file.keys()
                arrays = {name: file.get_tensor(name) for name in names}
                envelope = json.loads(text, object_hook=partial(attach, arrays))
                method, header = str(envelope["method"]), dict(envelope["model"])
                header = from_format_1(method, header) if version == 1 else header
                return ModelFile(method, header, arrays)
    except OSError as error:
        raise PartwiseError(f"{path}: cannot be read: {error}.") from error
    except (
        SafetensorError,
        LookupError,
        TypeError,
        ValueError,
        OverflowError,
        RecursionError,
    ) as error:
        raise PartwiseError(
            f"{path}: not a partwise model, or one that is truncated or damaged."
        ) from error
    raise PartwiseError(
        f"{path}: the model has format {version}, but this partwise reads formats up to "
        f"{FORMAT_VERSION}. Upgrade partwise."
    )
