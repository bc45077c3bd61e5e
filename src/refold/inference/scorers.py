"""Any value of `metric` as metrics: names, functions and scikit-learn's scorers."""

import inspect
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn.metrics import get_scorer, get_scorer_names, make_scorer

from refold.data.errors import InputError, flag, listed, one_of, shown, suggestion
from refold.data.labels import Labels
from refold.data.types import Array, Floats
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
_RATES = {  # and those that lie between 0 and 1
    *("precision_score", "recall_score", "f1_score", "fbeta_score", "jaccard_score"),
    *(
        "average_precision_score",
        "roc_auc_score",
        "top_k_accuracy_score",
        "balanced_accuracy_score",
    ),
}


@dataclass(frozen=True, kw_only=True)
class Custom(Metric):
    """A function of the pooled predictions or, if it needs the model, of each split's fit."""

    sign: int  # -1 if the function's higher values are better

    def call(self, *arguments: Any, weights: Floats | None) -> float:
        options = {} if weights is None else {"sample_weight": weights}
        try:
            value = self.function(*arguments, **options)
        except (ArithmeticError, TypeError, ValueError) as error:
            raise InputError(f"The metric {self.name} failed: {error}") from error
        if np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "biuf":
            raise InputError(f"The metric {self.name} returned {shown(value)}. Return one number.")
        return (self.form == "complement") + self.sign * float(value)

    def on(self, truth: Truth, prediction: Prediction, places: Any) -> float:
        pair = [truth.y[places].copy(), prediction.values[places].copy()]
        if truth.classes is not None:
            pair = [truth.classes[codes] for codes in pair]
        return self.call(*pair, weights=None if truth.weights is None else truth.weights[places])

    def on_part(self, truth: Truth, prediction: Prediction, places: Any) -> float:
        """A function that takes all the rows may still be undefined on some of them."""
        try:
            return self.on(truth, prediction, places)
        except InputError:
            return np.nan

    def terms(self, truth: Truth, prediction: Prediction) -> Floats:
        """Each split's score or, when pooled, the jackknife's pseudo-values for a few bins."""
        if not self.pooled:
            return truth.spread(prediction.scored[self.name])
        bins, whole = self.clusters(truth), self.loss(truth, prediction)
        if bins.count == 1:
            return np.full(len(truth.y), whole)
        with sklearn.config_context(skip_parameter_validation=True):
            without = np.array(
                [self.on_part(truth, prediction, bins.codes != b) for b in range(bins.count)]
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
        return np.array([self.on_part(truth, prediction, span) for span in spans])

    def clusters(self, truth: Truth) -> Clusters:
        return truth.clusters.binned(_JACKKNIFE_BINS, truth.seed) if self.pooled else truth.folds


def positive_class(labels: Labels | None, positive: Any) -> int:
    """Its position among a classifier's classes."""
    if labels is not None and labels.n_levels < 2:
        raise InputError(f"y has only the class {listed(labels.levels)}. A classifier needs two.")
    if positive is None:
        return 1
    if labels is None or labels.n_levels > 2:
        raise InputError(f"positive={shown(positive)} needs a classifier of two classes.")
    classes = labels.levels.tolist()
    if positive not in classes:
        raise InputError(f"positive={shown(positive)} is not in y. {suggestion(positive, classes)}")
    return classes.index(positive)


def resolve_metrics(
    metric: Any,
    classes: Array | None,
    positive: int,
    greater_is_better: bool | None,
    weighted: bool,
) -> tuple[Metric, ...]:
    """`classes` are a classifier's, and `positive` is a position among them."""
    task = "regression" if classes is None else "classification"
    if metric is None:
        metric = "mse" if classes is None else "error"
    if greater_is_better is not None:
        flag("greater_is_better", greater_is_better)
    side = {"pos_label": classes[positive]} if classes is not None and len(classes) == 2 else {}
    given = metric if isinstance(metric, list | tuple) else [metric]
    named = metric.items() if isinstance(metric, Mapping) else [(None, each) for each in given]
    metrics: dict[str, Metric] = {}
    for name, each in named:
        found = _resolve(each, task, side, greater_is_better)
        name = found.name if name is None else str(name)
        name += f" {len(metrics) + 1}" * (name in metrics)
        if weighted and isinstance(found, Custom) and not _takes(found.function, "sample_weight"):
            raise InputError(
                f"weights are given, but the metric {name} cannot take them. "
                "Give it a sample_weight parameter."
            )
        metrics[name] = replace(found, name=name)
    if not metrics:
        raise InputError("metric is empty. Name at least one.")
    return tuple(metrics.values())


def _resolve(metric: Any, task: str, side: dict[str, Any], higher: bool | None) -> Metric:
    if not callable(metric):
        name = one_of("metric", metric, [*METRICS, *get_scorer_names()])
        if name not in METRICS:
            return _from_scorer(get_scorer(name), task, side, name.removeprefix("neg_"))
        if METRICS[name].task != task:
            suitable = ", ".join(name for name, each in METRICS.items() if each.task == task)
            raise InputError(f"metric={metric!r} does not suit {task}. Choose from {suitable}.")
        return METRICS[name]
    if hasattr(metric, "_score_func"):
        return _from_scorer(metric, task, side, _name(metric._score_func))
    if same := _same_as(metric, task):
        return same
    if _sklearn_name(metric) in _RATES:
        ranks = "y_score" in inspect.signature(metric).parameters
        response = ("decision_function", "predict_proba") if ranks else "predict"
        scorer = make_scorer(metric, response_method=response)
        return _from_scorer(scorer, task, side, _name(metric))
    required = [p for p in inspect.signature(metric).parameters.values() if p.default is p.empty]
    is_scorer = sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in required) == 3
    custom = _custom(_name(metric), metric, is_scorer if higher is None else higher, not is_scorer)
    return replace(custom, directed=is_scorer or higher is not None)


