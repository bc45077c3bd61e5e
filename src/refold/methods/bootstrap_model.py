"""How sure are a model's coefficients, or anything else that is read off its fit?"""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from refold.data.dataset import Dataset
from refold.data.errors import InputError, one_of, shown
from refold.data.types import ColumnLike, Container, Floats
from refold.engine.blas import one_blas_thread
from refold.engine.run import check_n_jobs
from refold.engine.streams import Seed, Stream, resolve_seed
from refold.inference.direct import Nature
from refold.methods.estimation.estimates import (
    BootstrapResult,
    bootstrap_result,
    check_defined,
    check_interval,
    check_size,
)
from refold.methods.estimation.resampled import Measured, Resampled
from refold.methods.estimation.sampled import check_units, described
from refold.models.coefficients import (
    coefficients,
    degrees_of_freedom,
    keep_categories,
    lost_coefficients,
    whitened_terms,
)
from refold.models.fitting import dataset_for, fit, fit_clone, is_classifier, seeded
from refold.models.linear import Linear
from refold.schemes.blocks import Blocks
from refold.schemes.bootstrap import bootstrap_scheme
from refold.schemes.jackknife import Jackknife
from refold.schemes.permutation import SignFlips
from refold.schemes.scheme import Scheme
from refold.schemes.units import Units, design_units
from refold.shortcuts.coefficients import Coefficients, why_not_compiled
from refold.statistics.callables import UNDEFINED
from refold.statistics.outputs import Outputs
from refold.statistics.statistic import Evaluation, Evaluator, Statistic


def bootstrap_model(
    model: Any,
    X: Container,
    y: ColumnLike,
    *,
    resample: str = "pairs",
    statistic: Callable[[Any], Any] | None = None,
    groups: ColumnLike = None,
    strata: ColumnLike = None,
    time: ColumnLike = None,
    block: int | str | Blocks | None = None,
    weights: ColumnLike = None,
    n_resamples: int = 9999,
    confidence_level: float = 0.95,
    method: str = "auto",
    nan_policy: str = "raise",
    rng: Seed = None,
    n_jobs: int | None = None,
) -> BootstrapResult:
    """Intervals for a model's intercept and coefficients, or for `statistic(fitted_model)`.

    `resample` is "pairs" to draw rows, "residual" to keep X and draw residuals, which assumes that
    they share one distribution, or "wild" to keep X and flip the signs of residuals. The other
    arguments are those of `bootstrap`.
    """
    in_blocks = block is not None or (time is not None and groups is None)
    one_of("resample", resample, ("pairs", "residual", "wild"))
    check_interval(confidence_level, method, "blocks" if in_blocks else resample)
    check_size(n_resamples, 1)
    check_n_jobs(n_jobs)
    if statistic is not None and not callable(statistic):
        raise InputError(
            f"statistic={shown(statistic)} is not allowed. Give a function of the fit."
        )
    seed, roles = resolve_seed(rng), {"groups": groups, "strata": strata, "time": time}
    data = dataset_for([model], X, y, nan_policy=nan_policy, weights=weights, **roles)
    units = design_units(data.design)
    notes = (*data.notes, *check_units(units, data.design))
    _check_resample(resample, model, data, units, in_blocks)

    with one_blas_thread() if type(model) is Linear else nullcontext():
        fitted = fit_clone(model, data, seed)
    if resample != "pairs" and np.ptp(data.y - np.ravel(fitted.predict(data.X))) <= 1e-9 * np.ptp(
        data.y
    ):
        raise InputError(
            f'resample="{resample}" needs residuals, but the model fits all {len(data.y):,} rows '
            'exactly. Use "pairs", a simpler model or more rows.'
        )
    reason = "statistic needs each fit" if statistic else why_not_compiled(fitted)
    built: Statistic
    if reason is None:
        with one_blas_thread():
            built = Coefficients(fitted, data, units, resample)
    else:
        built = _Refitted(model, fitted, data, statistic, resample, seed, reason)
    check_size(n_resamples, len(built.names))
    measured = Measured(built, units, built.names, seed, n_jobs, in_blocks)
    check_defined(built.names, measured.observed)
    scheme: Scheme = bootstrap_scheme(data.design, units, seed, block, measured.series)
    if resample == "wild":
        pooled = replace(units, cells=units.cells[[0, -1]], sample_of_cell=units.sample_of_cell[:1])
        scheme = SignFlips(pooled, Stream(seed, "wild"), n_resamples=1)  # never enumerated
    signed = {"residual": "the residuals of ", "wild": "the residuals' signs in "}.get(resample, "")
    return bootstrap_result(
        Resampled(measured, scheme, int(n_resamples), errors=False),
        confidence_level=confidence_level,
        method=method,
        scheme="blocks" if in_blocks else resample,
        seed=seed,
        drawn_from=signed + described(scheme),
        notes=notes,
        tolerant=True,
    )


