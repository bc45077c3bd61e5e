"""Fitting a model to many bootstrap samples, scoring it out of bag, and predicting with it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np

from refold.data.containers import n_rows, take
from refold.data.dataset import Dataset
from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.labels import Labels
from refold.data.types import Array, Container, Floats, Ints, Mask
from refold.engine.run import run
from refold.engine.streams import Stream
from refold.inference.interval import Interval
from refold.models.adapter.many_fits import Failure, Refitter, fit_many
from refold.models.adapter.predictor import Predictor
from refold.models.bags import fit_member, member_outputs
from refold.models.families import family_of
from refold.results.bagging import BaggingResult
from refold.schemes.blocks import Blocks
from refold.schemes.bootstrap import bootstrap_scheme
from refold.schemes.resolve import resolve_splits
from refold.schemes.scheme import Scheme
from refold.schemes.splits import Splits
from refold.schemes.units import design_units
from refold.scoring.jackknife_plus import MOST_ROWS, Calibration
from refold.scoring.metrics import METRICS

T = TypeVar("T")
Block = int | Literal["auto"] | Blocks | None

_WORTH_THREADS = 5_000  # cells of X from which a tree spends most of its time outside the GIL
_STRETCHES = 5  # of time, which the bags take turns to forecast; the default of TimeSeriesSplit
_MOST_PREDICTIONS = 2**23  # of members for new rows, that are held at once: 64 MiB


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The fitted members. Its methods take X as `bags.features_for` returns it."""

    model: Any  # unfitted, as the user gave it
    members: list[Predictor]
    calibration: Calibration | None  # for a regressor's prediction intervals

    def average(self, X: Container, n_jobs: int | None) -> Floats:
        """The mean of the members' outputs: a column of values, or one for each class."""
        return sum(self._outputs(X, n_jobs), np.zeros(1)) / len(self.members)

    def interval(self, X: Container, level: float, n_jobs: int | None) -> Interval:
        n_pieces = 1 + n_rows(X) * len(self.members) // _MOST_PREDICTIONS
        pieces = np.array_split(np.arange(n_rows(X)), n_pieces)
        return Interval(*np.hstack([self._limits(take(X, rows), level, n_jobs) for rows in pieces]))

    def _limits(self, X: Container, level: float, n_jobs: int | None) -> Floats:
        predictions, calibration = np.hstack(list(self._outputs(X, n_jobs))), self.calibration
        assert calibration is not None

        def task(rows: range) -> Floats:
            return calibration.limits(predictions[rows], level)

        size, count = 16 * len(calibration.residuals), len(predictions)
        return np.hstack(list(run(task, count, compiled=True, n_jobs=n_jobs, item_bytes=size)))

    def _outputs(self, X: Container, n_jobs: int | None) -> Iterator[Floats]:
        members = self.members  # workers are sent these alone, without the calibration

        def predict(bag: int) -> Floats:
            return member_outputs(members[bag], X)

        return _for_each_bag(predict, len(members), self.model, X, n_jobs, "Predicting")


def fit_ensemble(
    model: Any,
    data: Dataset,
    labels: Labels | None,
    n_bags: int,
    block: Block,
    seed: int,
    n_jobs: int | None,
) -> tuple[Ensemble, BaggingResult]:
    """The members, and their error on the rows left out. `labels` is a classifier's target."""
    design, tally = data.design, OutOfBag(data, labels, seed)
    designs = design.one_way()[:2]
    schemes = [_scheme(each, tally.target, seed + way, block) for way, each in enumerate(designs)]
    forward = None
    if design.time and (design.time.n_levels > 1 or not design.groups):
        forward = resolve_splits(_STRETCHES, data, seed, inner=True)
    bags, members = _Bags(Refitter(model, seed), data, labels, schemes, forward), []
    for member, rows, outputs in _for_each_bag(bags.fit, n_bags, model, data.X, n_jobs, "Bagging"):
        members.append(member)
        tally.add(rows, outputs)
    ensemble = Ensemble(model, members, tally.calibration() if labels is None else None)
    return ensemble, tally.result(schemes[0], is_forward=forward is not None)


@dataclass(frozen=True, eq=False)
class _Bags:
    """What a worker needs to draw any bag and fit it."""

    refitter: Refitter
    data: Dataset
    labels: Labels | None
    schemes: list[Scheme]  # one, or one for each kind of crossed groups
    # With time, the rows that a bag left out lie amid those that it drew, so it forecasts instead.
    forward: Splits | None

    def fit(self, bag: int) -> tuple[Predictor, Ints, Floats]:
        """The bag's member, the rows that it is judged on, and its outputs for them."""
        count = len(self.data.y)
        draws = [scheme.rows(bag) for scheme in self.schemes]
        counts = np.array([np.bincount(drawn, minlength=count) for drawn in draws])
        # With crossed groups, a row comes once for each pair of draws of its two groups.
        rows = draws[0] if len(draws) == 1 else np.repeat(np.arange(count), counts.prod(axis=0))
        with self.refitter.checking_once():
            member = self._member(bag, rows)
        if self.forward is not None:
            return member, *self._forecast(bag, rows, self.forward)
        return member, *self._judged(member, np.flatnonzero(~counts.any(axis=0)))

    def _forecast(self, bag: int, rows: Ints, forward: Splits) -> tuple[Ints, Floats]:
        """A stretch of time, and its outputs from a second fit to the bag's earlier rows."""
        split = (-1 - bag) % len(forward)  # in turn, from the latest
        past, later = rows[np.isin(rows, forward.train(split))], forward.test(split)
        if len(past):
            # The model fitted the whole bag, but may need more rows than these.
            forecast = self.refitter.attempt(
                lambda: self._judged(self._member(bag, past), later), tolerated=ValueError
            )
            if not isinstance(forecast, Failure):
                return forecast
        return later[:0], np.zeros((0, 1))

    def _judged(self, member: Predictor, rows: Ints) -> tuple[Ints, Floats]:
        outputs = member_outputs(member, take(self.data.X, rows)) if len(rows) else np.zeros((0, 1))
        return rows, outputs

    def _member(self, bag: int, rows: Ints) -> Predictor:
        seed = self.refitter.seed << 32 | bag
        return fit_member(self.refitter.template, self.data, self.labels, rows, seed)


