"""The result of the bootstrap, and the replicates that it keeps for further intervals."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from refold.data.choices import IntervalMethod
from refold.data.errors import InputError, fraction, one_of
from refold.data.messages import keyword
from refold.engine.tally import WarningTally
from refold.inference.interval import Interval
from refold.inference.interval_inputs import IntervalInputs, two_way_inputs
from refold.inference.methods import METHODS, bootstrap_interval, bootstrap_pvalue
from refold.results.estimates import Estimates, as_interval
from refold.schemes.scheme import Scheme
from refold.statistics.contrasts import Contrasts, Row
from refold.statistics.statistic import Evaluation


class BootstrapDistribution(Protocol):
    """The replicates of some outputs under one scheme."""

    names: tuple[str, ...]
    subject: str
    notes: tuple[str, ...]
    scheme: Scheme
    drawn: Evaluation
    path: str
    contrasts: Contrasts
    joint: int | None  # equal among distributions whose replicates belong together

    def inputs(self, output: int) -> IntervalInputs: ...

    def rows(self) -> list[Row]:
        """What each output is about."""

    def of_samples(self) -> "BootstrapDistribution":
        """The replicates of each sample's own value, on the same draws."""


# For each run of outputs that use the same rows, a distribution for each of `Design.one_way()`.
Distributions = Sequence[Sequence[BootstrapDistribution]]


def each_output(runs: Distributions) -> Iterator[IntervalInputs]:
    """The inputs of every output in turn. Each may sort a copy of its replicates."""
    for run in runs:
        for output in range(len(run[0].names)):
            parts = [distribution.inputs(output) for distribution in run]
            yield two_way_inputs(parts) if len(parts) > 1 else parts[0]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BootstrapResult(Estimates):
    """The result of `bootstrap` or `bootstrap_model`.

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
        interval excludes it. A model's coefficients have one for a value of 0, and expressions of
        them for their value of no effect. Other outputs have one, for 0, only under `adjust`.
    pvalue_adjusted : array or None
        The p-values after `adjust`, if that was given.
    samples : BootstrapResult or None
        For contrasts, each sample's own estimate, `n` and two-sided interval, without `adjust`.
    n : int or array
        The number of rows behind each output, which for a mean or the like are those that meet its
        `where=`. For a contrast, those of both samples count.
    method : str
        The interval that was used, which for "auto" depends on the statistic.
    n_resamples : int
        The number of resamples.
    n_undefined : int or array
        The number of resamples in which the statistic had no finite value.
    replicates : array
        The statistic in each resample. Several outputs have a column each.
    block_length : int or None
        The length of the blocks, if blocks were drawn.
    seed : int
        The seed that repeats the result.
    path : str
        Which computation ran, such as a shortcut or refitting.
    notes : tuple of str
        What you should know before relying on the result.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> result = refold.bootstrap(cars, "mean", n_resamples=999, rng=0)
    >>> result.names, result.replicates.shape
    (('mpg', 'horsepower'), (999, 2))
    """

    method: str
    n_resamples: int
    block_length: int | None
    _runs: Distributions
    _kept: Sequence[IntervalInputs] | None = None  # `each_output` of those, if that is small
    _asked: IntervalMethod
    _scheme: type[Scheme]

    @property
    def _inputs(self) -> Iterable[IntervalInputs]:
        return self._kept or each_output(self._runs)

    def _each_pvalue(self, miss: float) -> Iterator[float]:
        asked = self.confidence_level, self._asked, self.alternative
        for inputs, null in zip(self._inputs, self._null_values.tolist(), strict=True):
            yield bootstrap_pvalue(inputs, null, miss, *asked)

    def interval(
        self, confidence_level: float | None = None, method: IntervalMethod | None = None
    ) -> Interval:
        """Compute the interval at another level or by another method, as if asked for at the start.

        Parameters
        ----------
        confidence_level : float, optional
            The level, by default that of the original call.
        method : {"auto", "percentile", "basic", "normal", "bca", "studentized"}, optional
            The kind of interval, by default that of the original call.

        Returns
        -------
        Interval
            The limits, from the same resamples. They are one-sided or simultaneous if the result's
            are.

        Examples
        --------
        >>> import refold
        >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
        >>> result = refold.bootstrap(cars, "mean(mpg)", rng=0)
        >>> [round(limit) for limit in result.interval(0.9, method="percentile")]
        [23, 24]
        """
        level = self.confidence_level if confidence_level is None else confidence_level
        method = self._asked if method is None else method
        check_interval(level, method, self._scheme)
        asked = level, method, self.alternative, self._family
        with WarningTally():  # another method may fit again
            found = [bootstrap_interval(inputs, *asked) for inputs in self._inputs]
        return as_interval([interval.limits for interval in found])


def check_interval(confidence_level: float, method: str, scheme: type[Scheme]) -> None:
    """Refuse a level or a method that this kind of scheme cannot give."""
    fraction("confidence_level", confidence_level)
    one_of("method", method, METHODS)
    if why := scheme.invalid_intervals.get(method):
        asked, default = keyword("method", method), keyword("method", "auto")
        raise InputError(f"{asked} is not valid here: {why}. Use {default}.")