def _check_resample(
    resample: str, model: Any, data: Dataset, units: Units, in_blocks: bool
) -> None:
    obstacles = {
        "a classifier has no residuals": resample != "pairs" and is_classifier(model),
        "flipping signs breaks the dependence in a series": resample == "wild" and in_blocks,
        f"residuals cannot move between {units.noun}": resample == "residual"
        and not units.are_rows,
        "weighted rows differ in variance": resample == "residual"
        and data.design.weights is not None,
    }
    for obstacle in filter(obstacles.get, obstacles):
        remedy = '"pairs"' if is_classifier(model) or in_blocks else '"pairs" or "wild"'
        raise InputError(f'resample="{resample}" cannot be used: {obstacle}. Use {remedy}.')


class _Refitted:
    smooth, notes = False, ()

    def __init__(
        self,
        model: Any,
        fitted: Any,
        data: Dataset,
        statistic: Callable[[Any], Any] | None,
        resample: str,
        seed: int,
        reason: str,
    ) -> None:
        self.data, self.resample, self.seed = data.take(np.arange(len(data.y))), resample, seed
        self.template, self.path = seeded(model, seed), f"general (refitting: {reason})"
        keep_categories(self.template, fitted)
        self.read = statistic or partial(coefficients, X=self.data.X)
        returned = self.read(fitted)
        self.outputs = Outputs.of([returned])
        self.estimate = np.reshape(self.outputs.of_one(returned), (-1, 1))
        self.names = self.outputs.names("statistic")
        self.terms = None if statistic else whitened_terms(fitted, data.X)
        groups = data.design.groups
        self.freedom = np.full(1, np.inf)
        if self.terms is not None:
            self.freedom = degrees_of_freedom(*self.terms, groups.codes if groups else None)
        self.family = "other" if statistic else "coefficient"
        self.n_classes = len(getattr(fitted, "classes_", ()))
        if resample != "pairs":
            self.fitted_values = np.ravel(fitted.predict(data.X))

    def nature(self, output: int) -> Nature:
        return Nature(self.family, most_freedom=self.freedom[output % len(self.freedom)])

    def bind(self, scheme: Scheme, *, errors: bool = False, alone: bool = True) -> Evaluator:
        return Evaluator(partial(self._evaluate, scheme), 16 * len(self.names), self.path, False)

    def _evaluate(self, scheme: Scheme, chunk: range) -> Evaluation:
        if type(scheme) is Scheme:
            return Evaluation(self.estimate, np.zeros(len(self.names)))
        values, failure = np.full((len(self.names), len(chunk)), np.nan), None
        for column, replicate in enumerate(chunk):
            try:
                values[:, column] = self._replicate(scheme, replicate)
            except UNDEFINED as error:
                failure = f"{type(error).__name__}: {error}"
        return Evaluation(values, np.zeros(len(values)), None, failure)

    def _replicate(self, scheme: Scheme, replicate: int) -> Floats | float:
        model = copy.deepcopy(self.template)
        if self.resample != "pairs" and not isinstance(scheme, Jackknife):
            data = replace(self.data, y=self.fitted_values + self._errors(scheme, replicate))
            return self.outputs.of_one(self.read(fit(model, data, self.seed)))
        rows = scheme.rows(replicate)
        fit(model, self.data, self.seed, rows)
        if len(getattr(model, "classes_", ())) < self.n_classes:
            raise ValueError("a class is missing from the resample")
        values = self.outputs.of_one(self.read(model))
        if self.terms is None:
            return values
        drawn = self.terms[0].take(rows, axis=1)
        lost = lost_coefficients(drawn @ drawn.T, self.terms[1])
        return np.where(np.resize(lost, len(self.names)), np.nan, values)

    def _errors(self, scheme: Scheme, replicate: int) -> Floats:
        residuals = self.data.y - self.fitted_values
        units = scheme.units.of_rows(np.arange(len(residuals)))
        if isinstance(scheme, SignFlips):
            return residuals * (1.0 - 2.0 * scheme.flips(range(replicate, replicate + 1))[0, units])
        return residuals[scheme.rows(replicate)[units]] - residuals.mean()
