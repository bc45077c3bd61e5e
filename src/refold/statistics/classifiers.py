"""The algorithms of average precision and the calibration slope, with the interface of `ranks`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from refold.data.types import Array, Floats, Mask
from refold.inference.closed_form import ClosedForm, RoughProportion
from refold.inference.interval import NORMAL, Limits
from refold.schemes.scheme import COUNT
from refold.statistics.classes import likelihood_floor
from refold.statistics.kernels import classifiers as kernels
from refold.statistics.ranks import FEW_EVENTS, Division, OneSample, Ordered, by_unit
from refold.statistics.value import Value


class AveragePrecision:
    """The mean, over the positive rows, of the precision with that row's score as the threshold."""

    def __init__(self, setting: None, truth: Ordered, score: Ordered) -> None:
        self.truth, self.score = truth, score
        self.arrays = []  # the kernel's arguments, for each output
        for classes, order, ordered in zip(truth.values, score.order, score.sorted, strict=True):
            is_positive, units = classes[order[::-1]] > 0, score.units[order[::-1]]
            negatives, positives = -ordered[::-1][~is_positive], -ordered[::-1][is_positive]
            reach = [side.searchsorted(positives, "right") for side in (negatives, positives)]
            # Negatives that lie below every positive change nothing.
            above = units[~is_positive][: reach[0].max(initial=0)]
            self.arrays.append((above, units[is_positive], np.array(reach, np.uint32)))

    def __call__(self, counts: Array) -> Value:
        wide = np.promote_types(counts.dtype, np.int32)
        values = [kernels.average_precision(counts, *arrays, wide) for arrays in self.arrays]
        return Value(np.minimum(values, 1))  # sums of weights can round past it

    def with_influences(self, division: Division) -> tuple[Floats, Floats]:
        def of_output(rows: Division, output: int) -> tuple[Floats, Floats]:
            below = partial(rows.below, values=self.score, output=output)
            return _precisions(rows, self.truth.values[output] > 0, below)

        return by_unit(division, self.score, of_output)

    @staticmethod
    def in_one_sample(truth: Mask, score: Floats, weights: Floats) -> tuple[float, Floats]:
        """The value, and its derivative by each row's share of the weight."""
        rows = OneSample(weights / weights.sum(), score)
        return _precisions(rows, truth, rows.below)

    def closed_form(self, output: int) -> RoughProportion | None:
        """If it is near 0 or 1, a share of the positive rows (Boyd, Eng and Page, 2013)."""
        value = float(self(self.score.once_each).rest[output, 0])
        n_positive = self.score.effective_rows(self.truth.values[output] > 0)
        are_few = n_positive * min(value, 1 - value) < FEW_EVENTS
        return RoughProportion(value, n_positive) if are_few else None


def _precisions(
    rows: Division | OneSample, positive: Mask, below: Callable[..., Floats]
) -> tuple[Any, Floats]:
    """The average precision, and each row's influence on it: a positive row adds its precision,
    and any row changes the precisions of the positive ones that do not score above it."""
    everyone, n_positive = np.ones(len(positive)), rows.totals(positive)
    hits = rows.spread(n_positive) - below(positive, ties=0.0)
    called = rows.spread(rows.totals(everyone)) - below(everyone, ties=0.0)
    # Nothing is called at the score of a row that has no weight and is above all the others.
    per_call = np.divide(positive, called, out=np.zeros(called.shape), where=called > 0)
    precision = hits * per_call
    value = rows.totals(precision) / n_positive
    of_others = positive * below(per_call, ties=1.0) - below(precision * per_call, ties=1.0)
    influence = (precision - positive * rows.spread(value) + of_others) / rows.spread(n_positive)
    # With no negative above a positive every influence is 0, and rounding must not say otherwise.
    is_perfect = value > 1 - 1e-12
    return np.where(is_perfect, 1.0, value), influence * rows.spread(np.where(is_perfect, 0.0, 1.0))


@dataclass
class _Wald(ClosedForm):
    """A logistic slope, with normal limits.

    Its standard error is the model's or, if larger, the sandwich, which also holds where the
    calibration curve is not logistic (White, 1982).
    """

    standard_error: float
    method = "Wald"

    def limits(self, tail: float) -> Limits:
        half_width = -NORMAL.inv_cdf(tail) * self.standard_error
        return self.estimate - half_width, self.estimate + half_width


