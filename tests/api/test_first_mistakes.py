"""The mistakes of a first day with refold get a message that says what to do."""

import copy
import pickle
from pathlib import Path

import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

import refold
from refold import InputError
from refold.cli.app import main

AUTO = refold.load_example("auto")[["mpg", "weight", "year", "origin"]]


@pytest.fixture(scope="module")
def tuning():
    return refold.tune(refold.Linear(), {"degree": [1, 2]}, AUTO, "mpg", cv=3, rng=0)


@pytest.mark.parametrize(
    ("name", "reader"), [("ab.XLSX", 'read_excel.*"calamine"'), (Path("ab.csv"), "read_csv")]
)
def test_file_name_as_data_names_its_reader(name, reader):
    with pytest.raises(InputError, match=f"name of a file.*{reader}"):
        refold.bootstrap(name, "mean(x)")


def test_title_read_as_the_header_is_pointed_out():
    titled = AUTO.set_axis(["Cars of the 1970s", "Unnamed: 1", "Unnamed: 2", "Unnamed: 3"], axis=1)
    with pytest.raises(InputError, match="skiprows"):
        refold.bootstrap(titled, "mean(mpg)")
    with pytest.raises(InputError, match="skiprows"):
        refold.bootstrap_model("mpg ~ weight", titled)
    with pytest.raises(InputError, match=r"'origin'\.$"):  # as when an index was saved
        refold.bootstrap(AUTO.rename(columns={"mpg": "Unnamed: 0"}), "mean(mpg)")


def test_remedy_for_yes_and_no_works():
    visits = pd.DataFrame({"bought": ["No", "Yes", "No", "No"] * 5})
    with pytest.raises(InputError, match="== 'Yes'"):
        refold.bootstrap(visits, "mean(bought)")
    assert refold.jackknife(visits, "mean(bought == 'Yes')").estimate == pytest.approx(0.25)


def test_arms_given_as_groups_get_a_note():
    (note,) = refold.jackknife(AUTO, "mean(mpg)", groups="origin").notes
    assert "only 3 groups" in note and "give it as by" in note
    assert not refold.jackknife(AUTO, "mean(mpg)", groups="year").notes


def test_data_before_the_model():
    with pytest.raises(InputError, match="model or formula first"):
        refold.bootstrap_model(AUTO, "mpg ~ weight")


def test_result_of_tune_as_the_model(tuning):
    with pytest.raises(InputError, match=r"result\.model"):
        refold.importance(tuning, AUTO, "mpg")


def test_booster_is_told_of_categories_and_only_plain_text_is_blamed():
    cars = AUTO.assign(origin=("o" + AUTO.origin.astype(str)).astype("category"))
    cars["year"] = "y" + cars.year.astype(str)
    model = HistGradientBoostingRegressor(max_iter=2)
    with pytest.raises(InputError, match=r"numbers in 'year'\. .*astype\(\"category\"\)"):
        refold.cross_validate(model, cars, "mpg", cv=2)
    assert refold.cross_validate(model, cars.astype({"year": "category"}), "mpg", cv=2).estimate > 0


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("best_params_", "best_params"), ("best_estimator_", "model"), ("cv_results_", "to_frame")],
)
def test_attribute_of_another_library_points_to_ours(tuning, theirs, ours):
    with pytest.raises(AttributeError, match=f"Use its {ours}"):
        getattr(tuning, theirs)


def test_attribute_that_a_result_lacks_is_not_offered(tuning):
    with pytest.raises(AttributeError, match="has no attribute 'pvalues'"):
        _ = tuning.pvalues
    assert pickle.loads(pickle.dumps(copy.copy(tuning))).best_params == tuning.best_params


@pytest.mark.parametrize(
    ("command", "theirs", "ours"),
    [
        ("bootstrap", "--cluster", "--groups"),
        ("tune", "--scoring", "--metric"),
        ("cv", "--random-state", "--seed"),
        ("cv", "--targte", "--target"),
    ],
)
def test_option_of_another_library_points_to_ours(capsys, command, theirs, ours):
    with pytest.raises(SystemExit, match="2"):
        main([command, "example:auto", theirs, "x"])
    assert ours in capsys.readouterr().err.partition("No such option")[2]


def test_headings_say_which_model_was_fitted():
    assert "log(mpg) ~ weight" in str(refold.bootstrap_model("log(mpg) ~ weight", AUTO))
    tuned = refold.Tuned(refold.Linear(), {"degree": [1, 2]}, cv=2)
    assert str(refold.cross_validate(tuned, AUTO, "mpg", cv=2)).startswith("Tuned Linear:")
