"""Values that are made when they are first needed, and that threads do not queue for."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

T = TypeVar("T")

if TYPE_CHECKING:
    unlocked_property = cached_property
else:

    class unlocked_property(cached_property):
        """`cached_property` as it is from Python 3.12. In 3.11, all instances share one lock."""

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


class Once(Generic[T]):
    """A function's value, made `now` or else when it is first called for or pickled."""

    def __init__(self, make: Callable[[], T], now: bool = False) -> None:
        self._make: Callable[[], T] | None = make
        if now:
            self()

    def __call__(self) -> T:
        if make := self._make:  # two threads may both make it, but neither waits
            self._value, self._make = make(), None
        return self._value

    def __getstate__(self) -> dict[str, Any]:
        return {"_value": self(), "_make": None}


def altered(original: T, **attributes: Any) -> T:
    """Like `dataclasses.replace`, for any class, and far quicker since no `__init__` is run."""
    kind: Any = type(original)
    copy: T = object.__new__(kind)
    state = vars(copy)
    state.update(vars(original), **attributes)
    for name in state.keys() & _cached_names(kind):
        del state[name]
    return copy


@cache
def _cached_names(kind: Any) -> set[str]:
    members = (member for base in kind.__mro__ for member in vars(base).items())
    return {name for name, value in members if isinstance(value, cached_property)}
