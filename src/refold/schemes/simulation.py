"""The parametric bootstrap, whose replicates are data sets that the user's model simulates."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from refold.engine.streams import Stream
from refold.schemes.scheme import Scheme

Simulate = Callable[[Any, np.random.Generator], Any]


@dataclass(frozen=True, eq=False)
class Simulation(Scheme):
    """Replicate b is `simulate(data, rng)`, with a generator that depends on b alone."""

    stream: Stream
    simulate: Simulate
    data: Any

    simulates = True
    invalid_intervals: ClassVar = dict.fromkeys(
        ("bca", "studentized"), "it treats the rows as independent, which a simulation need not"
    )

    @property
    def description(self) -> str:
        return f"{self.units.description}, simulated"

    def data_set(self, replicate: int) -> Any:
        # A copy, since a function may well overwrite a column and return what it was given.
        return self.simulate(deepcopy(self.data), self.stream.generator(replicate))
