"""Labels of any type as small integers, in sorted or categorical order."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refold.data.containers import as_array, is_pandas, is_plain, wrapped
from refold.data.errors import InputError, listed, shown
from refold.data.types import Array, Container, Ints


@dataclass(frozen=True, eq=False)
class Labels:
    """Row i has the label `levels[codes[i]]`. Every level occurs."""

    codes: Ints
    levels: Array

    @property
    def n_levels(self) -> int:
        return len(self.levels)

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.codes, minlength=self.n_levels)

    @cached_property
    def bounds(self) -> Ints:
        """Level k has the rows `order[bounds[k]:bounds[k + 1]]`."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    @cached_property
    def order(self) -> Ints:
        # NumPy sorts 16-bit integers by radix, in linear time.
        small = self.codes.astype(np.uint16) if self.n_levels <= 2**16 else self.codes
        return np.argsort(small, kind="stable")

    def rows(self, level: int) -> Ints:
        if self.n_levels <= 4:  # a few scans beat a sort
            return np.flatnonzero(self.codes == level)
        return self.order[self.bounds[level] : self.bounds[level + 1]]

    def take(self, rows: Ints) -> "Labels":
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


def encode(what: str, data: Container) -> Labels:
    """The labels in one column, which has no missing values."""
    if len(getattr(data, "shape", (0,))) != 1:
        raise InputError(f"{what} has the shape {data.shape}. Give one column.")
    if is_pandas(data) and data.dtype.kind not in "biuf":
        codes, levels = data.factorize()
        if data.dtype == "category":
            return _sorted(what, codes, np.asarray(levels), key=levels.codes)
        return _sorted(what, codes, np.asarray(levels))
    if not (is_plain(data) or is_pandas(data)) and data.dtype.to_python() is str:
        levels = wrapped(data).unique().sort().to_list()
        codes = wrapped(data).replace_strict(levels, list(range(len(levels)))).to_numpy()
        return Labels(codes, np.array(levels, dtype=object))
    cells = as_array(what, data)
    if cells.ndim != 1:
        raise InputError(f"{what} has the shape {cells.shape}. Give one column.")
    if cells.dtype.kind not in "OUT":
        return _encode_array(cells)
    items = cells.tolist()
    if not isinstance(items[0], Hashable):
        raise InputError(
            f"{what} holds {shown(items[0])} as one cell. Give a data frame or columns."
        )
    code_of = {item: code for code, item in enumerate(dict.fromkeys(items))}
    codes = np.fromiter(map(code_of.__getitem__, items), np.intp, len(items))
    return _sorted(what, codes, np.fromiter(code_of, object, len(code_of)))


def _sorted(what: str, codes: Ints, levels: Array, key: Ints | None = None) -> Labels:
    try:
        order = np.argsort(levels if key is None else key)
    except TypeError:
        examples = {type(level): level for level in levels}
        raise InputError(
            f"{what} has labels of mixed types ({listed(examples.values())}). "
            "Convert them all to text or all to numbers."
        ) from None
    return Labels(np.argsort(order)[codes], levels[order])


def _encode_array(cells: Array) -> Labels:
    if cells.dtype.kind in "biu" and len(cells):
        low, high = int(cells.min()), int(cells.max())
        if high - low <= 4 * len(cells) and high < 2**63:  # dense enough to count, not sort
            shifted = np.subtract(cells, low, dtype=np.intp, casting="unsafe")
            present = np.bincount(shifted) > 0
            codes = shifted if present.all() else (np.cumsum(present) - 1)[shifted]
            return Labels(codes, (np.flatnonzero(present) + low).astype(cells.dtype))
    levels, codes = np.unique(cells, return_inverse=True)
    return Labels(codes, levels)
