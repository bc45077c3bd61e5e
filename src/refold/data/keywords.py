"""What to say about a keyword that a function does not take, such as another library's."""

import inspect
from collections.abc import Callable, Collection
from difflib import get_close_matches
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from refold.data.errors import InputError, listed, shown
from refold.data.messages import Mention, Message, keyword

P = ParamSpec("P")
T = TypeVar("T")
Advice = tuple[str, str]  # the parameter that it needs, or "" for none; and the sentence


class KeywordError(InputError, TypeError):
    """An unknown keyword. It is a `TypeError` too, as Python's own complaint would be."""


def _use(name: str, example: Any = None, more: str = "") -> Advice:
    return name, f"Use {keyword(name, example)}{more}."


def _in_splitter(setting: str, splitter: str) -> Advice:
    return "cv", f"Give it to the splitter: {keyword('cv')}={splitter}({setting})."


def _of_models(sentence: str) -> tuple[Advice, ...]:
    """The same advice for the constructors of GLM, Linear and SmoothingSpline."""
    return tuple((needs, sentence) for needs in ("family", "degree", "lam"))


def _not_needed(why: str, needs: str = "") -> Advice:
    return needs, f"Leave it out: {why}."


_REPEATS = f"5, {keyword('repeats', 3)}"
_SHUFFLED = f"splits are shuffled, unless {keyword('time')} gives an order to keep"
_BY_ROW = "each row is one observation, and a bare statistic applies to each column"
_ROW_WEIGHTS = (
    _use("sample_weight"),
    *_of_models(f"Give {keyword('sample_weight')} to the fit method."),
)
_TO_FIT = _of_models("Give the data to the fit method, or beside the model to a function.")

# The keywords of scikit-learn, SciPy, arch and statsmodels. The first advice that suits is given.
FOREIGN: dict[tuple[str, ...], tuple[Advice, ...]] = {
    ("scoring", "scorer", "score_func", "metrics"): (
        _use("metric", more=', which takes names such as "mse", scorers and functions'),
        _use("criterion"),
        _use("statistic"),
    ),
    ("estimator", "base_estimator"): (_use("model"), _use("models")),
    ("return_estimator",): (
        _use("keep", ["models"], ", and read the result's models"),
        _not_needed("the result's model is the winner, fitted to all the rows", "grid"),
        ("cv", f"Call cross_validate with {keyword('keep', ['models'])}."),
    ),
    ("return_train_score",): (
        _use("keep", ["train_scores"], ", and read the result's train_scores"),
        _not_needed("the result always has train_scores", "sizes"),
        ("cv", f"Call cross_validate with {keyword('keep', ['train_scores'])}."),
    ),
    ("return_indices",): (("cv", "A splitter's split method gives the rows of each split."),),
    ("return_times",): (("cv", "The result of cross_validate has fit_seconds."),),
    ("method",): (_not_needed("cross_validate gives predictions and probabilities", "cv"),),
    ("param_grid", "param_distributions"): (
        _use("grid"),
        ("model", "Call tune(model, grid, X, y), or give Tuned(model, grid) as the model."),
    ),
    ("refit",): (_not_needed("the winner by the first metric is always refitted", "grid"),),
    ("error_score",): (_not_needed("a failed fit is reported, and never given a score", "cv"),),
    ("fit_params",): (_use("params"), ("model", f"Give {keyword('params')} to the fit method.")),
    ("random_state", "seed", "rng"): (
        _use("rng"),
        _use("random_state"),
        _not_needed("this draws nothing at random by itself"),
    ),
    ("sample_weight", "sample_weights", "weight", "freq_weights", "var_weights"): (
        _use("weights"),
        *_ROW_WEIGHTS,
    ),
    ("n_iter",): (_use("n_candidates"), _use("n_resamples")),
    ("n_permutations", "permutations", "reps", "nrep", "n_boot", "n_bootstraps", "B"): (
        _use("n_resamples"),
        _use("n_estimators"),
    ),
    ("n_repeats",): (
        _use("repeats"),
        ("features", _use("n_resamples")[1]),
        _in_splitter(_REPEATS, "KFold"),
    ),
    ("n_splits", "n_folds", "folds", "k"): (_use("n_splits"), _use("cv"), _use("repeats")),
    ("test_size", "validation_fraction"): (
        _use("test_size"),
        _use("horizon"),
        _in_splitter("0.2", "Holdout"),
    ),
    ("train_sizes",): (_use("sizes"),),
    ("max_train_size",): (_use("window"),),
    ("n_iter_no_change", "early_stopping_rounds"): (_use("patience"),),
    ("n_features_to_select",): (_use("max_size", more=", the most that the criterion may pick"),),
    ("direction",): (_use("search", "forward", ' or "backward"'),),
    ("oob_score",): (_not_needed("result_ always has the out-of-bag error", "n_estimators"),),
    ("shuffle",): (
        _not_needed("these splits follow the order of time", "horizon"),
        _not_needed(_SHUFFLED, "cv"),
        _not_needed(_SHUFFLED, "repeats"),
    ),
    ("stratify",): (_use("strata"), ("repeats", f"Give {keyword('strata')} beside the splitter.")),
    ("cov_type", "cov_kwds", "cluster", "clusters"): (
        _use("groups", more=" for clustered errors. Unequal variances are always allowed for"),
    ),
    ("permutation_type",): (
        (
            "shuffle",
            f'For "samples" use {keyword("paired", True)}, for "pairings" name the column to '
            f'{keyword("shuffle")}, and for "independent" give a tuple or {keyword("by")}.',
        ),
    ),
    ("equal_var", "usevar"): (_not_needed("unequal variances are always allowed for", "by"),),
    ("axis",): (_not_needed(_BY_ROW),),
    ("vectorized",): (_not_needed("a function with an axis parameter is given batches"),),
    ("batch", "pre_dispatch"): (_not_needed("memory is bounded without it"),),
    ("verbose",): (_not_needed("long work shows a progress bar by itself"),),
    ("bootstrap_result",): (("method", "Call the earlier result's interval method."),),
    ("func", "statfunction"): (_use("statistic"),),
    ("extra_kwargs",): (("statistic", "Bind them to the function with functools.partial."),),
    ("alpha",): (_use("confidence_level", 0.95, " for an alpha of 0.05"), _use("lam")),
    ("size", "level", "conf_level", "confidence", "ci"): (_use("confidence_level", 0.95),),
    ("tail", "tails"): (_use("alternative"),),
    ("block_size", "block_length"): (_use("block"), _use("length")),
    ("missing", "dropna"): (_use("nan_policy", "omit", " to drop incomplete rows"),),
    ("pos_label",): (_use("positive"),),
    ("endog", "y_true"): (_use("y"), *_TO_FIT),
    ("exog",): (_use("X"), *_TO_FIT),
    ("y_pred", "y_score", "y_prob"): (_use("predictions"),),
    ("formula",): (
        _use("model", "y ~ x"),
        _use("statistic", "y ~ x"),
        *_of_models('A formula needs GLM, as in GLM("y ~ x").'),
    ),
    ("data",): (_use("X"), *_TO_FIT),
    ("weights", "w"): (_use("weights"), *_ROW_WEIGHTS),
    ("fit_intercept", "intercept", "hasconst"): (
        ("family", 'There is an intercept unless the formula leaves it out, as in "y ~ x - 1".'),
        ("degree", 'There is always an intercept. For none, use GLM("y ~ x - 1").'),
    ),
    ("link",): (
        _use("family", more=', which sets the link: logit for "binomial", log for "poisson"'),
    ),
    ("exposure",): (_use("offset", "log(exposure)"),),
    ("C",): (_use("alpha", more=", which is 1 / C"),),
    ("penalty", "lambda_"): (_use("alpha", more=", the size of a ridge penalty"), _use("lam")),
    ("l1_ratio", "L1_wt"): (
        ("alpha", "The penalty is a ridge. For a lasso, take a model from scikit-learn."),
    ),
    ("solver", "max_iter", "maxiter", "tol"): _of_models("Leave it out: the fit needs no tuning."),
    ("normalize", "standardize"): (_use("scale", True),),
    ("s", "spar", "df", "smoothing_factor"): (
        _use("lam", more=", the penalty on roughness, or leave it out to have that chosen"),
    ),
}
_ADVICE = {name: advice for names, advice in FOREIGN.items() for name in names}
# What the results of those libraries call things, and what ours do.
_ATTRIBUTES = {
    ("best_params_",): "best_params",
    ("best_index_",): "best_index",
    ("best_estimator_", "predict", "predict_proba"): "model",
    ("best_score_", "importances_mean", "params", "coef_"): "estimate",
    ("cv_results_",): "to_frame()",
    ("bootstrap_distribution",): "replicates",
    ("conf_int",): "confidence_interval",
    ("bse",): "standard_error",
    ("pvalues", "p_value"): "pvalue",
}
_MISSPELT = 0.8  # by difflib's ratio; at its default of 0.6, sizes would be offered for seed


