"""What every verb does around its own work."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from refold.data.keywords import checks_keywords
from refold.engine.tally import WarningTally

P = ParamSpec("P")
T = TypeVar("T")


def verb(function: Callable[P, T]) -> Callable[P, T]:
    """Answer another library's keywords with ours, and show each warning of the fits once."""

    @wraps(function)
    def tallied(*args: P.args, **kwargs: P.kwargs) -> T:
        with WarningTally():
            return function(*args, **kwargs)

    return checks_keywords(tallied)
