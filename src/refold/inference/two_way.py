"""Replicates and intervals under crossed groups.

Each function takes three parts: by the first grouping, by the second, and by their combination,
as `Design.one_way()` gives them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refold.inference.interval import IntervalEstimate, Limits
from refold.inference.interval_inputs import IntervalInputs
from refold.inference.variance import two_way_error


def two_way_inputs(parts: Sequence[IntervalInputs]) -> IntervalInputs:
    """The inputs of one output, with replicates that have the two-way variance.

    No draw of rows has that variance. So a replicate adds the errors of one draw of each grouping,
    and the sums are scaled to have it.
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


def two_way_limits(estimate: float, parts: Sequence[Limits]) -> Limits:
    """The limits whose distances from the estimate combine as standard errors do.

    That keeps the skew, and the allowance for few groups, that the one-way intervals have.
    """
    below = two_way_error(*(max(estimate - low, 0.0) for low, _ in parts))
    above = two_way_error(*(max(high - estimate, 0.0) for _, high in parts))
    return estimate - below, estimate + above


def two_way_interval(parts: Sequence[IntervalEstimate]) -> IntervalEstimate:
    """The same with its method and notes, for limits that are distances from the estimate."""
    first, second, _ = parts
    return IntervalEstimate(
        two_way_limits(0.0, [part.limits for part in parts]),
        first.method and f"two-way {first.method}",
        tuple(dict.fromkeys(first.notes + second.notes)),
    )
