"""Permutation importance: how much worse the held-out score gets when features are shuffled."""

import math
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refold.data.containers import column_names, is_sparse, is_table, take, with_column
from refold.data.dataset import Dataset
from refold.data.errors import InputError, as_given, shown, whole_number
from refold.data.features import feature_names, feature_positions
from refold.data.limits import STORED_VALUES, within_limit
from refold.data.messages import keyword
from refold.data.types import Container, Floats, Ints
from refold.engine.streams import Stream
from refold.inference.interval import Interval, student
from refold.models.adapter.copies import seeded
from refold.models.adapter.fitting import model_name, plain_features, runs_users_code
from refold.models.adapter.many_fits import Failure, attempt, fit_many
from refold.models.adapter.parts import is_pairwise
from refold.procedures.validation.options import check_directed
from refold.procedures.validation.outputs import OutputReader
from refold.procedures.validation.refit import Attempt
from refold.procedures.validation.validation import Validation
from refold.results.diagnosis import Importance
from refold.results.result import one_or_many
from refold.schemes.splits import Reference, Splits
from refold.scoring.heldout import Clusters, Prediction, Truth
from refold.scoring.score_intervals import error_of_gap
from refold.scoring.scores import Score

# By default the shuffles are repeated up to 5 times, as in scikit-learn, but only until there are
# this many predictions for each feature. The interval allows for the noise of the shuffles.
_MOST_REPEATS, _AMPLE_PREDICTIONS = 5, 100_000


def measure_importance(
    model: Any, validation: Validation, features: Any, n_repeats: int | None
) -> Importance:
    """Fit each split once, and have its model predict the test rows with each set shuffled."""
    for metric in validation.metrics:
        check_directed(metric, "Features cannot be ranked by")
    model, data = seeded(model, validation.seed), validation.data
    sets = _feature_sets(features, model, data)
    n_tested = len(validation.splits.test_rows)
    if n_repeats is None:
        n_repeats = min(math.ceil(_AMPLE_PREDICTIONS / n_tested), _MOST_REPEATS)
    n_repeats = whole_number("n_resamples", n_repeats, 1, STORED_VALUES)
    remedy = f"Name fewer {keyword('features')}, or give a smaller {keyword('n_resamples')}."
    within_limit(
        "Features × shuffles × rows", len(sets) * n_repeats * n_tested, STORED_VALUES, remedy
    )

    reader = OutputReader(data, validation.metrics, validation.classes)
    if not reader.scores_models:
        data = replace(data, X=plain_features([model], data.X))
    validation = replace(validation, data=data, keep=frozenset({"models"}))
    outcome, scores = validation.assess(model)
    shuffles = _Shuffles.of(validation.truth, validation.splits, n_repeats)
    # Without reference rows the variance is doubled. Forward splits need that, since their early
    # fits rely on other features than the fit to all the past does.
    is_measured = not (reader.scores_models or data.design.is_series)
    reference = validation.for_intervals().reference if is_measured else None
    repeated = replace(validation.on(shuffles.splits), reference=reference)
    models, asked = scores[0].prediction.models, (data.X, [[], *sets.values()], reader)
    predictions = shuffles.predict(models, *asked, validation.n_jobs)
    if reference:  # whose rows show how unstable each gap is, as they do for `compare`
        common = _Shuffles.of_reference(reference, validation.splits, validation.seed)
        tables = common.predict([models[k] for k in reference.splits], *asked, validation.n_jobs)
        predictions = list(map(_with_reference, predictions, tables))

    def scored(name: str | None, prediction: Attempt) -> list[Score]:
        found = repeated.scores(prediction)
        if isinstance(found, Failure):
            raise InputError(
                f"With {shown(name)} shuffled, {model_name(model)} could not be scored. "
                f"{found.reason} If some features only make sense together, give them as one set."
            )
        return found

    gaps = [_Gap(score, shuffles.donors) for score in scored(None, predictions[0])]
    rows = [
        [gap.to(score, validation.level) for gap, score in zip(gaps, scored(*pair), strict=True)]
        for pair in zip(sets, predictions[1:], strict=True)
    ]
    value, error, low, high = map(one_or_many, np.moveaxis(np.array(rows), -1, 0))
    return Importance(
        names=tuple(sets),
        metrics=validation.names,
        estimate=value,
        standard_error=error,
        confidence_interval=Interval(low, high),
        confidence_level=validation.level,
        score=one_or_many(np.array([score.value for score in scores])),
        n_resamples=n_repeats,
        scheme=validation.scheme,
        seed=validation.seed,
        path="refitting (one fit for each split, which predicts every shuffle)",
        notes=validation.notes(scores) + outcome.notes,
        _size=validation.size,
        _title=f"Importance to {model_name(model)}: {validation.title}",
    )


def _feature_sets(features: Any, model: Any, data: Dataset) -> dict[str, list[int]]:
    """The positions of the columns that are shuffled together, under the name of each set."""
    if len(getattr(data.X, "shape", ())) != 2 or is_pairwise(model):
        raise InputError(
            f"{keyword('X')} must be a table with a column for each feature, and not texts or a "
            "kernel. Give a frame, and let a pipeline turn its columns into the model's input."
        )
    names = list(map(str, feature_names(data)))
    if features is None:
        return {name: [position] for position, name in enumerate(names)}
    if isinstance(features, Mapping):
        sets = {str(k): feature_positions("features", v, data) for k, v in features.items()}
    else:
        is_one = isinstance(features, str) or not hasattr(features, "__iter__")
        found = [
            feature_positions("features", it, data) for it in ([features] if is_one else features)
        ]
        sets = {" + ".join(names[position] for position in each): each for each in found}
    if not (sets and all(sets.values())):
        given = as_given("features", features)
        raise InputError(f"{given} has an empty list. Name at least one feature, or leave it out.")
    return sets


