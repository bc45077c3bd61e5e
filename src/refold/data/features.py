"""The features that an argument names, such as those that every subset must include."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

from refold.data.containers import column_names, is_table
from refold.data.dataset import Dataset
from refold.data.errors import InputError, shown, suggestion
from refold.data.messages import keyword


def feature_names(data: Dataset) -> list[Any]:
    """The name of each feature. An array's columns are "x0", "x1" and so on."""
    if is_table(data.X):
        return column_names(data.X)
    return [f"x{position}" for position in range(data.X.shape[1])]


def feature_positions(argument: str, given: Any, data: Dataset) -> list[int]:
    """The positions of one feature or a list of them, each given by its name or its position."""
    names = feature_names(data)
    position_of = {name: position for position, name in enumerate(names)}
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    positions = []
    for item in given if is_list else [given]:
        is_whole = isinstance(item, Integral) and not isinstance(item, bool)
        if (is_whole or isinstance(item, str)) and item in position_of:
            positions.append(position_of[item])
        elif is_whole and 0 <= item < len(names) and all(isinstance(n, str) for n in names):
            positions.append(int(item))
        else:
            named = f"{keyword(argument)} names {shown(item)}, which is not a feature"
            if (is_whole or isinstance(item, str)) and item in data.reserved:
                raise InputError(f"{named}, since it has another role. Give that role its values.")
            raise InputError(f"{named}. {suggestion(item, names)}")
    return list(dict.fromkeys(positions))
