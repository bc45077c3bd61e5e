"""Permutation tests with covariates. nilearn's t assumes equal variances, and refold's does not."""

import numpy as np

import refold
from benchmarks.harness import Sides, race


def sides(n_rows, effects, n_resamples):
    """Functions that give each side's p-values, which for several outcomes are those of max-T."""
    from nilearn.mass_univariate import permuted_ols

    r, arm = np.random.default_rng(1), np.arange(n_rows) % 2
    covariates = r.normal(size=(n_rows, 5)) + 0.2 * arm[:, np.newaxis]
    outcomes = r.normal(size=(n_rows, len(effects))) + covariates[:, :1] + np.outer(arm, effects)
    adjust, tested = "maxT" if len(effects) > 1 else None, 1.0 * arm[:, np.newaxis]
    options = {"adjust": adjust, "n_resamples": n_resamples, "rng": 0, "n_jobs": 1}

    def ours():
        found = refold.permutation_test(outcomes, by=arm, covariates=covariates, **options)
        return found.pvalue_adjusted if adjust else found.pvalue

    def peer():
        settings = {"random_state": 0, "n_jobs": 1, "verbose": 0, "output_type": "dict"}
        found = permuted_ols(tested, outcomes, covariates, n_perm=n_resamples, **settings)
        return 10 ** -found["logp_max_t"][0]

    return ours, peer


@race(30, "permutation test with 5 covariates, 1,000 rows, 9,999 shuffles", "nilearn", 3)
def one_outcome():
    return Sides(*sides(1000, [0.1], 9999), rtol=0, atol=0.03)


@race("30-many", "the same with max-T, 100 × 5,000 outcomes, 999 shuffles", "nilearn", 1.5)
def many_outcomes():
    """The two statistics differ, so the sides must agree on which outcomes they find."""
    ours, peer = sides(100, np.repeat([2.0, 0.0], [20, 4980]), 999)
    return Sides(lambda: ours() <= 0.01, lambda: peer() <= 0.01)


@race("30-factor", "robust F of a factor of 25 levels, 3,000 rows, 999 shuffles", "NumPy loop", 2)
def factor():
    r, level = np.random.default_rng(1), np.arange(3000) % 25
    columns = {"y": r.normal(size=len(level)), "age": r.normal(size=len(level)), "site": level}

    def ours():
        options = {"covariates": "age", "n_resamples": 999, "rng": 0, "n_jobs": 1}
        return refold.permutation_test(columns, "mean(y)", by="site", **options).pvalue

    def peer():
        others, y = np.column_stack([np.ones(len(level)), columns["age"]]), columns["y"]
        X = np.column_stack([np.eye(25)[level][:, 1:], others])
        left, inverse = y - others @ np.linalg.lstsq(others, y)[0], np.linalg.pinv(X)
        leave_out = inverse[:24] / (1 - np.einsum("ij,ji->i", X, inverse))

        def wald(outcome):
            fit = inverse @ outcome
            moves = leave_out * (outcome - X @ fit)
            return fit[:24] @ np.linalg.solve(moves @ moves.T, fit[:24])

        shuffles = np.random.default_rng(0)
        return np.mean([wald(shuffles.permutation(left)) for _ in range(999)] >= wald(left))

    return Sides(ours, peer, rtol=0, atol=0.07)
