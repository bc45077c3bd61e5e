"""Sampling weights in `bootstrap` and `jackknife`. Each aggregate's value is in test_aggregates."""

import json

import dask.dataframe
import numpy as np
import pandas as pd
import polars as pl
import pytest
from references import ENTRIES
from scipy import stats
from typer.testing import CliRunner

from refold import InputError, bootstrap, jackknife
from refold.cli.app import app

SURVEY = ENTRIES["survey_design"]
SCHOOLS, DESIGN = SURVEY.frame, {"strata": "region", "groups": "school", "weights": "weight"}
r = np.random.default_rng(0)
N = 60
TABLE = pd.DataFrame({"x": r.normal(5, size=N), "hit": r.random(N) < 0.4, "w": r.lognormal(size=N)})
MANY = ["mean(x)", "std(x)", "median(x)", "trimmed_mean(x)", "mean(hit)", "auc(hit, x)", "sum(x)"]
FEW = {"n_resamples": 99, "rng": 0}


def figures(result):
    return np.array([result.estimate, result.standard_error, *result.confidence_interval])


def test_estimates_and_standard_errors_are_those_of_r_survey():
    statistics = SURVEY.info["statistics"]
    drawn = bootstrap(SCHOOLS, statistics, **DESIGN, n_resamples=20_000, rng=0)
    left_out = jackknife(SCHOOLS, statistics, **DESIGN)
    SURVEY.check("estimate", drawn.estimate)
    SURVEY.check("estimate", left_out.estimate)
    # R centres all the replicates on one mean, and here each stratum's have their own.
    np.testing.assert_allclose(left_out.standard_error, SURVEY.values["jackknife_se"], rtol=0.005)
    np.testing.assert_allclose(drawn.standard_error, SURVEY.values["linearised_se"], rtol=0.03)


def test_quantiles_and_a_covariance_are_those_of_r_survey():
    SURVEY.check("others", bootstrap(SCHOOLS, SURVEY.info["others"], **DESIGN, **FEW).estimate)


def test_a_comparison_of_samples_that_share_groups_is_that_of_r_survey():
    result = jackknife(SCHOOLS, "mean(score)", by="tutored", **DESIGN)
    SURVEY.check("estimate", result.estimate, SURVEY.values["estimate"][-1])
    assert result.standard_error == pytest.approx(SURVEY.values["jackknife_se"][-1], rel=0.005)


