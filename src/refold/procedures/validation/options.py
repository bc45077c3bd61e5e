"""The keywords that every verb about a model shares, as one value, and the checks on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from refold.data.errors import InputError, as_given, fraction, whole_number
from refold.data.limits import RESAMPLES
from refold.data.messages import keyword
from refold.data.types import ColumnLike
from refold.engine.run import check_n_jobs
from refold.engine.streams import Seed
from refold.models.adapter.parts import comes_from, parameters_of, parts
from refold.procedures.validation.kinds import kind_of, point_632_plus
from refold.schemes.base_splitter import is_auto
from refold.schemes.splits import Splits
from refold.schemes.splitters import LeaveOneOut
from refold.scoring.metrics import Metric, NamedMetric


@dataclass(frozen=True, eq=False, kw_only=True)
class ValidationOptions:
    """How to split and score, as the user gave it. `cross_validate` documents the keywords."""

    cv: Any = 10
    metric: Any = None
    groups: ColumnLike = None
    strata: ColumnLike = "auto"
    time: ColumnLike = None
    weights: ColumnLike = None
    params: Any = None
    confidence_level: float = 0.95
    positive: Any = None
    greater_is_better: bool | None = None
    n_bags: int | None = None  # the user's `n_resamples`, where that counts bootstrap samples
    rng: Seed = None
    n_jobs: int | None = None
    nan_policy: str = "raise"
    inner: bool = False  # whether this is a loop inside a fit, which adapts `cv` to its rows

    def __post_init__(self) -> None:
        """Refuse what is wrong whatever the data, before any of it is read."""
        check_n_jobs(self.n_jobs)
        level, kind = fraction("confidence_level", self.confidence_level), kind_of(self.cv)
        if level != ValidationOptions.confidence_level and not kind.holds_out:
            raise InputError(
                f"{keyword('confidence_level')} has no effect with {keyword('cv', self.cv)}, which "
                f"gives no interval. Use {keyword('cv', 'loo')}."
            )
        if self.n_bags is not None:
            whole_number("n_resamples", self.n_bags, 1, RESAMPLES)
            if not kind.out_of_bag:
                repeated = keyword("repeats", 3, text="cv=KFold(10, repeats=3)")
                raise InputError(
                    f'{keyword("n_resamples")} serves only {keyword("cv", "oob")}, ".632", '
                    f'".632+", "optimism" and {keyword("interval", "nested")}. To repeat folds, '
                    f"give {repeated}."
                )

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any], **others: Any) -> Self:
        """The options among a verb's arguments, such as its `locals()`, and any `others`."""
        given = {each.name: arguments[each.name] for each in fields(cls) if each.name in arguments}
        return cls(**(given | others))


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
    fits = (getattr(type(part), "fit", None) for model in models for part in parts(model))
    if ignores and not any(fit and "strata" in parameters_of(fit) for fit in fits):
        is_named = isinstance(cv, str) or hasattr(cv, "split")
        which = as_given("cv", cv) if is_named else keyword("cv", text="cv=given splits")
        raise InputError(
            f"{keyword('strata')} has no effect with {which}, whose splits do not "
            "depend on it. Leave it out, or give a number of folds."
        )


def check_plain_splits(cv: Any, purpose: str) -> None:
    """Refuse an estimate that is more than a score on rows held out of a plain training set."""
    if isinstance(cv, str) and cv != "loo":
        remedy = f"Give a number of folds, such as {keyword('cv', 5)}, or {keyword('cv', 'loo')}."
        raise InputError(f"{as_given('cv', cv)} cannot serve for {purpose}. {remedy}")


def check_directed(metric: Metric, obstacle: str) -> None:
    """Refuse a metric of which it is not known whether higher is better."""
    if isinstance(metric, NamedMetric) and not metric.directed:
        raise InputError(
            f"{metric.name} is better {metric.aggregate.better}, and not higher or lower, so it "
            f"cannot judge a model. Put another first, such as {keyword('metric', 'log_loss')}."
        )
    if not metric.directed:
        raise InputError(
            f"{obstacle} the function {metric.name} until you say which way is better. "
            "Give greater_is_better=True or False."
        )


def check_metric(metric: Metric, cv: Any, splits: Splits, crossed: bool) -> None:
    """Refuse a metric that cannot be taken on these splits."""
    if not kind_of(cv).holds_out and metric.power != 2:  # the formula gives only squared errors
        remedy = f"Use {keyword('cv', 'loo')}."
        raise InputError(f"{keyword('cv', cv)} gives mse, rmse or r2, not {metric.name}. {remedy}")
    if kind_of(cv).blend is point_632_plus:  # it measures the loss against that of chance
        obstacle = f"{keyword('cv', cv)} cannot use"
        check_directed(metric, obstacle)
        if metric.needs == "model":
            raise InputError(f"{obstacle} the scorer {metric.name}. Use {keyword('cv', '.632')}.")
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
