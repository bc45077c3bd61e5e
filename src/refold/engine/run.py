"""The one loop: an ordered map over chunks of replicates, splits or candidates."""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np

from refold.data.errors import InputError, as_given
from refold.engine.blas import one_blas_thread
from refold.engine.interrupts import interruptible
from refold.engine.tally import WarningTally
from refold.engine.workers import (
    Results,
    T,
    Task,
    joblib_settings,
    on_cluster,
    on_joblib,
    on_threads,
    stop_if_abandoned,
)

CHUNK_BYTES = 16 * 2**20  # working memory of a chunk or a pass; it bounds the wait after Ctrl-C
_CACHE_BYTES = 2**19
_THREADS_BYTES = 192 * 2**20  # what the threads may hold together, if chunks are oversized
# A chunk holds the GIL for up to 0.5 ms and a pass takes about 5, so this many make that under 1%.
_MOST_PASSES = 32
_LEAST_SHARES = 16  # a chunk of several passes takes at most one such share of the work left
_MOST_SHARES = 80  # and, as each has a fixed cost, about one such share of all the work at least
_FEWEST_COLUMNS = 256  # in a part of a table, since NumPy is slow along short rows
_PYTHON_CHUNKS = 64  # enough for an even load and a moving progress bar
PATIENCE = 2.0  # seconds before a progress bar shows

_this_thread = threading.local()


