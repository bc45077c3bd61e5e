"""Assessing given models: one alone, or several on the same splits against a baseline."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, get_args

import numpy as np

from refold.data.choices import Kept
from refold.data.errors import InputError, one_of, shown, whole_number
from refold.data.limits import STORED_VALUES, within_limit
from refold.data.messages import keyword
from refold.data.types import Array, Floats, Ints
from refold.engine.streams import Stream
from refold.inference.interval import Interval
from refold.inference.multiplicity import adjusted_pvalues
from refold.models.adapter.copies import seeded
from refold.models.adapter.fitting import model_name
from refold.models.adapter.many_fits import Failure
from refold.procedures.validation.cautions import constant_note, fault_notes, flattery_note
from refold.procedures.validation.validation import Validation
from refold.results.curves import HeldOutScores
from refold.results.result import one_or_many
from refold.results.validation import Comparison, CrossValidation
from refold.schemes.resolve import resolve_splits
from refold.schemes.splits import Splits
from refold.scoring.heldout import Prediction
from refold.scoring.horizons import scores_by_lead
from refold.scoring.score_intervals import ScoreEstimate, difference, estimate_of, score_interval
from refold.scoring.scorers import UserMetric
from refold.scoring.scores import Score

_DEFAULT_REPEATS, _MOST_REPEATS = 25, 100_000  # of the nested interval


def cross_validate_model(
    model: Any, validation: Validation, nested: "NestedInterval | None", keep: Any = None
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
    )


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


def compare_models(
    models: dict[str, Any], baseline: str | None, validation: Validation
) -> Comparison:
    """A model that fails is reported, unless it is the baseline. That defaults to the first fit."""
    validation.check_directed()
    validation = whole = validation.for_intervals()
    scores: dict[str, list[Score]] = {}
    failures: dict[str, Failure] = {}
    paths, notes = [], []
    for name, given in models.items():
        model = seeded(given, validation.seed)
        if params := whole.data.params:
            its_params = params.for_part(name, models, bare=params.values)
            validation = replace(whole, data=replace(whole.data, params=its_params))
        outcome = validation.run([model])
        scored = validation.final_scores(outcome, model)
        if isinstance(scored, Failure):
            failures[name] = scored
        else:
            scores[name] = scored
        paths.append(f"{name}: {outcome.path}")
        notes += [f"{name}: {note}" for note in outcome.notes]
    baseline = next(iter(scores or failures)) if baseline is None else baseline
    if baseline in failures:
        raise failures[baseline].as_error(shown(baseline))

    # Four numbers for each model and metric, which are NaN if the model failed.
    others, level = [name for name in models if name != baseline], validation.level
    estimates, differences, missing = [], [], [(np.nan,) * 4] * len(validation.metrics)
    for name in models:
        pairs = list(zip(scores.get(name, ()), scores[baseline], strict=False))
        estimates.append([estimate_of(score, level) for score, _ in pairs] or missing)
        if name != baseline:
            differences.append([difference(*pair, level) for pair in pairs] or missing)
    gap, low, high, pvalue = np.moveaxis(np.array(differences), -1, 0)
    adjusted = np.apply_along_axis(adjusted_pvalues, 0, pvalue, "holm")

    best = min(scores, key=lambda name: scores[name][0].loss)
    notes += [f"{name}: {note}" for name in scores for note in fault_notes(scores[name][0])]
    notes += [f"{name} failed, and cannot win. {why.reason}" for name, why in failures.items()]
    notes += [f"{n}: {note}" for n in others if n in scores for note in flattery_note(scores[n][0])]
    if validation.labels is not None:
        notes += constant_note(scores[best][0], best)
    apparent = [apparent_scores(validation, scores.get(name)) for name in models]
    return Comparison(
        **assessment_fields(validation, estimates, f"{len(models)} models"),
        apparent=None if apparent[0] is None else np.array(apparent),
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
        notes=(*validation.notes(scores[baseline], of_fits=False), *notes),
    )


def _squeezed(values: Floats) -> Any:
    """An array of (pairs, metrics), without the axes that have one entry."""
    return one_or_many(values[0] if len(values) == 1 else values)


def apparent_scores(validation: Validation, scores: Sequence[Score] | None) -> Any:
    """The score by each metric of the fit to all the rows, on them, if optimism is measured."""
    if not validation.kind.measures_optimism:
        return None
    found = [score.metric.shown(validation.apparent_loss(score)) for score in scores or ()]
    return one_or_many(np.array(found or [np.nan] * len(validation.metrics)))


def assessment_fields(validation: Validation, estimates: Any, subject: str) -> dict[str, Any]:
    """The fields of `Assessment`, from an estimate for each metric (and perhaps each model)."""
    value, error, low, high = map(one_or_many, np.moveaxis(np.array(estimates, float), -1, 0))
    return {
        "names": validation.names,
        "estimate": value,
        "standard_error": error if validation.kind.holds_out else None,
        "confidence_interval": Interval(low, high) if validation.kind.holds_out else None,
        "confidence_level": validation.level,
        "scheme": validation.scheme,
        "seed": validation.seed,
        "_title": f"{subject}: {validation.title}",
        "_new_data": validation.new_data,
    }


class NestedInterval:
    """The nested cross-validation interval of Bates, Hastie and Tibshirani (2023).

    It measures the error of cross-validation, by cross-validating inside each training set.
    """

    def __init__(self, validation: Validation, cv: Any, n_repeats: int | None) -> None:
        design, option = validation.data.design, keyword("interval", "nested")
        if not validation.in_memory:
            remedy = keyword("in_memory", text="Load it with .compute().")
            raise InputError(f"{option} needs the data in memory. {remedy}")
        n_folds = getattr(cv, "n_splits", None) if "KFold" in type(cv).__name__ else cv
        if not isinstance(n_folds, int | np.integer) or n_folds < 3 or design.is_series:
            example = keyword("cv", 5)
            raise InputError(f"{option} needs 3 or more folds, such as {example}, and no time.")
        if design.is_crossed:
            raise InputError(f"{option} cannot keep crossed groups apart. Leave it out.")
        for metric in validation.metrics:
            if isinstance(metric, UserMetric):
                raise InputError(f"{option} needs a built-in metric, not {metric.name}.")
        n_repeats = _DEFAULT_REPEATS if n_repeats is None else n_repeats
        self._validation, self._n_folds = validation, int(n_folds)
        self._n_repeats = whole_number("n_resamples", n_repeats, 1, _MOST_REPEATS)

    def estimates(self, model: Any, scores: list[Score]) -> list[ScoreEstimate]:
        """The estimate by each metric. Its value is that of `scores`, which its limits hold."""
        generator = Stream(self._validation.seed, "nested").generator()
        seeds = generator.integers(2**32, size=self._n_repeats).tolist()
        draws = np.array([self._repeat(model, seed) for seed in seeds])
        means = np.nanmean(draws, axis=(0, 2))  # over the repeats and the folds
        return [self._estimate(score, row) for score, row in zip(scores, means, strict=True)]

    def _estimate(self, score: Score, means: Floats) -> ScoreEstimate:
        (inner, outer, squared_error), n_folds = means, self._n_folds
        # As in the paper, the error is rescaled to all the rows, and held between the naive one
        # and √K times that.
        error = math.sqrt(max(squared_error, 0) * (n_folds - 1) / n_folds)
        error = min(max(error, score.naive_loss_error), math.sqrt(n_folds) * score.naive_loss_error)
        # Each fold that is withheld costs about as much as the one before: extrapolate to none.
        loss = inner - (2 - 2 / n_folds) * (inner - outer)
        # Near one coefficient a row the line overshoots 0, so it may at most halve the loss. With
        # no floor, the interval covers 82% for 20 features and 40 rows, in the coverage tests.
        loss = np.clip(loss, outer / 2, 1 if score.metric.support == "rate" else np.inf)
        low, high = score_interval(replace(score, loss=float(loss)), self._validation.level, error)
        return score.value, score.steepness * error, min(low, score.value), max(high, score.value)

    def _repeat(self, model: Any, seed: int) -> list[Floats]:
        """For each metric, the table of `_by_fold` on one random division into folds."""
        validation, stratify = self._validation, self._validation.labels is not None
        folds = resolve_splits(self._n_folds, validation.data, seed, stratify=stratify)
        pairs = list(combinations(range(self._n_folds), 2))
        # One fit without folds i and j serves twice: it tests i while j is the outer fold, and
        # j while i is.
        tests = [np.concatenate([folds.test(i), folds.test(j)]) for i, j in pairs]
        _, inner = replace(validation, splits=Splits.of(folds.n_rows, tests)).assess(model)
        _, outer = replace(validation, splits=folds).assess(model)
        outer_fold = np.repeat(np.fliplr(pairs).ravel(), folds.sizes[np.ravel(pairs)])
        return [_by_fold(*both, outer_fold) for both in zip(inner, outer, strict=True)]


def _by_fold(inner: Score, outer: Score, outer_fold: Ints) -> Floats:
    """A row for each outer fold: the inner estimate, the fold's loss, and the estimate's error².

    The last is their squared gap, less the variance of the fold's loss. `outer_fold` says which
    fold each inner prediction serves.
    """
    shares = inner.truth.shares * ~np.isnan(inner.terms)
    totals = np.bincount(outer_fold, np.nan_to_num(inner.terms) * shares)
    estimate = totals / np.bincount(outer_fold, shares)
    truth = outer.truth
    loss = truth.fold_means(outer.terms)
    (clusters,) = truth.clusterings
    influence = clusters.sum((outer.terms - truth.spread(loss)) * truth.shares)
    fold_of_cluster = np.empty(len(influence), dtype=int)
    fold_of_cluster[slice(None) if clusters.codes is None else clusters.codes] = truth.folds.codes
    count = np.bincount(fold_of_cluster)
    variance = np.bincount(fold_of_cluster, influence**2) * count / np.maximum(count - 1, 1)
    variance /= truth.folds.sum(truth.shares) ** 2
    return np.column_stack([estimate, loss, (estimate - loss) ** 2 - variance])
