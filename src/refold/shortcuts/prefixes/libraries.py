"""The models whose smaller fits are prefixes of their larger ones: a record for each kind.

All the candidates of a grid get the same seed, and each of these models draws for one round or
tree after another. So the first k are the same, however many follow.
"""

from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import lru_cache, partial
from numbers import Integral
from typing import Any
from weakref import proxy

import numpy as np
from scipy.linalg import pinv
from scipy.special import expit, softmax
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import validate_data

from refold.data.types import Array, Container
from refold.models.adapter.copies import flat_settings
from refold.shortcuts.contract import is_among

METHODS = ("predict", "predict_proba", "decision_function")
_SEEDS = 2**31 - 1  # a tree's seed is below this
INEXACT_PCA = "PCA uses a solver whose components depend on how many are asked for"


@dataclass(frozen=True)
class PrefixFamily:
    """Model types that grow a part at a time, and how to read a smaller fit from a larger one."""

    models: tuple[str, ...]  # as "module:Class"; a subclass may fit otherwise
    parts: str  # what the size counts, for `path`
    size_names: tuple[str, ...]  # the parameter, and then any aliases, which override it
    # For a model: from (fit, method, X, rising sizes) to the method's output at each size.
    read: Callable[[Any, str, Container, list[int]], Iterable[Array]] | None = None
    # For a transformer: from (fit, size, training rows, its output) to the smaller fit and output.
    cut: Callable[[Any, int, Container, Container], tuple[Any, Container]] | None = None
    # Why a smaller fit is not a prefix, by the settings alone, and by a fit of a given size.
    obstacle: Callable[[Any], str | None] = lambda model: None
    fitted_obstacle: Callable[[Any, int], str | None] = lambda fitted, size: None
    thresholds: tuple[int, ...] = ()  # sizes from which the library picks other defaults
    predicts_likeliest: bool = False  # whether a classifier predicts from its probabilities
    # Whether `read` beats the model's own methods even for one size.
    reads_quicker: Callable[[Any], bool] = lambda model: False
    # Makes a copy quicker to fit, and changes nothing else. The user never sees that copy.
    hasten: Callable[[Any], None] = lambda model: None

    def size(self, model: Any) -> int | None:
        """The model's size, if it is set beyond doubt to a valid number."""
        settings, (name, *aliases) = flat_settings(model), self.size_names
        given = [settings[each] for each in aliases if settings.get(each) is not None]
        size: Any = settings.get(name) if not given else given[0] if len(given) == 1 else None
        is_valid = isinstance(size, Integral) and not isinstance(size, bool) and int(size) > 0
        return int(size) if is_valid else None

    def regime(self, size: int) -> int:
        return bisect(self.thresholds, size)


def _at_sizes(stages: Iterable[Array], sizes: list[int]) -> Iterator[Array]:
    """The outputs after these numbers of stages. A fit that stopped early keeps its last."""
    wanted, reached = set(sizes), 0
    for reached, output in enumerate(stages, start=1):
        if reached in wanted:
            yield output
    yield from (output for size in sizes if size > reached)


def _read_stages(fitted: Any, method: str, X: Container, sizes: list[int]) -> Iterable[Array]:
    return _at_sizes(getattr(fitted, f"staged_{method}")(X), sizes)


def _read_medians(fitted: Any, method: str, X: Container, sizes: list[int]) -> Iterable[Array]:
    """AdaBoost's regressor, whose `staged_predict` takes time that grows as the size squared."""
    for size in sizes:
        smaller = copy(fitted)
        smaller.estimators_ = fitted.estimators_[:size]
        yield smaller.predict(X)


def _read_forest(fitted: Any, method: str, X: Container, sizes: list[int]) -> Iterable[Array]:
    """Running means of the trees. The forest's own loop spends longer on joblib than on a tree."""
    X, total, wanted = fitted._validate_X_predict(X), 0.0, set(sizes)
    for count, tree in enumerate(fitted.estimators_, start=1):
        total += getattr(tree, method)(X, check_input=False)
        if count in wanted:
            yield np.divide(total, count)


def _copy_trees(forest: Any) -> None:
    """Have a forest copy its first unfitted tree, and only seed the copies.

    It clones each one and sets its parameters, which is a third of the time of a small tree. The
    first tree shows whether this release of scikit-learn still seeds them in the way assumed here.
    """
    make, first = partial(type(forest)._make_estimator, proxy(forest)), list[Any]()

    def make_tree(append: bool = True, random_state: Any = None) -> Any:
        if append or random_state is None:
            return make(append=append, random_state=random_state)
        if first:
            tree = copy(first[0])
            tree.random_state = random_state.randint(_SEEDS)
            return tree
        twin, tree = deepcopy(random_state), make(append=False, random_state=random_state)
        if tree.random_state == twin.randint(_SEEDS):
            first.append(copy(tree))
        return tree

    forest._make_estimator = make_tree


