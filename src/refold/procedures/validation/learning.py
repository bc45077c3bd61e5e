"""The learning curve: a model's score against the size of its training set."""

import math
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from refold.data.errors import InputError, as_given, is_real_number, shown
from refold.data.limits import STORED_VALUES, within_limit
from refold.data.messages import keyword
from refold.inference.interval import student
from refold.inference.variance import satterthwaite
from refold.models.adapter.copies import seeded
from refold.models.adapter.fitting import model_name
from refold.models.adapter.many_fits import Failure
from refold.procedures.validation.assessment import assessment_fields
from refold.procedures.validation.options import ValidationOptions
from refold.procedures.validation.validation import Validation
from refold.results.diagnosis import LearningCurve
from refold.results.result import one_or_many
from refold.results.validation import mean_of_splits
from refold.schemes.base_splitter import is_auto
from refold.schemes.forward import later_half
from refold.schemes.subsamples import Subsamples
from refold.scoring.score_intervals import ScoreEstimate, score_interval
from refold.scoring.scores import Score

_DEFAULT_SIZES = 0.1, 0.325, 0.55, 0.775, 1.0
_MOST_SIZES = 1000


def trace_learning(
    model: Any, validation: Validation, sizes: Any, options: ValidationOptions
) -> LearningCurve:
    """Score the model on the same test rows at each size. A size that fails scores NaN."""
    model, design = seeded(model, validation.seed), validation.data.design
    if design.is_series and isinstance(options.cv, Integral):
        validation = validation.on(later_half(validation.splits))
    elif is_auto(options.strata):
        design = replace(design, strata=validation.labels)
    n_predictions = len(validation.splits) * design.n_rows
    within_limit("Splits × rows", n_predictions, STORED_VALUES, "Use fewer splits.")
    subsamples = Subsamples(validation.splits, design, validation.seed)
    counts = _counts(sizes, int(subsamples.counts.min()), subsamples.unit_name)

    estimates = np.full((len(counts), len(validation.metrics), 4), np.nan)
    training = np.full(estimates.shape[:2], np.nan)
    failures: dict[int, Failure] = {}
    largest: list[Score] = []  # the scores at the largest size that could be fitted
    for place, count in reversed(list(enumerate(counts))):
        sized = replace(validation.on(subsamples.of_size(count)), keep=frozenset({"train_scores"}))
        sized = sized if largest else sized.for_intervals()
        scores = sized.final_scores(sized.run([model]), model)
        if isinstance(scores, Failure):
            failures[count] = scores
            continue
        assert scores[0].prediction.training is not None
        training[place] = mean_of_splits(sized.training_scores(scores[0].prediction.training))
        if not largest:
            largest, largest_training = scores, training[place]
        falls = np.nan_to_num(abs(training[place] - largest_training))
        each = zip(scores, largest, falls, strict=True)
        estimates[place] = [_estimate(*of_metric, validation.level) for of_metric in each]
    if not largest:
        raise failures[counts[-1]].as_error(model_name(model))

    unit = subsamples.unit_name
    notes = [f"The fit to {count:,} {unit} failed. {why.reason}" for count, why in failures.items()]
    return LearningCurve(
        **assessment_fields(validation, estimates, f"Learning curve of {model_name(model)}"),
        sizes=np.array(counts),
        unit=unit,
        train_scores=one_or_many(training),
        path="refitting (each size needs its own fits)",
        notes=(*validation.notes(largest), *notes),
    )


def _counts(sizes: Any, most: int, unit: str) -> list[int]:
    """The distinct sizes as numbers of units, rising."""
    given = _DEFAULT_SIZES if sizes is None else sizes
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    items = list(given) if is_list else []
    if not items or not all(is_real_number(item) and 0 < item < math.inf for item in items):
        raise InputError(
            f"{as_given('sizes', sizes)} is not allowed. Give a list of fractions of the training "
            f"set, such as {keyword('sizes', [0.25, 0.5, 1.0])}, or of numbers of {unit}."
        )
    within_limit(f"The length of {keyword('sizes')}", len(items), _MOST_SIZES, "Give fewer.")
    # Beside fractions, 1 is the whole training set.
    are_fractions = max(items) <= 1 and not all(isinstance(item, Integral) for item in items)
    if are_fractions:
        return sorted({max(int(round(item * most, 6)), 1) for item in items})
    for item in items:
        if item != int(item):
            raise InputError(
                f"{keyword('sizes')} has {shown(item)} beside numbers above 1. Give only fractions "
                f"up to 1, or only whole numbers of {unit}."
            )
        if item > most:
            raise InputError(
                f"{keyword('sizes')} has {int(item):,}, but the smallest training set has "
                f"{most:,} {unit}. Give sizes up to that."
            )
    return sorted(set(map(int, items)))


def _estimate(score: Score, largest: Score, training_fall: float, level: float) -> ScoreEstimate:
    """The mean score of fits of one size, with its uncertainty from test rows and from fits.

    `training_fall` is how far the score on the training rows lies from that of the `largest` size.
    """
    of_rows, n_splits = score.naive_loss_error, score.truth.n_splits
    of_splits = score.fold_error / score.steepness if score.steepness else 0.0
    fitted_noise = training_fall / (score.steepness or 1)
    # Smaller fits are less stable, but share fewer rows, and in least squares the two cancel.
    inflation = largest.inflation
    if score.error_power and score.loss > 0:
        # A noisy row raises the loss when it is tested, and again through each fit that learns it.
        inflation *= (1 + min(fitted_noise / score.loss, 1)) ** 2
    # Each split drew its own training rows, which explains the rest of the splits' spread. A few
    # splits may miss the rare, very poor fits. So what a fit loses to the largest is taken to vary
    # at least as the square of one normal error does. A smooth fit loses as much as the noise that
    # it fitted, which is a second measure of that.
    excess = score.loss - largest.loss
    excess = max(excess, (excess + fitted_noise) / 2, 0)
    of_draws = max(of_splits**2 - of_rows**2, 2 * excess**2 / n_splits)
    variances = np.array([inflation * of_rows**2, of_draws])
    error = widened = math.sqrt(variances.sum())
    if variances[1] > 0 and score.freedom:  # that part rests on only as many values as splits
        freedom = satterthwaite(variances, np.array([score.freedom, max(n_splits - 1, 1)]))
        tail = (1 - level) / 2
        widened *= max(student(float(freedom), tail) / student(score.freedom, tail), 1)
    return score.value, score.steepness * error, *score_interval(score, level, widened)
