"""`covariates` in `bootstrap` and `jackknife`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import refold

METRICS = {"spend": "mean(spend)", "rate": "sum(orders) / sum(sessions)"}
# The estimates, lows and highs of tea-tasting 1.14.0 for `users()`, from Experiment(
#     {"spend": Mean("spend", "before"), "rate": RatioOfMeans("orders", "sessions", "before")},
#     variant="arm").analyze
TEA_TASTING = {
    "difference": [[0.760909, 0.0208760], [0.537317, 0.0125216], [0.984502, 0.0292304]],
    "relative": [[0.0472144, 0.0785058], [0.0332468, 0.0468191], [0.0613708, 0.1111517]],
}


def users(n=20_000):
    r = np.random.default_rng(0)
    keen, arm = r.gamma(2, size=n), (r.random(n) < 0.3).astype(int)
    data = pd.DataFrame({"arm": arm, "sessions": 1 + r.poisson(keen)})
    data["before"] = 5 * keen + r.normal(size=n)
    data["orders"] = r.binomial(data.sessions, np.minimum(0.1 * keen + 0.02 * arm, 1))
    data["spend"] = keen * r.gamma(8, size=n) * (1 + 0.05 * arm)
    return data.assign(land=r.choice(["DE", "FR", "US"], n), w=r.uniform(1, 3, n))


@pytest.mark.parametrize("contrast", TEA_TASTING)
def test_a_large_experiment_agrees_with_tea_tasting(contrast):
    expected = np.array(TEA_TASTING[contrast])
    options = {"by": "arm", "covariates": "before", "contrast": contrast, "rng": 0}
    error, data = (expected[2] - expected[1]) / 3.92, users()
    results = (
        refold.jackknife(data, METRICS, **options),
        refold.bootstrap(data, METRICS, n_resamples=1999, **options),
    )
    # Limits are within a twentieth of a standard error, plus 3 Monte Carlo errors of 0.06 each.
    for result, tolerance in zip(results, (0.05, 0.23), strict=True):
        assert (np.abs(result.estimate - expected[0]) < 0.01 * error).all()
        assert (
            np.abs(np.array(result.confidence_interval) - expected[1:]) < tolerance * error
        ).all()


def ancova(data, outcome):
    """The arm's coefficient and the control's mean at the covariates' means, with HC3 errors."""
    columns = np.column_stack([data.before, pd.get_dummies(data.land, drop_first=True)]) * 1.0
    design = np.column_stack([data.arm, np.ones(len(data)), columns - columns.mean(axis=0)])
    solver = np.linalg.pinv(design)
    fit, leverages = solver @ outcome, np.einsum("ij,ji->i", design, solver)
    errors = np.linalg.norm(solver * np.array((outcome - design @ fit) / (1 - leverages)), axis=1)
    return fit, errors, columns @ fit[2:]


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas])
def test_a_mean_gets_the_analysis_of_covariance(container):
    data = users(400)
    fit, errors, fitted = ancova(data, data.spend)
    result = refold.jackknife(
        container(data), "mean(spend)", by="arm", covariates=["before", "land"]
    )
    assert result.estimate == pytest.approx(fit[0])
    assert result.standard_error == pytest.approx(errors[0], rel=0.03)
    # A sample's own mean also bears the error of the covariates' mean.
    assert result.samples.estimate[0] == pytest.approx(fit[1])
    expected = np.hypot(errors[1], fitted.std() / 20)
    assert result.samples.standard_error[0] == pytest.approx(expected, rel=0.05)


def test_groups_are_regressed_whole():
    data = users(200)
    rows = data.loc[data.index.repeat(data.sessions)].reset_index(names="user")
    rows["spend"] /= rows.sessions
    options = {"by": "arm", "covariates": ["before", "land"], "contrast": "ratio"}
    long = refold.jackknife(rows, "mean(spend)", groups="user", **options)
    short = refold.jackknife(data, "sum(spend) / sum(sessions)", **options)
    spend, sessions = (ancova(data, data[name])[0] for name in ("spend", "sessions"))
    assert long.estimate == pytest.approx(
        spend[:2].sum() / sessions[:2].sum() * sessions[1] / spend[1]
    )
    assert long.standard_error == pytest.approx(short.standard_error)


