"""The general path of cross-validation, which fits every candidate on every split."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline

from refold.data.containers import take
from refold.data.dataset import Dataset
from refold.data.errors import InputError
from refold.data.types import Array, Container
from refold.models.adapter.fitting import fit, fit_transform, plain_features, shielded, training_set
from refold.models.adapter.many_fits import Failure, Refitter, fit_many, fresh_copy
from refold.models.adapter.parts import active_steps, is_pairwise
from refold.models.adapter.predictor import Predictor
from refold.scoring.heldout import Prediction
from refold.scoring.metrics import Metric
from refold.scoring.scorers import UserMetric
from refold.shortcuts.contract import Job

Attempt = Prediction | Failure  # a candidate's held-out predictions, or why it has none

_ENOUGH_ITEMS = 16  # with fewer splits than this, workers share out the candidates too


class _Stage(NamedTuple):
    """A step of a pipeline, and the training and test data that leave it."""

    step: Any
    train: Dataset
    test: Container


class Refit:
    """Fits seeded candidates to each split. Leading steps that they share are fitted once."""

    def __init__(self, job: Job, metrics: Sequence[Metric], classes: Array | None, seed: int):
        candidates, data = job.candidates, job.data
        self.splits, self.n_jobs = job.splits, job.n_jobs
        self.metrics, self.classes, self.seed = metrics, classes, seed
        # A scorer that is given the model needs it whole, and X as the user gave it.
        self._scores_models = any(metric.needs == "model" for metric in metrics)
        X = data.X if self._scores_models else plain_features(candidates, data.X)
        self.data = replace(data, X=X)
        self._refitters = [Refitter(candidate, seed) for candidate in candidates]
        self._steps = [
            active_steps(model) if type(model) is Pipeline and not self._scores_models else [model]
            for model in candidates
        ]
        self._failed: set[int] = set()  # candidates that are not tried again
        # Only a square X can be a kernel, and asking every candidate of a large grid is slow.
        is_square = getattr(X, "shape", ())[1:] == (len(data.y),)
        self._is_pairwise = [is_square and is_pairwise(candidate) for candidate in candidates]

    def predict(self) -> list[Attempt]:
        """Each candidate's held-out predictions, or its failure in the earliest split."""
        count, batches = len(self._refitters), self._batches()

        def fit_one(item: int) -> dict[int, Attempt]:
            split, batch = divmod(item, len(batches))
            return self._fit_batch(split, batches[batch])

        by_split: list[list[Prediction]] = [[] for _ in range(count)]
        failures: dict[int, Failure] = {}
        for outcomes in fit_many(fit_one, len(self.splits) * len(batches), n_jobs=self.n_jobs):
            for candidate, outcome in outcomes.items():
                if isinstance(outcome, Failure):
                    failures.setdefault(candidate, outcome)
                else:
                    by_split[candidate].append(outcome)
            if len(failures) == count:
                break
        return [failures.get(each) or Prediction.joined(by_split[each]) for each in range(count)]

    def _batches(self) -> list[list[int]]:
        """Sets of candidates for one worker, with those that share steps side by side."""
        numbers: dict[int, int] = {}  # of the distinct steps, by their identity
        chains = [[numbers.setdefault(id(s), len(numbers)) for s in steps] for steps in self._steps]
        order = sorted(range(len(chains)), key=chains.__getitem__)
        # Splitting the candidates repeats the shared steps, so only workers justify it.
        if len(numbers) < sum(map(len, chains)) and self.n_jobs in (None, 1):
            return [order]
        n_batches = min(len(order), math.ceil(_ENOUGH_ITEMS / len(self.splits)))
        return [batch.tolist() for batch in np.array_split(order, n_batches)]

    def _fit_batch(self, split: int, batch: list[int]) -> dict[int, Attempt]:
        rows = self.splits.train(split)
        train = training_set(self.data, rows) if self.splits.training else self.data.take(rows)
        test = take(self.data.X, self.splits.test(split))
        if self.classes is not None and not self._scores_models and (train.y == train.y[0]).all():
            # Most classifiers refuse one class, though there is only one thing to predict.
            constant = DummyClassifier().fit(train.X, train.y)
            return dict.fromkeys(batch, self._outputs(constant, test, split))
        feature_stages, kernel_stages = [_Stage(None, train, test)], []
        if any(self._is_pairwise[candidate] for candidate in batch):
            kernel_stages = [_Stage(None, replace(train, X=train.X[:, rows]), test[:, rows])]
        outcomes: dict[int, Attempt] = {}
        for candidate in (each for each in batch if each not in self._failed):
            stages = kernel_stages if self._is_pairwise[candidate] else feature_stages
            outcome = self._refitters[candidate].attempt(self._fit, candidate, split, stages)
            if isinstance(outcome, Failure):
                self._failed.add(candidate)
                outcome = replace(outcome, split=split)
            outcomes[candidate] = outcome
        return outcomes

    def _fit(self, candidate: int, split: int, stages: list[_Stage]) -> Prediction:
        """Reuse the stages of the previous candidate as far as they agree, and replace the rest."""
        *leading, last = self._steps[candidate]
        for depth, step in enumerate(leading, start=1):
            if depth >= len(stages) or stages[depth].step is not step:
                _, train, test = stages[depth - 1]
                transformer, train = fresh_copy(step), replace(train, X=shielded(step, train.X))
                train = replace(train, X=fit_transform(transformer, train, self.seed))
                stages[depth:] = [_Stage(step, train, transformer.transform(shielded(step, test)))]
        _, train, test = stages[len(leading)]
        fitted = fit(fresh_copy(last), train, self.seed)
        return self._outputs(fitted, shielded(last, test), split)

    def _outputs(self, model: Any, X: Container, split: int) -> Prediction:
        """Whatever the metrics need of a fitted model, for the rows that this split tests."""
        rows, needs = self.splits.test(split), {metric.needs for metric in self.metrics}
        if "scores" in needs:
            needs.add("probabilities" if hasattr(model, "predict_proba") else "decisions")
        predictor, weights = Predictor(model, self.classes), self.data.design.weights
        values = predictor.values(X)
        if len(values) != len(rows):
            raise InputError(f"The model gave {len(values):,} predictions for {len(rows):,} rows.")
        weights = None if weights is None else weights[rows]
        return Prediction(
            values,
            probabilities=predictor.probabilities(X) if "probabilities" in needs else None,
            margins=predictor.margins(X) if "margins" in needs else None,
            decisions=predictor.decisions(X) if "decisions" in needs else None,
            scored={
                metric.name: np.array([metric.call(model, X, self.data.y[rows], weights=weights)])
                for metric in self.metrics
                if isinstance(metric, UserMetric) and metric.needs == "model"
            },
        )
