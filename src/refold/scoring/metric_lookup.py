"""Turning the argument `metric` (names, functions and scikit-learn's scorers) into metrics."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import sklearn
from sklearn.metrics import get_scorer, get_scorer_names

from refold.data.errors import InputError, as_given, flag, listed, shown, suggestion
from refold.data.labels import Labels
from refold.data.messages import keyword
from refold.scoring.heldout import Needs
from refold.scoring.metrics import METRICS, Metric
from refold.scoring.scorers import PredictionFunction, UserMetric
from refold.statistics.aggregates import Task, metric_names
from refold.statistics.spelling import statistic_suggestion

# The named metrics that scikit-learn's functions equal, with their default settings.
_SAME_AS = {metric.aggregate.sklearn_function: metric for metric in METRICS.values()}
# Its functions that read only the order of the scores, and those that lie between 0 and 1.
_RANKS = {"average_precision_score", "roc_auc_score"}
_RATES = {"precision_score", "recall_score", "f1_score", "fbeta_score", "jaccard_score"}
_RATES |= {"top_k_accuracy_score", "balanced_accuracy_score", *_RANKS}
_NEEDS_OF_FUNCTION: dict[str, Needs] = {
    **dict.fromkeys(["log_loss", "d2_log_loss_score"], "probabilities"),
    **dict.fromkeys(["brier_score_loss", "d2_brier_score"], "probabilities"),
    "hinge_loss": "decisions",
}
_NEEDS_OF_PARAMETER: dict[str, Needs] = {
    "y_pred": "values",
    **dict.fromkeys(["y_prob", "y_proba", "y_score"], "scores"),
}
_OPTIONS = ("sample_weight", "pos_label")  # a function is given these by name
_NEEDS_OF_RESPONSE: dict[str, Needs] = {
    "predict": "values",
    "predict_proba": "probabilities",
    "decision_function": "decisions",
}


def positive_class(labels: Labels | None, positive: Any, highest: Any) -> int:
    """The positive class's code. By default it is the `highest` category, or else the later."""
    if labels is not None and labels.n_levels < 2:
        raise InputError(
            f"{keyword('y')} has only the class {listed(labels.levels)}. A classifier needs two."
        )
    if positive is None:
        return int(labels is None or highest is None or labels.levels[0] != highest)
    if labels is None or labels.n_levels > 2:
        raise InputError(
            f"{as_given('positive', positive)} needs a classifier of two classes. Leave it out."
        )
    classes = labels.levels.tolist()
    if positive not in classes:
        raise InputError(
            f"{as_given('positive', positive)} is not in {keyword('y')}. "
            + suggestion(positive, classes)
        )
    return classes.index(positive)


def resolve_metrics(
    metric: Any,
    labels: Labels | None,
    positive: int,
    greater_is_better: bool | None,
    weighted: bool,
) -> tuple[Metric, ...]:
    """The metrics that were asked for, each with a name of its own.

    `labels` are a classifier's target, or None for a regressor. `positive` is a class's code.
    """
    if greater_is_better is not None:
        flag("greater_is_better", greater_is_better)
    lookup = _Lookup(labels, positive, greater_is_better)
    metric = metric_names(lookup.task)[0] if metric is None else metric
    given = metric if isinstance(metric, list | tuple) else [metric]
    named = metric.items() if isinstance(metric, Mapping) else [(None, each) for each in given]
    direction_is_used = greater_is_better is None
    metrics: dict[str, Metric] = {}
    for name, each in named:
        found = lookup.metric(each)
        name = found.name if name is None else str(name)
        if name in metrics:
            name = f"{name} {len(metrics) + 1}"
        if weighted and isinstance(found, UserMetric) and not _takes_weights(found.function):
            raise InputError(
                f"{keyword('weights')} are given, but the metric {name} cannot take them. "
                "Give it a sample_weight parameter."
            )
        if weighted and _declines_weights(each):
            raise InputError(
                f"The scorer {name} asks not to be given sample_weight, but weights count in the "
                "score too. Request them with set_score_request(sample_weight=True)."
            )
        if callable(each) and not hasattr(each, "_score_func"):
            direction_is_used |= found.greater_is_better == greater_is_better
        metrics[name] = found if name == found.name else replace(found, name=name)
    if not metrics:
        raise InputError(f"{keyword('metric')} is empty. Name at least one.")
    if not direction_is_used:
        raise InputError(
            f"greater_is_better has no effect on {', '.join(metrics)}, whose direction is known. "
            "Leave it out: it is for a function of your own."
        )
    return tuple(metrics.values())


