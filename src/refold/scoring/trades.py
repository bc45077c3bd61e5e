"""How the splits' fits trade one kind of mistake for another, such as recall for specificity.

A leaf of a tree, or a threshold that was learned from few rows, changes many labels at once. That
barely moves the error rate. But it does move a metric that weighs the mistakes unequally, and
testing more rows does not average it away.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from refold.data.types import Array, Floats
from refold.scoring.heldout import Prediction, Truth
from refold.scoring.reference_table import ReferenceTable

_LEAST_FREEDOM = 3  # with fewer, Student's t has no finite variance


@dataclass(frozen=True)
class Trades:
    """How each reference row's loss changes from the last split's label to each split's."""

    table: ReferenceTable
    changes: Floats  # (splits, rows)
    has_constant_fit: bool  # whether some split's fit gives every reference row the same class

    @classmethod
    def of(
        cls, table: ReferenceTable, of_pairs: Floats, labels: Array, rates: Array | None
    ) -> Self:
        """`of_pairs` comes from `terms_of_pairs`, and `labels` are (splits, rows).

        For precision, give the classes' `rates` among all the rows.
        """
        # Most fits were trained on the row, so its class would flatter them. Instead, where two
        # fits disagree, each counts as right half of the time.
        costs = of_pairs - np.diag(of_pairs)[:, np.newaxis]
        changes = (costs - costs.T)[labels[-1], labels] / 2
        if rates is not None:
            # That would leave a precision near a half unmoved by any leaf. But a leaf that comes
            # and goes was picked partly by chance, and its new rows may be no better than others.
            of_labels = rates @ of_pairs
            by_chance = of_labels[labels] - of_labels[labels[-1]]
            changes = max(changes, by_chance, key=lambda each: np.square(each).sum())
        return cls(table, changes, not np.ptp(labels, axis=1).all())

    def less(self, other: "Trades | None") -> Self:
        """Those of the gap between two models."""
        return replace(self, changes=self.changes - other.changes) if other else self

    @property
    def swing(self) -> float:
        """The standard deviation of the loss among fits that are like the fit to all the data."""
        return self.table.shared_size(self._alike - self._alike.mean(axis=0))

    @property
    def reach(self) -> float:
        """The swing as limits need it, since the fit to all the data is not one of those K fits.

        Predicting one more multiplies the variance by (K + 1) / (K - 1), and Student's t with K - 1
        degrees of freedom does about as much again. See the cells "ratios, time, tree".
        """
        return self.swing * (1 + 2 / max(len(self._alike) - 1, _LEAST_FREEDOM))

    @property
    def _alike(self) -> Floats:
        """The changes of every fold, but of only the last third of forward splits."""
        return self.changes if self.table.is_mutual else self.changes[2 * len(self.changes) // 3 :]

    @property
    def drift(self) -> float:
        """How much higher the last forward split's loss is than the average split's.

        Folds have none, since their fits lie all around the fit to all the data.
        """
        if self.table.is_mutual:
            return 0.0
        to_last = -self.changes.mean(axis=0)
        return math.copysign(self.table.shared_size(to_last), to_last @ self.table.shares)


def terms_of_pairs(truth: Truth, prediction: Prediction, terms: Floats) -> Floats:
    """A metric's term for each true class (a line) and predicted class (a column).

    A pair that no held-out row has gets the mean of the other right pairs, or of the wrong ones.
    """
    assert truth.classes is not None
    is_right = np.eye(len(truth.classes), dtype=bool)
    table = np.full(is_right.shape, np.nan)
    table[truth.y, prediction.values] = terms
    is_seen = ~np.isnan(table)
    for alike in is_right, ~is_right:
        seen = table[alike & is_seen]
        table[alike & ~is_seen] = seen.mean() if len(seen) else terms.mean()
    return table
