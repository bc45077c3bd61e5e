"""Excel and OpenDocument workbooks."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from refold.cli.files.layout import HEAD_ROWS, Row, filled, find_layout, sheet_of
from refold.cli.files.numbers import is_number, spelled
from refold.cli.files.request import Request
from refold.cli.files.sheet import Sheet
from refold.data.errors import InputError, listed, shown, suggestion


def read_workbook(path: Path, request: Request) -> Sheet:
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = {name: _rows(book, name) for name in _named(book.sheet_names, request)}
    except CalamineError as error:
        raise InputError(f"The file cannot be read as a workbook ({error}).") from None
    name = _choose(sheets, request)
    sheet = sheet_of(sheets[name], request, None, "row")
    remarks = [remark.replace("line", "row") for remark in sheet.remarks]
    return replace(sheet, remarks=[f"sheet {shown(name)}"] * (len(book.sheet_names) > 1) + remarks)


def _named(names: list[str], request: Request) -> list[str]:
    given = request.options.sheet
    found = [name for name in names if given is None or name.casefold() == given.casefold()]
    if not found:
        raise InputError(f"There is no sheet {shown(given)}. {suggestion(given, names)}")
    return found


def _rows(book: CalamineWorkbook, name: str) -> list[Row]:
    rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
    return [(number, list(map(spelled, row))) for number, row in enumerate(rows, start=1)]


def _choose(sheets: dict[str, list[Row]], request: Request) -> str:
    """The one sheet that has the wanted columns and numbers, as a sheet of notes has not."""

    def fit(name: str) -> tuple[int, bool]:
        if not (head := list(islice(filled(sheets[name], request), HEAD_ROWS))):
            return -1, False
        layout = find_layout(head, request)
        return layout.n_found, sum(any(map(is_number, cells)) for _, cells in layout.body) > 1

    fits = {name: fit(name) for name in sheets}
    best = [name for name in sheets if fits[name] == max(fits.values())]
    if len(best) > 1 and any(fits[best[0]]) and fits[best[0]][0] >= 0:
        raise InputError(f"The sheets {listed(best)} could each be meant. Choose one with --sheet.")
    return best[0]
