from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from references import for_each
from sklearn.utils.estimator_checks import parametrize_with_checks

from refold import InputError, Linear, load_example


def exact_ridge(terms, y, alpha, new_terms):
    """Predictions from the normal equations, solved in rational arithmetic."""
    rows = [[Fraction(1), *map(Fraction, row)] for row in terms]
    size = len(rows[0])
    system = [
        [sum(row[i] * row[j] for row in rows) + Fraction(alpha) * (i == j > 0) for j in range(size)]
        + [sum(row[i] * Fraction(value) for row, value in zip(rows, y, strict=True))]
        for i in range(size)
    ]
    for i in range(size):
        system[i] = [cell / system[i][i] for cell in system[i]]
        for j in set(range(size)) - {i}:
            system[j] = [a - system[j][i] * b for a, b in zip(system[j], system[i], strict=True)]
    coef = np.array([row[-1] for row in system])
    new = np.array([[Fraction(1), *map(Fraction, row)] for row in new_terms])
    return coef.astype(float), (new @ coef).astype(float)


@parametrize_with_checks([Linear(), Linear(alpha=0.1, degree=2, scale=True)])
def test_passes_the_estimator_checks(estimator, check):
    check(estimator)


@for_each("ols")
def test_coefficients_match_r(entry):
    model = Linear().fit(entry.frame[entry.terms[1:]], entry.frame["mpg"])
    entry.check("coef", [model.intercept_, *model.coef_])
    assert model.terms_ == entry.terms[1:]


@for_each("ridge")
def test_ridge_coefficients_match_r(entry):
    X, y = entry.frame.drop(columns=entry.response), entry.frame[entry.response]
    models = [Linear(a, scale=entry.scaling != "none").fit(X, y) for a in entry.values["alpha"]]
    entry.check("coef", [[model.intercept_, *model.coef_] for model in models])


@pytest.mark.parametrize(("offset", "degree"), [(0, 10), (1_700_000_000, 3)])
def test_polynomials_match_exact_arithmetic(offset, degree):
    auto = load_example("auto")
    x, y = [int(value) + offset for value in auto["horsepower"]], auto["mpg"].to_numpy()
    terms = [[value**power for power in range(1, degree + 1)] for value in x]
    coef, fitted = exact_ridge(terms, y, 0, terms)
    model = Linear(degree=degree).fit(np.c_[x], y)
    np.testing.assert_allclose(model.predict(np.c_[x]), fitted, rtol=1e-10)
    np.testing.assert_allclose([model.intercept_, *model.coef_], coef, rtol=1e-8)


@pytest.mark.parametrize("alpha", [0, 1e-14, 1e-3, 1e6])
@pytest.mark.parametrize("shape", ["tall", "wide", "collinear"])
@pytest.mark.parametrize("decades", [0, 3])
def test_ridge_and_its_limit_match_exact_arithmetic(shape, alpha, decades):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12, 14 if shape == "wide" else 5))
    X *= 10.0 ** rng.uniform(-decades, decades, X.shape[1])
    if shape == "collinear":
        X[:, 1] = 2 * X[:, 0]
    y = rng.normal(size=9)
    _, expected = exact_ridge(X[:9], y, alpha or Fraction(1, 10**60), X[9:])
    np.testing.assert_allclose(Linear(alpha).fit(X[:9], y).predict(X[9:]), expected, rtol=1e-8)


def test_the_penalty_falls_on_powers_of_the_centred_column():
    x, y = np.random.default_rng(1).normal(50, 3, size=(2, 20))
    terms = (x - x.mean())[:, None] ** [1, 2, 3]
    for scale, divisor in [(False, 1), (True, terms.std(axis=0))]:
        _, expected = exact_ridge(terms / divisor, y, 5, terms / divisor)
        fitted = Linear(5, 3, scale).fit(np.c_[x], y).predict(np.c_[x])
        np.testing.assert_allclose(fitted, expected, rtol=1e-10)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_text_is_coded_against_its_first_level_and_a_new_level_is_average(frame):
    kind, x = list("bbacca"), np.array([1.0, 2, 4, 3, 9, 5])
    effects = np.array([{"a": 0, "b": 3, "c": -6}[level] for level in kind])
    model = Linear(degree=2).fit(frame({"kind": kind, "x": x}), 7 + effects + 2 * x - x**2)
    assert model.terms_ == ["kind[b]", "kind[c]", "x", "x^2"]
    np.testing.assert_allclose([model.intercept_, *model.coef_], [7, 3, -6, 2, -1])
    predicted = model.predict(frame({"kind": ["c", "new"], "x": [0, 0]}))
    np.testing.assert_allclose(predicted, [1, 7 + effects.mean()])


@pytest.mark.parametrize(
    ("model", "column", "message"),
    [
        (Linear(alpha=-1), [1, 2, 3], "alpha=-1"),
        (Linear(degree=1.5), [1, 2, 3], "degree=1.5"),
        (Linear(scale="yes"), [1, 2, 3], "scale='yes'"),
        (Linear(), [1, np.nan, 3], "column 'x'.*row 1"),
        (Linear(), ["a", "b", None], "column 'x'.*row 2"),
        (Linear(), [1, 2, "three"], "mixed types"),
        (Linear(), pd.date_range("2024-01-01", periods=3), "Convert them to real numbers"),
    ],
)
def test_bad_input_is_named(model, column, message):
    with pytest.raises(InputError, match=message):
        model.fit(pd.DataFrame({"x": column}), [1, 2, 4])


@pytest.mark.parametrize(
    "weights", [[1, -1, 1], [0, 0, 0], [1, np.nan, 1], [1, np.inf, 1], [1, 1], [], np.ones((3, 2))]
)
def test_bad_weights_are_named(weights):
    with pytest.raises(InputError, match="sample_weight"):
        Linear().fit([[1], [2], [3]], [1, 2, 4], weights)


def test_one_number_is_the_weight_of_every_row():
    X, y = [[1], [2], [3]], [1, 2, 4]
    assert Linear(alpha=4).fit(X, y, 2).coef_ == pytest.approx(6 / (4 + 4))  # Sxy / (Sxx + alpha)


def test_a_column_with_two_values_gets_no_higher_powers():
    X = pd.DataFrame({"on": [3, 5, 3, 5, 5, 3], "x": [1.0, 2, 4, 3, 9, 5]})
    model = Linear(degree=2).fit(X, 7 + 4 * X["on"] + 2 * X["x"] - X["x"] ** 2)
    assert model.terms_ == ["on", "x", "x^2"]
    np.testing.assert_allclose([model.intercept_, *model.coef_], [7, 4, 2, -1])


def test_powers_lost_to_rounding_are_refused_but_few_values_are_not():
    auto = load_example("auto")
    with pytest.raises(InputError, match=r"degree=30 is too high for X \(column 'horsepower'"):
        Linear(degree=30).fit(auto[["horsepower"]], auto["mpg"])
    fitted = Linear(degree=8).fit(auto[["cylinders"]], auto["mpg"]).predict(auto[["cylinders"]])
    np.testing.assert_allclose(fitted, auto.groupby("cylinders")["mpg"].transform("mean"))
