"""The interval of nested cross-validation."""

import math
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from refold.data.errors import InputError, whole_number
from refold.data.messages import keyword
from refold.data.types import Floats, Ints
from refold.engine.streams import Stream
from refold.procedures.validation.validation import Validation
from refold.schemes.resolve import resolve_splits
from refold.schemes.splits import Splits
from refold.scoring.score_intervals import ScoreEstimate, score_interval
from refold.scoring.scorers import UserMetric
from refold.scoring.scores import Score

_DEFAULT_REPEATS, _MOST_REPEATS = 25, 100_000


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
