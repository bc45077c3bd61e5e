"""JSON Lines, a block of records at a time, and JSON arrays of records."""

import json
import re
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc

from refold.cli.readers.cells import strings
from refold.cli.readers.layout import HEAD_ROWS
from refold.cli.readers.names import plain_name
from refold.cli.readers.numbers import spelled
from refold.cli.readers.sheet import Sheet
from refold.cli.readers.text import rewound
from refold.cli.readers.wanted import WantedColumns
from refold.data.errors import InputError
from refold.data.limits import within_limit

ARRAY_BYTES = 200_000_000  # an array is parsed whole, into ten times the memory
BLOCK = 5000  # lines
_NOT_JSON = re.compile(r"^(?:#|//|```).*", re.MULTILINE)  # comments and code fences
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)  # numbers keep their spelling

Block = dict[int, Any]  # records, by their line or their place in the array
Blocks = Callable[[], Iterable[Block]]  # each call starts again at the top of the file


def read_json(file: TextIO, size: int, wanted: WantedColumns) -> Sheet | None:
    """The wanted columns, or None if the file does not start with JSON records."""
    start = _NOT_JSON.sub("", rewound(file).read(10_000))
    if re.match(r'\s*\{\s*"', start):
        return _sheet(partial(_lines, file, wanted), wanted, "line")
    if not re.match(r'\s*\[\s*\{\s*"', start):
        return None
    within_limit("The JSON array's size", size, ARRAY_BYTES, "Save it as JSON Lines.")
    items = enumerate(_parsed(_NOT_JSON.sub("", rewound(file).read()), 1), start=1)
    block = _checked({at: item for at, item in items if not wanted.skips(at)})
    return _sheet(lambda: [block], wanted, "record")


def _sheet(blocks: Blocks, wanted: WantedColumns, unit: str, has_late_key: bool = False) -> Sheet:
    """The records as columns.

    The keys are taken from the first records. If another comes late, the file is read again.
    """

    def every_record() -> Iterator[dict[str, Any]]:
        return chain.from_iterable(block.values() for block in blocks())

    head = list(islice(every_record(), HEAD_ROWS))
    keys = _keys(head)
    if has_late_key or not wanted.plain_names <= set(map(plain_name, keys)):
        keys = _keys(every_record())
    sheet = Sheet(keys, [[spelled(row.get(key)) for key in keys] for row in head], wanted, unit)
    for block in blocks():
        records = block.values()
        if wanted.rest and set().union(*records).difference(keys):
            return _sheet(blocks, wanted, unit, has_late_key=True)
        sheet.add(array("q", block), {at: _column(records, keys[at]) for at in sheet.positions})
    return sheet


def _keys(records: Iterable[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(records)))


def _column(records: Iterable[dict[str, Any]], key: str) -> pa.Array:
    values = [record.get(key) for record in records]
    try:
        return pc.utf8_trim_whitespace(strings(values))  # type: ignore[arg-type]
    except TypeError:  # one is null, true, false or nested
        return strings([spelled(value) for value in values])


def _lines(file: TextIO, wanted: WantedColumns) -> Iterator[Block]:
    """The records of a file that has one in each line, a block at a time."""
    first = 1
    rewound(file)
    while texts := list(islice(file, BLOCK)):
        lines = range(first, first + len(texts))
        first, records = lines.stop, []
        with suppress(ValueError, RecursionError):  # one call is much faster than one for each line
            records = _DECODER.decode(f"[{','.join(texts)}]")
        if len(records) == len(lines) and not wanted.skips(lines[0], lines[-1]):
            yield _checked(dict(zip(lines, records, strict=True)))
            continue
        kept = (pair for pair in zip(lines, texts, strict=True) if not wanted.skips(pair[0]))
        yield _checked({n: _parsed(text, n) for n, text in kept if _NOT_JSON.sub("", text).strip()})


def _checked(block: Block) -> Block:
    for line, record in block.items():
        if not isinstance(record, dict):
            raise InputError(f'Line {line} is not a record such as {{"x": 1}}. Correct it.')
    return block


def _parsed(text: str, first_line: int) -> Any:
    try:
        return _DECODER.decode(text.rstrip())
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise InputError(
            f"Line {line} is not valid JSON ({getattr(error, 'msg', error)}). "
            f"Correct it or, if each line holds one record, leave it out with --skip {line}."
        ) from None
