"""What a second thread gains: `python -m benchmarks.threads`."""

from functools import partial

import numpy as np
from sklearn.neighbors import KNeighborsRegressor

import refold
from benchmarks.harness import best_time

r = np.random.default_rng(0)
X = r.normal(size=(400_000, 60))
Y = X[:, 0] + r.normal(size=len(X))
x, y, pair = Y[:60_000], Y[:20_000], X[:20_000, :2]
PENALTIES = {"alpha": np.logspace(-2, 3, 20)}
JOBS = {
    "bootstrap, mean": partial(refold.bootstrap, x),
    "bootstrap, correlation": partial(refold.bootstrap, pair, "corr"),
    "bootstrap, trimmed mean": partial(refold.bootstrap, y, "trimmed_mean"),
    "bootstrap, blocks": partial(refold.bootstrap, Y, block=20),
    "bootstrap, coefficients": partial(refold.bootstrap_model, refold.Linear(), X[:20_000, :8], y),
    "permutation, two samples": partial(refold.permutation_test, x, by=X[:60_000, 1] > 0),
    "permutation, max-T": partial(
        refold.permutation_test, X[:20_000].reshape(100, -1), adjust="maxT"
    ),
    "10-fold ridge": partial(refold.cross_validate, refold.Linear(1.0), X, Y),
    "leave-one-out, 20 penalties": partial(refold.tune, refold.Linear(), PENALTIES, X, Y, cv="loo"),
    "10-fold neighbours": partial(refold.cross_validate, KNeighborsRegressor(), X[:20_000, :10], y),
}

if __name__ == "__main__":
    print("| work | one thread, s | two, s | gain |\n|---|--:|--:|--:|")
    for name, job in JOBS.items():
        one, two = (best_time(partial(job, rng=0, n_jobs=count)).seconds for count in (1, 2))
        print(f"| {name} | {one:.3g} | {two:.3g} | {one / two:.2f}× |", flush=True)
