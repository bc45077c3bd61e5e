"""Variables that every subset must have, against enumeration."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import refold
from refold import InputError


def data(seed, n=40, p=7):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(n, p)) + generator.normal(size=(n, 1))
    return X, X[:, 2] - X[:, 5] + generator.normal(size=n)


def fit(X, y, columns):
    return sm.OLS(y, np.column_stack([np.ones(len(y)), X[:, list(columns)]])).fit()


def best_of_each_size(X, y, included):
    free = [j for j in range(X.shape[1]) if j not in included]
    return [
        min(
            (sorted([*included, *others]) for others in combinations(free, size)),
            key=lambda columns: fit(X, y, columns).ssr,
        )
        for size in range(len(free) + 1)
    ]


@pytest.mark.parametrize("included", [[0], [0, 4], [2, 3, 6], list(range(7))])
@pytest.mark.parametrize("seed", range(3))
def test_each_size_is_the_best_that_has_them(seed, included):
    X, y = data(seed)
    result, subsets = refold.best_subset(X, y, include=included), best_of_each_size(X, y, included)
    fits = [fit(X, y, columns) for columns in subsets]
    assert result.variables == tuple(tuple(f"x{j}" for j in columns) for columns in subsets)
    assert list(result.size) == list(map(len, subsets))
    np.testing.assert_allclose(result.bic, [each.bic + np.log(40) for each in fits])
    np.testing.assert_allclose(result.adj_r2, [each.rsquared_adj for each in fits])
    best = min(fits, key=lambda each: each.bic)
    np.testing.assert_allclose(result.model.predict(X), best.fittedvalues)


@pytest.mark.parametrize("criterion", ["cp", "aic", "adj_r2"])
@pytest.mark.parametrize("search", ["exhaustive", "forward", "backward"])
def test_the_criterion_picks_its_own_optimum(search, criterion):
    result = refold.best_subset(*data(5, n=14), include="x1", search=search, criterion=criterion)
    assert all("x1" in subset for subset in result.variables)
    values = -result.adj_r2 if criterion == "adj_r2" else getattr(result, criterion)
    assert result.selected == result.variables[values.argmin()]


def test_every_fold_includes_them():
    X, y = data(1, p=6)
    splits = list(refold.KFold(4, rng=0).split(X))
    errors = np.zeros(4)
    for train, test in splits:
        for size, columns in enumerate(best_of_each_size(X[train], y[train], [0, 1])[:4]):
            terms = np.column_stack([np.ones(len(test)), X[test][:, columns]])
            errors[size] += np.sum((y[test] - terms @ fit(X[train], y[train], columns).params) ** 2)
    result = refold.best_subset(X, y, include=[0, 1], criterion="cv", cv=splits, max_size=5)
    np.testing.assert_allclose(result.cv, errors / 40)


@pytest.mark.parametrize("search", ["exhaustive", "forward", "backward"])
def test_text_constant_and_repeated_columns(search):
    X, y = data(2)
    frame = pd.DataFrame(X[:, 2:6], columns=list("abcd"))
    frame = frame.assign(twin=2 * frame["b"], one=1.0, site=list("pqrs") * 10)
    included = ["b", "one", "site"]
    result = refold.best_subset(frame, y, include=included, search=search)
    assert result.selected == ("a", "b", "d", "one", "site")
    terms = pd.get_dummies(frame[list(result.selected)], dtype=float).to_numpy()
    fitted = terms @ np.linalg.lstsq(terms, y)[0]
    np.testing.assert_allclose(result.model.predict(frame), fitted)
    np.testing.assert_allclose(result.rss[2], np.sum((y - fitted) ** 2))
    model = refold.BestSubset(search=search, include=included).fit(frame, y)
    assert model.selected_ == result.selected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"include": ["wieght"]}, "not a feature. Did you mean 'weight'"),
        ({"include": [99]}, "names 99, which is not a feature"),
        ({"include": ["year"], "groups": "year"}, "has another role"),
        ({"include": ["year", "weight"], "max_size": 1}, "count towards max_size=1"),
    ],
)
def test_what_cannot_be_included_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        refold.best_subset(refold.load_example("auto"), "mpg", **options)
