"""Where a file may go, and writing it whole or not at all."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from refold.data.errors import InputError, shown

TABLE_ENDINGS = (".csv", ".parquet", ".json", ".xlsx")
RESULT_ENDINGS = (*TABLE_ENDINGS, ".html")


def expanded(path: Any) -> Path:
    """The path, with the home folder in place of a leading ~."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f'{shown(path)} is not the name of a file. Give one such as "out.html".')
    # Unlike Path.expanduser, this leaves a name such as ~draft.csv as it is.
    return Path(os.path.expanduser(os.fsdecode(path)))  # noqa: PTH111


def check_destination(path: Path, endings: Sequence[str], argument: str = "The file") -> None:
    """Refuse a path with another ending, or one that cannot be written."""
    named, target = f"{argument} {shown(str(path))}", Path(os.path.realpath(path))
    if path.suffix.lower() not in endings:
        raise InputError(f"{named} must end in one of {', '.join(endings)}.")
    if not target.parent.is_dir():
        raise InputError(f"{named} is in a folder that does not exist. Make it first.")
    is_locked = target.exists() and not (target.is_file() and os.access(target, os.W_OK))
    if is_locked or not os.access(target.parent, os.W_OK):
        raise InputError(f"{named} cannot be written. Choose another file.")


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """Write a draft beside the file and then swap it in, so that a failure leaves the old one."""
    target = path.resolve()
    with TemporaryDirectory(prefix=".refold-", dir=target.parent) as folder:
        draft = Path(folder, f"draft{path.suffix.lower()}")
        write(draft)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
