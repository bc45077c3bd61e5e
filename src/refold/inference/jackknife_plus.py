"""Prediction intervals from out-of-bag fits: jackknife+-after-bootstrap (Kim, Xu, Barber, 2020).

With groups, each group counts once and shares its mass among its rows (Lee, Barber and Willett).
"""

import math
from dataclasses import dataclass

import numpy as np

from refold.data.errors import InputError
from refold.data.types import Floats, Ints, Mask

MOST_ROWS = 20_000  # a random sample of the rows calibrates as validly, and within 0.3 points


@dataclass(frozen=True, eq=False)
class Calibration:
    """Rows that were out of some bag."""

    out_of_bag: Mask  # (bags, rows)
    misses: Floats  # absolute out-of-bag residuals
    groups: Ints | None

    def limits(self, predictions: Floats, level: float) -> Floats:
        """The low and the high limits, given each bag's predictions as (new rows, bags)."""
        # For each new row and each old row, the mean of the models that never saw the old one.
        means = predictions @ self.out_of_bag / self.out_of_bag.sum(axis=0)
        return np.array(
            [-self._upper(self.misses - means, level), self._upper(self.misses + means, level)]
        )

    def _upper(self, values: Floats, level: float) -> Floats:
        sizes = None if self.groups is None else np.bincount(self.groups)
        count = len(self.misses) if sizes is None else np.count_nonzero(sizes)
        needed = level * (count + 1) - 1e-9
        if needed > count:
            noun = "rows" if sizes is None else "groups"
            raise InputError(
                f"A prediction interval at confidence_level={level} needs "
                f"{math.ceil(level / (1 - level) - 1e-9):,} {noun} "
                f"out of bag, and there are {count:,}. Lower the level, or add data or estimators."
            )
        if sizes is None or self.groups is None:
            values.partition(math.ceil(needed) - 1, axis=1)
            return values[:, math.ceil(needed) - 1]
        order, each = values.argsort(axis=1), np.arange(len(values))
        short = (1 / sizes[self.groups])[order].cumsum(axis=1)[:, :-1] < needed
        return values[each, order[each, short.sum(axis=1)]]
