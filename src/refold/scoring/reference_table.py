"""Means and variances of a table with a line for each reference split, over the reference rows."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from refold.data.types import Floats
from refold.scoring.heldout import Clusters, Truth


class Variances(NamedTuple):
    """Of the mean loss of the reference rows."""

    jackknife: float  # V; for K folds, from K - 1 times the variance of a row's K losses
    held_out: float  # s², from the differences between rows
    jackknife_by_row: float  # V, if the rows were not clustered
    self_influence: float  # the part of V that lies between training on a row and holding it out
    among_trained: float  # V, as the splits that trained on a row show it alone


@dataclass(frozen=True)
class ReferenceTable:
    """Which splits trained on and tested each reference row, and which rows belong together."""

    trained: Floats  # (splits, rows), 1 or 0
    tested: Floats  # likewise
    shares: Floats  # each row's weight; 0 if no split trained on it
    clusterings: list[Clusters]
    training_share: float  # of the rows, in the average split
    seen_share: float  # of a split's test rows, those in the table; 0 if `symmetry` says nothing
    # Whether some two splits each train on rows that the other tests. Forward ones do not.
    is_mutual: bool

    @classmethod
    def of(cls, truth: Truth) -> "ReferenceTable | None":
        """None unless some reference row was both trained on and tested."""
        reference, tested = truth.reference, truth.reference_tested
        if reference is None or truth.reference_trained is None or tested is None:
            return None
        trained, first = truth.reference_trained.astype(float), slice(tested.shape[1])
        shares = reference.shares[first] * trained.any(axis=0)
        if not (total := shares.sum()) > 0:
            return None
        is_clustered = bool(reference.design.groupings) or reference.design.time is not None
        ways = reference.clusterings[:2] if is_clustered else ()
        clusterings = [Clusters(w.codes[first], w.count) for w in ways if w.codes is not None]
        held_out = len(truth.y) / truth.n_splits / truth.design.n_rows
        share = 1 - held_out if truth.complementary else float(trained.mean())
        seen = min(tested.sum() / len(tested) * truth.n_splits / len(truth.y), 1)
        # Symmetry needs several pairs of splits that train on each other, and real rows to count.
        seen *= truth.complementary and truth.has_residuals and len(tested) > 3
        tests = tested.astype(float)
        is_mutual = truth.complementary or ((overlaps := trained @ tests.T) * overlaps.T).any()
        return cls(trained, tests, shares / total, clusterings, share, seen, bool(is_mutual))

    def symmetry(self, effects: Floats, expected: float) -> float:
        """The squared correlation between what leaving out split j does to split k, and k to j.

        `effects` has those for every pair. As far as the table cannot show the correlation, the
        `expected` one stands in for it.
        """
        count, seen = len(effects), self.seen_share
        if not seen:
            return expected**2
        # Effects are measured from each split's own mean, so a gap of two means is no asymmetry.
        asymmetry = effects - effects.T
        means = asymmetry.mean(axis=1)
        asymmetry -= means[:, np.newaxis] - means
        if_unrelated = 2 * np.square(effects).sum() * (count - 1) / count
        measured = float(1 - np.square(asymmetry).sum() / if_unrelated) if if_unrelated else 0.0
        # A sample of each split's rows shows only that share of the correlation, and chance adds
        # 1 / freedom to the square of any.
        freedom = math.comb(count - 1, 2)
        correlation = expected + seen * (1 - 1 / freedom) * (measured - seen * expected)
        by_chance = seen**2 / freedom
        return max(min(max(correlation, 0), 1) ** 2 - by_chance, 0) / (1 - by_chance)

    def in_training(self, values: Floats) -> Floats:
        """Each row's mean over the splits that trained on it."""
        return (values * self.trained).sum(axis=-2) / np.maximum(self._n_trained, 1)

    def held_out(self, values: Floats) -> Floats:
        """Each row's mean over the splits that tested it."""
        return (values * self.tested).sum(axis=-2) / self._n_tested

    def deviations(self, values: Floats) -> Floats:
        """From `in_training`, scaled so that a row's squares add up to its variance."""
        return (values - self.in_training(values)[..., np.newaxis, :]) * self._deviation_scale

    def variances(self, losses: Floats) -> Variances:
        """How the losses vary between splits, and between rows.

        V is put together from the splits that trained on a row and those that tested it, since the
        reference splits may be only a few of all the splits.
        """
        share, held_out = self.training_share, self.held_out(losses)
        within, within_rows = self._squares(self.deviations(losses))
        gaps, row_gaps = self._squares(held_out - self.in_training(losses))
        others = max(2 * share - 1, 0) / (1 - share)
        return Variances(
            jackknife=others * within + share * gaps,
            # A few clusters may agree by chance, so s² is at least that of the rows.
            held_out=max(self._squares(held_out - held_out @ self.shares)),
            jackknife_by_row=others * within_rows + share * row_gaps,
            self_influence=share * gaps,
            among_trained=share / (1 - share) * within,
        )

    def shared_size(self, changes: Floats) -> float:
        """The root mean square of the lines' means, as far as many rows change together.

        What unrelated rows would give is taken off twice, so that chance seldom leaves anything.
        """
        parts = np.atleast_2d(changes) * self.shares
        beyond_chance = np.square(parts.sum(axis=1)) - 2 * np.square(parts).sum(axis=1)
        return math.sqrt(max(beyond_chance.mean(), 0))

    def _squares(self, values: Floats) -> tuple[float, float]:
        """The sum of the squares of the clusters' weighted totals, and that of the rows'."""
        lines = (values * self.shares).reshape(-1, len(self.shares))
        of_rows = float(np.square(lines).sum())
        totals = [np.square(way.sum(line)).sum() for way in self.clusterings for line in lines]
        return float(sum(totals)) if totals else of_rows, of_rows

    @cached_property
    def _n_trained(self) -> Floats:
        return self.trained.sum(axis=0)

    @cached_property
    def _n_tested(self) -> Floats:
        return np.maximum(self.tested.sum(axis=0), 1)

    @cached_property
    def _deviation_scale(self) -> Floats:
        return self.trained / np.sqrt(np.maximum(self._n_trained - 1, 1))
