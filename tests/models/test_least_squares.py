"""The test of rank, on matrices whose rank is known by construction, and fits of each shape."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import refold
from refold.models.least_squares import decompose, triangle
from refold.shortcuts.linear import inverse


@pytest.mark.parametrize(("n_rows", "width", "rank"), [(30, 5, 5), (30, 5, 3), (4, 9, 4)])
def test_the_rank_does_not_depend_on_the_units_of_the_columns(n_rows, width, rank):
    r = np.random.default_rng(0)
    matrix = r.normal(size=(n_rows, rank)) @ r.normal(size=(rank, width))
    matrix *= np.logspace(-40, 40, width)
    svd = decompose(matrix)
    assert (svd.rank, svd.is_collinear, svd.is_borderline) == (rank, rank < width, False)
    assert svd.null.shape == (width - rank, width)
    np.testing.assert_allclose(matrix / svd.lengths @ svd.null.T, 0, atol=1e-12)
    whitened = matrix @ svd.whitening
    np.testing.assert_allclose(whitened.T @ whitened, np.eye(rank), atol=1e-12)


def test_a_column_of_zeros_is_the_null_space():
    svd = decompose(np.array([[1.0, 0, 2], [3, 0, 1], [0, 0, 1]]))
    np.testing.assert_allclose(np.abs(svd.null), [[0, 1, 0]], atol=1e-15)


def test_residuals_are_judged_beside_the_lengths_that_they_had():
    residuals = 1e-15 * np.random.default_rng(0).normal(size=(20, 2))
    assert decompose(residuals).rank == 2
    assert decompose(residuals, lengths=np.ones(2)).rank == 0


@pytest.mark.parametrize(
    ("angle", "rank", "is_borderline"),
    [(1e-7, 2, False), (1e-10, 2, True), (1e-11, 1, True), (1e-13, 1, False)],
)
def test_a_rank_near_the_tolerance_is_flagged(angle, rank, is_borderline):
    svd = decompose(np.array([[1.0, 1.0], [0.0, angle]]))  # the singular values' ratio is angle / 2
    assert (svd.rank, svd.is_borderline) == (rank, is_borderline)


@pytest.mark.parametrize("shape", [(12, 40), (50_001, 3)])
@pytest.mark.parametrize("unit", [1e-60, 1e-30, 1, 1e30])
def test_wide_and_long_fits_are_those_of_a_decomposition_at_any_offset(shape, unit):
    r = np.random.default_rng(0)
    X, y, weights = r.normal(size=shape), r.normal(size=shape[0]), r.uniform(1, 3, shape[0])
    X *= np.linspace(0, 9, shape[1])  # the first column is constant
    expected = Ridge(2, solver="svd").fit(X, y, weights)
    model = refold.Linear(2 * unit**2).fit(unit * (X + 1e6), y, weights)
    np.testing.assert_allclose(model.coef_ * unit, expected.coef_, atol=1e-10)
    np.testing.assert_allclose(model.predict(unit * (X + 1e6)), expected.predict(X), atol=1e-9)


@pytest.mark.parametrize("has_twins", [False, True])
def test_wide_leave_one_out_is_that_of_refitting_with_or_without_whitening(has_twins, monkeypatch):
    r, alphas, root, calls = np.random.default_rng(0), [1e-4, 1, 100], inverse.inverse_root, []
    X, y = r.normal(size=(10, 30)), r.normal(size=10)
    X[1] = X[0] if has_twins else X[1]
    monkeypatch.setattr(inverse, "inverse_root", lambda it: calls.append(1) or root(it))
    result = refold.tune(Ridge(), {"alpha": alphas}, X + 1e6, y, cv="loo")
    assert "inner products" in result.path and bool(calls) == has_twins

    def error(alpha, row):
        model = Ridge(alpha, solver="svd").fit(np.delete(X, row, 0), np.delete(y, row))
        return (model.predict(X[[row]])[0] - y[row]) ** 2

    expected = [np.mean([error(alpha, row) for row in range(10)]) for alpha in alphas]
    np.testing.assert_allclose(result.scores, expected, rtol=1e-7)
    np.testing.assert_allclose(
        result.model.coef_, Ridge(result.model.alpha, solver="svd").fit(X, y).coef_, atol=1e-7
    )


@pytest.mark.parametrize(("n_rows", "width"), [(2049, 1), (60_001, 7), (5000, 90)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_triangle_made_of_blocks_has_the_rows_cross_products(n_rows, width, order, monkeypatch):
    monkeypatch.setattr("refold.engine.run.CHUNK_BYTES", 2**20)
    rows = np.random.default_rng(0).normal(size=(n_rows, width)).copy(order)
    found = triangle(rows)
    assert found.shape == (width, width) and not np.tril(found, -1).any()
    np.testing.assert_allclose(found.T @ found, rows.T @ rows, atol=1e-12 * n_rows)
