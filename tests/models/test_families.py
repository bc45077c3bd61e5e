"""Every model family's declared properties, against what a fitted model of that family does."""

import numpy as np
import pytest
from sklearn import linear_model, svm, tree
from sklearn.base import clone, is_classifier

from refold import GLM, Linear
from refold.models.coefficients.parameters import design_matrix, parameters, penalty
from refold.models.families import MODEL_FAMILIES, ModelFamily, family_of

# A model of each family, its penalty, and whether its likelihood can lack a maximum.
EXAMPLES = {
    "refold.Linear": (Linear(alpha=2, degree=2), "alpha=2", False),
    "refold.GLM": (GLM(family="poisson", alpha=2), "alpha=2", True),
    "sklearn.BayesianRidge": (linear_model.BayesianRidge(), "by a prior", False),
    "sklearn.ARDRegression": (linear_model.ARDRegression(), "by a prior", False),
    "sklearn.LogisticRegression": (linear_model.LogisticRegression(C=np.inf), None, True),
    "sklearn.LogisticRegressionCV": (linear_model.LogisticRegressionCV(Cs=[2], cv=2), "C=2", True),
    "sklearn.PoissonRegressor": (linear_model.PoissonRegressor(), "alpha=1", True),
    "sklearn.TweedieRegressor": (linear_model.TweedieRegressor(power=1.5, alpha=0), None, True),
    "sklearn.SVC": (svm.SVC(kernel="linear"), "C=1", False),
    "sklearn.NuSVC": (svm.NuSVC(kernel="linear", nu=0.9), None, False),
    "sklearn.DecisionTreeClassifier": (tree.DecisionTreeClassifier(), None, False),
    "sklearn.DecisionTreeRegressor": (tree.DecisionTreeRegressor(), None, False),
    "sklearn.ExtraTreeClassifier": (tree.ExtraTreeClassifier(), None, False),
    "sklearn.ExtraTreeRegressor": (tree.ExtraTreeRegressor(), None, False),
}
X, Y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) % 4


@pytest.mark.filterwarnings("ignore::FutureWarning")  # of changes to LogisticRegressionCV
@pytest.mark.parametrize("name", MODEL_FAMILIES)
def test_a_family_has_the_properties_that_it_declares(name):
    model, expected_penalty, can_separate = EXAMPLES[name]
    fitted, family = clone(model).fit(X, Y), MODEL_FAMILIES[name]
    assert family_of(fitted) is family
    assert penalty(fitted) == expected_penalty
    assert family.can_separate(fitted) == can_separate
    assert family.has_basis == hasattr(fitted, "basis_")
    assert family.has_formula == hasattr(fitted, "coding_")
    assert family.is_tree == hasattr(fitted, "tree_")
    if family.is_tree:
        return
    linear = design_matrix(fitted, X) @ parameters(fitted).T
    assert family.is_one_vs_one == (linear.shape[1] == 6)  # the pairs of four classes
    if not is_classifier(fitted):
        np.testing.assert_allclose(
            np.exp(linear[:, 0]) if can_separate else linear[:, 0], fitted.predict(X)
        )


@pytest.mark.parametrize(
    ("model", "mean"),
    [
        (linear_model.LogisticRegression(C=0.1, tol=1e-10), lambda fit: fit.predict_proba(X)[:, 1]),
        (linear_model.PoissonRegressor(alpha=0.1, tol=1e-10), lambda fit: fit.predict(X)),
        (GLM(family="poisson", alpha=3), lambda fit: fit.predict(X)),
    ],
)
def test_the_weight_of_the_penalty_balances_the_gradient_of_the_likelihood(model, mean):
    fitted = clone(model).fit(X, Y % 2)
    weight = family_of(fitted).penalty_weight(fitted, len(X))
    np.testing.assert_allclose(weight * fitted.coef_.ravel(), (Y % 2 - mean(fitted)) @ X, rtol=1e-4)


def test_a_subclass_joins_its_family_unless_it_is_a_tree():
    class MyLinear(Linear):
        pass

    class MyTree(tree.DecisionTreeRegressor):
        pass

    assert family_of(MyLinear()).has_basis
    assert family_of(MyTree()) == ModelFamily()


@pytest.mark.parametrize(
    ("model", "y", "can_separate"),
    [
        (linear_model.TweedieRegressor(power=0), Y, False),
        (linear_model.SGDClassifier("log_loss", random_state=0), Y % 2, True),
        (linear_model.SGDClassifier("log_loss", random_state=0), Y, False),
        (linear_model.SGDClassifier("hinge", random_state=0), Y % 2, False),
    ],
)
def test_settings_decide_whether_a_model_can_separate(model, y, can_separate):
    assert family_of(model).can_separate(model.fit(X, y)) == can_separate
