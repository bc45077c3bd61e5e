"""Noticing a column that looks like an ID and repeats, which suggests that `groups` is missing."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import lru_cache
from itertools import islice

import numpy as np

from refold.data.containers import accept, as_array, column_names, is_table, take
from refold.data.errors import InputError, shown
from refold.data.kinds import is_missing
from refold.data.labels import distinct
from refold.data.roles import Roles, reserved_columns
from refold.data.types import Container, Ints

_UNITS = (
    "user|subject|subj|participant|patient|person|respondent|individual|customer|client|member|"
    "visitor|account|session|device|student|pupil|employee|player|animal|household|family|firm|"
    "company|school|classroom|clinic|hospital|store|village|cluster"
)
# In lower case, with _ between words: id, user_id, id_user, uid, userid, user, patient_no.
_ID_NAME = re.compile(
    rf"(.*_)?(id|uid|uuid|guid|pid|identifier)|id_.*|(.*_)?({_UNITS})id"
    rf"|({_UNITS})(_?(no|nr|num|number|code|key|name))?"
)
_FEWEST_IDS = 5  # fewer values are the levels of a category, such as arm_id or student: yes or no
_MOST_NAMES = 500  # of a wide table's columns, those whose names are looked at
_FIRST_ROWS, _ALL_ROWS = 500, 2000  # of a longer column, and of one that is read whole


@lru_cache(maxsize=4 * _MOST_NAMES)
def is_named_like_id(name: Hashable) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]+", str(name)[:100])
    return _ID_NAME.fullmatch("_".join(words).lower()) is not None


def id_names(names: Iterable[Hashable]) -> list[Hashable]:
    """Those of a table's column names that an ID might have."""
    return list(filter(is_named_like_id, islice(names, _MOST_NAMES)))


def rows_to_inspect(count: int, n_in_all: int = 0) -> Ints:
    """A few rows that show repeats: the first ones for sorted data, and random ones for the rest.

    If each ID has two rows, 5√n random rows hold a pair with a chance of 1 - exp(-12.5).
    `n_in_all` is that n, where only the first `count` rows are at hand.
    """
    if count <= _ALL_ROWS:
        return np.arange(count)
    scattered = np.random.default_rng(0).integers(count, size=5 * math.isqrt(n_in_all or count))
    return distinct(np.concatenate([np.arange(_FIRST_ROWS), scattered]))


def are_repeated_ids(cells: Iterable[object]) -> bool:
    """Whether these are labels of several units, some of which come more than once."""
    counts: dict[object, int] = Counter(cells)
    if max(counts.values(), default=0) < 2:
        return False
    counts = {cell: n for cell, n in counts.items() if cell != "" and not is_missing(cell)}
    are_measured = any(isinstance(cell, float) and not cell.is_integer() for cell in counts)
    return len(counts) >= _FEWEST_IDS and max(counts.values()) > 1 and not are_measured


def repeated_id(data: Container, roles: Roles) -> Hashable:
    """The first column with no role that looks like an ID and repeats; None if there are groups."""
    if roles.get("groups") is not None or not is_table(data):
        return None
    names = id_names(column_names(data))
    reserved = reserved_columns(data, roles) if names else ()
    for name in (name for name in names if name not in reserved):
        try:
            values = data[name]
            if len(values) > _ALL_ROWS:
                values = take(accept(shown(name), values), rows_to_inspect(len(values)))
            if are_repeated_ids(as_array(shown(name), values).tolist()):
                return name
        except (InputError, TypeError):  # a column that no statistic uses may hold anything
            continue
    return None
