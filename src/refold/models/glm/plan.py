"""Choosing how to fit a logistic model that has an effect for each of many levels.

With N levels of T rows, maximum likelihood overstates a slope by about one part in T. For a strong
slope that is ½√(N / T) standard errors (Hahn and Newey, 2004), so more levels make it worse. The
choice rests on N and T alone, and never on the slopes, so it cannot favour a lucky estimate.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from refold.data.errors import InputError
from refold.data.labels import Labels
from refold.data.messages import keyword
from refold.data.types import Array, Floats, Ints, Mask
from refold.models.formulas.coding import Values
from refold.models.formulas.parser import ParsedFormula, Product
from refold.models.glm.distributions import BINOMIAL
from refold.models.glm.matrix import ModelMatrix
from refold.models.glm.solver import set_aside_levels

# The bias matters if N is over this many times T, where it nears a standard error; or if N is over
# T and the levels have few rows, where it is over 7% of the slope.
_MOST_LEVELS_PER_ROW, _FEW_ROWS = 3, 15
# From this many rows, the correction leaves a share of about 1 / T² of a strong slope. That is
# under a quarter of a standard error while N is at most T³ / 4.
_ROWS_TO_CORRECT = 6
MANY_DUMMIES = 10  # levels; a term with fewer is like any few columns
_PLAIN = keyword("estimation", "ml", text='GLM(..., estimation="ml")')
_OTHER_WAYS = (
    f"A gaussian model of the 0s and 1s has no such bias, and {_PLAIN} gives the biased fit, which "
    "can still predict."
)


@dataclass(frozen=True, eq=False)
class FitPlan:
    """How a model is fitted. A bootstrap keeps it for every resample."""

    conditioned: int | None = None  # the fixed effect whose levels' events are taken as given
    corrects: bool = False  # whether the bias that any others cause is taken off
    counts_trials: bool = False  # whether each weight is a number of identical rows
    cause: str = ""  # the levels that would bias maximum likelihood, in words
    absorbed: tuple[Product, ...] = ()  # the terms that were made fixed effects for that reason
    correction: Floats | None = None  # what was taken off the slopes, once that is known

    @property
    def name(self) -> str:
        """The value of `GLM.estimation_`."""
        ways = ["corrected"] * self.corrects + ["conditional"] * (self.conditioned is not None)
        return " ".join(ways) or "ml"

    @property
    def is_plain(self) -> bool:
        return self.conditioned is None and not self.corrects

    @property
    def repeats_rows(self) -> bool:
        """Whether each trial needs a row of its own, as it does in the conditional likelihood."""
        return self.counts_trials and self.conditioned is not None

    def for_resamples(self, kept: Mask) -> "FitPlan":
        """The plan for fits that have only the `kept` columns, and whose weights count copies."""
        correction = None if self.correction is None else self.correction[kept]
        return replace(self, counts_trials=False, correction=correction)


class Crowding(NamedTuple):
    """A fixed effect whose bias matters."""

    effect: int
    n_levels: int  # that have both classes
    rows_each: float  # for the slope that rests on the smallest levels
    can_be_corrected: bool
    is_slight: bool  # whether the bias is also under a standard error or so


def plan_fit(
    problem: ModelMatrix, weights: Floats | None, formula: ParsedFormula, asked: str
) -> FitPlan:
    """The plan for a logistic fit, given `GLM.estimation`, or "corrected" to prefer that."""
    if not problem.effects:
        return FitPlan()
    crowded = crowded_effects(problem, weights)
    counts_trials = bool(crowded or asked == "conditional") and are_trials(problem, weights)
    names = list(map(term_name, formula.effects))
    cause = " and ".join(
        f"{each.n_levels:,} levels of {names[each.effect]} with about {each.rows_each:.0f} rows"
        for each in crowded
    )
    plain = FitPlan(counts_trials=counts_trials, cause=cause)
    if asked == "ml":
        return plain
    needed = [each.effect for each in crowded if not each.can_be_corrected]
    if len(needed) > 1:
        raise InputError(
            f"No known method gives right logistic slopes beside {cause}. Keep one of those "
            f"effects, or merge the levels of the other. {_OTHER_WAYS}"
        )
    # Conditioning is exact for one effect. Where effects cross, the correction serves them all at
    # once, and lets a bootstrap draw the levels of either.
    may_condition = asked != "corrected" and len(finest(problem.effects)) == 1
    small = [each.effect for each in crowded if may_condition and each.rows_each < _FEW_ROWS]
    if asked == "conditional" and not needed:
        needed = [int(np.argmax([labels.n_levels for labels in problem.effects]))]
    chosen = next(iter(needed + small), None)
    if chosen is not None and not (counts_trials or _are_even(weights, problem.effects[chosen])):
        if needed:
            raise InputError(
                f"The slopes need the conditional likelihood, which has one weight for each level, "
                f"but the weights differ within levels of {names[chosen]}. Give all the rows of a "
                "level one weight, such as their mean. If the weights count identical rows, repeat "
                f"the rows. {_OTHER_WAYS}"
            )
        chosen = None
    corrects = any(each.effect != chosen for each in crowded)
    return replace(plain, conditioned=chosen, corrects=corrects)


def crowded_effects(problem: ModelMatrix, weights: Floats | None) -> list[Crowding]:
    """The effects that would bias the slopes enough to matter, from the smallest levels up."""
    found = _crowded(problem, weights, counts_trials=False)
    # Counts of trials can only make the levels larger, and are slow to recognise.
    return _crowded(problem, weights, True) if found and are_trials(problem, weights) else found


def _crowded(problem: ModelMatrix, weights: Floats | None, counts_trials: bool) -> list[Crowding]:
    weights = np.ones(len(problem.response)) if weights is None else weights
    is_used = weights > 0
    set_aside_levels(problem, BINOMIAL, is_used)
    if not (is_used.any() and problem.matrix.shape[1]):
        return []
    found, weights = [], weights * is_used
    for number in finest(problem.effects):
        codes = problem.effects[number].codes
        totals: Array = np.bincount(codes, weights)
        is_mixed = totals > 0
        sizes = totals[is_mixed]
        if not counts_trials:  # Kish's effective size
            sizes = sizes**2 / np.bincount(codes, weights**2)[is_mixed]
        if len(sizes) <= sizes.min():
            continue
        spreads = _spreads(problem.matrix, codes, weights)[:, is_mixed]
        if not len(spreads):
            continue
        # Each level adds about the same to the bias, but a slope sees only those that it varies in.
        spreads = np.vstack([totals[is_mixed], spreads])
        parts = spreads / sizes
        rows = (spreads.sum(axis=1) / parts.sum(axis=1)).round(6)
        levels = (parts.sum(axis=1) ** 2 / (parts**2).sum(axis=1)).round(6)
        is_large = levels > _MOST_LEVELS_PER_ROW * rows
        if (matters := is_large | (levels > rows) & (rows < _FEW_ROWS)).any():
            is_mild = ((rows >= _ROWS_TO_CORRECT) & (levels <= rows**3 / 4))[matters].all()
            is_slight = is_mild and not is_large.any()
            found.append(Crowding(number, len(sizes), rows[matters].min(), is_mild, is_slight))
    return sorted(found, key=lambda each: each.rows_each)


def _spreads(matrix: Floats, codes: Ints, weights: Floats) -> Floats:
    """Each level's sum of squares, for each column that varies within levels."""
    totals, found = np.maximum(np.bincount(codes, weights), 1e-300), []
    for column in (matrix - matrix[weights.argmax()]).T:
        within = column - (np.bincount(codes, weights * column) / totals)[codes]
        if (squares := weights * within**2).sum() > 1e-20 * (weights @ column**2):
            found.append(np.bincount(codes, squares))
    return np.reshape(found, (len(found), len(totals)))


