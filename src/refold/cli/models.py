"""The models that have a name on the command line."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import refold
from refold.cli import grid
from refold.cli.grid import Value
from refold.cli.options import Modelling, items
from refold.data.errors import InputError, one_of, shown, suggestion, whole_number


@dataclass(frozen=True)
class Family:
    module: str
    regressor: str | None
    classifier: str | None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    has_intercept: bool = False


FAMILIES = {
    "linear": Family("refold", "Linear", None, has_intercept=True),
    "spline": Family("refold", "SmoothingSpline", None, has_intercept=True),
    # No penalty unless asked for, and a solver that is indifferent to the features' units.
    "logistic": Family(
        "sklearn.linear_model",
        None,
        "LogisticRegression",
        {"C": math.inf, "solver": "newton-cholesky"},
        has_intercept=True,
    ),
    "lda": Family(
        "sklearn.discriminant_analysis", None, "LinearDiscriminantAnalysis", has_intercept=True
    ),
    "knn": Family("sklearn.neighbors", "KNeighborsRegressor", "KNeighborsClassifier"),
    "tree": Family("sklearn.tree", "DecisionTreeRegressor", "DecisionTreeClassifier"),
    "forest": Family("sklearn.ensemble", "RandomForestRegressor", "RandomForestClassifier"),
    # Its early stopping would split the rows with no regard for groups or time.
    "boosting": Family(
        "sklearn.ensemble",
        "HistGradientBoostingRegressor",
        "HistGradientBoostingClassifier",
        {"early_stopping": False},
    ),
}
_SELECT = "select__k"


def _family_name(description: str) -> str:
    """`knn` of `knn:n_neighbors=3`."""
    return one_of("model", description.partition(":")[0].strip().lower(), FAMILIES)


def descriptions(options: Modelling) -> list[str]:
    """The models as typed, where `linear,knn` is two."""
    return [
        one for text in options.model or () for one in ([text] if ":" in text else items([text]))
    ]


def families(options: Modelling) -> list[Family]:
    return [FAMILIES[_family_name(description)] for description in descriptions(options)]


@dataclass(frozen=True)
class Candidate:
    """A model, and the values of its parameters that are to be tried."""

    model: Any
    grid: dict[str, list[Value]]

    def tuned(self, keywords: Mapping[str, Any]) -> Any:
        """The model, which tunes itself in each fit if it has a grid."""
        if not self.grid:
            return self.model
        scoring = {name: keywords[name] for name in ("metric", "positive") if name in keywords}
        return refold.Tuned(self.model, self.grid, **scoring)

    def simpler(self, texts: Iterable[str], rule: str) -> dict[str, Any] | None:
        fewer: dict[str, Value] = {_SELECT: "low"} if _SELECT in self.grid and rule == "1se" else {}
        return fewer | grid.settings(texts, "--simpler") or None


def build(options: Modelling, is_classes: bool, grid_texts: Iterable[str]) -> dict[str, Candidate]:
    """Each setting and each grid goes to the models that have such a parameter."""
    settings, values = grid.settings(options.settings or ()), grid.grid(grid_texts)
    for name in settings.keys() & values.keys():
        raise InputError(f"{shown(name)} is in both --set and --grid. Give it once.")
    counts = values.pop("select", [] if options.select is None else [options.select])
    counts = [whole_number("select", count, 1) for count in counts]
    candidates, known = {}, set()
    for description in descriptions(options) or ["logistic" if is_classes else "linear"]:
        if description in candidates:
            raise InputError(f"--model {shown(description)} is given twice. Give it once.")
        model = _estimator(_family_name(description), is_classes)
        names = model.get_params().keys()
        known |= names
        own = grid.settings(items([description.partition(":")[2]]), "--model")
        _check_names(own, names)
        model.set_params(**{name: settings[name] for name in settings.keys() & names} | own)
        tried = {name: values[name] for name in values if name in names - own.keys()}
        tried |= {_SELECT: counts} if len(counts) > 1 else {}
        candidates[description] = Candidate(_prepared(model, options, counts, is_classes), tried)
    _check_names([*settings, *values], known)
    return candidates


def _check_names(given: Iterable[str], known: Iterable[str]) -> None:
    for name in given:
        if name not in known:
            hint = suggestion(name, sorted(known))
            raise InputError(f"The model has no parameter {shown(name)}. {hint}")


def _estimator(name: str, is_classes: bool) -> Any:
    family = FAMILIES[name]
    estimator = family.classifier if is_classes else family.regressor
    if estimator is None:
        fitting = [n for n, f in FAMILIES.items() if (f.classifier if is_classes else f.regressor)]
        raise InputError(
            f"--model {name} cannot predict {'classes' if is_classes else 'amounts'}. "
            f"Choose from {', '.join(fitting)}."
        )
    return getattr(import_module(family.module), estimator)(**family.defaults)


def _prepared(model: Any, options: Modelling, counts: list[Value], is_classes: bool) -> Any:
    """The model behind its preprocessing, so that every fit does that anew."""
    steps: list[tuple[str, Any]] = []
    if options.impute:
        from sklearn.impute import SimpleImputer

        steps.append(("impute", SimpleImputer(strategy="median", keep_empty_features=True)))
    if counts:
        from sklearn.feature_selection import SelectKBest, f_classif, f_regression

        steps.append(
            ("select", SelectKBest(f_classif if is_classes else f_regression, k=counts[0]))
        )
    if options.scale and "scale" in model.get_params():
        model.set_params(scale=True)
    elif options.scale:
        from sklearn.preprocessing import StandardScaler

        steps.append(("scale", StandardScaler()))
    if not steps:
        return model
    from sklearn.pipeline import Pipeline

    return Pipeline([*steps, ("model", model)])
