"""The contract of every kind of estimate: what its record declares is what its result shows."""

from typing import get_args

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsRegressor

from refold import InputError, Linear, compare, cross_validate
from refold.data.choices import CVName
from refold.procedures.validation.kinds import KINDS

X, NOISE = np.random.default_rng(0).normal(size=(2, 40))
Y = X + NOISE

SCHEMES = {
    "optimism": "corrected for optimism on",
    "loo": "leave-one-out",
    "gcv": "generalised cross-validation",
    "oob": "out of bag",
    ".632": "the .632 rule on",
    ".632+": "the .632+ rule on",
}


def is_refused(**options):
    try:
        cross_validate(Linear(), X, Y, **options)
    except InputError:
        return True
    return False


def test_every_word_that_cv_takes_has_a_kind():
    assert set(KINDS) == set(get_args(CVName))


@pytest.mark.parametrize("cv", KINDS)
def test_the_result_follows_the_record(cv):
    kind, result = KINDS[cv], cross_validate(Linear(), X, Y, cv=cv, rng=0)
    assert SCHEMES[cv] in result.scheme
    for held_out in result.confidence_interval, result.fold_scores, result.predictions:
        assert (held_out is not None) == kind.holds_out
    if kind.fitted_to:
        assert result.interval_for.endswith(kind.fitted_to)


@pytest.mark.parametrize("cv", KINDS)
def test_options_are_refused_where_the_record_says_that_they_have_no_effect(cv):
    kind = KINDS[cv]
    assert is_refused(cv=cv, n_resamples=5) == (not kind.out_of_bag)
    assert is_refused(cv=cv, strata=X > 0) == kind.ignores_strata
    assert is_refused(cv=cv, confidence_level=0.9) == (not kind.holds_out)
    if not kind.holds_out:
        with pytest.raises(InputError, match="no intervals to compare"):
            compare({"a": Linear(), "b": Linear(degree=2)}, X, Y, cv=cv)


@pytest.mark.parametrize(
    "cv", [name for name, kind in KINDS.items() if kind.out_of_bag and not kind.measures_optimism]
)
def test_a_blend_gives_the_out_of_bag_error_its_weight(cv):
    model, options = KNeighborsRegressor(1), {"n_resamples": 10, "rng": 0}
    blended, held_out = (
        cross_validate(model, X[:, None], Y, cv=name, **options).estimate for name in (cv, "oob")
    )
    # One neighbour has an apparent error of 0. The weights are Efron and Tibshirani's (1997).
    overfitting = held_out / np.mean(np.subtract.outer(Y, Y) ** 2)
    weights = {"oob": 1, ".632": 0.632, ".632+": 0.632 / (1 - 0.368 * overfitting)}
    assert blended == pytest.approx(weights[cv] * held_out)
