"""From the FILE that a user typed to checked columns."""

import gzip
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from refold.cli.output import say
from refold.cli.readers.columns import ColumnReader
from refold.cli.readers.records import read_json
from refold.cli.readers.sheet import ID_ROWS, Sheet
from refold.cli.readers.text import read_csv
from refold.cli.readers.wanted import Need, WantedColumns
from refold.data.errors import InputError, listed, shown, suggestion
from refold.data.types import Container
from refold.examples import example_path

# A table has few words. With any more to choose from, Western names are often taken for others.
_ENCODINGS = "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252 cp1251 cp932"


def located(file: str) -> Path:
    """The path of a file, a folder or an example such as example:auto."""
    if file.startswith("example:"):
        return example_path(file.removeprefix("example:").lower())
    path = Path(file)
    if not path.exists():
        nearby = sorted(p.name for p in path.parent.glob(f"*{path.suffix}") if p.is_file())
        hint = suggestion(path.name, nearby).partition("Choose from")[0]
        raise InputError(f"There is no file {shown(file)}. {hint}".strip())
    return path


def read(file: str, wanted: WantedColumns, select: Callable[[Sheet], Sheet] | None = None) -> Sheet:
    """The wanted columns of a file, or of standard input if it is "-". `select` picks rows."""
    try:
        with TemporaryDirectory(prefix="refold-") as folder:
            path = None if file == "-" else located(file)
            return _interpreted(_sheet(path, Path(folder), wanted), select)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"The gzip file is damaged ({error}). Make it again.") from None


def _sheet(path: Path | None, folder: Path, wanted: WantedColumns) -> Sheet:
    """The file's cells. Its content tells the format, since standard input has no name."""
    if path is None or not path.is_file():  # a pipe cannot be read twice
        path = _copied(path.open("rb") if path else sys.stdin.buffer, folder / "piped")
    with path.open("rb") as file:
        start = file.read(5)
    if start.startswith(b"\x1f\x8b") and path != folder / "unpacked":
        return _sheet(_copied(gzip.GzipFile(path), folder / "unpacked"), folder, wanted)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from refold.cli.readers.workbook import read_workbook

        return read_workbook(path, wanted)
    if wanted.options.sheet:
        raise InputError("--sheet is for workbooks, and this file is not one. Leave it out.")
    if start.startswith(b"PAR1\x15"):
        if wanted.options.skip:
            raise InputError("--skip is for text files and workbooks. Leave it out for Parquet.")
        return _read_parquet(path, wanted)
    encoding = wanted.options.encoding or _encoding(path)
    try:
        with path.open(encoding=encoding) as text:
            return read_json(text, path.stat().st_size, wanted) or read_csv(text, wanted)
    except UnicodeError:
        raise InputError(f"The file is not text in {encoding}. Name its --encoding.") from None


def _read_parquet(path: Path, wanted: WantedColumns) -> Sheet:
    """The wanted columns of a Parquet file, which keep their types."""
    from pyarrow.parquet import ParquetFile

    try:
        with path.open("rb") as stream:
            file = ParquetFile(stream)
            names = file.schema_arrow.names
            sheet = Sheet(names, [], wanted, "row")
            for batch in file.iter_batches(columns=[names[at] for at in sheet.positions]):
                rows = range(sheet.n_rows + 1, sheet.n_rows + 1 + len(batch))
                sheet.add(rows, {at: batch[names[at]] for at in sheet.positions})
            for at, chunks in sheet.id_chunks.items():
                first = islice(file.iter_batches(ID_ROWS, columns=[names[at]]), 1)
                chunks += [batch.column(0) for batch in first]
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"The file cannot be read as Parquet ({error}).") from None
    return sheet


def _copied(stream: Any, path: Path) -> Path:
    with stream, path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return path


def _encoding(path: Path) -> str:
    """What chardet makes of the first stretch of the file that is more than ASCII."""
    with path.open("rb") as file:
        while (stretch := file.read(2**21)).isascii() and b"\0" not in stretch:
            if not stretch:
                return "utf-8"
    from chardet import detect

    found = detect(stretch, max_bytes=2**22, include_encodings=_ENCODINGS.split())["encoding"]
    if not (name := (found or "utf-8").lower()).startswith("utf"):
        say(f"The encoding seems to be {name}. If letters look wrong, name it with --encoding.")
    return name


def _interpreted(whole: Sheet, select: Callable[[Sheet], Sheet] | None) -> Sheet:
    """The selected rows, with their cells read as values. A row of totals is refused."""
    if not whole.n_rows:
        raise InputError("The file has no rows of data.")
    wanted, sheet = whole.wanted, select(whole) if select else whole
    read = {name: ColumnReader(name, sheet).values() for name in sheet.chosen}
    pa.default_memory_pool().release_unused()  # Arrow would keep the memory of the text
    sheet.columns = columns = {name: values for name, values in read.items() if values is not None}
    needs = {sheet.chosen[name][1] for name in columns}
    if wanted.rest is Need.NUMBER_OR_NOTHING and needs.isdisjoint({wanted.rest, Need.NUMBER}):
        raise InputError(
            "No column with numbers is left to work on. "
            f"If the columns are not {listed(read)}, set --delimiter or --header."
        )
    if left_out := [name for name in read if name not in columns]:
        sheet.remarks.append(f"left out for having no numbers: {listed(left_out, most=6)}")
    if not (sheet.is_typed or wanted.options.no_totals):
        _refuse_totals(sheet, whole)
    return sheet


def _refuse_totals(sheet: Sheet, whole: Sheet) -> None:
    """Refuse totals among the selected rows. Only all the rows show which those are."""
    columns = {name: values for name, values in sheet.columns.items() if values.dtype.kind in "if"}
    amounts = list(columns.values()) if sheet is whole else _amounts(whole, columns)
    rows = whole.summaries.found(amounts, whole.n_rows)
    if (
        rows := rows
        if sheet.kept is None
        else np.intersect1d(rows, sheet.kept).astype(int).tolist()
    ):
        label, lines = whole.summaries.texts.get(rows[0]), list(map(whole.line_of, rows))
        reason = f"is labelled {shown(label)}" if label else "is the sum of other rows"
        raise InputError(
            f"There seems to be a row of totals: {sheet.unit} {lines[0]} {reason}. "
            f"Leave it out with {sheet.wanted.skip_option(*lines)}, or say --no-totals if it is "
            "data."
        )


def _amounts(sheet: Sheet, names: Iterable[str]) -> list[Container]:
    """Those of these columns that can be read as numbers."""
    columns = []
    for name in names:
        with suppress(InputError):
            columns.append(ColumnReader(name, sheet).values())
    return [values for values in columns if values is not None and values.dtype.kind in "if"]
