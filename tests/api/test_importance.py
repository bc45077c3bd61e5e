"""`importance`, against the mean over all pairs of rows and against known truths."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

import refold
from refold import InputError
from refold.cli.app import main

DRAW = np.random.default_rng(0).normal
X = DRAW(size=(60, 3))
Y = X @ [2, 1, 0] + DRAW(size=60)
SPLITS = list(refold.KFold(3, rng=0).split(X))


@pytest.mark.parametrize("weights", [np.ones(60), np.where(X[:, 0] > 0, 3.0, 0.5)])
def test_many_shuffles_give_the_mean_over_all_pairs_of_rows(weights):
    sets, expected = {"first": [0], "pair": [1, 2]}, np.zeros(2)
    for train, test in SPLITS:
        model = LinearRegression().fit(X[train], Y[train], weights[train])
        intact = (Y[test] - model.predict(X[test])) ** 2
        for place, columns in enumerate(sets.values()):
            for donor in range(60):
                mixed = X[test].copy()
                mixed[:, columns] = X[donor, columns]
                gaps = (Y[test] - model.predict(mixed)) ** 2 - intact
                expected[place] += weights[donor] * gaps @ weights[test] / weights.sum() ** 2
    options = {"cv": SPLITS, "weights": None if weights.std() == 0 else weights, "rng": 0}
    result = refold.importance(LinearRegression(), X, Y, sets, n_resamples=3000, **options)
    np.testing.assert_allclose(result.estimate, expected, rtol=0.02)
    assert result.score == pytest.approx(
        refold.cross_validate(refold.Linear(), X, Y, **options).estimate
    )


def test_containers_workers_and_kinds_of_metric_agree():
    def importances(data, **options):
        return refold.importance(
            KNeighborsRegressor(), data, Y, cv=SPLITS, rng=1, **options
        ).estimate

    def scorer(model, X, y):
        return -np.mean((y - model.predict(X)) ** 2)

    expected = importances(X)
    for data in pd.DataFrame(X), pl.DataFrame(X), sparse.csr_array(X):
        np.testing.assert_allclose(importances(data), expected)
    np.testing.assert_array_equal(importances(X, n_jobs=2), expected)
    np.testing.assert_allclose(importances(X, metric=scorer), expected, atol=1e-12)
    function = {"metric": lambda y, p: np.mean((y - p) ** 2), "greater_is_better": False}
    np.testing.assert_allclose(importances(X, **function), expected)
    np.testing.assert_allclose(importances(X, metric=["mse", "r2"])[:, 1], expected / Y.var())


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_text_column_is_one_feature_of_a_pipeline(frame):
    size, noise = np.where(X[:, [0, 2]].T > 0, "big", "small")
    data = frame({"size": size, "noise": noise, "y": Y > 0})
    model = make_pipeline(OneHotEncoder(), LogisticRegression())
    result = refold.importance(model, data, "y", metric="auc", cv=3, rng=0)
    assert result.names == ("size", "noise")
    assert (result.confidence_interval.low > 0).tolist() == [True, False]


def test_a_feature_of_groups_is_shuffled_though_each_split_has_one_group():
    groups = np.arange(60) // 3
    features = np.column_stack([X[groups, 0], X[:, 1]])
    y = 3 * features[:, 0] + X[:, 2]
    result = refold.importance(refold.Linear(), features, y, groups=groups, cv="loo", rng=0)
    assert result.estimate[0] == pytest.approx(18 * features[:, 0].var(), rel=0.25)


def test_a_scorer_that_writes_to_its_features_spoils_no_other_shuffle():
    def scorer(model, X, y):
        score = -np.mean((model.predict(X) - y) ** 2)
        X[:] = 0
        return score

    X = np.random.default_rng(0).normal(size=(40, 2))
    found, expected = (
        refold.importance(refold.Linear(), X, X @ [1, 2], metric=metric, cv=4, rng=0).estimate
        for metric in (scorer, "neg_mean_squared_error")
    )
    np.testing.assert_allclose(found, expected)


def test_an_unused_feature_has_no_importance_at_all():
    stump = DecisionTreeRegressor(max_depth=1)
    result = refold.importance(stump, X, 9 * X[:, 0], ["x2", (0, "x1")], rng=0)
    assert result.names == ("x2", "x0 + x1")
    assert [result.estimate[0], *np.array(result.confidence_interval)[:, 0]] == [0, 0, 0]
    assert [tick.get_text() for tick in result.plot().get_yticklabels()] == ["x0 + x1", "x2"]


def test_intervals_cover_twice_the_variance_that_a_feature_explains():
    slopes, covered = np.array([1, 0.3, 0]), np.zeros(3)
    for seed in range(150):
        generator = np.random.default_rng(seed)
        X = generator.normal(size=(200, 3))
        y = X @ slopes + generator.normal(size=200)
        result = refold.importance(refold.Linear(), X, y, cv=5, rng=seed)
        truth = 2 * slopes * refold.Linear().fit(X, y).coef_  # for the model that was fitted
        covered += (result.confidence_interval.low <= truth) & (
            truth <= result.confidence_interval.high
        )
    assert (covered >= 138).all()


def test_a_strong_feature_of_a_stable_fit_has_little_more_than_its_exact_error():
    """With a slope of 1, a row adds x² + 1 + 2 x e to the gap when it is tested, and x² again when
    it lends x. Each shuffle adds the noise of 2 x x' + 2 x' e. So the variance is 12 + 8 / 5."""
    x, errors = np.random.default_rng(0).normal(size=(2, 5000))
    result = refold.importance(refold.Linear(), x[:, np.newaxis], x + errors, rng=0)
    assert 1 < result.standard_error[0] / (13.6 / 5000) ** 0.5 < 1.25


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (refold.Linear(), X, {"features": ["x9"]}, "'x9', which is not a feature"),
        (refold.Linear(), X, {"features": {"none": []}}, "has an empty list"),
        (refold.Linear(), X, {"cv": "gcv"}, "cannot serve for importance"),
        (refold.Linear(), X, {"metric": lambda y, p: 0.0}, "which way is better"),
        (SVR(kernel="precomputed"), X @ X.T, {}, "not texts or a kernel"),
    ],
)
def test_bad_options_are_refused(model, data, options, message):
    with pytest.raises(InputError, match=message):
        refold.importance(model, data, Y, **options)


def test_the_command_shuffles_a_texts_indicators_together(tmp_path):
    frame = pd.DataFrame({"kind": list("abc") * 20, "x": X[:, 0], "z": X[:, 1]})
    frame.assign(y=Y + 5 * (frame["kind"] == "c")).to_csv(tmp_path / "in.csv", index=False)

    def table(options):
        with pytest.raises(SystemExit, match="0"):
            files = str(tmp_path / "in.csv"), "--output", str(tmp_path / "out.csv")
            main(["importance", *files, *f"--target y --seed 0 {options}".split()])
        return pd.read_csv(tmp_path / "out.csv", index_col="name")["estimate"]

    plain = table("")
    assert list(plain.index) == ["kind", "x", "z"]
    np.testing.assert_allclose(table("--impute"), plain)  # which needs the text encoded
    assert list(table("--shuffle KIND --shuffle both=x,z").index) == ["KIND", "both"]
