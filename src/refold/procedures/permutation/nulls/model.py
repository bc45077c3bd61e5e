"""The null hypothesis that a target is independent of the features, so no model beats chance."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from refold.data.errors import InputError
from refold.data.labels import Labels, encode
from refold.data.types import Array, Ints
from refold.inference.pvalues import Tail
from refold.models.adapter.fitting import model_name, seeded
from refold.models.adapter.many_fits import Failure
from refold.procedures.permutation.contract import Test, TestStatistic
from refold.procedures.permutation.counting import count_test
from refold.procedures.validation.validation import Validation
from refold.results.permutation import PermutationResult
from refold.schemes.permutation import Relabelling, relabelling, rotations
from refold.shortcuts.contract import Declined, Shortcut
from refold.statistics.statistic import BoundStatistic, Evaluation

# Refitting stops once this many shuffles have done as well as the real target. The p-value is
# valid for any number h, and has a relative error of about 1 / √h (Besag and Clifford, 1991).
_STOP_AFTER = 20
# Shuffling within folds is valid too, and is used unless it would cost power. A row of a fold of
# m keeps its own label one time in m, and the arrangements must far outnumber those drawn.
_SMALLEST_FOLD = 5
_PLENTY_OF_ARRANGEMENTS = 1e9  # ten times the most resamples that can be asked for
_SPLIT_TRIALS = 4  # shuffles that are split afresh, to see whether the splits depend on y
_MANY_ROWS = 30_000

_Losses = Callable[[Ints], list[float]]  # of a batch of shuffles, from their `sources`


def run_model_test(
    validation: Validation, model: Any, n_resamples: int, stop_early: bool
) -> PermutationResult:
    """Compare a model's cross-validated loss with its losses on shuffled targets."""
    scheme, description, need_new_splits = _scheme(validation, n_resamples)
    model, weights = seeded(model, validation.seed), validation.data.design.weights
    # Weights may go with the class or the spread of y, so each stays with its own target.
    weights_move = weights is not None and bool(weights.min() < weights.max())
    outcome, (score,) = validation.assess(model)
    value, notes = np.array([score.value]), (*validation.notes([score]), *outcome.notes)
    claim = f"predicts no better than chance ({validation.title})"
    tail, names = Tail("less", np.array([score.loss]), np.array([score.rounding])), validation.names

    def counted(losses: _Losses, stop_after: int | None, **chunks: Any) -> PermutationResult:
        def evaluate(chunk: range) -> Evaluation:
            return Evaluation(np.array([losses(scheme.sources(chunk))], float), np.zeros(1))

        bound = BoundStatistic(evaluate, path=outcome.path, **chunks)
        statistic = TestStatistic(lambda _: bound, "estimate", value, reported=value)
        statistic = replace(statistic, to_reported=score.metric.shown)
        test = Test(model_name(model), claim, scheme, statistic, names, np.zeros(1), notes)
        result = count_test(replace(test, stop_after=stop_after), [tail], validation.n_jobs)
        alternative = "greater" if score.metric.greater_is_better else "less"
        result = replace(result, _size=validation.size)
        return replace(result, alternative=alternative, _arrangements=description)

    def one_by_one(sources: Ints) -> list[float]:
        return [_loss(validation, model, rows, weights_move, need_new_splits) for rows in sources]

    n_rows, shortcut = len(validation.target), outcome.served[0][0] if outcome.served else None
    if shortcut is not None and not (need_new_splits or weights_move or validation.kind.out_of_bag):
        # Small batches share out more evenly, but each costs a pass over the rows.
        longest = max(len(validation.truth.y), n_rows)
        width = (
            validation.target[0].size if validation.labels is None else validation.labels.n_levels
        )
        item_bytes = (16 if longest < _MANY_ROWS else 8) * width * longest
        with suppress(Declined, InputError):  # one by one, a shuffle may fail alone
            return counted(partial(_losses, validation, shortcut), None, item_bytes=item_bytes)
    stop_after = _STOP_AFTER if stop_early and not scheme.exact and shortcut is None else None
    # The chunks are small, so that stopping early wastes little.
    return counted(one_by_one, stop_after, item_bytes=4 * n_rows, compiled=False, max_chunk=4)


