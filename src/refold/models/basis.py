"""The design matrix: how the columns of a table become the terms of a linear model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, groupby
from typing import Any, Self

import numpy as np

from refold.data.errors import InputError, in_column, whole_number
from refold.data.labels import Labels
from refold.data.limits import INDICATORS, STORED_VALUES, within_limit
from refold.data.messages import keyword
from refold.data.types import Array, Floats, Ints, Mask
from refold.engine.run import map_in_parts
from refold.models.columns import Columns, is_id
from refold.models.least_squares import centre, decompose, triangle
from refold.models.products import summed_products
from refold.models.terms import Terms

MAX_DEGREE = 50
_BLOCK_VALUES = 2**15  # few enough for the cache


@dataclass(frozen=True, eq=False)
class Indicators:
    """The columns of zeros and ones that stand for one text column."""

    levels: Array
    shares: Floats  # a row with an unknown level gets these in place of zeros and ones
    first: int = 1  # the first level that has a column: an intercept stands in for level 0

    @classmethod
    def of(cls, column: str, labels: Labels, shares: Floats, refuses_id: bool = True) -> Self:
        """The indicators of the levels that have weight, given each row's share of the weight."""
        if refuses_id and is_id(labels):
            raise InputError(
                f"{in_column(keyword('X'), column)} has {labels.n_levels:,} different texts in "
                f"{len(shares):,} rows, so it names the rows and cannot predict new ones. Leave it "
                "out, or convert it to numbers if it holds them."
            )
        totals: Array = np.bincount(labels.codes, shares)
        seen = np.flatnonzero(totals)
        return cls(labels.levels[seen], totals[seen])

    def __len__(self) -> int:
        return len(self.levels) - self.first

    def names(self, column: str) -> list[str]:
        levels = self.levels[self.first :]
        return [f"{column}[{'missing' if level is None else level}]" for level in levels]

    def codes(self, labels: Sequence[Any]) -> Ints:
        """The position of each label among the levels, or -1 for an unknown one."""
        code_of = {level: code for code, level in enumerate(self.levels.tolist())}
        return np.array([code_of.get(label, -1) for label in labels], int)

    def write(self, codes: Ints, out: Floats, rows: Ints) -> None:
        """Put the indicators of these codes in the given rows of `out`."""
        out[rows] = codes == np.arange(self.first, len(self.levels))[:, np.newaxis]
        out[np.ix_(rows, codes < 0)] = self.shares[self.first :, np.newaxis]


TextColumns = dict[int, Indicators]  # by the column's position


