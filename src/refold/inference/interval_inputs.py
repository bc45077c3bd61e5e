"""All that a bootstrap interval may draw on for one output."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, product
from typing import Any

import numpy as np

from refold.data.records import record
from refold.data.types import Floats, Ints
from refold.engine.lazy import unlocked_property
from refold.engine.run import map_in_parts
from refold.inference import textbook
from refold.inference.influence import Influence
from refold.inference.interval import Limits
from refold.inference.multiplicity import HELD_VALUES, SORTING_BYTES
from refold.inference.traits import Traits
from refold.inference.variance import two_way_error

NOTABLE_BIAS = 0.25  # in standard errors (Efron and Tibshirani, 1993, section 10.2)

# For each family, a scale on which the standard error depends little on the statistic's value:
# the function that leads there, what becomes there of an error at some value, and the way back.
SCALES: dict[str, tuple[Callable[..., Any], ...]] = {
    "smooth": (lambda x: x, lambda error, x: error, lambda x: x),
    "spread": (np.log, np.divide, np.exp),
    "correlation": (np.arctanh, lambda error, r: error / (1 - np.square(r)), np.tanh),
}


@record
class IntervalInputs:
    """One output's estimate and replicates, and how they were drawn.

    Values, and the limits computed from them, are less `offset`, which keeps the precision of data
    such as timestamps. `errors` and `influence` can be costly, so they run only if asked.
    """

    estimate: float
    replicates: Floats
    offset: float
    n_inverted: int  # the replicates in which a divisor is negative
    traits: Traits
    cell_sizes: Ints
    errors: Callable[[], tuple[float, Floats]]  # of the estimate, and within each replicate
    influence: Callable[[], Influence]
    block_length: int | None = None
    off_centre: bool = False  # moving blocks draw the ends of a series less often than its middle
    bootknife: bool = False  # whether the draws already have the variance that small cells lose
    one_way: tuple["IntervalInputs", ...] = ()  # for crossed groups; see `two_way_inputs`
    # The replicates that jackknifed `errors` belong to, which may be of other draws than these.
    jackknifed_replicates: Callable[[], Floats] | None = None

    @unlocked_property
    def ordered(self) -> Floats:
        """The replicates in order, without NaN."""
        ordered = np.sort(self.replicates)
        return ordered[: ordered.searchsorted(np.nan)] if math.isnan(ordered[-1]) else ordered

    @unlocked_property
    def finite(self) -> Floats:
        """The finite replicates in order."""
        ordered = self.ordered
        return ordered[ordered.searchsorted(-np.inf, "right") : ordered.searchsorted(np.inf)]

    @unlocked_property
    def pivots(self) -> Floats:
        """Each replicate's t on the scale of its family, in order. A p-value asks many times."""
        (forward, carried, _), replicates = SCALES[self.traits.family], self.replicates
        errors = carried(self.errors()[1], replicates)
        return textbook.pivots(forward(self.estimate), forward(replicates), errors)

    @unlocked_property
    def freedom(self) -> float:
        """The degrees of freedom of its variance, if all the units have equal shares of it."""
        return min(int(self.cell_sizes.sum()) - len(self.cell_sizes), self.traits.most_freedom)

    @property
    def is_empty(self) -> bool:
        """Whether it has no estimate, as in a segment with too few rows. A model's can diverge."""
        return not (self.traits.model or math.isfinite(self.estimate))

    @unlocked_property
    def n_unusable(self) -> int:
        """The replicates that an interval cannot use. That of a model ranks the infinite ones."""
        if self.traits.diverges:
            return 0
        if self.n_undefined and self.traits.model:
            return len(self.replicates) - len(self.ordered)
        return self.n_undefined

    @unlocked_property
    def _moments(self) -> tuple[int, float, float]:
        """The number, mean and standard deviation of the finite replicates.

        They need no sort, are safe from overflow, and are exact for equal values.
        """
        finite = self.replicates
        size = float(np.maximum.reduce(finite)) - float(np.minimum.reduce(finite))
        if not size < math.inf:
            finite = finite[np.isfinite(finite)]
            size = float(np.ptp(finite)) if len(finite) else 0.0
        if (count := len(finite)) < 2:
            return count, math.nan, math.nan
        typical = float(finite[count // 2])
        if size <= 1e-15 * abs(typical):  # equal data can give sums that differ in the last digit
            return count, typical, 0.0
        scaled, unit = finite - typical, 1.0 if 1e-100 < size < 1e100 else size
        if unit != 1.0:
            scaled /= unit
        mean = float(np.add.reduce(scaled)) / count
        scaled *= scaled
        variance = (float(np.add.reduce(scaled)) - count * mean**2) / (count - 1)
        return count, typical + unit * mean, unit * math.sqrt(variance)

    @property
    def n_undefined(self) -> int:
        return len(self.replicates) - self._moments[0]

    @property
    def standard_error(self) -> float:
        return self._moments[2]

    @property
    def bias(self) -> float:
        return self._moments[1] - self.estimate

    @property
    def bounds(self) -> Limits:
        """The least and most that the output can be, less the offset."""
        least, most = self.traits.bounds
        return least - self.offset, most - self.offset

    @property
    def has_rank_values(self) -> bool:
        """Whether no replicate is negative, and all are whole or the halves that ties give."""
        values = self.finite + self.offset
        return bool((values >= 0).all() and not np.any(values % 0.5))

    @property
    def narrowness(self) -> float:
        """The true standard error over that of the replicates."""
        return 1.0 if self.bootknife else self.influence().narrowness()


def sorted_ahead(outputs: Iterator[IntervalInputs]) -> Iterator[IntervalInputs]:
    """The outputs in turn. What one has had to sort or add up, threads then do for the next."""

    def fill(names: set[str], some: list[IntervalInputs], part: slice) -> None:
        for inputs, name in product(some[part], names):
            getattr(inputs, name)

    for first in outputs:
        yield first
        names = vars(first).keys() & {"ordered", "pivots", "_moments"}
        length = len(first.replicates)
        some = list(islice(outputs, HELD_VALUES // length))
        if names and len(some) * length > HELD_VALUES // 4:
            alike = [it for it in some if it.traits.has_error_formula or "pivots" not in names]
            for each in alike if "pivots" in names else ():
                each.errors()  # which may have to be drawn, and so stays on this thread
            map_in_parts(partial(fill, names, alike), len(alike), SORTING_BYTES * length)
        yield from some


def two_way_inputs(parts: Sequence[IntervalInputs]) -> IntervalInputs:
    """The inputs under crossed groups, from those under each of `Design.one_way()`.

    No draw of rows has the two-way variance. So a replicate adds the errors of one draw of each
    grouping, and the sums are scaled to have it.
    """
    first, second, _ = parts
    replicates = first.replicates
    if np.isfinite(first.estimate):
        with np.errstate(all="ignore"):
            # The two bootstraps share a seed, so one is reversed to pair unrelated draws.
            errors = first.replicates - first.estimate + second.replicates[::-1] - second.estimate
            spread = replace(first, replicates=errors).standard_error
            wanted = two_way_error(*(part.standard_error for part in parts))
            replicates = first.estimate + errors * (wanted / spread if spread > 0 else 1.0)
    n_inverted = max(first.n_inverted, second.n_inverted)
    return replace(first, replicates=replicates, n_inverted=n_inverted, one_way=tuple(parts))
