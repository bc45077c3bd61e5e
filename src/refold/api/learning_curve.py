"""`learning_curve`: would more data help?"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from refold.api.verb import verb
from refold.data.choices import NanPolicy
from refold.data.types import ColumnLike, Container, MetricLike, SplitsLike
from refold.engine.streams import Seed
from refold.models.adapter.formulas import as_model
from refold.procedures.validation.learning import trace_learning
from refold.procedures.validation.options import ValidationOptions, check_plain_splits
from refold.procedures.validation.validation import Validation
from refold.results.diagnosis import LearningCurve


@verb
def learning_curve(
    model: Any,
    X: Container,
    y: ColumnLike = None,
    *,
    sizes: Iterable[float] | None = None,
    cv: SplitsLike | Literal["loo"] = 10,
    metric: MetricLike = None,
    groups: ColumnLike = None,
    strata: ColumnLike = "auto",
    time: ColumnLike = None,
    weights: ColumnLike = None,
    params: Mapping[str, Any] | None = None,
    confidence_level: float = 0.95,
    positive: Any = None,
    greater_is_better: bool | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    nan_policy: NanPolicy = "raise",
) -> LearningCurve:
    """Score a model on held-out and on training rows, as its training set grows.

    Parameters
    ----------
    model : estimator or str
        A scikit-learn estimator or pipeline, or a formula such as "y ~ x + z". It is copied, and
        every step is fitted in each split.
    X : frame, array or sparse matrix
        The features. A column that another argument names is not one of them.
    y : column name, list of them, array or frame, optional
        The target. It is left out with a formula, which names it. A regressor may have several,
        over which the metrics are averaged.
    sizes : list of float or of int, optional
        The sizes to try: fractions of the smallest training set, or numbers of rows. With `groups`
        they count groups, and with `time` distinct times. By default, five from a tenth to all.
    cv : int, float, "loo", splitter or list of (train, test), default 10
        A number of shuffled folds, a fraction to hold out, or the splits themselves. "loo" leaves
        out each row or group.
    metric : str, callable, list or dict, optional
        As in `cross_validate`. The default is "mse" for regression and "error" for classes.
    groups : column name, array or list of them, optional
        Units, such as patients, that are never on both sides of a split. Two kinds may cross, as
        firms and years do. The interval counts groups, not rows.
    strata : column name, array, list of them, "auto" or None, default "auto"
        Every fold gets its share of each stratum. "auto" takes a classifier's classes, and None
        turns that off.
    time : column name or array, optional
        Training precedes testing, and equal times stay together. A number of folds becomes
        `Rolling`, and a fraction holds out the latest times.
    weights : column name or array, optional
        Weights for the metric, and for the fit of the model or of a pipeline's last step.
    params : dict, optional
        Keywords for the model's `fit`. An array with a value for each row is split with the rows.
        In a pipeline, "step__name" goes to that step, and a bare name to the last.
    confidence_level : float, default 0.95
        The level of the confidence interval.
    positive : label, optional
        The positive class, for metrics that have one. By default it is the later of two.
    greater_is_better : bool, optional
        Whether higher values are better, for a metric that is a function of your own.
    rng : int or numpy.random.Generator, optional
        The seed. By default a fresh one is drawn, which the result records as `seed`.
    n_jobs : int, optional
        The number of workers, or -1 for all cores. It never changes the result.
    nan_policy : {"raise", "omit"}, default "raise"
        Whether to refuse missing values, or to drop their rows. Missing features pass through to a
        model that can take them.

    Returns
    -------
    LearningCurve
        For each size, the held-out score with its interval, and the training score.

    Raises
    ------
    InputError
        If the data or an option cannot be used, or an option would have no effect.

    See Also
    --------
    cross_validate : The score at the full size alone.

    Notes
    -----
    Every size is tested on the same rows. Each split draws its own training rows or whole groups,
    with every stratum's share, and a smaller set lies inside a larger one. With `time`, it trains
    on the latest times before its test, and of a number of folds only the later half is used, since
    the first have little past. A size at which the model fails gets NaN, and a note.

    If the held-out score is still improving at the largest size, more data should help. If it has
    levelled off near the training score, a more flexible model or better features are needed [1]_.

    References
    ----------
    .. [1] Hastie, T., Tibshirani, R. and Friedman, J. (2009). The Elements of Statistical Learning,
       section 7.10.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")
    >>> refold.learning_curve(refold.Linear(), cars, "mpg", rng=0).sizes.tolist()
    [35, 114, 193, 272, 352]
    """
    model = as_model(model)
    check_plain_splits(cv, "a learning curve")
    options = ValidationOptions.from_arguments(locals())
    return trace_learning(model, Validation.of([model], X, y, options), sizes, options)
