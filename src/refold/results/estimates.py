"""What the results of the bootstrap and the jackknife share: their fields, table and plot."""

import math
import pickle
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, get_args

import numpy as np

from refold.data.choices import Adjustment, Sidedness
from refold.data.errors import InputError, one_of, shown
from refold.data.messages import keyword
from refold.data.types import FloatOrArray, Floats, IntOrArray, Mask, MaybeNone
from refold.engine.lazy import altered, unlocked_property
from refold.inference.interval import Interval, Limits
from refold.inference.interval_inputs import NOTABLE_BIAS
from refold.inference.multiplicity import Family, adjusted_pvalues
from refold.results.contrasts import contrast_report, shown_pvalue, signed_percent, size_columns
from refold.results.display import MOST_ROWS, Report, number, percent
from refold.results.estimate_pictures import plot_estimates
from refold.results.result import Result, as_list, float_or_array, one_or_many
from refold.statistics.contrasts import Contrasts, Row
from refold.statistics.named import Statistics

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = "estimate", "standard_error", "bias", "low", "high"
_NOUNS: dict[str | None, str] = {
    None: "value",
    "difference": "difference",
    "ratio": "ratio",
    "relative": "change",
    "standardized": "standardized difference",
}
_CLAIMS = {"two-sided": "differs from", "less": "is below", "greater": "is above"}


def check_testing(alternative: str, adjust: str | None, n_outputs: int | None = None) -> None:
    """Refuse an unknown `alternative` or `adjust` and, given the outputs, an idle `adjust`."""
    one_of("alternative", alternative, _CLAIMS)
    if adjust is not None:
        one_of("adjust", adjust, get_args(Adjustment))
        if n_outputs == 1:
            raise InputError(f"{keyword('adjust', adjust)} has no effect on one row. Leave it out.")


