"""JSON Lines, a block of records at a time, and JSON arrays of records."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, TextIO

from refold.cli.files.layout import HEAD_ROWS
from refold.cli.files.numbers import spelled
from refold.cli.files.request import Request, plain_name
from refold.cli.files.sheet import Sheet
from refold.cli.files.text import rewound
from refold.data.errors import InputError
from refold.data.limits import within_limit

ARRAY_BYTES = 200_000_000  # an array is parsed whole, into ten times the memory
_NOT_JSON = re.compile(r"^(?:#|//|```).*", re.MULTILINE)  # comments and code fences
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)  # numbers keep their spelling


def read_json(file: TextIO, size: int, request: Request) -> Sheet | None:
    """None if the file does not start with JSON records."""
    if not (start := re.match(r'\s*(\[\s*)?\{\s*"', _NOT_JSON.sub("", rewound(file).read(10_000)))):
        return None
    if start[1]:
        within_limit("The JSON array's size", size, ARRAY_BYTES, "Save it as JSON Lines.")
    items = start[1] and _parsed(_NOT_JSON.sub("", rewound(file).read()), 1)

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        for line, item in enumerate(items or rewound(file), start=1):
            if not request.skips(line) and (items or _NOT_JSON.sub("", item).strip()):
                if not isinstance(record := item if items else _parsed(item, line), dict):
                    raise InputError(f'Line {line} is not a record such as {{"x": 1}}. Correct it.')
                yield line, record

    head = [record for _, record in islice(records(), HEAD_ROWS)]
    keys = list({key: None for record in head for key in record})
    if request.rest or not request.plain_names <= set(map(plain_name, keys)):
        keys = list({key: None for _, record in records() for key in record})  # one may come late
    rows = [[spelled(record.get(key)) for key in keys] for record in head]
    sheet, remaining = Sheet(keys, rows, request, "record" if items else "line"), records()
    while block := dict(islice(remaining, 10_000)):
        cells = {at: [spelled(r.get(keys[at])) for r in block.values()] for at in sheet.positions}
        sheet.add_texts(block, cells)
    return sheet


def _parsed(text: str, first_line: int) -> Any:
    try:
        return _DECODER.decode(text.rstrip())
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise InputError(
            f"Line {line} is not valid JSON ({getattr(error, 'msg', error)}). "
            f"Correct it or, if each line holds one record, leave it out with --skip {line}."
        ) from None
