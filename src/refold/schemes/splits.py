"""Train and test rows for every split, compact enough for leave-one-out on millions of rows."""

from collections.abc import Callable
from dataclasses import dataclass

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

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def test(self, split: int) -> Ints:
        return self.test_rows[self.bounds[split] : self.bounds[split + 1]]

    def train(self, split: int) -> Ints:
        if self.training is not None:
            return self.training(split)
        return np.delete(np.arange(self.n_rows), self.test(split))
