"""Scoring a grid's candidates on shared splits, picking one, and correcting its score for that."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, get_args

import numpy as np

from refold.data.choices import TuningRule, TuningSearch
from refold.data.errors import InputError, one_of, shown
from refold.data.messages import keyword
from refold.engine.lazy import Once
from refold.engine.run import map_in_parts
from refold.models.adapter.fitting import model_name
from refold.models.adapter.many_fits import Failure
from refold.procedures.validation.assessment import apparent_scores, estimate_fields, scheme_fields
from refold.procedures.validation.candidates import Params, candidates_for
from refold.procedures.validation.cautions import (
    constant_note,
    edge_notes,
    fault_notes,
    memorising_note,
    score_notes,
    wins_by_memorising,
)
from refold.procedures.validation.complexity import Simpler, complexity
from refold.procedures.validation.kinds import KINDS
from refold.procedures.validation.race import race
from refold.procedures.validation.refit import Attempt
from refold.procedures.validation.selection import PickingRule, SelectionBias
from refold.procedures.validation.validation import Validation
from refold.results.result import frozen, one_or_many
from refold.results.tuning import Tuning
from refold.scoring.batches import ScoreBatch
from refold.scoring.heldout import Prediction, Truth
from refold.scoring.metrics import Metric, NamedMetric
from refold.scoring.score_intervals import estimate_of
from refold.scoring.scores import Score

_MOST_FAILURES_NOTED = 3
# A dropped candidate that is this many standard errors behind did not lose by luck. It is kept out
# of the correction, where a draw that missed its few splits could pick it.
_LUCK = 4
_MANY_PREDICTIONS = 30_000  # with fewer, NumPy's calls are too short for threads to gain
_SCORING_BYTES = 40  # for each prediction: its term, deviation and influence, and their inputs
_BATCH_TERMS, _FEWEST_IN_BATCH = 2**15, 8  # a batch of candidates' terms stays in the cache
_MOST_KEPT_TERMS = 2**16  # that a result holds until its corrected score is read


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
    board = _GridScores(validation, count)
    failures = board.fill(validation, outcome.predictions)
    failures = {each: why for each, why in failures.items() if each not in dropped}
    if len(failures) + len(dropped) == count:
        first = min(failures)
        raise failures[first].as_error(f"Every candidate failed. {shown(grid[first])}")

    values, errors, n_splits = board.values, board.errors, np.zeros(count, int)
    signs = [-1 if metric.greater_is_better else 1 for metric in metrics]
    losses = np.fmin(signs * values, np.inf).T  # a failure's NaN becomes the worst loss
    if dropped:
        n_splits[list(dropped)] = list(dropped.values())
        values[list(dropped)] = errors[list(dropped)] = np.nan
    finished = n_splits == 0
    final_losses = np.where(finished, losses[0], np.inf)
    picking = PickingRule(None, (~finished).argsort(kind="stable"), finished)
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

    level, has_interval = validation.level, validation.kind.holds_out
    data_notes, fit_notes = validation.data_notes, [*outcome.notes, *_failure_notes(grid, failures)]
    edges = partial(edge_notes, [dict(each) for each in grid], dict(grid[winner]))

    def verdict() -> dict[str, Any]:
        """The fields that depend on the corrected score. It reads nothing of the user's."""
        corrected = [bias.corrected(scores, losses, picking, winner) for bias in board.biases()]
        estimates = [estimate_of(score, level) for score in corrected]
        like_constant = constant_note(corrected[0], "The winner")
        notes = [*data_notes, *(note for score in corrected for note in score_notes(score))]
        notes += [*fault_notes(corrected[0]), *fit_notes, *edges(bool(like_constant))]
        fields = estimate_fields(estimates, has_interval)
        return frozen(fields | {"notes": (*notes, *like_constant)})

    return Tuning(
        **scheme_fields(validation, model_name(model)),
        _verdict=Once(verdict, now=not board.waits),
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
    )


class _GridScores:
    """Every candidate's score and error by each metric, and what the correction needs of them.

    On few rows the correction takes as long as the search, and many callers want only the winner.
    So it `waits` until it is read, if it would neither call the user's code nor read their columns.
    """

    def __init__(self, validation: Validation, count: int) -> None:
        truth, metrics, design = validation.truth, validation.metrics, validation.data.design
        self.values, self.errors = np.full((2, count, len(metrics)), np.nan)
        self.waits = count * truth.y.size <= _MOST_KEPT_TERMS and len(truth.y) < _MANY_PREDICTIONS
        self.waits &= validation.in_memory and all(isinstance(it, NamedMetric) for it in metrics)
        self.waits &= design.weights is None and not design.has_dependent_rows
        self._kept: list[tuple[int | slice, Sequence[Score | ScoreBatch]]] = []
        self.biases = Once(partial(_biases, truth, metrics, count, self._kept), now=not self.waits)

    def fill(self, validation: Validation, attempts: Sequence[Attempt]) -> dict[int, Failure]:
        """Score all the candidates, and return their failures."""

        def score_together(part: slice) -> bool:
            """Record some candidates' scores all at once, if they are of a kind that allows it."""
            if batches := _batches(validation, attempts[part]):
                self._record(part, batches)
            return bool(batches)

        def score_some(part: slice) -> dict[int, Failure]:
            failed = {}
            for candidate in range(len(attempts))[part]:
                if isinstance(scores := validation.scores(attempts[candidate]), Failure):
                    failed[candidate] = scores
                else:
                    self._record(candidate, scores)
            return failed

        length, metrics = len(validation.truth.y), validation.metrics
        is_shared = length >= _MANY_PREDICTIONS and all(each.runs_on_threads for each in metrics)
        work = _SCORING_BYTES * length if is_shared else 0
        if is_shared or (size := _BATCH_TERMS // length) < _FEWEST_IN_BATCH:
            parts = map_in_parts(score_some, len(attempts), work)
        else:
            spans = (slice(start, start + size) for start in range(0, len(attempts), size))
            parts = [score_some(span) for span in spans if not score_together(span)]
        return {each: why for part in parts for each, why in part.items()}

    def _record(self, candidates: int | slice, scores: Sequence[Score | ScoreBatch]) -> None:
        for position, score in enumerate(scores):
            self.values[candidates, position] = score.value
            self.errors[candidates, position] = score.fold_error
        if self.waits:
            self._kept.append((candidates, scores))
        else:
            for bias in self.biases():
                bias.add(candidates, scores)


def _biases(
    truth: Truth, metrics: Sequence[Metric], count: int, scored: Sequence[Any]
) -> list[SelectionBias]:
    """A `SelectionBias` for each metric, to which the candidates that are `scored` are added."""
    biases = [SelectionBias(truth, metrics, each, count) for each in range(len(metrics))]
    for bias, (candidates, scores) in product(biases, scored):
        bias.add(candidates, scores)
    return biases


def _failure_notes(grid: Sequence[Params], failures: dict[int, Failure]) -> list[str]:
    noted = list(failures.items())[:_MOST_FAILURES_NOTED]
    notes = [f"{shown(grid[each])} failed, and cannot win. {why.reason}" for each, why in noted]
    if n_more := len(failures) - len(noted):
        notes.append(f"{n_more:,} more candidates failed: see `failures`.")
    return notes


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
