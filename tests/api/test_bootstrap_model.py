import numpy as np
import pandas as pd
import pytest
import sklearn
from references import for_each
from sklearn.compose import make_column_transformer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from refold import InputError, Linear, bootstrap_model
from refold.shortcuts.linear import resamples

r = np.random.default_rng(0)
X = r.normal(size=(60, 3)) * [1, 100, 1] + [0, 5000, 0]
Y = X @ [1, 0.01, -2] + r.normal(size=60)
GROUPS = r.integers(15, size=60)


class RefittedRidge(Ridge):
    """A subclass, which no shortcut serves."""


def fit_of(entry, **options):
    target, frame = entry.model.split(" ~ ")[0], entry.frame
    model = Linear(degree=len(entry.terms) - 1)
    groups = frame[entry.cluster] if hasattr(entry, "cluster") else None
    return bootstrap_model(
        model, frame[[entry.terms[1]]], frame[target], groups=groups, rng=0, **options
    )


@for_each("regression_bootstrap")
def test_standard_errors_match_r(entry):
    resample = "residual" if entry.scheme == "residual" else "pairs"
    result = fit_of(entry, resample=resample, n_resamples=10_000)
    assert result.path.startswith("compiled")
    entry.check("se", result.standard_error)


@for_each("regression_limits")
def test_fixed_design_schemes_tend_to_their_closed_forms(entry):
    schemes = {"se_residual_limit": "residual", "se_hc0": "wild", "se_cr0": "wild"}
    for key in schemes.keys() & entry.values.keys():
        result = fit_of(entry, resample=schemes[key], n_resamples=300_000, method="normal")
        entry.check("coef", result.estimate)
        np.testing.assert_allclose(result.standard_error, entry.values[key], rtol=5 / 600_000**0.5)


@for_each("logistic_bootstrap")
def test_logistic_regression_matches_r(entry):
    model, count = LogisticRegression(C=np.inf, solver="newton-cholesky"), 400
    result = bootstrap_model(
        model, entry.frame, "default", n_resamples=count, method="normal", rng=0
    )
    assert result.names == ("intercept", "balance", "income")
    spread = np.sqrt(1 / count + 1 / entry.tolerance["reference_resamples"])
    allowed = 5 * np.array(entry.tolerance["unit_sd"]["se"]) * spread
    assert (np.abs(result.standard_error - entry.values["se"]) <= allowed).all()


@pytest.mark.parametrize("alpha", [0, 7.0])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"groups": GROUPS, "weights": GROUPS + 1.0},
        {"groups": [GROUPS, np.arange(60) % 7]},
        {"block": 4},
        {"resample": "residual", "strata": GROUPS % 2},
        {"resample": "residual", "block": 4},
        {"resample": "wild", "groups": GROUPS, "weights": GROUPS + 1.0},
    ],
)
def test_compiled_coefficients_equal_refitting(options, alpha):
    models = Linear(alpha), RefittedRidge(alpha, solver="svd")
    compiled, general = (
        bootstrap_model(own, X, Y, n_resamples=30, rng=0, **options) for own in models
    )
    assert compiled.path.startswith("compiled") and general.path.startswith("general")
    np.testing.assert_allclose(compiled.replicates, general.replicates, rtol=1e-8)
    # Refitting cannot reweight a stratum in the jackknife, and is corrected to first order.
    rtol = 1e-3 if "strata" in options else 1e-7
    np.testing.assert_allclose(compiled.confidence_interval, general.confidence_interval, rtol=rtol)


def test_the_route_for_large_designs_gives_the_same_replicates(monkeypatch):
    expected = bootstrap_model(Linear(degree=2), X, Y, groups=GROUPS, n_resamples=50, rng=0)
    monkeypatch.setattr(resamples, "_FEATURES_BYTES", 0)
    found = bootstrap_model(Linear(degree=2), X, Y, groups=GROUPS, n_resamples=50, rng=0)
    np.testing.assert_allclose(found.replicates, expected.replicates, rtol=1e-7)
    np.testing.assert_allclose(found.confidence_interval, expected.confidence_interval, rtol=1e-7)


@pytest.mark.parametrize(("rare", "lost"), [("z", [2]), ("a", [0, 1, 2])])
def test_coefficients_keep_their_meaning_when_a_rare_level_is_missing(rare, lost):
    frame = pd.DataFrame({"kind": [rare] + ["b", "c"] * 29 + ["b"], "x": X[:, 0]})
    encoder = make_column_transformer(
        (OneHotEncoder(drop="first"), ["kind"]), remainder="passthrough"
    )
    models = Linear(), make_pipeline(Linear()), make_pipeline(encoder, LinearRegression())
    compiled, *others = (bootstrap_model(own, frame, Y, n_resamples=120, rng=0) for own in models)
    assert np.flatnonzero(compiled.n_undefined).tolist() == lost
    assert np.flatnonzero(np.isinf(compiled.confidence_interval.low)).tolist() == lost
    for other in others:
        np.testing.assert_allclose(compiled.replicates, other.replicates, rtol=1e-8)


def test_flipping_signs_cannot_bound_a_coefficient_of_one_row():
    found = bootstrap_model(Linear(), np.c_[X, np.arange(60) == 0], Y, resample="wild", rng=0)
    assert np.isinf(found.confidence_interval.high).tolist() == [False] * 4 + [True]


def test_a_statistic_reads_anything_off_a_seeded_fit():
    def found(n_jobs):
        model, read = DecisionTreeRegressor(max_features=1), lambda fit: fit.feature_importances_
        return bootstrap_model(model, X, Y, statistic=read, n_resamples=20, rng=0, n_jobs=n_jobs)

    np.testing.assert_allclose(found(1).replicates.sum(axis=1), 1)
    np.testing.assert_array_equal(found(1).replicates, found(2).replicates)


@pytest.mark.parametrize(
    ("model", "features", "options", "message"),
    [
        (DecisionTreeRegressor(), X, {}, "has no coefficients"),
        (Linear(), np.c_[X, 2 * X[:, 0]], {}, "'x0', 'x3' cannot be told apart"),
        (Linear(), X, {"resample": "residual", "groups": GROUPS}, '"pairs" or "wild"'),
        (Linear(), X, {"resample": "wild", "time": range(60)}, "series"),
        (Linear(), X, {"resample": "wild", "method": "bca"}, "not valid here"),
        (Linear(), r.normal(size=(60, 59)), {"resample": "wild"}, "fits all 60 rows exactly"),
        (LogisticRegression(), X, {"resample": "wild"}, "no residuals"),
        (Linear(), X, {"resample": "wild", "strata": GROUPS % 2}, "strata has no effect"),
        (Linear(), X, {"groups": GROUPS, "time": range(60)}, r'groups=\["firm", "year"\]'),
        (KernelRidge(kernel="precomputed"), X @ X.T, {}, 'precomputed.*kernel="linear"'),
    ],
)
def test_what_cannot_be_done_is_refused(model, features, options, message):
    with pytest.raises(InputError, match=message):
        bootstrap_model(model, features, (Y > 50).astype(int), **options)


def test_weights_that_the_model_declines_are_refused():
    with sklearn.config_context(enable_metadata_routing=True):
        model = Linear().set_fit_request(sample_weight=False)
        with pytest.raises(InputError, match="set_fit_request"):
            bootstrap_model(model, X, Y, weights=GROUPS + 1.0)
