"""One model's cross-validated score, with its held-out predictions and what else is kept."""

import time
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np

from refold.data.choices import Kept
from refold.data.errors import InputError, one_of
from refold.data.limits import STORED_VALUES, within_limit
from refold.data.messages import keyword
from refold.data.types import Array, Floats
from refold.models.adapter.copies import seeded
from refold.models.adapter.fitting import model_name
from refold.plots.scores import Periods
from refold.procedures.validation.assessment import apparent_scores, assessment_fields
from refold.procedures.validation.cautions import constant_note
from refold.procedures.validation.nested import NestedInterval
from refold.procedures.validation.validation import Validation
from refold.results.curves import HeldOutScores
from refold.results.result import one_or_many
from refold.results.validation import CrossValidation
from refold.scoring.heldout import Prediction
from refold.scoring.horizons import scores_by_lead
from refold.scoring.score_intervals import estimate_of


def cross_validate_model(
    model: Any, validation: Validation, nested: NestedInterval | None, keep: Any = None
) -> CrossValidation:
    """Score the model on the splits, with the nested interval if one is given."""
    model = seeded(model, validation.seed)
    validation = validation if nested else validation.for_intervals()
    validation = replace(validation, keep=_kept(keep, validation))
    started = time.perf_counter()
    outcome, scores = validation.assess(model)
    prediction = scores[0].prediction
    n_fits = len(validation.splits) if validation.kind.holds_out else 1
    # A shortcut has no fits to time, so its whole time is shared evenly.
    shared = np.broadcast_to((time.perf_counter() - started) / n_fits, n_fits)
    training = prediction.training and one_or_many(validation.training_scores(prediction.training))
    if nested:
        estimates = nested.estimates(model, scores)
    else:
        estimates = [estimate_of(score, validation.level) for score in scores]
    fitted_to = _fitted_to(validation)
    interval_for = fold_scores = predictions = probabilities = None
    if validation.kind.holds_out:
        interval_for = f"the score on {validation.new_data} of the model fitted to {fitted_to}"
        fold_scores = one_or_many(np.column_stack([score.fold_values for score in scores]))
        if validation.in_memory:
            predictions, probabilities = _by_row(validation, prediction)
    notes = validation.notes(scores) + outcome.notes
    held_out = None
    if validation.labels is not None:
        notes += constant_note(scores[0], "The model")
        is_whole = prediction.probabilities is not None
        rescore = None if is_whole else partial(validation.with_scores, model)
        held_out = HeldOutScores(scores[0].truth, replace(prediction, models=()), rescore)
    by_lead = None
    if (leads := validation.splits.leads) is not None:
        scored = validation.metrics, scores[0].truth, prediction.part(slice(None))
        by_lead = partial(scores_by_lead, *scored, leads, validation.level)
    return CrossValidation(
        **assessment_fields(validation, estimates, model_name(model)),
        apparent=apparent_scores(validation, scores),
        interval_for=interval_for,
        fold_scores=fold_scores,
        train_scores=training,
        models=prediction.models or None,
        fit_seconds=np.array(prediction.seconds) if prediction.seconds else shared,
        classes=validation.classes,
        predictions=predictions,
        probabilities=probabilities,
        path=outcome.path,
        notes=notes,
        _fitted_to=fitted_to,
        _held_out=held_out,
        _by_lead=by_lead,
        _periods=_periods(validation),
        _has_horizon=validation.splits.n_horizons is not None,
    )


def _periods(validation: Validation) -> Periods | None:
    """The first and last time that each split tests, if the rows have times."""
    splits, time = validation.splits, validation.data.design.time
    if time is None or not (validation.in_memory and splits.sizes.all()):
        return None
    tested, starts = time.codes[splits.test_rows], splits.bounds[:-1]
    return Periods(time.levels, *(it.reduceat(tested, starts) for it in (np.minimum, np.maximum)))


def _kept(keep: Any, validation: Validation) -> frozenset[str]:
    """What the fits are to keep: what the user's `keep` names, and a classifier's probabilities."""
    names = keep if isinstance(keep, list | tuple | set) else [] if keep is None else [keep]
    kept = frozenset(one_of("keep", name, get_args(Kept)) for name in names)
    if kept and not (validation.kind.holds_out and validation.in_memory):
        raise InputError(
            f"{keyword('keep')} needs a fit to each split, which {keyword('cv', 'gcv')} and "
            "partitioned data do without. Use a number of folds, on data in memory."
        )
    if "train_scores" in kept:
        size, what = len(validation.splits) * validation.splits.n_rows, "Splits × rows"
        within_limit(what, size, STORED_VALUES, "Keep train_scores only with fewer splits.")
    return kept if validation.labels is None else kept | {"probabilities"}


def _fitted_to(validation: Validation) -> str:
    """In words, the training data of the model whose score the interval is for."""
    kind, splits, design = validation.kind, validation.splits, validation.data.design
    if kind.fitted_to:
        return kind.fitted_to
    if len(splits) == 1:
        return "the training rows"
    if design.is_series:
        return "the past"
    if splits.training and not (kind.out_of_bag or design.is_crossed):
        return "a training set"
    return "all the data"


def _by_row(validation: Validation, prediction: Prediction) -> tuple[Array, Floats | None]:
    """The predictions and probabilities in the order of the input, averaged over any repeats."""
    data, rows, classes = validation.data, validation.splits.test_rows, validation.classes
    rows = rows if data.kept is None else data.kept[rows]
    is_repeated = validation.truth.n_tested < len(rows)

    def averaged(values: Array) -> Floats:
        if not is_repeated:
            placed = np.full((data.n_given, *values.shape[1:]), np.nan)
            placed[rows] = values
            return placed
        columns = values.reshape(len(rows), -1).T
        totals = np.array([np.bincount(rows, column, data.n_given) for column in columns]).T
        totals = totals.reshape(data.n_given, *values.shape[1:])
        with np.errstate(invalid="ignore"):
            return (totals.T / np.bincount(rows, minlength=data.n_given)).T

    means = averaged(prediction.values)
    if classes is None:
        return means, None
    codes, untested = np.nan_to_num(means).astype(int), np.isnan(means)
    if is_repeated:
        codes = averaged(np.eye(len(classes))[prediction.values]).argmax(axis=1)
    labels = classes[codes]
    if untested.any():
        labels = np.where(untested, np.array(None), labels.astype(object))
    chances = prediction.probabilities
    return labels, None if chances is None else averaged(chances)
