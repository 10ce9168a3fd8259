"""Threads, clusters and progress. Results come in order, whoever did the work."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from partwise.core.errors import require

Item = TypeVar("Item")
Result = TypeVar("Result")

# Called with (title, done, total). The command line draws its bars from it.
progress_listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar(
    "progress_listener", default=None
)
cluster: ContextVar[Any] = ContextVar("cluster", default=None)  # a Dask client


def count_jobs(jobs: int | None) -> int:
    """None stands for the cores that this process may use."""
    if jobs is None:
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
    require(jobs >= 1, f"jobs is {jobs}, but it must be at least 1.")
    return jobs


@contextmanager
def on_cluster(client: Any) -> Iterator[None]:
    """Let the batches inside go to a Dask client's workers. None changes nothing."""
    token = cluster.set(client or cluster.get())
    try:
        yield
    finally:
        cluster.reset(token)


def parallel_map(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    jobs: int | None,
    title: str = "",
    client: Any = None,
    total: int = 0,
) -> Iterator[Result]:
    """Map over threads, or over a Dask client's workers. Only a few results wait at a time."""
    listener = progress_listener.get() if title else None
    total = len(items) if isinstance(items, Sized) else total
    threads = min(count_jobs(jobs), total or count_jobs(jobs))
    if client:
        results = _on_workers(work, items, client)
    else:
        results = _on_threads(work, items, threads) if threads > 1 else map(work, items)
    if listener:
        listener(title, 0, total)
    for done, result in enumerate(results, 1):
        if listener:
            listener(title, done, total)
        yield result


def _in_order(submit: Callable[[Item], Any], items: Iterable[Item], ahead: int) -> Iterator[Any]:
    waiting: deque[Any] = deque()
    for item in items:
        waiting.append(submit(item))
        if len(waiting) > ahead:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def _on_threads(
    work: Callable[[Item], Result], items: Iterable[Item], jobs: int
) -> Iterator[Result]:
    # A new pool for each call: one that outlived a fork would have no threads.
    pool = ThreadPoolExecutor(jobs)
    try:
        yield from _in_order(lambda item: pool.submit(work, item), items, 3 * jobs)
    finally:
        pool.shutdown(cancel_futures=True)


class _Parcel:
    """Dask looks into containers and data classes, and takes some texts for names of its tasks."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _pack(sent: _Parcel) -> _Parcel:
    return sent


def _apply(work: _Parcel, item: _Parcel) -> Any:
    return work.content(item.content)


def _on_workers(
    work: Callable[[Item], Result], items: Iterable[Item], client: Any
) -> Iterator[Result]:
    threads = sum(client.nthreads().values())
    require(threads, "The Dask scheduler has no workers. Start some with: dask worker ADDRESS")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # As a task, and not as scattered data, the work outlives any worker that holds it.
        shared = client.submit(_pack, _Parcel(work), pure=False)
    yield from _in_order(
        lambda item: client.submit(_apply, shared, _Parcel(item), pure=False), items, 4 * threads
    )


@contextmanager
def single_threaded_algebra() -> Iterator[None]:
    """Keep BLAS on the calling thread: its own would compete with ours, and reorder its sums."""
    import scipy.linalg  # noqa: F401 (SciPy brings a BLAS of its own, which must be loaded first)
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        yield
