"""Labels of any type as small integers, in sorted or categorical order."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import time
from functools import cached_property
from typing import Any

import numpy as np

from refold.data.containers import as_array
from refold.data.errors import InputError, listed, shown
from refold.data.kinds import Kind, kind_of
from refold.data.storage import categories, cells_of, is_pandas, texts_of, type_name, wrapped
from refold.data.times import in_coarsest_unit, read_times, sorts_by_spelling
from refold.data.types import Array, Container, Ints

_FEW_LEVELS = 4  # a scan for each of so few beats a sort or a table
_SHORT_COLUMN = 1000  # Python reads so many texts in the time that a library takes to start on them
_LONG_COLUMN = 10_000
_LONGEST_TEXT = 64  # bytes, in a text that is sorted as numbers


@dataclass(frozen=True, eq=False)
class Labels:
    """A column of labels, in which row i has `levels[codes[i]]`. Every level occurs."""

    codes: Ints
    levels: Array

    @property
    def n_levels(self) -> int:
        return len(self.levels)

    @cached_property
    def sizes(self) -> Ints:
        if self._is_scanned:
            return np.array(
                [np.count_nonzero(self.codes == level) for level in range(self.n_levels)]
            )
        return np.bincount(self.codes, minlength=self.n_levels)

    @property
    def _is_scanned(self) -> bool:
        return self.n_levels <= _FEW_LEVELS and len(self.codes) >= _LONG_COLUMN

    @cached_property
    def bounds(self) -> Ints:
        """Where each level starts in `order`: level k has `order[bounds[k]:bounds[k + 1]]`."""
        bounds = np.zeros(self.n_levels + 1, np.intp)
        np.add.accumulate(self.sizes, out=bounds[1:])
        return bounds

    @cached_property
    def order(self) -> Ints:
        """The rows sorted by level, and in their first order within each."""
        if self._is_scanned:
            return np.concatenate(list(map(self.rows, range(self.n_levels))))
        if self.n_levels <= 2**16:  # NumPy sorts 16-bit integers by radix, in linear time
            return self.codes.astype(np.uint16).argsort(kind="stable")
        # With its row in the last bits, each key is distinct, and suits NumPy's quickest sort.
        keys = self.codes.astype(np.uint64) << np.uint64(32)
        keys |= np.arange(len(keys), dtype=np.uint32)
        keys.sort()
        return keys.astype(np.uint32).astype(np.intp)

    @property
    def examples(self) -> Ints:
        """One row of each level."""
        rows = np.empty(self.n_levels, np.intp)
        rows[self.codes] = np.arange(len(self.codes))
        return rows

    def rows(self, level: int) -> Ints:
        """The rows of one level, in order."""
        if self.n_levels <= _FEW_LEVELS and "order" not in vars(self):
            return (self.codes == level).nonzero()[0]
        return self.order[self.bounds[level] : self.bounds[level + 1]]

    def take(self, rows: Ints) -> "Labels":
        """The labels of these rows, without the levels that no longer occur."""
        kept = _encode_array(self.codes[rows])
        return Labels(kept.codes, self.levels[kept.levels])

    def crossed(self, other: "Labels | None") -> "Labels":
        """One label for each pair that occurs, ordered by this label first."""
        if other is None:
            return self
        return _encode_array(self.codes.astype(np.int64) * other.n_levels + other.codes)

    def of_each(self, units: "Labels") -> "Labels | None":
        """The label of each level of `units`, or None if one of them has several."""
        codes = np.empty(units.n_levels, dtype=self.codes.dtype)
        codes[units.codes] = self.codes
        return Labels(codes, self.levels) if (codes[units.codes] == self.codes).all() else None

    def nested_and_spanning(
        self, others: Sequence["Labels"]
    ) -> tuple[list["Labels"], list["Labels"]]:
        """The `others` whose every level lies inside one of these levels, and the rest of them."""
        nested = [labels for labels in others if self.of_each(labels)]
        return nested, [labels for labels in others if labels not in nested]


def distinct(numbers: Ints) -> Ints:
    """The distinct integers in order. `np.unique` hashes them, up to seventy times more slowly."""
    ordered, is_new = np.sort(numbers), np.ones(len(numbers), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    return ordered[is_new]


def spelled_level(level: object, column: object) -> str:
    """A level in print. True and False say nothing alone, so they get their column's name."""
    needs_name = column is not None and str(level).casefold() in ("true", "false")
    return f"{column}={level}" if needs_name else str(level)


