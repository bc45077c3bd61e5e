import os
import signal

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import refold
from refold import Linear, bootstrap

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
    "tune": lambda: refold.tune(TREE, {"max_depth": [1, 2]}, X, Y, rng=0).scores,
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
