"""Any value of `metric` as metrics: names, functions and scikit-learn's scorers."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn.metrics import get_scorer, get_scorer_names

from refold.data.errors import InputError, flag, one_of, shown
from refold.data.types import Floats
from refold.inference.heldout import Clusters, Prediction, Truth
from refold.inference.metrics import METRICS, Metric

_JACKKNIFE_BINS = 10
_SAME_AS = {  # scikit-learn's functions, with their default settings
    "mean_squared_error": "mse",
    "root_mean_squared_error": "rmse",
    "mean_absolute_error": "mae",
    "r2_score": "r2",
    "accuracy_score": "accuracy",
    "zero_one_loss": "error",
    "log_loss": "log_loss",
    "brier_score_loss": "brier",
    "roc_auc_score": "auc",
}


@dataclass(frozen=True, kw_only=True)
class Custom(Metric):
    """A function of the pooled predictions or, if it needs the model, of each split's fit."""

    sign: int  # makes the function's value a loss

    def call(self, *arguments: Any, weights: Floats | None) -> float:
        options = {} if weights is None else {"sample_weight": weights}
        value = self.function(*arguments, **options)
        if np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "biuf":
            raise InputError(f"The metric {self.name} returned {shown(value)}. Return one number.")
        return self.sign * float(value)

    def on(self, truth: Truth, prediction: Prediction, places: Any) -> float:
        pair = [truth.y[places].copy(), prediction.values[places].copy()]
        if truth.classes is not None:
            pair = [truth.classes[codes] for codes in pair]
        return self.call(*pair, weights=None if truth.weights is None else truth.weights[places])

    def terms(self, truth: Truth, prediction: Prediction) -> Floats:
        """Each split's score or, when pooled, the jackknife's pseudo-values for a few bins."""
        if not self.pooled:
            return truth.spread(prediction.scored[self.name])
        bins, whole = self.clusters(truth), self.loss(truth, prediction)
        if bins.count == 1:
            return np.full(len(truth.y), whole)
        with sklearn.config_context(skip_parameter_validation=True):
            without = np.array(
                [self.on(truth, prediction, bins.codes != b) for b in range(bins.count)]
            )
        changes = (whole - without) * (1 / bins.sum(truth.shares) - 1)
        changes = np.where(np.isfinite(changes), changes, 0)[bins.codes]
        return whole + changes - truth.mean(changes)

    def loss(self, truth: Truth, prediction: Prediction) -> float:
        if self.pooled:
            return self.on(truth, prediction, slice(None))
        return super().loss(truth, prediction)

    def fold_losses(self, truth: Truth, prediction: Prediction, terms: Floats) -> Floats:
        if not self.pooled:
            return prediction.scored[self.name]
        if len(truth.bounds) > len(truth.y):  # most functions mean nothing on one row
            return np.full(len(truth.y), np.nan)
        spans = map(slice, truth.bounds, truth.bounds[1:])
        return np.array([self.on(truth, prediction, span) for span in spans])

    def clusters(self, truth: Truth) -> Clusters:
        return truth.clusters.binned(_JACKKNIFE_BINS, truth.seed) if self.pooled else truth.folds


def resolve_metrics(
    metric: Any, classifies: bool, greater_is_better: bool | None, weighted: bool
) -> tuple[Metric, ...]:
    task = "classification" if classifies else "regression"
    if metric is None:
        metric = "error" if classifies else "mse"
    given = metric if isinstance(metric, list | tuple) else [metric]
    named = metric.items() if isinstance(metric, Mapping) else [(None, each) for each in given]
    if greater_is_better is not None:
        flag("greater_is_better", greater_is_better)
    metrics: dict[str, Metric] = {}
    for name, each in named:
        found = _resolve(each, task, greater_is_better)
        name = found.name if name is None else str(name)
        name += f" {len(metrics) + 1}" * (name in metrics)
        metrics[name] = _finish(found, name, weighted)
    if not metrics:
        raise InputError("metric is empty. Name at least one.")
    return tuple(metrics.values())


def _resolve(metric: Any, task: str, greater_is_better: bool | None) -> Metric:
    if isinstance(metric, str) and metric in METRICS:
        if METRICS[metric].task != task:
            suitable = ", ".join(name for name, each in METRICS.items() if each.task == task)
            raise InputError(f"metric={metric!r} does not suit {task}. Choose from {suitable}.")
        return METRICS[metric]
    name = getattr(metric, "__name__", type(metric).__name__).replace("<lambda>", "metric")
    if not callable(metric):
        name = one_of("metric", metric, [*METRICS, *get_scorer_names()]).removeprefix("neg_")
        metric = get_scorer(metric)
    elif hasattr(metric, "_score_func"):
        name = getattr(metric._score_func, "__name__", "metric")
    if hasattr(metric, "_score_func"):
        return _from_scorer(metric, name, task)
    if same := _same_as(metric, task):
        return same
    needs_model = sum(p.default is p.empty for p in _parameters(metric)) == 3
    higher = needs_model if greater_is_better is None else greater_is_better
    known = needs_model or greater_is_better is not None
    return _custom(name, metric, -1 if higher else 1, higher, not needs_model, known)


def _from_scorer(scorer: Any, name: str, task: str) -> Metric:
    """A scorer has no public way to tell its function, sign or settings."""
    function, higher = scorer._score_func, scorer._sign > 0
    pooled = scorer._response_method == "predict"
    same = None if scorer._kwargs else _same_as(function, task)
    if same and same.greater_is_better == higher and pooled == (same.needs == "values"):
        return same
    if pooled:
        return _custom(name, partial(function, **scorer._kwargs), -scorer._sign, higher, True)
    return _custom(name, scorer, -1, higher, False)


def _same_as(function: Any, task: str) -> Metric | None:
    from_sklearn = getattr(function, "__module__", "").startswith("sklearn.")
    same = METRICS.get(_SAME_AS.get(getattr(function, "__name__", ""), ""))
    return same if from_sklearn and same and same.task == task else None


def _custom(
    name: str, function: Any, sign: int, higher: bool, pooled: bool, known: bool = True
) -> Custom:
    needs: Any = "values" if pooled else "model"
    form: Any = "negative" if higher else "loss"
    return Custom(name, function, "any", needs, form, "any", pooled, False, known, sign=sign)


def _parameters(function: Any) -> list[inspect.Parameter]:
    found = inspect.signature(function).parameters.values()
    return [p for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _finish(metric: Metric, name: str, weighted: bool) -> Metric:
    if isinstance(metric, Custom) and weighted:
        try:
            inspect.signature(metric.function).bind_partial(sample_weight=None)
        except TypeError:
            raise InputError(
                f"The rows carry weights, but the metric {name} cannot take them. "
                "Give it a sample_weight parameter."
            ) from None
    return replace(metric, name=name)
