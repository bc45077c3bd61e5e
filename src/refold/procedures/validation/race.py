"""A search that drops the candidates that are clearly beaten, after each round of splits.

The method is that of Tsamardinos and others (2018), with a paired t test of the clusters'
influences in place of their bootstrap, so that it serves any metric and design.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from refold.data.errors import InputError
from refold.data.messages import keyword
from refold.data.types import Ints
from refold.engine.streams import Stream
from refold.inference.interval import student
from refold.inference.variance import influence_error
from refold.models.adapter.many_fits import Failure
from refold.procedures.validation.outcome import Outcome
from refold.procedures.validation.refit import Attempt
from refold.procedures.validation.validation import Validation
from refold.scoring.heldout import Prediction
from refold.scoring.scorers import quietly
from refold.scoring.scores import Score
from refold.shortcuts.contract import Declined

# Both are from the paper: the one-sided level of each test, and the rows that the first one needs.
_LEVEL, _FEWEST_ROWS = 0.01, 50
_MOST_ROUNDS = 10  # more splits than this run in batches, since every test can drop by mistake
# A split that tests a stretch of time, or of unshuffled rows, may be unlike the others. Three are
# the fewest whose spread says anything of that.
_FEWEST_STRETCHES = 3
# Predicting the interval's reference rows can add a third to a fit. With more candidates than this,
# it is cheaper to leave them out, and to fit the winner to the splits again.
_MOST_WITH_REFERENCE = 8
# The test eases as the splits run out, but no further than at half way. Later drops save few fits,
# and leave the score more hopeful in the study's cells "race" of pure noise.
_LEAST_TO_COME = 0.5
_ROUNDING = 1e-9  # a relative gap this small may come from how the predictions were computed
_NO_SAVING = (
    "A shortcut scores all the candidates at once, so the race saved no time. To see every score, "
    f"leave out {keyword('search', 'race')}."
)


class Exit(NamedTuple):
    """When a candidate was dropped, and which one was leading then."""

    n_rounds: int
    leader: int


def race(
    validation: Validation, candidates: Sequence[Any], one_se: bool
) -> tuple[Outcome, dict[int, int]]:
    """Held-out predictions and, for each candidate that was dropped, how many splits it had run.

    A dropped candidate's predictions go on with those of the one that beat it. They are not its
    score, but they let the correction for picking see how nearly it won. With them, the study's
    cells "race" of pure noise are about as honest as a full search.
    """
    kind = validation.kind
    if kind.blend or not kind.holds_out or len(validation.splits) == 1:
        raise InputError(
            f"{keyword('search', 'race')} needs a score that builds up over several splits, and "
            f"this one does not ({validation.scheme}). Leave it out, or use {keyword('cv', 10)}."
        )
    return Race(validation, candidates, one_se).run()


class Race:
    """The predictions that each candidate has made so far, and the tests between rounds."""

    def __init__(self, validation: Validation, candidates: Sequence[Any], one_se: bool) -> None:
        # What a shortcut predicts is raced too, so that the answer is that of refitting.
        self._outcome = validation.run(candidates, refits=False)
        found = enumerate(self._outcome.predictions)
        self._served = {each: whole for each, whole in found if isinstance(whole, Prediction)}
        if len(candidates) - len(self._served) > _MOST_WITH_REFERENCE:
            self._outcome = self._outcome._replace(has_reference=False)
        if not self._outcome.has_reference:
            validation = replace(validation, reference=None)
        self._validation, self._candidates, self._one_se = validation, candidates, one_se
        self._rounds = _rounds(validation)
        first = validation.splits.test(int(self._rounds[0][0]))
        is_unshuffled = 1 < len(first) == np.ptp(first) + 1
        is_stretch = validation.data.design.is_series or is_unshuffled
        self._fewest_splits = _FEWEST_STRETCHES if is_stretch else 1
        self._by_round: list[list[Prediction]] = [[] for _ in candidates]
        self._by_split: list[dict[int, Prediction]] = [{} for _ in candidates]  # of refits
        self._failures: dict[int, Failure] = {}
        self._refit_path = ""

    def run(self) -> tuple[Outcome, dict[int, int]]:
        exits = None
        while exits is None:
            exits = self._exits()
        count, outcome = len(self._candidates), self._outcome
        predictions = [self._whole(candidate, exits) for candidate in range(count)]
        notes = (*outcome.notes, _NO_SAVING) if len(self._served) == count else outcome.notes
        n_splits = np.cumsum([0, *map(len, self._rounds)]).tolist()
        dropped = {candidate: n_splits[exits[candidate].n_rounds] for candidate in sorted(exits)}
        path = outcome.path + self._refit_path
        return outcome._replace(predictions=predictions, path=path, notes=notes), dropped

    def _exits(self) -> dict[int, Exit] | None:
        """Run the race; or give None if it must start again, because an earlier leader failed."""
        exits: dict[int, Exit] = {}
        running = list(range(len(self._candidates)))
        for n_rounds in range(1, len(self._rounds) + 1):
            self._predict([each for each in running if each not in self._failures], n_rounds)
            if any(each.leader in self._failures for each in exits.values()):
                return None
            running = [each for each in running if each not in self._failures]
            if n_rounds < len(self._rounds) and len(running) > 1:
                exits |= self._beaten(running, n_rounds)
                running = [each for each in running if each not in exits]
        return exits

    def _predict(self, running: list[int], n_rounds: int) -> None:
        """Add this round's predictions, for those of the candidates that lack them."""
        chosen, outcome = self._rounds[n_rounds - 1], self._outcome
        lacking = [each for each in running if len(self._by_round[each]) < n_rounds]
        places = self._validation.splits.places(chosen)
        for each in self._served.keys() & lacking:
            self._by_round[each].append(self._served[each].part(places))
        if not (refitted := [each for each in lacking if each not in self._served]):
            return
        refit = self._validation.refit_of([self._candidates[each] for each in refitted])
        for each, found in zip(refitted, refit.by_split(chosen.tolist()), strict=True):
            if isinstance(found, Failure):
                self._failures[each] = found
            else:
                self._by_split[each].update(zip(chosen.tolist(), found, strict=True))
                self._by_round[each].append(Prediction.joined(found))
        unserved = outcome.predictions[refitted[0]]
        assert isinstance(unserved, Failure) and isinstance(unserved.error, Declined)
        self._refit_path = self._refit_path or refit.path(unserved.error)

    def _beaten(self, running: list[int], n_rounds: int) -> dict[int, Exit]:
        """Those that the leader clearly beats, by the first metric on the splits so far."""
        so_far = self._validation.on_some_splits(np.concatenate(self._rounds[:n_rounds]))
        so_far = replace(so_far, metrics=so_far.metrics[:1])
        truth, whole = so_far.truth, self._validation.truth
        lacks_class = truth.classes is not None and np.setdiff1d(whole.y, truth.y).size
        if truth.n_tested < _FEWEST_ROWS or truth.n_splits < self._fewest_splits or lacks_class:
            return {}
        scores = {}
        for each in running:
            with quietly():  # a function's warnings would be about a part of the rows
                found = so_far.scores(Prediction.joined(self._by_round[each][:n_rounds]))
            if not isinstance(found, Failure):
                scores[each] = found[0]
        leader = min(scores, key=lambda each: scores[each].loss, default=None)
        if leader is None or not scores[leader].freedom:
            return {}
        test = _TestAgainst(scores[leader], max(1 - len(truth.y) / len(whole.y), _LEAST_TO_COME))
        # rule="1se" may pick any that ends within a standard error, which shrinks as rows come in.
        margin = test.error * math.sqrt(truth.n_tested / whole.n_tested) if self._one_se else 0.0
        beaten = [each for each, score in scores.items() if test.is_beaten(score, margin)]
        return dict.fromkeys(beaten, Exit(n_rounds, leader))

    def _whole(self, candidate: int, exits: dict[int, Exit]) -> Attempt:
        """A candidate's predictions of all the splits in their usual order, or its failure."""
        if candidate in self._failures:
            return self._failures[candidate]
        if candidate in exits:
            return self._continued(candidate, exits)
        if candidate in self._served:
            return self._served[candidate]
        by_split = [each for _, each in sorted(self._by_split[candidate].items())]
        return self._validation.refit_of([]).joined(by_split)

    def _continued(self, candidate: int, exits: dict[int, Exit]) -> Prediction:
        """A dropped candidate's predictions, and after its exit those of the one that beat it."""
        rounds: list[Prediction] = []
        while candidate in exits:
            rounds += self._by_round[candidate][len(rounds) : exits[candidate].n_rounds]
            candidate = exits[candidate].leader
        joined = Prediction.joined(rounds + self._by_round[candidate][len(rounds) :])
        places, splits = self._usual_order
        scored = {name: values[splits] for name, values in joined.scored.items()}
        return replace(joined.part(places), scored=scored)

    @cached_property
    def _usual_order(self) -> tuple[Ints, Ints]:
        """What puts predictions, and splits, back from the order of the race."""
        order = np.concatenate(self._rounds)
        return np.argsort(self._validation.splits.places(order)), np.argsort(order)


