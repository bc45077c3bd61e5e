"""`cross_validate`: how good is this model?"""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from refold.api.verb import verb
from refold.data.choices import CVInterval, CVName, Kept, NanPolicy
from refold.data.errors import one_of
from refold.data.types import ColumnLike, Container, MetricLike, SplitsLike
from refold.engine.streams import Seed
from refold.models.adapter.formulas import as_model
from refold.partitioned.cross_validation import validation_for
from refold.procedures.validation.cross_validation import cross_validate_model
from refold.procedures.validation.nested import NestedInterval
from refold.procedures.validation.options import ValidationOptions, check_strata
from refold.results.validation import CrossValidation


@verb
def cross_validate(
    model: Any,
    X: Container,
    y: ColumnLike = None,
    *,
    cv: SplitsLike | CVName = 10,
    metric: MetricLike = None,
    groups: ColumnLike = None,
    strata: ColumnLike = "auto",
    time: ColumnLike = None,
    weights: ColumnLike = None,
    params: Mapping[str, Any] | None = None,
    keep: Kept | Sequence[Kept] | None = None,
    interval: CVInterval = "auto",
    confidence_level: float = 0.95,
    positive: Any = None,
    greater_is_better: bool | None = None,
    n_resamples: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    nan_policy: NanPolicy = "raise",
) -> CrossValidation:
    """Estimate how well a model or pipeline predicts rows that it has not seen.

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
    cv : int, float, str, splitter or list of (train, test), default 10
        A number of shuffled folds, a fraction to hold out, or the splits themselves. "loo" leaves
        out each row or group. "gcv" is generalised cross-validation of a linear smoother, and has
        no interval. "oob" fits to bootstrap samples and tests on the rows left out; ".632" and
        ".632+" blend in the error on the training data [3]_. "optimism" is the score on the
        training data, less the amount by which that flatters fits to bootstrap samples [4]_. It
        suits regressions, and not models that memorise their rows. Its samples are not stratified
        by class unless `strata` is given.
    metric : str, callable, list or dict, optional
        For regression, "mse" (the default), "rmse", "mae", "mape" or "r2". For classification,
        "error" (the default), "accuracy", "log_loss", "brier", "precision", "recall",
        "specificity", "balanced_accuracy", "f1", "mcc", "kappa", "auc", "average_precision" or
        "calibration_slope". It may also be a scikit-learn scorer or its name, a function
        ``f(y_true, y_pred)``, or several of these. A function whose second parameter is `y_prob`,
        `y_proba` or `y_score` gets a classifier's probabilities.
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
    keep : "models", "train_scores" or a list of them, optional
        Also return each split's fitted model, or its score on its own training rows. The model is
        then fitted to every split, even if it has a shortcut.
    interval : {"auto", "nested"}, default "auto"
        "auto" costs no extra fits. "nested" measures the error of cross-validation by repeating an
        inner one [2]_, which takes K(K + 1)/2 fits a repeat for K folds.
    confidence_level : float, default 0.95
        The level of the confidence interval.
    positive : label, optional
        The positive class, for metrics that have one. By default it is the later of two.
    greater_is_better : bool, optional
        Whether higher values are better, for a metric that is a function of your own.
    n_resamples : int, optional
        The number of repeats of the nested interval (25), or of bootstrap samples (200).
    rng : int or numpy.random.Generator, optional
        The seed. By default a fresh one is drawn, which the result records as `seed`.
    n_jobs : int, optional
        The number of workers, or -1 for all cores. It never changes the result.
    nan_policy : {"raise", "omit"}, default "raise"
        Whether to refuse missing values, or to drop their rows. Missing features pass through to a
        model that can take them.

    Returns
    -------
    CrossValidation
        The score with its standard error and interval, and the held-out predictions.

    Raises
    ------
    InputError
        If the data or an option cannot be used, or an option would have no effect.

    See Also
    --------
    compare : Test models against each other.
    tune : Search a model's parameters.

    Notes
    -----
    Most metrics are pooled over all the held-out rows. "auc" and "average_precision" are taken in
    each split and averaged.

    Held-out errors are not independent, because each row also trains the other folds' fits. So the
    default interval measures how much the folds' models differ on common rows [1]_, and widens by
    that much: hardly at all for a stable model. It takes no extra fits. Its limits follow the skew
    of the score, and allow for the fit to all the data being better than a fold's.

    References
    ----------
    .. [1] Efron, B. and Stein, C. (1981). The jackknife estimate of variance. Annals of
       Statistics 9.
    .. [2] Bates, S., Hastie, T. and Tibshirani, R. (2023). Cross-validation: what does it estimate
       and how well does it do it? JASA.
    .. [3] Efron, B. and Tibshirani, R. (1997). Improvements on cross-validation: the .632+
       bootstrap method. JASA 92.
    .. [4] Harrell, F. E., Lee, K. L. and Mark, D. B. (1996). Multivariable prognostic models.
       Statistics in Medicine 15.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> result = refold.cross_validate(refold.Linear(degree=2), cars, "mpg", cv="loo")
    >>> round(result.estimate, 2)
    19.25
    """
    model = as_model(model)
    check_strata(strata, cv, [model])
    is_nested = one_of("interval", interval, get_args(CVInterval)) == "nested"
    options = ValidationOptions.from_arguments(locals(), n_bags=None if is_nested else n_resamples)
    validation = validation_for([model], X, y, options)
    nested = NestedInterval(validation, cv, n_resamples) if is_nested else None
    return cross_validate_model(model, validation, nested, keep)
