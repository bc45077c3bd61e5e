"""Other libraries' keywords point to ours, and the check that does so changes nothing else."""

import inspect
import pickle

import pytest
from sklearn.base import clone

import refold
from refold import InputError
from refold.data.keywords import FOREIGN

VERBS = [name for name in refold.__all__ if name.islower() and name != "load_example"]
ESTIMATORS = ["Bagging", "BestSubset", "EarlyStopped", "Tuned", "GLM", "Linear", "SmoothingSpline"]
CHECKED = [*VERBS, *ESTIMATORS, "KFold", "Holdout", "LeaveOneOut", "Rolling", "Blocks"]


@pytest.mark.parametrize(
    ("name", "keyword", "advice"),
    [
        ("cross_validate", "scoring", "Use metric"),
        ("cross_validate", "return_estimator", r'keep=\["models"\]'),
        ("cross_validate", "return_train_score", r'keep=\["train_scores"\]'),
        ("cross_validate", "fit_params", "Use params"),
        ("cross_validate", "shuffle", "splits are shuffled"),
        ("cross_validate", "param_grid", r"Tuned\(model, grid\)"),
        ("cross_validate", "metirc", "Did you mean metric"),
        ("tune", "param_grid", "Use grid"),
        ("tune", "n_iter", "Use n_candidates"),
        ("compare", "sample_weight", "Use weights"),
        ("best_subset", "scoring", "Use criterion"),
        ("learning_curve", "train_sizes", "Use sizes"),
        ("importance", "n_repeats", "Use n_resamples"),
        ("permutation_test_model", "n_permutations", "Use n_resamples"),
        ("permutation_test", "permutation_type", "paired=True"),
        ("bootstrap", "random_state", "Use rng"),
        ("bootstrap", "reps", "Use n_resamples"),
        ("bootstrap", "vectorized", "Leave it out"),
        ("bootstrap", "batch", "Leave it out"),
        ("jackknife", "axis", "each row is one observation"),
        ("bootstrap_model", "cov_type", "Use groups"),
        ("evaluate", "y_pred", "Use predictions"),
        ("KFold", "shuffle", "splits are shuffled"),
        ("KFold", "random_state", "Use rng"),
        ("Holdout", "n_splits", "Use repeats"),
        ("Rolling", "max_train_size", "Use window"),
        ("Rolling", "test_size", "Use horizon"),
        ("Blocks", "block_size", "Use length"),
        ("Tuned", "rng", "Use random_state"),
        ("Bagging", "estimator", "Use model"),
        ("GLM", "fit_intercept", "y ~ x - 1"),
        ("GLM", "link", "Use family"),
        ("GLM", "data", "to the fit method"),
        ("GLM", "freq_weights", "Give sample_weight"),
        ("GLM", "exposure", "Use offset"),
        ("GLM", "C", "Use alpha"),
        ("Linear", "fit_intercept", "always an intercept"),
        ("Linear", "formula", "needs GLM"),
        ("SmoothingSpline", "s", "Use lam"),
        ("SmoothingSpline", "alpha", "Use lam"),
    ],
)
def test_keyword_points_to_ours(name, keyword, advice):
    with pytest.raises(InputError, match=f"{name} has no argument '{keyword}'. .*{advice}"):
        getattr(refold, name)(**{keyword: 1})


def test_every_unknown_keyword_is_answered_at_once():
    with pytest.raises(TypeError, match=r"'shuffle'.*'random_state'"):
        refold.KFold(5, shuffle=True, random_state=0)


@pytest.mark.parametrize("name", ["GLM", "Linear", "SmoothingSpline"])
def test_a_models_fit_names_its_own_keywords(name):
    with pytest.raises(InputError, match=r"'data'. Use X.*'weights'. Use sample_weight"):
        getattr(refold, name)().fit(data=[[1]], weights=[1])


def test_fit_and_split_are_checked_too():
    with pytest.raises(InputError, match=r"'stratify'. Use strata"):
        refold.KFold().split([[1]], stratify=[1])
    with pytest.raises(InputError, match=r"Bagging\.fit has no argument 'sample_weight'. Use weig"):
        refold.Bagging(refold.Linear()).fit([[1]], [1], sample_weight=[1])


@pytest.mark.parametrize("name", CHECKED)
def test_every_public_callable_is_checked_and_keeps_its_face(name):
    public = getattr(refold, name)
    with pytest.raises(InputError, match=r"no argument 'zzz'. It takes"):
        public(zzz=1)
    assert pickle.loads(pickle.dumps(public)) is public and public.__name__ == name
    assert "kwargs" not in inspect.signature(public).parameters


def test_advice_names_real_parameters_and_no_keyword_stands_twice():
    ours = {it for name in CHECKED for it in inspect.signature(getattr(refold, name)).parameters}
    ours |= set(inspect.signature(refold.Linear.fit).parameters)
    assert {needs for advice in FOREIGN.values() for needs, _ in advice} <= ours | {""}
    foreign = [name for names in FOREIGN for name in names]
    assert len(foreign) == len(set(foreign))


def test_estimators_and_splitters_still_copy():
    folds = refold.KFold(3, rng=1)
    tuned = clone(refold.Tuned(refold.Linear(), {"degree": [1]}, cv=folds))
    assert pickle.loads(pickle.dumps(tuned)).get_params()["cv"] == folds
