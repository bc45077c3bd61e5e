"""Harrell's bootstrap, against R's rms and against a plain loop."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import refold
from refold.cli.app import main
from refold.data.dataset import resolve_dataset
from refold.schemes.resolve import resolve_splits

CARS = refold.load_example("auto").iloc[::3].reset_index(drop=True)
CARS["american"] = (CARS.origin == 1).astype(int)
X, Y = CARS[["mpg", "weight", "acceleration"]].to_numpy() / [8, 800, 3], CARS.american.to_numpy()
OPTIONS = {"cv": "optimism", "rng": 0}


# rms 8.1.1 under R 4.5.3: index.orig and index.corrected of validate(lrm(...), B = 30) and
# validate(ols(...), B = 30), with `sample` replaced so that it gives the samples of seed 0.
@pytest.mark.parametrize(
    ("model", "names", "apparent", "corrected"),
    [
        (
            refold.GLM("american ~ mpg + weight + acceleration + year", "binomial"),
            ["auc", "calibration_slope", "brier"],
            [0.5 + 0.7341437632 / 2, 1, 0.1411216261],
            [0.5 + 0.7036981132 / 2, 0.8826759610, 0.1572288582],
        ),
        (
            "mpg ~ weight + horsepower + acceleration + year",
            ["r2", "mse"],
            [0.8293734992, 10.4076720842],
            [0.8103300507, 11.4216010381],
        ),
    ],
)
def test_it_agrees_with_rms(model, names, apparent, corrected):
    result = refold.cross_validate(model, CARS, metric=names, n_resamples=30, **OPTIONS)
    np.testing.assert_allclose(result.apparent, apparent, rtol=1e-7)
    np.testing.assert_allclose(result.estimate, corrected, rtol=1e-7)
    np.testing.assert_allclose(result.optimism, np.subtract(apparent, corrected), rtol=1e-6)
    assert list(result.to_frame().apparent) == list(result.apparent) and not result.notes


def by_loop(model, score, count, **roles):
    """The apparent score less the mean gap, on the samples of seed 0."""
    splits = resolve_splits("optimism", resolve_dataset(X, Y, **roles), 0, n_bags=count)
    weights, everyone = roles.get("weights"), np.arange(len(Y))

    def scores(train, *tests):
        given = {} if weights is None else {"sample_weight": weights[train]}
        fit = clone(model).fit(X[train], Y[train], **given)
        return [
            score(fit, X[rows], Y[rows], sample_weight=None if weights is None else weights[rows])
            for rows in tests
        ]

    samples = [splits.train(split) for split in range(count)]
    for rows in samples:
        counts = np.bincount(rows, minlength=len(Y))
        if "groups" in roles:
            assert all(np.ptp(counts[roles["groups"] == g]) == 0 for g in set(roles["groups"]))
        if "strata" in roles:
            assert Y[rows].sum() == Y.sum()
    gaps = [np.subtract(*scores(rows, rows, everyone)) for rows in samples]
    return scores(everyone, everyone)[0] - np.mean(gaps)


def whole_model(model, X, y, sample_weight=None):
    return model.score(X, y, sample_weight)


@pytest.mark.parametrize(
    ("metric", "scorer", "roles"),
    [
        ("auc", "roc_auc", {}),
        ("auc", "roc_auc", {"weights": 1 + np.arange(len(Y)) % 3}),
        ("f1", "f1", {"groups": np.arange(len(Y)) // 4}),
        (metrics.matthews_corrcoef, "matthews_corrcoef", {"strata": Y}),
        (whole_model, "accuracy", {}),
    ],
)
def test_any_model_metric_and_design_is_that_of_a_loop(metric, scorer, roles, monkeypatch):
    monkeypatch.setattr("refold.procedures.validation.optimism._AT_ONCE", 4 * len(Y))
    monkeypatch.setattr("refold.procedures.validation.optimism._SCORED_AT_ONCE", 3 * len(Y))
    model = DecisionTreeClassifier(max_depth=2, random_state=0)
    direction = {} if isinstance(metric, str) else {"greater_is_better": True}
    options = {"metric": metric, "n_resamples": 6, **direction, **OPTIONS, **roles}
    expected = by_loop(model, metrics.get_scorer(scorer), 6, **roles)
    assert refold.cross_validate(model, X, Y, **options).estimate == pytest.approx(expected)


def test_compare_and_tune_correct_each_model():
    models = {C: LogisticRegression(C=C, tol=1e-10, solver="newton-cholesky") for C in (0.01, 1)}
    options = {"metric": "brier", "n_resamples": 6, **OPTIONS}
    expected = [-by_loop(m, metrics.get_scorer("neg_brier_score"), 6) for m in models.values()]
    compared = refold.compare({str(C): model for C, model in models.items()}, X, Y, **options)
    tuned = refold.tune(models[1], {"C": list(models)}, X, Y, **options)
    np.testing.assert_allclose([compared.estimate, tuned.scores], [expected] * 2, rtol=1e-6)
    apparent = metrics.brier_score_loss(Y, tuned.model.predict_proba(X)[:, 1])
    assert tuned.apparent == pytest.approx(apparent) == compared.apparent[tuned.best_index]
    assert "apparent" in str(compared) and tuned.path.startswith("GLM shortcut")


def test_a_model_that_memorises_noise_is_not_believed():
    rng = np.random.default_rng(0)
    noise, coins = rng.normal(size=(300, 3)), rng.integers(2, size=300)
    models = {"logistic": LogisticRegression(), "nearest": KNeighborsClassifier(1)}
    result = refold.compare(models, noise, coins, n_resamples=20, **OPTIONS)
    # Its true error is a half, of which the correction finds the share 1 / e.
    assert result.estimate[1] == pytest.approx(0.5 / np.e, abs=0.04)
    assert result.confidence_interval.high[1] > 0.5 and result.pvalue > 0.05
    assert any(note.startswith("nearest: The model fits its training") for note in result.notes)


@pytest.mark.parametrize(
    ("model", "name", "memorising", "smooth"),
    [
        (KNeighborsClassifier(), "n_neighbors", 1, 25),
        (DecisionTreeClassifier(), "max_depth", 99, 1),
    ],
)
def test_a_model_does_not_win_by_memorising(model, name, memorising, smooth):
    # A fifth of the classes are flipped, so the best rule errs in 20% and a recalled row's in 32%.
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 1))
    y = (x[:, 0] > 0) ^ (rng.random(300) < 0.2)
    grid, options = {name: [memorising, smooth]}, {"n_resamples": 20, **OPTIONS}
    tuned = refold.tune(model, grid, x, y, **options)
    assert tuned.best_params == {name: smooth} and "out of bag" in tuned.scheme
    np.testing.assert_allclose(tuned.scores, [0.32, 0.2], atol=0.05)
    assert tuned.apparent == pytest.approx(1 - tuned.model.score(x, y))

    models = {str(value): clone(model).set_params(**{name: value}) for value in grid[name]}
    compared = refold.compare(models, x, y, **options)
    assert compared.estimate[0] < compared.estimate[1] and compared.best == str(smooth)
    assert all("each sample left out" in " ".join(each.notes) for each in (tuned, compared))


def test_time_is_refused_and_other_schemes_have_no_optimism():
    with pytest.raises(refold.InputError, match="optimism"):
        refold.cross_validate(LogisticRegression(), X, Y, time=np.arange(len(Y)), **OPTIONS)
    result = refold.cross_validate(LogisticRegression(), X, Y, cv=3)
    assert result.apparent is None and result.optimism is None


def test_the_command_takes_it(capsys):
    words = "cv example:auto --target mpg --features weight --cv optimism --n-resamples 9 --seed 0"
    with pytest.raises(SystemExit, match="0"):
        main(words.split())
    cars = refold.load_example("auto")[["mpg", "weight"]]
    expected = refold.cross_validate(refold.Linear(), cars, "mpg", n_resamples=9, **OPTIONS)
    assert f"{expected.apparent:.2f}" in capsys.readouterr().out


def test_an_inner_search_can_use_it_and_be_validated_by_it():
    inner = refold.Tuned(LogisticRegression(), {"C": [1e-4, 1]}, cv="optimism")
    result = refold.cross_validate(inner, X, Y, n_resamples=2, **OPTIONS)
    assert result.apparent == pytest.approx(1 - LogisticRegression().fit(X, Y).score(X, Y))
