"""The design matrix, against scikit-learn's products and against the raw terms themselves."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import PolynomialFeatures

from refold.models.basis import Basis
from refold.models.columns import read_columns

_r = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"a": _r.normal(5, 2, 40), "kind": _r.choice(list("pqr"), 40), "b": _r.normal(-3, 9, 40)}
)
COLUMNS = read_columns(FRAME)
ENCODED = FRAME[["a", "b"]].assign(**{f"kind[{k}]": 1.0 * (FRAME["kind"] == k) for k in "qr"})


@pytest.mark.parametrize("distinct", [False, True])
@pytest.mark.parametrize("degree", [1, 2, 3])
def test_interactions_are_those_of_polynomial_features(degree, distinct):
    basis = Basis.of(COLUMNS).with_interactions(degree, distinct)
    expansion = PolynomialFeatures(degree, interaction_only=distinct).fit(ENCODED)
    assert basis.names == [name.replace(" ", ":") for name in expansion.get_feature_names_out()[1:]]

    working = np.random.default_rng(1).normal(size=1 + len(basis.terms))
    expected = expansion.transform(ENCODED) @ basis.reported(working)
    np.testing.assert_allclose(basis.expand(COLUMNS) @ working[1:] + working[0], expected)


def test_an_unseen_level_in_an_interaction_is_the_average_level():
    basis = Basis.of(COLUMNS).with_interactions(2, distinct=True)
    working = np.random.default_rng(1).normal(size=1 + len(basis.terms))
    working[1 + basis.names.index("kind[q]:kind[r]")] = 0  # no row has both
    rows = pd.DataFrame({"a": 1.0, "kind": ["p", "q", "r", "new"], "b": 2.0})
    *seen, unseen = basis.expand(read_columns(rows)) @ working[1:]
    shares = FRAME["kind"].value_counts(normalize=True).sort_index()
    assert unseen == pytest.approx(shares @ seen)


def test_selecting_columns_keeps_the_terms_made_of_them_alone():
    basis, support = Basis.of(COLUMNS), np.array([False, True, True])
    narrow = basis.select(support)
    assert narrow.names == [name for name in basis.names if not name.startswith("a")]
    np.testing.assert_array_equal(
        narrow.expand(read_columns(FRAME[["kind", "b"]])),
        basis.expand(COLUMNS)[:, support[basis.sources]],
    )


def test_powers_follow_the_order_of_the_columns():
    basis = Basis.of(COLUMNS, degree=3)
    assert basis.names == ["a", "a^2", "a^3", "kind[q]", "kind[r]", "b", "b^2", "b^3"]
    assert basis.sources.tolist() == [0, 0, 0, 1, 1, 2, 2, 2]
    working = np.random.default_rng(1).normal(size=9)
    expected = basis.expand(COLUMNS) @ working[1:] + working[0]
    np.testing.assert_allclose(basis.predict(COLUMNS, working), expected)
    assert basis.up_to(1).names == ["a", "kind[q]", "kind[r]", "b"]
    assert basis.up_to(0).predict(COLUMNS, np.array([7.0])).tolist() == [7] * 40
