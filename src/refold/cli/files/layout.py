"""Finding the table among rows of cells: its header, and the rows that are not data."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from statistics import median_high

from refold.cli.files.numbers import MISSING_NUMBER, decimal_marks, is_number, plain_numbers
from refold.cli.files.request import Kind, Request, plain_name
from refold.cli.files.sheet import Sheet, Spelled
from refold.data.errors import InputError, shown
from refold.data.types import Array

Row = tuple[int, list[str]]  # the line on which it starts, and its cells

HEAD_ROWS = 200
_SAMPLE_COLUMNS = 50
_SURE_TOTAL = r"((grand|sub)[ -]?)?(totals?|totale|totaal|summe|gesamt|итого|合計|合计|总计|합계)"
_SUMMARY = r"sum|average|mean|median|overall|st(an)?d(ard)?\.? ?dev(iation|\.)?|.{1,50} total"
TOTAL = rf"(?i) *({_SURE_TOTAL}( \(.*\))?|{_SUMMARY}) ?:? *"


@dataclass(frozen=True)
class Layout:
    line: int  # of the header, or 0
    header: list[str]
    body: list[Row]  # the first rows below it
    n_found: int  # how many of the wanted columns the header names

    def marks(self, delimiter: str | None) -> dict[str, str]:
        cells = (cell for _, row in self.body for cell in row[:_SAMPLE_COLUMNS])
        return decimal_marks(dict.fromkeys(cells), delimiter)

    def remarks(self) -> list[str]:
        return [f"header on line {self.line}"] * (self.line > 1)


def filled(rows: Iterable[Row], request: Request) -> Iterator[Row]:
    """The rows that are neither blank nor skipped."""
    skipped = request.skipped
    return (row for row in rows if any(map(str.strip, row[1])) and row[0] not in skipped)


def find_layout(head: Sequence[Row], request: Request) -> Layout:
    """The header is the row that names the wanted columns or, failing that, the first full one."""
    if not head:
        raise InputError("The file is empty.")
    given = request.options.header
    if given == 0:
        return Layout(0, [f"c{at + 1}" for at in range(len(head[0][1]))], list(head), 0)
    width = median_high(_n_filled(cells) for _, cells in head)
    scores, in_data = [], False
    for line, cells in head:
        n_found = len(request.plain_names.intersection(map(plain_name, cells[:1000])))
        is_full = _n_filled(cells) >= width
        is_words = 2 * _n_filled(cells) > width and not _numbers_in(cells)
        scores.append((line == given, n_found, is_words and not in_data, is_full))
        in_data |= is_full and not is_words
        if in_data and given is None and len(cells) > 1000:
            break
    best = scores.index(max(scores))
    if given not in (None, head[best][0]):
        raise InputError(f"--header {given} names a line that is blank or too far down.")
    return Layout(*head[best], list(head[best + 1 :]), scores[best][1])


def _n_filled(cells: Sequence[str]) -> int:
    # A header may leave its first cell empty, above the rows' names.
    return 1 + sum(map(bool, map(str.strip, cells[1:])))


def _numbers_in(cells: Sequence[str]) -> bool:
    return any(map(is_number, cells[:_SAMPLE_COLUMNS]))


def lacks_names(layout: Layout) -> bool:
    return not layout.n_found and _numbers_in(layout.header)


def check_layout(layout: Layout, request: Request, unit: str = "line") -> None:
    if request.options.header is None and lacks_names(layout) and not request.wanted:
        raise InputError(
            f"The header, {unit} {layout.line}, has numbers where names are expected. If they are "
            f"names, say --header {layout.line}. If there is no header, say --header 0."
        )
    if not layout.body:
        raise InputError("The file has a header but no rows of data.")
    (line, first), others = layout.body[0], [cells for _, cells in layout.body[1:20]]
    above_numbers = [
        cell.strip()
        for cell, *below in islice(zip(first, *others, strict=False), _SAMPLE_COLUMNS)
        if below and all(map(is_number, below))
    ]
    known = MISSING_NUMBER | {text.lower() for text in request.options.missing or ()}
    units = [cell for cell in above_numbers if cell.lower() not in known]
    if len(units) > 1 and not _numbers_in(first):
        raise InputError(
            f"{shown(units[0])} in {unit} {line} stands above a column of numbers. "
            f"If it is a row of units, leave it out with --skip {line}."
        )


def sheet_of(rows: Iterable[Row], request: Request, delimiter: str | None, unit: str) -> Sheet:
    """The wanted columns of a text file or a worksheet."""
    rows = filled(rows, request)
    layout = find_layout(list(islice(rows, HEAD_ROWS)), request)
    check_layout(layout, request, unit)
    chosen = request.select(layout.header)
    positions = [at for at, _ in chosen.values()]
    is_total = re.compile(TOTAL).fullmatch
    lines, kept, totals = [], [], {}
    for line, cells in chain(layout.body, rows):
        if is_total(label := next(filter(str.strip, cells))):
            totals[line] = label.strip()
        if len(cells) != len(layout.header):
            _check_width(line, cells, layout.header)
        lines.append(line)
        kept += [cells[at] for at in positions]
    if not request.options.no_totals:
        _refuse_totals(totals, request, unit)
    marks = layout.marks(delimiter)
    point_is_safe = (request.options.decimal or marks.get(".")) == "."
    columns = {
        name: (_cells(kept[order :: len(chosen)], kind, point_is_safe), kind)
        for order, (name, (_, kind)) in enumerate(chosen.items())
    }
    return Sheet(columns, lines.__getitem__, unit, marks, layout.remarks())


def _cells(texts: list[str], kind: Kind, point_is_safe: bool) -> Spelled | Array:
    is_quick = point_is_safe and kind not in (Kind.LABEL, Kind.TEXT, Kind.TIME)
    numbers = plain_numbers(texts) if is_quick else None
    return Spelled.of(texts) if numbers is None else numbers


def _refuse_totals(labels: dict[int, str], request: Request, unit: str) -> None:
    """A word such as "average" that starts several rows is a category."""
    counts = Counter(labels.values())
    lines = [
        line
        for line, label in labels.items()
        if counts[label] == 1 or re.match(f"{_SURE_TOTAL}\\W*$", label.lower())
    ]
    if lines:
        evidence = f"{unit} {lines[0]} starts with {shown(labels[lines[0]])}"
        raise totals_refusal(evidence, lines, request)


def totals_refusal(evidence: str, lines: Sequence[int], request: Request) -> InputError:
    skip = ",".join(map(str, [*sorted(request.skipped), *lines[:100]]))
    return InputError(
        f"There seems to be a row of totals: {evidence}. "
        f"Leave it out with --skip {skip}, or say --no-totals if it is data."
    )


def _check_width(line: int, cells: Sequence[str], header: Sequence[str]) -> None:
    """Only empty cells beyond the last name may come and go."""
    width = max(at for at, name in enumerate(header) if name.strip()) + 1
    if len(cells) < width or any(map(str.strip, cells[width:])):
        raise InputError(
            f"The header has {width} cell{'s' * (width > 1)}, but line {line} has {len(cells)}, "
            f"starting with {shown(cells[0])}. Correct it, leave it out with --skip {line}, "
            "or name the separator with --delimiter."
        )
