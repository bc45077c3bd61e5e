"""Formulas in the verbs: the models that they stand for, and the data that they ask for."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.pipeline import Pipeline

from refold.data import containers
from refold.data.dataset import Dataset
from refold.data.errors import InputError, as_given, listed, shown
from refold.data.kinds import is_numeric
from refold.data.messages import keyword
from refold.data.roles import reserved_columns
from refold.data.types import Array, ColumnLike, Container
from refold.models.adapter.parts import children, comes_from, first_step, parts
from refold.models.families import family_of

if TYPE_CHECKING:
    from refold.models.formulas.factors import Factor, FactorReader
    from refold.models.formulas.parser import ParsedFormula


def as_model(model: Any) -> Any:
    """The GLM that a formula stands for. Anything else stays as it is."""
    if not (isinstance(model, str) and "~" in model):
        return model
    from refold.models.glm.estimator import GLM

    return GLM(model)


def has_formula(model: Any) -> bool:
    """Whether a formula says which columns the model, or one that it wraps, takes from X."""
    return any(map(_is_formula, _readers(model)))


def _is_formula(model: Any) -> bool:
    return family_of(model).has_formula and model.formula is not None


def _readers(model: Any) -> Iterator[Any]:
    """The estimators that receive X as it is given, with each formula that a search will try."""
    model = first_step(as_model(model))
    settings = getattr(model, "__dict__", {})
    inside = [settings["model"]] if "model" in settings and comes_from(model, "refold") else []
    if not (inside := inside or children(model)):
        yield model
    grid = settings.get("grid", settings.get("param_grid"))
    for reader in (reader for child in inside for reader in _readers(child)):
        yield from variants(reader, grid)


def variants(model: Any, grid: Any) -> list[Any]:
    """A GLM with each formula and offset of a grid, or else the model alone."""
    grids = grid if isinstance(grid, list | tuple) else [grid]
    if not family_of(model).has_formula or not all(isinstance(g, Mapping) for g in grids):
        return [model]
    return [
        copy.copy(model).set_params(formula=formula, offset=offset)
        for each in grids
        for formula in _tried(each, "formula", model.formula)
        for offset in _tried(each, "offset", model.offset)
    ]


def _tried(grid: Mapping[Any, Any], name: str, default: Any) -> Any:
    found = (values for key, values in grid.items() if str(key).rpartition("__")[2] == name)
    values = next(found, None)
    return values if np.iterable(values) and not isinstance(values, str) else [default]


def refuse_hidden_response(model: Any) -> None:
    """Refuse a transformed response after a pipeline's steps, where y would not be transformed."""
    for pipeline in (part for part in parts(model) if isinstance(part, Pipeline)):
        last = pipeline.steps[-1][1]
        left = str(last.formula).partition("~")[0] if _is_formula(last) else ""
        if "(" in left and "`" not in left and last is not first_step(pipeline):
            raise InputError(
                f"A formula after other steps cannot transform its response, {left.strip()}. Give "
                f"the transformed values as {keyword('y')}, and start the formula with ~."
            )


def formula_dataset(
    models: Sequence[Any],
    X: Container,
    y: ColumnLike,
    roles: Mapping[str, ColumnLike],
    resolve: Callable[..., Dataset],
) -> Dataset:
    """The columns that the formulas use, and the response that they share.

    `resolve` is `resolve_dataset` with its options. A model that has no formula gets every column
    that is not in the response and has no role.
    """
    from refold.models.formulas.factors import FactorReader

    readers = [reader for model in models for reader in _readers(model)]
    glms = list(filter(_is_formula, readers))
    is_mixed, X = len(glms) < len(readers), _as_frame(X)
    table, reserved = FactorReader(X), reserved_columns(X, {"y": y, **roles})
    free = [name for name, key in table.keys.items() if key not in reserved]
    formulas = [glm._parsed(free) for glm in glms]
    response = _response(formulas, table, y, is_mixed)
    in_response = formulas[0].response_columns if response else []
    used = {name for formula in formulas for name in formula.columns}
    table.require([*in_response, *used])
    if y is None:
        table.require(name for formula in formulas for name in formula.named)
    if is_mixed:
        _refuse_shared_roles([name for name in used if name not in free])
        used.update(name for name in free if name not in in_response)
    names = [name for name in table.keys if name in used]
    for glm, formula in zip(glms, formulas, strict=True):
        _check_dot(formula, glm, names, free)

    keys = {table.keys[name] for name in (*names, *in_response)}
    is_column = response is not None and response.is_column
    # A transformed response waits until rows with missing values are dropped.
    target = table.keys[in_response[0]] if is_column else np.zeros(table.n_rows)
    data = resolve(X, target if response else y, columns=keys or None)
    kept = FactorReader(data.X, data.kept)
    if response and not is_column:
        data = replace(data, y=np.asarray(kept.cells(response)))
    _check_values(glms, formulas, kept, data.y)
    notes, given = data.notes, formulas[0].response
    if given and not (response or given.is_column):
        notes += (f"{keyword('y')} was taken to hold {given.name} already.",)
    has_free = is_mixed or any(formula.has_dot for formula in formulas)
    left_out = tuple(key for key in data.reserved if has_free and key not in keys)
    # Some libraries' frames forget their length when they have no columns.
    spare = {key for name, key in kept.keys.items() if name not in used}
    features = containers.without(data.X, spare) if names else np.zeros((len(data.y), 1))
    return replace(data, X=features, notes=notes, reserved=left_out)


