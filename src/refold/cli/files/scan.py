"""Reading through DuckDB: Parquet, and the shortcut for large CSV and JSON Lines files.

The shortcut gives the sheet that reading row by row would give, or None.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import duckdb
import numpy as np

from refold.cli.database import connect, identifier, literal, one_file
from refold.cli.files import text
from refold.cli.files.columns import with_missing
from refold.cli.files.dates import written_out
from refold.cli.files.layout import HEAD_ROWS, TOTAL, check_layout, find_layout
from refold.cli.files.numbers import MISSING_NUMBER, are_plain, is_number, spelled, written
from refold.cli.files.request import Kind, Request
from refold.cli.files.sheet import Sheet, Spelled
from refold.data.errors import InputError
from refold.data.types import Array

Columns = dict[str, tuple[Spelled | Array, Kind]]

_MOST_COLUMNS = 500  # beyond this, planning the query takes longer than reading row by row
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}|[1-8][0-9]{18}")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?Z?)?")


def read_parquet(path: Path, request: Request) -> Sheet:
    if request.options.skip:
        raise InputError("--skip is for text files and workbooks. Leave it out for Parquet.")
    source = f"read_parquet({one_file(path)}, hive_partitioning = false)"
    try:
        described = list(_types(source).items())
        chosen = {
            name: (_parquet_column(*described[at], kind), kind)
            for name, (at, kind) in request.select([row[0] for row in described]).items()
        }
        return Sheet(_fetch(source, chosen), lambda row: row + 1, "row")
    except duckdb.Error as error:
        raise InputError(f"The file cannot be read as Parquet ({error}).") from None


def _types(source: str) -> dict[str, str]:
    with connect() as database:
        return {row[0]: row[1] for row in database.execute(f"DESCRIBE FROM {source}").fetchall()}


def _parquet_column(name: str, sql_type: str, kind: Kind) -> str:
    if kind is not Kind.TEXT:
        if re.fullmatch(r"U?(TINY|SMALL|BIG)INT|U?INTEGER|DOUBLE|TIMESTAMP(_NS)?", sql_type):
            return identifier(name)
        if re.fullmatch(r"FLOAT|DECIMAL\(\d+,[1-9]\d*\)", sql_type):
            return f"{identifier(name)}::DOUBLE"
        if sql_type.startswith(("DATE", "TIMESTAMP")):
            return f"make_timestamp(epoch_us({identifier(name)}))"
    return f"{identifier(name)}::VARCHAR"


def scan(path: Path, head: str, request: Request) -> Sheet | None:
    """`head` is the file's first lines."""
    with suppress(duckdb.Error, InputError):
        return (_scan_json if text.is_json(head) else _scan_csv)(path, head, request)
    return None


def _scan_csv(path: Path, head: str, request: Request) -> Sheet | None:
    delimiter = text.find_delimiter(head, request)
    layout = find_layout(text.head_rows(head, delimiter, request), request)
    check_layout(layout, request)
    width, first_line = len(layout.header), layout.body[0][0]
    is_regular = all(len(cells) == width for _, cells in layout.body) and width <= _MOST_COLUMNS
    is_regular &= delimiter != " " and f'{delimiter} "' not in head
    above = islice(text.csv_rows(text.lines_of(head), delimiter), first_line)
    is_regular &= list(above)[-1][0] == first_line  # or lines to skip are not rows to skip
    if not is_regular or any(line >= first_line for line in request.skipped):
        return None
    names = ", ".join(f"c{at}: 'VARCHAR'" for at in range(width))
    label = f"coalesce(c0, c{min(1, width - 1)}, '')"
    # A row that may be blank or hold totals needs a closer look.
    source = f"""read_csv({one_file(path)}, auto_detect = false, header = false, quote = '"',
        escape = '"', delim = {literal(delimiter)}, skip = {first_line - 1}, columns = {{{names}}},
        compression = 'none', hive_partitioning = false)
        WHERE CASE WHEN {label} >= '!' AND {label} < ':' THEN true
        WHEN regexp_full_match({label}, {literal(TOTAL + "| *")}) THEN error('') ELSE true END"""
    marks = layout.marks(delimiter)
    mark = request.options.decimal or marks.get(".")
    chosen = {
        name: (_text_column(f"c{at}", [cells[at] for _, cells in layout.body], kind, mark), kind)
        for name, (at, kind) in request.select(layout.header).items()
    }

    def lines(file: Iterator[str]) -> Iterator[int]:
        return (n for n, cells in text.csv_rows(file, delimiter) if cells and n >= first_line)

    columns = _fetch(source, chosen)
    return Sheet(columns, _line_finder(path, lines), "line", marks, layout.remarks())