def encode(what: str, data: Container) -> Labels:
    """The labels in one column, which has no missing values."""
    data = as_array(what, data) if isinstance(data, list) else data
    if len(getattr(data, "shape", (0,))) != 1:
        raise InputError(f"{what} has the shape {data.shape}. Give one column.")
    kind, name = kind_of(what, data), type_name(data)
    if name in ("Categorical", "Enum"):
        codes, levels, are_listed = categories(data)
        used = _encode_array(codes)
        labels = Labels(used.codes, levels[used.levels])
        return labels if are_listed else _sorted(what, labels.codes, labels.levels)
    if kind is Kind.TEXT and len(data) <= _SHORT_COLUMN:
        texts = texts_of(data) if name else as_array(what, data).tolist()
        if set(map(type, present := set(texts))) == {str}:
            return _encode_items(texts, sorted(present))
    if kind is Kind.TEXT and is_pandas(data):
        codes, levels = data.factorize()
        return _sorted(what, codes, np.asarray(levels, dtype=object))
    if name == "String":
        return _encode_few_texts(wrapped(data)) or _encode_text_series(data)
    cells = as_array(what, data)
    is_time = kind in (Kind.TIME, Kind.DURATION)
    # Python takes the two passes of a zone's clock through one hour for equal times.
    if is_time and (cells.dtype != object or getattr(cells[0], "tzinfo", None)):
        return _encode_times(what, data)
    if cells.dtype.kind not in "OU":
        return _encode_array(cells)
    if kind is Kind.TEXT and (labels_found := _encode_few_texts(cells)):
        return labels_found
    items = cells.tolist()
    found = _encode_items(items, dict.fromkeys(items))
    # Periods and times of day keep their own spelling.
    if is_time and not (isinstance(items[0], time) or hasattr(items[0], "freqstr")):
        ranks = _encode_times(what, found.levels)
        return Labels(ranks.codes[found.codes], ranks.levels)
    return _sorted(what, found.codes, found.levels)


def _encode_items(items: list[Any], levels: Collection[Any]) -> Labels:
    code_of = {item: code for code, item in enumerate(levels)}
    codes = np.fromiter(map(code_of.__getitem__, items), np.intp, len(items))
    return Labels(codes, np.fromiter(levels, object, len(levels)))


def encode_time(what: str, data: Container) -> Labels:
    """Labels whose codes rise with time. A column with no order in time is refused."""
    labels, given = encode(what, data), kind_of(what, data)
    if given not in (Kind.CATEGORY, Kind.TEXT):
        return labels
    # The order in which plain categories are listed means nothing, so their values decide.
    kind = kind_of(what, labels.levels)
    if kind is Kind.CATEGORY:
        raise InputError(
            f"{what} has the label {shown(labels.levels[0])}, whose order in time is not clear. "
            "Convert it to dates, numbers or ordered categories."
        )
    sorts_as_it_is = kind is not Kind.TEXT or sorts_by_spelling(labels.levels)
    if sorts_as_it_is and given is Kind.TEXT:
        return labels
    ranks = (encode if sorts_as_it_is else _encode_times)(what, labels.levels)
    return Labels(ranks.codes[labels.codes], ranks.levels)


def _encode_times(what: str, data: Container) -> Labels:
    """Times as labels, whose levels are what the clock showed in the column's zone."""
    times = read_times(what, data)
    labels = _encode_array(times.instants)
    levels = labels.levels if times.utc is None else times.clock[labels.examples]
    return Labels(labels.codes, in_coarsest_unit(levels))


