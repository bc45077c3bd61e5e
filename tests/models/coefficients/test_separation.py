"""Likelihoods with no maximum: found exactly, counted, and given limits on the right side."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.stats.contingency import odds_ratio
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, TweedieRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from refold import InputError, Linear, bootstrap_model, cross_validate
from refold.models.coefficients.likelihood import separation

ARM = np.repeat([0.0, 1.0], 20)[:, np.newaxis]
QUICK = {"n_resamples": 99, "rng": 0}


def logistic(**settings):
    return LogisticRegression(**{"C": np.inf, "solver": "newton-cholesky"} | settings)


def events(control, treated):
    return np.append(np.arange(20) < control, np.arange(20) < treated).astype(int)


def highest(objective, constraints):
    """By linear programming, over the steps in a box that obey every row."""
    found = optimize.linprog(-objective, -constraints, np.zeros(len(constraints)), bounds=(-1, 1))
    return -found.fun > 1e-7


def test_separation_and_its_signs_agree_with_linear_programming():
    r, kinds = np.random.default_rng(0), set()
    for _ in range(120):
        n, p = r.integers(6, 40), r.integers(1, 5)
        x = np.column_stack([np.ones(n), r.integers(-1, 2, (n, p)), r.normal(size=n)])
        y = x @ r.normal(size=p + 2) + r.logistic(size=n) > 0
        constraints = x * np.where(y, 1, -1)[:, np.newaxis]
        rotation = np.linalg.qr(r.normal(size=(p + 2, p + 2)))[0]  # ties become inexact
        found = separation(constraints @ rotation)
        assert (found is not None) == highest(constraints.sum(axis=0), constraints)
        for axis in np.eye(p + 2) if found else ():
            up, down = highest(axis, constraints), highest(-axis, constraints)
            expected = np.nan if up and down else float(up) - float(down)
            np.testing.assert_equal(found.sign(axis @ rotation), expected)
            kinds.add(str(expected))
    assert kinds == {"nan", "0.0", "1.0", "-1.0"}


def test_classes_that_overlap_by_a_hair_do_not_separate():
    x = np.column_stack(
        [np.ones(200), np.append(np.linspace(-1, 1e-5, 100), np.linspace(0, 1, 100))]
    )
    assert separation(x * np.repeat([-1, 1], 100)[:, np.newaxis]) is None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        logistic(),
        logistic(solver="lbfgs", tol=1e-2),
        logistic(solver="lbfgs", C=1e9),
        make_pipeline(StandardScaler(), logistic()),
    ],
)
@pytest.mark.parametrize("sign", [-1, 1])
def test_a_cell_without_events_has_an_open_limit_on_its_side(model, sign):
    y = events(8, 0) if sign < 0 else 1 - events(8, 0)
    found = bootstrap_model(model, ARM, y, **QUICK)
    open_limit, closed = np.array(found.confidence_interval)[::-sign, 1]
    assert found.estimate[1] == open_limit == sign * np.inf
    # Fisher's exact limit is the yardstick; the scaler makes the coefficient half as large.
    exact = np.log(stats.contingency.odds_ratio([[0, 20], [8, 12]]).confidence_interval().high)
    scale = 2 if hasattr(model, "steps") else 1
    assert -sign * closed * scale == pytest.approx(exact, abs=0.1)
    assert "The classes separate in 99 of 99 resamples" in " ".join(found.notes)
    assert np.array_equal(found.interval(method="percentile").low[1:], found.interval().low[1:])
    assert found.plot() and "penalised" not in str(found)


def test_the_limit_for_a_count_of_zero_is_the_exact_one():
    counts = np.append(np.tile([4990, 5010], 10), np.zeros(20))
    both = bootstrap_model(
        PoissonRegressor(alpha=0, solver="newton-cholesky"),
        ARM,
        counts,
        statistic=lambda fit: fit.predict([[0], [1]]),
        **QUICK,
    )
    assert both.estimate == pytest.approx([5000, 0], abs=0.1)
    assert both.confidence_interval.low[1] == 0
    assert both.confidence_interval.high[1] == pytest.approx(stats.chi2.isf(0.025, 2) / 40, 1e-3)


@pytest.mark.parametrize("model", [PoissonRegressor(alpha=0), TweedieRegressor(power=1.5, alpha=0)])
def test_a_level_whose_counts_are_all_zero_spares_the_other_coefficients(model):
    r = np.random.default_rng(1)
    frame = pd.DataFrame({"shop": list("abc") * 20, "x": r.normal(size=60)})
    y = r.poisson(3, 60) * (frame.shop != "c")
    encoder = make_column_transformer(
        (OneHotEncoder(drop="first"), ["shop"]), remainder="passthrough"
    )
    found = bootstrap_model(make_pipeline(encoder, model), frame, y, n_resamples=39, rng=0)
    assert np.isinf(found.confidence_interval).tolist() == [[0, 0, 1, 0], [0, 0, 0, 0]]
    assert found.n_undefined.tolist() == [0, 0, 39, 0]
    assert "Counts of 0 separate" in found.notes[0]
    with pytest.raises(InputError, match="counts of 0 separate"):
        bootstrap_model(make_pipeline(encoder, model), frame, y, resample="wild")


@pytest.mark.parametrize("treated", [1, 2])
def test_resamples_that_separate_are_counted_and_keep_their_rank(treated):
    y, options = events(10, treated), {"n_resamples": 199, "rng": 0}
    found = bootstrap_model(logistic(), ARM, y, **options)
    # Least squares on the same resamples gives the share of events in the treated arm.
    shares = bootstrap_model(Linear(), ARM, y, **options).replicates.sum(axis=1)
    separated = np.abs(shares) < 1e-9
    assert np.array_equal(found.replicates[:, 1] == -np.inf, separated)
    assert found.n_undefined.tolist() == [0, separated.sum()]
    assert f"separate in {separated.sum()} of 199 resamples" in found.notes[0]
    assert found.estimate[1] == pytest.approx(np.log(treated / (20 - treated)), abs=0.01)
    assert found.interval(method="percentile").low[1] == -np.inf
    # The default limit is open only if a single event keeps the fit from separating.
    exact = odds_ratio([[treated, 20 - treated], [10, 10]]).confidence_interval().low
    expected = -np.inf if treated == 1 else np.log(exact)
    assert found.confidence_interval.low[1] == pytest.approx(expected, abs=0.15)
    exact = stats.contingency.odds_ratio([[treated, 20 - treated], [10, 10]]).confidence_interval()
    assert 0 < found.confidence_interval.high[1] - np.log(exact.high) < 0.5


@pytest.mark.parametrize("treated", [0, 1, 2])
def test_functions_of_a_coefficient_that_runs_off_take_their_limits(treated):
    def read(fit):
        chances = fit.predict_proba([[0], [1]])[:, 1]
        return [fit.coef_[0, 0], np.exp(fit.coef_[0, 0]), chances[1] - chances[0]]

    found = bootstrap_model(logistic(), ARM, events(10, treated), statistic=read, **QUICK)
    limits = np.array(found.confidence_interval)
    np.testing.assert_allclose(limits[:, 1], np.exp(limits[:, 0]), rtol=1e-3)
    assert found.estimate[1:] == pytest.approx(
        [treated / (20 - treated), treated / 20 - 0.5], abs=1e-3
    )
    assert -1 <= limits[0, 2] < found.estimate[2] - 0.15 and found.estimate[2] < limits[1, 2] < 0


@pytest.mark.filterwarnings("ignore")
def test_one_of_several_classes_can_separate_alone():
    y = np.append(np.arange(20) % 3, np.arange(20) % 2)  # class 2 is never treated
    read = lambda fit: (fit.coef_[1:] - fit.coef_[0]).ravel()  # noqa: E731
    found = bootstrap_model(logistic(solver="lbfgs"), ARM, y, statistic=read, **QUICK)
    assert found.estimate == pytest.approx([0, -np.inf], abs=0.01)
    assert np.isinf(found.confidence_interval).tolist() == [[False, True], [False, False]]
    raw = bootstrap_model(logistic(solver="lbfgs"), ARM, y, **QUICK)
    assert raw.estimate[1::2].tolist() == [np.inf, np.inf, -np.inf]


@pytest.mark.filterwarnings("ignore")
def test_complete_separation_leaves_a_coefficient_of_either_sign_undefined():
    x = np.linspace(-1, 1, 30)[:, np.newaxis]
    found = bootstrap_model(logistic(solver="lbfgs"), x, x[:, 0] > 0, **QUICK)
    np.testing.assert_equal(found.estimate, [np.nan, np.inf])
    assert np.isinf(found.confidence_interval).tolist() == [[True, False], [True, True]]
    assert found.confidence_interval.low[1] > 0 and found.plot()


def test_groups_make_the_likelihood_less_sure():
    y, groups = np.repeat(events(8, 0), 5), np.repeat(np.arange(40), 5)
    once = bootstrap_model(logistic(), ARM, events(8, 0), **QUICK)
    copied = bootstrap_model(logistic(), np.repeat(ARM, 5, axis=0), y, groups=groups, **QUICK)
    assert copied.confidence_interval.high[1] == pytest.approx(
        once.confidence_interval.high[1], 0.01
    )


def test_runs_of_events_in_a_series_make_the_likelihood_less_sure():
    arm, y = np.repeat(ARM, 10, axis=0), np.repeat(events(0, 0), 10)
    y[:200] = np.arange(200) // 10 % 3 == 0
    options = QUICK | {"statistic": lambda fit: fit.coef_[0, 0], "n_resamples": 39}
    rows = bootstrap_model(logistic(), arm, y, method="bca", **options)
    series = bootstrap_model(logistic(), arm, y, time=np.arange(400), **options)
    assert series.confidence_interval.high > rows.confidence_interval.high + np.log(2)


def test_a_penalty_keeps_separated_coefficients_finite_and_says_so():
    found = bootstrap_model(LogisticRegression(), ARM, events(8, 0), **QUICK)
    assert np.isfinite(found.confidence_interval).all()
    assert "only the penalty keeps the coefficients finite" in found.notes[0]


def notes_of_splits(model, X, y, **options):
    result = cross_validate(model, X, y, **{"cv": "loo"} | options)
    return [note.split(",")[0] for note in result.notes if "separate" in note]


@pytest.mark.parametrize("keep", [None, "models"], ids=["shortcut", "refits"])
@pytest.mark.parametrize(
    "model",
    [logistic(), logistic(solver="lbfgs"), make_pipeline(StandardScaler(), logistic())],
)
def test_the_splits_that_separate_are_counted(model, keep):
    # The classes overlap in rows 9 and 10 alone, so leaving out either one separates them.
    x, y = np.arange(20.0)[:, np.newaxis], [0] * 9 + [1, 0] + [1] * 9
    assert notes_of_splits(model, x, y, keep=keep) == [
        "The training rows separate in 2 of 20 splits"
    ]
    # Without its one event, the treated arm alone is predicted without error.
    assert notes_of_splits(model, ARM, events(8, 1), keep=keep) == [
        "The training rows separate in 1 of 40 splits"
    ]
    assert not notes_of_splits(model, ARM, events(8, 2), keep=keep)


@pytest.mark.parametrize(("n_columns", "n_classes"), [(25, 3), (150, 2)])
def test_splits_with_more_columns_than_rows_separate_unless_penalised(n_columns, n_classes):
    X, y = np.random.default_rng(0).normal(size=(24, n_columns)), np.arange(24) % n_classes
    found = notes_of_splits(logistic(solver="lbfgs"), X, y, cv=3)
    assert found == ["The training rows separate in 3 of 3 splits"]
    assert not notes_of_splits(LogisticRegression(), X, y, cv=3)
