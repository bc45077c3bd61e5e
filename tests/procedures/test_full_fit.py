"""What `bootstrap_model` says of the fit to all the data, and keeps of it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import (
    LassoCV,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, StandardScaler

from refold import Linear, bootstrap_model

r = np.random.default_rng(0)
GROUPS = np.repeat(np.arange(12), 6)
X = np.column_stack([GROUPS < 2, r.normal(size=72)])
Y = r.normal(size=12)[GROUPS] + X[:, 1] + r.normal(size=72)
QUICK = {"n_resamples": 99, "rng": 0}


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (LogisticRegression(), "the coefficients are penalised (C=1)"),
        (Linear(0.5), "penalised (alpha=0.5)"),
        (PoissonRegressor(), "penalised (alpha=1)"),
        (LassoCV(alphas=[0.01], cv=2), "penalised (alpha=0.01)"),
        (
            make_pipeline(StandardScaler(), Linear()),
            "those of standardised features (StandardScaler)",
        ),
        (
            make_pipeline(make_column_transformer((MinMaxScaler(), [0])), Ridge()),
            "penalised (alpha=1) and those of rescaled features (MinMaxScaler)",
        ),
        (LogisticRegression(C=np.inf), None),
        (Linear(scale=True), None),
        (make_pipeline(PolynomialFeatures(include_bias=False), Ridge(0)), None),
    ],
)
def test_the_heading_says_when_coefficients_are_not_plain(model, words):
    found = bootstrap_model(model, X[:, 1:], 1 * (Y > 0), n_resamples=5, method="normal", rng=0)
    heading = " ".join(str(found).split("\n\n")[0].split())
    assert words in heading if words else "coefficients" not in heading


def test_the_heading_names_a_column_that_is_not_a_feature():
    frame = pd.DataFrame({"x": X[:, 1], "firm": GROUPS, "year": np.arange(72) % 6, "y": Y})
    found = bootstrap_model(Linear(), frame, "y", groups=["firm", "year"], **QUICK)
    heading = " ".join(str(found).split("\n\n")[0].split())
    assert "left out of the features: 'firm', 'year'" in heading and "crossed" in heading


def test_a_result_of_a_function_survives_pickling():
    found = bootstrap_model(Linear(), X, Y, statistic=lambda fit: np.exp(fit.coef_[1]), **QUICK)
    assert pickle.loads(pickle.dumps(found)).interval(0.8) == found.interval(0.8)
