"""Refusing the options of cross-validation that cannot go together, or would have no effect."""

from collections.abc import Sequence
from typing import Any

from refold.data.errors import InputError, as_given, fraction, whole_number
from refold.data.limits import RESAMPLES
from refold.data.messages import keyword
from refold.data.types import ColumnLike
from refold.models.adapter.parts import comes_from, parameters_of, parts
from refold.procedures.validation.kinds import kind_of
from refold.schemes.base_splitter import is_auto
from refold.schemes.splits import Splits
from refold.schemes.splitters import LeaveOneOut
from refold.scoring.metrics import Metric

DEFAULT_LEVEL = 0.95


def checked_level(confidence_level: float, cv: Any) -> float:
    level = fraction("confidence_level", confidence_level)
    if level != DEFAULT_LEVEL and not kind_of(cv).holds_out:
        raise InputError(
            f"{keyword('confidence_level')} has no effect with {keyword('cv', cv)}, which gives "
            f"no interval. Use {keyword('cv', 'loo')}."
        )
    return level


def check_n_bags(n_bags: int | None, cv: Any) -> None:
    if n_bags is None:
        return
    whole_number("n_resamples", n_bags, 1, RESAMPLES)
    if not kind_of(cv).out_of_bag:
        repeated = keyword("repeats", 3, text="cv=KFold(10, repeats=3)")
        raise InputError(
            f'{keyword("n_resamples")} serves only {keyword("cv", "oob")}, ".632", ".632+" and '
            f"{keyword('interval', 'nested')}. To repeat folds, give {repeated}."
        )


def check_strata(strata: ColumnLike, cv: Any, models: Sequence[Any] = ()) -> None:
    """Refuse strata that shape neither the splits nor an inner loop of one of the `models`."""
    if strata is None or is_auto(strata):
        return
    if isinstance(cv, str):
        ignores = kind_of(cv).ignores_strata
    elif comes_from(cv, "sklearn"):
        ignores = "Stratified" not in type(cv).__name__
    else:
        ignores = isinstance(cv, LeaveOneOut) or hasattr(cv, "__iter__")
    if ignores and not any(_has_inner_loop(part) for model in models for part in parts(model)):
        is_named = isinstance(cv, str) or hasattr(cv, "split")
        which = as_given("cv", cv) if is_named else keyword("cv", text="cv=given splits")
        raise InputError(
            f"{keyword('strata')} has no effect with {which}, whose splits do not "
            "depend on it. Leave it out, or give a number of folds."
        )


def _has_inner_loop(model: Any) -> bool:
    return hasattr(type(model), "fit") and "strata" in parameters_of(type(model).fit)


def check_metric(metric: Metric, cv: Any, splits: Splits, crossed: bool) -> None:
    """Refuse a metric that cannot be taken on these splits."""
    if check_for_kind := kind_of(cv).check_metric:
        check_for_kind(metric)
    if crossed and metric.needs == "model":
        raise InputError(
            f"The scorer {metric.name} gives one number for each split, and crossed groups need "
            "each group's part in it. Use a named metric, or a function of the predictions."
        )
    if metric.needs == "margins" and splits.sizes.max() == 1:
        raise InputError(
            f"{metric.name} needs both classes in a fold, and leave-one-out has one row. Pooling "
            f"the folds would bias it. Use a number of folds, such as {keyword('cv', 5)}."
        )


def check_positive(positive: Any, metrics: Sequence[Metric]) -> None:
    if positive is not None and not any(metric.sided for metric in metrics):
        raise InputError(
            f"{as_given('positive', positive)} has no effect on "
            f'{", ".join(m.name for m in metrics)}. Leave it out, or use a metric such as "f1" '
            'or "recall", or a function that takes y_prob or pos_label.'
        )
