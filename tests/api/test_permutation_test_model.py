from itertools import combinations

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid

from refold import InputError, KFold, Linear, Tuned, cross_validate, permutation_test_model
from refold.data.design import resolve_design
from refold.data.labels import encode
from refold.schemes.permutation import rotations

R = np.random.default_rng


def without_shortcut(model):
    """Shortcuts go by exact type, so a subclass is refitted."""
    return type("Refitted", (type(model),), {})(**model.get_params())


def classes(signal, n=60, seed=0):
    y = np.arange(n) % 2
    return R(seed).normal(size=(n, 3)) + signal * y[:, None], y


@pytest.mark.parametrize("cv", [LeaveOneGroupOut(), "loo", 2], ids=repr)
def test_labels_that_belong_to_groups_move_as_whole_groups(cv):
    groups = np.repeat(range(8), 3)
    y = groups % 2
    X = 5 * y + 0.1 * R(0).normal(size=24)
    result = permutation_test_model(NearestCentroid(), X, y, cv=cv, groups=groups, rng=0)
    assert result.exact and result.estimate == 0
    assert result.pvalue == pytest.approx(2 / 70)


def test_an_exact_test_reruns_the_cross_validation_on_every_labelling():
    X, y = classes(1.5, n=8)
    model, options = KNeighborsClassifier(1), {"cv": 2, "rng": 1}
    errors = [
        cross_validate(model, X, np.isin(range(8), ones), **options).estimate
        for ones in combinations(range(8), 4)
    ]
    result = permutation_test_model(model, X, y, **options)
    assert sorted(result.null_distribution) == sorted(errors)
    assert result.pvalue == pytest.approx(np.mean(np.array(errors) <= result.estimate))


@pytest.mark.parametrize(
    ("model", "metric"),
    [(LinearDiscriminantAnalysis(), "auc"), (KNeighborsClassifier(3), "f1"), (Ridge(), "r2")],
)
def test_shortcuts_give_the_null_distribution_of_refitting(model, metric):
    options = {"metric": metric, "n_resamples": 15, "rng": 0}
    fast, slow = (
        permutation_test_model(m, *classes(0.3), **options)
        for m in (model, without_shortcut(model))
    )
    assert "shortcut" in fast.path and "refitting" in slow.path
    assert (
        fast.estimate == cross_validate(model, *classes(0.3), cv=5, metric=metric, rng=0).estimate
    )
    np.testing.assert_allclose(fast.null_distribution, slow.null_distribution)


def test_r2_is_pooled_over_one_row_folds():
    X, y = R(0).normal(size=(8, 1)), R(1).normal(size=8)
    result = permutation_test_model(Linear(), X, y, cv="loo", metric="r2", n_resamples=39, rng=0)
    assert np.isfinite(result.null_distribution).all() and result.pvalue > 0.1


def test_tied_accuracies_count_as_extreme():
    X, y = R(3).normal(size=(30, 1)), np.arange(30) % 2
    options = {"cv": 3, "metric": "accuracy", "n_resamples": 49, "stop_early": False, "rng": 0}
    result = permutation_test_model(NearestCentroid(), X, y, **options)
    right, observed = np.rint(30 * result.null_distribution), round(30 * result.estimate)
    assert (right == observed).any()
    assert result.pvalue == ((right >= observed).sum() + 1) / 50


def test_refitting_stops_at_the_twentieth_shuffle_that_does_as_well():
    result = permutation_test_model(BernoulliNB(), *classes(0), cv=2, rng=0)
    reached = result.null_distribution <= result.estimate
    assert reached.sum() == 20 and reached[-1] and len(reached) < 300
    assert result.pvalue == 20 / len(reached)
    shared = permutation_test_model(BernoulliNB(), *classes(0), cv=2, rng=0, n_jobs=2)
    np.testing.assert_equal(shared.null_distribution, result.null_distribution)


