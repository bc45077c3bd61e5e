"""`evaluate`: values against scikit-learn and R, differences, ranks, designs and the result."""

import json
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics

import refold
from refold import InputError

evaluate = partial(refold.evaluate, n_resamples=199, rng=0)
AB = ["a", "b"]


@pytest.fixture(scope="module")
def frame():
    r, n = np.random.default_rng(0), 300
    z = r.normal(size=n)
    columns = {"y": (r.random(n) < special.expit(2 * z)).astype(int), "amount": z + 5}
    for name, noise in {"a": 3.0, "b": 0.3, "c": 0.4}.items():
        columns[name] = special.expit(2 * z + noise * r.normal(size=n))
    roles = {"site": np.arange(n) // 10, "sex": r.choice(["f", "m"], n), "w": r.lognormal(size=n)}
    return pd.DataFrame(columns | roles)


OF_SCORES = {
    "auc": metrics.roc_auc_score,
    "average_precision": metrics.average_precision_score,
    "log_loss": metrics.log_loss,
    "brier": metrics.brier_score_loss,
}
OF_CLASSES = {
    "accuracy": metrics.accuracy_score,
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
    "f1": metrics.f1_score,
    "mcc": metrics.matthews_corrcoef,
    "kappa": metrics.cohen_kappa_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
}


@pytest.mark.parametrize("weights", [None, "w"])
def test_metrics_of_two_classes_are_scikit_learn_s(frame, weights):
    result = evaluate(frame, "y", AB, metric=[*OF_SCORES, *OF_CLASSES], weights=weights)
    w = {"sample_weight": weights and frame[weights]}
    expected = [
        [score(frame.y, frame[name], **w) for score in OF_SCORES.values()]
        + [score(frame.y, frame[name] > 0.5, **w) for score in OF_CLASSES.values()]
        for name in AB
    ]
    np.testing.assert_allclose(result.estimate, expected, rtol=1e-10)
    np.testing.assert_allclose(result.difference, np.diff(expected, axis=0)[0], rtol=1e-8)
    assert "Python" not in result.path
    assert any("above 0.5" in note for note in result.notes)


def test_metrics_of_amounts_are_scikit_learn_s(frame):
    result = evaluate(frame, "amount", {"m": 4 * frame.b + 3}, metric=["mse", "mae", "r2"])
    scores = metrics.mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    np.testing.assert_allclose(
        result.estimate, [[f(frame.amount, 4 * frame.b + 3) for f in scores]]
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_metrics_of_several_classes_are_scikit_learn_s(weighted):
    r = np.random.default_rng(1)
    codes, w = r.integers(4, size=200), r.lognormal(size=200) if weighted else None
    y = np.array(["ant", "bee", "cat", "dog"])[codes]
    p = special.softmax(r.normal(size=(200, 4)) + 1.5 * np.eye(4)[codes], axis=1)
    guess = np.unique(y)[p.argmax(axis=1)]
    expected = {
        "log_loss": metrics.log_loss(y, p, sample_weight=w),
        "brier": np.average(np.square(p - np.eye(4)[codes]).sum(axis=1), weights=w),
        "auc": metrics.roc_auc_score(y, p, multi_class="ovr", sample_weight=w),
        "average_precision": metrics.average_precision_score(np.eye(4)[codes], p, sample_weight=w),
        "accuracy": metrics.accuracy_score(y, guess, sample_weight=w),
        "f1": metrics.f1_score(y, guess, average="macro", sample_weight=w),
        "mcc": metrics.matthews_corrcoef(y, guess, sample_weight=w),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, guess, sample_weight=w),
    }
    result = evaluate(None, y, p, metric=list(expected), weights=w)
    np.testing.assert_allclose(result.estimate, list(expected.values()), rtol=1e-10)
    low, high = result.confidence_interval
    assert (low < result.estimate).all() and (result.estimate < high).all()
    assert "Python" not in result.path


def test_differences_of_aucs_agree_with_delong_s_test():
    """From pROC 1.18.0 in R 4.2.2: roc(origin == 1, x, direction="<") for each column x, then
    sqrt(var(roc)) and roc.test(roc, the first roc, method="delong")."""
    cars, names = refold.load_example("auto"), ["weight", "displacement", "horsepower", "cylinders"]
    result = refold.evaluate(cars, cars.origin == 1, names, rng=0)
    aucs = [0.874121893655, 0.926724975705, 0.809607108149, 0.840427599611]
    np.testing.assert_allclose(result.estimate, aucs, rtol=1e-10)
    np.testing.assert_allclose(result.standard_error, [0.01705, 0.01232, 0.02149, 0.01629], 0.03)
    limits = np.array([[0.035384, -0.093974, -0.059464], [0.069822, -0.035055, -0.007925]])
    # The limits follow the skew, which moves them by a few hundredths of their distance.
    assert (np.abs(result.difference_interval - limits) < 0.08 * np.diff(limits, axis=0)).all()
    deviates = stats.norm.isf(np.array([2.1288e-09, 1.7691e-05, 0.010385]) / 2)
    np.testing.assert_allclose(stats.norm.isf(result.pvalue / 2), deviates, rtol=0.2)


@pytest.mark.parametrize(
    "design",
    [
        {},
        {"groups": "site"},
        {"groups": ["site", np.arange(300) % 10]},
        {"strata": "y", "weights": "w"},
        {"time": np.arange(300), "block": 10},
    ],
    ids=lambda design: "+".join(design) or "rows",
)
def test_it_is_the_bootstrap_of_the_same_expressions(frame, design):
    result = evaluate(frame, "y", ["a", "b", "c"], metric="brier", **design)
    scores = [f"brier(y, {name})" for name in "abc"]
    statistics = [*scores, *(f"{score} - {scores[0]}" for score in scores[1:])]
    expected = refold.bootstrap(frame, statistics, n_resamples=199, rng=0, **design)
    limits = np.hstack([result.confidence_interval, result.difference_interval])
    np.testing.assert_allclose(limits, expected.confidence_interval, rtol=1e-7)
    assert result.rank_interval.low[1] == 1 and result.rank_interval.high[0] == 3


def test_shapes_are_those_of_compare(frame):
    models = {name: refold.Linear(degree=degree) for degree, name in enumerate("abc")}
    shapes = ["estimate", "standard_error", "confidence_interval", "difference", "pvalue"]
    shapes += ["difference_interval", "pvalue_adjusted"]
    for names, metric in [
        ("ab", "mse"),
        ("abc", "mse"),
        ("ab", ["mse", "r2"]),
        ("abc", ["mae", "r2"]),
    ]:
        chosen = {name: models[name] for name in names}
        fitted = refold.compare(chosen, frame[["b"]], frame.amount, metric=metric, cv=3, rng=0)
        result = evaluate(frame, "amount", list(names), metric=metric)
        assert result.pairs == fitted.pairs and result.names == fitted.names
        assert set(fitted.to_dict()) < set(result.to_dict())
        assert set(fitted.to_frame()) < set(result.to_frame())
        for name in shapes:
            assert np.shape(getattr(result, name)) == np.shape(getattr(fitted, name)), name
        assert np.shape(result.rank_interval) == np.shape(result.confidence_interval)


def test_one_model_alone(frame):
    result = evaluate(frame, "y", "b")
    assert result.estimate == pytest.approx(metrics.roc_auc_score(frame.y, frame.b))
    assert (result.best, result.pairs, result.rank_interval) == ("b", (), (1, 1))
    assert isinstance(result.estimate, float) and len(result.to_frame()) == 1
    assert "expect auc of about 0." in str(result)
    assert evaluate(frame, "y", ["b"]).estimate.shape == (1,)


def test_ranks_follow_each_metric_s_direction(frame):
    result = evaluate(frame, "y", ["a", "b", "c"], metric=["log_loss", "auc"], n_resamples=999)
    assert np.array(result.rank_interval)[:, 0].tolist() == [[3, 3], [3, 3]]
    assert result.best == min("abc", key=lambda name: metrics.log_loss(frame.y, frame[name]))
    printed = [line.split()[:2] for line in str(result).splitlines()[3:9]]
    assert printed[0] == ["log_loss", result.best] and printed[-1] == ["auc", "a"]


def test_ranks_are_those_of_simultaneous_paired_t_tests():
    r = np.random.default_rng(2)
    scores = r.normal(size=(400, 1)) + r.normal(size=(400, 6)) + [0, 0, 0.6, 0.7, 1.2, 2]
    t = np.nan_to_num([stats.ttest_rel(scores[:, [k]], scores).statistic for k in range(6)])
    critical = stats.t.isf(0.05 / 30, 399)
    assert (np.abs(np.abs(t) / critical - 1) > 0.08).all()  # no pair is on the edge
    expected = 1 + (t > critical).sum(axis=0), 6 - (t > critical).sum(axis=1)
    for options in [
        {},
        {"baseline": "x3"},
        {"pairwise": True},
        {"pairwise": True, "adjust": "maxT"},
    ]:
        result = evaluate(predictions=scores, n_resamples=1999, **options)
        np.testing.assert_array_equal(result.rank_interval, expected)


def test_pairwise_and_its_adjustments(frame):
    holm = evaluate(frame, "y", ["a", "b", "c"], pairwise=True, n_resamples=999)
    joint = evaluate(frame, "y", ["a", "b", "c"], pairwise=True, n_resamples=999, adjust="maxT")
    assert holm.pairs == ("b - a", "c - a", "c - b") and holm.baseline is None
    assert holm.difference[2] == pytest.approx(holm.estimate[2] - holm.estimate[1])
    order = np.argsort(holm.pvalue)
    expected = np.maximum.accumulate(holm.pvalue[order] * [3, 2, 1])
    np.testing.assert_allclose(holm.pvalue_adjusted[order], expected)
    widths = [np.diff(each.difference_interval, axis=0) for each in (holm, joint)]
    assert (widths[1] > widths[0]).all()
    low, high = joint.difference_interval
    np.testing.assert_array_equal(joint.pvalue_adjusted < 0.05, (low > 0) | (high < 0))
    assert holm.to_frame()["baseline"].tolist()[1:] == ["a", "a", "b"]
    assert "less" in str(holm)


@pytest.mark.parametrize(
    "metric", ["auc", "brier", "accuracy", lambda y, y_prob: (y * y_prob).mean()]
)
def test_identical_models_tie(frame, metric):
    higher = {"greater_is_better": True} if callable(metric) else {}
    result = evaluate(frame, "y", {"one": "b", "two": frame.b.to_numpy()}, metric=metric, **higher)
    assert (result.difference, result.pvalue, result.best) == (0, 1, "one")
    assert np.array(result.rank_interval).tolist() == [[1, 1], [2, 2]]
    assert "shares the best" in str(result)


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (1, 0), (4, 0), (1, 1), (2, 1)])
def test_models_that_seldom_disagree_get_bonett_and_price_s_limits(wins, losses):
    """Resamples alone would call 4 wins and no losses a clear lead; McNemar's p is 0.125."""
    rows = np.arange(100)
    right = {"a": (rows >= 50) | (rows < losses), "b": (rows >= 50 - wins)}
    result = evaluate(predictions=right, n_resamples=1999)
    up, down = (wins + 1) / 102, (losses + 1) / 102
    half_width = 1.96 * np.sqrt((up + down - (up - down) ** 2) / 102)
    low, high = result.difference_interval
    assert (low, high) == pytest.approx(up - down + np.array([-1, 1]) * half_width, abs=0.003)
    assert result.pvalue > 0.05


