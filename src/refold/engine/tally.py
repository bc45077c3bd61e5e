"""Counting the warnings of many fits, on any workers, so that each is shown once.

The user's filters are left as they are, and still decide what is ignored and what is an error.
Only the showing is put off.
"""

import os
import re
import sys
import threading
import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

_this_thread = threading.local()


@dataclass(frozen=True)
class Repeated:
    """The first of several like warnings, and how many there were."""

    text: str
    category: type[Warning]
    filename: str
    lineno: int
    count: int = 1

    @property
    def opening(self) -> str:
        """The first sentence, after which each fit's warning tends to have its own details."""
        return self.text.strip().partition("\n")[0].partition(". ")[0]

    def as_warning(self) -> Warning:
        times = f"\n(Warned {self.count:,} times; this is the first.)"
        text = self.text if self.count == 1 else self.text.rstrip() + times
        try:
            return self.category(text)
        except TypeError:  # a class may need other arguments
            return UserWarning(text)


class WarningTally:
    """A block in which this thread's warnings are counted, and not shown.

    When it ends they go to the enclosing tally, or else are shown. One that is `held` keeps them
    for the caller, unless the block raises.
    """

    def __init__(self, held: bool = False) -> None:
        self.found: dict[tuple[type[Warning], str], Repeated] = {}
        self._held, self._process = held, os.getpid()

    def __enter__(self) -> Self:
        _HOOK.install()
        self._outer, _this_thread.tally = _current(), self
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        _this_thread.tally, self._outer = self._outer, None
        _HOOK.remove()
        if error_type or not self._held:
            self.pass_on()

    def add(self, warned: Repeated) -> None:
        key = warned.category, re.sub(r"\d+(\.\d+)?(e[-+]\d+)?", "0", warned.opening)
        first = self.found.get(key)
        self.found[key] = replace(first, count=first.count + warned.count) if first else warned

    def take(self, other: "WarningTally") -> None:
        """Add another tally's warnings, which may come from a worker."""
        for warned in other.found.values():
            if other._process == self._process or _passes_filters(warned):
                self.add(warned)

    def pass_on(self) -> None:
        """Give the warnings to this thread's tally, or show them if it has none."""
        if tally := _current():
            tally.take(self)
            return
        for warned in self.found.values():
            warning = warned.as_warning()
            warnings.showwarning(warning, type(warning), warned.filename, warned.lineno)


def _current() -> WarningTally | None:
    return getattr(_this_thread, "tally", None)


def _passes_filters(warned: Repeated) -> bool:
    """Whether to show a warning from another process, which did not have the user's filters."""
    modules = sys.modules.copy().items()
    files = ((name, getattr(module, "__dict__", {}).get("__file__")) for name, module in modules)
    module = next((name for name, file in files if file == warned.filename), warned.filename)
    warning = replace(warned, count=1).as_warning()
    with warnings.catch_warnings(record=True) as shown:
        warnings.warn_explicit(warning, type(warning), warned.filename, warned.lineno, module)
    return bool(shown)


class _Hook:
    """Stands in for `warnings.showwarning` while any thread has a tally.

    `warnings.catch_warnings` would not do: two threads that leave it in the wrong order keep every
    later warning from being shown.
    """

    def __init__(self) -> None:
        self._lock, self._n_users = threading.Lock(), 0
        self._show, self._action = warnings.showwarning, "default"

    def install(self) -> None:
        with self._lock:
            if not self._n_users:
                if warnings.showwarning is not self:
                    self._show, warnings.showwarning = warnings.showwarning, self
                # By default Python drops the repeats that are to be counted.
                self._action = vars(warnings)["defaultaction"]
                vars(warnings)["defaultaction"] = "always"
            self._n_users += 1

    def remove(self) -> None:
        with self._lock:
            self._n_users -= 1
            if not self._n_users:
                vars(warnings)["defaultaction"] = self._action
                if warnings.showwarning is self:
                    warnings.showwarning = self._show

    def __call__(
        self,
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: Any = None,
        line: str | None = None,
    ) -> None:
        if tally := _current():
            tally.add(Repeated(str(message), category, filename, lineno))
        else:
            self._show(message, category, filename, lineno, file, line)


_HOOK = _Hook()
