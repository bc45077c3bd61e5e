"""--formula, --family and --offset give the library's answers."""

import json

import numpy as np
import pandas as pd
import pytest

import refold
from refold import GLM
from tests.cli import test_command

DATA, run = test_command.DATA, test_command.run
RATE = GLM("exp(y) ~ x", "gamma", offset="abs(z)")
SAME = {
    "bootstrap --formula 'y ~ x*shop | user' --groups user -B 49": lambda: refold.bootstrap_model(
        "y ~ x*shop | user", DATA, groups="user", n_resamples=49, rng=1
    ),
    "bootstrap --formula 'I(y > 0) ~ z' --family binomial --stat 'exp(z)' -B 49": lambda: (
        refold.bootstrap_model(
            GLM("I(y > 0) ~ z", "binomial"), DATA, statistic="exp(z)", n_resamples=49, rng=1
        )
    ),
    "cv --formula 'arm ~ z | shop' --family binomial --set estimation=conditional": lambda: (
        refold.cross_validate(
            GLM("arm ~ z | shop", "binomial", 0, None, "conditional"), DATA, rng=1
        )
    ),
    "cv --formula 'exp(y) ~ x' --family gamma --offset 'abs(z)' --cv 3": lambda: (
        refold.cross_validate(RATE, DATA, cv=3, rng=1)
    ),
    "cv --target arm --features x,shop --family binomial --metric f1 --positive new": lambda: (
        refold.cross_validate(
            GLM("arm ~ x + shop", "binomial"), DATA, metric="f1", positive="new", rng=1
        )
    ),
    "cv --formula 'y ~ . - gappy' --time day --cv 3 --set alpha=2": lambda: refold.cross_validate(
        GLM("y ~ user + arm + shop + x + z", alpha=2), DATA, time="day", cv=3, rng=1
    ),
    "tune --formula 'Y ~ X + gappy' --grid alpha=0,9 --nan-policy omit": lambda: refold.tune(
        "y ~ x + gappy", {"alpha": [0, 9]}, DATA, nan_policy="omit", rng=1
    ),
    "compare --formula 'y ~ z' --formula 'y ~ C(user, ref=3)'": lambda: refold.compare(
        {"a": "y ~ z", "b": "y ~ C(user, ref=3)"}, DATA, rng=1
    ),
}


@pytest.mark.parametrize("command", SAME)
def test_the_command_gives_the_answer_of_the_library(run, command):
    found = json.loads(run(f"{command} data.csv --seed 1 --json").out)
    np.testing.assert_allclose(found["estimate"], SAME[command]().estimate)


def test_saved_predictions_stand_beside_the_transformed_response(run):
    run("cv data.csv --formula 'log(gappy) ~ x' --nan-policy omit --predictions held.csv")
    saved = pd.read_csv("held.csv", skip_blank_lines=False)
    np.testing.assert_allclose(saved.observed, np.log(DATA.gappy))


def test_a_bagged_formula_predicts_a_new_file(run):
    formula = "y ~ log(abs(x)) + shop | user"
    options = "--n-estimators 9 --seed 1 --predict data.csv --output p.csv"
    run(f"bag data.csv --formula '{formula}' {options}")
    expected = refold.Bagging(formula, 9, random_state=1).fit(DATA).predict(DATA)
    np.testing.assert_allclose(pd.read_csv("p.csv").prediction, expected)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("cv", "--target is missing"),
        ("cv --formula 'y ~ x' --target y", "--target has no meaning with --formula"),
        ("cv --formula 'y ~ x' --model knn", "--model has no meaning"),
        ("cv --formula 'y ~ x' --formula 'y ~ z'", "--formula is given more than once"),
        ("cv --formula 'arm ~ x'", "give --family binomial"),
        ("cv --formula 'y ~ gappy'", "line 9"),
        ("cv --formula 'y ~ x' --family poisson", "--family poisson needs counts"),
        ("cv --formula '~ x'", "has no response"),
        ("bootstrap --family poisson", "--family has no meaning without --target or --formula"),
    ],
)
def test_mistakes_are_refused_in_the_words_of_the_command(run, command, message):
    assert message in run(f"{command} data.csv", status=2).err
