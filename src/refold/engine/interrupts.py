"""Making Ctrl-C arrive as KeyboardInterrupt, whatever code it lands in."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def interruptible(wait: bool = False) -> Iterator[None]:
    """Raise a Ctrl-C again as the block ends, if code inside swallowed or disguised it.

    scikit-learn's neural networks swallow it, for one, and return a model that is half trained.
    With `wait`, the first Ctrl-C lets the block finish.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or not callable(previous := signal.getsignal(signal.SIGINT)):
        yield
        return
    raised: list[BaseException] = []

    def handle(*arguments: Any) -> None:
        try:
            previous(*arguments)
        except KeyboardInterrupt as interrupt:
            raised.append(interrupt)
            if not wait or len(raised) > 1:
                raise

    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if raised:
            raise raised[0] from None
