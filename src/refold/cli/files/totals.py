"""Rows that summarise other rows, such as totals and averages, and so are not data.

A label alone proves little, since a shop may be called Max. It needs a telling place in the table,
or numbers that are the summary which it names.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refold.cli.files.cells import rows_where
from refold.data.types import Array, Ints, Mask

_TOTAL = r"((grand|sub)[ -]?)?(totals?|totale|totaal|summe|gesamt|итого|合計|合计|总计|합계)"
_REST = r"([ .:(].*)?"
# The labels of each kind of row, and what its numbers may be.
_KINDS: dict[str, tuple[str, tuple[Any, ...]]] = {
    "Total": (rf"{_TOTAL}( \(.*\)| [\dQ/ -]+)?[.: ]*", (np.sum, np.mean)),
    "Subtotal": (r"(grand|sub)[ -]?total.*", ()),
    "Overall": (rf"all|({_TOTAL}|sum|overall){_REST}|.+ {_TOTAL}:?", (np.sum, np.mean)),
    "Average": (rf"(average|avg|mean|median){_REST}", (np.mean, np.median)),
    "Spread": (r"(st(an)?d(ard)?\.? ?dev(iation)?|std|count)[.:]?", ()),
    "Max": (rf"max(imum)?{_REST}", (np.max,)),
    "Min": (rf"min(imum)?{_REST}", (np.min,)),
    "": ("", (np.sum,)),
}
_ANY_LABEL = "|".join(pattern for pattern, _ in _KINDS.values())
_MOST_CHECKED = 20  # columns, and rows of one kind


class Summaries:
    def __init__(self) -> None:
        self.rows: dict[tuple[str, int], list[Ints]] = defaultdict(list)  # by kind and column
        self.texts: dict[int, str] = {}  # the label of the first row of each
        self.has_words = False

    def note(self, first_row: int, labels: Sequence[pa.Array]) -> None:
        """Look at a block's columns of labels."""
        for at, cells in enumerate(labels):
            is_found = pc.invert(pc.binary_length(cells).cast(pa.bool_()))
            if np.frombuffer(cells.buffers()[2] or b"", np.uint8).max(initial=0) >= ord("A"):
                is_found, self.has_words = _matches(cells, _ANY_LABEL), True
            rows, cells = first_row + rows_where(is_found), cells.filter(is_found)
            for kind, (pattern, _) in _KINDS.items() if len(rows) else ():
                if len(own := rows_where(_matches(cells, pattern))):
                    self.rows[kind, at].append(rows[own])
                    self.texts[rows[own[0]]] = self.texts.get(rows[own[0]]) or str(cells[own[0]])

    def found(self, columns: Sequence[Array], n_rows: int) -> list[int]:
        """The summary rows, given the table's columns of numbers."""
        groups = {key: np.concatenate(rows) for key, rows in self.rows.items()}
        is_data, found = np.ones(n_rows, bool), set()
        for (kind, _), rows in groups.items():
            is_data[rows] &= not kind
        for (kind, at), rows in groups.items() if is_data.any() else ():
            is_foot = not is_data[rows[0] :].any() and len(rows) <= max(1, n_rows // 4)
            is_placed = is_foot and (kind == "Total" or (at == 0 and kind not in ("Max", "Min")))
            is_apart = kind == "Total" and 1 not in np.diff(rows)  # unlike a category
            is_placed |= is_apart and (at == 0 or not is_data[rows[-1] :].any())
            is_other = is_data & np.isin(np.arange(n_rows), rows, invert=True)
            filled = [v for v in columns[:_MOST_CHECKED] if not np.isnan(v[rows]).all()]
            n_agreeing = sum(_summarises(v, rows, is_other, kind, is_foot) for v in filled)
            # Years and rates do not add up, so a third of the columns is enough.
            if is_placed or kind == "Subtotal" or 3 * n_agreeing >= max(len(filled), 1):
                found.update(rows[:1000].tolist())
        if not found and columns and 2 * sum(map(self._ends_in_sum, columns)) >= len(columns):
            return [n_rows - 1]
        return sorted(found)

    def _ends_in_sum(self, values: Array) -> bool:
        """Whether the last value adds up the others, and is unlikely to do so by chance."""
        is_small = values.dtype.kind == "i" and values[-1] < 100
        if (is_small and self.has_words) or (values[:-1] >= values[-1]).any():
            return False
        is_long = np.count_nonzero(values) > (6 if is_small or self.has_words else 3)
        return bool(is_long) and math.isclose(values[-1], np.nansum(values[:-1], dtype=float))


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$", ignore_case=True)


def _summarises(values: Array, rows: Ints, is_other: Mask, kind: str, is_foot: bool) -> bool:
    """Whether most of `rows` summarise the other rows just above them, just below them, or all."""
    is_other = is_other & ~np.isnan(values)
    own, whole = values[rows], values[is_other]
    runs = np.split(whole, np.cumsum(is_other)[rows[: _MOST_CHECKED + 1]].tolist())
    # A value that many rows have equals a maximum or a mean by chance.
    is_common = len(np.unique(whole[:1000])) < min(3, len(whole))
    is_common |= not is_foot and np.isin(whole, own).sum() > len(own) + len(whole) // 50

    def agrees(value: float, part: Array, summary: Any) -> bool:
        if np.count_nonzero(part) < 2 or (is_common and summary is not np.sum):
            return False
        # It may be rounded at its last digit, and a named total may add up rounded parts.
        digits = next((n for n in range(9) if round(value, n) == value), 9)
        slack = 0.02 * abs(value) if summary is np.sum and kind else 0
        is_telling = kind or abs(value) > np.abs(part).max()  # as a row with no label must be
        return bool(is_telling) and abs(value - summary(part)) <= max(0.5 / 10**digits, slack)

    for summary in _KINDS[kind][1]:
        # Subtotals add up to the whole, however the rows are sorted.
        if summary is np.sum and 2 * len(own) <= len(whole) and agrees(own.sum(), whole, summary):
            return True
        checked = [
            any(agrees(value, part, summary) for part in (*runs[at : at + 2], whole))
            for at, value in enumerate(own[:_MOST_CHECKED].tolist())
        ]
        if 2 * sum(checked) > len(checked):
            return True
    return False
