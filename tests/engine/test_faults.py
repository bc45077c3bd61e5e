"""A damaged cache of compiled code costs only time, and Ctrl-C is a KeyboardInterrupt anywhere."""

import errno
import importlib.util
import signal
import sys
import threading
import time

import numpy as np
import pytest
from numba.core import caching, event
from sklearn.neural_network import MLPRegressor

import refold
from refold.engine.interrupts import interruptible

SOURCE = """
import numpy as np
from refold.engine.compile import kernel

@kernel
def double(x):
    return 2 * x

@kernel
def spin(flags) -> tuple[np.ndarray, np.ndarray]:
    \"""Say that the loop has begun, and return a tuple of arrays once flags[1] is set.\"""
    flags[0] = 1
    while not flags[1]:
        flags[2] = np.random.randint(2)  # a call, so that the compiler reads the flag each time
    return np.ones(1), np.ones(1)
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads the kernels afresh, as a new process would, with their cache in `tmp_path`."""
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path))
    (tmp_path / "loops.py").write_text(SOURCE)
    spec = importlib.util.spec_from_file_location("loops", tmp_path / "loops.py")

    def fresh():
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "loops", module)
        spec.loader.exec_module(module)
        return module

    return fresh


def compiles(kernel, argument):
    with event.install_recorder("numba:compile") as recorder:
        assert kernel(argument) == 2 * argument
    return bool(recorder.buffer)


DAMAGES = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "zeros": lambda data: bytes(len(data)),
    "overwritten": lambda data: data[:300] + bytes(200) + data[500:],
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
def test_a_damaged_cache_is_compiled_again_and_mended(load, tmp_path, files, damage):
    assert compiles(load().double, 3)
    (path,) = tmp_path.rglob(files)
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    assert compiles(load().double, 3)
    assert not compiles(load().double, 3)


@pytest.mark.parametrize("step", ["_save_index", "_save_data"])
def test_a_failed_write_leaves_no_entry_that_points_to_other_code(load, tmp_path, step):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert compiles(load().double, 3)
    next(tmp_path.rglob("*.nbi")).unlink()  # the code for integers is now a stale file
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(caching.IndexDataCacheFile, step, full)
        assert compiles(load().double, 0.25)
    assert compiles(load().double, 0.25)


def test_a_signal_during_a_loop_that_returns_several_arrays_raises_what_its_handler_does(load):
    def send(number, flags):
        while not flags[0]:
            time.sleep(0.001)
        signal.pthread_kill(threading.main_thread().ident, number)
        flags[1] = 1

    spin, before = load().spin, signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
    presses = [(signal.SIGINT, KeyboardInterrupt)] * 2  # Numba loses the first and wraps the second
    try:
        for number, expected in [*presses, (signal.SIGUSR1, SystemExit)]:
            flags = np.zeros(3, dtype=np.uint8)
            thread = threading.Thread(target=send, args=(number, flags))
            thread.start()
            with pytest.raises(expected):
                spin(flags)
            thread.join()
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_ctrl_c_during_compilation_waits_for_it(load):
    class Pressing(event.Listener):
        def on_start(self, _):
            signal.raise_signal(signal.SIGINT)

        def on_end(self, _):
            pass

    double = load().double
    with pytest.raises(KeyboardInterrupt), event.install_listener("numba:compile", Pressing()):
        double(3)
    assert not compiles(double, 3)


def test_a_second_ctrl_c_does_not_wait():
    presses = []
    with pytest.raises(KeyboardInterrupt), interruptible(wait=True):
        for press in range(3):
            presses.append(press)
            signal.raise_signal(signal.SIGINT)
    assert presses == [0, 1]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


class Interrupted(MLPRegressor):
    """scikit-learn's network catches a Ctrl-C in its training loop, and carries on."""

    def _backprop(self, *arguments):
        signal.raise_signal(signal.SIGINT)


@pytest.mark.filterwarnings("ignore:Training interrupted")
@pytest.mark.parametrize(
    "verb",
    [
        refold.cross_validate,
        refold.permutation_test_model,
        lambda model, *data: refold.tune(model, {"alpha": [1, 2]}, *data),
        lambda model, *data: refold.bootstrap_model(model, *data, statistic=lambda m: m.n_iter_),
        lambda model, *data: refold.Bagging(model).fit(*data),
        lambda model, _, y: refold.bootstrap(y, lambda v: model.fit(v[:, None], v).n_iter_),
    ],
)
def test_ctrl_c_that_a_model_swallows_still_stops_the_verb(verb):
    x = np.arange(20.0)
    with pytest.raises(KeyboardInterrupt):
        verb(Interrupted(hidden_layer_sizes=2), x[:, None], x)


def test_an_edit_to_a_kernel_reaches_its_callers_in_other_files(tmp_path, monkeypatch):
    def write(name, imported, body):
        head = f"from refold.engine.compile import kernel\n{imported}\n@kernel\n"
        (tmp_path / f"{name}.py").write_text(f"{head}def {name}():\n    return {body}\n")

    def call():
        for name in ("outer_loop", "middle_loop", "inner_loop"):
            sys.modules.pop(name, None)
        loop = importlib.import_module("outer_loop").outer_loop
        return loop(), sum(loop._compiled.stats.cache_hits.values())

    monkeypatch.syspath_prepend(tmp_path)
    write("outer_loop", "from middle_loop import middle_loop", "middle_loop()")
    write("middle_loop", "from inner_loop import inner_loop", "inner_loop()")
    write("inner_loop", "", "1")
    assert [call(), call()] == [(1, 0), (1, 1)]
    write("inner_loop", "", "20")
    assert call() == (20, 0)
