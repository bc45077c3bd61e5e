"""The result of the bootstrap, and the replicates that it keeps for further intervals."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, get_args

from refold.data.choices import IntervalMethod
from refold.data.errors import InputError, fraction, one_of
from refold.data.messages import keyword
from refold.inference.interval import Interval
from refold.inference.interval_inputs import IntervalInputs, two_way_inputs
from refold.inference.methods import bootstrap_interval
from refold.results.estimates import Estimates, as_interval
from refold.schemes.scheme import Scheme
from refold.statistics.statistic import Evaluation


class BootstrapDistribution(Protocol):
    """The replicates of some outputs under one scheme."""

    names: tuple[str, ...]
    subject: str
    notes: tuple[str, ...]
    scheme: Scheme
    drawn: Evaluation
    path: str

    def inputs(self, output: int) -> IntervalInputs: ...


# For each run of outputs that use the same rows, a distribution for each of `Design.one_way()`.
Distributions = Sequence[Sequence[BootstrapDistribution]]


def each_output(runs: Distributions) -> Iterator[IntervalInputs]:
    """The inputs of every output in turn. Each sorts a copy of its replicates, so none is kept."""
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
        The level of each interval, with no allowance for other outputs.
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
    _asked: IntervalMethod
    _scheme: type[Scheme]

    def __getstate__(self) -> dict[str, Any]:
        """`interval` may call the statistic again, and plain pickle cannot store a lambda."""
        import cloudpickle

        return vars(self) | {"_runs": cloudpickle.dumps(self._runs)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _runs=pickle.loads(state["_runs"]))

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
            The limits, from the same resamples.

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
        found = [bootstrap_interval(inputs, level, method) for inputs in each_output(self._runs)]
        return as_interval([interval.limits for interval in found])


def check_interval(confidence_level: float, method: str, scheme: type[Scheme]) -> None:
    """Refuse a level or a method that this kind of scheme cannot give."""
    fraction("confidence_level", confidence_level)
    one_of("method", method, get_args(IntervalMethod))
    if why := scheme.invalid_intervals.get(method):
        asked, default = keyword("method", method), keyword("method", "auto")
        raise InputError(f"{asked} is not valid here: {why}. Use {default}.")
