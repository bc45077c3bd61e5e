"""The wild cluster test. The peer gives one p-value, and refold every p-value and interval."""

import numpy as np
import pandas as pd

import refold
from benchmarks.harness import Sides, race


def wild_test(n_rows, n_columns, n_firms, n_years):
    import pyfixest
    import wildboottest  # noqa: F401  # which pyfixest calls, and does not install

    rng = np.random.default_rng(0)
    firm, year = rng.integers(n_firms, size=n_rows), rng.integers(n_years, size=n_rows)
    X = rng.normal(size=(n_rows, n_columns)) + rng.normal(size=(n_firms, n_columns))[firm]
    y = X[:, 1:].sum(axis=1) + rng.normal(size=n_firms)[firm] + rng.normal(size=n_rows)
    names = [f"x{number}" for number in range(n_columns)]
    data = pd.DataFrame(X, columns=names).assign(y=y, firm=firm, year=year)
    formula = f"y ~ {' + '.join(names)} | firm + year"

    def ours():
        options = {"groups": "firm", "resample": "wild", "rng": 0, "n_jobs": 1}
        found = refold.bootstrap_model(formula, data, **options)
        return [found.pvalue[0], 1e4 * found.estimate[0]]

    def peer():
        fit = pyfixest.feols(formula, data, vcov={"CRV1": "firm"})
        test = fit.wildboottest(param="x0", reps=9999, bootstrap_type="31", seed=0)
        return [test["Pr(>|t|)"], 1e4 * fit.coef()["x0"]]

    # Two p-values from 9,999 draws each differ with a standard deviation of at most 0.007.
    return Sides(ours, peer, atol=0.025)


@race(29, "wild cluster test, 100,000 × 10, 50 clusters, two fixed effects", "pyfixest", 4)
def wild_clusters():
    return wild_test(100_000, 10, 50, 20)


@race("wild-tiny", "wild cluster test, 150 × 2, 15 clusters", "pyfixest", 2)
def wild_tiny():
    return wild_test(150, 2, 15, 4)