class CalibrationSlope:
    """The slope of the logistic regression of the class on the logit of its probability.

    It is undefined where the probabilities are all equal, or separate the classes (Cox, 1958).
    """

    def __init__(self, setting: None, truth: Ordered, probability: Ordered) -> None:
        self.probability = probability
        self.signs, self.logits = 2 * truth.values - 1, _logits(probability.values)
        self.arrays = []  # the kernel's arguments, for each output
        for columns in zip(self.signs, self.logits, strict=True):
            rows = probability.units, *columns
            line = kernels.logistic_lines(probability.once_each, *rows, np.zeros(2))[0]
            self.arrays.append((*rows, line))

    def __call__(self, counts: Array) -> Value:
        return Value(
            np.array([kernels.logistic_lines(counts, *each)[:, 1] for each in self.arrays])
        )

    def with_influences(self, division: Division) -> tuple[Floats, Floats]:
        def of_output(rows: Division, output: int) -> tuple[Floats, Floats]:
            return _slope(rows, self.signs[output], self.logits[output])

        return by_unit(division, self.probability, of_output)

    @staticmethod
    def in_one_sample(truth: Mask, probability: Floats, weights: Floats) -> tuple[float, Floats]:
        """The value, and its derivative by each row's share of the weight."""
        rows = OneSample(weights / weights.sum(), probability)
        signs, x = 2.0 * truth - 1, _logit(probability)
        x -= (centre := x.mean())
        # Most probabilities are about calibrated. From so steep a start the steps can overshoot.
        found = _slope(rows, signs, x, (centre, 1.0))
        return _slope(rows, signs, x) if np.isnan(found[0]) else found

    @staticmethod
    def unweighted_value(truth: Mask, probability: Floats) -> float:
        """The value alone, in one compiled call."""
        once_each, units = np.ones((1, 1), COUNT), np.zeros(len(truth), np.uint32)
        x = _logit(probability)
        x -= (centre := x.mean())
        start = np.array([centre, 1.0])
        return kernels.logistic_lines(once_each, units, 2.0 * truth - 1, x, start)[0, 1]

    def closed_form(self, output: int) -> _Wald | None:
        """Resamples that nearly separate the classes have huge slopes, which this does not see."""
        _, signs, x, (intercept, slope) = self.arrays[output]
        if self.probability.weights is not None or np.isnan(slope):
            return None
        miss = _miss(signs, intercept + slope * x)
        variances = miss * (1 - miss)
        squares = np.square(x - np.average(x, weights=variances))
        information = variances @ squares
        return _Wald(slope, np.sqrt(max(information, miss**2 @ squares)) / information)


def _logit(probabilities: Floats) -> Floats:
    """The log odds. Those of 0 and 1 are kept finite, as for the log loss."""
    return np.log(likelihood_floor(probabilities) / likelihood_floor(1 - probabilities))


def _logits(probabilities: Floats) -> Floats:
    """The logits less their mean."""
    logits = _logit(probabilities)
    return logits - logits.mean(axis=-1, keepdims=True)


def _miss(signs: Floats, logits: Floats) -> Floats:
    """The probability that is given to the wrong class."""
    return 1 / (1 + np.exp(np.minimum(signs * logits, 700)))  # past 700, exp overflows


@np.errstate(all="ignore")  # where the classes all but separate, the steps overflow and end in NaN
def _slope(
    rows: Division | OneSample, signs: Floats, x: Floats, start: tuple[float, float] = (0, 0)
) -> tuple[Any, Floats]:
    """Each sample's slope by Newton's method, and each row's influence, which is its part in the
    last step."""
    intercept, slope = np.add.outer(start, 0 * rows.totals(x))
    for _ in range(kernels.MOST_STEPS):
        miss = _miss(signs, rows.spread(intercept) + rows.spread(slope) * x)
        residuals, variances = signs * miss, miss * (1 - miss)
        information = rows.totals(variances)
        centre = rows.totals(variances * x) / information
        deviations = x - rows.spread(centre)
        scatter = rows.totals(variances * deviations**2)
        scatter = np.where(scatter > kernels.SINGULAR * information * centre**2, scatter, np.nan)
        influence = residuals * deviations / rows.spread(scatter)
        turn = rows.totals(influence)
        shift = rows.totals(residuals) / information - centre * turn
        intercept, slope = intercept + shift, slope + turn
        is_moving = abs(shift) + abs(turn) >= kernels.SETTLED * (1 + abs(slope))
        if not is_moving.any():
            break
    influence -= rows.spread(turn / rows.totals(np.ones(len(x))))  # so that they add up to 0
    return np.where(is_moving, np.nan, slope), influence