@dataclass(frozen=True, eq=False)
class Basis:
    """The terms of a linear model, and what they have learned from its training rows.

    The *working* terms are products of indicators and of (x - centre) / spread, so they stay well
    conditioned whatever the offsets and units of the columns. A text column has an indicator for
    each level but the first, and a level that was not seen counts as the average row's.
    """

    columns: list[str]
    centres: Floats  # of the numeric columns
    spreads: Floats
    text: TextColumns
    terms: Terms

    @classmethod
    def of(cls, columns: Columns, degree: int = 1, weights: Floats | None = None) -> "Basis":
        """The basis of `Linear`: indicators, and the powers of each numeric column."""
        degree = whole_number("degree", degree, 0, MAX_DEGREE)
        x = columns.numeric
        weights = np.ones(len(x)) if weights is None else weights
        shares = weights / weights.sum()
        text = {
            position: Indicators.of(columns.names[position], labels, shares, refuses_id=degree > 0)
            for position, labels in columns.text.items()
        }
        basis = cls(columns.names, *_centres_and_spreads(x, shares), text, Terms([]))
        if degree <= 1:
            return basis.with_powers(degree)
        x = x if weights.all() else x[weights > 0]
        return basis.with_powers(degree, ((x > x.min(axis=0)) & (x < x.max(axis=0))).any(axis=0))

    @classmethod
    def linear(
        cls, columns: list[str], centres: Floats, spreads: Floats, text: TextColumns | None = None
    ) -> "Basis":
        """The basis of degree 1 with these centres, spreads and levels."""
        basis = cls(columns, centres, spreads, text or {}, Terms.interactions(len(columns), 1))
        return basis.with_powers(1) if text else basis

    def with_powers(self, degree: int, curved: Mask | None = None) -> "Basis":
        """The basis of each column's indicators or powers, column after column.

        `curved` marks the numeric columns with more than two values. The others get only their
        first power, since higher ones would repeat it.
        """
        if degree <= 1 and not self.text:  # the commonest case, with no work for each column
            return replace(self, terms=Terms.interactions(len(self.columns), degree))
        highest = [degree] * len(self.centres)
        if curved is not None:
            highest = [degree if is_curved else min(degree, 1) for is_curved in curved.tolist()]
        highest += [min(degree, 1)] * (len(self._origins) - len(highest))
        order = self._origins.argsort(kind="stable")
        return replace(self, terms=Terms.powers(tuple(order.tolist()), tuple(highest)))

    def with_interactions(self, degree: int, distinct: bool = False) -> "Basis":
        """The basis of every product of up to `degree` encoded columns."""
        return replace(self, terms=Terms.interactions(len(self._origins), degree, distinct))

    def up_to(self, degree: int) -> "Basis":
        """The basis without its terms of a higher degree."""
        return replace(self, terms=self.terms.take(self.terms.degrees <= degree))

    def select(self, support: Mask) -> "Basis":
        """The basis of degree 1 for a table that has only the columns that `support` marks."""
        numeric, position = np.delete(support, list(self.text)), np.cumsum(support) - 1
        text = {int(position[old]): each for old, each in self.text.items() if support[old]}
        columns = list(compress(self.columns, support))
        return Basis.linear(columns, self.centres[numeric], self.spreads[numeric], text)

    @cached_property
    def _origins(self) -> Ints:
        """The position of the column that each encoded column came from."""
        positions = np.arange(len(self.columns))
        if not self.text:
            return positions
        indicators = [np.full(len(each), position) for position, each in self.text.items()]
        return np.concatenate([np.delete(positions, list(self.text)), *indicators])

    def _encoded(self, numeric: Floats, indicator: float) -> Floats:
        """A value for each encoded column, from those of the numeric columns."""
        n_indicators = len(self._origins) - len(numeric)
        return np.append(numeric, np.full(n_indicators, indicator)) if n_indicators else numeric

    @cached_property
    def sources(self) -> Ints:
        """The position of the column that each term came from; for an interaction, of one."""
        return self._origins[self.terms.first_columns]

    @cached_property
    def is_indicator(self) -> Mask:
        return (self.terms.degrees == 1) & (self.terms.first_columns >= len(self.centres))

    @cached_property
    def units(self) -> Floats:
        """What each working term was divided by."""
        return self.terms.at(self._encoded(self.spreads, 1.0))

    @property
    def names(self) -> list[str]:
        """The name of each term, such as "weight^2", "League[N]" or "weight:League[N]"."""
        encoded = [name for position, name in enumerate(self.columns) if position not in self.text]
        for position, indicators in self.text.items():
            encoded += indicators.names(self.columns[position])

        def name(term: tuple[int, ...]) -> str:
            powers = [(encoded[column], len(list(repeats))) for column, repeats in groupby(term)]
            return ":".join(text if power == 1 else f"{text}^{power}" for text, power in powers)

        return [encoded[term[0]] if len(term) == 1 else name(term) for term in self.terms.products]

    def split(self, columns: Columns) -> tuple[Floats, list[Ints]]:
        """The standardised numeric columns, and the `Indicators.codes` of each text column."""
        if columns.text.keys() != self.text.keys():
            name = self.columns[min(columns.text.keys() ^ self.text.keys())]
            raise InputError(
                f"{in_column(keyword('X'), name)} held text in the fit and numbers now, or the "
                "reverse. Give it the same type in both."
            )
        x, text = columns.numeric, columns.text.items()
        if self.terms.is_hierarchy:  # any other terms are of the columns as they are
            x = _standardised(x, self.centres, self.spreads)
        return x, [self.text[j].codes(labels.levels.tolist())[labels.codes] for j, labels in text]

    def expand(self, columns: Columns) -> Floats:
        """The design matrix of the working terms, without a column for the intercept."""
        x, all_codes = self.split(columns)
        if not self.terms.is_hierarchy:
            return self._any_products(x, all_codes)
        if not self.text or not self.terms:
            return self.numeric_terms(x)
        remedy = "Merge rare levels, or leave out the text column that has the most."
        within_limit("Rows × levels", len(x) * int(self.is_indicator.sum()), INDICATORS, remedy)
        values, is_plain = _room_for(self.terms, len(x)), self.terms.degrees == 1
        values[is_plain & ~self.is_indicator] = x.T
        for position, codes in zip(columns.text, all_codes, strict=True):
            rows = np.flatnonzero(is_plain & (self.sources == position))
            self.text[position].write(codes, values, rows)
        return self.terms.multiply(values).T

    def _any_products(self, x: Floats, all_codes: list[Ints]) -> Floats:
        """The design matrix of terms whose divisors need not be terms."""
        remedy = "Put a column with many levels after | in a formula, as a fixed effect."
        width = len(self.terms) + len(self._origins) if self.text else 0
        within_limit("Rows × levels", len(x) * width, 2 * INDICATORS, remedy)
        encoded = list(x.T)
        for indicators, codes in zip(self.text.values(), all_codes, strict=True):
            block = np.empty((len(indicators), len(x)))
            indicators.write(codes, block, np.arange(len(block)))
            encoded += list(block)
        values = _room_for(self.terms, len(x))

        def fill(part: slice) -> None:
            for row, term in zip(values[part], self.terms.products[part], strict=True):
                row[:] = encoded[term[0]] if term else 1
                for column in term[1:]:
                    row *= encoded[column]

        map_in_parts(fill, len(values), 16 * len(x))
        return values.T

    def numeric_terms(self, x: Floats) -> Floats:
        """The terms of the standardised numeric columns. No interaction may involve text."""
        if self.terms.degree <= 1:
            return x if self.terms else x[:, :0]
        terms = self.terms.take(~self.is_indicator) if self.text else self.terms
        values = _room_for(terms, len(x))
        values[terms.degrees == 1] = x.T
        return terms.multiply(values).T

    def predict(self, columns: Columns, working: Floats) -> Floats:
        """The fitted values for working coefficients, intercept first, of a basis of powers."""
        if not self.text or not self.terms:
            return self._predict_numeric(columns, working)
        # Each level's effect is looked up, so that no indicators are formed.
        (x, all_codes), slopes = self.split(columns), working[1:]
        fitted = self.numeric_terms(x) @ slopes[~self.is_indicator] + working[0]
        for position, codes in zip(columns.text, all_codes, strict=True):
            effects = np.insert(slopes[self.sources == position], 0, 0.0, axis=0)
            average = self.text[position].shares @ effects  # for the code -1
            fitted += np.concatenate([effects, average[np.newaxis]])[codes]
        return fitted

    def _predict_numeric(self, columns: Columns, working: Floats) -> Floats:
        """In parts, so that the terms of many rows are never held at once."""
        fitted = np.empty((len(columns.numeric), *working.shape[1:]))

        def fill(part: slice) -> None:
            some = columns if part.stop - part.start == len(fitted) else columns.take(part)
            np.add(self.expand(some) @ working[1:], working[0], fitted[part])

        map_in_parts(fill, len(fitted), 16 * len(working))
        return fitted

    def shifted(self, coefficients: Floats, steps: Floats) -> Floats:
        """As `Terms.shifted`, with a step for each numeric column."""
        return self.terms.shifted(coefficients, self._encoded(steps, 0.0))

    def reported(self, working: Floats) -> Floats:
        """Coefficients of the raw terms in the columns' units, from those of the working terms.

        The map is linear, and acts on the last axis, which has the intercept first.
        """
        return self.shifted(working / np.append(1.0, self.units), -self.centres)

    def check_powers(self, columns: Columns, weights: Floats) -> None:
        """Refuse a degree whose powers differ in the data, but not beyond rounding."""
        for j, x in enumerate(self.split(columns)[0][weights > 0].T):
            degree = min(self.terms.degree, len(np.unique(x)) - 1)
            centred = triangle(np.vander(x, degree + 1, increasing=True))[1:, 1:]
            if degree >= 3 and decompose(centred).rank < degree:
                column = in_column(keyword("X"), self.columns[self._origins[j]])
                raise InputError(
                    f"degree={self.terms.degree} is too high for {column}, whose powers cannot be "
                    "told apart in double precision. Lower it, or transform the column."
                )


