"""The one error for bad input, and the checks on settings that raise it."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice
from numbers import Integral, Real

import numpy as np

from refold.data.messages import Message, keyword

_LONGEST_SHOWN = 80


class InputError(ValueError):
    """The error for data or an option that cannot be used. It is a `ValueError`.

    Its message names the argument, the value or cell, and the remedy.

    Examples
    --------
    >>> import refold
    >>> try:
    ...     refold.KFold(1)
    ... except refold.InputError as error:
    ...     print(error)
    n_splits=1 is not allowed. Give a whole number of at least 2.
    """

    def __init__(self, message: str = "") -> None:
        super().__init__(Message(message))

    @property
    def message(self) -> Message:
        """The text, whose `parts` hold the arguments and rows that it names."""
        return Message(self.args[0])


def shown(value: object) -> str:
    """A value as a message quotes it: short, and without NumPy's type names."""
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[: _LONGEST_SHOWN - 3]}..."


def listed(values: Iterable[object], most: int = 12) -> str:
    """The first few values, as a message quotes them."""
    first = [shown(value) for value in islice(values, most + 1)]
    return ", ".join(first if len(first) <= most else [*first[:most], "..."])


def as_given(name: str, value: object) -> str:
    """The tag of an argument with the value that the user gave it, which may be anything."""
    text = shown(value)
    is_kept = isinstance(value, bool) or (isinstance(value, str) and len(value) < _LONGEST_SHOWN)
    if isinstance(value, list) and len(text) < _LONGEST_SHOWN:  # the command joins it with commas
        is_kept = bool(value) and all(type(item) in (str, int, float) for item in value)
    return keyword(name, value if is_kept else text, text=f"{name}={text}")


def in_column(what: str, name: object) -> str:
    """What messages call one column of an argument, such as `groups (column 'user')`."""
    return f"{what} (column {shown(name)})"


def suggestion(value: object, options: Collection[object]) -> str:
    """The sentence that ends a message about an unknown name."""
    by_spelling = {str(option).casefold(): option for option in options}
    typed = str(value)[:100].casefold()
    # Two letters swapped are the commonest slip, which difflib ranks below a letter too many.
    nearest = get_close_matches(typed, by_spelling)
    nearest.sort(key=lambda spelling: sorted(spelling) != sorted(typed))
    guess = f"Did you mean {shown(by_spelling[nearest[0]])}? " if nearest else ""
    return f"{guess}Choose from {listed(options, most=24)}."


def one_of(argument: str, value: object, options: Collection[str]) -> str:
    """The value, which must be one of the options."""
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{as_given(argument, value)} is not known. {suggestion(value, options)}")
    return value


def whole_number(argument: str, value: object, least: int, most: int | None = None) -> int:
    """The value as an int, which must lie from `least` to `most`."""
    if isinstance(value, (int, Integral)) and not isinstance(value, bool):
        number = int(value)
        if number >= least and (most is None or number <= most):
            return number
    allowed = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
    raise InputError(f"{as_given(argument, value)} is not allowed. Give a whole number {allowed}.")


def fraction(argument: str, value: object, example: float = 0.95) -> float:
    """The value as a float, which must lie strictly between 0 and 1."""
    if isinstance(value, (float, Real)) and 0 < float(value) < 1:
        return float(value)
    remedy = f"Give a number between 0 and 1, such as {example}."
    raise InputError(f"{as_given(argument, value)} is not allowed. {remedy}")


def flag(argument: str, value: object) -> bool:
    """The value, which must be True or False."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{as_given(argument, value)} is not allowed. Give True or False.")
    return bool(value)


def is_real_number(value: object) -> bool:
    """Whether a setting is a number. Python counts True and False as numbers, and this does not."""
    return isinstance(value, Real) and not isinstance(value, bool)
