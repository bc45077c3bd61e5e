"""Reading a command's FILE, or opening its folder, and saying what was read."""

import shlex
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from refold.cli.invocation import Invocation
from refold.cli.messages import say
from refold.cli.readers import names
from refold.cli.readers.sheet import Sheet
from refold.cli.readers.table import read
from refold.cli.readers.wanted import Need, WantedColumns
from refold.data.containers import take
from refold.data.errors import InputError, shown
from refold.data.kinds import Kind, kind_of
from refold.data.labels import encode_time
from refold.data.types import Container
from refold.data.values import missing_rows

OMIT = "drop such rows with --nan-policy omit"


def load(file: str, wanted: WantedColumns) -> Sheet:
    """Read a file, and say how it was understood."""
    sheet = read(file, wanted)
    remarks = f" ({'; '.join(dict.fromkeys(sheet.remarks))})" if sheet.remarks else ""
    rows = "row" if sheet.n_rows == 1 else "rows"
    say(f"Read {sheet.n_rows:,} {rows} from {'standard input' if file == '-' else file}{remarks}.")
    times = names.flattened(sheet.roles.get("time", []))
    for name, values in sheet.columns.items():
        if name in times or wanted.needs.get(name) is Need.TIME:
            _say_span(name, values)
    return sheet


def open_folder(
    invocation: Invocation, columns: Collection[str], roles: names.TypedRoles
) -> tuple[Any, dict[str, Any]]:
    """A folder of Parquet files, with these columns or else all, and the roles as arguments."""
    file, command = invocation.file, invocation.command
    if command in ("permute", "subset", "bag"):
        raise InputError(f"{shown(file)} is a folder. Give {command} one file.")
    invocation.refuse("for a folder", **vars(invocation.reading))
    from refold.partitioned.frames import open_partitioned

    frame = open_partitioned(Path(file))
    header = list(frame.columns)
    if not columns:
        return Path(file), names.as_arguments(names.find_roles(roles, header))
    for_roles = names.flattened(*names.split_roles(roles, header).values())
    typed_as = {header[names.find(name, header)]: name for name in [*for_roles, *columns]}
    frame = frame[list(typed_as)].rename(columns=typed_as)
    return frame, names.as_arguments(names.find_roles(roles, typed_as.values()))


def refuse_missing(sheet: Sheet, columns: Iterable[str], remedy: str) -> None:
    """Refuse a missing value as the verbs would, but with the remedies that suit a file."""
    for name in columns:
        what, values = f"Column {shown(name)}", sheet.columns[name]
        missing = missing_rows(what, values)
        if missing is None:
            continue
        row, n_others = int(missing.argmax()), int(missing.sum()) - 1
        if kind_of(what, values) is Kind.TEXT and not sheet.is_typed:
            remedy += f" If it is a label, such as NA, say --text {shlex.quote(name)}."
        if row == 0 and not n_others and not sheet.is_typed:
            remedy += f" If it is a row of units, say {sheet.wanted.skip_option(sheet.line_of(0))}."
        others = f", and {n_others:,} more below" if n_others else ""
        raise InputError(f"A value is missing in {sheet.place(row, name)}{others}. {remedy}")


def _say_span(name: str, times: Container) -> None:
    """Say the first and last time, which show at a glance whether dates were read rightly."""
    what = f"Column {shown(name)}"
    if (missing := missing_rows(what, times)) is not None:
        if missing.all():
            return
        times = take(times, np.flatnonzero(~missing))
    if isinstance(times, np.ndarray) and times.dtype != object:  # spares sorting them all
        times = np.array([times.min(), times.max()])
    first, last = encode_time(what, times).levels[[0, -1]]
    say(f"{what} runs from {first} to {last}.")