def finest(effects: Sequence[Labels]) -> list[int]:
    """The positions of the effects that do not just merge the levels of another."""
    kept: list[int] = []
    for number in sorted(range(len(effects)), key=lambda each: -effects[each].n_levels):
        if not any(effects[number].of_each(effects[other]) for other in kept):
            kept.append(number)
    return kept


def _are_even(weights: Floats | None, labels: Labels) -> bool:
    """Whether the rows of each level that have any weight all have the same."""
    if weights is None:
        return True
    largest = np.zeros(labels.n_levels)
    np.maximum.at(largest, labels.codes, weights)
    return bool(((weights == 0) | (weights >= largest[labels.codes] * (1 - 1e-12))).all())


def are_trials(problem: ModelMatrix, weights: Floats | None) -> bool:
    """Whether the rows are a table of counts, with one row for successes and one for failures.

    Among n independent rows that agree in all but the outcome, the squared difference between the
    numbers of 1s and 0s averages n or more. In a table it is near 0.
    """
    labels = max(problem.effects, key=lambda each: each.n_levels)
    if weights is None or (weights % 1).any() or _are_even(weights, labels):
        return False
    offset = [] if problem.offset is None else [problem.offset]
    keys = np.column_stack([*(each.codes for each in problem.effects), problem.matrix, *offset])
    _, firsts, cells = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    # A matched set that is all one cell has both outcomes by design.
    is_telling: Mask = np.bincount(labels.codes[firsts])[labels.codes] > 1
    gaps = np.bincount(cells.ravel(), (2 * problem.response - 1) * is_telling)
    return bool(gaps @ gaps < is_telling.sum() / 2)