@pytest.mark.parametrize("design", [{}, {"groups": np.arange(N) // 4}, {"block": 4}], ids=str)
def test_equal_weights_are_no_weights_and_their_scale_changes_only_sums(design):
    def found(weights, unit):
        result = figures(bootstrap(TABLE, MANY, weights=weights, **design, **FEW))
        return result / ([1] * 6 + [unit])

    np.testing.assert_allclose(found(np.full(N, 0.3), 0.3), found(None, 1), rtol=1e-12)
    for unit in (1e-200, 3, 1e200):
        np.testing.assert_allclose(found(TABLE.w * unit, unit), found("w", 1), rtol=1e-9)


def test_rows_of_no_weight_are_dropped_whatever_they_hold():
    table = TABLE.assign(g=np.arange(N) // 4)
    table.loc[:9, ["w", "x"]] = 0, np.nan
    found = bootstrap(table, MANY, weights="w", groups="g", **FEW)
    expected = bootstrap(table[10:], MANY, weights="w", groups="g", **FEW)
    np.testing.assert_array_equal(figures(found), figures(expected))
    assert "Dropped 10 of 60 rows with no weight." in found.notes


def test_whole_weights_give_the_median_and_extremes_of_repeated_rows():
    x, weights = [4.0, 1.0, 9.0, 2.0], [2, 2, 1, 1]
    found = bootstrap(x, ["median", "min", "max"], weights=weights, **FEW).estimate
    assert found.tolist() == [np.median(np.repeat(x, weights)), 1, 9]


def test_a_share_with_no_hits_is_as_unsure_as_its_effective_rows():
    weights = np.repeat([1, 3], 25)  # worth 100² / 250 = 40 rows
    interval = bootstrap(np.zeros(50), weights=weights, **FEW).confidence_interval
    assert interval == pytest.approx(stats.binomtest(0, 40).proportion_ci(method="wilson"))


def test_a_few_heavy_rows_leave_few_degrees_of_freedom():
    weights = np.repeat([1e9, 1], [5, N - 5])
    found = jackknife(TABLE, "mean(x)", weights=weights)
    half_width = stats.t(4).ppf(0.975) * found.standard_error
    assert found.confidence_interval.high - found.estimate == pytest.approx(half_width, rel=1e-4)


def by_rows(table, sample_weight):
    return np.average(table["x"], weights=sample_weight)


@pytest.mark.parametrize("verb", [bootstrap, jackknife])
@pytest.mark.parametrize(
    ("data", "function"),
    [(TABLE.x, np.average), (TABLE, by_rows), (pl.from_pandas(TABLE), by_rows), (TABLE.x, np.mean)],
    ids=["batches", "pandas", "polars", "known"],
)
def test_a_function_gets_the_weights_of_its_rows(verb, data, function):
    options = {"weights": TABLE.w.to_numpy(), **(FEW if verb is bootstrap else {})}
    expected = verb(TABLE, "mean(x)", **options).replicates
    np.testing.assert_allclose(verb(data, function, **options).replicates, expected)


def test_a_function_of_separate_samples_gets_weights_for_each():
    def difference(first, second, weights):
        return np.average(first, weights=weights[0]) - np.average(second, weights=weights[1])

    data, weights = (tuple(np.split(TABLE[name].to_numpy(), [25])) for name in "xw")
    found, expected = (bootstrap(data, f, weights=weights, **FEW) for f in (difference, "mean"))
    np.testing.assert_allclose(found.replicates, expected.replicates)


def test_the_weights_of_separate_samples_must_fit_each_and_not_just_their_total():
    data, weights = (tuple(np.split(TABLE[name].to_numpy(), [25])) for name in "xw")
    with pytest.raises(InputError, match=r"\[25, 35\] rows, but the parts of weights have \[35"):
        bootstrap(data, "mean", weights=weights[::-1])


@pytest.mark.parametrize(
    ("statistic", "weights", "message"),
    [
        (lambda table, **others: 1.0, "w", "named weights or sample_weight"),
        ("mean(x)", TABLE.w - 1, "cannot be negative"),
        ("mean(x)", np.zeros(N), "nor all zero"),
        ("mean(x)", TABLE.w.where(TABLE.hit), "missing value"),
        ("mean(x)", ["w", "x"], "takes one"),
    ],
)
def test_what_cannot_be_weighted_is_refused(statistic, weights, message):
    with pytest.raises(InputError, match=message):
        bootstrap(TABLE, statistic, weights=weights)


@pytest.mark.parametrize("groups", [None, "school"])
def test_partitions_give_the_estimates_of_r_survey_however_they_are_cut(groups):
    statistics, options = SURVEY.info["statistics"], {"weights": "weight", "groups": groups}
    table = pd.concat([SCHOOLS, SCHOOLS[:9].assign(weight=0.0, score=np.nan)], ignore_index=True)
    whole, cut = (
        bootstrap(dask.dataframe.from_pandas(rows, parts), statistics, **options, rng=0)
        for rows, parts in [(table, 1), (table.sort_values("fee", ignore_index=True), 3)]
    )
    SURVEY.check("estimate", cut.estimate)
    np.testing.assert_allclose(figures(cut), figures(whole), rtol=1e-8)
    in_memory = bootstrap(SCHOOLS, statistics, **options, rng=0)
    np.testing.assert_allclose(cut.standard_error, in_memory.standard_error, rtol=0.06)


@pytest.mark.parametrize("more", [["-B", "99"], ["--jackknife"]])
def test_the_command_takes_weights_and_conditions(more):
    design = [f"--{role}={name}" for role, name in DESIGN.items()]
    statistics = [f"--stat={statistic}" for statistic in SURVEY.info["statistics"]]
    arguments = ["bootstrap", str(SURVEY.folder / SURVEY.data), *design, *statistics, *more]
    printed = CliRunner().invoke(app, [*arguments, "--json"])
    SURVEY.check("estimate", json.loads(printed.stdout)["estimate"])


def test_the_command_reads_no_further_column_for_a_count():
    statistics = ["--stat=count()", "--stat=sum(hours)"]  # the column fee has missing values
    arguments = ["bootstrap", str(SURVEY.folder / SURVEY.data), *statistics, "-B99", "--json"]
    assert json.loads(CliRunner().invoke(app, arguments).stdout)["estimate"][0] == len(SCHOOLS)


def test_the_jackknife_follows_the_skew_of_a_rare_weighted_share():
    result = jackknife(np.arange(N) < 3, weights=TABLE.w)
    student = result.estimate + stats.t(N - 1).ppf(0.975) * result.standard_error
    assert result.confidence_interval.high > 1.2 * student
