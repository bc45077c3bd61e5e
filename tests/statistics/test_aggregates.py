"""The contract of every record in the table of aggregates. A new one needs a line in CASES."""

import re
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from typer.testing import CliRunner

from refold import (
    Blocks,
    InputError,
    bootstrap,
    compare,
    cross_validate,
    jackknife,
    permutation_test,
)
from refold.cli.app import app
from refold.data.design import Design
from refold.data.labels import encode
from refold.schemes.units import Units
from refold.scoring.heldout import Prediction, Truth
from refold.scoring.metric_lookup import resolve_metrics
from refold.scoring.metrics import METRICS
from refold.statistics.aggregates import AGGREGATES
from refold.statistics.compiled import Compiled, Sample
from refold.statistics.contrasts import Contrasts
from refold.statistics.evaluated import evaluate_rows
from refold.statistics.linearised import Cells, Linearised
from refold.statistics.named import named_statistics, trees_in
from refold.statistics.observe import observe
from refold.statistics.value import Value, apply


def of_yes(function, **settings):
    return lambda truth, other, **weights: function(
        truth == "yes", other == "yes" if other.dtype.kind == "U" else other, **settings, **weights
    )


def macro(function):
    return partial(function, average="macro", zero_division=0)


def specificity(truth, guess, **weights):
    tables = metrics.multilabel_confusion_matrix(truth, guess, **weights)
    shares = tables[:, 0, 0] / tables[:, 0].sum(axis=1)
    return shares[1] if len(shares) == 2 else shares.mean()


def calibration_slope(truth, p, sample_weight=None):
    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-13)
    return model.fit(np.c_[special.logit(p)], truth, sample_weight).coef_.item()


# The columns that each aggregate is given, its value according to another library, and its setting.
CASES = {
    "mean": ("x", np.mean),
    "sum": ("x", np.sum),
    "count": ("x", lambda x: np.sum(x > 0), "where=x > 0"),  # that of all rows is no estimate
    "var": ("x", lambda x: pd.Series(x).var()),
    "std": ("x", lambda x: pd.Series(x).std()),
    "skew": ("x", lambda x: pd.Series(x).skew()),
    "kurtosis": ("x", lambda x: pd.Series(x).kurt()),
    "cov": ("x y", lambda x, y: np.cov(x, y)[0, 1]),
    "corr": ("x y", lambda x, y: np.corrcoef(x, y)[0, 1]),
    "spearman": ("x y", lambda x, y: stats.spearmanr(x, y).statistic),
    "quantile": ("x", lambda x: np.quantile(x, 0.7), 0.7),
    "median": ("x", np.median),
    "min": ("x", np.min),
    "max": ("x", np.max),
    "trimmed_mean": ("x", lambda x: stats.trim_mean(x, 0.2), 0.2),
    "mse": ("y x", metrics.mean_squared_error),
    "rmse": ("y x", metrics.root_mean_squared_error),
    "mae": ("y x", metrics.mean_absolute_error),
    "mape": ("price forecast", metrics.mean_absolute_percentage_error),
    "r2": ("y x", metrics.r2_score),
    "error": ("truth guess", of_yes(metrics.zero_one_loss)),
    "accuracy": ("truth guess", of_yes(metrics.accuracy_score)),
    "log_loss": ("truth p", of_yes(metrics.log_loss)),
    "brier": ("truth p", of_yes(metrics.brier_score_loss)),
    "precision": ("truth guess", of_yes(metrics.precision_score)),
    "recall": ("truth guess", of_yes(metrics.recall_score)),
    "f1": ("truth guess", of_yes(metrics.f1_score)),
    "auc": ("truth p", of_yes(metrics.roc_auc_score)),
    "specificity": ("truth guess", of_yes(metrics.recall_score, pos_label=False)),
    "balanced_accuracy": ("truth guess", metrics.balanced_accuracy_score),
    "mcc": ("truth guess", metrics.matthews_corrcoef),
    "kappa": ("truth guess", metrics.cohen_kappa_score),
    "average_precision": ("truth p", of_yes(metrics.average_precision_score)),
    "calibration_slope": ("truth p", of_yes(calibration_slope)),
}
OF_SEVERAL_CLASSES = {
    "error": ("kind called", metrics.zero_one_loss),
    "accuracy": ("kind called", metrics.accuracy_score),
    "precision": ("kind called", macro(metrics.precision_score)),
    "recall": ("kind called", macro(metrics.recall_score)),
    "f1": ("kind called", macro(metrics.f1_score)),
    "specificity": ("kind called", specificity),
    "balanced_accuracy": ("kind called", metrics.balanced_accuracy_score),
    "mcc": ("kind called", metrics.matthews_corrcoef),
    "kappa": ("kind called", metrics.cohen_kappa_score),
}


