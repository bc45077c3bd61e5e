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
from refold.methods.validation.refit import Failure
from refold.methods.validation.trial import Trial
from refold.schemes.permutation import Relabelling, relabelling
from refold.schemes.rotation import rotations
from refold.shortcuts.contract import Evaluator

_MANY_ROWS = 30_000
_PLENTY = 1e9  # arrangements


@dataclass(frozen=True, eq=False)
class Shuffles:
    trial: Trial
    scheme: Relabelling
    described: str
    resplit: bool = False  # whether each shuffle needs splits of its own

    @classmethod
    def of(cls, trial: Trial, n_resamples: int) -> "Shuffles":
        """Splits that were balanced for y must suit each shuffle as well as they suit y."""
        design = trial.data.design
        if design.crossed is not None:
            raise InputError(
                "No shuffle keeps both of two crossed groupings whole. Use compare, with the same "
                "groups, to set the model against scikit-learn's DummyRegressor or DummyClassifier."
            )
        labels = trial.labels or encode("y", trial.data.y)
        if design.time and (design.groups is None or labels.of_each(design.groups) is None):
            within = " within groups" if design.groups else " within strata" * bool(design.strata)
            rotated = rotations(design, labels, trial.seed, n_resamples)
            return cls(trial, rotated, f"rotations of y in time{within}")
        if (folds := _folds_to_keep(trial)) is not None:
            scheme = relabelling(replace(design, strata=folds), labels, trial.seed, n_resamples)
            if scheme.n_arrangements > _PLENTY:
                return cls(trial, scheme, "shuffles of y within folds")
        scheme = relabelling(design, labels, trial.seed, n_resamples)
        how = "shuffles of y"
        if design.groups is not None:
            how += " among whole groups" if scheme.units.noun == "groups" else " within groups"
        if design.strata is not None:
            how += " within strata"
        some = scheme.sources(range(min(scheme.count, 4)))
        tests = (trial.split(replace(trial.data, y=trial.data.y[rows])).test_rows for rows in some)
        return cls(
            trial, scheme, how, any(not np.array_equal(t, trial.splits.test_rows) for t in tests)
        )

    @property
    def _weights_move(self) -> bool:
        """Weights may go with the class or the spread of y, so each stays with its own target."""
        weights = self.trial.data.design.weights
        return weights is not None and bool(weights.min() < weights.max())

    @property
    def share_work(self) -> bool:
        """Whether only the target changes, so that one shortcut can serve every shuffle."""
        blended = self.trial.variant in (".632", ".632+", "oob")
        return not (self.resplit or self._weights_move or blended)

    def batched(self, evaluator: Evaluator) -> Floats:
        trial, truth, metric = self.trial, self.trial.truth, self.trial.metrics[0]
        width = 1 if trial.labels is None else trial.labels.n_levels

        def task(replicates: range) -> list[float]:
            targets = trial.target.take(self.scheme.sources(replicates))
            predictions = trial.read(evaluator.predict(targets)[:, 0])
            pairs = zip(targets.take(truth.rows, axis=1), predictions, strict=True)
            with np.errstate(all="ignore"):
                return [metric.loss(replace(truth, y=y), prediction) for y, prediction in pairs]

        # Small batches share out more evenly, but each costs a pass over the rows.
        rows, count = max(len(truth.y), len(trial.target)), self.scheme.count
        size = (16 if rows < _MANY_ROWS else 8) * width * rows
        chunks = run(
            task, count, compiled=True, n_jobs=trial.n_jobs, item_bytes=size, label="Shuffling"
        )
        return np.concatenate(list(chunks))

    def one_by_one(self, model: Any) -> Generator[float, None, None]:
        def task(replicates: range) -> list[float]:
            return [self._loss(model, rows) for rows in self.scheme.sources(replicates)]

        # Claiming a large item keeps the chunks small, so that stopping early wastes little.
        item_bytes = max(4 * len(self.trial.target), 2**22)
        chunks = run(
            task,
            self.scheme.count,
            compiled=False,
            n_jobs=self.trial.n_jobs,
            item_bytes=item_bytes,
            label="Shuffling",
        )
        with closing(chunks):
            for chunk in chunks:
                yield from chunk

    def _loss(self, model: Any, sources: Ints) -> float:
        """Undefined if the model cannot be fitted or scored on this shuffle."""
        trial, design = self.trial, self.trial.data.design
        if self._weights_move and design.weights is not None:
            design = replace(design, weights=design.weights[sources])
        data = replace(trial.data, y=trial.data.y[sources], design=design)
        labels = trial.labels and Labels(trial.labels.codes[sources], trial.labels.levels)
        splits = trial.split(data) if self.resplit else trial.splits
        trial = replace(trial, data=data, labels=labels, splits=splits)
        scores = trial.scores(trial.run([model]).predictions[0])
        return np.nan if isinstance(scores, Failure) else scores[0].loss


def _folds_to_keep(trial: Trial) -> Labels | None:
    """Each row's fold, where shuffling inside the folds keeps a classifier's splits as they are."""
    design, splits = trial.data.design, trial.splits
    if trial.labels is None or design.groups or design.strata or splits.training:
        return None
    if trial.truth.n_tested < len(splits.test_rows) or splits.sizes.min() < 5:
        return None
    fold = np.full(design.n_rows, -1)
    fold[splits.test_rows] = trial.truth.spread(np.arange(len(splits)))
    return encode("folds", fold)
