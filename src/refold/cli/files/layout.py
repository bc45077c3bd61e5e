"""Finding the table among rows of cells: its header, its end, and rows that do not fit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, pairwise
from statistics import median_high
from typing import NamedTuple

from refold.cli.files.numbers import MISSING_NUMBER, is_number
from refold.cli.files.request import Request, plain_name
from refold.cli.files.sheet import SAMPLE_COLUMNS, Sheet
from refold.data.errors import InputError, shown

Row = tuple[int, list[str]]  # the line on which it starts, and its cells without outer spaces

HEAD_ROWS = 200


class Layout(NamedTuple):
    line: int  # of the header, or 0
    header: list[str]
    body: list[Row]  # the first rows below it
    n_found: int  # how many of the wanted columns the header names


def head_of(rows: Iterable[Row], request: Request) -> Iterator[Row]:
    """The first rows that are neither blank nor skipped."""
    return islice((row for row in rows if any(row[1]) and not request.skips(row[0])), HEAD_ROWS)


def has_numbers(cells: Sequence[str]) -> bool:
    return any(map(is_number, cells[:SAMPLE_COLUMNS]))


def find_layout(head: Sequence[Row], request: Request) -> Layout:
    """The header is the row that names the wanted columns or, failing that, the first full one."""
    if not head:
        raise InputError("The file is empty.")
    given = request.options.header
    if given == 0:
        return Layout(0, [f"c{at + 1}" for at in range(len(head[0][1]))], list(head), 0)
    # A header may leave its first cell empty, above the rows' names.
    n_filled = [1 + sum(map(bool, cells[1:])) for _, cells in head]
    scores, in_data, is_named, width = [], False, False, median_high(n_filled)
    for (line, cells), n_cells in zip(head, n_filled, strict=True):
        n_found = len(request.plain_names.intersection(map(plain_name, cells[:1000])))
        is_words = 2 * n_cells > width and not has_numbers(cells)
        scores.append((line == given, n_found, is_words and not in_data, n_cells >= width))
        in_data |= n_cells >= width and not is_words
        if given is None and ((is_named and has_numbers(cells)) or (in_data and len(cells) > 1000)):
            break
        is_named = n_found == len(request.plain_names) > 0 and n_cells > 1
    best = scores.index(max(scores))
    if given not in (None, head[best][0]):
        raise InputError(f"--header {given} names a line that is blank or too far down.")
    return Layout(*head[best], list(head[best + 1 :]), scores[best][1])


class Body:
    """Checks the rows below the header, and adds them to `sheet`."""

    def __init__(self, layout: Layout, request: Request, unit: str, last_line: Callable[[], int]):
        self.header, self.request, self.last_line = layout.header, request, last_line
        if request.options.header is None and not request.plain_names and has_numbers(self.header):
            raise InputError(
                f"The header, {unit} {layout.line}, has numbers where names are expected. If they "
                f"are names, say --header {layout.line}. If there is no header, say --header 0."
            )
        if not layout.body:
            raise InputError("The file has a header but no rows of data.")
        self.head = [cells for _, cells in layout.body]
        self.sheet = Sheet(self.header, self.head, request, unit)
        self.sheet.remarks += [f"header on {unit} {layout.line}"] * (layout.line > 1)
        self.width = max(at for at, name in enumerate(self.header) if name) + 1
        self.missing = MISSING_NUMBER | {text.lower() for text in request.options.missing or ()}
        # A blank line marks nothing in a file that has one after every row.
        self.gaps_count = any(b[0] == a[0] + 1 for a, b in pairwise(layout.body))
        self.titles: list[Row] | None = None  # just after a blank line, its rows of one word
        if request.options.header is None:
            self._refuse_second_header(layout)

    def add(self, rows: Iterable[Row]) -> None:
        kept: list[Row] = []
        for line, cells in (row for row in rows if not self.request.skips(row[0])):
            if not any(cells):
                self.titles = (self.titles or []) if self.gaps_count else None
            elif self.titles is None and cells[: self.width] != self.header[: self.width]:
                kept.append((line, cells))
            elif sum(map(bool, cells)) == 1 < self.width and self._is_word("".join(cells)):
                self.titles = [*(self.titles or ()), (line, cells)]
            else:
                self._refuse_second_table(line, cells)
                kept.append((line, cells))
                self.titles = None
        self._keep(kept)

    def finish(self) -> Sheet:
        self._keep(self.titles or [])  # no table followed them
        return self.sheet

    def _keep(self, rows: list[Row]) -> None:
        for line, cells in rows:
            # Only empty cells beyond the last name may come and go.
            is_long = len(cells) != len(self.header) and any(cells[self.width :])
            if is_long or len(cells) < self.width:
                raise InputError(
                    f"The header has {self.width} cell{'s' * (self.width > 1)}, but line {line} "
                    f"has {len(cells)}, starting with {shown(cells[0])}. Correct it, leave it out "
                    f"with {self.request.skip_option(line)}, or give the --delimiter."
                )
        columns = {at: ["".join(c[at : at + 1]) for _, c in rows] for at in self.sheet.positions}
        self.sheet.add_texts([line for line, _ in rows], columns)

    def _is_word(self, cell: str) -> bool:
        return cell.lower() not in self.missing and not is_number(cell)

    def _refuse_second_header(self, layout: Layout) -> None:
        """Units, or a survey's sub-questions, are words that their columns never hold again."""
        line, first = layout.body[0]
        columns = list(islice(zip(*self.head, strict=False), SAMPLE_COLUMNS))
        words = [(cell, below) for cell, *below in columns if below and self._is_word(cell)]
        if has_numbers(first) or any(cell in below for cell, below in words):
            return
        units = [cell for cell, below in words if all(map(is_number, below[:20]))]
        strays = [cell for cell, below in words if len(set(below)) < len(below)]
        is_indented = not first[0] and all(columns[0][1:])
        if len(units) > 1 or len(set(strays)) < len(strays) or (is_indented and (units or strays)):
            raise InputError(
                f"{shown([*units, *strays][0])} in {self.sheet.unit} {line} is unlike the cells "
                "below it. If it is a second header or a row of units, leave it out with "
                f"{self.request.skip_option(line)}. If it is data, say --header {layout.line}."
            )

    def _refuse_second_table(self, line: int, cells: list[str]) -> None:
        """It shows by its title, by the header coming again, or by words below numbers."""
        pairs = zip(self.head[0], cells, strict=False)
        is_header = cells[: self.width] == self.header[: self.width] or (
            not has_numbers(cells) and any(is_number(a) and self._is_word(b) for a, b in pairs)
        )
        if headings := [title for title, _ in self.titles or ()] + [line] * is_header:
            raise InputError(
                f"A second table seems to start in {self.sheet.unit} {headings[0]}. Leave it out "
                f"with {self.request.skip_option(f'{headings[0]}:{self.last_line()}')}. If the "
                f"first table goes on there, skip only {','.join(map(str, headings))}."
            )
