"""The lasso and the elastic net in the command, and the penalties that it tries for them."""

import json

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet, Lasso, LassoCV, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import refold
from tests.cli.test_command import DATA, XZ, run  # noqa: F401

TIGHT = {"tol": 1e-10, "max_iter": 100_000}


def tuned(run, options):  # noqa: F811
    return json.loads(run(f"tune data.csv --features x,z --cv 3 --seed 1 --json {options}").out)


@pytest.mark.parametrize(("name", "model"), [("lasso", Lasso), ("elastic-net", ElasticNet)])
def test_the_default_grid_starts_where_scikit_learns_does(run, name, model):  # noqa: F811
    found = tuned(run, f"--target y --model {name} --scale")
    alphas = [candidate["alpha"] for candidate in found["candidates"]]
    expected = LassoCV(alphas=30, cv=2).fit(StandardScaler().fit_transform(XZ), DATA["y"]).alphas_
    ends = [expected[0], expected[-1]] if model is Lasso else [2 * expected[0], 2e-3]
    assert [alphas[0], alphas[-1]] == pytest.approx(ends, rel=5e-3)
    pipeline = make_pipeline(StandardScaler(), model(**TIGHT))
    same = refold.tune(pipeline, {"alpha": alphas}, XZ, DATA["y"], cv=3, rng=1)
    np.testing.assert_allclose(found["scores"], same.scores, rtol=1e-6)


def test_classes_get_a_grid_of_c_from_where_the_first_feature_enters(run):  # noqa: F811
    found = tuned(run, "--target arm --model lasso")
    assert "lasso shortcut" in found["path"]
    first, X = found["candidates"][0]["C"], StandardScaler().fit_transform(XZ)
    model = LogisticRegression(l1_ratio=1, solver="liblinear")  # the classes are even
    fits = [model.set_params(C=first * by).fit(X, DATA["arm"]).coef_.any() for by in (0.97, 1.03)]
    assert fits == [False, True]


def test_a_given_penalty_is_kept_and_a_verb_that_cannot_tune_asks_for_one(run):  # noqa: F811
    assert len(tuned(run, "--target y --model lasso --grid alpha=0.1,1")["candidates"]) == 2
    line = "data.csv --target y --features x,gappy --nan-policy omit --model lasso"
    assert "Tuned" in run(f"cv {line} --cv 2").out
    assert "Tuned" not in run(f"cv {line}:alpha=0.1 --cv 2").out
    assert "--set alpha=" in run(f"bag {line}", status=2).err
