"""Fitting a model to many bootstrap samples, scoring it out of bag, and predicting with it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np

from refold.data.containers import n_rows, take
from refold.data.dataset import Dataset
from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.labels import Labels
from refold.data.messages import keyword
from refold.data.size import DataSize
from refold.data.types import Array, Container, Floats, Ints, Mask
from refold.engine.run import run
from refold.engine.streams import Stream
from refold.inference.interval import Interval, student
from refold.inference.variance import effective_count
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
from refold.scoring.heldout import Clusters
from refold.scoring.metrics import METRICS

T = TypeVar("T")
Block = int | Literal["auto"] | Blocks | None

_WORTH_THREADS = 5_000  # cells of X from which a tree spends most of its time outside the GIL
# The bags take turns to forecast this many stretches of time, the default of scikit-learn's
# TimeSeriesSplit. Five sixths of the times then get a forecast, each from 40 of the default 200
# bags. Breiman (1996, section 6.2) found little gain beyond 25.
_STRETCHES = 5
_MOST_PREDICTIONS = 2**23  # of members for new rows, that are held at once: 64 MiB
# A random sample of the rows calibrates as validly as all of them. With this many, coverage of
# 95% has a standard error of √(0.95 · 0.05 / 20,000), which is 0.15 points.
_MOST_SAMPLED = 20_000


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The fitted members. Its methods take X as `bags.features_for` returns it."""

    model: Any  # unfitted, as the user gave it
    members: list[Predictor]
    calibration: "Calibration | None"  # for a regressor's prediction intervals

    def average(self, X: Container, n_jobs: int | None) -> Floats:
        """The mean of the members' outputs: a column of values, or one for each class."""
        return sum(self._outputs(X, n_jobs), np.zeros(1)) / len(self.members)

    def interval(self, X: Container, level: float, n_jobs: int | None) -> Interval:
        """The prediction limits of each row, which are found for a piece of X at a time."""
        assert self.calibration is not None
        limits, n_pieces = [], 1 + n_rows(X) * len(self.members) // _MOST_PREDICTIONS
        for rows in np.array_split(np.arange(n_rows(X)), n_pieces):
            predictions = np.hstack(list(self._outputs(take(X, rows), n_jobs)))
            limits += self.calibration.limits(predictions, level, n_jobs)
        return Interval(*np.hstack(limits))

    def _outputs(self, X: Container, n_jobs: int | None) -> Iterator[Floats]:
        members = self.members  # workers are sent these alone, without the calibration

        def predict(bag: int) -> Floats:
            return member_outputs(members[bag], X)

        return _for_each_bag(predict, len(members), self.model, X, n_jobs, "Predicting")


def fit_ensemble(bags: "Bags", count: int, n_jobs: int | None) -> tuple[Ensemble, BaggingResult]:
    """A member for each of this many bags, and their error on the rows left out."""
    model, tally, members = bags.model, OutOfBag(bags), []
    fits = _for_each_bag(bags.fit, count, model, bags.data.X, n_jobs, "Bagging")
    for member, rows, outputs in fits:
        members.append(member)
        tally.add(rows, outputs)
    return Ensemble(model, members, None if bags.labels else tally.calibration()), tally.result()


class Bags:
    """What a worker needs to draw any bag and fit it. `labels` is a classifier's target."""

    def __init__(self, model: Any, data: Dataset, labels: Labels | None, block: Block, seed: int):
        self.model, self.data, self.labels, self.seed = model, data, labels, seed
        self.refitter, design = Refitter(model, seed), data.design
        self.target = data.y if labels is None else labels.codes
        ways = enumerate(design.one_way()[:2])  # one, or one for each kind of crossed groups
        self.schemes = [_scheme(each, self.target, seed + way, block) for way, each in ways]
        # With time, the rows that a bag left out lie amid those that it drew, so it forecasts.
        forecasts = design.time and (design.time.n_levels > 1 or not design.groups)
        self.forward = resolve_splits(_STRETCHES, data, seed, inner=True) if forecasts else None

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
        return fit_member(self.model, self.data, self.labels, rows, self.seed << 32 | bag)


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

    def __init__(self, bags: Bags) -> None:
        self._bags, labels = bags, bags.labels
        n, weights, seed = len(bags.target), bags.data.design.weights, bags.seed
        self._metric = METRICS["mse" if labels is None else "error"]
        self._weights = np.ones(n) if weights is None else weights
        self._losses, self._curve = np.zeros(n), list[float]()
        self._sums = np.zeros((n, 1 if labels is None else labels.n_levels))
        self._counts = np.zeros(n, int)
        # A random sample of the rows calibrates the prediction intervals.
        self._sample = Stream(seed, "calibration").generator().permutation(n)[:_MOST_SAMPLED].copy()
        self._sample_out: list[Mask] = []  # for each bag, which of the sample it left out

    def add(self, rows: Ints, outputs: Floats) -> None:
        """Count in one model's outputs for the rows that it left out, and extend the curve."""
        before = self._counts[self._sample]
        self._sums[rows] += outputs
        self._counts[rows] += 1
        self._sample_out.append(self._counts[self._sample] > before)
        self._losses[rows] = self._metric.row_losses(self._bags.target[rows], self._predicted(rows))
        weight = np.sum(self._weights, where=self._counts > 0)
        self._curve.append((self._weights * self._losses).sum() / weight if weight else np.nan)

    def calibration(self) -> "Calibration":
        covered, design = self._counts[self._sample] > 0, self._bags.data.design
        rows = self._sample[covered]
        groups = design.crossed or design.groups  # of two kinds, the fewer limit what is known
        return Calibration(
            np.array(self._sample_out)[:, covered],
            np.subtract(self._bags.target[rows], self._predicted(rows), dtype=float),
            None if groups is None else groups.codes[rows],
            None if design.weights is None else design.weights[rows],
            None if design.time is None else design.time.codes[rows],
        )

    def result(self) -> BaggingResult:
        bags, data, covered = self._bags, self._bags.data, np.flatnonzero(self._counts)
        scheme, is_forward = bags.schemes[0], bags.forward is not None
        kept = np.arange(data.n_given) if data.kept is None else data.kept
        predicted = self._predicted(covered)
        predictions = predicted if bags.labels is None else bags.labels.levels[predicted]
        notes, drawn = list(data.notes), scheme.units.noun
        if len(covered) < len(kept):
            how = "forecast from earlier times" if is_forward else "ever out of bag"
            share = f"{len(covered):,} of {len(kept):,} rows"
            notes.append(f"The error is over the {share} that were {how}.")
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
            seed=bags.seed,
            path=f"refitting on draws of {drawn}",
            notes=tuple(notes),
            _y=_placed(data.y, kept, data.n_given),
            _new_data="later times" if is_forward else scheme.units.noun,
            _extent=data.extent,
            _size=DataSize.of(data.design),
        )

    def _predicted(self, rows: Ints) -> Array:
        if self._bags.labels is None:
            return self._sums[rows, 0] / self._counts[rows]
        return self._sums[rows].argmax(axis=1)


