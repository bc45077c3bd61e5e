"""On partitioned data, nothing depends on the order of rows or on how a file stores them."""

from datetime import date, datetime
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from refold import InputError, KFold, Linear, bootstrap, cross_validate
from refold.partitioned import unit_sums
from refold.partitioned.reader import Reader

r = np.random.default_rng(0)
SURVEY = pd.DataFrame({"a": r.integers(2, size=2000), "b": r.integers(3, size=2000)})
SURVEY["y"] = SURVEY["a"] + r.choice([0.0, 1.0], 2000)
SURVEY.loc[:299, "y"] = r.integers(90, size=300) / 45  # rare rows beside the common ones


def jumbled(frame, count):
    """Every read deals all the rows to the partitions afresh."""
    whole = dask.delayed(lambda: frame.sample(frac=1))()
    parts = [whole.iloc[start::count] for start in range(count)]
    return dd.from_delayed(parts, frame.head(0))


def reordered(frame, count):
    """Every read gives each partition's rows in another order."""
    return dd.from_pandas(frame, count).map_partitions(lambda part: part.sample(frac=1))


def folder(path, *tables):
    path.mkdir(exist_ok=True)
    for number, table in enumerate(tables):
        pq.write_table(pa.table(table), path / f"{number}.parquet")
    return path


def test_test_rows_do_not_leak_after_a_merge():
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(240, 61))).add_prefix("x")
    left = dd.from_pandas(noise.iloc[:, :30].assign(id=range(240)), 4)
    right = dd.from_pandas(noise.iloc[:, 30:].assign(id=range(240)), 3)
    forms = [left.merge(right, on="id").drop(columns="id"), jumbled(noise, 3)]
    expected = cross_validate(Linear(), dd.from_pandas(noise, 1), "x0", rng=0).estimate
    for data in forms:
        assert cross_validate(Linear(), data, "x0", rng=0).estimate == pytest.approx(expected)
    in_memory = cross_validate(Linear(), noise, "x0", cv=KFold(10, repeats=10), rng=0)
    assert expected == pytest.approx(in_memory.estimate, rel=0.1)


def test_identical_rows_fall_in_independent_folds():
    expected = cross_validate(Linear(), dd.from_pandas(SURVEY, 1), "y", rng=0)
    for data in (
        reordered(SURVEY, 9),
        dd.from_pandas(SURVEY.sort_values("y", ignore_index=True), 3),
    ):
        found = cross_validate(Linear(), data, "y", rng=0)
        np.testing.assert_allclose(found.fold_scores, expected.fold_scores, rtol=1e-9)
        np.testing.assert_allclose(found.confidence_interval, expected.confidence_interval)
    in_memory = cross_validate(Linear(), SURVEY, "y", rng=0)
    assert expected.estimate == pytest.approx(in_memory.estimate, rel=0.01)
    assert expected.standard_error == pytest.approx(in_memory.standard_error, rel=0.1)


def test_identical_rows_are_drawn_independently(monkeypatch):
    expected = bootstrap(dd.from_pandas(SURVEY, 1), "mean(y)", rng=0)
    assert expected.standard_error == pytest.approx(SURVEY["y"].sem(), rel=0.03)
    monkeypatch.setattr(unit_sums, "_ROWS_IN_A_TASK", 500)  # so that the rows are shuffled
    for data in (reordered(SURVEY, 5), jumbled(SURVEY, 3)):
        found = bootstrap(data, "mean(y)", n_resamples=999, rng=0)
        np.testing.assert_allclose(found.replicates, expected.replicates[:999], rtol=1e-10)


def test_rows_that_change_between_reads_are_refused():
    noisy = dd.from_pandas(SURVEY, 2).map_partitions(
        lambda part: part.assign(y=np.random.default_rng().random(len(part)))
    )
    for data in (noisy, jumbled(SURVEY, 3)):
        with pytest.raises(InputError, match="persist"):
            cross_validate(Linear(), data, "y")


IDS = np.arange(40) % 20 - 10
DAYS = [date(2024, 1, 11 + int(day)) for day in IDS]
STORED = {
    "widths": (pa.array(IDS, pa.int32()), pa.array(IDS)),
    "floats": (pa.array(IDS, pa.int8()), pa.array(IDS / 1)),
    "decimals": (
        pa.array([Decimal(int(value)) for value in IDS], pa.decimal128(9, 2)),
        pa.array(IDS),
    ),
    "long": (pa.array([None, *(2**60 + IDS[1:])]), pa.array(2**60 + IDS).cast(pa.uint64())),
    "texts": (pa.array(IDS.astype(str)).dictionary_encode(), pa.array(IDS.astype(str))),
    "days": (pa.array(DAYS), pa.array([datetime(2024, 1, day.day) for day in DAYS])),
}


