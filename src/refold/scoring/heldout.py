"""Held-out predictions, the truth that they are scored against, and its independent clusters."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.types import Array, Floats, Ints, Mask
from refold.engine.run import in_task
from refold.engine.streams import Stream
from refold.inference.variance import effective_count

# Predictions in time are clustered by batch means: in stretches that are long enough to be nearly
# independent. Ten to thirty serve (Schmeiser, 1982). Ten are 11% wider than a known variance would
# be, and twenty 5%, so a long series has as many as it can of 50 times each. Those miss a tenth
# of the variance of the loss, if each error remembers 0.9 of the last.
_STRETCHES, _MOST_STRETCHES, _AMPLE_STRETCH = 10, 20, 50
# Forecasts from one origin err together, so a stretch is as long as a horizon that was set. But
# with 3 stretches Student's t would more than double the width, so there are at least 4.
_FEWEST_STRETCHES = 4
_LONG_SUM = 2**15  # values; on threads, so many are worth a kernel if Numba is loaded already
_FULL_BIN = 400  # clusters, at which bins that are drawn freely differ in size by only 5%

# What a metric reads. "scores" are probabilities, or the decisions of a model that has none.
Needs = Literal["values", "probabilities", "margins", "scores", "decisions", "model"]


@dataclass(eq=False)  # never changed, but not frozen, which would triple the time to make a grid's
class Prediction:
    """One model's output for each held-out row, split after split."""

    values: Array  # numbers, with a column for each of several targets; or class codes
    probabilities: Floats | None = None  # a column for each class
    margins: Floats | None = None  # likewise, but any numbers that rank the rows
    scored: Mapping[str, Floats] = field(default_factory=dict)  # by scorers that need the model
    apparent: "Prediction | None" = None  # of all the rows, by the fit to all of them
    decisions: Floats | None = None  # the decision function, with a column for each class
    reference: "Prediction | None" = None  # of the rows of `Truth.reference`
    training: "Prediction | None" = None  # of each split's training rows, if they were asked for
    models: tuple[Any, ...] = ()  # each split's fitted model, likewise
    seconds: tuple[float, ...] = ()  # how long each split's fit took, if the model was refitted
    faults: tuple[str, ...] = ()  # one for each split whose fit separated or did not converge

    @classmethod
    def joined(cls, splits: Sequence["Prediction"]) -> "Prediction":
        """The predictions of several splits, end to end."""

        def join(name: str) -> Any:
            arrays = [getattr(split, name) for split in splits]
            return None if any(array is None for array in arrays) else np.concatenate(arrays)

        scored = {name: np.hstack([s.scored[name] for s in splits]) for name in splits[0].scored}
        outputs = join("values"), join("probabilities"), join("margins")
        training = [split.training for split in splits if split.training]
        return cls(
            *outputs,
            scored,
            decisions=join("decisions"),
            training=cls.joined(training) if training else None,
            models=tuple(model for split in splits for model in split.models),
            seconds=tuple(each for split in splits for each in split.seconds),
            faults=tuple(each for split in splits for each in split.faults),
        )

    def part(self, span: slice | Ints) -> "Prediction":
        """The outputs for some of the rows."""
        names = "probabilities", "margins", "decisions"

        def cut(rows: Array) -> Any:  # `take` is several times quicker than indexing a table
            return rows[span] if isinstance(span, slice) else rows.take(span, axis=0)

        outputs = {name: cut(each) for name in names if (each := getattr(self, name)) is not None}
        return Prediction(cut(self.values), **outputs)

    def read(self, needs: Needs) -> Array:
        """The outputs that a metric needs."""
        if needs == "scores":
            needs = "decisions" if self.probabilities is None else "probabilities"
        if (outputs := getattr(self, needs)) is None:
            raise InputError(
                "A split trained on one class, and so has no decision function to pool with the "
                "others. Use fewer splits, or a model with predict_proba."
            )
        return outputs


