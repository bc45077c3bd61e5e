"""The arguments `y` and `predictions`, in any of their forms, as columns on the same rows."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refold.data.containers import (
    accept,
    as_array,
    column,
    column_names,
    is_table,
    n_rows,
    same_rows,
    take,
)
from refold.data.design import Design, resolve_design
from refold.data.errors import InputError, in_column, listed, shown
from refold.data.messages import keyword
from refold.data.roles import Roles, reserved_columns, role_column, role_columns
from refold.data.types import ColumnLike, Container, Ints
from refold.data.values import missing_rows

PREDICTIONS, Y = keyword("predictions"), keyword("y")
_UNNAMED = "prediction"


@dataclass(frozen=True)
class Given:
    """One model's predictions as the user holds them: one column, or one for each class."""

    what: str  # for messages
    columns: Mapping[Hashable, Container]  # by name, or by position if they have none
    are_named: bool = False

    @property
    def is_matrix(self) -> bool:
        return len(self.columns) > 1

    @property
    def only(self) -> Container:
        return next(iter(self.columns.values()))

    def described(self) -> dict[str, Container]:
        """The columns, under the names that messages use."""
        if not self.is_matrix:
            return {self.what: self.only}
        return {in_column(self.what, name): values for name, values in self.columns.items()}

    def take(self, rows: Ints) -> "Given":
        return replace(self, columns={k: take(values, rows) for k, values in self.columns.items()})


@dataclass(frozen=True)
class Saved:
    """The truth, if there is one, and every model's predictions, on the rows that all have."""

    truth: Given | None
    models: Mapping[str, Given]
    design: Design
    seed: int
    notes: tuple[str, ...]


def read_saved(
    data: Any, y: ColumnLike, predictions: Any, roles: Roles, nan_policy: str, seed: int
) -> Saved:
    """Find the columns, and drop or refuse the rows that miss a value in any of them."""
    table = None if data is None else accept(keyword("data"), data)
    if table is not None and not is_table(table):
        raise InputError(
            f"{keyword('data')} must be a table with named columns. For arrays, leave it empty: "
            "evaluate(None, y, predictions)."
        )
    truth = None if y is None else _truth(table, y)
    if predictions is None:
        predictions = _other_columns(table, {"y": y, **roles})
    models = _models(table, predictions, truth)
    used: dict[str, Container] = {}
    for given in filter(None, [truth, *models.values()]):
        used |= given.described()
    first = next(iter(used.values())) if table is None else table
    whole = {} if table is None else {"the data": table}
    same_rows(whole | used | role_columns(first, roles))
    design, kept, notes = resolve_design(first, used, roles, nan_policy)
    if kept is not None and len(models) > 1:
        notes += _lacking(models)
    if design.weights is not None and not design.weights.all():
        counted = np.flatnonzero(design.weights)
        design, kept = design.take(counted), counted if kept is None else kept[counted]
    if kept is not None:
        truth = truth and truth.take(kept)
        models = {name: given.take(kept) for name, given in models.items()}
    return Saved(truth, models, design, seed, notes)


def _truth(table: Container, y: ColumnLike) -> Given:
    truth = _given(table, *role_column(table, "y", y))
    if truth.is_matrix:
        raise InputError(f"{truth.what} has {len(truth.columns)} columns. Give the one true value.")
    return truth


def _other_columns(table: Container, roles: Roles) -> list[Hashable]:
    """The columns that no argument names."""
    named = reserved_columns(table, roles)
    names = [] if table is None else [name for name in column_names(table) if name not in named]
    if not names:
        raise InputError(f"There is nothing to score. Give {PREDICTIONS}.")
    return names


def _models(table: Container, predictions: Any, truth: Given | None) -> dict[str, Given]:
    """Each model's predictions, by its name."""
    if isinstance(predictions, Mapping):
        items = list(predictions.items())
    elif _is_name(table, predictions):
        items = [(predictions, predictions)]
    elif _are_names(table, predictions):
        items = [(name, name) for name in predictions]
    elif _are_columns(predictions, truth):
        items = [
            (each if isinstance(each, str) else _name_of(each, f"model {k}"), each)
            for k, each in enumerate(predictions, 1)
        ]
    else:
        lone = _given(table, PREDICTIONS, predictions)
        if not lone.is_matrix or _is_one_model(lone, truth):
            return {_name_of(predictions, _UNNAMED): lone}
        prefix = "" if lone.are_named else "x"
        items = [(f"{prefix}{name}", values) for name, values in lone.columns.items()]
    names = [str(name) for name, _ in items]
    if not names or len(set(names)) < len(names):
        found = f"names {listed(names)}" if names else "is empty"
        raise InputError(f"{PREDICTIONS} {found}. Give one model or more, each with its own name.")
    given = (_given(table, f"The model {shown(str(name))}", value) for name, value in items)
    return dict(zip(names, given, strict=True))


