"""Which labels have an order, and where they lie."""

import numpy as np
import pandas as pd
import pytest

from refold.plots.order import positions_of, runs_of

NOISE = np.random.default_rng(0).normal(size=12)


@pytest.mark.parametrize(
    ("form", "across", "quantity"),
    [
        ("curve[{}]", "position", "curve"),
        ("lag_{}", "lag", ""),
        ("x{}", "column", ""),
        ("quantile(x2, {})", "probability", "quantile(x2, probability)"),
        ("{}", "output", ""),
        ("({}, 99]", "start of the bin", ""),
    ],
)
def test_numbered_names_make_a_run(form, across, quantity):
    (run,) = runs_of([form.format(number) for number in range(12)], NOISE)
    assert (run.across, run.quantity, run.positions.tolist()) == (across, quantity, [*range(12)])


@pytest.mark.parametrize("form", ["gene_{}", "site[{}]", "C(site)[{}]", "x{}"])
def test_ids_of_terms_make_a_run_only_if_neighbours_are_alike(form):
    names = [form.format(number) for number in range(12)]
    assert not runs_of(names, NOISE, are_terms=True)
    assert runs_of(names, np.sort(NOISE), are_terms=True)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["2024Q1", "2024Q3"], ["2024-01-01", "2024-07-01"]),
        (list(pd.period_range("2024-01", periods=2, freq="M")), ["2024-01-01", "2024-02-01"]),
        (list(pd.date_range("2024-03-01", periods=2, tz="CET")), ["2024-03-01", "2024-03-02"]),
    ],
)
def test_dates_are_read_in_any_type(labels, expected):
    assert (positions_of(labels) == np.array(expected, "M8[D]")).all()


@pytest.mark.parametrize("labels", [["a", "b"], [True, False], ["2023-24", "2024-25"], [None]])
def test_other_labels_have_no_positions(labels):
    assert positions_of(labels) is None
