"""The replay of scikit-learn's coordinate descent, against its real fits."""

import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, Lasso
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import refold
from refold.shortcuts.lasso import replay
from refold.shortcuts.lasso.solver import Quadratic
from tests.shortcuts.test_lasso import refitting, regression

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("is_gram", [False, True])
def test_it_ends_on_the_same_sweep_with_the_same_coefficients(is_gram):
    rng, endings = np.random.default_rng(0), set()
    for _ in range(150):
        n, p = rng.integers(5, 60), rng.integers(2, 120)
        X = (
            rng.normal(size=(n, p)) + rng.choice([0, 2]) * rng.normal(size=(n, 1))
        ) * rng.lognormal(size=p)
        X[:, -1] *= rng.integers(2)
        y = X[:, :3].sum(axis=1) + rng.normal(size=n)
        model = ElasticNet(
            np.abs(y @ X).max() / n * 10 ** rng.uniform(-3, 0.3),
            l1_ratio=rng.choice([1, 0.5]),
            fit_intercept=False,
            max_iter=rng.choice([7, 1000]),
            tol=rng.choice([0.1, 1e-2, 1e-4, 1e-7]),
            positive=rng.random() < 0.2,
        )
        with warnings.catch_warnings(record=True, action="always") as caught:
            model.fit(X, y)
        terms, target = np.ascontiguousarray(X.T) / np.sqrt(n), y / np.sqrt(n)
        matrix, side = (terms @ terms.T, terms @ target) if is_gram else (terms, target)
        size = float(np.linalg.norm(target))
        found = replay.Replay(
            Quadratic(matrix, side, is_gram, size, 0, bool(model.positive)), model
        )
        while not found.is_over:
            found.advance(5)
        assert (found.n_sweeps, found.has_stopped) == (model.n_iter_, not caught)
        np.testing.assert_allclose(found.coefficients, model.coef_, atol=1e-9)
        endings.add((found.has_stopped, found.n_sweeps > 0))
    assert len(endings) == 3


@pytest.mark.parametrize("p", [6, 90])
@pytest.mark.parametrize(
    ("model", "convert", "options"),
    [
        (Lasso(0.01, max_iter=5), np.asarray, {"weights": np.arange(60) % 4}),
        (Lasso(0.01, max_iter=5, fit_intercept=False), np.asarray, {"time": np.arange(60)}),
        (Lasso(0.01, max_iter=5), sparse.csr_array, {"weights": 1 + np.arange(60) % 3}),
        (make_pipeline(StandardScaler(), ElasticNet(0.01, max_iter=5)), np.asarray, {}),
    ],
)
def test_a_lone_model_that_stops_short_has_the_result_of_refits(p, model, convert, options):
    X, y = regression(p=p, shared=3)
    arguments, options = (model, convert(X), y), {"cv": 3, "rng": 0} | options
    with pytest.warns(ConvergenceWarning, match="did not converge in 5 iterations"):
        found = refold.cross_validate(*arguments, **options)
    expected = refitting(refold.cross_validate, *arguments, **options)
    assert "replayed" in found.path and found.notes == expected.notes
    np.testing.assert_allclose(found.predictions, expected.predictions, rtol=1e-8)
    np.testing.assert_allclose(found.confidence_interval, expected.confidence_interval, rtol=1e-8)


def test_shuffled_targets_are_replayed_too():
    arguments = Lasso(0.01, max_iter=5), *regression(shared=3)
    options = {"cv": 3, "n_resamples": 19, "rng": 0}
    found = refold.permutation_test_model(*arguments, **options)
    expected = refitting(refold.permutation_test_model, *arguments, **options)
    assert "replayed" in found.path
    np.testing.assert_allclose(found.null_distribution, expected.null_distribution, rtol=1e-8)


def test_a_solver_that_takes_other_steps_is_really_fitted(monkeypatch):
    (X, y), model = regression(shared=3), Lasso(0.01, max_iter=5)
    assert refold.cross_validate(model, X.astype(np.float32), y).path.startswith("refitting")
    fit = ElasticNet.fit
    with monkeypatch.context() as patch:
        patch.setattr(ElasticNet, "fit", lambda it, *data: fit(it.set_params(tol=1e-3), *data))
        assert not replay._follows_this_version.__wrapped__()
    monkeypatch.setattr(replay, "_follows_this_version", lambda: False)
    assert refold.cross_validate(model, X, y).path.startswith("refitting")


def test_the_split_that_showed_a_solver_to_stop_short_is_not_replayed_again(monkeypatch):
    (X, y), model, begun = regression(p=90, shared=3), Lasso(0.01, max_iter=5), []
    monkeypatch.setattr(
        "refold.shortcuts.lasso.squares.Replay",
        lambda *arguments: begun.append(1) or replay.Replay(*arguments),
    )
    with pytest.warns(ConvergenceWarning, match="Warned 3 times"):
        refold.cross_validate(model, X, y, cv=3, rng=0)
    assert len(begun) == 3
