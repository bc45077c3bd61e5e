"""--formula, --family and --offset as models, and the columns of a file that they need."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import refold
from refold.cli import grid
from refold.cli.inputs import OMIT, load, refuse_missing
from refold.cli.invocation import Invocation
from refold.cli.models import Candidate, check_names
from refold.cli.options import ModelOptions, VariableOptions, given, items
from refold.cli.readers.names import TypedRoles, as_arguments, flattened
from refold.cli.readers.sheet import Sheet
from refold.cli.readers.wanted import Need, WantedColumns
from refold.data.errors import InputError, shown
from refold.models.formulas.factors import columns_of
from refold.models.formulas.parser import ParsedFormula, parse_formula

_ANY_COLUMN = ""  # what a dot stands for until the file is read


def formula_candidates(
    invocation: Invocation, variables: VariableOptions, options: ModelOptions, grids: Iterable[str]
) -> dict[str, Candidate]:
    """A GLM for each formula. With --family or --offset alone, the formula is that of --target."""
    unused = {
        name: getattr(options, name) for name in ("model", "task", "impute", "select", "early_stop")
    }
    invocation.refuse("with a formula, a family or an offset", **unused, scale=options.scale)
    if formulas := options.formula:
        invocation.refuse("with --formula, which names the columns", **vars(variables))
    else:
        features = " + ".join(map(_quoted, items(variables.features))) or "."
        formulas = [f"{_quoted(variables.required_target)} ~ {features}"]
    if twice := [formula for formula in formulas if formulas.count(formula) > 1]:
        raise InputError(f"--formula {shown(twice[0])} is given twice. Give it once.")
    settings, values = grid.settings(options.settings or ()), grid.grid(grids)
    check_names([*settings, *values], ["alpha", "estimation"])
    if both := [name for name in settings if name in values]:
        raise InputError(f"{shown(both[0])} is in both --set and --grid. Give it once.")
    shared = given(family=options.family, offset=options.offset, **settings)
    return {formula: Candidate(refold.GLM(formula, **shared), values) for formula in formulas}


def _quoted(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


def load_for_formulas(
    invocation: Invocation, models: Sequence["refold.GLM"], roles: TypedRoles
) -> Sheet:
    """Read the columns that the models' formulas name, or all of them for a dot."""
    # An offset with no brackets or signs is a column's name, even if it has spaces.
    named = [m.offset for m in models if m.offset and not set(m.offset) & set("()*/+`")]
    formulas = [model._parsed([_ANY_COLUMN, *named]) for model in models]
    if any(formula.response is None for formula in formulas):
        raise InputError('--formula has no response. Put it before the ~, as in "y ~ x".')
    return _load(invocation, formulas, roles)


def formula_test_inputs(invocation: Invocation, text: str, roles: TypedRoles) -> dict[str, Any]:
    """Read the columns of a formula that may have several outcomes, for a test of its terms."""
    from refold.procedures.permutation.terms import split_formula

    outcomes, with_one = split_formula(text)
    formula = parse_formula(with_one, [_ANY_COLUMN])
    formulas = [replace(formula, response=outcome) for outcome in outcomes]
    sheet = _load(invocation, formulas or [formula], roles)
    named = as_arguments(sheet.roles)
    return {"data": sheet.columns, "statistic": text, **invocation.keywords, **named}


def _load(invocation: Invocation, formulas: Sequence[ParsedFormula], roles: TypedRoles) -> Sheet:
    """Read the formulas' columns. With no response, every other column of numbers is one."""
    if invocation.is_folder:
        raise InputError(f"{shown(invocation.file)} is a folder. Give a formula one file.")
    needs: dict[str, Need] = {}
    for formula in formulas:
        needs = dict.fromkeys(formula.named, Need.TEXT) | needs | _needs(formula)
    needs.pop(_ANY_COLUMN, None)
    rest = Need.FEATURE if any(formula.has_dot for formula in formulas) else None
    rest = rest if formulas[0].response else Need.NUMBER_OR_NOTHING
    sheet = load(invocation, WantedColumns(needs, rest, invocation.reading, roles))
    if invocation.design.nan_policy == "raise":
        unused = [name for name, need in needs.items() if need is Need.TEXT]
        used = [name for name in sheet.columns if name not in unused]
        refuse_missing(sheet, [*used, *flattened(*sheet.roles.values())], f"Fill it in, or {OMIT}.")
    return sheet


def _needs(formula: ParsedFormula) -> dict[str, Need]:
    """How to read each column, judging by what the formula does with it."""
    needs = dict.fromkeys(columns_of(chain(*formula.effects)), Need.LABEL)
    for factor in filter(None, (formula.response, *formula.factors, *formula.offsets)):
        may_be_text = factor.is_column or factor.transform.makes_levels or "'" in factor.name
        need = Need.VALUE if factor is formula.response else Need.FEATURE
        needs |= dict.fromkeys(columns_of([factor]), need if may_be_text else Need.NUMBER)
    return needs
