"""The one error for bad input, and the checks on settings that raise it."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice
from numbers import Integral, Real

import numpy as np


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


def shown(value: object) -> str:
    """A value as a message quotes it: short, and without NumPy's type names."""
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def listed(values: Iterable[object], most: int = 12) -> str:
    first = [shown(value) for value in islice(values, most + 1)]
    return ", ".join(first[:most] + ["..."] * (len(first) > most))


def suggestion(value: object, options: Collection[object]) -> str:
    """The sentence that ends a message about an unknown name."""
    by_spelling = {str(option).casefold(): option for option in options}
    nearest = get_close_matches(str(value)[:100].casefold(), by_spelling, n=1)
    guess = f"Did you mean {shown(by_spelling[nearest[0]])}? " if nearest else ""
    return f"{guess}Choose from {listed(options, most=24)}."


def one_of(argument: str, value: object, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{argument}={shown(value)} is not known. {suggestion(value, options)}")
    return value


def whole_number(argument: str, value: object, least: int, most: int | None = None) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= least and (most is None or number <= most):
            return number
    allowed = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
    raise InputError(f"{argument}={shown(value)} is not allowed. Give a whole number {allowed}.")


def fraction(argument: str, value: object, example: float = 0.95) -> float:
    if isinstance(value, Real) and 0 < float(value) < 1:
        return float(value)
    raise InputError(
        f"{argument}={shown(value)} is not allowed. "
        f"Give a number between 0 and 1, such as {example}."
    )


def flag(argument: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{argument}={shown(value)} is not allowed. Give True or False.")
    return bool(value)