def _given(table: Container, what: str, value: Any) -> Given:
    """One model's columns: a name, an array, or for several classes a list, dict or matrix."""

    def found(item: Any) -> Container:
        return accept(what, column(table, item, PREDICTIONS) if _is_name(table, item) else item)

    if isinstance(value, Mapping) and value:
        return Given(what, {label: found(item) for label, item in value.items()}, are_named=True)
    if _are_names(table, value):
        return Given(what, {name: found(name) for name in value}, are_named=True)
    values = found(value)
    if is_table(values):
        return Given(
            what, {k: accept(what, values[k]) for k in column_names(values)}, are_named=True
        )
    values = _unnested(what, values)
    if len(values.shape) > 2 or 0 in values.shape:
        raise InputError(f"{what} has the shape {values.shape}. Give a column, or a matrix.")
    columns = as_array(what, values).T if len(values.shape) == 2 else [values]
    return Given(what, dict(enumerate(columns)))


def _unnested(what: str, values: Container) -> Container:
    """A list as an array, and a column whose cells are vectors as a matrix."""
    if isinstance(values, list):
        return as_array(what, values)
    first = as_array(what, take(values, np.arange(1)))
    if len(values.shape) > 1 or not np.ndim(first[0]):
        return values
    return as_array(what, list(as_array(what, values)))


def _is_name(table: Container, value: Any) -> bool:
    return isinstance(value, str) or (table is not None and isinstance(value, int))


def _are_names(table: Container, value: Any) -> bool:
    """Whether it lists columns of the table, and is not a prediction for each row."""
    if table is None or isinstance(value, str) or getattr(value, "ndim", 1) != 1:
        return False
    is_index = isinstance(value, np.ndarray) or hasattr(value, "get_indexer")
    if not (isinstance(value, list | tuple) or is_index) or not len(value):
        return False
    if len(value) != n_rows(table):
        return all(isinstance(item, str) for item in value) or _all_in(table, value)
    return _all_in(table, value) and len(set(value)) == len(value)


def _all_in(table: Container, names: Any) -> bool:
    known = set(column_names(table))
    return all(_is_name(table, name) and name in known for name in names)


def _are_columns(value: Any, truth: Given | None) -> bool:
    """Whether it is a list of several models' arrays and names, and not of one matrix's rows."""
    if not isinstance(value, list | tuple):
        return False
    unnamed = [item for item in value if not isinstance(item, str)]
    if (value and not unnamed) or not all(np.ndim(item) for item in unnamed):
        return False
    return truth is None or len(value) != n_rows(truth.only)


def _name_of(values: Any, otherwise: str) -> str:
    name = None if is_table(values) else getattr(values, "name", None)
    return otherwise if name is None or name == "" else str(name)


def _is_one_model(matrix: Given, truth: Given | None) -> bool:
    """Whether a bare matrix has a column for each class, and not for each model.

    A frame does if its columns are named as the classes, or its rows add up to 1. An array beside
    a truth must, since its columns have no names that could be those of models.
    """
    if truth is None:
        return False
    columns = [as_array(matrix.what, values) for values in matrix.columns.values()]
    if all(values.dtype.kind == "f" for values in columns) and add_up_to_one(np.array(columns).T):
        return True
    if not matrix.are_named:
        raise InputError(
            f"{PREDICTIONS} has {len(columns)} columns, which could be models or classes. Give a "
            'dict: {"a": p[:, 0], "b": p[:, 1]} for models, or {"a": p} for one model\'s classes.'
        )
    return set(map(str, as_array(truth.what, truth.only).tolist())) <= set(map(str, matrix.columns))


def add_up_to_one(matrix: Any) -> bool:
    """Whether the rows are probabilities, perhaps rounded to two decimals when they were saved."""
    slack = min(0.005 * matrix.shape[1], 0.1) + 1e-9
    return not ((matrix < 0).any() or (np.abs(matrix.sum(axis=1) - 1) > slack).any())


def _lacking(models: Mapping[str, Given]) -> tuple[str, ...]:
    """A note on the models whose missing predictions cost the others rows too."""
    lacking = [
        name
        for name, given in models.items()
        if any(missing_rows(*item) is not None for item in given.described().items())
    ]
    note = (
        f"Predictions are missing for {listed(lacking, 5)}. Every model is scored on the rows that "
        "all of them have, so that the scores can be compared."
    )
    return (note,) if lacking else ()
