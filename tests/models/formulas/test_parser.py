"""Formulas mean what they do in R, and any text gives a fit or a plain refusal."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refold import GLM, InputError

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"y": RNG.uniform(1, 2, 40), "x": RNG.normal(size=40)})
TABLE = TABLE.assign(z=RNG.uniform(1, 2, 40), a=list("pqrs") * 10, g=np.arange(40.0) % 3)
TABLE["net pay"] = RNG.normal(size=40)


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("y ~ z:x + x", "intercept; x; z:x"),
        ("y~x*z-x:z", "intercept; x; z"),
        ("y ~ x + x + I(x) + `x`", "intercept; x"),
        ("y ~ -1 + x", "x"),
        ("y ~ x + -1", "x"),
        ("y ~ 0 + C(g)", "g[0]; g[1]; g[2]"),
        ("y ~ C(g, ref=2) + C(a, ref='s')", "intercept; g[0]; g[1]; a[p]; a[q]; a[r]"),
        ("y ~ 1", "intercept"),
        ("log(y) ~ . - a", "intercept; x; z; g; net pay"),
        ("I(y - z) ~ . | a + g", "x; net pay"),
        ("y ~ . - a - x - g + offset(log(z))", "intercept; net pay"),
        ("y ~ (x + z + g)^2 - x:z", "intercept; x; z; g; x:g; z:g"),
        ("y ~ abs(`net pay`):I(z > 1.5)", "intercept; abs(net pay):I(z > 1.5)"),
        (
            "y ~ clip(x, -1, 1) + poly(z, 2)",
            "intercept; clip(x, -1, 1); poly(z, 2)[1]; poly(z, 2)[2]",
        ),
        ("y ~ I(a == 'p' or a == ')|~,')", "intercept; I(a == 'p' or a == ')|~,')"),
        ("y ~ I(x > 0):C(g) | a", "I(x > 0):g[0]; I(x > 0):g[1]; I(x > 0):g[2]"),
    ],
)
def test_columns_and_their_names(formula, names):
    assert GLM(formula)._learned_matrix(TABLE).names == tuple(names.split("; "))


def test_terms_know_their_columns_and_what_they_contain():
    x, a, both = GLM("y ~ x * a")._learned_matrix(TABLE).terms
    assert [term.columns.tolist() for term in (x, a, both)] == [[1], [2, 3, 4], [5, 6, 7]]
    assert both.contains(x) and both.contains(a) and not x.contains(a) and not x.contains(x)


def test_what_is_learned_comes_from_the_fit_and_not_from_new_rows():
    model = GLM("y ~ scale(x):z + poly(z, 2):x + bs(`net pay`, df=5) + C(g)").fit(TABLE)
    np.testing.assert_allclose(model.predict(TABLE[5:6]), model.predict(TABLE)[5:6])


def test_dates_are_the_same_levels_in_any_rows():
    days = pd.to_datetime(["2024-01-01 00:00", "2024-01-02 00:00", "2024-01-02 06:30"])
    rows = TABLE.assign(day=days[TABLE.g.astype(int)])
    for formula in ("y ~ C(day)", "y ~ 1 | day"):
        found = GLM(formula).fit(rows).predict(rows[:1])[0]
        assert found == pytest.approx(rows.y[rows.g == 0].mean())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y + x", "it has no ~"),
        ("y ~", "it ends where a column"),
        ("y ~ x +* z", "character 8 has '*'"),
        ("y ~ 2 * x", "Arithmetic goes inside I()"),
        ("y ~ net pay", "between backticks"),
        ("y + z ~ x", "where ~ should come"),
        ("y ~ x^2", "write I(x^2)"),
        ("y ~ x | g | a", "character 11 has '|'"),
        ("y ~ x | bs(z)", "cannot be a fixed effect"),
        ("y ~ x + y", "on both sides"),
        ("y ~ x - zz", "Did you mean 'z'"),
        ("y ~ 0", "nothing on the right"),
        ("y ~ log(x", "never closed"),
        ("y ~ np.log(z)", "Did you mean 'log'"),
        ("y ~ I(x - mean(x))", "'mean' is not a function of formulas"),
        ("y ~ I(scale(x)^2)", "must stand around a whole term"),
        ("scale(y) ~ x", "cannot be inside scale()"),
        ("y ~ bs(x, dof=4)", "bs cannot take 'dof=4'"),
        ("y ~ bs(x, df=2)", "from 3 to"),
        ("y ~ poly(g, 3)", "only 3 different values"),
        ("y ~ C(a, ref='t')", "no row has that level"),
        ("y ~ scale(a)", "must hold numbers"),
        ("y ~ a + C(a)", "Keep just one"),
        ("y ~ x * offset(z)", "added on its own"),
        ("y ~ " + "*".join(f"c{n}" for n in range(40)), "past the limit"),
        ("y ~ " + "(" * 5000 + "x" + ")" * 5000, "past the limit"),
        ("y ~ x + (1 | g)", "name the sites as groups"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_is_refused_with_its_remedy(formula, message):
    with pytest.raises(InputError) as refusal:
        GLM(formula).fit(TABLE)
    assert message in str(refusal.value)


@pytest.mark.parametrize("shape", ["{}", "I({})", "{{{}}}", "C(x, {})", "`{}`", "x | {}"])
def test_nothing_is_run_as_python(shape, tmp_path):
    witness = tmp_path / "witness"
    with pytest.raises(InputError):
        GLM("y ~ " + shape.format(f"open('{witness}', 'w')")).fit(TABLE)
    assert not witness.exists()


FACTORS = ["x", "z", "a", "C(g)", ".", "1", "0", "`net pay`", "log(z)", "bs(x, 4)", "scale(g)"]
WORDS = [*FACTORS, *"+-*:/^|~(),=`'", "poly(", "bs(", "C(", "I(", "offset(", "knots=", "[2]", "2"]
SUMS = st.recursive(
    st.sampled_from(FACTORS),
    lambda parts: (
        st.builds("({} {} {})".format, parts, st.sampled_from("+-*:/"), parts)
        | st.builds("{} {} {}".format, parts, st.sampled_from("+-*:/|"), parts)
        | st.builds("{}^2".format, parts)
    ),
    max_leaves=5,
)
SETTINGS = st.sampled_from(["0", "2", "1e999", "2.5", "'p'", "True", "[1, 1e999]", "df=4", "raw=1"])
CALLS = st.builds(
    "{}({}, {})".format,
    st.sampled_from(["poly", "bs", "C", "scale", "clip"]),
    st.sampled_from(["x", "a", "g > 0", "1", "'p'", "", "+a"]),
    st.lists(SETTINGS, min_size=1, max_size=3).map(", ".join),
)


@settings(max_examples=500)
@given(
    st.sampled_from(["y ~ ", "y ~ ", "y ~ ", "I(y > 1.5) ~", ""]),
    SUMS | CALLS | st.lists(st.sampled_from(WORDS), max_size=8).map("".join) | st.text(max_size=8),
)
def test_any_text_gives_a_fit_or_an_input_error(left, right):
    with contextlib.suppress(InputError):
        assert np.isfinite(GLM(left + right).fit(TABLE).predict(TABLE)).all()
