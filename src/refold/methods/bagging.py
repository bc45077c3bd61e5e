"""Averaging a model over bootstrap draws, and judging it on the rows that each draw left out."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import sklearn
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from refold.data.containers import accept, is_sparse, is_table, n_rows, take
from refold.data.dataset import Dataset
from refold.data.design import Design
from refold.data.errors import InputError, fraction, whole_number
from refold.data.labels import Labels, encode
from refold.data.limits import CANDIDATES
from refold.data.types import Array, ColumnLike, Container, Floats, Ints
from refold.data.values import numbers
from refold.engine.run import CHUNK_BYTES, run
from refold.engine.streams import Seed, resolve_seed
from refold.inference.interval import Interval
from refold.methods.bagging_result import OutOfBag
from refold.models.bags import Member, features_for, fit_member, is_tree
from refold.models.basis import read_columns
from refold.models.fitting import check_model, is_classifier, is_pairwise, takes_missing
from refold.models.inputs import as_table, fit_inputs, predict_inputs
from refold.schemes.blocks import Blocks
from refold.schemes.bootstrap import bootstrap_scheme
from refold.schemes.resolve import resolve_splits
from refold.schemes.scheme import Scheme
from refold.schemes.splits import Splits
from refold.schemes.units import design_units

_WORTH_THREADS = 5_000  # cells of X from which a tree spends most of its time outside the GIL
_STRETCHES = 5  # of time, which the bags take turns to forecast


class Bagging(BaseEstimator):
    """The average of `model` over bootstrap draws of rows, or of groups, strata or time's blocks.

    The fit has `oob_error_` (mean squared error, or error rate) and `oob_predictions_`, which is
    missing for rows that were in every bag. `result_` prints them, and plots the error against
    the number of models. With `time`, they come from fits to the bags' earlier rows alone.
    Each member gets a seed of its own from `random_state`, in place of any that `model` has.
    """

    def __init__(
        self,
        model: Any,
        n_estimators: int = 200,
        block: int | str | Blocks | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        nan_policy: str = "raise",
    ) -> None:
        self.model = model
        self.n_estimators = n_estimators
        self.block = block
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.nan_policy = nan_policy

    def fit(
        self,
        X: Container,
        y: ColumnLike,
        groups: ColumnLike = None,
        strata: ColumnLike = None,
        time: ColumnLike = None,
        weights: ColumnLike = None,
    ) -> Self:
        check_model(self.model)
        if is_pairwise(self.model):
            raise InputError("A precomputed kernel cannot be bagged. Give the model the features.")
        count = whole_number("n_estimators", self.n_estimators, 1, CANDIDATES)
        seed = resolve_seed(self.random_state, "random_state")
        data = self._read(X, y, groups=groups, strata=strata, time=time, weights=weights)
        labels = encode("y", data.y) if is_classifier(self.model) else None
        tally = OutOfBag(data, labels, seed)
        schemes, forward = _schemes(data, tally.target, seed, self.block), None
        design = data.design
        if design.time and (design.time.n_levels > 1 or not design.groups):
            forward = resolve_splits(_STRETCHES, data, seed, inner=True)
        bags = _Bags(self.model, data, labels, schemes, seed, forward)
        self._members = []
        for member, rows, outputs in bags.fits(count, self.n_jobs):
            self._members.append(member)
            tally.add(rows, outputs)

        self.estimators_ = [member.model for member in self._members]
        self.result_ = tally.result(schemes[0], forward is not None)
        self.oob_error_ = self.result_.oob_error
        self.oob_predictions_ = self.result_.oob_predictions
        if labels is None:
            self._calibration = tally.calibration()
        else:
            self.classes_ = labels.levels
        return self

    def predict(self, X: Container) -> Array:
        means = self._average(X)
        return self.classes_[means.argmax(axis=1)] if is_classifier(self.model) else means[:, 0]

    @available_if(lambda self: is_classifier(self.model))
    def predict_proba(self, X: Container) -> Floats:
        """The mean of the models' probabilities or, if they give none, their shares of the vote."""
        return self._average(X)

    def predict_interval(self, X: Container, confidence_level: float = 0.95) -> Interval:
        """Limits for the y of each new row, from a new group if there were groups.

        Jackknife+ typically covers at `confidence_level`, 1 - a, and guarantees 1 - 2a.
        """
        level = fraction("confidence_level", confidence_level)
        if is_classifier(self.model):
            raise InputError("predict_interval is for regressors. Use predict_proba.")
        X = features_for(self.model, predict_inputs(self, X, _as_features))
        pieces = np.array_split(np.arange(n_rows(X)), 1 + n_rows(X) * len(self._members) // 2**23)
        return Interval(*np.hstack([self._limits(take(X, rows), level) for rows in pieces]))

    def score(self, X: Container, y: Container, sample_weight: Container = None) -> float:
        """Accuracy or R², as for any scikit-learn model."""
        metric = accuracy_score if is_classifier(self.model) else r2_score
        return metric(y, self.predict(X), sample_weight=sample_weight)

    def _read(self, X: Container, y: ColumnLike, **roles: ColumnLike) -> Dataset:
        keeps_missing = self.nan_policy != "omit" or takes_missing(self.model)
        data = fit_inputs(self, X, y, _as_features, self.nan_policy, keeps_missing, **roles)
        is_dense = len(getattr(data.X, "shape", ())) == 2 and not is_sparse(data.X)
        if is_dense and not takes_missing(self.model, if_unsure=True):
            read_columns(data.X)  # names a missing value by its row here, not by its row in a bag
        if is_classifier(self.model):
            check_classification_targets(data.y)
        target = data.y if is_classifier(self.model) else numbers("y", data.y).astype(np.float64)
        return replace(data, X=features_for(self.model, data.X), y=target)

    def _limits(self, X: Container, level: float) -> Floats:
        predictions, calibration = np.hstack(list(self._outputs(X))), self._calibration

        def task(rows: range) -> Floats:
            return calibration.limits(predictions[rows], level)

        size, count = 16 * len(calibration.residuals), len(predictions)
        return np.hstack(list(run(task, count, compiled=True, n_jobs=self.n_jobs, item_bytes=size)))

    def _average(self, X: Container) -> Floats:
        X = features_for(self.model, predict_inputs(self, X, _as_features))
        return sum(self._outputs(X), np.zeros(1)) / len(self._members)

    def _outputs(self, X: Container) -> Iterator[Floats]:
        members = self._members

        def task(chunk: range) -> list[Floats]:
            return [members[bag].predict(X) for bag in chunk]

        for chunk in _run(task, len(members), self.model, X, self.n_jobs, "Predicting"):
            yield from chunk

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if is_classifier(self.model):
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        if hasattr(self.model, "__sklearn_tags__"):
            tags.input_tags.sparse = get_tags(self.model).input_tags.sparse
            tags.input_tags.allow_nan = takes_missing(self.model)
        return tags


@dataclass(frozen=True, eq=False)
class _Bags:
    model: Any
    data: Dataset
    labels: Labels | None
    schemes: list[Scheme]  # one, or one for each kind of crossed groups
    seed: int
    forward: Splits | None  # with time, since the rows that a bag left out lie amid its own

    def fits(self, count: int, n_jobs: int | None) -> Iterator[tuple[Member, Ints, Floats]]:
        """Each bag's model, the rows that it left out, and its outputs for them."""

        def task(chunk: range) -> list[tuple[Member, Ints, Floats]]:
            return [self._fit(bag) for bag in chunk]

        for chunk in _run(task, count, self.model, self.data.X, n_jobs, "Bagging"):
            yield from chunk

    def _fit(self, bag: int) -> tuple[Member, Ints, Floats]:
        draws = [scheme.rows(bag) for scheme in self.schemes]
        counts = np.array([np.bincount(own, minlength=len(self.data.y)) for own in draws])
        # With crossed groups, a row comes once for each pair of draws of its two groups.
        rows = (
            draws[0] if len(draws) == 1 else np.repeat(np.arange(len(self.data.y)), counts.prod(0))
        )
        # The first bag has checked the parameters.
        with sklearn.config_context(skip_parameter_validation=bag > 0 or None):
            member = self._member(bag, rows)
            if self.forward is not None:
                return member, *self._forecast(bag, rows, self.forward)
        out = np.flatnonzero(~counts.any(axis=0))
        return member, out, member.predict(take(self.data.X, out)) if len(out) else np.zeros((0, 1))

    def _forecast(self, bag: int, rows: Ints, forward: Splits) -> tuple[Ints, Floats]:
        """A stretch of time, and its outputs from a fit to the bag's earlier rows."""
        split = ~bag % len(forward)  # in turn, from the latest
        past, later = rows[np.isin(rows, forward.train(split))], forward.test(split)
        with suppress(ValueError):  # the model fitted the whole bag, but may need more rows
            if len(past):
                return later, self._member(bag, past).predict(take(self.data.X, later))
        return later[:0], np.zeros((0, 1))

    def _member(self, bag: int, rows: Ints) -> Member:
        return fit_member(self.model, self.data, self.labels, rows, self.seed << 32 | bag)


def _run(task: Any, count: int, model: Any, X: Container, n_jobs: int | None, label: str) -> Any:
    threaded = is_tree(model) and X.size >= _WORTH_THREADS
    size = CHUNK_BYTES if threaded else 8 * n_rows(X)
    return run(task, count, compiled=threaded, n_jobs=n_jobs, item_bytes=size, label=label)


def _schemes(
    data: Dataset, target: Array, seed: int, block: int | str | Blocks | None
) -> list[Scheme]:
    designs = data.design.one_way()[:2] if data.design.crossed else [data.design]
    return [_scheme(design, target, seed + at, block) for at, design in enumerate(designs)]


def _scheme(design: Design, target: Array, seed: int, block: int | str | Blocks | None) -> Scheme:
    units = design_units(design)
    if units.cell_sizes.max() < 2:
        raise InputError(
            f"There is only 1 sample to draw from (counting {units.noun}, within strata), so "
            "every bag would be the same. Give more data, or fewer strata."
        )

    def series() -> Floats:
        return (np.bincount(units.of_rows(np.arange(len(target))), target) / units.sizes)[:, None]

    return bootstrap_scheme(design, units, seed, block, series, bootknife=False)


def _as_features(X: Container) -> Container:
    """A table, or what else a model may take: a sparse matrix, or texts."""
    if is_sparse(X):
        return X.tocsr()
    if is_table(X):
        return accept("X", X)
    is_flat = isinstance(X, list) or len(getattr(X, "shape", ())) == 1
    return X if is_flat and isinstance(next(iter(X), None), str | dict) else as_table(X)
