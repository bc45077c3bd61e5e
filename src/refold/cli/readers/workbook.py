"""Excel and OpenDocument workbooks."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from refold.cli.readers.layout import Body, Row, find_layout, has_numbers, head_of
from refold.cli.readers.numbers import spelled
from refold.cli.readers.sheet import Sheet
from refold.cli.readers.wanted import WantedColumns
from refold.data.errors import InputError, listed, shown, suggestion


def read_workbook(path: Path, wanted: WantedColumns) -> Sheet:
    """The wanted columns, from the sheet that --sheet names or else the one that has them."""
    given = wanted.options.sheet
    try:
        with path.open("rb") as file:  # by its path, calamine would go by the name's ending
            book = CalamineWorkbook.from_filelike(file)
        names = [n for n in book.sheet_names if given is None or n.casefold() == given.casefold()]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except CalamineError as error:
        raise InputError(f"The file cannot be read as a workbook ({error}).") from None
    if not sheets:
        raise InputError(f"There is no sheet {shown(given)}. {suggestion(given, book.sheet_names)}")
    heads = {name: list(head_of(_rows(sheet), wanted)) for name, sheet in sheets.items()}
    name = _choose(heads, wanted)
    layout, rows = find_layout(heads[name], wanted), _rows(sheets[name])
    body = Body(layout, wanted, "row", lambda: (sheets[name].end or (0, 0))[0] + 1)
    if len(book.sheet_names) > 1:
        body.sheet.remarks.insert(0, f"sheet {shown(name)}")
    while block := list(islice(rows, 10_000)):
        body.add(row for row in block if row[0] > layout.line)
    return body.finish()


def _rows(sheet: CalamineSheet) -> Iterator[Row]:
    rows: Iterator[Iterable[object]] = sheet.iter_rows(preserve_errors=True)
    for number, row in enumerate(rows, start=1):
        yield number, [spelled(getattr(cell, "value", cell)) for cell in row]  # an error has one


def _choose(heads: dict[str, list[Row]], wanted: WantedColumns) -> str:
    """The one sheet that has the wanted columns and numbers, as a sheet of notes has not."""

    def fit(head: list[Row]) -> tuple[int, bool]:
        layout = find_layout(head, wanted)
        return layout.n_found, sum(has_numbers(cells) for _, cells in layout.body) > 1

    fits = {name: fit(head) for name, head in heads.items() if head}
    if not fits:
        raise InputError("The file is empty.")
    best = [name for name in fits if fits[name] == max(fits.values())]
    if len(best) > 1 and any(fits[best[0]]):
        raise InputError(f"The sheets {listed(best)} could each be meant. Choose one with --sheet.")
    return best[0]
