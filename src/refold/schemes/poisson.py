"""The Poisson bootstrap, for data whose units are never all in memory."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from refold.data.types import Array, Floats
from refold.engine.streams import Stream
from refold.schemes.scheme import Scheme
from refold.schemes.units import Units


@dataclass(frozen=True, eq=False)
class Poisson(Scheme):
    """Each unit is weighted by a Poisson(1) count that depends on its key, and not on its place.

    So any part of the data can be weighted without the rest, and the parts' sums add up.
    """

    stream: Stream
    keys: Array  # uint64, one for each unit

    has_multipliers = True
    invalid_intervals: ClassVar = {
        "bca": "it leaves out each row in turn, which needs the data in memory"
    }

    @classmethod
    def of(cls, stream: Stream, keys: Array) -> Self:
        return cls(Units("rows", None, np.array([0, len(keys)]), np.zeros(1, int)), stream, keys)

    def multipliers(self, replicates: range) -> Floats:
        return self.stream.poisson(replicates, self.keys).T
