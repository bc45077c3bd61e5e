"""What every format gives: the wanted columns' cells, and where each row is in the file."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from refold.cli.files.request import Kind
from refold.data.errors import shown
from refold.data.types import Array, Ints


@dataclass(frozen=True)
class Spelled:
    """Row i holds `texts[codes[i]]`, so that each spelling is worked out once."""

    codes: Ints
    texts: list[str]

    @classmethod
    def of(cls, cells: Sequence[str]) -> "Spelled":
        code_of = {text: code for code, text in enumerate(dict.fromkeys(cells))}
        return cls.tidied(np.fromiter(map(code_of.get, cells), np.intp, len(cells)), code_of)

    @classmethod
    def tidied(cls, codes: Ints, texts: Iterable[str]) -> "Spelled":
        texts = [text.strip() if text.isascii() else _tidy(text) for text in texts]
        return cls(codes, texts)

    def first_row(self, texts: Iterable[str]) -> int:
        among = set(texts)
        return int(np.array([text in among for text in self.texts])[self.codes].argmax())


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


@dataclass(frozen=True)
class Sheet:
    """Cells are text, or an array where the format knows them to be numbers or times."""

    columns: Mapping[str, tuple[Spelled | Array, Kind]]
    line_of: Callable[[int], int]
    unit: str = "line"  # what `line_of` counts
    # For 1.234 and for 1,234: the decimal mark to read it by, if the rest of the file tells.
    marks: Mapping[str, str] = field(default_factory=lambda: {".": "."})
    remarks: Sequence[str] = ()

    def place(self, row: int, name: str | None = None) -> str:
        column = "" if name is None else f", column {shown(name)}"
        return f"{self.unit} {self.line_of(row)}{column}"