def checks_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """Have a function or method refuse an unknown keyword with advice. Its signature stays."""
    parameters = [name for name in inspect.signature(function).parameters if name != "self"]
    known, caller = frozenset(parameters), function.__qualname__.removesuffix(".__init__")

    @wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        if not known.issuperset(kwargs):
            unknown = (name for name in kwargs if name not in known)
            raise KeywordError(" ".join(_refusal(caller, name, parameters) for name in unknown))
        return function(*args, **kwargs)

    return checked


def checks_settings(cls: type[T]) -> type[T]:
    """The same for a class's constructor, which may be one that `dataclass` wrote."""
    cls.__init__ = checks_keywords(cls.__init__)  # type: ignore[method-assign]
    return cls


def our_attribute(name: str) -> str | None:
    """What results here call the attribute that another library's results have, if anything."""
    return next((ours for theirs, ours in _ATTRIBUTES.items() if name in theirs), None)


def our_keywords(name: str) -> list[str]:
    """The keywords that may stand for another library's, the likeliest first."""
    uses = (Message(text) for _, text in _ADVICE.get(name, ()) if text.startswith("Use "))
    return [use.parts[1].name for use in uses if isinstance(use.parts[1], Mention)]


def _refusal(caller: str, name: str, parameters: Collection[str]) -> str:
    suited = [text for needs, text in _ADVICE.get(name, ()) if not needs or needs in parameters]
    guesses = [f"Did you mean {it}?" for it in get_close_matches(name, parameters, 1, _MISSPELT)]
    choices = f"It takes {listed(parameters, 30)}." if parameters else "It takes none."
    return f"{caller} has no argument {shown(name)}. {[*suited, *guesses, choices][0]}"