def test_a_search_is_repeated_for_each_shuffle():
    model = Tuned(KNeighborsClassifier(), {"n_neighbors": [1, 5]}, cv=2)
    result = permutation_test_model(
        model, *classes(2), cv=KFold(2, repeats=2), n_resamples=19, rng=0
    )
    assert result.pvalue == 1 / 20 and 0.4 < result.null_distribution.mean() < 0.6


def test_shuffles_that_change_nothing_give_no_evidence():
    X, y = classes(3)
    assert permutation_test_model(GaussianNB(), X, y, strata=y).pvalue == 1


def test_shuffles_on_which_the_model_fails_count_against_it():
    class Fussy(GaussianNB):
        def fit(self, X, y):
            assert ((X[:, 0] > 5) == y).all()
            return super().fit(X, y)

    assert permutation_test_model(Fussy(), *classes(10), n_resamples=19).pvalue == 1


def unrelated(r, kind):
    if kind == "rows":
        return LinearDiscriminantAnalysis(), r.normal(size=(50, 3)), np.arange(50) % 3 == 0, {}
    if kind == "time":
        X, y = np.apply_along_axis(np.convolve, 1, r.normal(size=(2, 89)), np.ones(10), "valid")
        return Linear(), X, y, {"time": np.arange(80)}
    groups = np.arange(60) % 12
    X = r.normal(size=(12, 2))[groups] + 0.1 * r.normal(size=(60, 2))
    return Linear(), X, r.normal(size=12)[groups], {"groups": groups}


@pytest.mark.parametrize("kind", ["rows", "groups", "time"])
def test_true_nulls_are_rejected_at_the_stated_rate(kind):
    pvalues = []
    for run in range(200):
        *inputs, design = unrelated(R(run), kind)
        pvalues.append(permutation_test_model(*inputs, n_resamples=19, rng=run, **design).pvalue)
    assert 0.04 < np.mean(np.array(pvalues) <= 0.1) < 0.15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": ["error", "f1"]}, "one metric"),
        ({"metric": lambda y, y_pred: 0.0}, "greater_is_better"),
        ({"n_resamples": 0}, "n_resamples=0"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        permutation_test_model(GaussianNB(), *classes(1), **options)


def test_each_group_is_rotated_along_its_own_times():
    groups, time = np.tile(range(4), 9), np.repeat(R(0).permutation(9), 4)
    design = resolve_design(groups, {}, {"groups": groups, "time": time}, "raise")[0]
    sources = rotations(design, encode("y", np.arange(design.n_rows)), 0, 200).sources(range(200))
    assert (groups[sources] == groups).all()
    steps = (time[sources] - time) % 9
    assert (steps == steps[:, groups]).all()
    assert set(steps[:, 0]) == set((steps[:, 0] - steps[:, 1]) % 9) == set(range(9))


@pytest.mark.parametrize("moved", ["rotations", "whole groups"])
def test_a_panel_can_be_tested(moved):
    groups, time = np.tile(range(20), 12), np.repeat(range(12), 20)
    y = R(0).normal(size=240)[groups if moved == "whole groups" else slice(None)]
    X = y + R(1).normal(size=240) / 4
    result = permutation_test_model(Linear(), X, y, groups=groups, time=time, n_resamples=99, rng=0)
    assert result.pvalue == 0.01
    assert moved in repr(result)


def test_weights_that_follow_the_spread_of_y_are_no_evidence():
    r = np.random.default_rng(0)
    spread = r.lognormal(size=80)
    X, y = r.normal(size=(80, 2)), spread * r.normal(size=80)
    found = permutation_test_model(Linear(), X, y, weights=spread**-2, n_resamples=99, rng=0)
    assert found.pvalue > 0.05


def test_crossed_groups_are_refused_with_a_remedy():
    firm, year = np.divmod(np.arange(100), 10)
    X, y = np.random.default_rng(0).normal(size=(2, 100))
    with pytest.raises(InputError, match="Use compare"):
        permutation_test_model(Linear(), X, y, groups=[firm, year])
