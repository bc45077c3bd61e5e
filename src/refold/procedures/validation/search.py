"""Scoring a grid's candidates on shared splits, picking one, and correcting its score for that."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, get_args

import numpy as np

from refold.data.choices import TuningRule, TuningSearch
from refold.data.errors import InputError, one_of, shown
from refold.data.messages import keyword
from refold.data.types import Floats, Ints, Mask
from refold.engine.blas import one_blas_thread
from refold.engine.run import map_in_parts
from refold.inference.variance import influence_error
from refold.models.adapter.fitting import model_name
from refold.models.adapter.many_fits import Failure
from refold.procedures.validation.assessment import apparent_scores, assessment_fields
from refold.procedures.validation.candidates import Params, candidates_for
from refold.procedures.validation.cautions import (
    constant_note,
    edge_notes,
    memorising_note,
    wins_by_memorising,
)
from refold.procedures.validation.complexity import Simpler, complexity
from refold.procedures.validation.kinds import KINDS
from refold.procedures.validation.race import race
from refold.procedures.validation.refit import Attempt
from refold.procedures.validation.validation import Validation
from refold.results.result import one_or_many
from refold.results.tuning import Tuning
from refold.scoring.batches import ScoreBatch
from refold.scoring.heldout import Prediction
from refold.scoring.score_intervals import LOSS_RANGES, estimate_of
from refold.scoring.scores import Score

_MOST_FAILURES_NOTED = 3
_DRAWS = 400  # of the bins; the mean over this many has a twentieth of the error of one draw
# A dropped candidate that is this many standard errors behind did not lose by luck. It is kept out
# of the correction, where a draw that missed its few splits could pick it.
_LUCK = 4
_ROUNDING = 1e-12  # losses that differ by less, relatively, are tied
_MANY_PREDICTIONS = 30_000  # with fewer, NumPy's calls are too short for threads to gain
_SCORING_BYTES = 40  # for each prediction: its term, deviation and influence, and their inputs
_BATCH_TERMS, _FEWEST_IN_BATCH = 2**15, 8  # a batch of candidates' terms stays in the cache


def search_grid(
    model: Any,
    grid: Sequence[Params],
    validation: Validation,
    rule: TuningRule,
    simpler: Simpler,
    search: TuningSearch = "all",
) -> Tuning:
    """Score each combination of an expanded grid, pick one by the rule, and fit it to all rows."""
    one_se = one_of("rule", rule, get_args(TuningRule)) == "1se"
    races = one_of("search", search, get_args(TuningSearch)) == "race"
    if simpler is not None and not one_se:
        remedy = f"without {keyword('rule', '1se')}. Add that, or leave it out."
        raise InputError(f"{keyword('simpler')} has no effect {remedy}")
    validation.check_directed()
    candidates = candidates_for(model, grid, validation.seed)
    complexities = complexity(model, grid, simpler) if one_se else []
    outcome, dropped = (
        race(validation, candidates, one_se) if races else (validation.run(candidates), {})
    )

    as_asked = validation
    if _is_misled(validation, outcome.predictions):
        validation = replace(validation, kind=KINDS["oob"])
        outcome = outcome._replace(notes=(*outcome.notes, memorising_note("candidate")))

    count, metrics = len(candidates), validation.metrics
    biases = [SelectionBias(validation, each, count) for each in range(len(metrics))]
    values, errors = np.full((2, count, len(metrics)), np.nan)

    def score_together(part: slice) -> bool:
        """Record some candidates' scores all at once, if they are of a kind that allows it."""
        if batches := _batches(validation, outcome.predictions[part]):
            values[part] = np.array([batch.values for batch in batches]).T
            errors[part] = np.array([batch.fold_errors for batch in batches]).T
            for bias in biases:
                bias.add(part, batches)
        return bool(batches)

    def score_some(part: slice) -> dict[int, Failure]:
        """Record some candidates' scores, and return their failures."""
        failed = {}
        for candidate in range(count)[part]:
            scores = validation.scores(outcome.predictions[candidate])
            if isinstance(scores, Failure):
                failed[candidate] = scores
                continue
            values[candidate] = [score.value for score in scores]
            errors[candidate] = [score.fold_error for score in scores]
            for bias in biases:
                bias.add(candidate, scores)
        return failed

    n_predictions = len(validation.truth.y)
    is_shared = n_predictions >= _MANY_PREDICTIONS and all(each.runs_on_threads for each in metrics)
    work = _SCORING_BYTES * n_predictions if is_shared else 0
    if is_shared or (size := _BATCH_TERMS // n_predictions) < _FEWEST_IN_BATCH:
        parts = map_in_parts(score_some, count, validation.n_jobs, work)
    else:
        spans = (slice(start, start + size) for start in range(0, count, size))
        parts = [score_some(span) for span in spans if not score_together(span)]
    failures = {each: why for part in parts for each, why in part.items() if each not in dropped}
    if len(failures) + len(dropped) == count:
        first = min(failures)
        raise failures[first].as_error(f"Every candidate failed. {shown(grid[first])}")

    signs = [-1 if metric.greater_is_better else 1 for metric in metrics]
    losses = np.nan_to_num(signs * values, nan=np.inf).T
    finished = np.array([each not in dropped for each in range(count)])
    values[~finished] = errors[~finished] = np.nan
    final_losses = np.where(finished, losses[0], np.inf)
    picking = PickingRule(np.zeros(count), np.argsort(~finished, kind="stable"), finished)
    if one_se:
        simplest_first = np.lexsort([losses[0], *reversed(complexities)])
        picking = PickingRule(np.nan_to_num(errors[:, 0]), simplest_first, finished)
    winner = int(picking.pick(final_losses))
    # Keeping every candidate's scores would take too much memory, so the winner's are made again.
    scores = validation.final_scores(outcome, candidates[winner], winner)
    assert not isinstance(scores, Failure)
    if dropped:
        reach = losses[0, winner] + _LUCK * scores[0].steepness * scores[0].naive_loss_error
        losses[:, ~finished & (losses[0] > reach)] = np.inf
    scores = [bias.corrected(scores, losses, picking, winner) for bias in biases]
    estimates = [estimate_of(score, validation.level) for score in scores]

    notes = [*validation.notes(scores), *outcome.notes]
    for candidate, why in list(failures.items())[:_MOST_FAILURES_NOTED]:
        notes.append(f"{shown(grid[candidate])} failed, and cannot win. {why.reason}")
    if (n_more := len(failures) - _MOST_FAILURES_NOTED) > 0:
        notes.append(f"{n_more:,} more candidates failed: see `failures`.")
    like_constant = constant_note(scores[0], "The winner")
    notes += edge_notes(grid, grid[winner], floors=bool(like_constant))
    n_splits = np.array([dropped.get(each, 0) for each in range(count)])
    return Tuning(
        **assessment_fields(validation, estimates, model_name(model)),
        apparent=apparent_scores(as_asked, scores),
        best_params=grid[winner],
        best_index=winner,
        rule=rule,
        model=validation.fit_all(candidates, outcome, winner),
        candidates=tuple(grid),
        scores=one_or_many(values),
        score_errors=one_or_many(errors),
        failures={candidate: str(failure) for candidate, failure in failures.items()},
        search=search,
        dropped=dropped,
        _ranking=tuple(np.lexsort([-n_splits, final_losses]).tolist()),
        path=outcome.path,
        notes=(*notes, *like_constant),
    )


def _batches(validation: Validation, attempts: Sequence[Attempt]) -> list[ScoreBatch]:
    """The candidates' scores by each metric, or none if some must be scored alone."""
    predictions = [each for each in attempts if isinstance(each, Prediction)]
    if len(predictions) < len(attempts) or validation.kind.out_of_bag:
        return []
    with suppress(InputError):
        found = [ScoreBatch.of(each, validation.truth, predictions) for each in validation.metrics]
        return list(filter(None, found)) if all(found) else []
    return []


def _is_misled(validation: Validation, predictions: Sequence[Attempt]) -> bool:
    """Whether scores corrected for optimism would pick a candidate for memorising its rows."""
    if not validation.kind.measures_optimism:
        return False
    scored = map(validation.scores, predictions)
    return wins_by_memorising(each[0] for each in scored if not isinstance(each, Failure))


class PickingRule(NamedTuple):
    """Takes the most preferred candidate whose loss is within the best one's tolerance."""

    tolerances: Floats  # of each candidate: its standard error for rule="1se", or else 0
    preference: Ints  # the candidates, the most preferred first
    # Those that no race dropped. The others' losses are partly a leader's, and so seem too near.
    finished: Mask

    def pick(self, losses: Floats) -> Ints:
        """The pick for each row of `losses`, which has a column for each candidate."""
        least = losses.min(axis=-1, keepdims=True)
        tolerance = self.tolerances[losses.argmin(axis=-1, keepdims=True)]
        tolerance = tolerance * self.finished[self.preference]
        is_near = losses[..., self.preference] <= least + tolerance + _ROUNDING * abs(least)
        return self.preference[is_near.argmax(axis=-1)]


class SelectionBias:
    """What picking does to one metric, from each bin's influence on each candidate's score.

    The first metric makes the pick, so its influences are kept too.
    """

    def __init__(self, validation: Validation, position: int, n_candidates: int) -> None:
        self._positions = sorted({0, position})
        metrics = [validation.metrics[each] for each in self._positions]
        binnings = [metric.clusterings(validation.truth, ranking=True) for metric in metrics]
        self._clusterings = min(binnings, key=lambda bins: bins[0].count)  # the fewer cost less
        shape = len(self._positions), n_candidates
        self._influences = [np.zeros((bins.count, *shape)) for bins in self._clusterings]

    def add(self, candidate: int | slice, scores: Sequence[Score | ScoreBatch]) -> None:
        """Record a candidate or a batch of them, given the score by every metric."""
        for influence, bins in zip(self._influences, self._clusterings, strict=True):
            for place, position in enumerate(self._positions):
                score = scores[position]
                influence[:, place, candidate] = score.steepness * score.influence(bins)

    def corrected(
        self, scores: Sequence[Score], losses: Floats, rule: PickingRule, picked: int
    ) -> Score:
        """The winner's score, unbiased. `losses` is (metrics, candidates), on the shown scale."""
        winner = scores[self._positions[-1]]
        shares = [bins.sum(winner.truth.shares) for bins in self._clusterings]
        bias = _optimism(losses[self._positions], *_as_one(self._influences, shares), rule, picked)
        lowest, highest = LOSS_RANGES[winner.metric.support]
        loss = min(max(winner.loss + bias / (winner.steepness or 1), lowest), highest)
        return replace(winner, loss=loss, correction=loss - winner.loss)


def _as_one(influences: Sequence[Floats], shares: Sequence[Floats]) -> tuple[Floats, Floats]:
    """The bins of two crossed groupings as one set, scaled to have the two-way variance."""
    if len(influences) == 1:
        return influences[0], shares[0]
    # Only the differences between candidates move the pick.
    gaps = [each[:, 0] - each[:, 0].mean(axis=1, keepdims=True) for each in influences]
    scale = influence_error(gaps) / (influence_error([np.concatenate(gaps[:2])]) or 1)
    return scale * np.concatenate(influences[:2]), np.concatenate(shares[:2]) / 2


def _optimism(
    losses: Floats, influence: Floats, shares: Floats, rule: PickingRule, winner: int
) -> float:
    """By the last metric, how much worse than its loss the winner is likely to be if picked.

    Bins are resampled; the pick is made in the bag, by the first metric, and scored out of it
    (Tsamardinos and others, 2018). `losses` is (metrics, candidates), `influence` is (bins,
    metrics, candidates), and `shares` are the bins' parts of the weight.
    """
    with one_blas_thread():
        sums = _bags(len(shares)) @ np.column_stack([shares, influence.reshape(len(shares), -1)])
    if not (has_both := (sums[..., 0] > 0).all(axis=0)).all():
        sums = sums[:, has_both]
    if not sums.size:
        return 0.0
    inside, outside = losses + (sums[..., 1:] / sums[..., :1]).reshape(2, -1, *losses.shape)
    picked = outside[np.arange(len(outside)), :, rule.pick(inside[:, 0])]
    # The winner's own mean out of the bag is its loss, so subtracting it removes only noise.
    gains = np.mean(picked - outside[..., winner], axis=0)
    return gains[-1] if gains[0] > 0 else 0.0


@lru_cache(maxsize=8)
def _bags(n_bins: int) -> Floats:
    """How often each draw takes each bin, and whether it leaves it out. Any fixed draws serve."""
    counts = np.random.default_rng(0).multinomial(n_bins, np.full(n_bins, 1 / n_bins), _DRAWS)
    return np.array([counts, counts == 0], dtype=float)
