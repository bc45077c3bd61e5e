"""Every example in the manual runs. With REFOLD_WRITE_IMAGES=1, its pictures are saved too."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from matplotlib import pyplot

from refold.cli.app import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images").mkdir()
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if block[1] == "sh":
            for arguments in commands_in(block[2]):
                run_command(arguments)
        else:
            lines_above = "\n" * text.count("\n", 0, block.start(2))  # for true line numbers
            exec(compile(lines_above + block[2], page, "exec"), namespace)
        pyplot.close("all")
    if os.environ.get("REFOLD_WRITE_IMAGES"):
        shutil.copytree(tmp_path / "images", ROOT / "docs" / "images", dirs_exist_ok=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    links = re.findall(r"\]\((?!https?:)([^)#\s]+)", re.sub(r"`[^`\n]*`", "", prose))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_guide_to_the_code_names_files_that_exist():
    guide = (ROOT / "docs" / "internals.md").read_text(encoding="utf-8")
    files = [path.as_posix() for part in ("src", "tests") for path in (ROOT / part).rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", guide)
    assert named
    assert [name for name in named if not any(f.endswith(f"/{name}") for f in files)] == []
