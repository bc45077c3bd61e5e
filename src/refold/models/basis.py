"""The terms of a linear model: powers of numeric columns, and indicators of text columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from refold.data.containers import column_names, is_table, n_rows
from refold.data.errors import InputError, shown, whole_number
from refold.data.kinds import Kind, kind_of
from refold.data.labels import Labels, encode
from refold.data.limits import INDICATORS, STORED_VALUES, within_limit
from refold.data.storage import is_pandas, wrapped
from refold.data.types import Array, Container, Floats, Ints, Mask
from refold.data.values import missing_rows, numbers
from refold.models.least_squares import RANK_TOLERANCE, centre, triangle

MAX_DEGREE = 50
# A text column with more levels than this, and nearly one for each row, is an ID.
_ID_LEVELS, _ID_SHARE = 1000, 0.9


@dataclass(frozen=True, eq=False)
class Columns:
    """A table as its numeric columns, side by side, and its text columns by position."""

    names: list[str]
    numeric: Floats
    text: dict[int, Labels]

    def take(self, rows: Any) -> "Columns":
        text = {position: labels.take(rows) for position, labels in self.text.items()}
        return Columns(self.names, self.numeric[rows], text)


def read_columns(X: Container, check: bool = True) -> Columns:
    """Split a frame or a 2-D array. `check` refuses missing and infinite cells."""
    keys = column_names(X) if is_table(X) else range(X.shape[1])
    names, numeric = names_of(keys), X
    text: dict[int, Labels] = {}
    if not _all_numeric(X):
        cells = [X[key] if is_table(X) else X[:, key] for key in keys]
        numeric = np.empty((len(cells), n_rows(X))).T
        for position, values in enumerate(cells):
            what = f"X (column {shown(names[position])})"
            # Dates would be a level each, which nobody means, so `numbers` refuses them.
            if kind_of(what, values) not in (Kind.TEXT, Kind.CATEGORY, Kind.ORDERED):
                numeric[:, position - len(text)] = numbers(what, values)
            else:
                _refuse_missing(what, values)
                text[position] = encode(what, values)
        numeric = numeric[:, : len(cells) - len(text)]
    numeric = np.asarray(numeric, dtype=np.float64)
    if check and missing_rows("X", numeric) is not None:
        for name, values in zip(np.delete(names, list(text)), numeric.T, strict=True):
            _refuse_missing(f"X (column {shown(name)})", values)
    return Columns(names, numeric, text)


def names_of(keys: Iterable[Any]) -> list[str]:
    return [key if isinstance(key, str) else f"x{key}" for key in keys]


def _all_numeric(X: Container) -> bool:
    if not is_table(X):
        return X.dtype.kind in "biuf"
    if isinstance(X, Mapping):
        return False  # its columns must be put side by side
    if is_pandas(X):
        return all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in set(X.dtypes))
    return all(kind.is_float() or kind.is_integer() for kind in wrapped(X).schema.dtypes())


def _refuse_missing(what: str, values: Container) -> None:
    missing = missing_rows(what, values)
    if missing is not None:
        raise InputError(
            f"{what} has a missing value (NaN) in row {missing.argmax()}. "
            "Fill it in, or drop the row."
        )


def is_id(labels: Labels) -> bool:
    return labels.n_levels > max(_ID_LEVELS, _ID_SHARE * len(labels.codes))


@dataclass(frozen=True, eq=False)
class Basis:
    """Working terms that stay well conditioned whatever the offsets and units of the columns.

    A numeric column x gives the powers of (x - centre) / spread, or only the first if it has just
    two values. A text column gives an indicator for each level but the first; a level that was not
    seen counts as the average row's.
    """

    columns: list[str]
    degree: int
    centres: Floats  # of the numeric columns
    spreads: Floats
    curved: Mask  # has more than two values
    levels: dict[int, Array]  # of the text columns, by position
    shares: dict[int, Array]

    @classmethod
    def of(cls, columns: Columns, degree: int = 1, weights: Floats | None = None) -> "Basis":
        degree = whole_number("degree", degree, 0, MAX_DEGREE)
        x = columns.numeric
        weights = np.ones(len(x)) if weights is None else weights
        shares = weights / weights.sum()
        centres, spreads = _centres_and_spreads(x, shares)
        levels, level_shares = {}, {}
        for position, labels in columns.text.items():
            if degree and is_id(labels):
                raise InputError(
                    f"X (column {shown(columns.names[position])}) has {labels.n_levels:,} "
                    f"different texts in {len(x):,} rows, so it names the rows and cannot predict "
                    "new ones. Leave it out, or convert it to numbers if it holds them."
                )
            totals = np.bincount(labels.codes, shares)
            seen = np.flatnonzero(totals)[: None if degree else 1]  # degree 0 is the mean alone
            levels[position], level_shares[position] = labels.levels[seen], totals[seen]
        curved = np.ones(len(centres), dtype=bool)
        if degree > 1:
            x = x if weights.all() else x[weights > 0]
            curved = ((x > x.min(axis=0)) & (x < x.max(axis=0))).any(axis=0)
        return cls(columns.names, degree, centres, spreads, curved, levels, level_shares)

    @cached_property
    def sources(self) -> Ints:
        """The position of the column that each term came from."""
        widths = np.empty(len(self.columns), dtype=int)
        widths[self._numeric] = np.where(self.curved, self.degree, min(self.degree, 1))
        widths[list(self.levels)] = [len(levels) - 1 for levels in self.levels.values()]
        return np.repeat(np.arange(len(self.columns)), widths)

    @cached_property
    def _numeric(self) -> Ints:
        return np.delete(np.arange(len(self.columns)), list(self.levels))

    @cached_property
    def _powers(self) -> Ints:
        """The terms of each numeric column, by power. -1 marks a power that it does not have."""
        powers = np.searchsorted(self.sources, self._numeric)[:, None] + np.arange(self.degree)
        powers[~self.curved, 1:] = -1
        return powers

    @cached_property
    def exponents(self) -> Ints:
        """The power in each term; 1 for an indicator."""
        exponents = np.ones(len(self.sources) + 1, dtype=int)
        exponents[self._powers] = np.arange(1, self.degree + 1)
        return exponents[:-1]

    @cached_property
    def units(self) -> Floats:
        """What each working term was divided by."""
        spreads = np.ones(len(self.columns))
        spreads[self._numeric] = self.spreads
        return spreads[self.sources] ** self.exponents

    @property
    def names(self) -> list[str]:
        levels = {position: iter(levels[1:]) for position, levels in self.levels.items()}
        return [
            self.columns[source]
            + (f"[{next(levels[source])}]" if source in levels else f"^{power}" * (power > 1))
            for source, power in zip(self.sources.tolist(), self.exponents.tolist(), strict=True)
        ]

    @cached_property
    def is_indicator(self) -> Mask:
        return np.isin(self.sources, list(self.levels))

    def codes(self, columns: Columns) -> list[Ints]:
        """For each text column, each row's place among the levels, or -1 for one not seen."""
        self._check_kinds(columns)
        found = []
        for position, labels in columns.text.items():
            code_of = {level: code for code, level in enumerate(self.levels[position].tolist())}
            known = np.array([code_of.get(level, -1) for level in labels.levels.tolist()])
            found.append(known[labels.codes])
        return found

    def _check_kinds(self, columns: Columns) -> None:
        if columns.text.keys() != self.levels.keys():
            name = self.columns[min(columns.text.keys() ^ self.levels.keys())]
            raise InputError(
                f"X (column {shown(name)}) held text in the fit and numbers now, or the reverse. "
                "Give it the same type in both."
            )

    def powers(self, columns: Columns) -> Floats:
        """The working terms of the numeric columns alone."""
        names = [self.columns[position] for position in self._numeric]
        numeric = replace(self, columns=names, levels={}, shares={})
        return numeric.expand(Columns(names, columns.numeric, {}))

    def predict(self, columns: Columns, working: Floats) -> Floats:
        """The fitted values for coefficients of the working terms, intercept first."""
        if not self.levels:
            return self.expand(columns) @ working[1:] + working[0]
        codes, slopes = self.codes(columns), working[1:]
        fitted = self.powers(columns) @ slopes[~self.is_indicator] + working[0]
        for position, own in zip(columns.text, codes, strict=True):
            effects = np.insert(slopes[self.sources == position], 0, 0.0, axis=0)
            average = self.shares[position] @ effects  # for the code -1
            fitted += np.concatenate([effects, average[np.newaxis]])[own]
        return fitted

    def expand(self, columns: Columns) -> Floats:
        """The working terms of each row, without a column for the intercept."""
        self._check_kinds(columns)
        x = columns.numeric - self.centres
        x /= self.spreads
        if self.degree == 1 and not self.levels:
            return x
        if self.levels:
            remedy = "Merge rare levels, or leave out the text column that has the most."
            within_limit("Rows × levels", len(x) * int(self.is_indicator.sum()), INDICATORS, remedy)
        within_limit("Rows × terms", len(x) * len(self.sources), STORED_VALUES, "Lower the degree.")
        terms = np.empty((len(self.sources) + 1, len(x)))  # the last takes the absent powers
        power: Any = 1.0
        for positions in self._powers.T:
            terms[positions] = power = power * x.T
        for position, codes in zip(columns.text, self.codes(columns), strict=True):
            rows = np.flatnonzero(self.sources == position)
            terms[rows] = codes == np.arange(1, len(rows) + 1)[:, np.newaxis]
            terms[np.ix_(rows, codes < 0)] = self.shares[position][1:, np.newaxis]
        return terms[:-1].T

    def check_powers(self, columns: Columns, weights: Floats) -> None:
        """Refuse a degree whose powers differ in the data, but not beyond rounding."""
        names = np.delete(self.columns, list(self.levels))
        standardised = (columns.numeric[weights > 0] - self.centres) / self.spreads
        for name, x in zip(names, standardised.T, strict=True):
            degree = min(self.degree, len(np.unique(x)) - 1)
            if degree < 3:
                continue
            factor = triangle(np.vander(x, degree + 1, increasing=True))[1:, 1:]
            if np.linalg.cond(factor / np.linalg.norm(factor, axis=0)) * RANK_TOLERANCE > 1:
                raise InputError(
                    f"degree={self.degree} is too high for X (column {shown(name)}), whose powers "
                    "cannot be told apart in double precision. Lower it, or transform the column."
                )

    def reported(self, working: Floats) -> Floats:
        """Coefficients of raw powers in the columns' own units, from those of the working terms.

        The map is linear, and acts on the last axis, which has the intercept first.
        """
        return self.moved(working / np.append(1.0, self.units), -self.centres)

    def moved(self, coefficients: Floats, steps: Floats) -> Floats:
        """Coefficients of the powers of u - step, from those of u, by Horner's scheme."""
        moved = np.concatenate([coefficients, np.zeros_like(coefficients[..., :1])], axis=-1)
        intercept, slopes = moved[..., :1], moved[..., 1:]
        powers = slopes[..., self._powers]
        for lowest in range(self.degree):
            for power in range(self.degree - 1, lowest - 1, -1):
                if power:
                    powers[..., power - 1] += steps * powers[..., power]
                else:
                    intercept += powers[..., 0] @ steps[:, np.newaxis]
        slopes[..., self._powers] = powers
        return moved[..., :-1]


def _centres_and_spreads(x: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Means, exact for constants, and rough spreads: a sample's, where it shows any."""
    counted, size = np.flatnonzero(shares > 0), 1024 if x.shape[1] < 100 else 64
    centres, sample = shares @ x, x[counted[:: 1 + len(counted) // size]]
    spreads = np.abs(sample - centres).mean(axis=0)
    if (flat := (sample == sample[0]).all(axis=0)).any():
        deviations = x[:, flat]
        centres[flat] = centre(deviations, shares)
        spreads[flat] = shares @ np.abs(deviations)
    return centres, np.where(spreads > 0, spreads, 1)
