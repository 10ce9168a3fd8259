"""The decorator that compiles every hot loop of the package."""

import functools
import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from partwise.core.errors import log
from partwise.core.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    # Not "nnan" or "ninf": minus infinity marks the places where a window does not fit.
    "fastmath": {"contract"},
    # Wrappers allocate, so kernels need no reference counts, which threads would fight over.
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """Compile a serial loop that releases the GIL, and cache it on disk where that is possible.

    A kernel takes arrays and scalars, allocates nothing and checks no bounds.
    """
    # Numba's cache watches the kernel's own file alone. It names its entries after the
    # function, so a digest in that name extends the watch to everything the kernel calls.
    function.__qualname__ += f"_{_digest_of_callees(function)}"
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder is writable
        compiled._cache = KernelCache(function)  # what cache=True does, with Numba's class
    return cast(Function, compiled)


def step(function: Function) -> Function:
    """Compile a few lines that only kernels call. They are inlined and cached with the caller."""
    options = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(**options)(function))


def _digest_of_callees(function: Callable[..., Any]) -> str:
    files = {Path(__file__), Path(__file__).with_name("lanes.py"), *_files_called_by(function)}
    digest = hashlib.sha256(str(numba.config.BOUNDSCHECK).encode())
    for file in sorted(files):
        digest.update(_source(file))
    return digest.hexdigest()[:12]


def _files_called_by(function: Callable[..., Any]) -> set[Path]:
    files = {Path(inspect.getfile(function))}
    for name in function.__code__.co_names:
        if callee := getattr(function.__globals__.get(name), "py_func", None):
            files |= _files_called_by(callee)
    return files


@functools.cache
def _source(file: Path) -> bytes:
    return file.read_bytes()


class _FirstCompilation(event.Listener):
    """Says why the first run is slow. Loading from the cache raises no event."""

    said = False

    def on_start(self, compilation: Any) -> None:
        module = compilation.data["dispatcher"].py_func.__module__
        if not self.said and module.startswith("partwise."):
            self.said = True
            log.info("Compiling kernels for this processor. Later runs load them from a cache.")

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _FirstCompilation())
