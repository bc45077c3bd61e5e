"""The result of the jackknife."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from refold.data.types import FloatOrArray
from refold.inference.inversion import LimitsAt, inverted_pvalue
from refold.results.estimates import Estimates


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JackknifeResult(Estimates):
    """The result of `jackknife`.

    Values are floats for one output, and arrays in the order of `names` for several.

    Attributes
    ----------
    names : tuple of str
        The name of each output.
    estimate : float or array
        The statistic on the data itself.
    standard_error : float or array
        Its standard error.
    bias : float or array
        Its estimated bias, which has not been subtracted from `estimate`.
    confidence_interval : Interval
        Its limits. One that the data cannot give is infinite.
    confidence_level : float
        The level of each interval or, under `adjust="maxT"`, of them all together.
    alternative : {"two-sided", "less", "greater"}
        The sides of the intervals and p-values.
    adjust : {"maxT", "holm", "bh"} or None
        The allowance for the number of outputs.
    pvalue : float, array or None
        For contrasts, the p-value of no difference: the least 1 - level at which the output's own
        interval excludes it. Other outputs have one, for a value of 0, only under `adjust`.
    pvalue_adjusted : array or None
        The p-values after `adjust`, if that was given.
    samples : JackknifeResult or None
        For contrasts, each sample's own estimate, `n` and two-sided interval, without `adjust`.
    n : int or array
        The number of rows behind each output. For a contrast, those of both samples count.
    acceleration : float or array
        The constant of the BCa interval, which measures the skew of the units' influence.
    n_undefined : int or array
        Always 0, since a statistic that becomes undefined is refused.
    replicates : array
        Row j is the statistic without row, group or bin j. Several outputs have a column each.
    seed : int
        The seed that repeats the result.
    path : str
        Which computation ran, such as a shortcut or refitting.
    notes : tuple of str
        What you should know before relying on the result.

    Examples
    --------
    >>> import refold
    >>> refold.jackknife([2, 4, 6, 8], "mean").replicates.round(2).tolist()
    [6.0, 5.33, 4.67, 4.0]
    """

    acceleration: FloatOrArray
    _limits: Sequence[LimitsAt]  # kept only if there are p-values

    @property
    def _method(self) -> str:
        return "jackknife"

    def _each_pvalue(self, miss: float) -> Iterator[float]:
        for limits_at in self._limits:
            yield inverted_pvalue(limits_at, self._contrasts.null, miss, self.alternative)
