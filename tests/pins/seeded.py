"""Seeded results across the verbs, pinned so that a redesign can show that it changes none.

    python tests/pins/seeded.py check [PATTERN ...]
    python tests/pins/seeded.py record

The cases are the first run of each cell of the coverage study, the examples of the manual, and
the calls in `extra_cases`. Numbers must agree to 1e-7, and printed text exactly.
"""

import contextlib
import gzip
import io
import json
import os
import re
import shlex
import sys
import tempfile
import warnings
from fnmatch import fnmatch
from functools import partial, wraps
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd

import refold

ROOT = Path(__file__).parents[2]
PINS = Path(__file__).with_name("pins.json.gz")
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
VERBS = [name for name in refold.__all__ if name.islower() and name != "load_example"]


class Pinned(BaseException):
    """Ends a cell of the study once its result is known, before its costly true value."""


def digest(value):
    if isinstance(value, refold.Result):
        return digest(value.to_dict()) | {"text": str(value)}
    if isinstance(value, dict):
        return {key: digest(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | tuple):
        return digest(np.asarray(value).tolist())
    if isinstance(value, list):
        with contextlib.suppress(ValueError, TypeError):
            flat = np.array(value, float).ravel()
            if len(flat) > 12:
                waves = 2 + np.sin(np.outer([1, 2], np.arange(len(flat))))
                return [len(flat), *(waves @ np.abs(np.nan_to_num(flat, 0, 0, 0))).tolist()]
        return [digest(item) for item in value[:12]]
    return value


def differences(old, new, path=""):
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        return [found for key in old for found in differences(old[key], new[key], f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = enumerate(zip(old, new, strict=True))
        return [found for at, pair in pairs for found in differences(*pair, f"{path}[{at}]")]
    if isinstance(old, float) and isinstance(new, float):
        same = np.isclose(old, new, rtol=1e-7, atol=1e-10, equal_nan=True)
    else:
        same = old == new
    return [] if same else [f"{path}: {str(old)[:600]!r} became {str(new)[:600]!r}"]


class Recorder:
    def __init__(self):
        self.results, self.stops = [], False
        for name in VERBS:
            setattr(refold, name, self.watched(getattr(refold, name)))

    def watched(self, verb):
        @wraps(verb)
        def call(*arguments, **options):
            if options.get("rng") is None:
                options["rng"] = 0
            if self.stops and "n_resamples" in options:
                options["n_resamples"] = min(options["n_resamples"], 199)
            result = verb(*arguments, **options)
            self.results.append(digest(result))
            if self.stops:
                raise Pinned
            return result

        return call

    def record(self, name, case):
        self.results, self.stops = [], name.startswith("study")
        try:
            with contextlib.suppress(Pinned), contextlib.redirect_stdout(io.StringIO()):
                self.results.append(digest(case()))
        except refold.InputError as error:
            self.results.append(str(error))
        return json.loads(json.dumps(self.results))


def run_page(page):
    from refold.cli.app import main

    namespace, printed = {"__name__": "__main__"}, []
    for kind, block in BLOCK.findall(page):
        if kind == "python":
            exec(block, namespace)
        for line in block.replace("\\\n", " ").splitlines() if kind == "sh" else ():
            if line.startswith("refold ") and "--help" not in line:
                words = shlex.split(line, comments=True)[1:]
                words = words[: next((at for at, word in enumerate(words) if word in "|>"), None)]
                with (
                    contextlib.suppress(SystemExit),
                    contextlib.redirect_stdout(io.StringIO()) as out,
                ):
                    main(words + ["--seed", "0"] * (len(words) > 1 and "--seed" not in words))
                printed.append(out.getvalue())
    return dict(enumerate(printed))


def extra_cases():
    from sklearn import discriminant_analysis, linear_model, metrics, neighbors, preprocessing
    from sklearn.pipeline import make_pipeline
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    r = np.random.default_rng(7)
    X = pd.DataFrame(r.normal(size=(150, 4)) + np.array([0, 5, 100, 0]), columns=list("abcd"))
    text = X.assign(kind=r.choice(list("uvwx"), 150))
    y = (X.a + X.b**2 / 9 + r.normal(size=150)).to_numpy()
    two, three = np.where(y > 3, "yes", "no"), np.digitize(y, [2, 3.5])
    g, w = np.arange(150) // 5, r.lognormal(size=150)
    scaled = partial(make_pipeline, preprocessing.StandardScaler())
    regression = ["mse", "rmse", "mae", "r2"]
    classification = ["error", "accuracy", "log_loss", "brier", "f1", "auc"]
    models = {
        "linear": (refold.Linear(degree=2), text, y, regression, {"alpha": [0, 1, 30]}),
        "ridge": (scaled(linear_model.Ridge()), X, y, regression, {"ridge__alpha": [1, 30]}),
        "wide": (refold.Linear(alpha=1), r.normal(size=(150, 200)), y, "r2", {"alpha": [1, 9]}),
        "spline": (refold.SmoothingSpline(lam=4), X[["b"]], y, regression, {"lam": [1, 6]}),
        "knn": (neighbors.KNeighborsRegressor(), X, y, regression, {"n_neighbors": [1, 5, 9]}),
        "function": (refold.Linear(), X, y, metrics.median_absolute_error, {"degree": [1, 2]}),
        "tree": (DecisionTreeRegressor(), X, y, "neg_mean_absolute_error", {"max_depth": [1, 3]}),
    }
    for name, target in {"two": two, "three": three}.items():
        lda, grid = discriminant_analysis.LinearDiscriminantAnalysis(), {"C": [0.01, 1]}
        models[f"lda {name}"] = lda, X, target, classification, {"tol": [1e-4, 1e-5]}
        models[f"logistic {name}"] = linear_model.LogisticRegression(), X, target, "f1", grid
        knn = neighbors.KNeighborsClassifier()
        models[f"knn {name}"] = knn, X, target, classification[::-1], {"n_neighbors": [5, 15]}
    designs = {
        "folds": {"cv": 5},
        "loo": {"cv": "loo"},
        "gcv": {"cv": "gcv"},
        ".632+": {"cv": ".632+", "n_resamples": 8},
        "oob": {"cv": "oob", "n_resamples": 8},
        "repeats": {"cv": refold.KFold(3, repeats=2)},
        "holdout": {"cv": refold.Holdout(0.3)},
        "groups": {"cv": 5, "groups": g},
        "weights": {"cv": 5, "weights": w},
        "time": {"cv": 4, "time": np.arange(150)},
    }
    for name, (model, A, b, metric, grid) in models.items():
        for design, options in designs.items():
            if design == "loo" and name.startswith(("logistic", "tree")):
                continue
            for verb, given in {"cross_validate": (A, b), "tune": (grid, A, b)}.items():
                call = partial(getattr(refold, verb), model, *given, metric=metric, **options)
                yield f"{verb}, {name}, {design}", call
        test = partial(refold.permutation_test_model, model, A, b, n_resamples=19)
        yield f"permutation_test_model, {name}", test
    nested = {"interval": "nested", "n_resamples": 10}
    yield "cross_validate, nested", partial(refold.cross_validate, refold.Linear(), X, y, **nested)
    draws = {"n_candidates": 4, "rule": "1se"}
    grid = {"alpha": [0, 1, 3, 10, 30], "degree": [1, 2, 3]}
    yield "tune, drawn", partial(refold.tune, refold.Linear(), grid, X, y, **draws)

    roles = {"rows": {}, "groups": {"groups": g}, "weights": {"weights": w}}
    roles["time"] = {"time": np.arange(150)}
    for design, options in roles.items():
        for search in ("exhaustive", "forward", "backward"):
            call = partial(refold.best_subset, text, y, search=search, **options)
            yield f"best_subset, {search}, {design}", call
        for tree, b in ((DecisionTreeRegressor(), y), (DecisionTreeClassifier(), three)):
            bagging = refold.Bagging(tree, 20, random_state=0)
            fit = partial(bagging.fit, X, b, **options)
            yield f"Bagging, {type(tree).__name__}, {design}", lambda fit=fit: fit().result_
        for resample in ("pairs", "residual", "wild"):
            for name in ("linear", "ridge", "logistic two"):
                model, A, b = models[name][:3]
                settings = options | {"resample": resample, "n_resamples": 39}
                call = partial(refold.bootstrap_model, model, A, b, **settings)
                yield f"bootstrap_model, {name}, {resample}, {design}", call

    table = text.assign(y=y, two=two, called=np.where(X.a > 0, "yes", "no"), g=g)
    expressions = ["mean(y)", "var(y)", "cov(a, y) / var(a)", "corr(a, y)", "max(y)", "median(y)"]
    expressions += [f"{name}(two, called)" for name in ("accuracy", "precision", "recall", "f1")]
    expressions += ["auc(two, a)", "spearman(a, y)", "trimmed_mean(y, 0.1)", "mean(a > 0)"]
    for statistic in expressions:
        for method in ("auto", "percentile", "basic", "normal", "bca", "studentized"):
            call = partial(refold.bootstrap, table, statistic, method=method, n_resamples=199)
            yield f"bootstrap, {statistic}, {method}", call
        for contrast in ("difference", "ratio", "relative"):
            settings = {"by": "kind", "contrast": contrast, "n_resamples": 199}
            call = partial(refold.bootstrap, table, statistic, **settings)
            yield f"bootstrap, {statistic}, {contrast}", call
        for null in ({"by": "kind"}, {"shuffle": "a"}, {}):
            call = partial(refold.permutation_test, table, statistic, n_resamples=199, **null)
            yield f"permutation_test, {statistic}, {null}", call
    for adjust in ("maxT", "holm", "bh"):
        settings = {"by": two, "adjust": adjust, "n_resamples": 199}
        yield f"permutation_test, {adjust}", partial(refold.permutation_test, X, **settings)

    def partitioned(call, *columns):
        import dask.dataframe

        return call(dask.dataframe.from_pandas(table[list(columns)], npartitions=3))

    for groups in (None, "g"):
        columns = ["a", "b", "kind", "y", *filter(None, [groups])]
        call = partial(refold.bootstrap, statistic=expressions[:4], groups=groups, n_resamples=199)
        yield f"partitioned bootstrap, {groups}", partial(partitioned, call, *columns)
        settings = {"y": "y", "groups": groups, "metric": ["mse", "r2"]}
        call = partial(refold.tune, refold.Linear(), grid, **settings)
        yield f"partitioned tune, {groups}", partial(partitioned, call, *columns)


def cases():
    from studies.__main__ import MATRIX

    for module in MATRIX:
        for key, simulate in module.CELLS.items():
            yield ", ".join(["study", *key]), partial(simulate, 0)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        yield f"docs, {page.name}", partial(run_page, page.read_text(encoding="utf-8"))
    yield from extra_cases()


def main(action, *patterns):
    matplotlib.use("Agg")
    warnings.simplefilter("ignore")
    sys.path.insert(0, str(ROOT))
    recorder = Recorder()
    quiet = contextlib.redirect_stderr(io.StringIO())
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), quiet:
        os.mkdir("images")  # noqa: PTH102
        found = {
            name: recorder.record(name, case)
            for name, case in cases()
            if any(fnmatch(name, pattern) for pattern in patterns or ["*"])
        }
    if action == "record":
        PINS.write_bytes(gzip.compress(json.dumps(found).encode(), mtime=0))
        return
    pins = json.loads(gzip.decompress(PINS.read_bytes()))
    changed = {name: differences(pins[name], found[name]) for name in found}
    changed = {name: lines for name, lines in changed.items() if lines}
    for name, lines in list(changed.items())[:15]:
        print(name, *lines[:3], sep="\n    ")
    print(f"{len(changed)} of {len(found)} cases changed.")
    sys.exit(bool(changed) or not found)


if __name__ == "__main__":
    main(*sys.argv[1:])