@dataclass(frozen=True, eq=False)
class Clusters:
    """Sets of held-out predictions whose errors are nearly independent of each other's."""

    codes: Ints | None  # None when each prediction is a cluster
    count: int

    @classmethod
    def of(cls, labels: Ints) -> "Clusters":
        present = np.bincount(labels) > 0
        return cls((np.cumsum(present) - 1)[labels], int(present.sum()))

    def crossed(self, other: "Clusters") -> "Clusters":
        """A cluster for each pair that occurs."""
        assert self.codes is not None and other.codes is not None
        pairs, codes = np.unique(self.codes * other.count + other.codes, return_inverse=True)
        return Clusters(codes, len(pairs))

    def sum(self, values: Floats) -> Array:
        if self.codes is None:
            return values
        if len(values) > _LONG_SUM and in_task() and "numba" in sys.modules:
            from refold.statistics.kernels.ranks import add_by  # `bincount` holds the GIL

            return add_by(
                self.codes[np.newaxis], np.ascontiguousarray(values)[np.newaxis], self.count
            )[0]
        return np.bincount(self.codes, values, self.count)

    def shared_part(self, residuals: Floats, shares: Floats) -> tuple[float, float]:
        """The share of the mean squared residual that the clusters' means account for.

        Kish's effective number of clusters comes second. `shares` are the rows' weights, summing
        to 1. The residuals may have a column for each of several targets.
        """
        scaled = np.atleast_2d(residuals.T) / (abs(residuals).max() or 1)
        sums, weights = [self.sum(each * shares) for each in scaled], self.sum(shares)
        between = np.square(sums) / np.where(weights > 0, weights, 1)
        total = np.sum(shares * scaled**2)
        return float(between.sum() / (total or 1)), effective_count(weights)

    def binned(self, most: int, seed: int) -> "Clusters":
        """At most `most` clusters, each a random set of these."""
        if self.count <= most:
            return self if self.codes is not None else Clusters(np.arange(self.count), self.count)
        generator = Stream(seed, "bins").generator()
        if self.count < _FULL_BIN * most:
            bins = generator.permutation(self.count) % most
        else:
            bins = generator.integers(most, size=self.count)  # much quicker than a shuffle
        return Clusters(bins if self.codes is None else bins[self.codes], most)


