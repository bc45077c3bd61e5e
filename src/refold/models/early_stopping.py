"""How each boosting library is told to stop on validation rows, and to keep its best round."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from refold.data.dataset import Dataset
from refold.data.errors import InputError
from refold.data.fit_params import FitParams
from refold.data.messages import keyword
from refold.models.adapter.fitting import (
    fit,
    fit_leading_steps,
    is_pipeline,
    model_name,
    step_params,
)
from refold.models.adapter.parts import active_steps, is_sampler

# Given a booster, its validation rows, the patience and a function that fits it with more keywords,
# each of these fits it and returns the number of rounds that it predicts with.
Fit = Callable[..., Any]
Stopper = Callable[[Any, Dataset, int, Fit], int]


def _histogram(model: Any, check: Dataset, patience: int, fit_with: Fit) -> int:
    model.set_params(early_stopping=True, n_iter_no_change=patience)
    fit_with(X_val=check.X, y_val=check.y, sample_weight_val=check.design.weights)
    # It would predict with the rounds after the best too, and has no public way to drop them.
    del model._predictors[int(np.argmax(model.validation_score_[1:])) + 1 :]
    return model.n_iter_


def _lightgbm(model: Any, check: Dataset, patience: int, fit_with: Fit) -> int:
    import lightgbm

    if "dart" in map(model.get_params().get, ("boosting_type", "boosting", "boost")):
        raise InputError(
            'LightGBM cannot stop early with "dart". Tune its number of rounds instead.'
        )
    given, options = check.params.values, dict[str, Any](eval_set=[(check.X, check.y)])
    options["eval_sample_weight"] = _listed(check.design.weights)
    options["eval_init_score"] = _listed(given.get("init_score"))
    if getattr(model, "class_weight", None) is not None:
        options["eval_class_weight"] = [model.class_weight]
    stop = lightgbm.early_stopping(patience, first_metric_only=True, verbose=False)
    with warnings.catch_warnings():
        # LightGBM 4.7 prefers eval_y, but does not encode its classes as it does those of y.
        warnings.filterwarnings("ignore", "The argument 'eval_set' is deprecated")
        fit_with(**options, callbacks=[*(given.get("callbacks") or ()), stop])
    return model.best_iteration_ or model.n_estimators_


def _xgboost(model: Any, check: Dataset, patience: int, fit_with: Fit) -> int:
    model.set_params(early_stopping_rounds=patience)
    fit_with(
        eval_set=[(check.X, check.y)],
        sample_weight_eval_set=_listed(check.design.weights),
        base_margin_eval_set=_listed(check.params.values.get("base_margin")),
        verbose=check.params.values.get("verbose", False),
    )
    return model.best_iteration + 1


def _catboost(model: Any, check: Dataset, patience: int, fit_with: Fit) -> int:
    from catboost import Pool

    given = {**model.get_params(), **check.params.values}
    names = "cat_features", "text_features", "embedding_features", "baseline"
    pool = Pool(check.X, check.y, weight=check.design.weights, **{n: given.get(n) for n in names})
    fit_with(eval_set=pool, early_stopping_rounds=patience, use_best_model=True)
    return model.tree_count_


def _listed(values: Any) -> list[Any] | None:
    """The values for the one validation set, as a library that takes several wants them."""
    return None if values is None else [values]


# By the name of a base class, so that looking a model up imports nothing.
_STOPPERS: dict[str, Stopper] = {
    "BaseHistGradientBoosting": _histogram,
    "LGBMModel": _lightgbm,
    "XGBModel": _xgboost,
    "CatBoost": _catboost,
}
_VALIDATION_SETS = {"eval_set", "eval_X", "X_val"}


def fit_until_no_gain(model: Any, train: Dataset, check: Dataset, patience: int, seed: int) -> int:
    """Fit this very booster, or pipeline that ends in one, and return its number of rounds."""
    if is_pipeline(model):
        train, (*leading, last) = fit_leading_steps(model, train, seed), active_steps(model)
        for step in leading:
            check = check if is_sampler(step) else replace(check, X=step.transform(check.X))
        check = replace(check, params=step_params(model, last, check.params))
        return fit_until_no_gain(last, train, check, patience, seed)
    kinds = [kind.__name__ for kind in type(model).__mro__ if kind.__name__ in _STOPPERS]
    if not kinds:
        raise InputError(
            "EarlyStopped takes HistGradientBoosting, LightGBM, XGBoost or CatBoost, and not "
            f"{model_name(model)}. To choose another model's size, use refold.Tuned."
        )
    for name in _VALIDATION_SETS & train.params.values.keys():
        raise InputError(
            f"{keyword('params')} has {name}, but EarlyStopped makes its own. Leave it out."
        )
    if (weights := check.params.values.get("sample_weight")) is not None:
        check = replace(check, design=replace(check.design, weights=np.asarray(weights, float)))

    def fit_with(**keywords: Any) -> None:
        params = FitParams({**train.params.values, **keywords})
        fit(model, replace(train, params=params), seed)

    return int(_STOPPERS[kinds[0]](model, check, patience, fit_with))
