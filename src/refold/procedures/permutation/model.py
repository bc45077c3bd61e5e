"""A model's cross-validated loss on shuffled targets."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refold.data.errors import InputError
from refold.data.labels import Labels, encode
from refold.data.types import Floats, Ints
from refold.engine.run import run
from refold.models.adapter.many_fits import Failure
from refold.procedures.validation.validation import Validation
from refold.schemes.permutation import Relabelling, relabelling
from refold.schemes.rotation import rotations
from refold.shortcuts.contract import Shortcut

_MANY_ROWS = 30_000
_PLENTY = 1e9  # arrangements


@dataclass(frozen=True, eq=False)
class Shuffles:
    validation: Validation
    scheme: Relabelling
    described: str
    resplit: bool = False  # whether each shuffle needs splits of its own

    @classmethod
    def of(cls, validation: Validation, n_resamples: int) -> "Shuffles":
        """Splits that were balanced for y must suit each shuffle as well as they suit y."""
        design = validation.data.design
        if design.crossed is not None:
            raise InputError(
                "No shuffle keeps both of two crossed groupings whole. Use compare, with the same "
                "groups, to set the model against scikit-learn's DummyRegressor or DummyClassifier."
            )
        labels = validation.labels or encode("y", validation.data.y)
        if design.time and (design.groups is None or labels.of_each(design.groups) is None):
            within = " within groups" if design.groups else " within strata" * bool(design.strata)
            rotated = rotations(design, labels, validation.seed, n_resamples)
            return cls(validation, rotated, f"rotations of y in time{within}")
        if (folds := _folds_to_keep(validation)) is not None:
            scheme = relabelling(
                replace(design, strata=folds), labels, validation.seed, n_resamples
            )
            if scheme.n_arrangements > _PLENTY:
                return cls(validation, scheme, "shuffles of y within folds")
        scheme = relabelling(design, labels, validation.seed, n_resamples)
        how = "shuffles of y"
        if design.groups is not None:
            how += " among whole groups" if scheme.units.noun == "groups" else " within groups"
        if design.strata is not None:
            how += " within strata"
        some = scheme.sources(range(min(scheme.count, 4)))
        tests = (
            validation.split(replace(validation.data, y=validation.data.y[rows])).test_rows
            for rows in some
        )
        return cls(
            validation,
            scheme,
            how,
            any(not np.array_equal(t, validation.splits.test_rows) for t in tests),
        )

    @property
    def _weights_move(self) -> bool:
        """Weights may go with the class or the spread of y, so each stays with its own target."""
        weights = self.validation.data.design.weights
        return weights is not None and bool(weights.min() < weights.max())

    @property
    def share_work(self) -> bool:
        """Whether only the target changes, so that one shortcut can serve every shuffle."""
        return not (self.resplit or self._weights_move or self.validation.kind.out_of_bag)

    def batched(self, evaluator: Shortcut) -> Floats:
        validation, truth, metric = (
            self.validation,
            self.validation.truth,
            self.validation.metrics[0],
        )
        width = 1 if validation.labels is None else validation.labels.n_levels

        def task(replicates: range) -> list[float]:
            targets = validation.target.take(self.scheme.sources(replicates))
            predictions = validation.read(evaluator.predict(targets)[:, 0])
            pairs = zip(targets.take(truth.rows, axis=1), predictions, strict=True)
            with np.errstate(all="ignore"):
                return [metric.loss(replace(truth, y=y), prediction) for y, prediction in pairs]

        # Small batches share out more evenly, but each costs a pass over the rows.
        rows, count = max(len(truth.y), len(validation.target)), self.scheme.count
        size = (16 if rows < _MANY_ROWS else 8) * width * rows
        chunks = run(
            task, count, compiled=True, n_jobs=validation.n_jobs, item_bytes=size, label="Shuffling"
        )
        return np.concatenate(list(chunks))

    def one_by_one(self, model: Any) -> Generator[float, None, None]:
        def task(replicates: range) -> list[float]:
            return [self._loss(model, rows) for rows in self.scheme.sources(replicates)]

        # Claiming a large item keeps the chunks small, so that stopping early wastes little.
        item_bytes = max(4 * len(self.validation.target), 2**22)
        chunks = run(
            task,
            self.scheme.count,
            compiled=False,
            n_jobs=self.validation.n_jobs,
            item_bytes=item_bytes,
            label="Shuffling",
        )
        with closing(chunks):
            for chunk in chunks:
                yield from chunk

    def _loss(self, model: Any, sources: Ints) -> float:
        """Undefined if the model cannot be fitted or scored on this shuffle."""
        validation, design = self.validation, self.validation.data.design
        if self._weights_move and design.weights is not None:
            design = replace(design, weights=design.weights[sources])
        data = replace(validation.data, y=validation.data.y[sources], design=design)
        labels = validation.labels and Labels(
            validation.labels.codes[sources], validation.labels.levels
        )
        splits = validation.split(data) if self.resplit else validation.splits
        validation = replace(validation, data=data, labels=labels, splits=splits)
        scores = validation.scores(validation.run([model]).predictions[0])
        return np.nan if isinstance(scores, Failure) else scores[0].loss


def _folds_to_keep(validation: Validation) -> Labels | None:
    """Each row's fold, where shuffling inside the folds keeps a classifier's splits as they are."""
    design, splits = validation.data.design, validation.splits
    if validation.labels is None or design.groups or design.strata or splits.training:
        return None
    if validation.truth.n_tested < len(splits.test_rows) or splits.sizes.min() < 5:
        return None
    fold = np.full(design.n_rows, -1)
    fold[splits.test_rows] = validation.truth.spread(np.arange(len(splits)))
    return encode("folds", fold)
