"""Candidates that are scored together get what each gets alone."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier

import refold
from refold.scoring.batches import ScoreBatch

rng = np.random.default_rng(0)
X = rng.normal(size=(150, 4))
Y = X[:, 0] + 3 * rng.normal(size=150)
RIDGE = Ridge(), {"alpha": np.logspace(-1, 3, 7)}, X, Y
NEIGHBOURS = KNeighborsClassifier(), {"n_neighbors": [3, 9, 27]}, X, Y > 0
GROUPS = np.arange(150) // 5


@pytest.mark.parametrize(
    ("search", "options", "is_batched"),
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
def test_a_batch_has_the_scores_of_its_candidates(search, options, is_batched, monkeypatch):
    influence, calls = ScoreBatch.influence, []
    monkeypatch.setattr(ScoreBatch, "influence", lambda *it: calls.append(1) or influence(*it))
    together = refold.tune(*search, rng=0, **options)
    assert bool(calls) == is_batched
    monkeypatch.setattr(ScoreBatch, "of", lambda *_: None)
    alone = refold.tune(*search, rng=0, **options)
    assert (together.best_index, together.notes) == (alone.best_index, alone.notes)
    np.testing.assert_array_equal(together.scores, alone.scores)
    for name in ("score_errors", "estimate"):
        np.testing.assert_allclose(getattr(together, name), getattr(alone, name), rtol=1e-12)
