"""The jackknife's estimate, error and interval for one output."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from refold.data.types import Floats
from refold.inference.closed_form import closed_form_limits
from refold.inference.influence import Influence
from refold.inference.interval import Limits
from refold.inference.traits import Traits
from refold.inference.two_way import two_way_limits
from refold.inference.variance import two_way_error


@dataclass(frozen=True, eq=False)
class JackknifeEstimate:
    """What the jackknife reports of one output. The limits may still lie outside `bounds`."""

    estimate: float
    standard_error: float
    bias: float
    acceleration: float
    limits: Limits
    bounds: Limits
    replicates: Floats


def jackknife_limits(estimate: float, influence: Influence, traits: Traits, tail: float) -> Limits:
    """Wilson's limits for a share of independent rows, and otherwise Student's.

    Student's follow the skew of a spread, a statistic of ranks or a function.
    """
    forms = traits.closed_forms
    if forms and forms[0].sufficient and (traits.independent or influence.is_flat):
        limits = closed_form_limits(forms, traits.contrast, tail)
        if limits is not None:
            return limits
    return influence.limits(estimate, tail, skewed=traits.family in ("spread", "other"))


def two_way_estimate(parts: Sequence[JackknifeEstimate]) -> JackknifeEstimate:
    """The jackknife under crossed groups, from those under each of `Design.one_way()`.

    Its replicates leave out each group of the first kind, and then each of the second.
    """
    first, second, combination = parts
    return replace(
        max(first, second, key=lambda part: part.standard_error),
        standard_error=two_way_error(*(part.standard_error for part in parts)),
        bias=first.bias + second.bias - combination.bias,
        limits=two_way_limits(first.estimate, [part.limits for part in parts]),
        replicates=np.concatenate([first.replicates, second.replicates]),
    )
