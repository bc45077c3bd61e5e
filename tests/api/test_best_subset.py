import json
import pickle
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from references import for_each
from scipy import sparse
from sklearn.utils.estimator_checks import check_estimator

import refold
from refold import BestSubset, InputError, best_subset

X8 = np.arange(1.0, 9)
Y8 = np.array([1.2, 1.9, 3.4, 3.8, 5.3, 5.9, 7.4, 12])
Z8 = np.array([0.0, 1, 1, 0, 1, 0, 0, 1])
TEN = pd.DataFrame(
    {"a": range(1, 11), "c": [3, 1, 4, 1, 5, 9, 2, 6, 5, 3], "d": [2, 7, 1, 8, 2, 8, 1, 8, 2, 8]}
)
TEN_Y = 3 * TEN.d + [0.1, -0.2, 0.3, 0, -0.1, 0.2, -0.3, 0.1, 0, -0.1]


def regression(n, p, k, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, X[:, :k].sum(axis=1) + rng.normal(size=n)


def awkward(kind, seed):
    """A small table of this kind, a target, and weights."""
    rng = np.random.default_rng(seed)
    n = 7 if kind == "wide" else 40
    X = rng.normal(size=(n, 8)) @ (np.eye(8) + rng.uniform(0, 1) * rng.normal(size=(8, 8)))
    if kind == "collinear":
        X[:, 5], X[:, 6], X[:, 7] = X[:, 0] + X[:, 1], -2 * X[:, 2], 4.0
    if kind == "nearly collinear":
        X[:, 5:] = X[:, :3] + 1e-6 * X[:, 5:]
    noise = 1e-6 if kind == "sharp" else rng.uniform(0.2, 4)
    y = X @ (rng.normal(size=8) * rng.integers(0, 2, 8)) + noise * rng.normal(size=n)
    table = pd.DataFrame(X, columns=list("abcdefgh"))
    if "text" in kind:
        for name, levels in zip("beg", (3, 4, 5), strict=True):
            codes = rng.integers(0, levels, n)
            codes = np.where(np.arange(n) < 9, -1, codes) if kind == "shared text" else codes
            table[name], y = codes.astype(str), y + rng.normal(size=6)[codes] + 2 * (codes < 0)
    return table, y, rng.uniform(0.5, 2, n) if seed % 2 else np.ones(n)


def fit_each(table, y, w, subsets):
    """The rank, RSS and criteria of each subset, by the textbook formulas."""
    blocks = {name: pd.get_dummies(table[[name]]).to_numpy(float) for name in table}
    n, rows = len(y), []
    for subset in [tuple(table), (), *subsets]:
        design = np.c_[np.ones(n), *(blocks[name] for name in subset)] * np.sqrt(w)[:, None]
        left, values, _ = np.linalg.svd(design, full_matrices=False)
        span, target = left[:, values > 1e-10 * values[0]], y * np.sqrt(w)
        rows.append((subset, span.shape[1] - 1, ((target - span @ (span.T @ target)) ** 2).sum()))
    fits = pd.DataFrame(rows, columns=["subset", "k", "rss"])
    k, rss = fits.k, fits.rss
    deviance = n * np.log(2 * np.pi * rss / n) + n - np.log(w).sum()
    fits["aic"], fits["bic"] = deviance + 2 * (k + 2), deviance + np.log(n) * (k + 2)
    fits["cp"] = rss / rss[0] * (n - k[0] - 1) - n + 2 * (k + 1)
    fits["adj_r2"] = 1 - rss / (n - k - 1) / rss[1] * (n - 1)
    fits["size"] = fits.subset.map(len)
    return fits[2:].query("k >= size")  # without subsets padded by a redundant variable


@for_each("subsets")
def test_matches_leaps(entry):
    result = best_subset(entry.frame, entry.response, search=entry.method)
    table = result.to_frame()
    assert list(table) == ["size", "rss", "cp", "aic", "bic", "adj_r2", "variables"]
    for key in list(table)[:-1]:
        entry.check(key, table[key][1:])
    assert list(map(list, table.variables)) == [[], *entry.values["variables"]]
    for criterion in ("cp", "aic", "bic", "adj_r2"):
        model = BestSubset(criterion, entry.method).fit(entry.frame, entry.response)
        assert model.selected_ == table.variables[entry.values["best_size"][criterion]]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    "kind", ["plain", "sharp", "collinear", "nearly collinear", "text", "shared text", "wide"]
)
def test_agrees_with_brute_force(kind, seed):
    table, y, w = awkward(kind, seed)
    most = 3 if kind == "wide" else 8
    fits = fit_each(table, y, w, [s for k in range(most + 1) for s in combinations(table, k)])
    for criterion in ("aic", "bic", "adj_r2") + ("cp",) * (kind != "wide"):
        best = "max" if criterion == "adj_r2" else "min"
        result = best_subset(table, y, criterion=criterion, weights=w, max_size=most)
        assert len(result.size) == (6 if kind == "collinear" else most + 1)
        expected = fits.groupby("size")[criterion].agg(best)[result.size]
        np.testing.assert_allclose(getattr(result, criterion), expected, rtol=1e-6, atol=1e-6)
        pruned = BestSubset(criterion, max_size=most).fit(table, y, weights=w).selected_
        for selected in (result.selected, pruned):
            found = fits[criterion][fits.subset == selected].item()
            assert found == pytest.approx(fits[criterion].agg(best), rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["plain", "text"])
