"""`compare`: paired differences, ties and models that fail."""

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Lasso, Ridge

import refold
from refold import Linear, compare, cross_validate

AUTO = refold.load_example("auto")[["mpg", "horsepower"]]


def test_a_clear_difference_of_stable_models_is_nearly_a_paired_t_test():
    models = {"line": Linear(), "curve": Linear(degree=2)}
    result = compare(models, AUTO, "mpg", rng=0)
    line, curve = (
        (cross_validate(m, AUTO, "mpg", rng=0).predictions - AUTO.mpg) ** 2 for m in models.values()
    )
    t = stats.ttest_rel(curve, line)
    assert (result.best, result.pairs) == ("curve", ("curve - line",))
    assert result.difference == pytest.approx(np.mean(curve - line))
    assert 1 < np.ptp(result.difference_interval) / np.ptp(t.confidence_interval()) < 1.1


@pytest.mark.parametrize("metric", ["mse", "r2", "mae"])
def test_the_pvalue_is_the_level_at_which_the_interval_reaches_zero(metric):
    r = np.random.default_rng(0)
    X = r.normal(size=(60, 8))
    models, y = {"line": Linear(), "shrunken": Ridge(300)}, X[:, 0] + X[:, 1] + r.normal(size=60)
    pvalue = compare(models, X, y, metric=metric, rng=0).pvalue
    edge = compare(models, X, y, metric=metric, rng=0, confidence_level=1 - pvalue)
    assert min(np.abs(edge.difference_interval)) == pytest.approx(0, abs=1e-9)


def test_models_that_differ_only_by_rounding_do_not_differ():
    result = compare({"a": Linear(), "b": Linear(scale=True), "c": Ridge(0)}, AUTO, "mpg")
    assert result.pvalue.tolist() == [1, 1]
    assert not result.difference.any() and not np.any(result.difference_interval)
    exact = compare({"a": Linear(), "b": Linear(degree=3)}, AUTO.mpg, 0.3 * AUTO.mpg, metric="rmse")
    assert exact.pvalue == 1


def test_a_failing_model_is_reported_and_the_rest_are_compared():
    models = {"broken": Lasso(-1), "line": Linear(), "curve": Linear(degree=2)}
    result = compare(models, AUTO, "mpg", metric=["r2", "mae"], baseline="curve", rng=0)
    assert (result.best, list(result.failures)) == ("curve", ["broken"])
    assert (
        np.isnan(result.difference[0]).all()
        and result.difference[1, 0] < 0 < result.difference[1, 1]
    )
    assert "failed" in repr(result) and len(result.to_frame()) == 6
    assert [tick.get_text() for tick in result.plot().get_yticklabels()] == [
        "broken (failed)",
        "line",
    ]
