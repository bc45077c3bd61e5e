"""Train and test rows for every split, compact enough for leave-one-out on millions of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refold.data.types import Ints


@dataclass(frozen=True, eq=False)
class Splits:
    """Split j tests `test_rows[bounds[j]:bounds[j + 1]]`. Held-out predictions follow that order.

    `training(j)` gives its training rows, which may repeat (out-of-bag splits). Without it, a
    split trains on every row that it does not test.
    """

    n_rows: int
    test_rows: Ints
    bounds: Ints
    training: Callable[[int], Ints] | None = None
    name: str = "given splits"
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        n_rows: int,
        tests: Sequence[Ints],
        training: Callable[[int], Ints] | None = None,
        name: str = "given splits",
    ) -> "Splits":
        bounds = np.cumsum([0, *map(len, tests)])
        return cls(n_rows, np.concatenate(tests), bounds, training, name)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.bounds)

    def span(self, split: int) -> slice:
        """Where a split's predictions lie among all the held-out ones."""
        return slice(self.bounds[split], self.bounds[split + 1])

    def test(self, split: int) -> Ints:
        return self.test_rows[self.span(split)]

    def train(self, split: int) -> Ints:
        if self.training is not None:
            return self.training(split)
        trains = np.ones(self.n_rows, dtype=bool)
        trains[self.test(split)] = False
        return np.flatnonzero(trains)
