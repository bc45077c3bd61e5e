"""The public docstrings are complete, and their examples give what they show."""

import ast
import dataclasses
import doctest
import inspect
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest
from sklearn.tree import DecisionTreeClassifier

import refold
from refold.data import choices
from refold.inference.methods import METHODS
from refold.results.subsets import CRITERIA
from refold.statistics.contrasts import CONTRASTS

PUBLIC = {name: getattr(refold, name) for name in refold.__all__}
CLASSES = {name: value for name, value in PUBLIC.items() if inspect.isclass(value)}
RESULTS = {name: cls for name, cls in CLASSES.items() if issubclass(cls, refold.Result)}


def methods_of(cls):
    """The public methods that refold defines, as opposed to scikit-learn or Python."""
    for name in dir(cls):
        method = inspect.unwrap(getattr(cls, name, None))
        is_ours = inspect.isfunction(method) and method.__module__.startswith("refold.")
        if is_ours and not name.startswith("_"):
            yield method


FUNCTIONS = {name: value for name, value in PUBLIC.items() if name not in CLASSES}
FUNCTIONS |= {own.__qualname__: own for cls in CLASSES.values() for own in methods_of(cls)}
DOCUMENTED = PUBLIC | FUNCTIONS
# Results are made by refold alone, so they list attributes in place of parameters.
CALLED = {k: v for k, v in DOCUMENTED.items() if k not in (*RESULTS, "Interval", "InputError")}


def section(value, title):
    text = inspect.getdoc(value) or ""
    found = re.search(rf"^{title}\n-+\n(.*?)(?=\n\n|\Z)", text, re.MULTILINE | re.DOTALL)
    return found[1] if found else ""


def entries(value, title):
    """The stated type of each name in a section that has a description beneath it."""
    found = re.findall(r"^(\S.*?) : (.*)\n    \S", section(value, title), re.MULTILINE)
    return {name: kind for names, kind in found for name in names.split(", ")}


def parameters_of(value):
    found = inspect.signature(value).parameters.values()
    return [own for own in found if own.name != "self" and not own.name.startswith("_")]


def words_in(annotation):
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {word for part in get_args(annotation) for word in words_in(part)}


@pytest.mark.parametrize("name", [k for k, v in DOCUMENTED.items() if ">>>" in (v.__doc__ or "")])
def test_example_gives_what_it_shows(name):
    example = doctest.DocTestParser().get_doctest(DOCUMENTED[name].__doc__, {}, name, None, 0)
    outcome = doctest.DocTestRunner(verbose=False).run(example)
    assert outcome.attempted and not outcome.failed


def test_every_public_name_has_an_example():
    assert [name for name, value in PUBLIC.items() if ">>>" not in section(value, "Examples")] == []


def test_every_function_says_what_it_returns():
    assert [name for name, value in FUNCTIONS.items() if not section(value, "Returns")] == []


@pytest.mark.parametrize("name", CALLED)
def test_parameters_are_described_in_order(name):
    expected = [own.name for own in parameters_of(CALLED[name])]
    assert list(entries(CALLED[name], "Parameters")) == expected


@pytest.mark.parametrize("name", CALLED)
def test_stated_defaults_and_choices_are_the_signature_s(name):
    stated = entries(CALLED[name], "Parameters")
    for own in parameters_of(CALLED[name]):
        kind, _, default = stated[own.name].partition(", default ")
        if own.default not in (None, own.empty):
            assert ast.literal_eval(default or "None") == own.default, own.name
        if "{" in kind:
            assert set(re.findall(r'"(.*?)"', kind)) == words_in(own.annotation), own.name


@pytest.mark.parametrize("name", RESULTS)
def test_attributes_of_results_are_described(name):
    cls = RESULTS[name]
    names = [field.name for field in dataclasses.fields(cls)]
    names += [own for own, _ in inspect.getmembers(cls, lambda value: isinstance(value, property))]
    assert set(entries(cls, "Attributes")) == {own for own in names if not own.startswith("_")}


def test_limits_of_an_interval_are_described():
    assert tuple(entries(refold.Interval, "Attributes")) == refold.Interval._fields


def test_whatever_returns_a_result_returns_an_exported_one():
    returned = [inspect.signature(own).return_annotation for own in FUNCTIONS.values()]
    results = {cls for cls in returned if refold.Result in getattr(cls, "__mro__", ())}
    assert results | {refold.Result, refold.BaggingResult} == set(RESULTS.values())


@pytest.mark.parametrize(
    "model",
    [
        refold.Linear(),
        refold.GLM("~ weight"),
        refold.SmoothingSpline(lam=1.0),
        refold.BestSubset(),
        refold.Bagging(DecisionTreeClassifier(), 3, random_state=0),
        refold.Tuned(DecisionTreeClassifier(), {"max_depth": [1, 2]}, cv=2, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_fitted_attributes_are_described(model):
    cars = refold.load_example("auto")
    model.fit(cars[["weight"]], cars["origin"])
    fitted = {name for name in dir(model) if name.endswith("_") and not name.startswith("_")}
    assert set(entries(type(model), "Attributes")) == fitted


def test_every_choice_has_something_behind_it():
    files = Path(refold.__file__).parent.glob("examples/*.csv")
    assert {file.stem for file in files} == set(get_args(choices.ExampleName))
    assert set(METHODS) == set(get_args(choices.IntervalMethod))
    assert set(CONTRASTS) == set(get_args(choices.Contrast))
    assert {"auto", *CRITERIA} == set(get_args(choices.Criterion))