def test_segments_are_scored_on_their_own_rows(frame):
    ordered = frame.assign(sex=pd.Categorical(frame.sex, ["m", "f"], ordered=True))
    result = evaluate(ordered, "y", AB, metric=["auc", "brier"], segments="sex", groups="site")
    assert result.segments == ("m", "f") and result.estimate.shape == (2, 2, 2)
    assert result.difference.shape == (2, 2) and result.best == ("b", "b")
    table = result.to_frame()
    assert len(table) == 8
    for row in table.itertuples():
        rows = frame[frame.sex == row.segment]
        assert row.estimate == pytest.approx(OF_SCORES[row.metric](rows.y, rows[row.model]))
        assert row.n == len(rows)


def test_a_segment_with_one_class_spares_the_others(frame):
    part = np.where((frame.y == 0) & (frame.index < 60), "healthy", "rest")
    result = evaluate(frame, "y", AB, segments=part)
    assert np.isnan(result.estimate[0]).all() and np.isfinite(result.estimate[1]).all()
    assert result.best == (None, "b") and "undefined" in str(result)


def test_functions_get_what_their_second_parameter_names(frame):
    labelled = frame.assign(y=np.where(frame.y, "yes", "no"))
    functions = {
        "classes": lambda y, y_pred: np.mean(y == y_pred),
        "chances": lambda y, y_prob: np.mean((y - y_prob) ** 2),
        "f2": partial(metrics.fbeta_score, beta=2),
    }
    result = evaluate(labelled, "y", "b", metric=functions, n_resamples=19)
    expected = [
        metrics.accuracy_score(frame.y, frame.b > 0.5),
        metrics.brier_score_loss(frame.y, frame.b),
        metrics.fbeta_score(frame.y, frame.b > 0.5, beta=2),
    ]
    np.testing.assert_allclose(result.estimate, expected)
    with pytest.raises(InputError, match="y_pred"):
        evaluate(frame, "y", "b", metric=lambda y, p: 0.0)


