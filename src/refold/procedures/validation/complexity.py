"""Which of a grid's candidates are the simpler ones, for rule="1se"."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np

from refold.data.choices import Direction
from refold.data.errors import InputError, as_given, listed, one_of, shown, suggestion
from refold.data.messages import keyword
from refold.data.types import Floats
from refold.models.adapter.parts import parts
from refold.procedures.validation.candidates import Params

Simpler = Mapping[str, str] | None  # for each parameter, whether "low" or "high" values are simpler

# Common parameters, under their names in scikit-learn, LightGBM, XGBoost and CatBoost.
_LIMITS = [
    "depth", "max_depth",
    "max_leaf_nodes", "num_leaves", "num_leaf", "max_leaves", "max_leaf",
]  # fmt: skip
_LOWER_IS_SIMPLER = [
    "C", "degree", "df", "n_knots", "max_bins", "max_bin", "border_count",
    "n_components", "k", "percentile", "n_features_to_select",
    "n_estimators", "max_iter", "iterations", "num_iterations", "num_iteration", "n_iter",
    "nrounds", "patience",
    "num_round", "num_rounds", "num_boost_round", "num_tree", "num_trees",
    "learning_rate", "eta", "shrinkage_rate",
]  # fmt: skip
_HIGHER_IS_SIMPLER = [
    "alpha", "lam", "l1_ratio", "n_neighbors", "reg_param", "shrinkage", "var_smoothing",
    "ccp_alpha",
    "reg_alpha", "lambda_l1", "l1_regularization",
    "reg_lambda", "lambda", "lambda_l2", "l2_regularization", "l2_leaf_reg",
    "min_samples_leaf", "min_child_samples", "min_data_in_leaf", "min_data_per_leaf", "min_data",
    "min_samples_split",
    "min_child_weight", "min_sum_hessian_in_leaf", "min_weight_fraction_leaf",
    "min_impurity_decrease", "min_split_gain", "min_gain_to_split", "min_split_loss",
]  # fmt: skip
# These take a count, or a share that is written as a fraction.
_COUNT_OR_SHARE = "min_samples_leaf", "min_samples_split", "n_components", "n_features_to_select"
_SIMPLER = dict.fromkeys(_LIMITS + _LOWER_IS_SIMPLER, "low")
_SIMPLER |= dict.fromkeys(_HIGHER_IS_SIMPLER, "high")


def complexity(model: Any, combinations: Sequence[Params], simpler: Simpler) -> list[Floats]:
    """For each parameter with a known direction, a number that is lower for simpler candidates."""
    names = list(dict.fromkeys(name for params in combinations for name in params))
    if not isinstance(simpler, Mapping | None):
        example = f'{{"{names[0]}": "low"}}'
        raise InputError(f"{as_given('simpler', simpler)} is not a dict such as {example}.")
    for given in simpler or ():
        if not any(given in (name, _bare(name)) for name in names):
            remedy = suggestion(given, names)
            raise InputError(f"{keyword('simpler')} names {shown(given)}, not in grid. {remedy}")
    told, known, keys = dict(simpler or {}), _SIMPLER | _of_gamma(model), []
    for name in names:
        values = [params.get(name) for params in combinations]
        values = [None if isinstance(each, str) and each == "all" else each for each in values]
        are_numbers = all(isinstance(value, Real | None) for value in values)
        said = told.get(name) or told.get(_bare(name))
        direction = said or known.get(_bare(name))
        if len(set(map(id, values))) == 1 or (
            told and not said and not (direction and are_numbers)
        ):
            continue
        if direction is None:
            raise InputError(
                f"{keyword('rule', '1se')} does not know which values of {shown(name)} are "
                f'simpler. Say so with {keyword("simpler", {name: "low"})} or "high".'
            )
        if not are_numbers:
            raise InputError(
                f"{keyword('rule', '1se')} needs numbers for {shown(name)}, not {listed(values)}."
            )
        kinds = {isinstance(value, Integral) for value in values if value is not None}
        if _bare(name) in _COUNT_OR_SHARE and len(kinds) > 1:
            raise InputError(
                f"{keyword('rule', '1se')} cannot order {listed(values)} for {shown(name)}, which "
                "mixes counts and shares. Give only one kind."
            )
        sign = 1 if one_of("simpler", direction, get_args(Direction)) == "low" else -1
        # None is no limit or, for a penalty such as `shrinkage`, no penalty.
        of_none = np.inf if said else sign * np.inf
        key = np.array([of_none if value is None else value for value in values], dtype=float)
        if _bare(name) in _LIMITS:
            key[key <= 0] = np.inf  # how LightGBM and XGBoost spell "no limit"
        keys.append(sign * key)
    return keys


def _of_gamma(model: Any) -> dict[str, str]:
    """In XGBoost `gamma` is a penalty on splits, and elsewhere it narrows a kernel."""
    is_xgboost = any(kind.__name__ == "XGBModel" for p in parts(model) for kind in type(p).__mro__)
    return {"gamma": "high" if is_xgboost else "low"}


def _bare(name: str) -> str:
    """The name without those of the steps or wrappers in front of it."""
    return name.rpartition("__")[2]
