"""The verbs about models under crossed groups and other designs, and what they print."""

from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import model_selection
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import check_scoring
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from refold import (
    Bagging,
    BestSubset,
    InputError,
    Linear,
    Tuned,
    best_subset,
    compare,
    cross_validate,
    permutation_test_model,
    tune,
)
from refold.schemes import folds
from studies.designs_models import CELLS
from studies.outcome import summarise

R = np.random.default_rng
WAYS = ["firm", "year"]


def panel(n_firms=12, n_years=8):
    r = R(0)
    firm, year = np.divmod(np.arange(n_firms * n_years), n_years)
    x = r.normal(size=len(firm))
    y = x + 2 * r.normal(size=n_firms)[firm] + 2 * r.normal(size=n_years)[year]
    return pd.DataFrame({"firm": firm, "year": year, "x": x, "y": y + r.normal(size=len(y))})


PANEL = panel()
IDS, Y = PANEL[WAYS].to_numpy(), PANEL.y.to_numpy()


class Stranger(RegressorMixin, BaseEstimator):
    """Its features are the firm and the year, and it records any that it meets again.

    A fit is asked about its test rows first. The reference rows that follow may be its own.
    """

    met_again: ClassVar = []

    def __init__(self, offset=0):
        self.offset = offset

    def fit(self, X, y):
        self.seen_, self.is_tested_ = X, False
        return self

    def predict(self, X):
        if not self.is_tested_:
            self.met_again.append(any(np.isin(X[:, j], self.seen_[:, j]).any() for j in (0, 1)))
        self.is_tested_ = True
        return np.full(len(X), self.offset)


def test_crossed_groups_test_every_row_on_a_fit_to_other_firms_and_years():
    Stranger.met_again.clear()
    result = cross_validate(Stranger(), IDS, Y, groups=list(IDS.T), rng=0)
    assert Stranger.met_again == [False] * 80
    assert not np.isnan(result.predictions).any()
    assert "10 × 8 folds" in result.scheme


@pytest.mark.parametrize("search", [Tuned, model_selection.GridSearchCV])
@pytest.mark.parametrize("inner", [2, model_selection.KFold(2)], ids=repr)
def test_crossed_groups_reach_inner_loops(search, inner):
    Stranger.met_again.clear()
    model = search(Stranger(), {"offset": [0, 1]}, cv=inner)
    cross_validate(model, IDS, Y, groups=list(IDS.T), cv=2, rng=0)
    assert Stranger.met_again == [False] * 4 * (2 * 4 + 1)


def test_bags_of_crossed_groups_are_judged_on_other_firms_and_years():
    Stranger.met_again.clear()
    bagging = Bagging(Stranger(), 30, random_state=0).fit(IDS, Y, groups=list(IDS.T))
    assert len(Stranger.met_again) > 25 and not any(Stranger.met_again)
    assert bagging.result_.n_covered > 80


def two_way_variance(losses):
    def clustered(labels):
        sums = (losses - losses.mean()).groupby(labels).sum()
        return (sums**2).sum() * len(sums) / (len(sums) - 1) / len(losses) ** 2

    return clustered(PANEL.firm) + clustered(PANEL.year) - clustered(PANEL.index)


def test_crossed_groups_take_the_two_way_variance():
    models = {"line": Linear(), "high": DummyRegressor(strategy="constant", constant=9)}
    options = {"groups": WAYS, "cv": 3, "rng": 0}
    line, high = (cross_validate(model, PANEL, "y", **options) for model in models.values())
    losses = [(result.predictions - PANEL.y) ** 2 for result in (line, high)]
    assert high.standard_error**2 == pytest.approx(two_way_variance(losses[1]))  # it is stable
    low, top = compare(models, PANEL, "y", **options).difference_interval
    t = 2.364624  # Student's, for the 8 years; a few dominant ones may leave fewer
    assert 1 <= (top - low) / 2 / t / np.sqrt(two_way_variance(losses[1] - losses[0])) < 1.3


def test_a_kind_of_crossed_groups_takes_as_many_folds_as_it_has_groups():
    firm, year = np.arange(60) % 5, np.arange(60) % 4
    x, y = np.random.default_rng(0).normal(size=(2, 60))
    assert len(cross_validate(Linear(), x, y, groups=[firm, year], cv=10).fold_scores) == 5 * 4


