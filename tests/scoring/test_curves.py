"""ROC, precision-recall and calibration curves, their bands, and the pictures of them."""

import pickle

import numpy as np
import pytest
from matplotlib import pyplot
from scipy import special, stats
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.multiclass import OutputCodeClassifier

from refold import InputError, Linear, cross_validate
from refold.data.design import resolve_design
from refold.scoring.curves import banded_curve
from refold.scoring.heldout import Truth
from studies.designs_metrics import of_band

KINDS = ["roc", "precision_recall", "calibration"]
N, FOLDS = 300, KFold(3)
X = np.random.default_rng(0).normal(size=(N, 2))
P = special.expit(2 * X[:, 0]).round(2)
Y = (np.random.default_rng(1).random(N) < P) * 1


class RefittedLogistic(LogisticRegression):
    """A subclass, which no shortcut serves."""


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def curve(kind, y=Y, p=P, **roles):
    design, rows = resolve_design(y, {}, roles, "raise")[0], np.arange(len(y))
    truth = Truth(y, rows, np.array([0, len(y)]), design.weights, design, 0, np.arange(2))
    return banded_curve(kind, truth, 1, p, 0.95)


def reference(kind, y, p, **weights):
    if kind == "roc":
        return metrics.roc_curve(y, p, drop_intermediate=False, **weights)[:2]
    if kind == "precision_recall":
        return [each[::-1] for each in metrics.precision_recall_curve(y, p, **weights)[1::-1]]
    return calibration_curve(y, p, n_bins=10, strategy="quantile")[::-1]


def width(found):
    return np.median(found.high - found.low)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_weighted_curves_with_ties_are_scikit_learns(kind):
    weights = np.random.default_rng(2).integers(1, 4, N)
    expected = reference(kind, Y, P, sample_weight=weights)
    np.testing.assert_allclose(curve(kind, weights=weights)[:2], expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("model", "metric"),
    [
        (RefittedLogistic(), None),
        (RefittedLogistic(), "auc"),
        (RefittedLogistic(), "log_loss"),
        (LinearDiscriminantAnalysis(), None),
    ],
)
def test_cross_validation_draws_the_curve_of_its_held_out_probabilities(kind, model, metric):
    p = cross_val_predict(model, X, Y, cv=FOLDS, method="predict_proba")[:, 1]
    ax = cross_validate(model, X, Y, cv=FOLDS, metric=metric).plot(kind=kind)
    np.testing.assert_allclose(ax.lines[0].get_data(), reference(kind, Y, p), atol=1e-9)
    assert len(ax.collections) == 1


def test_the_positive_class_or_else_each_class_gets_a_curve():
    model, y = LinearDiscriminantAnalysis(), np.array(["a", "b", "c"])[Y + (X[:, 1] > 0)]
    p = cross_val_predict(model, X, y, cv=FOLDS, method="predict_proba")
    lines = cross_validate(model, X, y, cv=FOLDS).plot(kind="roc").lines
    for line, name, scores in zip(lines, "abc", p.T, strict=False):
        np.testing.assert_allclose(line.get_data(), reference("roc", y == name, scores))
        assert line.get_label() == f"class '{name}'"
    result = cross_validate(model, X, Y, cv=FOLDS, metric="recall", positive=0)
    p = cross_val_predict(model, X, Y, cv=FOLDS, method="predict_proba")[:, 0]
    found = result.plot(kind="precision_recall").lines[0].get_data()
    np.testing.assert_allclose(found, reference("precision_recall", Y == 0, p))


def test_scores_are_asked_for_only_by_a_curve_and_only_once(monkeypatch):
    result = cross_validate(RidgeClassifier(), X, Y, cv=3)
    calls, method = [], RidgeClassifier.fit
    monkeypatch.setattr(RidgeClassifier, "fit", lambda *given: calls.append(1) or method(*given))
    result.plot()
    assert not calls
    result.plot(kind="roc"), result.plot(kind="precision_recall")
    assert len(calls) == 3


def test_a_curve_that_cannot_be_drawn_says_why():
    margins = cross_validate(RidgeClassifier(), X, Y, cv=3)
    features, blind = X.copy(), OutputCodeClassifier(RidgeClassifier(), code_size=5)
    changed = cross_validate(RidgeClassifier(), features, Y, cv=3)
    features[:] = X[::-1]
    for result, kind, message in [
        (pickle.loads(pickle.dumps(margins)), "roc", "which keep the scores"),
        (margins, "calibration", "needs probabilities"),
        (margins, "rock", "Did you mean 'roc'"),
        (changed, "roc", "the data has changed"),
        (cross_validate(blind, X, Y, cv=3, rng=0), "roc", "predict_proba or decision_function"),
        (cross_validate(Linear(), X, P), "roc", "is for classes"),
    ]:
        with pytest.raises(InputError, match=message):
            result.plot(kind=kind)
    assert margins.plot(kind="roc").lines


@pytest.mark.parametrize("kind", KINDS)
def test_copies_of_rows_in_one_group_or_at_one_time_do_not_narrow_the_band(kind):
    y, p, copies = Y.repeat(9), P.repeat(9), np.arange(N).repeat(9)
    plain = width(curve(kind))
    assert width(curve(kind, y, p)) < 0.5 * plain
    assert width(curve(kind, y, p, groups=copies)) == pytest.approx(plain, rel=0.2)
    assert width(curve(kind, y, p, time=copies)) > 0.8 * plain
    # Nor do rows of next to no weight.
    weights = np.tile([1] + [1e-9] * 8, N)
    assert width(curve(kind, y, p, weights=weights)) == pytest.approx(plain, rel=0.2)


def test_strata_that_fix_the_prevalence_narrow_the_band_of_precision():
    plain, fixed = (curve("precision_recall", p=X[:, 1], strata=each) for each in (None, Y))
    assert fixed.high[-1] - fixed.low[-1] < 0.5 * (plain.high[-1] - plain.low[-1])


def test_a_perfect_curve_has_the_band_of_a_share_with_no_failures():
    found = curve("roc", p=Y + P / 2)
    expected = stats.binomtest(Y.sum(), Y.sum()).proportion_ci(method="wilson").low
    np.testing.assert_allclose(found.low, expected, atol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_bands_cover_the_true_curve_of_grouped_rows(kind):
    assert 0.91 < np.mean([of_band("groups", kind, run).covered for run in range(40)]) < 0.995
