"""`importance`: which features does the model rely on?"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from refold.api.verb import verb
from refold.data.choices import NanPolicy
from refold.data.types import ColumnLike, Container, FeatureNames, MetricLike, SplitsLike
from refold.engine.streams import Seed
from refold.models.adapter.formulas import as_model
from refold.procedures.validation.importance import measure_importance
from refold.procedures.validation.options import ValidationOptions, check_plain_splits, check_strata
from refold.procedures.validation.validation import Validation
from refold.results.diagnosis import Importance


@verb
def importance(
    model: Any,
    X: Container,
    y: ColumnLike = None,
    features: FeatureNames | Sequence[FeatureNames] | Mapping[str, FeatureNames] | None = None,
    *,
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
    n_resamples: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    nan_policy: NanPolicy = "raise",
) -> Importance:
    """Measure how much worse the held-out score gets when a feature is shuffled.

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
    features : list or dict, optional
        What to shuffle, by name or position: a list of features, or a dict of named sets whose
        columns are shuffled together. By default, each column of `X` in turn.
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
    n_resamples : int, optional
        How many times each feature is shuffled. By default 5, or fewer on over 25,000 rows.
    rng : int or numpy.random.Generator, optional
        The seed. By default a fresh one is drawn, which the result records as `seed`.
    n_jobs : int, optional
        The number of workers, or -1 for all cores. It never changes the result.
    nan_policy : {"raise", "omit"}, default "raise"
        Whether to refuse missing values, or to drop their rows. Missing features pass through to a
        model that can take them.

    Returns
    -------
    Importance
        For each feature or set, the worsening of the score, with its interval.

    Raises
    ------
    InputError
        If the data or an option cannot be used, or an option would have no effect.

    See Also
    --------
    compare : Whether a model that is fitted without a feature does as well.

    Notes
    -----
    This is permutation importance [1]_, on held-out rows. Each split is fitted once. Its test rows
    then take a feature's values from other held-out rows, of any split, group or stratum. Columns
    are shuffled before a pipeline sees them, so a text column counts as one feature.

    It shows what this model relies on, and not what causes `y`. Features that carry the same
    information share their importance, and shuffling one alone makes rows that never occur. Give
    such features as one set.

    The interval allows for each row's part as a test row and as a lender of values [2]_, for the
    chance in the shuffles, and for the overlap of the fits.

    References
    ----------
    .. [1] Breiman, L. (2001). Random forests. Machine Learning 45.
    .. [2] Fisher, A., Rudin, C. and Dominici, F. (2019). All models are wrong, but many are useful.
       JMLR 20.

    Examples
    --------
    >>> import refold
    >>> sets = {"bulk": ["weight", "displacement", "cylinders"], "year": "year"}
    >>> refold.importance(refold.Linear(), refold.load_example("auto"), "mpg", sets, rng=0).names
    ('bulk', 'year')
    """
    model = as_model(model)
    check_plain_splits(cv, "importance")
    check_strata(strata, cv, [model])
    validation = Validation.of([model], X, y, ValidationOptions.from_arguments(locals()))
    return measure_importance(model, validation, features, n_resamples)
