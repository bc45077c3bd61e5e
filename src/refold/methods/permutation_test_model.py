"""Does this model beat chance?"""

from collections.abc import Generator
from contextlib import closing, suppress
from typing import Any

import numpy as np

from refold.data.errors import InputError, flag, whole_number
from refold.data.limits import RESAMPLES
from refold.data.types import ColumnLike, Container, Floats
from refold.engine.streams import Seed
from refold.inference.pvalues import pvalue, pvalue_interval
from refold.methods.nulls.model import Shuffles
from refold.methods.nulls.result import PermutationResult
from refold.methods.validation.trial import Trial
from refold.models.fitting import model_name, seeded
from refold.shortcuts.contract import Declined

_ENOUGH = 20  # shuffles that do as well as the real target, after which refitting stops


def permutation_test_model(
    model: Any,
    X: Container,
    y: ColumnLike,
    *,
    cv: Any = 5,
    metric: Any = None,
    n_resamples: int = 999,
    stop_early: bool = True,
    groups: ColumnLike = None,
    strata: ColumnLike = "auto",
    time: ColumnLike = None,
    weights: ColumnLike = None,
    positive: Any = None,
    greater_is_better: bool | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    nan_policy: str = "raise",
) -> PermutationResult:
    """Test whether the features predict `y` at all, by cross-validating on shuffles of it.

    Where each shuffle must be refitted, `stop_early` ends the test once there is plainly no
    effect; the p-value stays valid. The other options are those of `cross_validate`.
    """
    whole_number("n_resamples", n_resamples, 1, RESAMPLES)
    flag("stop_early", stop_early)
    trial = Trial.of(
        [model],
        X,
        y,
        cv=cv,
        metric=metric,
        groups=groups,
        strata=strata,
        time=time,
        weights=weights,
        positive=positive,
        greater_is_better=greater_is_better,
        rng=rng,
        n_jobs=n_jobs,
        nan_policy=nan_policy,
    )
    if len(trial.metrics) > 1:
        raise InputError(f"metric names {len(trial.metrics)}, but a test needs one metric.")
    trial.check_directed()
    shuffles, model = Shuffles.of(trial, n_resamples), seeded(model, trial.seed)
    outcome, (observed,) = trial.assess(model)
    scheme, slack = shuffles.scheme, observed.rounding

    null = None
    if outcome.evaluator is not None and shuffles.share_work:
        with suppress(Declined, InputError):  # one by one, a shuffle may fail alone
            null = shuffles.batched(outcome.evaluator)
    if null is None:
        stops = stop_early and not scheme.exact and outcome.evaluator is None
        null = _until(shuffles.one_by_one(model), observed.loss + slack, _ENOUGH if stops else None)

    extreme, count = int(np.sum(~(null > observed.loss + slack))), len(null)
    least = (
        np.mean(~(null > np.fmin.reduce(null) + slack)) if scheme.exact else 1 / (n_resamples + 1)
    )
    notes = [*trial.notes([observed]), *outcome.notes]
    if stopped := count < scheme.count:
        notes.append(f"Stopped early, when {extreme} of {count:,} shuffles had done as well.")
    if undefined := int(np.isnan(null).sum()):
        notes.append(f"{undefined:,} shuffles could not be scored, and count as doing as well.")
    return PermutationResult(
        names=trial.names,
        estimate=observed.value,
        statistic=observed.value,
        # Stopping at the h-th exceedance, at draw L, gives p = h / L (Besag and Clifford, 1991).
        pvalue=extreme / count if stopped else pvalue(extreme, count, scheme.exact),
        pvalue_interval=pvalue_interval(extreme, count, scheme.exact),
        min_pvalue=float(least),
        exact=scheme.exact,
        n_resamples=count,
        alternative="greater" if observed.metric.greater_is_better else "less",
        hypothesis=f"{model_name(model)} predicts no better than chance ({trial.title})",
        null_distribution=observed.metric.shown(null),
        _moved=shuffles.described,
        seed=trial.seed,
        path=outcome.path,
        notes=tuple(notes),
    )


def _until(losses: Generator[float, None, None], threshold: float, enough: int | None) -> Floats:
    taken, reached = [], 0
    with closing(losses):
        for loss in losses:
            taken.append(loss)
            reached += not loss > threshold
            if reached == enough:
                break
    return np.array(taken)
