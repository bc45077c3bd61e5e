"""The command words the library's messages with its own options and the file's lines."""

import ast
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.main import get_command

import refold
from refold.cli.app import app
from refold.cli.invocation import OPTION_NAMES, for_command
from refold.data.errors import InputError, as_given, in_column
from refold.data.messages import keyword, row_numbers

OPTIONS = {
    parameter.name: parameter.opts[0]
    for command in get_command(app).commands.values()
    for parameter in command.params
}
SHEET = SimpleNamespace(n_rows=100, unit="line", line_of=lambda row: row + 2)
HOSTILE = 'cv="loo" in row 3'

WORDED = [
    (f"Use {keyword('cv', 4)} or {keyword('cv', 'loo')}.", "Use --cv 4 or --cv loo."),
    (f"Give {keyword('paired', True)}.", "Give --paired."),
    (f"Give {keyword('studentize', False)}.", "Give --no-studentize."),
    (f"Give {keyword('groups', ['firm', 'year'])}.", "Give --groups firm,year."),
    (f"Say {keyword('simpler', {'k': 'low'})}.", "Say --simpler k=low."),
    (f"{as_given('metric', ['10%', 2])} is bad.", "--metric 10%,2 is bad."),
    (f"{as_given('rng', -1)} is no seed.", "--seed -1 is no seed."),
    (f"{as_given('baseline', 'a, b')} is unknown.", "--baseline 'a, b' is unknown."),
    (f"Give {keyword('repeats', 3, text='cv=KFold(5, repeats=3)')}.", "Give --repeats 3."),
    (f"{as_given('alpha', 2)} has no option.", "alpha=2 has no option."),
    (f"{keyword('X')} is too wide for {keyword('X')}.", "The data is too wide for the data."),
    (f"See {row_numbers([3], say_origin=True)}.", "See line 5."),
    (f"See {row_numbers(range(9))}.", "See lines 2, 3, 4, 5, 6, ...."),
    (f"See {row_numbers([100])}.", "See row 100."),
    (f"{in_column(keyword('by'), HOSTILE)} is bad.", f"--by (column '{HOSTILE}') is bad."),
    (f"The sample {HOSTILE} is empty.", f"The sample {HOSTILE} is empty."),
]


@pytest.mark.parametrize(("text", "expected"), WORDED, ids=[pair[1] for pair in WORDED])
def test_arguments_become_options_and_rows_become_lines(text, expected):
    assert for_command(InputError(text).message, OPTIONS, SHEET) == expected


ARGUMENTS = "|".join(sorted({*OPTIONS, *OPTION_NAMES, "X"} - {"file", "model", "settings"}))
COMPOUND = "|".join(name for name in ARGUMENTS.split("|") if "_" in name)
# Many arguments are also plain words, so those count only where a sentence names an argument.
SPELLED = re.compile(
    rf"(?<![\w(])(?:{ARGUMENTS})="
    rf"|(?<![\w.(])(?:{COMPOUND})\b"
    rf"|^(?:{ARGUMENTS}) (?:has|is|are|holds|must|needs|serves|names|compares|cannot|\(column)\b"
    rf"|(?:[Ll]eave out| with| beside) (?:{ARGUMENTS})[.,:]"
    r"|\bin rows? \{\}"
)
# Parts of messages that the command cannot show, or in which the word is no argument.
EXEMPT = (
    "This statistic relates two columns",  # these three are about a tuple of samples
    "by cannot be used with a tuple",
    "The samples have equal lengths",
    "takes one column of texts",  # these two are about models that the command has no name for
    "has no coefficients",
    "cannot be fitted with weights",
    "scale is not True or False",  # these two are about a model's parameters
    "has positive=True",
    "where=before > 0",  # these four are about expressions, which the command spells alike
    "where=site == 1",
    "where= comes last",
    "takes no condition",
    "initial-scale",  # the markup of a saved page
)


def texts_in(node):
    """The strings under a node, with {} for fields, but for docstrings and the text of a tag."""
    if isinstance(node, ast.JoinedStr):
        yield node, "".join(v.value if isinstance(v, ast.Constant) else "{}" for v in node.values)
        children = [value for value in node.values if not isinstance(value, ast.Constant)]
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node, node.value
        children = []
    elif (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)) or (
        isinstance(node, ast.Call) and getattr(node.func, "id", None) == "keyword"
    ):
        children = []
    else:
        children = ast.iter_child_nodes(node)
    for child in children:
        yield from texts_in(child)


def spelled_in(source):
    """The strings that spell an argument or a row, where a tag should stand."""
    return [
        (node, text)
        for node, text in texts_in(ast.parse(source))
        if not text.isidentifier() and SPELLED.search(text)
    ]


@pytest.mark.parametrize(
    "source",
    [
        "raise InputError('Use cv=\"loo\".')",
        "raise InputError(f'cv={shown(cv)} is unknown.')",
        "raise InputError('strata has no effect here.')",
        "notes.append('Raise n_resamples for a better answer.')",
        "raise InputError(f'It is negative in row {row}.')",
    ],
)
def test_search_finds_a_spelled_argument(source):
    assert spelled_in(source)


def test_no_message_spells_an_argument_in_python():
    package = Path(refold.__file__).parent
    found = [
        f"{path.relative_to(package)}:{node.lineno}: {text}"
        for path in sorted(package.rglob("*.py"))
        if path.relative_to(package).parts[0] != "cli"
        for node, text in spelled_in(path.read_text(encoding="utf-8"))
        if not any(part in text for part in EXEMPT)
    ]
    assert not found, "Use the tags of refold.data.messages in:\n" + "\n".join(found)
