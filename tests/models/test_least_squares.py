"""The test of rank, on matrices whose rank is known by construction."""

import numpy as np
import pytest

from refold.models.least_squares import decompose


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