def tasks_of(metric: Any) -> set[Task]:
    """The tasks that these metrics are for. A user's function that reads `y_pred` suits either."""
    given = metric.values() if isinstance(metric, Mapping) else metric
    tasks: set[Task] = set()
    for each in given if isinstance(metric, Mapping | list | tuple) else [metric]:
        if isinstance(each, str) and each in METRICS:
            tasks.add(METRICS[each].aggregate.task)
            continue
        each = get_scorer(each) if isinstance(each, str) and each in get_scorer_names() else each
        function = getattr(each, "_score_func", each)
        if _sklearn_name(function):
            is_regression = _unwrapped(function).__module__.endswith("regression")
            tasks.add("regression" if is_regression else "classification")
        elif callable(each) and _NEEDS_OF_PARAMETER.get(_second_parameter(function)) == "scores":
            tasks.add("classification")
    return tasks


class _Lookup:
    """Makes a metric of one name, function or scorer, to suit the target.

    `higher` says whether the higher values of a user's function are better.
    """

    def __init__(self, labels: Labels | None, positive: int, higher: bool | None) -> None:
        self.positive, self.higher = positive, higher
        self.classes = [] if labels is None else list(labels.levels)
        self.task: Task = "classification" if self.classes else "regression"

    def metric(self, metric: Any) -> Metric:
        if not callable(metric):
            is_name = isinstance(metric, str)
            if not (is_name and (metric in METRICS or metric in get_scorer_names())):
                hint = statistic_suggestion(metric, dict.fromkeys([*METRICS, *get_scorer_names()]))
                raise InputError(f"{as_given('metric', metric)} is not known. {hint}")
            return self._named(metric)
        if hasattr(metric, "_score_func"):
            return self._scorer(metric, _name(metric._score_func))
        if _takes_model(metric):
            name = _name(metric) if hasattr(metric, "__name__") else "score"
            return _needing_model(name, metric, self.higher is not False)
        if _sklearn_name(metric):
            return self._sklearn_function(metric)
        return self._users_function(metric)

    def _named(self, name: str) -> Metric:
        if name not in METRICS:
            return self._scorer(get_scorer(name), name.removeprefix("neg_"))
        if METRICS[name].aggregate.task != self.task:
            suitable = ", ".join(metric_names(self.task))
            raise InputError(
                f"{as_given('metric', name)} does not suit {self.task}. Choose from {suitable}."
            )
        return METRICS[name]

    def _users_function(self, function: Any) -> Metric:
        second = _second_parameter(function)
        needs = _NEEDS_OF_PARAMETER.get(second) if self.classes else "values"
        if needs is None:
            raise InputError(
                "A metric function must say whether it needs a classifier's classes or its "
                f"probabilities, and the second parameter of this one is {shown(second)}. Write "
                "`lambda y, y_pred: ...` for classes, or `lambda y, y_prob: ...` for probabilities."
            )
        found = self._function(_name(function), function, needs, bool(self.higher))
        return replace(found, directed=self.higher is not None)

    def _sklearn_function(self, function: Any) -> Metric:
        name = _sklearn_name(function)
        if same := self._same_as(function):
            return same
        by_parameter = _NEEDS_OF_PARAMETER.get(_second_parameter(function), "values")
        needs = _NEEDS_OF_FUNCTION.get(name, by_parameter) if self.classes else "values"
        return self._function(name, function, needs, name.endswith(("_score", "_corrcoef")))

    def _scorer(self, scorer: Any, name: str) -> Metric:
        """A scorer as a function of the predictions if possible, which shortcuts can serve.

        Its function, sign and settings have no public names, so the private ones are read.
        """
        function, settings, higher = scorer._score_func, scorer._kwargs, scorer._sign > 0
        response = scorer._response_method
        needs = _NEEDS_OF_RESPONSE.get(response) if isinstance(response, str) else None
        same = None if settings else self._same_as(function)
        on_classes = needs == "values"
        if same and same.greater_is_better == higher and on_classes == (same.needs == "values"):
            return same
        if needs is None and len(self.classes) == 2 and _sklearn_name(function) in _RANKS:
            needs = "margins"
        if needs is None or not (self.classes or on_classes):
            # Called whole, a scorer negates its losses.
            return replace(_needing_model(name, scorer, higher), sign=-1)
        found = self._function(name, partial(function, **settings), needs, higher)
        if found.indicates and not _sklearn_name(function):
            # Inside a scorer, a user's function expects what scikit-learn gives it.
            found = replace(found, indicates=False, positive=1, uses_positive=False)
        return replace(found, pooled=on_classes)

    def _function(self, name: str, function: Any, needs: Needs, higher: bool) -> PredictionFunction:
        """A function as a metric. One that takes `pos_label` is told the positive class."""
        settings, parameters = getattr(function, "keywords", {}), _parameters(function)
        is_rate = higher and _sklearn_name(function) in _RATES and not settings.get("adjusted")
        is_binary, positive = len(self.classes) == 2, self.positive
        uses_positive = indicates = (
            is_binary and needs != "values" and "pos_label" not in parameters
        )
        if is_binary and "pos_label" in parameters:
            if settings.get("pos_label") is not None:
                positive = int(self.classes[1] == settings["pos_label"])
            elif needs != "values" or settings.get("average", "binary") == "binary":
                uses_positive = True
                function = partial(function, pos_label=self.classes[positive])
        return PredictionFunction(
            name=name,
            function=function,
            needs=needs,
            form="complement" if is_rate else "negative" if higher else "loss",
            support="rate" if is_rate else "any",
            uses_positive=uses_positive,
            sign=-1 if higher else 1,
            positive=positive,
            indicates=indicates,
            takes_labels=bool(_sklearn_name(function)) and "labels" in parameters,
        )

    def _same_as(self, function: Any) -> Metric | None:
        name = "" if isinstance(function, partial) else _sklearn_name(function)
        same = _SAME_AS.get(name)
        return same if same and same.aggregate.task == self.task else None


