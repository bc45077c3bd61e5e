"""How weights and the design reach the estimators inside a model.

Weights follow what each part has requested through scikit-learn's metadata routing, if the user has
turned that on. A part that cross-validates inside its `fit` gets splits that respect the design.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import WARN, MetadataRequest, get_routing_for_object

from refold.data.dataset import Dataset
from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.types import Container, Floats, Ints
from refold.models.adapter.parts import (
    children,
    comes_from,
    is_classifier,
    is_estimator,
    is_sampler,
    parameters_of,
    parts,
)
from refold.schemes.resolve import Pair, resolve_splits

_ALIASES = {"weights": "sample_weight", "sample_weight": "weights"}
# These fit their parts on all the rows they get, so splits of those rows suit the parts too.
_KEEP_ROWS = {
    *("ColumnTransformer", "FeatureUnion", "TransformedTargetRegressor"),
    *("VotingClassifier", "VotingRegressor", "SelectFromModel", "RFE", "OneVsRestClassifier"),
    "MultiOutputRegressor",
}
# These fit their parts on some of the rows, and routing selects the same rows of any metadata.
# Stacking is absent because it also passes the metadata, unrouted, to its final estimator.
_ROUTE_ROWS = {
    *("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV"),
    *("BaggingClassifier", "BaggingRegressor", "RFECV"),
    *("CalibratedClassifierCV", "TunedThresholdClassifierCV"),
}
# These need a held-out prediction for every training row, which forward splits cannot give.
_PREDICT_EVERY_ROW = {"StackingClassifier", "StackingRegressor", "TargetEncoder"}


def request(model: Any, name: str, method: str = "fit") -> bool | str | None:
    """Whether the model asked for this argument, or the alias that it asked by; None if unset."""
    if not (sklearn.get_config()["enable_metadata_routing"] and isinstance(model, BaseEstimator)):
        return None
    # The base class gives a wrapper's own requests, without those of its parts.
    requests = getattr(BaseEstimator.get_metadata_routing(model), method).requests
    asked = requests.get(name)
    if asked is None:
        asked = requests.get(_ALIASES.get(name))
    return None if asked == WARN else asked


def requests_weights(model: Any) -> bool:
    """Whether some part of the model has asked for weights, or declined them."""
    is_on = sklearn.get_config()["enable_metadata_routing"]
    return is_on and any(request(part, "sample_weight") is not None for part in parts(model))


def is_weighted(model: Any) -> bool:
    """Whether weights go to this model's `fit`, as they do unless it has declined them."""
    return request(model, "sample_weight") is not False


def routed_weights(model: Any, weights: Floats) -> dict[str, Floats]:
    """The arguments by which routing takes the weights to the parts of a search or ensemble.

    scikit-learn refuses a request that is unset, so those are set as refold would without routing:
    predictors and scorers are weighted, and transformers are not.
    """
    names = {"sample_weight"}
    for part in parts(model):
        for method in ("fit", "score"):
            if "sample_weight" not in parameters_of(getattr(type(part), method, len)):
                continue
            asked = request(part, "sample_weight", method)
            if isinstance(asked, str):
                names.add(asked)
            elif asked is None and isinstance(part, BaseEstimator):
                wanted = method == "score" or is_classifier(part) or is_regressor(part)
                getattr(part, f"set_{method}_request")(sample_weight=wanted)
        if isinstance(vars(part).get("scoring"), str) and part.scoring in get_scorer_names():
            part.scoring = get_scorer(part.scoring).set_score_request(sample_weight=True)
    return dict.fromkeys(get_routing_for_object(model).consumes("fit", names), weights)


def uses_design(model: Any) -> bool:
    """Whether groups or time would change how some part of the model is fitted."""
    return any(_takes_splits(part) or _named_roles(part) for part in parts(model))


def bind_splits(model: Any, data: Dataset, seed: int, passed: bool = True) -> list[Any]:
    """Set `cv` wherever a loop gets all these rows, and return the parts that this cannot reach.

    `passed` says whether the arguments of `fit` reach this model.
    """
    if passed and len(_named_roles(model)) == 2:  # it takes groups and time, and splits by them
        return []
    if _takes_splits(model):
        _set_cv(model, list(_InnerSplits.of(model, data, seed).pairs(data)))
    elif _named_roles(model):
        return [] if passed else [model]
    if type(model).__name__ in _ROUTE_ROWS:
        return [part for child in _traceable(model) for part in _inner_loops(child)]
    passed = passed and isinstance(model, Pipeline)
    return [part for child in _traceable(model) for part in bind_splits(child, data, seed, passed)]


def route_design(model: Any, loops: list[Any], data: Dataset, seed: int) -> dict[str, Ints]:
    """Have routing tell each of these loops which rows it got. Returns the arguments of `fit`."""
    arguments: dict[str, Ints] = {}
    if any(type(part).__name__ == "TargetEncoder" for part in parts(model)):
        return {}  # with routing on, it fails unless it is given groups under that very name
    with sklearn.config_context(enable_metadata_routing=True):
        try:
            get_routing_for_object(model)
        except NotImplementedError:  # a part such as AdaBoost supports no routing
            return {}
        for number, loop in enumerate(loops):
            if _named_roles(loop):
                arguments |= _request_roles(model, loop, data.design)
                continue
            before, alias = dict(vars(loop)), f"design_rows_{number}"
            _set_cv(loop, replace(_InnerSplits.of(loop, data, seed), alias=alias))
            if _reached(model, alias):
                arguments[alias] = np.arange(len(data.y))
            else:
                vars(loop).update(before)
    return arguments


