"""Text features as numbers, for the models that take only numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from refold.data.containers import as_array, n_rows, take
from refold.data.errors import shown
from refold.data.labels import encode
from refold.data.limits import STORED_VALUES, within_limit
from refold.data.types import Array, Container
from refold.data.values import missing_rows, numbers
from refold.models.basis import Indicators
from refold.models.columns import is_categorical

Features = Mapping[str, Container]


def levels_of(values: Container) -> list[Any]:
    """The labels that occur, in the order that the verbs give them."""
    missing = missing_rows("A column", values)
    present = values if missing is None else take(values, np.flatnonzero(~missing))
    return encode("A column", present).levels.tolist() if n_rows(present) else []


@dataclass(frozen=True)
class Encoding:
    """A 0/1 column for each level. Only the levels' names are learned, so nothing can leak."""

    text: Mapping[str, Indicators]

    @classmethod
    def of(cls, features: Features, has_intercept: bool, fills: bool) -> "Encoding":
        """The encoding of these features. If it `fills`, a missing text is a level too."""
        text = {}
        for name, values in features.items():
            if not is_categorical(values):
                continue
            levels = levels_of(values)
            if fills and missing_rows(name, values) is not None:
                levels.append(None)
            what, size = f"Rows × categories of {shown(name)}", len(values) * len(levels)
            within_limit(what, size, STORED_VALUES // 4, "Leave it out with --drop.")
            # An intercept stands in for the first level, but distances need them all.
            is_implied = len(levels) == 2 or (has_intercept and len(levels) > 2)
            text[name] = Indicators(np.array(levels, object), np.zeros(len(levels)), is_implied)
        return cls(text)

    def __call__(self, features: Features) -> dict[str, Array]:
        encoded = {}
        for name, values in features.items():
            if name not in self.text:
                encoded[name] = numbers(f"Column {shown(name)}", values).astype(float)
                continue
            indicators, cells = self.text[name], as_array(name, values).tolist()
            codes, rows = indicators.codes(cells), np.empty((len(indicators), len(cells)))
            indicators.write(codes, rows, np.arange(len(rows)))
            rows[:, (codes < 0) & np.array([cell is None for cell in cells], bool)] = np.nan
            encoded |= zip(indicators.names(name), rows, strict=True)
        return encoded