def sole_label(statistics: Statistics) -> str:
    """The label of the only statistic, such as "mean"; empty if there are several, or a lambda."""
    first, *others = statistics
    return "" if others or first.label == "statistic" else first.label


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimates(Result):
    """Estimates with their standard errors and intervals.

    Values are floats for one output, and arrays in the order of `names` for several. The p-values
    and the samples' own intervals cost more than the rest, and are computed when first read.
    """

    names: tuple[str, ...]
    estimate: FloatOrArray
    standard_error: FloatOrArray
    bias: FloatOrArray
    confidence_interval: Interval
    confidence_level: float
    alternative: Sidedness = "two-sided"
    adjust: Adjustment | None = None
    n_undefined: IntOrArray
    replicates: Floats
    _title: str
    _subject: str = ""  # the one statistic, where the names say only which samples are compared
    _quantity: str = ""  # what all the outputs are, such as "mean" or "coefficient", if one thing
    _contrasts: Contrasts = field(default_factory=Contrasts)  # those of the first outputs
    _family: Family | None = None  # if the intervals are simultaneous
    _nulls: Floats | None = None  # what each output of a model is tested for; NaN if nothing
    _repeated_id: Hashable = None  # a column that may have been meant as `groups`
    _find_rows: Callable[[], list[Row]]
    _find_samples: Callable[[], Self] | None = None
    _on_request = ("pvalue", "pvalue_adjusted", "n", "samples")

    def __getstate__(self) -> bytes:
        """What is computed on request may call a lambda, which plain pickle cannot store."""
        import cloudpickle

        state = {key: it for key, it in vars(self).items() if key not in ("_samples", "_kept")}
        return cloudpickle.dumps(state)

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    @abstractmethod
    def _each_pvalue(self, miss: float) -> Iterator[float]:
        """Each output's p-value, which is below `miss` if that interval excludes its null value."""

    @property
    def pvalue(self) -> FloatOrArray | MaybeNone:
        return one_or_many(self._pvalues) if self._is_tested else None

    @property
    def pvalue_adjusted(self) -> Floats | MaybeNone:
        if not (self.adjust and self._is_tested):
            return None
        return adjusted_pvalues(self._pvalues, self.adjust, self._family)

    @property
    def n(self) -> IntOrArray:
        return one_or_many(np.array([row.n for row in self._rows]))

    @property
    def samples(self) -> Self | MaybeNone:
        return self._samples

    @unlocked_property
    def _samples(self) -> Self | None:
        if self._find_samples is None:
            return None
        shared = {key: getattr(self, key) for key in ("_size", "_repeated_id", "_quantity")}
        return altered(self._find_samples(), **shared)

    @unlocked_property
    def _rows(self) -> list[Row]:
        return self._find_rows()

    @property
    def _is_tested(self) -> bool:
        if self._nulls is not None:
            return not np.isnan(self._nulls).all()
        return bool(self._contrasts.contrast or self.adjust)

    @property
    def _null_values(self) -> Floats:
        same = [self._contrasts.null] * len(self.names)
        return np.array(same) if self._nulls is None else self._nulls

    @property
    def _noun(self) -> str:
        return _NOUNS[self._contrasts.contrast]

    @property
    def _is_clear(self) -> Mask:
        """Which outputs differ from their null value, after any adjustment."""
        if self.adjust in ("holm", "bh") and self._is_tested:
            # A counted p-value can be exactly 0.05.
            return self.pvalue_adjusted < round(1 - self.confidence_level, 15)
        low, high = self.confidence_interval
        return (low > self._null_values) | (high < self._null_values)

    @property
    def _shows_nulls(self) -> bool:
        """Whether some output of a model is tested for another value than 0."""
        return self._nulls is not None and bool(np.nan_to_num(self._nulls).any())

    @unlocked_property
    def _pvalues(self) -> Floats:
        pvalues = self._first_pvalues(len(self.names))
        pvalues.flags.writeable = False
        return pvalues

    def _first_pvalues(self, count: int) -> Floats:
        miss = 1 - self.confidence_level
        miss = self._family.each(miss) if self._family else miss
        return np.array(list(islice(self._each_pvalue(miss), count)))

    def _estimates(self) -> dict[str, Any]:
        values = self.estimate, self.standard_error, self.bias, *self.confidence_interval
        return dict(zip(_COLUMNS, map(np.atleast_1d, values), strict=True))

    def _columns(self) -> dict[str, Any]:
        columns = {"name": self.names} | self._estimates()
        if self._shows_nulls:
            columns["null"] = self._nulls
        if self._is_tested:
            columns["pvalue"] = self._pvalues
        if self.adjust and self._is_tested:
            columns["pvalue_adjusted"] = self.pvalue_adjusted
        if self._contrasts.has_parts:
            for key in ("statistic", "sample", "baseline", "segment", "n", "n_groups"):
                if all(getattr(row, key) is not None for row in self._rows):
                    columns[key] = [getattr(row, key) for row in self._rows]
        return columns

    def _figures(self, *keys: str) -> list[list[str]]:
        """The first outputs' values, each to the precision that its standard error allows."""
        values = self.estimate, self.standard_error, self.bias, *self.confidence_interval
        columns, errors = dict(zip(_COLUMNS, values, strict=True)), as_list(values[1])[:50]
        as_text = signed_percent if self._contrasts.contrast == "relative" else number
        return [list(map(as_text, as_list(columns[key]), errors)) for key in keys]

    def _table(self) -> dict[str, Any]:
        level, error = percent(self.confidence_level), self.standard_error
        estimates, errors, lows, highs = self._figures("estimate", "standard_error", "low", "high")
        table: dict[str, Any] = {self._subject or "statistic": self.names, "estimate": estimates}
        table["standard error"] = [text.removeprefix("+") for text in errors]
        if any(as_list((abs(self.bias) > NOTABLE_BIAS * error) & (error > 0))):
            (table["bias"],) = self._figures("bias")
        table |= {f"{level} low": lows, f"{level} high": highs}
        if self._contrasts.has_parts and not self._contrasts.contrast:
            table |= size_columns(self._rows[:MOST_ROWS])
        # Max-T of plain estimates is asked for its intervals, and seldom to test them against 0.
        is_asked = self._contrasts.contrast or self._nulls is not None or not self._family
        if self._is_tested and is_asked:
            if self._shows_nulls:
                table["null"] = ["" if np.isnan(it) else number(it) for it in self._null_values]
            is_long = len(self.names) > MOST_ROWS and (self._family or not self.adjust)
            pvalues = self._first_pvalues(MOST_ROWS) if is_long else self._pvalues
            table["p-value"] = list(map(shown_pvalue, pvalues[:MOST_ROWS]))
            if self.adjust:
                adjusted = adjusted_pvalues(pvalues, self.adjust, self._family)[:MOST_ROWS]
                table[f"adjusted ({self.adjust})"] = list(map(shown_pvalue, adjusted))
        return table

    def _report(self) -> Report:
        title, table = self._title, self._table()
        if self.alternative != "two-sided":
            title += "; one-sided"
        if self._repeated_id is not None:
            name = shown(self._repeated_id)
            title += f"; {name} looks like an ID and repeats, but was not given as groups"
        if self._contrasts.contrast:
            return contrast_report(self, title, table)
        null = "the null value" if self._shows_nulls else "0"
        if len(self.names) == 1:
            sentence = f"The estimate is {table['estimate'][0]}; w{self._claim()[1:]}"
            which, null = "The", number(self._null_values[0])
        elif self.adjust and not self._family:
            count = np.count_nonzero(self._is_clear)
            found = f"{count:,} of {np.count_nonzero(~np.isnan(self._null_values)):,}"
            sentence = f"After allowing for their number, {found} differ from {null}."
            return Report(title, table, f"{sentence} {self._scope()}")
        else:
            sentence, which = self._scope(), "Each"
        if "p-value" in table:
            sentence += f" {which} p-value tests whether it {_CLAIMS[self.alternative]} {null}."
        return Report(title, table, sentence)

    def _claim(self) -> str:
        """What the interval of a lone output says."""
        (low,), (high,) = self._figures("low", "high")
        has_low, has_high = map(math.isfinite, self.confidence_interval)
        if has_low:
            claim = f"is between {low} and {high}" if has_high else f"is at least {low}"
        else:
            claim = f"is at most {high}" if has_high else "cannot be bounded from this data"
        return f"With {percent(self.confidence_level)} confidence, the true {self._noun} {claim}."

    def _scope(self) -> str:
        """What the level of several intervals means."""
        level = percent(self.confidence_level)
        if self._family:
            return f"All the intervals hold their true values together with {level} confidence."
        return f"Each interval holds its own true value with {level} confidence."

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the replicates of one output with its interval, or the intervals of several.

        Nine or more outputs with an order, such as a curve, quantiles, lags, or segments that are
        dates or numbers, make a line in its band. Several statistics by segment or sample make a
        scorecard, with a panel for each. Other outputs get a row each or, if there are more than
        40, are all drawn by rank above rows for the most notable. Those that clearly differ from
        their value of no effect are coloured, and ratios have a log axis. An arrow marks an open
        limit, or an intercept so far off that it would hide the slopes.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        return plot_estimates(self, ax)


def as_interval(limits: Sequence[Limits]) -> Interval:
    """Each output's limits as the one `Interval` that a result holds."""
    return Interval(*map(float_or_array, zip(*limits, strict=True)))