def _read_pls(fitted: Any, method: str, X: Container, sizes: list[int]) -> Iterable[Array]:
    centred = validate_data(fitted, X, reset=False, dtype=[np.float64, np.float32], copy=True)
    centred -= fitted._x_mean
    for size in sizes:
        weights, loadings = fitted.x_weights_[:, :size], fitted.x_loadings_[:, :size]
        rotations = weights @ pinv(loadings.T @ weights, check_finite=False)
        slopes = rotations @ fitted.y_loadings_[:, :size].T * fitted._y_std
        yield centred @ (slopes / fitted._x_std[:, np.newaxis]) + fitted.intercept_


def is_exact_pca(pca: Any, n_rows: int, n_columns: int) -> bool:
    """Whether it decomposes a dense table of this shape in full, whatever its `n_components`."""
    if pca.svd_solver != "auto":
        return pca.svd_solver in ("full", "covariance_eigh")
    return max(n_rows, n_columns) <= 500 or (n_columns <= 1000 and n_rows >= 10 * n_columns)


def _inexact_pca(fitted: Any, size: int) -> str | None:
    is_exact = is_exact_pca(fitted, fitted.n_samples_, fitted.n_features_in_)
    return None if is_exact and fitted._fit_svd_solver != "arpack" else INEXACT_PCA


def _cut_pca(fitted: Any, size: int, X: Container, scores: Container) -> tuple[Any, Container]:
    """The training scores are made as a fit would make them, so that they round alike."""
    smaller = copy(fitted)
    smaller.n_components = smaller.n_components_ = size
    smaller.components_ = fitted.components_[:size].copy(order="K")
    smaller.explained_variance_ = fitted.explained_variance_[:size]
    if fitted._fit_svd_solver == "full":
        return smaller, _safe_indexing(scores, slice(size), axis=1)
    return smaller, smaller.transform(X)


def _any_set(model: Any, *names: str) -> str | None:
    """The first of these settings that is on, as an obstacle."""
    settings = flat_settings(model)
    name = next((name for name in names if settings.get(name)), None)
    return name and f"with {name}, a smaller {type(model).__name__} is not part of a larger one"


def _other_booster(model: Any, names: tuple[str, ...], additive: tuple[str, ...]) -> str | None:
    """Boosters such as dart change the earlier trees in each round."""
    settings = flat_settings(model)
    for kind in (settings.get(name) for name in names):
        if kind not in (None, *additive):
            return f"with {kind!r}, a smaller {type(model).__name__} is not part of a larger one"
    return None


_LIGHTGBM_ROUNDS = (
    *("n_estimators", "num_iterations", "num_iteration", "n_iter", "num_tree", "num_trees"),
    *("num_round", "num_rounds", "nrounds", "num_boost_round", "max_iter"),
)
# What each objective makes of the sum of its trees.
_LIGHTGBM_LINKS: dict[str, Callable[[Array], Array]] = {
    **dict.fromkeys(["regression", "regression_l1", "l2", "mse", "l1", "mae"], np.asarray),
    **dict.fromkeys(["huber", "fair", "quantile", "mape"], np.asarray),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], np.exp),
    "binary": expit,
    "multiclass": lambda sums: softmax(sums, axis=1),
}


def _lightgbm_obstacle(model: Any) -> str | None:
    if is_classifier(model) and any(map(callable, flat_settings(model).values())):
        return "LightGBM gives no classes under an objective that is a function"
    kinds = "boosting_type", "boosting", "boost"
    return _other_booster(model, kinds, ("gbdt", "gbrt", "goss")) or _any_set(
        model, "pred_early_stop"
    )


def _lightgbm_skipped(fitted: Any, size: int) -> str | None:
    """A round that finds no split leaves no tree. If rounds draw nothing, all later ones do too."""
    if fitted.booster_.current_iteration() == size:
        return None
    named = {*type(fitted)().get_params(), *_LIGHTGBM_ROUNDS, "verbose", "verbosity"}
    draws = fitted.colsample_bytree < 1 or (fitted.subsample < 1 and fitted.subsample_freq)
    if draws or fitted.boosting_type == "goss" or fitted.get_params().keys() - named:
        return "some of LightGBM's rounds left no tree"
    return None


