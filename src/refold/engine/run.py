"""The one loop: an ordered map over chunks of replicates, splits or candidates."""

import math
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, nullcontext
from functools import partial
from typing import Any, TypeVar

from refold.data.errors import InputError, as_given
from refold.engine.blas import one_blas_thread
from refold.engine.interrupts import interruptible
from refold.engine.progress import progress
from refold.engine.workers import joblib_settings, on_cluster, on_joblib, on_threads

T = TypeVar("T")
Task = Callable[[range], T]

CHUNK_BYTES = 16 * 2**20  # working memory of one chunk; it bounds the wait after Ctrl-C too
_CACHE_BYTES = 2**19
_THREADS_BYTES = 192 * 2**20  # what the threads may hold together, if chunks are oversized
_PYTHON_CHUNKS = 64  # enough for an even load and a moving progress bar

_this_thread = threading.local()


def run(
    task: Task[T],
    count: int,
    *,
    compiled: bool,
    n_jobs: int | None,
    item_bytes: int = 0,
    min_chunk: int = 1,
    max_chunk: int | None = None,
    label: str = "Resampling",
) -> Generator[T, None, None]:
    """Yield `task(chunk)` for consecutive ranges that cover `range(count)`.

    A `compiled` task releases the GIL and runs on threads; any other goes to joblib. Close the
    generator to stop early. A run inside a task stays on that task's thread.

    A chunk has as many items as fit in `CHUNK_BYTES`, if each needs `item_bytes` of working memory.
    Give `min_chunk` if each chunk has a fixed cost that more items must share. Give `max_chunk` if
    items are slow for their size, so that the work is shared evenly and can stop early. Chunks
    never depend on the number of workers, so neither do results.
    """
    check_n_jobs(n_jobs)
    size = max(CHUNK_BYTES // max(item_bytes, 1), min_chunk)
    if max_chunk is not None:
        size = min(size, max_chunk)
    if not compiled:
        size = min(size, math.ceil(count / _PYTHON_CHUNKS))
    size = max(size, 1)
    chunks = [range(start, min(start + size, count)) for start in range(0, count, size)]
    with one_blas_thread() if compiled else nullcontext():
        if getattr(_this_thread, "in_task", False):
            yield from map(task, chunks)
            return
        results = _share_out(task, chunks, compiled, n_jobs, min_chunk * item_bytes)
        with closing(results), progress(label, count) as report:
            for chunk, result in zip(chunks, results, strict=True):
                report(chunk.stop)
                yield result


def batches(chunk: range, item_bytes: int) -> Iterator[range]:
    """Parts of a chunk whose draws stay in the processor's cache until they are used."""
    size = max(1, _CACHE_BYTES // item_bytes)
    return (chunk[start : start + size] for start in range(0, len(chunk), size))


def check_n_jobs(n_jobs: object) -> None:
    is_whole = hasattr(n_jobs, "__index__") and not isinstance(n_jobs, bool)
    if n_jobs is not None and (not is_whole or n_jobs == 0):
        raise InputError(
            f"{as_given('n_jobs', n_jobs)} is not allowed. Give a number of workers, or -1 for "
            "all cores."
        )


def _share_out(
    task: Task[T], chunks: list[range], compiled: bool, n_jobs: int | None, least_bytes: int
) -> Generator[T, None, None]:
    """Choose the workers. `least_bytes` is the working memory of the smallest possible chunk."""
    task = _with_sklearn_settings(task if compiled else partial(_call_interruptibly, task))
    backend, default_jobs = joblib_settings()
    workers = n_jobs or default_jobs
    if client := getattr(backend, "client", None):
        return on_cluster(client, partial(_call, task, compiled), chunks)
    if backend is not None or (not compiled and workers not in (None, 1)):
        return on_joblib(backend, partial(_call, task, compiled), chunks, n_jobs)
    most = max(2, _THREADS_BYTES // max(least_bytes, 1)) if compiled else 1
    return on_threads(partial(_call, task, False), chunks, workers or -1, most)


def _call(task: Task[T], limit_blas: bool, chunk: range) -> T:
    """Run one chunk, and mark this thread as a worker meanwhile."""
    was_in_task = getattr(_this_thread, "in_task", False)
    _this_thread.in_task = True
    try:
        with one_blas_thread() if limit_blas else nullcontext():
            return task(chunk)
    finally:
        _this_thread.in_task = was_in_task


def _call_interruptibly(task: Task[T], chunk: range) -> T:
    with interruptible():
        return task(chunk)


def _with_sklearn_settings(task: Task[T]) -> Task[T]:
    """The task under this thread's scikit-learn settings, which workers would start without."""
    get_config = getattr(sys.modules.get("sklearn"), "get_config", None)
    return task if get_config is None else partial(_call_configured, task, get_config())


def _call_configured(task: Task[T], settings: dict[str, Any], chunk: range) -> T:
    import sklearn

    with nullcontext() if sklearn.get_config() == settings else sklearn.config_context(**settings):
        return task(chunk)
