"""Rows that summarise other rows, such as totals and averages, and so are not data.

A label alone proves little, since a shop may be called Max. It needs a telling place in the table,
or numbers that are the summary which it names. Without a known label, only exact sums count.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refold.cli.readers.cells import rows_where
from refold.data.types import Array, Ints, Mask

_MOST_LISTED = 1000  # rows in one message
_MOST_CHECKED = 20  # columns, and rows with one label
_LONGEST_RUN = 1000  # rows above a subtotal that has no known label
_ROUNDED_SUM = 0.02  # the error of a total that adds up rounded parts, or is itself rounded

Summary = Callable[[Array], Any]


class SummaryLabel(NamedTuple):
    """A kind of label that marks a summary row, such as "Total" or "Average"."""

    pattern: str  # of the whole cell, in any letter case
    summaries: tuple[Summary, ...]  # what the row's numbers may be
    is_bare: bool = False  # whether it has no other words, as "Total Recall" has


def _alone(words: str, *summaries: Summary) -> SummaryLabel:
    """A label of one of these words, with at most a remark in brackets or a period after it."""
    pattern = rf"[[:punct:] ]*({words})( \(.*\)|[\dQ/ _-]+)?[[:punct:] ]*"
    return SummaryLabel(pattern, summaries, is_bare=True)


def _in_phrase(words: str, *summaries: Summary) -> SummaryLabel:
    """A label that starts or ends with one of these words."""
    return SummaryLabel(rf"({words})([ .:(_-].*)?|\S+ ({words}):?", summaries)


_TOTALS = r"(grand[ -]?)?(totals?|totale|totaal|summe|gesamt|итого|合計|合计|总计|합계)"
_SUMS, _MEANS = "all|sum|overall", "average|avg|mean|median|mittelwert|durchschnitt|moyenne"
_BLANK = SummaryLabel("", (np.sum,))
_TOTAL = _alone(_TOTALS, np.sum, np.mean)  # a total of rates is their mean
_SUBTOTAL = SummaryLabel(r"(grand|sub)[ -]?total.*", ())
_LABELS = (
    _BLANK,
    _TOTAL,
    _SUBTOTAL,
    *map(_alone, (_SUMS, _MEANS, r"st(an)?d(ard)?\.? ?dev(iation)?|std", "count")),
    _in_phrase(_TOTALS, np.sum),
    _in_phrase(_SUMS, np.sum, np.mean),
    _in_phrase(_MEANS, np.mean, np.median),
    _in_phrase("max|maximum", np.max),
    _in_phrase("min|minimum", np.min),
)
_ANY_LABEL = "|".join(label.pattern for label in _LABELS)


class Summaries:
    """Notes the rows with such labels as the file is read, and judges them once it is."""

    def __init__(self) -> None:
        # The rows that have each label in each column, a block at a time.
        self.rows: dict[tuple[SummaryLabel, int], list[Ints]] = defaultdict(list)
        self.texts: dict[int, str] = {}  # how the first row of each is spelled
        self.has_words = False  # whether any row has a label at all

    def note(self, first_row: int, columns: Sequence[pa.Array]) -> None:
        """Note the labelled rows of a block, given the columns that may hold labels."""
        for at, cells in enumerate(columns):
            # Matching is slow, so one search leaves the few cells that are worth telling apart.
            if _has_letters(cells):
                self.has_words = True
                is_labelled = _matches(cells, _ANY_LABEL)
            else:
                is_labelled = pc.invert(pc.binary_length(cells).cast(pa.bool_()))  # is blank
            if not is_labelled.true_count:
                continue
            rows, cells = first_row + rows_where(is_labelled), cells.filter(is_labelled)
            for label in _LABELS:
                if len(matching := rows_where(_matches(cells, label.pattern))):
                    self.rows[label, at].append(rows[matching])
                    if label is not _BLANK:
                        self.texts.setdefault(rows[matching[0]], cells[matching[0]].as_py())

    def found(self, amounts: Sequence[Array], n_rows: int) -> list[int]:
        """The summary rows, given the table's columns of numbers."""
        amounts = amounts[:_MOST_CHECKED]
        candidates = {key: np.concatenate(rows) for key, rows in self.rows.items()}
        is_data = np.ones(n_rows, bool)
        for (label, _), rows in candidates.items():
            if label is not _BLANK:  # most blanks are only missing labels
                is_data[rows] = False
        if not is_data.any():
            return []
        found: set[int] = set()
        for (label, at), rows in candidates.items():
            if _is_placed(label, at, rows, is_data) or _adds_up(label, rows, is_data, amounts):
                found.update(rows[:_MOST_LISTED].tolist())
        return sorted(found)[:_MOST_LISTED] or self._unlabelled(amounts)

    def _unlabelled(self, amounts: Sequence[Array]) -> list[int]:
        """Rows that are exact sums in half of the columns, and are unlikely to be by chance."""
        agreeing: dict[tuple[int, ...], list[Array]] = defaultdict(list)
        for values in amounts:
            agreeing[tuple(_closing_sums(values))].append(values)
        for rows, columns in agreeing.items():
            if rows and 2 * len(columns) >= len(amounts) and self._is_unlikely(list(rows), columns):
                return list(rows)
        return []

    def _is_unlikely(self, rows: list[int], columns: list[Array]) -> bool:
        """Whether the sums are unlikely by chance, as more digits and more parts make them."""
        sums = {value for values in columns for value in values[rows].tolist()}
        n_digits = sum(len(f"{value:.10g}".replace(".", "").lstrip("0")) for value in sums)
        if len(sums) > 1 and n_digits >= 2 * len(sums):
            return True
        if len(rows) > 1:  # doses of 10, 20, 30, 10, 20, 30 have the same sum each time
            return False
        n_parts = np.count_nonzero(columns[0]) - 1
        if n_parts >= 6:
            return n_digits >= 2
        # A last row with an ordinary name, in a short table, is more likely to be data.
        return bool(n_parts >= 3 and n_digits >= 3 and not self.has_words)


