"""Each quick route gives the null distribution of a general one."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from refold import permutation_test
from refold.procedures.permutation import expressions

R = np.random.default_rng
TABLE = {"x": R(0).normal(size=24).round(1), "y": R(1).normal(size=24), "c": np.arange(24) % 2}
USER = np.repeat(range(12), 2)


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("expression", "function", "options"),
    [
        (
            "var(x) / median(y + 9)",
            lambda d: np.var(d["x"], ddof=1) / np.median(d["y"] + 9),
            {"by": "c"},
        ),
        (
            "corr(x, y)",
            lambda d: np.corrcoef(d["x"], d["y"])[0, 1],
            {"by": USER % 2, "groups": USER},
        ),
        ("median(x)", lambda d: np.median(d["x"]), {"by": USER % 3, "strata": "c"}),
        (
            "trimmed_mean(x - y, 0.2)",
            lambda d: stats.trim_mean(d["x"] - d["y"], 0.2),
            {"groups": USER},
        ),
        (
            "spearman(x, y)",
            lambda d: stats.spearmanr(d["x"], d["y"])[0],
            {"shuffle": "x"},
        ),
        (
            "auc(c, x)",
            lambda d: stats.mannwhitneyu(d["x"][d["c"] == 1], d["x"][d["c"] == 0])[0] / 144,
            {"shuffle": "c"},
        ),
        ("median(x * y) + mean(c)", lambda d: np.median(d["x"] * d["y"]) + 0.5, {"shuffle": "y"}),
    ],
)
def test_compiled_nulls_equal_those_of_plain_functions(expression, function, options, container):
    def on_arrays(data):
        return function({name: np.asarray(data[name]) for name in TABLE})

    options = options | {"studentize": False, "n_resamples": 60, "rng": 0}
    compiled, general = (
        permutation_test(container(TABLE), own, **options) for own in (expression, on_arrays)
    )
    np.testing.assert_allclose(compiled.null_distribution, general.null_distribution, atol=1e-12)
    assert compiled.pvalue == general.pvalue


def test_large_samples_give_welchs_t_in_every_arrangement():
    data = R(0).normal(size=1200) + 1e6, R(1).normal(size=2000) * 3 + 1e6
    options = {"n_resamples": 50, "rng": 0}
    general = permutation_test(
        data, lambda a, b: stats.ttest_ind(a, b, equal_var=False)[0], **options
    )
    np.testing.assert_allclose(
        permutation_test(data, **options).null_distribution, general.null_distribution, atol=1e-7
    )


@pytest.mark.parametrize("baseline", [0, 1])
def test_many_means_at_once_equal_the_general_route(baseline, monkeypatch):
    X = (R(0).normal(size=(19, 12)) * np.arange(1, 13) + 500).round(1)
    options = {"by": np.arange(19) % 2, "baseline": baseline}
    quick = permutation_test(X, adjust="maxT", n_resamples=499, rng=0, **options)
    monkeypatch.setattr(expressions, "MANY_COLUMNS", 100)
    general = permutation_test(X, adjust="maxT", n_resamples=499, rng=0, **options)
    assert quick.path != general.path
    for key in ("estimate", "statistic", "pvalue", "pvalue_adjusted", "null_distribution"):
        np.testing.assert_allclose(
            getattr(quick, key), getattr(general, key), rtol=1e-9, err_msg=key
        )
