"""The command words the library's messages with its own options and the file's lines."""

from types import SimpleNamespace

import pytest
from typer.main import get_command

from refold.cli.app import app
from refold.cli.messages import for_command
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
