"""Which candidates scikit-learn's own solver would leave short of the optimum.

A weaker penalty is harder to solve. So the weakest is fitted to one split, and if it stops short,
bisection finds the first that does. On wide data it often stops only a little short, which may or
may not move its score. It is then put on trial: its refits to all the splits decide.
"""

import math
import warnings
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from refold.data.dataset import Dataset
from refold.data.errors import is_real_number
from refold.data.types import Array, Container, Floats, Ints
from refold.models.adapter.many_fits import Failure, Refitter, fresh_copy
from refold.shortcuts.contract import Declined
from refold.shortcuts.iterative import STOPS_SHORT, has_converged, is_near
from refold.shortcuts.lasso.features import AskedRows, SplitFeatures
from refold.shortcuts.lasso.grid import PenaltyGrid
from refold.shortcuts.lasso.replay import can_replay
from refold.shortcuts.lasso.squares import SquaresProblem
from refold.shortcuts.lasso.training import PathFits

QUICK_FIT = 10**5  # values; a real fit to so few takes a few milliseconds
_DEFAULT_TOL = 1e-4
_HASTY_TOLS = 1e-2, 1e-4  # the first is as near as `is_near` asks, which easy problems then are
_LOOSE_LOOKS = 6  # penalties that are checked along a path, if the tol is above the default
_STRICTER = 10  # times nearer, for a solver that ran out of iterations
# Gaps between a real fit's predictions and the optimum's, as shares of the held-out error. A gap
# moves the mean squared error by at most twice its share, and usually by under half of it.
_NEAR_SHARE, _BORDERLINE_SHARE = 0.01, 0.04
# A candidate on trial passes if its refits move its mean squared error by no more than the first
# share, and it loses to the best by the second, so that the choice lies among nearer ones.
_MOST_MOVED, _LEAST_BEHIND = 0.005, 0.02
_WIDEST_LOG_ODDS = 0.05  # a gap that changes a small probability, and its log loss, by 5%
_FIRST_SWEEPS, _MOST_SWEEPS = 10, 200  # between two looks at the solver's progress


class Reach(Enum):
    """How close a real fit comes to the optimum."""

    NEAR = auto()
    BORDERLINE = auto()  # a regressor that met its own rule, a little short
    SHORT = auto()
    UNFINISHED = auto()  # short, and out of iterations


