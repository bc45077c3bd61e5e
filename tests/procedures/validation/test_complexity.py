"""rule="1se" knows which of two values is the simpler."""

import pytest
from sklearn.svm import SVC

from refold import EarlyStopped, InputError
from refold.procedures.validation.complexity import complexity


def is_first_simpler(model, name, values):
    (key,) = complexity(model, [{name: value} for value in values], None)
    return key[0] < key[1]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("lasso__alpha", (1, 0.1)),
        ("C", (1, float("inf"))),
        ("l1_ratio", (0.9, 0.1)),
        ("pipeline__pca__n_components", (2, None)),
        ("selectkbest__k", (5, "all")),
        ("model__n_estimators", (10, 100)),
        ("max_iter", (10, 100)),
        ("iterations", (10, 100)),
        ("num_leaves", (4, 31)),
        ("max_leaves", (4, 0)),
        ("max_leaf_nodes", (4, None)),
        ("model__max_depth", (3, -1)),
        ("min_child_samples", (50, 5)),
        ("reg_param", (0.5, 0)),
        ("shrinkage", (0.1, None)),
        ("gamma", (0.01, 1)),
    ],
)
def test_known_parameters(name, values):
    assert is_first_simpler(SVC(), name, values) and not is_first_simpler(SVC(), name, values[::-1])


def test_gamma_is_a_penalty_in_xgboost():
    model = EarlyStopped(pytest.importorskip("xgboost").XGBRegressor())
    assert is_first_simpler(model, "gamma", (1, 0))


def test_a_share_of_the_rows_is_not_taken_for_a_small_count():
    with pytest.raises(InputError, match="mixes counts and shares"):
        is_first_simpler(SVC(), "min_samples_leaf", (0.3, 5))
