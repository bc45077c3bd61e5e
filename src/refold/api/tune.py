"""`tune`: which parameters should this model have?"""

from collections.abc import Mapping
from typing import Any

from refold.api.verb import verb
from refold.data.choices import CVName, Direction, NanPolicy, TuningRule, TuningSearch
from refold.data.containers import is_partitioned
from refold.data.types import ColumnLike, Container, MetricLike, SplitsLike
from refold.engine.streams import Seed, resolve_seed
from refold.models.adapter.fitting import check_model
from refold.models.adapter.formulas import as_model
from refold.partitioned.cross_validation import validation_for
from refold.procedures.validation.candidates import candidates_for, expand
from refold.procedures.validation.options import ValidationOptions, check_strata
from refold.procedures.validation.search import search_grid
from refold.results.tuning import Tuning


@verb
def tune(
    model: Any,
    grid: Any,
    X: Container,
    y: ColumnLike = None,
    *,
    rule: TuningRule = "best",
    search: TuningSearch = "all",
    n_candidates: int | None = None,
    simpler: Mapping[str, Direction] | None = None,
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
) -> Tuning:
    """Cross-validate each combination of parameters on the same splits, and refit the winner.

    Parameters
    ----------
    model : estimator or str
        A scikit-learn estimator or pipeline, or a formula, which is copied for each candidate.
    grid : dict or list of dicts
        The values to try for each parameter. That of a pipeline's step needs no prefix if only one
        step has it.
    X : frame, array or sparse matrix
        The features. A column that another argument names is not one of them.
    y : column name, list of them, array or frame, optional
        The target. It is left out with a formula, which names it. A regressor may have several,
        over which the metrics are averaged.
    rule : {"best", "1se"}, default "best"
        Pick the best score, or the simplest candidate within a standard error of it [1]_.
    search : {"all", "race"}, default "all"
        "race" drops the candidates that are clearly beaten after some of the splits, which saves
        their other fits. Those score NaN.
    n_candidates : int, optional
        Try only this many, at random. The grid may then hold SciPy distributions.
    simpler : dict of str to {"low", "high"}, optional
        For "1se", which way each parameter is simpler. This is already known for penalties,
        degrees, components, rounds, depths, leaves and the like, under each library's names.
    cv : int, float, str, splitter or list of (train, test), default 10
        The splits, as in `cross_validate`.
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
        Keywords for the model's `fit`, as in `cross_validate`.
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
    Tuning
        The winner, its fit to all the rows, its corrected score, and every candidate's score.

    See Also
    --------
    Tuned : The same search as a model, for nested cross-validation.

    Notes
    -----
    The best of many scores is partly luck. The estimate removes that without refitting: the
    held-out losses are resampled, the pick is repeated on the rows drawn, and it is scored on the
    rest [2]_. A candidate that cannot be fitted scores NaN, and the search goes on.

    In a race [2]_, each candidate is set against the leader after each split, by a paired one-sided
    test at the 1% level that counts groups or stretches of time. The correction then still allows
    for all the candidates that started.

    References
    ----------
    .. [1] Breiman, L., Friedman, J., Olshen, R. and Stone, C. (1984). Classification and Regression
       Trees.
    .. [2] Tsamardinos, I., Greasidou, E. and Borboudakis, G. (2018). Bootstrapping the
       out-of-sample predictions for efficient and accurate cross-validation. Machine Learning 107.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> grid = {"degree": [1, 2, 3]}
    >>> refold.tune(refold.Linear(), grid, cars, "mpg", cv="loo", rng=0).best_params
    {'degree': 2}
    """
    seed = resolve_seed(rng)
    combinations = expand(grid, n_candidates, seed)
    model = as_model(model)
    check_model(model)
    check_strata(strata, cv, [model])
    # The candidates decide what data will do if the grid swaps steps, and what sums to take over
    # partitions. Otherwise the model speaks for them all, which is quicker.
    swaps = any(_changes_input(*item) for each in combinations for item in each.items())
    models = candidates_for(model, combinations, seed) if swaps or is_partitioned(X) else [model]
    options = ValidationOptions.from_arguments(locals(), n_bags=n_resamples, rng=seed)
    validation = validation_for(models, X, y, options)
    return search_grid(model, combinations, validation.for_intervals(), rule, simpler, search)


def _changes_input(name: Any, value: Any) -> bool:
    """Whether this value of a parameter may change what X the model takes."""
    if isinstance(value, str):
        return value == "precomputed" or "~" in value or str(name).endswith(("offset", "family"))
    return hasattr(value, "fit")