def _standardised(x: Floats, centres: Floats, spreads: Floats) -> Floats:
    """(x - centres) / spreads, in one pass over a large matrix."""
    if x.size <= 4 * _BLOCK_VALUES or not x.flags.c_contiguous:
        x = x - centres
        x /= spreads
        return x
    out, size = np.empty(x.shape), max(_BLOCK_VALUES // len(centres), 1)
    # Broadcasting would start a new inner loop for each row, which is slow if rows are short.
    centres, spreads = np.tile(centres, (size, 1)), np.tile(spreads, (size, 1))

    def fill(part: slice) -> None:
        for start in range(0, len(x), size)[part]:
            block = out[start : start + size]
            np.subtract(x[start : start + size], centres[: len(block)], out=block)
            block /= spreads[: len(block)]

    map_in_parts(fill, -(-len(x) // size), 2 * centres.nbytes)
    return out


def _room_for(terms: Terms, n_rows: int) -> Floats:
    """An empty design matrix, transposed."""
    within_limit("Rows × terms", n_rows * len(terms), STORED_VALUES, "Lower the degree.")
    return np.empty((len(terms), n_rows))


def _centres_and_spreads(x: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Each column's mean, exact for a constant, and its rough mean absolute deviation.

    The deviation comes from a sample of the rows, unless the column is constant in that sample.
    """
    counted = None if shares.min() > 0 else np.flatnonzero(shares > 0)
    step = 1 + len(x if counted is None else counted) // (1024 if x.shape[1] < 100 else 64)
    sample = x[::step].copy() if counted is None else x[counted[::step]]
    centres = summed_products(x, shares)
    flat = (sample == sample[0]).all(axis=0)
    sample -= centres
    spreads = np.abs(sample, out=sample).mean(axis=0)
    if flat.any():
        deviations = x[:, flat]
        centres[flat] = centre(deviations, shares)
        spreads[flat] = shares @ np.abs(deviations)
    return centres, np.where(spreads > 0, spreads, 1)
