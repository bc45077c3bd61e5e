"""The bootstrap replicates of one analysis, and whatever more an interval turns out to need."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from refold.data.errors import InputError
from refold.data.messages import keyword
from refold.data.types import Floats
from refold.inference.influence import Influence
from refold.inference.interval_inputs import IntervalInputs
from refold.procedures.estimation.analysis import Analysis
from refold.schemes.jackknife import JackknifeOfDraws, jackknife_scheme
from refold.schemes.scheme import Scheme
from refold.statistics.statistic import MANY_VALUES, Evaluation

_INNER_BINS = 20  # bounds the cost: each is one more call of the statistic in every resample


class Replicates:
    """The `BootstrapDistribution` of data in memory.

    With `errors`, each replicate's standard error is taken in the same pass, and not later.
    """

    def __init__(self, analysis: Analysis, scheme: Scheme, count: int, errors: bool) -> None:
        self.analysis, self.scheme, self.count = analysis, scheme, count
        self.names, self.subject, self.notes = analysis.names, analysis.subject, analysis.notes
        bound = analysis.statistic.bind(scheme, errors=errors)
        self.drawn = _with_offsets_added(bound.evaluate_all(count, analysis.n_jobs))
        self.path = bound.path

    def inputs(self, output: int) -> IntervalInputs:
        analysis, offset = self.analysis, float(self.drawn.offsets[output])
        observed = analysis.observed
        return IntervalInputs(
            estimate=float(observed.values[output, 0] + (observed.offsets[output] - offset)),
            replicates=self.drawn.values[output],
            offset=offset,
            n_inverted=np.broadcast_to(self.drawn.n_inverted, len(self.names))[output],
            traits=analysis.statistic.traits(output),
            cell_sizes=analysis.units.cell_sizes,
            errors=partial(self._errors, output),
            influence=lambda: analysis.influences[output],
            block_length=self.scheme.block_length,
            off_centre=self.scheme.off_centre,
            bootknife=self.scheme.bootknife_cells is not None,
        )

    def _errors(self, output: int) -> tuple[float, Floats]:
        """The standard error of the estimate, and that within each replicate."""
        analysis, traits = self.analysis, self.analysis.statistic.traits(output)
        if traits.has_error_formula:
            if self.drawn.errors is None:
                bound = analysis.statistic.bind(self.scheme, errors=True)
                errors = bound.evaluate_all(self.count, analysis.n_jobs).errors
                self.drawn = replace(self.drawn, errors=errors)
            assert analysis.observed.errors is not None and self.drawn.errors is not None
            return float(analysis.observed.errors[output, 0]), self.drawn.errors[output]
        if traits.quantiles or self.scheme.block_length:
            what = "a quantile" if traits.quantiles else "this statistic on blocks"
            raise InputError(
                f"{keyword('method', 'studentized')} needs a standard error within each resample, "
                f"which {what} does not have. Use {keyword('method', 'auto')}."
            )
        return analysis.influences[output].standard_error, self._jackknifed_errors[output]

    @cached_property
    def _jackknifed_errors(self) -> Floats:
        """The errors of a statistic with no formula, from a small jackknife in each replicate."""
        analysis = self.analysis
        inner = jackknife_scheme(analysis.units, _INNER_BINS, analysis.seed)
        bound = analysis.statistic.bind(JackknifeOfDraws(analysis.units, self.scheme, inner))
        values = bound.evaluate_all(self.count * inner.count, analysis.n_jobs).values
        errors = np.empty((len(values), self.count))
        for output, left_out in enumerate(values.reshape(len(values), self.count, inner.count)):
            estimates, offset = self.drawn.values[output, :, np.newaxis], self.drawn.offsets[output]
            errors[output] = [
                Influence(of_draw, inner.bins, inner.freedom).standard_error
                for of_draw in inner.as_if_reweighted(left_out, estimates, offset)
            ]
        if self.scheme.bootknife_cells is not None:
            lost = [[influence.lost_to_bootknife] for influence in analysis.influences]
            errors = np.sqrt(errors**2 + lost)
        return errors


def _with_offsets_added(drawn: Evaluation) -> Evaluation:
    """Add in the offsets that cost no precision, so that the result can share a large array."""
    if drawn.values.size <= MANY_VALUES:
        return drawn
    spreads = np.ptp(drawn.values[:, :100], axis=1)
    kept = np.where(np.abs(drawn.offsets) > 1e6 * spreads, drawn.offsets * (spreads > 0), 0.0)
    np.add(drawn.values, (drawn.offsets - kept)[:, np.newaxis], out=drawn.values)
    return replace(drawn, offsets=kept)
