"""Printing messages, and saving results: whole or not at all, and never over the input."""

import json
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from refold.cli.options import given
from refold.data.errors import InputError, shown
from refold.results.display import printable
from refold.results.result import Result, plain

if TYPE_CHECKING:
    import pandas

_TABLES = (".csv", ".json", ".parquet")
_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_NUMBER = re.compile(r"[-+]?[\d.]+")


def say(message: str) -> None:
    """Print progress, a note or an error, where it cannot mix with the result."""
    print(printable(message), file=sys.stderr)


def check(outputs: Mapping[str, Path], inputs: Sequence[Path | None]) -> None:
    """Refuse files that cannot be written, or that would replace an input or each other.

    `outputs` maps options to their files. An input of None is standard input.
    """
    seen: dict[Path, str] = {}
    for option, path in outputs.items():
        named = f"{option} {shown(str(path))}"
        endings = _PICTURES if option.startswith("--plot") else _TABLES
        target = Path(os.path.realpath(path))
        if any(_overwrites(target, source) for source in inputs):
            raise InputError(f"{named} would change the input. Choose another file.")
        if path.suffix.lower() not in endings:
            raise InputError(f"{named} must end in one of {', '.join(endings)}.")
        if seen.setdefault(target, option) != option:
            raise InputError(f"{named} is also given to {seen[target]}. Choose another file.")
        if not target.parent.is_dir():
            raise InputError(f"{named} is in a folder that does not exist. Make it first.")
        is_locked = target.exists() and not (target.is_file() and os.access(target, os.W_OK))
        if is_locked or not os.access(target.parent, os.W_OK):
            raise InputError(f"{named} cannot be written. Choose another file.")


def _overwrites(target: Path, source: Path | None) -> bool:
    if source is not None and source.is_dir():
        return target.suffix.lower() == ".parquet" and target.is_relative_to(source.resolve())
    with suppress(OSError):
        of_source = source.stat() if source else os.fstat(sys.stdin.fileno())
        return os.path.samestat(target.stat(), of_source)
    return False


def save(result: Result, table: Path | None, picture: Path | None, kind: str | None) -> None:
    """Save the result for --output and --plot, where they were given. `kind` is --plot-kind."""
    if table and table.suffix.lower() == ".json":
        _write_json(result.to_dict(), table)
    elif table:
        save_frame(result.to_frame(), table)
    if picture:
        save_picture(partial(result.plot, **given(kind=kind)), picture)


def save_picture(draw: Callable[[], Any], path: Path) -> None:
    """Save the figure of the axes that `draw` returns."""
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot

    figure = draw().figure
    _write(path, lambda draft: figure.savefig(draft, dpi=150))
    pyplot.close(figure)


def save_frame(frame: "pandas.DataFrame", path: Path) -> None:
    """Save a pandas frame, in the format that the path's ending names."""
    if path.suffix.lower() == ".json":
        _write_json(plain(frame.to_dict("records")), path)
    elif path.suffix.lower() == ".parquet":
        # Parquet wants one type in a column, where a grid may mix numbers and words.
        mixed = [name for name in frame if frame[name].dropna().map(type).nunique() > 1]
        frame = frame.astype(dict.fromkeys(mixed, str))
        _write(path, lambda draft: frame.to_parquet(draft, index=False))
    else:
        frame = frame.rename(columns=_inert)
        for name in frame.select_dtypes(exclude=["number", "bool"]):
            frame[name] = frame[name].map(_inert)
        _write(path, lambda draft: frame.to_csv(draft, index=False))


def _inert(cell: Any) -> Any:
    """A cell that a spreadsheet will not run as a formula, thanks to a leading apostrophe."""
    if isinstance(cell, list | tuple):
        cell = ", ".join(map(str, cell))
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def _write_json(value: Any, path: Path) -> None:
    _write(path, lambda draft: draft.write_text(json.dumps(value) + "\n"))


def _write(path: Path, write: Callable[[Path], object]) -> None:
    """Write a draft beside the file and then swap it in, so that a failure leaves the old one."""
    target = path.resolve()
    with TemporaryDirectory(prefix=".refold-", dir=target.parent) as folder:
        draft = Path(folder, f"draft{path.suffix.lower()}")
        write(draft)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