def test_a_function_gets_the_draws_and_weights_of_the_named_metric(frame):
    def brier(y, y_prob, sample_weight):
        return np.average((y - y_prob) ** 2, weights=sample_weight)

    options = {"weights": "w", "groups": "site", "segments": "sex", "method": "percentile"}
    result = evaluate(frame, "y", AB, metric=["brier", brier], greater_is_better=False, **options)
    for values in (result.estimate, result.difference_interval, result.rank_interval):
        np.testing.assert_allclose(np.array(values)[..., 0], np.array(values)[..., 1])


def test_a_function_with_no_direction_ranks_nobody(frame):
    result = evaluate(frame, "amount", AB, metric=lambda y, p: np.mean(y - p))
    assert result.best is None and np.array(result.rank_interval).tolist() == [[1, 1], [2, 2]]
    assert any("greater_is_better" in note for note in result.notes)


def test_scikit_learn_s_regression_functions_get_probabilities_as_they_are(frame):
    result = evaluate(frame, "y", "b", metric=metrics.median_absolute_error, n_resamples=19)
    assert result.estimate == pytest.approx(np.median(np.abs(frame.y - frame.b)))


def test_scores_of_each_row_need_no_truth(frame):
    summaries = ["mean", "median", "mean(x > 0.5)", lambda x: x.std()]
    result = evaluate(frame[["a", "b", "site"]], metric=summaries, groups="site")
    expected = [[x.mean(), x.median(), (x > 0.5).mean(), x.std(ddof=0)] for x in (frame.a, frame.b)]
    np.testing.assert_allclose(result.estimate, expected)
    times = {"slow": frame.a + 1, "fast": frame.a}
    assert evaluate(predictions=times, greater_is_better=False).best == "fast"


