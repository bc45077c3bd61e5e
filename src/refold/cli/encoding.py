"""Text features as numbers, for the models that take only numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refold.data.containers import as_array, n_rows, take
from refold.data.errors import shown
from refold.data.kinds import Kind, kind_of
from refold.data.labels import encode
from refold.data.limits import STORED_VALUES, within_limit
from refold.data.types import Array, Container
from refold.data.values import missing_rows, numbers


def is_categorical(values: Container) -> bool:
    return kind_of("A column", values) in (Kind.TEXT, Kind.CATEGORY, Kind.ORDERED)


def levels_of(values: Container) -> list[Any]:
    """The labels that occur, in the order that the verbs give them."""
    missing = missing_rows("A column", values)
    present = values if missing is None else take(values, np.flatnonzero(~missing))
    return encode("A column", present).levels.tolist() if n_rows(present) else []


@dataclass(frozen=True)
class Encoding:
    """A 0/1 column for each level. Only the levels' names are learned, so nothing can leak."""

    levels: Mapping[str, Sequence[str | None]]

    @classmethod
    def of(cls, features: Mapping[str, Container], has_intercept: bool, fills: bool) -> "Encoding":
        """If it `fills`, a missing text is a level of its own."""
        levels = {}
        for name, values in features.items():
            if is_categorical(values):
                has_gaps = fills and missing_rows(name, values) is not None
                every = [*levels_of(values), *[None] * has_gaps]
                # An intercept stands in for the first level, but distances need them all.
                is_implied = len(every) == 2 or (has_intercept and len(every) > 2)
                levels[name] = every[is_implied:]
                what, size = f"Rows × categories of {shown(name)}", len(values) * len(every)
                within_limit(what, size, STORED_VALUES // 4, "Leave it out with --drop.")
        return cls(levels)

    def __call__(self, features: Mapping[str, Container]) -> dict[str, Array]:
        encoded = {}
        for name, values in features.items():
            if name not in self.levels:
                encoded[name] = numbers(f"Column {shown(name)}", values).astype(float)
                continue
            code_of = {None: np.nan} | {level: code for code, level in enumerate(self.levels[name])}
            codes = np.array([code_of.get(cell, -1) for cell in as_array(name, values).tolist()])
            for code, level in enumerate(self.levels[name]):
                indicator = np.where(np.isnan(codes), np.nan, codes == code)
                encoded[f"{name}[{level or 'missing'}]"] = indicator
        return encoded
