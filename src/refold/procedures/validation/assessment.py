"""Assessing given models: one alone, or several on the same splits against a baseline."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from refold.data.errors import shown
from refold.data.types import Array, Floats
from refold.inference.interval import Interval
from refold.inference.pvalues import holm
from refold.models.adapter.copies import seeded
from refold.models.adapter.fitting import model_name
from refold.models.adapter.many_fits import Failure
from refold.procedures.validation.cautions import constant_note
from refold.procedures.validation.nested import NestedInterval
from refold.procedures.validation.validation import Validation
from refold.results.result import one_or_many
from refold.results.validation import Comparison, CrossValidation
from refold.scoring.heldout import Prediction
from refold.scoring.score_intervals import difference, estimate_of
from refold.scoring.scores import Score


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


def compare_models(
    models: Mapping[str, Any], baseline: str | None, validation: Validation, level: float
) -> Comparison:
    """A model that fails is reported, unless it is the baseline. That defaults to the first fit."""
    validation.check_directed()
    scores: dict[str, list[Score]] = {}
    failures: dict[str, Failure] = {}
    paths, notes = [], []
    for name, given in models.items():
        model = seeded(given, validation.seed)
        outcome = validation.run([model])
        scored = validation.scores(outcome.predictions[0])
        if isinstance(scored, Failure):
            failures[name] = scored
        else:
            scores[name] = validation.with_coefficients(scored, model, outcome)
        paths.append(f"{name}: {outcome.path}")
        notes += [f"{name}: {note}" for note in outcome.notes]
    if baseline is None:
        baseline = next(iter(scores or failures))
    if baseline in failures:
        raise failures[baseline].as_error(shown(baseline))

    # A `ScoreEstimate` and a `Difference` for each model and metric, or NaN if the model failed.
    others = [name for name in models if name != baseline]
    estimates = np.full((len(models), len(validation.metrics), 4), np.nan)
    differences = np.full_like(estimates[1:], np.nan)
    for name, model_scores in scores.items():
        estimates[list(models).index(name)] = [estimate_of(score, level) for score in model_scores]
        if name != baseline:
            pairs = zip(model_scores, scores[baseline], strict=True)
            differences[others.index(name)] = [difference(*pair, level) for pair in pairs]
    gap, low, high, pvalue = np.moveaxis(differences, -1, 0)
    adjusted, is_tested = pvalue.copy(), [name in scores for name in others]
    if any(is_tested):
        adjusted[is_tested] = np.apply_along_axis(holm, 0, pvalue[is_tested])

    best = min(scores, key=lambda name: scores[name][0].loss)
    notes += [f"{name} failed, and cannot win. {why.reason}" for name, why in failures.items()]
    if validation.labels is not None:
        notes += constant_note(scores[best][0], best)
    return Comparison(
        **assessment_fields(validation, estimates, level, f"{len(models)} models"),
        models=tuple(models),
        best=best,
        baseline=baseline,
        pairs=tuple(f"{name} - {baseline}" for name in others),
        difference=_squeezed(gap),
        difference_interval=Interval(_squeezed(low), _squeezed(high)),
        pvalue=_squeezed(pvalue),
        pvalue_adjusted=_squeezed(adjusted),
        failures={name: str(why) for name, why in failures.items()},
        path="; ".join(paths),
        notes=(*validation.notes(scores[baseline]), *notes),
    )


def _squeezed(values: Floats) -> Any:
    """An array of (pairs, metrics), without the axes that have one entry."""
    return one_or_many(values[0] if len(values) == 1 else values)


def assessment_fields(
    validation: Validation, estimates: Any, level: float, subject: str
) -> dict[str, Any]:
    """The fields of `Assessment`, from an estimate for each metric (and perhaps each model)."""
    columns = np.moveaxis(np.array(estimates, dtype=float), -1, 0)
    value, error, low, high = map(one_or_many, columns)
    has_interval = validation.kind.holds_out
    return {
        "names": validation.names,
        "estimate": value,
        "standard_error": error if has_interval else None,
        "confidence_interval": Interval(low, high) if has_interval else None,
        "confidence_level": level,
        "scheme": validation.scheme,
        "seed": validation.seed,
        "_title": f"{subject}: {validation.title}",
        "_new_data": validation.new_data,
    }
