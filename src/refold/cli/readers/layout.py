"""Finding the table among rows of cells: its header, its end, and rows that do not fit."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, pairwise
from statistics import median_high
from typing import NamedTuple

from refold.cli.readers.cells import strings
from refold.cli.readers.names import plain_name
from refold.cli.readers.numbers import MISSING_NUMBER, is_number
from refold.cli.readers.sheet import SAMPLE_COLUMNS, Sheet
from refold.cli.readers.wanted import WantedColumns
from refold.data.errors import InputError, shown

Row = tuple[int, list[str]]  # the line on which it starts, and its cells without outer spaces

HEAD_ROWS = 200
_WIDE = 1000  # cells of a row that are searched for the wanted names


class Layout(NamedTuple):
    """Where the table starts among the first rows."""

    line: int  # of the header, or 0
    header: list[str]
    body: list[Row]  # the first rows below it
    n_found: int  # how many of the wanted columns the header names


def head_of(rows: Iterable[Row], wanted: WantedColumns) -> Iterator[Row]:
    """The first rows that are neither blank nor skipped."""
    return islice((row for row in rows if any(row[1]) and not wanted.skips(row[0])), HEAD_ROWS)


def has_numbers(cells: Sequence[str]) -> bool:
    return any(map(is_number, cells[:SAMPLE_COLUMNS]))


def find_layout(head: Sequence[Row], wanted: WantedColumns) -> Layout:
    """The header that --header names, or else the likeliest one, and the rows below it."""
    if not head:
        raise InputError("The file is empty.")
    given, lines = wanted.options.header, [line for line, _ in head]
    if given == 0:
        return Layout(0, [f"c{at + 1}" for at in range(len(head[0][1]))], list(head), 0)
    if given is not None and given not in lines:
        raise InputError(f"--header {given} names a line that is blank or too far down.")
    at = lines.index(given) if given else _find_header([cells for _, cells in head], wanted)
    line, header = head[at]
    return Layout(line, header, list(head[at + 1 :]), _n_named(header, wanted))


def _n_named(cells: list[str], wanted: WantedColumns) -> int:
    return len(wanted.plain_names.intersection(map(plain_name, cells[:_WIDE])))


def _find_header(rows: list[list[str]], wanted: WantedColumns) -> int:
    """The row that names most wanted columns or, failing that, words above the first full row."""
    # A header may leave its first cell empty, above the rows' names.
    sizes = [1 + sum(map(bool, cells[1:])) for cells in rows]
    width = median_high(sizes)
    ranks, data_has_begun, follows_names = [], False, False
    for cells, size in zip(rows, sizes, strict=True):
        n_named, is_full = _n_named(cells, wanted), size >= width
        is_words = 2 * size > width and not has_numbers(cells)
        ranks.append((n_named, is_words and not data_has_begun, is_full))
        data_has_begun = data_has_begun or (is_full and not is_words)
        # A later table may have the same names, and a wide file is slow to search.
        if (follows_names and has_numbers(cells)) or (data_has_begun and len(cells) > _WIDE):
            break
        follows_names = size > 1 and n_named > 0 and n_named == len(wanted.plain_names)
    return ranks.index(max(ranks))


class Body:
    """Checks the rows below the header, and adds them to `sheet`. `end` finds the last line."""

    def __init__(self, layout: Layout, wanted: WantedColumns, unit: str, end: Callable[[], int]):
        self.header, self.wanted, self.last_line = layout.header, wanted, end
        if wanted.options.header is None and not wanted.plain_names and has_numbers(self.header):
            raise InputError(
                f"The header, {unit} {layout.line}, has numbers where names are expected. If they "
                f"are names, say --header {layout.line}. If there is no header, say --header 0."
            )
        if not layout.body:
            raise InputError("The file has a header but no rows of data.")
        self.head = [cells for _, cells in layout.body]
        self.sheet = Sheet(self.header, self.head, wanted, unit)
        if layout.line > 1:
            self.sheet.remarks.append(f"header on {unit} {layout.line}")
        self.width = max(at for at, name in enumerate(self.header) if name) + 1
        self.missing = MISSING_NUMBER | {text.lower() for text in wanted.options.missing or ()}
        # A blank line marks nothing in a file that has one after every row.
        self.gaps_count = any(b[0] == a[0] + 1 for a, b in pairwise(layout.body))
        self.after_gap = False
        self.titles: list[Row] = []  # rows of one word after a gap, held until the next row
        if wanted.options.header is None:
            self._refuse_second_header(layout)

    def add(self, rows: Iterable[Row]) -> None:
        kept: list[Row] = []
        for line, cells in rows:
            if self.wanted.skips(line):
                continue
            if not any(cells):
                self.after_gap = self.gaps_count
            elif not self.after_gap and not self._is_header(cells):
                kept.append((line, cells))
            elif self.width > 1 and sum(map(bool, cells)) == 1 and self._is_word("".join(cells)):
                self.titles.append((line, cells))
            else:
                self._refuse_second_table(line, cells)
                kept.append((line, cells))
                self.after_gap = False
        self._keep(kept)

    def finish(self) -> Sheet:
        self._keep(self.titles)  # no table followed them
        return self.sheet

    def _keep(self, rows: list[Row]) -> None:
        """Add the rows to the sheet. Each must be as wide as the header."""
        for line, cells in rows:
            # Only empty cells beyond the last name may come and go.
            is_long = len(cells) != len(self.header) and any(cells[self.width :])
            if is_long or len(cells) < self.width:
                raise InputError(
                    f"The header has {self.width} cell{'s' * (self.width > 1)}, but line {line} "
                    f"has {len(cells)}, starting with {shown(cells[0])}. Correct it, leave it out "
                    f"with {self.wanted.skip_option(line)}, or give the --delimiter."
                )
            cells += [""] * (len(self.header) - len(cells))
        columns = {at: strings([cells[at] for _, cells in rows]) for at in self.sheet.positions}
        self.sheet.add(array("q", (line for line, _ in rows)), columns)

    def _is_header(self, cells: list[str]) -> bool:
        return cells[: self.width] == self.header[: self.width]

    def _is_word(self, cell: str) -> bool:
        return cell.lower() not in self.missing and not is_number(cell)

    def _refuse_second_header(self, layout: Layout) -> None:
        """Refuse a first row of units or sub-questions, whose words never come again below."""
        line, first = layout.body[0]
        columns = list(islice(zip(*self.head, strict=False), SAMPLE_COLUMNS))
        words = [(cell, below) for cell, *below in columns if below and self._is_word(cell)]
        seen_below = {cell for _, *below in columns for cell in below}
        if has_numbers(first) or any(cell in seen_below for cell, _ in words):
            return
        above_numbers = [cell for cell, below in words if all(map(is_number, below[:20]))]
        above_answers = [cell for cell, below in words if len(set(below)) < len(below)]
        is_all_new = above_numbers and above_answers and len(words) == len(columns)
        if not first[0] and all(columns[0][1:]):  # only this row has no identifier
            suspects = above_numbers or above_answers or _repeated(cell for cell, _ in words)
        elif len(above_numbers) > 1 or is_all_new:  # one word among numbers may be a mistake
            suspects = above_numbers
        else:  # such as "Response" above each question
            suspects = _repeated(c for c, below in words if 1 < len(set(below)) < len(below))
        if suspects:
            raise InputError(
                f"{shown(suspects[0])} in {self.sheet.unit} {line} is unlike the cells "
                "below it. If it is a second header or a row of units, leave it out with "
                f"{self.wanted.skip_option(line)}. If it is data, say --header {layout.line}."
            )

    def _refuse_second_table(self, line: int, cells: list[str]) -> None:
        """Refuse a table that shows by a title, a repeated header, or words below numbers."""
        pairs = zip(self.head[0], cells, strict=False)
        word_below_number = (is_number(above) and self._is_word(cell) for above, cell in pairs)
        headings = [title for title, _ in self.titles]
        if self._is_header(cells) or (not has_numbers(cells) and any(word_below_number)):
            headings.append(line)
        if headings:
            raise InputError(
                f"A second table seems to start in {self.sheet.unit} {headings[0]}. Leave it out "
                f"with {self.wanted.skip_option(f'{headings[0]}:{self.last_line()}')}. If the "
                f"first table goes on there, skip only {','.join(map(str, headings))}."
            )


def _repeated(words: Iterable[str]) -> list[str]:
    return [word for word, n in Counter(words).items() if n > 1]