def _sorted(what: str, codes: Ints, levels: Array) -> Labels:
    """The labels renumbered, so that the levels are in sorted order."""
    if of_levels := _encode_many_texts(levels):
        return Labels(of_levels.codes[codes], of_levels.levels)
    try:
        order = np.argsort(levels)
    except TypeError:
        fault = f"{what} has labels that cannot be sorted ({listed(levels, most=3)})"
        raise InputError(f"{fault}. Convert them all to text or all to numbers.") from None
    ranks = np.empty(len(order), np.intp)
    ranks[order] = np.arange(len(order))
    return Labels(ranks[codes], levels[order])


def _encode_text_series(data: Container) -> Labels:
    """The labels of a series of text from polars or PyArrow."""
    present = wrapped(data).unique()
    if 4 * len(present) > len(data) and (labels := _encode_many_texts(cells_of(data))):
        return labels
    texts = present.sort().to_list()
    codes = wrapped(data).replace_strict(texts, list(range(len(texts)))).to_numpy()
    return Labels(codes, np.array(texts, dtype=object))


def _encode_many_texts(cells: Array) -> Labels | None:
    """The labels of many short texts, such as IDs, sorted as numbers of eight bytes at a time.

    UTF-8 sorts as Python's strings do, and NumPy sorts numbers many times faster than those.
    """
    if len(cells) < _LONG_COLUMN:
        return None
    try:
        joined = "\0".join([*cells.tolist(), ""]).encode()
    except (TypeError, UnicodeError):
        return None
    ends = np.flatnonzero(np.frombuffer(joined, np.uint8) == 0)
    lengths = np.diff(ends, prepend=-1) - 1
    if len(ends) != len(cells) or lengths.max() > _LONGEST_TEXT:
        return None
    word_at = np.ndarray(len(joined), ">u8", joined + bytes(8), strides=1)
    first_bytes = np.array([2**64 - 2 ** (64 - 8 * count) for count in range(9)], np.uint64)
    ranks = None
    for start in range(0, max(lengths.max(), 1), 8):
        n_left = np.maximum(lengths - start, 0)
        words = _encode_array(word_at[ends - n_left] & first_bytes.take(n_left, mode="clip"))
        ranks = ranks.crossed(words) if ranks else words
        if ranks.n_levels == len(cells):
            break
    assert ranks is not None
    return Labels(ranks.codes, cells[ranks.examples])


def _encode_few_texts(cells: Any) -> Labels | None:
    """The labels of a long column, if a glance at it finds them all. Comparing beats hashing.

    `cells` is an array, or a series in narwhals.
    """
    if len(cells) < _LONG_COLUMN:
        return None
    texts = sorted(set(np.asarray(cells[np.arange(0, len(cells), len(cells) // 256)]).tolist()))
    if len(texts) > _FEW_LEVELS:
        return None
    codes, n_found, is_array = np.zeros(len(cells), np.uint8), 0, isinstance(cells, np.ndarray)
    for code, text in enumerate(texts):
        is_level = cells == (np.array(text, cells.dtype) if is_array else text)
        n_found += int(np.count_nonzero(is_level) if is_array else is_level.sum())
        if code:
            codes += (is_level if is_array else is_level.to_numpy()).view(np.uint8) * np.uint8(code)
    return Labels(codes.astype(np.intp), np.array(texts, object)) if n_found == len(cells) else None


def _encode_array(cells: Array) -> Labels:
    """The labels in an array that NumPy can sort."""
    if cells.dtype.kind in "biu" and len(cells):
        low, high = int(cells.min()), int(cells.max())
        if high - low <= 12 * len(cells) and high < 2**63:  # dense enough to mark, not sort
            shifted = np.subtract(cells, low, dtype=np.intp, casting="unsafe")
            is_present = np.zeros(high - low + 1, bool)
            is_present[shifted] = True
            present, codes = np.flatnonzero(is_present), shifted
            if len(present) < len(is_present):
                ranks = np.empty(len(is_present), np.uint32)  # small, so as to stay in the cache
                ranks[present] = np.arange(len(present), dtype=np.uint32)
                codes[:] = ranks.take(shifted)
            return Labels(codes, (present + low).astype(cells.dtype))
    levels, codes = np.unique(cells, return_inverse=True)
    return Labels(codes, levels)
