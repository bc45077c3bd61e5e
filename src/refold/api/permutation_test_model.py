"""`permutation_test_model`: does a model beat chance?"""

from collections.abc import Mapping
from typing import Any

from refold.api.verb import verb
from refold.data.choices import CVName, NanPolicy
from refold.data.errors import InputError, flag, whole_number
from refold.data.limits import RESAMPLES
from refold.data.messages import keyword
from refold.data.types import ColumnLike, Container, MetricLike, SplitsLike
from refold.engine.streams import Seed
from refold.models.adapter.formulas import as_model
from refold.procedures.permutation.nulls.model import run_model_test
from refold.procedures.validation.options import ValidationOptions
from refold.procedures.validation.validation import Validation
from refold.results.permutation import PermutationResult


@verb
def permutation_test_model(
    model: Any,
    X: Container,
    y: ColumnLike = None,
    *,
    cv: SplitsLike | CVName = 5,
    metric: MetricLike = None,
    n_resamples: int = 999,
    stop_early: bool = True,
    groups: ColumnLike = None,
    strata: ColumnLike = "auto",
    time: ColumnLike = None,
    weights: ColumnLike = None,
    params: Mapping[str, Any] | None = None,
    positive: Any = None,
    greater_is_better: bool | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    nan_policy: NanPolicy = "raise",
) -> PermutationResult:
    """Test whether a model predicts better than chance, by cross-validating on shuffled targets.

    Parameters
    ----------
    model : estimator or str
        A scikit-learn estimator or pipeline, or a formula. Every step of it is repeated for each
        shuffle.
    X : frame, array or sparse matrix
        The features. A column that another argument names is not one of them.
    y : column name, list of them, array or frame, optional
        The target. It is left out with a formula, which names it. A regressor may have several,
        over which the metrics are averaged.
    cv : int, float, str, splitter or list of (train, test), default 5
        The splits, as in `cross_validate`.
    metric : str or callable, optional
        One metric, as in `cross_validate`.
    n_resamples : int, default 999
        The number of shuffles. If no more arrangements than this exist, all are tried.
    stop_early : bool, default True
        Where each shuffle must be refitted, whether to stop at the 20th that scores as well as the
        real target. After L shuffles, 20 / L is a valid p-value [2]_.
    groups : column name, array or list of them, optional
        Units that no split divides. With one label a group, whole groups exchange labels, and
        otherwise labels move within each group. Crossed groups are refused.
    strata : column name, array, list of them, "auto" or None, default "auto"
        The target is shuffled within each stratum that you give. "auto" only stratifies a
        classifier's folds, and None turns that off.
    time : column name or array, optional
        Training precedes testing, and the target is rotated along time.
    weights : column name or array, optional
        Weights for the fit and the metric. Each stays with its own target.
    params : dict, optional
        Keywords for the model's `fit`, as in `cross_validate`. Values for each row stay with the
        features, except sample_weight, which stays with its target.
    positive : label, optional
        The positive class, for metrics that have one. By default it is the later of two.
    greater_is_better : bool, optional
        Whether higher values are better, for a metric that is a function of your own.
    rng : int or numpy.random.Generator, optional
        The seed. By default a fresh one is drawn, which the result records as `seed`.
    n_jobs : int, optional
        The number of workers, or -1 for all cores. It never changes the result.
    nan_policy : {"raise", "omit"}, default "raise"
        Whether to refuse missing values, or to drop their rows.

    Returns
    -------
    PermutationResult
        Its `estimate` is the real score, and its `null_distribution` holds the shuffles' scores.

    Notes
    -----
    The null hypothesis is that the target is independent of the features [1]_. A shuffle on which
    the model fails, or the metric is undefined, counts against significance.

    References
    ----------
    .. [1] Ojala, M. and Garriga, G. C. (2010). Permutation tests for studying classifier
       performance. JMLR 11.
    .. [2] Besag, J. and Clifford, P. (1991). Sequential Monte Carlo p-values. Biometrika 78.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> result = refold.permutation_test_model(refold.Linear(), cars, "mpg", n_resamples=99, rng=0)
    >>> round(result.pvalue, 2)
    0.01
    """
    whole_number("n_resamples", n_resamples, 1, RESAMPLES)
    flag("stop_early", stop_early)
    model = as_model(model)
    validation = Validation.of([model], X, y, ValidationOptions.from_arguments(locals()))
    if len(validation.metrics) > 1:
        raise InputError(
            f"{keyword('metric')} names {len(validation.metrics)}, but a test needs one metric."
        )
    validation.check_directed()
    return run_model_test(validation, model, n_resamples, stop_early)
