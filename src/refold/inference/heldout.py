"""Held-out predictions, the truth that they are scored against, and its independent clusters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from refold.data.design import Design
from refold.data.types import Array, Floats, Ints
from refold.engine.streams import Stream

_STRETCHES = 10  # of time; each must be long enough to be nearly independent of the next


@dataclass(frozen=True, eq=False)
class Prediction:
    """One model's output for each held-out row, split after split."""

    values: Array  # numbers, or class codes
    probabilities: Floats | None = None  # a column for each class
    margins: Floats | None = None  # likewise; any number that ranks the rows
    scored: Mapping[str, Floats] = field(default_factory=dict)  # by scorers that need the model
    apparent: "Prediction | None" = None  # of all the rows, by the fit to all of them
    n_coefficients: float = 0  # of a least-squares fit; fewer, in effect, under a penalty
    decisions: Floats | None = None  # the decision function, with a column for each class

    @classmethod
    def joined(cls, splits: Sequence["Prediction"]) -> "Prediction":
        def join(name: str) -> Any:
            arrays = [getattr(split, name) for split in splits]
            return None if arrays[0] is None else np.concatenate(arrays)

        scored = {
            k: np.concatenate([split.scored[k] for split in splits]) for k in splits[0].scored
        }
        size = max(split.n_coefficients for split in splits)
        outputs = join("values"), join("probabilities"), join("margins")
        return cls(*outputs, scored, None, size, decisions=join("decisions"))


@dataclass(frozen=True, eq=False)
class Clusters:
    """Sets of held-out predictions whose errors are nearly independent of each other's."""

    codes: Ints | None  # None when each prediction is a cluster
    count: int

    @classmethod
    def of(cls, labels: Ints) -> "Clusters":
        present = np.bincount(labels) > 0
        return cls((np.cumsum(present) - 1)[labels], int(present.sum()))

    def sum(self, values: Floats) -> Array:
        return values if self.codes is None else np.bincount(self.codes, values, self.count)

    def binned(self, most: int, seed: int) -> "Clusters":
        """At most `most` clusters, each a random set of these."""
        if self.count <= most:
            return self if self.codes is not None else Clusters(np.arange(self.count), self.count)
        bins = Stream(seed, "bins").generator().permutation(self.count) % most
        return Clusters(bins if self.codes is None else bins[self.codes], most)


@dataclass(frozen=True, eq=False)
class Truth:
    """The target of the held-out `rows`. Split j has the places `bounds[j]:bounds[j + 1]`."""

    y: Array  # numbers, or codes into `classes`
    rows: Ints
    bounds: Ints
    weights: Floats | None
    design: Design
    seed: int
    classes: Array | None = None
    positive: int = 1
    complementary: bool = False  # whether several splits each train on all that they do not test

    def mean(self, values: Array) -> float:
        if self.weights is None:
            return float(values.sum()) / len(values)
        return float(np.einsum("i,i", values, self.shares))  # BLAS would wake its threads

    def fold_means(self, values: Array) -> Floats:
        weighted = values if self.weights is None else values * self.weights
        if len(self.bounds) > len(values) and self.weights is None:
            return weighted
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
        if self.weights is None:
            return np.diff(self.bounds)
        return np.add.reduceat(self.weights, self.bounds[:-1])

    @cached_property
    def n_tested(self) -> int:
        """How many distinct rows are held out."""
        tested = np.zeros(self.design.n_rows, dtype=bool)
        tested[self.rows] = True
        return int(np.count_nonzero(tested))

    @cached_property
    def clusters(self) -> Clusters:
        if self.design.time is not None:
            times = Clusters.of(self.design.time.codes[self.rows])
            assert times.codes is not None
            return Clusters.of(times.codes * _STRETCHES // times.count)
        if self.design.groups is not None:
            return Clusters.of(self.design.groups.codes[self.rows])
        return (
            Clusters(None, len(self.y)) if self.n_tested == len(self.y) else Clusters.of(self.rows)
        )

    @cached_property
    def folds(self) -> Clusters:
        count = len(self.bounds) - 1
        return Clusters(self.spread(np.arange(count)), count)
