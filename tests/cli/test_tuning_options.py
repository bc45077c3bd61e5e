"""Races, early stopping, params, keep and several targets give the library's answers."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

import refold
from refold import Linear
from tests.cli import test_command
from tests.cli.test_command import DATA, XZ

run = test_command.run
STOPPED = refold.EarlyStopped(
    HistGradientBoostingRegressor(max_iter=1000, min_samples_leaf=5), patience=2
)
BOOSTING = "--model boosting:min_samples_leaf=5 --early-stop --set patience=2"
CALLS = {
    "cv --target y --params sample_weight=user --keep train_scores": lambda: refold.cross_validate(
        Linear(), XZ, DATA.y, params={"sample_weight": DATA.user}, keep="train_scores", rng=1
    ),
    "cv --target y,user --metric r2": lambda: refold.cross_validate(
        Linear(), XZ, DATA[["y", "user"]], metric="r2", rng=1
    ),
    "tune --target y --grid alpha=0,1e6 --search race": lambda: refold.tune(
        Linear(), {"alpha": [0, 1e6]}, XZ, DATA.y, search="race", rng=1
    ),
    f"cv --target y {BOOSTING} --groups user --cv 2": lambda: refold.cross_validate(
        STOPPED, XZ, DATA.y, groups=DATA.user, cv=2, rng=1
    ),
}


@pytest.mark.parametrize("line", CALLS)
def test_the_command_gives_the_librarys_answer(run, line):
    found = json.loads(run(f"{line} data.csv --features x,z --seed 1 --json").out)
    expected = CALLS[line]().to_dict()
    for name in ("estimate", "train_scores", "dropped"):
        assert found.get(name) == pytest.approx(expected.get(name))


def test_each_targets_predictions_are_saved(run):
    run("cv data.csv --target y,z --features x --cv loo --predictions held.csv")
    expected = refold.cross_validate(Linear(), DATA[["x"]], DATA.z, cv="loo").predictions
    np.testing.assert_allclose(pd.read_csv("held.csv")["prediction of z"], expected)


def test_every_subset_has_the_included_features(run):
    line = "subset data.csv --target y --features x,z,shop --json"
    assert json.loads(run(line).out)["selected"] != ["x", "z", "shop"]
    assert json.loads(run(f"{line} --include Z,shop").out)["selected"] == ["x", "z", "shop"]


def test_a_targets_name_may_have_a_comma(run):
    DATA[["x", "y"]].rename(columns={"y": "price, net"}).to_csv("prices.csv", index=False)
    assert "Predicting price, net from x." in run("cv prices.csv --target 'price, net'").err


def test_a_text_feature_is_encoded_for_early_stopping(run):
    run(f"bag data.csv --target y --features x,shop {BOOSTING} --n-estimators 2")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("cv --target y --early-stop", "without --model boosting"),
        ("cv --target y --params groups=user", "Give sample_weight=COL"),
        ("cv --target y --params sample_weight=user --weights user", "Give only one"),
        ("cv --target y,x", "--features includes the target"),
        ("cv --target y,arm", "holds classes"),
        ("cv --target y --keep train_scores --permutations 9", "--keep has no meaning"),
        ("tune --target y --grid alpha=1,2 --search race --cv 0.2", "--search race needs"),
        ("subset --target y --include z", "--include names 'z', which is not a feature"),
        ("importance --target y --shuffle s=x --shuffle s=z", "s=z does not make a new set"),
        ("importance --target y --shuffle s=", "s= does not make a new set"),
        ("cv --target y --params sample_weight=z", "--params sample_weight has -"),
        ("bag --target y,z", "one target at a time"),
    ],
)
def test_refusals(run, options, message):
    assert message in run(f"{options} data.csv --features x", 2).err