class Case:
    def __init__(self, name, columns, reference, setting=None):
        self.record, self.columns, self.reference = AGGREGATES[name], columns.split(), reference
        self.name, self.setting = name, setting
        self.expression = f"{name}({', '.join(self.columns)}{f', {setting}' if setting else ''})"

    def __call__(self, table, **weights):
        return self.reference(*(np.asarray(table[name]) for name in self.columns), **weights)


ALL = [Case(name, *line) for lines in (CASES, OF_SEVERAL_CLASSES) for name, line in lines.items()]


def each(condition=lambda record: True):
    chosen = [case for case in ALL if condition(case.record)]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case.expression)


def is_fitted(record):
    """Whether it is a logistic slope, which has no value where a few rows separate the classes."""
    return record.better == "nearer 1"


def simulated(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(0.3, size=n)
    y, p = x + rng.normal(size=n), stats.norm.cdf(x - 0.3).clip(0.02, 0.98).round(2)
    answers, kinds = np.array(["no", "yes"]), np.array(["a", "b", "c"])
    classes = {"truth": answers[(y > 0.3) * 1], "guess": answers[(p > 0.55) * 1]}
    several = {"kind": kinds[np.digitize(y, [0, 1])], "called": kinds[np.digitize(x, [0, 0.6])]}
    positive = {"price": np.exp(y / 4), "forecast": np.exp(x / 4)}
    return {"x": x, "y": y, "p": p, **classes, **several, **positive}


def value(expression, table):
    return bootstrap(table, expression, n_resamples=9, method="percentile", rng=0).estimate


N = 96
TABLE, ROW = simulated(N), np.arange(N)
USER = np.repeat(np.arange(32), [1, 5, 3, 3] * 8)
DESIGNS = {
    "rows": {},
    "groups": {"groups": USER},
    "strata": {"strata": USER % 3},
    "by": {"by": ROW % 2},
    "groups across samples": {"by": ROW % 2, "groups": USER},
    "blocks": {"block": Blocks(3, "stationary")},
}


def test_every_aggregate_has_its_case():
    assert CASES.keys() == AGGREGATES.keys()
    of_classes = {case.name for case in ALL if case.columns == ["truth", "guess"]}
    assert OF_SEVERAL_CLASSES.keys() == of_classes


@each()
def test_a_record_has_one_way_to_be_computed(case):
    record = case.record
    assert sum(map(bool, [record.finish, record.ranks, record.definition])) == 1
    assert bool(record.features) == bool(record.finish)


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_values_equal_the_references_on_the_data_and_on_resampled_rows(design):
    options = {"n_resamples": 4, "rng": 1, "method": "percentile", **design}
    compiled = bootstrap(TABLE, [case.expression for case in ALL], **options)
    general = bootstrap(TABLE, lambda table: [case(table) for case in ALL], **options)
    assert compiled.path.startswith("compiled") and general.path.startswith("general")
    np.testing.assert_allclose(compiled.estimate, general.estimate, rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(compiled.replicates, general.replicates, rtol=1e-10, atol=1e-12)


def with_condition(case, condition):
    joint = " and " if "where=" in case.expression else ", where="
    return f"{case.expression[:-1]}{joint}{condition})"


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_a_condition_gives_the_references_on_the_rows_that_meet_it(design):
    def of_rows_that_meet_it(table):
        rows = {name: column[table["met"]] for name, column in table.items()}
        return [case(rows) for case in ALL]

    table, expressions = {**TABLE, "met": ROW % 5 > 0}, [with_condition(c, "met") for c in ALL]
    options = {"n_resamples": 2, "rng": 1, "method": "percentile", **design}
    compiled, general = (
        bootstrap(table, s, **options) for s in (expressions, of_rows_that_meet_it)
    )
    assert compiled.path.startswith("compiled")
    np.testing.assert_allclose(compiled.estimate, general.estimate, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(compiled.replicates, general.replicates, rtol=1e-9, atol=1e-12)


# With whole weights, an aggregate is that of the rows repeated so often. But these correct for the
# true number of rows n, as R's survey does, or go by shares of the weight and not by ranks.
OF_REPEATED_ROWS = {
    "var": lambda n, x: x.var() * n / (n - 1),
    "std": lambda n, x: np.sqrt(x.var() * n / (n - 1)),
    "cov": lambda n, x, y: np.cov(x, y, ddof=0)[0, 1] * n / (n - 1),
    "skew": lambda n, x: stats.skew(x) * np.sqrt(n * (n - 1)) / (n - 2),
    "kurtosis": lambda n, x: ((n + 1) * stats.kurtosis(x) + 6) * (n - 1) / ((n - 2) * (n - 3)),
    "quantile": lambda n, x: np.quantile(x, 0.7, method="averaged_inverted_cdf"),
    "trimmed_mean": lambda n, x: stats.trim_mean(np.repeat(x, 5), 0.2),
}


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_weights_give_the_references_on_repeated_rows(design):
    def of_repeated_rows(table, weights):
        rows = {name: np.repeat(column, weights.astype(int)) for name, column in table.items()}
        return [
            OF_REPEATED_ROWS[case.name](len(weights), *(rows[name] for name in case.columns))
            if case.name in OF_REPEATED_ROWS
            else case(rows)
            for case in ALL
        ]

    options = {"n_resamples": 2, "rng": 1, "method": "percentile", "weights": 1 + ROW % 7, **design}
    compiled = bootstrap(TABLE, [case.expression for case in ALL], **options)
    general = bootstrap(TABLE, of_repeated_rows, **options)
    assert compiled.path.startswith("compiled")
    np.testing.assert_allclose(compiled.estimate, general.estimate, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(compiled.replicates, general.replicates, rtol=1e-9, atol=1e-12)


@each(lambda record: not record.is_order_statistic and not record.is_total)
def test_the_jackknife_leaves_out_each_group_with_weights_and_a_condition(case):
    table, expression = {**TABLE, "met": ROW % 5 > 0, "w": 1 + ROW % 7}, with_condition(case, "met")
    found = jackknife(table, expression, groups=ROW % 4, weights="w").replicates
    rest = {name: table[name][table["met"] & (ROW % 4 > 0)] for name in table}
    expected = jackknife(rest, case.expression, weights="w").estimate
    assert found[0] == pytest.approx(expected, rel=1e-9)


@each(lambda record: not record.is_order_statistic and not record.is_total)
def test_the_jackknife_leaves_out_each_group_and_recomputes(case):
    found = jackknife(TABLE, case.expression, groups=ROW % 4).replicates
    rest = [{name: TABLE[name][group != ROW % 4] for name in TABLE} for group in range(4)]
    np.testing.assert_allclose(found, list(map(case, rest)), rtol=1e-10)


@each(lambda record: len(record.arguments) == 2 and not is_fitted(record))
def test_a_shuffle_gives_the_references_values_on_every_permutation(case):
    rows = [
        np.flatnonzero(TABLE["kind"] == kind)[k]
        for kind, k in zip("aabc", [0, 1, 0, 0], strict=True)
    ]
    table = {name: TABLE[name][rows] for name in case.columns}
    if "guess" in table:
        table["guess"] = np.array(["yes", "no", "yes", "yes"])
    options = {"shuffle": case.columns[0], "studentize": False, "alternative": "greater"}
    compiled, general = (
        permutation_test(table, statistic, **options)
        for statistic in (case.expression, case.__call__)
    )
    np.testing.assert_allclose(
        np.sort(compiled.null_distribution), np.sort(general.null_distribution), atol=1e-12
    )


@each(lambda record: record.better)
def test_a_metric_of_good_predictions_beats_chance_in_its_own_direction(case):
    side = "less" if case.record.better == "lower" else "greater"
    options = {"alternative": side, "n_resamples": 199, "rng": 0}
    assert (
        permutation_test(TABLE, case.expression, shuffle=case.columns[0], **options).pvalue < 0.02
    )
    table, by = simulated(800), np.repeat(["chance", "model"], 400)
    np.random.default_rng(0).shuffle(table[case.columns[0]][:400])
    result = permutation_test(table, case.expression, by=by, baseline="chance", **options)
    assert result.pvalue < 0.02


@each(lambda record: record.better)
def test_a_metric_alone_is_not_tested_for_being_zero(case):
    with pytest.raises(InputError, match="Flipping signs"):
        permutation_test(TABLE, case.expression)


@each()
def test_the_default_interval_holds_the_value_and_stays_within_the_bounds(case):
    low, high = case.record.bounds
    for seed in range(3):
        table = simulated(40 if is_fitted(case.record) else 12, seed)
        result = bootstrap(table, case.expression, n_resamples=199, rng=0)
        interval = result.confidence_interval
        assert low <= interval.low <= result.estimate <= interval.high <= high
        assert interval.low < interval.high


@each(lambda record: record.better and not is_fitted(record))
def test_perfect_predictions_reach_a_metrics_bound(case):
    truth = TABLE[case.columns[0]]
    perfect = (truth == "yes") * 1.0 if case.columns[1] == "p" else truth
    best = case.record.bounds[case.record.better == "higher"]
    assert value(case.expression, {**TABLE, case.columns[1]: perfect}) == pytest.approx(best)


@each(lambda record: record.task == "regression" and record.definition is None)
def test_the_symmetries_that_a_record_declares_are_those_of_the_reference(case):
    record, columns = case.record, [TABLE[name] for name in case.columns]
    original = case.reference(*columns)

    def same(values, expected):
        return bool(np.isclose(case.reference(*values), expected))

    if len(columns) == 1:
        (x,), y = columns, TABLE["y"]
        assert record.parity_at(case.setting) == same([-x], original) - same([-x], -original)
        assert record.is_linear == same([x + y], original + case.reference(y))
        assert record.is_total == same([np.tile(x, 2)], 2 * original)
        assert record.is_variance == same([3 * x], 9 * original)
    if not record.ranks:
        assert record.ignores_shift == same([column + 1 for column in columns], original)


def influences(expression, table):
    """Each row's influence, as permutation tests find it."""
    (observations,) = observe(table, named_statistics(expression), {}, nan_policy="raise")
    n, arguments = observations.design.n_rows, evaluate_rows(observations).arguments
    rows = Units("rows", None, np.array([0, n]), np.zeros(1, int))
    trees = trees_in(observations.statistics)
    compiled = Compiled(trees, (), [Sample(arguments, None)], rows, Contrasts())
    cells = Cells(np.arange(n + 1), np.zeros(n, int), np.ones(n))
    found = Linearised(compiled, cells)(np.arange(n, dtype=np.uint32)[np.newaxis])
    return (found.totals * found.scale).ravel()


@each(lambda record: not record.is_order_statistic)
def test_influences_match_the_jackknifes(case):
    # A high power needs more rows before one row's effect on it is nearly linear.
    table = simulated(4000 if case.name in ("skew", "kurtosis") else 600)
    left_out = jackknife(table, case.expression).replicates
    expected = left_out.mean() - left_out
    found = influences(case.expression, table)
    assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)


def held_out(case, weights):
    """The truth and the predictions of a case, as one split."""
    truth, other = (TABLE[name] for name in case.columns)
    classes, prediction = None, Prediction(other)
    if case.record.task == "classification":
        classes, truth = np.unique(truth, return_inverse=True)
        if other.dtype.kind == "U":
            prediction = Prediction(classes.searchsorted(other))
        else:
            prediction = Prediction((other > 0.5) * 1, *[np.c_[1 - other, other]] * 2)
    return Truth(truth, ROW, np.array([0, N]), weights, Design(N), 0, classes), prediction


@each(lambda record: record.better)
def test_held_out_terms_are_the_derivatives_by_the_rows_weights(case):
    weights, metric = np.random.default_rng(2).uniform(1, 3, N), METRICS[case.name]
    truth, prediction = held_out(case, weights)
    terms, loss = metric.terms(truth, prediction), metric.loss(truth, prediction)
    assert metric.shown(loss) == pytest.approx(case(TABLE, sample_weight=weights))
    assert metric.average(truth, terms) == pytest.approx(loss)
    for row in range(0, N, 24):
        up, down = (case(TABLE, sample_weight=weights + h * (row == ROW)) for h in (1e-4, -1e-4))
        derivative = metric.derivative(loss) * (terms[row] - loss) / weights.sum()
        assert derivative == pytest.approx((up - down) / 2e-4, rel=1e-5, abs=1e-9)


class SavedNumbers(RegressorMixin, BaseEstimator):
    """A model whose one feature is the row's number, and which predicts a column of the table."""

    def __init__(self, column):
        self.column = column

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return TABLE[self.column][np.asarray(X, int)[:, 0]]


class SavedClasses(ClassifierMixin, BaseEstimator):
    __init__, fit, predict = SavedNumbers.__init__, SavedNumbers.fit, SavedNumbers.predict

    def predict_proba(self, X):
        p = TABLE["p"][np.asarray(X, int)[:, 0]]
        return np.c_[1 - p, p]


@each(lambda record: record.better)
def test_cross_validate_gives_the_value_of_the_expression(case):
    truth, other = case.columns
    is_numbers = case.record.task == "regression"
    model = SavedNumbers(other) if is_numbers else SavedClasses(other.replace("p", "guess"))
    tested = {name: column[20:] for name, column in TABLE.items()}
    result = cross_validate(
        model, np.c_[ROW], TABLE[truth], cv=[(ROW[:20], ROW[20:])], metric=case.name
    )
    assert result.estimate == pytest.approx(value(case.expression, tested), rel=1e-12)
    assert METRICS[case.name].greater_is_better == (case.record.better == "higher")


@pytest.mark.parametrize("name", ["precision", "recall", "f1"])
def test_a_class_that_is_never_predicted_or_never_true_counts_as_zero(name):
    table = {"kind": np.array(list("aaabbbcc")), "called": np.array(list("aabbbdaa"))}
    case = Case(name, *OF_SEVERAL_CLASSES[name])
    assert value(case.expression, table) == pytest.approx(case(table))
    y = np.array(list("aaaabbc") * 3)
    result = cross_validate(DummyClassifier(), np.c_[range(21)], y, cv=3, metric=name, rng=0)
    assert result.estimate == pytest.approx(case.reference(y, ["a"] * 21))


@pytest.mark.parametrize(
    ("name", "truth", "guess"), [("precision", [0, 1], 0), ("recall", [0, 0], 1)]
)
def test_a_share_of_no_rows_is_zero_for_two_classes_too(name, truth, guess):
    y, model = np.array([0, 1] + truth * 10), DummyClassifier(strategy="constant", constant=guess)
    held = cross_validate(model, np.c_[ROW[:22]], y, cv=[(ROW[:2], ROW[2:22])], metric=name)
    result = bootstrap({"y": y[2:], "guess": np.full(20, guess)}, f"{name}(y, guess)", rng=0)
    expected = getattr(metrics, f"{name}_score")(y[2:], [guess] * 20, zero_division=0)
    assert result.estimate == held.estimate == expected
    assert result.confidence_interval.high > 0.5


def test_a_macro_average_with_no_errors_still_leaves_doubt():
    interval = bootstrap({"kind": list("abc") * 10}, "f1(kind, kind)", rng=0).confidence_interval
    assert interval == pytest.approx(stats.binomtest(30, 30).proportion_ci(method="wilson"))


def test_a_precision_of_few_calls_is_unsure():
    model, y = DummyClassifier(), (np.arange(200) % 3 == 0) * 1
    result = cross_validate(model, np.c_[range(200)], y, metric="precision", rng=0)
    assert result.estimate == 0 and result.confidence_interval.high > 0.5


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("log_loss(truth, y)", "needs probabilities, but 'y' gives"),
        ("brier(kind, p)", "needs two classes"),
        ("f1(truth, p)", "needs two classes"),
        ("f1(kind, guess)", "needs two classes"),
        ("error(truth, called)", "none in common"),
        ("mse(truth, x)", "must hold numbers"),
        ("r2(x)", r"Write r2\(truth, prediction\)"),
        ("var(x, 0)", r"Write var\(x\)"),
    ],
)
def test_arguments_of_the_wrong_kind_are_refused(expression, message):
    with pytest.raises(InputError, match=message):
        bootstrap(TABLE, expression)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("name", ["specificity", "balanced_accuracy", "mcc", "kappa"])
@pytest.mark.parametrize("called", ["aabbbdaa", "aaaaaaaa", "bbbcccaa"])
def test_classes_that_one_column_lacks_count_as_in_scikit_learn(name, called):
    table = {"kind": np.array(list("aaabbbcc")), "called": np.array(list(called))}
    case = Case(name, *OF_SEVERAL_CLASSES[name])
    assert value(case.expression, {k: np.tile(v, 5) for k, v in table.items()}) == pytest.approx(
        case(table)
    )
    y = np.array(list("aaaabbc") * 3)
    result = cross_validate(DummyClassifier(), np.c_[range(21)], y, cv=3, metric=name, rng=0)
    assert result.estimate == pytest.approx(case.reference(y, ["a"] * 21))


@each(lambda record: record.better)
def test_a_metric_with_weights_and_a_condition_is_that_of_the_weighted_rows(case):
    table = {**TABLE, "w": np.random.default_rng(3).uniform(1, 4, N), "row": ROW}
    options = {"weights": "w", "groups": USER, "n_resamples": 3, "method": "percentile", "rng": 0}

    def of_rows(table, weights):
        rows = table["row"] >= 9
        return case({name: table[name][rows] for name in table}, sample_weight=weights[rows])

    found = bootstrap(table, [f"{case.expression[:-1]}, where=row >= 9)", of_rows], **options)
    np.testing.assert_allclose(*np.vstack([found.estimate, found.replicates]).T, rtol=1e-9)


@each(lambda record: record.sklearn_function)
def test_scikit_learns_function_takes_the_named_metrics_path(case):
    function = getattr(metrics, case.record.sklearn_function)
    labels = encode("y", TABLE["truth"]) if case.record.task == "classification" else None
    assert resolve_metrics(function, labels, 1, None, False) == (METRICS[case.name],)


@pytest.mark.parametrize("name", ["balanced_accuracy", "mcc", "kappa", "average_precision"])
def test_no_errors_in_a_few_rows_still_leave_doubt(name):
    y = np.arange(40) % 2
    held = cross_validate(GaussianNB(), np.c_[y + ROW[:40] / 99], y, cv=2, metric=name, rng=0)
    for result in (held, bootstrap({"y": y}, f"{name}(y, y)", n_resamples=99, rng=0)):
        low, high = result.confidence_interval
        assert 0.5 < low < 0.95 and high == pytest.approx(1)


def test_a_clearly_negative_agreement_has_a_negative_interval():
    table = {**TABLE, "guess": TABLE["guess"] == "no", "truth": TABLE["truth"] == "yes"}
    found = bootstrap(table, ["mcc(truth, guess)", "kappa(truth, guess)"], n_resamples=199, rng=0)
    assert (found.confidence_interval.high < -0.1).all()


def test_a_calibration_slope_needs_overlap_and_ranks_no_models():
    for p in ([0.1, 0.2, 0.6, 0.7], [0.1, 0.5, 0.5, 0.7], [0.3] * 4):
        with pytest.raises(InputError, match="no finite value"):
            bootstrap({"y": [0, 0, 1, 1], "p": p}, "calibration_slope(y, p)")
    models = {"one": GaussianNB(), "other": DummyClassifier()}
    with pytest.raises(InputError, match="better nearer 1"):
        compare(models, np.c_[TABLE["x"]], TABLE["truth"], metric="calibration_slope")


def test_signs_are_not_flipped_to_test_a_skew():
    with pytest.raises(InputError, match="Flipping signs"):
        permutation_test(TABLE, "skew(x)")


def test_a_record_is_all_that_a_new_aggregate_needs_even_with_three_factors(monkeypatch):
    def finish(sums, arguments, setting):
        (x,) = arguments
        first, second, third = (apply("/", sums.of(*[x] * k), sums.of()) for k in (1, 2, 3))
        inner = apply(
            "-", apply("*", Value(3.0), second), apply("*", Value(2.0), apply("*", first, first))
        )
        central = apply("-", third, apply("*", first, inner))
        return apply("*", central, Value(sums.scale(x).unit ** 3))

    def features(x):
        return [(x,), (x, x), (x, x, x)]

    record = replace(AGGREGATES["cov"], arguments=AGGREGATES["mean"].arguments, cross_product=None)
    monkeypatch.setitem(
        AGGREGATES, "third", replace(record, name="third", features=features, finish=finish)
    )
    found = bootstrap(
        TABLE, ["third(y)", lambda table: stats.moment(table["y"], 3)], n_resamples=20
    )
    np.testing.assert_allclose(*found.replicates.T)


@pytest.mark.parametrize(("command", "names"), [("bootstrap", AGGREGATES), ("cv", METRICS)])
def test_the_commands_help_lists_every_name(command, names):
    words = re.findall(r"\w+", CliRunner().invoke(app, [command, "--help"]).output)
    assert set(names) <= set(words)


def test_scoring_by_every_metric_does_not_load_numba():
    program = (
        "import sys, numpy as np, refold; from sklearn.naive_bayes import GaussianNB;"
        "from refold.statistics.aggregates import metric_names; x = np.arange(40.0);"
        "names = metric_names('classification');"
        "refold.cross_validate(GaussianNB(), x, x % 2, cv=2, metric=names);"
        "sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