def run(
    task: Task[T],
    count: int,
    *,
    compiled: bool,
    n_jobs: int | None,
    item_bytes: int = 0,
    passing_bytes: int = 0,
    min_chunk: int = 1,
    max_chunk: int | None = None,
    data_bytes: int = 0,
    local: bool = False,
    label: str = "Resampling",
) -> Results[T]:
    """Yield `task(chunk)` for consecutive ranges that cover `range(count)`.

    A `compiled` task releases the GIL and runs on threads; any other goes to joblib. Close the
    generator to stop early. A run inside a task stays on that task's thread. A `local` task stays
    on this process's threads whatever backend the user set, so it may write into shared arrays.

    A chunk has as many items as fit in `CHUNK_BYTES`, if each needs `item_bytes` of working memory.
    Give `min_chunk` if each chunk has a fixed cost that more items must share. Give `max_chunk` if
    items are slow for their size, so that the work is shared evenly and can stop early. Chunks
    never depend on the number of workers, so neither do results.

    `passing_bytes` is the part of `item_bytes` that the task reuses, by going through its chunk in
    `passes`. A long job then gets longer chunks. The threads together may hold twice `data_bytes`
    more than they otherwise would.
    """
    check_n_jobs(n_jobs)
    size = max(CHUNK_BYTES // max(item_bytes, 1), min_chunk)
    size = min(size, count if compiled else max(math.ceil(count / _PYTHON_CHUNKS), min_chunk))
    size = max(1, size if max_chunk is None else min(size, max_chunk))
    longest = CHUNK_BYTES // max(item_bytes - passing_bytes, 1) if passing_bytes else size
    chunks = _chunks(count, size, min(longest, max_chunk or longest) if compiled else size)
    most_threads = max(2, (_THREADS_BYTES + 2 * data_bytes) // max(min_chunk * item_bytes, 1))
    if compiled:
        _reuse_freed_memory()
    with one_blas_thread() if compiled else nullcontext():
        if in_task():
            yield from map(task, chunks)
            return
        if compiled and len(chunks) <= 1 and (local or joblib_settings()[0] is None):
            # There is nothing to share out, or to report on.
            yield from (_as_task(task, chunk) for chunk in chunks)
            return
        results = _share_out(task, chunks, compiled, n_jobs, most_threads if compiled else 1, local)
        tally = WarningTally()
        with ExitStack() as cleanup, closing(results), _progress(label, count) as report:
            cleanup.callback(tally.pass_on)
            for chunk, (result, warned) in zip(chunks, results, strict=True):
                tally.take(warned)
                report(chunk.stop)
                yield result


@contextmanager
def using_n_jobs(n_jobs: int | None) -> Iterator[None]:
    """Let `map_in_parts` use so many threads meanwhile, from however deep it is called."""
    outer, _this_thread.n_jobs = getattr(_this_thread, "n_jobs", 0), n_jobs
    try:
        yield
    finally:
        _this_thread.n_jobs = outer


def can_share() -> bool:
    """Whether `map_in_parts` may use threads here: in `using_n_jobs`, and not yet in a task."""
    return getattr(_this_thread, "n_jobs", 0) != 0 and not in_task()


def map_in_parts(task: Callable[[slice], T], count: int, item_bytes: int) -> list[T]:
    """`task(part)` for parts of `count` items, on this process's threads if there is enough work.

    It is for NumPy's work on arrays that are at hand, in which each item touches `item_bytes`.
    Outside `using_n_jobs`, which every verb enters, the parts stay on this thread.
    """
    if count * item_bytes <= 2 * CHUNK_BYTES:
        return [task(slice(0, count))]

    errors = np.geterr()

    def of_chunk(chunk: range) -> T:
        with np.errstate(**errors):
            return task(slice(chunk.start, chunk.stop))

    options: Any = {"item_bytes": item_bytes, "local": True, "label": "Working"}
    n_jobs = _this_thread.n_jobs if can_share() else 1
    return list(run(of_chunk, count, compiled=True, n_jobs=n_jobs, **options))


def map_items(task: Callable[[Any], T], items: Sequence[Any], item_bytes: int) -> list[T]:
    """`task(item)` for each item, shared out as by `map_in_parts`."""
    parts = map_in_parts(lambda part: list(map(task, items[part])), len(items), item_bytes)
    return [found for part in parts for found in part]


def map_over_columns(
    task: Callable[[slice], T], shape: tuple[int, ...], cell_bytes: int
) -> list[T]:
    """`map_in_parts` for the columns of a table."""
    return map_in_parts(task, shape[1], min(shape[0] * cell_bytes, CHUNK_BYTES // _FEWEST_COLUMNS))


def in_task() -> bool:
    """Whether the caller is inside a task of `run`, as a fit to a split or a resample is."""
    return getattr(_this_thread, "in_task", False)


def batches(chunk: range, item_bytes: int, least: int = 1) -> Iterator[range]:
    """Parts of a chunk whose draws stay in the processor's cache until they are used."""
    return _parts(chunk, max(least, _CACHE_BYTES // item_bytes))


def passes(chunk: range, item_bytes: int) -> Iterator[range]:
    """Even parts of a chunk, each worth one compiled call of a few milliseconds.

    Threads queue for the GIL at every return to Python, so a kernel loops over batches by itself.
    """
    n_passes = math.ceil(len(chunk) / max(1, CHUNK_BYTES // item_bytes))
    return _parts(chunk, math.ceil(len(chunk) / n_passes) if chunk else 1)


def _parts(chunk: range, size: int) -> Iterator[range]:
    for start in range(0, len(chunk), size):
        stop_if_abandoned()
        yield chunk[start : start + size]


@cache
def _reuse_freed_memory() -> None:
    """Free one untouched block, after which glibc keeps twice so much for reuse.

    Otherwise each chunk's arrays may be fresh pages, for which all threads queue in the system.
    """
    np.empty(31 * 2**20, np.uint8)  # it ignores a block of 32 MB


def _chunks(count: int, size: int, longest: int) -> list[range]:
    """Ranges of whole multiples of `size`, which shrink so that the threads end together."""
    chunks, start, most = [], 0, min(longest // size, _MOST_PASSES)
    while start < count:
        wanted = max((count - start) / _LEAST_SHARES, count / _MOST_SHARES)
        multiple = max(1, min(most, math.ceil(wanted / size)))
        chunks.append(range(start, min(start + multiple * size, count)))
        start = chunks[-1].stop
    return chunks


def check_n_jobs(n_jobs: object) -> None:
    is_whole = hasattr(n_jobs, "__index__") and not isinstance(n_jobs, bool)
    if n_jobs is not None and (not is_whole or n_jobs == 0):
        remedy = "Give a number of workers, or -1 for all cores."
        raise InputError(f"{as_given('n_jobs', n_jobs)} is not allowed. {remedy}")


def _share_out(
    task: Task[T], chunks: list[range], compiled: bool, n_jobs: int | None, most: int, local: bool
) -> Results[tuple[T, WarningTally]]:
    """Choose the workers. Memory allows up to `most` threads."""
    get_config = getattr(sys.modules.get("sklearn"), "get_config", None)
    # This process holds BLAS already, so only a worker that may be in another needs to.
    guard = interruptible if not compiled else nullcontext if local else one_blas_thread
    call = partial(_call, task, guard, get_config and get_config())
    backend, default_jobs = joblib_settings()
    backend, workers = None if local else backend, n_jobs or default_jobs
    if client := getattr(backend, "client", None):
        return on_cluster(client, call, chunks)
    if backend is not None or (not compiled and workers not in (None, 1)):
        return on_joblib(backend, call, chunks, n_jobs)
    return on_threads(call, chunks, workers or -1, min(most, len(chunks)))


def _call(
    task: Task[T], guard: Callable[[], Any], sklearn_settings: Any, chunk: range
) -> tuple[T, WarningTally]:
    """Run one chunk on a worker, under the caller's scikit-learn settings, and hold warnings."""
    configured: Any = nullcontext()
    if sklearn_settings is not None:
        import sklearn

        if sklearn.get_config() != sklearn_settings:
            configured = sklearn.config_context(**sklearn_settings)
    with guard(), configured, WarningTally(held=True) as warned:
        return _as_task(task, chunk), warned


def _as_task(task: Task[T], chunk: range) -> T:
    """Run one chunk, with `in_task` true meanwhile."""
    was_in_task, _this_thread.in_task = in_task(), True
    try:
        return task(chunk)
    finally:
        _this_thread.in_task = was_in_task


@contextmanager
def _progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """A function to call with how much is done. It shows a bar if the work is long and watched."""
    started, bar = time.monotonic(), None

    def report(done: int) -> None:
        nonlocal bar
        if bar is None and time.monotonic() - started > PATIENCE and _is_watched():
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            cleanup.enter_context(bar).add_task(label, total=total)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as cleanup:
        yield report


def _is_watched() -> bool:
    return (sys.stderr is not None and sys.stderr.isatty()) or "ipywidgets" in sys.modules
