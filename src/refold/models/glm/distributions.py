"""The distributions that a GLM's response can have, each with its link.

Every function broadcasts. `linear` is the linear predictor, and `mean` the response's mean.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, xlogy

from refold.data.types import Floats, Mask

_OfRows = Callable[[Floats, Floats], Floats]
_LARGEST_LOG = 300.0  # so that a mean, and its square, neither overflow nor vanish


@dataclass(frozen=True)
class Distribution:
    """One choice of `family`. A fit minimises the weighted deviance plus alpha × slopes²."""

    name: str
    link: Callable[[Floats], Floats]
    mean: Callable[[Floats], Floats]  # the inverse of the link
    deviance: _OfRows  # of y and linear
    score: _OfRows  # of y and mean: the log-likelihood's derivative by the linear predictor
    curvature: _OfRows  # of y and mean: minus its second derivative, which is Newton's weight
    first_guess: Callable[[Floats], Floats]  # means near y, at which the link is finite
    allows: Callable[[Floats], Mask] = np.isfinite  # which values the response can take
    needs: str = "numbers"  # those values in words
    # The values of y that only an infinite linear predictor fits: the lowest, then any highest.
    extremes: tuple[float, ...] = ()
    is_linear: bool = False  # whether the fit is least squares
    is_classifier: bool = False

    @property
    def can_separate(self) -> bool:
        """Whether its likelihood can lack a maximum."""
        return bool(self.extremes)


def _exp(linear: Floats) -> Floats:
    return np.exp(np.clip(linear, -_LARGEST_LOG, _LARGEST_LOG))


GAUSSIAN = Distribution(
    "gaussian",
    link=lambda mean: mean,
    mean=lambda linear: linear,
    deviance=lambda y, linear: (y - linear) ** 2,
    score=np.subtract,
    curvature=lambda y, mean: np.ones_like(mean),
    first_guess=lambda y: y,
    is_linear=True,
)
BINOMIAL = Distribution(
    "binomial",
    link=logit,
    mean=expit,
    deviance=lambda y, linear: 2 * np.logaddexp(0, (1 - 2 * y) * linear),
    score=np.subtract,
    curvature=lambda y, mean: mean * (1 - mean),
    first_guess=lambda y: (y + 0.5) / 2,
    extremes=(0.0, 1.0),
    is_classifier=True,
)
POISSON = Distribution(
    "poisson",
    link=np.log,
    mean=_exp,
    deviance=lambda y, linear: 2 * (xlogy(y, y) - y * linear - y + _exp(linear)),
    score=np.subtract,
    curvature=lambda y, mean: mean,
    first_guess=lambda y: y + 0.1 * (y.mean() or 1.0),
    allows=lambda y: y >= 0,
    needs="counts or rates, from 0 up",
    extremes=(0.0,),
)
GAMMA = Distribution(
    "gamma",
    link=np.log,
    mean=_exp,
    deviance=lambda y, linear: 2 * (linear - np.log(y) + y / _exp(linear) - 1),
    score=lambda y, mean: y / mean - 1,
    curvature=np.divide,
    first_guess=lambda y: y,
    allows=lambda y: y > 0,
    needs="amounts above 0",
)
DISTRIBUTIONS = {each.name: each for each in (GAUSSIAN, BINOMIAL, POISSON, GAMMA)}
