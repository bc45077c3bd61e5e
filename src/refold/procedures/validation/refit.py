"""The general path of cross-validation, which fits every candidate on every split."""

import math
import time
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline

from refold.data.containers import take
from refold.data.dataset import Dataset
from refold.data.types import Array, Container, Ints
from refold.models.adapter.fitting import (
    fit,
    fit_transform,
    plain_features,
    runs_users_code,
    shielded,
    training_set,
)
from refold.models.adapter.many_fits import Failure, Refitter, fit_many, fresh_copy
from refold.models.adapter.parts import active_steps, is_pairwise
from refold.models.adapter.predictor import is_plain_linear
from refold.procedures.validation.outputs import OutputReader
from refold.scoring.heldout import Prediction
from refold.scoring.metrics import Metric
from refold.shortcuts.contract import Declined, Job
from refold.shortcuts.iterative import faults_of
from refold.shortcuts.neighbours.votes import with_quick_votes
from refold.shortcuts.prefixes.ladders import LargestFit, Rung, SmallerFit, find_rungs

Attempt = Prediction | Failure  # a candidate's held-out predictions, or why it has none

_ENOUGH_ITEMS = 16  # with fewer splits than this, workers share out the candidates too
# Keywords of `fit` that leave a smaller fit the start of a larger one, as callbacks may not.
_DESCRIBE_DATA = {"sample_weight", "categorical_feature", "cat_features", "feature_name", "verbose"}
_BOOSTERS = "lightgbm", "xgboost", "catboost"  # they predict each row alone, as scikit-learn does


@dataclass(eq=False)
class _Stage:
    """A step of a pipeline, and the training and test data that leave it."""

    step: Any
    train: Dataset
    tests: list[Container]  # one for each call of `predict`
    largest: LargestFit | None = None  # of the next steps, the last fit that serves smaller ones

    def largest_for(self, rung: Rung | None) -> LargestFit | None:
        """The kept fit, if it serves this rung. Otherwise it is let go, since it may be large."""
        if self.largest and not self.largest.serves(rung):
            self.largest = None
        return self.largest


class _Asked(NamedTuple):
    """The rows of each call of `predict`: the test rows and then any reference rows, or both."""

    calls: list[Ints]
    tested: Ints | None = None  # if one call has both, the test rows' places in it

    @classmethod
    def together(cls, test: Ints, reference: Ints) -> "_Asked":
        """The reference rows, followed by the test rows that are not among them."""
        places = reference.searchsorted(test)
        is_other = reference.take(places, mode="clip") != test
        if not is_other.any():
            return cls([reference], places)
        places[is_other] = len(reference) + np.arange(np.count_nonzero(is_other))
        return cls([np.concatenate([reference, test[is_other]])], places)