def _for_each_bag(
    work: Callable[[int], T], count: int, model: Any, X: Container, n_jobs: int | None, label: str
) -> Iterator[T]:
    """The work's result for each bag. Large trees share the cores even if `n_jobs` is unset."""
    on_threads = family_of(model).is_tree and X.size >= _WORTH_THREADS
    limits: Any = {"max_chunk": 1} if on_threads else {"item_bytes": 8 * n_rows(X)}
    return fit_many(work, count, n_jobs=n_jobs, label=label, on_threads=on_threads, **limits)


def _scheme(design: Design, target: Array, seed: int, block: Block) -> Scheme:
    units = design_units(design)
    if units.cell_sizes.max() < 2:
        raise InputError(
            f"There is only 1 sample to draw from (counting {units.noun}, within strata), so "
            "every bag would be the same. Give more data, or fewer strata."
        )

    def series() -> Floats:
        """The mean target at each time, whose dependence sets the length of the blocks."""
        return (np.bincount(units.of_rows(np.arange(len(target))), target) / units.sizes)[:, None]

    return bootstrap_scheme(design, units, seed, block, series, bootknife=False)


class OutOfBag:
    """For each row, the sum of the outputs of the models that left it out."""

    def __init__(self, data: Dataset, labels: Labels | None, seed: int) -> None:
        n, weights = len(data.y), data.design.weights
        self._data, self._labels, self._seed = data, labels, seed
        self._metric = METRICS["mse" if labels is None else "error"]
        self._weights = np.ones(n) if weights is None else weights
        self._losses, self._curve = np.zeros(n), list[float]()
        self.target = data.y if labels is None else labels.codes
        self._sums = np.zeros((n, 1 if labels is None else labels.n_levels))
        self._counts = np.zeros(n, int)
        # A random sample of the rows calibrates the prediction intervals.
        self._sample = Stream(seed, "calibration").generator().permutation(n)[:MOST_ROWS].copy()
        self._sample_out: list[Mask] = []  # for each bag, which of the sample it left out

    def add(self, rows: Ints, outputs: Floats) -> None:
        """Count in one model's outputs for the rows that it left out, and extend the curve."""
        before = self._counts[self._sample]
        self._sums[rows] += outputs
        self._counts[rows] += 1
        self._sample_out.append(self._counts[self._sample] > before)
        self._losses[rows] = self._metric.row_losses(self.target[rows], self._predictions(rows))
        weight = np.sum(self._weights, where=self._counts > 0)
        self._curve.append((self._weights * self._losses).sum() / weight if weight else np.nan)

    def calibration(self) -> Calibration:
        covered, design = self._counts[self._sample] > 0, self._data.design
        rows = self._sample[covered]
        groups = design.crossed or design.groups  # of two kinds, the fewer limit what is known
        return Calibration(
            np.array(self._sample_out)[:, covered],
            np.subtract(self.target[rows], self._predictions(rows), dtype=float),
            None if groups is None else groups.codes[rows],
            None if design.weights is None else design.weights[rows],
            None if design.time is None else design.time.codes[rows],
        )

    def result(self, scheme: Scheme, is_forward: bool) -> BaggingResult:
        data, covered = self._data, np.flatnonzero(self._counts)
        kept = np.arange(data.n_given) if data.kept is None else data.kept
        predictions = self._predictions(covered)
        if self._labels is not None:
            predictions = self._labels.levels[predictions]
        notes, drawn = list(data.notes), scheme.units.noun
        if len(covered) < len(kept):
            which = "were forecast from earlier times" if is_forward else "were ever out of bag"
            notes.append(
                f"The error is over the {len(covered):,} of {len(kept):,} rows that {which}."
            )
        if scheme.block_length:
            drawn = f"blocks of {scheme.block_length:,} {drawn}"
        if data.design.is_crossed:
            drawn = "both kinds of groups"
        if data.design.strata:
            drawn += " within strata"
        return BaggingResult(
            metric=self._metric.name,
            oob_error=float(self._curve[-1]),
            n_estimators=len(self._curve),
            n_rows=len(kept),
            n_covered=len(covered),
            oob_curve=np.array(self._curve),
            oob_predictions=_placed(predictions, kept[covered], data.n_given),
            seed=self._seed,
            path=f"refitting on draws of {drawn}",
            notes=tuple(notes),
            _y=_placed(data.y, kept, data.n_given),
            _new_data="later times" if is_forward else scheme.units.noun,
            _extent=data.extent,
        )

    def _predictions(self, rows: Ints) -> Array:
        if self._labels is None:
            return self._sums[rows, 0] / self._counts[rows]
        return self._sums[rows].argmax(axis=1)


def _placed(values: Array, rows: Ints, count: int) -> Array:
    """The values at these rows, and NaN at the others."""
    if len(rows) == count:
        return values.copy()
    full = np.full(count, np.nan, float if values.dtype.kind in "iuf" else object)
    full[rows] = values
    return full
