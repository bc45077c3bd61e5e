"""Scoring a grid's candidates on shared splits, picking one, and correcting its score for that."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, get_args

import numpy as np

from refold.data.choices import TuningRule
from refold.data.errors import InputError, one_of, shown
from refold.data.messages import keyword
from refold.data.types import Floats
from refold.inference.variance import influence_error
from refold.models.adapter.fitting import model_name
from refold.models.adapter.many_fits import Failure
from refold.procedures.validation.assessment import assessment_fields
from refold.procedures.validation.candidates import candidates_for
from refold.procedures.validation.cautions import constant_note, edge_notes
from refold.procedures.validation.grid import Params, complexity
from refold.procedures.validation.validation import Validation
from refold.results.result import one_or_many
from refold.results.validation import Tuning
from refold.scoring.heldout import Truth
from refold.scoring.metrics import Metric
from refold.scoring.score_intervals import estimate_of
from refold.scoring.scores import Score
from refold.scoring.selection import PickingRule, optimism

_MOST_FAILURES_NOTED = 3


def search(
    model: Any,
    combinations: Sequence[Params],
    validation: Validation,
    rule: TuningRule,
    simpler: Mapping[str, str] | None,
    level: float,
) -> Tuning:
    """Score every combination of parameters, pick one by the rule, and fit it to all the rows."""
    one_se = one_of("rule", rule, get_args(TuningRule)) == "1se"
    if simpler is not None and not one_se:
        raise InputError(
            f"{keyword('simpler')} has no effect without {keyword('rule', '1se')}. Add that, or "
            "leave it out."
        )
    validation.check_directed()
    candidates = candidates_for(model, combinations, validation.seed)
    complexities = complexity(combinations, simpler) if one_se else []
    outcome = validation.run(candidates)

    count, metrics = len(candidates), validation.metrics
    biases = [SelectionBias(metrics, each, validation.truth, count) for each in range(len(metrics))]
    values, errors = np.full((2, count, len(metrics)), np.nan)
    failures = {}
    for candidate, prediction in enumerate(outcome.predictions):
        scores = validation.scores(prediction)
        if isinstance(scores, Failure):
            failures[candidate] = scores
            continue
        values[candidate] = [score.value for score in scores]
        errors[candidate] = [score.fold_error for score in scores]
        for bias in biases:
            bias.add(candidate, scores)
    if len(failures) == count:
        raise failures[0].as_error(f"Every candidate failed. {shown(combinations[0])}")

    signs = [-1 if metric.greater_is_better else 1 for metric in metrics]
    losses = np.nan_to_num(signs * values, nan=np.inf).T
    if one_se:
        simplest_first = np.lexsort([losses[0], *reversed(complexities)])
        picking = PickingRule(np.nan_to_num(errors[:, 0]), simplest_first)
    else:
        picking = PickingRule(np.zeros(count), np.arange(count))
    winner = int(picking.pick(losses[0]))
    # Keeping every candidate's scores would take too much memory, so the winner's are made again.
    scores = validation.scores(outcome.predictions[winner])
    assert not isinstance(scores, Failure)
    scores = validation.with_coefficients(scores, candidates[winner], outcome, winner)
    scores = [
        bias.corrected(score, losses, picking) for bias, score in zip(biases, scores, strict=True)
    ]
    estimates = [estimate_of(score, level) for score in scores]
    like_constant = constant_note(scores[0], "The winner")
    return Tuning(
        **assessment_fields(validation, estimates, level, model_name(model)),
        best_params=combinations[winner],
        best_index=winner,
        rule=rule,
        model=validation.fit_all(candidates, outcome, winner),
        candidates=tuple(combinations),
        scores=one_or_many(values),
        score_errors=one_or_many(errors),
        failures={candidate: str(failure) for candidate, failure in failures.items()},
        _ranking=tuple(np.argsort(losses[0], kind="stable").tolist()),
        path=outcome.path,
        notes=(
            *validation.notes(scores),
            *outcome.notes,
            *_failure_notes(failures, combinations),
            *edge_notes(combinations, combinations[winner], floors=bool(like_constant)),
            *like_constant,
        ),
    )


def _failure_notes(failures: Mapping[int, Failure], combinations: Sequence[Params]) -> list[str]:
    notes = [
        f"{shown(combinations[candidate])} failed, and cannot win. {why.reason}"
        for candidate, why in islice(failures.items(), _MOST_FAILURES_NOTED)
    ]
    if len(failures) > len(notes):
        notes.append(f"{len(failures) - len(notes):,} more candidates failed: see `failures`.")
    return notes


class SelectionBias:
    """What picking does to one metric, from each bin's influence on each candidate's score.

    The first metric makes the pick, so its influences are kept too.
    """

    def __init__(
        self, metrics: Sequence[Metric], position: int, truth: Truth, n_candidates: int
    ) -> None:
        self._positions = sorted({0, position})
        binnings = [metrics[each].clusterings(truth, ranking=True) for each in self._positions]
        self._clusterings = min(binnings, key=lambda bins: bins[0].count)  # the fewer cost less
        shape = len(self._positions), n_candidates
        self._influences = [np.zeros((bins.count, *shape)) for bins in self._clusterings]

    def add(self, candidate: int, scores: Sequence[Score]) -> None:
        """Record a candidate, given its score by every metric."""
        for influence, bins in zip(self._influences, self._clusterings, strict=True):
            for place, position in enumerate(self._positions):
                score = scores[position]
                influence[:, place, candidate] = score.steepness * score.influence(bins)

    def corrected(self, winner: Score, losses: Floats, rule: PickingRule) -> Score:
        """The winner's score, unbiased. `losses` is (metrics, candidates), on the shown scale."""
        shares = [bins.sum(winner.truth.shares) for bins in self._clusterings]
        bias = optimism(losses[self._positions], *_as_one(self._influences, shares), rule)[-1]
        loss = winner.loss + bias / (winner.steepness or 1)
        if winner.metric.support != "any":
            loss = max(loss, 0)
        if winner.metric.support == "rate":
            loss = min(loss, 1)
        return replace(winner, loss=loss, correction=loss - winner.loss)


def _as_one(influences: Sequence[Floats], shares: Sequence[Floats]) -> tuple[Floats, Floats]:
    """The bins of two crossed groupings as one set, scaled to have the two-way variance."""
    if len(influences) == 1:
        return influences[0], shares[0]
    # Only the differences between candidates move the pick.
    gaps = [each[:, 0] - each[:, 0].mean(axis=1, keepdims=True) for each in influences]
    scale = influence_error(gaps) / (influence_error([np.concatenate(gaps[:2])]) or 1)
    return scale * np.concatenate(influences[:2]), np.concatenate(shares[:2]) / 2