def _from_scorer(scorer: Any, task: str, side: dict[str, Any], name: str) -> Metric:
    """A scorer has no public way to tell its function, sign or settings."""
    function, settings, higher = scorer._score_func, scorer._kwargs, scorer._sign > 0
    pooled = scorer._response_method == "predict"
    same = None if settings else _same_as(function, task)
    if same and same.greater_is_better == higher and pooled == (same.needs == "values"):
        return same
    sided = "pos_label" in inspect.signature(function).parameters and "pos_label" not in settings
    if sided := bool(sided and side and settings.get("average", "binary") == "binary"):
        scorer = copy(scorer)
        scorer._kwargs = settings | side
    custom = _custom(name, partial(function, **scorer._kwargs), higher, pooled)
    if not pooled:  # called whole, a scorer negates its losses
        custom = replace(custom, function=scorer, sign=-1)
    if higher and _sklearn_name(function) in _RATES and not settings.get("adjusted"):
        custom = replace(custom, form="complement", support="rate")
    return replace(custom, sided=sided)


def _custom(name: str, function: Any, higher: bool, pooled: bool) -> Custom:
    return Custom(
        name,
        function,
        needs="values" if pooled else "model",
        form="negative" if higher else "loss",
        support="any",
        pooled=pooled,
        per_row=False,
        sign=-1 if higher else 1,
    )


def _name(function: Any) -> str:
    return getattr(function, "__name__", "<lambda>").replace("<lambda>", "metric")


def _sklearn_name(function: Any) -> str:
    return (
        _name(function) if str(getattr(function, "__module__", "")).startswith("sklearn.") else ""
    )


def _same_as(function: Any, task: str) -> Metric | None:
    same = METRICS.get(_SAME_AS.get(_sklearn_name(function), ""))
    return same if same and same.task == task else None


def _takes(function: Any, keyword: str) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(p.name == keyword or p.kind is p.VAR_KEYWORD for p in parameters)
