"""How good is this model?"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.errors import one_of
from refold.data.types import Array, ColumnLike, Container, Floats
from refold.engine.streams import Seed
from refold.inference.heldout import Prediction
from refold.methods.display import Report, percent
from refold.methods.result import one_or_many
from refold.methods.validation.assessment import Assessment, assessed, estimates
from refold.methods.validation.cautions import constant_note
from refold.methods.validation.checks import check_strata, checked_level
from refold.methods.validation.nested import nested_estimates, nested_folds
from refold.methods.validation.partitioned import trial_for
from refold.methods.validation.trial import Trial
from refold.models.fitting import model_name, seeded
from refold.plots.scores import plot_folds

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossValidation(Assessment):
    """`predictions` and `probabilities` have an entry for each row of the input.

    A row held out several times has the mean, or the commonest class; one never held out has NaN,
    or None. `probabilities` follow `classes`, and are kept if a metric needs them.
    """

    interval_for: str | None
    fold_scores: Floats | None
    classes: Array | None
    predictions: Array | None
    probabilities: Floats | None
    _fitted_to: str

    def _columns(self) -> Mapping[str, Any]:
        return {"metric": self.names, **self._flat()}

    def _report(self) -> Report:
        sentence = f"From the model fitted to {self._fitted_to}, {self._expectation()}."
        return Report(self._title, {"metric": self.names, **self._printed()}, sentence)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each split's score by the first metric, with the estimate and its interval."""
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
    cv: Any = 10,
    metric: Any = None,
    groups: ColumnLike = None,
    strata: ColumnLike = "auto",
    time: ColumnLike = None,
    weights: ColumnLike = None,
    interval: str = "auto",
    confidence_level: float = 0.95,
    positive: Any = None,
    greater_is_better: bool | None = None,
    n_resamples: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    nan_policy: str = "raise",
) -> CrossValidation:
    """Estimate how well a model or pipeline predicts rows that it has not seen.

    `cv` is a number of folds, a fraction to hold out, "loo", "gcv", "oob", ".632", ".632+", a
    splitter, or a list of (train, test) rows. `groups` are never on both sides of a split; a list
    may name two kinds that cross. `strata` are shared out among the folds, `time` puts training
    before testing, and `weights` count in the fit and the score. A column that is named for one of
    these is not a feature.

    `metric` is a name, a scikit-learn scorer or function, `f(y_true, y_pred)`, or a list of them.
    For a classifier, a function whose second parameter is `y_pred` gets classes, and one with
    `y_prob`, `y_proba` or `y_score` gets the probabilities of the `positive` class.
    `greater_is_better` says which way a function of your own is better.

    The default interval costs no extra fits; `interval="nested"` costs many. `n_resamples` counts
    its repeats (25), or the bags (200). An option that would have no effect is refused.
    """
    level = checked_level(confidence_level, cv)
    check_strata(strata, cv, [model])
    nested = one_of("interval", interval, ("auto", "nested")) == "nested"
    trial = trial_for(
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
    n_folds = nested_folds(cv, trial) if nested else 0
    model = seeded(model, trial.seed)
    outcome, scores = trial.assess(model)
    if nested:
        table = nested_estimates(model, trial, scores, n_folds, n_resamples, level)
    else:
        table = [estimates(score, level) for score in scores]
    held_out = trial.variant != "gcv"
    fold_scores = one_or_many(np.column_stack([score.fold_values for score in scores]))
    has_rows = held_out and trial.in_memory
    predictions, probabilities = _by_row(trial, scores[0].prediction) if has_rows else (None, None)
    target = f"the score on {trial.new_data} of the model fitted to {_fitted_to(trial)}"
    caution = () if trial.labels is None else constant_note(scores[0], "The model")
    return CrossValidation(
        **assessed(trial, table, level, model_name(model)),
        interval_for=target if held_out else None,
        _fitted_to=_fitted_to(trial),
        fold_scores=fold_scores if held_out else None,
        classes=trial.classes,
        predictions=predictions,
        probabilities=probabilities,
        path=outcome.path,
        notes=trial.notes(scores) + outcome.notes + caution,
    )


def _fitted_to(trial: Trial) -> str:
    """The training data of the model whose score the interval is for."""
    if trial.variant == "oob":
        return "a bootstrap sample"
    if len(trial.splits) == 1:
        return "the training rows"
    if trial.data.design.time:
        return "the past"
    is_partial = trial.splits.training and not (trial.variant or trial.data.design.crossed)
    return "a training set" if is_partial else "all the data"


def _by_row(trial: Trial, prediction: Prediction) -> tuple[Array, Floats | None]:
    """The predictions and probabilities, in the order of the input."""
    data, rows, classes = trial.data, trial.splits.test_rows, trial.classes
    rows = rows if data.kept is None else data.kept[rows]
    repeated = trial.truth.n_tested < len(rows)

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
    wanted = any(metric.needs in ("probabilities", "scores") for metric in trial.metrics)
    chances = prediction.probabilities
    return labels, averaged(chances) if wanted and chances is not None else None
