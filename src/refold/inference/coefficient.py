"""The default interval for a coefficient, or for anything else that is read off a fit."""

import math
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from refold.data.types import Floats
from refold.inference import textbook
from refold.inference.automatic import automatic
from refold.inference.closed_form import UNBOUNDED, Traits, hull
from refold.inference.curve import Curve
from refold.inference.interval import student
from refold.inference.interval_inputs import IntervalInputs, Verdict
from refold.inference.textbook import NORMAL
from refold.inference.two_way import two_way_limits

_ALONE = Verdict(UNBOUNDED, "", ("It rests on one row or group, whose error cannot be measured.",))
_MANY = 50  # units that share a variance; from here Student's t is within 3% of the normal
_NOISIER = 4  # a ratio of variances; at 1, a level of 2 or 3 noisy rows is covered 90% of the time
_ANGLES = (np.arange(200) + 0.5) * np.pi / 400


class Output(Protocol):
    """What the model and the design say of one output, apart from any resample."""

    @property
    def has_index(self) -> bool:
        """Whether it is a combination of coefficients, or a monotone function of one."""

    @property
    def curve(self) -> Curve | None:
        """That function, unless it is a straight line."""

    @property
    def sign(self) -> float:
        """Which way it runs off in the data's own fit: 0 if it does not, NaN if either way."""

    @property
    def sharing(self) -> float:
        """How many units of equal weight it rests on."""

    def critical(self, tail: float, resample: str) -> float:
        """The distance to a limit, in standard errors: the jackknife's for "pairs", and otherwise
        those of that scheme's replicates."""

    def likelihood_limit(self, side: int, tail: float, block: int | None) -> float | None:
        """A limit from the profile likelihood, for a model that can separate."""


def exact_critical(weights: Floats, rest: float, tail: float) -> float:
    """Student's critical value, for a variance that is `rest` plus a weighted sum of chi-squares.

    Craig's (1991) form of the normal tail turns the tail's mean into one integral over an angle.
    """
    from scipy.optimize import brentq

    def excess(log_critical: float) -> float:
        ratios = math.exp(2 * log_critical) / np.sin(_ANGLES) ** 2
        logs = np.log1p(np.outer(ratios, weights)).sum(axis=1) + rest * ratios
        return float(np.exp(-logs / 2).mean() / 2 - tail)

    return math.exp(brentq(excess, -20, 20, xtol=1e-10)) if excess(20) < 0 else math.inf


def with_noisier_leaders(weights: Floats, rest: float) -> tuple[Floats, float]:
    """The same sum of chi-squares if its largest parts came from noisier units than the others.

    A few treated units may vary more than the controls, and then the controls' steady part of the
    variance is less of a safeguard. The total is kept.
    """
    tilted = weights * (1 + (_NOISIER - 1) * weights / weights.max())
    scale = (weights.sum() + rest) / (tilted.sum() + rest)
    return tilted * scale, rest * scale


