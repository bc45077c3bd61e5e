"""--plot-kind chooses the curve that --plot saves."""

from pathlib import Path

import pytest

from tests.cli import test_command

run = test_command.run
LINE = "cv data.csv --features x,z --cv 3 --plot-kind precision_recall"


def test_the_curve_is_saved(run):
    run(f"{LINE} --target arm --plot curve.svg")
    assert "<!-- recall -->" in Path("curve.svg").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target arm", "--plot-kind has no meaning without --plot"),
        ("--target arm --plot curve.svg --permutations 9", "no meaning with --permutations"),
        ("--target y --plot curve.svg", "Leave out --plot-kind"),
    ],
)
def test_a_curve_that_would_not_be_drawn_is_refused(run, options, message):
    assert message in run(f"{LINE} {options}", 2).err
