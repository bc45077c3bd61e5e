import os
import signal

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import refold
from refold import InputError, Linear, bootstrap

distributed = pytest.importorskip("dask.distributed")
dataframe = pytest.importorskip("dask.dataframe")

r = np.random.default_rng(0)
X = r.normal(size=(150, 4))
Y = X[:, 0] + r.normal(size=150)
TREE = DecisionTreeRegressor(max_features=2)
USER = r.integers(400, size=3000)
TABLE = pd.DataFrame(
    {
        "user": USER,
        "arm": np.where(USER % 2, "B", "A"),
        "page": r.choice(["home", "cart"], 3000),
        "views": r.integers(1, 9, 3000),
        "spend": r.exponential(size=3000) + USER % 5,
    }
)
STATISTICS = ["sum(spend) / sum(views)", "mean(views > 4)", "corr(spend, views)", "sum(spend)"]


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", processes=True, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def on_cluster(client, call):
    with client.as_current(), joblib.parallel_config(backend="dask", client=client):
        return call()


VERBS = {
    "bootstrap": lambda: bootstrap(TABLE, [*STATISTICS, "median(spend)"], rng=0).replicates,
    "jackknife": lambda: refold.jackknife(Y, lambda v: v.std()).replicates,
    "bootstrap_model": lambda: refold.bootstrap_model(Linear(), X, Y, rng=0).replicates,
    "permutation_test": lambda: refold.permutation_test(X, adjust="maxT", rng=0).null_distribution,
    "cross_validate": lambda: refold.cross_validate(TREE, X, Y, rng=0).predictions,
    "tune": lambda: refold.tune(Linear(), {"alpha": [0, 9]}, X, Y, rng=0).scores,
    "compare": lambda: refold.compare({"a": TREE, "b": Linear()}, X, Y, rng=0).estimate,
    "permutation_test_model": lambda: (
        refold.permutation_test_model(TREE, X, Y, n_resamples=9, rng=0).null_distribution
    ),
    "best_subset": lambda: refold.best_subset(X, Y, criterion="cv", rng=0).model.predict(X),
    "Bagging": lambda: refold.Bagging(TREE, 9, random_state=0).fit(X, Y).predict(X),
}


def test_every_verb_gives_its_local_result_on_a_cluster(client):
    for name, call in VERBS.items():
        before = client.cluster.scheduler.n_tasks
        np.testing.assert_array_equal(on_cluster(client, call), call(), err_msg=name)
        assert client.cluster.scheduler.n_tasks > before, name


def test_data_reaches_each_worker_once(client, tmp_path):
    class Counted:
        def __call__(self, values):
            return values.mean()

        def __getstate__(self):
            return {"copied": True}

        def __setstate__(self, state):
            with (tmp_path / str(os.getpid())).open("a") as record:
                record.write(".")

    on_cluster(client, lambda: bootstrap(Y, Counted(), method="percentile"))
    assert {record.read_text() for record in tmp_path.iterdir()} == {"."}


def test_killing_a_worker_leaves_the_answer_unchanged(client, tmp_path):
    parent, mark = os.getpid(), tmp_path / "killed"
    expected = bootstrap(Y, lambda v: v.mean(), method="percentile", rng=0).replicates

    def fatal_once(values):
        if os.getpid() != parent and values.mean() == expected[5000] and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return values.mean()

    found = on_cluster(client, lambda: bootstrap(Y, fatal_once, method="percentile", rng=0))
    assert mark.exists()
    np.testing.assert_array_equal(found.replicates, expected)


def test_a_folder_of_parquet_files_runs_on_a_cluster(client, tmp_path):
    import dask

    dataframe.from_pandas(TABLE, npartitions=5).to_parquet(tmp_path)
    options = {"by": "arm", "groups": "user", "n_resamples": 199, "rng": 0}
    numeric = dataframe.read_parquet(tmp_path)[["views", "spend"]]

    def answers():
        score = refold.cross_validate(Linear(), numeric, "spend", rng=0).estimate
        return np.append(bootstrap(tmp_path, STATISTICS, **options).replicates, score)

    before, local = client.cluster.scheduler.n_tasks, answers()
    with dask.config.set(scheduler=client):
        np.testing.assert_allclose(answers(), local, rtol=1e-9)
    assert client.cluster.scheduler.n_tasks > before


@pytest.mark.parametrize(
    "design",
    [
        {},
        {"by": "arm"},
        {"groups": "user"},
        {"by": "arm", "groups": "user"},
        {"by": "page", "groups": "user"},
    ],
)
def test_partitions_change_nothing_and_agree_with_the_bootstrap_in_memory(design):
    whole, split = (
        bootstrap(dataframe.from_pandas(TABLE, npartitions=count), STATISTICS, rng=0, **design)
        for count in (1, 9)
    )
    np.testing.assert_allclose(split.replicates, whole.replicates, rtol=1e-8, atol=1e-11)
    in_memory = bootstrap(TABLE, STATISTICS, rng=0, **design)
    assert split.names == in_memory.names
    np.testing.assert_allclose(split.estimate, in_memory.estimate, rtol=1e-10)
    np.testing.assert_allclose(split.standard_error, in_memory.standard_error, rtol=0.04)
    gaps = np.subtract(split.confidence_interval, in_memory.confidence_interval)
    assert (np.abs(gaps) < 0.2 * in_memory.standard_error).all()


def test_missing_values_and_empty_partitions_are_handled():
    table = TABLE.assign(spend=TABLE["spend"].mask(TABLE.index // 300 == 4))
    frame = dataframe.from_pandas(table, npartitions=10)
    with pytest.raises(InputError, match=r"after 1,200 rows.*'spend'"):
        bootstrap(frame, "mean(spend)")
    frame = frame.map_partitions(lambda part: part[part.index >= 300])
    found = bootstrap(frame, "mean(spend)", nan_policy="omit", n_resamples=99)
    assert found.estimate == pytest.approx(table["spend"][300:].mean())
    assert found.notes == ("Dropped 300 rows with missing values.",)


@pytest.mark.parametrize(
    "call",
    [
        lambda frame: bootstrap(frame, "median(spend)"),
        lambda frame: bootstrap(frame, lambda d: 1),
        lambda frame: bootstrap(frame, "mean(spend)", strata="arm"),
        lambda frame: bootstrap(frame, "mean(spend)", method="bca"),
        lambda frame: refold.jackknife(frame, "mean(spend)"),
        lambda frame: refold.permutation_test(frame, "mean(spend)", by="arm"),
        lambda frame: refold.permutation_test(frame, "corr(spend, views)", shuffle="views"),
        lambda frame: refold.bootstrap_model(Linear(), frame, "spend"),
        lambda frame: refold.best_subset(frame, "spend"),
    ],
)
def test_anything_else_on_partitions_is_refused(call):
    with pytest.raises(InputError, match="memory"):
        call(dataframe.from_pandas(TABLE, npartitions=3))