def _has_letters(cells: pa.Array) -> bool:
    """Whether any cell has a letter. In UTF-8, digits and signs come before "A", letters after."""
    return bool(np.frombuffer(cells.buffers()[2] or b"", np.uint8).max(initial=0) >= ord("A"))


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$", ignore_case=True)


def _is_placed(label: SummaryLabel, column: int, rows: Ints, is_data: Mask) -> bool:
    """Whether the label and its place are proof enough, whatever the numbers are."""
    ends_table = not is_data[rows[-1] :].any()
    if label is not _TOTAL:
        is_foot = label.is_bare and len(rows) == 1 and column == 0 and ends_table
        return is_foot or label is _SUBTOTAL
    if 1 in np.diff(rows):  # a category called Total sooner or later comes twice running
        return False
    is_lone_inner_row = len(rows) == 1 and rows[0] > 0  # such as a firm of that name
    return ends_table or (column == 0 and not is_lone_inner_row)


def _adds_up(label: SummaryLabel, rows: Ints, is_data: Mask, amounts: Sequence[Array]) -> bool:
    """Whether the rows summarise a third of the columns. Years and rates need not add up."""
    is_other = is_data.copy()
    is_other[rows] = False
    filled = [values for values in amounts if not np.isnan(values[rows]).all()]
    n_agreeing = sum(
        any(_summarises(summary, label, values, rows, is_other) for summary in label.summaries)
        for values in filled
    )
    return n_agreeing > 0 and 3 * n_agreeing >= len(filled)


def _summarises(
    summary: Summary, label: SummaryLabel, values: Array, rows: Ints, is_other: Mask
) -> bool:
    """Whether most of `rows` summarise the other rows just above them, just below them, or all."""
    is_foot = not is_other[rows[0] :].any()
    is_other = is_other & ~np.isnan(values)
    claimed, others = values[rows], values[is_other]
    if summary is not np.sum and _are_common(claimed, others, is_foot):
        return False

    def agrees(value: float, part: Array) -> bool:
        if np.count_nonzero(part) < 2:
            return False
        if label is _BLANK and abs(value) <= np.abs(part).max():  # a sum stands out from its parts
            return False
        n_decimals = next((n for n in range(9) if round(value, n) == value), 9)
        tolerance = 0.5 / 10**n_decimals
        if summary is np.sum and label is not _BLANK:
            tolerance = max(tolerance, _ROUNDED_SUM * abs(value))
        return bool(abs(value - summary(part)) <= tolerance)

    # Subtotals, each of two rows or more, add up to the whole however the rows are sorted.
    if summary is np.sum and 2 * len(claimed) <= len(others) and agrees(claimed.sum(), others):
        return True
    runs = np.split(others, np.cumsum(is_other)[rows[: _MOST_CHECKED + 1]].tolist())
    checked = [
        any(agrees(value, part) for part in (runs[at], runs[at + 1], others))
        for at, value in enumerate(claimed[:_MOST_CHECKED].tolist())
    ]
    return 2 * sum(checked) > len(checked)


def _are_common(claimed: Array, others: Array, is_foot: bool) -> bool:
    """Whether so many rows have these values that they equal a maximum or a mean by chance."""
    if len(np.unique(others[:1000])) < min(3, len(others)):  # such as 0 and 1
        return True
    if not is_foot and len(claimed) == 1 and claimed[0] in range(10):  # one digit agrees too easily
        return True
    # Each true maximum repeats one row, and one row in fifty may tie with it.
    return not is_foot and bool(np.isin(others, claimed).sum() > len(claimed) + len(others) // 50)


def _closing_sums(values: Array) -> list[int]:
    """If the column is nothing but runs of rows that each end with their sum, those last rows."""
    rows: list[int] = []
    last = len(values) - 1
    while last >= 0 and len(rows) < _MOST_LISTED:
        total, above = values[last], values[max(0, last - _LONGEST_RUN) : last]
        is_sum = np.isclose(np.nancumsum(above[::-1], dtype=float), total, rtol=1e-9, atol=0)
        if is_sum.any():
            first = last - 1 - int(np.flatnonzero(is_sum)[-1])
        elif not rows and np.isclose(np.nansum(values[:last], dtype=float), total, 1e-9, 0):
            first = 0
        else:
            return []
        # One part alone equals its sum. Centred values add up to zero, and so prove nothing.
        if total <= 0 or (values[first:last] >= total).any():
            return []
        rows.append(last)
        last = first - 1
    return rows[::-1]
