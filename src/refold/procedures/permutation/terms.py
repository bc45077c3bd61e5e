"""The tests that a formula stands for: one for each term, outcome and segment."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from refold.data.containers import accept, as_array, is_table
from refold.data.errors import InputError, listed, shown
from refold.data.messages import tagged
from refold.data.roles import Roles, reserved_columns
from refold.data.types import Container, Ints
from refold.models.formulas.coding import Coding, check_baseline
from refold.models.formulas.factors import Factor, FactorReader, columns_of, pieces
from refold.models.formulas.parser import ParsedFormula, parse_formula
from refold.procedures.permutation.contract import Settings, Test
from refold.procedures.permutation.nulls.no_effect import Untestable, no_effect_test
from refold.procedures.permutation.regression.layout import layout_of
from refold.procedures.permutation.table import Entry
from refold.statistics.columns import DATA
from refold.statistics.contrasts import Contrasts
from refold.statistics.evaluated import evaluate_rows
from refold.statistics.named import NamedStatistic, named_statistics, trees_in
from refold.statistics.observations import Observations
from refold.statistics.observe import is_samples, observe
from refold.statistics.segments import left_empty, rows_by_segment, segment_levels
from refold.statistics.syntax import Call, Unnamed, aggregates_in, renamed

_BOUND = re.compile(r"\s*cbind\s*\((.*)\)\s*", re.DOTALL)  # R's way to list outcomes


def split_formula(text: str) -> tuple[list[Factor], str]:
    """The outcomes of a formula, or none for a dot, and the formula with at most one of them."""
    tilde = next(at.start() for at, _ in pieces(text) if at[0] == "~")
    left, right = text[:tilde], text[tilde:]
    if left.strip() == ".":
        return [], right
    left = bound[1] if (bound := _BOUND.fullmatch(left)) else left
    cuts = [at.start() for at, depth in pieces(left) if at[0] in ("+", ",") and not depth]
    outcomes = []
    for start, stop in zip([-1, *cuts], [*cuts, None], strict=True):
        outcome = parse_formula(f"{left[start + 1 : stop].strip()} ~ 1", ()).response
        if outcome is None:
            raise InputError(
                f'The formula {shown(text)} lacks an outcome. Write "y ~ x" for one, "y1 + y2 ~ x" '
                'for several, or ". ~ x" for all the other columns.'
            )
        outcomes.append(outcome)
    return list(dict.fromkeys(outcomes)), right if cuts or bound else text


def observe_formula(
    data: Any, text: str, roles: Roles, nan_policy: str
) -> tuple[ParsedFormula, list[Observations]]:
    """The right side of the formula, and its outcomes as `observe` gives the means of those."""
    table = _as_table(data)
    reader, (outcomes, right) = FactorReader(table), split_formula(text)
    in_outcomes, reserved = columns_of(outcomes), reserved_columns(table, roles)
    free = [name for name, key in reader.keys.items() if key not in reserved]
    formula = parse_formula(right, [name for name in free if name not in in_outcomes])
    reader.require([*in_outcomes, *formula.named])
    _check_testable(formula, outcomes, text)
    statistics = []
    for outcome in outcomes:
        node = renamed(outcome.node, {name: reader.keys[name] for name in columns_of([outcome])})
        statistics.append(NamedStatistic(outcome.name, Call("mean", (node,))))
    regressors = [reader.keys[name] for name in formula.columns]
    statistics = statistics or named_statistics("mean")
    return formula, observe(table, statistics, roles, nan_policy=nan_policy, regressors=regressors)


def _as_table(data: Any) -> Container:
    """The data with named columns. Those of an array are x0, x1 and so on."""
    table = None if is_samples(data) else accept(DATA, data)
    if table is not None and is_table(table):
        return table
    if table is None or (cells := as_array(DATA, table)).ndim != 2:
        raise InputError(f"A formula names columns, so {DATA} must be a table. Give a frame.")
    return {f"x{number}": column for number, column in enumerate(cells.T)}


def _check_testable(formula: ParsedFormula, outcomes: Sequence[Factor], text: str) -> None:
    if not formula.terms:
        fault = 'has no term to test. Add one or, to test that a mean is 0, write "mean(y)"'
    elif not (formula.has_intercept or formula.effects):
        fault = "has no intercept, and no shuffle can test a level of 0. Leave out the - 1 or + 0"
    elif formula.has_dot and not outcomes:
        fault = "has a dot on both sides. Name the columns on one of them"
    elif twice := [outcome.name for outcome in outcomes if outcome in formula.factors]:
        fault = f"has {listed(twice)} on both sides. Take it off one of them"
    else:
        return
    raise InputError(f"The formula {shown(text)} {fault}.")


def entries_of_terms(
    formula: ParsedFormula, runs: Sequence[Observations], settings: Settings
) -> list[Entry]:
    """The entries, by segment, then by run of outcomes and then by term."""
    models = [_Model(formula, run) for run in runs]
    segments = [rows_by_segment(run) if run.design.segments else {} for run in runs]
    several = len(runs) > 1 or len(models[0].outcomes) > 1
    entries = []
    for segment in segment_levels(runs) or [None]:
        for number, whole in enumerate(models):
            run, rows = whole.run, segments[number].get(segment, np.zeros(0, int))
            where = Contrasts(among_others=True, segment=segment)
            where = replace(where, segment_column=run.design.segment_column)
            n_rows = run.design.n_rows if segment is None else len(rows)
            tests = whole.tests(settings) if segment is None else whole.in_segment(rows, settings)
            for term, test in zip(whole.matrix.terms, tests, strict=True):
                names = tuple(f"{name}: {term.name}" for name in whole.outcomes)
                entry = Entry(number, where, n_rows, row_set=(number, 0))
                entry.statistics = names if several else (term.name,)
                if isinstance(test, Test):
                    entry.test = replace(test, names=entry.names, notes=whole.notes + test.notes)
                else:
                    entry.error, entry.why_empty = test, left_empty(test)
                entries.append(entry)
    if not any(entry.test for entry in entries):
        raise InputError(f"No term of the formula can be tested. {tagged(entries[0].error)}")
    return entries


class _Model:
    """The formula's matrix and some of its outcomes, on the rows of their observations."""

    def __init__(self, formula: ParsedFormula, run: Observations, is_whole: bool = True) -> None:
        self.formula, self.run, self.evaluated = formula, run, evaluate_rows(run)
        table = FactorReader(run.parts[0])
        columns = {name: run.complete(table.column(name)) for name in formula.columns}
        reader, ones = FactorReader(columns, run.kept), np.ones(run.design.n_rows)
        self.values = {factor: reader.values(factor) for factor in formula.factors}
        for factor, values in self.values.items() if is_whole else ():
            check_baseline(factor, values)
        coding = Coding.learn(formula, self.values, ones)
        self.matrix = coding.model_matrix(reader, ones, self.values)

    @cached_property
    def outcomes(self) -> Sequence[str]:
        """Their names. A dot that stands for just one column does not name it "mean(y)"."""
        found, names = self.run.columns[0].get(Unnamed.EACH), self.evaluated.names
        return names if found is None else found.names

    def in_segment(self, rows: Ints, settings: Settings) -> list[Test | InputError]:
        """As `tests`, on some of the rows, which may be too few for any."""
        try:
            if len(rows) < 2:
                raise InputError("The segment has too few rows.")
            return list(_Model(self.formula, self.run.of_rows(rows), False).tests(settings))
        except InputError as error:
            return [error] * len(self.formula.terms)

    def tests(self, settings: Settings) -> Iterator[Test | InputError]:
        """Each term's test, given all the terms that do not contain it, or why there is none."""
        model, evaluated = self.matrix, self.evaluated
        nodes = [call.arguments[0] for call in aggregates_in(*trees_in(self.run.statistics))]
        outcomes = np.concatenate([evaluated.arguments[node] for node in nodes])
        outcomes = outcomes if model.offset is None else outcomes - model.offset
        rounding = np.concatenate(list(map(evaluated.rounding, nodes)))
        layout = layout_of(self.run.design, model.effects, [model.matrix], settings)
        columns = {term: model.matrix[:, term.columns] for term in model.terms}
        for term, tested in columns.items():
            others = [columns[it] for it in columns if it is not term and not it.contains(term)]
            samples = [self.values[it] for it in self.values if it.name in term.factors]
            try:
                test = no_effect_test(
                    outcomes,
                    tuple(self.outcomes),
                    rounding,
                    tested,
                    others,
                    layout,
                    settings,
                    what=shown(term.name),
                    samples=samples,
                )
            except Untestable as error:
                yield error
                continue
            yield replace(test, subject="each term", claim=self._claim, shared_name="term")

    @property
    def _claim(self) -> str:
        is_alone = len(self.outcomes) == 1 and not self.run.among_others
        outcome = self.outcomes[0] if is_alone else "any outcome"
        within = " within strata" if self.run.design.strata else ""
        return f"has no effect on {outcome}{within}, given the terms that do not contain it"

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Those of the data, and which level the estimate of a term with two levels is of."""
        notes, model = self.run.notes + self.evaluated.notes, self.matrix
        lone = {model.names[it.columns[0]]: it.name for it in model.terms if len(it.columns) == 1}
        if of_levels := [column for column, term in lone.items() if column != term]:
            notes += (f"The estimate compares a level with its baseline, for {listed(of_levels)}.",)
        return notes
