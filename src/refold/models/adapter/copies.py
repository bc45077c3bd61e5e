"""Unfitted copies of a model, with a seed for each of its parts."""

import pickle
import zlib
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from refold.data.errors import InputError
from refold.models.adapter.parts import comes_from, parts
from refold.schemes.resolve import seeded_splitter

# The boosting libraries take a seed under several names, and may refuse two at once.
_SEED_NAMES = ("random_state", "random_seed", "seed")
_BOOSTERS = {"LGBMModel", "XGBModel", "CatBoost"}
_KEYWORD_STORES = ("_other_params", "kwargs", "_init_params")  # where those three keep settings
_SCALARS = {str, int, float, bool, type(None), np.float64, np.int64}  # copies can share these


def seeded(model: Any, seed: int, overwrite: bool = False) -> Any:
    """An unfitted copy with every unset seed set, and told not to overwrite its input.

    `overwrite` replaces the seeds that are set too, so that the members of an ensemble differ.
    """
    model = unfitted(model)
    for number, part in enumerate(parts(model)):
        part_seed = zlib.crc32(f"{seed} {number}".encode()) >> 1
        settings = getattr(part, "__dict__", {})
        if _BOOSTERS & _ancestors(part):
            _seed_booster(part, part_seed, overwrite)
        elif "random_state" in settings and (overwrite or part.random_state is None):
            part.random_state = part_seed
        if "cv" in settings:
            part.cv = seeded_splitter(part.cv, part_seed)
        for name in ("copy", "copy_X"):
            if settings.get(name) is False:
                setattr(part, name, True)
    return model


def flat_settings(model: Any) -> dict[str, Any]:
    """An unfitted model's settings by name. This is much quicker than `get_params`."""
    settings = dict(getattr(model, "__dict__", {"identity": id(model)}))
    if _BOOSTERS & _ancestors(model):
        settings.pop("_object", None)  # where CatBoost will keep its trees
        for name in _KEYWORD_STORES:
            settings |= settings.pop(name, None) or {}
    return settings


def settings_key(model: Any, apart_from: Collection[str] = ()) -> Hashable:
    """A key that is equal for unfitted models only if they differ in no other settings."""
    settings = flat_settings(model).items()
    kind: type = type(model)
    return kind, tuple((name, _key(value)) for name, value in settings if name not in apart_from)


def _key(value: Any) -> Hashable:
    if isinstance(value, str | int | float | None):
        return repr(value)  # which tells 1 from 1.0, as max_features does
    try:
        return pickle.dumps(value)
    except Exception:  # such as a lambda, which copies of a model share
        return id(value)


def _ancestors(model: Any) -> set[str]:
    return {kind.__name__ for kind in type(model).__mro__}


def unfitted(model: Any) -> Any:
    """A copy with the same settings, which has not been fitted."""
    # An underscore marks what was learned or configured. `clone` inspects the signature twice.
    if is_simple(model) and all(name.strip("_") == name for name in vars(model)):
        return shallow_copy(model)
    if "CatBoost" in _ancestors(model):
        return type(model)(**model.get_params())  # `clone` fails on its lists, such as cat_features
    try:
        return clone(model)
    except RuntimeError as error:
        raise InputError(
            f"scikit-learn cannot copy the model: {error}. If that is a list, give a tuple."
        ) from error


def is_simple(model: Any) -> bool:
    """Whether it is scikit-learn's and holds only scalars, so that a shallow copy is a full one."""
    values = getattr(model, "__dict__", {}).values()
    return comes_from(model, "sklearn") and _SCALARS.issuperset(map(type, values))


def shallow_copy(model: Any, changes: Mapping[str, Any] = {}) -> Any:
    """A copy that shares the model's attributes, but for these `changes`."""
    copy = object.__new__(type(model))
    copy.__dict__ = {**model.__dict__, **changes}
    return copy


def _seed_booster(model: Any, seed: int, overwrite: bool) -> None:
    params = model.get_params()
    names = [name for name in _SEED_NAMES if params.get(name) is not None]
    is_catboost = "CatBoost" in _ancestors(model)
    # CatBoost's seed is 0 unless it is set, and its default fit depends on that.
    if overwrite or not (names or is_catboost):
        model.set_params(**dict.fromkeys(names or ["random_state"], seed))
    if is_catboost and not params.keys() & {"allow_writing_files", "train_dir", "save_snapshot"}:
        model.set_params(allow_writing_files=False)  # every fit would log to the same folder
