"""`refold permute` with covariates or a formula gives statsmodels' robust statistics."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from refold.cli.app import app


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    r, n = np.random.default_rng(0), 40
    frame = pd.DataFrame(r.normal(size=(n, 3)), columns=["y", "z", "age"])
    frame = frame.assign(arm=r.choice(["c", "t"], n), batch=r.choice(["01", "02", "10"], n))
    path = tmp_path_factory.mktemp("permute") / "trial.csv"
    frame.assign(remark="none given").to_csv(path, index=False)
    return frame, str(path)


def run(path, *options):
    return CliRunner().invoke(app, ["permute", path, "-B", "99", "--json", *options])


@pytest.mark.parametrize(
    ("options", "outcomes", "step"),
    [
        (["--by", "arm", "--covariates", "age,batch"], "yz", 1),
        (["--stat", "mean(z)", "--by", "arm", "--covariates", "age", "--strata", "batch"], "z", 1),
        (["--formula", "y ~ arm + age + batch"], "y", 3),
        (["--stat", "y + z ~ arm + age | batch", "--adjust", "maxT"], "yz", 2),
        (["--formula", ". ~ arm + age", "--strata", "batch"], "yz", 2),
    ],
)
def test_the_t_of_the_arm(saved, options, outcomes, step):
    frame, path = saved
    found = json.loads(run(path, *options).stdout)
    fits = (smf.ols(f"{y} ~ arm + age + batch", frame).fit(cov_type="HC3") for y in outcomes)
    expected = [fit.tvalues["arm[T.t]"] for fit in fits]
    assert_allclose(np.ravel(found["statistic"])[::step], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--formula", "y ~ arm", "--by", "batch"], "--by has no meaning with a formula"),
        (["--formula", "y ~ arm", "--stat", "mean"], "--stat has no meaning with a formula"),
        (["--formula", "arm + age"], "has no ~"),
        (["--stat", "y ~ arm", "--stat", "z ~ arm"], "Give a formula alone"),
        (["--stat", "median(y)", "--by", "arm", "--covariates", "age"], "as --strata"),
    ],
)
def test_refusals(saved, options, message):
    outcome = run(saved[1], *options)
    assert outcome.exit_code == 2
    assert message in " ".join(outcome.stderr.split())
