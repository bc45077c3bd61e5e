"""The result of the jackknife."""

from dataclasses import dataclass

from refold.data.types import FloatOrArray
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
        The level of each interval, with no allowance for other outputs.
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
