import io
import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from scipy import stats

import refold
from refold.engine import progress, run, streams
from refold.engine.streams import Stream

X = np.random.default_rng(0).normal(size=3000)


def draw(stream, replicates, size, width):
    return stream.integers(replicates, np.zeros(width, np.uint32), np.full(width, size, np.uint32))


def python(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | environment, **options)


def test_words_are_the_published_splitmix64_sequence():
    words = [streams._word(np.uint64(1234567), index) for index in range(3)]
    assert words == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_draws_are_uniform_and_unrelated():
    drawn = draw(Stream(0, "test"), range(300), 7, 2500).astype(int)
    nearby = draw(Stream(1, "test"), range(300), 7, 2500)
    for first, second in [
        (drawn[:, ::2], drawn[:, 1::2]),
        (drawn[::2], drawn[1::2]),
        (drawn, nearby),
    ]:
        assert stats.chisquare(np.bincount((7 * first + second).ravel())).pvalue > 0.001


def test_rejection_evens_out_a_range_that_does_not_divide_the_words():
    # Without rejection, every third value of this range would be twice as likely.
    drawn = draw(Stream(0, "test"), range(20), 3 * 2**30, 3000)
    assert stats.chisquare(np.bincount(drawn.ravel() % 3)).pvalue > 0.001


def test_uniform_and_poisson_draws_follow_their_laws():
    stream = Stream(0, "test")
    assert stats.kstest(stream.uniforms(range(50), 1000).ravel(), "uniform").pvalue > 0.001
    counts = stream.poisson(range(999), np.arange(500, dtype=np.uint64)).ravel().astype(int)
    expected = np.append(stats.poisson.pmf(range(7), 1), stats.poisson.sf(6, 1)) * len(counts)
    assert stats.chisquare(np.bincount(np.minimum(counts, 7)), expected).pvalue > 0.001


def test_a_replicate_depends_only_on_its_number():
    stream, keys = Stream(5, "test"), np.arange(9, dtype=np.uint64)
    for make in [
        lambda own: draw(stream, own, 10, 33),
        lambda own: stream.uniforms(own, 3),
        lambda own: stream.poisson(own, keys).T,
        lambda own: stream.by_generator(
            own, lambda generator, rows: generator.gamma(2, size=(rows, 2))
        ),
    ]:
        np.testing.assert_array_equal(make(range(1200))[501:1031], make(range(501, 1031)))


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("n_jobs", [None, 1, 2, -1])
def test_chunks_come_back_in_order(compiled, n_jobs):
    chunks = run.run(list, 1000, compiled=compiled, n_jobs=n_jobs, item_bytes=2**20)
    assert [item for chunk in chunks for item in chunk] == list(range(1000))


def test_a_backend_that_the_user_set_runs_compiled_work_too():
    with joblib.parallel_config(backend="loky", n_jobs=2):
        workers = set(
            run.run(lambda _: os.getpid(), 4, compiled=True, n_jobs=None, item_bytes=2**30)
        )
    assert os.getpid() not in workers


def test_progress_shows_only_on_long_work_in_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(progress, "PATIENCE", 1e9)
    list(run.run(len, 5, compiled=False, n_jobs=None))
    assert sys.stderr.getvalue() == ""
    monkeypatch.setattr(progress, "PATIENCE", 0)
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


def test_a_forked_child_gets_its_parents_answer():
    process = python("""
        import os, numpy, refold
        x = numpy.arange(5000.0)
        expected = refold.bootstrap(x, rng=0, n_jobs=2).confidence_interval
        if os.fork() == 0:
            os._exit(int(refold.bootstrap(x, rng=0, n_jobs=2).confidence_interval != expected))
        print(os.wait()[1])
    """)
    assert process.communicate(timeout=120)[0].strip() == "0"


FIRST_CALL = "import refold; print(refold.bootstrap([2, 3, 5, 7, 11], rng=0).standard_error)"


def test_two_first_runs_at_once_share_an_empty_cache(tmp_path):
    processes = [python(FIRST_CALL, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    expected = refold.bootstrap([2, 3, 5, 7, 11], rng=0).standard_error
    assert [float(own.communicate(timeout=120)[0]) for own in processes] == [expected] * 2


def test_it_runs_where_no_folder_is_writable():
    # Permissions do not bind the superuser, so the cache's own check of a folder is made to fail.
    process = python(f"""
        from numba.core import caching
        def refuse(self): raise PermissionError
        caching._CacheLocator.ensure_cache_path = refuse
        {FIRST_CALL}
    """)
    expected = refold.bootstrap([2, 3, 5, 7, 11], rng=0).standard_error
    assert float(process.communicate(timeout=120)[0]) == expected


def test_importing_loads_no_heavy_library():
    process = python("import sys, refold; print({'numpy', 'numba', 'sklearn'} & set(sys.modules))")
    assert process.communicate()[0].strip() == "set()"


@pytest.mark.skipif(sys.platform != "linux", reason="address-space limits")
def test_input_past_the_limits_is_refused_within_little_memory():
    process = python(
        """
        import resource, numpy as np, refold
        x, wide = np.arange(20.0), np.ones((3, 100_000))
        refold.bootstrap(x), refold.tune
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, resource.RLIM_INFINITY))
        huge = {name: range(1, 10_000) for name in ("alpha", "degree")}
        for call in [
            lambda: refold.bootstrap(np.broadcast_to(1.0, 10**10)),
            lambda: refold.bootstrap(range(10**12)),
            lambda: refold.bootstrap(x, n_resamples=10**12),
            lambda: refold.bootstrap(wide, n_resamples=10**6),
            lambda: refold.permutation_test(x, n_resamples=10**12),
            lambda: refold.bootstrap(x, "mean(x)+" * 10**6 + "1"),
            lambda: refold.bootstrap(x, "(" * 4000 + "mean(x)" + ")" * 4000),
            lambda: refold.bootstrap(x, "mean(x" + "+x" * 4000 + ")"),
            lambda: refold.tune(refold.Linear(), huge, x, x),
            lambda: refold.cross_validate(refold.Linear(), x, x, cv=refold.KFold(5, 10**10)),
        ]:
            try:
                call()
            except refold.InputError:
                print("refused")
        """,
        OPENBLAS_NUM_THREADS="1",
    )
    printed, errors = process.communicate(timeout=120)
    assert printed.split() == ["refused"] * 10, errors
