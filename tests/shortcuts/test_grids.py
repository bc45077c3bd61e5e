"""Families are tried in turn, and a grid that none takes whole is served in parts."""

import re

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold

from refold import cross_validate, tune
from refold.shortcuts import registry
from refold.shortcuts.contract import Declined
from refold.shortcuts.linear.shortcut import LinearShortcut

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
Y = 2 + X[:, 0] + RNG.normal(size=60)


@pytest.mark.parametrize(
    ("others", "path"),
    [
        ({"fit_intercept": [False, True]}, r"^linear shortcut \([^)]*\)$"),
        ({"positive": [True, False]}, r"^linear shortcut .* 2 of 4 candidates, then refitting"),
        ({"positive": [False, True]}, r"^linear shortcut .* 2 of 4 candidates, then refitting"),
    ],
)
def test_a_grid_is_served_in_parts(others, path):
    grid = {"alpha": [30.0, 1.0], **others}
    result = tune(Ridge(), grid, X, Y, cv=KFold(5), metric="mse", rng=0)
    peer = GridSearchCV(Ridge(), grid, cv=KFold(5), scoring="neg_mean_squared_error").fit(X, Y)
    assert re.search(path, result.path)
    np.testing.assert_allclose(result.scores, -peer.cv_results_["mean_test_score"])
    np.testing.assert_allclose(result.model.coef_, peer.best_estimator_.coef_)


def test_the_next_family_is_tried_after_one_declines(monkeypatch):
    first = registry.ShortcutFamily(("sklearn.linear_model:Ridge",), "spline:SplineShortcut")
    monkeypatch.setattr(registry, "FAMILIES", {"first": first, **registry.FAMILIES})
    monkeypatch.setattr("refold.shortcuts.spline.SplineShortcut", DeclinesLate)
    assert cross_validate(Ridge(), X, Y, cv=5).path.startswith("linear shortcut")


class DeclinesLate(LinearShortcut):
    def predict(self, targets):
        raise Declined("it did not converge")
