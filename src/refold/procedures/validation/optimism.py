"""Harrell's bootstrap: the apparent score, less the optimism of fits to bootstrap samples.

Each sample's fit is scored on that sample and on all the rows, and the mean gap is the optimism
(Harrell, Lee and Mark, 1996). It is taken from one fit for each sample, which predicts every row.
The predictions of the rows that a sample left out are kept, since they give the interval.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.errors import InputError
from refold.data.types import Floats, Ints
from refold.engine.run import map_items
from refold.models.adapter.many_fits import Failure
from refold.procedures.validation.kinds import ApparentFit
from refold.procedures.validation.outcome import Outcome
from refold.procedures.validation.refit import Attempt
from refold.schemes.splits import DRAWING_BYTES, Splits
from refold.scoring.heldout import Prediction
from refold.shortcuts.contract import Memo

if TYPE_CHECKING:
    from refold.procedures.validation.validation import Validation

_AT_ONCE = 2**21  # predictions, of all the candidates together
# Arrays of this many values reuse their memory, and so many samples share a shortcut's set-up.
_REUSED, _ENOUGH_SAMPLES = 2**19, 40
_SCORED_AT_ONCE = 2**17  # predictions, which stay in the last cache and share the set-up
_SCORING_BYTES = 256  # that take as long to read as a row takes to score


def run_with_optimism(validation: "Validation", candidates: Sequence[Any]) -> Outcome:
    """Each candidate's out-of-bag predictions, which carry its apparent fit and its optimism."""
    splits, outcomes = validation.splits, []
    size = max(_AT_ONCE // (splits.n_rows * len(candidates)), 2)
    size = min(size, max(_REUSED // splits.n_rows, _ENOUGH_SAMPLES))
    parts: list[list[Attempt]] = [[] for _ in candidates]
    gaps: list[list[Floats]] = [[] for _ in candidates]
    all_rows, kept = np.tile(np.arange(splits.n_rows), min(size, len(splits))), Memo(0)
    for start in range(0, len(splits), size):
        samples = _Samples(validation, np.arange(start, min(start + size, len(splits))), all_rows)
        outcome = replace(samples.on_all_rows(), keep=validation.keep, kept=kept).run(candidates)
        for place, (part, gap) in enumerate(samples.read(candidates, outcome.predictions)):
            parts[place].append(part)
            gaps[place].append(gap)
        outcomes.append(outcome._replace(predictions=(), served={}))
    apparent = validation.apparent_fits(candidates)
    names = validation.names
    predictions = [_joined(*each, names) for each in zip(parts, gaps, apparent, strict=True)]
    return outcomes[0]._replace(
        predictions=predictions,
        path=" and ".join(dict.fromkeys(each.path for each in outcomes)),
        notes=tuple(dict.fromkeys(note for each in outcomes for note in each.notes)),
        has_reference=True,
    )


def _joined(
    parts: list[Any], gaps: list[Floats], apparent: Attempt, names: Sequence[str]
) -> Attempt:
    """One candidate's predictions from all the samples, or its first failure."""
    for each in (*parts, apparent):
        if isinstance(each, Failure):
            return each
    table = np.hstack(gaps)
    with np.errstate(invalid="ignore"):  # a metric can be undefined in a sample
        means = np.nansum(table, axis=1) / np.count_nonzero(~np.isnan(table), axis=1)
    fit = ApparentFit(**vars(apparent), optimism=dict(zip(names, means.tolist(), strict=True)))
    tables = [part.reference for part in parts if part.reference]
    reference = Prediction.joined(tables) if tables else None
    return replace(Prediction.joined(parts), apparent=fit, reference=reference)


class _Samples:
    """Some of the bootstrap samples, whose fits are held at one time.

    `all_rows` has every row in order, at least once for each of them.
    """

    def __init__(self, validation: "Validation", chosen: Ints, all_rows: Ints) -> None:
        self._all_rows = all_rows
        self._validation, self._chosen, self._n_rows = validation, chosen, validation.splits.n_rows

        work = DRAWING_BYTES * self._n_rows
        self._drawn = map_items(validation.splits.train, chosen.tolist(), work)

    def _testing(self, tests: Sequence[Ints], first: int = 0) -> "Validation":
        """The validation in which the samples from `first` on test these rows."""
        drawn = self._drawn[first : first + len(tests)]
        return self._validation.on(Splits.of(self._n_rows, tests, drawn.__getitem__))

    def on_all_rows(self, count: int | None = None) -> "Validation":
        """The validation in which every sample, or the first `count`, tests every row."""
        bounds = self._n_rows * np.arange(1 + (count or len(self._chosen)))
        tested = self._all_rows[: bounds[-1]]
        return self._validation.on(Splits(self._n_rows, tested, bounds, self._drawn.__getitem__))

    def _places(self, tests: Sequence[Ints], samples: Ints | None = None) -> Ints:
        """Where some rows of each sample lie among its predictions of all the rows."""
        numbers = range(len(tests)) if samples is None else samples
        return np.concatenate(
            [self._n_rows * k + rows for k, rows in zip(numbers, tests, strict=True)]
        )

    def read(
        self, candidates: Sequence[Any], of_all_rows: Sequence[Attempt]
    ) -> list[tuple[Attempt, Floats]]:
        """For each candidate: its out-of-bag predictions, and the gaps as (metrics, samples)."""
        validation, metrics = self._validation, self._validation.metrics
        left_out = [validation.splits.test(split) for split in self._chosen.tolist()]
        found = [self._out_of_bag(each, left_out) for each in of_all_rows]
        gaps = np.full((len(found), len(metrics), len(self._chosen)), np.nan)
        size = max(_SCORED_AT_ONCE // self._n_rows, 1)
        firsts = range(0, len(self._chosen), size)

        def score(first: int) -> list[tuple[int, Failure]]:
            return list(self._score(asked, first, size, gaps))

        asked = {at: each for at, each in enumerate(of_all_rows) if not isinstance(each, Failure)}
        is_shared = all(metric.runs_on_threads for metric in metrics)
        work = is_shared * _SCORING_BYTES * size * self._n_rows * len(asked)
        for place, failure in reversed(list(chain(*map_items(score, firsts, work)))):
            found[place] = failure
        if any(metric.needs == "model" for metric in metrics):
            self._add_scorers(candidates, of_all_rows, left_out, found, gaps)
        return list(zip(found, gaps, strict=True))

    def _score(
        self, asked: dict[int, Prediction], first: int, size: int, gaps: Floats
    ) -> Iterator[tuple[int, Failure]]:
        """Write the candidates' gaps in some samples, and yield those that cannot be scored."""
        drawn, span = self._drawn[first : first + size], slice(first, first + size)
        everyone = self.on_all_rows(len(drawn)).truth
        sampled, places = self._testing(drawn, first).truth, self._places(drawn)
        for place, prediction in asked.items():
            whole = prediction.part(slice(first * self._n_rows, span.stop * self._n_rows))
            in_sample = whole.part(places)
            try:
                for gap, metric in zip(gaps[place], self._validation.metrics, strict=True):
                    if metric.needs != "model":
                        gap[span] = metric.split_losses(everyone, whole)
                        gap[span] -= metric.split_losses(sampled, in_sample)
            except InputError as error:
                yield place, Failure(error)

    def _out_of_bag(self, prediction: Attempt, left_out: list[Ints]) -> Attempt:
        """The predictions of the rows that were left out, and of any reference rows."""
        if isinstance(prediction, Failure):
            split = prediction.split
            return (
                prediction if split is None else replace(prediction, split=int(self._chosen[split]))
            )
        reference, table = self._validation.reference, None
        if reference and len(samples := np.flatnonzero(np.isin(self._chosen, reference.splits))):
            table = prediction.part(self._places([reference.rows] * len(samples), samples))
        of_fits = "training", "models", "seconds", "faults"
        kept = {name: getattr(prediction, name) for name in of_fits}
        return replace(prediction.part(self._places(left_out)), reference=table, **kept)

    def _add_scorers(
        self,
        candidates: Sequence[Any],
        of_all_rows: Sequence[Attempt],
        left_out: list[Ints],
        found: list[Attempt],
        gaps: Floats,
    ) -> None:
        """Fit again for a scorer that takes the model, since it gives one number for each fit."""
        others = (
            self._testing(rows).run(candidates).predictions for rows in (self._drawn, left_out)
        )
        for place, fits in enumerate(zip(found, of_all_rows, *others, strict=True)):
            if failures := [each for each in fits if isinstance(each, Failure)]:
                found[place] = failures[0]
                continue
            kept, whole, in_sample, out_of_bag = fits
            found[place] = replace(kept, scored=out_of_bag.scored)
            for gap, name in zip(gaps[place], self._validation.names, strict=True):
                if name in whole.scored:
                    gap[:] = whole.scored[name] - in_sample.scored[name]
