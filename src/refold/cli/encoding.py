"""Text features as numbers, for the models that take only numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from refold.data.errors import shown
from refold.data.limits import STORED_VALUES, within_limit
from refold.data.types import Array


def is_text(values: Array) -> bool:
    return values.dtype == object and isinstance(next(filter(None, values), None), str)


@dataclass(frozen=True)
class Encoding:
    """A 0/1 column for each level. Only the levels' names are learned, so nothing can leak."""

    levels: Mapping[str, Sequence[str | None]]

    @classmethod
    def of(cls, features: Mapping[str, Array], has_intercept: bool, fills: bool) -> "Encoding":
        """If it `fills`, a missing text is a level of its own."""
        levels = {}
        for name, values in features.items():
            if is_text(values):
                present = set(values.tolist())
                every = [*sorted(present - {None}), *[None] * (fills and None in present)]
                # An intercept stands in for the first level, but distances need them all.
                is_implied = len(every) == 2 or (has_intercept and len(every) > 2)
                levels[name] = every[is_implied:]
                what, size = f"Rows × categories of {shown(name)}", len(values) * len(every)
                within_limit(what, size, STORED_VALUES // 4, "Leave it out with --drop.")
        return cls(levels)

    def __call__(self, features: Mapping[str, Array]) -> dict[str, Array]:
        encoded = {}
        for name, values in features.items():
            if name not in self.levels:
                encoded[name] = values.astype(float)
                continue
            code_of = {None: np.nan} | {level: code for code, level in enumerate(self.levels[name])}
            codes = np.array([code_of.get(value, -1) for value in values.tolist()])
            for code, level in enumerate(self.levels[name]):
                indicator = np.where(np.isnan(codes), np.nan, codes == code)
                encoded[f"{name}[{level or 'missing'}]"] = indicator
        return encoded
