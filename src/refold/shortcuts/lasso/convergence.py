"""Which candidates scikit-learn's own solver would leave short of the optimum.

A weaker penalty is harder to solve. So the weakest is fitted to one split, and if it stops short,
bisection finds the first that does.
"""

import warnings
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import enet_path
from sklearn.pipeline import make_pipeline

from refold.data.dataset import Dataset
from refold.data.errors import is_real_number
from refold.data.types import Array, Container, Floats, Ints, Mask
from refold.models.adapter.many_fits import Failure, Refitter, fresh_copy
from refold.shortcuts.contract import Declined
from refold.shortcuts.iterative import STOPS_SHORT, has_converged, is_near
from refold.shortcuts.lasso.features import SplitFeatures
from refold.shortcuts.lasso.grid import PenaltyGrid
from refold.shortcuts.lasso.squares import SquaresProblem
from refold.shortcuts.lasso.training import Fits

QUICK_FIT = 10**5  # values; a real fit to so few takes a few milliseconds
_HASTY_TOLS = 1e-2, 1e-4  # the first is as near as `is_near` asks, which easy problems then are
_STRICTER = 10  # times nearer, for a solver that ran out of iterations
# A gap of this share of the held-out error moves the squared error by 0.25%, if they are unrelated.
_SHARE_OF_ERROR, _FEWEST_ERRORS = 0.05, 5
_MOST_OF_ERROR, _DEFAULT_TOL = 0.15, 1e-4  # that share moves it by 2%
_WIDEST_LOG_ODDS = 0.05  # a gap that changes a small probability, and its log loss, by 5%
_FIRST_SWEEPS, _MOST_SWEEPS = 10, 200  # between two looks at the solver's progress
_IN_PLAY = 0.7  # of the penalty; a term that is pulled less will not move before the next look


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

    @property
    def is_quick(self) -> bool:
        return len(self.features.places) * self.features.asked.shape[1] <= QUICK_FIT

    def gets_there_at_both_ends(self) -> bool:
        """Whether the solver does with the strongest and the weakest penalty that leave slopes."""
        is_telling = self.fits.coefficients[..., 1:].any(axis=(1, 2)) & ~self.fits.in_doubt
        is_telling = is_telling if is_telling.any() else ~self.fits.in_doubt
        paths = [members[is_telling[members]].tolist() for members, *_ in self.grid.paths]
        return all(self._gets_there(end) for path in paths for end in {*path[:1], *path[-1:]})

    def unvouched(self) -> Mask:
        """The candidates whose penalty is weaker than the last one of their path to get there."""

        def falls_short(candidate: int) -> bool:
            return not self._gets_there(candidate)

        is_short = np.zeros(len(self.grid.models), dtype=bool)
        for members, *_ in self.grid.paths:
            solved = members[~self.fits.in_doubt[members]].tolist()
            count = len(solved)
            if solved and falls_short(solved[-1]):
                count = bisect_left(solved, True, hi=count - 1, key=falls_short)
            first_short = members.tolist().index(solved[count - 1]) + 1 if count else 0
            is_short[members[first_short:]] = True
        return is_short

    @property
    def _compared(self) -> Floats:
        return self.features.asked[-len(self.target) :]

    @cached_property
    def _for_real_fit(self) -> tuple[list[Any], Dataset, Container]:
        return self.features.for_real_fit()

    def _gets_there(self, candidate: int) -> bool:
        model = self.grid.models[candidate]
        if self.problem and not self.is_quick and self._replay_gets_there(candidate):
            return True
        is_long = self.grid.is_stochastic and not self.is_quick
        for tol in _HASTY_TOLS if is_long and is_real_number(model.tol) else ():
            # The same steps are taken until it stops, so if this gets there, the model does too.
            hasty = fresh_copy(model).set_params(tol=tol)
            if 0 <= 10 * model.tol <= tol and self._fit_gets_there(hasty, candidate):
                return True
        return self._fit_gets_there(model, candidate)

    def _fit_gets_there(self, model: Any, candidate: int) -> bool:
        leading, data, asked = self._for_real_fit
        refitter = Refitter(make_pipeline(*leading, model) if leading else model, seed=0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the refits give it, if it matters
            fitted = refitter.attempt(refitter.fit, data)
        if isinstance(fitted, Failure):
            raise Declined("a split cannot be fitted") from fitted.error
        read = fitted.decision_function if self.grid.is_logistic else fitted.predict
        real = read(asked).reshape(len(self.features.asked), -1)[-len(self.target) :]
        if has_converged(fitted):
            return self._is_near(real, candidate) or self._is_within_tolerance(real, candidate)
        return self._is_near(real, candidate, _STRICTER)

    def _is_within_tolerance(self, real: Floats, candidate: int) -> bool:
        """Whether a regressor that met its own rule is as near as scikit-learn's default asks.

        On wide data that can be a few percent of the spread. It is allowed where refits are slow,
        and the rows are so few that it moves a score by much less than its standard error.
        """
        is_telling = self.n_tested >= _FEWEST_ERRORS and not self.grid.is_logistic
        if self.is_quick or not is_telling or self.grid.model.tol > _DEFAULT_TOL:
            return False
        optimal, tested = (
            self.fits.only(candidate).linear(self._compared)[0, 0],
            slice(self.n_tested),
        )
        # The mean squared error moves by about share² of itself, and its error is √(2 / rows).
        share = min(2 / np.sqrt(len(self.features.places)), _MOST_OF_ERROR)
        gap, error = (
            _root_mean_square((each - optimal)[tested]) for each in (real[:, 0], self.target)
        )
        return bool(gap <= share * error)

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
            widest = _SHARE_OF_ERROR * error if self.n_tested >= _FEWEST_ERRORS else np.inf
        return all(
            is_near(optimal[part] + gaps[part], optimal[part], least_spread)
            and _root_mean_square(gaps[part]) <= widest
            for part in parts
        )

    def _replay_gets_there(self, candidate: int) -> bool:
        """Run scikit-learn's coordinate descent from 0, on the terms that are already made.

        That takes the steps of a real fit, but can end as soon as it is near. If it never is, the
        real fit has the last word.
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
                return True
            if has_stopped:
                return self._is_within_tolerance(real, candidate)
            if not problem.training.is_gram:
                pulls = terms @ (target - coefficients[active] @ terms[active])
                is_pulled = np.abs(pulls) >= _IN_PLAY * model.alpha * model.l1_ratio
                moving = np.union1d(active, np.flatnonzero(is_pulled))
            n_sweeps = min(n_done, _MOST_SWEEPS)
        return False


def find_short(witnesses: Sequence[Witness], has_heavy_rows: bool) -> tuple[Mask, tuple[str, ...]]:
    """The candidates that only refits can score, and notes on them. It declines if that is all."""
    witness = min(witnesses, key=lambda each: each.fits.in_doubt.sum())
    if witness.fits.in_doubt.all():
        raise Declined("the optimum is not unique, or the solver need not reach it")
    if witness.grid.is_stochastic and has_heavy_rows:
        # saga's step takes no notice of weights, so it may fail at any penalty, in any split.
        are_there = all(each.gets_there_at_both_ends() for each in witnesses)
        is_short = np.full(len(witness.grid.models), not are_there)
    else:
        is_short = witness.unvouched()
    if (is_short | witness.fits.in_doubt).all():
        raise Declined(STOPS_SHORT)
    count = np.count_nonzero(is_short & ~witness.fits.in_doubt)
    note = (
        f"Refitted the {count:,} of {len(is_short):,} candidates with the weakest penalties, where "
        f"{STOPS_SHORT}. A smaller tol, a larger max_iter or scaled features may let it finish, "
        "and then they need no refits."
    )
    return is_short, (note,) if count else ()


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
