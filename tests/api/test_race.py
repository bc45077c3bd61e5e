"""A race drops what is clearly beaten, and scores the rest as a full search does."""

import numpy as np
import pytest
from joblib import parallel_config
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.metrics import median_absolute_error
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeClassifier

import refold
from refold import InputError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 3))
Y = X @ [1, 2, 0] + RNG.normal(size=600)
ROWS = np.arange(600)
SLOPES = {"slope": [-3.0, 0.0, 0.99, 1.0, 1.01, 5.0]}


class Line(RegressorMixin, BaseEstimator):
    """Predicts a multiple of the true line. It fails on the fit with `fails_without` held out."""

    n_fits = 0

    def __init__(self, slope=1.0, fails_without=None):
        self.slope, self.fails_without = slope, fails_without

    def fit(self, X, y, sample_weight=None):
        Line.n_fits += 1
        if self.fails_without is not None and self.fails_without not in y:
            raise ValueError("no luck")
        return self

    def predict(self, X):
        return self.slope * X @ [1, 2, 0]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"groups": ROWS // 5},
        {"groups": [ROWS // 20, ROWS % 20], "cv": 4},
        {"time": ROWS},
        {"weights": RNG.uniform(1, 2, 600), "metric": ["r2", "mae"]},
        {"cv": refold.KFold(5, repeats=4)},
        {"cv": "loo", "groups": ROWS // 10},
        {"cv": "oob", "n_resamples": 20},
        {"metric": median_absolute_error},
        {"metric": lambda model, X, y: -np.abs(model.predict(X) - y).mean()},
    ],
)
def test_the_survivors_score_as_in_a_full_search(options):
    start = Line.n_fits
    full = refold.tune(Line(), SLOPES, X, Y, rng=0, **options)
    middle = Line.n_fits
    raced = refold.tune(Line(), SLOPES, X, Y, rng=0, search="race", **options)
    assert Line.n_fits - middle < middle - start and {0, 5} <= raced.dropped.keys()
    left = raced.to_frame()["dropped_after"].notna().to_numpy()
    assert np.isnan(raced.scores[left]).all() and raced.best_index == full.best_index
    np.testing.assert_allclose(raced.scores[~left], full.scores[~left])
    np.testing.assert_allclose(raced.confidence_interval, full.confidence_interval, rtol=0.02)


def test_a_shortcut_and_workers_give_the_same_race():
    class Refitted(Ridge):
        pass

    grid, options = {"alpha": np.geomspace(1, 1e4, 9)}, {"search": "race", "rng": 0}
    fast = refold.tune(Ridge(), grid, X, Y, **options)
    with parallel_config(backend="threading"):
        slow = refold.tune(Refitted(), grid, X, Y, n_jobs=2, **options)
    assert "shortcut" in fast.path and "refitting" in slow.path and "no time" in fast.notes[0]
    assert fast.dropped == slow.dropped and len(set(fast.dropped.values())) > 1
    np.testing.assert_allclose(fast.confidence_interval, slow.confidence_interval)


def test_few_groups_are_not_taken_for_many_rows():
    groups = ROWS // 60
    y = Y + np.random.default_rng(1).normal(size=10)[groups] * X[:, 1]
    grid = {"slope": [0.7, 1.0, 1.3]}
    options = {"cv": [(ROWS[groups != g], ROWS[groups == g]) for g in range(10)], "search": "race"}
    by_rows = refold.tune(Line(), grid, X, y, **options)
    by_groups = refold.tune(Line(), grid, X, y, groups=groups, **options)
    assert sum(by_groups.dropped.get(i, 10) - by_rows.dropped.get(i, 10) for i in range(3)) > 0


def test_a_stretch_of_sorted_rows_does_not_decide():
    order = np.argsort(Y)
    raced = refold.tune(Line(), SLOPES, X[order], Y[order], cv=KFold(10), search="race")
    assert min(raced.dropped.values()) >= 3 and abs(raced.best_params["slope"] - 1) < 0.1


def test_those_beaten_by_one_that_later_fails_run_again():
    folds = list(KFold(5, shuffle=True, random_state=0).split(X))
    grid = [{"slope": [1.0], "fails_without": [Y[folds[3][1][0]]]}, {"slope": [0.0, -9.0]}]
    raced = refold.tune(Line(), grid, X, Y, cv=folds, search="race")
    assert raced.best_index == 1 and raced.dropped == {2: 1} and list(raced.failures) == [0]
    assert raced.scores[1] == pytest.approx(np.mean(Y**2))


def test_one_standard_error_keeps_the_simple_ones_in_the_race():
    grid, options = {"alpha": np.geomspace(1, 1e4, 25)}, {"rule": "1se", "rng": 0}
    full = refold.tune(Ridge(), grid, X, Y, **options)
    raced = refold.tune(Ridge(), grid, X, Y, search="race", **options)
    assert raced.dropped and raced.best_index == full.best_index > np.argmin(full.scores)


def test_partitioned_data():
    frames = pytest.importorskip("dask.dataframe")
    parts = frames.from_dict({"x": X[:, 1], "y": Y}, npartitions=2)
    raced = refold.tune(refold.Linear(), {"degree": [0, 1]}, parts, "y", search="race", rng=0)
    assert list(raced.dropped) == [0] and raced.best_index == 1


def test_printing_and_plots():
    grid = {"min_samples_leaf": [20, 40, 400], "criterion": ["gini", "entropy"]}
    raced = refold.tune(
        DecisionTreeClassifier(), grid, X, Y > 0, metric="auc", search="race", rng=0
    )
    assert "dropped after 1 split" in raced.summary() and "undefined" not in raced.summary()
    assert "dropped" in raced.plot().get_legend_handles_labels()[1]


@pytest.mark.parametrize("cv", ["gcv", 0.2, ".632"])
def test_a_race_needs_several_splits(cv):
    with pytest.raises(InputError, match="builds up over several splits"):
        refold.tune(Ridge(), {"alpha": [1, 2]}, X, Y, cv=cv, search="race")
