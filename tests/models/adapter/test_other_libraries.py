"""Models of LightGBM, XGBoost, CatBoost and imbalanced-learn, against scikit-learn's own loops."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from imblearn.ensemble import BalancedRandomForestClassifier
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline as sampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from lightgbm import LGBMClassifier, LGBMRegressor
from lightgbm.basic import _ConfigAliases
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import refold
from refold import InputError
from refold.models.adapter.copies import seeded
from refold.procedures.validation.candidates import candidates_for

pytestmark = pytest.mark.filterwarnings(
    "ignore:X does not have valid feature names", "ignore::FutureWarning"
)

N, FOLDS = 90, KFold(3)
_r = np.random.default_rng(0)
X = pd.DataFrame(_r.normal(size=(N, 3)), columns=list("abc"))
Y = (X.a + X.b**2 + _r.normal(size=N)).to_numpy()
RARE, THREE = (Y > 2).astype(int), np.digitize(Y, [0, 1.5])
WEIGHTS, GROUPS = _r.uniform(0.2, 3, N), np.arange(N) % 15

LIGHT = {"n_estimators": 5, "n_jobs": 1, "verbose": -1, "min_child_samples": 5}
XG = {"n_estimators": 5, "n_jobs": 1}
CAT = {"iterations": 5, "thread_count": 1, "verbose": 0, "border_count": 8}
REGRESSORS = [LGBMRegressor(**LIGHT), XGBRegressor(**XG), CatBoostRegressor(**CAT)]
CLASSIFIERS = [LGBMClassifier(**LIGHT), XGBClassifier(**XG), CatBoostClassifier(**CAT)]
BALANCED = [
    sampling_pipeline(StandardScaler(), SMOTE(k_neighbors=2, random_state=0), LogisticRegression()),
    sampling_pipeline(RandomUnderSampler(random_state=0), LGBMClassifier(**LIGHT)),
    BalancedRandomForestClassifier(3, random_state=0),
]


def kind(value):
    return type(value).__name__ if hasattr(value, "fit") else None


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """CatBoost logs to the working folder when scikit-learn fits it."""
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("model", REGRESSORS, ids=kind)
def test_boosted_regressors_score_as_in_cross_val_score(model, tmp_path):
    holed = X.mask(np.eye(N, 3, dtype=bool))
    result = refold.cross_validate(model, holed, Y, cv=FOLDS)
    assert not list(tmp_path.iterdir())
    expected = cross_val_score(model, holed, Y, cv=FOLDS, scoring="neg_mean_squared_error")
    assert result.fold_scores == pytest.approx(-expected)


@pytest.mark.parametrize("y", [RARE, THREE], ids=["two", "three"])
@pytest.mark.parametrize("model", CLASSIFIERS + BALANCED, ids=kind)
def test_classifiers_score_as_in_cross_val_score(model, y):
    result = refold.cross_validate(model, X, y, cv=FOLDS, metric=["accuracy", "brier"])
    squares = []
    for train, test in FOLDS.split(X):
        shares = clone(model).fit(X.iloc[train], y[train]).predict_proba(X.iloc[test])
        squares.append(np.square(shares - np.eye(y.max() + 1)[y[test]]).sum(axis=1).mean())
    right = cross_val_score(model, X, y, cv=FOLDS)
    brier = np.mean(squares) / (2 if y.max() == 1 else 1)
    assert result.estimate == pytest.approx([right.mean(), brier], rel=1e-6)


@pytest.mark.parametrize("model", REGRESSORS, ids=kind)
def test_weights_reach_the_fit(model):
    result = refold.cross_validate(model, X, Y, cv=FOLDS, weights=WEIGHTS)
    for train, test in FOLDS.split(X):
        fitted = clone(model).fit(X.iloc[train], Y[train], sample_weight=WEIGHTS[train])
        assert result.predictions[test] == pytest.approx(fitted.predict(X.iloc[test]))


@pytest.mark.parametrize(
    "model",
    [
        LGBMRegressor(**LIGHT, min_data_per_group=5),
        XGBRegressor(**XG, enable_categorical=True),
        CatBoostRegressor(**CAT, cat_features=["level"]),
    ],
    ids=kind,
)
def test_categories_reach_the_models_that_take_them(model):
    table = X.assign(level=pd.Categorical(np.array(list("xyz"))[THREE]))
    result = refold.cross_validate(model, table, Y, cv=FOLDS)
    for train, test in FOLDS.split(X):
        fitted = type(model)(**model.get_params()).fit(table.iloc[train], Y[train])
        assert result.predictions[test] == pytest.approx(fitted.predict(table.iloc[test]))


def test_a_model_that_cannot_be_cloned_is_refused_with_the_remedy():
    def pipeline(columns):
        return Pipeline([("model", CatBoostRegressor(**CAT, cat_features=columns))])

    table = X.assign(level=np.array(list("xyz"))[THREE])
    with pytest.raises(InputError, match="give a tuple"):
        refold.cross_validate(pipeline(["level"]), table, Y, cv=FOLDS)
    assert refold.cross_validate(pipeline(("level",)), table, Y, cv=FOLDS).estimate < Y.var()


@pytest.mark.parametrize("prefix", [None, "", "last__"])
@pytest.mark.parametrize(
    ("model", "name", "values"),
    [
        (LGBMRegressor(n_estimators=5, n_jobs=1, verbose=-1), "min_data_in_leaf", [25, 3]),
        (XGBRegressor(**XG), "eta", [0.01, 0.4]),
        (CatBoostRegressor(**CAT), "max_depth", [1, 3]),
    ],
    ids=kind,
)
def test_a_grid_takes_the_names_that_grid_search_takes(model, name, values, prefix):
    full = name if prefix is None else f"last__{name}"
    model = model if prefix is None else Pipeline([("scale", StandardScaler()), ("last", model)])
    result = refold.tune(model, {f"{prefix or ''}{name}": values}, X, Y, cv=FOLDS)
    search = GridSearchCV(model, {full: values}, cv=FOLDS, scoring="neg_mean_squared_error")
    expected = -search.fit(X, Y).cv_results_["mean_test_score"]
    assert expected[0] != expected[1] and result.scores == pytest.approx(expected)
    assert result.model.predict(X) == pytest.approx(search.predict(X))


@pytest.mark.parametrize("model", REGRESSORS, ids=kind)
def test_a_misspelt_name_is_refused_even_where_the_library_would_ignore_it(model):
    with pytest.raises(InputError, match="Did you mean 'learning_rate'"):
        refold.tune(model, {"learing_rate": [0.1, 0.2]}, X, Y)


def test_no_name_of_lightgbm_is_taken_for_a_misspelling():
    names = {name for same in _ConfigAliases._get_all_param_aliases().values() for name in same}
    grids = [{name: 1} for name in sorted(names)]
    for candidate, grid in zip(candidates_for(LGBMRegressor(), grids, 0), grids, strict=True):
        assert grid.items() <= candidate.get_params().items()


def test_no_limit_on_depth_is_not_the_simplest():
    grid = {"max_depth": [-1, 6, 7]}  # trees this small never reach the limits, so all three tie
    model = LGBMRegressor(**LIGHT, num_leaves=4)
    assert refold.tune(model, grid, X, Y, cv=FOLDS, rule="1se").best_params == {"max_depth": 6}


RANDOM = [
    LGBMRegressor(**LIGHT, subsample=0.5, subsample_freq=1),
    XGBRegressor(**XG, subsample=0.5),
    CatBoostRegressor(**CAT),
]


@pytest.mark.parametrize("model", RANDOM[:2], ids=kind)
def test_rng_seeds_a_model_that_has_no_seed(model):
    first, again, other = (refold.cross_validate(model, X, Y, cv=FOLDS, rng=s) for s in (0, 0, 1))
    assert first.estimate == again.estimate != other.estimate


@pytest.mark.parametrize(
    ("model", "name"),
    [(model, "random_state") for model in RANDOM]
    + list(zip(RANDOM, ["random_seed", "seed", "random_seed"], strict=True)),
    ids=kind,
)
def test_a_seed_under_any_name_is_kept_unless_members_must_differ(model, name):
    def predictions(model):
        return model.fit(X, Y).predict(X).tolist()

    model = clone(model).set_params(**{name: 3})
    assert predictions(seeded(model, 0)) == predictions(clone(model))
    first, again, other = (predictions(seeded(model, s, overwrite=True)) for s in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("model", REGRESSORS + CLASSIFIERS + BALANCED[:1], ids=kind)
def test_every_verb_takes_the_model(model):
    y = THREE if is_classifier(model) else Y
    options = {"cv": FOLDS, "rng": 0}
    score = refold.cross_validate(model, X, y, **options).estimate
    tested = refold.permutation_test_model(model, X, y, n_resamples=2, **options)
    compared = refold.compare({"alone": model, "piped": make_pipeline(model)}, X, y, **options)
    assert [tested.estimate, *compared.estimate] == pytest.approx([score] * 3)

    def first_output(fitted):
        return np.ravel(getattr(fitted, "predict_proba", fitted.predict)(X[:1]))[0]

    options = {"statistic": first_output, "n_resamples": 5, "method": "percentile", "rng": 0}
    drawn = refold.bootstrap_model(model, X, y, **options)
    assert drawn.estimate == pytest.approx(first_output(clone(model).fit(X, y)))
    assert drawn.standard_error > 0
    bagged = refold.Bagging(model, 3, random_state=0).fit(X, y)
    members = np.mean([first_output(member) for member in bagged.estimators_])
    assert first_output(bagged) == pytest.approx(members)


@pytest.mark.parametrize("sampler", [RandomOverSampler, RandomUnderSampler])
def test_groups_and_weights_follow_the_rows_through_a_sampler(sampler):
    model = sampling_pipeline(sampler(random_state=0), LogisticRegressionCV(Cs=2, cv=3))
    options = {"groups": GROUPS, "weights": WEIGHTS, "cv": 3, "rng": 0}
    fitted = refold.tune(model, {"fit_intercept": [True]}, X, RARE, **options).model
    rows, last = fitted[0].sample_indices_, fitted[-1]
    assert sorted(np.concatenate([test for _, test in last.cv])) == list(range(len(rows)))
    assert not any(set(GROUPS[rows[train]]) & set(GROUPS[rows[test]]) for train, test in last.cv)
    by_hand = clone(last).fit(X.iloc[rows], RARE[rows], sample_weight=WEIGHTS[rows])
    assert fitted.predict_proba(X) == pytest.approx(by_hand.predict_proba(X))


@pytest.mark.parametrize("steps", [(), (StandardScaler(),)])
def test_coefficients_after_a_sampler_keep_their_names(steps):
    model = sampling_pipeline(*steps, SMOTE(k_neighbors=2, random_state=0), LogisticRegression())
    result = refold.bootstrap_model(model, X, RARE, n_resamples=19, method="percentile", rng=0)
    last = clone(model).fit(X, RARE)[-1]
    assert list(result.names) == ["intercept", *X]
    assert result.estimate == pytest.approx([*last.intercept_, *last.coef_[0]])


def test_rows_that_a_sampler_makes_up_are_refused_only_where_their_design_is_needed():
    smote = SMOTE(k_neighbors=2, random_state=0)
    plain = sampling_pipeline(smote, LogisticRegression())
    searching = sampling_pipeline(smote, LogisticRegressionCV(Cs=2, cv=2))
    for design in ({"groups": GROUPS}, {"time": np.arange(N)}):
        with pytest.raises(InputError, match=r"SMOTE makes new rows.*refold\.Tuned"):
            refold.cross_validate(searching, X, RARE, cv=2, **design)
    with pytest.raises(InputError, match="have no weights"):
        refold.cross_validate(plain, X, RARE, weights=WEIGHTS)

    halves = list(KFold(2).split(X))
    grouped = refold.cross_validate(plain, X, RARE, cv=halves, groups=np.arange(N) // 5)
    assert 1 - grouped.fold_scores == pytest.approx(cross_val_score(plain, X, RARE, cv=halves))
    assert refold.cross_validate(searching, X, RARE, cv="oob", n_resamples=3, rng=0).estimate < 0.5
