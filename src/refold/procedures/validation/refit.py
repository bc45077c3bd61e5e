"""The general path: fit every candidate on every split."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import sklearn
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline

from refold.data.containers import take
from refold.data.dataset import Dataset
from refold.data.errors import InputError
from refold.data.types import Array, Container, Floats
from refold.engine.run import run
from refold.models.adapter.fitting import fit, fit_transform, plain_features, shielded, training_set
from refold.models.adapter.parts import active_steps, is_pairwise
from refold.schemes.splits import Splits
from refold.scoring.heldout import Prediction
from refold.scoring.metrics import Metric
from refold.scoring.scorers import Custom

Stage = tuple[Any, Dataset, Container]  # a step, and the training and test data that leave it

_ENOUGH_ITEMS = 16  # with fewer splits than this, workers share out the candidates too


@dataclass(frozen=True, eq=False)
class Failure:
    split: int | None  # None when the fits went well, but cannot be scored
    error: Exception

    def of(self, name: str) -> InputError:
        """The error to raise when nothing can be done without this model."""
        place = "" if self.split is None else f"{name} failed in split {self.split}. "
        error = InputError(f"{place}{self}")
        error.__cause__ = None if isinstance(self.error, InputError) else self.error
        return error

    def __str__(self) -> str:
        text = " ".join(str(self.error).split())[:400]
        return (
            text if isinstance(self.error, InputError) else f"{type(self.error).__name__}: {text}"
        )


@dataclass(frozen=True, eq=False)
class Refit:
    """Candidates that share a pipeline's leading steps, as the same objects, share their fits."""

    candidates: Sequence[Any]
    data: Dataset
    splits: Splits
    metrics: Sequence[Metric]
    classes: Array | None
    seed: int
    # For each candidate tried so far: its failure, or None if its parameters proved valid.
    _verdicts: dict[int, Failure | None] = field(default_factory=dict)

    def predict(self, n_jobs: int | None) -> list[Prediction | Failure]:
        count, blocks = len(self.candidates), self._blocks(n_jobs)
        lean = self
        if not self._scores_models:
            X = plain_features(self.candidates, self.data.X)
            lean = replace(self, data=replace(self.data, X=X))

        def task(items: range) -> list[tuple[int, Prediction | Failure]]:
            places = (divmod(item, len(blocks)) for item in items)
            return [fit for split, block in places for fit in lean._fits(split, blocks[block])]

        fits: list[list[Any]] = [[] for _ in range(count)]
        failures: dict[int, Failure] = {}
        n_items = len(self.splits) * len(blocks)
        for chunk in run(task, n_items, compiled=False, n_jobs=n_jobs, label="Fitting"):
            for candidate, outputs in chunk:
                if isinstance(outputs, Failure):
                    failures.setdefault(candidate, outputs)
                fits[candidate].append(outputs)
            if len(failures) == count:
                break
        return [
            failures.get(candidate) or Prediction.joined(fits[candidate])
            for candidate in range(count)
        ]

    def _blocks(self, n_jobs: int | None) -> list[Array]:
        """Sets of candidates for one worker, with those that share steps side by side."""
        count, n_splits = len(self.candidates), len(self.splits)
        seen: dict[int, int] = {}
        chains = [[seen.setdefault(id(s), len(seen)) for s in self._steps(c)] for c in range(count)]
        order = sorted(range(count), key=chains.__getitem__)
        # Splitting the candidates repeats the shared steps, so only workers justify it.
        shares = len(seen) < sum(map(len, chains)) and n_jobs in (None, 1)
        return np.array_split(order, 1 if shares else min(count, -(-_ENOUGH_ITEMS // n_splits)))

    def _steps(self, candidate: int) -> list[Any]:
        model = self.candidates[candidate]
        whole = type(model) is not Pipeline or self._scores_models
        return [model] if whole else active_steps(model)

    @cached_property
    def _scores_models(self) -> bool:
        return any(metric.needs == "model" for metric in self.metrics)

    @cached_property
    def _pairwise(self) -> list[bool]:
        """Only a square X can be a kernel, and asking every candidate of a large grid is slow."""
        is_square = getattr(self.data.X, "shape", ())[1:] == (len(self.data.y),)
        return [is_square and is_pairwise(candidate) for candidate in self.candidates]

    def _fits(self, split: int, block: Array) -> Iterator[tuple[int, Prediction | Failure]]:
        rows = self.splits.train(split)
        train = training_set(self.data, rows) if self.splits.training else self.data.take(rows)
        test = take(self.data.X, self.splits.test(split))
        if self.classes is not None and not self._scores_models and (train.y == train.y[0]).all():
            # Most classifiers refuse one class, though there is only one thing to predict.
            constant = self._outputs(DummyClassifier().fit(train.X, train.y), test, split)
            yield from ((candidate, constant) for candidate in block.tolist())
            return
        stages: dict[bool, list[Stage]] = {False: [(None, train, test)]}
        if any(self._pairwise[candidate] for candidate in block):
            stages[True] = [(None, replace(train, X=train.X[:, rows]), test[:, rows])]
        for candidate in block.tolist():
            known, own = self._verdicts.get(candidate), stages[self._pairwise[candidate]]
            yield candidate, known or self._attempt(candidate, split, own)

    def _attempt(self, candidate: int, split: int, stages: list[Stage]) -> Prediction | Failure:
        *leading, last = self._steps(candidate)
        checked = candidate in self._verdicts
        try:
            with sklearn.config_context(skip_parameter_validation=checked or None):
                for depth, step in enumerate(leading, start=1):
                    if depth >= len(stages) or stages[depth][0] is not step:
                        stages[depth:] = [(step, *self._transform(step, *stages[depth - 1][1:]))]
                _, train, test = stages[len(leading)]
                fitted = fit(_fresh(last), train, self.seed)
                prediction = self._outputs(fitted, shielded(last, test), split)
        except MemoryError:
            raise
        except Exception as error:
            self._verdicts[candidate] = failure = Failure(split, error)
            return failure
        self._verdicts[candidate] = None
        return prediction

    def _transform(self, step: Any, train: Dataset, test: Container) -> tuple[Dataset, Container]:
        step, train, test = (
            deepcopy(step),
            replace(train, X=shielded(step, train.X)),
            shielded(step, test),
        )
        return replace(train, X=fit_transform(step, train, self.seed)), step.transform(test)

    def _outputs(self, model: Any, X: Container, split: int) -> Prediction:
        rows, needs = self.splits.test(split), {metric.needs for metric in self.metrics}
        if "scores" in needs:
            needs.add("probabilities" if hasattr(model, "predict_proba") else "decisions")
        values = np.asarray(_predict(model, X)).reshape(len(rows))
        values = values.astype(float) if self.classes is None else self._codes(values)
        probabilities = self._probabilities(model, X) if "probabilities" in needs else None
        margins = self._margins(model, X) if "margins" in needs else None
        decisions = self._decisions(model, X) if "decisions" in needs else None
        if not np.isfinite(values).all():
            raise InputError("It predicted missing or infinite values.")
        weights = None if self.data.design.weights is None else self.data.design.weights[rows]
        scored = {
            metric.name: np.array([metric.call(model, X, self.data.y[rows], weights=weights)])
            for metric in self.metrics
            if isinstance(metric, Custom) and metric.needs == "model"
        }
        return Prediction(values, probabilities, margins, scored, decisions=decisions)

    def _codes(self, labels: Array) -> Array:
        assert self.classes is not None
        codes = np.searchsorted(self.classes, labels).clip(max=len(self.classes) - 1)
        if (self.classes[codes] != labels).any():
            raise InputError("It predicted labels that are not in y.")
        return codes

    def _all_classes(self, model: Any, columns: Floats, absent: float) -> Floats:
        """The columns for the classes that the model saw, among those for all of them."""
        assert self.classes is not None
        full = np.full((len(columns), len(self.classes)), absent, dtype=float)
        full[:, self._codes(np.asarray(model.classes_))] = columns
        return full

    def _margins(self, model: Any, X: Container) -> Floats:
        binary = len(model.classes_) == 2
        if hasattr(model, "decision_function") and (binary or not hasattr(model, "predict_proba")):
            return self._decisions(model, X)
        return self._probabilities(model, X)

    def _decisions(self, model: Any, X: Container) -> Floats:
        if not hasattr(model, "decision_function"):
            raise InputError(
                'The metric needs decision_function, which it lacks. Use metric="error".'
            )
        margins = model.decision_function(X)
        columns = np.column_stack([-margins, margins]) if margins.ndim == 1 else margins
        return self._all_classes(model, columns, -np.inf)

    def _probabilities(self, model: Any, X: Container) -> Floats:
        if not hasattr(model, "predict_proba"):
            raise InputError('The metric needs predict_proba, which it lacks. Use metric="error".')
        return self._all_classes(model, model.predict_proba(X), 0)


def _fresh(model: Any) -> Any:
    model = deepcopy(model)
    if type(model) is LogisticRegression and model.solver == "lbfgs":
        model.random_state = None  # it draws nothing, yet seeding is a tenth of a small fit
    return model


def _predict(model: Any, X: Container) -> Array:
    """Logistic regression is so quick that checking X again would take longer than predicting."""
    if type(model) is LogisticRegression and type(X) is np.ndarray and X.dtype == float:
        margins = X @ model.coef_.T + model.intercept_
        if np.isfinite(margins).all():
            binary = margins.shape[1] == 1
            return model.classes_[(margins[:, 0] > 0).astype(int) if binary else margins.argmax(1)]
    return model.predict(X)
