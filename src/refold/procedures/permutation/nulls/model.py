"""The null hypothesis that a target is independent of the features, so no model beats chance."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refold.data.errors import InputError
from refold.data.labels import Labels, encode
from refold.data.types import Ints
from refold.models.adapter.fitting import model_name, seeded
from refold.models.adapter.many_fits import Failure
from refold.procedures.permutation.contract import Test, TestStatistic
from refold.procedures.permutation.counting import count_test
from refold.procedures.validation.validation import Validation
from refold.results.permutation import PermutationResult
from refold.schemes.permutation import Relabelling, relabelling, rotations
from refold.shortcuts.contract import Declined, Shortcut
from refold.statistics.statistic import BoundStatistic, Evaluation

# Refitting stops once this many shuffles have done as well as the real target. The p-value is
# valid for any number h, and has a relative error of about 1 / √h (Besag and Clifford, 1991).
_STOP_AFTER = 20
# Shuffling within folds is valid too, and is used unless it would cost power. A row of a fold of
# m keeps its own label one time in m, and the arrangements must far outnumber those drawn.
_SMALLEST_FOLD = 5
_PLENTY_OF_ARRANGEMENTS = 1e9  # ten times the most resamples that can be asked for
_SPLIT_TRIALS = 4  # shuffles that are split afresh, to see whether the splits depend on y
_MANY_ROWS = 30_000


def run_model_test(
    validation: Validation, model: Any, n_resamples: int, stop_early: bool
) -> PermutationResult:
    """Compare a model's cross-validated loss with its losses on shuffled targets."""
    shuffles, model = _Shuffles.of(validation, n_resamples), seeded(model, validation.seed)
    outcome, (score,) = validation.assess(model)
    value, notes = np.array([score.value]), (*validation.notes([score]), *outcome.notes)
    claim = f"predicts no better than chance ({validation.title})"
    loss, tolerance, names = np.array([score.loss]), np.array([score.rounding]), validation.names

    def counted(losses: BoundStatistic, stop_after: int | None) -> PermutationResult:
        statistic = TestStatistic(
            bind=lambda _: replace(losses, path=outcome.path),
            kind="estimate",
            estimate=value,
            to_reported=score.metric.shown,
            reported=value,
        )
        test = Test(model_name(model), claim, shuffles.scheme, statistic, names, np.zeros(1), notes)
        result = count_test(test, loss, tolerance, "less", validation.n_jobs, stop_after=stop_after)
        alternative = "greater" if score.metric.greater_is_better else "less"
        return replace(result, alternative=alternative, _arrangements=shuffles.description)

    if outcome.shortcut is not None and shuffles.change_only_target:
        with suppress(Declined, InputError):  # one by one, a shuffle may fail alone
            return counted(shuffles.losses_by_shortcut(outcome.shortcut), None)
    stops = stop_early and not shuffles.scheme.exact and outcome.shortcut is None
    return counted(shuffles.losses_one_by_one(model), _STOP_AFTER if stops else None)


