"""How good is this model?"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from refold.data.choices import CVInterval, CVName, NanPolicy
from refold.data.errors import one_of
from refold.data.types import (
    Array,
    ColumnLike,
    Container,
    Floats,
    MaybeNone,
    MetricLike,
    SplitsLike,
)
from refold.engine.streams import Seed
from refold.models.adapter.fitting import model_name, seeded
from refold.partitioned.cross_validation import validation_for
from refold.plots.scores import plot_folds
from refold.procedures.validation.assessment import Assessment, assessed, estimates
from refold.procedures.validation.cautions import constant_note
from refold.procedures.validation.checks import check_strata, checked_level
from refold.procedures.validation.nested import nested_estimates, nested_folds
from refold.procedures.validation.validation import Validation
from refold.results.display import Report, percent
from refold.results.result import one_or_many
from refold.scoring.heldout import Prediction

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossValidation(Assessment):
    """The result of `cross_validate`.

    Values are floats for one metric, and arrays in the order of `names` for several.

    Attributes
    ----------
    names : tuple of str
        The name of each metric.
    estimate : float or array
        The cross-validated score.
    standard_error : float, array or None
        Its standard error. None for "gcv".
    confidence_interval : Interval or None
        Its limits. None for "gcv".
    confidence_level : float
        The level of the interval.
    scheme : str
        The splits, in words.
    interval_for : str or None
        In words, the quantity that the interval is for.
    fold_scores : array or None
        Each split's own score, with a column for each of several metrics. None for "gcv".
    predictions : array or None
        A held-out prediction for each row of the input. A row held out several times has the mean,
        or the commonest class; one never held out has NaN, or None. There are none for "gcv" or for
        partitioned data.
    probabilities : array or None
        Likewise, with a column for each class. They are kept if a metric needs them.
    classes : array or None
        A classifier's classes, in the order of the columns of `probabilities`.
    seed : int
        The seed that repeats the result.
    path : str
        Which computation ran, such as a shortcut or refitting.
    notes : tuple of str
        What you should know before relying on the result.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> result = refold.cross_validate(refold.Linear(), cars, "mpg", cv=5, rng=0)
    >>> result.names, result.fold_scores.shape, result.predictions.shape
    (('mse',), (5,), (392,))
    """

    interval_for: str | None
    fold_scores: Floats | MaybeNone
    classes: Array | MaybeNone
    predictions: Array | MaybeNone
    probabilities: Floats | MaybeNone
    _fitted_to: str

    def _columns(self) -> Mapping[str, Any]:
        return {"metric": self.names, **self._flat()}

    def _report(self) -> Report:
        sentence = f"From the model fitted to {self._fitted_to}, {self._expectation()}."
        return Report(self._title, {"metric": self.names, **self._printed()}, sentence)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each split's score by the first metric, with the estimate and its interval.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        first = self._first()
        scores = np.empty(0) if self.fold_scores is None else np.c_[self.fold_scores][:, 0]
        limits = (first["low"], first["high"]) if "low" in first else None
        level = percent(self.confidence_level)
        return plot_folds(scores, first["estimate"], limits, level, self.names[0], self._title, ax)


def cross_validate(
    model: Any,
    X: Container,
    y: ColumnLike,
    *,
    cv: SplitsLike | CVName = 10,
    metric: MetricLike = None,
    groups: ColumnLike = None,
    strata: ColumnLike = "auto",
    time: ColumnLike = None,
    weights: ColumnLike = None,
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
    model : estimator
        A scikit-learn estimator or pipeline. It is copied, and every step is fitted in each split.
    X : frame, array or sparse matrix
        The features. A column that another argument names is not one of them.
    y : column name or array
        The target.
    cv : int, float, str, splitter or list of (train, test), default 10
        A number of shuffled folds, a fraction to hold out, or the splits themselves. "loo" leaves
        out each row or group. "gcv" is generalised cross-validation of a linear smoother, and has
        no interval. "oob" fits to bootstrap samples and tests on the rows left out; ".632" and
        ".632+" blend in the error on the training data [3]_.
    metric : str, callable, list or dict, optional
        For regression, "mse" (the default), "rmse", "mae" or "r2". For classification, "error" (the
        default), "accuracy", "log_loss", "brier", "f1" or "auc". It may also be a scikit-learn
        scorer or its name, a function ``f(y_true, y_pred)``, or several of these. A function whose
        second parameter is `y_prob`, `y_proba` or `y_score` gets a classifier's probabilities.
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
    Most metrics are pooled over all the held-out rows. "auc" is taken in each split and averaged.

    Held-out errors are not independent, because each row also trains the other folds' fits. So the
    default interval doubles their variance when every row is both tested and trained on, which is
    the limit of the correction in [1]_. Its limits follow the skew of the score.

    References
    ----------
    .. [1] Nadeau, C. and Bengio, Y. (2003). Inference for the generalization error. Machine
       Learning 52.
    .. [2] Bates, S., Hastie, T. and Tibshirani, R. (2023). Cross-validation: what does it estimate
       and how well does it do it? JASA.
    .. [3] Efron, B. and Tibshirani, R. (1997). Improvements on cross-validation: the .632+
       bootstrap method. JASA 92.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> result = refold.cross_validate(refold.Linear(degree=2), cars, "mpg", cv="loo")
    >>> round(result.estimate, 2)
    19.25
    """
    level = checked_level(confidence_level, cv)
    check_strata(strata, cv, [model])
    nested = one_of("interval", interval, get_args(CVInterval)) == "nested"
    validation = validation_for(
        [model],
        X,
        y,
        cv=cv,
        metric=metric,
        groups=groups,
        strata=strata,
        time=time,
        weights=weights,
        positive=positive,
        greater_is_better=greater_is_better,
        n_resamples=None if nested else n_resamples,
        rng=rng,
        n_jobs=n_jobs,
        nan_policy=nan_policy,
    )
    n_folds = nested_folds(cv, validation) if nested else 0
    model = seeded(model, validation.seed)
    outcome, scores = validation.assess(model)
    if nested:
        table = nested_estimates(model, validation, scores, n_folds, n_resamples, level)
    else:
        table = [estimates(score, level) for score in scores]
    held_out = validation.variant != "gcv"
    fold_scores = one_or_many(np.column_stack([score.fold_values for score in scores]))
    has_rows = held_out and validation.in_memory
    predictions, probabilities = (
        _by_row(validation, scores[0].prediction) if has_rows else (None, None)
    )
    target = f"the score on {validation.new_data} of the model fitted to {_fitted_to(validation)}"
    caution = () if validation.labels is None else constant_note(scores[0], "The model")
    return CrossValidation(
        **assessed(validation, table, level, model_name(model)),
        interval_for=target if held_out else None,
        _fitted_to=_fitted_to(validation),
        fold_scores=fold_scores if held_out else None,
        classes=validation.classes,
        predictions=predictions,
        probabilities=probabilities,
        path=outcome.path,
        notes=validation.notes(scores) + outcome.notes + caution,
    )


