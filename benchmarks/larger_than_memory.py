"""Data several times the workers' memory: `python -m benchmarks.larger_than_memory`."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from dask import dataframe
from dask.distributed import Client

import refold

FILES, ROWS, WORKERS, LIMIT = 240, 500_000, 2, 900 * 10**6
FEATURES = [f"x{number}" for number in range(4)]


def write(folder):
    """Arm B spends 2% more a view, and the features explain all but a variance of 1 in y."""
    for number in range(FILES):
        r = np.random.default_rng(number)
        user, views = r.integers(100_000, size=ROWS), r.integers(1, 9, ROWS)
        X = r.integers(-99, 100, (ROWS, len(FEATURES))) / 64
        part = pd.DataFrame(X, columns=FEATURES).assign(
            y=X.sum(axis=1) + r.normal(size=ROWS),
            user=user,
            arm=user % 2,
            views=views,
            spend=r.poisson(views * (1 + 0.02 * (user % 2))),
        )
        part.to_parquet(Path(folder, f"{number:04}.parquet"))
    return FILES * part.memory_usage().sum()


def timed(call):
    started = time.perf_counter()
    print(call(), f"\n({time.perf_counter() - started:.0f} s)\n", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        size = write(folder)
        print(
            f"{FILES * ROWS:,} rows, {size / 1e9:.1f} GB; {WORKERS} workers of {LIMIT / 1e9} GB\n"
        )
        workers = {"n_workers": WORKERS, "threads_per_worker": 1, "memory_limit": LIMIT}
        with Client(dashboard_address=None, **workers):
            design = {"by": "arm", "groups": "user", "contrast": "relative", "rng": 0}
            timed(lambda: refold.bootstrap(folder, "sum(spend) / sum(views)", **design))
            table = dataframe.read_parquet(folder, columns=[*FEATURES, "y"])
            timed(lambda: refold.cross_validate(refold.Linear(), table, "y", rng=0))