@pytest.mark.parametrize("search", ["forward", "backward"])
def test_each_step_is_the_best_available(search, kind, seed):
    table, y, w = awkward(kind, seed)
    path = best_subset(table, y, criterion="bic", search=search, weights=w).variables
    path = path if search == "forward" else path[::-1]
    for before, after in pairwise(path):
        steps = [s for s in combinations(table, len(after)) if len(set(s) ^ set(before)) == 1]
        assert fit_each(table, y, w, steps).sort_values("bic").subset.iloc[0] == after


@pytest.mark.parametrize("search", ["exhaustive", "forward", "backward"])
def test_a_repeated_column_moves_neither_coefficients_nor_cp(search):
    result = best_subset(TEN.assign(b=2 * TEN.a)[list("abcd")], TEN_Y, search=search, max_size=1)
    assert result.coefficients == pytest.approx({"d": 3.002039}, abs=1e-6)
    assert result.model.coef_ == pytest.approx([3.002039], abs=1e-6)
    assert (result.rss[1], result.cp[1]) == pytest.approx((0.299592, 5.895656), abs=1e-6)


@pytest.mark.parametrize("criterion", ["cp", "aic", "bic", "adj_r2"])
def test_a_saturated_model_is_refused(criterion):
    with pytest.raises(InputError, match=r'3 columns fit any 4 rows.*"cv"'):
        best_subset(TEN[:4], TEN_Y[:4], criterion=criterion)


def test_size_has_no_hidden_cap():
    X, _ = regression(50, 12, 0)
    assert len(best_subset(X, X.sum(axis=1) + 0.1 * np.sin(np.arange(50))).selected) == 12


def test_aic_is_as_in_r_and_on_the_same_rows_for_every_subset():
    assert best_subset(X8, Y8).aic[1] == pytest.approx(29.473395, abs=1e-6)
    table = {"x": X8, "z": np.append(Z8[:-1], np.nan)}
    with pytest.raises(InputError, match=r"'z'.*row 7"):
        best_subset(table, Y8)
    result = best_subset(table, Y8, criterion="aic", nan_policy="omit")
    assert result.selected == ("x",)
    assert result.aic[1:] - 2 == pytest.approx([3.5687, 4.8061], abs=1e-4)


@pytest.mark.parametrize("criterion", ["cp", "aic", "bic", "adj_r2", "cv"])
@pytest.mark.parametrize("search", ["exhaustive", "forward", "backward"])
@pytest.mark.parametrize("offset", [1, 1e9])
def test_a_perfect_fit_takes_the_smallest_exact_model(criterion, search, offset):
    options = {
        "criterion": criterion,
        "search": search,
        "cv": 4 if criterion == "cv" else None,
        "rng": 0,
    }
    result = best_subset({"z": Z8, "x": X8, "w": Y8}, 0.3 * X8 + offset, **options)
    assert result.selected == ("x",)
    assert not result.rss[1:].any()
    assert best_subset({"z": Z8, "x": X8}, np.full(8, 0.1 * offset), **options).selected == ()


