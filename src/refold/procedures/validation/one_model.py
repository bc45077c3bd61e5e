"""Cross-validating one model."""

from typing import Any

import numpy as np

from refold.data.types import Array, Floats
from refold.models.adapter.copies import seeded
from refold.models.adapter.fitting import model_name
from refold.procedures.validation.assessment import assessment_fields
from refold.procedures.validation.cautions import constant_note
from refold.procedures.validation.nested import NestedInterval
from refold.procedures.validation.validation import Validation
from refold.results.cross_validation import CrossValidation
from refold.results.result import one_or_many
from refold.scoring.heldout import Prediction
from refold.scoring.score_intervals import estimate_of


def cross_validate_model(
    model: Any, validation: Validation, level: float, nested: NestedInterval | None
) -> CrossValidation:
    """Score the model on the splits, with the nested interval if one is given."""
    model = seeded(model, validation.seed)
    outcome, scores = validation.assess(model)
    if nested:
        estimates = nested.estimates(model, scores, level)
    else:
        estimates = [estimate_of(score, level) for score in scores]
    fitted_to = _fitted_to(validation)
    interval_for = fold_scores = predictions = probabilities = None
    if validation.kind.holds_out:
        interval_for = f"the score on {validation.new_data} of the model fitted to {fitted_to}"
        fold_scores = one_or_many(np.column_stack([score.fold_values for score in scores]))
        if validation.in_memory:
            predictions, probabilities = _by_row(validation, scores[0].prediction)
    notes = validation.notes(scores) + outcome.notes
    if validation.labels is not None:
        notes += constant_note(scores[0], "The model")
    return CrossValidation(
        **assessment_fields(validation, estimates, level, model_name(model)),
        interval_for=interval_for,
        fold_scores=fold_scores,
        classes=validation.classes,
        predictions=predictions,
        probabilities=probabilities,
        path=outcome.path,
        notes=notes,
        _fitted_to=fitted_to,
    )


def _fitted_to(validation: Validation) -> str:
    """In words, the training data of the model whose score the interval is for."""
    kind, splits, design = validation.kind, validation.splits, validation.data.design
    if kind.fitted_to:
        return kind.fitted_to
    if len(splits) == 1:
        return "the training rows"
    if design.time:
        return "the past"
    if splits.training and not (kind.out_of_bag or design.crossed):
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
        totals = np.zeros((data.n_given, *values.shape[1:]))
        np.add.at(totals, rows, values)
        with np.errstate(invalid="ignore"):
            return (totals.T / np.bincount(rows, minlength=data.n_given)).T

    if classes is None:
        return averaged(prediction.values), None
    if is_repeated:
        votes = averaged(np.eye(len(classes))[prediction.values])
        labels, untested = classes[votes.argmax(axis=1)], np.isnan(votes[:, 0])
    else:
        codes = averaged(prediction.values)
        labels, untested = classes[np.nan_to_num(codes).astype(int)], np.isnan(codes)
    if untested.any():
        labels = np.where(untested, np.array(None), labels.astype(object))
    is_wanted = any(metric.needs in ("probabilities", "scores") for metric in validation.metrics)
    if not is_wanted or prediction.probabilities is None:
        return labels, None
    return labels, averaged(prediction.probabilities)
