"""Holding BLAS to one thread while the engine's own threads do the sharing out.

Work just before a run is held too: once woken, BLAS's threads spin for a while and take a core.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
_restore = ExitStack()
_holders = 0


@cache
def _libraries(scipy_loaded: bool) -> Any:
    """The loaded BLAS libraries. The search is slow, so it is repeated only once SciPy adds one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread in the whole process, until the last overlapping call ends."""
    global _holders
    with _lock:
        if _holders == 0:
            # `limit` would also describe each library, which a small job would notice.
            for library in _libraries("scipy.linalg" in sys.modules).lib_controllers:
                _restore.callback(library.set_num_threads, library.num_threads)
                library.set_num_threads(1)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _restore.close()


def _unlock_in_child() -> None:
    """Replace the lock after a fork, since the thread that held it is not copied."""
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)
