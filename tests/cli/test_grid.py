"""The values of --set and --grid."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refold import InputError
from refold.cli import grid


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1:4", [1, 2, 3, 4]),
        ("-1:4:2", [-1, 1, 3]),
        ("0.1:0.3:0.1", [0.1, 0.2, 0.3]),
        ("log:0.01:100:5", [0.01, 0.1, 1.0, 10.0, 100.0]),
        ("2:3, 8,None", [2, 3, 8, None]),
        ("true,sqrt,1e-3", [True, "sqrt", 0.001]),
        ("__import__('os')", ["__import__('os')"]),
    ],
)
def test_grid_values_and_their_types(text, values):
    assert repr(grid.grid([f"a={text}"])) == repr({"a": values})


@pytest.mark.parametrize(
    "text",
    [
        *("a", "a=", "=1", "a=1,b=2", "a=1,,2", "a=1:", "a=4:1", "a=1:2:0", "a=x:y"),
        *("a=0.01:100", "a=log:0:1", "a=log:1:2:1", "a=1:1e99", "a=0:1:1e-99", "a=log:1:2:1e99"),
    ],
)
def test_bad_grid_is_refused(text):
    with pytest.raises(InputError, match="--grid"):
        grid.grid([text])


PIECES = ["log", ":", ":", ",", "=", ".", "-", "e", "0", "1", "9", "1e99", "9" * 40, "inf", "nan"]


@settings(max_examples=400)
@given(st.text() | st.lists(st.sampled_from(PIECES), max_size=9).map("".join))
def test_any_text_gives_plain_values_or_an_input_error(text):
    try:
        values = [*grid.settings([f"a={text}"]).values(), *grid.grid([f"a={text}"])["a"]]
    except InputError:
        return
    assert all(isinstance(value, int | float | str | None) for value in values)
