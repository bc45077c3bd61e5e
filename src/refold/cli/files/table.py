"""From the FILE that a user typed to checked columns."""

import gzip
import math
import re
import shlex
import shutil
import sys
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import numpy as np

from refold.cli.files import text
from refold.cli.files.columns import Column
from refold.cli.files.layout import totals_refusal
from refold.cli.files.request import Kind, Request
from refold.cli.files.sheet import Sheet, Spelled
from refold.cli.messages import say
from refold.data.errors import InputError, listed, shown, suggestion
from refold.data.types import Array
from refold.data.values import missing_rows
from refold.examples import example_path

LARGE = 2**21  # bytes; a smaller file is read before DuckDB has started
_EMPTY_ROW = re.compile(r"\n[,;\t]+(?=\r?\n|\Z)")  # as spreadsheets save it
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class FileError(InputError):
    """A message that is already in terms of the file and the command's options."""


@dataclass(frozen=True)
class Table:
    columns: dict[str, Array]
    sheet: Sheet
    remarks: list[str]  # on how the file was understood

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.columns.values())))

    def refuse_missing(self, names: Collection[str], remedy: str) -> None:
        for name in names:
            if (missing := missing_rows(name, self.columns[name])) is None:
                continue
            row, (cells, kind) = int(missing.argmax()), self.sheet.columns[name]
            cell = cells.texts[cells.codes[row]] if isinstance(cells, Spelled) else ""
            if cell and kind in (Kind.LABEL, Kind.VALUE) and self.columns[name].dtype == object:
                remedy += f" If it is a label, say --text {shlex.quote(name)}."
            if row == 0 and missing.sum() == 1:
                remedy += f" If it is a row of units, say --skip {self.sheet.line_of(0)}."
            others = f", and {missing.sum() - 1:,} more below" * int(missing.sum() > 1)
            raise FileError(
                f"A value is missing in {self.sheet.place(row, name)}"
                f"{f' ({shown(cell)})' if cell else ''}{others}. {remedy}"
            )


def located(file: str) -> Path:
    if file.startswith("example:"):
        return example_path(file.removeprefix("example:").lower())
    path = Path(file)
    if not path.exists():
        nearby = sorted(p.name for p in path.parent.glob(f"*{path.suffix}") if p.is_file())
        hint = suggestion(path.name, nearby).partition("Choose from")[0]
        raise InputError(f"There is no file {shown(file)}. {hint}".strip())
    return path


@contextmanager
def read(file: str, request: Request) -> Iterator[Table]:
    """The table can name its lines until the block ends."""
    with TemporaryDirectory(prefix="refold-") as folder:
        try:
            table = _table(_sheet(file, Path(folder), request), request)
        except InputError as error:
            raise FileError(error) from None
        yield table


def _plain_file(file: str, folder: Path) -> Path:
    """The data in a file that is not compressed and can be read twice."""
    if file == "-":
        path = _copied(sys.stdin.buffer, folder / "piped")
    elif not (path := located(file)).is_file():
        with path.open("rb") as stream:
            path = _copied(stream, folder / "piped")
    if _start(path, 2) != b"\x1f\x8b":
        return path
    try:
        with gzip.open(path) as packed:
            return _copied(packed, folder / "unpacked")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"The gzip file is damaged ({error}). Make it again.") from None


def _copied(stream: IO[bytes] | gzip.GzipFile, path: Path) -> Path:
    with path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return path


def _start(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _sheet(file: str, folder: Path, request: Request) -> Sheet:
    """The format is told by the content, since standard input has no name."""
    path = _plain_file(file, folder)
    start = _start(path, 5)
    if start.startswith(_WORKBOOKS):
        from refold.cli.files.workbook import read_workbook

        return read_workbook(path, request)
    if request.options.sheet:
        raise InputError("--sheet is for workbooks, and this file is not one. Leave it out.")
    if start.startswith(b"PAR1\x15"):
        from refold.cli.files.scan import read_parquet

        return read_parquet(path, request)
    given, is_large = request.options.encoding, path.stat().st_size >= LARGE
    if is_large and not given and (sheet := _scanned(path, request)):
        return sheet
    data = path.read_bytes()
    content, encoding = text.decoded(data, given)
    if not given and not encoding.startswith(("ascii", "utf")):
        say(f"The encoding seems to be {encoding}. If letters look wrong, name it with --encoding.")
    if is_large and ((tidy := _EMPTY_ROW.sub("\n", content).encode()) != data or given):
        (folder / "tidy").write_bytes(tidy)
        if sheet := _scanned(folder / "tidy", request):
            return sheet
    return (text.read_json if text.is_json(content) else text.read_csv)(content, request)


def _scanned(path: Path, request: Request) -> Sheet | None:
    """DuckDB takes only UTF-8, and declines anything else."""
    from refold.cli.files.scan import scan

    head = _start(path, LARGE).rpartition(b"\n")[0].decode("utf-8-sig", errors="replace")
    return None if "\ufffd" in head or "\0" in head else scan(path, head, request)


def _table(sheet: Sheet, request: Request) -> Table:
    columns, left_out, remarks = {}, [], list(sheet.remarks)
    for name, (cells, _) in sheet.columns.items():
        if not len(cells.codes if isinstance(cells, Spelled) else cells):
            raise InputError("The file has no rows of data.")
        values = Column(name, sheet, request.options, remarks).values()
        if values is None or (name not in request.wanted and _is_empty(values)):
            left_out.append(name)
        else:
            columns[name] = values
    if not columns or (request.rest and len(columns) == len(request.wanted)):
        raise InputError(
            "No column with numbers is left to work on. "
            f"If the columns are not {listed(sheet.columns)}, set --delimiter or --header."
        )
    remarks += [f"left out for having no numbers: {listed(left_out, most=6)}"] * bool(left_out)
    table = Table(columns, sheet, list(dict.fromkeys(remarks)))
    if not request.options.no_totals:
        _refuse_sums(table, request)
    return table


def _is_empty(values: Array) -> bool:
    return values.dtype.kind == "f" and np.isnan(values[0]) and bool(np.isnan(values).all())


def _refuse_sums(table: Table, request: Request) -> None:
    """A last row that adds up the others is no coincidence, unless it is a small count."""
    sums = [
        name
        for name, values in table.columns.items()
        if values.dtype.kind in "if"
        and np.count_nonzero(values) > (6 if values.dtype.kind == "i" and values[-1] < 100 else 3)
        and not (values[:-1] >= values[-1]).any()
        and math.isclose(values[-1], np.nansum(values[:-1], dtype=float))
    ]
    if sums and 2 * len(sums) >= sum(v.dtype.kind in "if" for v in table.columns.values()):
        last = table.n_rows - 1
        evidence = f"{table.sheet.place(last, sums[0])}, is the sum of the cells above it"
        raise totals_refusal(evidence, [table.sheet.line_of(last)], request)