def _rounds(validation: Validation) -> list[Ints]:
    """The splits of each round."""
    order = np.arange(len(validation.splits))
    if validation.data.design.is_series:
        order = order[::-1]  # the earliest train on so few rows that they favour simple models
    elif len(order) > _MOST_ROUNDS and validation.truth.n_repeats == 1:
        # Leave-one-out follows the rows, which may be sorted.
        order = Stream(validation.seed, "race").generator().permutation(order)
    return np.array_split(order, min(len(order), _MOST_ROUNDS))


class _TestAgainst:
    """The paired test of whether a score would end worse than the leader's, in a full search.

    Only the share of the predictions that is `to_come` can still change the gap. So its variance
    shrinks by that factor, which is the correction for a finite population.
    """

    def __init__(self, leader: Score, to_come: float) -> None:
        self._leader, freedom = leader, leader.freedom
        self._clusterings = leader.metric.clusterings(leader.truth, ranking=True)
        self._influences = [leader.influence(each) for each in self._clusterings]
        self.error = influence_error(self._influences)  # of the leader's own loss
        freedom = min(freedom, *(max(each.count - 1, 1) for each in self._clusterings))
        self._critical = student(freedom, _LEVEL) * math.sqrt((1 + 1 / freedom) * to_come)
        self._critical_of_splits = student(math.inf, _LEVEL) * math.sqrt(to_come)

    def is_beaten(self, score: Score, margin: float) -> bool:
        """Whether its loss is clearly higher than the leader's, by more than the margin."""
        leader, truth = self._leader, self._leader.truth
        gap = score.loss - leader.loss - margin
        if not gap > _ROUNDING * abs(leader.loss):
            return False
        pairs = zip(self._clusterings, self._influences, strict=True)
        error = influence_error([score.influence(way) - of_leader for way, of_leader in pairs])
        if gap > self._critical * error and truth.n_splits > 1:
            # The rows of one split share a fit, so the gap may vary more between the splits.
            by_split = truth.fold_means(score.terms - leader.terms)
            shares = truth.fold_weights / truth.fold_weights.sum()
            between = influence_error([np.nan_to_num(by_split - gap - margin) * shares])
            return bool(gap > self._critical_of_splits * between)
        return bool(gap > self._critical * error)
