"""Linear with many levels, against the fit that has a column for each."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from refold import InputError, Linear, cross_validate
from refold.models import linear
from refold.shortcuts.linear import working


def shops(n_rows, n_shops, seed=0):
    r = np.random.default_rng(seed)
    shop, x = r.integers(n_shops, size=n_rows), r.normal(size=n_rows)
    X = pd.DataFrame(
        {
            "town": (shop // 4).astype(str),  # shops nest in towns
            "x": 1e6 + 50 * x,
            "shop": shop.astype(str),
            "area": np.sqrt(shop),  # the shop settles it
            "day": r.choice(list("mtwf"), n_rows),
            "open": 1.0,
        }
    )
    return X, x + np.sin(shop) + r.normal(size=n_rows)


@pytest.mark.parametrize("names", [["shop"], ["x", "shop", "day"], None])
@pytest.mark.parametrize("alpha", [0, 1e-13, 0.5, 1e4])
@pytest.mark.parametrize(("degree", "scale"), [(1, False), (2, True)])
def test_it_equals_the_fit_with_a_column_for_each_level(names, alpha, degree, scale, monkeypatch):
    (X, y), (new, _) = shops(300, 40), shops(50, 44, seed=1)
    X, new, y = X[names or X.columns], new[names or X.columns], np.c_[y, y**2]
    weights = np.random.default_rng(2).exponential(size=300) * (X["shop"] != "7")
    expected = Linear(alpha, degree, scale).fit(X, y, weights)
    monkeypatch.setattr(linear, "_FEW_INDICATORS", 0)
    monkeypatch.setattr(linear, "solve", None)  # so that the usual fit cannot run
    found = Linear(alpha, degree, scale).fit(X, y, weights)
    assert found.terms_ == expected.terms_
    np.testing.assert_allclose(found.working_coef_, expected.working_coef_, atol=1e-7)
    rows = expected.basis_.expand(linear.read_columns(new))
    by_terms = rows @ expected.working_coef_.T[1:] + expected.working_coef_.T[0]
    np.testing.assert_allclose(found.predict(new), by_terms, atol=1e-7)


def test_a_first_level_of_little_weight_keeps_its_mean(monkeypatch):
    codes = np.arange(60) // 2
    monkeypatch.setattr(linear, "_FEW_INDICATORS", 0)
    monkeypatch.setattr(linear, "solve", None)
    X, weights = pd.DataFrame({"a": pd.Categorical(codes)}), np.where(codes == 0, 1e-11, 1.0)
    fitted = Linear().fit(X, np.arange(60.0), weights)
    np.testing.assert_allclose(fitted.working_coef_, [0.5, *range(2, 60, 2)], atol=1e-3)


def test_memory_does_not_grow_with_rows_times_levels():
    X, y = shops(30_000, 2000)
    tracemalloc.start()
    fitted = Linear().fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6  # a column for each level takes 600 MB
    np.testing.assert_allclose(pd.Series(y - fitted).groupby(X["shop"]).mean(), 0, atol=1e-9)


def test_a_text_id_is_refused():
    X = pd.DataFrame({"x": np.arange(20_000.0), "id": np.arange(20_000).astype(str)})
    with pytest.raises(InputError, match=r"'id'.* names the rows"):
        Linear().fit(X, X["x"])
    with pytest.raises(InputError, match=r"'id'.* names the rows"):
        cross_validate(Linear(), X, X["x"])


def test_cross_validation_refits_where_that_is_faster_and_names_unseen_levels():
    X, y = shops(6000, 2000)
    result = cross_validate(Linear(), X, y, cv=3, rng=0)
    assert "so many levels" in result.path
    assert any("column 'shop'" in note for note in result.notes)


def test_the_shortcut_gives_the_same_without_storing_the_indicators(monkeypatch):
    X, y = shops(3000, 40)
    expected = cross_validate(Linear(1.0), X, y, rng=0)
    monkeypatch.setattr(working, "_WORTH_STORING", 0)
    monkeypatch.setattr(working, "_stacked", None)  # so that they cannot be stored
    found = cross_validate(Linear(1.0), X, y, rng=0)
    assert found.path == expected.path == "linear shortcut (cross-products)"
    np.testing.assert_allclose(found.predictions, expected.predictions)
