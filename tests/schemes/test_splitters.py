import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from sklearn import model_selection
from sklearn.dummy import DummyRegressor
from sklearn.neighbors import KNeighborsRegressor

from refold import Holdout, InputError, KFold, LeaveOneOut, Rolling, cross_validate
from refold.data.dataset import resolve_dataset
from refold.schemes.resolve import resolve_splits

R = np.random.default_rng


def pairs(cv, n, **roles):
    splits = resolve_splits(cv, resolve_dataset(np.zeros(n), np.arange(n) % 2, **roles), seed=0)
    return [(splits.train(j), splits.test(j)) for j in range(len(splits))]


@given(
    st.integers(0, 10**6), st.integers(2, 6), st.integers(1, 3), st.booleans(), st.integers(0, 2)
)
def test_k_fold_tests_each_row_once_a_repeat_and_keeps_groups_whole(
    seed, k, repeats, grouped, kind
):
    r = R(seed)
    groups = r.permutation(np.repeat(np.arange(k + r.integers(9)), r.integers(1, 9)))
    groups = np.append(groups, r.choice(groups, 7))
    n = len(groups)
    strata = [None, r.integers(3, size=n), r.normal(size=n)][kind]
    splitter = KFold(k, repeats, rng=seed)
    splits = list(splitter.split(np.zeros(n), None, groups if grouped else None, strata=strata))
    assert len(splits) == splitter.get_n_splits()
    assert (np.bincount(np.concatenate([test for _, test in splits])) == repeats).all()
    for train, test in splits:
        assert len(test) and sorted([*train, *test]) == list(range(n))
        assert not grouped or not set(groups[train]) & set(groups[test])


@given(st.integers(0, 10**6), st.integers(2, 7))
def test_folds_share_each_class_evenly(seed, k):
    y = R(seed).choice(list("abc"), 40, p=[0.1, 0.3, 0.6])
    tests = [test for _, test in KFold(k, rng=seed).split(np.zeros(40), y)]
    assert np.ptp([len(test) for test in tests]) <= 1
    for label in "abc":
        assert np.ptp([(y[test] == label).sum() for test in tests]) <= 1


def test_numeric_strata_balance_the_folds_and_still_vary_by_repeat():
    y = R(0).lognormal(size=200)
    tests = [test for _, test in KFold(5, 2, rng=0).split(y, strata=y)]
    ranks = y.argsort().argsort()
    assert np.ptp([ranks[test].mean() for test in tests]) < 5  # about 25 without strata
    assert len({tuple(test) for test in tests}) == 10


def test_as_many_folds_as_groups_leaves_none_empty():
    groups, y = np.array([0, 0, 0, 1, 1, 1, 2, 3, 3, 3]), [2, 0, 1, 0, 1, 2, 2, 0, 1, 0]
    tested = [set(groups[test]) for _, test in KFold(4).split(np.zeros(10), y, groups)]
    assert sorted(map(tuple, tested)) == [(0,), (1,), (2,), (3,)]


def test_groups_with_a_rare_class_go_to_different_folds():
    groups = np.repeat(np.arange(30), 4)
    y = np.isin(np.arange(120), [0, 4, 8, 12, 16])
    for seed in range(10):
        assert all(y[test].sum() == 1 for _, test in KFold(5, rng=seed).split(y, y, groups))


def test_holdout_has_the_sizes_and_class_shares_asked_for():
    y = np.arange(100) < 20
    for train, test in Holdout(0.1, train_size=45, repeats=5, rng=0).split(y, y):
        assert (len(train), len(test), y[train].sum(), y[test].sum()) == (45, 10, 9, 2)
        assert not set(train) & set(test)


@pytest.mark.parametrize("options", [{}, {"gap": 2}, {"window": 5, "gap": 1}])
def test_rolling_matches_scikit_learn_on_ordered_rows(options):
    peer = model_selection.TimeSeriesSplit(
        4, max_train_size=options.get("window"), gap=options.get("gap", 0)
    )
    X = np.zeros(33)
    np.testing.assert_equal(list(Rolling(4, **options).split(X)), list(peer.split(X)))


@pytest.mark.parametrize(
    "cv", [2, 0.3, KFold(2), Rolling(2, window=1), model_selection.TimeSeriesSplit(2)], ids=repr
)
def test_training_precedes_testing_with_tied_unsorted_times(cv):
    time = R(0).permutation(np.repeat([1, 2, 3], 3))
    for train, test in pairs(cv, 9, time=time):
        assert time[train].max() < time[test].min()
        assert len(test) == 3