def test_subsets_are_chosen_on_both_kinds_of_groups():
    result = best_subset(PANEL, "y", groups=WAYS, rng=0)
    line = cross_validate(Linear(), PANEL, "y", groups=WAYS, rng=0)
    assert result.cv[1] == pytest.approx(line.estimate)
    # A feature that marks a year's own shock is of no use in a new year.
    marked = PANEL.assign(x=PANEL.year == PANEL.groupby("year").y.mean().idxmax(), y=Y - PANEL.x)
    assert BestSubset(random_state=0).fit(marked, "y", groups="firm").selected_ != ()
    assert BestSubset(random_state=0).fit(marked, "y", groups=WAYS).selected_ == ()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"cv": cv}, "number of folds") for cv in ("loo", "gcv", "oob", ".632+", 0.2)),
        ({"cv": model_selection.GroupKFold(3)}, "trains and tests on the group"),
        ({"time": "year"}, 'groups="firm", time="year"'),
        ({"interval": "nested"}, "crossed"),
        ({"metric": check_scoring(Linear())}, "function of the predictions"),
    ],
)
def test_what_cannot_honour_crossed_groups_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        cross_validate(Linear(), PANEL, "y", groups=WAYS, **options)


@pytest.mark.parametrize("metric", ["auc", "average_precision"])
def test_an_interval_of_ranks_allows_for_groups_that_differ(metric):
    """Within a group the first column says nothing, yet across groups it ranks almost perfectly."""
    r, groups = R(0), np.arange(1000) // 100
    X = np.c_[np.tile([0.1, 0.9], 5)[groups] + 0.01 * r.normal(size=1000), r.normal(size=1000)]
    y, model = r.random(1000) < X[:, 0], LogisticRegression()
    result = cross_validate(model, X, y, groups=groups, metric=metric, rng=0)
    assert result.estimate < 0.6 and result.confidence_interval.high > 0.88
    assert "largely within groups" in result.notes[0]
    models = {"chance": DummyClassifier(), "model": model}
    assert (
        compare(models, X, y, groups=groups, metric=metric, rng=0).difference_interval.high > 0.35
    )


