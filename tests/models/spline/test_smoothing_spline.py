from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from references import for_each
from scipy.interpolate import CubicSpline, make_smoothing_spline
from scipy.linalg import block_diag
from sklearn.utils.estimator_checks import check_estimator

import refold
from refold import InputError, SmoothingSpline


def wave(n=40, seed=0):
    t = np.linspace(0, 1, n)
    return t[:, None], np.sin(2 * np.pi * t) + 0.3 * np.random.default_rng(seed).normal(size=n)


def scattered(seed, n=30):
    """Unsorted x with ties, and weights."""
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 25, n) ** 1.3
    return x[:, None], np.sin(x / 9) + 0.3 * rng.normal(size=n), rng.uniform(0.2, 3, n)


def penalty_matrix(knots):
    """K with ∫f″² = f'Kf for the natural spline through the values f."""
    second = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")(knots, 2)
    h = np.diff(knots)
    mass = np.diag(np.r_[h, 0] + np.r_[0, h]) / 3 + (np.diag(h, 1) + np.diag(h, -1)) / 6
    return second.T @ mass @ second


def dense_hat(x, w, lam):
    knots, at = np.unique(x, return_inverse=True)
    pick = np.eye(len(knots))[at]
    return pick @ np.linalg.solve(pick.T * w @ pick + lam * penalty_matrix(knots), pick.T * w)


def exact_fit(x, y, lam):
    """Reinsch's equations in rational arithmetic, for sorted distinct x."""
    x, y, n = [Fraction(v) for v in x], np.array([Fraction(v) for v in y]), len(x)
    h = np.diff(x)
    q, r = np.zeros((n, n - 2), object), np.zeros((n - 2, n - 2), object)
    for j in range(n - 2):
        q[j : j + 3, j] = 1 / h[j], -1 / h[j] - 1 / h[j + 1], 1 / h[j + 1]
        r[j, j] = (h[j] + h[j + 1]) / 3
        if j:
            r[j, j - 1] = r[j - 1, j] = h[j] / 6
    system = np.c_[r + Fraction(lam) * q.T @ q, q.T @ y]
    for j in range(n - 2):
        pivot = system[j] / system[j, j]
        system -= np.outer(system[:, j], pivot)
        system[j] = pivot
    return (y - Fraction(lam) * q @ system[:, -1]).astype(float)


@for_each("spline")
def test_fit_matches_r(entry):
    X, y = entry.frame[[entry.x]], entry.frame[entry.y]
    fits = [SmoothingSpline(lam).fit(X, y) for lam in entry.values["lambda"]]
    knots = pd.DataFrame({entry.x: entry.values["unique_x"]})
    entry.check("df", [fit.df_ for fit in fits])
    entry.check("rss", [((y - fit.predict(X)) ** 2).sum() for fit in fits])
    entry.check("fitted_at_unique_x", [fit.predict(knots) for fit in fits])


@for_each("spline")
def test_cross_validation_matches_r(entry):
    X, y = entry.frame[[entry.x]], entry.frame[entry.y]
    for key, options in [
        ("loocv_mse", {"cv": "loo"}),
        ("gcv", {"cv": "gcv"}),
        ("leave_x_out_mse", {"cv": "loo", "groups": X[entry.x]}),
    ]:
        models = map(SmoothingSpline, entry.values["lambda"])
        entry.check(key, [refold.cross_validate(m, X, y, **options).estimate for m in models])


@pytest.mark.parametrize("unit", [1e-9, 1e-3, 1, 1e3, 1e6])
def test_gcv_is_indifferent_to_the_units_of_x(unit):
    X, y = wave()
    fit = SmoothingSpline().fit(X * unit, y)
    rss = ((y - fit.predict(X * unit)) ** 2).sum()
    assert rss == pytest.approx(1.283, abs=2e-3)
    assert fit.df_ == pytest.approx(8.23, abs=0.01)
    assert rss / 40 / (1 - fit.df_ / 40) ** 2 == pytest.approx(0.050848, abs=1e-6)
    assert fit.lam_ / unit**3 == pytest.approx(2.43e-4, rel=0.01)


def test_tied_x_leaves_out_one_row_at_a_time():
    X, y = np.c_[[1, 2, 2, 3, 4, 5, 6]], [1, 3, 2, 5, 4, 6, 9]
    assert SmoothingSpline(1).fit(X, y).df_ == pytest.approx(3.077094, abs=1e-6)
    result = refold.cross_validate(SmoothingSpline(1), X, y, cv="loo")
    assert result.estimate == pytest.approx(1.688235, abs=1e-6)
    assert "spline leave-one-out" in result.path


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("lam", [0, 1e-3, 50, np.inf])
def test_leave_one_out_shortcut_equals_refitting(seed, lam):
    X, y, w = scattered(seed)
    w[np.unique(X, return_index=True)[1][3]] = 0 if seed % 2 else 1
    refits = [
        SmoothingSpline(lam).fit(*(np.delete(a, i, 0) for a in (X, y, w))).predict(X[[i]])[0]
        for i in range(len(y))
    ]
    result = refold.cross_validate(SmoothingSpline(lam), X, y, cv="loo", weights=w)
    np.testing.assert_allclose(result.predictions, refits, atol=1e-9)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rule", ["gcv", "loo"])
def test_chosen_penalty_is_the_best_of_a_dense_grid(seed, rule):
    X, y, w = scattered(seed)

    def score(lam):
        hat = dense_hat(X[:, 0], w, lam)
        leverage = hat.diagonal().mean() if rule == "gcv" else hat.diagonal()
        return w @ ((y - hat @ y) / (1 - leverage)) ** 2

    chosen = SmoothingSpline(rule).fit(X, y, w).lam_
    assert score(chosen) <= min(map(score, np.logspace(-2, 7, 150))) * (1 + 1e-6)


