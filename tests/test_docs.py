"""Every example in the manual runs, and prints what the page shows.

A `text` block directly below an example is its output, and a picture before the next example is
the figure that it draws. REFOLD_WRITE_OUTPUTS=1 rewrites the outputs, and REFOLD_WRITE_IMAGES=1
redraws the pictures.
"""

import io
import os
import re
import shlex
from contextlib import redirect_stderr, redirect_stdout
from decimal import Decimal
from pathlib import Path

import pytest
from matplotlib import pyplot

import refold
from refold.cli.app import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^```.*?^```$", re.MULTILINE | re.DOTALL)
EXAMPLE = re.compile(
    r"^```(?P<language>python|sh)\n(?P<code>.*?)^```$"
    r"(?:\n+```text\n(?P<output>.*?)^```$)?"
    r"(?P<prose>.*?)(?=^```(?:python|sh)$|\Z)",
    re.MULTILINE | re.DOTALL,
)
PICTURE = re.compile(r"!\[[^\]]*\]\(([^)]+)\)")
NUMBER = re.compile(r"(\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?)")

for_each_page = pytest.mark.parametrize(
    "page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix()
)


def commands_in(block):
    """The arguments of each `refold` line, up to any pipe, redirection or comment."""
    for line in block.replace("\\\n", " ").splitlines():
        if line.startswith("refold "):
            words = shlex.split(line, comments=True)[1:]
            yield words[: next((at for at, word in enumerate(words) if word in "|>"), None)]


def run_command(arguments):
    with pytest.raises(SystemExit) as stopped:
        main(arguments)
    assert stopped.value.code == 0, f"refold {shlex.join(arguments)}"


def printed_by(example, page, namespace):
    """Run an example, and return what it prints. For the command, that includes its notes."""
    printed = io.StringIO()
    with redirect_stdout(printed):
        if example["language"] == "python":
            lines_above = "\n" * example.string.count("\n", 0, example.start("code"))
            exec(compile(lines_above + example["code"], page, "exec"), namespace)
        else:
            try:
                with redirect_stderr(printed):
                    for arguments in commands_in(example["code"]):
                        run_command(arguments)
            except AssertionError as failure:
                failure.add_note(printed.getvalue())
                raise
    return "".join(f"{line.rstrip()}\n" for line in printed.getvalue().rstrip().splitlines())


def is_same_number(first, second):
    """Whether two printed numbers differ by at most their last digit, and by at most 2%."""
    first, second = (Decimal(text.replace(",", "")) for text in (first, second))
    size, place = min(first, second), min(first.as_tuple().exponent, second.as_tuple().exponent)
    last_digit = Decimal(10) ** place if place else 0  # whole numbers are usually counts
    return abs(first - second) <= max(min(last_digit, size / 50), size / 10_000)


def is_same_output(first, second):
    """Whether two outputs agree, but for their layout and the last digits of their numbers."""
    first, second = (NUMBER.split(text) for text in (first, second))
    words = [["".join(part.split()) for part in parts[::2]] for parts in (first, second)]
    return words[0] == words[1] and all(map(is_same_number, first[1::2], second[1::2]))


@for_each_page
def test_examples_print_what_is_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    outputs = {}
    for example in EXAMPLE.finditer(text):
        pyplot.close("all")
        printed = printed_by(example, page, namespace)
        if example["output"] is not None:
            assert printed, f"This example prints nothing:\n{example['code']}"
            outputs[example] = printed
        if picture := PICTURE.search(example["prose"]):
            assert pyplot.get_fignums(), f"The example above {picture[1]} draws nothing."
            if os.environ.get("REFOLD_WRITE_IMAGES"):
                pyplot.gcf().savefig(page.parent / picture[1])
    pyplot.close("all")

    if not os.environ.get("REFOLD_WRITE_OUTPUTS"):
        for example, printed in outputs.items():
            if not is_same_output(example["output"], printed):
                assert example["output"] == printed, "REFOLD_WRITE_OUTPUTS=1 rewrites the page."
    elif outputs:
        for example, printed in reversed(outputs.items()):
            text = text[: example.start("output")] + printed + text[example.end("output") :]
        page.write_text(text, encoding="utf-8")


@pytest.mark.parametrize(
    ("shown", "printed", "is_same"),
    [
        ("mse  19.24  16 to 23.1", "mse 19.25 16.001 to\n23.1", True),
        ("0.466", "0.4661", True),
        ("p 1.23e-05", "p 1.24e-05", True),
        ("19.24", "19.26", False),
        ("alpha=0.3", "alpha=0.2", False),
        ("9,999 resamples", "10,000 resamples", False),
        ("392 rows", "391 rows", False),
        ("-1.5", "1.5", False),
        ("1.5 chosen", "1.5", False),
        ("1.5 2.5", "1.5", False),
    ],
)
def test_outputs_may_differ_only_in_layout_and_last_digits(shown, printed, is_same):
    assert is_same_output(shown, printed) is is_same


@for_each_page
def test_links_lead_to_files(page):
    prose = FENCED.sub("", page.read_text(encoding="utf-8"))
    links = re.findall(r"\]\((?!https?:)([^)#\s]+)", re.sub(r"`[^`\n]*`", "", prose))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^   refold\.(\w+)$", reference, re.MULTILINE)) == refold.__all__


def test_the_guide_to_the_code_names_files_that_exist():
    guide = (ROOT / "docs" / "internals.md").read_text(encoding="utf-8")
    files = [path.as_posix() for part in ("src", "tests") for path in (ROOT / part).rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", guide)
    assert named
    assert [name for name in named if not any(f.endswith(f"/{name}") for f in files)] == []
