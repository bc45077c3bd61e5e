"""A function of plain columns gets the rows that it would get one draw at a time."""

import numpy as np
import pytest

import refold
from refold.statistics.callables import Called

X, Y = np.random.default_rng(0).normal(size=(2, 30))
HALVES = np.arange(30) % 2


@pytest.mark.parametrize(
    ("verb", "data", "options"),
    [
        (refold.bootstrap, X, {}),
        (refold.bootstrap, np.arange(30), {"block": 3}),
        (refold.bootstrap, X, {"by": HALVES, "strata": np.arange(30) // 10}),
        (refold.bootstrap, (X, Y[:20]), {}),
        (refold.permutation_test, (X, Y), {}),
        (refold.permutation_test, (X, Y), {"shuffle": 1}),
    ],
)
def test_batches_of_columns_change_no_call(verb, data, options, monkeypatch):
    def calls():
        seen = []

        def function(*columns):
            seen.append([column.tolist() for column in columns])
            value = columns[0][:5].sum() - columns[-1][5:9].sum()
            columns[0][:] = 0  # which must reach no other draw
            return value

        verb(data, function, n_resamples=200, rng=0, **options)
        return seen

    fill, used = Called._fill_from_columns, []
    monkeypatch.setattr(Called, "_fill_from_columns", lambda *it: used.append(1) or fill(*it))
    batched = calls()
    monkeypatch.setattr(Called, "_takes_plain_columns", lambda *_: False)
    assert used and batched == calls()


R = np.random.default_rng


@pytest.mark.parametrize(
    "x, function",
    [
        (R(0).normal(size=300), lambda v, axis: np.abs(v).mean(axis) / v.max()),
        (R(0).normal(size=300), lambda v, axis: np.mean(v > np.median(v) + 0.5, axis)),
        (R(0).normal(5, size=300), lambda v, axis: 1e7 + v.mean(axis) / v.std()),
        (np.arange(31) % 3 // 2 * 1.0, lambda v, axis: v.mean(axis) / v.std()),
        (R(0).normal(5, size=(40, 2)), lambda v, axis: v[0].mean(axis) / v[1].std()),
        (R(0).normal(5, size=(40, 3)), lambda v, axis: v[0].mean(axis) / v[1].std()),
    ],
)
def test_a_step_that_leaves_out_axis_sees_only_its_own_draw(x, function):
    expected = [function(np.delete(x, row, axis=0).T, -1) for row in range(len(x))]
    np.testing.assert_allclose(refold.jackknife(x, function).replicates, expected, rtol=1e-13)
    options = {"n_resamples": 199, "rng": 0, "method": "percentile"}
    found, plain = (
        refold.bootstrap(x, each, **options) for each in (function, lambda v: function(v.T, -1))
    )
    np.testing.assert_allclose(found.replicates, plain.replicates, rtol=1e-13)


def test_a_random_function_with_axis_still_gets_its_columns_first():
    x, noise = R(0).normal([10, 2, 0], size=(40, 3)), R(1)
    found = refold.jackknife(x, lambda v, axis: noise.normal(v[0], 1e-3).mean(axis))
    assert found.estimate == pytest.approx(x[:, 0].mean(), abs=1e-3)


@pytest.mark.parametrize("width", [2, 3])
def test_a_function_that_needs_its_rows_first_gets_them_so(width):
    x = R(0).normal(5, size=(40, width))
    found = refold.jackknife(x, lambda v, axis=0: (v[:, 0] / v[:, 1]).mean(axis))
    assert found.estimate == pytest.approx(np.mean(x[:, 0] / x[:, 1]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_value_of_zero_on_the_data_keeps_its_batches(dtype):
    x = np.r_[half := R(0).normal(size=50), -half].astype(dtype)
    found = refold.jackknife(x, lambda v, axis: np.sum(v**3, axis) / v.shape[axis])
    assert "in batches" in found.path
