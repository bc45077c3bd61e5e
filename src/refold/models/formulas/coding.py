"""A formula compiled to a `Basis`, with the levels, centres and knots that some rows gave."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain, combinations, product

import numpy as np

from refold.data.errors import InputError, listed, shown, suggestion
from refold.data.labels import Labels
from refold.data.limits import FORMULA_TERMS, within_limit
from refold.data.messages import tagged
from refold.data.types import Floats, Mask
from refold.engine.run import map_in_parts
from refold.models.basis import Basis, Indicators
from refold.models.columns import Columns
from refold.models.formulas.factors import Factor, FactorReader
from refold.models.formulas.parser import ParsedFormula, Product
from refold.models.formulas.transforms import Expansion
from refold.models.glm.matrix import FormulaTerm, ModelMatrix
from refold.models.terms import Term, Terms

Values = Mapping[Factor, Floats | Labels]


@dataclass(frozen=True, eq=False)
class Coding:
    """How a table becomes a formula's matrix.

    The basis has a column for every level and leaves numbers as they are. Its terms pick the
    products that the formula asks for, and the empty product is the intercept.
    """

    formula: ParsedFormula
    expansions: dict[Factor, Expansion]
    categorical: frozenset[Factor]
    basis: Basis
    names: tuple[str, ...]
    terms: tuple[FormulaTerm, ...]

    @classmethod
    def learn(cls, formula: ParsedFormula, values: Values, weights: Floats) -> "Coding":
        """The coding for rows with these values of the factors."""
        expansions = {f: _expansion(f, values[f]) for f in formula.factors if f.transform.learn}
        names: list[str] = []
        encoded: dict[Factor, range] = {}  # each factor's encoded columns
        for factor in (f for f in formula.factors if not isinstance(values[f], Labels)):
            spelled = [factor.name]
            if factor.transform.is_numbered:
                width = len(expansions[factor](np.zeros(1)))
                spelled = [f"{factor.name}[{number + 1}]" for number in range(width)]
            encoded[factor] = range(len(names), len(names) + len(spelled))
            names += spelled
        n_numeric, text, categorical = len(names), {}, []
        count = n_numeric
        for factor in formula.factors:
            if isinstance(labels := values[factor], Labels):
                text[len(names)] = indicators = _indicators(factor, labels, weights)
                encoded[factor] = range(count, count := count + len(indicators))
                names.append(factor.argument or factor.name)
                categorical.append(factor)
        products, terms = _products(formula, encoded, frozenset(categorical))
        basis = Basis(names, np.zeros(n_numeric), np.ones(n_numeric), text, Terms(products, False))
        labelled = basis.names
        if formula.has_intercept:
            labelled[0] = "(intercept)" if "intercept" in labelled else "intercept"
        if len(set(labelled)) < len(labelled):
            twice = [name for name in dict.fromkeys(labelled) if labelled.count(name) > 1]
            raise InputError(f"Several terms of the formula give {listed(twice)}. Keep just one.")
        return cls(formula, expansions, frozenset(categorical), basis, tuple(labelled), terms)

    def __deepcopy__(self, memo: object) -> "Coding":
        return self  # it never changes, and a bootstrap copies its model for each resample

    def with_columns(self, kept: Mask) -> "Coding":
        """The coding that makes only these columns."""
        empty = ModelMatrix(np.empty((0, len(kept))), np.empty(0), self.names, self.terms)
        left, basis = empty.with_columns(kept), self.basis
        basis = replace(basis, terms=basis.terms.take(kept))
        return replace(self, basis=basis, names=left.names, terms=left.terms)

    def model_matrix(
        self, reader: FactorReader, response: Floats, values: Values | None = None
    ) -> ModelMatrix:
        """The matrix of the reader's rows. Give the factors' `values` if they are known already."""
        formula, numeric, text = self.formula, [], []
        for factor in formula.factors:
            found = reader.values(factor) if values is None else values[factor]
            if isinstance(found, Labels) != (factor in self.categorical):
                raise InputError(
                    f"{shown(factor.name)} held text in the fit and numbers now, or the reverse. "
                    "Give it the same type in both."
                )
            if isinstance(found, Labels):
                text.append(found)
            elif factor in self.expansions:
                with np.errstate(all="ignore"):
                    numeric += list(reader.finite(factor, self.expansions[factor](found)))
            else:
                numeric.append(found)
        stacked = np.empty((len(numeric), reader.n_rows))
        if numeric:
            sizes = len(numeric), 16 * reader.n_rows
            map_in_parts(lambda at: np.stack(numeric[at], out=stacked[at]), *sizes)
        columns = Columns(self.basis.columns, stacked.T, dict(enumerate(text, len(numeric))))
        offsets = [reader.numbers(factor) for factor in formula.offsets]
        return ModelMatrix(
            self.basis.expand(columns),
            response,
            self.names,
            self.terms,
            tuple(map(reader.combinations, formula.effects)),
            np.sum(offsets, axis=0) if offsets else None,
            formula.has_intercept,
        )


def _expansion(factor: Factor, x: Floats | Labels) -> Expansion:
    assert factor.transform.learn is not None
    try:
        return factor.transform.learn(x, **dict(factor.settings))
    except InputError as error:
        raise InputError(f"Cannot use {shown(factor.name)}: {tagged(error)}") from None


def check_baseline(factor: Factor, values: Floats | Labels) -> None:
    """Refuse a named baseline that the whole data lack. A fold that lacks it takes the first."""
    baseline = dict(factor.settings).get("ref")
    if isinstance(values, Labels) and baseline not in (None, *(levels := values.levels.tolist())):
        hint = suggestion(baseline, levels)
        raise InputError(f"Cannot use {shown(factor.name)}: no row has that level. {hint}")


def _indicators(factor: Factor, labels: Labels, weights: Floats) -> Indicators:
    """An indicator for each level that has weight, with the baseline first."""
    found = Indicators.of(factor.argument or factor.name, labels, weights / weights.sum())
    order, baseline = np.arange(len(found.levels)), dict(factor.settings).get("ref")
    if baseline is not None and (place := found.codes([baseline])[0]) >= 0:
        order = np.append(place, np.delete(order, place))
    return Indicators(found.levels[order], found.shares[order], first=0)


def _products(
    formula: ParsedFormula, encoded: dict[Factor, range], categorical: frozenset[Factor]
) -> tuple[list[Term], tuple[FormulaTerm, ...]]:
    """The encoded columns that each column of the matrix multiplies, and each term's columns.

    A factor's baseline has no column in a term if the rest of that term is in the model already.
    """
    spanned: set[frozenset[Factor]] = set()

    def span(term: Product) -> None:
        """Levels add up to a constant, so a term holds all those that lack some of its levels."""
        with_levels = [factor for factor in term if factor in categorical]
        subsets = (combinations(with_levels, size) for size in range(len(with_levels) + 1))
        spanned.update(frozenset(term).difference(subset) for subset in chain(*subsets))

    if formula.has_intercept or formula.effects:
        span(())
    for effect in formula.effects:
        nodes = {factor.node for factor in effect}
        span(tuple(factor for factor in categorical if factor.node in nodes))
    products: list[Term] = [()] * formula.has_intercept
    terms = []
    for term in formula.terms:
        size = np.prod([max(len(encoded[f]), 1 + (f in categorical)) for f in term], dtype=float)
        remedy = "Put a column with many levels after |, as a fixed effect."
        within_limit(
            "The formula's number of columns", len(products) + int(size), FORMULA_TERMS, remedy
        )
        choices = [
            encoded[factor][factor in categorical and frozenset(term) - {factor} in spanned :]
            for factor in term
        ]
        first = len(products)
        products += [each[::-1] for each in product(*choices[::-1])]  # the first changes fastest
        names = [factor.name for factor in term]
        terms.append(
            FormulaTerm(":".join(names), frozenset(names), np.arange(first, len(products)))
        )
        span(term)
    return products, tuple(terms)
