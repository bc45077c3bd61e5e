"""What every verb does around its own work."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from refold.data.keywords import checks_keywords
from refold.engine.run import using_n_jobs
from refold.engine.tally import WarningTally

P = ParamSpec("P")
T = TypeVar("T")


def verb(function: Callable[P, T]) -> Callable[P, T]:
    """Answer another library's keywords, show each warning of the fits once, and note `n_jobs`."""

    @wraps(function)
    def tallied(*args: P.args, **kwargs: P.kwargs) -> T:
        n_jobs: Any = kwargs.get("n_jobs")
        with WarningTally(), using_n_jobs(n_jobs):
            return function(*args, **kwargs)

    return checks_keywords(tallied)
