"""The default interval: for each kind of statistic, what covered best in simulation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refold.inference import textbook
from refold.inference.direct import UNBOUNDED, Limits, direct_limits, rows_needed
from refold.inference.evidence import Evidence, Verdict
from refold.inference.textbook import NORMAL

_LONGEST_ARM = 3.0  # of a studentized interval, in arms of Student's


@dataclass(frozen=True)
class _Scale:
    """A scale on which a statistic's standard error depends little on its value."""

    forward: Callable[[Any], Any]
    slope: Callable[[Any], Any]
    back: Callable[[Any], Any]


_PLAIN = _Scale(lambda x: x, lambda x: 1.0, lambda x: x)
_SCALES = {
    "smooth": _PLAIN,
    "spread": _Scale(np.log, np.reciprocal, np.exp),
    "correlation": _Scale(np.arctanh, lambda r: 1 / (1 - np.square(r)), np.tanh),
}


def automatic(evidence: Evidence, tail: float) -> Verdict:
    nature = evidence.nature
    with np.errstate(all="ignore"):
        verdict = _direct(evidence, tail) or _resampled(evidence, tail)
    verdict = _opened(evidence, verdict, tail)
    low, high = np.clip(verdict.limits, *(bound - evidence.offset for bound in nature.bounds))
    return replace(verdict, limits=(float(low), float(high)))


def student(degrees_of_freedom: float, tail: float) -> float:
    from scipy.special import stdtrit

    return float(-stdtrit(max(degrees_of_freedom, 1), tail))


def _hull(*intervals: Limits) -> Limits:
    lows, highs = zip(*intervals, strict=True)
    return float(np.nanmin(lows)), float(np.nanmax(highs))


def _direct(evidence: Evidence, tail: float) -> Verdict | None:
    """It is also the last resort where every group agrees, so that resampling sees no spread."""
    nature = evidence.nature
    applies = nature.independent and not evidence.block
    if not nature.direct or not (applies or evidence.standard_error == 0):
        return None
    limits = direct_limits(nature, tail)
    if limits is None:
        return None
    return Verdict(
        (limits[0] - evidence.offset, limits[1] - evidence.offset), nature.direct[0].method
    )


def _resampled(evidence: Evidence, tail: float) -> Verdict:
    if evidence.standard_error == 0:
        return Verdict(_hull(textbook.percentile(evidence.ordered, tail)), "percentile")
    if evidence.block:
        return _of_series(evidence, tail)
    if evidence.nature.family in _SCALES and (verdict := _studentized(evidence, tail)):
        return verdict
    return _expanded(evidence, tail)


def _studentized(evidence: Evidence, tail: float) -> Verdict | None:
    """Each arm is kept at least as long as Student's, and finite where discrete data gives none."""
    scale, (error, errors) = _SCALES[evidence.nature.family], evidence.errors()
    estimate, replicates = np.float64(evidence.estimate), evidence.replicates
    centre, error = scale.forward(estimate), error * scale.slope(estimate)
    if not (np.isfinite(centre) and 0 < error < math.inf):
        return None
    pivots = textbook.pivots(centre, scale.forward(replicates), errors * scale.slope(replicates))
    least = student((evidence.cell_sizes - 1).sum(), tail)
    low, high = textbook.percentile(pivots, tail)
    down, up = np.clip([high, -low], least, _LONGEST_ARM * least)
    return Verdict(
        (scale.back(centre - down * error), scale.back(centre + up * error)), "studentized"
    )


def _expanded(evidence: Evidence, tail: float) -> Verdict:
    """BCa and percentile limits at Hesterberg's level, which allows for the size of the sample."""
    influence, sizes = evidence.influence(), evidence.cell_sizes
    reach = student(influence.degrees_of_freedom(sizes), tail) * influence.narrowness(sizes)
    level_tail, tail = tail, max(NORMAL.cdf(-reach), 1e-12)
    plain = textbook.percentile(evidence.ordered, tail)
    adjusted = textbook.bca(evidence.estimate, evidence.ordered, influence.acceleration, tail)
    if evidence.nature.family == "coefficient":
        arm = student(influence.degrees_of_freedom(sizes), level_tail) * influence.standard_error
        return Verdict(
            _hull(plain, (evidence.estimate - arm, evidence.estimate + arm)), "jackknife t"
        )
    return Verdict(_hull(plain, adjusted), "expanded bca")


def _of_series(evidence: Evidence, tail: float) -> Verdict:
    """Percentile limits, stretched by the dependence that blocks cut and by their small number."""
    assert evidence.block is not None
    influence, length = evidence.influence(), evidence.block_in_bins
    stretch = 1.0
    if influence.block_error(length) > 0:
        stretch = max(1.0, influence.prewhitened_error(length) / influence.block_error(length))
    stretch *= student(evidence.cell_sizes.sum() / evidence.block - 1, tail) / -NORMAL.inv_cdf(tail)
    centre = textbook.quantile(evidence.ordered, 0.5)
    low, high = textbook.percentile(evidence.ordered, tail)
    around = [
        (at + stretch * (low - centre), at + stretch * (high - centre))
        for at in (centre, evidence.estimate)
    ]
    return Verdict(_hull(*around), "prewhitened percentile")


def _opened(evidence: Evidence, verdict: Verdict, tail: float) -> Verdict:
    """Leave open any limit that lies beyond the data, where no resample can go."""
    nature, (low, high) = evidence.nature, verdict.limits
    short = [(level, n) for level, n in nature.quantiles if n < rows_needed(level, tail)]
    if short:
        level, n = max(short, key=lambda own: abs(own[0] - 0.5))
        needed = rows_needed(level, tail)
        note = f"{n:,} rows cannot bound the {level:g} quantile at this level; {needed:,} would."
        if math.isinf(needed):
            note = (
                "No sample can bound a minimum or maximum. A quantile such as 0.99 can be bounded."
            )
        if nature.family == "quantile" and len(nature.direct) == 1:
            low = -math.inf if (1 - level) ** n > tail else low
            high = math.inf if level**n > tail else high
        elif math.isfinite(high - low):
            low, high = UNBOUNDED
        return Verdict((low, high), verdict.method, (note,))
    if nature.family != "other" or nature.bounds != UNBOUNDED or nature.quantiles:
        return verdict
    below, above = textbook.shares_around(evidence.estimate, evidence.ordered)
    if min(below, above) == 0 < max(below, above) and evidence.standard_error > 0:
        side = "above" if above == 0 else "below"
        note = (
            f"No resample falls {side} the estimate, as with a maximum or a minimum, so the data "
            "cannot bound it on that side. A quantile or a mean can be bounded."
        )
        return Verdict(
            (low, math.inf) if above == 0 else (-math.inf, high), verdict.method, (note,)
        )
    return verdict