def test_eighty_columns_are_solved_exactly_and_other_sizes_are_not_called_exact():
    X, y = regression(1000, 80, 20)
    result = best_subset(X, y)
    assert set(result.selected) >= {f"x{j}" for j in range(20)}
    assert list(result.size[result.to_frame().exact]) == [0, len(result.selected)]
    for search in ("forward", "backward"):
        assert result.bic.min() <= best_subset(X, y, search=search).bic.min() + 1e-9


def test_the_optimum_is_found_where_stepwise_search_misses_it():
    X, y = regression(400, 60, 0)
    y += X[:, 0]
    X[:, 2] = 100 * X[:, 1]
    X[:, 1] = X[:, 2] + X[:, 0]  # only the pair together shows the signal
    table = pd.DataFrame(X[:, 1:]).add_prefix("v")
    assert {"v0", "v1"} <= set(best_subset(table, y).selected)
    assert not {"v0", "v1"} <= set(best_subset(table, y, search="forward", max_size=5).selected)


def test_a_search_past_its_budget_stops_and_offers_forward():
    with pytest.raises(InputError, match='search="forward"'):
        best_subset(*regression(160, 120, 0), criterion="aic", max_seconds=0.05)


@pytest.mark.parametrize("search", ["exhaustive", "forward"])
@pytest.mark.parametrize("role", ["groups", "time", "weights"])
def test_cross_validation_repeats_the_search_in_each_fold(search, role):
    table, y, w = awkward("text", 1)
    options = {"cv": 4, "rng": 3, role: w if role == "weights" else np.arange(40) // 4}
    result = best_subset(table, y, criterion="cv", search=search, **options)

    class OfSize(refold.Linear):
        def fit(self, X, y, sample_weight=None):
            found = best_subset(
                X, y, criterion="aic", search=search, weights=sample_weight, max_size=2
            )
            self.names_ = list(found.variables[2])
            return super().fit(X[self.names_], y, sample_weight)

        def predict(self, X):
            return super().predict(X[self.names_])

    assert result.cv[2] == pytest.approx(
        refold.cross_validate(OfSize(), table, y, **options).estimate
    )
    assert result.selected == result.variables[result.cv.argmin()]


def test_more_columns_than_rows_by_forward_cross_validation():
    X, y = regression(60, 300, 2)
    result = best_subset(X, y + X[:, :2].sum(axis=1), criterion="cv", search="forward", rng=0)
    assert result.variables[2] == ("x0", "x1")
    assert len(result.selected) < 6


def test_selection_inside_cross_validation_finds_nothing_in_noise():
    X, y = regression(60, 15, 0)
    assert refold.cross_validate(BestSubset("aic"), X, y, metric="r2", rng=0).estimate < 0


def test_units_row_order_container_and_workers_change_nothing():
    table, y, _ = awkward("text", 0)
    expected = best_subset(table, y)
    moved = table.assign(a=table.a * 1e-9, c=table.c + 1e7)[::-1]
    for other, factor in [
        (best_subset(moved, 1e6 - 3 * y[::-1]), 9),
        (best_subset(pl.DataFrame(table.to_dict("list")), y), 1),
    ]:
        assert other.variables == expected.variables
        np.testing.assert_allclose(other.rss, factor * expected.rss, rtol=1e-7)
    one, two = (best_subset(table, y, criterion="cv", rng=0, n_jobs=n).cv for n in (1, 2))
    np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize("frame", [pd.DataFrame, np.asarray])
def test_the_model_predicts_from_all_columns_or_the_selected_ones(frame):
    X, y = regression(100, 5, 2)
    model = best_subset(frame(X), 5 * X[:, 0] + y).model
    expected = refold.Linear().fit(X[:, :2], 5 * X[:, 0] + y).predict(X[:, :2])
    for given in (X, X[:, :2]):
        np.testing.assert_allclose(model.predict(frame(given)), expected)


def test_the_result_prints_converts_and_plots():
    result = pickle.loads(pickle.dumps(best_subset(refold.load_example("hitters"), "Salary")))
    assert str(result).endswith("6 variables: AtBat, Hits, Walks, CRBI, DivisionW, PutOuts.")
    assert json.loads(json.dumps(result.to_dict()))["selected"] == list(result.selected)
    assert result.plot().get_title() == "BIC chooses 6 variables"
    assert best_subset(np.ones(8), Y8).plot().get_title() == "BIC chooses 0 variables"


@pytest.mark.parametrize(
    "option", [{"criterion": "r2"}, {"search": "all"}, {"max_size": -1}, {"max_seconds": 0}]
)
def test_bad_settings_are_refused(option):
    with pytest.raises(InputError, match=f"{next(iter(option))}="):
        best_subset(X8, Y8, **option)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ({"x": X8, "id": list("abcdefgh")}, Y8, "'id' has a level for each row"),
        (X8, Y8 * 1e200, "Rescale y"),
        (X8, Y8 * 1e-200, "Rescale y"),
        (sparse.csr_array(np.c_[X8]), Y8, "toarray"),
        (X8[:2], Y8[:2], "too few"),
    ],
)
def test_unusable_data_is_refused(X, y, message):
    with pytest.raises(InputError, match=message):
        best_subset(X, y)


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame])
def test_the_estimator_predicts_as_least_squares_on_its_selection(frame):
    table, y, _ = awkward("text", 0)
    y += 20 * (table.e == "1").to_numpy()
    given = frame({**table.to_dict("list"), "y": y})
    model = BestSubset().fit(given, "y")
    chosen = table[list(model.selected_)]
    assert "e" in model.selected_
    assert "b" not in model.selected_
    np.testing.assert_allclose(model.predict(given), refold.Linear().fit(chosen, y).predict(chosen))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_estimator_checks():
    check_estimator(BestSubset())


