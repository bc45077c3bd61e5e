"""The loop that fits many models, and the reading of their outputs."""

import numpy as np
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression, Ridge

from refold import InputError
from refold.data.messages import keyword
from refold.models.adapter.fitting import dataset_for
from refold.models.adapter.many_fits import Failure, Refitter, fit_many
from refold.models.adapter.predictor import Predictor

X = np.arange(12.0)[:, np.newaxis]
DATA = dataset_for([Ridge()], X, X[:, 0] ** 2, nan_policy="raise")


@pytest.mark.parametrize("on_threads", [False, True])
def test_fits_come_in_order_and_leave_the_template_unfitted(on_threads):
    refitter = Refitter(Ridge(0), seed=0)

    def slope(first):
        return refitter.fit(DATA, np.array([first, first + 1])).coef_[0]

    slopes = fit_many(slope, 11, n_jobs=2 if on_threads else 1, on_threads=on_threads)
    assert list(slopes) == pytest.approx(2 * np.arange(11) + 1)
    assert not hasattr(refitter.template, "coef_")


def test_parameters_are_checked_until_a_fit_succeeds():
    broken, sound = Refitter(Ridge(-1), seed=0), Refitter(Ridge(), seed=0)
    for _ in range(2):
        assert "'alpha' parameter" in str(broken.attempt(broken.fit, DATA))
    configs = [sound.attempt(sklearn.get_config) for _ in range(2)] + [sklearn.get_config()]
    assert [config["skip_parameter_validation"] for config in configs] == [False, True, False]


def test_only_tolerated_errors_become_failures():
    def fail(error):
        raise error

    refitter = Refitter(Ridge(), seed=0)
    assert isinstance(refitter.attempt(fail, ValueError(), tolerated=ValueError), Failure)
    with pytest.raises(KeyError):
        refitter.attempt(fail, KeyError(), tolerated=ValueError)
    with pytest.raises(MemoryError):
        refitter.attempt(fail, MemoryError())


def test_outputs_have_a_column_for_a_class_that_the_model_never_saw():
    model = LogisticRegression().fit(X, np.repeat(["a", "c"], 6))
    predictor = Predictor(model, np.array(["a", "b", "c"]))
    assert predictor.values(X).tolist() == [0] * 6 + [2] * 6
    np.testing.assert_equal(predictor.votes(X), np.eye(3)[[0] * 6 + [2] * 6])
    np.testing.assert_equal(predictor.probabilities(X), np.insert(model.predict_proba(X), 1, 0, 1))
    decisions = model.decision_function(X)
    np.testing.assert_equal(predictor.margins(X), np.c_[-decisions, [-np.inf] * 12, decisions])
    with pytest.raises(InputError, match="labels that are not in"):
        Predictor(model, np.array(["a", "b"])).values(X)


def test_a_failure_keeps_the_arguments_that_its_error_names():
    failure = Failure(InputError(f"Leave out {keyword('weights')}."), split=2)
    message = failure.as_error("Ridge").args[0]
    assert str(failure) == "Leave out weights."
    assert message.worded(lambda argument: f"--{argument.name}") == (
        "Ridge failed in split 2. Leave out --weights."
    )
