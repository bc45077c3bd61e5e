"""Train and test rows for every split, compact enough for leave-one-out on millions of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np

from refold.data.labels import Labels
from refold.data.types import Ints, Mask
from refold.engine.run import map_items

DRAWING_BYTES = 64  # that take as long to read as a training row takes to draw


@dataclass(frozen=True, eq=False)
class Splits:
    """The splits of one cross-validation.

    Split j tests `test_rows[bounds[j]:bounds[j + 1]]`. Held-out predictions follow that order.
    `training(j)` gives its training rows, which may repeat (out-of-bag splits). Without it, a
    split trains on every row that it does not test.
    """

    n_rows: int
    test_rows: Ints
    bounds: Ints
    training: Callable[[int], Ints] | None = None
    name: str = "given splits"
    notes: tuple[str, ...] = ()
    leads: Ints | None = None  # in time: how far each test row lies after the end of its training
    # If a horizon was set, how many of them fit end to end into the tested times.
    n_horizons: int | None = None

    @classmethod
    def of(cls, n_rows: int, tests: Sequence[Ints], *fields: Any, **named: Any) -> Self:
        """The splits with these test rows. The other arguments are the fields from `training`."""
        bounds = np.cumsum([0, *map(len, tests)])
        return cls(n_rows, np.concatenate(tests), bounds, *fields, **named)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def sizes(self) -> Ints:
        """The number of test rows in each split."""
        return self.bounds[1:] - self.bounds[:-1]

    def span(self, split: int) -> slice:
        """Where a split's predictions lie among all the held-out ones."""
        return slice(self.bounds[split], self.bounds[split + 1])

    def places(self, chosen: Ints) -> Ints:
        """Where the predictions of several splits lie, one split after another."""
        sizes = self.sizes[chosen]
        offsets = (self.bounds[1:][chosen] - sizes.cumsum()).repeat(sizes)
        return offsets + np.arange(len(offsets))

    def subset(self, chosen: Ints) -> "Splits":
        """Some of the splits, in this order."""
        places, bounds = self.places(chosen), np.cumsum([0, *self.sizes[chosen].tolist()])
        training = self.training and (lambda place: self.train(int(chosen[place])))
        leads = None if self.leads is None else self.leads[places]
        return replace(
            self, test_rows=self.test_rows[places], bounds=bounds, training=training, leads=leads
        )

    def test(self, split: int) -> Ints:
        return self.test_rows[self.span(split)]

    def train(self, split: int) -> Ints:
        if self.training is not None:
            return self.training(split)
        trains = np.ones(self.n_rows, dtype=bool)
        trains[self.test(split)] = False
        return np.flatnonzero(trains)

    def roles(self, chosen: Ints, rows: Ints) -> tuple[Mask, Mask]:
        """Whether each chosen split trains on each row, and whether it tests it. Both must rise."""
        is_asked = np.zeros(self.n_rows, dtype=bool)
        is_asked[rows] = True
        places = np.flatnonzero(is_asked[self.test_rows[: self.bounds[chosen[-1] + 1]]])
        owners = self.bounds.searchsorted(places, side="right") - 1
        at = chosen.searchsorted(owners)
        is_chosen, tested = chosen[at] == owners, np.zeros((len(chosen), len(rows)), dtype=bool)
        tested[at[is_chosen], rows.searchsorted(self.test_rows[places[is_chosen]])] = True
        if self.training is None:
            return ~tested, tested
        return np.array([np.isin(rows, self.train(each), kind="table") for each in chosen]), tested


@dataclass(frozen=True, eq=False)
class Reference:
    """Rows that the models of several splits all predict, besides their own test rows."""

    splits: Ints  # their numbers, rising
    rows: Ints  # distinct, and rising
    trained: Mask  # (splits, rows): whether the split trains on the row
    tested: Mask  # likewise

    def __contains__(self, split: int) -> bool:
        return split in self._numbers

    @cached_property
    def _numbers(self) -> frozenset[int]:
        return frozenset(self.splits.tolist())

    def as_splits(self, source: Splits) -> Splits:
        """Splits that train as the chosen ones of `source` do, and each test the reference rows."""
        tests = [self.rows] * len(self.splits)
        return Splits.of(source.n_rows, tests, lambda place: source.train(int(self.splits[place])))


def unseen_classes(labels: Labels, splits: Splits) -> dict[int, int]:
    """For each class that some split tests but never trains on, the first such split."""
    unseen: dict[int, int] = {}
    if splits.training is not None:

        def missing(split: int) -> list[tuple[int, int]]:
            is_missing = np.zeros(labels.n_levels, dtype=bool)
            is_missing[labels.codes.take(splits.test(split))] = True
            is_missing[labels.codes.take(splits.train(split))] = False
            return [(code, split) for code in is_missing.nonzero()[0].tolist()]

        for pair in chain(*map_items(missing, range(len(splits)), DRAWING_BYTES * splits.n_rows)):
            unseen.setdefault(*pair)
    elif labels.sizes.min() <= splits.sizes.max():
        split_of: Ints = np.repeat(np.arange(len(splits)), splits.sizes)
        pairs = split_of * labels.n_levels + labels.codes[splits.test_rows]
        pairs, counts = np.unique(pairs, return_counts=True)
        for pair in pairs[counts == labels.sizes[pairs % labels.n_levels]].tolist():
            unseen.setdefault(pair % labels.n_levels, pair // labels.n_levels)
    return unseen
