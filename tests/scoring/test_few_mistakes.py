"""The intervals of a classifier that is nearly always right."""

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, log_loss
from sklearn.neighbors import KNeighborsClassifier

from refold import cross_validate


def classes_apart(n_classes):
    y = np.arange(120) % n_classes
    return np.random.default_rng(0).normal(10 * y)[:, np.newaxis], y


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_model_that_is_always_certain_may_still_make_a_costly_mistake(n_classes):
    metrics = ["error", "brier", "log_loss"]
    result = cross_validate(
        KNeighborsClassifier(1), *classes_apart(n_classes), metric=metrics, rng=0
    )
    wrong, labels = np.eye(n_classes)[[1]], range(n_classes)
    costs = [1, *(each([0], wrong, labels=labels) for each in (brier_score_loss, log_loss))]
    high = result.confidence_interval.high
    assert result.estimate[0] == 0 and high[0] > 3 / 120
    np.testing.assert_allclose(high, high[0] * np.array(costs))


@pytest.mark.parametrize("metric", ["error", "accuracy"])
def test_one_mistake_allows_the_rate_that_gives_one_in_a_twentieth_of_samples(metric):
    X, y = classes_apart(2)
    y[-1] = 0
    last_half = [(np.arange(60), np.arange(60, 120))]
    low, high = cross_validate(
        KNeighborsClassifier(1), X, y, cv=last_half, metric=metric
    ).confidence_interval
    least = low if metric == "error" else 1 - high
    assert 1 - (1 - least) ** 60 == pytest.approx(0.05, rel=0.1)