def _placed(values: Array, rows: Ints, count: int) -> Array:
    """The values at these rows, and NaN at the others."""
    if len(rows) == count:
        return values.copy()
    full = np.full(count, np.nan, float if values.dtype.kind in "iuf" else object)
    full[rows] = values
    return full


@dataclass(frozen=True, eq=False)
class Calibration:
    """The rows that some bag left out, whose residuals set the width of prediction intervals.

    The method is the jackknife+-after-bootstrap (Kim, Xu and Barber, 2020). With groups, each group
    counts once and shares its mass among its rows (Lee, Barber and Willett). Sampling weights make
    the masses unequal, and the rows or groups then count as fewer.
    """

    out_of_bag: Mask  # (bags, rows)
    residuals: Floats  # out of bag
    groups: Ints | None
    weights: Floats | None
    times: Ints | None

    def limits(self, predictions: Floats, level: float, n_jobs: int | None) -> list[Floats]:
        """Chunks of low and high limits, given each bag's predictions as (new rows, bags)."""
        misses = abs(self.residuals) * self._widening(level)

        def task(rows: range) -> Floats:
            # For each new row and each old row, the mean of the models that never saw the old one.
            means = predictions[rows] @ self.out_of_bag / self.out_of_bag.sum(axis=0)
            low, high = -self._upper(misses - means, level), self._upper(misses + means, level)
            return np.array([low, high])

        size = 16 * len(misses)
        return list(run(task, len(predictions), compiled=True, n_jobs=n_jobs, item_bytes=size))

    def _widening(self, level: float) -> float:
        """The factor on the residuals that allows for having seen only a few times.

        The rows of one time share its shock. That part of the squared error gets Student's limit
        for a new draw, in place of the normal one.
        """
        if self.times is None or not len(self.times):
            return 1.0
        weights = np.ones(len(self.times)) if self.weights is None else self.weights
        part, count = Clusters.of(self.times).shared_part(self.residuals, weights / weights.sum())
        tail = (1 - level) / 2
        return math.sqrt(1 + part * ((student(count, tail) / student(math.inf, tail)) ** 2 - 1))

    @cached_property
    def _masses(self) -> Floats | None:
        """Each row's part of Kish's effective number of rows or groups. None if each has 1."""
        if (self.groups is None and self.weights is None) or not len(self.residuals):
            return None
        units = np.arange(len(self.residuals)) if self.groups is None else self.groups
        masses = (1.0 if self.weights is None else self.weights) / np.bincount(units)[units]
        total = masses.sum()
        return masses / total * effective_count(np.bincount(units, masses)) if total else masses

    def _upper(self, values: Floats, level: float) -> Floats:
        """The conformal quantile of each row of `values`, which it may reorder."""
        count = len(self.residuals) if self._masses is None else self._masses.sum()
        needed = level * (count + 1) - 1e-9
        if needed > count:
            noun = "rows" if self.groups is None else "groups"
            weighted = "" if self.weights is None else ", given their weights"
            raise InputError(
                f"A prediction interval at {keyword('confidence_level', level)} needs "
                f"{math.ceil(level / (1 - level) - 1e-9):,} {noun} out of bag, and there are "
                f"{int(count + 1e-9):,}{weighted}. "
                "Lower the level, or add data or estimators."
            )
        if self._masses is None:
            values.partition(math.ceil(needed) - 1, axis=1)
            return values[:, math.ceil(needed) - 1]
        order, each = values.argsort(axis=1), np.arange(len(values))
        short = self._masses[order].cumsum(axis=1)[:, :-1] < needed
        return values[each, order[each, short.sum(axis=1)]]
