"""`compare`: paired differences, ties and models that fail."""

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Lasso, Ridge

import refold
from refold import Linear, compare, cross_validate

AUTO = refold.load_example("auto")[["mpg", "horsepower"]]


def test_a_difference_is_a_paired_t_test_with_twice_the_variance():
    models = {"line": Linear(), "curve": Linear(degree=2)}
    result = compare(models, AUTO, "mpg", rng=0)
    line, curve = (
        (cross_validate(m, AUTO, "mpg", rng=0).predictions - AUTO.mpg) ** 2 for m in models.values()
    )
    t = stats.ttest_rel(curve, line)
    assert (result.best, result.pairs) == ("curve", ("curve - line",))
    assert result.difference == pytest.approx(np.mean(curve - line))
    assert result.pvalue == pytest.approx(2 * stats.t.sf(abs(t.statistic) / np.sqrt(2), t.df))
    assert np.ptp(result.difference_interval) == pytest.approx(
        np.ptp(t.confidence_interval()) * np.sqrt(2)
    )


def test_models_that_differ_only_by_rounding_do_not_differ():
    result = compare({"a": Linear(), "b": Linear(scale=True), "c": Ridge(0)}, AUTO, "mpg")
    assert result.pvalue.tolist() == [1, 1]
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
