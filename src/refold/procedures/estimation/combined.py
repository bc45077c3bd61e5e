"""Several bootstraps presented as one: for crossed groups, and for statistics on different rows."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from refold.inference.interval_inputs import IntervalInputs
from refold.inference.two_way import two_way
from refold.results.estimates import BootstrapDistribution
from refold.statistics.statistic import Evaluation, concatenated


class TwoWay:
    """Crossed groups, from a bootstrap of each of `Design.one_way()`.

    No draw of rows has the two-way variance. So a replicate adds the errors of one draw of each
    grouping, scaled to have that variance.
    """

    block: int | None = None
    off_centre = False

    def __init__(self, *sources: BootstrapDistribution) -> None:
        first, second, _ = self.sources = sources
        self.names, self.path = first.names, first.path
        values = np.array([self._replicates(output) for output in range(len(self.names))])
        self.drawn = Evaluation(
            values,
            first.drawn.offsets,
            failure=first.drawn.failure or second.drawn.failure,
            n_inverted=np.maximum(first.drawn.n_inverted, second.drawn.n_inverted),
        )

    def _replicates(self, output: int) -> np.ndarray:
        first, second, _ = parts = [source.evidence(output) for source in self.sources]
        if not np.isfinite(first.estimate):
            return first.replicates
        with np.errstate(all="ignore"):
            # The two bootstraps share a seed, so one is reversed to pair unrelated draws.
            errors = first.replicates - first.estimate + second.replicates[::-1] - second.estimate
            both = replace(first, replicates=errors, estimate=0.0)
            wanted = two_way(*(own.standard_error for own in parts))
            factor = wanted / both.standard_error if both.standard_error > 0 else 1.0
            return first.estimate + errors * factor

    def evidence(self, output: int) -> IntervalInputs:
        parts = tuple(source.evidence(output) for source in self.sources)
        return replace(parts[0], replicates=self.drawn.values[output], one_way=parts)


class Joined:
    """The outputs of several bootstraps, one after another."""

    def __init__(self, sources: Sequence[BootstrapDistribution]) -> None:
        self.sources, self.off_centre = sources, sources[0].off_centre
        self.names = tuple(name for source in sources for name in source.names)
        self.block = max(source.block or 0 for source in sources) or None
        self.path = " and ".join(dict.fromkeys(source.path for source in sources))
        self.drawn = concatenated([replace(source.drawn, errors=None) for source in sources])
        self._starts = list(accumulate((len(source.names) for source in sources), initial=0))

    def evidence(self, output: int) -> IntervalInputs:
        number = bisect_right(self._starts, output) - 1
        return self.sources[number].evidence(output - self._starts[number])
