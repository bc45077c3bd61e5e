"""CSV and JSON Lines, row by row: the reading that takes any file and can name any line."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from statistics import median_high
from typing import Any

from chardet import detect

from refold.cli.files.layout import HEAD_ROWS, Row, filled, find_layout, lacks_names, sheet_of
from refold.cli.files.numbers import decimal_marks, spelled
from refold.cli.files.request import Request
from refold.cli.files.sheet import Sheet, Spelled
from refold.data.errors import InputError

_DELIMITERS = "\t;|, "  # of those that fit equally well, the least likely to be there by chance
# A table has few words. With any more to choose from, Western names are often taken for others.
_USUAL = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "cp932"),
)
_NOT_JSON = re.compile(r"^(?:#|//|```).*", re.MULTILINE)  # comments and code fences
csv.field_size_limit(2**31 - 1)


def decoded(data: bytes, encoding: str | None) -> tuple[str, str]:
    """The text and its encoding."""
    name = encoding or detect(data, max_bytes=len(data) + 1, include_encodings=_USUAL)["encoding"]
    name = (name or "utf-8").lower()
    try:
        return data.decode(name).removeprefix("\ufeff"), name
    except (LookupError, UnicodeError):
        raise InputError(
            f"The file is not text in {encoding or 'a usual encoding'}. "
            "Name its encoding with --encoding, or save it as CSV, Excel or Parquet."
        ) from None


def lines_of(text: str) -> Iterator[str]:
    return io.StringIO(text, newline=None)


def is_json(text: str) -> bool:
    return re.match(r'\s*(\[\s*)?\{\s*"', _NOT_JSON.sub("", text[:10_000])) is not None


def csv_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    if delimiter == " ":
        lines = (line.strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"A quotation mark in line {line} is not closed at the end of its cell. Correct it, "
            'and write a mark inside a quoted cell twice ("").'
        ) from None


def head_rows(text: str, delimiter: str, request: Request) -> list[Row]:
    """The first rows, as far as they can be read."""
    rows: list[Row] = []
    with suppress(InputError):
        rows.extend(islice(filled(csv_rows(lines_of(text), delimiter), request), HEAD_ROWS))
    return rows


def find_delimiter(text: str, request: Request) -> str:
    """The separator that shows the wanted names, above rows of the same width."""

    def fit(delimiter: str) -> tuple[float, ...]:
        if not (head := head_rows(text[: 2**20], delimiter, request)):
            return (-1,)
        layout = find_layout(head, request)
        widths = [len(cells) for _, cells in layout.body] or [len(layout.header)]
        if delimiter == " " and median_high(widths) != len(layout.header):
            return (-1,)  # it has only split a name, such as "unit price"
        is_table = len(layout.header) > 1 and abs(median_high(widths) - len(layout.header)) < 2
        is_table &= not lacks_names(layout) or layout.line == head[0][0]
        is_table &= delimiter != " " or layout.n_found > 1
        return layout.n_found, is_table, len(head) > 1, widths.count(len(layout.header)) / len(head)

    given = request.options.delimiter
    return given.replace("\\t", "\t") if given else max(_DELIMITERS, key=fit)


def read_csv(text: str, request: Request) -> Sheet:
    delimiter = find_delimiter(text, request)
    return sheet_of(csv_rows(lines_of(text), delimiter), request, delimiter, "line")


def json_records(lines: Iterable[str], request: Request) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines, start=1):
        if line.strip() and number not in request.skipped:
            record = _json(line, number)
            if not isinstance(record, dict):
                raise InputError(f'Line {number} is not a record such as {{"x": 1}}. Correct it.')
            yield number, record


def _json(text: str, first_line: int) -> Any:
    try:
        return json.loads(text.rstrip())
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise InputError(
            f"Line {line} is not valid JSON ({getattr(error, 'msg', error)}). "
            f"Write one whole record on each line, or leave it out with --skip {line}."
        ) from None


def json_marks(head: Iterable[dict[str, Any]]) -> dict[str, str]:
    return decimal_marks((spelled(cell) for record in head for cell in record.values()), None)


def read_json(text: str, request: Request) -> Sheet:
    text = _NOT_JSON.sub("", text)
    is_array = text.lstrip().startswith("[")
    lines = map(json.dumps, _json(text, 1)) if is_array else lines_of(text)
    records = dict(json_records(lines, request))
    header = list({key: None for record in records.values() for key in record})
    columns = {
        name: (Spelled.of([spelled(record.get(header[at])) for record in records.values()]), kind)
        for name, (at, kind) in request.select(header).items()
    }
    marks = json_marks(islice(records.values(), HEAD_ROWS))
    return Sheet(columns, list(records).__getitem__, "record" if is_array else "line", marks)
