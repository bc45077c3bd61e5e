"""What the shortcuts for scikit-learn's iterative solvers share.

Such a solver only approaches the optimum. A shortcut gives the optimum itself, which is the answer
of refitting only if the user's model gets there. One real fit shows whether it does.
"""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.preprocessing import StandardScaler

from refold.data.dataset import Dataset
from refold.data.errors import is_real_number
from refold.data.limits import STORED_VALUES
from refold.data.types import Floats
from refold.models.adapter.fitting import plain_features, shielded
from refold.models.adapter.many_fits import Failure, Refitter
from refold.models.coefficients import parameters
from refold.models.coefficients.likelihood import Likelihood, separation
from refold.models.coefficients.parameters import last_step
from refold.models.coefficients.whitened import WhitenedDesign
from refold.models.families import family_of
from refold.shortcuts.contract import Declined, Job, RealFit, checked_steps, steps_of

# A real fit counts as at the optimum if its linear predictor is off by this share of its spread.
# The error of a score is of the second order in it, and so near 1e-4 of the score.
_NEAR = 0.01
_MOST_SEARCHED = 100  # coefficients; with more, the search for separation can outlast the fit
SEPARATES, RAN_OUT = "separates", "ran out"
STOPS_SHORT = "the model's solver stops short of the optimum"
NOT_CONVERGED = (
    "The model's solver did not converge to the best fit, so its coefficients are not reliable. "
    "Use refold.GLM, or scale the features and raise max_iter."
)


class Scaling(NamedTuple):
    """What the scalers before a model do to each column, from the training rows."""

    centres: bool
    scales: bool


def read_scaler(candidate: Any) -> tuple[Any, Scaling]:
    """A candidate's model and its scaling. It declines any other step than StandardScaler."""
    *scalers, model = checked_steps(candidate, [StandardScaler])
    centres = any(scaler.with_mean for scaler in scalers)
    return model, Scaling(centres, any(scaler.with_std for scaler in scalers))


def logistic_penalty(model: Any) -> tuple[float, float]:
    """A LogisticRegression's share of L1 and its C, which is infinite if it has no penalty.

    The deprecated `penalty`, where it is given, overrules `l1_ratio` and `C`.
    """
    named = getattr(model, "penalty", "deprecated")
    ratios = {None: 0, "l2": 0, "l1": 1, "elasticnet": model.l1_ratio}
    ratios["deprecated"] = 0 if model.l1_ratio is None else model.l1_ratio
    ratio: Any = ratios.get(named) if isinstance(named, str | None) else None
    if not (is_real_number(ratio) and 0 <= ratio <= 1 and is_real_number(model.C) and model.C > 0):
        raise Declined("the penalty's settings are not valid")
    if named is None or np.inf == model.C:
        return 0.0, np.inf
    return float(ratio), float(model.C)


def real_fit(job: Job, candidate: int, split: int) -> Any:
    """The candidate fitted to a split. It declines if that fails, so that refits report why."""
    model = job.candidates[candidate]
    data = replace(job.data, X=plain_features([model], job.data.X))
    refitter, started = Refitter(model, seed=0), time.perf_counter()
    fitted = refitter.attempt(refitter.fit, data, job.splits.train(split))
    if isinstance(fitted, Failure):
        raise Declined("a split cannot be fitted") from fitted.error
    seconds = time.perf_counter() - started
    job.real_fits[id(model), split] = RealFit(fitted, type(data.X), data.y, seconds)
    return fitted


def has_converged(fitted: Any) -> bool:
    """Whether a fit's solver stopped by its own rule, and not for want of iterations."""
    model = steps_of(fitted)[-1]
    return bool(np.max(model.n_iter_) < model.max_iter)


def ran_out(fitted: Any) -> bool:
    """Whether scikit-learn's solver of a likelihood stopped for want of iterations."""
    last = last_step(fitted)
    is_iterative = np.ndim(getattr(last, "n_iter_", [[]])) <= 1 and hasattr(last, "coef_")
    return is_iterative and family_of(last).can_separate(last) and not has_converged(last)


def _separates(fitted: Any, train: Dataset) -> bool:
    """Whether a fit's training rows are known to leave its likelihood without a maximum."""
    last = last_step(fitted)
    family = family_of(last)
    if family.has_formula:
        return bool(last.separates_)
    if not (parameters.has_coefficients(last) and family.can_separate(last)):
        return False
    if family.penalty(last):
        return False
    X, weights = shielded(fitted, train.X), train.design.weights
    n_classes, count = len(getattr(last, "classes_", ())), parameters.parameters(last).size
    if count > _MOST_SEARCHED or len(train.y) * count * max(n_classes - 1, 1) > STORED_VALUES:
        # A fit that puts every row in its own class is proof enough.
        return bool(n_classes) and np.array_equal(fitted.predict(X), train.y)
    if (design := parameters.design_matrix(fitted, X, weights)) is None:
        return False
    likelihood = Likelihood.of(last, WhitenedDesign.of_fit(fitted, design, weights), train.y)
    return separation(likelihood.constraints()) is not None


def faults_of(fitted: Any, train: Dataset) -> tuple[str, ...]:
    """Why a fit to these rows is not the maximum of its likelihood, if that is known to be so."""
    if _separates(fitted, train):
        return (SEPARATES,)
    return (RAN_OUT,) if ran_out(fitted) else ()


def is_near(real: Floats, optimal: Floats, least_spread: float) -> bool:
    """Whether a real fit's linear predictor is that of the optimum. Rows lie along the first axis.

    `least_spread` stands in for the spread of a predictor that is almost constant.
    """
    spread = np.sqrt(np.mean((optimal - optimal.mean(axis=0)) ** 2))
    return bool(np.sqrt(np.mean((real - optimal) ** 2)) <= _NEAR * max(spread, least_spread))
