"""The nested cross-validation interval of Bates, Hastie and Tibshirani (2023)."""

import math
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from refold.data.errors import InputError, whole_number
from refold.data.types import Floats, Ints
from refold.engine.streams import Stream
from refold.procedures.validation.validation import Validation
from refold.schemes.resolve import resolve_splits
from refold.schemes.splits import Splits
from refold.scoring.scorers import Custom
from refold.scoring.scores import Score

_REPEATS, _MOST_REPEATS = 25, 100_000


def nested_folds(cv: Any, validation: Validation) -> int:
    if not validation.in_memory:
        raise InputError('interval="nested" needs the data in memory. Load it with .compute().')
    n_folds = getattr(cv, "n_splits", None) if "KFold" in type(cv).__name__ else cv
    if not isinstance(n_folds, int | np.integer) or n_folds < 3 or validation.data.design.time:
        raise InputError('interval="nested" needs 3 or more folds, such as cv=5, and no time.')
    if validation.data.design.crossed:
        raise InputError('interval="nested" cannot keep crossed groups apart. Leave it out.')
    for metric in validation.metrics:
        if isinstance(metric, Custom):
            raise InputError(f'interval="nested" needs a built-in metric, not {metric.name}.')
    return int(n_folds)


def nested_estimates(
    model: Any,
    validation: Validation,
    scores: list[Score],
    n_folds: int,
    repeats: int | None,
    level: float,
) -> list[tuple[float, ...]]:
    """For each metric: the estimate, its standard error and its limits."""
    repeats = whole_number(
        "n_resamples", _REPEATS if repeats is None else repeats, 1, _MOST_REPEATS
    )
    seeds = Stream(validation.seed, "nested").generator().integers(2**32, size=repeats).tolist()
    draws = np.array([_one_repeat(model, validation, n_folds, seed) for seed in seeds])
    rows: list[tuple[float, ...]] = []
    for score, draw in zip(scores, draws.swapaxes(0, 1), strict=True):
        inner, outer, excess = np.nanmean(draw, axis=(0, 1))
        spread = math.sqrt(max(excess, 0) * (n_folds - 1) / n_folds)
        spread = min(max(spread, score.naive_spread), math.sqrt(n_folds) * score.naive_spread)
        # Each fold that is withheld costs about as much as the one before: extrapolate to none.
        loss = inner - (2 - 2 / n_folds) * (inner - outer)
        loss = np.clip(loss, outer / 2, 1 if score.metric.support == "rate" else np.inf)
        low, high = replace(score, loss=float(loss)).interval(level, spread)
        error = abs(score.metric.slope(score.loss)) * spread
        rows.append((score.value, error, min(low, score.value), max(high, score.value)))
    return rows


def _one_repeat(model: Any, validation: Validation, n_folds: int, seed: int) -> list[Floats]:
    """For each metric and fold: the inner estimate, the fold's own loss, and their squared gap
    less the part that is the fold's own noise."""
    folds = resolve_splits(n_folds, validation.data, seed, stratify=validation.labels is not None)
    pairs = list(combinations(range(n_folds), 2))
    # One fit without folds i and j serves both: i inside the loop that holds out j, and j in i's.
    tests = [np.concatenate([folds.test(i), folds.test(j)]) for i, j in pairs]
    _, inner = replace(validation, splits=Splits.of(folds.n_rows, tests)).assess(model)
    _, outer = replace(validation, splits=folds).assess(model)
    held_out = np.repeat(np.fliplr(pairs).ravel(), folds.sizes[np.ravel(pairs)])
    return [_by_fold(*both, held_out) for both in zip(inner, outer, strict=True)]


def _by_fold(inner: Score, outer: Score, held_out: Ints) -> Floats:
    shares = inner.truth.shares * ~np.isnan(inner.terms)
    estimate = np.bincount(held_out, np.nan_to_num(inner.terms) * shares) / np.bincount(
        held_out, shares
    )
    truth = outer.truth
    own = truth.fold_means(outer.terms)
    (clusters,) = truth.clusterings
    influence = clusters.sum((outer.terms - truth.spread(own)) * truth.shares)
    fold = np.empty(len(influence), dtype=int)
    fold[slice(None) if clusters.codes is None else clusters.codes] = truth.folds.codes
    count = np.bincount(fold)
    noise = np.bincount(fold, influence**2) * count / np.maximum(count - 1, 1)
    noise /= truth.folds.sum(truth.shares) ** 2
    return np.column_stack([estimate, own, (estimate - own) ** 2 - noise])
