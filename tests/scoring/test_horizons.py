"""A backtest's score at each lead."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import refold
from refold import InputError, Rolling
from refold.cli.app import main

DRAW = np.random.default_rng(0).normal
DAYS = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=200), "x": DRAW(size=200)})
DAYS["y"] = DRAW(size=200).cumsum()


def backtest(rolling, data=DAYS, **options):
    return refold.cross_validate(DummyRegressor(), data, "y", time="day", cv=rolling, **options)


@pytest.mark.parametrize("gap", [0, 2])
def test_each_lead_scores_the_last_value_against_that_many_days_later(gap):
    rolling, y = Rolling(30, window=1, gap=gap, horizon="4D", step="3D"), DAYS["y"].to_numpy()
    table = backtest(
        rolling, DAYS.sample(frac=1, random_state=0), metric=["mse", "mae"]
    ).by_horizon()
    last = 195 - gap - 3 * np.arange(30)
    errors = [y[last + lead] - y[last] for lead in range(gap + 1, gap + 5)]
    assert table["horizon"].tolist() == np.repeat(np.arange(1, 5) + gap, 2).tolist()
    expected = [value for each in errors for value in (np.mean(each**2), np.mean(abs(each)))]
    np.testing.assert_allclose(table["estimate"], expected)
    assert (table["n"] == 30).all()
    assert ((table["low"] < table["estimate"]) & (table["estimate"] < table["high"])).all()


@pytest.mark.parametrize(("horizon", "counts"), [("2W", [14, 14]), ("2M", [62, 60]), (2, [2, 2])])
def test_leads_are_in_the_unit_of_the_horizon(horizon, counts):
    table = backtest(Rolling(2, horizon=horizon), DAYS[:182]).by_horizon()
    assert table["horizon"].tolist() == [1, 2]
    assert table["n"].tolist() == counts


def test_auc_is_pooled_where_a_split_has_one_row_at_each_lead():
    data = DAYS.assign(y=DAYS["x"] + DRAW(size=200) > 0)
    options = {"time": "day", "cv": Rolling(20, horizon=8), "metric": ["auc", "log_loss"]}
    result = refold.cross_validate(LogisticRegression(), data, "y", **options)
    first = np.arange(40, 200, 8)
    expected = roc_auc_score(data["y"][first], result.probabilities[first, 1])
    assert result.by_horizon()["estimate"][0] == pytest.approx(expected)


def test_a_pickled_result_keeps_its_leads():
    result = backtest(Rolling(horizon=3), metric=lambda y, p: np.mean(abs(y - p)))
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(result)).by_horizon(), result.by_horizon()
    )


def test_folds_have_no_leads():
    with pytest.raises(InputError, match="Only a backtest has leads"):
        refold.cross_validate(refold.Linear(), DAYS[["x", "y"]], "y").by_horizon()


def test_the_command(tmp_path, capsys):
    DAYS.to_csv(tmp_path / "days.csv", index=False)
    options = "--target y --time day --cv 8 --horizon 7d --step 14 --window 3M --by-horizon --json"
    with pytest.raises(SystemExit, match="0"):
        main(["cv", str(tmp_path / "days.csv"), *options.split()])
    rolling = Rolling(8, "3M", horizon="7D", step=14)
    expected = refold.cross_validate(refold.Linear(), DAYS, "y", time="day", cv=rolling)
    found = pd.DataFrame(json.loads(capsys.readouterr().out)["by_horizon"])
    pd.testing.assert_frame_equal(found, expected.by_horizon())


def test_the_command_rounds_each_lead_as_it_does_the_whole(tmp_path, capsys):
    DAYS.to_csv(tmp_path / "days.csv", index=False)
    options = "--target y --time day --cv 8 --horizon 3 --by-horizon"
    with pytest.raises(SystemExit, match="0"):
        main(["cv", str(tmp_path / "days.csv"), *options.split()])
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    start = (
        lines.index(["horizon", "metric", "estimate", "std.", "error", "95%", "interval", "n"]) + 1
    )
    whole = refold.cross_validate(refold.Linear(), DAYS, "y", time="day", cv=Rolling(8, horizon=3))
    for line, row in zip(lines[start : start + 3], whole.by_horizon().itertuples(), strict=True):
        assert line[:4] == [
            str(row.horizon),
            "mse",
            f"{row.estimate:.4g}",
            f"{row.standard_error:.4g}",
        ]
        assert line[5::2] == ["to", "8"]
        assert [float(line[4]), float(line[6])] == pytest.approx([row.low, row.high], rel=1e-3)
