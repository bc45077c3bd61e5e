"""bootstrap_model under every design, with each kind of resampling and of statistic.

The slope's true value is 1. Errors are skewed or heavy-tailed and, except for residual resampling,
which assumes otherwise, grow with the feature. Whatever the design names is really in the data.
"""

from functools import partial

import numpy as np
from scipy import signal, special, stats
from sklearn.linear_model import LogisticRegression

import refold
from studies.bootstrap import drawing
from studies.outcome import Outcome

POPULATIONS = stats.norm(), stats.expon(), stats.t(5)
DESIGNS = (
    *("rows", "rare level", "groups", "few groups", "few treated groups", "small strata", "time"),
    *("crossed groups", "weights", "groups + small strata", "groups + time", "groups + weights"),
    *("few groups + weights", "few treated groups + weights", "small strata + time"),
    *("small strata + crossed groups", "small strata + weights", "time + weights"),
    "crossed groups + weights",
)
_GROUP_COUNTS = {"groups": 40, "few groups": 8, "few treated groups": 16}


def layout(parts, r):
    """The design's arguments, and the unit of each row that strata hold two of."""
    counts = [_GROUP_COUNTS[part] for part in parts if part in _GROUP_COUNTS]
    if counts:
        unit = np.repeat(
            np.arange(counts[0]), np.ceil(r.lognormal(1.6, 0.6, counts[0])).astype(int)
        )
        roles = {"groups": unit}
    elif "crossed groups" in parts:
        unit, year = np.divmod(np.arange(20 * 12), 12)
        roles = {"groups": [unit, year]}
    else:
        unit, roles = np.arange(200 if "time" in parts else 80), {}
    if "small strata" in parts:
        roles["strata"] = unit // (20 if "time" in parts else 2)
    if "time" in parts:
        roles["time"] = np.arange(len(unit))
    if "weights" in parts:
        roles["weights"] = r.lognormal(0, 0.6, len(unit))
    return roles, unit


def dependent(draw, roles, n):
    """Values with variance 1, half of which comes from each row's groups; or an AR(0.6) series."""
    if "time" in roles:
        return signal.lfilter([0.8], [1, -0.6], draw(n + 50))[50:]
    if "groups" not in roles:
        return draw(n)
    groupings = np.atleast_2d(roles["groups"])
    shared = sum(draw(own.max() + 1)[own] for own in groupings) / np.sqrt(len(groupings))
    return (shared + draw(n)) / np.sqrt(2)


def sample(design, run, even=False, populations=POPULATIONS):
    """Two features, with the slopes 1 and 4, the target, and the design's arguments."""
    r, parts = np.random.default_rng([run, *design.encode()]), design.split(" + ")
    roles, unit = layout(parts, r)
    n, normal = len(unit), partial(r.normal, 0, 1)
    x, other = dependent(normal, roles, n), normal(n)
    if {"few treated groups", "rare level"} & set(parts):
        x = 1.0 * (unit < 2 + run % 2)
    errors = dependent(drawing(populations[run % len(populations)], r), roles, n)
    errors *= 1 if even else np.sqrt(0.5 + 0.5 * x**2)
    if "strata" in roles:  # fixed effects on both, which are orthogonal and so leave the slope at 1
        angle = 2 * np.pi * roles["strata"] / (roles["strata"].max() + 1)
        x, errors = x + np.cos(angle), errors + np.sin(angle)
    return np.column_stack([x, other]), x + 4 * other + errors, roles


def closed_form(resample, X, y, roles):
    """The slope's standard error in the limit of many resamples, where there is a formula."""
    groups, weights = roles.get("groups", np.arange(len(y))), roles.get("weights", 1.0)
    if resample == "pairs" or roles.keys() & {"strata", "time"} or isinstance(groups, list):
        return np.nan
    terms = np.column_stack([np.ones(len(y)), X])
    pull = np.linalg.solve(terms.T * weights @ terms, terms.T * weights)
    residuals = y - terms @ (pull @ y)
    if resample == "residual":
        return residuals.std() * np.linalg.norm(pull[1])
    return np.linalg.norm(np.bincount(groups, pull[1] * residuals))


def outcome(result, truth, **more):
    """That of the slope, or of the only output."""
    values = np.reshape([result.estimate, *result.confidence_interval], (3, -1))
    estimate, *interval = values[:, min(1, values.shape[1] - 1)].tolist()
    return Outcome.of_interval(estimate, interval, truth, **more)


def coefficient(resample, design, run, **settings):
    X, y, roles = sample(design, run, even=resample == "residual", **settings)
    found = refold.bootstrap_model(
        refold.Linear(), X, y, resample=resample, n_resamples=999, rng=run, n_jobs=1, **roles
    )
    ratio = found.standard_error[1] / closed_form(resample, X, y, roles)
    return outcome(found, 1, error_ratio=ratio)


def ratio_of_slopes(fit):
    return fit.coef_[0] / fit.coef_[1]


def function(design, run, **settings):
    X, y, roles = sample(design, run, **settings)
    found = refold.bootstrap_model(
        refold.Linear(),
        X,
        y,
        statistic=ratio_of_slopes,
        n_resamples=199,
        rng=run,
        n_jobs=1,
        **roles,
    )
    return outcome(found, 1 / 4)


class PlainLogistic(LogisticRegression):
    """The same fit by a few lines of Newton's method, since the study needs millions of them."""

    def fit(self, X, y, sample_weight=None):
        terms, solution = np.column_stack([np.ones(len(y)), X]), np.zeros(X.shape[1] + 1)
        weighted = terms.T * (1 if sample_weight is None else sample_weight)
        for _ in range(12):
            chances = special.expit(terms @ solution)
            curvature = weighted * (chances * (1 - chances)) @ terms + 1e-9 * np.eye(len(solution))
            solution += (step := np.linalg.solve(curvature, weighted @ (y - chances)))
            if np.abs(step).max() < 1e-3:
                break
        self.classes_, self.intercept_, self.coef_ = np.unique(y), solution[:1], solution[None, 1:]
        return self


def logistic(design, run):
    """The errors are logistic in every row, however they depend on each other."""
    r, parts = np.random.default_rng([run, *design.encode()]), design.split(" + ")
    if design == "rare events":  # about 8 in 20 against 1 or 2 in 20, so that many runs separate
        x, roles, intercept, slope = np.repeat([0.0, 1.0], 20), {}, -0.4, -2 - run % 2 / 2
    else:
        roles, unit = layout(parts, r)
        x, intercept, slope = dependent(partial(r.normal, 0, 1), roles, len(unit)), -0.5, 1
        if design == "few treated groups":
            x = 1.0 * (unit < 3 + run % 2)
    errors = special.logit(special.ndtr(dependent(partial(r.normal, 0, 1), roles, len(x))))
    y = intercept + slope * x + errors > 0
    found = refold.bootstrap_model(
        PlainLogistic(C=np.inf), x, y, n_resamples=99, rng=run, n_jobs=1, **roles
    )
    return outcome(found, slope)


CELLS = {
    **{
        ("bootstrap_model", design, f"coefficient, {resample}"): partial(
            coefficient, resample, design
        )
        for resample in ("pairs", "residual", "wild")
        for design in DESIGNS
    },
    **{
        ("bootstrap_model", design, "ratio of coefficients"): partial(function, design)
        for design in DESIGNS
    },
    **{
        ("bootstrap_model", design, "logistic coefficient"): partial(logistic, design)
        for design in (
            *("rows", "rare events", "groups", "few groups", "few treated groups", "weights"),
            *("small strata", "crossed groups"),
        )
    },
}
