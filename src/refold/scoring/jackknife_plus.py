"""Prediction intervals from out-of-bag fits: jackknife+-after-bootstrap (Kim, Xu, Barber, 2020).

With groups, each group counts once and shares its mass among its rows (Lee, Barber and Willett).
Sampling weights make the masses unequal, and the rows or groups then count as fewer.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refold.data.errors import InputError
from refold.data.messages import keyword
from refold.data.types import Floats, Ints, Mask
from refold.inference.interval import student
from refold.inference.variance import effective_count
from refold.scoring.heldout import Clusters

# A random sample of the rows calibrates as validly as all of them. With this many, coverage of
# 95% has a standard error of √(0.95 · 0.05 / 20,000), which is 0.15 points.
MOST_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Calibration:
    """The rows that some bag left out, whose residuals set the width of prediction intervals."""

    out_of_bag: Mask  # (bags, rows)
    residuals: Floats  # out of bag
    groups: Ints | None
    weights: Floats | None
    times: Ints | None

    def limits(self, predictions: Floats, level: float) -> Floats:
        """The low and the high limits, given each bag's predictions as (new rows, bags)."""
        # For each new row and each old row, the mean of the models that never saw the old one.
        means = predictions @ self.out_of_bag / self.out_of_bag.sum(axis=0)
        misses = abs(self.residuals) * self._widening(level)
        return np.array([-self._upper(misses - means, level), self._upper(misses + means, level)])

    def _widening(self, level: float) -> float:
        """The factor on the residuals that allows for having seen only a few times.

        The rows of one time share its shock. That part of the squared error gets Student's limit
        for a new draw, in place of the normal one.
        """
        if self.times is None or not len(self.times):
            return 1.0
        weights = np.ones(len(self.times)) if self.weights is None else self.weights
        part, count = Clusters.of(self.times).shared_part(self.residuals, weights / weights.sum())
        tail = (1 - level) / 2
        return math.sqrt(1 + part * ((student(count, tail) / student(math.inf, tail)) ** 2 - 1))

    @cached_property
    def _masses(self) -> Floats | None:
        """Each row's part of Kish's effective number of rows or groups. None if each has 1."""
        if (self.groups is None and self.weights is None) or not len(self.residuals):
            return None
        units = np.arange(len(self.residuals)) if self.groups is None else self.groups
        masses = (1.0 if self.weights is None else self.weights) / np.bincount(units)[units]
        total = masses.sum()
        return masses / total * effective_count(np.bincount(units, masses)) if total else masses

    def _upper(self, values: Floats, level: float) -> Floats:
        """The conformal quantile of each row of `values`, which it may reorder."""
        count = len(self.residuals) if self._masses is None else self._masses.sum()
        needed = level * (count + 1) - 1e-9
        if needed > count:
            noun = "rows" if self.groups is None else "groups"
            weighted = "" if self.weights is None else ", given their weights"
            raise InputError(
                f"A prediction interval at {keyword('confidence_level', level)} needs "
                f"{math.ceil(level / (1 - level) - 1e-9):,} {noun} out of bag, and there are "
                f"{int(count + 1e-9):,}{weighted}. "
                "Lower the level, or add data or estimators."
            )
        if self._masses is None:
            values.partition(math.ceil(needed) - 1, axis=1)
            return values[:, math.ceil(needed) - 1]
        order, each = values.argsort(axis=1), np.arange(len(values))
        short = self._masses[order].cumsum(axis=1)[:, :-1] < needed
        return values[each, order[each, short.sum(axis=1)]]