def test_nested_groups_are_the_outermost_and_strata_combine():
    data = PANEL.assign(sector=PANEL.firm // 2, early=PANEL.year < 4)
    listed = cross_validate(Linear(), data, "y", groups=["firm", "sector"], cv=3, rng=0)
    outer = cross_validate(Linear(), data.drop(columns="firm"), "y", groups="sector", cv=3, rng=0)
    assert listed.confidence_interval == outer.confidence_interval
    listed, joined = (
        cross_validate(Linear(), data, "y", strata=strata, cv=3, rng=0).estimate
        for strata in (["sector", "early"], "sector:early")
    )
    assert listed == joined


@pytest.mark.parametrize(
    "verb",
    [
        lambda **role: cross_validate(Linear(), PANEL, "y", cv=2, **role),
        lambda **role: compare({"a": Linear(), "b": Ridge()}, PANEL, "y", cv=2, **role),
        lambda **role: tune(Linear(), {"alpha": [1, 2]}, PANEL, "y", cv=2, **role),
        lambda **role: best_subset(PANEL, "y", criterion="cv", cv=2, **role),
        lambda **role: permutation_test_model(Linear(), PANEL, "y", n_resamples=9, **role),
        lambda **role: Bagging(Linear(), 2).fit(PANEL, "y", **role).result_,
    ],
)
@pytest.mark.parametrize("role", ["groups", "strata", "time", "weights"])
def test_the_heading_names_a_column_that_is_no_longer_a_feature(verb, role):
    assert "left out of the features: 'year'" in " ".join(repr(verb(**{role: "year"})).split())
    assert "left out of the" not in repr(verb(**{role: PANEL.year.to_numpy()}))


def subclass(model):
    return type("Subclass", (type(model),), {})(**model.get_params())


def crowded():
    r = R(0)
    X = r.normal(size=(60, 30))
    return X, X[:, 0] + r.normal(size=60)


@pytest.mark.parametrize(
    ("fast", "slow", "width"),
    [
        (Ridge(), subclass(Ridge()), 30),
        (Ridge(), Ridge(solver="lsqr", tol=1e-14), 30),
        (Ridge(), make_pipeline(FunctionTransformer(sparse.csr_array), Ridge(tol=1e-14)), 30),
        (Linear(3.0, 2, True), subclass(Linear(3.0, 2, True)), 15),
        *(
            (make_pipeline(*steps, last), make_pipeline(*steps, subclass(last)), 6)
            for steps in [(StandardScaler(), PolynomialFeatures())]
            for last in (Ridge(), LinearRegression())
        ),
    ],
)
@pytest.mark.parametrize("weights", [None, R(1).uniform(1, 3, 60)], ids=["plain", "weighted"])
def test_the_path_never_changes_the_inference(fast, slow, width, weights):
    X, y = crowded()
    options = {"X": X[:, :width], "y": y, "weights": weights, "rng": 0}
    short, refit = (cross_validate(model, **options) for model in (fast, slow))
    assert "shortcut" in short.path and "refitting" in refit.path
    assert short.standard_error == pytest.approx(refit.standard_error)
    assert short.confidence_interval == pytest.approx(refit.confidence_interval)
    if weights is None:
        naive = ((short.predictions - y) ** 2).std(ddof=1) / np.sqrt(60)
        assert short.standard_error > 1.05 * np.sqrt(2) * naive  # so the crowding counted


def test_the_path_changes_neither_a_search_nor_a_comparison():
    def errors(model):
        return [
            tune(model, {"alpha": [0.1, 1]}, *crowded(), rng=0).standard_error,
            compare({"a": DummyRegressor(), "b": model}, *crowded(), rng=0).pvalue,
        ]

    assert errors(subclass(Ridge())) == pytest.approx(errors(Ridge()))


def test_each_metric_of_a_search_has_its_own_errors_and_correction():
    search = lambda metric: tune(Ridge(), {"alpha": [20, 40, 80]}, *crowded(), metric=metric, rng=0)  # noqa: E731
    both, mse, r2 = search(["mse", "r2"]), search("mse"), search("r2")
    np.testing.assert_allclose(both.score_errors.T, [mse.score_errors, r2.score_errors])
    assert both.estimate == pytest.approx([mse.estimate, r2.estimate], rel=0.1)
    assert both.estimate[1] < both.scores[both.best_index, 1]
    frame = both.to_frame()
    assert list(frame)[1:5] == ["mse", "standard_error", "r2", "r2_standard_error"]
    printed = [float(cell) for cell in repr(both).splitlines()[3].split()[1:5]]
    assert printed == pytest.approx(frame.iloc[0, 1:5].tolist(), rel=1e-3)


def test_a_search_says_when_it_ends_at_the_edge_or_at_a_constant():
    r = R(0)
    X, y = r.normal(size=(300, 2)), np.where(np.arange(300) < 18, "yes", "no")
    edge, constant = tune(LogisticRegression(), {"C": [0.01, 1, 100]}, X, y, cv=3, rng=0).notes
    assert "C=0.01 is at the edge" in edge
    assert "always predicting 'no', whose error is 0.06" in constant
    assert "always predicting 'no'" in cross_validate(KNeighborsClassifier(), X, y, rng=0).notes[0]
    x = X[:, 0]
    assert not tune(Linear(), {"degree": [1, 2, 9]}, x, x**2 + X[:, 1], rng=0).notes
    assert "highest" in tune(Linear(), {"degree": [0, 1, 2]}, x, x**2 + X[:, 1], rng=0).notes[0]


def test_each_member_of_a_bag_has_its_own_seed():
    tree = DecisionTreeRegressor(max_features="sqrt", random_state=0)
    for model in (tree, make_pipeline(StandardScaler(), tree)):
        members = Bagging(model, 20, random_state=0).fit(*crowded()).estimators_
        assert len({(m if model is tree else m[-1]).random_state for m in members}) == 20
    assert tree.random_state == 0


def test_prediction_intervals_follow_the_weights():
    r = R(0)
    heavy = np.arange(2000) % 10 == 0
    X, y = r.normal(size=(2000, 1)), r.normal(size=2000) * np.where(heavy, 10, 1)
    bagging = Bagging(Linear(), 20, random_state=0).fit(X, y, weights=np.where(heavy, 1000, 1))
    low, high = bagging.predict_interval(X[:1])
    assert (high - low)[0] / 2 == pytest.approx(19.6, rel=0.15)


def test_out_of_bag_rows_take_turns_once_the_predictions_are_ample(monkeypatch):
    r = R(0)
    X = r.normal(size=(2000, 5))
    y = X[:, 0] + r.normal(size=2000)
    full = cross_validate(Linear(), X, y, cv=".632+", rng=0)
    asked = []
    monkeypatch.setattr(folds, "_AMPLE_PREDICTIONS", 4000)
    counted = type(
        "Counted", (Linear,), {"predict": lambda m, X: asked.append(len(X)) or Linear.predict(m, X)}
    )
    thinned = cross_validate(counted(), X, y, cv=".632+", rng=0)
    assert sum(asked) <= 4000 + 2000 + 5000  # with the apparent error and the reference rows
    assert not np.isnan(thinned.predictions).any()
    assert thinned.estimate == pytest.approx(full.estimate, abs=full.standard_error / 10)
    assert thinned.standard_error == pytest.approx(full.standard_error, rel=0.02)


SCORE = {"model": Ridge(), "X": PANEL, "y": "y"}
CLASSES = {"model": LogisticRegression(), "X": IDS, "y": Y > 0}
SUBSET = {"X": PANEL, "y": "y"}


@pytest.mark.parametrize(
    ("verb", "options", "argument"),
    [
        (cross_validate, SCORE | {"n_resamples": 5}, "n_resamples"),
        (cross_validate, SCORE | {"positive": 1}, "positive"),
        (cross_validate, CLASSES | {"positive": True}, "positive=True has no effect on error"),
        (cross_validate, SCORE | {"greater_is_better": True}, "greater_is_better"),
        (cross_validate, SCORE | {"cv": "gcv", "confidence_level": 0.9}, "confidence_level"),
        (cross_validate, SCORE | {"cv": ".632+", "metric": lambda y, p: 0}, "greater_is_better"),
        *(
            (cross_validate, SCORE | {"cv": cv, "strata": "year"}, "strata has no effect")
            for cv in ("loo", "gcv", model_selection.KFold(3), [([0, 1], [2])])
        ),
        (tune, SCORE | {"grid": {"alpha": [1]}, "simpler": {"alpha": "high"}}, "simpler"),
        (tune, SCORE | {"grid": {"alpha": [1]}, "cv": "loo", "strata": "year"}, "strata"),
        (best_subset, SUBSET | {"cv": 10}, "cv has no effect on BIC"),
        (best_subset, SUBSET | {"strata": "year"}, "strata has no effect on BIC"),
        (best_subset, SUBSET | {"criterion": "aic", "groups": "firm"}, "groups has no effect"),
        (best_subset, SUBSET | {"criterion": "cp", "time": "year"}, "time has no effect"),
        (best_subset, SUBSET | {"search": "forward", "max_seconds": 5}, "max_seconds"),
        (
            Tuned(Ridge(), {"alpha": [1]}).fit,
            SUBSET | {"weights": "x", "sample_weight": "x"},
            "same",
        ),
    ],
)
def test_an_argument_that_would_have_no_effect_is_refused(verb, options, argument):
    with pytest.raises(InputError, match=argument):
        verb(**options)


def test_a_formula_inside_cross_validation_is_handed_groups_and_ignores_them():
    chosen = cross_validate(
        BestSubset("bic"), PANEL[["x", "y"]], "y", groups=PANEL.firm, cv=3, rng=0
    )
    line = cross_validate(Linear(), PANEL[["x", "y"]], "y", groups=PANEL.firm, cv=3, rng=0)
    assert chosen.estimate == pytest.approx(line.estimate, rel=0.2)


@pytest.mark.parametrize(
    "cell",
    [
        ("cross_validate", "crossed groups", "mean loss"),
        ("cross_validate", "groups + time", "function"),
        ("cross_validate", "few groups + weights", "auc"),
        ("compare", "time + weights", "rate"),
        ("tune", "few groups", "mean loss"),
        ("Bagging", "groups + time", "prediction interval"),
    ],
    ids=" / ".join,
)
def test_a_slice_of_the_coverage_matrix(cell):
    found = summarise(CELLS[cell], 60)
    assert found["coverage"] >= 0.9  # 60 runs have a standard error of 3 points