def _scan_json(path: Path, head: str, request: Request) -> Sheet | None:
    records = [r for _, r in islice(text.json_records(text.lines_of(head), request), HEAD_ROWS)]
    if request.skipped or head.lstrip().startswith("["):
        return None
    header = list({key: None for record in records for key in record})
    source = f"""read_json({one_file(path)}, format = 'newline_delimited', records = true,
        compression = 'uncompressed', hive_partitioning = false"""
    if request.rest:  # a key may first appear in the last record
        header = list(_types(f"{source}, sample_size = -1, maximum_depth = 1)"))
    chosen, marks = {}, text.json_marks(records)
    mark = request.options.decimal or marks.get(".")
    for name, (at, kind) in request.select(header).items():
        sample = [spelled(record.get(header[at])) for record in records]
        chosen[name] = _text_column(identifier(header[at]), sample, kind, mark), kind
    names = ", ".join(f"{literal(key)}: 'VARCHAR'" for key in header)
    source += f", columns = {{{names}}})"

    def lines(file: Iterator[str]) -> Iterator[int]:
        return (number for number, line in enumerate(file, start=1) if line.strip())

    return Sheet(_fetch(source, chosen), _line_finder(path, lines), "line", marks)


def _line_finder(
    path: Path, lines: Callable[[Iterator[str]], Iterator[int]]
) -> Callable[[int], int]:
    """DuckDB does not count lines, so a message that needs one reads the file up to it."""

    def line_of(row: int) -> int:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return next(islice(lines(file), row, None))

    return line_of


def _text_column(column: str, sample: Sequence[str], kind: Kind, mark: str | None) -> str:
    """SQL that converts the column if its first cells are plain, and fails on any that is not."""
    sample = [cell for cell in map(str.strip, sample) if cell.lower() not in MISSING_NUMBER]
    if kind is Kind.TEXT or not sample or (kind is Kind.TIME and written_out(sample)):
        return column
    if kind is Kind.NUMBER_OR_NOTHING and len(set(sample)) > 4 and not any(map(written, sample)):
        return literal(sample[0])  # enough to have it left out
    are_whole = all(map(_WHOLE.fullmatch, sample))
    if are_whole and (kind is Kind.LABEL or max(map(len, sample)) > 15):
        converted = (
            f"CASE WHEN try_cast({column} AS BIGINT)::VARCHAR = {column} THEN {column}::BIGINT END"
        )
    elif kind in (Kind.TIME, Kind.VALUE) and all(map(_ISO_TIME.fullmatch, sample)):
        converted = f"make_timestamp(epoch_us(try_cast({column} AS TIMESTAMPTZ)))"
    elif (
        kind is not Kind.LABEL and mark and are_plain(sample, mark) and all(map(is_number, sample))
    ):
        plain = column if mark == "." else f"replace(replace({column}, '.', '!'), ',', '.')"
        # DuckDB would read 1_0 as 10, and round a long integer.
        is_odd = f"contains({column}, '_')"
        is_odd += f" OR strlen({column}) > 15" * are_plain(sample, mark="")
        converted = f"CASE WHEN NOT ({is_odd}) THEN try_cast({plain} AS DOUBLE) END"
    else:
        return column
    missing = ", ".join(map(literal, MISSING_NUMBER))
    is_missing = f"lower(trim(coalesce({column}, ''))) IN ({missing})"
    return f"coalesce({converted}, CASE WHEN NOT {is_missing} THEN error('') END)"


def _fetch(source: str, chosen: Mapping[str, tuple[str, Kind]]) -> Columns:
    """Run the query. Text comes back as codes, with each spelling made a Python string once."""
    selected = ", ".join(f"{sql} AS v{at}" for at, (sql, _) in enumerate(chosen.values()))
    with connect() as database:
        query = f"SELECT {selected} FROM {source}"
        types = {row[0]: row[1] for row in database.execute(f"DESCRIBE {query}").fetchall()}
        texts = {}
        if "VARCHAR" in types.values():
            database.execute(f"CREATE TABLE cells AS {query}")
            for v in (v for v, sql_type in types.items() if sql_type == "VARCHAR"):
                distinct = f"SELECT DISTINCT coalesce({v}, '') FROM cells"
                database.execute(f"CREATE TYPE {v}_text AS ENUM ({distinct})")
                texts[v] = database.execute(f"SELECT enum_range(NULL::{v}_text)").fetchall()[0][0]
            coded = {v: f"enum_code(coalesce({v}, '')::{v}_text) AS {v}" for v in texts}
            query = f"SELECT {', '.join(coded.get(v, v) for v in types)} FROM cells"
        arrays = database.execute(query).fetchnumpy()
    columns: Columns = {}
    for (name, (_, kind)), (v, array) in zip(chosen.items(), arrays.items(), strict=True):
        values = with_missing(np.ma.getdata(array), np.ma.getmask(array))  # type: ignore[arg-type]
        columns[name] = Spelled.tidied(values, texts[v]) if v in texts else values, kind
    return columns
