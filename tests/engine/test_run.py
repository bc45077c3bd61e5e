import io
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest

import refold
from refold.engine import run, workers

X = np.random.default_rng(0).normal(size=3000)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("n_jobs", [None, 1, 2, -1])
def test_chunks_come_back_in_order(compiled, n_jobs):
    chunks = run.run(list, 1000, compiled=compiled, n_jobs=n_jobs, item_bytes=2**20)
    assert [item for chunk in chunks for item in chunk] == list(range(1000))


def test_a_backend_that_the_user_set_runs_compiled_work_too():
    with joblib.parallel_config(backend="loky", n_jobs=2):
        processes = set(run.run(lambda _: os.getpid(), 4, compiled=True, n_jobs=None, max_chunk=1))
    assert os.getpid() not in processes


def test_progress_shows_only_on_long_work_in_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(run, "PATIENCE", 1e9)
    list(run.run(len, 5, compiled=False, n_jobs=None))
    assert sys.stderr.getvalue() == ""
    monkeypatch.setattr(run, "PATIENCE", 0)
    list(run.run(len, 5, compiled=False, n_jobs=None))
    assert "Resampling" in sys.stderr.getvalue()


def test_calls_from_several_threads_agree():
    def limits(_):
        return refold.bootstrap(X, ["mean", "var", "median"], rng=0).confidence_interval.low

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(limits, range(8)))
    np.testing.assert_array_equal(found, [limits(0)] * 8)


def test_a_killed_worker_is_an_error_and_the_next_call_works():
    parent = os.getpid()

    def dying(values):
        return values.mean() if os.getpid() == parent else os._exit(1)

    with pytest.raises(Exception, match="terminated"):
        refold.bootstrap(X, dying, n_jobs=2, n_resamples=99)
    result = refold.bootstrap(X, lambda v: v.mean(), n_jobs=2, n_resamples=99, rng=0)
    np.testing.assert_allclose(
        result.replicates, refold.bootstrap(X, n_resamples=99, rng=0).replicates
    )


def test_ctrl_c_stops_a_job_of_hours_and_leaves_no_threads():
    before = threading.active_count()
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
    refold.permutation_test(X, n_resamples=9)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        refold.permutation_test(np.tile(X, 100), n_resamples=50_000_000, n_jobs=2)
    timer.join()
    assert threading.active_count() <= before


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"item_bytes": 2**20}, 16),
        ({"item_bytes": 2**30}, 1),
        ({"item_bytes": 2**20, "min_chunk": 40}, 40),
        ({"item_bytes": 2**20, "max_chunk": 5}, 5),
        ({"item_bytes": 2**20, "min_chunk": 2, "max_chunk": 40}, 16),
        ({"max_chunk": 0}, 1),
    ],
)
def test_a_chunk_fills_its_memory_within_the_callers_bounds(options, size):
    assert set(run.run(len, 80, compiled=True, n_jobs=1, **options)) == {size}


@pytest.mark.parametrize(
    ("settings", "backend", "n_jobs"),
    [
        ({}, "NoneType", None),
        ({"n_jobs": 3}, "NoneType", 3),
        ({"prefer": "threads"}, "NoneType", None),
        ({"prefer": "processes", "n_jobs": 3}, "NoneType", 3),
        ({"require": "sharedmem", "n_jobs": 3}, "NoneType", 3),
        ({"backend": "loky"}, "LokyBackend", None),
        ({"backend": "threading", "n_jobs": 2}, "ThreadingBackend", 2),
        ({"backend": "sequential"}, "SequentialBackend", None),
    ],
)
def test_only_what_the_user_set_in_joblib_counts_as_set(settings, backend, n_jobs):
    with joblib.parallel_config(**settings):
        found, found_jobs = workers.joblib_settings()
    assert (type(found).__name__, found_jobs) == (backend, n_jobs)


@pytest.mark.parametrize("compiled", [True, False])
def test_one_job_set_in_joblib_keeps_the_work_on_this_thread(compiled):
    with joblib.parallel_config(n_jobs=1):
        threads = run.run(
            lambda _: threading.get_ident(), 8, compiled=compiled, n_jobs=None, max_chunk=1
        )
        assert set(threads) == {threading.get_ident()}


def test_jobs_set_in_joblib_share_out_python_work():
    with joblib.parallel_config(n_jobs=2):
        assert os.getpid() not in set(
            run.run(lambda _: os.getpid(), 4, compiled=False, n_jobs=None)
        )


def test_a_long_job_that_works_in_passes_gets_long_chunks_that_shrink_at_the_end():
    options = {"item_bytes": 2**22, "passing_bytes": 2**22 - 8, "compiled": True}
    chunks = list(run.run(list, 2001, n_jobs=2, **options))
    assert [item for chunk in chunks for item in chunk] == list(range(2001))
    sizes = list(map(len, chunks))
    assert sizes[0] == 128 and sizes[-12:-1] == [28] * 11 and sizes == sorted(sizes, reverse=True)
    assert list(run.run(len, 2001, n_jobs=1, **options)) == sizes
    assert set(run.run(len, 64, n_jobs=1, **options)) == {4}  # a short job is shared as finely
    kept = options | {"passing_bytes": 2**21}
    assert max(run.run(len, 2001, n_jobs=1, **kept)) == 8  # what is kept must still fit
    assert [len(part) for part in run.passes(range(9), 2**22)] == [3, 3, 3]


def test_a_task_stops_at_its_next_pass_once_nobody_waits_for_it():
    has_started, reached = threading.Event(), []

    def task(chunk):
        if not chunk.start:
            has_started.wait(30)
            return
        for part in run.passes(range(5), 2**30):
            reached.append(part.start)
            has_started.set()
            workers._this_thread.abandoned.wait(30)

    results = run.run(task, 2, compiled=True, n_jobs=2, max_chunk=1)
    next(results)
    results.close()
    assert reached == [0]


def test_a_local_task_stays_in_this_process_under_any_backend():
    with joblib.parallel_config(backend="loky", n_jobs=2):
        found = run.run(
            lambda _: os.getpid(), 4, compiled=True, n_jobs=None, max_chunk=1, local=True
        )
        assert set(found) == {os.getpid()}
