"""The command as a user starts it: each side is a new process."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Sides, race

REFOLD = "from refold.cli.app import main; main()"
SCIPY = "import pandas, scipy.stats"
BOOTSTRAP = ("bootstrap", "example:auto", "--stat", "mean(mpg)")


def python(code, *arguments, **environment):
    """What the process prints."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, check=True)
    return done.stdout


def starts(*command, **environment):
    """A side that has no answer to compare."""
    return lambda: python(*command, **environment) is not None


@race("start-import", "`import refold`", "`import numpy`", 0.5)
def importing():
    return Sides(starts("import refold"), starts("import numpy"))


@race("start-help", "`refold --help`", "`import numpy`", 0.5)
def helping():
    return Sides(starts(REFOLD, "--help"), starts("import numpy"))


@race("start-warm", "`refold bootstrap` on a small file", f"`{SCIPY}`", 1)
def warm():
    return Sides(starts(REFOLD, *BOOTSTRAP), starts(SCIPY))


@race("start-first", "the same, with nothing compiled yet", f"`{SCIPY}`", 0.2)
def first_ever():
    def ours():
        with tempfile.TemporaryDirectory() as cache:
            return starts(REFOLD, *BOOTSTRAP, NUMBA_CACHE_DIR=cache)()

    return Sides(ours, starts(SCIPY))


@race("command-csv", "`refold cv` on a CSV file of 300,000 × 10", "pandas and scikit-learn", 1)
def from_a_file():
    folder = tempfile.TemporaryDirectory()
    table = np.random.default_rng(0).normal(size=(300_000, 10))
    np.savetxt(
        Path(folder.name, "t.csv"), table, "%.6f", ",", header="y,a,b,c,d,e,f,g,h,i", comments=""
    )
    script = """if True:
        import sys, pandas
        from sklearn.linear_model import LinearRegression
        from sklearn.model_selection import cross_val_score
        X = pandas.read_csv(sys.argv[1])
        y = X.pop("y")
        scoring = "neg_mean_squared_error"
        print(-cross_val_score(LinearRegression(), X, y, cv=10, scoring=scoring).mean())
    """

    def ours():
        printed = python(REFOLD, "cv", Path(folder.name, "t.csv"), "--target", "y").decode()
        return float(re.search(r"mse +([\d.]+)", printed)[1])

    return Sides(ours, lambda: float(python(script, Path(folder.name, "t.csv"))), rtol=2e-3)