@pytest.mark.parametrize("lam", [1e-12, 1e-4, 1e8])
def test_nearly_tied_x_matches_exact_arithmetic(lam):
    x = np.array([0, 1e-15, 0.2, 0.2 + 1e-12, 0.2 + 3e-9, 0.5, 0.7, 0.7 + 1e-5, 1 - 1e-14, 1])
    y = np.random.default_rng(1).normal(size=10)
    fitted = SmoothingSpline(lam).fit(x[:, None], y).predict(x[:, None])
    np.testing.assert_allclose(fitted, exact_fit(x, y, lam), atol=1e-12)


def test_many_rows_recover_the_curve():
    rng = np.random.default_rng(0)
    X = rng.random((200_000, 1))
    fit = SmoothingSpline().fit(X, np.sin(6 * X[:, 0]) + rng.normal(size=len(X)))
    assert 6 < fit.df_ < 25
    assert np.std(fit.predict(X) - np.sin(6 * X[:, 0])) < 0.015


def test_predictions_are_cubic_between_knots_and_straight_beyond():
    X, y = wave(12)
    fit, peer = SmoothingSpline(1e-3).fit(X, y), make_smoothing_spline(X[:, 0], y, lam=1e-3)
    grid = np.linspace(0, 1, 101)
    np.testing.assert_allclose(fit.predict(grid[:, None]), peer(grid), atol=1e-10)
    beyond = [peer(0) - 2 * peer(0, 1), peer(1) + 3 * peer(1, 1)]
    np.testing.assert_allclose(fit.predict([[-2], [4]]), beyond)


@pytest.mark.parametrize("lam", ["gcv", "loo", 0, 1])
def test_one_or_two_distinct_x_give_the_mean_and_the_line(lam):
    assert SmoothingSpline(lam).fit([[3], [3]], [1, 2]).predict([[9]]) == pytest.approx([1.5])
    line = SmoothingSpline(lam).fit([[0], [0], [1]], [1, 3, 4])
    assert line.predict([[0.5], [2]]) == pytest.approx([3, 6])
    assert line.df_ == pytest.approx(2)


def test_shifts_scales_row_order_and_container_change_nothing_else():
    X, y, w = scattered(0)
    X = X.round()
    expected = SmoothingSpline().fit(X, y, w).predict(X)
    moved = SmoothingSpline().fit(1.7e9 - X[::-1], 1e6 + 3 * y[::-1], 7 * w[::-1])
    np.testing.assert_allclose((moved.predict(1.7e9 - X) - 1e6) / 3, expected, atol=1e-6)
    for frame in (pd.DataFrame, pl.DataFrame):
        table = frame({"x": X[:, 0], "y": y})
        np.testing.assert_allclose(SmoothingSpline().fit(table, "y", w).predict(table), expected)


def test_groups_keep_copies_of_a_row_from_forcing_interpolation():
    X, y = wave(60)
    rows = np.repeat(np.arange(60), 4)
    assert SmoothingSpline().fit(X[rows], y[rows]).df_ > 50
    assert SmoothingSpline().fit(X[rows], y[rows], groups=rows).df_ < 15


def test_with_groups_the_penalty_minimises_the_error_of_refits():
    X, y, w = scattered(2, n=60)
    groups = np.arange(60) % 6  # fewer than the folds, so each is left out in turn
    options = {"cv": "loo", "groups": groups, "weights": w}
    chosen = SmoothingSpline().fit(X, y, w, groups=groups).lam_
    errors = [
        refold.cross_validate(SmoothingSpline(chosen * factor), X, y, **options).estimate
        for factor in (1, 0.01, 0.9, 1.1, 100)
    ]
    assert np.argmin(errors) == 0


def test_several_columns_solve_the_additive_problem():
    rng = np.random.default_rng(0)
    a = rng.integers(0, 20, 80)
    table = pd.DataFrame(
        {"a": a, "kind": rng.choice(["p", "q"], 80), "b": a + rng.integers(0, 4, 80)}
    )
    y, w = np.sin(a / 3) + (table.kind == "q") + rng.normal(size=80), rng.uniform(1, 2, 80)
    design = pd.get_dummies(table.astype("category")[["a", "b", "kind"]]).to_numpy(float)
    blocks = [2 * penalty_matrix(np.unique(table[name])) for name in "ab"] + [np.zeros((2, 2))]
    normal = design.T * w @ design + block_diag(*blocks)
    expected = design @ np.linalg.lstsq(normal, design.T * w @ y, rcond=1e-11)[0]
    fitted = SmoothingSpline(2).fit(table, y, w).predict(table)
    np.testing.assert_allclose(fitted, expected, atol=1e-7)


def test_each_column_gets_its_own_penalty():
    rng = np.random.default_rng(0)
    X = rng.random((1000, 2))
    truth = np.sin(12 * X[:, 0]) + X[:, 1]
    fit = SmoothingSpline().fit(X, truth + 0.3 * rng.normal(size=1000))
    assert fit.lam_[1] > 100 * fit.lam_[0]
    assert np.std(fit.predict(X) - truth) < 0.06


@pytest.mark.parametrize("lam", [-1, np.nan, "auto", None])
def test_a_bad_penalty_is_refused(lam):
    with pytest.raises(InputError, match="lam="):
        SmoothingSpline(lam).fit(*wave())


@pytest.mark.parametrize("unit", [1e-120, 1e120])
def test_units_that_put_the_penalty_out_of_range_are_refused(unit):
    X, y = wave()
    with pytest.raises(InputError, match="Rescale x"):
        SmoothingSpline().fit(X * unit, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_estimator_checks():
    check_estimator(SmoothingSpline())
