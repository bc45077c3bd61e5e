"""How much of a job more threads cannot speed up, measured on one core of a POSIX system.

The job runs on one thread, while a timer interrupts it 5,000 times a second. The handler is machine
code, so it runs at once, even inside a kernel or BLAS, and asks Python whether the GIL is held.
Each tick is charged the CPU time since the last, so waiting for a core does not count. A busy
machine still raises the shares, since Python's steps and fresh memory suffer most from it.

A tick is *serial* if the GIL is held, or if it falls outside the chunks that the engine would share
among threads. BLAS's own threads earn nothing. What this cannot see is the threads' competition for
memory, and the cost of handing over the GIL, which grows with the returns to Python.
"""

import ctypes
import heapq
import signal
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import numba
import numpy as np
from threadpoolctl import threadpool_limits

TICK = 2e-4  # seconds; a share of 4% in a job of one second then has a standard error of 0.3%

_clocks = np.zeros(3, np.int64)  # in microseconds; the last is the time of the latest tick
_ticks = _clocks[:2]  # the time with the GIL free, and with it held
_libc = ctypes.CDLL(None)
_cpu_time = ctypes.CFUNCTYPE(ctypes.c_long)(("clock", _libc))
_holds_gil = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))
_tell_python = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(
    ("PyErr_SetInterruptEx", ctypes.pythonapi)
)
_ADDRESS = _clocks.ctypes.data


@numba.extending.intrinsic
def _as_pointer(typing_context, address):
    def generate(context, builder, signature, arguments):
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(numba.int64)(address), generate


@numba.cfunc("void(intc)")
def _on_tick(number):
    clocks, now = _as_pointer(_ADDRESS), _cpu_time()
    clocks[_holds_gil()] += now - clocks[2]
    clocks[2] = now
    _tell_python(number)


@contextmanager
def ticking(on_return):
    """Count ticks. Python calls `on_return(signal, frame)` when it next runs after one."""
    previous = signal.signal(signal.SIGALRM, on_return)
    _clocks[2] = _cpu_time()
    _libc.signal(int(signal.SIGALRM), ctypes.c_void_p(_on_tick.address))
    signal.setitimer(signal.ITIMER_REAL, TICK, TICK)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@dataclass
class Profile:
    """Where one job's CPU time went, in microseconds."""

    total: int
    runs: list  # for each shared run: the most threads it allows, and (free, held) for each chunk
    n_returns: int  # to Python, of which several between two ticks count as one

    @property
    def seconds(self):
        return self.total / 1e6

    @property
    def serial_share(self):
        return 1 - sum(chunks[:, 0].sum() for _, chunks in self.runs) / self.total

    def best_gain(self, n_threads):
        """The gain if each chunk went to the first free thread, and only the GIL were shared."""
        left = self.total
        for most, chunks in self.runs:
            ends = [0] * min(n_threads, most)
            for length in chunks.sum(axis=1).tolist():
                heapq.heapreplace(ends, ends[0] + length)
            left += max(*ends, chunks[:, 1].sum()) - chunks.sum()
        return self.total / left


def profile(job):
    """Run `job()` with every chunk on this thread."""
    runs, returns = [], []

    def on_this_thread(task, chunks, n_jobs, most):
        ticks = np.zeros((len(chunks), 2), np.int64)
        if most > 1 and n_jobs != 1:
            runs.append((most, ticks))
        for chunk, of_chunk in zip(chunks, ticks, strict=True):
            before = _ticks.copy()
            result = task(chunk)
            of_chunk[:] = _ticks - before
            yield result

    first = _ticks.sum()
    counting = ticking(lambda *_: returns.append(None))
    with patch("refold.engine.run.on_threads", on_this_thread), threadpool_limits(1), counting:
        job()
    return Profile(_ticks.sum() - first, runs, len(returns))
