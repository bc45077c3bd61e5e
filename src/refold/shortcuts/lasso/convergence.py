"""Which candidates scikit-learn's own solver would leave short of the optimum.

A weaker penalty is harder to solve. So the weakest is fitted to one split, and if it stops short,
bisection finds the first that does.
"""

import warnings
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import enet_path
from sklearn.pipeline import make_pipeline

from refold.data.dataset import Dataset
from refold.data.errors import is_real_number
from refold.data.types import Container, Floats, Ints, Mask
from refold.models.adapter.many_fits import Failure, Refitter, fresh_copy
from refold.shortcuts.contract import Declined
from refold.shortcuts.iterative import has_converged, is_near
from refold.shortcuts.lasso.features import SplitFeatures
from refold.shortcuts.lasso.grid import PenaltyGrid
from refold.shortcuts.lasso.squares import SquaresProblem
from refold.shortcuts.lasso.training import Fits

QUICK_FIT = 10**5  # values; a real fit to so few takes a few milliseconds
_HASTY_TOLS = 1e-2, 1e-4  # the first is as near as `is_near` asks, which easy problems then are
_STRICTER = 10  # times nearer, for a solver that ran out of iterations
# A gap of this share of the held-out error moves the squared error by 0.25%, if they are unrelated.
_SHARE_OF_ERROR = 0.05
_FIRST_SWEEPS, _MOST_SWEEPS = 10, 200  # between two looks at the solver's progress
_IN_PLAY = 0.7  # of the penalty; a term that is pulled less will not move before the next look


@dataclass(frozen=True, eq=False)
class Witness:
    """One split, with the optimum for each candidate and what a real fit to it needs."""

    grid: PenaltyGrid
    features: SplitFeatures
    fits: Fits
    parts: list[slice]  # of the asked rows: some that it tests, and some that it trains on
    problem: SquaresProblem | None  # to replay a regressor's solver on, if that takes its steps

    @property
    def is_quick(self) -> bool:
        return len(self.features.places) * self.features.asked.shape[1] <= QUICK_FIT

    def gets_there_at_both_ends(self) -> bool:
        """Whether a classifier does, with the strongest and the weakest penalty that are solved."""
        is_telling = self.fits.coefficients[..., 1:].any(axis=(1, 2)) & ~self.fits.in_doubt
        is_telling = is_telling if is_telling.any() else ~self.fits.in_doubt
        paths = [members[is_telling[members]].tolist() for members, *_ in self.grid.paths]
        return all(
            self._gets_there(end, np.inf) for path in paths for end in {*path[:1], *path[-1:]}
        )

    def stopping_short(self, errors: Callable[[int], float]) -> Mask:
        """The candidates to refit. `errors(candidate)` is its root mean squared held-out error."""
        is_short = np.zeros(len(self.grid.models), dtype=bool)
        for members, *_ in self.grid.paths:
            solved = np.flatnonzero(~self.fits.in_doubt[members]).tolist()

            def falls_short(place: int, members: Ints = members) -> bool:
                return not self._gets_there(members[place], errors(members[place]))

            count = len(solved)
            if solved and falls_short(solved[-1]):
                count = bisect_left(solved, True, hi=count - 1, key=falls_short)
            # Nothing vouches for the penalties that are weaker than the last one to pass.
            is_short[members[solved[count - 1] + 1 if count else 0 :]] = True
        return is_short

    @cached_property
    def _for_real_fit(self) -> tuple[list[Any], Dataset, Container]:
        return self.features.for_real_fit()

    def _gets_there(self, candidate: int, error: float) -> bool:
        model = self.grid.models[candidate]
        if self.problem and not self.is_quick and self._replay_gets_there(candidate, error):
            return True
        is_long = self.grid.is_stochastic and not self.is_quick
        for tol in _HASTY_TOLS if is_long and is_real_number(model.tol) else ():
            # The same steps are taken until it stops, so if this gets there, the model does too.
            hasty = fresh_copy(model).set_params(tol=tol)
            if 0 <= 10 * model.tol <= tol and self._fit_gets_there(hasty, candidate, error):
                return True
        return self._fit_gets_there(model, candidate, error)

    def _fit_gets_there(self, model: Any, candidate: int, error: float) -> bool:
        leading, data, asked = self._for_real_fit
        refitter = Refitter(make_pipeline(*leading, model) if leading else model, seed=0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the refits give it, if it matters
            fitted = refitter.attempt(refitter.fit, data)
        if isinstance(fitted, Failure):
            raise Declined("a split cannot be fitted") from fitted.error
        read = fitted.decision_function if self.grid.is_logistic else fitted.predict
        real = read(asked).reshape(len(self.features.asked), -1)
        return self._is_near(real, candidate, error, has_converged(fitted))

    def _is_near(self, real: Floats, candidate: int, error: float, is_converged: bool) -> bool:
        """Whether linear predictors of the asked rows, as (rows, outputs), are the optimum's."""
        optimal = self.fits.only(candidate).linear(self.features.asked)[0].T
        if real.shape[1] > 1:  # only the differences between classes matter
            real, optimal = (each - each.mean(axis=1, keepdims=True) for each in (real, optimal))
        gaps = (real - optimal) * (1 if is_converged else _STRICTER)
        least_spread = 1.0 if self.grid.is_logistic else max(error, float(optimal.std()))
        return all(
            is_near(optimal[part] + gaps[part], optimal[part], least_spread)
            and np.sqrt(np.mean(gaps[part] ** 2)) <= _SHARE_OF_ERROR * error
            for part in self.parts
        )

    def _replay_gets_there(self, candidate: int, error: float) -> bool:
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
            asked = problem.training.terms.at(self.features.asked, np.append(0, 1 + active))
            real = problem.offset + coefficients[active] @ asked[1:]
            has_time = has_stopped or _STRICTER * n_done <= model.max_iter
            if self._is_near(real[:, np.newaxis], candidate, error, has_time):
                return True
            if has_stopped:
                return False
            if not problem.training.is_gram:
                pulls = terms @ (target - coefficients[active] @ terms[active])
                is_pulled = np.abs(pulls) >= _IN_PLAY * model.alpha * model.l1_ratio
                moving = np.union1d(active, np.flatnonzero(is_pulled))
            n_sweeps = min(n_done, _MOST_SWEEPS)
        return False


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
