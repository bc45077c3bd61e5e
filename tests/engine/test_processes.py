"""What only a fresh process can show: imports, forks, the disk cache and limits on memory."""

import os
import subprocess
import sys
import textwrap

import pytest

import refold


def python(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | environment, **options)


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