def refuse_crossed(model: Any) -> InputError:
    return InputError(
        f"The groups cross, but only one grouping can reach the fit of {type(model).__name__} "
        "here. Give groups one column. If that model is inside another library's search or "
        "ensemble, use refold.Tuned or refold.Bagging in its place."
    )


@dataclass(frozen=True, eq=False, repr=False)
class _InnerSplits:
    """A splitter for any subset of the rows. Routing gives it their numbers as `groups`."""

    cv: Any
    data: Dataset
    seed: int
    stratify: bool
    alias: str = ""

    @classmethod
    def of(cls, model: Any, data: Dataset, seed: int) -> "_InnerSplits":
        cv = model.cv.cv if isinstance(model.cv, cls) else model.cv
        design = replace(data.design, time=None) if _predicts_every_row(model) else data.design
        rows_only = replace(data, X=np.empty((len(data.y), 0)), design=design)
        return cls(5 if cv is None else cv, rows_only, seed, any(map(is_classifier, parts(model))))

    def pairs(self, data: Dataset) -> Iterator[Pair]:
        if not self.data.design.is_series:
            data = replace(data, design=replace(data.design, time=None))
        splits = resolve_splits(self.cv, data, self.seed, stratify=self.stratify, inner=True)
        return ((splits.train(split), splits.test(split)) for split in range(len(splits)))

    def split(self, X: Container, y: Any = None, groups: Ints | None = None) -> Iterator[Pair]:
        design = Design(len(y)) if groups is None else self.data.design.take(groups)
        units = design.held_out_units
        if units is not None and units.n_levels < 2:  # one group or time cannot be split
            design = Design(len(y))
        target = np.ravel(y) if np.size(y) == len(y) else np.asarray(y)
        return self.pairs(Dataset(X, target, design, len(y)))

    def get_n_splits(self, X: Container, y: Any = None, groups: Ints | None = None) -> int:
        return sum(1 for _ in self.split(X, y, groups))

    def get_metadata_routing(self) -> MetadataRequest:
        routing = MetadataRequest(owner=type(self).__name__)
        routing.split.add_request(param="groups", alias=self.alias)
        return routing

    def __repr__(self) -> str:
        return f"{self.cv!r}, respecting the design"


def _named_roles(model: Any) -> frozenset[str]:
    """Which of groups and time its `fit` names. scikit-learn's models are given splits instead."""
    if comes_from(model, "sklearn"):
        return frozenset()
    return parameters_of(getattr(type(model), "fit", len)) & {"groups", "time"}


def _takes_splits(model: Any) -> bool:
    """Whether it has a `cv` that is open to choice, and may be a list of splits."""
    if isinstance(model, FrozenEstimator):
        return False
    if type(model).__name__ == "TargetEncoder" and sklearn.__version__.startswith("1.8."):
        return False  # before scikit-learn 1.9 it takes only a number of folds
    cv = getattr(model, "__dict__", {}).get("cv", "prefit")
    return not isinstance(cv, list | tuple) and cv != "prefit"


def _predicts_every_row(model: Any) -> bool:
    """Whether it needs a held-out prediction for every training row."""
    ensemble = vars(model).get("ensemble")
    if ensemble == "auto":  # calibration fits an ensemble unless its model is frozen
        ensemble = not any(isinstance(child, FrozenEstimator) for child in children(model))
    return type(model).__name__ in _PREDICT_EVERY_ROW or ensemble is False


def _set_cv(model: Any, cv: Any) -> None:
    if model.cv is None and "store_cv_results" in vars(model):
        # RidgeCV's leave-one-out has options that folds lack, and scores by another default.
        model.store_cv_results = model.alpha_per_target = False
        if model.scoring is None and not is_classifier(model):
            model.scoring = "neg_mean_squared_error"
    model.cv = cv


def _traceable(model: Any) -> list[Any]:
    """The parts whose rows are known: the model's own, or a subset that routing selects."""
    kind, inside = type(model).__name__, children(model)
    if isinstance(model, Pipeline):
        return list(takewhile(lambda step: not is_sampler(step), inside))
    if kind in _ROUTE_ROWS:
        return [] if _swaps_loops(model) else inside
    return inside if kind in _KEEP_ROWS else []


def _swaps_loops(search: Any) -> bool:
    """Whether its grid replaces a step or a `cv`, which routing would then no longer find."""
    grids = vars(search).get("param_grid") or vars(search).get("param_distributions") or []
    names = [name for grid in (grids if isinstance(grids, list) else [grids]) for name in grid]
    known = search.estimator.get_params() if names else {}
    return any(
        (is_estimator(known.get(name)) and uses_design(known[name])) or name.split("__")[-1] == "cv"
        for name in names
    )


def _inner_loops(model: Any) -> Iterator[Any]:
    """The model and those of its traceable parts that split their rows."""
    if _takes_splits(model) or _named_roles(model):
        yield model
    for child in _traceable(model):
        yield from _inner_loops(child)


def _request_roles(model: Any, loop: Any, design: Design) -> dict[str, Ints]:
    """Have the loop request the roles that its `fit` names. Returns those that can reach it."""
    given = {"groups": design.groups, "time": design.time}
    roles = {role: labels for role in _named_roles(loop) if (labels := given[role])}
    if not (roles and isinstance(loop, BaseEstimator)):
        return {}
    if design.is_crossed and "groups" in roles:
        raise refuse_crossed(loop)
    wanted = [role for role in roles if request(loop, role) is not False]
    loop.set_fit_request(**dict.fromkeys(wanted, True))
    arguments = design.as_arguments()
    return {role: arguments[role] for role in roles if _reached(model, role)}


def _reached(model: Any, alias: str) -> bool:
    """Whether routing takes this argument of `fit` to some part of the model."""
    return bool(get_routing_for_object(model).consumes("fit", [alias]))
