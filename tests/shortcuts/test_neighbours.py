"""Nearest neighbours: tied features, many rows, and few."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsRegressor, NearestNeighbors

import refold
from refold.shortcuts.neighbours.scan import Scan

N = 1200


def tied(n, seed=0):
    r = np.random.default_rng(seed)
    return r.normal(size=(n, 2)).round(1), r.normal(size=n)


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("k", [1, 3])
def test_each_row_gets_nearest_rows_from_outside_its_own_group(k, size, monkeypatch):
    monkeypatch.setattr("refold.shortcuts.neighbours.search.CHUNK_BYTES", 2**14)
    (X, _), groups = tied(N), np.arange(N) // size
    distances = np.where(groups[:, None] == groups, np.inf, cdist(X, X))
    result = refold.cross_validate(KNeighborsRegressor(k), X, X[:, 0], cv="loo", groups=groups)
    assert "shortcut" in result.path and "neighbours that tie" in result.notes[0]
    # Whichever of the tied rows are picked, the mean of their y lies between these.
    edge = np.sort(distances, axis=1)[:, [k - 1]]
    rank = np.where(distances < edge - 1e-9, -9, np.where(distances > edge + 1e-9, 9, 0))
    low, high = (X[np.argsort(rank + sign * X[:, 0])[:, :k], 0].mean(axis=1) for sign in (1, -1))
    assert (low == high).mean() > 0.2
    assert ((low - 1e-9 <= result.predictions) & (result.predictions <= high + 1e-9)).all()


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_a_rows_own_target_never_enters_its_prediction(weights):
    X, model = np.arange(N)[:, None] % 3, KNeighborsRegressor(2, weights=weights)
    y = np.arange(N) ** 2.0
    found = refold.cross_validate(model, X, y, cv="loo").predictions
    picked = NearestNeighbors(n_neighbors=3).fit(X).kneighbors([[0]])[1][0]
    for row in picked:
        moved = refold.cross_validate(model, X, y + 1e6 * (np.arange(N) == row), cv="loo")
        assert moved.predictions[row] == found[row] == y[picked[picked != row]].mean()


def test_the_work_does_not_grow_with_the_tied_rows(monkeypatch):
    asked, original = [], NearestNeighbors.kneighbors

    def counted(self, points, *arguments, **options):
        asked.append(len(points))
        return original(self, points, *arguments, **options)

    monkeypatch.setattr(NearestNeighbors, "kneighbors", counted)
    X = np.arange(20_000)[:, None] % 7
    refold.cross_validate(KNeighborsRegressor(), X, tied(20_000)[1], cv="loo")
    assert asked == [7]


def test_a_candidate_scores_the_same_alone_and_in_a_grid():
    X, y = tied(N)
    grid = refold.tune(KNeighborsRegressor(), {"n_neighbors": [2, 9]}, X, y, cv="loo")
    alone = [refold.cross_validate(KNeighborsRegressor(k), X, y, cv="loo") for k in (2, 9)]
    assert grid.scores == pytest.approx([result.estimate for result in alone])


def test_a_few_ties_among_many_rows_are_still_those_of_refitting():
    r, model = np.random.default_rng(0), KNeighborsRegressor(1)
    X, y = r.normal(size=(N, 2)), r.normal(size=N)
    X[:9] = X[0]
    result = refold.cross_validate(model, X, y, cv="loo")
    assert not result.notes
    for row in range(9):
        refitted = clone(model).fit(np.delete(X, row, axis=0), np.delete(y, row))
        assert result.predictions[row] == refitted.predict(X[[row]])


@pytest.mark.parametrize("layout", ["mixed", "tied", "one region"])
def test_one_search_serves_large_folds_of_few_columns(layout, monkeypatch):
    r, model = np.random.default_rng(0), KNeighborsRegressor(3, weights="distance")
    X, y, fold = r.normal(size=(600, 2)), r.normal(size=600), np.arange(600) % 4
    if layout == "tied":
        X = X.round(1)
    elif layout == "one region":  # of one fold's rows, which no probe meets
        X[4:200:4] += 100
        monkeypatch.setattr("refold.shortcuts.neighbours.search._PROBES", 1)
    monkeypatch.setattr("refold.shortcuts.neighbours.search.NeighbourSearch._on_split", None)
    cv = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(4)]
    found = refold.cross_validate(model, X, y, cv=cv).predictions
    np.testing.assert_allclose(found, cross_val_predict(model, X, y, cv=cv))


@pytest.mark.parametrize("is_scanned", [True, False])
@pytest.mark.parametrize(
    "k, p, weights, width",
    [(3, 2, "uniform", 8), (30, 2, "distance", 8), (4, 1, "distance", 8), (4, 2, "distance", 20)],
)
def test_few_rows_get_the_same_answer_by_either_search(
    k, p, weights, width, is_scanned, monkeypatch
):
    if is_scanned:
        monkeypatch.setattr(NearestNeighbors, "kneighbors", None)
    else:
        monkeypatch.setattr("refold.shortcuts.neighbours.search.SCANNED_ROWS", 0)
        monkeypatch.setattr("refold.shortcuts.neighbours.search._BRUTE_ROWS", 0)
    r, cv = np.random.default_rng(0), refold.KFold(3, rng=0)
    X, y = r.normal(size=(400, width)), r.normal(size=400)
    model = KNeighborsRegressor(k, weights=weights, p=p)
    found = refold.cross_validate(model, X, y, cv=cv, rng=0)
    refitted = refold.cross_validate(model, X, y, cv=cv, rng=0, keep="models")
    assert "shortcut (" in found.path and "refitting" in refitted.path
    np.testing.assert_allclose(found.predictions, cross_val_predict(model, X, y, cv=cv))
    np.testing.assert_allclose(found.standard_error, refitted.standard_error, rtol=1e-6)


@pytest.mark.parametrize("offset", [0, 300])
def test_single_precision_never_changes_the_order_of_neighbours(offset):
    r = np.random.default_rng(0)
    known, points = r.normal(size=(2, 500, 20)) + offset
    known[:50] = known[50:100] + 1e-7 * r.normal(size=(50, 20)) * (1 + offset)
    expected, scan = cdist(points, known).argsort()[:, :5], Scan(known)
    assert (scan.nearest(points, 5, single=True)[1] != expected).any()
    length = np.square([known, points]).sum(axis=2).max()
    np.testing.assert_array_equal(scan.in_order(length, points, 6)[1][:, :5], expected)
