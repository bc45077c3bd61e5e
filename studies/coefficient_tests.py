"""The p-values of bootstrap_model: few treated groups, panels, crossed groups and small GLMs.

Each cell tests the true value of one coefficient. A p-value agrees with its interval, so the
coverage is 100% less the rate of rejection.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import signal, special, stats

import refold
from studies.bootstrap import drawing
from studies.outcome import Outcome

POPULATIONS = stats.norm(), stats.gamma(3), stats.t(7)


def treated_groups(r, draw, n_treated, noisier=1):
    """24 groups of uneven sizes. The treated ones' errors are `noisier` times as large."""
    group = np.repeat(np.arange(24), np.ceil(r.lognormal(2, 0.5, 24)).astype(int))
    x, other = 1.0 * (group < n_treated), r.normal(size=len(group))
    errors = (0.6 * draw(24)[group] + draw(len(group))) * noisier**x
    data = {"y": x + other + errors, "x": x, "other": other, "group": group}
    return "y ~ x + other", data, {"groups": "group"}


def differences(r, draw, n_treated, firms_each=1, noisier=1):
    """15 states over 10 years, with AR(0.7) errors, staggered starts and a tenth of rows lost."""
    firm, year = np.divmod(np.arange(15 * firms_each * 10), 10)
    state = firm // firms_each
    x = 1.0 * (state < n_treated) * (year >= r.integers(3, 8, 15)[state])
    shocks = signal.lfilter([1], [1, -0.7], draw(15 * 30).reshape(15, 30))[:, 20:]
    shocks[:n_treated] *= noisier
    y = x + np.sin(firm) + 0.3 * year + shocks[state, year] + 0.5 * draw(len(x))
    data = pd.DataFrame({"y": y, "x": x, "state": state, "firm": firm, "year": year})
    data["size"] = r.lognormal(0, 0.6, firm.max() + 1)[firm]
    roles = {"groups": "state", "weights": "size" if firms_each > 1 else None}
    return "y ~ x | firm + year", data[r.random(len(x)) > 0.1], roles


def crossed(r, draw, effects):
    """24 firms over 16 years. Beside shocks by firm and by year, each has a slope of its own."""
    firm, year = np.divmod(np.arange(24 * 16), 16)

    def shared(values):
        return 0.7 * (values(24)[firm] + values(16)[year])

    x = shared(partial(r.normal, 0, 1)) + r.normal(size=len(firm))
    y = x * (1 + 0.3 * shared(draw)) + shared(draw) + draw(len(firm))
    data = {"y": y, "x": x, "firm": firm, "year": year}
    return f"y ~ x {effects}", data, {"groups": ["firm", "year"]}


def short_panel(r, draw):
    """Independent rows, of which each of 30 firms has three and a fixed effect."""
    firm, x = np.arange(90) // 3, r.normal(size=90)
    y = x + np.sin(firm) + draw(90) * np.sqrt(0.5 + 0.5 * x**2)
    return "y ~ x | firm", {"y": y, "x": x, "firm": firm}, {}


def outcome(model, data, truth, run, n_resamples, **options):
    options |= {"n_resamples": n_resamples, "rng": run, "n_jobs": 1}
    found = refold.bootstrap_model(model, pd.DataFrame(data), statistic=f"x - {truth}", **options)
    low, high = found.confidence_interval
    return Outcome(pvalue=found.pvalue, width=high - low, error=found.estimate)


def least_squares(design, resample, run):
    r = np.random.default_rng([run, *design.encode()])
    formula, data, roles = PANELS[design](r, drawing(POPULATIONS[run % len(POPULATIONS)], r))
    return outcome(formula, data, 1, run, 399, resample=resample, **roles)


def generalised(kind, n, run):
    """Two features. The tested one is normal in even runs, and 0 or 1 in odd ones."""
    r, truth = np.random.default_rng([run, n, *kind.encode()]), 0.0 if run % 4 < 2 else 0.7
    x = 1.0 * (r.random(n) < 0.4) if run % 2 else r.normal(size=n)
    other = 0.5 * x + r.uniform(-1.5, 1.5, n)
    linear = truth * x + 0.4 * other
    if kind == "logistic":
        family, y = "binomial", r.random(n) < special.expit(linear - 0.7)
    else:
        frailty = r.gamma(2, 1 / 2, n) if "overdispersed" in kind else 1
        family, y = "poisson", r.poisson(frailty * np.exp(linear + 0.3))
    model = refold.GLM("y ~ x + other", family=family)
    return outcome(model, {"y": y, "x": x, "other": other}, truth, run, 199)


PANELS = {
    "2 of 24 groups treated": partial(treated_groups, n_treated=2),
    "4 of 24 groups treated": partial(treated_groups, n_treated=4),
    "4 of 24, with twice the noise": partial(treated_groups, n_treated=4, noisier=2),
    "3 of 24, with four times the noise": partial(treated_groups, n_treated=3, noisier=4),
    "8 of 24 groups treated": partial(treated_groups, n_treated=8),
    "differences, 3 of 15 states treated": partial(differences, n_treated=3),
    "differences, 4 of 15, with twice the noise": partial(differences, n_treated=4, noisier=2),
    "differences, 7 of 15 states treated": partial(differences, n_treated=7),
    "differences, weighted firms in states": partial(differences, n_treated=7, firms_each=4),
    "crossed groups": partial(crossed, effects=""),
    "crossed groups, effects of firms": partial(crossed, effects="| firm"),
    "crossed groups, effects of both": partial(crossed, effects="| firm + year"),
    "rows, effects of 3 rows each": short_panel,
}
CELLS = {
    **{
        ("p-values of least squares", design, resample): partial(least_squares, design, resample)
        for design in PANELS
        for resample in ("pairs", "wild")
    },
    **{
        ("p-values of GLMs", f"{n} rows", kind): partial(generalised, kind, n)
        for n in (50, 100, 200)
        for kind in ("logistic", "Poisson", "Poisson, overdispersed")
    },
}
