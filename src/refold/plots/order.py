"""Where labels lie along an axis, if they have an order: numbers, dates and numbered names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from refold.data.errors import is_real_number
from refold.data.types import Array, Floats, Ints

FEWEST_IN_LINE = 9  # fewer outputs read better as rows, each with its name and figures
_NUMBER = re.compile(r"((?:(?<![\w)])-)?(?:\d+\.?\d*|\.\d+)(?:e[-+]\d+)?)")
_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d)?)?)?")
_QUARTER = re.compile(r"^(\d{4})-?Q([1-4])$")
# Words after which a number is an amount. After others, such as "gene", it may be only an ID.
_AMOUNTS = re.compile(
    r"(?<![a-z])(lag|lead|step|horizon|time|minute|hour|day|week|month|quarter|year|age|dose|"
    r"decile|percentile|[hpqt])\W*_?$",
    re.IGNORECASE,
)


class Run(NamedTuple):
    """Outputs whose names differ only in one number, such as lag1 to lag24."""

    members: Ints  # their places among all the names
    positions: Array
    across: str  # what the number is
    quantity: str  # what the outputs are, if their names say


def positions_of(labels: Sequence[Any] | Array) -> Array | None:
    """Distinct labels as numbers or as dates; None unless they all are one or the other."""
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "iufM":
        return labels
    if all(isinstance(each, np.timedelta64) for each in labels):
        spans = np.array(labels)  # a bare number would not say that it counts any smaller unit
        return spans.astype(float) if spans.dtype == "m8[D]" else None
    if all(map(is_real_number, labels)):
        return np.array(labels, float)
    texts = [_QUARTER.sub(lambda it: f"{it[1]}-{3 * int(it[2]) - 2:02}", str(x)) for x in labels]
    with suppress(ValueError):
        if all(map(_NUMBER.fullmatch, texts)):
            found: Array = np.array(texts, float)
        else:
            found = np.array([it[0] if (it := _DATE.match(x)) else "?" for x in texts], "M8[s]")
        if len(np.unique(found)) == len(found):
            return found
    return None


def runs_of(names: Sequence[str], values: Floats, are_terms: bool = False) -> list[Run]:
    """The runs that the names fall into, or none unless every name is in a long, ordered one.

    The columns of an array have an order, but as the terms of a model they need not.
    """
    if len(names) < FEWEST_IN_LINE:
        return []
    if (positions := positions_of(names)) is not None:
        across = "date" if positions.dtype.kind == "M" else "output"
        return [Run(np.arange(len(names)), positions, across, "")]
    pieces, alike = list(map(_NUMBER.split, names)), defaultdict(list)
    for place, parts in enumerate(pieces):
        alike[tuple(parts[::2])].append(place)
    runs = []
    for members in map(np.array, alike.values()):
        numbers = np.array([pieces[member][1::2] for member in members], float)
        (varying,) = np.nonzero((numbers != numbers[0]).any(axis=0))
        if len(members) < FEWEST_IN_LINE or not len(varying):
            return []
        positions, parts, cut = numbers[:, varying[0]], pieces[members[0]], 2 * varying[0] + 1
        before, after = "".join(parts[:cut]), "".join(parts[cut + 1 :])
        meaning = _meaning(before, after)
        if meaning is None and not are_terms:  # a term such as site[3] is a level of a category
            meaning = _place_in_array(before, after)
        if meaning is None and _is_smooth(values[members[np.argsort(positions)]]):
            meaning = f"number of {stem}" if (stem := before.strip("([ _")) else "output", ""
        if meaning is None or len(np.unique(positions)) < len(members):
            return []
        runs.append(Run(members, positions, *meaning))
    return runs


def _meaning(before: str, after: str) -> tuple[str, str] | None:
    """What the number between these texts is, and what the outputs are, if that is plain."""
    if "quantile(" in before and before.rstrip().endswith(","):
        return "probability", f"{before}probability{after}"
    if before in ("(", "[") and after.startswith(", "):  # as pandas.cut names its bins
        return "start of the bin", ""
    if word := _AMOUNTS.search(before):
        return word[1], before[: word.start()].strip(" _:,") if after in ("", "]") else ""
    return None


def _place_in_array(before: str, after: str) -> tuple[str, str] | None:
    """The same, for the names of an array's columns or of the values that a function returns."""
    if before.endswith("[") and after == "]":
        return "position", before[:-1]
    return ("column", "") if (before, after) == ("x", "") else None


def _is_smooth(values: Floats) -> bool:
    """Whether neighbours are far more alike than they would be in a random order.

    Von Neumann's (1941) ratio is then small. By chance it is 1, with a variance of about 1 / n.
    """
    ranks = np.argsort(np.argsort(values[np.isfinite(values)]))
    if len(ranks) < FEWEST_IN_LINE or not np.ptp(values[np.isfinite(values)]):
        return False
    ratio = np.mean(np.diff(ranks) ** 2) / (2 * ranks.var(ddof=1))
    return bool(ratio < min(0.5, 1 - 2.5 / np.sqrt(len(ranks))))
