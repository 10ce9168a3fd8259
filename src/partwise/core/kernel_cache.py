"""Numba's cache of compiled code, made safe to lose: a fault in it costs time, and nothing else."""

import pickle
import zlib
from contextlib import suppress
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.serialize import dumps


class _CheckedEntries(CompileResultCacheImpl):
    """Damaged machine code would crash the process, so each entry has a checksum."""

    def reduce(self, compiled: Any) -> tuple[bytes, int]:
        content = dumps(super().reduce(compiled))
        return content, zlib.crc32(content)

    def rebuild(self, target_context: Any, entry: tuple[bytes, int]) -> Any:
        content, checksum = entry
        if zlib.crc32(content) != checksum:
            raise ValueError("the entry is damaged")
        return super().rebuild(target_context, pickle.loads(content))


class KernelCache(FunctionCache):
    """Compiles again what cannot be loaded, and goes on if the result cannot be saved."""

    _impl_class = _CheckedEntries

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            # Numba's own method first loads all that compiling needs, which takes half a second.
            return self._load_overload(signature, target_context)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()  # an empty index, so that the next save mends the cache
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # a full disk, or a damaged index that cannot be replaced
            super().save_overload(signature, compiled)
