"""Errors and notes read as plain text, and keep the arguments and rows that they name."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from joblib import Parallel, delayed

import refold
from refold.data.errors import as_given, shown
from refold.data.messages import ROWS, Mention, Message, keyword, row_numbers, tagged

TEXT = (
    "data has a missing value in row 1 (counting from 0). "
    'Fill it in, or drop such rows with nan_policy="omit".'
)
REFERENCES = [
    Mention("data", "data", None),
    Mention("row 1 (counting from 0)", ROWS, [1]),
    Mention('nan_policy="omit"', "nan_policy", "omit"),
]


def references(message):
    return [part for part in message.parts if not isinstance(part, str)]


def refusal():
    with pytest.raises(refold.InputError) as caught:
        refold.bootstrap([1.0, np.nan, 3.0])
    return caught.value


@pytest.mark.parametrize(
    "passed_on",
    [
        lambda error: error,
        copy.deepcopy,
        lambda error: pickle.loads(pickle.dumps(error)),
        lambda error: refold.InputError(tagged(error)),
    ],
    ids=["raised", "copied", "pickled", "quoted"],
)
def test_error_keeps_its_text_and_fields(passed_on):
    error = passed_on(refusal())
    assert str(error) == TEXT and error.args == (TEXT,)
    assert repr(error) == f"InputError({TEXT!r})"
    assert references(error.message) == REFERENCES


def test_error_from_a_worker_keeps_its_fields():
    with pytest.raises(refold.InputError) as caught:
        Parallel(n_jobs=2)([delayed(refold.bootstrap)([1.0, np.nan, 3.0])])
    assert references(caught.value.message) == REFERENCES


@given(st.text())
def test_any_text_stays_as_it_is(text):
    assert str(refold.InputError(text)) == text
    assert Message(f"{text} {as_given('by', text)}") == f"{text} by={shown(text)}"


@pytest.mark.parametrize(
    ("tag", "text"),
    [
        (keyword("groups"), "groups"),
        (keyword("cv", np.int64(3)), "cv=3"),
        (keyword("paired", False), "paired=False"),
        (keyword("groups", ["firm", "år"]), 'groups=["firm", "år"]'),
        (as_given("cv", None), "cv=None"),
        (as_given("cv", refold.KFold(3)), f"cv={refold.KFold(3)!r}"),
        (row_numbers(np.arange(5)), "rows 0, 1, 2, 3, 4"),
        (row_numbers(np.arange(6)), "rows 0, 1, 2, 3, 4, ..."),
    ],
)
def test_tags_read_as_python(tag, text):
    assert Message(tag) == text
