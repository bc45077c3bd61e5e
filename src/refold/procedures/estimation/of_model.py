"""The bootstrap of what is read off a model's fit."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from refold.data.dataset import Dataset
from refold.data.errors import InputError
from refold.data.messages import keyword
from refold.engine.blas import one_blas_thread
from refold.models.linear import Linear
from refold.procedures.estimation.analysis import Analysis, check_defined, check_units
from refold.procedures.estimation.bootstrap import BootstrapOptions, bootstrap_result, draw
from refold.procedures.estimation.fit_statistic import FitStatistic
from refold.procedures.estimation.full_fit import FullFit
from refold.results.bootstrap import BootstrapResult, Distributions, each_output
from refold.schemes.units import design_units


def bootstrap_fit(
    model: Any,
    data: Dataset,
    statistic: Callable[[Any], Any] | None,
    resample: str,
    options: BootstrapOptions,
    n_jobs: int | None,
) -> BootstrapResult:
    """Bootstrap `statistic` of the model's fit, or else its coefficients."""
    is_linear, left_out = type(model) is Linear, data.left_out.removeprefix("; ")
    designs = data.design.one_way()
    all_units = [design_units(design) for design in designs]
    cautions = list(map(check_units, all_units, designs))
    # `result.interval` may fit again, so a copy keeps later changes to the user's arrays from it.
    kept = data if is_linear and not model.alpha else data.take(np.arange(len(data.y)))

    def resample_fit(read: Callable[[Any], Any] | None) -> tuple[FitStatistic, Distributions]:
        with one_blas_thread() if is_linear else nullcontext():
            fit = FullFit(model, kept, read, options.seed)
            check_defined(fit.names, np.where(fit.divergence == 0, fit.estimate, 0))
            if options.scheme.redraws_residuals:
                _check_residuals(fit, resample)
            statistics = [FitStatistic(fit, units, options.scheme) for units in all_units]
        run = [
            Analysis(
                statistic=of_fit,
                design=design,
                units=of_fit.units,
                names=fit.names,
                notes=(*data.notes, *cautions[0], *fit.notes),
                in_blocks=options.block is not None or design.is_series,
                seed=options.seed,
                n_jobs=n_jobs,
                stand_in_series=of_fit.residual_series if fit.divergence.any() else None,
            )
            for design, of_fit in zip(designs, statistics, strict=True)
        ]
        return statistics[0], draw([run], options)

    of_fit, runs = resample_fit(statistic)
    fit, note = of_fit.fit, ""
    turning = [output for output in of_fit.outputs if output.turn]
    if turning and not fit.divergence.any():
        _, index_runs = resample_fit(fit.indices_of([output.number for output in turning]))
        for output, index_inputs in zip(turning, each_output(index_runs), strict=True):
            output.index_inputs = index_inputs
    if n_separated := max(replicates.drawn.n_separated for replicates in runs[0]):
        note = (
            f"{fit.what_separates} in {n_separated:,} of {options.n_resamples:,} resamples. A "
            "coefficient that runs off in one counts as infinite there, which can leave a limit "
            "open."
        )
    return bootstrap_result(runs, options, note, [fit.remark, left_out])


def _check_residuals(fit: FullFit, resample: str) -> None:
    """Refuse a fit that lacks the residuals which `resample` needs."""
    y, asked = fit.data.y, keyword("resample", resample)
    if fit.divergence.any():
        raise InputError(
            f"{asked} cannot be used: counts of 0 separate, so the fit has no finite "
            'coefficients to start from. Use "pairs".'
        )
    if np.ptp(y - fit.predictions) <= 1e-9 * np.ptp(y):
        raise InputError(
            f"{asked} needs residuals, but the model fits all {len(y):,} rows "
            'exactly. Use "pairs", a simpler model or more rows.'
        )