@dataclass(frozen=True, eq=False)
class Witness:
    """One split, with the optimum for each candidate and what a real fit to it needs."""

    grid: PenaltyGrid
    features: SplitFeatures
    fits: PathFits
    # Fits are compared on the last of the asked rows: some that it tests, then some it trains on.
    target: Array
    n_tested: int
    problem: SquaresProblem | None  # a regressor's, unless its real fits are in single precision
    _reaches: dict[int, Reach] = field(default_factory=dict, init=False)

    @property
    def is_quick(self) -> bool:
        return len(self.features.places) * self.features.asked.table.shape[1] <= QUICK_FIT

    @property
    def _is_loose(self) -> bool:
        tol = self.grid.model.tol
        return is_real_number(tol) and tol > _DEFAULT_TOL

    def can_replay(self, candidate: int) -> bool:
        return self.problem is not None and can_replay(self.grid.models[candidate])

    def gets_there_at_both_ends(self) -> bool:
        """Whether the solver does with the strongest and the weakest penalty that leave slopes."""
        is_telling = self.fits.coefficients[..., 1:].any(axis=(1, 2)) & ~self.fits.in_doubt
        is_telling = is_telling if is_telling.any() else ~self.fits.in_doubt
        paths = [members[is_telling[members]].tolist() for members, *_ in self.grid.paths]
        return not any(self._falls_short(end) for path in paths for end in {*path[:1], *path[-1:]})

    def deserves_trial(self, path: Ints) -> bool:
        """Whether the weakest of a path is borderline, and passing could save slow refits."""
        if self.is_quick or self._is_loose or len(path) == 1 or self.fits.in_doubt[path[-1]]:
            return False
        return self._reach(int(path[-1])) is Reach.BORDERLINE

    def unvouched(self, path: Ints) -> Ints:
        """The candidates whose penalty is weaker than the last one of their path to get there."""
        solved = path[~self.fits.in_doubt[path]].tolist()
        count = len(solved)
        # A loose rule can be met sooner, and so further from the optimum, at a stronger penalty.
        stride = math.ceil(count / (_LOOSE_LOOKS if self._is_loose else 1)) or 1
        for start in range(0, count, stride):
            last = min(start + stride, count) - 1
            if self._falls_short(solved[last]):
                count = bisect_left(solved, True, start, last, key=self._falls_short)
                break
        return path[path.tolist().index(solved[count - 1]) + 1 if count else 0 :]

    @property
    def _compared(self) -> AskedRows:
        return self.features.asked[-len(self.target) :]

    @cached_property
    def _for_real_fit(self) -> tuple[Dataset, Container]:
        return self.features.for_real_fit()

    def _falls_short(self, candidate: int) -> bool:
        return self._reach(candidate) is not Reach.NEAR

    def _reach(self, candidate: int) -> Reach:
        if candidate not in self._reaches:
            if self.can_replay(candidate):
                reach = self._reach_of_replay(candidate)
            else:
                model = self.grid.models[candidate]
                reach = self._hasty_reach(candidate) or self._reach_of_fit(model, candidate)
            self._reaches[candidate] = reach
        return self._reaches[candidate]

    def _hasty_reach(self, candidate: int) -> Reach | None:
        """The reach of a slow fit by saga, if one with a looser tol shows it.

        That takes the same steps, but may stop sooner. One that stops short proves nothing.
        """
        if self.is_quick:
            return None
        model, final = self.grid.models[candidate], (Reach.NEAR, Reach.UNFINISHED)
        for tol in _HASTY_TOLS if self.grid.is_stochastic and is_real_number(model.tol) else ():
            hasty = fresh_copy(model).set_params(tol=tol)
            if (
                0 <= 10 * model.tol <= tol
                and (reach := self._reach_of_fit(hasty, candidate)) in final
            ):
                return reach
        return None

    def _reach_of_fit(self, model: Any, candidate: int) -> Reach:
        (data, asked), refitter = self._for_real_fit, Refitter(model, seed=0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the refits give it, if it matters
            fitted = refitter.attempt(refitter.fit, data)
        if isinstance(fitted, Failure):
            raise Declined("a split cannot be fitted") from fitted.error
        read = fitted.decision_function if self.grid.is_logistic else fitted.predict
        real = read(asked).reshape(len(self.features.asked), -1)[-len(self.target) :]
        return self._reach_of_end(real, candidate, has_converged(fitted))

    def _reach_of_end(self, real: Floats, candidate: int, is_converged: bool) -> Reach:
        """The reach of a finished fit, from its linear predictors of the compared rows."""
        if not is_converged:
            return Reach.NEAR if self._is_near(real, candidate, _STRICTER) else Reach.UNFINISHED
        if self._is_near(real, candidate):
            return Reach.NEAR
        if self.grid.is_logistic:
            return Reach.SHORT
        optimal = self.fits.only(candidate).linear(self._compared)[0, 0]
        gap, error = ((each - optimal)[: self.n_tested] for each in (real[:, 0], self.target))
        is_borderline = _root_mean_square(gap) <= _BORDERLINE_SHARE * _root_mean_square(error)
        return Reach.BORDERLINE if is_borderline else Reach.SHORT

    def _is_near(self, real: Floats, candidate: int, times: int = 1) -> bool:
        """Whether linear predictors of the compared rows, as (rows, outputs), are the optimum's."""
        optimal = self.fits.only(candidate).linear(self._compared)[0].T
        if real.shape[1] > 1:  # only the differences between classes matter
            real, optimal = (each - each.mean(axis=1, keepdims=True) for each in (real, optimal))
        gaps = (real - optimal) * times
        parts = slice(self.n_tested), slice(self.n_tested, None)
        least_spread, widest = 1.0, _WIDEST_LOG_ODDS
        if not self.grid.is_logistic:
            least_spread = float(self.target.std())
            error = max(_root_mean_square((optimal[:, 0] - self.target)[part]) for part in parts)
            widest = _NEAR_SHARE * error
        return all(
            is_near(optimal[part] + gaps[part], optimal[part], least_spread)
            and _root_mean_square(gaps[part]) <= widest
            for part in parts
        )

    def _reach_of_replay(self, candidate: int) -> Reach:
        """Follow the model's solver. Where that is slow, it can end as soon as it is near."""
        problem, model = self.problem, self.grid.models[candidate]
        assert problem is not None
        replay = problem.replay(model)
        replay.advance(model.max_iter if self.is_quick else _FIRST_SWEEPS)
        while True:
            real = problem.fits_of([replay.coefficients]).linear(self._compared)[0].T
            if replay.is_over:
                return self._reach_of_end(real, candidate, replay.has_converged)
            has_time = _STRICTER * replay.n_sweeps <= model.max_iter
            if self._is_near(real, candidate, 1 if has_time else _STRICTER):
                return Reach.NEAR
            replay.advance(min(replay.n_sweeps, _MOST_SWEEPS))


class Screening:
    """The candidates that only refits can score.

    Making one declines if that is all of them, unless replays can take the place of the refits.
    """

    def __init__(self, witnesses: Sequence[Witness], has_heavy_rows: bool) -> None:
        witness = min(witnesses, key=lambda each: each.fits.in_doubt.sum())
        self._in_doubt, self.can_replay = witness.fits.in_doubt, witness.can_replay
        if self._in_doubt.all():
            raise Declined("the optimum is not unique, or the solver need not reach it")
        self.is_short = np.zeros(len(self._in_doubt), dtype=bool)
        self.on_trial: dict[int, tuple[Witness, Ints]] = {}  # the weakest of a path, and the path
        if witness.grid.is_stochastic and has_heavy_rows:
            # saga's step takes no notice of weights, so it may fail at any penalty, in any split.
            self.is_short[:] = not all(each.gets_there_at_both_ends() for each in witnesses)
        else:
            for path, *_ in witness.grid.paths:
                if witness.deserves_trial(path):
                    self.on_trial[int(path[-1])] = witness, path
                else:
                    self.is_short[witness.unvouched(path)] = True
        self.vouches_for_none = bool((self.is_short | self._in_doubt).all())
        if self.vouches_for_none and not all(map(self.can_replay, range(len(self.is_short)))):
            raise Declined(STOPS_SHORT)

    def judge(
        self, candidate: int, real: Floats, optima: Floats, y: Floats, weights: Floats
    ) -> None:
        """End a trial, given the held-out predictions of its refits and of every optimum."""
        witness, path = self.on_trial.pop(candidate)
        losses, gap = (optima - y) ** 2 @ weights, (real - optima[candidate]) ** 2 @ weights
        loss = losses[candidate]  # NaN if some split is in doubt, which fails the trial
        has_passed = (
            gap <= _BORDERLINE_SHARE**2 * loss
            and abs((real - y) ** 2 @ weights - loss) <= _MOST_MOVED * loss
            and (losses < (1 - _LEAST_BEHIND) * loss).any()
        )
        if not has_passed:
            self.is_short[witness.unvouched(path)] = True

    @property
    def notes(self) -> tuple[str, ...]:
        count = np.count_nonzero(self.is_short & ~self._in_doubt)
        note = (
            f"Refitted the {count:,} of {len(self.is_short):,} candidates with the weakest "
            f"penalties, where {STOPS_SHORT}. A smaller tol, a larger max_iter or scaled features "
            "may let it finish, and then they need no refits."
        )
        return (note,) if count and not self.vouches_for_none else ()


def _root_mean_square(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))