def test_the_default_criterion_does_not_take_group_effects_for_signal():
    sizes = []
    for seed in range(8):
        r, groups = np.random.default_rng(seed), np.repeat(range(15), 20)
        X, y = r.normal(size=(15, 6))[groups], r.normal(size=15)[groups] + r.normal(size=300) / 4
        default, textbook = best_subset(X, y, groups=groups, rng=0), best_subset(X, y)
        assert BestSubset(random_state=0).fit(X, y, groups=groups).selected_ == default.selected
        sizes.append([len(default.selected), len(textbook.selected)])
    assert np.all(np.mean(sizes, axis=0) * [1, -1] < [1.5, -3.5])


@pytest.mark.parametrize(
    ("design", "criterion"),
    [
        ({"time": np.arange(80)}, "cv"),
        ({"groups": np.arange(80) % 3}, "cv"),
        ({"groups": np.arange(80)}, "bic"),
    ],
)
def test_the_default_criterion_finds_a_large_clear_model_in_any_design(design, criterion):
    r = np.random.default_rng(0)
    X = r.normal(size=(80, 12))
    result = best_subset(X, X.sum(axis=1) + r.normal(size=80) / 2, rng=0, **design)
    assert (result.criterion, len(result.selected)) == (criterion, 12)


def test_copies_of_a_row_count_once_by_default():
    X, y = regression(40, 6, 2)
    rows = np.repeat(range(40), 5)
    copied, plain = best_subset(X[rows], y[rows], groups=rows), best_subset(X, y)
    assert (copied.criterion, copied.selected) == ("bic", plain.selected)
    assert copied.bic == pytest.approx(plain.bic)


def test_a_constant_that_is_included_is_not_said_to_be_left_out():
    x = np.arange(20.0)
    data = {"x": x, "one": np.ones(20), "two": np.full(20, 2.0), "y": x + np.sin(x)}
    result = refold.best_subset(data, "y", include="one")
    assert result.selected == ("x", "one")
    assert result.notes == (
        "Left out as constant: 'two'.",
        "Included, but constant and so of no effect: 'one'.",
    )
