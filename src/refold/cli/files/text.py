"""CSV and its kin, a block of lines at a time."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce
from itertools import chain, count, islice
from statistics import median_high
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow

from refold.cli.files.cells import strings
from refold.cli.files.layout import Body, Row, find_layout, has_numbers, head_of
from refold.cli.files.request import Request
from refold.cli.files.sheet import Sheet
from refold.data.errors import InputError

BLOCK = 2**21  # characters
CELL_LENGTH = 10_000_000  # so that an open quotation mark cannot make one cell of a huge file
_DELIMITERS = "\t;|, "  # of those that fit equally well, the least likely to be there by chance
csv.field_size_limit(CELL_LENGTH)


def rewound(file: TextIO) -> TextIO:
    file.seek(0)
    if file.read(1) != "\ufeff":
        file.seek(0)
    return file


def read_csv(file: TextIO, request: Request) -> Sheet:
    delimiter = _find_delimiter(rewound(file).read(2**20), request)
    layout = find_layout(list(head_of(_rows(rewound(file), delimiter), request)), request)
    body = Body(layout, request, "line", lambda: sum(1 for _ in rewound(file)))
    body.sheet.point_is_usual = delimiter == "," or body.width == 1
    line = layout.body[0][0]
    list(islice(rewound(file), line - 1))
    size = BLOCK * (1 + body.width // 500)  # each column of each block has a fixed cost
    while text := file.read(size) + file.readline():
        lines = range(line, line + text.count("\n") + (not text.endswith("\n")))
        is_plain = delimiter != " " and body.titles is None and not request.skips(line, lines[-1])
        if is_plain and (block := _split(text, len(lines), delimiter, body)):
            body.sheet.add(lines, block)
            line = lines.stop
        else:
            numbers = count(line)  # a quoted cell may go on below the block
            source = (own for own, _ in zip(chain(io.StringIO(text), file), numbers, strict=False))
            body.add(_rows(source, delimiter, line, lines.stop))
            line = next(numbers)
    return body.finish()


def _rows(lines: Iterable[str], delimiter: str, first: int = 1, stop: int = 2**63) -> Iterator[Row]:
    """The rows that start before line `stop`."""
    if delimiter == " ":
        lines = (line.strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first
    try:
        while line < stop and (cells := next(reader, None)) is not None:
            yield line, list(map(str.strip, cells))
            line = first + reader.line_num
    except csv.Error:
        raise InputError(
            f"A quotation mark in line {line} is not closed at the end of its cell, or within "
            f'{CELL_LENGTH:,} characters. Correct it, and write a mark inside a cell twice ("").'
        ) from None


def _split(text: str, n_lines: int, delimiter: str, body: Body) -> dict[int, pa.Array] | None:
    """The cells that `_rows` would give, many times faster, if every line is an ordinary row."""
    whole, between = strings([text]), rf"\x{{{ord(delimiter):x}}}\n"
    well_quoted = rf'^(("([^"\n]|"")*"|[^"{between}]*)([{between}]|$))*$'
    if '"' in text and pc.match_substring_regex(whole, well_quoted).false_count:
        return None
    names, positions = list(map(str, range(len(body.header)))), body.sheet.positions
    types = {names[at]: pa.string() for at in positions}
    reading = arrow.ReadOptions(use_threads=False, block_size=whole.nbytes, column_names=names)
    as_text = arrow.ConvertOptions(column_types=types, include_columns=list(types))
    parsing = arrow.ParseOptions(delimiter=delimiter)
    try:
        table = arrow.read_csv(whole.buffers()[2], reading, parsing, as_text)
    except ValueError:
        return None
    block = {at: pc.utf8_trim_whitespace(table[names[at]].chunk(0)) for at in positions}
    blank_or_header = (pc.is_in(block[at], strings(["", body.header[at]])) for at in positions[:3])
    return None if len(table) < n_lines or reduce(pc.and_, blank_or_header).true_count else block


def _find_delimiter(start: str, request: Request) -> str:
    """The separator that shows the wanted names, above rows of the same width."""

    def fit(delimiter: str) -> tuple[float, ...]:
        head: list[Row] = []
        with suppress(InputError):
            head.extend(head_of(_rows(io.StringIO(start), delimiter), request))
        if not head:
            return (-1,)
        line, header, body, n_found = find_layout(head, request)
        widths = [len(cells) for _, cells in body] or [len(header)]
        if delimiter == " " and median_high(widths) != len(header):
            return (-1,)  # it has only split a name, such as "unit price"
        is_table = len(header) > 1 and abs(median_high(widths) - len(header)) < 2
        is_table &= bool(n_found) or line == head[0][0] or not has_numbers(header)
        is_table &= delimiter != " " or n_found > 1
        return n_found, is_table, len(head) > 1, widths.count(len(header)) / len(head)

    given = request.options.delimiter
    return given.replace("\\t", "\t") if given else max(_DELIMITERS, key=fit)
