"""Logistic slopes beside many small fixed effects, against R's clogit, statsmodels and counting."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from references import FOLDERS
from scipy.optimize import brentq
from scipy.special import expit, logsumexp
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit

from refold import GLM, Bagging, InputError, bootstrap, bootstrap_model, cross_validate
from refold.data.labels import encode
from refold.models.glm.conditional import conditional_binomial
from refold.shortcuts.contract import Declined

PANEL = pd.read_csv(FOLDERS[0] / "data" / "panel.csv").assign(set=np.arange(160) // 4)
QUICK = {"n_resamples": 99, "rng": 0}


def panel(n_levels, n_each, seed=0):
    """The true slope is 1, and x is correlated with the effects."""
    rng, (level, time) = (
        np.random.default_rng(seed),
        np.divmod(np.arange(n_levels * n_each), n_each),
    )
    effects = rng.normal(size=n_levels)[level]
    x = rng.normal(size=len(level)) + effects / 2
    y = 1 * (rng.logistic(size=len(x)) < x + effects)
    return pd.DataFrame({"y": y, "x": x, "id": level, "time": time})


def logistic(formula="y ~ x | id", **settings):
    return GLM(formula, "binomial", **settings)


# From tests/reference/clogit.R, with survival 3.5.
@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("x + z | set", [0.7796085, -0.1556546]),
        ("C(set) + x + z", [0.7796085, -0.1556546]),
        ("x + a + offset(log(z)) | set", [0.7287798, 0.005327579, -0.423758]),
        ("x + z | year + set", [0.7929846, -0.1621813]),
        (
            "x + z + C(year) | set",
            [0.7929846, -0.1621813, 0.3065126, 0.06925946, 0.5613064, 0.8732792],
        ),
        ("x + z | firm:year", [0.5197238, -0.04343097]),
    ],
)
def test_small_levels_give_the_slopes_of_clogit(right, expected):
    model = logistic(f"event ~ {right}").fit(PANEL)
    assert model.estimation_ == "conditional"
    np.testing.assert_allclose(model.coef_, expected, atol=2e-7)


def test_pairs_give_the_ratio_of_discordant_counts():
    y = np.repeat([[0, 1], [1, 0], [1, 1], [0, 0]], [21, 7, 5, 9], axis=0).ravel()
    rows = {"y": y, "x": np.arange(84) % 2, "id": np.arange(84) // 2}
    assert logistic().fit(rows).coef_ == pytest.approx(np.log(3))
    assert logistic(estimation="ml").fit(rows).coef_ == pytest.approx(2 * np.log(3))


def test_pairs_that_all_agree_get_the_exact_lower_limit():
    y = np.repeat([[0, 1], [1, 1], [0, 0]], [9, 5, 9], axis=0).ravel()
    rows = pd.DataFrame({"y": y, "x": np.arange(46) % 2, "id": np.arange(46) // 2})
    found, share = bootstrap_model(logistic(), rows, n_resamples=39, rng=0), 0.025 ** (1 / 9)
    assert found.confidence_interval == pytest.approx((np.log(share / (1 - share)), np.inf))


@pytest.mark.parametrize("spread", [1, 400])
def test_chances_and_deviance_are_those_of_enumeration(spread):
    rng, level = np.random.default_rng(0), np.random.default_rng(1).integers(12, size=80)
    y, linear = 1.0 * (rng.random(80) < level / 11), spread * rng.normal(size=80) + 1e3 * level
    chances, deviance = np.zeros(80), 0
    for rows in (np.flatnonzero(level == each) for each in range(12)):
        sets = [list(chosen) for chosen in combinations(rows, int(y[rows].sum()))]
        logs = np.array([linear[chosen].sum() for chosen in sets])
        deviance += 2 * (logsumexp(logs) - linear[rows] @ y[rows])
        for chosen, chance in zip(sets, np.exp(logs - logsumexp(logs)), strict=True):
            chances[chosen] += chance
    law = conditional_binomial(encode("", level), y)
    np.testing.assert_allclose(law.mean(linear), chances, atol=1e-10)
    assert law.deviance(y, linear).sum() == pytest.approx(deviance)


def test_weights_and_a_penalty_enter_the_likelihood_of_pairs():
    rows, weights = panel(80, 2), np.random.default_rng(0).uniform(1, 3, 80)
    gaps = np.diff(rows.x)[::2] * np.diff(rows.y)[::2]
    expected = brentq(lambda b: weights @ (gaps * expit(-gaps * b)) - 4 * b, -9, 9)
    found = logistic(alpha=4).fit(rows, sample_weight=weights.repeat(2))
    assert found.coef_ == pytest.approx(expected)


def test_one_huge_level_can_stand_among_pairs():
    pairs, huge = panel(2000, 2), panel(1, 3000, seed=1).assign(id=-1)
    assert logistic().fit(pd.concat([pairs, huge])).coef_ == pytest.approx(1, abs=0.1)


def test_a_table_of_counts_gives_the_fit_of_its_trials():
    rows = panel(150, 6).assign(x=lambda rows: np.sign(rows.x))
    table = rows.groupby(["id", "x", "y"]).size().reset_index(name="n")
    expected = bootstrap_model(logistic(), rows, **QUICK)
    found = bootstrap_model(logistic(), table, weights="n", **QUICK)
    np.testing.assert_allclose(found.confidence_interval, expected.confidence_interval)
    assert logistic().fit(table, sample_weight=100 * table.n).estimation_ == "ml"


@pytest.mark.parametrize("right", ["x | id", "x + C(id)"])
@pytest.mark.parametrize("shape", [(10, 20), (50, 20), (20, 100)])
def test_where_the_bias_is_small_the_fit_is_by_maximum_likelihood(shape, right):
    rows = panel(*shape)
    mixed = rows[rows.groupby("id").y.transform("nunique") == 2]
    peer = sm.Logit(mixed.y, np.c_[mixed.x, pd.get_dummies(mixed.id, dtype=float)]).fit(disp=0)
    model = logistic(f"y ~ {right}").fit(rows)
    assert model.estimation_ == "ml"
    assert model.coef_[0] == pytest.approx(peer.params.iloc[0], abs=1e-7)


def test_the_correction_lands_on_the_conditional_slope():
    rows = panel(300, 20)
    plain, exact, found = (logistic(estimation=e).fit(rows) for e in ("ml", "conditional", "auto"))
    assert found.estimation_ == "corrected"
    assert abs(found.coef_ - exact.coef_) < 0.05 * (plain.coef_ - exact.coef_)


def test_a_panel_that_is_nearly_square_can_be_drawn_by_either_effect():
    found = bootstrap_model(logistic("y ~ x | id + time"), panel(10, 14), groups="id", **QUICK)
    assert "corrected analytically" in " ".join(str(found).split())


@pytest.mark.parametrize("options", [{"groups": ["id", "time"]}, {"strata": "time"}])
def test_a_design_across_the_levels_gets_the_correction(options):
    rows = panel(30, 12)
    plain, exact = (logistic(estimation=each).fit(rows).coef_[0] for each in ("ml", "auto"))
    found = bootstrap_model(logistic(), rows, **options, **QUICK)
    assert "corrected analytically" in " ".join(str(found).split())
    assert abs(found.estimate - exact) < 0.15 * (plain - exact)


@pytest.mark.parametrize("size", [500, 1500])
def test_one_large_level_among_small_ones_leaves_the_interval_narrow(size):
    rows = pd.concat([panel(100, 4), panel(1, size, seed=1).assign(id=-1)])
    plain = bootstrap_model(logistic(estimation="ml"), rows, **QUICK)
    low, high = bootstrap_model(logistic(), rows, **QUICK).confidence_interval
    assert high - low == pytest.approx(3.92 * plain.standard_error, rel=0.25)


def test_a_factorial_design_with_small_cells_keeps_its_effects():
    rows = panel(12, 13).assign(a=lambda rows: rows.id % 3, b=lambda rows: rows.id // 3)
    rows = pd.concat([rows, rows.assign(id=rows.id + 12, b=rows.b + 4)])
    peer = sm.Logit.from_formula("y ~ C(a) * C(b) + x", rows).fit(disp=0).params
    model = logistic("y ~ C(a) * C(b) + x").fit(rows)
    found = dict(zip(model.terms_, model.coef_, strict=True))
    assert [found["a[1]"], found["x"]] == pytest.approx([peer["C(a)[T.1]"], peer["x"]])


def test_a_pair_that_is_drawn_twice_counts_as_two_pairs():
    """The slope of pairs is the log of a ratio of counts, which merged copies would spoil."""
    rows = pd.DataFrame({"x": np.arange(60) % 2, "id": np.arange(60) // 2})
    rows["y"] = rows.x ^ (rows.id < 10)
    members = Bagging(logistic(), n_estimators=4, random_state=0).fit(rows, groups=rows.id)
    drawn = bootstrap(
        rows, lambda rows: logistic().fit(rows).coef_[0], groups="id", n_resamples=4, rng=0
    )
    counts = 30 * expit([*(each.coef_[0] for each in members.estimators_), *drawn.replicates])
    np.testing.assert_allclose(counts, counts.round())


def test_the_interval_of_a_plain_fit_is_centred_on_the_conditional_slope():
    rows = panel(40, 20)
    found = bootstrap_model(logistic(), rows, **QUICK)
    exact = logistic(estimation="conditional").fit(rows).coef_[0]
    assert abs(np.mean(found.confidence_interval) - exact) < 0.1 * (found.estimate - exact)
    assert "bias-corrected" in str(found)
    low = found.confidence_interval[0]
    assert bootstrap_model(
        logistic(), rows, statistic=f"x - {low}", **QUICK
    ).pvalue == pytest.approx(0.05, rel=1e-3)


@pytest.mark.parametrize(("shape", "right"), [((90, 4), "id"), ((99, 20), "id + time")])
def test_each_level_expects_its_own_events(shape, right):
    rows = panel(*shape)
    chances = logistic(f"y ~ x | {right}").fit(rows).predict_proba(rows)[:, 1]
    np.testing.assert_allclose(np.bincount(rows.id, rows.y - chances), 0, atol=1e-8)


@pytest.mark.parametrize("shape", [(60, 5), (60, 16), (20, 14)])
def test_cross_validation_fits_each_split_as_the_model_would(shape):
    rows = panel(*shape)
    folds = rows.time.to_numpy() % 3
    found = cross_validate(logistic(), rows, cv=PredefinedSplit(folds), metric="brier")
    for fold, score in enumerate(np.ravel(found.fold_scores)):
        test, model = rows[folds == fold], logistic().fit(rows[folds != fold])
        assert score == pytest.approx(np.mean((model.predict_proba(test)[:, 1] - test.y) ** 2))


@pytest.mark.parametrize(
    ("shape", "right", "options"),
    [
        ((100, 2), "x | id", {}),
        ((60, 4), "x + C(id)", {"strata": "id"}),
        ((60, 4), "x | id + time", {"weights": 1 + np.arange(240) // 4 % 3}),
        ((60, 4), "x | id", {"groups": np.arange(240) // 12}),
        ((70, 18), "x | id + time", {}),
    ],
)
def test_resamples_of_levels_are_those_of_refitting(shape, right, options, monkeypatch):
    def resample():
        model = logistic(f"y ~ {right}")
        return bootstrap_model(
            model, panel(*shape), n_resamples=8, method="normal", rng=0, **options
        )

    def decline(job):
        raise Declined("for the test")

    with monkeypatch.context() as patch:
        patch.delattr("refold.procedures.estimation.full_fit.Refitting._replicate")
        fast = resample()
    monkeypatch.setattr(
        "refold.procedures.estimation.fit_statistic.find_resample_shortcut", decline
    )
    slow = resample()
    assert fast.path.startswith("compiled") and "groups" in str(fast)
    np.testing.assert_allclose(fast.replicates, slow.replicates, rtol=1e-6)


def test_pairs_get_a_right_interval_and_the_plain_fit_gets_a_note():
    rows = panel(2000, 2)
    found = bootstrap_model(logistic(), rows, **QUICK)
    gaps = (np.diff(rows.x)[::2] * np.diff(rows.y)[::2])[np.diff(rows.y)[::2] != 0]
    peer = sm.Logit(np.arange(len(gaps)) % 2, gaps * (2 * (np.arange(len(gaps)) % 2) - 1)).fit(
        disp=0
    )
    np.testing.assert_allclose(found.confidence_interval, peer.conf_int()[0], atol=0.04)
    assert "conditional likelihood" in " ".join(str(found).split()) and not found.notes
    plain = bootstrap_model(logistic(estimation="ml"), rows, groups="id", **QUICK)
    assert plain.estimate == pytest.approx(2 * found.estimate)
    assert "biased away from 0" in " ".join(plain.notes)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (logistic(), {"groups": "time"}, 'groups cuts across them. Give groups="id"'),
        (logistic(), {"groups": ["id", "time"]}, "groups cuts across"),
        (logistic(), {"time": "time"}, "time cuts across"),
        (logistic(), {"strata": "time"}, "strata cuts across"),
        (logistic(), {"weights": 1 + np.arange(800) % 3}, "weights differ within levels of id"),
        (logistic("y ~ x | id + other"), {}, "No known method"),
        (logistic("y ~ x", estimation="conditional"), {}, "and a fixed effect"),
        (logistic(estimation="mle"), {}, "estimation"),
    ],
)
def test_what_has_no_right_answer_is_refused(model, options, message):
    rows = panel(200, 4).assign(other=np.random.default_rng(0).permutation(800) // 5)
    with pytest.raises(InputError, match=message):
        bootstrap_model(model, rows, **options, **QUICK)


@pytest.mark.parametrize("model", [logistic(None), LogisticRegression(C=np.inf)])
def test_indicators_of_small_levels_that_were_made_by_hand_are_refused(model):
    rows = panel(40, 4)
    X = np.c_[rows.x, pd.get_dummies(rows.id, drop_first=True, dtype=float)]
    with pytest.raises(InputError, match="39 columns are indicators of levels with about 4 rows"):
        bootstrap_model(model, X, rows.y, **QUICK)


def test_indicators_whose_bias_can_be_corrected_get_a_note_and_a_moved_interval():
    rows = panel(20, 12)
    rows = rows[rows.groupby("id").y.transform("nunique") == 2]
    X = np.c_[rows.x, pd.get_dummies(rows.id, drop_first=True, dtype=float)]
    model = LogisticRegression(C=np.inf, solver="newton-cholesky")
    found = bootstrap_model(model, X, rows.y, statistic="x0", n_resamples=9, rng=0)
    exact = logistic().fit(rows).coef_[0]
    assert "overstates every slope" in " ".join(found.notes)
    assert abs(np.mean(found.confidence_interval) - exact) < 0.15 * (found.estimate - exact)


def test_indicators_of_larger_levels_get_the_interval_of_fixed_effects():
    rows = panel(12, 40)
    X = np.c_[rows.x, pd.get_dummies(rows.id, drop_first=True, dtype=float)]
    found = bootstrap_model(logistic(None), X, rows.y, statistic="x0", **QUICK)
    expected = bootstrap_model(logistic(), rows, **QUICK).confidence_interval
    assert np.mean(found.confidence_interval) == pytest.approx(np.mean(expected))


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_counts_and_amounts_have_no_such_bias(family):
    rows, rng = panel(5000, 2), np.random.default_rng(1)
    means = np.exp(rows.x / 2 + np.sin(rows.id))
    rows["y"] = rng.poisson(means) if family == "poisson" else rng.gamma(2, means / 2)
    assert GLM("y ~ x | id", family).fit(rows).coef_ == pytest.approx(0.5, abs=0.03)
