"""The bootstrap of what is read off a model's fit."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, cast

import numpy as np

from refold.data.dataset import Dataset
from refold.data.errors import InputError, listed
from refold.data.messages import keyword
from refold.data.size import DataSize
from refold.data.types import Floats
from refold.engine.blas import one_blas_thread
from refold.engine.lazy import altered
from refold.models.adapter.fitting import copy_of, model_name
from refold.models.adapter.formulas import has_formula
from refold.models.families import family_of
from refold.procedures.estimation.analysis import Analysis, check_defined, check_units
from refold.procedures.estimation.bootstrap import BootstrapOptions, bootstrap_result, draw
from refold.procedures.estimation.fit_statistic import FitStatistic
from refold.procedures.estimation.full_fit import FullFit, OfFit
from refold.results.bootstrap import BootstrapResult, Distributions, each_output
from refold.schemes.bootstrap import Wild
from refold.schemes.units import design_units

# Effective units. Below this, the wild test can be far too cautious: see the cell with 2 of 24
# groups treated in docs/coverage-tables.md.
_FEW_UNITS = 7


def bootstrap_fit(
    model: Any, data: Dataset, statistic: OfFit, resample: str, options: BootstrapOptions
) -> BootstrapResult:
    """Bootstrap `statistic` of the model's fit, or else its coefficients."""
    seed, n_jobs = options.seed, options.n_jobs
    in_blocks = options.block is not None or data.design.is_series
    # `result.interval` may fit again, so a copy keeps later changes to the user's arrays from it.
    kept = copy_of(data)

    def resample_fit(read: OfFit) -> tuple[FitStatistic, Distributions]:
        with one_blas_thread() if family_of(model).has_basis else nullcontext():
            fit = FullFit(model, kept, read, seed, in_blocks)
            designs = fit.data.design.one_way()
            all_units = [design_units(design) for design in designs]
            cautions = list(map(check_units, all_units, designs))
            check_defined(fit.names, np.where(fit.divergence == 0, fit.estimate, 0))
            if options.scheme.redraws_residuals:
                _check_residuals(fit, resample)
            statistics = [FitStatistic(fit, units, options.scheme) for units in all_units]
        run, notes = [], (*data.notes, *cautions[0], *fit.notes)
        for of_fit, design, units in zip(statistics, designs, all_units, strict=True):
            run.append(Analysis(of_fit, design, units, fit.names, notes, seed, n_jobs, in_blocks))
            if fit.likelihood and fit.divergence.any():  # no influence is then finite
                run[-1].stand_in_series = fit.likelihood.residuals(of_fit.unit_of_row).T
        runs = draw([run], options)
        if options.scheme.has_multipliers and fit.is_least_squares:
            for of_fit, replicates in zip(statistics, runs[0], strict=True):
                of_fit.impose_nulls(cast(Wild, replicates.scheme), replicates.count, n_jobs)
        return statistics[0], runs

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
    nulls, untested = _nulls(of_fit, options.adjust)
    formula = model_name(model) if has_formula(model) else ""
    remarks = [formula, fit.remark, data.left_out.removeprefix("; ")]
    notes = [note, untested]
    if options.scheme.has_multipliers and options.method == "auto":
        notes += _wild_notes(of_fit)
    result = bootstrap_result(runs, options, notes, remarks, nulls)
    quantity = "coefficient" if fit.is_coefficients else ""
    return altered(result, _size=DataSize.of(fit.data.design), _quantity=quantity)


def _wild_notes(of_fit: FitStatistic) -> Iterator[str]:
    """Where the wild test could not be made, or rests on few units."""
    outputs = dict(zip(of_fit.names, of_fit.outputs, strict=True))
    tested = {name: output for name, output in outputs.items() if not math.isnan(output.null)}
    if plain := [name for name, output in tested.items() if not output.imposes_null]:
        yield (
            f"The draws do not impose the null value of {listed(plain, 5)}. That needs a monotone "
            "function of unpenalised least-squares coefficients, and not very many of both groups "
            "and terms."
        )
    tests = {name: output.wild_test for name, output in outputs.items() if output.wild_test}
    noun = of_fit.units.noun
    if noisy := [name for name, test in tests.items() if test.noisy_few]:
        yield (
            f"Only a few {noun} carry {listed(noisy, 5)}, and they vary more than the others. The "
            "wild test alone would reject too often, so a value is rejected only if the "
            "jackknife's t test rejects it too."
        )
    others = {name: test for name, test in tests.items() if not test.noisy_few}
    if few := [name for name, test in others.items() if test.effective_units < _FEW_UNITS]:
        yield (
            f"Only a few {noun} carry {listed(few, 5)}. The wild test can then be far too "
            f"cautious, and {keyword('resample', 'pairs')} may give a narrower interval."
        )


def _nulls(of_fit: FitStatistic, adjust: str | None) -> tuple[Floats, str]:
    """The value that each output is tested against, or NaN for none; and a note on those."""
    fit, nulls = of_fit.fit, np.array([output.null for output in of_fit.outputs])
    if adjust and not fit.expressions:  # as in `bootstrap`, but not for the like of an odds ratio
        nulls[[output.curve is None for output in of_fit.outputs]] = 0
    untested = np.array(fit.names)[np.isnan(nulls)]
    if not len(untested) or (len(untested) == len(nulls) and not (fit.expressions or adjust)):
        return nulls, ""
    why = (
        f"There is no p-value for {listed(untested, 5)}, for lack of a natural value of no effect. "
        f"To test a value, give {keyword('statistic')} a difference that is 0 there, such as "
        '"a - 2 * b" for a ratio of 2.'
    )
    if len(untested) == len(nulls) and adjust not in (None, "maxT"):
        raise InputError(f"{keyword('adjust', adjust)} has no effect. {why}")
    return nulls, why


def _check_residuals(fit: FullFit, resample: str) -> None:
    """Refuse a fit that lacks the residuals which `resample` needs."""
    y, asked = fit.data.y, keyword("resample", resample)
    if fit.divergence.any():
        raise InputError(
            f"{asked} cannot be used: counts of 0 separate, so the fit has no finite "
            'coefficients to start from. Use "pairs".'
        )
    if np.ptp(fit.residuals) <= 1e-9 * np.ptp(y):
        raise InputError(
            f"{asked} needs residuals, but the model fits all {len(y):,} rows "
            'exactly. Use "pairs", a simpler model or more rows.'
        )
