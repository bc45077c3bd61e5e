"""Running chunks on a Dask cluster."""

import warnings
from collections import deque
from collections.abc import Callable, Generator, Sequence
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")
_LARGEST_BUNDLE = 64


def on_cluster(
    client: Any, task: Callable[[range], T], chunks: Sequence[range]
) -> Generator[T, None, None]:
    """The task and its data reach each worker once.

    They go as a task of their own and are not scattered, as joblib would do, because the scheduler
    can then send them again if the worker that held them dies.
    """
    import cloudpickle

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(cloudpickle.loads, cloudpickle.dumps(task), pure=False)
    threads = max(sum(client.nthreads().values()), 1)
    size = min(1 + len(chunks) // (8 * threads), _LARGEST_BUNDLE)
    submitted = (
        client.submit(_run_bundle, shared, tuple(chunks[start : start + size]), pure=False)
        for start in range(0, len(chunks), size)
    )
    ahead = deque(islice(submitted, 3 * threads))
    try:
        while ahead:
            results = ahead[0].result()
            ahead.popleft()
            ahead.extend(islice(submitted, 1))
            yield from results
    finally:
        client.cancel([shared, *ahead])


def _run_bundle(task: Callable[[range], T], chunks: Sequence[range]) -> list[T]:
    return list(map(task, chunks))
