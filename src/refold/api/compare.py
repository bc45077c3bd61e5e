"""`compare`: which of these models is better?"""

from collections.abc import Mapping
from typing import Any

from refold.api.verb import verb
from refold.data.choices import CVName, NanPolicy
from refold.data.errors import InputError, as_given, suggestion
from refold.data.messages import keyword
from refold.data.types import ColumnLike, Container, MetricLike, SplitsLike
from refold.engine.streams import Seed
from refold.models.adapter.formulas import as_model
from refold.partitioned.cross_validation import validation_for
from refold.procedures.validation.comparison import compare_models
from refold.procedures.validation.kinds import kind_of
from refold.procedures.validation.options import ValidationOptions, check_strata
from refold.results.comparison import Comparison


@verb
def compare(
    models: Mapping[str, Any],
    X: Container,
    y: ColumnLike = None,
    *,
    baseline: str | None = None,
    cv: SplitsLike | CVName = 10,
    metric: MetricLike = None,
    groups: ColumnLike = None,
    strata: ColumnLike = "auto",
    time: ColumnLike = None,
    weights: ColumnLike = None,
    params: Mapping[str, Any] | None = None,
    confidence_level: float = 0.95,
    positive: Any = None,
    greater_is_better: bool | None = None,
    n_resamples: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    nan_policy: NanPolicy = "raise",
) -> Comparison:
    """Cross-validate named models on the same splits, and test each against a baseline.

    Parameters
    ----------
    models : dict of str to estimator or str
        Two or more scikit-learn estimators, pipelines or formulas, by name. Formulas must share
        their response.
    X : frame, array or sparse matrix
        The features. A column that another argument names is not one of them.
    y : column name, list of them, array or frame, optional
        The target. It is left out with a formula, which names it. A regressor may have several,
        over which the metrics are averaged.
    baseline : str, optional
        The name of the model that the others are compared with. By default it is the first.
    cv : int, float, str, splitter or list of (train, test), default 10
        The splits, as in `cross_validate`. "gcv" is refused, since it has no interval.
    metric : str, callable, list or dict, optional
        What to score by, as in `cross_validate`. The first of several decides.
    groups : column name, array or list of them, optional
        Units that are never on both sides of a split.
    strata : column name, array, list of them, "auto" or None, default "auto"
        What to share out among the folds. "auto" takes a classifier's classes.
    time : column name or array, optional
        Training precedes testing in each split.
    weights : column name or array, optional
        Weights for the fits and the metric.
    params : dict, optional
        Keywords for each model's `fit`, as in `cross_validate`. "name__keyword" goes only to the
        model of that name.
    confidence_level : float, default 0.95
        The level of the confidence interval.
    positive : label, optional
        The positive class, for metrics that have one. By default it is the later of two.
    greater_is_better : bool, optional
        Whether higher values are better, for a metric that is a function of your own.
    n_resamples : int, optional
        The number of bootstrap samples (200), if `cv` is "oob", ".632", ".632+" or "optimism".
    rng : int or numpy.random.Generator, optional
        The seed. By default a fresh one is drawn, which the result records as `seed`.
    n_jobs : int, optional
        The number of workers, or -1 for all cores. It never changes the result.
    nan_policy : {"raise", "omit"}, default "raise"
        Whether to refuse missing values, or to drop their rows.

    Returns
    -------
    Comparison
        Each model's score, and its difference from the baseline with an interval and a p-value.

    Notes
    -----
    Differences are paired by row or group, so two models whose own intervals overlap may still
    clearly differ. As in `cross_validate`, the variance allows for how unstable the fits are [1]_,
    which matters most when one model is nested in the other. A p-value is below 1 - level just when
    the interval leaves out 0. The adjusted p-values are Holm's [2]_.

    References
    ----------
    .. [1] Efron, B. and Stein, C. (1981). The jackknife estimate of variance. Annals of
       Statistics 9.
    .. [2] Holm, S. (1979). A simple sequentially rejective multiple test procedure. Scandinavian
       Journal of Statistics 6.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> models = {"line": refold.Linear(), "parabola": refold.Linear(degree=2)}
    >>> result = refold.compare(models, cars, "mpg", cv="loo")
    >>> result.best, round(result.difference, 2)
    ('parabola', -4.98)
    """
    if not isinstance(models, Mapping) or not 2 <= len(models) == len(set(map(str, models))):
        raise InputError('models must name two or more, as in {"a": Linear(), "b": Ridge()}.')
    if baseline is not None and baseline not in list(models):
        remedy = suggestion(baseline, models)
        raise InputError(f"{as_given('baseline', baseline)} is unknown. {remedy}")
    if not kind_of(cv).holds_out:
        remedy = f"Use {keyword('cv', 'loo')}."
        raise InputError(f"{keyword('cv', cv)} gives no intervals to compare by. {remedy}")
    models = {name: as_model(model) for name, model in models.items()}
    check_strata(strata, cv, list(models.values()))
    options = ValidationOptions.from_arguments(locals(), n_bags=n_resamples)
    validation = validation_for(list(models.values()), X, y, options)
    named = {str(name): model for name, model in models.items()}
    return compare_models(named, None if baseline is None else str(baseline), validation)
