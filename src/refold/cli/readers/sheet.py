"""What every format gives: the wanted columns' cells, and where each row is in the file."""

from bisect import bisect
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property

import numpy as np
import pyarrow as pa

from refold.cli.readers.cells import taken
from refold.cli.readers.names import RoleColumns, find_roles, flattened
from refold.cli.readers.numbers import MISSING, marks_shown
from refold.cli.readers.totals import Summaries
from refold.cli.readers.wanted import Need, WantedColumns
from refold.data.errors import shown
from refold.data.ids import are_repeated_ids, id_names, rows_to_inspect
from refold.data.types import Container, Ints

SAMPLE_COLUMNS = 50  # of a wide file, those that are looked at to learn how it is written
_LABEL_COLUMNS = 8  # those that are searched for words such as "Total"
ID_ROWS = 2**16  # those that are searched for repeated IDs; enough for a shuffled 100 million


class Sheet:
    """A file's wanted columns, which a reader fills a block of rows at a time.

    `head` is the text of the first rows, or nothing if the format has types.
    """

    def __init__(self, header: list[str], head: list[list[str]], wanted: WantedColumns, unit: str):
        self.wanted, self.chosen, self.is_typed = wanted, wanted.select(header), not head
        self.tested = wanted.select_tested(header)  # they are read apart, and in more rows
        self.unit = unit  # what the format calls a line
        # How many of the first cells prove each decimal mark.
        self.marks = marks_shown({cell for row in head for cell in row[:SAMPLE_COLUMNS]})
        self.point_is_usual = True  # as it is between commas, and unlike between semicolons
        width = min(len(header), SAMPLE_COLUMNS)
        filled = Counter(at for row in head for at, cell in enumerate(row[:width]) if cell)
        mostly_filled = sorted(at for at, count in filled.items() if 2 * count > len(head))
        self.labels = mostly_filled[:_LABEL_COLUMNS]
        selected = [*self.chosen.values(), *self.tested.values()]
        ids = id_names(header) if wanted.looks_for_ids else []
        self.ids = {header.index(name): str(name).strip() for name in map(str, ids)}
        self.id_chunks: dict[int, list[pa.Array]] = {at: [] for at in self.ids}
        # A format with types can read a column's first rows alone, so its reader fills those.
        self._text_ids = [] if self.is_typed else list(self.ids)
        self.positions = sorted({*self.labels, *self._text_ids, *(at for at, _ in selected)})
        self.chunks: dict[str, list[pa.Array]] = {name: [] for name in self.chosen}
        self._tested_chunks: dict[str, list[pa.Array]] = {name: [] for name in self.tested}
        self.columns: dict[str, Container] = {}  # the values, once all rows are in
        self.summaries, self.n_rows = Summaries(), 0
        self.remarks: list[str] = []  # on how the file was understood
        self.selections: list[str] = []  # on the rows that --where kept
        self.kept: Ints | None = None  # each row's place among the file's, if some were left out
        self._blocks: list[tuple[int, Sequence[int]]] = []  # the first row and the lines of each

    def add(self, lines: Sequence[int], block: Mapping[int, pa.Array]) -> None:
        """Append rows: their lines, and their cells in each column of `positions`."""
        if lines:
            for name, (at, _) in self.chosen.items():
                self.chunks[name].append(block[at])
            for name, (at, _) in self.tested.items():
                self._tested_chunks[name].append(block[at])
            for at in self._text_ids if self.n_rows < ID_ROWS else ():
                self.id_chunks[at].append(block[at])
            self.summaries.note(self.n_rows, [block[at] for at in self.labels])
            self._blocks.append((self.n_rows, lines))
            self.n_rows += len(lines)

    @property
    def n_read(self) -> int:
        """The number of rows in the file, kept or not."""
        return sum(len(lines) for _, lines in self._blocks)

    def of_conditions(self) -> "Sheet":
        """The same rows, with the columns that --where names as the chosen ones."""
        sheet = copy(self)
        sheet.chosen, sheet.chunks = self.tested, dict(self._tested_chunks)
        return sheet

    def only(self, rows: Ints) -> "Sheet":
        """These rows, which keep their lines."""
        sheet = copy(self)
        sheet.chunks, sheet._tested_chunks = (
            {name: taken(cells, rows) for name, cells in chunks.items()}
            for chunks in (self.chunks, self._tested_chunks)
        )
        sheet.n_rows, sheet.kept = len(rows), rows if self.kept is None else self.kept[rows]
        return sheet

    def drop_selectors(self) -> list[str]:
        """Leave out and name the columns that only --where asked for, and that are of no other use:
        dates, and those that are now the same in every row."""
        need_at, names = dict(self.tested.values()), []
        for name, (at, need) in self.chosen.items():
            if at in need_at and need is self.wanted.rest and name not in self.wanted.needs:
                is_constant = len(pa.chunked_array(self.chunks[name]).unique()) == 1
                names += [name] * (is_constant or need_at[at] is Need.TIME)
        self.chosen = {name: found for name, found in self.chosen.items() if name not in names}
        return names

    @cached_property
    def roles(self) -> RoleColumns:
        """The columns of each role, by their names in `columns`."""
        return find_roles(self.wanted.roles, self.columns)

    def repeated_id(self) -> str | None:
        """The first column with no role that looks like an ID, and repeats in the kept rows."""
        with_roles = {self.chosen[name][0] for name in flattened(*self.roles.values())}
        for at, chunks in self.id_chunks.items():
            if at in with_roles or not chunks or pa.types.is_nested(chunks[0].type):
                continue
            count = sum(map(len, chunks))
            rows = np.arange(count) if self.kept is None else self.kept[self.kept < count]
            rows = rows[rows_to_inspect(len(rows), self.n_rows)]
            cells = (cell for chunk in taken(chunks, rows) for cell in chunk.to_pylist())
            if are_repeated_ids(cell for cell in cells if str(cell).lower() not in MISSING):
                return self.ids[at]
        return None

    def line_of(self, row: int) -> int:
        """The line in the file, counted from 1, of a row of the data, counted from 0."""
        row = row if self.kept is None else int(self.kept[row])
        first, lines = self._blocks[bisect(self._blocks, row, key=lambda block: block[0]) - 1]
        return lines[row - first]

    def place(self, row: int, name: str) -> str:
        """Where a cell is, for a message."""
        return f"{self.unit} {self.line_of(row)}, column {shown(name)}"