def _scheme(validation: Validation, n_resamples: int) -> tuple[Relabelling, str, bool]:
    """The rearrangements of y, their description, and whether each needs splits of its own.

    Splits that were balanced for y must suit each shuffle as well.
    """
    data, design, seed = validation.data, validation.data.design, validation.seed
    if design.is_crossed:
        raise InputError(
            "No shuffle keeps both of two crossed groupings whole. Use compare, with the same "
            "groups, to set the model against scikit-learn's DummyRegressor or DummyClassifier."
        )
    labels = validation.labels or encode("y", _one_column(data.y))
    within_strata = " within strata" if design.strata else ""
    if design.is_series and (design.groups is None or labels.of_each(design.groups) is None):
        within = " within groups" if design.groups else within_strata
        rotated = rotations(design, labels, seed, n_resamples)
        return rotated, f"rotations of y in time{within}", False
    if folds := _folds_to_keep(validation):
        scheme = relabelling(replace(design, strata=folds), labels, seed, n_resamples)
        if scheme.n_arrangements > _PLENTY_OF_ARRANGEMENTS:
            return scheme, "shuffles of y within folds", False
    scheme, how = relabelling(design, labels, seed, n_resamples), ""
    if design.groups:
        how = " among whole groups" if scheme.units.are_groups else " within groups"
    trials = scheme.sources(range(min(scheme.count, _SPLIT_TRIALS)))
    splits = (validation.split(replace(data, y=data.y[rows])) for rows in trials)
    are_same = all(np.array_equal(new.test_rows, validation.splits.test_rows) for new in splits)
    return scheme, f"shuffles of y{how}{within_strata}", not are_same


def _one_column(y: Array) -> Array:
    """The target or, for several, a number for each distinct row of them. They move together."""
    return y if y.ndim == 1 else np.unique(y, axis=0, return_inverse=True)[1].ravel()


def _losses(validation: Validation, shortcut: Shortcut, sources: Ints) -> list[float]:
    """The loss on each of a batch of shuffled targets, which are predicted at once."""
    truth, metric = validation.truth, validation.metrics[0]
    targets = validation.target.take(sources, axis=0)
    predictions = validation.read(shortcut.predict(targets)[:, 0], shortcut.ranks_by_odds)
    pairs = zip(targets.take(truth.rows, axis=1), predictions, strict=True)
    with np.errstate(all="ignore"):
        return [metric.loss(replace(truth, y=y), prediction) for y, prediction in pairs]


def _loss(
    validation: Validation, model: Any, sources: Ints, weights_move: bool, split_anew: bool
) -> float:
    """The loss on one shuffle; undefined if the model cannot be fitted or scored on it."""
    design, labels = validation.data.design, validation.labels
    if weights_move and design.weights is not None:
        design = replace(design, weights=design.weights[sources])
    labels = labels and Labels(labels.codes[sources], labels.levels)
    params = validation.data.params.take(sources, validation.data.params.weights)
    data = replace(validation.data, y=validation.data.y[sources], design=design, params=params)
    splits = validation.split(data) if split_anew else validation.splits
    validation = replace(validation, data=data, labels=labels, splits=splits)
    scores = validation.scores(validation.run([model]).predictions[0])
    return np.nan if isinstance(scores, Failure) else scores[0].loss


def _folds_to_keep(validation: Validation) -> Labels | None:
    """Each row's fold, where shuffling inside the folds keeps a classifier's splits as they are."""
    design, splits = validation.data.design, validation.splits
    if validation.labels is None or design.groups or design.strata or splits.training:
        return None
    if validation.truth.n_tested < len(splits.test_rows) or splits.sizes.min() < _SMALLEST_FOLD:
        return None
    fold = np.full(design.n_rows, -1)
    fold[splits.test_rows] = validation.truth.spread(np.arange(len(splits)))
    return encode("folds", fold)
