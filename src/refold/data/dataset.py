"""The features, target and design that every verb about a model starts from."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from refold.data import containers
from refold.data.containers import as_array, column_names, is_table, same_rows, take, without
from refold.data.design import Design, resolve_design
from refold.data.errors import InputError, in_column, listed, shown
from refold.data.fit_params import NO_PARAMS, FitParams
from refold.data.kinds import is_numeric
from refold.data.labels import encode
from refold.data.messages import keyword
from refold.data.roles import named_columns, reserved_columns, role_columns
from refold.data.storage import is_ordered
from refold.data.types import Array, ColumnLike, Container, Floats, Ints
from refold.data.values import has_finite_sum, missing_rows, numbers, without_decimals

_X, _Y = keyword("X"), keyword("y")
_FEW_ROWS = 4096  # copying a column of so many takes no longer than picking it out of a frame
_ONE_TARGET = "Give one target at a time."


class Cells(NamedTuple):
    """A short table of finite numbers, as it was read to check that. Wide ones are slow to read."""

    table: Container
    names: list[Any]
    values: Floats


@dataclass(frozen=True, eq=False)
class Dataset:
    """The checked features, target and design of a verb about a model.

    `X` is a frame, a 2-D array, a sparse matrix or a list of texts, with features only.
    """

    X: Container
    y: Array  # 1-D, or with a column for each of a regressor's several targets
    design: Design
    n_given: int
    kept: Ints | None = None  # the input's rows that nan_policy left; None for all
    notes: tuple[str, ...] = ()
    reserved: tuple[Hashable, ...] = ()  # the columns of X that were named for the design
    highest: Hashable = None  # the last class of a target that has ordered categories
    params: FitParams = NO_PARAMS  # for the model's `fit`
    cells: Cells | None = None  # those of X, if they have been read

    def __post_init__(self) -> None:
        if self.cells and self.cells.table is not self.X:  # as in a copy that has other features
            object.__setattr__(self, "cells", None)

    @property
    def left_out(self) -> str:
        """The end of a heading, which names the columns that are not features; or nothing."""
        return f"; left out of the features: {listed(self.reserved)}" if self.reserved else ""

    @property
    def extent(self) -> str:
        """The data in a heading: its rows and groups, and the columns that are not features."""
        design = self.design
        text = f"{design.n_rows:,} rows"
        if design.groups and design.crossed:
            text += f" in {design.groups.n_levels:,} × {design.crossed.n_levels:,} crossed groups"
        elif design.groups:
            text += f" in {design.groups.n_levels:,} groups"
        return text + self.left_out

    def take(self, rows: Ints) -> "Dataset":
        design, params = self.design.take(rows), self.params.take(rows)
        return replace(self, X=take(self.X, rows), y=self.y[rows], design=design, params=params)


def resolve_dataset(
    X: Container,
    y: ColumnLike,
    *,
    nan_policy: str = "raise",
    allow_missing_features: bool = False,
    columns: Collection[Hashable] | None = None,
    allow_several_targets: bool = False,
    params: Any = None,
    is_finite: bool = False,
    **roles: ColumnLike,
) -> Dataset:
    """The inputs as a checked `Dataset`. `roles` are any of groups, strata, time and weights.

    The features are the `columns`, or by default all those that have no other role. `is_finite`
    says that the caller has already found every cell of the array X to be finite.
    """
    X = containers.accept(_X, X)
    if y is None:
        raise InputError(f"{_Y} is missing. Give the target's values, or the name of its column.")
    targets, params = _target_columns(X, y), FitParams.of(X, params)
    if len(targets) > 1 and not allow_several_targets:
        raise InputError(f"{_Y} has {len(targets)} columns. {_ONE_TARGET}")
    if params.weights and roles.get("weights") is not None:
        raise InputError(
            f"{keyword('weights')} and the sample_weight in {keyword('params')} would both weight "
            f"the fits. Give only one: {keyword('weights')} count in the score too."
        )
    same_rows({_X: X, **targets, **role_columns(X, roles), **params.of_rows()})

    if columns is None:
        taken = reserved_columns(X, {"y": y, **roles}).union(params.columns)
        features = _features(without(X, taken))
    else:
        features = _features(without(X, [key for key in column_names(X) if key not in columns]))
    cells = _finite_cells(features)
    used = {} if is_finite or cells else {_X: features}
    if used and is_table(features):
        used = {in_column(_X, name): features[name] for name in column_names(features)}
    if allow_missing_features:
        for name, values in used.items():
            missing_rows(name, values)  # infinities are still refused
        used = {}
    used = {**targets, **used, **params.of_rows(complete=True)}
    design, kept, notes = resolve_design(X, used, roles, nan_policy)
    if kept is not None:
        features, targets, params = take(features, kept), take(targets, kept), params.take(kept)
    params.check_weights(kept)
    named = [name for names in named_columns(X, roles).values() for name in names]
    reserved, n_given = tuple(dict.fromkeys([*named, *params.columns])), containers.n_rows(X)
    (what, target), *others = targets.items()
    y = _several(targets) if others else _target(what, target)
    highest = encode(what, target).levels[-1] if is_ordered(target) and not others else None
    notes += params.notes
    return Dataset(features, y, design, n_given, kept, notes, reserved, highest, params, cells)


def _finite_cells(X: Container) -> Cells | None:
    """Those of a table of few rows that holds only finite numbers, so no column needs a look."""
    if not (is_table(X) and containers.n_rows(X) <= _FEW_ROWS and containers.is_all_numbers(X)):
        return None
    values = containers.as_floats(X)
    return Cells(X, column_names(X), values) if has_finite_sum(values) else None


def _target_columns(X: Container, y: ColumnLike) -> dict[str, Container]:
    """Each column of the target, under the name that messages use."""
    if isinstance(y, list | tuple) and len(y) == containers.n_rows(X) and np.ndim(y[0]) == 1:
        y = as_array(_Y, y)  # a list of rows, and not of columns
    found = role_columns(X, {"y": y})
    (what, target), *others = found.items()
    if is_table(target) and not others:
        names = column_names(target)
        return {in_column(what, name) if names[1:] else what: target[name] for name in names}
    if len(getattr(target, "shape", ())) == 2 and target.shape[1] > 1 and not others:
        return {in_column(what, at): column for at, column in enumerate(as_array(what, target).T)}
    return found


def _several(targets: dict[str, Container]) -> Array:
    """Several targets as the columns of one array."""
    columns = [_target(what, target) for what, target in targets.items()]
    for what, column in zip(targets, columns, strict=True):
        if not is_numeric(column):
            raise InputError(f"{what} holds classes, such as {shown(column[0])}. {_ONE_TARGET}")
    return np.column_stack(columns)


def _features(X: Container) -> Container:
    """X in one of the forms that models take. A lone column of numbers becomes a table."""
    X = without_decimals(containers.framed(_X, X))
    if is_table(X) and not X.shape[1]:
        raise InputError(f"{_X} has no columns left to use as features. Add at least one.")
    if isinstance(X, list):
        if isinstance(X[0], str | dict):
            return X
        X = as_array(_X, X)
    if len(X.shape) == 1 and is_numeric(X):
        return X.to_frame() if getattr(X, "name", None) else numbers(_X, X)[:, np.newaxis]
    return X


def _target(what: str, target: Container) -> Array:
    """The target as a 1-D array, of numbers if that is what it holds."""
    y = as_array(what, target)
    if y.shape[1:] not in ((), (1,)):
        raise InputError(f"{what} has the shape {y.shape}. {_ONE_TARGET}")
    y = y.reshape(len(y))
    if isinstance(y[0], tuple):
        raise InputError(f"{what} has {shown(y[0])} in one cell. {_ONE_TARGET}")
    return numbers(what, y) if is_numeric(y) else y
