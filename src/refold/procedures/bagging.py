"""Fitting a model to many bootstrap samples, and predicting with all the fits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np

from refold.data.containers import n_rows, take
from refold.data.dataset import Dataset
from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.labels import Labels
from refold.data.types import Array, Container, Floats, Ints
from refold.engine.run import run
from refold.inference.interval import Interval
from refold.models.adapter.many_fits import Failure, Refitter, fit_many
from refold.models.adapter.predictor import Predictor
from refold.models.bags import fit_member, member_outputs
from refold.models.families import family_of
from refold.procedures.out_of_bag import OutOfBag
from refold.results.bagging import BaggingResult
from refold.schemes.blocks import Blocks
from refold.schemes.bootstrap import bootstrap_scheme
from refold.schemes.resolve import resolve_splits
from refold.schemes.scheme import Scheme
from refold.schemes.splits import Splits
from refold.schemes.units import design_units
from refold.scoring.jackknife_plus import Calibration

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
    *,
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
        if not len(rows):
            return rows, np.zeros((0, 1))
        return rows, member_outputs(member, take(self.data.X, rows))

    def _member(self, bag: int, rows: Ints) -> Predictor:
        seed = self.refitter.seed << 32 | bag
        return fit_member(self.refitter.template, self.data, self.labels, rows, seed)


def _for_each_bag(
    work: Callable[[int], T], count: int, model: Any, X: Container, n_jobs: int | None, label: str
) -> Iterator[T]:
    """The work's result for each bag. Large trees share the cores even if `n_jobs` is unset."""
    on_threads = family_of(model).is_tree and X.size >= _WORTH_THREADS
    return fit_many(
        work,
        count,
        n_jobs=n_jobs,
        label=label,
        on_threads=on_threads,
        item_bytes=8 * n_rows(X),
        max_chunk=1 if on_threads else None,
    )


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
