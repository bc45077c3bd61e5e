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
from sklearn.linear_model import enet_path

from refold.data.dataset import Dataset
from refold.data.errors import is_real_number
from refold.data.types import Array, Container, Floats, Ints
from refold.models.adapter.many_fits import Failure, Refitter, fresh_copy
from refold.shortcuts.contract import Declined
from refold.shortcuts.iterative import STOPS_SHORT, has_converged, is_near
from refold.shortcuts.lasso.features import SplitFeatures
from refold.shortcuts.lasso.grid import PenaltyGrid
from refold.shortcuts.lasso.squares import SquaresProblem
from refold.shortcuts.lasso.training import Fits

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
_IN_PLAY = 0.7  # of the penalty; a term that is pulled less will not move before the next look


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
    fits: Fits
    # Fits are compared on the last of the asked rows: some that it tests, then some it trains on.
    target: Array
    n_tested: int
    problem: SquaresProblem | None  # to replay a regressor's solver on, if that takes its steps
    _reaches: dict[int, Reach] = field(default_factory=dict, init=False)

    @property
    def is_quick(self) -> bool:
        return len(self.features.places) * self.features.asked.shape[1] <= QUICK_FIT

    @property
    def _is_loose(self) -> bool:
        tol = self.grid.model.tol
        return is_real_number(tol) and tol > _DEFAULT_TOL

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
    def _compared(self) -> Floats:
        return self.features.asked[-len(self.target) :]

    @cached_property
    def _for_real_fit(self) -> tuple[Dataset, Container]:
        return self.features.for_real_fit()

    def _falls_short(self, candidate: int) -> bool:
        return self._reach(candidate) is not Reach.NEAR

    def _reach(self, candidate: int) -> Reach:
        if candidate not in self._reaches:
            model, reach = self.grid.models[candidate], self._quick_reach(candidate)
            self._reaches[candidate] = reach or self._reach_of_fit(model, candidate)
        return self._reaches[candidate]

    def _quick_reach(self, candidate: int) -> Reach | None:
        """The reach of a slow fit, if a cheaper run of its solver shows it.

        Those runs take the same steps, but may stop sooner. One that stops short proves nothing.
        """
        if self.is_quick:
            return None
        model, final = self.grid.models[candidate], (Reach.NEAR, Reach.UNFINISHED)
        if self.problem and (reach := self._reach_of_replay(candidate)) in final:
            return reach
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
        if not has_converged(fitted):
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
        """Run scikit-learn's coordinate descent from 0, on the terms that are already made.

        That takes the steps of a real fit, but can end as soon as it is near.
        """
        problem, model = self.problem, self.grid.models[candidate]
        assert problem is not None
        terms, target = problem.training.matrix[1:], problem.target
        coefficients, moving = np.zeros(len(terms)), np.arange(len(terms))
        n_done, n_sweeps = 0, _FIRST_SWEEPS
        while n_done < model.max_iter:
            n_sweeps = min(n_sweeps, model.max_iter - n_done)
            coefficients[moving], n_taken = _sweep(problem, model, moving, coefficients, n_sweeps)
            n_done, has_stopped = n_done + n_sweeps, n_taken < n_sweeps
            active = np.flatnonzero(coefficients)
            asked = problem.training.terms.at(self._compared, np.append(0, 1 + active))
            real = (problem.offset + coefficients[active] @ asked[1:])[:, np.newaxis]
            has_time = has_stopped or _STRICTER * n_done <= model.max_iter
            if self._is_near(real, candidate, 1 if has_time else _STRICTER):
                return Reach.NEAR
            if has_stopped:
                return Reach.SHORT
            if not problem.training.is_gram:
                pulls = terms @ (target - coefficients[active] @ terms[active])
                is_pulled = np.abs(pulls) >= _IN_PLAY * model.alpha * model.l1_ratio
                moving = np.union1d(active, np.flatnonzero(is_pulled))
            n_sweeps = min(n_done, _MOST_SWEEPS)
        return Reach.UNFINISHED


class Screening:
    """The candidates that only refits can score. Making one declines if that is all of them."""

    def __init__(self, witnesses: Sequence[Witness], has_heavy_rows: bool) -> None:
        witness = min(witnesses, key=lambda each: each.fits.in_doubt.sum())
        self._in_doubt = witness.fits.in_doubt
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
        if (self.is_short | self._in_doubt).all():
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
        return (note,) if count else ()


def _root_mean_square(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _sweep(
    problem: SquaresProblem, model: Any, moving: Ints, start: Floats, count: int
) -> tuple[Floats, int]:
    """The moving coefficients after at most `count` sweeps, and the number that were made."""
    matrix = problem.training.matrix
    products: dict[str, Any] = {"precompute": False}
    if problem.training.is_gram:
        # Beside cross-products, the solver reads only the target's length and the shape of X.
        X, y = np.zeros((1, len(moving))), np.array([problem.size])
        products = {"precompute": np.ascontiguousarray(matrix[1:, 1:]), "Xy": problem.target[1:]}
    else:
        X, y = (matrix[1:] if len(moving) == len(start) else matrix[1 + moving]).T, problem.target
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        _, found, _, (n_taken,) = enet_path(
            X,
            y,
            l1_ratio=model.l1_ratio,
            alphas=[model.alpha / len(y)],  # it multiplies by the rows, which are weighted already
            coef_init=start[moving],
            positive=bool(model.positive),
            check_input=False,
            return_n_iter=True,
            tol=model.tol,
            max_iter=count,
            selection=model.selection,
            random_state=0,
            **products,
        )
    return found[:, 0], n_taken
