"""Printing messages, and saving a command's files, though never over its input."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from refold.cli.options import given
from refold.data.errors import InputError, shown
from refold.plots.canvas import off_screen
from refold.results.display import printable
from refold.results.result import Result
from refold.results.saving import files, formats

if TYPE_CHECKING:
    import pandas

_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_ENDINGS = {"--output": files.RESULT_ENDINGS, "--predictions": files.TABLE_ENDINGS}


def say(message: str) -> None:
    """Print progress, a note or an error, where it cannot mix with the result."""
    print(printable(message), file=sys.stderr)


def check(outputs: Mapping[str, Path], inputs: Sequence[Path | None]) -> None:
    """Refuse files that cannot be written, or that would replace an input or each other.

    `outputs` maps options to their files. An input of None is standard input.
    """
    seen: dict[Path, str] = {}
    for option, typed in outputs.items():
        path = files.expanded(typed)
        named, target = f"{option} {shown(str(path))}", Path(os.path.realpath(path))
        if any(_overwrites(target, source) for source in inputs):
            raise InputError(f"{named} would change the input. Choose another file.")
        files.check_destination(path, _ENDINGS.get(option, _PICTURES), option)
        if seen.setdefault(target, option) != option:
            raise InputError(f"{named} is also given to {seen[target]}. Choose another file.")


def _overwrites(target: Path, source: Path | None) -> bool:
    if source is not None and source.is_dir():
        return target.suffix.lower() == ".parquet" and target.is_relative_to(source.resolve())
    with suppress(OSError):
        of_source = source.stat() if source else os.fstat(sys.stdin.fileno())
        return os.path.samestat(target.stat(), of_source)
    return False


def save(result: Result, table: Path | None, picture: Path | None, kind: str | None) -> None:
    """Save the result for --output and --plot, where they were given. `kind` is --plot-kind."""
    if table:
        result.save(table)
    if picture:
        save_picture(partial(result.plot, **given(kind=kind)), picture)


def save_picture(draw: Callable[[], Any], path: Path) -> None:
    """Save the figure of the axes that `draw` returns."""
    files.write_whole(files.expanded(path), partial(off_screen(draw).savefig, dpi=150))


def save_frame(frame: "pandas.DataFrame", path: Path) -> None:
    """Save a pandas frame, in the format that the path's ending names."""
    formats.save_table(frame, files.expanded(path))