def stays_plain(
    problem: ModelMatrix, weights: Floats | None, subsets: Iterable[Ints], most_left_out: int
) -> bool:
    """Whether maximum likelihood serves each of these sets of rows, with all levels as effects."""
    if weights is None and all(
        labels.n_levels <= labels.sizes.min() - most_left_out for labels in problem.effects
    ):
        return True
    for rows in subsets if problem.effects else ():
        part, of_part = problem.take(rows), None if weights is None else weights[rows]
        if crowded_effects(part, of_part):
            return False
    return True


def term_name(term: Product) -> str:
    return ":".join(factor.name for factor in term)


def dummy_terms(formula: ParsedFormula, values: Values) -> dict[Product, Labels]:
    """The terms that are fixed effects in all but name, such as `C(id)`, and their levels."""
    found = {}
    for term in formula.terms:
        parts = [each for factor in term if isinstance(each := values.get(factor), Labels)]
        if len(parts) == len(term):
            found[term] = reduce(Labels.crossed, parts)
    return {term: labels for term, labels in found.items() if labels.n_levels >= MANY_DUMMIES}


def as_effects(problem: ModelMatrix, dummies: Mapping[Product, Labels]) -> ModelMatrix:
    """The same problem, with these terms as its last fixed effects."""
    if not dummies:
        return problem
    is_kept, names = np.zeros(len(problem.names), bool), set(map(term_name, dummies))
    for term in problem.terms:
        is_kept[term.columns] = term.name not in names
    effects = (*problem.effects, *dummies.values())
    return replace(problem.with_columns(is_kept), effects=effects, has_intercept=False)


def crowded_terms(
    problem: ModelMatrix, weights: Floats | None, dummies: Mapping[Product, Labels]
) -> tuple[Product, ...]:
    """Those of the `dummy_terms` whose bias is worth the loss of their own coefficients."""
    if not dummies:
        return ()
    absorbed, first = as_effects(problem, dummies), len(problem.effects)
    crowded = {each.effect for each in crowded_effects(absorbed, weights) if not each.is_slight}
    return tuple(term for number, term in enumerate(dummies, first) if number in crowded)
