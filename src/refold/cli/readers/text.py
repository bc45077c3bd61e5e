"""CSV and its kin, a block of lines at a time."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce
from itertools import chain, count, islice
from statistics import median_high
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow

from refold.cli.readers.cells import strings
from refold.cli.readers.layout import Body, Layout, Row, find_layout, has_numbers, head_of
from refold.cli.readers.sheet import Sheet
from refold.cli.readers.wanted import WantedColumns
from refold.data.errors import InputError

BLOCK = 2**21  # characters
CELL_LENGTH = 10_000_000  # so that an open quotation mark cannot make one cell of a huge file
_DELIMITERS = "\t;|, "  # of those that fit equally well, the least likely to be there by chance
csv.field_size_limit(CELL_LENGTH)


def rewound(file: TextIO) -> TextIO:
    """The file at its start, past any byte order mark."""
    file.seek(0)
    if file.read(1) != "\ufeff":
        file.seek(0)
    return file


def read_csv(file: TextIO, wanted: WantedColumns) -> Sheet:
    """The wanted columns. Arrow splits the ordinary blocks, and Python's csv module the others."""
    start = rewound(file).read(2**20)
    delimiter = _find_delimiter(start, wanted)
    layout = find_layout(list(head_of(_rows(rewound(file), delimiter), wanted)), wanted)
    body = Body(
        _with_row_names(layout, start), wanted, "line", lambda: sum(1 for _ in rewound(file))
    )
    body.sheet.point_is_usual = delimiter == "," or body.width == 1
    line = layout.body[0][0]
    list(islice(rewound(file), line - 1))  # pass the lines above the first row
    size = BLOCK * (1 + body.width // 500)  # each column of each block has a fixed cost
    while text := file.read(size) + file.readline():
        lines = range(line, line + text.count("\n") + (not text.endswith("\n")))
        is_plain = delimiter != " " and not body.after_gap and not wanted.skips(line, lines[-1])
        if is_plain and (block := _split(text, len(lines), delimiter, body)):
            body.sheet.add(lines, block)
            line = lines.stop
        else:
            # A quoted cell may go on below the block, so the lines are counted as they are taken.
            numbers = count(line)
            counted = zip(chain(io.StringIO(text), file), numbers, strict=False)
            body.add(_rows((taken for taken, _ in counted), delimiter, line, lines.stop))
            line = next(numbers)
    return body.finish()


def _with_row_names(layout: Layout, start: str) -> Layout:
    """The layout with a header for row names, which R's write.table quotes and leaves unnamed."""
    is_one_short = all(len(cells) == len(layout.header) + 1 for _, cells in layout.body)
    if layout.line == 1 and is_one_short and re.match(r'".*"\n"', start):
        names = [cells[0] for _, cells in layout.body]
        if len(set(names)) == len(names) and any(cells[-1] for _, cells in layout.body):
            return layout._replace(header=["", *layout.header])
    return layout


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
    # Arrow forgives a stray quotation mark, which could join rows.
    whole, between = strings([text]), rf"\x{{{ord(delimiter):x}}}\n"
    well_quoted = rf'^(("([^"\n]|"")*"|[^"{between}]*)([{between}]|$))*$'
    if '"' in text and pc.match_substring_regex(whole, well_quoted).false_count:
        return None
    names, positions = list(map(str, range(len(body.header)))), body.sheet.positions
    types = {names[at]: pa.string() for at in positions}
    reading = arrow.ReadOptions(use_threads=False, block_size=whole.nbytes, column_names=names)
    as_text = arrow.ConvertOptions(column_types=types, include_columns=list(types))
    as_text.check_utf8 = False  # Python has just encoded it
    parsing = arrow.ParseOptions(delimiter=delimiter)
    try:
        table = arrow.read_csv(whole.buffers()[2], reading, parsing, as_text)
    except ValueError:
        return None
    block = {at: table[names[at]].chunk(0) for at in positions}
    # Trimming is slow, and most files of numbers have no spaces.
    if not text.isascii() or any(space in text for space in " \t\v\f" if space != delimiter):
        block = {at: pc.utf8_trim_whitespace(cells) for at, cells in block.items()}
    # `Body` must see blank rows and a header that comes again. Three columns rule most out.
    blank_or_header = (pc.is_in(block[at], strings(["", body.header[at]])) for at in positions[:3])
    return None if len(table) < n_lines or reduce(pc.and_, blank_or_header).true_count else block


def _find_delimiter(start: str, wanted: WantedColumns) -> str:
    """The separator that shows the wanted names, above rows of the same width."""

    def fit(delimiter: str) -> tuple[float, ...]:
        head: list[Row] = []
        with suppress(InputError):
            head.extend(head_of(_rows(io.StringIO(start), delimiter), wanted))
        if not head:
            return (-1,)
        line, header, body, n_found = _with_row_names(find_layout(head, wanted), start)
        widths = [len(cells) for _, cells in body] or [len(header)]
        if delimiter == " " and median_high(widths) != len(header):
            return (-1,)  # it has only split a name, such as "unit price"
        is_table = (
            len(header) > 1
            and abs(median_high(widths) - len(header)) <= 1  # a line may end with a separator
            # One column of decimal commas splits into two, of which a row could pass for a header.
            and (n_found > 0 or line == head[0][0] or not has_numbers(header))
            and (delimiter != " " or n_found > 1)  # any prose has spaces
        )
        share_fitting = widths.count(len(header)) / len(head)
        return n_found, is_table, len(head) > 1, share_fitting

    given = wanted.options.delimiter
    return given.replace("\\t", "\t") if given else max(_DELIMITERS, key=fit)
