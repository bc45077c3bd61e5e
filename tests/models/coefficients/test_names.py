"""Each coefficient is printed under the name of what it multiplies."""

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as with_samplers
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, StandardScaler
from sklearn.svm import SVC

from refold import InputError, bootstrap_model

draw = np.random.default_rng(0).normal
X = pd.DataFrame(draw(size=(30, 3)), columns=["a", "b", "c"])
y = X.to_numpy() @ [1, 2, 3] + 0.01 * draw(size=30)
QUICK = {"n_resamples": 49, "rng": 0}


def backwards():
    return make_column_transformer(("passthrough", [2, 1, 0]), verbose_feature_names_out=False)


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(make_pipeline(backwards(), LinearRegression())),
        make_pipeline(
            StandardScaler(with_std=False), make_pipeline(backwards(), LinearRegression())
        ),
        make_pipeline("passthrough", LinearRegression()),
    ],
)
def test_names_follow_the_columns_through_every_step(model):
    result = bootstrap_model(model, X, y, **QUICK)
    slopes = dict(zip(result.names[1:], result.estimate[1:], strict=True))
    assert slopes == pytest.approx({"a": 1, "b": 2, "c": 3}, abs=0.02)


def test_a_step_that_cannot_name_its_outputs_gives_numbered_names():
    first = make_column_transformer((FunctionTransformer(np.abs), ["b"]), remainder="passthrough")
    result = bootstrap_model(make_pipeline(first, LinearRegression()), X, y, **QUICK)
    assert result.names == ("intercept", "x0", "x1", "x2")


def test_a_sampler_leaves_the_names_as_they_are():
    model = with_samplers(RandomOverSampler(random_state=0), LogisticRegression())
    result = bootstrap_model(model, X, y > 1, **QUICK)
    assert result.names == ("intercept", "a", "b", "c")
    assert result.estimate[1:] == pytest.approx(model.fit(X, y > 1)[-1].coef_[0])


def test_an_svm_has_coefficients_for_pairs_of_classes():
    classes = np.array(["p", "q", "r"])[np.argsort(np.argsort(y)) // 10]
    result = bootstrap_model(SVC(kernel="linear"), X[["c"]], classes, **QUICK)
    assert result.names[1::2] == ("p vs q: c", "p vs r: c", "q vs r: c")


def heading(model, features, target=y):
    return " ".join(str(bootstrap_model(model, features, target, **QUICK)).split("\n\n")[0].split())


def test_the_heading_names_the_class_that_the_coefficients_are_for():
    risk = pd.Categorical(np.where(y > 0, "high", "low"), ["low", "high"], ordered=True)
    assert LogisticRegression().fit(X, risk).coef_[0, 2] < 0  # the odds of "low" fall with c
    assert "for the class 'low'" in heading(LogisticRegression(), X, risk)
    assert "class" not in heading(LogisticRegression(), X, y > 0)


def test_features_that_the_model_cannot_take_are_refused():
    with pytest.raises(InputError, match="Ridge cannot be fitted"):
        bootstrap_model(Ridge(), draw(size=(30, 2, 2)), y, **QUICK)


def test_the_heading_names_collinear_columns():
    twice = X.assign(d=2 * X["b"])
    assert "collinear columns ('b', 'd')" in heading(LinearRegression(), twice)
    assert "collinear" not in heading(Ridge(), twice)
    assert "collinear" not in heading(make_pipeline(PolynomialFeatures(1), LinearRegression()), X)