@dataclass(frozen=True, eq=False)
class _Shuffles:
    """The rearrangements of a cross-validation's target, and the model's loss on each."""

    validation: Validation
    scheme: Relabelling
    description: str
    need_new_splits: bool = False

    @classmethod
    def of(cls, validation: Validation, n_resamples: int) -> "_Shuffles":
        """Choose the scheme. Splits that were balanced for y must suit each shuffle as well."""
        data, design, seed = validation.data, validation.data.design, validation.seed
        if design.is_crossed:
            raise InputError(
                "No shuffle keeps both of two crossed groupings whole. Use compare, with the same "
                "groups, to set the model against scikit-learn's DummyRegressor or DummyClassifier."
            )
        labels = validation.labels or encode("y", data.y)
        within_strata = " within strata" if design.strata else ""
        if design.is_series and (design.groups is None or labels.of_each(design.groups) is None):
            within = " within groups" if design.groups else within_strata
            rotated = rotations(design, labels, seed, n_resamples)
            return cls(validation, rotated, f"rotations of y in time{within}")
        if folds := _folds_to_keep(validation):
            scheme = relabelling(replace(design, strata=folds), labels, seed, n_resamples)
            if scheme.n_arrangements > _PLENTY_OF_ARRANGEMENTS:
                return cls(validation, scheme, "shuffles of y within folds")
        scheme, how = relabelling(design, labels, seed, n_resamples), ""
        if design.groups:
            how = " among whole groups" if scheme.units.are_groups else " within groups"
        trials = scheme.sources(range(min(scheme.count, _SPLIT_TRIALS)))
        splits = (validation.split(replace(data, y=data.y[rows])) for rows in trials)
        are_same = all(np.array_equal(new.test_rows, validation.splits.test_rows) for new in splits)
        return cls(validation, scheme, f"shuffles of y{how}{within_strata}", not are_same)

    @property
    def _weights_move(self) -> bool:
        """Weights may go with the class or the spread of y, so each stays with its own target."""
        weights = self.validation.data.design.weights
        return weights is not None and bool(weights.min() < weights.max())

    @property
    def change_only_target(self) -> bool:
        """Whether one shortcut can serve every shuffle."""
        return not (self.need_new_splits or self._weights_move or self.validation.kind.out_of_bag)

    def losses_by_shortcut(self, shortcut: Shortcut) -> BoundStatistic:
        """Predict a whole batch of shuffled targets at once."""
        validation, truth = self.validation, self.validation.truth
        metric = validation.metrics[0]

        def losses(sources: Ints) -> list[float]:
            targets = validation.target.take(sources)
            predictions = validation.read(shortcut.predict(targets)[:, 0])
            pairs = zip(targets.take(truth.rows, axis=1), predictions, strict=True)
            with np.errstate(all="ignore"):
                return [metric.loss(replace(truth, y=y), prediction) for y, prediction in pairs]

        # Small batches share out more evenly, but each costs a pass over the rows.
        n_rows = max(len(truth.y), len(validation.target))
        width = 1 if validation.labels is None else validation.labels.n_levels
        return self._bound(losses, (16 if n_rows < _MANY_ROWS else 8) * width * n_rows)

    def losses_one_by_one(self, model: Any) -> BoundStatistic:
        """Cross-validate on each shuffle, in small chunks so that stopping early wastes little."""

        def losses(sources: Ints) -> list[float]:
            return [self._loss(model, rows) for rows in sources]

        bound = self._bound(losses, 4 * len(self.validation.target))
        return replace(bound, compiled=False, max_chunk=4)

    def _bound(self, losses: Callable[[Ints], Sequence[float]], item_bytes: int) -> BoundStatistic:
        def evaluate(chunk: range) -> Evaluation:
            return Evaluation(np.array([losses(self.scheme.sources(chunk))], float), np.zeros(1))

        return BoundStatistic(evaluate, item_bytes, "")

    def _loss(self, model: Any, sources: Ints) -> float:
        """The loss on one shuffle; undefined if the model cannot be fitted or scored on it."""
        validation, design, labels = self.validation, self.validation.data.design, None
        if self._weights_move and design.weights is not None:
            design = replace(design, weights=design.weights[sources])
        if validation.labels:
            labels = Labels(validation.labels.codes[sources], validation.labels.levels)
        data = replace(validation.data, y=validation.data.y[sources], design=design)
        splits = validation.split(data) if self.need_new_splits else validation.splits
        validation = replace(validation, data=data, labels=labels, splits=splits)
        scores = validation.scores(validation.run([model]).predictions[0])
        return np.nan if isinstance(scores, Failure) else scores[0].loss


def _folds_to_keep(validation: Validation) -> Labels | None:
    """Each row's fold, where shuffling inside the folds keeps a classifier's splits as they are."""
    design, splits = validation.data.design, validation.splits
    if validation.labels is None or design.groups or design.strata or splits.training:
        return None
    if validation.truth.n_tested < len(splits.test_rows) or splits.sizes.min() < _SMALLEST_FOLD:
        return None
    fold = np.full(design.n_rows, -1)
    fold[splits.test_rows] = validation.truth.spread(np.arange(len(splits)))
    return encode("folds", fold)
