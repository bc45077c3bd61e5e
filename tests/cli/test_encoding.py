"""The command's indicators, for the models that take only numbers."""

import numpy as np
import pytest

from refold.cli.encoding import Encoding


def column(*cells):
    return {"town": np.array(cells, object)}


@pytest.mark.parametrize(
    ("cells", "has_intercept", "levels"),
    [("abc", True, "bc"), ("abc", False, "abc"), ("ab", False, "b"), ("aa", True, "a")],
)
def test_the_first_level_has_a_column_unless_it_is_implied(cells, has_intercept, levels):
    encoded = Encoding.of(column(*cells), has_intercept, fills=False)(column(*cells))
    assert {name: values.tolist() for name, values in encoded.items()} == {
        f"town[{level}]": [cell == level for cell in cells] for level in levels
    }


def test_a_new_level_is_zero_and_a_missing_one_stays_missing():
    encoding = Encoding.of(column("a", "b"), has_intercept=True, fills=False)
    np.testing.assert_array_equal(encoding(column("b", "new", None))["town[b]"], [1, 0, np.nan])


def test_missing_text_is_a_level_when_gaps_are_filled():
    features = column("a", "b", None)
    encoded = Encoding.of(features, has_intercept=True, fills=True)(features)
    assert list(encoded) == ["town[b]", "town[missing]"]
    np.testing.assert_array_equal(list(encoded.values()), [[0, 1, 0], [0, 0, 1]])
