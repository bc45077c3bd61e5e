"""An expanding window adds to the sums of the split before it."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import refold
from refold.shortcuts.linear.sums import TrainingSums


@pytest.mark.parametrize("window", [None, 30])
def test_rows_are_summed_once_however_many_batches_there_are(window, monkeypatch):
    rng = np.random.default_rng(0)
    X, y, time = rng.normal(size=(90, 2)), rng.normal(size=90), rng.permutation(90)
    counts, sum_rows = [], TrainingSums._sum_rows
    monkeypatch.setattr("refold.shortcuts.linear.sums.KEPT_BYTES", 4000)
    monkeypatch.setattr(
        TrainingSums,
        "_sum_rows",
        lambda it, rows, out: counts.append(len(rows)) or sum_rows(it, rows, out),
    )
    cv = refold.Rolling(40, window, horizon=1)
    found = refold.cross_validate(Ridge(), X, y, time=time, cv=cv)
    errors = []
    for now in range(50, 90):
        train = (time < now) & (time >= now - (window or 90))
        errors += list(Ridge().fit(X[train], y[train]).predict(X[time == now]) - y[time == now])
    assert found.estimate == pytest.approx(np.mean(np.square(errors)), rel=1e-9)
    assert counts and (window or sum(counts) <= 2 * len(X))  # the second time is for the total
