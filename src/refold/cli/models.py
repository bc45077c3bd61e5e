"""The models that have a name on the command line."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any

import refold
from refold.cli import grid
from refold.cli.grid import Value
from refold.cli.options import ModelOptions, items
from refold.data.errors import InputError, one_of, shown, suggestion, whole_number

REGRESSORS = {
    "linear": "refold:Linear",
    "spline": "refold:SmoothingSpline",
    "lasso": "sklearn.linear_model:Lasso",
    "elastic-net": "sklearn.linear_model:ElasticNet",
    "knn": "sklearn.neighbors:KNeighborsRegressor",
    "tree": "sklearn.tree:DecisionTreeRegressor",
    "forest": "sklearn.ensemble:RandomForestRegressor",
    "boosting": "sklearn.ensemble:HistGradientBoostingRegressor",
}
CLASSIFIERS = {
    "logistic": "sklearn.linear_model:LogisticRegression",
    "lasso": "sklearn.linear_model:LogisticRegression",
    "elastic-net": "sklearn.linear_model:LogisticRegression",
    "lda": "sklearn.discriminant_analysis:LinearDiscriminantAnalysis",
    "knn": "sklearn.neighbors:KNeighborsClassifier",
    "tree": "sklearn.tree:DecisionTreeClassifier",
    "forest": "sklearn.ensemble:RandomForestClassifier",
    "boosting": "sklearn.ensemble:HistGradientBoostingClassifier",
}
WITH_INTERCEPT = {"linear", "spline", "logistic", "lda"}
_L1_RATIOS = {"lasso": 1.0, "elastic-net": 0.5}
# Limits at which the solvers reach their optimum, so that the shortcut may stand in for them.
_THOROUGH = {"tol": 1e-6, "max_iter": 100_000}
_DEFAULTS: dict[str, dict[str, Any]] = {
    # No penalty unless asked for, and a solver that is indifferent to the features' units.
    "logistic": {"C": math.inf, "solver": "newton-cholesky"},
    # Its early stopping would split the rows with no regard for groups or time.
    "boosting": {"early_stopping": False},
}
_SELECT = "select__k"
_OF_STOPPING, _MOST_ROUNDS = {"patience", "test_size"}, 1000


def model_name(description: str) -> str:
    """The name in a description, such as `knn` in `knn:n_neighbors=3`."""
    return one_of("model", description.partition(":")[0].strip().lower(), REGRESSORS | CLASSIFIERS)


@dataclass(frozen=True)
class Candidate:
    """A model, and the values of its parameters that are to be tried."""

    model: Any
    grid: dict[str, list[Value]]
    unset_penalty: str | None = None  # the name of one that needs a default grid

    def tuned(self, keywords: Mapping[str, Any]) -> Any:
        """The model, which tunes itself in each fit if it has a grid."""
        if not self.grid:
            return self.model
        scoring = {name: keywords[name] for name in ("metric", "positive") if name in keywords}
        return refold.Tuned(self.model, self.grid, **scoring)


def build(options: ModelOptions, is_classes: bool, grids: Iterable[str]) -> dict[str, Candidate]:
    """The models, by description. Each setting and grid goes to those with such a parameter."""
    settings, values = grid.settings(options.settings or ()), grid.grid(grids)
    if in_both := settings.keys() & values.keys():
        raise InputError(f"{shown(min(in_both))} is in both --set and --grid. Give it once.")
    counts = values.pop("select", [] if options.select is None else [options.select])
    counts = [whole_number("select", count, 1) for count in counts]
    if options.early_stop and "boosting" not in map(model_name, options.descriptions):
        raise InputError("--early-stop has no meaning without --model boosting. Remove it.")
    candidates, known = {}, set()
    for description in options.descriptions or ["logistic" if is_classes else "linear"]:
        if description in candidates:
            raise InputError(f"--model {shown(description)} is given twice. Give it once.")
        model = _estimator(kind := model_name(description), is_classes)
        stops = options.early_stop and kind == "boosting"
        names = model.get_params().keys() | (_OF_STOPPING if stops else set())
        known |= names
        inline = grid.settings(items([description.partition(":")[2]]), "--model")
        check_names(inline, names)
        chosen = {name: settings[name] for name in settings.keys() & names} | inline
        model = _early_stopped(model, chosen) if stops else model.set_params(**chosen)
        tried = {name: values[name] for name in values if name in names - inline.keys()}
        if stops and "max_iter" in tried:
            raise InputError("--early-stop chooses max_iter itself. Leave it out of --grid.")
        tried |= {_SELECT: counts} if len(counts) > 1 else {}
        penalty, is_sparse = "C" if is_classes else "alpha", kind in _L1_RATIOS
        unset = penalty if is_sparse and penalty not in settings | inline | tried else None
        # saga, the one solver for every penalty and number of classes, needs scaled features.
        steps = replace(options, scale=True) if is_sparse and is_classes else options
        candidates[description] = Candidate(
            _prepared(model, steps, counts, is_classes), tried, unset
        )
    check_names([*settings, *values], known)
    return candidates


def check_names(given: Iterable[str], known: Iterable[str]) -> None:
    for name in given:
        if name not in known:
            hint = suggestion(name, sorted(known))
            raise InputError(f"The model has no parameter {shown(name)}. {hint}")


def _estimator(name: str, is_classes: bool) -> Any:
    task, fitting = ("classes", CLASSIFIERS) if is_classes else ("amounts", REGRESSORS)
    if name not in fitting:
        raise InputError(f"--model {name} cannot predict {task}. Choose from {', '.join(fitting)}.")
    settings = _DEFAULTS.get(name, {})
    if name in _L1_RATIOS:
        settings = _THOROUGH | (
            {"l1_ratio": _L1_RATIOS[name], "solver": "saga"} if is_classes else {}
        )
    return resolve_name(fitting[name])(**settings)


def _early_stopped(model: Any, settings: Mapping[str, Any]) -> Any:
    """Boosting inside `EarlyStopped`, with each setting given to the one of the two that has it."""
    of_model = {name: value for name, value in settings.items() if name not in _OF_STOPPING}
    model.set_params(**{"max_iter": _MOST_ROUNDS} | of_model)
    return refold.EarlyStopped(
        model, **{name: settings[name] for name in settings.keys() & _OF_STOPPING}
    )


def _prepared(model: Any, options: ModelOptions, counts: list[Value], is_classes: bool) -> Any:
    """The model behind its preprocessing, so that every fit does that anew."""
    steps: list[tuple[str, Any]] = []
    if options.impute:
        from sklearn.impute import SimpleImputer

        steps.append(("impute", SimpleImputer(strategy="median", keep_empty_features=True)))
    if counts:
        from sklearn.feature_selection import SelectKBest, f_classif, f_regression

        score = f_classif if is_classes else f_regression
        steps.append(("select", SelectKBest(score, k=counts[0])))
    if options.scale and "scale" in model.get_params():
        model.set_params(scale=True)
    elif options.scale:
        from sklearn.preprocessing import StandardScaler

        steps.append(("scale", StandardScaler()))
    if not steps:
        return model
    from sklearn.pipeline import Pipeline

    return Pipeline([*steps, ("model", model)])
