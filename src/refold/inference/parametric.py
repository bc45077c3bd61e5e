"""The default interval of the parametric bootstrap, which rests on the replicates alone."""

import math

from refold.data.messages import keyword
from refold.inference import textbook
from refold.inference.interval import NORMAL, IntervalEstimate, hull, student
from refold.inference.interval_inputs import NOTABLE_BIAS, IntervalInputs

# An acceleration this large is that of the mean of two exponential values: 1 / (3 √2).
_MOST_ACCELERATION = 0.24
# In standard errors. An inefficient estimate, such as a median of normal data, strays from the
# fitted model's value by less than its own error, so a bias of 3 is not chance.
_MISFIT = 3


def parametric(inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    """BCa limits, at a level expanded for a spread that was fitted to few rows (Hesterberg, 2015).

    The acceleration is taken to equal the bias correction, as it does to second order for the
    maximum likelihood estimate of one parameter (Efron, 1987, theorem 2).
    """
    estimate, ordered = inputs.estimate, inputs.ordered
    if (n := int(inputs.cell_sizes.min())) > 1:
        tail = max(NORMAL.cdf(-student(n - 1, tail) * math.sqrt(n / (n - 1))), 1e-12)
    shift = textbook.bias_correction(estimate, ordered)
    acceleration = min(max(shift, -_MOST_ACCELERATION), _MOST_ACCELERATION)
    limits = hull(textbook.bca(estimate, ordered, acceleration, tail), (estimate, estimate))
    bias = abs(inputs.bias) / inputs.standard_error
    if bias <= NOTABLE_BIAS:
        return IntervalEstimate(limits, "expanded bca")
    # The estimate may be biased, or the model may not be centred on it. Each needs its own limits.
    limits = hull(
        limits, textbook.basic(estimate, ordered, tail), textbook.percentile(ordered, tail)
    )
    misfit = (
        f"The simulations lie {bias:.1f} standard errors from the estimate. Check that "
        f"{keyword('simulate')} draws from a model that was fitted to the data, and suits it."
    )
    return IntervalEstimate(limits, "expanded bca and basic", (misfit,) * (bias > _MISFIT))