class Refit:
    """Fits seeded candidates to each split.

    Leading steps that they share are fitted once, and so are steps that differ only in size.
    `keep` names what the predictions must hold beyond the metrics' needs, as `Validation` has it.
    """

    def __init__(
        self,
        job: Job,
        metrics: Sequence[Metric],
        classes: Array | None,
        seed: int,
        keep: Collection[str] = (),
    ) -> None:
        candidates, data = job.candidates, job.data
        self.splits, self.reference, self.n_jobs = job.splits, job.reference, job.n_jobs
        self.classes, self.seed, self.keep = classes, seed, keep
        self._reader = OutputReader(data, metrics, classes, "probabilities" in keep)
        self._scores_models = self._reader.scores_models
        # Whoever is given a model needs it whole, and fitted to X as the user gave it.
        self._needs_models = self._scores_models or not {"models", "train_scores"}.isdisjoint(keep)
        X = data.X if self._needs_models else plain_features(candidates, data.X)
        self.data = replace(data, X=X)
        is_plain = not (data.params or self._scores_models)
        # Linear models take no missing values, so the data were refused if they had any.
        self._refitters = [
            Refitter(model, seed, is_finite=is_plain and is_plain_linear(model, X))
            for model in candidates
        ]
        shares_steps = not (self._needs_models or data.params)  # `params` are by the steps' names
        self._steps = [
            active_steps(model) if type(model) is Pipeline and shares_steps else [model]
            for model in candidates
        ]
        needs_real_fits = self._needs_models or not data.params.values.keys() <= _DESCRIBE_DATA
        self._rungs, self.obstacles = find_rungs(self._steps, needs_real_fits)
        self.shared: set[str] = set()  # what the sizes count, where one fit has served several
        places = {id(model): place for place, model in enumerate(candidates)}
        self._made = {
            (places[key], split): made
            for (key, split), made in job.real_fits.items()
            if key in places and made.container is type(X) and np.array_equal(made.y, data.y)
        }
        self._failed: set[int] = set()  # candidates that are not tried again
        # The test and reference rows go in one call, which is quicker; but a scorer must see the
        # test rows alone, and so must users' code, which may let one row's output depend on others.
        self._asks_apart = job.reference is not None and (
            self._scores_models or any(runs_users_code(each, _BOOSTERS) for each in candidates)
        )
        # Only a square X can be a kernel, and asking every candidate of a large grid is slow.
        is_square = getattr(X, "shape", ())[1:] == (len(data.y),)
        self._is_pairwise = [is_square and is_pairwise(candidate) for candidate in candidates]

    def predict(self) -> list[Attempt]:
        """Each candidate's held-out predictions, or its failure in the earliest split."""
        found = self.by_split(range(len(self.splits)))
        return [each if isinstance(each, Failure) else self.joined(each) for each in found]

    def by_split(self, chosen: Sequence[int]) -> list[list[Prediction] | Failure]:
        """Each candidate's predictions in each of the chosen splits, or its first failure."""
        count, batches = len(self._refitters), self._batches(len(chosen))

        def fit_one(item: int) -> tuple[dict[int, Attempt], set[str], set[str]]:
            split, batch = divmod(item, len(batches))
            # Another process has sets of its own.
            return self._fit_batch(chosen[split], batches[batch]), self.shared, self.obstacles

        by_split: list[list[Prediction]] = [[] for _ in range(count)]
        failures: dict[int, Failure] = {}
        fits = fit_many(fit_one, len(chosen) * len(batches), n_jobs=self.n_jobs)
        for outcomes, shared, obstacles in fits:
            self.shared |= shared
            self.obstacles |= obstacles
            for candidate, outcome in outcomes.items():
                if isinstance(outcome, Failure):
                    failures.setdefault(candidate, outcome)
                else:
                    by_split[candidate].append(outcome)
            if len(failures) == count:
                break
        return [failures.get(each) or by_split[each] for each in range(count)]

    def path(self, reason: Declined) -> str:
        """How the candidates were fitted, given why no algebra served them."""
        if self.shared:
            parts = " and of ".join(sorted(self.shared))
            return f"prefix shortcut (one fit for every number of {parts})"
        return f"refitting ({min(self.obstacles, default=reason)})"

    def joined(self, by_split: list[Prediction]) -> Prediction:
        """A candidate's predictions, with those of the reference unless some split gave none."""
        joined, tables = Prediction.joined(by_split), [p.reference for p in by_split if p.reference]
        if self.reference is None or len(tables) < len(self.reference.splits):
            return joined
        return replace(joined, reference=Prediction.joined(tables))

    def _batches(self, n_splits: int) -> list[list[int]]:
        """Sets of candidates for one worker: those that share fits side by side, largest first."""
        numbers: dict[Hashable, int] = {}  # of the distinct fits: a ladder, or else one very step

        def place(step: Any, rung: Rung | None) -> tuple[int, int]:
            number = numbers.setdefault(rung.ladder if rung else id(step), len(numbers))
            return number, -rung.size if rung else 0

        chains = [list(map(place, *pair)) for pair in zip(self._steps, self._rungs, strict=True)]
        order = sorted(range(len(chains)), key=chains.__getitem__)
        # Splitting the candidates repeats the shared steps, so only workers justify it.
        if len(numbers) < sum(map(len, chains)) and self.n_jobs in (None, 1):
            return [order]
        # Not even they justify parting a ladder of models, whose one fit is all the work.
        ladders = [rungs[-1] and rungs[-1].ladder for rungs in self._rungs]
        runs = [list(run) for _, run in groupby(order, lambda each: ladders[each] or each)]
        n_batches = min(len(runs), math.ceil(_ENOUGH_ITEMS / n_splits))
        shares = np.array_split(np.arange(len(runs)), n_batches)
        return [[each for run in share for each in runs[run]] for share in shares]

    def _fit_batch(self, split: int, batch: list[int]) -> dict[int, Attempt]:
        batch, test = [each for each in batch if each not in self._failed], self.splits.test(split)
        outcomes: dict[int, Attempt] = {}
        if self.reference is not None and split in self.reference:
            rows = self.reference.rows
            asked = _Asked([test, rows]) if self._asks_apart else _Asked.together(test, rows)
            outcomes = self._attempts(split, batch, asked)
            # A model may fail on the reference rows alone, as on a category of a later time.
            batch = [each for each in batch if isinstance(outcomes[each], Failure)]
        outcomes |= self._attempts(split, batch, _Asked([test])) if batch else {}
        self._failed.update(each for each in batch if isinstance(outcomes[each], Failure))
        return outcomes

    def _features(self, rows: Ints) -> Container:
        is_reference = self.reference is not None and rows is self.reference.rows
        return self._reference_features if is_reference else take(self.data.X, rows)

    @cached_property
    def _reference_features(self) -> Container:
        """Those of the reference rows, which on few rows are all of them."""
        assert self.reference is not None
        X, rows = self.data.X, self.reference.rows
        is_whole = type(X) is np.ndarray and X.flags.c_contiguous and len(rows) == len(X)
        return X if is_whole else take(X, rows)

    def _attempts(self, split: int, batch: list[int], asked: _Asked) -> dict[int, Attempt]:
        """Fit the candidates to a split, and have each predict the `asked` sets of rows."""
        rows = self.splits.train(split)
        train = training_set(self.data, rows) if self.splits.training else self.data.take(rows)
        tests = list(map(self._features, asked.calls))
        if self.classes is not None and not self._scores_models and (train.y == train.y[0]).all():
            # Most classifiers refuse one class, though there is only one thing to predict.
            constant = DummyClassifier().fit(train.X, train.y)
            prediction = self._prediction(constant, tests, asked)
            return dict.fromkeys(batch, self._with_fit(prediction, constant, 0.0, train, split))
        feature_stages, kernel_stages = [_Stage(None, train, tests)], []
        if any(self._is_pairwise[candidate] for candidate in batch):
            kernels = [test[:, rows] for test in tests]
            kernel_stages = [_Stage(None, replace(train, X=train.X[:, rows]), kernels)]
        outcomes: dict[int, Attempt] = {}
        for candidate in batch:
            stages = kernel_stages if self._is_pairwise[candidate] else feature_stages
            found = self._refitters[candidate].attempt(self._fit, candidate, split, stages, asked)
            outcomes[candidate] = (
                replace(found, split=split) if isinstance(found, Failure) else found
            )
        return outcomes

    def _fit(self, candidate: int, split: int, stages: list[_Stage], asked: _Asked) -> Prediction:
        """Reuse the stages of the previous candidate as far as they agree, and replace the rest."""
        if made := self._made.get((candidate, split)):
            prediction = self._prediction(made.model, stages[0].tests, asked)
            return self._with_fit(prediction, made.model, made.seconds, stages[0].train, split)
        (*leading, last), rungs = self._steps[candidate], self._rungs[candidate]
        started = time.perf_counter()
        for depth, step in enumerate(leading, start=1):
            if depth >= len(stages) or stages[depth].step is not step:
                stages[depth:] = [self._next_stage(stages[depth - 1], step, rungs[depth - 1])]
        stage, rung = stages[len(leading)], rungs[-1]
        if not (largest := stage.largest_for(rung)):
            model = fresh_copy(last)
            if rung:
                rung.family.hasten(model)
            fitted = fit(model, stage.train, self.seed)
            if not (largest := self._keep(stage, rung, fitted)):
                seconds = time.perf_counter() - started
                quick = fitted if self._needs_models else with_quick_votes(fitted, stage.train)
                prediction = self._prediction(quick, shielded(last, stage.tests), asked)
                return self._with_fit(prediction, fitted, seconds, stage.train, split)
        assert rung is not None
        seconds = time.perf_counter() - started
        prediction = self._prediction(SmallerFit(largest, rung.size), stage.tests, asked)
        return replace(prediction, seconds=(seconds,))

    def _with_fit(
        self, prediction: Prediction, model: Any, seconds: float, train: Dataset, split: int
    ) -> Prediction:
        """The prediction, with what is kept of the split's fit to `train`."""
        training = None
        if "train_scores" in self.keep:
            training = self._reader.read(model, shielded(model, train.X), self.splits.train(split))
        models = (model,) if "models" in self.keep else ()
        kept: Any = {"training": training, "models": models, "faults": faults_of(model, train)}
        return replace(prediction, seconds=(seconds,), **kept)

    def _next_stage(self, stage: _Stage, step: Any, rung: Rung | None) -> _Stage:
        train = replace(stage.train, X=shielded(step, stage.train.X))
        if (largest := stage.largest_for(rung)) and rung:
            transformer, X = largest.transformer(rung.size, train.X)
        else:
            transformer = fresh_copy(step)
            X = fit_transform(transformer, train, self.seed)
            self._keep(stage, rung, transformer, X)
        tests = [transformer.transform(test) for test in shielded(step, stage.tests)]
        return _Stage(step, replace(train, X=X), tests)

    def _keep(
        self, stage: _Stage, rung: Rung | None, fitted: Any, transformed: Container = None
    ) -> LargestFit | None:
        """Keep a fit to the stage's data, if it can stand for the smaller ones on its ladder."""
        if rung is None:
            return None
        if obstacle := rung.family.fitted_obstacle(fitted, rung.size):
            self.obstacles.add(obstacle)
            return None
        if rung.size > min(rung.sizes):
            self.shared.add(rung.family.parts)
        stage.largest = LargestFit(rung, fitted, transformed)
        return stage.largest

    def _prediction(self, model: Any, tests: list[Container], asked: _Asked) -> Prediction:
        """The outputs for a split's test rows, with those for any reference rows."""
        first = self._reader.outputs(model, tests[0], len(asked.calls[0]))
        if self.reference and asked.tested is not None:
            reference = first.part(slice(len(self.reference.rows)))
            return replace(first.part(asked.tested), reference=reference)
        if self._scores_models:
            first = replace(first, scored=self._reader.scored(model, tests[0], asked.calls[0]))
        if len(asked.calls) == 1:
            return first
        return replace(first, reference=self._reader.outputs(model, tests[1], len(asked.calls[1])))