@dataclass(frozen=True, eq=False)
class FitInterval:
    """For `Traits.interval`. An output with a curve has its jackknife on the scale of the index."""

    output: Output
    resample: str

    def __call__(self, evidence: IntervalInputs, tail: float) -> Verdict:
        parts = evidence.one_way or (evidence,)
        intervals = [own.traits.interval for own in parts]
        pairs = [
            (i, own) for i, own in zip(intervals, parts, strict=True) if type(i) is FitInterval
        ]
        if self.output.sign:
            verdicts = [interval._separated(own, tail) for interval, own in pairs]
            return replace(verdicts[0], limits=hull(*(own.limits for own in verdicts)))
        verdicts = [interval._of_index(own, tail) for interval, own in pairs]
        verdict = verdicts[0]
        if evidence.one_way:
            verdict = Verdict(
                two_way_limits(0.0, [own.limits for own in verdicts]),
                verdict.method and f"two-way {verdict.method}",
                tuple(dict.fromkeys(verdict.notes + verdicts[1].notes)),
            )
        (low, high), curve = verdict.limits, self.output.curve
        if curve is None:
            return replace(verdict, limits=(evidence.estimate + low, evidence.estimate + high))
        low, high = curve.limits(low, high)
        limits = low - evidence.offset, high - evidence.offset
        if self.resample == "pairs":  # a ratio's replicates can lie past the ends of its curve
            limits = hull(limits, textbook.percentile(parts[0].ordered, tail))
        return replace(verdict, limits=limits)

    def _of_index(self, evidence: IntervalInputs, tail: float) -> Verdict:
        """Under one grouping. The limits are distances from the estimate, on the index's scale."""
        changes, curve = evidence.replicates - evidence.estimate, self.output.curve
        if curve is not None:
            changes = curve.index(evidence.replicates + evidence.offset)
        if self.resample == "pairs" and not self.output.has_index:
            # A fit is not tried on changed data, so its values alone must show a rank or a count.
            traits = Traits(
                most_freedom=self.output.sharing - 1, is_discrete=lambda: evidence.has_rank_values
            )
            verdict = automatic(replace(evidence, traits=traits), tail)
            low, high = (limit - evidence.estimate for limit in verdict.limits)
            return replace(verdict, limits=(low, high))
        centred = replace(evidence, estimate=0.0, replicates=changes, traits=Traits("coefficient"))
        if self.resample != "residual" and np.isnan(evidence.influence().left_out).any():
            return _ALONE
        if self.resample == "wild":
            return self._of_signs(centred, tail)
        if self.resample == "residual":
            return self._of_residuals(centred, tail)
        verdict = self._of_pairs(centred, tail)
        if np.isinf(evidence.influence().left_out).any():
            return self._with_likelihood(verdict, evidence, tail)
        return verdict

    def _student(self, evidence: IntervalInputs, tail: float) -> float:
        # A column that is normal gives about n - 4, since a third of its rows share the variance.
        freedom = 3 * self.output.sharing - 4
        return student(min(evidence.influence().degrees_of_freedom(), freedom), tail)

    def _jackknife_arm(self, evidence: IntervalInputs, tail: float) -> float:
        reach = self._student(evidence, tail)
        if self.output.sharing < _MANY:
            reach = max(reach, self.output.critical(tail, "pairs"))
        return reach * evidence.influence().standard_error

    def _of_pairs(self, evidence: IntervalInputs, tail: float) -> Verdict:
        """Student's limits on the jackknife's standard error, widened to the percentile limits
        at Hesterberg's expanded level."""
        arm = self._jackknife_arm(evidence, tail)
        # The plain percentiles rank the resamples that separate, and so can leave a limit open.
        limits = hull((-arm, arm), textbook.percentile(evidence.ordered, tail))
        if not len(evidence.finite) > 1:
            return Verdict(limits, "percentile")
        if evidence.block:
            series = automatic(replace(evidence, replicates=evidence.finite), tail)
            return replace(series, limits=hull(limits, series.limits))
        expanded = max(NORMAL.cdf(-self._student(evidence, tail) * evidence.narrowness), 1e-12)
        return Verdict(hull(limits, textbook.percentile(evidence.finite, expanded)), "jackknife t")

    def _of_signs(self, evidence: IntervalInputs, tail: float) -> Verdict:
        """Flipped residuals are too small, by an amount that is known if variances are equal.
        Where a few units decide it, the jackknife makes up for their being unequal."""
        arm = self.output.critical(tail, "wild") * evidence.standard_error
        if self.output.sharing < _MANY:
            arm = max(arm, self._jackknife_arm(evidence, tail))
        return Verdict((-arm, arm), "wild t")

    def _of_residuals(self, evidence: IntervalInputs, tail: float) -> Verdict:
        """With X fixed, the replicates' errors have the law of the estimate's own error, but for
        being too small. So the limits are basic ones, stretched to be Student's if that is normal.
        """
        critical, error = self.output.critical(tail, "residual"), evidence.standard_error
        if len(evidence.cell_sizes) > 1:
            # Each stratum has a variance to estimate, and an effect that the model may leave out.
            # Where X is not balanced, such effects shift the replicates as they did the estimate,
            # though only by (n - 1) / n as much in strata of n rows.
            error = math.hypot(error, evidence.bias * evidence.influence().narrowness() ** 2)
            by_stratum = student(evidence.influence().degrees_of_freedom(), tail)
            critical *= max(by_stratum / student(evidence.cell_sizes.sum() - 1, tail), 1)
        errors = replace(evidence, replicates=evidence.replicates - evidence.bias)
        arm, stretch = critical * error, critical / -NORMAL.inv_cdf(tail)
        if evidence.block:
            low, high = automatic(errors, tail).limits
            limits = hull((-arm, arm), (-stretch * high, -stretch * low))
            return Verdict(limits, "prewhitened residual t")
        low, high = textbook.basic(0.0, errors.ordered, tail)
        return Verdict(hull((-arm, arm), (stretch * low, stretch * high)), "residual t")

    def _with_likelihood(self, verdict: Verdict, evidence: IntervalInputs, tail: float) -> Verdict:
        """One unit keeps the fit from separating, and resamples of so few events say too little."""
        found = [self.output.likelihood_limit(side, tail, evidence.block) for side in (-1, 1)]
        if None in found:
            return verdict
        values, curve = np.array(found), self.output.curve
        low, high = curve.index(values) if curve else values - evidence.offset - evidence.estimate
        return Verdict(hull(verdict.limits, (low, high)), "profile likelihood", verdict.notes)

    def _separated(self, evidence: IntervalInputs, tail: float) -> Verdict:
        """No resample has the outcome that the data lack, so the likelihood sets one limit."""
        sign, estimate = self.output.sign, evidence.estimate
        if math.isnan(sign):
            return Verdict(UNBOUNDED, "", ("It has no estimate: any value of it fits as well.",))
        closed = self.output.likelihood_limit(-int(sign), tail, evidence.block)
        closed = -sign * math.inf if closed is None else closed - evidence.offset
        limits = hull((estimate, estimate), (closed, closed))
        if len(evidence.ordered):
            limits = hull(limits, textbook.percentile(evidence.ordered, tail))
        note = (
            f"It has no finite estimate, so its {'upper' if sign > 0 else 'lower'} limit is open."
        )
        if math.isfinite(estimate):
            note = "It rests on a coefficient with no finite estimate, and is given at its limit."
        return Verdict(limits, "profile likelihood", (note,))
