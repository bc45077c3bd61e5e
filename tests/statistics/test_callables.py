"""A function of plain columns gets the rows that it would get one draw at a time."""

import numpy as np
import pytest

import refold
from refold.statistics.callables import Called

X, Y = np.random.default_rng(0).normal(size=(2, 30))
HALVES = np.arange(30) % 2


@pytest.mark.parametrize(
    ("verb", "data", "options"),
    [
        (refold.bootstrap, X, {}),
        (refold.bootstrap, np.arange(30), {"block": 3}),
        (refold.bootstrap, X, {"by": HALVES, "strata": np.arange(30) // 10}),
        (refold.bootstrap, (X, Y[:20]), {}),
        (refold.permutation_test, (X, Y), {}),
        (refold.permutation_test, (X, Y), {"shuffle": 1}),
    ],
)
def test_batches_of_columns_change_no_call(verb, data, options, monkeypatch):
    def calls():
        seen = []

        def function(*columns):
            seen.append([column.tolist() for column in columns])
            value = columns[0][:5].sum() - columns[-1][5:9].sum()
            columns[0][:] = 0  # which must reach no other draw
            return value

        verb(data, function, n_resamples=200, rng=0, **options)
        return seen

    fill, used = Called._fill_from_columns, []
    monkeypatch.setattr(Called, "_fill_from_columns", lambda *it: used.append(1) or fill(*it))
    batched = calls()
    monkeypatch.setattr(Called, "_takes_plain_columns", lambda *_: False)
    assert used and batched == calls()
