"""Where chunks can run: on threads, through joblib, or on a Dask cluster.

Each of these yields the results in the order of the chunks, and stops its workers when closed.
"""

import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, TypeVar

T = TypeVar("T")
Task = Callable[[range], T]
Results = Generator[T, None, None]

_LARGEST_BUNDLE = 64  # chunks in one Dask task
_FEW_CHUNKS = 16  # of the usual 5 ms, they end sooner than joblib is imported

_this_thread = threading.local()


def joblib_settings() -> tuple[Any, int | None]:
    """The backend and the `n_jobs` that the user set with `joblib.parallel_config`, or None."""
    if "joblib" not in sys.modules:  # then nothing was set, and importing it takes time
        return None, None
    from joblib.parallel import get_active_backend

    backend, n_jobs = get_active_backend(prefer=None, require=None)
    # A hint changes joblib's default backend, but never one that the user chose.
    is_chosen = get_active_backend(prefer="threads", require=None)[0] is backend
    return backend if is_chosen else None, n_jobs


def on_threads(task: Task[T], chunks: list[range], n_jobs: int, most: int) -> Results[T]:
    """Run the chunks on `n_jobs` threads, or `most` if fewer. A single worker needs no pool."""
    if n_jobs < 0 and most > 1:
        n_jobs = _n_cores(is_short=len(chunks) <= _FEW_CHUNKS) + 1 + n_jobs
    n_threads = min(int(n_jobs), most)
    if n_threads <= 1:
        yield from map(task, chunks)
        return
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(n_threads, "refold", setattr, (_this_thread, "abandoned", abandoned))
    submitted = (pool.submit(task, chunk) for chunk in chunks)
    try:
        yield from _in_order(deque(islice(submitted, 2 * n_threads)), submitted)
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def stop_if_abandoned() -> None:
    """End this thread's task if nobody waits for it any more, as after a Ctrl-C."""
    abandoned = getattr(_this_thread, "abandoned", None)
    if abandoned is not None and abandoned.is_set():
        raise CancelledError


def _n_cores(is_short: bool) -> int:
    """The cores at hand. joblib also knows a container's quota, but a short job cannot wait."""
    if is_short and "joblib" not in sys.modules and "LOKY_MAX_CPU_COUNT" not in os.environ:
        affinity = getattr(os, "sched_getaffinity", None)
        return len(affinity(0)) if affinity else os.cpu_count() or 1
    from joblib import cpu_count

    return int(cpu_count())


def _in_order(running: deque[Any], to_submit: Iterator[Any]) -> Iterator[Any]:
    """The results of the `running` futures, each of which is replaced by a new one as it ends."""
    while running:
        result = running[0].result()
        running.popleft()
        running.extend(islice(to_submit, 1))
        yield result


def on_joblib(backend: Any, task: Task[T], chunks: list[range], n_jobs: int | None) -> Results[T]:
    """Run the chunks through joblib. `backend` is the one that the user chose, if any."""
    from joblib import Parallel, delayed

    streams = getattr(backend, "supports_return_generator", True)
    parallel = Parallel(n_jobs=n_jobs, return_as="generator" if streams else "list")
    results = parallel(map(delayed(task), chunks))
    try:
        yield from islice(results, None)  # so that closing this does not yet close `results`
    finally:
        with warnings.catch_warnings(action="ignore"):  # joblib warns of any early stop
            del results


def on_cluster(client: Any, task: Task[T], chunks: list[range]) -> Results[T]:
    """Run the chunks on a Dask cluster, sending the task and its data to each worker once.

    They go as a task of their own and are not scattered, as joblib would do, because the scheduler
    can then send them again if the worker that held them dies.
    """
    import cloudpickle

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(cloudpickle.loads, cloudpickle.dumps(task), pure=False)
    threads = max(sum(client.nthreads().values()), 1)
    size = min(1 + len(chunks) // (8 * threads), _LARGEST_BUNDLE)
    submitted = (
        client.submit(_run_bundle, shared, tuple(chunks[start : start + size]), pure=False)
        for start in range(0, len(chunks), size)
    )
    running = deque(islice(submitted, 3 * threads))
    try:
        yield from chain.from_iterable(_in_order(running, submitted))
    finally:
        client.cancel([shared, *running])


def _run_bundle(task: Task[T], chunks: tuple[range, ...]) -> list[T]:
    return list(map(task, chunks))