def test_fifty_models():
    r = np.random.default_rng(3)
    right = r.random((500, 50)) < np.linspace(0.2, 0.9, 50)
    result = evaluate(predictions=right)
    low, high = result.rank_interval
    ranks = 50 - np.arange(50)
    assert (low <= ranks).all() and (ranks <= high).all() and (high - low).max() < 30


def test_it_converts_pickles_and_plots(frame):
    result = evaluate(frame, "y", AB, segments="sex")
    assert json.loads(json.dumps(result.to_dict()))["segments"] == ["f", "m"]
    assert str(pickle.loads(pickle.dumps(result))) == str(result)
    ticks = [tick.get_text() for tick in result.plot().get_yticklabels()]
    assert ticks == ["f: b", "f: a", "m: b", "m: a"]
    legend = result.plot(kind="roc").get_legend().get_texts()
    assert {"a, f", "b, m"} <= {text.get_text() for text in legend}
    with pytest.raises(InputError, match="needs the true classes"):
        evaluate(frame, None, AB).plot(kind="roc")
    with pytest.raises(InputError, match="ax must be one Matplotlib Axes, not 'roc'"):
        result.plot("roc")


def test_a_segment_with_no_scores_has_no_best(frame):
    segments = np.where((frame.y == 1) & (frame.sex == "f"), "ill", "mixed")
    result = evaluate(frame, "y", AB, segments=segments)
    assert result.best == (None, "b")
    assert "is unknown for ill; b for mixed" in " ".join(str(result).split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "bb"}, "Did you mean 'b'"),
        ({"baseline": "b", "pairwise": True}, "no effect"),
        ({"predictions": "a", "baseline": "a"}, "two models or more"),
        ({"predictions": "a", "adjust": "holm"}, "two models or more"),
        ({"adjust": "bonferroni"}, "is not known"),
        ({"metric": "auc", "threshold": 0.3}, "no effect"),
        ({"metric": "f1", "threshold": 30}, "not a probability"),
        ({"metric": lambda model, X, y: 0.0}, "fitted model"),
        ({"metric": "auc", "greater_is_better": True}, "no effect"),
        ({"y": "amount", "metric": "auc"}, "has amounts"),
        ({"y": None, "metric": "auc"}, "needs the true values"),
        ({"y": None, "positive": 1}, "needs classes"),
        ({"groups": "site", "time": "amount"}, "no effect"),
    ],
)
def test_refusals(frame, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(**{"data": frame, "y": "y", "predictions": AB} | options)


def test_true_and_false_segments_print_with_their_column(frame):
    result = evaluate(frame.assign(male=frame.sex == "m"), "y", AB, segments="male")
    assert result.segments == (False, True) and str(result).count("male=True") == 3


def test_a_curve_does_not_quote_the_resamples_of_the_scores(frame):
    result = evaluate(frame, "y", AB, n_resamples=199)
    assert "199 resamples" in result.plot().get_title("left")
    assert result.plot(kind="roc").get_title("left") == "2 models"
