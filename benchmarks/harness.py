"""Registering a race, and timing both sides of it."""

import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

RACES = {}


class PeerFailed(Exception):
    """A peer in another process gave no answer, as when R lacks its package."""


@dataclass
class Sides:
    """Each side returns numbers, which must agree within `rtol` and `atol`.

    Where the peer's defaults stop short of the answer, ours is checked against `converged`, which
    is the peer at a tight tolerance and is not timed.
    """

    ours: Callable
    peer: Callable
    rtol: float = 1e-7
    atol: float = 0.0
    converged: Callable | None = None


@dataclass
class Timed:
    """A side that measured its own time, in another process."""

    answer: object
    seconds: float


def race(name, work, peer, target):
    """Register a function that sets up the data and returns the two `Sides`."""

    def register(setup):
        RACES[str(name)] = (work, peer, target, setup)
        return setup

    return register


def in_r(setup, call, answer, repeats=3, **arrays):
    """Time `result <- call` in R, where the arrays have their names, and evaluate `answer`."""
    with tempfile.TemporaryDirectory() as folder:
        lines = []
        for name, array in arrays.items():
            path = Path(folder, name)
            np.savetxt(path, array, fmt="%.17g")
            lines.append(f'{name} <- drop(unname(as.matrix(read.table("{path}"))))')
        lines += [
            f"suppressMessages({{{setup}}}); best <- Inf",
            f"for (i in 1:{repeats}) {{ start <- Sys.time(); result <- {call}",
            '  best <- min(best, as.numeric(Sys.time() - start, units = "secs")) }',
            f'cat(sprintf("%.17g", c(best, {answer})))',
        ]
        ran = subprocess.run(
            ["Rscript", "-"], input="\n".join(lines), capture_output=True, text=True, check=False
        )
    if ran.returncode:
        raise PeerFailed(" ".join(ran.stderr.split()))
    seconds, *values = map(float, ran.stdout.split())
    return Timed(np.array(values), seconds)


def best_time(side, budget=1.5, most=15):
    """The least time of up to `most` calls, of which two at least; the first warms up."""
    times = []
    while len(times) < 2 or (sum(times[1:]) < budget and len(times) < most):
        started = time.perf_counter()
        answer = side()
        times.append(time.perf_counter() - started)
        if isinstance(answer, Timed):
            return answer
    return Timed(answer, min(times))
