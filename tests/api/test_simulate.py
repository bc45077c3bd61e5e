"""The parametric bootstrap."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import refold

WAITS = np.random.default_rng(0).exponential(size=40)


def exponential(data, rng):
    return rng.exponential(np.mean(data), len(data))


def test_an_exponential_mean_has_nearly_its_exact_interval():
    result = refold.bootstrap(WAITS, lambda x: x.mean(), simulate=exponential, rng=0)
    assert result.standard_error == pytest.approx(WAITS.mean() / 40**0.5, rel=0.03)
    exact = WAITS.sum() / stats.gamma(40).ppf([0.975, 0.025])
    np.testing.assert_allclose(result.confidence_interval, exact, rtol=0.04)


def test_replicates_are_the_statistics_of_the_simulated_data():
    data, seen = pd.DataFrame({"x": WAITS, "arm": np.arange(40) % 2}), []

    def in_place(rows, rng):
        rows["x"] *= rng.exponential(size=40)
        seen.append(rows)
        return rows

    statistics = ["median(x)", lambda rows: rows.x.std(), "mean(x)"]
    result = refold.bootstrap(data, statistics, by="arm", simulate=in_place, n_resamples=20)
    expected = np.array(
        [rows.groupby("arm").x.agg(["median", "std", "mean"]) for rows in seen[-20:]]
    )
    np.testing.assert_allclose(result.replicates, expected[:, 1] - expected[:, 0])
    np.testing.assert_allclose(result.samples.replicates[:, 4:], expected[:, :, 2])
    np.testing.assert_array_equal(data.x, WAITS)


def test_workers_and_chunks_do_not_matter():
    from joblib import parallel_config

    few = refold.bootstrap(WAITS, simulate=exponential, n_resamples=40, rng=1)
    with parallel_config(backend="threading"):
        more = refold.bootstrap(WAITS, simulate=exponential, n_resamples=200, rng=1, n_jobs=2)
    np.testing.assert_array_equal(more.replicates[:40], few.replicates)


def test_a_simulated_maximum_is_bounded_beyond_the_data():
    def uniform(data, rng):
        return rng.uniform(0, max(data), len(data))

    result = refold.bootstrap(
        np.linspace(0, 1, 40), "max", simulate=uniform, n_resamples=999, rng=0
    )
    assert result.confidence_interval.high == pytest.approx(0.025 ** (-1 / 40), abs=0.03)


def test_notes_on_a_model_that_is_not_fitted_or_not_seeded():
    stray = np.random.default_rng(0)
    result = refold.bootstrap(WAITS, simulate=lambda *_: stray.normal(9, 1, 40), n_resamples=99)
    assert "draw only from the rng" in result.notes[0] and "fitted to the data" in result.notes[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            ({role: np.arange(40) // 4}, f"{role} cannot be used with simulate")
            for role in ("groups", "strata", "time", "segments", "covariates")
        ),
        ({"block": 3}, "block cannot be used"),
        ({"method": "bca"}, "not valid here"),
        ({"simulate": "normal"}, "Give a function"),
        ({"simulate": lambda data, rng: None}, "same form as the data"),
        ({"simulate": lambda data, rng: np.ones((40, 2))}, "another number of outputs"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(refold.InputError, match=message):
        refold.bootstrap(WAITS, **{"simulate": exponential} | options)


def test_a_function_that_takes_no_generator_is_refused():
    with pytest.raises(refold.InputError, match="function of the data and a NumPy generator"):
        refold.bootstrap(WAITS, simulate=lambda data: data)


def test_simulations_of_another_size_are_noted():
    def notes(size):
        def simulate(data, rng):
            return rng.exponential(data.mean(), size(rng))

        return " ".join(refold.bootstrap(WAITS, simulate=simulate, n_resamples=99, rng=0).notes)

    assert "returns 10 rows and the data has 40" in notes(lambda rng: 10)
    assert "returns" not in notes(lambda rng: 40) + notes(lambda rng: rng.poisson(40))
