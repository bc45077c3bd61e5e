"""The real fits with which a shortcut fills in what its algebra leaves in doubt."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from refold.data.containers import take
from refold.data.dataset import Dataset
from refold.data.types import Array, Container, Floats, Ints, Mask
from refold.models.adapter.fitting import fit_transform, plain_features, training_set
from refold.models.adapter.many_fits import Failure, Refitter, fit_many, fresh_copy
from refold.models.adapter.predictor import Predictor
from refold.shortcuts.contract import Declined, Job, steps_of
from refold.shortcuts.iterative import faults_of

_SHARING_STEPS = 10  # refits to a split that share its leading steps; more would leave workers idle

_Outcome = tuple[Floats, tuple[str, ...]]  # a refit's predictions, and its faults


@dataclass(eq=False)
class Refitted:
    """What is kept of the refits to the first target, beside their held-out predictions."""

    # The reference rows' predictions, by candidate and split.
    tables: dict[tuple[int, int], Floats] = field(default_factory=dict)
    faults: dict[int, tuple[str, ...]] = field(default_factory=dict)  # as `Shortcut` has them

    def amend(self, table: Floats, candidate: int, splits: Ints) -> Floats:
        """A candidate's predictions of the reference rows in these splits, with its refits'."""
        for place, split in enumerate(splits.tolist() if self.tables else ()):
            table[place] = self.tables.get((candidate, split), table[place])
        return table


@dataclass(frozen=True, eq=False)
class Refits:
    """Fits of a job whose candidates differ only in their last step.

    It declines if one fails, so that the general path reports why.
    """

    job: Job
    classes: Array | None

    @cached_property
    def X(self) -> Container:
        return plain_features(self.job.candidates[:1], self.job.data.X)

    def as_given(self, target: Array) -> Array:
        """Class codes as the labels that the model's settings may name."""
        return target if self.classes is None else self.classes[target]

    def asked(self, split: int) -> Ints:
        """The split's test rows, and then any reference rows."""
        test, reference = self.job.splits.test(split), self.job.reference
        return np.concatenate([test, reference.rows]) if reference and split in reference else test

    def for_model(self, train: Ints, y: Array, asked: Ints) -> tuple[Dataset, Container]:
        """The training data and the asked rows, as they leave the steps before the model."""

        def transformed(data: Dataset, rows: Container) -> tuple[Dataset, Container]:
            for step in map(fresh_copy, steps_of(self.job.candidates[0])[:-1]):
                data = replace(data, X=fit_transform(step, data, seed=0))
                rows = step.transform(rows)
            return data, rows

        data = training_set(replace(self.job.data, X=self.X, y=y), train)
        found = Refitter(None, seed=0).attempt(transformed, data, take(self.X, asked))
        if isinstance(found, Failure):
            raise Declined("a split cannot be fitted") from found.error
        return found

    def fill(self, marks: Mask, targets: Array, out: Floats, kept: Refitted) -> None:
        """Put the model's own predictions in `out`, for the marked (target, candidate, split)."""
        if not marks.any():
            return
        splits, classes = self.job.splits, self.classes
        refitters = [Refitter(steps_of(each)[-1], seed=0) for each in self.job.candidates]
        items = []
        for target, split in np.argwhere(marks.any(axis=1)).tolist():
            marked = np.flatnonzero(marks[target, :, split]).tolist()
            starts = range(0, len(marked), _SHARING_STEPS)
            items += [(target, split, marked[at : at + _SHARING_STEPS]) for at in starts]

        def predicted(candidate: int, data: Dataset, X: Container) -> _Outcome:
            fitted = refitters[candidate].fit(data)
            model = Predictor(fitted, classes)
            predict = model.values if classes is None else model.probabilities
            return predict(X), faults_of(fitted, data)

        def fit_some(item: int) -> list[_Outcome | Failure]:
            target, split, candidates = items[item]
            y = self.as_given(targets[target])
            inputs = self.for_model(splits.train(split), y, self.asked(split))
            return [refitters[each].attempt(predicted, each, *inputs) for each in candidates]

        refits = fit_many(fit_some, len(items), n_jobs=self.job.n_jobs)
        for (target, split, candidates), outcomes in zip(items, refits, strict=True):
            for candidate, outcome in zip(candidates, outcomes, strict=True):
                if isinstance(outcome, Failure):
                    raise Declined("a split cannot be fitted") from outcome.error
                (predictions, faults), size = outcome, splits.sizes[split]
                out[target, candidate, splits.span(split)] = predictions[:size]
                if target == 0 and len(predictions) > size:
                    kept.tables[candidate, split] = predictions[size:]
                if target == 0 and faults:
                    kept.faults[candidate] = kept.faults.get(candidate, ()) + faults
