"""Columns of true and predicted classes: which classes they hold, and which one is positive."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from refold.data.errors import InputError, listed
from refold.data.labels import Labels
from refold.data.types import Array, Floats

Classes = Array | Labels  # numbers and booleans as (outputs, rows), or other labels

_MOST_CLASSES = 200  # each adds up to three columns to the sums


def is_boolean(column: Classes) -> bool:
    return isinstance(column, np.ndarray) and column.dtype == bool


def labels_in(column: Classes) -> set[Any]:
    return set((column.levels if isinstance(column, Labels) else np.unique(column)).tolist())


def is_class(column: Classes, label: Any) -> Array:
    if isinstance(column, Labels):
        matches = np.array([level == label for level in column.levels.tolist()])
        return np.atleast_2d(matches[column.codes])
    return column == label


def likelihood_floor(chances: Floats) -> Floats:
    """Probabilities kept above 0, so that their logs are finite. scikit-learn does the same."""
    return np.clip(chances, np.finfo(float).eps, 1)


def two_classes(columns: Sequence[Classes], names: list[Hashable], whole: bool) -> set[Any]:
    """The two classes of some columns. Unless the data is `whole`, they must be 0 and 1."""
    classes = set().union(*(labels_in(column) for column in columns if not is_boolean(column)))
    if classes <= {0, 1}:
        return {0, 1}
    if len(classes) != 2 or not _are_of_one_type(classes) or not whole:
        raise InputError(
            f"This statistic needs two classes (0 and 1, if the data is partitioned), but "
            f"{listed(names)} gives {listed(sorted(classes, key=str), most=5)}. Put "
            "the true class first, and compare to make classes: f1(y == 'yes', p > 0.5)."
        )
    return classes


def classes_to_average(pairs: Sequence[Sequence[Classes]], names: list[Hashable]) -> list[Any]:
    """The classes in each sample's pair of columns. Empty if they do not look like classes."""
    if any(is_boolean(column) for pair in pairs for column in pair):
        return []
    true, predicted = (set().union(*map(labels_in, side)) for side in zip(*pairs, strict=True))
    classes = true | predicted
    if not (true & predicted and _are_of_one_type(classes)) or _has_fractions(classes):
        return []
    if len(classes) > _MOST_CLASSES:
        raise InputError(
            f"{listed(names)} have {len(classes):,} classes, and an expression can average over "
            f"{_MOST_CLASSES}. Merge the rare ones, or use a function."
        )
    return sorted(classes)


def check_comparable(truth: Classes, prediction: Classes, names: list[Hashable]) -> None:
    """Refuse predictions that cannot be of the same classes as the truth."""
    true, predicted = labels_in(truth), labels_in(prediction)
    if not true & predicted and (len(true) > 1 or _has_fractions(predicted)):
        raise InputError(
            f"This statistic compares classes, but {listed(names)} have none in common. "
            "Turn scores into classes, as in accuracy(y, score > 0.5)."
        )


def _are_of_one_type(labels: Collection[Any]) -> bool:
    """Whether they are all numbers, or all of one other type, and so can be sorted."""
    return len({float if isinstance(label, int | float) else type(label) for label in labels}) == 1


def _has_fractions(labels: Collection[Any]) -> bool:
    return any(isinstance(label, float) and label % 1 for label in labels)
