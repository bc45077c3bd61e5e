"""A progress bar on standard error, for work that proves long and has someone watching."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

PATIENCE = 2.0  # seconds


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """A context that gives a function to call with how much of `total` is done."""
    started = time.monotonic()
    bar = None

    def report(done: int) -> None:
        nonlocal bar
        if bar is None and time.monotonic() - started > PATIENCE and _is_watched():
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            cleanup.enter_context(bar).add_task(label, total=total)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as cleanup:
        yield report


def _is_watched() -> bool:
    return (sys.stderr is not None and sys.stderr.isatty()) or "ipywidgets" in sys.modules