def _read_lightgbm(fitted: Any, method: str, X: Container, sizes: list[int]) -> Iterable[Array]:
    """Each size adds its new trees to the last one's sum, where the link to apply is known."""
    booster, objective = fitted.booster_, fitted.objective_
    link = _LIGHTGBM_LINKS.get(objective) if isinstance(objective, str) else None
    is_odd = is_classifier(fitted) and objective not in ("binary", "multiclass")
    if link is None or is_odd or booster.params.keys() & {"sigmoid", "reg_sqrt"}:
        yield from (getattr(fitted, method)(X, num_iteration=size) for size in sizes)
        return
    if isinstance(X, np.ndarray) and X.dtype == object:
        X = X.astype(float)  # as the model would; the booster would take float32
    # The first call has the model check X. The booster alone is much quicker to call.
    total = fitted.predict(X, raw_score=True, num_iteration=sizes[0])
    options = {"raw_score": True, "num_threads": booster.params["num_threads"]}
    for start, size in zip([0, *sizes], sizes, strict=False):
        if start:
            new = booster.predict(X, start_iteration=start, num_iteration=size - start, **options)
            total = total + new
        output = total if method == "decision_function" else link(total)
        is_binary = method == "predict_proba" and output.ndim == 1
        yield np.column_stack([1 - output, output]) if is_binary else output


def _xgboost_obstacle(model: Any) -> str | None:
    names = "callbacks", "early_stopping_rounds", "rate_drop", "one_drop", "process_type"
    return _other_booster(model, ("booster",), ("gbtree",)) or _any_set(model, *names)


def _read_xgboost(fitted: Any, method: str, X: Container, sizes: list[int]) -> Iterable[Array]:
    return (getattr(fitted, method)(X, iteration_range=(0, size)) for size in sizes)


def _catboost_obstacle(model: Any) -> str | None:
    if not {"learning_rate", "eta"} & model.get_params().keys():
        return "CatBoost chooses its learning_rate by the number of rounds, unless one is given"
    return _any_set(model, "eval_fraction", "use_best_model", "save_snapshot", "callback")


def _catboost_shrank(fitted: Any, size: int) -> str | None:
    if fitted.tree_count_ != size or fitted.get_all_params().get("model_shrink_rate"):
        return "CatBoost shrank or dropped some of its trees"
    return None


def _read_catboost(fitted: Any, method: str, X: Container, sizes: list[int]) -> Iterable[Array]:
    return (getattr(fitted, method)(X, ntree_end=size) for size in sizes)


def _both(stem: str) -> tuple[str, str]:
    return f"{stem}Classifier", f"{stem}Regressor"


# scikit-learn's early stopping looks only at the rounds so far, so a smaller fit stops alike.
PREFIX_FAMILIES = {
    "boosting": PrefixFamily(
        (*_both("sklearn.ensemble:GradientBoosting"), "sklearn.ensemble:AdaBoostClassifier"),
        "rounds",
        ("n_estimators",),
        _read_stages,
    ),
    "histogram boosting": PrefixFamily(
        _both("sklearn.ensemble:HistGradientBoosting"), "rounds", ("max_iter",), _read_stages
    ),
    "AdaBoost.R2": PrefixFamily(
        ("sklearn.ensemble:AdaBoostRegressor",), "rounds", ("n_estimators",), _read_medians
    ),
    "forests": PrefixFamily(
        (*_both("sklearn.ensemble:RandomForest"), *_both("sklearn.ensemble:ExtraTrees")),
        "trees",
        ("n_estimators",),
        _read_forest,
        predicts_likeliest=True,
        hasten=_copy_trees,
        reads_quicker=lambda forest: forest.n_jobs in (None, 1),
    ),
    "LightGBM": PrefixFamily(
        _both("lightgbm:LGBM"),
        "rounds",
        _LIGHTGBM_ROUNDS,
        _read_lightgbm,
        obstacle=_lightgbm_obstacle,
        fitted_obstacle=_lightgbm_skipped,
        predicts_likeliest=True,
    ),
    "XGBoost": PrefixFamily(
        _both("xgboost:XGB"), "rounds", ("n_estimators",), _read_xgboost, obstacle=_xgboost_obstacle
    ),
    "CatBoost": PrefixFamily(
        _both("catboost:CatBoost"),
        "rounds",
        ("iterations", "n_estimators", "num_boost_round", "num_trees"),
        _read_catboost,
        obstacle=_catboost_obstacle,
        fitted_obstacle=_catboost_shrank,
        # From 200, it combines categories and refines leaves. From 500, a GPU orders its boosting.
        thresholds=(200, 500),
    ),
    "PLS": PrefixFamily(
        ("sklearn.cross_decomposition:PLSRegression",), "components", ("n_components",), _read_pls
    ),
    "PCA": PrefixFamily(
        ("sklearn.decomposition:PCA",),
        "components",
        ("n_components",),
        cut=_cut_pca,
        fitted_obstacle=_inexact_pca,
    ),
}


@lru_cache(256)
def prefix_family(kind: type) -> PrefixFamily | None:
    return next((each for each in PREFIX_FAMILIES.values() if is_among(kind, each.models)), None)
