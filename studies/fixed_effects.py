"""The intervals of bootstrap_model for a slope beside an effect for each of many small levels."""

from functools import partial

import numpy as np
import pandas as pd

import refold
from studies.outcome import Outcome

SHAPES = [(500, 2), (200, 4), (10, 10), (100, 10), (50, 20), (30, 30), (120, 30)]


def panel(family, effects, n_levels, n_each, run):
    """The feature goes with both effects. It is normal in even runs, and 0 or 1 in odd ones."""
    r = np.random.default_rng([run, n_levels, n_each])
    level, time = np.divmod(np.arange(n_levels * n_each), n_each)
    shared = r.normal(size=n_levels)[level] + ("time" in effects) * r.normal(0, 0.5, n_each)[time]
    x = r.normal(size=len(level)) + shared / 2
    x = 1.0 * (x > 0) if run % 2 else x
    if family == "binomial":
        y = r.logistic(size=len(x)) < x + shared - 0.5
    else:
        means = np.exp(x + shared / 2 - 0.5)
        y = r.poisson(means) if family == "poisson" else r.gamma(2, means / 2)
    data = pd.DataFrame({"y": y, "x": x, "level": level, "time": time})
    model = refold.GLM(f"y ~ x | {effects}", family)
    groups = "level" if run % 4 > 1 else None
    found = refold.bootstrap_model(model, data, groups=groups, n_resamples=49, rng=run, n_jobs=1)
    return Outcome.of_interval(found.estimate, found.confidence_interval, 1)


CELLS = {
    ("slopes beside small levels", f"{n_levels} levels of {n_each} rows", kind): partial(
        panel, family, effects, n_levels, n_each
    )
    for kind, family, effects, shapes in [
        ("logistic", "binomial", "level", [(40, 2), (10, 4), *SHAPES]),
        ("logistic, two-way", "binomial", "level + time", SHAPES),
        ("Poisson", "poisson", "level", [(200, 4)]),
        ("gamma", "gamma", "level", [(200, 4)]),
    ]
    for n_levels, n_each in shapes
}