@pytest.mark.parametrize("name", STORED)
def test_a_group_is_one_group_in_any_storage_type(name, tmp_path):
    columns = {"x": np.arange(40.0) % 7, "y": np.sin(np.arange(40.0))}
    first, second = STORED[name]
    mixed = folder(tmp_path / "mixed", columns | {"id": first}, columns | {"id": second})
    same = folder(
        tmp_path / "same", *(columns | {"id": ids.cast(second.type)} for ids in (first, second))
    )
    options = {"groups": "id", "nan_policy": "omit", "rng": 0}
    found, expected = (
        bootstrap(data, "mean(y)", n_resamples=99, **options) for data in (mixed, same)
    )
    assert "20 groups" in str(found)
    np.testing.assert_allclose(found.replicates, expected.replicates)
    found, expected = (
        cross_validate(Linear(), data, "y", cv=3, **options) for data in (mixed, same)
    )
    np.testing.assert_allclose(found.fold_scores, expected.fold_scores)


def test_the_baseline_does_not_depend_on_a_files_dictionary(tmp_path):
    arms = pa.array(["b", "a"] * 5).dictionary_encode()
    data = folder(tmp_path, {"arm": arms, "y": np.arange(10.0)})
    assert bootstrap(data, "mean(y)", by="arm", n_resamples=99).estimate == pytest.approx(-1)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"id": ["1", "2"], "y": [1, 2]}, "numbers in some partitions"),
        ({"y": [1, 2]}, "lacks 'id'"),
    ],
)
def test_files_that_disagree_are_refused(other, message, tmp_path):
    with pytest.raises(InputError, match=message):
        bootstrap(folder(tmp_path, {"id": [1, 2], "y": [1, 2]}, other), "mean(y)", groups="id")


SITES = SURVEY.assign(region=r.integers(6, size=2000), site=r.integers(9, size=2000))


@pytest.mark.parametrize("design", [{"by": ["a", "b"]}, {"by": "a:b", "groups": "region:site"}])
def test_combinations_of_columns_mean_what_they_do_in_memory(design):
    found = bootstrap(dd.from_pandas(SITES, 3), "mean(y)", rng=0, **design)
    expected = bootstrap(SITES, "mean(y)", rng=0, **design)
    assert found.names == expected.names
    np.testing.assert_allclose(found.estimate, expected.estimate)
    np.testing.assert_allclose(found.standard_error, expected.standard_error, rtol=0.05)


def test_groups_may_be_a_combination_but_not_a_list():
    data = dd.from_pandas(SITES, 3)
    assert "'region', 'site'" in str(cross_validate(Linear(), data, "y", groups="region:site"))
    with pytest.raises(InputError, match="outermost"):
        cross_validate(Linear(), data, "y", groups=["region", "site"])
    with pytest.raises(InputError, match="outermost"):
        bootstrap(data, "mean(y)", groups=["region", "site"])


@pytest.mark.parametrize("statistic", [["mean(b)", "mean(y)"], "mean"])
def test_each_statistic_uses_the_rows_that_are_complete_for_it(statistic):
    table = SURVEY.assign(y=SURVEY["y"].where(SURVEY["b"] > 0))
    options = {"by": "a", "nan_policy": "omit", "n_resamples": 99, "rng": 0}
    found = bootstrap(dd.from_pandas(table, 3), statistic, **options)
    np.testing.assert_allclose(found.estimate, table.groupby("a").mean().diff().iloc[1])
    assert found.names == bootstrap(table, statistic, **options).names


def test_the_reader_keeps_the_complete_rows_that_have_weight():
    part = pd.DataFrame({"kind": list("babab"), "y": [1, 2, np.nan, 4, 5], "w": [1, 2, 3, 0, 4]})
    roles = {"y": ("y",), "groups": (), "weights": ("w",)}
    rows = Reader(list(part), roles, "omit").read(part)
    assert rows.table["y"].tolist() == [1, 2, 5]
    assert (rows.n_dropped, rows.incomplete) == (1, ["y"])
    levels, codes = rows.levels(["kind"])
    assert levels.examples["kind"].tolist() == ["a", "b"]
    assert (levels.weights.tolist(), codes.tolist()) == ([2, 5], [1, 0, 1])
    with pytest.raises(InputError, match="'y' has a missing value in row 2"):
        Reader(list(part), roles, "raise").read(part)
    with pytest.raises(InputError, match="negative in row 4"):
        Reader(list(part), roles, "omit").read(part.assign(w=[1, 1, 1, 1, -1]))


@pytest.mark.parametrize("groups", [None, "site"])
@pytest.mark.parametrize(
    ("call", "n_reads"),
    [
        (lambda data, **roles: bootstrap(data, "mean(y)", by="a", n_resamples=99, **roles), 2),
        (lambda data, **roles: cross_validate(Linear(), data, "y", cv=3, **roles), 3),
    ],
    ids=["bootstrap", "cross_validate"],
)
def test_each_partition_is_read_as_often_as_documented(call, n_reads, groups):
    reads = []

    def read(number):
        reads.append(number)
        return SITES.iloc[number::3]

    data = dd.from_delayed([dask.delayed(read)(number) for number in range(3)], SITES.head(0))
    call(data, groups=groups, rng=0)
    assert np.bincount(reads).tolist() == [n_reads] * 3


def test_a_folder_can_be_read_again_and_again(tmp_path):
    files = folder(tmp_path / "many", *[{"x": np.arange(4)}] * 30)
    for _ in range(4):
        assert bootstrap(files, "mean(x)", n_resamples=99, rng=0).estimate == 1.5
