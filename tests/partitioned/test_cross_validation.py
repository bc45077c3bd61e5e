"""Cross-validation of partitioned data, against refitting in memory on the same folds."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from refold import InputError, KFold, Linear, compare, cross_validate, tune
from refold.partitioned.cross_validation import validation_for
from refold.partitioned.fingerprints import copy_keys
from refold.procedures.validation.options import ValidationOptions


@pytest.fixture(scope="module")
def frame():
    rng, size = np.random.default_rng(0), 600
    x = rng.normal(size=size)
    frame = pd.DataFrame(
        {
            "x": 1.7e9 + 1000 * np.round(x, 3),
            "kind": np.sort(rng.choice(list("bcd"), size)),
            "flag": rng.integers(2, size=size) + 5 * (np.arange(size) == 99),
            "constant": 0.1,
            "user": rng.integers(40, size=size),
            "w": rng.integers(4, size=size),
            "y": 1e6 + x**2 + rng.normal(size=size),
        }
    )
    frame.loc[[3, 99, 500], ["kind", "w"]] = [["a", 1], ["b", 1], ["z", 2]]
    return frame


def folds_of(frame, **roles):
    """The folds that a partitioned run with seed 0 uses, as (train, test) rows."""
    options = ValidationOptions(cv=4, rng=0, **roles)
    folds = validation_for([Linear()], dd.from_pandas(frame, 1), "y", options).folds
    keys = folds.data.reader.keys(frame)
    if not roles.get("groups"):
        keys = copy_keys(keys, pd.Series(keys).groupby(keys).cumcount().to_numpy())
    fold = folds.fold_of_bin[folds.data.binning.bins(keys)]
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(4)]


@pytest.mark.parametrize("roles", [{}, {"groups": "user", "weights": "w"}])
def test_scores_and_the_winner_equal_those_in_memory(frame, roles):
    grid = {"alpha": [0, 30], "degree": [0, 1, 3], "scale": [False, True]}
    options = {"metric": ["mse", "r2"], **roles}
    expected = tune(Linear(), grid, frame, "y", cv=folds_of(frame, **roles), **options)
    result = tune(Linear(), grid, dd.from_pandas(frame, 7), "y", cv=4, rng=0, **options)
    np.testing.assert_allclose(result.scores, expected.scores, rtol=1e-7)
    assert result.model.terms_ == expected.model.terms_
    X = frame.drop(columns=["y", *roles.values()])
    np.testing.assert_allclose(result.model.predict(X), expected.model.predict(X), rtol=1e-12)
    assert any("'a'" in note and "in column 'kind'" in note for note in result.notes)


def test_groups_stay_whole_and_folds_even(frame):
    users = [set(frame["user"][test]) for _, test in folds_of(frame, groups="user")]
    assert sum(map(len, users)) == 40
    assert max(map(len, users)) <= 11


def test_partitioning_changes_nothing_and_the_interval_is_that_of_the_rows(frame):
    numbers = frame[["x", "user", "y"]]
    results = [
        cross_validate(Linear(degree=2), dd.from_pandas(numbers, count), "y", cv=4, rng=0)
        for count in (1, 3, 50)
    ]
    for result in results[1:]:
        np.testing.assert_allclose(result.fold_scores, results[0].fold_scores, rtol=1e-9)
        np.testing.assert_allclose(result.confidence_interval, results[0].confidence_interval)
    in_memory = cross_validate(Linear(degree=2), numbers, "y", cv=folds_of(numbers))
    np.testing.assert_allclose(results[0].fold_scores, in_memory.fold_scores, rtol=1e-8)
    assert results[0].standard_error == pytest.approx(in_memory.standard_error, rel=0.1)
    assert results[0].predictions is None
    assert "600 rows" in str(results[0])
    assert "new rows" in results[0].interval_for


def test_the_target_may_be_a_dask_series_and_models_can_be_compared(frame):
    data, models = dd.from_pandas(frame, 3), {"line": Linear(), "curve": Linear(degree=2)}
    result = compare(models, data[["x"]], data["y"], cv=KFold(4, rng=0))
    expected = compare(models, frame[["x"]], frame["y"], cv=folds_of(frame[["x", "y"]]))
    np.testing.assert_allclose(result.estimate, expected.estimate, rtol=1e-8)


def test_a_folder_of_parquet_files_is_read(frame, tmp_path):
    pytest.importorskip("pyarrow")
    data = dd.from_pandas(frame, 3)
    data.to_parquet(tmp_path)
    results = [cross_validate(Linear(), source, "y", rng=1) for source in (data, tmp_path)]
    assert results[0].estimate == pytest.approx(results[1].estimate)


def test_missing_values_are_placed_or_dropped(frame):
    gaps = frame[["x", "y"]].copy()
    gaps.loc[300:449, "x"] = np.nan  # a whole partition
    data = dd.from_pandas(gaps, 4)
    with pytest.raises(InputError, match=r"after 300 rows.*'x' has a missing value"):
        cross_validate(Linear(), data, "y")
    result = cross_validate(Linear(), data, "y", nan_policy="omit")
    assert result.notes == ("Dropped 150 rows with missing values.",)
    assert "450 rows" in str(result)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Ridge(), {}, "Ridge needs the data in memory"),
        (Linear(), {"cv": "loo"}, "cv='loo' needs"),
        (Linear(), {"metric": "mae"}, "metric='mae' needs"),
        (Linear(), {"time": "x"}, "time needs"),
        (Linear(), {"interval": "nested"}, "in memory"),
        (Linear(), {"groups": "flag"}, "too few groups"),
        (Linear(), {"groups": np.arange(600)}, "name of a column"),
        (Linear(), {"weights": "kind"}, "must hold numbers"),
    ],
)
def test_anything_else_is_refused(frame, model, options, message):
    with pytest.raises(InputError, match=message):
        cross_validate(model, dd.from_pandas(frame, 2), "y", **options)


@pytest.mark.parametrize("roles", [{}, {"groups": "user", "weights": "w"}])
def test_reference_rows_are_real_rows_predicted_by_each_folds_fit(frame, roles):
    model, options = Linear(3.0, degree=2), ValidationOptions(cv=4, rng=0, **roles)
    scores = []
    for count in (1, 7):
        validation = validation_for([model], dd.from_pandas(frame, count), "y", options)
        scores += validation.for_intervals().assess(model)[1]
    np.testing.assert_allclose(scores[0].truth.reference.y, scores[1].truth.reference.y, atol=1e-8)
    truth, found = scores[1].truth, scores[1].prediction.reference.values
    rows = pd.Index(frame["y"]).get_indexer(validation.folds.sample.y)
    X, y = frame.drop(columns=["y", *roles.values()]), frame["y"].to_numpy()
    weights = frame["w"].to_numpy() if roles else np.ones(len(y))
    errors = (truth.reference.y - found).reshape(4, -1)
    for fold, (train, test) in enumerate(folds_of(frame, **roles)):
        fit = model.fit(X.iloc[train], y[train], sample_weight=weights[train])
        np.testing.assert_allclose(errors[fold], y[rows] - fit.predict(X.iloc[rows]), atol=1e-6)
        assert (truth.reference_tested[fold] == np.isin(rows, test)).all()


def test_the_interval_of_many_rows_is_as_narrow_as_theory_says():
    x, noise = np.random.default_rng(1).normal(size=(2, 3_000_000))
    data = dd.from_pandas(pd.DataFrame({"x": x, "y": x + noise}), 4)
    result = cross_validate(Linear(), data, "y", cv=3, rng=0)
    half_widths = abs(np.subtract(result.confidence_interval, result.estimate))
    np.testing.assert_allclose(half_widths, 1.96 * np.sqrt(2 / len(x)), rtol=0.1)