@pytest.mark.parametrize(
    "design",
    [
        {"groups": np.arange(240) // 12},
        {"groups": [np.arange(240) // 12, np.arange(240) % 12]},
        {"time": np.arange(240)},
        {"strata": np.arange(240) // 60},
    ],
)
def test_designs_leave_the_estimate_of_rows_assigned_one_by_one(design):
    data = users(240)
    options = {"by": "arm", "covariates": ["before", "land"], "n_resamples": 99, **design}
    result = refold.bootstrap(data, "mean(spend)", **options)
    assert result.estimate == pytest.approx(ancova(data, data.spend)[0][0])


def test_conditions_and_segments():
    data = users(600)
    options = {"by": "arm", "covariates": ["before", "land"]}
    result = refold.jackknife(data, "mean(spend, where=orders > 0)", segments=data.w > 2, **options)
    for estimate, (_, rows) in zip(result.estimate, data.groupby(data.w > 2), strict=True):
        top, bottom = (ancova(rows, (rows.orders > 0) * it)[0] for it in (rows.spend, 1.0))
        assert estimate == pytest.approx(top[:2].sum() / bottom[:2].sum() - top[1] / bottom[1])


def test_weights_and_the_covariates_units_have_no_scale():
    data = users(300)
    options = {"by": "arm", "weights": "w"}
    result = refold.jackknife(data, "mean(spend)", covariates="before", **options)
    moved = data.assign(w=1e6 * data.w, before=1e9 + data.before, again=-data.before)
    again = refold.jackknife(moved, "mean(spend)", covariates=["before", "again"], **options)
    np.testing.assert_allclose(again.confidence_interval, result.confidence_interval, rtol=1e-5)
    assert (
        result.standard_error
        < 0.7 * refold.jackknife(data, "mean(spend)", **options).standard_error
    )


def test_many_covariates_by_name_or_in_an_array():
    values = np.random.default_rng(0).normal(size=(100, 20))
    data, arm = pd.DataFrame(values).add_prefix("z"), np.arange(100) % 2
    named = refold.jackknife(data, by=arm, covariates=list(data)[1:])
    design = np.column_stack([arm, np.ones(100), values[:, 1:]])
    assert named.estimate == pytest.approx(np.linalg.lstsq(design, values[:, 0])[0][0])
    as_array = refold.jackknife(values[:, 0], by=arm, covariates=values[:, 1:])
    assert as_array.estimate == pytest.approx(named.estimate)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": None}, "Name the samples with by"),
        ({"statistic": "median(spend)"}, "no smooth expression of sums"),
        ({"statistic": len}, "no smooth expression of sums"),
        ({"covariates": ["before", "arm"]}, "tell the samples apart"),
        ({"covariates": np.random.default_rng(0).normal(size=(40, 25))}, "25 columns, too many"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(refold.InputError, match=message):
        refold.bootstrap(
            users(40), **{"statistic": "mean(spend)", "by": "arm", "covariates": "before"} | options
        )


def test_a_covariate_that_is_the_outcome_is_refused():
    with pytest.raises(refold.InputError, match="predict 'spend' exactly"):
        refold.jackknife(users(300), METRICS, by="arm", covariates=["before", "spend"])


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame])
def test_covariates_may_be_a_frame_of_numbers_and_text(container):
    data, names = users(300), ["before", "land"]
    frame = container(data[names].to_dict("list"))
    named, given = (
        refold.jackknife(data, METRICS, by="arm", covariates=it) for it in (names, frame)
    )
    np.testing.assert_array_equal(given.estimate, named.estimate)
