"""Threads and progress. Results come in order, so they never depend on the number of jobs."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from partwise.core.errors import require

Item = TypeVar("Item")
Result = TypeVar("Result")

# Called with (title, done, total). The command line draws its bars from it.
progress_listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar(
    "progress_listener", default=None
)


def count_jobs(jobs: int | None) -> int:
    """None stands for the cores that this process may use."""
    if jobs is None:
        return (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
    require(jobs >= 1, f"jobs is {jobs}, but it must be at least 1.")
    return jobs


def spread(
    work: Callable[[Item], Result], items: Sequence[Item], jobs: int | None, title: str = ""
) -> Iterator[Result]:
    """Map over threads. Only a few results wait at a time, so memory stays bounded."""
    listener = progress_listener.get() if title else None
    if listener:
        listener(title, 0, len(items))
    for done, result in enumerate(_in_order(work, items, min(count_jobs(jobs), len(items))), 1):
        if listener:
            listener(title, done, len(items))
        yield result


def _in_order(work: Callable[[Item], Result], items: Sequence[Item], jobs: int) -> Iterator[Result]:
    if jobs <= 1:
        yield from map(work, items)
        return
    # A new pool for each call: one that outlived a fork would have no threads.
    pool = ThreadPoolExecutor(jobs)
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > 3 * jobs:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def single_threaded_algebra() -> Iterator[None]:
    """Keep BLAS on the calling thread: its own would compete with ours, and reorder its sums."""
    import scipy.linalg  # noqa: F401 (SciPy brings a BLAS of its own, which must be loaded first)
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        yield
