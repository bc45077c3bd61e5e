"""The one loop: an ordered map over chunks of replicates, splits or candidates."""

import math
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from refold.data.errors import InputError, shown
from refold.engine.blas import one_blas_thread
from refold.engine.cluster import on_cluster
from refold.engine.interrupts import interruptible
from refold.engine.progress import progress

T = TypeVar("T")
Task = Callable[[range], T]

CHUNK_BYTES = 16 * 2**20  # working memory of one chunk; it bounds the wait after Ctrl-C too
_CACHE_BYTES = 2**19
_THREADS_BYTES = 192 * 2**20  # what the threads may hold together, if an item is that large
_PYTHON_CHUNKS = 64  # enough for an even load and a moving progress bar

_this_thread = threading.local()


def run(
    task: Task[T],
    count: int,
    *,
    compiled: bool,
    n_jobs: int | None,
    item_bytes: int = 0,
    chunk_bytes: int | None = None,
    label: str = "Resampling",
) -> Generator[T, None, None]:
    """Yield `task(chunk)` for consecutive ranges that cover `range(count)`.

    A `compiled` task releases the GIL and runs on threads; any other goes to joblib. `item_bytes`
    is the working memory of one item. Chunks never depend on the number of workers, so neither do
    results. Close the generator to stop early. A run inside a task stays on its thread.
    """
    check_n_jobs(n_jobs)
    size = max(1, (chunk_bytes or CHUNK_BYTES) // max(item_bytes, 1))
    if not compiled:
        size = min(size, math.ceil(count / _PYTHON_CHUNKS) or 1)
    chunks = [range(start, min(start + size, count)) for start in range(0, count, size)]
    with one_blas_thread() if compiled else nullcontext():
        if getattr(_this_thread, "in_task", False):
            yield from map(task, chunks)
            return
        task = _with_sklearn_settings(task if compiled else partial(_call_interruptibly, task))
        if client := getattr(_joblib_setting("backend"), "client", None):
            results = on_cluster(client, partial(_call, task, limit_blas=compiled), chunks)
        elif _joblib_setting("backend") or not (compiled or _joblib_is_serial(n_jobs)):
            results = _on_joblib(task, chunks, compiled, n_jobs)
        else:
            most = max(2, _THREADS_BYTES // max(item_bytes, chunk_bytes or 1)) if compiled else 1
            results = _on_threads(task, chunks, n_jobs, most)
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
            f"n_jobs={shown(n_jobs)} is not allowed. Give a number of workers, or -1 for all cores."
        )


def _call(task: Task[T], chunk: range, limit_blas: bool = False) -> T:
    outer = getattr(_this_thread, "in_task", False)
    _this_thread.in_task = True
    try:
        with one_blas_thread() if limit_blas else nullcontext():
            return task(chunk)
    finally:
        _this_thread.in_task = outer


def _with_sklearn_settings(task: Task[T]) -> Task[T]:
    """scikit-learn keeps its configuration for each thread, so workers would start without it."""
    get_config = getattr(sys.modules.get("sklearn"), "get_config", None)
    return task if get_config is None else partial(_call_configured, task, get_config())


def _call_configured(task: Task[T], settings: dict[str, Any], chunk: range) -> T:
    import sklearn

    with nullcontext() if sklearn.get_config() == settings else sklearn.config_context(**settings):
        return task(chunk)


def _call_interruptibly(task: Task[T], chunk: range) -> T:
    with interruptible():
        return task(chunk)


def _joblib_setting(name: str) -> Any:
    """What the user set with `joblib.parallel_config`, which has no public way to ask."""
    joblib = sys.modules.get("joblib.parallel")
    if joblib is None:
        return None
    value = getattr(joblib._backend, "config", {}).get(name)
    return None if value is joblib.default_parallel_config[name] else value


def _joblib_is_serial(n_jobs: int | None) -> bool:
    return (n_jobs or _joblib_setting("n_jobs")) in (None, 1)


def _on_threads(
    task: Task[T], chunks: Sequence[range], n_jobs: int | None, most: int
) -> Generator[T, None, None]:
    """A job of one chunk stays on this thread, since a pool would cost more than it saves."""
    waiting, workers = iter(chunks), min(most, len(chunks))
    if workers <= 1 or (workers := min(workers, _n_threads(n_jobs))) == 1:
        yield from (_call(task, chunk) for chunk in waiting)
        return
    pool = ThreadPoolExecutor(workers)
    try:
        ahead = deque(pool.submit(_call, task, chunk) for chunk in islice(waiting, 2 * workers))
        while ahead:
            result = ahead.popleft().result()
            ahead.extend(pool.submit(_call, task, chunk) for chunk in islice(waiting, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)


def _n_threads(n_jobs: int | None) -> int:
    asked = n_jobs or _joblib_setting("n_jobs") or -1
    if asked > 0:
        return int(asked)
    from joblib import cpu_count  # it knows of container limits

    return max(1, cpu_count() + 1 + asked)


def _on_joblib(
    task: Task[T], chunks: Sequence[range], compiled: bool, n_jobs: int | None
) -> Generator[T, None, None]:
    from joblib import Parallel, delayed

    streams = getattr(_joblib_setting("backend"), "supports_return_generator", True)
    parallel = Parallel(n_jobs=n_jobs, return_as="generator" if streams else "list")
    results = parallel(delayed(_call)(task, chunk, compiled) for chunk in chunks)
    try:
        yield from islice(results, None)
    finally:
        with warnings.catch_warnings(action="ignore"):  # joblib warns of any early stop
            del results
