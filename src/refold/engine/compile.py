"""The one place that sets how kernels are compiled.

Numba's disk cache does not notice an edit to a callee in another file, and misses if a kernel is
passed as an argument. So a kernel calls only kernels of its own file, by name.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

Kernel = Callable[..., Any]


def _compile(function: Kernel, fastmath: set[str]) -> Kernel:
    # Free of the GIL on our own threads: parallel=True breaks forks and repeatable sums.
    compiled = numba.njit(function, nogil=True, error_model="numpy", fastmath=fastmath)
    with suppress(RuntimeError):  # no folder is writable: compile in each process
        compiled.enable_caching()
    return compiled


def kernel(function: Kernel) -> Kernel:
    """Compile a plain loop, with arithmetic in the order written."""
    return _compile(function, set())


def summing_kernel(function: Kernel) -> Kernel:
    """Compile a loop whose sums may be reordered so that they vectorise. NaN still propagates."""
    return _compile(function, {"reassoc", "contract", "nsz"})
