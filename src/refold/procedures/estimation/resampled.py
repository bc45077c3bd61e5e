"""A statistic's bootstrap replicates, and whatever more an interval turns out to need."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from refold.data.errors import InputError
from refold.data.types import Floats
from refold.inference.influence import Influence
from refold.inference.interval_inputs import IntervalInputs
from refold.schemes.jackknife import JackknifeOfDraws, jackknife_scheme
from refold.schemes.scheme import Identity, Scheme
from refold.schemes.units import Units
from refold.statistics.statistic import MANY_VALUES, Evaluation, Statistic

_SUMS_BINS = 2**21  # in all outputs together
_OTHER_BINS = 1000  # each costs a pass over the data
_INNER_BINS = 20


@dataclass(frozen=True, eq=False)
class Measured:
    """A statistic on the data as it is, and with each unit or bin of units left out."""

    statistic: Statistic
    units: Units
    names: tuple[str, ...]
    seed: int
    n_jobs: int | None
    in_order: bool = False  # bins are runs of a series, not random

    @cached_property
    def observed(self) -> Evaluation:
        return self.statistic.bind(Identity(self.units), errors=True).evaluate_first()

    def leave_out(self, most_bins: int) -> tuple[Floats, list[Influence], str]:
        """The jackknife's values, each output's influences, and the path that was taken."""
        seed, smooth = None if self.in_order else self.seed, self.statistic.smooth
        scheme = jackknife_scheme(self.units, most_bins, seed, smooth and not self.in_order)
        evaluator = self.statistic.bind(scheme)
        found = evaluator.evaluate_all(scheme.count, self.n_jobs)
        values, offsets = found.values, found.offsets[:, np.newaxis]
        if not (smooth or self.in_order):
            estimate = self.observed.values + (self.observed.offsets[:, np.newaxis] - offsets)
            values = scheme.as_if_reweighted(values, estimate, offsets)
        influences = [Influence(own, scheme.bins, scheme.freedom) for own in values]
        return values, influences, evaluator.path

    @cached_property
    def influences(self) -> list[Influence]:
        bins = _OTHER_BINS if self.in_order or self.units.count <= _OTHER_BINS else _OTHER_BINS // 5
        return self.leave_out(
            max(_SUMS_BINS // len(self.names), bins) if self.statistic.smooth else bins
        )[1]

    def series(self) -> Floats:
        return np.array([influence.series for influence in self.influences]).T


class Resampled:
    """With `errors`, each replicate's standard error is taken in the same pass."""

    def __init__(self, measured: Measured, scheme: Scheme, count: int, errors: bool) -> None:
        self.measured, self.scheme, self.count = measured, scheme, count
        self.names, self.cell_sizes = measured.names, measured.units.cell_sizes
        self.block = scheme.block_length
        self.off_centre = scheme.off_centre
        evaluator = measured.statistic.bind(scheme, errors=errors)
        self.drawn, self.path = (
            _compact(evaluator.evaluate_all(count, measured.n_jobs)),
            evaluator.path,
        )

    def evidence(self, output: int) -> IntervalInputs:
        measured, offset = self.measured, float(self.drawn.offsets[output])
        observed = measured.observed
        return IntervalInputs(
            float(observed.values[output, 0] + (observed.offsets[output] - offset)),
            self.drawn.values[output],
            offset,
            measured.statistic.traits(output),
            self.cell_sizes,
            self.block,
            partial(self._errors, output),
            lambda: measured.influences[output],
            self.scheme.bootknife_cells is not None,
        )

    def _errors(self, output: int) -> tuple[float, Floats]:
        traits, observed = self.measured.statistic.traits(output), self.measured.observed
        if traits.family in ("smooth", "spread", "correlation"):
            if self.drawn.errors is None:
                evaluator = self.measured.statistic.bind(self.scheme, errors=True)
                errors = evaluator.evaluate_all(self.count, self.measured.n_jobs).errors
                self.drawn = replace(self.drawn, errors=errors)
            assert observed.errors is not None and self.drawn.errors is not None
            return float(observed.errors[output, 0]), self.drawn.errors[output]
        if traits.quantiles or self.block:
            raise InputError(
                f'method="studentized" needs a standard error within each resample, which '
                f"{'a quantile' if traits.quantiles else 'this statistic on blocks'} does not "
                'have. Use method="auto".'
            )
        return self.measured.influences[output].standard_error, self._jackknifed_errors[output]

    @cached_property
    def _jackknifed_errors(self) -> Floats:
        """For a statistic with no formula: a small jackknife inside each replicate."""
        measured = self.measured
        inner = jackknife_scheme(measured.units, _INNER_BINS, measured.seed)
        evaluator = measured.statistic.bind(JackknifeOfDraws(measured.units, self.scheme, inner))
        values = evaluator.evaluate_all(self.count * inner.count, measured.n_jobs).values
        draws = values.reshape(len(values), self.count, inner.count)
        errors = np.empty(draws.shape[:2])
        for output, own in enumerate(draws):
            estimates, offset = self.drawn.values[output, :, np.newaxis], self.drawn.offsets[output]
            own = inner.as_if_reweighted(own, estimates, offset)
            errors[output] = [
                Influence(one, inner.bins, inner.freedom).standard_error for one in own
            ]
        if self.scheme.bootknife_cells is not None:
            lost = [[influence.lost_to_bootknife] for influence in measured.influences]
            errors = np.sqrt(errors**2 + lost)
        return errors


def _compact(drawn: Evaluation) -> Evaluation:
    """Add in the offsets that cost no precision, so that the result can share a large array."""
    if drawn.values.size <= MANY_VALUES:
        return drawn
    spreads = np.ptp(drawn.values[:, :100], axis=1)
    kept = np.where(np.abs(drawn.offsets) > 1e6 * spreads, drawn.offsets * (spreads > 0), 0.0)
    np.add(drawn.values, (drawn.offsets - kept)[:, np.newaxis], out=drawn.values)
    return replace(drawn, offsets=kept)
