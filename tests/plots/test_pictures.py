"""Each kind of result gets the picture that suits it."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.tree import DecisionTreeRegressor

import refold
from refold import GLM, Linear, Rolling, bootstrap, bootstrap_model, jackknife

FEW = {"n_resamples": 199, "rng": 0}
CARS = refold.load_example("auto")
POWER, MPG = CARS[["horsepower"]][:60], CARS["mpg"][:60]
r = np.random.default_rng(0)
ARM = np.arange(40) % 2
GENES = pd.DataFrame(r.normal(size=(40, 60)), columns=[f"gene_{i}" for i in range(60)])
GENES["gene_55"] += 3 * ARM
VISITS = pd.DataFrame(
    {
        "arm": r.choice(["a", "b"], 600),
        "country": r.choice(["DE", "FR", "US"], 600),
        "day": np.repeat(pd.date_range("2024-01-01", periods=12), 50),
        "spend": r.gamma(9, size=600),
        "time": r.gamma(9, size=600),
    }
)
VISITS["spend"] += 5 * ((VISITS["arm"] == "b") & (VISITS["country"] == "FR"))
METRICS = {"spend": "mean(spend)", "time": "mean(time)"}


def drawn(ax, label):
    """The x and y of all the marks with this label."""
    lines = [line.get_data() for line in ax.lines if line.get_label() == label]
    return [np.concatenate(values) for values in zip(*lines, strict=True)]


def rows(ax):
    return [tick.get_text() for tick in ax.get_yticklabels()]


def test_a_curve_is_one_line_of_all_its_outputs_in_a_band():
    def curve(x):
        return x.mean() * np.arange(100)

    result = bootstrap(MPG.to_numpy(), curve, method="percentile", **FEW)
    ax = result.plot()
    np.testing.assert_array_equal(drawn(ax, "estimate"), [np.arange(100), result.estimate])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert np.isin(result.confidence_interval, band).all() and ax.get_ylabel() == "curve"


def test_segments_that_are_dates_make_a_line_and_an_open_limit_reaches_the_edge():
    result = jackknife(VISITS, "mean(spend)", segments="day", alternative="greater")
    ax = result.plot()
    x, y = drawn(ax, "estimate")
    assert (x == VISITS["day"].unique()).all() and (y == result.estimate).all()
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == ax.get_ylim()[1]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("day", "mean(spend)")


def test_many_unordered_outputs_are_all_drawn_and_the_findings_named():
    result = jackknife(GENES, "mean", by=ARM, adjust="holm")
    top, bottom = result.plot().figure.axes
    np.testing.assert_array_equal(top.lines[0].get_ydata(), np.sort(result.estimate))
    (row,) = drawn(bottom, "differs from 0, after holm")[1]
    assert rows(bottom)[row].startswith("gene_55") and top.get_ylabel() == "difference in mean"


def test_a_scorecard_has_a_panel_for_each_metric_and_a_row_for_each_segment():
    result = jackknife(VISITS, METRICS, by="arm", segments="country", adjust="holm")
    spend, time = result.plot().figure.axes
    assert rows(spend) == ["DE", "FR", "US"]
    assert drawn(spend, "differs from 0, after holm")[1].tolist() == [1]
    expected = result.to_frame().query("statistic == 'time'")["estimate"]
    np.testing.assert_array_equal(drawn(time, "estimate")[0], expected)
    assert time.get_xlabel() == "difference in time"


@pytest.mark.parametrize("make", [pyplot.subplot, lambda: pyplot.axes((0.2, 0.2, 0.6, 0.6))])
def test_panels_share_the_space_of_the_axes_that_were_given(make):
    ax = make()
    space = ax.get_position().padded(1e-9)
    assert jackknife(VISITS, METRICS, by="arm", segments="country").plot(ax) is ax
    corners = np.concatenate([each.get_position().get_points() for each in ax.figure.axes])
    assert len(corners) == 4 and all(space.contains(*corner) for corner in corners)


def test_users_text_is_not_read_as_mathematics_or_hidden_from_the_legend():
    names = {"a": r"$\nonsense$", "b": "_b"}
    data = VISITS.assign(arm=VISITS["arm"].map(names))
    figure = jackknife(data, "mean(spend)", by="arm", segments="day", contrast=None).plot().figure
    figure.canvas.draw()
    assert {r"\$\nonsense\$", " _b"} <= {text.get_text() for text in figure.legends[0].texts}


def test_an_intercept_does_not_hide_the_slopes():
    data = GENES.assign(y=1000 + GENES["gene_0"] + GENES["gene_9"])
    ax = bootstrap_model("y ~ gene_0 + gene_1", data, **FEW).plot()
    assert ax.get_xlim()[1] < 3 and drawn(ax, "off the scale")[1].tolist() == [0]
    assert ax.get_xlabel() == "coefficient"


@pytest.mark.parametrize("statistic", ["exp(year)", ["exp(year)", "exp(acceleration)"]])
def test_odds_ratios_have_a_log_axis_and_a_line_at_one(statistic):
    model = GLM("frugal ~ year + acceleration", family="binomial")
    data = CARS.assign(frugal=CARS["mpg"] > 25)
    ax = bootstrap_model(model, data, statistic=statistic, **FEW).plot()
    assert ax.get_xscale() == "log" and ax.get_xlim()[0] < 1
    assert [1, 1] in [list(line.get_xdata()) for line in ax.lines]


def test_many_tests_show_which_pass_before_and_after_adjustment():
    result = refold.permutation_test(GENES, "mean", by=ARM, adjust="maxT", **FEW)
    top, bottom = result.plot().figure.axes
    np.testing.assert_array_equal(drawn(top, "before adjustment")[1], result.pvalue)
    assert drawn(top, "adjusted p ≤ 0.05")[0].tolist() == [56] and rows(bottom)[0] == "gene_55"


def test_the_terms_of_a_formula_are_named():
    result = refold.permutation_test(CARS, "mpg ~ weight + C(origin)", **FEW)
    assert rows(result.plot()) == ["weight", "C(origin)"]


def test_evaluate_marks_the_best_model_by_each_metric_in_each_segment():
    data = VISITS.assign(near=VISITS["spend"] + r.normal(size=600))
    options = {"metric": ["mse", "r2"], "segments": "country", **FEW}
    for ax in refold.evaluate(data, "spend", ["time", "near"], **options).plot().figure.axes:
        assert drawn(ax, "best score in its segment")[1].tolist() == [0, 2, 4]
    assert rows(ax.figure.axes[0])[:2] == ["DE: near", "DE: time"] and ax.get_xlabel() == "r2"


def test_a_backtest_has_dates_and_the_score_by_lead():
    rolling, data = Rolling(3, horizon="3D"), VISITS[["day", "spend", "time"]]
    result = refold.cross_validate(Linear(), data, "spend", cv=rolling, time="day")
    top, bottom = result.plot().figure.axes
    middles, scores = drawn(top, "each split")
    assert (middles == np.array(["2024-01-05", "2024-01-08", "2024-01-11"], "M8[D]")).all()
    assert (scores == result.fold_scores).all()
    expected = result.by_horizon()[["horizon", "estimate"]].T
    np.testing.assert_array_equal(drawn(bottom, "each lead"), expected)

    ax = rolling.plot(data, time="day")
    ticks = {tick.get_text(): tick.get_position()[0] for tick in ax.get_xticklabels()}
    assert len(ticks) > 2
    assert all(row == 50 * (pd.Timestamp(day).day - 1) for day, row in ticks.items())


def test_optimism_shows_the_apparent_and_the_corrected_score():
    result = refold.cross_validate(Linear(), POWER, MPG, cv="optimism", rng=0)
    ax = result.plot()
    assert drawn(ax, "apparent")[0] == result.apparent
    assert drawn(ax, "corrected")[0] == result.estimate


def test_one_bad_candidate_is_marked_and_does_not_flatten_the_axis():
    tuned = refold.tune(Linear(), {"degree": [1, 2, 3, 16]}, POWER, MPG, rng=0)
    ax = tuned.plot()
    assert tuned.scores[-1] > 1000 and ax.get_ylim()[1] < 20
    assert drawn(ax, "off the scale")[0].tolist() == [16]

    models = {str(degree): Linear(degree=degree) for degree in (1, 2, 16)}
    ax = refold.compare(models, POWER, MPG, rng=0).plot()
    assert ax.get_xlim()[1] < 20 and drawn(ax, "off the scale")[1].tolist() == [1]

    curve = refold.learning_curve(
        Linear(degree=5), CARS[["horsepower"]], CARS["mpg"], sizes=[8, 150, 300], rng=0
    )
    ax = curve.plot()
    assert ax.get_ylim()[1] < 100 and drawn(ax, "off the scale")[0].tolist() == [8]


def test_ordinary_differences_are_all_on_the_scale():
    ax = refold.tune(Linear(), {"degree": [0, 1, 2, 3]}, POWER, MPG, rng=0).plot()
    assert not drawn(ax, "off the scale")


def test_candidates_that_a_race_dropped_are_shown():
    grid, data = {"max_depth": [1, 2, 5, 6]}, CARS[["weight", "year", "mpg"]]
    result = refold.tune(DecisionTreeRegressor(), grid, data, "mpg", search="race", rng=0)
    dropped = [grid["max_depth"][place] for place in sorted(result.dropped)]
    assert dropped and drawn(result.plot(), "dropped")[0].tolist() == dropped