@dataclass(frozen=True, eq=False)
class _Shuffles:
    """Several copies of each split, in which every test row borrows from another, its donor.

    Donors come from all the held-out rows, since a split of one row or group has no other values.
    """

    splits: Splits  # the copies of the first split, then those of the second, and so on
    donors: Ints  # for each of their test rows, the place among them of its donor
    n_repeats: int

    @classmethod
    def of(cls, truth: Truth, splits: Splits, n_repeats: int) -> "_Shuffles":
        chosen = np.repeat(np.arange(len(splits)), n_repeats)
        copies = splits.subset(chosen)
        repeat_of_place = np.repeat(np.arange(len(chosen)) % n_repeats, copies.sizes)
        donors = np.empty(len(repeat_of_place), dtype=np.intp)
        for repeat in range(n_repeats):
            generator = Stream(truth.seed, "importance").generator(repeat)
            places = np.flatnonzero(repeat_of_place == repeat)
            if truth.weights is None:
                donors[places] = generator.permutation(places)
            else:  # the borrowed values must have the weighted distribution
                donors[places] = generator.choice(places, len(places), p=truth.shares)
        return cls(copies, donors, n_repeats)

    @classmethod
    def of_reference(cls, reference: Reference, splits: Splits, seed: int) -> "_Shuffles":
        """One shuffle of the reference rows, which all the reference splits test."""
        count = len(reference.rows)
        order = Stream(seed, "reference donors").generator().permutation(count)
        return cls(reference.as_splits(splits), np.tile(order, len(reference.splits)), 1)

    def predict(
        self,
        models: Sequence[Any],
        X: Container,
        sets: list[list[int]],
        reader: OutputReader,
        n_jobs: int | None,
    ) -> list[Attempt]:
        """For each set of columns, the predictions of the copies' test rows with it shuffled."""
        rows, bounds = self.splits.test_rows, self.splits.bounds
        # Users' code may write to X, or let a row's output depend on the others. Without it, all
        # the copies of a split go in one call.
        is_users = reader.scores_models or any(map(runs_users_code, models))
        edges = bounds[:: 1 if is_users else self.n_repeats]

        def predict_one(item: int) -> list[Attempt]:
            span = slice(edges[item], edges[item + 1])
            model = models[item // self.n_repeats if is_users else item]
            tested, lent = take(X, rows[span]), take(X, rows[self.donors[span]])
            return [
                attempt(reader.read, model, deepcopy(each) if is_users else each, rows[span])
                for each in _each_shuffled(tested, lent, sets)
            ]

        by_item = fit_many(predict_one, len(edges) - 1, n_jobs=n_jobs, label="Shuffling")
        return list(map(_joined, zip(*by_item, strict=True)))


def _joined(parts: Any) -> Attempt:
    return next((it for it in parts if isinstance(it, Failure)), None) or Prediction.joined(parts)


def _with_reference(held_out: Attempt, table: Attempt) -> Attempt:
    if isinstance(held_out, Failure) or isinstance(table, Failure):
        return held_out
    return replace(held_out, reference=table)


def _each_shuffled(X: Container, donor: Container, sets: list[list[int]]) -> Iterator[Container]:
    """X with the donor's values in each set of columns, in turn. Each lasts until the next."""
    for columns in sets:
        if is_table(X) or is_sparse(X):
            yield _with_columns(X, donor, columns)
        else:  # copying a whole array would take as long as a quick model's predictions
            intact, X[:, columns] = X[:, columns], donor[:, columns]
            yield X
            X[:, columns] = intact


def _with_columns(X: Container, donor: Container, columns: list[int]) -> Container:
    """A copy of a table or sparse matrix, which has the donor's values in these columns."""
    if is_table(X):
        for name in map(column_names(X).__getitem__, columns):
            X = with_column(X, name, donor[name])
        return X
    is_lent = np.isin(np.arange(X.shape[1]), columns).reshape(1, -1)
    mixed = (X.multiply(~is_lent) + donor.multiply(is_lent)).tocsr()
    mixed.eliminate_zeros()  # to some libraries, a stored zero is not an absent one
    return mixed


class _Gap:
    """How much worse than the unshuffled score another is, on the same copies of the splits."""

    def __init__(self, intact: Score, donors: Ints) -> None:
        self._intact = intact
        # A row moves the gap when it is tested, and again when it lends its values. A scorer of
        # models has only splits for clusters, and its donors are not told apart.
        self._lenders = [
            Clusters(donors if way.codes is None else way.codes[donors], way.count)
            for way in (intact.metric.clusterings(intact.truth))
            if intact.metric.needs != "model"
        ]
        self._intact_influences = self._influences(intact)

    def _influences(self, score: Score) -> list[Floats]:
        """For each clustering, the influences on the score as it is shown."""
        influences = score.influences
        if self._lenders and score.freedom:
            pairs = zip(influences, self._lenders, strict=True)
            influences = [tested + score.influence(lenders) for tested, lenders in pairs]
        return [score.metric.derivative(score.loss) * each for each in influences]

    def to(self, shuffled: Score, level: float) -> tuple[float, float, float, float]:
        """The gap, its standard error and its limits."""
        intact = self._intact
        gap = (shuffled.value - intact.value) * (-1 if intact.metric.greater_is_better else 1)
        if not intact.freedom:
            return gap, math.nan, -math.inf, math.inf
        pairs = zip(self._influences(shuffled), self._intact_influences, strict=True)
        error, freedom = error_of_gap(intact, shuffled, [a - b for a, b in pairs])
        half_width = student(freedom, (1 - level) / 2) * error
        return gap + 0.0, error, gap - half_width, gap + half_width
