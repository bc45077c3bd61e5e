"""`refold evaluate` reads the columns that it is told to, and gives scikit-learn's values."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import metrics
from typer.testing import CliRunner

from refold.cli.app import app


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    r, n = np.random.default_rng(0), 90
    codes = r.integers(3, size=n)
    chances = special.softmax(r.normal(size=(n, 3)) + np.eye(3)[codes], axis=1)
    pets = np.array(["cat", "dog", "fox"])
    frame = pd.DataFrame(chances, columns=[f"p_{pet}" for pet in pets])
    frame = frame.assign(pet=pets[codes], guess=pets[chances.argmax(axis=1)], site=np.arange(n) % 9)
    frame = frame.assign(barks=np.where(codes == 1, "yes", "no"), half=np.arange(n) % 2)
    path = tmp_path_factory.mktemp("evaluate") / "saved.csv"
    frame.to_csv(path, index=False)
    return frame, str(path)


def run(path, options, status=0):
    outcome = CliRunner().invoke(app, ["evaluate", path, "-B", "99", "--json", *options.split()])
    assert outcome.exit_code == status, outcome.output
    return outcome.stderr if status else json.loads(outcome.stdout)


def test_classes_beside_a_column_for_each_class(saved):
    frame, path = saved
    result = run(path, "--target pet --predictions guess --predictions net=p_fox,p_cat,p_dog")
    assert result["models"] == ["guess", "net"] and result["difference"] == 0
    assert result["estimate"][1] == pytest.approx(metrics.accuracy_score(frame.pet, frame.guess))


def test_positive_threshold_and_segments(saved):
    frame, path = saved
    options = "--target barks --predictions p_cat,p_fox --positive no --metric f1,auc"
    result = run(path, f"{options} --threshold 0.2 --segments half --groups site")
    rows = frame[frame.half == 1]
    y, p = rows.barks == "no", rows.p_fox
    expected = [metrics.f1_score(y, p > 0.2), metrics.roc_auc_score(y, p)]
    assert result["estimate"][1][1] == pytest.approx(expected)


def test_with_no_target_every_column_of_numbers_is_a_model(saved, tmp_path):
    frame, path = saved
    table, picture = tmp_path / "ranks.csv", tmp_path / "ranks.png"
    options = "--groups site --drop half,barks --metric quantile(x,0.25) --lower-is-better"
    result = run(path, f"{options} --pairwise --output {table} --plot {picture}")
    expected = frame.filter(like="p_").quantile(0.25)
    assert result["estimate"] == pytest.approx(expected.tolist())
    assert result["best"] == expected.idxmin()
    assert len(pd.read_csv(table)) == 4 and picture.stat().st_size


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target barks --predictions site --metric f1", "--threshold 0"),
        ("--target pet --predictions guess --metric auc", "--metric accuracy"),
        ("--target pet --predictions p_cat,p_dog,p_fox", "--predictions a=p_cat,p_dog,p_fox"),
        ("--predictions p_cat,p_cat", "twice"),
        ("--predictions p_cat --positive 1", "without --target"),
        ("--target barks --predictions p_dog --plot-kind roc", "without --plot"),
    ],
)
def test_refusals_speak_of_options(saved, options, message):
    assert message in run(saved[1], options, status=2)
