"""Tables as an Excel workbook, in which numbers are numbers and no text is ever a formula."""

import math
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from io import BytesIO
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from xlsxwriter import Workbook

from refold.data.errors import InputError
from refold.data.kinds import is_missing
from refold.results.display import cell_text

if TYPE_CHECKING:
    import pandas

# Excel's own limits. Its calendar is wrong before March 1900.
MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT = 1_048_576, 16_384, 32_767
_EXACT_BELOW, _FIRST_DAY = 10**15, (1900, 3)
_ROWS_MEASURED = 100  # for the widths of the columns


def as_workbook(
    frames: Mapping[str, "pandas.DataFrame"], about: Sequence[tuple[str, Any]]
) -> bytes:
    """A sheet for each frame, and one of named values if there are any."""
    for frame in frames.values():
        if len(frame) >= MOST_ROWS or frame.shape[1] > _MOST_COLUMNS:
            raise InputError(
                f"The table has {len(frame):,} rows and {frame.shape[1]:,} columns, and an Excel "
                f"sheet holds {MOST_ROWS - 1:,} and {_MOST_COLUMNS:,}. Save it as .csv or .parquet."
            )
    content = BytesIO()
    with Workbook(content, {"constant_memory": True}) as book:
        writer = _SheetWriter(book)
        for name, frame in frames.items():
            writer.add_table(name, frame)
        if about:
            writer.add_named_values("about", about)
    return content.getvalue()


class _SheetWriter:
    """Adds sheets to a workbook. Each cell is written by its type, and never guessed from text."""

    def __init__(self, book: Workbook) -> None:
        self._book = book
        self._heading = book.add_format({"bold": True, "bottom": 1})
        self._name = book.add_format({"bold": True, "valign": "top"})
        self._prose = book.add_format({"text_wrap": True, "align": "left", "valign": "top"})
        self._day = book.add_format({"num_format": "yyyy-mm-dd"})
        self._moment = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})

    def add_table(self, name: str, frame: "pandas.DataFrame") -> None:
        sheet = self._book.add_worksheet(name)
        sheet.freeze_panes(1, 0)
        for column, (heading, cells) in enumerate(frame.head(_ROWS_MEASURED).items()):
            texts = [heading, *(cell for cell in cells if not isinstance(cell, float))]
            width = max(len(cell_text(text)) for text in texts)
            sheet.set_column(column, column, min(max(width, 11), 60) + 2)
            self._write(sheet, 0, column, str(heading), self._heading)
        for row, values in enumerate(frame.itertuples(index=False, name=None), 1):
            for column, value in enumerate(values):
                self._write(sheet, row, column, value)

    def add_named_values(self, name: str, values: Sequence[tuple[str, Any]]) -> None:
        sheet = self._book.add_worksheet(name)
        sheet.set_column(0, 0, 18)
        sheet.set_column(1, 1, 100)
        for row, (key, value) in enumerate(values):
            self._write(sheet, row, 0, key, self._name)
            self._write(sheet, row, 1, value, self._prose)

    def _write(self, sheet: Any, row: int, column: int, value: Any, style: Any = None) -> None:
        if not isinstance(value, list | tuple) and is_missing(value):
            return
        if isinstance(value, bool | np.bool_):
            sheet.write_boolean(row, column, bool(value), style)
        elif _is_excel_number(value):
            sheet.write_number(row, column, float(value), style)
        elif _is_excel_date(value):
            has_time = isinstance(value, datetime) and value.time() != time()
            sheet.write_datetime(row, column, value, self._moment if has_time else self._day)
        else:
            _write_text(sheet, row, column, cell_text(value), style)


def _is_excel_number(value: Any) -> bool:
    """Excel has no infinity, and would round a long integer, such as an ID or a seed."""
    if isinstance(value, np.timedelta64) or not isinstance(value, Real | Decimal):
        return False
    return abs(int(value)) < _EXACT_BELOW if isinstance(value, Integral) else math.isfinite(value)


def _is_excel_date(value: Any) -> bool:
    """Excel's dates have no zone, so one that has is kept as text."""
    if not isinstance(value, date) or getattr(value, "tzinfo", None):
        return False
    return (value.year, value.month) >= _FIRST_DAY


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any) -> None:
    text = text.encode(errors="replace").decode()  # half of a surrogate pair is not valid in XML
    if len(text) > _LONGEST_TEXT:
        text = text[: _LONGEST_TEXT - 1] + "…"
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter takes such text for its own markup, and would copy it into the XML unescaped.
        pieces = text[:1], text[1:2], text[2:]
        sheet.write_rich_string(row, column, *pieces, *filter(None, [style]))
    else:
        sheet.write_string(row, column, text, style)
