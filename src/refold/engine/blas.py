"""Holding BLAS to one thread while the engine's own threads do the sharing out.

Work just before a run is held too: once woken, BLAS's threads spin for a while and take a core.
"""

import os
import sys
import threading
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

_lock = threading.Lock()


@cache
def _libraries(scipy_loaded: bool) -> Any:
    """The loaded BLAS libraries. The search is slow, so it is repeated only once SciPy adds one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _Limit:
    """The hold. Every small job takes it several times, so it is a class and not a generator."""

    def __init__(self) -> None:
        self._holders = 0
        self._counts: list[tuple[Any, int]] = []  # each library that was limited, and its threads

    def __enter__(self) -> None:
        with _lock:
            if self._holders == 0:
                # `limit` would also describe each library, which a small job would notice.
                for library in _libraries("scipy.linalg" in sys.modules).lib_controllers:
                    if (count := library.num_threads) != 1:
                        self._counts.append((library, count))
                        library.set_num_threads(1)
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with _lock:
            self._holders -= 1
            while self._holders == 0 and self._counts:
                library, count = self._counts.pop()
                library.set_num_threads(count)


_limit = _Limit()


def one_blas_thread() -> AbstractContextManager[None]:
    """Limit BLAS to one thread in the whole process, until the last overlapping call ends."""
    return _limit


def _unlock_in_child() -> None:
    """Replace the lock after a fork, since the thread that held it is not copied."""
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)
