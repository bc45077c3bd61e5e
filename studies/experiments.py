"""Whether intervals cover with `covariates`, with `segments` and with `simulate`."""

from functools import partial

import numpy as np
from scipy import signal, special

import refold
from studies.bootstrap import RESAMPLES
from studies.designs import DESIGNS, Layout
from studies.designs_estimates import POPULATIONS, arms
from studies.outcome import Outcome


def skewed(z):
    """A standard normal column as a standardised Gumbel one."""
    return (-np.log(-special.log_ndtr(z)) - np.euler_gamma) * 6**0.5 / np.pi


def two_arms(control, treated, r):
    return Layout({}, control + treated), np.repeat([0, 1], [control, treated])


def in_design(name, r):
    layout = DESIGNS[name](r)
    return layout, arms(layout, r)


def called(verb, data, statistic, run, **options):
    draws = {"n_resamples": RESAMPLES} if verb == "bootstrap" else {}
    return getattr(refold, verb)(data, statistic, rng=run, n_jobs=1, **draws, **options)


# For each: the rows and their arms, and the number of numeric covariates. One more has 3 levels.
EXPERIMENTS = {
    "10 + 10 rows, 4 columns": (partial(two_arms, 10, 10), 2),
    "40 + 8 rows, 6 columns": (partial(two_arms, 40, 8), 4),
    "180 + 20 rows, 10 columns": (partial(two_arms, 180, 20), 8),
    "32 groups, 4 columns": (partial(in_design, "groups"), 2),
    "time, 3 columns": (partial(in_design, "time"), 1),
    "crossed groups, 3 columns": (partial(in_design, "crossed groups"), 1),
}
# For each: the statistic, its options and its true value.
ADJUSTED = {
    "difference": ("mean(y)", {}, 2.0),
    "relative": ("mean(y)", {"contrast": "relative"}, 0.25),
    "own mean": ("mean(y)", {"contrast": None}, 10.0),
    "ratio": ("sum(y * visits) / sum(visits)", {}, 2.0),
    "share": ("mean(is_high)", {}, 0.0),
    "weights": ("mean(y)", {"weights": "visits"}, 2.0),
}


def with_covariates(verb, design, kind, run):
    """The treated arm has the larger spread, and a steeper slope."""
    r, (lay_out, count) = np.random.default_rng([run, 18]), EXPERIMENTS[design]
    layout, arm = lay_out(r)
    data = {f"z{number}": skewed(layout.normal(r)) for number in range(count)}
    data["kind"] = r.choice(list("abc"), layout.size)
    covariates, noise = list(data), skewed(layout.normal(r))
    data["y"] = 8 + 2 * arm + (1 + 0.5 * arm) * (data["z0"] + 0.7 * noise)
    data["is_high"], data["visits"] = data["z0"] + noise > 0.8, 1 + r.poisson(2, layout.size)
    statistic, options, truth = ADJUSTED[kind]
    options = {"by": arm, "covariates": covariates, **options, **layout.roles}
    found = called(verb, data, statistic, run, **options)
    estimate, *limits = (np.ravel(it)[-1] for it in (found.estimate, *found.confidence_interval))
    return Outcome.of_interval(estimate, limits, truth)


def in_segments(verb, design, kind, run):
    """Each row falls in one of four segments by chance. The first has a tenth of the rows."""
    r = np.random.default_rng([run, 17])
    layout = DESIGNS[design](r)
    segment = r.choice(4, layout.size, p=[0.1, 0.3, 0.3, 0.3])
    x = POPULATIONS["reported"](layout.normal(r)) + layout.stratum_effect + 3
    truth = (3 + layout.stratum_effect.mean()) * (0.1 * layout.size if kind == "small sum" else 1)
    options = {"segments": segment, "adjust": "maxT" if kind == "all means" else None}
    found = called(
        verb, x, "sum" if kind == "small sum" else "mean", run, **options, **layout.roles
    )
    low, high = found.confidence_interval
    holds = ~((truth < low) | (high < truth))  # an empty row claims nothing
    return Outcome(holds.all() if kind == "all means" else holds[0])


def lag_one(x):
    centred = x - x.mean()
    return centred[1:] @ centred[:-1] / (centred @ centred)


def autoregression(slope, n, r):
    return signal.lfilter([1], [1, -slope], r.normal(size=n + 50))[50:]


# For each: how to draw n values at a parameter, its estimate, and its true value.
MODELS = {
    "normal mean": (lambda at, n, r: r.normal(*at, n), lambda x: (x.mean(), x.std()), (0, 1)),
    "normal sd": (lambda at, n, r: r.normal(0, at, n), lambda x: x.std(), 1),
    "exponential rate": (lambda at, n, r: r.exponential(1 / at, n), lambda x: 1 / x.mean(), 1),
    "Poisson mean": (lambda at, n, r: r.poisson(at, n), lambda x: x.mean(), 1),
    "uniform maximum": (lambda at, n, r: r.uniform(0, at, n), lambda x: x.max(), 1),
    "AR(0.7) slope": (autoregression, lag_one, 0.7),
}


def with_simulation(n, model, run):
    draw, fit, truth = MODELS[model]
    found = refold.bootstrap(
        draw(truth, n, np.random.default_rng([run, n])),
        lambda x: np.ravel(fit(x))[0],
        simulate=lambda x, r: draw(fit(x), n, r),
        n_resamples=299,
        rng=run,
    )
    return Outcome.of_interval(found.estimate, found.confidence_interval, np.ravel(truth)[0])


CELLS = {
    (f"{verb} with covariates", design, kind): partial(with_covariates, verb, design, kind)
    for verb in ("bootstrap", "jackknife")
    for design in EXPERIMENTS
    for kind in ADJUSTED
    if verb == "bootstrap" or (design[0].isdigit() and kind in ("difference", "ratio", "share"))
    if "crossed" not in design or kind in ("difference", "own mean")
}
CELLS |= {
    ("bootstrap with segments", design, kind): partial(in_segments, "bootstrap", design, kind)
    for design in ("rows", "groups", "small strata", "groups + small strata", "time")
    for kind in ("small mean", "small sum", "all means")
}
CELLS |= {
    ("bootstrap with simulate", "15 rows", model): partial(with_simulation, 15, model)
    for model in MODELS
}
