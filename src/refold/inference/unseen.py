"""Room in an interval for an extreme value that the sample happens to lack.

Skew and kurtosis rest on the rarest values. A sample without them understates both the statistic
and its error, and no resample can show that.
"""

import math

from refold.inference.influence import Influence
from refold.inference.interval import Limits

NOTE = (
    "Skew and kurtosis rest on the rarest values, which a sample may lack. With a long tail, the "
    "true value lies beyond the limits more often than the level says."
)


def with_unseen_unit(limits: Limits, estimate: float, influence: Influence, power: int) -> Limits:
    """The limits, moved out as if the most influential unit on each side had lain further out.

    An influence grows as this `power` of the distance from the mean, and the unit is put 1.7 times
    as far. Without it, the cells "metrics, kurtosis" cover 84% to 90%.
    """
    reach = 1.7**power * influence.scale
    down, up = reach * influence.values.min(), reach * influence.values.max()
    low, high = limits
    return estimate - math.hypot(estimate - low, down), estimate + math.hypot(high - estimate, up)
