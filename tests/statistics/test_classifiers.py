"""Average precision and the calibration slope, where their algorithms are most easily upset."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict, cross_val_score

from refold import InputError, bootstrap, cross_validate

N = 200
LOGITS = np.random.default_rng(0).normal(size=N) * 2
Y = np.random.default_rng(1).random(N) < special.expit(0.6 * LOGITS)


@pytest.mark.parametrize("truth", [Y, Y ^ (abs(LOGITS) > 4)], ids=["logistic", "wrong when sure"])
def test_the_slopes_interval_has_the_larger_of_the_models_error_and_the_sandwich(truth):
    model = sm.Logit(truth * 1, sm.add_constant(LOGITS))
    fits = [model.fit(disp=False, cov_type=kind) for kind in ("nonrobust", "HC0")]
    expected = max(fits, key=lambda fit: fit.bse[1]).conf_int()[1]
    table = {"y": truth, "p": special.expit(LOGITS)}
    found = bootstrap(table, "calibration_slope(y, p)", n_resamples=9, rng=0)
    np.testing.assert_allclose(found.confidence_interval, expected, rtol=1e-7)


def test_probabilities_of_0_and_1_have_finite_logits():
    p, tiny = special.expit(3 * LOGITS).round(1), np.finfo(float).eps
    logits = np.log(p.clip(tiny) / (1 - p).clip(tiny))
    expected = sm.Logit(Y * 1, sm.add_constant(logits)).fit(disp=False).params[1]
    found = bootstrap({"y": Y, "p": p}, "calibration_slope(y, p)", n_resamples=99, rng=0)
    assert found.estimate == pytest.approx(expected) and np.isfinite(found.replicates).all()


@pytest.mark.parametrize("name", ["average_precision", "calibration_slope"])
@pytest.mark.parametrize(
    ("condition", "message"), [("p > 2", "No row meets"), ("not y", "no finite value")]
)
def test_no_positive_rows_are_refused(name, condition, message):
    with pytest.raises(InputError, match=message):
        bootstrap({"y": Y, "p": special.expit(LOGITS)}, f"{name}(y, p, where={condition})")


def test_the_interval_of_average_precision_in_small_folds_holds_the_pooled_value():
    X, y = (
        np.c_[LOGITS + np.random.default_rng(2).normal(size=N) * 5],
        np.sort(LOGITS)[-21] < LOGITS,
    )
    model, cv = LinearDiscriminantAnalysis(), StratifiedKFold(20)
    found = cross_validate(model, X, y, cv=cv, metric="average_precision")
    by_split = cross_val_score(model, X, y, cv=cv, scoring="average_precision")
    p = cross_val_predict(model, X, y, cv=cv, method="predict_proba")[:, 1]
    assert found.estimate == pytest.approx(by_split.mean())
    assert found.confidence_interval.low < average_precision_score(y, p) < found.estimate - 0.15
    assert "few positive rows flatter it" in " ".join(found.notes)
