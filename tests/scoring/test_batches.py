"""Candidates that are scored together get what each gets alone."""

import pickle

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier

import refold
from refold.procedures.validation import search, selection
from refold.scoring.batches import ScoreBatch

rng = np.random.default_rng(0)
X = rng.normal(size=(150, 4))
Y = X[:, 0] + 3 * rng.normal(size=150)
RIDGE = Ridge(), {"alpha": np.logspace(-1, 3, 7)}, X, Y
NEIGHBOURS = KNeighborsClassifier(), {"n_neighbors": [3, 9, 27]}, X, Y > 0
GROUPS = np.arange(150) // 5


@pytest.mark.parametrize(
    ("problem", "options", "is_batched"),
    [
        (RIDGE, {"cv": "loo", "rule": "1se"}, True),
        (RIDGE, {"cv": "gcv"}, True),
        (RIDGE, {"cv": refold.Holdout(0.3), "metric": "rmse"}, True),
        (RIDGE, {"cv": refold.KFold(4, repeats=2), "metric": ["rmse", "mae"]}, True),
        (RIDGE, {"groups": GROUPS}, True),
        (RIDGE, {"time": np.arange(150)}, True),
        (NEIGHBOURS, {"metric": ["accuracy", "log_loss", "brier"]}, True),
        (RIDGE, {"metric": ["mse", "r2"]}, False),
        (RIDGE, {"weights": 1 + GROUPS % 3}, False),
        (RIDGE, {"cv": ".632", "n_resamples": 5}, False),
        ((*RIDGE[:3], 1e70 * Y), {"cv": "loo"}, False),
    ],
)
def test_a_batch_has_the_scores_of_its_candidates(problem, options, is_batched, monkeypatch):
    influence, calls = ScoreBatch.influence, []
    monkeypatch.setattr(ScoreBatch, "influence", lambda *it: calls.append(1) or influence(*it))
    together = refold.tune(*problem, rng=0, **options)
    assert np.isfinite(together.estimate).all()  # which is computed only now
    assert bool(calls) == is_batched
    monkeypatch.setattr(ScoreBatch, "of", lambda *_: None)
    alone = refold.tune(*problem, rng=0, **options)
    assert (together.best_index, together.notes) == (alone.best_index, alone.notes)
    np.testing.assert_array_equal(together.scores, alone.scores)
    for name in ("score_errors", "estimate"):
        np.testing.assert_allclose(getattr(together, name), getattr(alone, name), rtol=1e-12)


def test_a_correction_that_waits_is_that_of_the_data_as_they_were(monkeypatch):
    optimism, calls = selection._optimism, []
    monkeypatch.setattr(selection, "_optimism", lambda *it: calls.append(1) or optimism(*it))
    features, y = X.copy(), Y.copy()
    waiting = refold.tune(*RIDGE[:2], features, y, rng=0)
    features[:], y[:] = 0, 0
    waiting.best_params.clear()
    assert not calls
    copied = pickle.loads(pickle.dumps(waiting))
    monkeypatch.setattr(search, "_MOST_KEPT_TERMS", 0)
    at_once = refold.tune(*RIDGE, rng=0)
    assert len(calls) == 2
    for name in ("estimate", "standard_error", "confidence_interval", "notes"):
        assert getattr(waiting, name) == getattr(copied, name) == getattr(at_once, name)
    assert len(calls) == 2


def test_a_users_metric_is_not_called_after_tune_returns():
    calls = []

    def error(y, y_pred):
        calls.append(1)
        return np.abs(y - y_pred).mean()

    result = refold.tune(*RIDGE, metric=error, greater_is_better=False, rng=0)
    calls.clear()
    assert result.standard_error > 0 and not calls