@dataclass(frozen=True, eq=False)
class Truth:
    """What held-out predictions are scored against: the target, weight and cluster of each."""

    y: Array  # numbers, with a column for each of several targets; or codes into `classes`
    rows: Ints  # the row of the data that each prediction is for
    bounds: Ints  # split j has the predictions `bounds[j]:bounds[j + 1]`
    weights: Floats | None
    design: Design
    seed: int
    classes: Array | None = None
    positive: int = 1
    complementary: bool = False  # whether several splits each train on all that they do not test
    n_real_rows: int | None = None  # where pseudo-rows stand in for the sums of squares of so many
    n_features: int = 0
    n_horizons: int | None = None  # as `Splits` has it
    # The same rows once for each of several splits, whose models all predict them. The masks are
    # (those splits, those rows), and say whether the split trained on the row, and tested it.
    reference: "Truth | None" = None
    reference_trained: Mask | None = None
    reference_tested: Mask | None = None

    @property
    def has_residuals(self) -> bool:
        return self.n_real_rows is None

    @property
    def n_splits(self) -> int:
        return len(self.bounds) - 1

    @property
    def n_repeats(self) -> float:
        """How many times a held-out row is tested, on average."""
        return len(self.y) / self.n_tested

    def part(self, places: Ints) -> "Truth":
        """That of some of the predictions, in rising order, and of the splits that have any."""
        return replace(
            self,
            y=self.y[places],
            rows=self.rows[places],
            bounds=np.unique(places.searchsorted(self.bounds)),
            weights=None if self.weights is None else self.weights[places],
            reference=None,
        )

    def mean(self, values: Array) -> float:
        """The weighted mean of a value for each prediction."""
        if self.weights is None:
            return float(values.sum()) / len(values)
        return float(np.einsum("i,i", values, self.shares))  # BLAS would wake its threads

    def fold_means(self, values: Array) -> Floats:
        """The weighted mean in each split."""
        if self.weights is None and self.n_splits == len(values):  # leave-one-out
            return values
        weighted = values if self.weights is None else values * self.weights
        return np.add.reduceat(weighted, self.bounds[:-1], dtype=float) / self.fold_weights

    def spread(self, of_folds: Array) -> Array:
        """Each prediction's value, given each split's."""
        return np.repeat(of_folds, np.diff(self.bounds))

    @cached_property
    def shares(self) -> Floats:
        """Each prediction's part of the total weight."""
        if self.weights is None:
            return np.broadcast_to(1 / len(self.y), len(self.y))
        return self.weights / self.weights.sum()

    @cached_property
    def fold_weights(self) -> Array:
        weights, bounds = self.weights, self.bounds
        return np.diff(bounds) if weights is None else np.add.reduceat(weights, bounds[:-1])

    @cached_property
    def n_tested(self) -> int:
        """How many distinct rows are held out."""
        tested = np.zeros(self.design.n_rows, dtype=bool)
        tested[self.rows] = True
        return int(np.count_nonzero(tested))

    @cached_property
    def tested_share(self) -> float:
        """The share of the rows that are held out; in a panel, of the groups or times if more."""
        design = self.design
        ways = (design.groups, design.time) if design.is_panel else ()
        shares = [len(np.unique(way.codes[self.rows])) / way.n_levels for way in ways if way]
        return max([self.n_tested / design.n_rows, *shares])

    @cached_property
    def clusterings(self) -> tuple[Clusters, ...]:
        """One way to cluster the predictions; or two that cross, and their combination."""
        design = self.design
        ways = [Clusters.of(groups.codes[self.rows]) for groups in design.groupings]
        if design.time is not None:
            times = Clusters.of(design.time.codes[self.rows])
            assert times.codes is not None
            most = min(max(times.count // _AMPLE_STRETCH, _STRETCHES), _MOST_STRETCHES)
            count = min(max(self.n_horizons or most, _FEWEST_STRETCHES), most)
            ways.append(Clusters.of(times.codes * count // times.count))
        if not ways:
            once_each = self.n_tested == len(self.y)
            return (Clusters(None, len(self.y)) if once_each else Clusters.of(self.rows),)
        return (*ways, ways[0].crossed(ways[1])) if len(ways) == 2 else (ways[0],)

    @cached_property
    def related_pairs(self) -> float:
        """Of the pairs of rows that are tested in one split, the share that are of one group."""
        share, of_splits = 0.0, self.folds.sum(self.shares)
        split_shares = self.spread(np.where(of_splits == 0, 1, of_splits))
        for groups in self.design.groupings:
            cells = self.folds.crossed(Clusters.of(groups.codes[self.rows]))
            share += self.mean(cells.sum(self.shares)[cells.codes] / split_shares)
        return share

    @cached_property
    def excess_of_rare_classes(self) -> Floats:
        """How much more of its split's error each prediction causes than an even part, by weight.

        A class adds to the variance of an AUC as 1 / its size, and its rows divide that between
        them. The result is 0 where a split's classes are of equal size.
        """
        cells = self.folds.crossed(Clusters.of(self.y))
        class_sizes = cells.sum(self.shares)[cells.codes]
        parts = np.where(class_sizes > 0, class_sizes, np.inf) ** -2

        def per_split(values: Floats) -> Floats:
            totals = self.folds.sum(values * self.shares)
            return values / self.spread(np.where(totals > 0, totals, 1))

        return per_split(parts) - per_split(np.ones(len(parts)))

    @cached_property
    def spans(self) -> list[slice]:
        """Where each split's predictions lie."""
        return list(map(slice, self.bounds, self.bounds[1:]))

    @cached_property
    def folds(self) -> Clusters:
        """The splits as clusters."""
        return Clusters(self.spread(np.arange(self.n_splits)), self.n_splits)