def _needing_model(name: str, scorer: Any, higher: bool) -> UserMetric:
    """A metric that is called with each split's model."""
    scorer_of_models = UserMetric(name=name, function=scorer, needs="model", pooled=False)
    return replace(scorer_of_models, form="negative", sign=-1) if higher else scorer_of_models


def _unwrapped(function: Any) -> Any:
    return _unwrapped(function.func) if isinstance(function, partial) else function


def _name(function: Any) -> str:
    return getattr(_unwrapped(function), "__name__", "<lambda>").replace("<lambda>", "metric")


def _sklearn_name(function: Any) -> str:
    """The function's name if it is scikit-learn's, and otherwise an empty string."""
    module = str(getattr(_unwrapped(function), "__module__", ""))
    return _name(function) if module.startswith("sklearn.") else ""


def _parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # some compiled functions have no signature
        return {}


def _second_parameter(function: Any) -> str:
    return [*_parameters(function), "", ""][1]


def _takes_model(function: Any) -> bool:
    """Whether it is called as `scorer(model, X, y)`."""
    parameters = _parameters(function)
    if _second_parameter(function) in _NEEDS_OF_PARAMETER:
        return False
    required = [p for p in parameters.values() if p.default is p.empty and p.name not in _OPTIONS]
    n_positional = sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in required)
    return n_positional == 3 or next(iter(parameters), "") in ("estimator", "model")


def _declines_weights(scorer: Any) -> bool:
    """Whether a scorer has asked, by metadata routing, not to be given weights."""
    if not (sklearn.get_config()["enable_metadata_routing"] and hasattr(scorer, "_score_func")):
        return False
    return scorer.get_metadata_routing().score.requests.get("sample_weight") is False


def _takes_weights(function: Any) -> bool:
    parameters = _parameters(function).values()
    return any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters)