def _check_values(
    glms: Sequence[Any], formulas: Sequence["ParsedFormula"], table: "FactorReader", y: Array
) -> None:
    """Refuse what no fit could take, while the rows still have the user's numbers."""
    from refold.models.formulas.coding import check_baseline
    from refold.models.glm.response import check_response, two_classes

    for factor in dict.fromkeys(f for each in formulas for f in (*each.factors, *each.offsets)):
        if not factor.is_column:
            check_baseline(factor, table.values(factor))
    for distribution in dict.fromkeys(glm._distribution for glm in glms):
        if distribution.is_classifier:
            two_classes(y)
        elif is_numeric(y):
            check_response(y, distribution, table.kept)
        else:
            remedy = keyword("family", "binomial", text='GLM(formula, family="binomial")')
            raise InputError(
                f"The response has values such as {shown(y[0])}, which are not numbers. For two "
                f"classes, give {remedy}."
            )


def _as_frame(X: Container) -> Container:
    """X with named columns. Those of an array are x0, x1 and so on."""
    what = keyword("X")
    X = containers.accept(what, X)
    if not containers.is_table(X):
        cells = containers.as_array(what, X) if not containers.is_sparse(X) else np.empty(0)
        if cells.ndim != 2:
            raise InputError(f"A formula names columns, so {what} must be a table. Give a frame.")
        X = {f"x{number}": column for number, column in enumerate(cells.T)}
    return containers.framed(what, X)


def _response(
    formulas: Sequence["ParsedFormula"], table: "FactorReader", y: ColumnLike, is_mixed: bool
) -> "Factor | None":
    """The response to read from the table, or None if y holds it."""
    first, *others = dict.fromkeys(formula.response for formula in formulas)
    if others:
        names = listed(each.name if each else "" for each in (first, *others))
        raise InputError(
            f"The formulas have different responses ({names}), so their scores cannot be "
            "compared. Give them all the same left side."
        )
    if first is None or y is None:
        return first
    if isinstance(y, str) and is_mixed and first.is_column and y == first.name:
        return first
    needed = set(formulas[0].response_columns)
    # A loop around this one has taken the response out of X, and passes its values on.
    is_gone = not needed <= table.keys.keys() or any(needed <= set(f.columns) for f in formulas)
    if is_gone and not isinstance(y, str):
        return None
    given = as_given("y", y) if isinstance(y, str) else keyword("y")
    raise InputError(f"The formula has the response {shown(first.name)}. Leave out {given}.")


def _refuse_shared_roles(columns: list[str]) -> None:
    if columns:
        raise InputError(
            f"A formula uses {listed(sorted(columns))}, which a model without a formula must not "
            "see, since it has another role. Give the formula a copy of the column, or give the "
            "role its values in place of its name."
        )


def _check_dot(formula: "ParsedFormula", glm: Any, names: list[str], free: list[str]) -> None:
    """Refuse a dot that would take in a column with a role, once a formula has brought it along."""
    brought = [name for name in names if name not in free]
    if formula.has_dot and brought:
        before, after = (set(map(frozenset, f.terms)) for f in (formula, glm._parsed(names)))
        if before != after:
            raise InputError(
                f"The dot in {shown(glm.formula)} may or may not stand for {listed(brought)}, "
                f"which has a role and is in a term. Write (. - {brought[0]}), or . + {brought[0]}."
            )