def test_rolling_goes_by_an_index_of_dates():
    X = pd.DataFrame({"x": range(6)}, index=pd.date_range("2024-01-01", periods=6)[::-1])
    assert [(sorted(a), sorted(b)) for a, b in Rolling(2).split(X)] == [
        ([4, 5], [2, 3]),
        ([2, 3, 4, 5], [0, 1]),
    ]
    result = cross_validate(DummyRegressor(), X, X.x, cv=Rolling(2))
    np.testing.assert_equal(result.predictions, [3.5, 3.5, 4.5, 4.5, np.nan, np.nan])


@pytest.mark.parametrize("groups", [np.arange(120) // 7, np.arange(120) % 6], ids=["runs", "panel"])
def test_groups_and_time_are_both_respected(groups):
    time = np.arange(120) // 6
    for train, test in pairs(3, 120, groups=groups, time=time):
        assert time[train].max() < time[test].min()
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize(
    "cv",
    [
        *(3, 0.3, "loo", "oob"),
        model_selection.GroupKFold(3),
        model_selection.StratifiedKFold(2),
        model_selection.ShuffleSplit(3, test_size=0.3, train_size=0.4),
        model_selection.LeaveOneOut(),
    ],
    ids=repr,
)
def test_every_kind_of_cv_keeps_groups_whole(cv):
    groups = np.arange(40) % 10
    for train, test in pairs(cv, 40, groups=groups):
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("cv", [KFold(4), Holdout(0.3, repeats=2), LeaveOneOut()], ids=repr)
def test_groups_reach_the_splitters_inside_scikit_learn(cv, routing):
    groups = np.arange(40) % 8
    X, y = groups[:, None], groups * 1.0  # a twin in training would give no error
    search = model_selection.GridSearchCV(
        KNeighborsRegressor(), {"n_neighbors": [1]}, cv=cv, scoring="neg_mean_absolute_error"
    )
    with sklearn.config_context(enable_metadata_routing=routing):
        assert search.fit(X, y, groups=groups).best_score_ <= -1


def test_a_splitter_prints_its_settings_and_repeats_its_splits():
    assert repr(KFold(5, repeats=3)) == "KFold(5, repeats=3)"
    assert repr([Rolling(4, gap=2), LeaveOneOut()]) == "[Rolling(4, gap=2), LeaveOneOut()]"
    splitter, X = KFold(3), np.zeros(30)
    np.testing.assert_equal(
        *(list(s.split(X)) for s in (splitter, pickle.loads(pickle.dumps(splitter))))
    )


def test_the_picture_shows_each_rows_role():
    image = Rolling(2, gap=1).plot(np.zeros(6)).images[0].get_array()
    assert image.tolist() == [[1, 0, 2, 2, 0, 0], [1, 1, 1, 0, 2, 2]]


@pytest.mark.parametrize(
    ("cv", "roles", "message"),
    [
        (10, {"groups": np.arange(8) // 2}, "groups has 4 distinct values, too few for 10 folds"),
        (9, {}, "8 rows, too few"),
        (1, {}, "cv=1"),
        (1.5, {}, "cv=1.5"),
        (None, {}, "cv=None"),
        ("lo", {}, "Did you mean 'loo'"),
        (0.99, {}, "too few to train"),
        (3, {"time": [1, 1, 1, 2, 2, 2, 3, 3]}, "at most 2 splits"),
        ("loo", {"time": range(8)}, "future"),
        ("oob", {"time": range(8)}, "future"),
        ("gcv", {"groups": range(8)}, "groups whole"),
        (KFold(2, repeats=2), {"time": range(8)}, "repeats=2"),
        (model_selection.KFold(2), {"time": range(8)}, "not before"),
        (model_selection.GroupKFold(2), {}, "groups"),
        (2, {"groups": ["a", "a", "b", "b", None, None, "c", "c"]}, "rows 4, 5"),
        (2, {"groups": ["a", "a", "b", "b", np.nan, np.nan, "c", "c"]}, "rows 4, 5"),
        (2, {"groups": [1, 1, "1", "1", 2, 2, 3, 3]}, "mixed types"),
        ([([0, 1, 2], [2, 3])], {}, "trains and tests on row 2"),
        ([([0, 1, 2], [3])], {"groups": np.arange(8) // 2}, "the group 1"),
        ([([0, 1], [8])], {}, "from 0 to 7"),
        ([([0, 1], [])], {}, "Split 0"),
        ([], {}, "no splits"),
    ],
)
def test_impossible_or_leaking_splits_are_refused(cv, roles, message):
    with pytest.raises(InputError, match=message):
        pairs(cv, 8, **roles)