def _fitted_to(validation: Validation) -> str:
    """The training data of the model whose score the interval is for."""
    if validation.variant == "oob":
        return "a bootstrap sample"
    if len(validation.splits) == 1:
        return "the training rows"
    if validation.data.design.time:
        return "the past"
    is_partial = validation.splits.training and not (
        validation.variant or validation.data.design.crossed
    )
    return "a training set" if is_partial else "all the data"


def _by_row(validation: Validation, prediction: Prediction) -> tuple[Array, Floats | None]:
    """The predictions and probabilities, in the order of the input."""
    data, rows, classes = validation.data, validation.splits.test_rows, validation.classes
    rows = rows if data.kept is None else data.kept[rows]
    repeated = validation.truth.n_tested < len(rows)

    def averaged(values: Array) -> Floats:
        if not repeated:
            placed = np.full((data.n_given, *values.shape[1:]), np.nan)
            placed[rows] = values
            return placed
        totals = np.zeros((data.n_given, *values.shape[1:]))
        np.add.at(totals, rows, values)
        with np.errstate(invalid="ignore"):
            return (totals.T / np.bincount(rows, minlength=data.n_given)).T

    if classes is None:
        return averaged(prediction.values), None
    codes = averaged(np.eye(len(classes))[prediction.values] if repeated else prediction.values)
    untested = np.isnan(np.c_[codes][:, 0])
    labels = classes[codes.argmax(axis=1) if repeated else np.nan_to_num(codes).astype(int)]
    if untested.any():
        labels = np.where(untested, np.array(None), labels.astype(object))
    wanted = any(metric.needs in ("probabilities", "scores") for metric in validation.metrics)
    chances = prediction.probabilities
    return labels, averaged(chances) if wanted and chances is not None else None
